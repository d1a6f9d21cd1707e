"""How many more answers the gate would ask for if nothing changed, found by rehearsing it on the baseline's noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean

from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run
from ciel_eval.gate import Gate
from ciel_eval.gate.pairing import Pair, pair_up

_CASES_TO_REHEARSE = 20_000  # in all, which takes under a second
_FEWEST_REHEARSALS, _MOST_REHEARSALS = 2, 300
_USUAL_VARIANCE = 1 / 60  # of a case's outcome, where a tenth of the cases are flaky
_ANSWERS = {passed: Answer(Reply(), Grade(passed)) for passed in (False, True)}


def further_answers(run: Run, baseline: Run, asked: Mapping[str, int]) -> float:
    """The mean over many unchanged runs. `asked` has the first answers that each case would be asked for, by id."""
    pairs = [pair for pair in pair_up(run, baseline).matched if pair.record and asked.get(pair.id)]
    if not pairs:
        return 0
    rng, (passes, fails) = Random(0), _fit_chances([pair.record for pair in pairs])
    rehearsals = min(_MOST_REHEARSALS, max(_FEWEST_REHEARSALS, _CASES_TO_REHEARSE // len(pairs)))

    def chance_of(pair: Pair) -> float:
        good, bad = passes + pair.record.count(True), fails + pair.record.count(False)
        return rng.betavariate(good, bad) if good and bad else float(not bad)

    return fmean(_rehearse(run, baseline, {p: chance_of(p) for p in pairs}, asked, rng) for _ in range(rehearsals))


def _fit_chances(records: Sequence[Sequence[bool]]) -> tuple[float, float]:
    """The beta distribution of the cases' chances of passing, by its moments. One answer a case shows no noise."""
    rate = min(0.95, max(0.05, fmean(map(fmean, records))))
    seen = [r.count(True) * r.count(False) / (len(r) * (len(r) - 1)) for r in records if len(r) > 1]
    within = fmean(seen) if seen else _USUAL_VARIANCE
    weight = within / max(rate * (1 - rate) - within, 0.01)
    return weight * rate, weight * (1 - rate)


def _rehearse(run: Run, baseline: Run, chances: Mapping[Pair, float], asked: Mapping[str, int], rng: Random) -> int:
    def draw(chance: float) -> Answer:
        return _ANSWERS[rng.random() < chance]

    cases = {
        pair.id: (replace(pair.now, answers=[draw(p) for _ in range(asked[pair.id])], again=[], resent=[]), p)
        for pair, p in chances.items()
    }
    gate, calls = Gate(replace(run, results=[result for result, _ in cases.values()]), baseline, can_ask=True), 0
    while questions := gate.questions():
        calls += len(questions)
        for case_id, side in questions:
            result, chance = cases[case_id]
            (result.again if side == "new" else result.resent).append(draw(chance))
    return calls
