"""Turns questions into graded answers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from threading import Event
from time import monotonic, time

from ciel_eval.capture.recorder import ReplayRefused
from ciel_eval.checks import Grader, IncompleteGrade
from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.errors import INTERRUPTED, CallFailed, CheckRaised, CielEvalError, ErrorKind, RunAborted
from ciel_eval.core.provider import Reply, Runtime, UnusableReply, afresh
from ciel_eval.core.scrub import Public, mask_answer
from ciel_eval.runner.budget import BudgetSpent, Embedding, GradingMeter, Judge
from ciel_eval.runner.capturing import Replay, recording, repeats, with_hidden_outage, with_replayed, with_replayed_user
from ciel_eval.runner.conversation import Conversations
from ciel_eval.runner.journal import Journal
from ciel_eval.runner.pool import run_all
from ciel_eval.runner.variant import Role, Variant

_PROGRESS_EVERY_S = 15
Progress = Callable[[str, int, int], None]  # what is being done, how many are done, of how many


@dataclass(slots=True)
class Task:
    key: str  # the same in a resumed run
    case: Case
    variant: Variant | None = None  # what is asked
    given: Answer | None = None  # only grade this answer
    old_reply: Reply | None = None  # only have the judge choose between `given` and this
    replay: Replay | None = None  # without it, every request of the application's is sent


@dataclass
class Runner:
    runtime: Runtime  # its `stop` is ours to set; the providers watch it
    interrupt: Event
    progress: Progress
    grader: Grader
    connect: Callable[[Variant], Conversations]
    connect_judge: Callable[[Role], Judge]
    judge: Judge | None = None
    embedding: Embedding | None = None
    journal: Journal | None = None
    resumed: Mapping[str, Answer] = field(default_factory=dict)
    stopped_by: RunAborted | None = None
    aborted: str | None = None  # the same, in words that may be shown
    show: Callable[[Task, Answer], None] | None = None  # each answer, once it is graded and masked
    _providers: dict[Role, Conversations | CielEvalError] = field(default_factory=dict)

    def run(self, tasks: Sequence[Task], doing: str) -> list[Answer]:
        """Return an answer for each task, in order. After an abort the rest come back as skipped."""
        self._stopped()
        for task in tasks:
            if task.variant and not task.given and task.variant.role not in self._providers:
                self._connect(task.variant)
        order = _round_by_round(tasks)
        answers = run_all(
            self._resolve,
            [tasks[index] for index in order],
            workers=self.runtime.concurrency,
            stopped=self._stopped,
            progress=lambda done: self.progress(doing, done, len(tasks)),
        )
        by_index = dict(zip(order, answers, strict=True))
        return [by_index[index] or self._skipped(task.case) for index, task in enumerate(tasks)]

    def _connect(self, variant: Variant) -> None:
        try:
            self._providers[variant.role] = self.connect(variant)
        except CielEvalError as error:  # each of its tasks fails with it
            self._providers[variant.role] = error

    def _stopped(self) -> bool:
        if self.interrupt.is_set():
            self._abort(RunAborted(INTERRUPTED))
        return self.runtime.stop.is_set()

    def _abort(self, cause: RunAborted) -> None:
        message = self.runtime.secrets.mask(str(cause))
        self.stopped_by = self.stopped_by or cause
        self.aborted = self.aborted or (message if cause.may_quote and message != INTERRUPTED else Public(message))
        if not isinstance(cause, BudgetSpent):
            self.runtime.stop.set()

    def _resolve(self, task: Task) -> Answer | None:
        kept = self.resumed.get(task.key)
        if kept and kept.error is None:
            return kept
        if self.aborted:
            return None
        given = kept if kept and kept.error_kind == "check" and not kept.masked else task.given
        try:
            if task.given and task.old_reply:
                return self._compare(task, task.given.reply, task.old_reply)
            answer = self._grade(task.case, given) if given else self._grade_new(task, self._ask(task))
        except CallFailed as failure:
            reply = failure.reply if isinstance(failure, UnusableReply) else Reply()
            answer = self._errored(task.case, reply, str(failure), failure.kind)
            answer.rate_limited = failure.rate_limited
            if failure.kind == "skipped":  # the journal already holds the turns that were finished
                return answer
        except RunAborted as cause:
            self._abort(cause)
            return None
        if task.replay:
            with_replayed(answer, task.replay, is_pairwise=self.grader.is_pairwise(task.case))
        self._keep(task.key, answer)
        if self.show:
            self.show(task, answer)
        return answer

    def _ask(self, task: Task) -> Answer:
        """Put the case to its variant, and return the reply as an answer that is yet to be graded."""
        assert task.variant
        variant, kept = task.variant, self.resumed.get(task.key)
        begun = kept.reply if kept and kept.error_kind == "skipped" and not kept.masked else None

        def keep_turns(reply: Reply) -> None:
            self._keep(task.key, self._errored(task.case, reply, "the conversation was not finished", "skipped"))

        try:
            if isinstance(provider := self._providers[variant.role], CielEvalError):
                raise provider.with_traceback(None)
            provider = with_replayed_user(provider, task.replay)
            case, edit = task.case, variant.edit
            recorded = nullcontext() if provider.server else recording(provider.recorder, edit, task.replay)
            with afresh(provider.provider, case.id), recorded:
                reply = provider.play(
                    case, variant.messages, variant.model, variant.params, begun, keep_turns, variant.instructions, edit
                )
        except ReplayRefused:
            return self._ask(replace(task, replay=None))
        except (CallFailed, BudgetSpent):
            raise
        except CielEvalError as error:
            if variant.old:  # the baseline's model may be retired, which says nothing about this run's
                raise CallFailed(str(error), "outage") from None
            raise RunAborted(str(error)) from None
        except Exception as error:  # a plugin's bug costs one case
            raise CallFailed(f"{type(error).__name__}: {error}", "case") from None
        if not (self.judge or self.embedding):
            return Answer(reply, Grade(False), asked_at=round(time(), 1))
        answer = self._errored(task.case, reply, "the run stopped before this answer was graded", "check")
        self._keep(task.key, replace(answer))  # grading takes time, and this reply is already paid for
        return answer

    def _grade_new(self, task: Task, answer: Answer) -> Answer:
        is_judged = self.judge or self.embedding
        if is_judged and task.replay and repeats(answer.reply, task.replay, self.runtime.secrets.mask):
            return replace(task.replay.answer, reply=answer.reply, preferences=())  # a judge costs money, and varies
        return with_hidden_outage(self._grade(task.case, answer))

    def _compare(self, task: Task, reply: Reply, old: Reply) -> Answer:
        """Have the judge choose between two replies. The answer that comes back holds only the preferences."""
        judge = GradingMeter(self.judge, None) if self.judge else None
        answer = Answer(Reply(), Grade(True), preferences=self.grader.compare(task.case, reply, old, judge))
        if all(one.outcome != "error" for one in answer.preferences):
            self._keep(task.key, answer)
        return answer

    def _grade(self, case: Case, given: Answer) -> Answer:
        meter = GradingMeter(self.judge, self.embedding)
        try:
            answer = grade_answer(
                self.grader, case, given, meter if self.judge else None, meter if self.embedding else None
            )
        except RunAborted as cause:
            self._abort(cause)
            answer = replace(given, grade=self.grader.ungraded(case), error=str(cause), error_kind="check")
        answer.judge_tokens, answer.judge_cost = meter.tokens, meter.cost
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


def grade_answer(
    grader: Grader, case: Case, given: Answer, judge: GradingMeter | None = None, embedder: GradingMeter | None = None
) -> Answer:
    """Grade a reply afresh. A check that cannot grade it makes the answer an error."""
    try:
        answer = Answer(given.reply, grader.grade(case, given.reply, judge, embedder))
    except CallFailed as failure:
        grade = failure.grade if isinstance(failure, IncompleteGrade) else grader.ungraded(case)
        answer = Answer(given.reply, grade, str(failure), "check")
        answer.check_raised = isinstance(failure, CheckRaised)
    answer.asked_at, answer.reused = given.asked_at, given.reused
    return answer


def _round_by_round(tasks: Sequence[Task]) -> list[int]:
    """Order the tasks so that every case has its first try before any has its second.

    No process of a target answers a case twice, so this starts one process a round, and not one a case.
    """
    tries, rounds = Counter[tuple[object, str]](), []
    for task in tasks:
        asked = task.variant and task.variant.role, task.case.id
        rounds.append(tries[asked])
        tries[asked] += 1
    return sorted(range(len(tasks)), key=rounds.__getitem__)


def plain_progress(write: Callable[[str], None]) -> Progress:
    """Report progress as a line now and then, so that a CI log shows life."""
    last = monotonic()

    def show(doing: str, done: int, total: int) -> None:
        nonlocal last
        if total and monotonic() - last >= _PROGRESS_EVERY_S:
            last = monotonic()
            write(f"{doing}: {done:,} of {total:,}")

    return show
