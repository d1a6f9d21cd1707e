"""The rules that need no statistics: what leaves a run unmeasured, and what a change to the suite must not hide."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.effects import known_tools, misspelt_results, misspelt_writes
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason, is_set_aside
from ciel_eval.gate.cases import CaseChange, NoAnswer
from ciel_eval.gate.outcomes import failed_checks, written
from ciel_eval.gate.pairing import Pair, Pairing, expectation_moved, is_evidence, metadata_moved, mostly_compared
from ciel_eval.gate.review import Ruling, about, exceeds, ids_of

_NESTING = ("::", "/")  # what joins a test's id to that of its pytest module, or its parent in Go


def is_lost_to_outages(head: Run) -> bool:
    """Say whether the verdict is an error already, whatever more answers would say."""
    outages = sum(not is_evidence(result.answer) for result in head.results)
    cases = head.shard.total_cases if head.shard else len(head.results)
    # A target that answers most cases may be failing the others for a reason of their own.
    return exceeds(outages, max(head.policy.max_errors, 0.5 * head.setup.can.run_user_code) * cases)


def errors(head: Run, pairs: Sequence[Pair] = (), changes: Sequence[CaseChange] = ()) -> Iterator[Reason]:
    """Yield the reasons why the run measured too little to pass or fail."""
    if head.aborted or not head.results:
        yield Reason("aborted", quotes={"error": head.aborted}) if head.aborted else Reason("no_cases")
        return
    # A check that keeps raising on the new answer, or a target that keeps ignoring one case, has measured that case.
    confirmed = (change for change in changes if change.status == "confirmed")
    broken = {c.pair.id for c in confirmed if c.pair.now.answer.check_raised or isinstance(c, NoAnswer)}
    results = [result for result in head.results if result.case.id not in broken]
    errored = [result for result in results if result.answer.error is not None]
    if exceeds(len(errored), head.policy.max_errors * len(head.results)):
        ((commonest, _),) = Counter(result.answer.error or "" for result in errored).most_common(1)
        values = {"total": len(head.results), "bound": head.policy.max_errors}
        yield Reason("too_many_errors", ids_of(errored), values, {"error": commonest})
    hidden = [result for result in results if not any(map(is_evidence, result.answers))]
    for change in (change for change in changes if change.critical and change.status == "unconfirmed"):
        if not (change.record or change.resent) or not all(map(is_evidence, change.pair.now.again)):
            hidden.append(change.pair.now)
    yield from about("critical_hidden", dict.fromkeys(result.case.id for result in hidden if result.case.critical))
    if pairs and not any(result.passed for result in head.results) and not any(pair.before.passed for pair in pairs):
        yield Reason("nothing_passes")


def critical_cases(pairing: Pairing, broken: Collection[str]) -> Iterator[Reason]:
    """Report a new or edited critical case that fails, and one that was removed or lost its mark."""
    uncompared = (*pairing.added, *(pair.now for pair in pairing.edited if pair.id not in broken))
    failing = [r for r in uncompared if r.case.critical and not (r.passed or is_set_aside(r)) and is_evidence(r.answer)]
    if failing:
        checks = {r.case.id: tuple(sorted(check.key for check in failed_checks(r.answer))) for r in failing}
        yield Reason("critical_failed", ids_of(failing), checks=checks)
    yield from about("critical_removed", (result.case.id for result in pairing.removed if result.case.critical))
    unmarked = (pair for pair in pairing.matched if pair.before.case.critical and not pair.now.case.critical)
    yield from about("critical_unmarked", (pair.id for pair in unmarked if not _is_newly_set_aside(pair)))


def rule_on_set_aside(ruling: Ruling, pairing: Pairing, broken: Collection[str], *, has_baseline: bool) -> None:
    """Report every case that is set aside, since that can hide a regression."""
    pairs = [pair for pair in pairing.matched if is_set_aside(pair.now)]
    results = [*(pair.now for pair in pairs), *filter(is_set_aside, pairing.added)]
    kept = [pair for pair in pairs if not _is_newly_set_aside(pair)]
    old = {pair.id for pair in kept} if has_baseline else set(ids_of(results))
    was_critical = {pair.id for pair in pairs if pair.before.case.critical}
    critical = (r.case.id for r in results if r.case.critical or r.case.id in was_critical)
    ruling.failures += about("critical_set_aside", (case_id for case_id in critical if case_id not in old))
    known = [result for result in results if result.case.known_failure]
    ruling.concerns[:0] = about("marked_known", (case_id for case_id in ids_of(known) if case_id not in old))
    unchecked = (result for result in results if not (result.case.known_failure or result.answer.is_skipped))
    ruling.concerns += about("unchecked", ids_of(unchecked))
    had_passed = (pair for pair in kept if all(answer.passed for answer in pair.before.record))
    ruling.concerns += about("known_fails_again", (pair.id for pair in had_passed if not pair.now.passed))
    listed = [result for result in known if result.case.id in old and result.case.id not in broken]
    passing = ids_of(r for r in listed if not r.pairwise and all(answer.passed for answer in r.answers))
    ruling.remarks += about("known_passes", passing)
    ruling.remarks += about("known_failures", (case_id for case_id in ids_of(listed) if case_id not in passing))


def _is_newly_set_aside(pair: Pair) -> bool:
    """Say whether this change sets the case aside. An edit makes it another case, which nobody has agreed to."""
    return is_set_aside(pair.now) and not (is_set_aside(pair.before) and pair.edit in (None, "grading"))


def few_compared(head: Run, pairing: Pairing, shared: int) -> Iterator[Reason]:
    """Block a pull request that compares under half of main's cases, since it says too little about them."""
    gone = sum(is_set_aside(result) for result in (*(pair.before for pair in pairing.matched), *pairing.removed))
    cases = max(len(pairing.matched) + len(pairing.removed), head.baseline.cases if head.baseline else 0) - gone
    if head.origin.pull_request and cases and not mostly_compared(shared, cases):
        yield Reason("main_uncompared", values={"shared": shared, "total": cases, "size": cases - shared})


