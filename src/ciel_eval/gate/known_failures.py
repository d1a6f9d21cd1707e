"""Cases marked `known_failure`. They are run and listed, and no other rule sees them."""

from dataclasses import replace

from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pairing
from ciel_eval.gate.review import Ruling
from ciel_eval.gate.rules import about, ids_of


def split_off_known(head: Run, baseline: Run | None) -> tuple[Run, Run | None, Run, Run | None]:
    """Both runs without the cases that are marked today, and then both with only those."""
    marked = {result.case.id for result in head.results if result.case.known_failure}

    def part(run: Run, known: bool) -> Run:
        return replace(run, results=[result for result in run.results if (result.case.id in marked) is known])

    return part(head, False), baseline and part(baseline, False), part(head, True), baseline and part(baseline, True)


def rule_on_known(ruling: Ruling, known: Pairing, *, has_baseline: bool) -> None:
    """Adding the mark is a way to hide a regression, so it is never quiet."""
    results = [*(pair.now for pair in known.matched), *known.added]
    # An edit makes it another case, which nobody has agreed to set aside.
    kept = [pair for pair in known.matched if pair.before.case.known_failure and pair.edit in (None, "grading")]
    old = {pair.id for pair in kept} if has_baseline else set(ids_of(results))
    new = [result for result in results if result.case.id not in old]
    was_critical = {pair.id for pair in known.matched if pair.before.case.critical}
    critical = (result for result in new if result.case.critical or result.case.id in was_critical)
    ruling.failures += about("critical_set_aside", ids_of(critical))
    unmarked = (pair.id for pair in kept if pair.id in was_critical and not pair.now.case.critical)
    ruling.failures += about("critical_unmarked", unmarked)
    ruling.concerns[:0] = about("marked_known", ids_of(new))
    relapsed = (pair.id for pair in kept if pair.record and all(pair.record) and not pair.now.passed)
    ruling.concerns += about("known_fails_again", relapsed)
    passing = ids_of(r for r in results if not r.pairwise and all(answer.passed for answer in r.answers))
    ruling.remarks += about("known_passes", (case_id for case_id in passing if case_id in old))
    ruling.remarks += about("known_failures", (id_ for id_ in ids_of(results) if id_ in old and id_ not in passing))
