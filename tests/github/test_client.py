"""What no run of the Action reaches in little time: properties of the escaping, a long wait, and large files."""

import io
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.github.api import Api, triage
from ciel_eval.github.artifacts import Corrupt, artifacts_of_run, download
from ciel_eval.github.commands import WorkflowStep
from ciel_eval.github.upload import Uploader
from ciel_eval.http import Response
from tests.support.fake_github_jobs import commands_in, outputs_in

PIECES = ["::error::", "##[error]", "\n", "\r", "\x85", "%0A", "%", ",", ":", " ", "#", "line=1", "a"]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def client(github):
    return Api(Runtime({"GITHUB_API_URL": github.url}, Secrets()), github.repository, github.token())


def step(**env):
    return WorkflowStep(Runtime(env, Secrets(env)), io.StringIO())


@given(HOSTILE, HOSTILE, HOSTILE)
def test_an_annotation_is_one_command_whatever_it_holds(message, title, file):
    writer = step()
    writer.annotate("notice", message, title=title, file=file, line=7)
    [command] = commands_in(writer.stream.getvalue())
    assert (command.name, command.properties["line"]) == ("notice", "7")
    assert "##[" not in writer.stream.getvalue()


@given(HOSTILE)
def test_a_log_line_is_no_command(text):
    writer = step()
    writer.log(text)
    assert commands_in(writer.stream.getvalue()) == []


def test_an_annotation_keeps_its_text_and_masks_secrets():
    writer = step(API_KEY="sk-12345678")
    writer.annotate("error", "50% of\nsk-12345678", title="a, b: c", file="x,y.yaml")
    [command] = commands_in(writer.stream.getvalue())
    assert (command.message, command.properties) == ("50% of\n***", {"file": "x,y.yaml", "title": "a, b: c"})


def test_an_output_with_line_breaks_sets_no_other(tmp_path):
    outputs = {"results-path": "a\nverdict=pass", "broken": "3"}
    step(GITHUB_OUTPUT=str(tmp_path / "output")).set_outputs(outputs)
    assert outputs_in((tmp_path / "output").read_text()) == outputs


def test_a_secondary_limit_that_names_no_time_waits_a_minute():
    assert triage(Response(403, {}, b'{"message": "You have exceeded a secondary rate limit."}')).after == 60


def test_a_files_size_is_checked_before_it_is_unpacked(github):
    run, api = github.push().workflow_run, client(github)
    github.add_artifact(run, "name", {"zeros": bytes(3 * 1024 * 1024)})
    with pytest.raises(Corrupt, match="2 MB"):
        download(api, artifacts_of_run(api, run.id)[0]).read("zeros", 2 * 1024 * 1024)


def test_an_artifact_of_several_blocks_arrives_whole(github, workspace):
    job, noise = github.push(), random.Random(1).randbytes(9 * 1024 * 1024)
    uploader = Uploader(client(github).http, f"{github.url}/", github.storage.runtime_token(job.workflow_run))
    uploader.upload("big", [workspace.write("a.bin", noise), workspace.write("b.txt", "b")], replace=False)
    assert job.artifacts["big"].files == {"a.bin": noise, "b.txt": b"b"}
    assert len([call for call in github.storage.blobs.calls if "comp=block&" in call.path]) == 2