def concerns(head: Run, pairing: Pairing, comparison: Comparison | None) -> Iterator[Reason]:
    """Yield what a reader must look at in the suite although it does not block, the gravest first."""
    failing = {result.case.id for result in head.results if not result.passed and result.answer.error is None}
    broken = set(comparison.broken if comparison else ())
    unexplained = failing - broken
    errored = (result.case.id for result in head.results if result.answer.error is not None)
    yield from about("errored", (case_id for case_id in errored if case_id not in broken), total=len(head.results))
    passed = (result for result in pairing.removed if any(answer.passed for answer in result.record))
    yield from about("removed_passing", ids_of(passed))
    yield from about("edited_failing", (pair.id for pair in pairing.edited if pair.id in unexplained))
    regraded = (pair.id for pair in pairing.pairs if pair.now.passed_old_checks)
    yield from about("fails_new_checks", (case_id for case_id in regraded if case_id in unexplained))
    if comparison:
        yield from about("added_failing", (case_id for case_id in comparison.added if case_id in failing))
    moved = [*filter(expectation_moved, pairing.edited), *(p for p in pairing.pairs if metadata_moved(p, head))]
    yield from about("reference_moved", (pair.id for pair in moved), redacted=any(pair.is_redacted for pair in moved))
    checks = head.setup.grading.checks
    yield from about("reference_unread", (r.case.id for r in head.results if r.case.has_only_guards(checks)))
    if misspelt := misspelt_writes(head):
        yield Reason("no_writes", values={"names": ", ".join(misspelt)})
    if unserved := misspelt_results(head):
        tools = ", ".join(sorted(set().union(*unserved.values())))
        yield Reason("results_misspelt", tuple(unserved), {"tools": tools})
    if head.total_cases:
        yield Reason("partial", values={"ran": len(head.results), "total": head.total_cases})
    if comparison and not mostly_compared(comparison.shared, len(head.results)):
        yield Reason("few_compared", values={"shared": comparison.shared, "total": len(head.results)})


