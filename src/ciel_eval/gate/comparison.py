"""Sorts the cases into lists by what the evidence shows, and sums up the comparison."""

from collections import defaultdict

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, MetricStatus, Tally
from ciel_eval.gate.evidence import Evidence
from ciel_eval.gate.falls import PASS_RATE, smallest_drop_detected
from ciel_eval.gate.flips import Flip
from ciel_eval.gate.metric_changes import Measurements
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.questions import again, passes
from ciel_eval.gate.rules import exceeds


def compare(head: Run, pairing: Pairing, found: Evidence, measurements: Measurements) -> Comparison:
    flips, rechecked = {flip.pair: flip for flip in found.flips}, _rechecked_losses(found)
    lists: defaultdict[str, list[str]] = defaultdict(list)
    tallies = {}
    for pair in _in_order(head, pairing):
        flip = flips.get(pair)
        if name := _list_of(pair, flip, pair in rechecked):
            lists[name].append(pair.id)
            if flip or name == "flaky":
                tallies[pair.id] = _tally(pair, flip, rechecked.get(pair, 0))
    inconclusive = _is_inconclusive(found, (head.policy.max_drop or 0) * len(pairing.pairs))
    status = _pass_rate_status(found, len(lists["broken"]) - len(lists["fixed"]), inconclusive)
    wants_size = found.could_not_ask and all(fall.status != "fell" for fall in found.falls)
    return Comparison(
        shared=len(pairing.matched) - len(lists["edited"]),
        broken=tuple(lists["broken"]),
        fixed=tuple(lists["fixed"]),
        flaky=tuple(lists["flaky"]),
        unconfirmed=tuple(lists["unconfirmed"]),
        drifted=tuple(lists["drifted"]),
        still_failing=tuple(lists["still_failing"]),
        added=tuple(result.case.id for result in pairing.added),
        removed=tuple(result.case.id for result in pairing.removed),
        edited=tuple(lists["edited"]),
        tallies=tallies,
        removed_queries={result.case.id: result.case.query for result in pairing.removed},
        writes_changed=tuple(found.writes.confirmed),
        metrics=measurements.changes(found, status),
        p_value=found.suite.p_value if found.suite.p_value < 1 else None,
        inconclusive=inconclusive,
        detectable_drop=smallest_drop_detected(pairing.pairs, found.first_round_level) if wants_size else None,
    )


def _in_order(head: Run, pairing: Pairing) -> list[Pair]:
    if not pairing.edited:
        return pairing.pairs
    by_id = {pair.id: pair for pair in pairing.matched}
    return [by_id[result.case.id] for result in head.results if result.case.id in by_id]


def _rechecked_losses(found: Evidence) -> dict[Pair, int]:
    """The cases that account for a fall in a pass rate, each with the number of further answers that were read."""
    named = (fall for fall in found.falls if fall.metric == PASS_RATE and fall.status in ("fell", "inconclusive"))
    return {pair: fall.again_read for fall in named for pair, loss in fall.losses.items() if loss > 0}


def _list_of(pair: Pair, flip: Flip | None, named_by_a_fall: bool) -> str | None:
    if flip and flip.status == "confirmed":
        return "broken" if flip.lost else "fixed"
    if pair.edit:
        return "edited"
    if flip:
        return flip.status
    # It was not asked again for its own sake, but the answers at hand show that it goes both ways.
    record, fresh = pair.record, pair.fresh
    if named_by_a_fall or len(set(fresh)) > 1 or (fresh and len(set(record)) > 1 and fresh[0] != record[0]):
        return "flaky"
    return None if pair.now.passed or pair.before.passed else "still_failing"


def _tally(pair: Pair, flip: Flip | None, rechecked: int) -> Tally:
    new = pair.fresh + passes(again(pair)[: max(rechecked, flip.again_read if flip else 0)])
    old = flip.old_answers if flip else []
    return Tally((sum(pair.record), len(pair.record)), (sum(new), len(new)), (sum(old), len(old)))


def _is_inconclusive(found: Evidence, allowed: float) -> bool:
    """Whether a drop was seen, and could be neither confirmed nor put down to noise."""
    if any(fall.status == "fell" for fall in found.falls):
        return False
    open_flips = [flip for flip in found.flips if flip.status == "unconfirmed" and not flip.pair.edit]
    losses = [flip for flip in open_flips if flip.lost]
    # A loss that held when asked again is in doubt even where the other cases' noise hides it in the total.
    held = sum(flip.again_read > 0 for flip in losses)
    net_losses = 2 * len(losses) - len(open_flips)
    dropped = exceeds(held, allowed) or (exceeds(net_losses, allowed) and found.drop > 0)
    unresolved = any(fall.status == "inconclusive" for fall in found.falls)
    return dropped or unresolved or any(flip.critical for flip in losses)


def _pass_rate_status(found: Evidence, net_broken: int, inconclusive: bool) -> MetricStatus:
    if found.suite.status == "fell" or (net_broken > 0 and not found.rose):
        return "worse"
    if inconclusive and found.drop > 0:
        return "inconclusive"
    return "better" if found.rose or net_broken < 0 else "noise"
