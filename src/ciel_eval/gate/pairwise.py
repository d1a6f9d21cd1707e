"""Sums up a judge's choices between each answer and the baseline's, and says when they measure nothing."""

from collections.abc import Iterator, Sequence

from ciel_eval.core.answer import Preference
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import MetricStatus, Pairwise, Reason
from ciel_eval.gate.cases import PreferenceChange
from ciel_eval.gate.evidence import UNASKED_LEVEL, Evidence
from ciel_eval.gate.figures import PreferenceDrop
from ciel_eval.gate.outcomes import preference_score
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.review import Ruling, about, exceeds, ids_of
from ciel_eval.gate.stats import permutation_test

# A sound judge follows position too where the answers are alike, so only a clear majority makes the run an error.
_POSITION_LEVEL = 0.02
_NEARLY_ALWAYS = 0.9
_FEWEST_FOR_LENGTH = 8


def summarise_pairwise(head: Run, found: Evidence) -> Pairwise | None:
    cases = [result for result in head.results if result.pairwise]
    if not cases:
        return None
    judged = [pair for pair in found.pairs if pair.now.pairwise and pair.now.answer.preferences]
    drops = [figure for figure in found.figures if isinstance(figure, PreferenceDrop)]
    changes = [change for change in found.cases if isinstance(change, PreferenceChange)]
    broken = {change.pair for change in changes if change.lost and change.status == "confirmed"}
    scores = {pair.id: -1 if pair in broken else _score(pair, drops) for pair in judged}
    tallies = _tallies(
        [(c.pair, c.place, c.size) for c in changes] + [(p, d.place, d.size) for d in drops for p in d.pairs]
    )

    def listed(score: int | None) -> tuple[str, ...]:
        return tuple(case_id for case_id in ids_of(cases) if case_id in scores and scores[case_id] == score)

    critical = {result.case.id for result in cases if result.case.critical}

    def gravity(case_id: str) -> tuple[bool, float]:
        wins, ties, losses = tallies.get(case_id, (0, 0, 1))
        return case_id not in critical, (wins - losses) / (wins + ties + losses)

    ties = [pair.now.answer.preferences for pair in judged if scores[pair.id] == 0]
    return Pairwise(
        wins=listed(1),
        losses=tuple(sorted(listed(-1), key=gravity)),
        ties=listed(0),
        unjudged=listed(None),
        uncompared=ids_of(result for result in cases if result.case.id not in scores and result.answer.has_reply),
        identical=sum(all(one.identical for one in preferences) for preferences in ties),
        by_position=sum(any(one.by_position for one in preferences) for preferences in ties),
        tallies=tallies,
        status=_status(judged, list(scores.values()), drops, changes),
        p_value=min((drop.p_value for drop in drops if drop.p_value < 1), default=None),
    )


def _score(pair: Pair, drops: Sequence[PreferenceDrop]) -> int | None:
    """Return the case's result over all its pairwise checks.

    One win and one loss make a tie, or noise would look like a loss. A loss by a check that blocks always counts.
    """
    first = pair.now.answer
    if any(drop.status == "confirmed" and preference_score(first, drop.place) == -1 for drop in drops):
        return -1
    scores = [preference_score(first, place) for place in range(len(first.preferences))]
    total = sum(score or 0 for score in scores)
    return None if None in scores else (total > 0) - (total < 0)


def _tallies(read: Sequence[tuple[Pair, int, int]]) -> dict[str, tuple[int, int, int]]:
    """Return the wins, ties and losses of each case that was asked again, by its worst check."""
    tallies: dict[str, tuple[int, int, int]] = {}
    for pair, place, further in read:
        scores = [preference_score(answer, place) for answer in (pair.now.answer, *pair.now.again[:further])]
        tally = scores.count(1), scores.count(0), scores.count(-1)
        if sum(tally) > 1 and tally[2] >= tallies.get(pair.id, (0, 0, 0))[2]:
            tallies[pair.id] = tally
    return tallies


def _status(
    judged: Sequence[Pair],
    scores: Sequence[int | None],
    drops: Sequence[PreferenceDrop],
    changes: Sequence[PreferenceChange],
) -> MetricStatus:
    if all(score is None for score in scores):
        return "unknown"
    net_broken = sum(1 if change.lost else -1 for change in changes if change.status == "confirmed")
    if net_broken > 0 or any(drop.status == "confirmed" for drop in drops):
        return "worse"
    if any(doubt.status == "unconfirmed" for doubt in (*drops, *(change for change in changes if change.lost))):
        return "inconclusive"
    if permutation_test(score or 0 for score in scores)[1] <= UNASKED_LEVEL:
        return "better"
    return "same" if all(one.identical for pair in judged for one in pair.now.answer.preferences) else "noise"


def require_a_comparison(ruling: Ruling, baseline: Run | None, pairing: Pairing, summary: Pairwise) -> None:
    """Report the cases that were not compared. A new one has nothing to be worse than; any other may hide a loss."""
    if not summary.uncompared:
        return
    added = set(ids_of(pairing.added))
    no_old = {p.id for p in pairing.matched if p.edit == "inputs" or not any(a.has_reply for a in p.before.record)}
    if baseline is None or (added | no_old).issuperset(summary.uncompared):
        reason = Reason("only_recorded", summary.uncompared, {"has_baseline": baseline is not None})
        is_expected = summary.judged and added.issuperset(summary.uncompared)
        (ruling.remarks if is_expected else ruling.concerns).insert(0, reason)
    else:
        ruling.errors.append(Reason("not_judged", summary.uncompared, {"redacted": baseline.redacted}))


def require_a_sound_judge(ruling: Ruling, head: Run, summary: Pairwise) -> None:
    asked = [one for result in head.results for one in result.answer.preferences if not one.identical]
    failed = [one.reason for one in asked if one.outcome == "error"]
    if summary.unjudged:
        total = summary.judged + len(summary.unjudged)
        too_many = exceeds(len(summary.unjudged), head.policy.max_errors * total) or 2 * len(failed) > len(asked) > 1
        reason = Reason("judge_errored", summary.unjudged, {"total": total - summary.identical}, {"error": failed[0]})
        (ruling.errors if too_many else ruling.concerns).append(reason)
        critical = {result.case.id for result in head.results if result.case.critical}
        ruling.errors += about("critical_hidden", (case_id for case_id in summary.unjudged if case_id in critical))
    by_position = [-1 if one.by_position else 1 for one in asked if one.outcome != "error"]
    if sum(by_position) < 0:
        # A loss that shows in spite of the judge's bias still counts as measured.
        measured = summary.status == "worse" or permutation_test(by_position)[0] > _POSITION_LEVEL
        values = {"followed": by_position.count(-1), "total": len(by_position)}
        (ruling.concerns if measured else ruling.errors).append(Reason("judge_follows_position", values=values))
    ruling.remarks += _length_bias(asked)


def _length_bias(asked: Sequence[Preference]) -> Iterator[Reason]:
    decided = [one for one in asked if one.outcome in ("win", "loss")]
    longer = sum(one.longer == one.orders[0] for one in decided)
    if len(decided) >= _FEWEST_FOR_LENGTH and longer >= _NEARLY_ALWAYS * len(decided):
        yield Reason("longer_wins", values={"longer": longer, "total": len(decided)})
