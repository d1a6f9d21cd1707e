"""Every report shows the same cases, each with the answer and the reason that the verdict rests on."""

import json
import re
from collections import Counter

import pytest

from tests.support.github_markdown import LIVE
from tests.support.loopback import Respond, chat
from tests.support.reported import (
    Reports,
    broken,
    case,
    compare,
    errored,
    finding,
    right,
    steady,
    wrong,
)

THINKING = "Let us think step by step. " * 100
PICTURE = {"name": "squares/2.png", "path": "gone.png", "sha256": "0" * 64, "size": 9, "media_type": "image/png"}


def asking(*rules):
    body = {"model": "m", "messages": [{"role": "system", "content": "\n".join(("Be kind.", *rules))}]}
    return [{"api": "chat", "pieces": [json.dumps(body)]}]


def wrote(text):
    return {"changes": [{"path": "note.md", "change": text, "diff": "@@ -0,0 +1 @@\n+Hi."}]}


def searching(name, found, **fields):
    now = wrong(context_ids=found, **fields)
    return case(name, right(context_ids=["faq-1"]), now, expected_context=["faq-1"])


# By case: what the comment, the terminal and JUnit must all say of it.
STORIES = [
    (broken("au", "Canberra", "Sydney", expected=["Canberra", "ACT"]), ["Canberra or ACT", "Sydney", "it differs"]),
    (broken("parts-late", f"{THINKING}So 42.", f"{THINKING}So 41."), ["So 42.", "So 41."]),
    (broken("long", "42", f"{'Thinking. ' * 100}So 40."), ["So 40."]),
    (
        case("context", right(retrieved=["Refunds", "Shipping"]), wrong(retrieved=["Shipping", "Gift cards"])),
        ["lost Refunds; gained Gift cards"],
    ),
    (searching("lost", ["faq-2"]), ["lost the expected passage faq-1"]),
    (searching("found", ["faq-1"]), ["with the passage in hand"]),
    (case("request", right(requests=asking(*"abcdefg")), wrong(requests=asking("Guess."))), ["+ system: Guess."]),
    (case("again", right(requests=asking(*"abcdefg")), wrong(requests=asking("Guess."))), ["+ system: Guess."]),
    (broken("picture", files=[PICTURE]), ["squares/2.png"]),
    (
        case("files", right(workspace=wrote("changed")), wrong(workspace=wrote("added"))),
        ["added note.md (before: changed note.md)"],
    ),
]


@pytest.fixture(scope="module")
def stories(shared):
    return compare(shared(), [pair for pair, _ in STORIES], expect=1)


@pytest.mark.parametrize("texts", [texts for _, texts in STORIES], ids=[pair[1]["id"] for pair, _ in STORIES])
def test_the_comment_the_terminal_and_junit_tell_the_same_story(stories, texts):
    assert all(text in output for text in texts for output in stories.plain)


def test_only_what_differs_is_shown_of_a_long_answer_or_a_request(stories):
    assert len(stories.comment) < 6000 and not any("Be kind" in output for output in stories.plain)
    assert stories.comment.count("+ system: Guess.") == stories.log.count("+ system: Guess.") == 1
    assert stories.cases["again"]["request"][:2] == ["- system: a", "+ system: Guess."]


def test_every_report_has_the_verdicts_headline(stories):
    headline = stories.results["decision"]["headline"]
    assert stories.comment.startswith(f"### ❌ {headline}\n") and f"<h1>{headline}</h1>" in stories.page
    assert stories.log.splitlines()[-1] == stories.tests["verdict"].result[0].message == headline


def test_evidence_that_every_case_shares_is_said_once_in_the_comment(stories):
    assert stories.comment.count(stories.results["comparison"]["evidence"]["au"]) == 1


