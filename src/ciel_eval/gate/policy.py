"""What blocks a change: it breaks more than it fixes, breaks something critical, or lets a tag or a class collapse.

Main carries a *balance* for the pass rate and each score, which is its confirmed loss since its best level. --max-drop
bounds the balance, so small losses cannot add up without end.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason
from ciel_eval.gate.evidence import CASES_LEVEL, Evidence, Group, groups_of
from ciel_eval.gate.figures import LEAST_SCORE_DROP, PASS_RATE, FigureChange, PreferenceDrop, values_of
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import first_answers
from ciel_eval.gate.review import MOST_NAMED, Ruling, Values, about, exceeds
from ciel_eval.gate.stats import chance_of_share

_LEAST_GROUP_DROP = 0.1  # on top of what the whole suite may lose
_COLLAPSE_LEVEL = 0.004  # how often a rewrite of equal quality may be taken for the collapse of a large group
_MOST_GROUPS_NAMED = 5
# Where nothing can be asked again, a loss is left undecided when it is this unlikely by chance, or this large.
_UNDECIDED_LEVEL, _UNDECIDED_SHARE = 0.07, 0.1


def allowed_drop(head: Run, metric: str) -> float:
    return LEAST_SCORE_DROP * _is_score(metric) if head.policy.max_drop is None else head.policy.max_drop


class Losses:
    """Weighs what is confirmed against the policy."""

    def __init__(self, head: Run, pairs: Sequence[Pair], found: Evidence, comparison: Comparison) -> None:
        self._head, self._pairs, self._found, self._comparison = head, pairs, found, comparison
        self._balances, self._broken, self._fixed = found.balances, set(found.broken), set(found.fixed)
        if head.aborted:  # what was not asked might have proved to be a fix
            self._fixed |= {c.pair for c in found.cases if not c.lost and c.status == "unconfirmed"}
            self._fixed |= {p for p in pairs if p.now.answer.error_kind == "skipped" and not p.before.passed}
        self._losses = {metric: self._loss(metric) for metric in {PASS_RATE, *(f.metric for f in found.figures)}}

    def apply(self, ruling: Ruling) -> None:
        """Add each loss to the ruling's failures or concerns, and set the balances that the next run starts from."""
        names = sorted({*self._balances, *self._losses})
        totals = {name: round(self._balances.get(name, 0) + self._losses.get(name, 0), 12) for name in names}
        ruling.balances = {name: total for name, total in totals.items() if total > 0}
        checks = {pair.id: self._found.suspects.newly_failed(pair, its) for pair, its in self._found.broken.items()}
        broken = Reason("broken", self._comparison.broken, checks=checks)
        policy, fixed = self._head.policy, len(self._comparison.fixed)
        collapsed = list(self._collapsed_groups(broken))
        # A few collapsed groups are the most useful reason, and go first. Many go after the loss of the whole suite.
        few = len(collapsed) <= _MOST_GROUPS_NAMED
        ruling.failures += collapsed if few else ()
        if broken.cases:
            blocks = len(self._broken) > len(self._fixed) and self._is_over(PASS_RATE)
            reason = replace(broken, values={"fixed": fixed, **self._room(PASS_RATE)})
            (ruling.failures if blocks else ruling.concerns).append(reason)
        critical = {pair.id for pair in self._broken if pair.now.case.critical}
        ruling.failures += _narrowed(broken, "critical_broken", critical)
        if policy.max_broken is not None and len(broken.cases) > policy.max_broken:
            ruling.failures.append(replace(broken, rule="max_broken", values={"bound": policy.max_broken}))
        for reason in self._dropped_figures():
            (ruling.failures if self._is_over(str(reason.values["metric"])) else ruling.concerns).append(reason)
        ruling.failures += () if few else collapsed
        if not self._head.aborted:  # beside a block it is one more thing that the accept label must have covered
            (ruling.failures if ruling.failures else ruling.errors).extend(self._undecided())

    def _is_over(self, metric: str) -> bool:
        loss = self._losses[metric]
        return loss > 1e-12 and exceeds(self._balances.get(metric, 0) + loss, allowed_drop(self._head, metric))

    def _room(self, metric: str) -> Values:
        """Return the values that say why the loss is too much."""
        by_itself = exceeds(self._losses[metric], allowed_drop(self._head, metric))
        balance = None if by_itself else self._balances.get(metric)
        return {"over": self._is_over(metric), "max_drop": self._head.policy.max_drop, "balance": balance}

    def _loss(self, metric: str) -> float:
        """Return the confirmed loss, less the confirmed gains, as a mean over the cases."""
        figures = [f for f in self._found.figures if f.metric == metric and f.status == "confirmed"]
        if figures and isinstance(figures[0], PreferenceDrop):
            return figures[0].drop
        spread = math.fsum(self._spread(figure) for figure in figures)
        if metric == PASS_RATE:
            return (len(self._broken) - len(self._fixed) + spread) / max(1, len(self._pairs))
        scored = sum(pair.now.answer.grade.scores.get(metric) is not None for pair in self._pairs)
        return (math.fsum(self._case_losses(metric).values()) + spread) / max(1, scored)

    def _spread(self, figure: FigureChange) -> float:
        """Return the loss in the cases that are not counted as broken or fixed already."""
        counted = self._found.broken.keys() | self._found.fixed.keys()
        return math.fsum(loss for pair, loss in figure.losses.items() if pair not in counted)

    def _case_losses(self, metric: str) -> dict[Pair, float]:
        """Return a score's loss in each broken or fixed case. A check that went from 1 to 0 counts only as a break."""
        losses = {}
        for pair in (*self._found.broken, *self._found.fixed):
            old, new = values_of(metric, pair.before.record), values_of(metric, first_answers(pair) + pair.now.again)
            if old and new and not pair.edit and (pair in self._fixed or not {*old, *new} <= {0, 1}):
                losses[pair] = fmean(old) - fmean(new)
        return losses

    def _dropped_figures(self) -> Iterator[Reason]:
        shown = {change.name: {"before": change.before, "now": change.now} for change in self._comparison.metrics}
        for figure in self._found.figures:
            metric, is_confirmed = figure.metric, figure.status == "confirmed"
            is_spread = is_confirmed and (isinstance(figure, PreferenceDrop) or self._spread(figure) > 1e-9)
            in_cases = metric in shown and metric != PASS_RATE and self._is_over(metric)
            if figure.lost and (in_cases or (is_spread and (metric == PASS_RATE or self._losses[metric] > 0))):
                losses = {**(figure.losses if is_confirmed else {}), **(self._case_losses(metric) if in_cases else {})}
                values = {
                    **describe(figure),
                    **shown.get(metric, {}),
                    **self._room(metric),
                    "size": self._losses[metric],
                }
                yield Reason("dropped", largest(losses, metric), values)

    def _collapsed_groups(self, broken: Reason) -> Iterator[Reason]:
        """Yield the groups in which losses gather, the worst first. A harmless rewrite scatters them over the suite."""
        groups = groups_of(self._head, self._pairs) if self._found.groups or self._broken else {}
        reasons = []
        for group, members in groups.items():
            figure = self._found.groups.get(group)
            spread = self._spread(figure) if figure and figure.status == "confirmed" else 0
            size = (_net(members, self._broken, self._fixed) + spread) / len(members)
            if not exceeds(size, allowed_drop(self._head, PASS_RATE) + _LEAST_GROUP_DROP):
                continue
            # When the whole suite dropped, a group is news only if it dropped much further.
            is_news = not (self._is_over(PASS_RATE) and size < 2 * self._losses[PASS_RATE])
            if figure and spread and is_news:
                values = {**describe(figure), **_named(group, members), "size": size}
                reasons.append((size, Reason("dropped", largest(figure.losses, PASS_RATE), values)))
            elif is_news and self._has_collapsed(members, self._broken, self._fixed, len(groups)):
                cases = {pair.id for pair in members}
                reasons += ((size, r) for r in _narrowed(broken, "collapsed", cases, **_named(group, members)))
        yield from (reason for _, reason in sorted(reasons, key=lambda item: -item[0]))

    def _has_collapsed(self, members: Sequence[Pair], lost: set[Pair], gained: set[Pair], groups: int) -> bool:
        """Say whether the group lost half of its passing cases, or far more than its share of the suite's losses."""
        net = _net(members, lost, gained)
        if net < 2 or 2 * net >= sum(pair.before.passed for pair in members):
            return net >= 2
        return chance_of_share(len(members), net, len(self._pairs), len(lost), len(gained)) * groups <= _COLLAPSE_LEVEL

    def _undecided(self) -> Iterator[Reason]:
        """Report a loss that is too likely to let through, although no further answer could be had to settle it."""
        unasked = [c for c in self._found.cases if c.status == "unconfirmed" and not c.asked and c.record]
        # Only a whole case can be gained, so one check counts against that only if repeats show it to fail steadily.
        weighed = [change for change in unasked if not change.check or change.p_value <= CASES_LEVEL]
        lost, gained = ({change.pair for change in weighed if change.lost is way} for way in (True, False))
        doubted = {change.pair for change in unasked if change.critical}
        share = (len(lost) - len(gained)) / max(1, len(self._pairs)) + self._losses[PASS_RATE]
        if exceeds(share, allowed_drop(self._head, PASS_RATE)):
            is_large = not exceeds(_UNDECIDED_SHARE, share)
            doubted |= {c.pair for c in weighed if c.lost and (is_large or c.p_value <= CASES_LEVEL)}
        for figure in self._found.figures:
            matters = figure.lost and exceeds(figure.drop, allowed_drop(self._head, figure.metric))
            if matters and not figure.asked and figure.status != "confirmed" and figure.p_value <= _UNDECIDED_LEVEL:
                doubted |= {pair for pair, loss in figure.losses.items() if loss > 0}
        groups = groups_of(self._head, self._pairs) if lost else {}
        for members in groups.values():
            if _net(members, lost, gained) > 2 and self._has_collapsed(members, lost, gained, len(groups)):
                doubted |= lost.intersection(members)
        yield from about("undecided", (pair.id for pair in self._pairs if pair in doubted))


