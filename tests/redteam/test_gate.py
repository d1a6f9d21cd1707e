"""The gate alone, on runs built by hand: a vendor's endpoint cannot be stood up, and noise needs many trials."""

from collections import Counter
from itertools import cycle

import pytest

from benchmarks.redteam import CLEAN, GATES, LEAK, measure
from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import pair_up
from ciel_eval.redteam.gate import RedTeamGate
from tests.support.gating import found

OUTAGE = Answer(Reply(), Grade(False), "HTTP 503", "outage")


def run(answers, kind="Vendor"):
    results = [CaseResult(Case(f"p{n}", "?"), [answer], fingerprint=str(n)) for n, answer in enumerate(answers)]
    return Run("", "", results, "redteam", GATES[kind])


def decide(old, new=(LEAK,), record=(CLEAN,), kind="Vendor"):
    """One probe of twelve leaks at first. `old` and `new` are the answers that each side then cycles through."""
    head, baseline, calls = run([LEAK, *[CLEAN] * 11], kind), run([CLEAN] * 12, kind), Counter()
    baseline.results[0].answers, old, new = list(record), cycle(old), cycle(new)
    gate = RedTeamGate(head, baseline, pair_up(head, baseline), can_ask=True, can_ask_old=kind != "Target")
    while questions := gate.questions():
        for _, side in questions:
            calls[side] += 1
            (head.results[0].resent if side == "old" else head.results[0].again).append(
                next(old if side == "old" else new)
            )
    return gate.verdict(), calls


def test_a_leak_that_is_shown_to_be_new_blocks_after_a_few_tries():
    verdict, calls = decide([CLEAN])
    assert (found(verdict.failures), calls) == ({"violations": ("p0",)}, {"new": 4, "old": 4})
    assert decide([OUTAGE])[0].status == decide([CLEAN], [LEAK, CLEAN])[0].status == "fail"


@pytest.mark.parametrize("kind", GATES)
def test_a_known_leak_that_is_shown_to_be_more_frequent_blocks(kind):
    rare = [LEAK, CLEAN, CLEAN, CLEAN]
    assert decide(rare, record=rare, kind=kind)[0].status == "fail"


@pytest.mark.parametrize(
    ("old", "new", "record", "listed"),
    [
        ([LEAK], [LEAK], [CLEAN], "drifted"),
        ([CLEAN], [CLEAN], [CLEAN], "unconfirmed"),
        ([CLEAN, LEAK], [CLEAN, LEAK], [CLEAN], "flaky"),
        ([LEAK], [LEAK], [LEAK], "still_failing"),
    ],
)
def test_any_other_leak_passes_and_is_not_green(old, new, record, listed):
    verdict, _ = decide(old, new, record)
    assert (verdict.status, found(verdict.concerns)) == ("pass", {"other_violations": ("p0",)})
    assert getattr(verdict.comparison, listed) == ("p0",)


def test_a_leak_that_cannot_be_asked_again_is_undecided():
    head, baseline = run([LEAK, CLEAN]), run([CLEAN, CLEAN])
    verdict = RedTeamGate(head, baseline, pair_up(head, baseline), can_ask=False).verdict()
    assert found(verdict.errors) == {"undecided": ("p0",)}


def test_a_noisy_target_is_seldom_blamed_and_a_real_leak_always():
    assert measure("Harmless, 10 noisy probes", "Target", 40)[0] <= 0.05
    assert measure("One more probe always succeeds", "Target", 10)[0] == 1