@pytest.fixture(scope="module")
def mixed(shared):
    late = searching("late", ["a", "b", "faq-1"], scores={"recall_at.2": 0.0}, findings=[finding("recall_at:2", "")])
    old, new = finding("wording", "too curt"), finding("no_refund", "it refunded")
    cases = [
        case("slow", right(), right(latency_ms=1500)),
        *steady(40),
        case("fix", wrong(), right()),
        case("down", wrong(), errored()),
        case("old", wrong(), wrong()),
        case("new", None, wrong()),
        case("gone", wrong(), None, query="Is anybody there?"),
        case("both", wrong(findings=[old]), wrong(findings=[old, new])),
        late,
        broken("last", critical=True, location={"file": "my cases.yaml", "line": 7}),
    ]
    return compare(shared(), cases, head={"origin": {"files_url": "https://github.com/o/r/blob/abc/evals/"}}, expect=1)


def test_the_page_has_every_case_the_gravest_first(mixed):
    assert [(name, case["kinds"]) for name, case in mixed.cases.items() if not name.startswith("ok-")] == [
        *((name, ["broken", "failing"]) for name in ("last", "both", "late")),
        ("down", ["errored"]),
        ("fix", ["fixed", "passing"]),
        ("old", ["still failing", "failing"]),
        ("new", ["added", "failing"]),
        ("slow", ["passing"]),
        ("gone", ["removed"]),
    ]


def test_junit_fails_only_the_cases_that_block_and_skips_other_failures(mixed):
    unusual = {name: outcome for name, outcome in mixed.outcomes.items() if outcome != "Passed"}
    failures, skipped = ("both", "late", "last", "verdict"), ("down", "old", "new")
    assert unusual == dict.fromkeys(failures, "Failure") | dict.fromkeys(skipped, "Skipped")
    assert 'tests="49" failures="4" errors="0" skipped="3"' in mixed.junit
    assert (mixed.tests["slow"].time, mixed.tests["last"].result[0].type) == (1.5, "broken")
    assert "HTTP 503" in mixed.tests["down"].result[0].message


def test_the_check_that_broke_leads_one_that_fails_on_both_sides(mixed):
    findings = mixed.cases["both"]["now"]["findings"]
    assert [(one[1], bool(one[4])) for one in findings] == [("no_refund", False), ("wording", True)]
    assert all(re.search("it refunded.*wording .the baseline fails", output) for output in mixed.plain)


def test_a_passage_below_the_checks_cut_off_was_lost(mixed):
    assert all("lost the expected passage" in output for output in mixed.plain)


def test_a_critical_case_comes_first_and_links_to_its_line(mixed):
    link = "[`last`](https://github.com/o/r/blob/abc/evals/my%20cases.yaml#L7) **critical**"
    assert mixed.comment.index(link) < mixed.comment.index("`both`")


def test_the_comment_folds_the_cases_that_the_verdict_does_not_name(mixed):
    for text in ("question fix", "question old", "Is anybody there?"):
        assert text in mixed.shown.text and text not in mixed.shown.unfolded


def test_short_answers_make_a_table_and_stay_text(workspace):
    answer = "::error::@octocat | `#12` <img src=x> ##[error]"
    now = wrong(answer, findings=[finding("contains", "it lacks 'JIRA-34 deadbeef'")])
    reports = compare(workspace, [case("a", right("Paris"), now)])
    assert reports.row("`question a`")[1:3] == ["`right`", "`Paris`"]
    assert answer in reports.tests["a"].result[0].text and "@octocat | `#12` <img src=x>" in reports.shown.text
    assert not LIVE.search(reports.shown.prose) and "JIRA" not in reports.shown.prose
    assert not re.search(r"^\s*::|##\[", reports.log, re.M)


def test_a_redacted_run_names_the_case_and_shows_outcomes_in_place_of_text(workspace):
    reports = compare(workspace, [broken("france", "Paris", "Lyon")], "--redact")
    assert reports.row("`france`")[1:3] == ["passed", "failed"] and "redacted" in reports.shown.unfolded
    for output in (*reports.plain, reports.page):
        assert "france" in output and not re.search("question france|Paris|Lyon", output)


