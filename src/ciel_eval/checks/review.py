"""Holds a suite's checks against its cases before any call, and refuses a suite that would drop an expectation."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ciel_eval.checks.catalogue import Check
from ciel_eval.checks.selection import CaseChecks, CheckSelector, cure_for, how_to_install, turn_cases
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import count, one_line

_NO_JUDGE = (
    "the case has a context and no reference, so it takes a judge to grade it; name one with --judge-provider and "
    "--judge-model, or give the case a check, such as 'faithfulness' for word overlap"
)


def review(
    selector: CheckSelector, cases: Sequence[Case], variables: Collection[str], *, allow_unchecked: bool
) -> tuple[list[CaseChecks], list[str]]:
    """Return the selections in use, and warnings. `allow_unchecked` makes warnings of what would be refused."""
    selections: dict[CaseChecks, None] = {}
    skipped: dict[tuple[Check, str], list[Case]] = defaultdict(list)
    dropped: dict[str, list[Case]] = defaultdict(list)
    unchecked, uncompared = [], []
    for case in cases:
        chosen = selector.select(case)
        selections[chosen] = None
        _validate(chosen, case)
        for problem in _dropped_expectations(case, chosen, variables):
            if not allow_unchecked:
                raise UsageError(one_line(f"{case.place}: {problem}"))
            dropped[problem].append(case)
        for skip in chosen.skipped:
            skipped[skip].append(case)
        if not chosen.with_turns:
            unchecked.append(case)
        elif case.references and not chosen.reads_reference:
            uncompared.append(case)
    warnings = [one_line(f"In {_some(found)}, {problem}.") for problem, found in dropped.items()]
    is_sample_empty = selector.grading.judge_sample < 1 and _judges_nothing(selector.checks, selections)
    if cases and not allow_unchecked:
        _require_use(cases, skipped, unchecked, is_sample_empty)
    warnings += _skips(skipped)
    if unchecked:
        result = "any answer passes there" if selector.as_ciel_eval else "no answer can pass there"
        warnings.append(f"Nothing checks {_some(unchecked)}, so {result}.")
    if uncompared:
        cure = "naming a check turns off exact_match, so add it, or contains_word"
        warnings.append(f"No check reads the reference of {_some(uncompared)}: {cure}.")
    trivial = [one_line(check.label, 80) for check in selector.checks if check.always_passes]
    warnings += [f"The check {label} demands nothing as it is written; tighten it." for label in trivial]
    if is_sample_empty:
        warnings.append("The judge's sample holds no case, so nothing is judged; raise --judge-sample.")
    warnings += [f"{name} has no score: {how_to_install(name)}." for name in selector.unavailable]
    return list(selections), warnings


def _skips(skipped: Mapping[tuple[Check, str], list[Case]]) -> Iterator[str]:
    """Yield a warning for each skipped check. A case that expects only tool calls has no reference by design."""
    for (check, lack), left in skipped.items():
        if meant := [case for case in left if lack != "reference" or case.expected_tools is None]:
            yield f"The check {one_line(check.label, 80)} is skipped where there is no {lack}: {_some(meant)}."


def _require_use(
    cases: Sequence[Case], skipped: Mapping[tuple[Check, str], list[Case]], unchecked: list[Case], is_sample_empty: bool
) -> None:
    """Refuse a check that applies to no case, and a suite in which no case has a check."""
    first = cases[0]
    for (check, lack), left in skipped.items():
        if len(left) == len(cases):
            label = one_line(check.label, 80)
            raise UsageError(f"{first.place}: the check {label} applies to no case: it needs {cure_for(lack, first)}")
    if len(unchecked) < len(cases):
        return
    if is_sample_empty:
        raise UsageError("--judge-sample: the sample holds no case, so the suite checks nothing; raise it")
    place = first.location.file if first.location else "the dataset"
    raise UsageError(f"{place}: the suite checks nothing; {first.reference_cure()}, or add --check")


def _dropped_expectations(case: Case, chosen: CaseChecks, variables: Collection[str]) -> Iterator[str]:
    """Describe each expectation that nothing reads. A prompt or a custom check counts as reading a column."""
    for key, problem in case.unread:
        column = key.partition(".")[0]
        is_offered = column in case.variables and any(check.is_custom for check in chosen.with_turns)
        if not (is_offered or key in variables or column in variables):
            yield problem
    if chosen.lacks_judge:
        yield _NO_JUDGE


def _validate(chosen: CaseChecks, case: Case) -> None:
    for check in chosen.checks:
        try:
            if check.references is None:
                check.validate_references(case.references)
            if check.declared.validate_case:
                check.declared.validate_case(case, check.options)
        except ValueError as error:
            raise UsageError(f"{case.place}: the check {one_line(f'{check.label}: {error}', 300)}") from None
    for turn in zip(chosen.turns, turn_cases(case), strict=True):
        _validate(*turn)


def _judges_nothing(checks: Collection[Check], selections: Collection[CaseChecks]) -> bool:
    judged = {check for check in checks if "judge" in check.needs}
    return bool(judged) and all(judged.isdisjoint(chosen.possible + chosen.with_turns) for chosen in selections)


def _some(cases: list[Case]) -> str:
    places = ", ".join(case.place for case in cases[:3])
    return f"{count(len(cases), 'case')} ({places}{', ...' if len(cases) > 3 else ''})"
