import json
import re

import pytest

from ciel_eval import UsageError
from tests.support.usercode import conversation, ends, pid_in

HANGS_WITH_A_CHILD = "sh -c 'sleep 600 & echo $! > child; wait'"


@pytest.fixture
def command(ask):
    return lambda target, case="q", **settings: ask(case, provider="command", target=target, **settings)


@pytest.mark.parametrize("prompt", ["$(touch made); `id` 東京", "long " * 50_000 + "end"], ids=["shell text", "long"])
def test_the_prompt_goes_to_stdin_and_the_answer_comes_from_stdout(command, prompt):
    assert command("cat", prompt).response == prompt


def test_no_shell_reads_the_arguments(command):
    assert command("echo '$HOME *' '|' ~", "unread " * 20_000).response == "$HOME * | ~"


def test_a_script_runs_in_the_project_folder_and_its_stderr_stays_out_of_the_log(ask, command, capfd):
    ask.write("bin/my bot", "#!/bin/sh\necho ::error::x >&2\nprintf 'a\\r\\n'; ls -d bin\n").chmod(0o755)
    assert command("'bin/my bot'").response == "a\nbin"
    assert capfd.readouterr() == ("", "")


def test_a_conversation_is_a_transcript_on_stdin_and_messages_in_the_request_file(ask, command):
    case = conversation("Ana", "Hi", "Who?", expected="secret")
    assert command("cat", case).response == "user: Ana\n\nassistant: Hi\n\nuser: Who?"
    settings = {"system": ask.write("system.txt", "Be brief"), "tenant_id": "acme"}
    details = command("""sh -c 'cat "$CIEL_EVAL_REQUEST"'""", case, **settings).response
    assert "secret" not in details
    fields = json.loads(details)
    assert (fields["query"], fields["system"], fields["tenant_id"]) == ("Who?", "Be brief", "acme")
    assert [message["role"] for message in fields["messages"]] == ["system", "user", "assistant", "user"]


def test_stdout_is_read_as_json_only_when_a_path_says_so(command):
    printed = json.dumps({"answer": "x", "context": ["a"], "tool_calls": [{"name": "search"}]})
    assert command("cat", printed).response == printed
    result = command("cat", printed, answer_path="answer")
    assert (result.response, result.retrieved, result.tool_calls[0]["name"]) == ("x", ["a"], "search")
    assert "(oops) is not JSON" in command("cat", "oops", answer_path="answer").error


def test_the_program_sees_no_token(command):
    env = {"GITHUB_TOKEN": "ghs_0123456789", "COPY": "ghs_0123456789", "KEPT": "yes"}
    seen = command("sh -c 'env | rev'", env=env).response[::-1]  # reversed, so that no masking hides one
    assert "KEPT=yes" in seen and "ghs_" not in seen


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sh -c 'echo half; echo bad $API_KEY >&2; exit 3'", r"^sh exited with code 3: bad \*\*\*$"),
        (
            "sh -c 'seq 500 >&2; echo KeyError: 7 >&2; echo Node.js v22 >&2; exit 1'",
            "^sh exited with code 1: KeyError: 7",
        ),
        ("yes", "printed more than 16 MB"),
    ],
)
def test_a_failing_program_costs_its_case(command, target, message):
    result = command(target, env={"API_KEY": "sk-0123456789"})
    assert re.search(message, result.error) and result.error_kind == "case"


def test_a_timeout_kills_the_program_and_its_children(command, tmp_path):
    assert "timed out" in command(HANGS_WITH_A_CHILD, timeout=1).error
    assert ends(pid_in(tmp_path / "child"))


def test_a_run_that_stops_kills_the_program_and_its_children(ask, tmp_path):
    script = """\
        read query
        if [ "$query" = hang ]; then sleep 600 & echo $! > child; wait; fi
        until [ -s child ]; do sleep 0.01; done
        echo 'API key is missing' >&2; exit 1
    """
    ask.write("bot.sh", script)
    hanging, _ = ask.all(["hang", "stop"], target="sh bot.sh")
    assert hanging.error_kind == "skipped"
    assert ends(pid_in(tmp_path / "child"))


def test_a_child_left_running_does_not_hold_up_the_answer(command):
    assert ends(int(command("sh -c 'sleep 600 & echo $!'").response))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "needs a --target"),
        ("no-such-program --flag", "'no-such-program' was not found"),
        ("bot.js", "put its interpreter first"),
        ("cat 'open", "no closing quotation"),
        ("cat | sort", "without a shell"),
    ],
)
def test_a_command_that_cannot_run_is_a_usage_error(ask, command, target, message):
    ask.write("bot.js", "")
    with pytest.raises(UsageError, match=message):
        command(target)
