"""The user's limits: on metrics, on their rise over the baseline, and by tag."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.metrics import RESOURCE_UNITS, is_class_metric, lowers, summarise
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Limit, Reason, TagSummary
from ciel_eval.gate.figures import LEAST_SCORE_DROP
from ciel_eval.gate.metric_changes import Measurements, value_of
from ciel_eval.gate.pairing import Pair, mostly_compared
from ciel_eval.gate.review import MOST_NAMED, Ruling, Values, exceeds, ids_of

_RESOURCE_NOISE = 0.25  # by so much of itself a latency, a cost or a count of tokens may differ in the next run


def apply_limits(
    ruling: Ruling, head: Run, baseline: Run | None, measurements: Measurements, set_aside: Sequence[CaseResult]
) -> None:
    """Check every limit. The cases that are `set_aside` are not in `head`, but still take time and money."""
    policy, comparison = head.policy, ruling.comparison
    compared = comparison is not None and mostly_compared(comparison.shared, len(head.results))
    floor = policy.floor if compared or policy.floor is not None else policy.floor_without_baseline
    minimums = {**({} if floor is None else {"pass_rate": floor}), **policy.minimums}
    if minimums or policy.maximums or policy.max_rise:
        values = summarise([result.answer for result in head.results])
        if set_aside:
            whole = summarise([result.answer for result in (*head.results, *set_aside)])
            values |= {name: value for name, value in whole.items() if name in RESOURCE_UNITS}
        for metric, bound in minimums.items():
            _bound(ruling, head.results, metric, "min", bound, values.get(metric))
        for metric, bound in policy.maximums.items():
            _bound(ruling, head.results, metric, "max", bound, values.get(metric))
        for metric, bound in policy.max_rise.items():
            _rise(ruling, metric, bound, values.get(metric), measurements, _counted_alike(metric, head, baseline))
    broken = next((reason for reason in ruling.failures + ruling.concerns if reason.rule == "broken"), Reason("broken"))
    _limit_tags(ruling, head, broken, _by_tag(set_aside))


def summarise_tags(results: Sequence[CaseResult], pairs: Sequence[Pair], broken: Collection[str]) -> list[TagSummary]:
    shared: defaultdict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        for tag in pair.now.case.tags:
            shared[tag].append(pair)
    return [_tag_summary(tag, tagged, shared[tag], broken) for tag, tagged in sorted(_by_tag(results).items())]


def _by_tag(results: Sequence[CaseResult]) -> dict[str, list[CaseResult]]:
    tagged: defaultdict[str, list[CaseResult]] = defaultdict(list)
    for result in results:
        for tag in result.case.tags:
            tagged[tag].append(result)
    return dict(tagged)


def _pass_rate(results: Sequence[CaseResult]) -> float:
    return sum(result.passed for result in results) / len(results)


def _tag_summary(tag: str, results: list[CaseResult], shared: list[Pair], broken: Collection[str]) -> TagSummary:
    if not shared:
        return TagSummary(tag, len(results), _pass_rate(results))
    before, now = sum(pair.before.passed for pair in shared), sum(pair.now.passed for pair in shared)
    broke = sum(pair.id in broken for pair in shared)
    return TagSummary(tag, len(results), _pass_rate(results), before / len(shared), (now - before) / len(shared), broke)


def _limit_tags(ruling: Ruling, head: Run, broken: Reason, set_aside: Collection[str]) -> None:
    policy = head.policy
    limited = sorted({*policy.tag_minimums, *policy.tag_max_broken})
    tagged = _by_tag(head.results) if limited else {}
    for tag in limited:
        if not (results := tagged.get(tag)):
            if tag not in set_aside:
                ruling.errors.append(Reason("unknown_tag", values={"tag": tag}))
            continue
        if tag in policy.tag_minimums:
            _bound(ruling, results, "pass_rate", "min", policy.tag_minimums[tag], _pass_rate(results), tag)
        broke = tuple(case_id for case_id in ids_of(results) if case_id in broken.checks)
        if len(broke) > (most := policy.tag_max_broken.get(tag, len(broke))):
            ruling.failures.append(Reason("max_broken", broke, {"bound": most, "tag": tag}, checks=broken.checks))


def _bound(
    ruling: Ruling,
    results: Sequence[CaseResult],
    metric: str,
    kind: Literal["min", "max"],
    bound: float,
    value: float | None,
    tag: str | None = None,
) -> None:
    if value is None:
        _unknown(ruling, Limit(metric, kind, bound, None, held=False))
        return
    missed = exceeds(bound, value) if kind == "min" else exceeds(value, bound)
    ruling.limits.append(Limit(metric, kind, bound, value, not missed, tag))
    if missed:
        failing = _furthest_out(results, metric, kind)
        figures = {"value": value, "bound": bound, "size": abs(value - bound), "noise": _noise(ruling, metric, value)}
        ruling.failures.append(Reason("limit", failing, {"metric": metric, "kind": kind, "tag": tag, **figures}))


def _noise(ruling: Ruling, metric: str, value: float) -> float:
    """Estimate how far the figure may differ in the next run by chance. A pass rate moves by its flaky cases."""
    if metric != "pass_rate":
        return _RESOURCE_NOISE * value if metric in RESOURCE_UNITS else LEAST_SCORE_DROP
    return len(ruling.comparison.flaky) / ruling.comparison.shared if ruling.comparison else 0.0


def _furthest_out(results: Sequence[CaseResult], metric: str, kind: Literal["min", "max"]) -> tuple[str, ...]:
    """Return the cases that pull a figure past its bound."""
    if metric == "pass_rate":
        return ids_of(result for result in results if not result.passed)
    if is_class_metric(metric):
        return ids_of(result for result in results if lowers(metric, result.answer))
    known = [(value, result) for result in results if (value := value_of(metric, result.answer)) is not None]
    known.sort(key=lambda item: item[0], reverse=kind == "max")
    # A case that is as good as the best is not to blame, unless they are all alike.
    worst = [result for value, result in known[:MOST_NAMED] if value != known[-1][0]]
    return ids_of(worst or (result for _, result in known[:MOST_NAMED]))


def _counted_alike(metric: str, head: Run, baseline: Run | None) -> bool:
    """Say whether both sides count the same way. Without capture, tokens and cost are only what the target states."""
    if baseline is None or baseline.policy.capture or RESOURCE_UNITS.get(metric) not in ("tokens", "usd"):
        return True
    return not any(result.answer.reply.requests for result in head.results)


def _rise(
    ruling: Ruling, metric: str, bound: float, value: float | None, measurements: Measurements, counted_alike: bool
) -> None:
    if value is None and not measurements.all_reused:
        _unknown(ruling, Limit(metric, "rise", bound, None, held=False))
        return
    changes = ruling.comparison.metrics if ruling.comparison else ()
    before, now = next(((change.before, change.now) for change in changes if change.name == metric), (None, None))
    if before is None or now is None:
        if not measurements.all_reused:  # the baseline's own answers are no slower than themselves
            ruling.concerns.append(Reason("rise_unmeasured", values={"metric": metric}))
        return
    rise = now / before - 1 if before else None if now else 0.0
    over = rise is None or exceeds(rise, bound)
    if over and not counted_alike:
        ruling.concerns.append(Reason("rise_unmeasured", values={"metric": metric}))
        return
    noise = over and not measurements.rose_beyond_noise(metric, bound)
    ruling.limits.append(Limit(metric, "rise", bound, rise, noise or not over))
    figures: Values = {"metric": metric, "before": before, "now": now, "bound": bound}
    figures |= {"size": now - before, "noise": _RESOURCE_NOISE * now}
    if noise:
        ruling.remarks.append(Reason("rise_in_noise", values=figures))
    elif over:
        ruling.failures.append(Reason("rise", measurements.largest_rises(metric), figures))


def _unknown(ruling: Ruling, limit: Limit) -> None:
    ruling.limits.append(limit)
    ruling.errors.append(Reason("unknown_value", values={"metric": limit.metric}))
