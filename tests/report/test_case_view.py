"""Every output shows the answer and the reason that the gate's verdict rests on."""

import io
import re
from dataclasses import replace

import pytest

from ciel_eval.core.answer import SKIPPED, Answer, Finding, Grade, Preference
from ciel_eval.core.provider import Capabilities, Reply
from ciel_eval.core.requests import ModelRequest, pieces_of
from ciel_eval.core.run import Grading, Setup
from ciel_eval.core.steps import Step
from ciel_eval.core.verdict import MetricChange
from ciel_eval.gate.pairing import pair_up
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.report.junit import render_junit
from ciel_eval.report.markdown import render_markdown
from ciel_eval.report.terminal import print_report
from tests.report.test_html import cases_in
from tests.support.builders import answer, errored, result
from tests.support.gating import FAILS, PASSES, RECORDED, TARGET, moves, runs, settle
from tests.support.reported import alone, compared, flipped, render_html

CRITICAL = {"a": {"critical": True}}


def decided(head, baseline, **scripts):
    head.verdict = settle(head, baseline, **scripts).verdict
    flow_of("eval").quote_baseline(head, pair_up(head, baseline))
    return head


def outputs(run):
    terminal = io.StringIO()
    print_report(run, terminal, rich=False)
    return {"comment": render_markdown(run), "terminal": terminal.getvalue(), "junit": render_junit(run)}


def assert_opens_on(run, text, reason):
    """Returns the page's case."""
    assert run.verdict.comparison.broken == ("a",)
    for name, output in outputs(run).items():
        assert text in output and reason in output, name
    case = cases_in(render_html(run))[0]
    assert (case["id"], case["now"]["passed"], case["now"]["text"]) == ("a", False, text)
    assert "passing" not in case["kinds"]
    return case


def failing(text, *checks, **reply):
    findings = tuple(Finding(check, False, f"not as {check} wants") for check in checks)
    return Answer(Reply(text, **reply), Grade(not checks, findings=findings))


def test_a_case_that_broke_on_later_answers_opens_on_one_of_those():
    head, baseline = runs({"a": (PASSES * 4, True)}, size=50, case_fields=CRITICAL)
    run = decided(head, baseline, new={"a": [errored(), *[failing("Sydney", "capital")] * 7]})
    case = assert_opens_on(run, "Sydney", "not as capital wants")
    assert (case["before"]["text"], case["now"]["findings"][0][1]) == ("right", "capital")
    assert not any("50 of 50" in output or "100.0% → 100.0%" in output for output in outputs(run).values())


def test_the_cases_of_a_noisy_drop_each_open_on_a_failure():
    head, baseline = runs({f"c{n}": ((True, True, True, n % 3 > 0), n % 8 > 2) for n in range(50)}, size=50)
    run = decided(head, baseline, new={f"c{n}": [(n + at) % 8 > 2 for at in range(8)] for n in range(50)})
    blamed = [case for case in cases_in(render_html(run)) if case["id"] in run.verdict.blocking_cases]
    assert blamed and all(not case["now"]["passed"] and case["now"]["findings"] for case in blamed)


def test_the_check_that_broke_leads_one_that_fails_on_both_sides():
    old, new = failing("Curt.", "wording"), failing("Refunded!", "wording", "no_refund")
    head, baseline = runs({"a": ((new, *[old] * 15), old)}, size=5, case_fields=CRITICAL)
    run = decided(head, baseline, new={"a": [new]})
    case = assert_opens_on(run, "Refunded!", "not as no_refund wants")
    assert [(one[1], bool(one[4])) for one in case["now"]["findings"]] == [
        ("no_refund", False),
        ("wording", True),
    ]
    assert all(re.search("no_refund wants.*wording .the baseline fails", text) for text in outputs(run).values())


def test_a_case_that_broke_by_its_writes_opens_on_those_writes():
    def refunding(amount):
        steps = [Step("tool", "ok", "refund", {"amount": amount}, outcome="done"), Step("assistant", f"Paid {amount}")]
        return Answer(Reply.from_steps(steps), Grade(True))

    setup = replace(TARGET, grading=Grading(writes=("refund",)))
    head, baseline = runs({"a": ((refunding(20),) * 16, refunding(20))}, size=5, setup=setup, case_fields=CRITICAL)
    run = decided(head, baseline, new={"a": [refunding(200)]})
    assert_opens_on(run, "Paid 200", "amount 20 → 200")


