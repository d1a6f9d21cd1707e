"""The rules for a suite whose answers a judge compares with the baseline's."""

from collections.abc import Iterator, Sequence

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import MetricStatus, Pairwise, Reason
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.preferences import (
    LEVEL,
    SCORES,
    Criterion,
    Preferences,
    against_anchor,
    judgements_of,
    p_of_losses,
    preferences_of,
    score_of,
)
from ciel_eval.gate.review import Ruling
from ciel_eval.gate.rules import about, exceeds, ids_of

# A sound judge follows position too where the answers are alike, so only a clear majority makes the run an error.
_POSITION_LEVEL = 0.02
_NEARLY_ALWAYS = 0.9
_FEWEST_FOR_LENGTH = 8


def summarise_pairwise(head: Run, found: Preferences) -> Pairwise | None:
    cases = [result for result in head.results if result.pairwise]
    if not cases:
        return None
    scores = {pair: _score(pair, found) for pair in found.pairs}
    by_id = {pair.id: score for pair, score in scores.items()}
    tallies = _tallies(found)

    def listed(score: int | None) -> tuple[str, ...]:
        return tuple(case_id for case_id in ids_of(cases) if case_id in by_id and by_id[case_id] == score)

    critical = {result.case.id for result in cases if result.case.critical}

    def gravity(case_id: str) -> tuple[bool, float]:
        wins, ties, losses = tallies.get(case_id, (0, 0, 1))
        return case_id not in critical, (wins - losses) / (wins + ties + losses)

    ties = [preferences_of(pair.now.answer) for pair, score in scores.items() if score == 0]
    behind = [criterion.p_value for criterion in found.criteria if sum(criterion.independent()) < 0]
    return Pairwise(
        wins=listed(1),
        losses=tuple(sorted(listed(-1), key=gravity)),
        ties=listed(0),
        unjudged=listed(None),
        uncompared=ids_of(result for result in cases if result.case.id not in by_id and result.answer.has_reply),
        identical=sum(all(one.identical for one in preferences) for preferences in ties),
        by_position=sum(any(one.by_position for one in preferences) for preferences in ties),
        tallies=tallies,
        status=_status(found),
        p_value=min(behind, default=None),
    )


def _score(pair: Pair, found: Preferences) -> int | None:
    """The case's result over all criteria.

    One win and one loss make a tie, or noise would look like a loss. A loss that blocks always counts.
    """
    scores = [SCORES.get(preference.outcome) for preference in preferences_of(pair.now.answer)]
    blocking = (c.place for c in found.criteria if c.status == "fell" or c.adds_to_decline)
    confirmed = any(loss.pair is pair and loss.status == "fell" for loss in found.critical)
    if confirmed or any(score_of(pair.now.answer, place) == -1 for place in blocking):
        return -1
    total = sum(score or 0 for score in scores)
    return None if None in scores else (total > 0) - (total < 0)


def _tallies(found: Preferences) -> dict[str, tuple[int, int, int]]:
    """Wins, ties and losses of each case that was asked again, by its worst criterion."""
    read = [(pair, criterion.place, criterion.answers) for criterion in found.criteria for pair in criterion.pairs]
    read += [(loss.pair, loss.place, loss.answers) for loss in found.critical]
    tallies: dict[str, tuple[int, int, int]] = {}
    for pair, place, answers in read:
        scores = [judged.score for judged in judgements_of(pair, place, answers)]
        if len(scores) > 1 and scores.count(-1) >= tallies.get(pair.id, (0, 0, 0))[2]:
            tallies[pair.id] = scores.count(1), scores.count(0), scores.count(-1)
    return tallies


def _status(found: Preferences) -> MetricStatus:
    statuses = {criterion.status for criterion in found.criteria}
    if not any(score_of(pair.now.answer, 0) is not None for pair in found.pairs):
        return "unknown"
    if statuses != {"noise"}:
        return "worse" if "fell" in statuses else "inconclusive"
    if any(p_of_losses(-score for score in c.first().values()) <= c.level for c in found.criteria):
        return "better"
    return "noise" if any(criterion.pairs for criterion in found.criteria) else "same"


def apply_pairwise(
    ruling: Ruling, head: Run, baseline: Run | None, pairing: Pairing, found: Preferences, summary: Pairwise
) -> None:
    _require_answers_to_compare(ruling, baseline, pairing, summary)
    _require_a_sound_judge(ruling, head, found, summary)
    for criterion in found.criteria:
        _rule_on(ruling, head, criterion, summary, numbered=len(found.criteria) > 1)
        if baseline and baseline.anchor and criterion.behind_anchor and criterion.status != "fell":
            scores = against_anchor(found.pairs, criterion.place)
            values = {"wins": scores.count(1), "losses": scores.count(-1), "commit": baseline.anchor.commit}
            if criterion.adds_to_decline:
                ruling.failures.append(Reason("pairwise_below_anchor", _losers(criterion, summary), values))
            else:
                ruling.remarks.append(Reason("pairwise_lost_since_anchor", values=values))
    confirmed, doubted = (
        dict.fromkeys(loss.pair.id for loss in found.critical if loss.status == status)
        for status in ("fell", "inconclusive")
    )
    ruling.failures += about("critical_lost", confirmed)
    ruling.concerns += about("critical_lost_in_doubt", (case_id for case_id in doubted if case_id not in confirmed))
    ruling.remarks += _length_bias(found.pairs)


