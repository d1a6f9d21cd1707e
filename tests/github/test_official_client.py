"""Proves the fake faithful: GitHub's own client can use it, and sends what ours sends."""

import json
import os
import subprocess

import pytest

from ciel_eval.github.artifacts import artifacts_of_run, download
from ciel_eval.github.upload import Uploader
from tests.github.test_client import client

pytestmark = pytest.mark.real

SCRIPT = """
import client from "@actions/artifact";
import { writeFileSync } from "node:fs";

const findBy = {
  token: process.env["INPUT_GITHUB-TOKEN"],
  workflowRunId: Number(process.env.GITHUB_RUN_ID),
  repositoryOwner: "acme",
  repositoryName: "app",
};
const upload = (name) => client.uploadArtifact(name, ["results.json"], ".");
await upload("theirs");
const duplicate = await upload("theirs").then(() => "accepted", (error) => error.message);
await upload("short-lived");
await client.deleteArtifact("short-lived");
const { artifact } = await client.getArtifact("ours", { findBy });
const { digestMismatch } = await client.downloadArtifact(artifact.id, {
  path: "downloaded",
  expectedHash: artifact.digest,
  findBy,
});
writeFileSync("seen.json", JSON.stringify({ duplicate, digestMismatch }));
"""


def test_the_official_client_and_ours_read_each_others_artifacts(github, workspace):
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", ".", "@actions/artifact@6"]
    subprocess.run(install, cwd=workspace.path, check=True, capture_output=True)
    job = github.push()
    env = job.env(workspace.path, workspace.path)
    api = client(github)
    results = workspace.write("results.json", '{"answer": "Zürich"}')
    Uploader(api.http, env["ACTIONS_RESULTS_URL"], env["ACTIONS_RUNTIME_TOKEN"]).upload(
        "ours", [results], replace=False
    )
    ours = [call.json for call in github.calls]

    workspace.write("client.mjs", SCRIPT)
    node = subprocess.run(
        ["node", "client.mjs"], cwd=workspace.path, env={**env, "PATH": os.environ["PATH"]}, capture_output=True
    )

    assert node.returncode == 0, node.stderr.decode()
    seen = workspace.json("seen.json")
    assert "(409)" in seen["duplicate"]
    assert seen["digestMismatch"] is False
    assert workspace.read("downloaded/results.json") == results.read_text()
    theirs, _ = artifacts_of_run(api, job.workflow_run.id)
    assert theirs.name == "theirs"
    assert json.loads(download(api, theirs).read("results.json", 100)) == {"answer": "Zürich"}
    for our_call, their_call in zip(ours, github.calls[2:4], strict=True):
        assert {key: type(value) for key, value in our_call.items()} == {
            key: type(value) for key, value in their_call.json.items()
        }
