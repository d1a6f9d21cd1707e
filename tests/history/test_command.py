import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import cmarkgfm
import pytest

from tests.conftest import COMMAND
from tests.support.loopback import Respond
from tests.support.past_runs import commit, committed, course_line, jsonl, line

FILE = ("--history", "history.jsonl")


def append(path, run):
    with path.open("ab") as file:
        file.write(b"\n" + jsonl(run))


@pytest.fixture
def course(workspace):
    lines = [course_line(day, value, short=day == 2) for day, value in enumerate([0.88, 0.89, 0.91, 0.92, 0.93], 1)]
    return workspace.write("history.jsonl", "\n".join(lines))


def test_the_courses_example_is_improving_and_a_torn_line_only_warns(workspace, course):
    course.write_text(course.read_text() + '\n{"run_id": "run_6", "prom')
    done = workspace.run("history", *FILE, "--json", expect=0)
    printed = json.loads(done.stdout)
    assert list(printed) == ["runs", "trends"]
    assert [run["metrics"]["pass_rate"] for run in printed["runs"]] == [0.88, 0.89, 0.91, 0.92, 0.93]
    assert printed["trends"]["pass_rate"]["trend"] == "improving"
    assert printed["trends"]["judged_faithfulness"]["trend"] == "stable"
    assert "history.jsonl:6" in done.stderr


def test_plain_text_has_the_last_runs_sparklines_and_trends(workspace, course):
    workspace.write("ciel-eval.yaml", "history: history.jsonl")
    lines = workspace.run("history", "--last", 2, expect=0).stdout.splitlines()
    rows = [re.split("  +", text) for text in lines]
    assert [row for row in rows if row[0].startswith("2026")] == [
        [f"2026-01-0{day} 09:30", "v1.2", rate, "0.900", "1.000", "950 ms", "USD 0.0031"]
        for day, rate in ((4, "92.0%"), (5, "93.0%"))
    ]
    assert ["pass_rate", "▁▂▅▇█", "93.0%", "improving", "last 5 runs", "+1.3 points"] in rows


def test_a_terminal_gets_colour_and_no_markup_from_the_file(workspace, course):
    append(course, line(0, suite="[blink]x\x1b[2J", verdict="fail"))
    ours, theirs = pty.openpty()
    env = {**workspace.env, "TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen([COMMAND, "history", *FILE], cwd=workspace.path, env=env, stdout=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"\x1b[32mimproving" in shown and b"[blink]x" in shown and b"\x1b[2J" not in shown


def test_markdown_keeps_the_files_text_as_text(workspace):
    append(workspace.path / "history.jsonl", line(0, suite="<img src=x> @team", version_label="a|b\n**c**"))
    page = cmarkgfm.github_flavored_markdown_to_html(workspace.run("history", *FILE, "--markdown", expect=0).stdout)
    assert page.count("<table>") == 2 and "<code>@team" in page and "a|b" in page
    assert "<img" not in page and "<strong>" not in page


def test_several_suites_are_never_one_trend(workspace, course):
    append(course, line(0, {"pass_rate": 0.1}))
    assert workspace.run("history", *FILE).stdout.count("Metric ") == 2
    both = workspace.run("history", *FILE, "--json")
    assert (len(json.loads(both.stdout)["runs"]), json.loads(both.stdout)["trends"]["pass_rate"]["runs"]) == (6, 1)
    assert "'faq'" in both.stderr and "--name" in both.stderr
    one = json.loads(workspace.run("history", *FILE, "--json", "--name", "clasificador").stdout)
    assert (len(one["runs"]), one["trends"]["pass_rate"]["trend"]) == (5, "improving")


def test_a_step_is_named_with_its_run_and_commit_in_text_and_json(workspace):
    for run in committed([0.99] * 6 + [0.39]):
        append(workspace.path / "history.jsonl", run)
    assert "from 99.0% to 39.0% at run run-6 (commit c000006)" in workspace.run("history", *FILE, expect=0).stdout
    found = json.loads(workspace.run("history", *FILE, "--json", expect=0).stdout)["trends"]["pass_rate"]
    assert (found["trend"], found["kind"], found["step"]["before"]) == ("worsening", "step", pytest.approx(0.99))
    began = found["began"]
    assert (began["run_id"], began["commit"], began["previous_commit"]) == ("run-6", commit(6), commit(5))


def test_an_empty_history_is_no_error(workspace):
    workspace.write("history.jsonl", "")
    assert json.loads(workspace.run("history", *FILE, "--json", expect=0).stdout) == {"runs": [], "trends": {}}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("history",), "name the history file"),
        (("history", "--history", "none.jsonl"), "does not exist"),
        (("history", "compact", "--history", "."), "Is a directory"),
        (("history", *FILE, "--name", "clasificadr"), "did you mean 'clasificador'?"),
        (("dashboard", *FILE, "--out", "history.jsonl"), "is the history itself"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(workspace, course, arguments, expected):
    [message] = workspace.run(*arguments, expect=2).output.splitlines()
    assert expected in message


@pytest.mark.parametrize("arguments", [("compact", *FILE), (*FILE, "compact")])
def test_compact_keeps_90_runs_a_suite_and_a_backup(workspace, course, arguments):
    busy = (course_line(1, 0.5, name="busy").replace("run_1", f"run_{number}") for number in range(95))
    course.write_text(before := "\n".join([course.read_text(), *busy]))
    assert "Kept 95 runs and dropped 5" in workspace.run("history", *arguments, expect=0).stdout
    assert workspace.read("history.jsonl.bak") == before


def test_runs_are_recorded_and_alert_once_and_a_failed_delivery_leaves_the_verdict(workspace, serve):
    workspace.write("cases.json", [{"query": "capital?", "expected": "Paris"}])
    webhook = serve(lambda call: Respond(b"no_service", 404))
    env = {"SLACK_WEBHOOK_URL": f"{webhook.url}/services/hushhush"}

    def run(answer, expect):
        flags = ("--dataset", "cases.json", "--mock-response", answer, "--version-label", "v1", "--markdown", "out.md")
        return workspace.run("run", *flags, *FILE, env=env, expect=expect)

    undelivered = run("Rome", 1)
    assert "not delivered" in undelivered.stderr and "hush" not in undelivered.output
    webhook.handle = lambda call: Respond(b"ok")
    for answer, code in (("Rome", 1), ("Rome", 1), ("Paris", 0)):
        run(answer, code)
    titles = [call.json["text"].splitlines()[0] for call in webhook.calls[1:]]
    assert titles == ["*ciel-eval cases: pass_rate breach*", "*ciel-eval cases: recovered*"]
    assert "Trend: " in workspace.read("out.md")
    runs = json.loads(workspace.run("history", *FILE, "--json").stdout)["runs"]
    assert [(run["verdict"], run["version_label"]) for run in runs] == [("fail", "v1")] * 3 + [("pass", "v1")]


def test_a_dataset_named_as_the_history_is_refused_and_left_alone(workspace):
    workspace.write("cases.jsonl", case := '{"query": "capital?", "expected": "Paris"}\n')
    workspace.run("run", "--dataset", "cases.jsonl", "--history", "cases.jsonl", expect=2)
    assert workspace.read("cases.jsonl") == case
