"""Turns questions into graded answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Event
from time import time
from typing import Any

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer
from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import INTERRUPTED as INTERRUPTED
from ciel_eval.core.errors import CallFailed, CheckRaised, CielEvalError, ErrorKind, RunAborted
from ciel_eval.core.provider import Provider, Reply, Request, Runtime
from ciel_eval.core.scrub import mask_answer
from ciel_eval.runner.budget import BudgetSpent
from ciel_eval.runner.journal import Journal
from ciel_eval.runner.metered import Embedding, GradingTab, Judge
from ciel_eval.runner.pool import run_all

Progress = Callable[[str, int, int], None]  # what is being done, how many are done, of how many


@dataclass(frozen=True)
class Wording:
    """How a case is put to the provider: this run's way, or the baseline's."""

    messages: Callable[[Case], tuple[Message, ...]]
    model: str | None
    params: Mapping[str, Any]
    old: bool = False


@dataclass(slots=True)
class Task:
    key: str  # the same in a resumed run
    case: Case
    wording: Wording
    given: Answer | None = None  # only grade this answer


@dataclass
class Runner:
    runtime: Runtime  # its `stop` is ours to set; the providers watch it
    interrupt: Event
    progress: Progress
    grader: Grader
    provider: Provider | None = None
    judge: Judge | None = None
    embedding: Embedding | None = None
    journal: Journal | None = None
    resumed: Mapping[str, Answer] = field(default_factory=dict)
    aborted: str | None = None

    def run(self, tasks: Sequence[Task], doing: str) -> list[Answer]:
        """An answer for each task, in order. After an abort the rest come back as skipped."""
        self._stopped()
        answers = run_all(
            self._resolve,
            tasks,
            workers=self.runtime.concurrency,
            stopped=self._stopped,
            progress=lambda done: self.progress(doing, done, len(tasks)),
        )
        return [answer or self._skipped(task.case) for task, answer in zip(tasks, answers, strict=True)]

    def _stopped(self) -> bool:
        if self.interrupt.is_set():
            self._abort(RunAborted(INTERRUPTED))
        return self.runtime.stop.is_set()

    def _abort(self, cause: RunAborted) -> None:
        self.aborted = self.aborted or self.runtime.secrets.mask(str(cause))
        if not isinstance(cause, BudgetSpent):
            self.runtime.stop.set()

    def _resolve(self, task: Task) -> Answer | None:
        kept = self.resumed.get(task.key)
        if kept and kept.error is None:
            return kept
        if self.aborted:
            return None
        given = kept if kept and kept.error_kind == "check" else task.given
        try:
            answer = self.grade(task.case, given or self._ask(task))
        except CallFailed as failure:
            answer = self._errored(task.case, Reply(), str(failure), failure.kind)
        except RunAborted as cause:
            self._abort(cause)
            return None
        self._keep(task.key, answer)
        return answer

    def _ask(self, task: Task) -> Answer:
        """A reply that is yet to be graded."""
        assert self.provider
        wording = task.wording
        try:
            reply = self.provider.answer(Request(wording.messages(task.case), wording.model, wording.params, task.case))
        except (CallFailed, BudgetSpent):
            raise
        except CielEvalError as error:
            if wording.old:  # the baseline's model may be retired, which says nothing about this run's
                raise CallFailed(str(error), "outage") from None
            raise RunAborted(str(error)) from None
        except Exception as error:  # a plugin's bug costs one case
            raise CallFailed(f"{type(error).__name__}: {error}", "case") from None
        answer = self._errored(task.case, reply, "the run stopped before this answer was graded", "check")
        if self.judge or self.embedding:  # grading takes time, and this reply is already paid for
            self._keep(task.key, replace(answer, reply=replace(reply)))
        return answer

    def grade(self, case: Case, given: Answer) -> Answer:
        tab = GradingTab(self.judge, self.embedding)
        try:
            grade = self.grader.grade(case, given.reply, tab if self.judge else None, tab if self.embedding else None)
            answer = Answer(given.reply, grade)
        except CallFailed as failure:
            answer = self._errored(case, given.reply, str(failure), "check")
            answer.check_raised = isinstance(failure, CheckRaised)
        except RunAborted as cause:
            self._abort(cause)
            answer = self._errored(case, given.reply, str(cause), "check")
        answer.asked_at, answer.reused = given.asked_at, given.reused
        answer.judge_tokens, answer.judge_cost = tab.tokens, tab.cost
        return answer

    def _keep(self, key: str, answer: Answer) -> None:
        mask_answer(answer, self.runtime.secrets.mask)
        try:
            if self.journal:
                self.journal.add(key, answer)
        except RunAborted as cause:
            self._abort(cause)

    def _errored(self, case: Case, reply: Reply, message: str, kind: ErrorKind) -> Answer:
        return Answer(reply, self.grader.ungraded(case), message, kind, asked_at=round(time(), 1))

    def _skipped(self, case: Case) -> Answer:
        return self._errored(case, Reply(), "the run stopped before this case was answered", "skipped")
