"""Grades answers: the six standard scores, then the checks that apply to the case."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any, cast

from ciel_eval.checks.catalogue import RESERVED_METRICS, Check, final_answer, is_offline
from ciel_eval.checks.check import CheckResult, Resource
from ciel_eval.checks.labels import Labels
from ciel_eval.checks.matching import read_pattern
from ciel_eval.checks.pairwise import JudgeChoice, Side
from ciel_eval.checks.scores import CONTEXT_SCORES, standard_scores
from ciel_eval.checks.selection import CaseChecks, CheckSelector, turn_cases
from ciel_eval.core.answer import Answer, Finding, Grade, Preference
from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import CallFailed, CheckRaised, CielEvalError, RunAborted, UsageError
from ciel_eval.core.metrics import class_metric_names, is_class_metric
from ciel_eval.core.provider import Embedder, Provider, Reply, Request, Runtime, Usage
from ciel_eval.core.reasoning import without_reasoning
from ciel_eval.core.run import Grading
from ciel_eval.core.scrub import masked
from ciel_eval.core.steps import final_text, split_turns
from ciel_eval.core.text import one_line

_LABEL_LENGTH = 120
_REASON_LENGTH = 600
_NO_CONTEXT = "there is no context; give the case a 'context', or have the target return one"
_NO_MODEL = {
    "judge": "there is no judge; name one with --judge-provider and --judge-model",
    "embedder": "there is no embedding model; name one with --embedding-model",
}

_MOST_PARTS = 50  # of one check; beyond that, a reference's keys are data and no fields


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
        self.checks_cost = any(check.spec.name == "cost" for check in possible)
        self._has_pairwise = any(chosen.comparing for chosen in selections)
        self.needs_embedder = any("embedder" in check.needs for check in possible)
        self._further = FurtherScores(self._selector, cases)
        self.score_names = frozenset().union(
            self._further.names,
            *[chosen.score_names for chosen in selections],
            [check.score for check in self._selector.checks if not check.declared.compares],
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
        label = None
        for check, turn, result in self._outcomes(chosen, inputs):
            passed, reason, score = bool(result.passed), result.reason, result.score or 0.0
            for name, value in self._further.of(check, case, result) if turn is None or check.function_score else ():
                by_name.setdefault(name, []).append(value)
            label = result.label or label if turn is None else label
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
        passed = all(finding.passed for finding in findings)
        return Grade(passed, scores, tuple(findings), self._further.label(case, label))

    def is_pairwise(self, case: Case) -> bool:
        return self._has_pairwise and bool(self._selector.select(case).comparing)

    def compare(self, case: Case, reply: Reply, old: Reply, judge: Provider | None) -> tuple[Preference, ...]:
        """The judge's choice between this reply and an older one, by each `pairwise` check of the case."""
        return tuple(self._prefer(check, case, reply, old, judge) for check in self._selector.select(case).comparing)

    def ungraded(self, case: Case) -> Grade:
        chosen, nothing = self._selector.select(case), CheckResult(False, "")
        further = (score for check in chosen.checks for score in self._further.of(check, case, nothing))
        scores = dict.fromkeys(chosen.score_names, 0.0) | dict(further)
        return Grade(False, scores, label=self._further.label(case, None))

    def offline_verdicts(self, case: Case, reply: Reply) -> list[tuple[str, bool]]:
        """Each check that needs no model, user code or file, and whether the reply passes it."""
        outcomes = self._outcomes(self._selector.select(case), self._inputs(case, reply), offline=True)
        return [(self._label(check), bool(result.passed)) for check, _, result in outcomes]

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
        if not (self.judge_calls(case) or self.ungraded(case).scores.keys() <= answer.grade.scores.keys()):
            return True  # it lacks a field's or a function's score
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
    ) -> Iterator[tuple[Check, int | None, CheckResult]]:
        """Each check with the turn that it speaks of, those on a dialogue's turns first."""
        reply: Reply = inputs["reply"]
        turns = reply.turns() if chosen.turns else []
        for number, (held_to, case) in enumerate(zip(chosen.turns, turn_cases(inputs["case"]), strict=True), 1):
            checks = [check for check in held_to.checks if not offline or is_offline(check.spec)]
            if number > len(turns):
                never_came = CheckResult(False, "the conversation ended before this turn", 0.0)
                yield from ((check, number, never_came) for check in checks)
            elif checks:
                so_far = replace(case, turns=(*case.turns, *_said(turns[: number - 1])))
                given = self._inputs(so_far, turns[number - 1], inputs["judge"], inputs["embedder"])
                yield from ((check, number, self._apply_in_scope(check, given)[1]) for check in checks)
        for check in chosen.checks if inputs["context"] is None else chosen.possible:
            if not offline or is_offline(check.spec):
                yield check, *self._apply_in_scope(check, inputs)

    def _apply_in_scope(self, check: Check, inputs: Mapping[str, Any]) -> tuple[int | None, CheckResult]:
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
        for turn, text in said if check.negate else [(None, "\n\n".join(_replies(reply)))]:
            given = self._inputs(case, replace(reply, text=text), inputs["judge"], inputs["embedder"])
            if not (outcome := self._apply(check, given)).passed:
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
            "_labels": self._further.labels,
        }

    def _prefer(self, check: Check, case: Case, reply: Reply, old: Reply, judge: Provider | None) -> Preference:
        def arguments(one: Reply) -> dict[str, Any]:
            given = check.arguments(self._inputs(case, one, judge or _NoJudge()), self._extract, self._started)
            return given | {"answer": given["answer"] or ""}  # nothing may match --extract

        label = self._label(check)
        try:
            now, before = arguments(reply), Side(arguments(old)["answer"], old)
        except (CheckRaised, TimeoutError) as error:
            return Preference(label, (None, None), self._shown(str(error)))
        rulings = cast("list[JudgeChoice]", check.function.call(**now, _old=before))
        if not rulings:
            return Preference(label, ("tie", "tie"), identical=True)
        reason = next((ruling.reason for ruling in rulings if ruling.winner is None), rulings[0].reason)
        growth = len(now["answer"].strip()) - len(before.answer.strip())
        orders = tuple(ruling.winner for ruling in rulings)
        return Preference(label, orders, self._shown(reason), longer="new" if growth > 0 else "old" if growth else None)

    def _apply(self, check: Check, inputs: Mapping[str, Any]) -> CheckResult:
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


