import json
import zipfile
from io import BytesIO

import pytest

from tests.conftest import Workspace
from tests.support.fake_github import FakeGitHub
from tests.support.fake_github_suite import ARTIFACT, CASES, GOOD


@pytest.fixture(autouse=True)
def _dataset(workspace):
    workspace.write("cases.yaml", CASES)


@pytest.fixture(scope="session")
def good_artifact(tmp_path_factory):
    """What a passing run on main uploads."""
    workspace = Workspace(tmp_path_factory.mktemp("main"))
    workspace.write("cases.yaml", CASES)
    with FakeGitHub() as github:
        job = github.push()
        job.run(workspace, **GOOD, expect=0)
        return job.artifacts[ARTIFACT].content


@pytest.fixture(scope="session")
def good_results(good_artifact):
    with zipfile.ZipFile(BytesIO(good_artifact)) as archive:
        return json.loads(archive.read("results.json"))


@pytest.fixture
def look(github, workspace):
    """`look(job, **inputs)` runs the step so that it leaves nothing on GitHub. The process comes with its `results`."""

    def run(job, env=None, **inputs):
        github.calls.clear()
        status, env = job.workflow_run.status, {"ACTIONS_RUNTIME_TOKEN": None, **(env or {})}
        done = job.run(workspace, env=env, **{"comment": False, "baseline_wait": 0, **inputs})
        job.workflow_run.status = status
        done.results = workspace.json(done.outputs["results-path"])
        return done

    return run


@pytest.fixture
def main(github, good_artifact):
    """The job of a finished run on main, which left a baseline."""
    job = github.push()
    job.workflow_run.status = "completed"
    github.add_artifact(job.workflow_run, ARTIFACT, good_artifact)
    return job
