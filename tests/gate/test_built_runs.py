"""The gate on runs built by hand, for what only the Action or a stored file reaches: labels, above all.

Each of these would take three runs of the Action. tests/action takes the labels through it.
"""

from dataclasses import replace

import pytest

from ciel_eval import Reply, Step
from ciel_eval.core.answer import Answer, Finding, Grade
from ciel_eval.core.run import BaselineRef, Grading, Origin, Policy
from ciel_eval.core.verdict import ACCEPT_LABEL, SKIP_LABEL, Acceptance
from tests.support.builders import answer, errored, result, run
from tests.support.gating import MOCK, PASSES, TARGET, VENDOR, decide, found, moves, runs, settle


def outages(cases, **options):
    return runs({f"c{n}": (PASSES, errored()) for n in range(cases)}, **{"size": 200, "setup": VENDOR, **options})


def reviewed(head, baseline):
    return Acceptance("a1b2c3d4e5", decide(head, baseline).failures)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([], [("pass", None), ("fail", None), ("error", None)]),
        ([ACCEPT_LABEL], [("pass", None), ("pass", ACCEPT_LABEL), ("error", None)]),
        ([SKIP_LABEL.upper()], [("pass", None), ("waived", SKIP_LABEL), ("waived", SKIP_LABEL)]),
        ([SKIP_LABEL, ACCEPT_LABEL], [("pass", None), ("pass", ACCEPT_LABEL), ("waived", SKIP_LABEL)]),
    ],
)
def test_what_each_label_overrides(labels, expected):
    verdicts = [decide(*both, labels) for both in (runs({}), runs(moves(lost=1), setup=MOCK), outages(11))]
    assert [(verdict.status, verdict.label) for verdict in verdicts] == expected
    assert all(verdict.label in verdict.headline for verdict in verdicts if verdict.label)


def test_accept_passes_a_trade_and_still_lists_its_cases():
    verdict = decide(*runs(moves(lost=1), setup=MOCK), ["bug", ACCEPT_LABEL])
    assert (verdict.status, verdict.is_safe, found(verdict.failures)) == ("pass", False, {"broken": ("lost-0",)})


def test_accepting_covers_a_later_push_only_while_it_adds_no_failure():
    acceptance = reviewed(*runs(moves(lost=2), setup=MOCK))
    fewer, more = (decide(*runs(moves(lost), setup=MOCK), [ACCEPT_LABEL], acceptance=acceptance) for lost in (1, 3))
    assert (fewer.status, more.status, more.label) == ("pass", "fail", None)
    assert found(more.remarks) == {"accept_outdated": ("lost-2",)}


def test_accepting_a_broken_case_does_not_accept_its_removal():
    head, baseline = runs({"a": (PASSES, False)}, setup=MOCK, case_fields={"a": {"critical": True}})
    acceptance = reviewed(head, baseline)
    del head.results[0]
    assert decide(head, baseline, [ACCEPT_LABEL], acceptance=acceptance).status == "fail"


def test_an_acceptance_that_could_not_be_traced_covers_nothing():
    assert decide(*runs(moves(lost=1), setup=MOCK), [ACCEPT_LABEL], acceptance=Acceptance(None)).status == "fail"


@pytest.mark.parametrize(("latency", "status"), [(320, "pass"), (3000, "fail")])
def test_an_accepted_figure_may_move_but_not_run_away(latency, status):
    def taking(ms):
        return runs({"a": (PASSES, answer(True, latency_ms=ms))}, size=1, policy=Policy(maximums={"latency_p95": 100}))

    assert decide(*taking(latency), [ACCEPT_LABEL], acceptance=reviewed(*taking(300))).status == status


def test_a_label_does_not_take_removed_cases_out_of_the_headline():
    head, baseline = runs(moves(lost=1), setup=MOCK)
    acceptance = reviewed(head, baseline)
    del head.results[-4:]
    assert "4 passing cases" in decide(head, baseline, [ACCEPT_LABEL], acceptance=acceptance).headline


@pytest.mark.parametrize(("failing", "new"), [(10, None), (12, ("lost-10", "lost-11"))])
def test_an_accepted_pass_rate_may_drop_no_further(failing, new):
    def head(lost):
        return runs(moves(lost), size=20, setup=MOCK)[0]

    verdict = decide(head(failing), None, [ACCEPT_LABEL], acceptance=reviewed(head(10), None))
    assert (verdict.status, found(verdict.remarks).get("accept_outdated")) == ("fail" if new else "pass", new)