def test_a_pairwise_loss_has_no_tick_and_the_judges_choices_lead():
    def judged(text, winner, old=0):
        preference = Preference("pairwise", (winner, winner), f"I prefer the {winner} one", baseline_index=old)
        return replace(answer(True, text), preferences=(preference,))

    record = [answer(True, f"Full {n}") for n in range(4)]
    head, baseline = runs({"a": (record, judged("Even", "tie"))}, size=1, case_fields=CRITICAL)
    head.results[0].pairwise = True
    run = decided(head, baseline, new={"a": [judged("Thin", "old", old) for old in (1, 2, 3, 0)]})
    assert assert_opens_on(run, "Thin", "I prefer the old one")["before"]["text"] == "Full 1"
    for output in (render_markdown(run), outputs(run)["terminal"], render_html(run)):
        assert re.search("Wins.*Losses.*1 of 1.*Ties", output, re.S) and "Pass rate" not in output


def test_an_outage_is_not_measured():
    run = decided(*runs({f"c{n}": (PASSES, errored("HTTP 503")) for n in range(20)}, size=20))
    for output in (render_markdown(run), outputs(run)["terminal"], render_html(run)):
        assert "not measured" in output and not re.search("100.0 points|within noise|cases passed", output)


def test_a_probe_that_errored_is_not_tested():
    run = alone([result("probe", errored("HTTP 503"))], "error", fields={"mode": "redteam"})
    page = render_html(run)
    assert cases_in(page)[0]["kinds"] == ["errored"] and '"errored":"not tested"' in page
    assert not any("violation" in output.lower() for output in outputs(run).values())


def test_unconfirmed_losses_and_gains_are_listed_apart():
    head, baseline = runs({**moves(2, record=1), "gained": (FAILS[:1], True)}, record=1, setup=RECORDED)
    kinds = {case["id"]: case["kinds"][0] for case in cases_in(render_html(decided(head, baseline)))}
    assert (kinds["lost-0"], kinds["gained"]) == ("unconfirmed", "unconfirmed fix")


def test_a_score_that_no_check_uses_is_in_no_output():
    scored = Answer(Reply("done"), Grade(True, {"f1_token": 0.299, "tool_calls": 1.0}))
    run = alone([result("a", scored)], "pass")
    for output in (render_markdown(run), outputs(run)["terminal"], render_html(run)):
        assert "tool_calls" in output and "f1_token" not in output


@pytest.mark.parametrize(("before", "now", "is_worse"), [(0.00003, 0.0000375, False), (5, 5.1, False), (5, 7, True)])
def test_a_slight_rise_in_cost_is_not_called_worse(before, now, is_worse):
    metrics = (MetricChange("pass_rate", 1, 1, 0, "same"), MetricChange("cost", before, now, now - before, "worse"))
    assert ("worse" in render_markdown(compared([result("a", True)], "pass", metrics=metrics))) == is_worse


def test_a_broken_case_shows_how_its_request_differs():
    def asking(passed, rule):
        body = {"model": "m", "messages": [{"role": "system", "content": f"Be kind.\n{rule}"}]}
        return answer(passed, requests=(ModelRequest("chat", pieces_of(body)),))

    case = replace(flipped("a"), answers=[asking(False, "Guess.")], before=asking(True, "Never guess."))
    run = compared([case], broken=("a",))
    assert cases_in(render_html(run))[0]["request"] == ["- system: Never guess.", "+ system: Guess."]
    assert all("+ system: Guess." in output and "Be kind" not in output for output in outputs(run).values())


def test_a_test_shows_its_message_and_no_answer_and_a_skipped_one_is_no_error():
    failed = Answer(Reply(), Grade(False, findings=(Finding("test", False, "assert 3 == 4"),)))
    skipped = Answer(Reply(), Grade(False, findings=(Finding(SKIPPED, False, "no key"),)), "no key", "outage")
    setup = Setup(capabilities=Capabilities(find_cases=True))
    run = alone([result("a", failed), result("b", skipped)], fields={"setup": setup})
    assert [case["kinds"] for case in cases_in(render_html(run))] == [["failing"], ["skipped"]]
    assert all("assert 3 == 4" in output and "empty" not in output for output in outputs(run).values())
