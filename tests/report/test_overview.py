"""What the reports say of the run as a whole: its metrics, what changed, and the edit to blame."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.conftest import COMMAND
from tests.support.reported import SETUP, Reports, broken, case, compare, right, steady, wrong

RULE = "Quote the <policy's> numbers exactly."
PATCH = "--- a/p\n+++ b/p\n@@ -1 +1,2 @@\n Hi.\n+{}\n"


def setup(**fields):
    return {"setup": SETUP | fields}


def tools(*names):
    return {"tools": [{"type": "function", "function": {"name": name}} for name in names]}


@pytest.fixture(scope="module")
def blocked(shared):
    """A prompt lost a line, and the answers became slower and a little dearer."""

    def measured(latency, cost, rubric):
        return {"latency_ms": latency, "cost": cost, "scores": {"f1_token": 0.3, "rubric": rubric, "tone": 0.9}}

    cases = [
        case(f"c{n}", right(**measured(800, 1e-6, 0.9)), (right if n else wrong)(**measured(1204, 2e-6, 0.9)))
        for n in range(20)
    ]
    cases += [case("slow", None, right(latency_ms=60_000, cost=1e-6, scores={"tone": 0.0}))]
    base = setup(
        prompt=f"Hi.\n{RULE}\n{{input}}", params=tools("find", "refund") | {"stop": [{"a": "x" * 900, "b": 1}]}
    )
    head = setup(prompt="Hi.\n{input}", params=tools("find", "mail") | {"stop": [{"a": "x" * 900, "b": 2}]})
    head |= {"origin": {"pull_request": True}}
    return compare(shared(), cases, "--min", "tone=0.88", base=base, head=head, expect=1)


def test_a_block_reads_verdict_diff_cases_next_steps_metrics_command(blocked):
    parts = ("❌", f"\n-{RULE}\n", "1 broken case", "ciel-eval:accept", "known_failure", "| Pass rate", "```sh")
    assert sorted(parts, key=blocked.comment.index) == list(parts) and blocked.comment.endswith("```\n")
    assert RULE in blocked.shown.unfolded and re.search("<details open>.*<del>-Quote the &lt;", blocked.page, re.S)


def test_a_tool_and_a_parameter_that_changed_are_named(blocked):
    for output in (*blocked.plain, blocked.page):
        assert re.search("refund was removed", output) and re.search("mail was added", output)
        assert re.search(r"stop\[0\]\.b changed from 1 to 2", output) and "x" * 900 not in output.split("Parameters")[0]


def test_each_metric_has_its_unit_and_status(blocked):
    assert blocked.row("Pass rate")[1:4] == ["100.0%", "95.0%", "-5.0 points"] and "🔴 worse" in blocked.row(
        "Pass rate"
    )
    assert blocked.row("Latency")[1:4] == ["800 ms", "1,204 ms", "+404 ms"] and ">1,204 ms</td>" in blocked.page
    assert re.search(r"Pass rate.*100\.0%.*95\.0%.*-5\.0 points.*worse", blocked.log)


def test_a_limit_brings_its_metric_into_view_with_the_value_it_was_held_to(blocked):
    assert blocked.row("tone")[-1] == "❌ ≥ 0.880 (all cases: 0.857)" and "the 20 cases" in blocked.shown.unfolded
    assert "rubric" in blocked.shown.text and "rubric" not in blocked.shown.unfolded


def test_unknown_figures_and_scores_that_no_check_uses_are_in_no_output(blocked):
    assert not any(re.search("f1_token|Tokens", output) for output in blocked.with_metrics)


def test_a_rise_of_a_fraction_of_a_cent_is_not_called_worse(blocked):
    assert not any("worse" in "".join(blocked.row(name)) for name in ("Cost |", "Cost per request"))


def test_one_stalled_call_does_not_flatten_the_histogram_and_reused_answers_are_not_in_it(workspace):
    cases = [case(f"c{ms}", right(), right(latency_ms=ms)) for ms in (*range(200, 400), 60_000)]
    page = compare(workspace, [*cases, case("old", right(), right(latency_ms=1, reused=True))]).page
    assert sum(map(int, re.findall(r"<title>[^<]*ms[^<]*: (\d+)</title>", page))) == 201
    assert re.findall(r">([\d,]+ ms)</text>", page)[-1] == "400 ms"
    assert re.findall(r"<dd>([\d,]+) ms</dd>", page) == ["200", "300", "390", "60,000"]


def test_the_page_refers_to_no_other_file(blocked):
    assert not re.search(r"\b(src|href)=|url\(|@import|https?://|unsafe-", blocked.page)
    assert "default-src 'none'" in blocked.page


def test_a_limit_fails_junit_when_every_case_passes_and_a_real_rise_in_cost_is_worse(workspace):
    cases = [case(f"c{n}", right(cost=0.25), right(cost=0.35)) for n in range(20)]
    reports = compare(workspace, cases, "--max", "cost=6", expect=1)
    assert "🔴 worse" in reports.row("Cost |") and "USD 6.00" in reports.tests["verdict"].result[0].text


def test_when_all_is_well_the_comment_is_short_and_the_rest_is_folded(workspace):
    cases = [case("id-fixed", wrong(), right(), tags=["id-tag"]), case("id-old", wrong(), wrong()), *steady(20)]
    spend = {"calls": 6, "cost": 0.5, "judge_calls": 2, "judge_cost": None}
    head = {**setup(prompt="Hi."), "version_label": "id-version", "spend": spend}
    shown = compare(workspace, [*cases, case("id-new", None, right())], base=setup(prompt=RULE), head=head).shown
    assert shown.unfolded.startswith("✅") and len(shown.unfolded.split()) < 80
    for text in ("id-fixed", "id-tag", "id-old", "id-new", "id-version", RULE, "USD 0.50 for 6", "unknown for 2"):
        assert text in shown.text and text not in shown.unfolded


def test_cases_that_were_noise_or_edited_are_folded(workspace):
    flaky = case("id-flaky", right(), wrong(again=[right()] * 6))
    before, now = case("id-edited", right(), right())
    cases = [flaky, (before, now | {"query": "another", "fingerprint": "new"}), *steady(20)]
    reports = compare(workspace, cases, deterministic=False)
    for kind in ("flaky", "edited"):
        assert reports.results["comparison"][kind] == [f"id-{kind}"]
        assert f"1 {kind} case" in reports.shown.text and f"question id-{kind}" not in reports.shown.unfolded


def test_what_qualifies_the_verdict_is_said_once_and_never_folded(workspace):
    base, head = (
        {"setup": {"provider": "mock", "kind": "mock", "grading": {"sources": {"checks.py": version}}}}
        for version in ("old", "new")
    )
    head |= {"warnings": ["2 cases check nothing"], "spend": {"reused": 197, "saved": 0.42}}
    reports = compare(workspace, [case("a", right(cost=0.0), right(cost=0.0))], base=base, head=head, expect=0)
    assert reports.comment.startswith("### 🟡") and "checks.py" in reports.shown.unfolded
    for words in ("mock provider", "main at a1b2c3d", "2 cases check nothing", "197 answers", "USD 0.42"):
        assert reports.shown.unfolded.count(words) == 1
    assert not any("Cost per request" in output for output in reports.with_metrics)


def searched(workspace, causes, **explanation):
    """`compare` keeps the causes that the run found against the same baseline."""
    found = {
        "shared": 3,
        "broken": list("abc"),
        "causes": causes,
        "explanation": {"edits": 8, "calls": 40, **explanation},
    }
    return compare(workspace, [broken(name) for name in "abc"], head={"verdict": "fail", "comparison": found})


def test_every_report_names_the_cause_what_undoing_it_does_and_what_is_unexplained(workspace):
    cause = {"removed": [RULE], "cases": ["a", "b"]}
    reports = searched(workspace, [cause], still_fixed=list("vwxyz"), unexplained=["c"], patch=PATCH.format(RULE))
    told = f"Removing '?{re.escape(RULE)}.*2 cases \\(a, b\\).*5 fixed cases stay fixed.*No single edit explains c"
    assert all(re.search(told, output, re.S) for output in reports.plain)
    assert re.search('class="cause">Removing <code>Quote the &lt;policy', reports.page)
    assert PATCH.format(RULE) in reports.comment


def test_a_patch_that_would_be_altered_is_left_out(workspace):
    reports = searched(workspace, [], unexplained=list("abc"), patch=PATCH.format("\x1b"))
    assert "+++" not in reports.comment and "No single edit explains" in reports.comment


def test_every_report_lists_the_lines_that_no_case_tests(workspace, model):
    workspace.write("cases.json", [{"query": "Hello", "expected": "hello"}])
    flags = ("--dataset", "cases.json", "--system", "system.txt", *model(lambda call: "hello").flags)
    workspace.write("system.txt", "Be polite.\n")
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write("system.txt", "Be polite.\nNever swear.\n")
    reports = Reports(workspace, "regression", *flags, "--baseline", "main.json", expect=0)
    assert all(re.search("system.txt:2.*Never swear", output, re.S) for output in (*reports.plain, reports.page))


def labelled(name, reference, before, now):
    return case(
        name,
        *((right if one == reference else wrong)(label=[reference, one]) if one else None for one in (before, now)),
    )


def test_a_classifier_shows_the_classes_that_moved_and_its_new_confusions(workspace):
    cases = [labelled(f"f{n}", "fraud", "fraud", "refund") for n in range(2)]
    cases += [labelled("old", "card", "refund", "refund"), labelled("new", "card", None, "fraud")]
    reports = compare(workspace, cases + [labelled(f"l{n}", f"l{n}", f"l{n}", f"l{n}") for n in range(150)])
    assert "recall.fraud" in reports.shown.unfolded and "recall.card" not in reports.comment
    assert reports.row("`fraud`") == ["`fraud`", "`refund`", "0", "2"] and "| `card` |" not in reports.comment
    assert re.findall('data-name="(.*?)"', reports.page)[:2] == ["fraud", "card"] and "The 53 labels" in reports.page


def test_a_terminal_gets_colour_and_reads_no_markup_in_an_answer(workspace):
    compare(workspace, [broken("a", now="[bold]:tada:[/]\x1b[2J")])
    ours, theirs = pty.openpty()
    env, shown = {**workspace.env, "TERM": "xterm", "COLUMNS": "80"}, b""
    with subprocess.Popen([COMMAND, "compare", "base.json", "head.json"], cwd=workspace.path, env=env, stdout=theirs):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other side has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"\x1b[31mworse" in shown and b"\x1b[2J" not in shown
    text = re.sub(r"\x1b\[[\d;]*m", "", shown.decode())
    assert re.search(r"Pass rate +100\.0% +0\.0%.*now +\[bold\]:tada:\[/\].*\nBlocked", text, re.S)


def test_plain_lines_and_markdown_import_no_heavy_library(workspace):
    workspace.write("cases.json", [{"query": "Hello", "expected": "hello"}])
    flags = ("--dataset", "cases.json", "--mock-response", "no", "--markdown", "comment.md")
    imported = workspace.run("run", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=1).stderr
    assert "report.escape" in imported and not re.search(r" (rich|jinja2)$", imported, re.M)
