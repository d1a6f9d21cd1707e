"""A classifier's classes. One that collapses blocks, whatever the others gain."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ciel_eval.core.metrics import MACRO_F1, class_metrics
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, MetricChange, MetricStatus, Reason
from ciel_eval.gate.evidence import LEAST_GROUP_DROP, Evidence, classes_of, least_score_drop
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.rules import exceeds, largest_drops
from ciel_eval.gate.stats import chance_of_share

_LEVEL = 0.004  # how often a rewrite of equal quality may be taken for the collapse of a class
_FEWEST_BROKEN = 3  # for losing half of a class to be enough
_FEWEST_UNCONFIRMED = 4
MOST_NAMED = 5


def rule_on_classes(
    head: Run, pairs: Sequence[Pair], comparison: Comparison, found: Evidence, excused: Collection[str]
) -> tuple[Comparison, list[Reason]]:
    """The comparison with the classes' figures, and the classes that collapsed."""
    if not classes_of(pairs):
        return comparison, []
    collapsed = _collapsed(head, pairs, comparison, found, excused)
    real = {*comparison.broken, *comparison.fixed, *(case_id for reason in collapsed for case_id in reason.cases)}
    # A total that rose at the cost of a class is not better.
    metrics = (*comparison.metrics, *_changes(head, pairs, real))
    totals = ("pass_rate", "classify", MACRO_F1) if collapsed else ()
    shown = (replace(m, status="moved") if m.name in totals and m.status == "better" else m for m in metrics)
    return replace(comparison, metrics=tuple(shown)), collapsed


def _collapsed(
    head: Run, pairs: Sequence[Pair], comparison: Comparison, found: Evidence, excused: Collection[str]
) -> list[Reason]:
    """The furthest fall first. Past a few, the rest share one reason."""
    classes = classes_of(pairs)
    broken, fixed = set(comparison.broken).difference(excused), set(comparison.fixed)
    unasked = [flip for flip in found.flips if flip.status == "unconfirmed" and not flip.again_read]
    lost = broken | {flip.pair.id for flip in unasked if flip.lost and flip.pair.id not in excused}
    gained = fixed | {flip.pair.id for flip in unasked if not flip.lost}
    fallen = {fall.group: fall for fall in found.groups if fall.is_class and fall.status == "fell"}
    allowed = (head.policy.max_drop or 0) + LEAST_GROUP_DROP

    def stands_out(members: Sequence[Pair], down: Collection[str], up: Collection[str]) -> bool:
        net = _net_loss(members, down, up)
        return chance_of_share(len(members), net, len(pairs), len(down), len(up)) * len(classes) <= _LEVEL

    def has_collapsed(members: Sequence[Pair]) -> bool:
        net = _net_loss(members, broken, fixed)
        if net >= 2 and exceeds(net / len(members), allowed):
            halved = net >= _FEWEST_BROKEN and 2 * net >= sum(pair.before.passed for pair in members)
            if halved or stands_out(members, broken, fixed):
                return True
        # Without further answers, noise is ruled out only for a class that nearly always passed on the baseline.
        net, steady = _net_loss(members, lost, gained), sum(all(pair.record) for pair in members)
        halved = net >= _FEWEST_UNCONFIRMED and 2 * net >= steady >= 0.9 * len(members)
        return halved and exceeds(net / len(members), allowed) and stands_out(members, lost, gained)

    shown, reasons = {change.name: change for change in _changes(head, pairs, ())}, []
    for label, members in classes.items():
        recall = shown.get(f"recall.{label}")
        if recall is None or (label not in fallen and (recall.delta or 0) >= 0):
            continue
        values = {"metric": recall.name, "label": label, "before": recall.before, "now": recall.now}
        if has_collapsed(members):
            reasons.append(Reason("class_collapsed", tuple(pair.id for pair in members if pair.id in lost), values))
        elif fall := fallen.get(label):
            reasons.append(Reason("class_collapsed", largest_drops(fall), {**values, "size": fall.whole_drop}))
    reasons.sort(key=lambda reason: (shown[str(reason.values["metric"])].delta, -len(reason.cases)))
    return [*reasons[:MOST_NAMED], *_the_rest(reasons[MOST_NAMED:])]


def _net_loss(members: Sequence[Pair], lost: Collection[str], gained: Collection[str]) -> int:
    return sum((pair.id in lost) - (pair.id in gained) for pair in members)


def _the_rest(reasons: Sequence[Reason]) -> Iterator[Reason]:
    if reasons:
        cases = tuple(case_id for reason in reasons for case_id in reason.cases)
        yield Reason("more_classes_collapsed", cases, {"classes": len(reasons)})


def _changes(head: Run, pairs: Sequence[Pair], real: Collection[str]) -> Iterator[MetricChange]:
    """A figure is better or worse when the cases that are known to have changed, the `real` ones, move it."""
    labelled = [pair for pair in pairs if pair.now.answer.grade.label]
    both = [pair for pair in labelled if pair.before.answer.grade.label]
    before = class_metrics(pair.before.answer for pair in both)
    known = class_metrics((pair.now if pair.id in real else pair.before).answer for pair in both)
    for name, now in class_metrics(pair.now.answer for pair in both or labelled).items():
        if name not in before:
            yield MetricChange(name, None, now, None, "unknown")
            continue
        delta, certain = now - before[name], known.get(name, now) - before[name]
        status: MetricStatus = "noise" if delta else "same"
        if certain * delta > 0:
            status = "moved" if abs(certain) <= least_score_drop(head) else "worse" if delta < 0 else "better"
        yield MetricChange(name, before[name], now, delta, status)