def unwatched_calls(head: Run, pairs: Sequence[Pair], broken: Collection[str], *, redacted: bool) -> Iterator[Reason]:
    """Report the calls that no check would notice: writes that one side hides, and tools that main never called."""
    writes = head.setup.grading.writes
    if redacted:
        yield from [Reason("writes_hidden")] * bool(writes)
        return
    old = [answer.reply for pair in pairs for answer in (*pair.before.record, *pair.now.resent)]
    if not any(reply.reports_tools or reply.tool_calls for reply in old):
        return
    unexplained = [pair for pair in pairs if not (pair.edit or pair.id in broken)]
    yield from about("writes_unreported", (pair.id for pair in unexplained if _hides_writes(pair, writes)))
    known = known_tools(head)[0].union(call.name for reply in old for call in reply.tool_calls)
    new = {
        pair.id: names
        for pair in unexplained
        if (names := {call.name or "" for call in pair.now.answer.reply.tool_calls if call.name not in known})
    }
    yield from about("new_tools", new, tools=", ".join(sorted(set().union(*new.values()))))


def asked_no_model(head: Run, pairs: Sequence[Pair]) -> Iterator[Reason]:
    """Report the cases that asked a model on main and asked none now, as when a cache holds old replies."""
    if head.redacted or not head.policy.capture or any(request.generates for request in head.requests):
        return
    if head.setup.can.find_cases and any(_asked_a_model(result.answer) for result in head.results):
        return  # which test made a request is a guess
    silent = (p for p in pairs if p.now.answer.error is None and not any(map(_asked_a_model, p.now.answers)))
    # One answer of main's is enough, since the same cache serves its later tries.
    cases = (pair.id for pair in silent if any(map(_asked_a_model, (*pair.before.record, *pair.now.resent))))
    yield from about("asked_no_model", cases)


def _asked_a_model(answer: Answer) -> bool:
    return any(request.generates for request in answer.reply.requests)


def _hides_writes(pair: Pair, globs: Sequence[str]) -> bool:
    """Say whether one side always wrote and the other never reported its calls, as when it omits an empty list."""
    answers = (pair.before.record, (*pair.now.answers, *pair.now.again))
    old, new = ({written(answer, globs) for answer in side if answer.error is None} for side in answers)
    return any(silent == {None} and other and all(other) for silent, other in ((old, new), (new, old)))


def rule_on_tests(ruling: Ruling, head: Run, pairing: Pairing) -> None:
    """Block if a test that ran on the baseline is skipped. Any other that is skipped or gone rules out green."""
    if not head.setup.can.find_cases:
        return
    stopped = [pair.now for pair in pairing.matched if pair.now.answer.is_skipped and _ran(pair.before)]
    stopped += (new for new in pairing.added if new.answer.is_skipped and _hides_one_of(new, pairing.removed))
    ruling.failures += about("now_skipped", blocked := ids_of(stopped))
    skipped = (result for result in head.results if result.answer.is_skipped and not result.case.known_failure)
    ruling.concerns[:0] = about("skipped", (case_id for case_id in ids_of(skipped) if case_id not in blocked))
    failing = (old for old in pairing.removed if _ran(old) and not any(answer.passed for answer in old.record))
    ruling.concerns += about("removed_failing", ids_of(failing))


def _ran(result: CaseResult) -> bool:
    return not all(answer.is_skipped for answer in result.record)


def _hides_one_of(group: CaseResult, removed: Sequence[CaseResult]) -> bool:
    """Say whether a module or parent that is skipped as a whole held one of these tests."""
    beginnings = tuple(group.case.id + joint for joint in _NESTING)
    return any(old.case.id.startswith(beginnings) and _ran(old) for old in removed)