def _rule_on(ruling: Ruling, head: Run, criterion: Criterion, summary: Pairwise, *, numbered: bool) -> None:
    first, fresh = list(criterion.first().values()), criterion.fresh()
    values = {
        "metric": f"pairwise.{criterion.place + 1}",
        "criterion": criterion.place + 1 if numbered else None,
        "wins": first.count(1),
        "losses": first.count(-1),
        "p_value": criterion.p_value,
        "repeated": criterion.answers > 1,
    }
    size = {"size": max(1, -sum(first)) / criterion.compared}
    losers = _losers(criterion, summary)
    if criterion.status == "fell":
        ruling.failures.append(Reason("pairwise_lost", losers, values | size))
    elif criterion.status == "inconclusive":
        one_rival = all(
            len({judged.rival for judged in judgements}) < 2 for judgements in criterion.judgements().values()
        )
        ruling.concerns.append(Reason("pairwise_inconclusive", losers, values | {"one_rival": one_rival}))
        if head.policy.fail_inconclusive:
            ruling.failures.append(Reason("inconclusive_blocks", losers, values | size))
    elif criterion.answers > 1 and p_of_losses(first) <= LEVEL and p_of_losses(fresh) > LEVEL:
        again = {"wins": sum(score > 0 for score in fresh), "losses": sum(score < 0 for score in fresh)}
        ruling.remarks.append(Reason("pairwise_not_repeated", values=again))


def _losers(criterion: Criterion, summary: Pairwise) -> tuple[str, ...]:
    lost = {pair.id for pair, score in criterion.first().items() if score < 0}
    return tuple(case_id for case_id in summary.losses if case_id in lost)


def _require_answers_to_compare(ruling: Ruling, baseline: Run | None, pairing: Pairing, summary: Pairwise) -> None:
    """A new case has nothing to be worse than. Any other that was not compared may hide a loss."""
    if not summary.uncompared:
        return
    added, edited = set(ids_of(pairing.added)), {pair.id for pair in pairing.edited if pair.edit == "inputs"}
    if baseline is None:
        why = "no_baseline"
    elif baseline.redacted:
        why = "redacted"
    else:
        why = "new" if (added | edited).issuperset(summary.uncompared) else "not_judged"
    reason = Reason("only_recorded", summary.uncompared, {"why": why})
    if summary.judged and added.issuperset(summary.uncompared):
        ruling.remarks.append(reason)
    else:
        ruling.concerns.insert(0, reason)


def _require_a_sound_judge(ruling: Ruling, head: Run, found: Preferences, summary: Pairwise) -> None:
    asked = [one for pair in found.pairs for one in preferences_of(pair.now.answer) if not one.identical]
    failed = [one.reason for one in asked if one.outcome == "error"]
    if summary.unjudged:
        total = summary.judged + len(summary.unjudged)
        too_many = exceeds(len(summary.unjudged), head.policy.max_errors * total) or 2 * len(failed) > len(asked) > 1
        reason = Reason("judge_errored", summary.unjudged, {"total": total - summary.identical}, {"error": failed[0]})
        (ruling.errors if too_many else ruling.concerns).append(reason)
    hidden = (loss.pair.id for loss in found.critical if not judgements_of(loss.pair, loss.place, loss.answers))
    ruling.errors += about("critical_hidden", dict.fromkeys(hidden))
    by_position = [-1 if one.by_position else 1 for one in asked if one.outcome != "error"]
    if sum(by_position) < 0:
        # A loss that shows in spite of the judge's bias still counts as measured.
        measured = summary.status == "worse" or p_of_losses(by_position) > _POSITION_LEVEL
        values = {"followed": by_position.count(-1), "total": len(by_position)}
        (ruling.concerns if measured else ruling.errors).append(Reason("judge_follows_position", values=values))


def _length_bias(pairs: Sequence[Pair]) -> Iterator[Reason]:
    decided = [one for pair in pairs for one in preferences_of(pair.now.answer) if one.outcome in ("win", "loss")]
    longer = sum(one.longer == one.orders[0] for one in decided)
    if len(decided) >= _FEWEST_FOR_LENGTH and longer >= _NEARLY_ALWAYS * len(decided):
        yield Reason("longer_wins", values={"longer": longer, "total": len(decided)})
