"""`provider: tests`, with a script and with pytest. The other runners are in test_real_runners.py."""

import pytest

from tests.support.loopback import Respond, completion
from tests.support.suites import (
    NAMES,
    check_the_whole_story,
    commit_as_main,
    configure,
    rules,
    shop_model,
    spoil,
    use_model,
    write_suite,
)

COMPARE = ("regression", "--baseline", "main.json", "--out", "results.json")
COPY = "sh -c 'cat report.xml > {junit}'"
FAILS, SKIPS = '<failure message="wrong"/>', '<skipped message="no key"/>'


@pytest.fixture
def server(workspace, serve):
    return use_model(workspace, serve(shop_model))


def report(workspace, **tests):
    cases = "".join(f'<testcase name="{name}">{inside}</testcase>' for name, inside in tests.items())
    workspace.write("report.xml", f"<testsuite>{cases}</testsuite>")


def test_a_script_is_replayed_and_blocked_with_the_line_and_the_message_as_text(workspace, server):
    assert "`test – I cannot say <b>that</b> @octocat.`" in check_the_whole_story(workspace, server, "script")


def test_what_the_change_no_longer_runs_is_never_green(workspace):
    configure(workspace, COPY)
    report(workspace, a="", b="", c="", d="", flawed=FAILS, gone=FAILS, idle=SKIPS)
    workspace.run("run", "--out", "main.json", "--threshold", 0, expect=0)
    report(workspace, a="", b="", c=SKIPS, flawed=FAILS, idle=SKIPS)
    workspace.run(*COMPARE, expect=1)
    assert rules(workspace.json(), "failures") == {"now_skipped": ["c"]}
    assert rules(workspace.json(), "concerns") == {
        "skipped": ["idle"],
        "removed_passing": ["d"],
        "removed_failing": ["gone"],
    }
    assert workspace.json()["kpis"]["passed"] == 2


GOOD = '<testcase name="a"/>'
UNFINISHED = {
    "no report": ("true {junit}", ""),
    "cut short": (COPY, f"<testsuite>{GOOD}"),
    "stale": ("sh -c 'touch -t 202001010000 report.xml; cp -p report.xml {junit}'", f"<testsuite>{GOOD}</testsuite>"),
    "miscounted": (COPY, f'<testsuite tests="2">{GOOD}</testsuite>'),
    "empty": (COPY, "<testsuite/>"),
    "crash after the report": ("sh -c 'cat report.xml > {junit}; exit 7'", f"<testsuite>{GOOD}</testsuite>"),
    "all skipped": (COPY, f'<testsuite><testcase name="a">{SKIPS}</testcase></testsuite>'),
    "hang": ("sh -c 'sleep 600' {junit}", ""),
}


@pytest.mark.parametrize(
    "fault", [pytest.param(n, marks=[pytest.mark.real] * (at > 2)) for at, n in enumerate(UNFINISHED)]
)
def test_a_run_that_did_not_finish_is_an_error(workspace, fault):
    command, text = UNFINISHED[fault]
    configure(workspace, command)
    workspace.write("report.xml", text)
    workspace.run("run", "--no-capture", *["--timeout", 1] * (fault == "hang"), expect=3)
    assert list(rules(workspace.json(), "errors")) == ["aborted"]


def test_pytest_reports_each_kind_of_outcome(workspace):
    configure(workspace, "pytest -x")
    workspace.write("test_module.py", "import pytest\npytest.skip('no index', allow_module_level=True)")
    tests = """
        @pytest.fixture
        def database(): raise OSError("no database")
        def test_fails(): assert "yes" == "no"
        def test_errors(database): pass
        def test_passes(): pass
        @pytest.mark.xfail(reason="too hard")
        def test_known(): assert False
        def test_limited(): raise RuntimeError("Error code: 429")
    """
    workspace.write("test_kinds.py", "import pytest" + tests.replace("\n        ", "\n").rstrip())
    workspace.run("run", "--critical", "*::test_pass*", expect=3)
    seen = {r["id"]: (r["passed"], r.get("error_kind"), r.get("known_failure")) for r in workspace.json()["results"]}
    assert seen == {
        "test_kinds.py::test_fails": (False, None, None),
        "test_kinds.py::test_errors": (False, "case", None),
        "test_kinds.py::test_passes": (True, None, None),
        "test_kinds.py::test_known": (False, None, "too hard"),
        "test_kinds.py::test_limited": (False, "outage", None),
        "test_module.py": (False, "outage", None),
    }
    assert [r["id"] for r in workspace.json()["results"] if r.get("critical")] == ["test_kinds.py::test_passes"]


def test_git_runs_each_sides_own_tests_and_only_the_broken_one_again(workspace, server):
    file = write_suite(workspace, "script")
    commit_as_main(workspace)
    spoil(workspace, file)
    workspace.run("regression", "--baseline", "git:main", "--out", "results.json", "--no-explain", expect=1)
    assert workspace.json()["comparison"]["broken"] == [NAMES["returns"]]
    assert [call.prompt for call in server.calls].count("delivery") == 2