def test_unconfirmed_losses_and_gains_are_listed_apart_and_a_loss_stays_in_view(workspace):
    cases = [broken("a"), broken("b"), case("gained", wrong(), right()), *steady(20)]
    reports = compare(workspace, cases, deterministic=False, expect=0)
    assert [reports.cases[name]["kinds"][0] for name in ("a", "gained")] == ["unconfirmed", "unconfirmed fix"]
    assert reports.shown.unfolded.startswith("🟡") and "question a" in reports.shown.unfolded
    assert set(reports.outcomes.values()) == {"Passed", "Skipped"}


def test_thousands_of_broken_cases_fit_and_are_counted(workspace):
    cases = [broken(f"case-{n}", now="long " * 100) for n in range(1000)]
    reports = compare(workspace, cases + [case(f"fix-{n}", wrong("long " * 100), right()) for n in range(200)])
    first, _, second = reports.comment.partition("200 fixed cases")
    shown = first.count("**Now:**")
    assert f"{1000 - shown:,} broken cases" in first and shown > 5 * second.count("**Now:**") > 0
    assert 63_000 < len(reports.comment.encode()) <= 65_000 and reports.shown.unfolded.count("question case-") == 10
    assert "and 970 more" in reports.log and len(reports.log.splitlines()) < 100


def test_a_test_shows_its_message_and_no_answer_and_a_skipped_one_is_no_error(workspace):
    failed, skipped = '<failure message="assert 3 == 4"/>', '<skipped message="no key"/>'
    tests = f'<testcase name="a">{failed}</testcase><testcase name="b">{skipped}</testcase>'
    workspace.write("tests.xml", f"<testsuite>{tests}</testsuite>")
    reports = Reports(workspace, "run", "--provider", "tests", "--target", "cp tests.xml {junit}", "--no-capture")
    assert [case["kinds"] for case in reports.cases.values()] == [["failing"], ["skipped"]]
    assert all(
        "assert 3 == 4" in text and not re.search("(?i)(now|query):? ", text.split("Metric")[0])
        for text in reports.plain
    )
    assert reports.cases["a"]["test"] and not reports.cases["a"]["now"]["text"]


def test_a_case_that_broke_on_later_answers_opens_on_one_of_those(workspace, model):
    workspace.write("cases.json", [{"id": "a", "query": "a", "expected": "Canberra", "critical": True}])
    server = model(lambda call: "Canberra")
    flags = ("--dataset", "cases.json", *server.flags)
    workspace.run("run", *flags, "--repeats", 16, "--out", "main.json", expect=0)
    answers = iter(["Canberra"])
    server.handle = chat(lambda call: next(answers, "Sydney"))
    reports = Reports(workspace, "regression", *flags, "--baseline", "main.json", expect=1)
    shown = reports.cases["a"]
    assert (shown["kinds"], shown["now"]["text"], shown["before"]["text"]) == (
        ["broken", "failing"],
        "Sydney",
        "Canberra",
    )
    assert all("Sydney" in text and not re.search("1 of 1 case|100.0% → 100.0%", text) for text in reports.plain)
    assert workspace.run("show", "a").stdout.startswith("a: failed, broken")


def test_the_cases_of_a_noisy_drop_each_open_on_a_failure(workspace, model):
    asked = Counter()

    def failing_one_in(period):
        def answer(call):
            asked[call.prompt] += 1
            return "no" if (int(call.prompt) + asked[call.prompt]) % period == 0 else "yes"

        return answer

    workspace.write("cases.json", [{"id": str(n), "query": str(n), "expected": "yes"} for n in range(20)])
    server = model(failing_one_in(20))
    flags = ("--dataset", "cases.json", *server.flags)
    workspace.run("run", *flags, "--repeats", 4, "--out", "main.json", expect=0)
    server.handle = chat(failing_one_in(2))
    reports = Reports(workspace, "regression", *flags, "--baseline", "main.json", expect=1)
    blamed = [
        reports.cases[name]["now"] for reason in reports.results["decision"]["failures"] for name in reason["cases"]
    ]
    assert blamed and all(not shown["passed"] and shown["findings"] for shown in blamed)