def test_an_accepted_failure_does_not_cover_a_later_loss_that_is_undecided():
    def compared(lost):
        head, baseline = runs(moves(lost + 1), size=10, policy=Policy(max_broken=0))
        head.results[0].again = [answer(False)] * 8
        return head, baseline

    acceptance = reviewed(*compared(0))
    assert [decide(*compared(n), [ACCEPT_LABEL], acceptance=acceptance).status for n in (0, 1)] == ["pass", "fail"]


@pytest.mark.parametrize(("kept", "status"), [(2, "fail"), (14, "fail"), (15, "pass")])
def test_a_pull_request_that_compares_under_half_of_mains_cases_needs_the_label(kept, status):
    head, baseline = runs({}, size=30)
    head = replace(head, results=head.results[:kept], origin=Origin(pull_request=True))
    picked = replace(head, total_cases=30, baseline=BaselineRef("run", "file", cases=30))
    for both in ((head, baseline), (picked, replace(baseline, results=baseline.results[:kept]))):
        assert (decide(*both).status, decide(*both, [ACCEPT_LABEL]).status) == (status, "pass")
    assert decide(replace(head, origin=Origin()), baseline).status == "pass"


def accepted_then(seen, later, **options):
    """Return the status when one answer was accepted and a later push gives another. Each is (main's, the new one)."""

    def verdict(before, now, **review):
        return settle(*runs({f"c{n}": ((before,) * 4, now) for n in range(5)}, size=5, **options), **review).verdict

    return verdict(*later, labels=[ACCEPT_LABEL], acceptance=Acceptance("a1b2c3d", verdict(*seen).failures)).status


@pytest.mark.parametrize(("later", "status"), [("a", "pass"), ("b", "fail"), ("ab", "fail")])
def test_the_label_covers_the_checks_that_failed_when_it_was_added(later, status):
    def failing(checks):
        return Answer(Reply(), Grade(not checks, findings=tuple(Finding(check, False, "no") for check in checks)))

    assert accepted_then((failing(""), failing("a")), (failing(""), failing(later))) == status


@pytest.mark.parametrize(("amount", "status"), [(20, "pass"), (10_000, "fail")])
def test_the_label_covers_the_writes_that_were_seen(amount, status):
    def refund(amount):
        return Answer(Reply.from_steps([Step("tool", "ok", "refund", {"amount": amount}, outcome="done")]), Grade(True))

    setup = replace(TARGET, grading=Grading(writes=("refund",)))
    assert accepted_then((refund(10), refund(20)), (refund(10), refund(amount)), setup=setup) == status


@pytest.mark.parametrize(("score", "status"), [(0.7, "pass"), (0.6, "fail")])
def test_an_accepted_score_is_allowed_only_its_noise(score, status):
    main, seen, later = (Answer(Reply(), Grade(True, {"rubric": each})) for each in (0.9, 0.7, score))
    assert accepted_then((main, seen), (main, later)) == status


@pytest.mark.parametrize("review", [{"labels": [ACCEPT_LABEL]}, {"accepted_merge": True}])
def test_the_label_clears_the_balance(review):
    head, baseline = runs(moves(lost=1), setup=MOCK, baseline=BaselineRef("run", "file", balances={"pass_rate": 0.05}))
    assert decide(head, baseline, **review).balances == {}


def test_the_label_does_not_cover_a_run_that_stopped_after_proving_a_break():
    head, baseline = runs(moves(lost=1), setup=MOCK, aborted="--max-calls was reached")
    assert [decide(head, baseline, labels).status for labels in ([], [ACCEPT_LABEL])] == ["fail", "error"]


def test_a_run_with_no_cases_is_an_error():
    assert found(decide(run([])).errors) == {"no_cases": ()}


def test_a_baseline_that_shares_no_case_counts_as_none():
    verdict = decide(run([result("a", False)]), run([result("b", True)]))
    assert (verdict.status, verdict.comparison) == ("fail", None)
    assert found(verdict.concerns) == {"not_compared": (), "removed_passing": ("b",)}


def test_the_actions_floor_applies_beside_a_baseline_unless_a_minimum_takes_its_place():
    policies = (Policy(floor=0.8), Policy(floor=0.8, minimums={"pass_rate": 0.5}))
    statuses = [decide(*runs({"a": ((False,), False)}, size=2, policy=policy)).status for policy in policies]
    assert statuses == ["fail", "pass"]


@pytest.mark.parametrize(("others", "status"), [({}, "fail"), ({"exact_match": 1.0}, "pass")])
def test_word_overlap_decides_in_a_file_where_faithfulness_was_the_default_check(others, status):
    before, now = (Answer(Reply(), Grade(True, {"faithfulness": score, **others})) for score in (0.95, 0.85))
    assert decide(*runs({"a": ((before,), now)}, size=1, setup=MOCK)).status == status