def test_a_break_that_shows_only_after_other_tests_is_not_taken_for_noise(workspace, server):
    write_suite(workspace, "script")
    workspace.run("run", "--repeats", 4, "--out", "main.json", expect=0)
    leaking = workspace.read("app.py").replace("    body =", "    SAID.extend(messages); messages = SAID\n    body =")
    workspace.write("app.py", f"SAID = []\n{leaking}")
    server.handle = lambda call: completion("Eh?") if len(call.json["messages"]) > 4 else shop_model(call)
    workspace.run(*COMPARE, "--no-explain", expect=1)
    assert workspace.json()["comparison"]["broken"] == ["warranty"]


def test_state_that_leaks_without_changing_a_request_is_not_taken_for_noise(workspace, server):
    write_suite(workspace, "script")
    workspace.run("run", "--repeats", 4, "--out", "main.json", expect=0)
    stale = "\nSAID, ask = [], answer\nanswer = lambda question: SAID.append(ask(question)) or SAID[:2][-1]\n"
    workspace.write("app.py", workspace.read("app.py") + stale)
    workspace.run(*COMPARE, "--no-explain", expect=1)
    assert workspace.json()["comparison"]["broken"] == ["warranty"]


@pytest.mark.parametrize("flags", [("--target", "make evals"), ("--target", "pytest", "--check", "json")])
def test_what_cannot_work_is_refused_before_anything_runs(workspace, flags):
    workspace.run("run", "--provider", "tests", *flags, expect=2)


@pytest.mark.real
@pytest.mark.parametrize("runner", ["pytest", "xdist"])
def test_pytest_is_replayed_and_blocked_with_the_line(workspace, server, runner):
    assert "assert '30 days' in" in check_the_whole_story(workspace, server, runner)


@pytest.mark.real
@pytest.mark.parametrize(
    "source",
    ["import absent", "import os\ndef test_a(): os._exit(0)", "import pytest\ndef test_a(): pytest.exit('', 0)"],
)
def test_a_failed_collection_or_a_crash_is_an_error(workspace, source):
    configure(workspace, "pytest --continue-on-collection-errors")
    workspace.write("test_a.py", "def test_good(): pass")
    workspace.write("test_b.py", source)
    workspace.run("run", expect=3)


@pytest.mark.real
def test_a_module_that_now_skips_blocks_and_a_rewritten_test_rules_out_green(workspace):
    configure(workspace, "pytest")
    source = "def test_a():\n    assert 2 > 1\n\n\ndef test_b():\n    assert True\n"
    workspace.write("test_a.py", source)
    workspace.write("test_b.py", "def test_c(): pass")
    workspace.run("run", "--out", "main.json", expect=0)
    workspace.write("test_a.py", f"{source}\n\ndef test_new():\n    assert True\n")
    workspace.run(*COMPARE, expect=0)
    assert rules(workspace.json(), "concerns") == {}
    workspace.write("test_a.py", source.replace("2 > 1", "True"))
    workspace.write("test_b.py", "import pytest\npytest.importorskip('absent')\ndef test_c(): pass")
    workspace.run(*COMPARE, expect=1)
    assert rules(workspace.json(), "failures") == {"now_skipped": ["test_b.py"]}
    assert "loosened" in rules(workspace.json(), "concerns")


@pytest.mark.real
def test_shards_and_selections_run_only_their_own_tests(workspace, server):
    file = write_suite(workspace, "pytest")
    assert "3 cases" in workspace.run("validate", expect=0).stdout
    assert "3 cases" in workspace.run("run", "--dry-run", expect=0).stdout
    workspace.run("run", "--max-calls", 2, expect=3)
    workspace.run("run", "--only", "*[delivery]", expect=0)
    assert [call.prompt for call in server.calls] == ["delivery"]
    commit_as_main(workspace)
    spoil(workspace, file)
    workspace.run("regression", "--baseline", "git:main", "--dry-run", expect=0)
    for index in (1, 2):
        workspace.run(
            "regression",
            "--baseline",
            "git:main",
            "--no-coverage",
            "--shard",
            f"{index}/2",
            "--out",
            f"{index}.json",
            expect=0,
        )
    workspace.run("merge", "1.json", "2.json", "--out", "results.json", expect=1)
    assert (len(workspace.json()["comparison"]["broken"]), workspace.json()["kpis"]["n"]) == (1, 3)
    assert [call.prompt for call in server.calls].count("warranty") == 2


@pytest.mark.real
def test_a_key_that_fails_on_both_sides_is_an_error_and_an_outage_is_no_break(workspace, server):
    write_suite(workspace, "pytest")
    workspace.run("run", "--out", "main.json", expect=0)
    workspace.run(*COMPARE, env={"OPENAI_API_KEY": "sk-a-revoked-dummy"}, expect=3)
    server.handle = lambda call: Respond({}, 503)
    workspace.run(*COMPARE, expect=3)
    assert not rules(workspace.json(), "failures")


@pytest.mark.real
def test_the_action_keeps_a_record_takes_the_label_and_redacts(workspace, server, github):
    file = write_suite(workspace, "script")
    github.push().run(workspace, expect=0)
    assert len(server.calls) == 12
    spoil(workspace, file)
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, expect=1)
    assert "I cannot say" in pull.comments[0].body
    github.label(pull, "ciel-eval:accept").run(workspace, expect=0)
    github.merge(pull).run(workspace, redact="true")
    workspace.run("run", "--redact", "--threshold", 0, "--out", "main.json", expect=0)
    workspace.run(*COMPARE, "--redact", expect=0)
    assert "I cannot say" not in workspace.read("main.json") + workspace.read("results.json")
