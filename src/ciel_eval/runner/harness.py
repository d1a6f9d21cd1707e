"""Answers tasks by running a test command. One process answers many tests, and none of them twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from time import time

from ciel_eval.capture.recorder import Recorder, Recording, ReplayRefused
from ciel_eval.capture.replies import read_reply, with_requests
from ciel_eval.core.answer import SKIPPED, Answer, Finding, Grade
from ciel_eval.core.errors import NO_KEY, CallFailed, CielEvalError, RunAborted
from ciel_eval.core.provider import Reply
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.scrub import Mask, mask_answer
from ciel_eval.core.text import one_line
from ciel_eval.providers.harness import Harness
from ciel_eval.providers.harness.framework import Outcome, Unfinished
from ciel_eval.providers.target_errors import retry_for
from ciel_eval.runner.budget import Budget, BudgetSpent
from ciel_eval.runner.capturing import with_hidden_outage, with_replayed
from ciel_eval.runner.runner import Runner, Task
from ciel_eval.runner.tying import tie
from ciel_eval.runner.variant import Role, Variant
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.tagging import BLANK, tag_of

LONGEST_RUN_S = 3600.0  # unless --timeout is set
_REASON_LENGTH = 600
# A failure that an exception caused, or in Go an error that the test passed on. An assertion may quote any words.
_RAISED = re.compile(r"(?![\w.]*Assert|Error: expect)[\w.]*(?:Error|Exception)\b|\S+\.go:\d+: (?!.*\b(?:want|expect))")
_STATUS = re.compile(r"\w*Error: ([45]\d\d) ")  # as the vendors' JavaScript SDKs word it


@dataclass(kw_only=True)
class HarnessRunner(Runner):
    budget: Budget
    timeout: float  # of one run of the command
    is_budgeted: bool = False  # by --max-cost
    _known: defaultdict[Role, dict[str, Outcome]] = field(default_factory=lambda: defaultdict(dict))
    _first: dict[str, Answer] = field(default_factory=dict)  # from the run that found the tests, until asked for
    _tagged: set[str] = field(default_factory=set)  # the tests whose requests come under their own tag
    _failed: dict[str, Answer] = field(default_factory=dict)  # in the first run, among all the others
    _untied: set[tuple[str, ...]] = field(default_factory=set)  # the requests of that run that may be any test's
    _need_the_rest: set[str] = field(default_factory=set)  # the tests that can be run only with all the others

    def find_tests(
        self, variant: Variant, expected: Sequence[Task], untied: Sequence[ModelRequest], *, by_listing: bool
    ) -> tuple[list[Outcome], list[ModelRequest]]:
        """Return the tests, and the requests that belong to none. Unless they could be listed, they have been run.

        `expected` and `untied` bring what may be replayed. Raises UsageError for a command that cannot be used.
        """
        harness = self._connected(variant)[0]
        try:
            if by_listing and harness.framework.can_list:
                tests = harness.run([], self.timeout, self._going_on("Listing the tests", 0, 0))
                self._known[variant.role] = {self._id(test): test for test in tests}
                return tests, []
            self._admit(1)
            tasks, go_on = {task.case.id: task for task in expected}, self._going_on("Running the tests", 0, 0)
            self._first, loose = self._run_once(variant, tasks, None, go_on, untied)
            self._untied = {request.pieces for request in loose}
            self._failed = {name: answer for name, answer in self._first.items() if not answer.passed}
            self._admit(len(self._first) - 1)
        except (RunAborted, Unfinished) as error:
            self.stop(error)
            return [], []
        return list(self._known[variant.role].values()), loose

    def stop(self, error: CielEvalError) -> None:
        self._abort(error if isinstance(error, RunAborted) else RunAborted(str(error)))

    def run(self, tasks: Sequence[Task], doing: str) -> list[Answer]:
        answers = {at: self._first.pop(task.case.id) for at, task in enumerate(tasks) if task.case.id in self._first}
        self._first.clear()
        for batch in self._batches({at: task for at, task in enumerate(tasks) if at not in answers}):
            if self._stopped() or self.aborted:
                break
            by_id = {tasks[at].case.id: tasks[at] for at in batch}
            found = self._answer(by_id, self._going_on(doing, len(answers), len(tasks)))
            answers |= {at: found[tasks[at].case.id] for at in batch if tasks[at].case.id in found}
        if self.show:
            for at, answer in answers.items():
                self.show(tasks[at], answer)
        return [answers.get(at) or self._skipped(task.case) for at, task in enumerate(tasks)]

    def outcome_of(self, variant: Variant, case_id: str) -> Outcome | None:
        """Give the test's latest outcome."""
        return self._known[variant.role].get(case_id)

    def _connected(self, variant: Variant) -> tuple[Harness, Recorder | None]:
        connection = self.connect(variant)
        assert isinstance(connection.provider, Harness)
        return connection.provider, connection.recorder

    def _batches(self, tasks: Mapping[int, Task]) -> list[list[int]]:
        """Group the tasks into as few runs as the repeats of one test need."""
        batches, tries = defaultdict[object, list[int]](list), Counter[object]()
        for at, task in tasks.items():
            assert task.variant
            # Where a test's requests cannot be told from another's as they come, editing them takes a run of its own.
            alone = task.variant.edit and task.case.id not in self._tagged and task.case.id
            kind = task.variant.role, task.variant.old, bool(task.replay), alone
            tries[kind, task.case.id] += 1
            batches[kind, tries[kind, task.case.id]].append(at)
        return list(batches.values())

    def _answer(self, tasks: Mapping[str, Task], go_on: Callable[[], bool]) -> dict[str, Answer]:
        """Run these tests. Gives no answers if the whole run has to stop."""
        variant = next(iter(tasks.values())).variant
        assert variant
        why = "the command did not run this test"
        try:
            self._admit(len(tasks))
            wanted = None if self._need_the_rest.intersection(tasks) else self._selection(variant, tasks)
            answers = self._run_once(variant, tasks, wanted, go_on)[0]
            pairs = zip(tasks.values(), wanted, strict=True) if wanted else ()
            if unfit := [task.case.id for task, test in pairs if self._is_unfit(task, test, answers.get(task.case.id))]:
                self._need_the_rest.update(unfit)
                answers = self._run_once(variant, tasks, None, go_on)[0]
        except CielEvalError as error:
            if isinstance(error, BudgetSpent) or not variant.old:
                self.stop(error)
                return {}
            answers, why = {}, self.runtime.secrets.mask(str(error))  # it says nothing about this run's tests
        return {
            name: answers.get(name) or self._errored(task.case, Reply(), why, "outage") for name, task in tasks.items()
        }

    def _is_unfit(self, task: Task, before: Outcome, alone: Answer | None) -> bool:
        """Tell whether running the test without the rest says nothing about it.

        The runner may have failed to pick it out. Or it passes for a reason other than the model's noise, as when state
        leaks from one test to the next: it now asks the model something else, or gets the replies that it failed on.
        """
        if alone is None or alone.is_skipped:
            return alone is None or before.status != "skipped"
        is_plain = task.variant and not (task.variant.old or task.replay)
        if not (is_plain and alone.passed and (failed := self._failed.get(task.case.id))):
            return False
        asks_the_same = _first_asked(alone) == _first_asked(failed) or _first_asked(alone) in self._untied
        return not asks_the_same or bool((replies := _replies(alone)) and replies == _replies(failed))

    def _selection(self, variant: Variant, tasks: Mapping[str, Task]) -> list[Outcome] | None:
        """Find the tests as a run has reported them. A base commit that has not run yet goes by today's."""
        framework = type(self._connected(variant)[0].framework)
        known = {name: test for tests in self._known.values() for name, test in tests.items() if test.by is framework}
        known |= self._known[variant.role]
        return [known[name] for name in tasks] if known.keys() >= tasks.keys() else None

    def _run_once(
        self,
        variant: Variant,
        tasks: Mapping[str, Task],
        wanted: Sequence[Outcome] | None,
        go_on: Callable[[], bool],
        untied: Sequence[ModelRequest] = (),
    ) -> tuple[dict[str, Answer], list[ModelRequest]]:
        """Return an answer for each test that ran, and the requests that belong to none."""
        harness, recorder = self._connected(variant)
        if self.is_budgeted and not recorder:
            raise BudgetSpent("the tests' model requests are not captured, so --max-cost cannot be kept")
        replays = {tag_of(name): task.replay.answer.reply.requests for name, task in tasks.items() if task.replay}
        replays[BLANK] = (*untied, *(request for requests in replays.values() for request in requests))
        edits = {tag_of(name): task.variant.edit for name, task in tasks.items() if task.variant and task.variant.edit}
        if len(tasks) == 1 and variant.edit:
            edits[BLANK] = variant.edit
        tries: dict[str, Recording] = {}
        try:
            with recorder.batch(replays, edits) if recorder else nullcontext(tries) as tries:
                tests = harness.run(wanted, self.timeout, go_on)
        finally:  # it is the cause, whatever became of the command
            if refusal := next((one.refusal for one in tries.values() if isinstance(one.refusal, RunAborted)), None):
                raise refusal
        # vitest and jest report the tests that were not wanted as skipped.
        self._known[variant.role] |= {self._id(test): test for test in tests if not wanted or self._id(test) in tasks}
        try:
            return self._answers(tests, tasks, tries)
        except ReplayRefused:
            return self._run_once(variant, {n: replace(task, replay=None) for n, task in tasks.items()}, wanted, go_on)

    def _answers(
        self, tests: Sequence[Outcome], tasks: Mapping[str, Task], tries: dict[str, Recording]
    ) -> tuple[dict[str, Answer], list[ModelRequest]]:
        if not any(one.requests for one in tries.values()):  # so what they cost is unknown
            self.budget.count_unseen()
        blank = tries.get(BLANK)
        tied, loose = tie(tests, blank.requests, blank.times) if blank else ({}, [])
        failure = _refusal_of(blank)
        answers, mask = {}, self.runtime.secrets.mask
        for test in tests:
            name, own = self._id(test), tries.pop(tag_of(test.id), None)
            task, requests = tasks.get(name), [*(own.requests if own else ()), *tied.get(test.id, ())]
            self._tagged.update([name] if own else [])
            reply = Reply(test.output or test.status, latency_ms=test.seconds and round(test.seconds * 1000, 1))
            reply = with_requests(reply, requests, are_all=not loose)
            spoiled = _refusal_of(own) or failure
            if task and task.variant and task.variant.edit and not any(one and one.edit for one in (own, blank)):
                spoiled = CallFailed("the test's requests were not seen, so they were not edited", "outage")
            answer = _errored(reply, spoiled) if spoiled else with_hidden_outage(_graded(test, reply, mask))
            answer.asked_at = round(time(), 1)
            if task and task.replay:
                with_replayed(answer, task.replay, is_pairwise=False)
            mask_answer(answer, mask)
            answers[name] = answer
        return answers, loose

    def _admit(self, calls: int) -> None:
        """Count each test that is run as a call. Its requests are priced as they pass the recorder."""
        for _ in range(calls):
            self.budget.admit("answers")
            self.budget.settle("answers")

    def _going_on(self, doing: str, done: int, total: int) -> Callable[[], bool]:
        def go_on() -> bool:
            self.progress(doing, done, total)
            return not self._stopped()

        return go_on

    def _id(self, test: Outcome) -> str:
        return self.runtime.secrets.mask(test.id)


