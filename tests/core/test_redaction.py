import pytest

from tests.support.loopback import Respond

OUTPUTS = ["--redact", "--out", "out/r.json", "--markdown", "out/r.md", "--junit", "out/r.xml", "--html", "out/r.html"]
CASES = [{"id": f"c{n}", "query": f"PRIVATE (words) {n}", "expected": "PRIVATE"} for n in range(20)]


def everything_said(workspace, *arguments, cases=CASES, expect=3):
    workspace.write("cases.json", cases)
    done = workspace.run(*arguments, *OUTPUTS, expect=expect)
    return done.output + "".join(file.read_text() for file in workspace.path.glob("out/*"))


def run_redacted(workspace, *flags, **how):
    return everything_said(workspace, "run", "--dataset", "cases.json", *flags, **how)


def test_a_targets_error_that_quotes_its_case_is_redacted(workspace):
    workspace.write("app.py", "def answer(query): raise ValueError(query)")
    assert "PRIVATE" not in run_redacted(workspace, "--provider", "python", "--target", "app.py:answer")
    assert workspace.json("out/r.json")["kpis"]["errors"] == 20


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_servers_error_that_quotes_the_case_is_redacted(workspace, model, status):
    server = model(lambda call: Respond({"error": {"message": f"cannot answer {call.prompt}"}}, status))
    assert "PRIVATE" not in run_redacted(workspace, *server.flags)


def test_a_spent_budget_is_still_named(workspace):
    assert "--max-calls" in run_redacted(workspace, "--max-calls", 1)


def test_a_data_error_keeps_its_place_and_validate_shows_the_rest(workspace):
    said = run_redacted(workspace, "--check", "number", cases=[{"query": "q", "expected": "PRIVATE"}], expect=2)
    assert "cases.json:2" in said and "PRIVATE" not in said
    shown = workspace.run("validate", "--dataset", "cases.json", "--check", "number", "--redact", expect=2)
    assert "PRIVATE" in shown.stderr


def test_the_suites_own_checks_are_redacted_also_where_they_changed(workspace):
    workspace.write("cases.json", CASES)
    flags = ["--dataset", "cases.json", "--mock-response", "PRIVATE", "--extract", "(PRIVATE)"]
    workspace.run("run", *flags, "--check", "contains:PRIVATE", "--check", "regex:PRIVATE", expect=0)
    regression = ["regression", "--baseline", "results.json", *flags, "--check", "not-contains:PRIVATE!"]
    assert "PRIVATE" not in everything_said(workspace, *regression, cases=CASES[1:], expect=0)


def test_a_plain_file_is_redacted_by_compare_and_merge(workspace, model):
    workspace.write("cases.json", CASES)
    refusing = model(lambda call: Respond({"error": {"message": f"bad key for {call.prompt}"}}, 401))
    flags = ["--dataset", "cases.json", "--mock-response", "PRIVATE"]
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.run("run", *flags[:2], *refusing.flags, "--out", "head.json", expect=3)
    assert "PRIVATE" not in everything_said(workspace, "compare", "base.json", "head.json")
    for shard, redact in (("1/2", "--redact"), ("2/2", "--no-redact")):
        workspace.run("regression", "--baseline", "base.json", *flags, "--shard", shard, redact, "--out", shard[0])
    done = workspace.run("merge", "1", "2", "--out", "whole.json", expect=0)
    assert "PRIVATE" not in done.output + workspace.read("whole.json")