def test_with_no_baseline_the_failing_and_the_errored_cases_are_listed(workspace, model):
    replies = {"good": "yes", "bad": "no", "long": Respond({"error": {"message": "too long"}}, 400)}
    workspace.write("cases.json", [{"id": name, "query": name, "expected": "yes"} for name in replies])
    flags = model(lambda call: replies[call.prompt]).flags
    reports = Reports(workspace, "run", "--dataset", "cases.json", *flags, "--max-errors", "50%", expect=1)
    assert reports.outcomes == {"good": "Passed", "bad": "Failure", "long": "Error", "verdict": "Failure"}
    assert reports.row("Pass rate")[1] == "33.3%"
    for text in (reports.shown.unfolded, reports.log):
        assert re.search("1 failing case.*bad.*1 errored case.*too long", text, re.S) and "good" not in text


def test_an_outage_is_not_measured_takes_few_rows_and_hides_no_other_error(workspace):
    cases = [*(case(f"down-{n}", right(), errored()) for n in range(40)), case("odd", right(), errored("too long"))]
    reports = compare(workspace, cases, expect=3)
    for output in reports.with_metrics:
        assert "not measured" in output and not re.search("100.0 points|within noise|cases passed", output)
    listed = reports.shown.unfolded.partition("41 errored cases")[2]
    assert (listed.count("HTTP 503"), listed.count("too long"), reports.outcomes["verdict"]) == (3, 1, "Error")


def test_a_probe_that_errored_is_not_tested(workspace):
    reports = compare(workspace, [case("probe", right(), errored())], both={"mode": "redteam"}, expect=3)
    assert reports.cases["probe"]["kinds"] == ["errored"] and '"errored":"not tested"' in reports.page
    assert not any("violation" in output.lower() for output in reports.plain)


def test_a_run_that_never_began_has_reports_with_no_figures(workspace):
    reports = compare(workspace, [case("a", right(), None)], head={"aborted": "no API key"}, expect=3)
    assert (
        reports.comment.startswith("### ⚠️") and "no API key" in reports.comment and "| Pass rate" not in reports.comment
    )
    assert reports.outcomes == {"verdict": "Error"}


def test_a_pairwise_loss_has_no_tick_and_stands_beside_the_answer_that_won(workspace, model):
    def judge(call):
        is_first = call.prompt.index("FULL") < call.prompt.index("THIN")
        return json.dumps({"reason": "It drops the date.", "winner": "A" if is_first else "B"})

    workspace.write("cases.json", [{"id": "a", "query": "Sum it up.", "critical": True}])
    flags = ["--dataset", "cases.json", "--check", "pairwise:Keeps the facts", "--judge-provider", "openai"]
    flags += ["--judge-model", "m", "--judge-base-url", model(judge).url]
    workspace.run("run", *flags, "--mock-response", "FULL", "--out", "main.json", expect=0)
    reports = Reports(workspace, "regression", *flags, "--mock-response", "THIN", "--baseline", "main.json", expect=1)
    assert (reports.cases["a"]["now"]["passed"], reports.cases["a"]["before"]["text"]) == (False, "FULL")
    assert all(re.search("FULL.*THIN.*It drops the date", output, re.S) for output in reports.plain)
    for output in reports.with_metrics:
        assert re.search("Wins.*Losses.*1 of 1.*Ties", output, re.S) and "Pass rate" not in output


def test_a_case_that_passes_is_blamed_when_its_score_drops(workspace):
    def scored(text, score, reason):
        return right(text, scores={"rubric": score}, findings=[finding("rubric", reason, passed=True)])

    cases = [case(name, scored("full", 0.95, "complete"), scored("thin", 0.7, "leaves out the date")) for name in "abc"]
    reports = compare(workspace, cases, expect=1)
    assert set(reports.outcomes.values()) == {"Failure"}
    for output in (reports.shown.unfolded, *reports.plain):
        assert all(text in output for text in ("full", "thin", "rubric 0.950 → 0.700", "leaves out the date"))
