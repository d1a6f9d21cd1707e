"""Sorts the cases into lists by what the evidence shows, and says what is left in doubt."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from ciel_eval.core.metrics import FIELD_SCORE
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, MetricStatus, Reason, Tally, is_set_aside
from ciel_eval.gate.cases import CaseChange, NoAnswer, PreferenceChange
from ciel_eval.gate.evidence import UNASKED_LEVEL, Evidence
from ciel_eval.gate.figures import PASS_RATE, FigureChange, values_of
from ciel_eval.gate.metric_changes import Measurements
from ciel_eval.gate.outcomes import WRITES
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.policy import allowed_drop, describe, largest
from ciel_eval.gate.questions import first_answers
from ciel_eval.gate.review import Ruling, about, exceeds
from ciel_eval.gate.rules import is_lost_to_outages
from ciel_eval.gate.stats import Counts, stratified_test

_GRAVEST_FIRST = ("confirmed", "unconfirmed", "drifted", "noise")
_MOST_FIELDS = 3


def compare(head: Run, pairing: Pairing, found: Evidence, measurements: Measurements) -> Comparison:
    changes, named = _gravest_changes(found), _named_by_figures(found)
    by_id = {pair.id: pair for pair in pairing.matched}
    lists: defaultdict[str | None, list[str]] = defaultdict(list)
    tallies = {}
    for pair in (by_id[result.case.id] for result in head.results if result.case.id in by_id):
        change = changes.get(pair)
        lists[name := _list_of(pair, change, pair in named)].append(pair.id)
        if name and (change or name == "flaky"):
            tallies[pair.id] = change.tally if change else _tally(pair, named.get(pair, 0))
    inconclusive = _is_inconclusive(head, found, len(pairing.pairs))
    suite = found.figure(PASS_RATE)
    set_aside = (result.case.id for result in head.results if result.case.known_failure)
    return Comparison(
        shared=len(measurements.pairs),
        broken=tuple(lists["broken"]),
        fixed=tuple(lists["fixed"]),
        flaky=tuple(lists["flaky"]),
        unconfirmed=tuple(lists["unconfirmed"]),
        drifted=tuple(lists["drifted"]),
        still_failing=tuple(lists["still_failing"]),
        added=tuple(result.case.id for result in pairing.added if not is_set_aside(result)),
        removed=tuple(result.case.id for result in pairing.removed),
        edited=tuple(lists["edited"]),
        tallies=tallies,
        removed_queries={result.case.id: result.case.query for result in pairing.removed},
        writes_changed=tuple(c for c in lists["broken"] if tallies[c].check == WRITES),
        known_failures=tuple(case_id for case_id in set_aside if by_id.get(case_id) not in found.broken),
        metrics=measurements.changes(found, _pass_rate_status(head, found, inconclusive)),
        p_value=suite.p_value if suite and suite.p_value < 1 else None,
        inconclusive=inconclusive,
        detectable_drop=_smallest_drop_detected(suite) if suite and _could_not_ask(head, found) else None,
    )


def report_doubts(ruling: Ruling, head: Run, found: Evidence, comparison: Comparison) -> None:
    """Report what was neither proven nor cleared. It rules out a green tick, and blocks under --fail-inconclusive."""
    settled = {*comparison.broken, *comparison.edited}
    losses = [change for change in found.cases if change.lost and change.pair.id not in settled]
    unconfirmed = dict.fromkeys(change.pair.id for change in losses if change.status == "unconfirmed")
    doubts = list(about("unconfirmed", unconfirmed, asked=not _could_not_ask(head, found)))
    for figure in _open_figures(found):
        values = {**describe(figure), "size": figure.drop}
        doubts.append(Reason("unconfirmed_drop", largest(figure.losses, figure.metric), values))
    ruling.concerns += doubts
    if comparison.inconclusive and head.policy.fail_inconclusive:
        cases = dict.fromkeys(case_id for doubt in doubts for case_id in doubt.cases)
        ruling.failures.append(Reason("inconclusive", tuple(cases)))
    noisy = (c for c in losses if c.critical and c.status == "noise" and not isinstance(c, PreferenceChange | NoAnswer))
    ruling.concerns += about("critical_in_doubt", dict.fromkeys(change.pair.id for change in noisy))
    ruling.concerns += about("drifted", dict.fromkeys(c.pair.id for c in losses if c.status == "drifted"))
    drifted = (figure for figure in found.figures if figure.lost and figure.status == "drifted")
    ruling.concerns += (Reason("figure_drifted", values={"metric": figure.metric}) for figure in drifted)
    ruling.remarks += _dropped_fields(comparison)
    if _could_not_ask(head, found) and not (comparison.broken or ruling.failures):
        ruling.remarks.append(Reason("could_not_ask", values={"detectable": comparison.detectable_drop}))


def _gravest_changes(found: Evidence) -> dict[Pair, CaseChange]:
    """Pick each case's gravest change. Noise in the judge's choices is listed with the other choices instead."""

    def gravity(change: CaseChange) -> tuple[int, bool, bool]:
        return _GRAVEST_FIRST.index(change.status), not change.lost, change.check is not None

    shown = (c for c in found.cases if c.status != "noise" or not isinstance(c, PreferenceChange | NoAnswer))
    return {change.pair: change for change in sorted(shown, key=gravity, reverse=True)}


def _named_by_figures(found: Evidence) -> dict[Pair, int]:
    """Return the cases that account for a drop in a pass rate, each with the number of further answers read."""
    drops = [f for f in (*found.figures, *found.groups.values()) if f.metric == PASS_RATE and f.lost]
    named = (drop for drop in drops if drop.status in ("confirmed", "unconfirmed"))
    return {pair: drop.size for drop in named for pair, loss in drop.losses.items() if loss > 0}


def _list_of(pair: Pair, change: CaseChange | None, named_by_a_figure: bool) -> str | None:
    if change and change.status == "confirmed":
        return "broken" if change.lost else "fixed"
    if is_set_aside(pair.now):
        return None
    if pair.edit:
        return "edited"
    if change and (change.status != "noise" or not change.check):
        return "flaky" if change.status == "noise" else change.status
    # It was not asked again for its own sake, but the answers at hand may show that it goes both ways.
    record, fresh = values_of(PASS_RATE, pair.before.record), values_of(PASS_RATE, first_answers(pair))
    if named_by_a_figure or len(set(fresh)) > 1 or (fresh and len(set(record)) > 1 and fresh[0] != record[0]):
        return "flaky"
    return None if pair.now.passed or pair.before.passed else "still_failing"


def _tally(pair: Pair, further: int) -> Tally:
    old = values_of(PASS_RATE, pair.before.record)
    new = values_of(PASS_RATE, first_answers(pair) + pair.now.again[:further])
    return Tally((int(sum(old)), len(old)), (int(sum(new)), len(new)))


def _open_figures(found: Evidence) -> list[FigureChange]:
    """List the drops that are still in doubt, less one in the pass rate that its unasked cases already report."""
    figures = (f for f in (*found.figures, *found.groups.values()) if f.lost and f.status == "unconfirmed")
    return [figure for figure in figures if figure.asked or figure.metric != PASS_RATE]


def _could_not_ask(head: Run, found: Evidence) -> bool:
    unasked = any(change.status == "unconfirmed" and not change.asked for change in found.cases)
    return not found.suspects.exact and (unasked or not head.setup.can.ask_again)


def _is_inconclusive(head: Run, found: Evidence, cases: int) -> bool:
    """Say whether a drop was seen, and could be neither confirmed nor put down to noise."""
    doubts = [c for c in found.cases if c.status == "unconfirmed" and not c.pair.edit and c.pair not in found.broken]
    lost, gained = ({change.pair for change in doubts if change.lost is way} for way in (True, False))
    # A loss that lasted when asked again is in doubt even where other cases' noise hides it in the total.
    lasted = {change.pair for change in doubts if change.lost and change.asked}
    most_lost = max(len(lasted), len(lost) - len(gained)) - max(0, len(found.fixed) - len(found.broken))
    dropped = exceeds(most_lost, allowed_drop(head, PASS_RATE) * cases)
    return dropped or any(change.critical for change in doubts) or bool(_open_figures(found))


def _pass_rate_status(head: Run, found: Evidence, inconclusive: bool) -> MetricStatus:
    drop, net_broken = found.figure(PASS_RATE), len(found.broken) - len(found.fixed)
    if net_broken > 0 or (drop and drop.status == "confirmed"):
        return "worse"
    if is_lost_to_outages(head):
        return "unknown"
    return "inconclusive" if inconclusive else "better" if net_broken < 0 else "noise"


def _smallest_drop_detected(suite: FigureChange) -> float | None:
    """Find the least drop that first answers could prove: the drop so far, and the steady cases that must fail too."""
    sides = [(values_of(PASS_RATE, p.before.record), values_of(PASS_RATE, first_answers(p))) for p in suite.pairs]
    seen = Counter(Counts.of(old, new) for old, new in sides if old and new and len({*old, *new}) > 1)
    passing = [Counts(len(old), len(old), 0, len(new)) for old, new in sides if old and new and all(old + new)]

    def is_detected(more: int) -> bool:
        return stratified_test(seen + Counter(passing[:more])) <= UNASKED_LEVEL

    enough = 1
    while not is_detected(enough):
        if enough >= len(passing):
            return None
        enough *= 2
    return max(suite.drop, 0) + bisect_left(range(enough), True, key=is_detected) / len(sides)


def _dropped_fields(comparison: Comparison) -> Iterator[Reason]:
    """Name the JSON fields that dropped, the furthest first. Beside broken cases, even a small drop is a lead."""
    fields = (change for change in comparison.metrics if change.name.startswith(FIELD_SCORE))
    dropped = [f for f in fields if (f.delta or 0) < 0 and (f.status == "worse" or comparison.broken)]
    for change in sorted(dropped, key=lambda change: change.delta or 0)[:_MOST_FIELDS]:
        if change.status == "worse" or change.delta == min(other.delta or 0 for other in dropped):
            yield Reason("field_dropped", values={"metric": change.name, "before": change.before, "now": change.now})
