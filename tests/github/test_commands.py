import io

from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.github.commands import WorkflowStep
from tests.support.fake_github_jobs import commands_in, outputs_in

PIECES = ["::error::", "##[error]", "\n", "\r", "\x85", "%0A", "%", ",", ":", " ", "#", "line=1", "a"]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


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
