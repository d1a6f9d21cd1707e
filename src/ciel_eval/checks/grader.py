"""Grades answers: the six standard scores, then the checks that apply to the case."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from threading import Lock
from typing import Any

from ciel_eval.checks.catalogue import Check, final_answer, is_offline
from ciel_eval.checks.check import Resource
from ciel_eval.checks.matching import read_pattern
from ciel_eval.checks.scores import CONTEXT_SCORES, standard_scores
from ciel_eval.checks.selection import CaseChecks, CheckSelector, turn_cases
from ciel_eval.core.answer import Answer, CaseResult, Finding, Grade
from ciel_eval.core.case import Case, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import CallFailed, CheckRaised, CielEvalError, RunAborted, UsageError
from ciel_eval.core.provider import Embedder, Provider, Reply, Request, Runtime, Usage
from ciel_eval.core.reasoning import without_reasoning
from ciel_eval.core.run import Grading, Run
from ciel_eval.core.scrub import masked
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.steps import final_text, split_turns
from ciel_eval.core.text import count, one_line

_Outcome = tuple[bool, float, str]  # whether it passed, its score, and why

_LABEL_LENGTH = 120
_REASON_LENGTH = 600
_NO_CONTEXT = "there is no context; give the case a 'context', or have the target return one"
_NO_MODEL = {
    "judge": "there is no judge; name one with --judge-provider and --judge-model",
    "embedder": "there is no embedding model; name one with --embedding-model",
}


class Grader:
    """Validates every check against every case at once, and runs no user code before `start`.

    `retrieves` says whether a reply can bring its own context; if not, a missing context is known in advance.
    """

    def __init__(
        self,
        grading: Grading,
        cases: Sequence[Case],
        runtime: Runtime,
        *,
        allow_unchecked: bool = False,
        retrieves: bool = True,
    ) -> None:
        try:
            self._extract = None if grading.extract is None else read_pattern(grading.extract)
        except ValueError as error:
            raise UsageError(f"--extract {error}") from None
        self._secrets = runtime.secrets
        self._running: dict[Resource, object] = {}
        self._starting = Lock()
        self._selector = CheckSelector(grading, cases, runtime, retrieves=retrieves)
        selections, self.warnings = self._selector.review(cases, allow_unchecked=allow_unchecked)
        possible = {check for chosen in selections for check in (chosen.possible if retrieves else chosen.checks)}
        possible.update(*(chosen.with_turns for chosen in selections))
        self.needs_judge = any("judge" in check.needs for check in possible)
        self.needs_embedder = any("embedder" in check.needs for check in possible)
        self.score_names = frozenset().union(
            *[chosen.score_names for chosen in selections],
            [check.score for check in self._selector.checks],
            self._selector.unavailable,
            CONTEXT_SCORES if retrieves else (),
        )
        # A digest of each Python function and schema file, by its name as written.
        self.sources = {
            name: version
            for check in self._selector.checks
            for name, version in check.declared.source(check.options).items()
        }

    def start(self) -> None:
        """Loads the user's code and third-party libraries, so that a broken one is found before any paid call."""
        try:
            for check in self._selector.checks:
                for option in check.options.values():
                    if isinstance(option, Resource):
                        option.require_fit(self._started(option))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for resource in list(self._running.values()):
            if hasattr(resource, "close"):
                resource.close()

    def signature(self, case: Case) -> str:
        """Changes when the user changes how this case is graded."""
        return self._selector.select(case).signature

    def checks_of(self, case: Case) -> tuple[Check, ...]:
        return self._selector.select(case).with_turns

    def judge_calls(self, case: Case) -> int:
        return sum(check.declared.judge_calls for check in self.checks_of(case) if "judge" in check.needs)

    def tool_checks(self, case: Case) -> tuple[str, ...]:
        """The case's checks that read tool calls. Whether a Python check does is known only after `start`."""
        checks = [check for check in self.checks_of(case) if check.declared.reads_tools(self._loaded(check))]
        return tuple(self._label(check) for check in checks)

    def grade(self, case: Case, reply: Reply, judge: Provider | None = None, embedder: Embedder | None = None) -> Grade:
        """Raises CheckRaised when a check itself fails on this reply, and CallFailed when a model or a figure does."""
        chosen = self._selector.select(case)
        inputs = self._inputs(case, reply, judge, embedder)
        context = inputs["context"]
        scores = standard_scores(inputs["answer"] or "", case.query, case.references, context)
        findings, by_name = [], dict[str, list[float]]()
        for check, turn, (passed, score, reason) in self._outcomes(chosen, inputs):
            # The standard scores keep ciel.eval's values, though the checks of the same names read more closely.
            if check.score not in scores or check.extract or check.options.get("case_sensitive"):
                by_name.setdefault(check.score, []).append(score)
            if (is_judged := "judge" in check.needs) or not passed:
                reason = reason if is_judged else self._quotable(reason, reply)
                findings.append(Finding(self._label(check), passed, self._shown(reason), turn))
        for name, values in by_name.items():
            scores[name] = sum(values) / len(values)
        if context is not None:
            scores.update(dict.fromkeys(self._selector.unavailable))
        return Grade(all(finding.passed for finding in findings), scores, tuple(findings))

    def ungraded(self, case: Case) -> Grade:
        return Grade(False, dict.fromkeys(self._selector.select(case).score_names, 0.0))

    def offline_verdicts(self, case: Case, reply: Reply) -> list[tuple[str, bool]]:
        """Each check that needs no model, user code or file, and whether the reply passes it."""
        outcomes = self._outcomes(self._selector.select(case), self._inputs(case, reply), offline=True)
        return [(self._label(check), passed) for check, _, (passed, _, _) in outcomes]

    # The next three are for a baseline that an earlier REVISION of the checks graded.

    def same_checks(self, case: Case, signature: str) -> bool:
        """Whether the stored signature stands for the checks that the case has today."""
        return bool(signature) and (
            signature == self.signature(case) or signature == self._selector.signature_without_verbatim(case)
        )

    def grades_differently(self, case: Case, answer: Answer) -> bool:
        """Whether a stored grade may be out of date. It calls no model and no user code."""
        if answer.error is not None:
            return answer.error_kind == "check"
        if without_reasoning(answer.reply.text) != answer.reply.text:
            return True
        if answer.reply.tool_calls and any(check.spec.name == "rubric" for check in self.checks_of(case)):
            return True  # the judge was not shown the calls
        stored = {finding.check for finding in answer.grade.findings if not finding.passed}
        try:
            verdicts = self.offline_verdicts(case, answer.reply)
        except CallFailed:
            return True
        if answer.passed:
            return not all(passed for _, passed in verdicts)
        others = {self._label(check) for check in self.checks_of(case) if not is_offline(check.spec)}
        return stored - others != {label for label, passed in verdicts if not passed}

    def was_corrected(self, case: Case) -> bool:
        """Whether an answer that is no longer at hand could have been graded differently. Any may hold reasoning."""
        return any({"answer", "reply"} & {*check.function.inputs} for check in self.checks_of(case))

    def _outcomes(
        self, chosen: CaseChecks, inputs: Mapping[str, Any], *, offline: bool = False
    ) -> Iterator[tuple[Check, int | None, _Outcome]]:
        """Each check with the turn that it speaks of, those on a dialogue's turns first."""
        reply: Reply = inputs["reply"]
        turns = reply.turns() if chosen.turns else []
        for number, (held_to, case) in enumerate(zip(chosen.turns, turn_cases(inputs["case"]), strict=True), 1):
            checks = [check for check in held_to.checks if not offline or is_offline(check.spec)]
            if number > len(turns):
                yield from (
                    (check, number, (False, 0.0, "the conversation ended before this turn")) for check in checks
                )
            elif checks:
                so_far = replace(case, turns=(*case.turns, *_said(turns[: number - 1])))
                given = self._inputs(so_far, turns[number - 1], inputs["judge"], inputs["embedder"])
                yield from ((check, number, self._apply_in_scope(check, given)[1]) for check in checks)
        for check in chosen.checks if inputs["context"] is None else chosen.possible:
            if not offline or is_offline(check.spec):
                yield check, *self._apply_in_scope(check, inputs)

    def _apply_in_scope(self, check: Check, inputs: Mapping[str, Any]) -> tuple[int | None, _Outcome]:
        """A check that reads every message sees the turns' replies as one text.

        If it is negated it sees each message by itself, also those that only went with a tool call.
        """
        case, reply = inputs["case"], inputs["reply"]
        if not (reply.steps and check.reads_every_message and (check.scope or reply.steps[0].kind == "user")):
            return None, self._apply(check, inputs)
        turns = split_turns(reply.steps)
        said = [
            (number if len(turns) > 1 else None, step.text or "")
            for number, turn in enumerate(turns, 1)
            for step in turn
            if step.kind == "assistant"
        ]
        if not said or said[-1][1] != reply.text:
            said.append((None, reply.text))
        for turn, text in said if check.negate else [(None, "\n\n".join([*map(final_text, turns[:-1]), reply.text]))]:
            given = self._inputs(case, replace(reply, text=text), inputs["judge"], inputs["embedder"])
            if not (outcome := self._apply(check, given))[0]:
                return turn, outcome
        return None, outcome

    def _inputs(
        self, case: Case, reply: Reply, judge: Provider | None = None, embedder: Embedder | None = None
    ) -> dict[str, Any]:
        try:
            answer = final_answer(reply.text, self._extract, *case.references)
        except TimeoutError as error:
            raise CheckRaised(f"--extract: {error}") from None
        return {
            "answer": answer,
            "query": case.query,
            "references": case.references,
            "context": case.context_text if reply.context is None else "\n\n".join(reply.context),
            "case": case,
            "reply": reply,
            "judge": judge,
            "embedder": embedder,
        }

    def _apply(self, check: Check, inputs: Mapping[str, Any]) -> _Outcome:
        models = {
            name: _Watched(inputs[name])
            for name in _NO_MODEL
            if name in check.function.inputs and inputs[name] is not None
        }
        for name, lack in _NO_MODEL.items():
            if name in check.needs and name not in models:
                raise CallFailed(f"{self._label(check)}: {lack}", "check")
        if "context" in check.needs and inputs["context"] is None:
            raise CheckRaised(f"{self._label(check)}: {_NO_CONTEXT}")
        try:
            return check.apply({**inputs, **models} if models else inputs, self._extract, self._started)
        except RunAborted:
            raise
        except Exception as error:  # a plugin or a library may raise anything
            cause = error if isinstance(error, CielEvalError | TimeoutError) else f"{type(error).__name__}: {error}"
            message = f"{self._label(check)}: {self._shown(str(cause))}"
            # Neither an unknown latency or cost, nor a failure after a model was asked, is the reply's doing.
            is_unmeasured = isinstance(error, CallFailed) and error.kind in ("check", "outage")
            if is_unmeasured or any(model.was_asked for model in models.values()):
                raise CallFailed(message, "check") from error
            raise CheckRaised(message) from error

    def _started(self, resource: Resource) -> object:
        with self._starting:
            if resource not in self._running:
                self._running[resource] = resource.start()
            return self._running[resource]

    def _loaded(self, check: Check) -> dict[str, Any]:
        """The check's options, with each resource that has been started in its place."""
        options = check.options.items()
        return {name: self._running.get(value) if isinstance(value, Resource) else value for name, value in options}

    def _label(self, check: Check) -> str:
        return self._shown(check.label, _LABEL_LENGTH)

    def _quotable(self, reason: str, reply: Reply) -> str:
        """A reason may quote a piece of the answer, and a piece of a secret cannot be masked."""
        quotable = [reply.text, [step.text if step.kind == "assistant" else step.arguments for step in reply.all_steps]]
        return reason if masked(quotable, self._secrets.mask) is quotable else "not shown, as the answer holds a secret"

    def _shown(self, text: str, limit: int = _REASON_LENGTH) -> str:
        return one_line(self._secrets.mask(text)[: 4 * limit], limit)


