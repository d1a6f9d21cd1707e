"""Takes the gate through a comparison, with scripted answers."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import cycle

from ciel_eval.core.answer import Answer
from ciel_eval.core.run import BaselineRef, Setup
from ciel_eval.core.verdict import Review, Verdict
from ciel_eval.gate import Gate
from ciel_eval.gate.pairing import pair_up
from ciel_eval.report.wording import put_into_words
from tests.support.builders import answer, result, run

TARGET = Setup(provider="python", kind="target", endpoint="app.py:answer")
VENDOR = Setup(provider="openai", kind="model", model="a-model", endpoint="api.openai.com", vendor=True)
MOCK = Setup(provider="mock", kind="mock")
RECORDED = Setup(provider="recorded", kind="recorded")
PASSES, FAILS = (True,) * 4, (False,) * 4


def runs(cases, *, size=40, record=4, setup=TARGET, case_fields=None, **head_fields):
    """The head and the baseline. `cases` maps an id to its record and its new answer; steady passes fill the rest."""
    cases = {**cases, **{f"steady-{n}": ((True,) * record, True) for n in range(size - len(cases))}}
    fields = case_fields or {}
    before = [result(case_id, *old, **fields.get(case_id, {})) for case_id, (old, _) in cases.items()]
    now = [result(case_id, new, **fields.get(case_id, {})) for case_id, (_, new) in cases.items()]
    return run(now, setup=setup, **head_fields), run(before, setup=setup)


def moves(lost=0, gained=0, record=4):
    losses = {f"lost-{n}": ((True,) * record, False) for n in range(lost)}
    return losses | {f"gained-{n}": ((False,) * record, True) for n in range(gained)}


@dataclass
class Settled:
    verdict: Verdict
    asked: Counter  # by (case id, side)
    rounds: int


def settle(head, baseline, *, new=None, old=None, labels=(), **review):
    """`new` and `old` map an id to the answers that side cycles through. By default it repeats its first answer."""
    results = {item.case.id: item for item in head.results}
    scripts = {(item.case.id, "new"): cycle((new or {}).get(item.case.id, [item.answer])) for item in head.results}
    scripts |= {(item.case.id, "old"): cycle((old or {}).get(item.case.id, [item.answer])) for item in baseline.results}
    before, now = baseline.setup, head.setup
    resends = now.can.resend and before.endpoint == now.endpoint and not baseline.redacted
    gate = Gate(head, baseline, pair_up(head, baseline), can_ask=now.can.ask_again, can_ask_old=resends)
    asked, rounds = Counter(), 0
    while questions := gate.questions():
        rounds += 1
        asked.update(questions)
        for case_id, side in questions:
            given = next(scripts[case_id, side])
            evidence = results[case_id].again if side == "new" else results[case_id].resent
            evidence.append(given if isinstance(given, Answer) else answer(given))
    verdict = _worded(head, baseline, gate.verdict(Review(frozenset(labels), **review)))
    assert decide(head, baseline, labels, **review) == verdict
    return Settled(verdict, asked, rounds)


def decide(head, baseline=None, labels=(), **review):
    return _worded(
        head,
        baseline,
        Gate(head, baseline, pair_up(head, baseline), can_ask=False).verdict(Review(frozenset(labels), **review)),
    )


def _worded(head, baseline, verdict):
    decided = replace(head, verdict=verdict, baseline=baseline and BaselineRef(baseline.id, "file", baseline.origin))
    put_into_words(decided)
    return decided.verdict


def found(reasons):
    """The cases that each rule names."""
    return {reason.rule: reason.cases for reason in reasons}
