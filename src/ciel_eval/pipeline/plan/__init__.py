"""Step 2: works out the whole of a run's first round without making a call."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import time

from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run, Spend
from ciel_eval.core.scrub import Public
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.naming import suite_name
from ciel_eval.pipeline.plan.baseline import can_resend, pair_with, require_answers_to_judge, require_comparable
from ciel_eval.pipeline.plan.regrade import Regrade, find_regrades
from ciel_eval.pipeline.plan.reuse import Reuse, ReuseRules, reuse_warnings
from ciel_eval.pipeline.plan.shards import cut_shard
from ciel_eval.runner.runner import Task
from ciel_eval.runner.variant import Variant


@dataclass(frozen=True)
class Plan:
    job: Job
    suite: Suite
    run: Run  # asking fills in its answers
    baseline: Run | None
    pairing: Pairing
    regrades: list[Regrade] = field(default_factory=list)
    same_results: frozenset[str] = frozenset()  # the cases for which the MCP server was seen to return what it did

    @cached_property
    def rules(self) -> ReuseRules:
        regraded = {regrade.pair.id for regrade in self.regrades}
        return ReuseRules(self.job, self.suite, self.baseline, regraded, self.same_results)

    @cached_property
    def asks(self) -> bool:
        """Whether any case needs a fresh answer. If none does, the provider is not connected, and needs no key."""
        return any(self._reuse(result).fresh for result in self.run.results)

    @property
    def can_ask_again(self) -> bool:
        """Whether another try of a case could come out differently, by its answer or by its judge."""
        can = self.run.setup.can
        return self.asks and ((can.ask_again and can.vary) or self.suite.judge is not None)

    @property
    def old_variant(self) -> Variant | None:
        """What answers for the baseline in this run, if anything can: its own tree, or else its stored request."""
        if not (self.job.baseline and self.baseline):
            return None
        if live := self.job.baseline.variant:
            return live if live.role.traits.can.ask_again else None
        if not can_resend(self.run, self.baseline):
            return None
        old = self.baseline.setup
        return self.suite.variant.edited(flow_of(self.job.mode).old_prompt(self.job, old), old)

    def key(self, *parts: object) -> str:
        """Name a task that depends on the baseline, so that a run resumed against another one does not take it."""
        return "/".join(map(str, (self.baseline.id if self.baseline else "", *parts)))

    def regrade_tasks(self) -> list[Task]:
        return [
            Task(self.key("before", index, regrade.pair.id), regrade.pair.now.case, given=answer)
            for regrade in self.regrades
            for index, answer in enumerate(regrade.gradable)
        ]

    def fresh_tasks(self, result: CaseResult, start: int, count: int) -> list[Task]:
        case = result.case
        return [Task(f"{index}/{case.id}", case, self.suite.variant) for index in range(start, start + count)]

    def first_tasks(self, result: CaseResult) -> list[Task]:
        """Put what the baseline already answers into the result, and return what is left to do for it."""
        reuse = self._reuse(result)
        result.earlier = list(reuse.carried)
        reused = [replace(one, reply=replace(one.reply), reused=True, preferences=()) for one in reuse.reused]
        tasks = self.fresh_tasks(result, len(reused), reuse.fresh)
        for task, replay in zip(tasks, reuse.replays, strict=False):
            task.replay = replay
        if reuse.is_graded:
            result.answers = reused
            return tasks
        return [Task(f"{index}/{result.case.id}", result.case, given=one) for index, one in enumerate(reused)] + tasks

    def probe_tasks(self, result: CaseResult) -> list[Task]:
        """Replay the rest of the record where first answers that only repeat the baseline's could hide a fault.

        A reply that fails a check anyway cannot show that the code now breaks one that passes it.
        """
        if not all(answer.reused and answer.reply.requests for answer in result.answers):
            return []
        failing = set.intersection(*(_failures(answer) for answer in result.answers))
        return [
            Task(self.key("probe", index, result.case.id), result.case, self.suite.variant, replay=replay)
            for index, replay in enumerate(self._reuse(result).replays)
            if replay and index >= len(result.answers) and (result.case.critical or failing - _failures(replay.answer))
            if all(request.match for request in replay.answer.reply.requests if request.status == 200)
        ]

    def replayed_answers(self) -> list[Answer]:
        """List the baseline's answers whose requests may be replayed."""
        answers = [replay.answer for result in self.run.results for replay in self._reuse(result).replays if replay]
        return answers + [Answer(Reply(requests=self.rules.untied), Grade(False))] * bool(self.rules.untied)

    def cases_to_grade(self) -> list[CaseResult]:
        """List the cases for which a stored answer is to be graded."""
        stored = [result for result in self.run.results if not self._reuse(result).is_graded]
        return stored + [regrade.pair.now for regrade in self.regrades]

    def _reuse(self, result: CaseResult) -> Reuse:
        return self.rules.for_case(result, self._pairs.get(result.case.id))

    @cached_property
    def _pairs(self) -> dict[str, Pair]:
        return {pair.id: pair for pair in self.pairing.matched}


def _failures(answer: Answer) -> set[str]:
    """Name the checks that an answer failed, and an empty name if it failed at all."""
    return set() if answer.passed else {"", *answer.failed_checks}


def make_plan(job: Job, suite: Suite) -> Plan:
    run = new_run(job)
    run.results, run.setup, run.policy = suite.results, suite.setup, suite.policy
    run.warnings += [*suite.warnings, *map(Public, reuse_warnings(job, suite))]
    if len(run.results) < suite.total_cases:
        run.total_cases, run.only, run.skip = suite.total_cases, suite.selection.only, suite.selection.skip
    baseline, pairing, regrades = None, Pairing(added=list(run.results)), []
    if job.baseline:
        baseline, pairing = pair_with(job, run, job.baseline.run)
        require_answers_to_judge(job, run, baseline)
        if not baseline.redacted:
            flow = flow_of(job.mode)
            pairing = pairing.with_pairs(flow.reread(pair, suite.grader) for pair in pairing.matched)
        regrades = find_regrades(run, baseline, pairing, suite.grader)
        if not (job.settings.shard and job.baseline.variant):  # a commit was asked for this shard's cases alone
            require_comparable(job, run, baseline, pairing, {regrade.pair.id for regrade in regrades})
    if job.settings.shard:
        pairing = cut_shard(run, pairing, *job.settings.shard, suite.digest())
        ours = {result.case.id for result in run.results}
        regrades = [regrade for regrade in regrades if regrade.pair.id in ours]
    return Plan(job, suite, run, baseline, pairing, regrades)


def new_run(job: Job) -> Run:
    """Make a run with no cases yet."""
    baseline = job.baseline
    ref = baseline.ref if baseline else None
    return Run(
        id=os.urandom(8).hex(),
        suite=suite_name(job.settings, job.runtime.env),
        results=[],
        mode=job.mode,
        origin=job.origin,
        version_label=job.settings.version_label,
        started_at=time(),
        spend=replace(baseline.spend) if baseline else Spend(),
        baseline=replace(ref, balances=job.balances) if ref and job.balances is not None else ref,
        no_baseline=job.no_baseline,
        warnings=list(map(Public, job.settings.warnings)),
        reproduce=job.reproduce,
    )
