"""Decides which checks apply to which case, and names their findings."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from ciel_eval.checks.catalogue import THIRD_PARTY, Check
from ciel_eval.checks.check import install_command
from ciel_eval.checks.scores import standard_names
from ciel_eval.core.answer import UNCHECKED
from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest, position
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Grading
from ciel_eval.core.text import one_line

NAME_LENGTH = 120


@dataclass(frozen=True, slots=True, eq=False)
class CaseChecks:
    """How a case is graded. Cases that are graded alike share one."""

    checks: tuple[Check, ...]
    if_retrieved: tuple[Check, ...]  # the case has no context, so these apply only when the target returns one
    skipped: tuple[tuple[Check, str], ...]  # with what the case lacks
    score_names: tuple[str, ...]
    signature: str
    names: Mapping[Check, str]  # of each check's findings; no two are alike
    reads_reference: bool  # by a check of the case, even one that the judge's sample leaves out
    lacks_judge: bool  # its default check needs one
    turns: tuple["CaseChecks", ...]  # one for each turn of a dialogue
    comparing: tuple[Check, ...]  # they rule between two answers, and are not among `checks`

    @property
    def possible(self) -> tuple[Check, ...]:
        return self.checks + self.if_retrieved

    @property
    def with_turns(self) -> tuple[Check, ...]:
        """List the checks of the case and of its turns, each as often as it is applied."""
        return self.checks + self.comparing + tuple(check for turn in self.turns for check in turn.checks)


def turn_cases(case: Case) -> list[Case]:
    """Return each turn of a dialogue as a case of its own."""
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
    """Picks each case's checks from the suite's, its own and the defaults. `Grader` explains the options."""

    def __init__(
        self,
        grading: Grading,
        cases: Sequence[Case],
        runtime: Runtime,
        *,
        retrieves: bool,
        has_judge: bool,
        as_ciel_eval: bool,
    ) -> None:
        self.grading, self.as_ciel_eval = grading, as_ciel_eval
        self._runtime, self._retrieves = runtime, retrieves
        self._has_judge = has_judge or grading.judge is not None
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
        sample = self.grading.judge_sample
        judged = sample >= 1 or case.critical or position(f"judge {case.id}") < sample
        turns = tuple(self.select(turn, is_turn=True) for turn in turn_cases(case)) if case.dialogue else ()
        given = (bool(case.references), case.context is None, case.expected_tools is None, not case.expected_context)
        key = (repr(case.checks), given, case.tools_in_order, judged, is_turn, turns)
        if key not in self._selections:
            self._selections[key] = self._choose(case, judged, turns, is_turn)
        return self._selections[key]

    def _bind(self, spec: CheckSpec, place: str | None = None) -> Check:
        key = repr(spec)
        if key not in self._bound:
            try:
                if spec.name in THIRD_PARTY and not find_spec(_library(spec.name)):
                    raise UsageError(f"the check {spec.name}: {how_to_install(spec.name)}")
                self._bound[key] = Check(spec, self.grading, self._runtime)
            except UsageError as error:
                raise UsageError(f"{place or '--check'}: {one_line(str(error))}") from None
        return self._bound[key]

    def _choose(self, case: Case, judged: bool, turns: tuple[CaseChecks, ...], is_turn: bool) -> CaseChecks:
        own = [self._bind(spec, case.place) for spec in case.checks]
        if not is_turn and any(check.mean is not None for check in own):
            raise UsageError(f"{case.place}: the option 'mean' is for a check on a dialogue's turns; remove it")
        # Of the suite's checks, a turn gets those that compare it with what the turn itself expects.
        named = dict.fromkeys([*(check for check in self._suite if not is_turn or _compares(check, case)), *own])
        default = None if named else self._default(case, in_dialogue=is_turn or bool(turns))
        lacks_judge = default == "judged_faithfulness" and not self._has_judge
        if default and not lacks_judge:
            named[self._bind(CheckSpec(default))] = None
        named |= dict.fromkeys(map(self._bind, self._implied(case, named)))

        checks, if_retrieved, skipped = list[Check](), list[Check](), []
        for check in named:
            lack = self._lack(check, case, is_own=check in own)
            if lack and check in own:
                raise UsageError(f"{case.place}: the check {one_line(check.label, 80)} needs {cure_for(lack, case)}")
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

        graded = tuple(check for check in checks if check not in comparing)
        scored = [*graded, *(check for turn in turns for check in turn.checks)]
        standard = standard_names(bool(case.references), case.context is not None)
        names = self._finding_names([*checks, *if_retrieved])
        return CaseChecks(
            checks=graded,
            if_retrieved=tuple(if_retrieved),
            skipped=tuple(skipped),
            score_names=(*standard, *[check.score for check in scored]),
            signature=self._signature(names, turns, may_be_unchecked=not (scored or comparing or is_turn)),
            names=names,
            reads_reference=any("references" in check.function.inputs and not check.references for check in named),
            lacks_judge=lacks_judge,
            turns=turns,
            comparing=comparing,
        )

    def _finding_names(self, checks: Sequence[Check]) -> dict[Check, str]:
        """Name each check as it was written. Those that look alike once masked and shortened are numbered."""
        names, seen = {}, Counter[str]()
        for check in sorted(checks, key=lambda check: (check.label, check.identity)):
            name = self._shown(check)
            seen[name] += 1
            names[check] = name if seen[name] == 1 else f"{name} #{seen[name]}"
        return names

    def _shown(self, check: Check) -> str:
        return one_line(self._runtime.secrets.mask(check.label)[: 4 * NAME_LENGTH], NAME_LENGTH)

    def _signature(self, names: Mapping[Check, str], turns: Sequence[CaseChecks], *, may_be_unchecked: bool) -> str:
        """Digest how a case is graded. Results files hold this, so a part is added only where it applies."""
        parts = [check.identity for check, name in names.items() if name != self._shown(check)]
        parts += [UNCHECKED] if may_be_unchecked and not self.as_ciel_eval else []
        signature = digest(self.grading.extract, sorted({check.identity for check in names}), *parts)
        return digest(signature, [turn.signature for turn in turns]) if turns else signature

    def _default(self, case: Case, *, in_dialogue: bool) -> str | None:
        """Return the check for a case when neither it nor the suite names one."""
        if case.references:
            return "exact_match"
        if case.context is None or in_dialogue:
            return None
        return "faithfulness" if self.as_ciel_eval else "judged_faithfulness"

    def _implied(self, case: Case, named: Collection[Check]) -> Iterator[CheckSpec]:
        """Yield checks for the expected calls and passages that no named check reads."""
        read = {need for check in named for need in check.needs}
        if case.expected_tools is not None and "expected_tools" not in read:
            usual = CheckSpec("effects" if self.grading.writes else "tools")
            yield CheckSpec("tools", options={"match": "ordered"}) if case.tools_in_order else usual
        # A target that is given its context has nothing to retrieve.
        if case.expected_context and "expected_context" not in read and self._retrieves and case.context is None:
            yield CheckSpec("retrieved")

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


def _compares(check: Check, turn: Case) -> bool:
    if "expected_tools" in check.needs:
        return turn.expected_tools is not None
    return bool(turn.references) and "references" in check.needs


def cure_for(lack: str, case: Case) -> str:
    """Return the words that complete "the check needs ..."."""
    if lack.startswith("expected_"):
        return f"'{lack}' in the case"
    if lack == "reference":
        return f"a reference; {case.reference_cure()}"
    return "a context; give the case a 'context', or use a target that returns one"


def how_to_install(name: str) -> str:
    return f"{_library(name)} is not installed; run {install_command(_library(name))}"


def _library(name: str) -> str:
    return name.partition("_")[0]