def _replies(reply: Reply) -> Iterator[str]:
    """What each turn ended with. Words that only led to a tool call may never have reached the user."""
    for turn in split_turns(step for step in reply.steps if step.kind != "model"):
        if turn[-1].kind == "assistant":
            yield turn[-1].text or ""
    if reply.text != final_text(reply.steps):
        yield reply.text


def _said(turns: Sequence[Reply]) -> Iterator[Message]:
    """Earlier turns, as a judge is shown them."""
    for step in (step for turn in turns for step in turn.all_steps):
        if step.kind == "tool":
            yield Message("assistant", "", (step,))
        elif step.kind != "model":
            yield Message(step.kind, step.text or "")


class _NoJudge:
    def answer(self, request: Request) -> Reply:
        raise CallFailed(_NO_MODEL["judge"], "check")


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


class FurtherScores:
    """The scores that a check reports besides its own: one for each field, Python function or class.

    Their names depend on the whole suite, so that every case, shard and run reports the same ones.
    """

    def __init__(self, selector: CheckSelector, cases: Sequence[Case]) -> None:
        self._selector = selector
        self._taken = RESERVED_METRICS | {check.score for check in selector.checks}
        self._classifying = {check for check in selector.checks if "_labels" in check.function.private}
        parts: defaultdict[Check, Counter[str]] = defaultdict(Counter)
        references: list[tuple[str, ...]] = []
        has_any = self._classifying or any(check.declared.parts for check in selector.checks)
        for case in cases if has_any else ():
            for check in selector.select(case).checks:
                parts[check].update(check.part_names(case.references))
            references += filter(None, [self._classes_of(case)])
        for check in self._classifying:  # it may also stand on a dialogue's turn
            references += filter(None, [check.references])
        on_turns = (turn.expected for case in cases if self._classifying for turn in case.dialogue if turn.expected)
        turn_labels = [label for written in on_turns for label in ([written] if isinstance(written, str) else written)]
        self.labels = Labels([*(label for accepted in references for label in accepted), *turn_labels])
        self._parts = {
            check: set(sorted(counts, key=lambda name: (-counts[name], name))[:_MOST_PARTS])
            for check, counts in parts.items()
        }
        self.names = {
            *class_metric_names(filter(None, (self.labels.read(accepted[0]) for accepted in references))),
            *(f"{check.score}.{part}" for check, names in self._parts.items() for part in names),
            *filter(None, map(self._function_score, selector.checks)),
        }

    def of(self, check: Check, case: Case, result: CheckResult) -> Iterator[tuple[str, float]]:
        """A part that the check could not look at, as in an answer that is not JSON, scores 0."""
        if check.function_score:
            yield self._function_score(check), result.score or 0.0
        for part in check.part_names(case.references) if self._parts.get(check) else ():
            if part in self._parts[check]:
                yield f"{check.score}.{part}", result.parts.get(part, 0.0)

    def label(self, case: Case, given: str | None) -> tuple[str, str | None] | None:
        wanted = self.labels.read(accepted[0]) if self._classifying and (accepted := self._classes_of(case)) else None
        return None if wanted is None else (wanted, given)

    def _classes_of(self, case: Case) -> tuple[str, ...]:
        checks = [check for check in self._selector.select(case).checks if check in self._classifying]
        if len({check.identity for check in checks}) > 1:
            raise UsageError(f"{case.place}: a case has one class, so it takes one classify check; remove the other")
        return checks[0].references or case.references if checks else ()

    def _function_score(self, check: Check) -> str:
        name = check.function_score or ""
        return f"python.{name}" if name in self._taken or is_class_metric(name) else name
