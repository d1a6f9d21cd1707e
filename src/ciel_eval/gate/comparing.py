"""Sorts the cases by what the inquiry found."""

from collections import defaultdict

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Tally
from ciel_eval.gate import suite
from ciel_eval.gate.asking import Flip, again, outcomes, resent
from ciel_eval.gate.deltas import Deltas, Status
from ciel_eval.gate.inquiry import Findings, Inquiry
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.rules import exceeds


def compare(
    head: Run, pairing: Pairing, inquiry: Inquiry, found: Findings, edited: list[Flip], deltas: Deltas
) -> Comparison:
    """`edited` holds the losses among edited cases. One that was confirmed is broken like any other."""
    flips = {flip.pair: flip for flip in found.flips}
    unsteady = set(inquiry.unsteady)
    lists: defaultdict[str, list[str]] = defaultdict(list)
    tallies = {flip.pair.id: _tally(flip.pair, flip) for flip in edited}
    for pair in pairing.pairs:
        kind = _kind(pair, flips.get(pair)) if pair in unsteady else None
        if kind:
            lists[kind].append(pair.id)
            tallies[pair.id] = _tally(pair, flips.get(pair))
        elif not (pair.now.passed or pair.before.passed):
            lists["still_failing"].append(pair.id)
    broken_by_edit = {flip.pair.id for flip in edited if flip.outcome == "confirmed"}
    if broken_by_edit:
        broken = {*lists["broken"], *broken_by_edit}
        lists["broken"] = [result.case.id for result in head.results if result.case.id in broken]
    inconclusive = _is_inconclusive(found, (head.policy.max_drop or 0) * len(pairing.pairs))
    status = _pass_rate_status(found, len(lists["broken"]) - len(lists["fixed"]), inconclusive)
    # The suite's test leaves confirmed cases out, so beside them its p-value would mislead unless it decided.
    has_say = found.fell or inconclusive or not (lists["broken"] or lists["fixed"])
    return Comparison(
        shared=len(pairing.pairs) + len(broken_by_edit),
        broken=tuple(lists["broken"]),
        fixed=tuple(lists["fixed"]),
        flaky=tuple(lists["flaky"]),
        unconfirmed=tuple(lists["unconfirmed"]),
        drifted=tuple(lists["drifted"]),
        still_failing=tuple(lists["still_failing"]),
        added=tuple(result.case.id for result in pairing.added),
        removed=tuple(result.case.id for result in pairing.removed),
        edited=tuple(pair.id for pair in pairing.edited if pair.id not in broken_by_edit),
        tallies=tallies,
        removed_queries={result.case.id: result.case.query for result in pairing.removed},
        metrics=deltas.changes(found, status, exact=inquiry.deterministic),
        p_value=found.p_value if has_say else None,
        inconclusive=inconclusive,
        detectable_drop=_detectable_drop(pairing, inquiry, found) if inconclusive else None,
    )


def _kind(pair: Pair, flip: Flip | None) -> str | None:
    if flip is None:
        # Not asked again: the answers at hand already show that it goes both ways.
        goes_both_ways = len(set(pair.record)) > 1 or len(set(pair.fresh)) > 1
        return "flaky" if goes_both_ways and pair.fresh[0] != pair.record[0] else None
    if flip.outcome == "confirmed":
        return "broken" if flip.lost else "fixed"
    return flip.outcome


def _tally(pair: Pair, flip: Flip | None) -> Tally:
    new = pair.fresh + (outcomes(again(pair))[: flip.again_read] if flip else [])
    old = outcomes(resent(pair))[: flip.resent_read] if flip else []
    return Tally((sum(pair.record), len(pair.record)), (sum(new), len(new)), (sum(old), len(old)))


def _is_inconclusive(found: Findings, allowed: float) -> bool:
    open_flips = [flip for flip in found.flips if flip.outcome == "unconfirmed"]
    net_losses = sum(1 if flip.lost else -1 for flip in open_flips)
    losses = [flip for flip in open_flips if flip.lost]
    # A loss that held when asked again is in doubt even where the other cases' noise hides it in the total.
    dropped = exceeds(net_losses, allowed) and (found.drop > 0 or any(flip.again_read for flip in losses))
    return not found.fell and (dropped or any(flip.pair.now.case.critical for flip in losses))


def _pass_rate_status(found: Findings, net_broken: int, inconclusive: bool) -> Status:
    if found.fell or (net_broken > 0 and not found.rose):
        return "worse"
    if inconclusive:
        return "inconclusive"
    return "better" if found.rose or net_broken < 0 else "noise"


def _detectable_drop(pairing: Pairing, inquiry: Inquiry, found: Findings) -> float | None:
    passing = [pair for pair in pairing.pairs if pair.record and pair.fresh and pair.fresh[0] and pair.is_steady]
    further = suite.further_losses_needed(inquiry.unsteady, passing, found.level)
    return None if further is None else max(found.drop, 0) + further / len(pairing.pairs)