def _first_asked(answer: Answer) -> tuple[str, ...]:
    """Return the body of the answer's first request for text, which no reply of a model has shaped."""
    return next((request.pieces for request in answer.reply.requests if request.generates), ())


def _replies(answer: Answer) -> list[object]:
    """Return what the model said to each request, less the ids that differ in every reply."""
    replies = (read_reply(request) for request in answer.reply.requests if request.generates)
    return [(one.text, [(call.name, call.arguments) for call in one.tool_calls]) for one in replies if one]


def _refusal_of(recording: Recording | None) -> CallFailed | None:
    """Say what the recorder did to these requests that spoils them as an answer. Raises ReplayRefused."""
    try:
        if recording:
            recording.attach(Reply())
    except ReplayRefused:
        raise
    except CallFailed as failure:
        return failure
    return None


def _graded(test: Outcome, reply: Reply, mask: Mask) -> Answer:
    """Take the runner's word. Raises RunAborted if the test shows that none can pass, as for a refused key."""

    def shown(text: str) -> str:
        return one_line(mask(text)[: 4 * _REASON_LENGTH], _REASON_LENGTH)

    if test.status == "passed":
        return Answer(reply, Grade(True))
    if test.status == "skipped":
        why = shown(f"the test was skipped: {test.message}".removesuffix(": "))
        return Answer(reply, Grade(False, findings=(Finding(SKIPPED, False, why),)), why, "outage")
    if test.status == "error" or (_RAISED.match(test.message) and not test.failed_checks):
        status = _STATUS.match(test.message)
        failure = CodeFailed(shown(test.message), test.message.splitlines()[:1], status and int(status[1]))
        retry_for(failure, has_answered=False)
        if test.status == "error" or failure.kind == "outage":
            return _errored(reply, failure)
    if reply.requests and reply.requests[-1].status == 401:
        raise RunAborted(f"{NO_KEY} (its model answered with HTTP 401); check the one in the environment")
    failed = test.failed_checks or {"test": test.message}
    return Answer(reply, Grade(False, findings=tuple(Finding(name, False, shown(why)) for name, why in failed.items())))


def _errored(reply: Reply, failure: CallFailed) -> Answer:
    return Answer(reply, Grade(False), str(failure), failure.kind, rate_limited=failure.rate_limited)