def _said(turns: Sequence[Reply]) -> Iterator[Message]:
    """Earlier turns, as a judge is shown them."""
    for step in (step for turn in turns for step in turn.all_steps):
        if step.kind == "tool":
            yield Message("assistant", "", (step,))
        elif step.kind != "model":
            yield Message(step.kind, step.text or "")


class _Watched:
    """A judge or an embedder that remembers whether it was asked."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.was_asked = False

    def answer(self, request: Request) -> Reply:
        self.was_asked = True
        reply: Reply = self._model.answer(request)
        return reply

    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage | None]:
        self.was_asked = True
        vectors, usage = self._model.embed(texts)
        return vectors, usage


def suggestions(run: Run) -> list[str]:
    """Warnings for a suite whose choice of check decides more than its answers do."""
    return [*_too_strict(run, "exact_match"), *_too_strict(run, "accuracy"), *_too_loose(run)]


def _too_strict(run: Run, name: str) -> list[str]:
    grades = (result.answer.grade for result in run.results if not result.passed)
    failed = [grade for grade in grades if any(finding.check == name for finding in grade.findings)]
    close = sum(grade.scores.get("contains") == 1 for grade in failed)
    if not close or 2 * close < len(failed):
        return []
    which = "The failure" if len(failed) == 1 else f"{close:,} of {len(failed):,} failures"
    return [f"{which} of {name} {'contains' if close == 1 else 'contain'} the reference; try --check contains_word"]


def _too_loose(run: Run) -> list[str]:
    """Grades the passing answers again with whole words, to find "valid" in "invalid"."""
    if run.redacted:
        return []
    grading = run.setup.grading
    suite = _with_whole_words(grading.checks)
    results = [
        replace(result, case=replace(result.case, checks=own, dialogue=(), expected_tools=None))
        for result in run.results
        if result.passed and ((own := _with_whole_words(result.case.checks)) or suite)
    ]
    loose: list[CaseResult] = []
    with suppress(UsageError, CallFailed):  # stored checks may have been masked
        strict = Grading(suite, extract=grading.extract)
        grader = Grader(strict, [result.case for result in results], Runtime({}, Secrets()), allow_unchecked=True)
        for result in results:
            if not all(passed for _, passed in grader.offline_verdicts(result.case, result.answer.reply)):
                loose.append(result)
    if not loose:
        return []
    ids = ", ".join(one_line(result.case.id, 40) for result in loose[:3]) + (", ..." if len(loose) > 3 else "")
    cure = "use contains_word, or the option whole_words"
    return [f"{count(len(loose), 'case')} passed only on a match inside a word ({ids}); {cure}."]


def _with_whole_words(specs: Sequence[CheckSpec]) -> tuple[CheckSpec, ...]:
    """The checks that may match inside a word, made not to. One with `whole_words: false` does so on purpose."""
    return tuple(
        replace(spec, options={**spec.options, "whole_words": True})
        for spec in specs
        if spec.name in ("contains", "contains_any", "contains_all")
        and not (spec.negate or spec.options.keys() & {"whole_words", "verbatim"})
    )