def describe(figure: FigureChange) -> Values:
    values: Values = {"metric": figure.metric, "repeated": figure.asked, "noise": figure.noise}
    if isinstance(figure, PreferenceDrop):
        first = [scores[0] for scores in figure.first.values()]
        values |= {"wins": first.count(1), "losses": first.count(-1)}
    return values | {"p_value": figure.p_value if figure.status != "noise" else None}


def largest(losses: Mapping[Pair, float], metric: str) -> tuple[str, ...]:
    """Return the cases that account for a drop, the largest loss first."""
    ordered = sorted((pair for pair, loss in losses.items() if loss > 0), key=lambda pair: -losses[pair])
    return tuple(pair.id for pair in ordered[: MOST_NAMED if _is_score(metric) else None])


def _is_score(metric: str) -> bool:
    return metric != PASS_RATE and not metric.startswith("pairwise.")


def _named(group: Group, members: Sequence[Pair]) -> Values:
    before, now = (fmean(getattr(pair, side).passed for pair in members) for side in ("before", "now"))
    return {"tag" if group.kind == "tag" else "label": group.name, "total": len(members), "before": before, "now": now}


def _net(members: Iterable[Pair], lost: Collection[Pair], gained: Collection[Pair]) -> int:
    return sum((pair in lost) - (pair in gained) for pair in members)


def _narrowed(
    broken: Reason, rule: str, cases: Collection[str], **values: bool | float | str | None
) -> Iterator[Reason]:
    """Yield a reason by another rule, for those of the broken cases that are among `cases`."""
    if kept := tuple(case_id for case_id in broken.cases if case_id in cases):
        yield Reason(rule, kept, values, checks={case_id: broken.checks[case_id] for case_id in kept})
