"""Decides which checks apply to which case, and refuses a suite that would measure nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from ciel_eval.checks.catalogue import THIRD_PARTY, Check, install_command
from ciel_eval.checks.scores import standard_names
from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest, position
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading
from ciel_eval.core.text import count, one_line


@dataclass(frozen=True, slots=True, eq=False)
class CaseChecks:
    """How a case is graded. Cases that are graded alike share one."""

    checks: tuple[Check, ...]
    if_retrieved: tuple[Check, ...]  # the case has no context, so these apply only when the target returns one
    skipped: tuple[tuple[Check, str], ...]  # with what the case lacks
    score_names: tuple[str, ...]
    signature: str
    reads_reference: bool  # by a check of the case, even one that the judge's sample leaves out
    turns: tuple["CaseChecks", ...] = ()  # one for each turn of a dialogue

    comparing: tuple[Check, ...] = ()  # they rule between two answers, and are not among `checks`

    @property
    def possible(self) -> tuple[Check, ...]:
        return self.checks + self.if_retrieved

    @property
    def with_turns(self) -> tuple[Check, ...]:
        """Each check as often as it is applied."""
        return self.checks + self.comparing + tuple(check for turn in self.turns for check in turn.checks)


def turn_cases(case: Case) -> list[Case]:
    """Each turn of a dialogue as a case of its own."""
    return [
        replace(
            case,
            query=turn.say,
            expected=turn.expected,
            gold=None,
            checks=turn.checks,
            expected_tools=turn.expected_tools,
            expected_context=None,
            dialogue=(),
        )
        for turn in case.dialogue
    ]


class CheckSelector:
    def __init__(self, grading: Grading, cases: Sequence[Case], runtime: Runtime, *, retrieves: bool) -> None:
        self._grading, self._runtime, self._retrieves = grading, runtime, retrieves
        self._bound: dict[str, Check] = {}
        self._selections: dict[tuple[object, ...], CaseChecks] = {}
        self._dataset_has_contexts = any(case.context is not None for case in cases)
        self._suite = [self._bind(spec) for spec in grading.checks]
        named = {spec.name for spec in grading.checks}
        asked_for = [name for name in THIRD_PARTY if grading.third_party and name not in named]
        self.unavailable = [name for name in asked_for if not find_spec(_library(name))]
        self._third_party = [self._bind(CheckSpec(name)) for name in asked_for if name not in self.unavailable]

    @property
    def checks(self) -> list[Check]:
        return list(self._bound.values())

    def select(self, case: Case, *, is_turn: bool = False) -> CaseChecks:
        sample = self._grading.judge_sample
        judged = sample >= 1 or case.critical or position(f"judge {case.id}") < sample
        turns = tuple(self.select(turn, is_turn=True) for turn in turn_cases(case)) if case.dialogue else ()
        given = (bool(case.references), case.context is None, case.expected_tools is None, not case.expected_context)
        key = (repr(case.checks), given, judged, is_turn, turns)
        if key not in self._selections:
            self._selections[key] = self._choose(case, judged, turns, is_turn)
        return self._selections[key]

    def review(self, cases: Sequence[Case], *, allow_unchecked: bool) -> tuple[list[CaseChecks], list[str]]:
        """Validates every check against every case. Returns the selections in use, and warnings."""
        selections: dict[CaseChecks, None] = {}
        skipped: dict[tuple[Check, str], list[Case]] = defaultdict(list)
        unchecked, unread = [], []
        for case in cases:
            chosen = self.select(case)
            selections[chosen] = None
            _validate(chosen, case)
            for skip in chosen.skipped:
                skipped[skip].append(case)
            if not chosen.with_turns:
                unchecked.append(case)
            elif case.references and not chosen.reads_reference:
                unread.append(case)
        warnings = []
        for (check, lack), left in skipped.items():
            label = one_line(check.label, 80)
            if len(left) == len(cases) and not allow_unchecked:
                raise UsageError(
                    f"{left[0].place}: the check {label} applies to no case: it needs {_cure(lack, left[0])}"
                )
            warnings.append(f"The check {label} is skipped where there is no {lack}: {_some(left)}.")
        if cases and len(unchecked) == len(cases) and not allow_unchecked:
            raise UsageError(self._nothing_checked(cases[0]))
        if unchecked:
            warnings.append(f"Nothing checks {_some(unchecked)}, so any answer passes there.")
        if unread:
            cure = "naming a check turns off exact_match, so add it, or contains_word"
            warnings.append(f"No check reads the reference of {_some(unread)}: {cure}.")
        idle = [one_line(check.label, 80) for check in self.checks if check.always_passes]
        warnings += [f"The check {label} demands nothing as it is written; tighten it." for label in idle]
        if self._grading.judge_sample < 1:
            warnings += _idle_judge_warning(self.checks, list(selections))
        warnings += [f"{name} has no score: {how_to_install(name)}." for name in self.unavailable]
        return list(selections), warnings

    def _bind(self, spec: CheckSpec, place: str | None = None) -> Check:
        key = repr(spec)
        if key not in self._bound:
            try:
                if spec.name in THIRD_PARTY and not find_spec(_library(spec.name)):
                    raise UsageError(f"the check {spec.name}: {how_to_install(spec.name)}")
                self._bound[key] = self._new_check(spec)
            except UsageError as error:
                raise UsageError(f"{place or '--check'}: {one_line(str(error))}") from None
        return self._bound[key]

    def _choose(self, case: Case, judged: bool, turns: tuple[CaseChecks, ...], is_turn: bool) -> CaseChecks:
        own = [self._bind(spec, case.place) for spec in case.checks]
        checks, if_retrieved, skipped = list[Check](), list[Check](), []
        # Of the suite's checks, a turn gets those that compare it with what the turn itself expects.
        suite = [check for check in self._suite if not is_turn or _compares(check, case)]
        named = dict.fromkeys([*suite, *own] or self._default(case, in_dialogue=is_turn or bool(turns)))
        named |= dict.fromkeys(self._implied(case, named))
        for check in named:
            lack = self._lack(check, case, is_own=check in own)
            if lack and check in own:
                raise UsageError(f"{case.place}: the check {one_line(check.label, 80)} needs {_cure(lack, case)}")
            if lack and not any(check in turn.checks for turn in turns):
                skipped.append((check, lack))
            if lack in (None, "context") and (judged or "judge" not in check.needs):
                (if_retrieved if lack else checks).append(check)
        for check in self._third_party if judged and not is_turn else ():
            if check not in checks:
                (if_retrieved if case.context is None else checks).append(check)
        comparing = tuple(check for check in checks if check.declared.compares)
        if comparing and is_turn:
            raise UsageError(f"{case.place}: pairwise compares whole conversations; move it to the case's own checks")
        signature = self._signature([*checks, *if_retrieved])
        checks = [check for check in checks if check not in comparing]
        scored = [*checks, *(check for turn in turns for check in turn.checks)]
        names = (*standard_names(bool(case.references), case.context is not None), *[check.score for check in scored])
        if turns:
            signature = digest(signature, [turn.signature for turn in turns])
        reads_reference = any("references" in check.function.inputs and not check.references for check in named)
        return CaseChecks(
            tuple(checks), tuple(if_retrieved), tuple(skipped), names, signature, reads_reference, turns, comparing
        )

    def signature_without_verbatim(self, case: Case) -> str:
        """What the first release stored for promptfoo's assertions, which did not yet have that option."""
        specs = [check.spec for check in self.select(case).possible]
        former = [replace(spec, options={k: v for k, v in spec.options.items() if k != "verbatim"}) for spec in specs]
        try:
            return self._signature([self._bound.get(repr(spec)) or self._new_check(spec) for spec in former])
        except UsageError:
            return ""

    def _new_check(self, spec: CheckSpec) -> Check:
        return Check(spec, self._grading, self._runtime)

    def _signature(self, checks: Sequence[Check]) -> str:
        return digest(self._grading.extract, sorted({check.identity for check in checks}))

    def _default(self, case: Case, *, in_dialogue: bool) -> list[Check]:
        name = case.default_check
        return [] if name is None or (in_dialogue and not case.references) else [self._bind(CheckSpec(name))]

    def _implied(self, case: Case, named: Collection[Check]) -> list[Check]:
        """Expected calls are checked whatever else is, unless a named check reads them."""
        if case.expected_tools is None or any("expected_tools" in check.needs for check in named):
            return []
        return [self._bind(CheckSpec("effects" if self._grading.writes else "tools"))]

    def _lack(self, check: Check, case: Case, *, is_own: bool) -> str | None:
        if "references" in check.needs and not case.references:
            return "reference"
        if "expected_tools" in check.needs and case.expected_tools is None:
            return "expected_tools"
        if "expected_context" in check.needs and not case.expected_context:
            return "expected_context"
        # If only the target can supply the context, a reply without one is an error, and the check is not skipped.
        comes_with_reply = self._retrieves and (is_own or not self._dataset_has_contexts)
        return "context" if "context" in check.needs and case.context is None and not comes_with_reply else None

    def _nothing_checked(self, first: Case) -> str:
        if any("judge" in check.needs for check in self.checks) and self._grading.judge_sample < 1:
            return "--judge-sample: the sample holds no case, so the suite checks nothing; raise it"
        place = first.location.file if first.location else "the dataset"
        return f"{place}: the suite checks nothing; {first.reference_cure()}, or add --check"


def _compares(check: Check, turn: Case) -> bool:
    if "expected_tools" in check.needs:
        return turn.expected_tools is not None
    return bool(turn.references) and "references" in check.needs


def _cure(lack: str, case: Case) -> str:
    if lack.startswith("expected_"):
        return f"'{lack}' in the case"
    if lack == "reference":
        return f"a reference; {case.reference_cure()}"
    return "a context; give the case a 'context', or use a target that returns one"


def how_to_install(name: str) -> str:
    return f"{_library(name)} is not installed; run {install_command(_library(name))}"


def _library(name: str) -> str:
    return name.partition("_")[0]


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


def _idle_judge_warning(checks: list[Check], selections: list[CaseChecks]) -> list[str]:
    judged = {check for check in checks if "judge" in check.needs}
    is_idle = judged and all(judged.isdisjoint(chosen.possible + chosen.with_turns) for chosen in selections)
    return ["The judge's sample holds no case, so nothing is judged; raise --judge-sample."] if is_idle else []


def _some(cases: list[Case]) -> str:
    places = ", ".join(case.place for case in cases[:3])
    return f"{count(len(cases), 'case')} ({places}{', ...' if len(cases) > 3 else ''})"
