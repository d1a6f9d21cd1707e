"""Verdicts on stored answers, with no model call: `compare` and `merge`."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Event

from ciel_eval.checks import Grader, is_offline, suggestions
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import score_means
from ciel_eval.core.run import Run
from ciel_eval.pipeline.baseline import align, regrades, require_comparable
from ciel_eval.pipeline.conclude import conclude, drop_stale_records, make_publishable
from ciel_eval.pipeline.flow import Flow, flow_of
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.policy import build_policy, check_policy
from ciel_eval.pipeline.shards import join_shards
from ciel_eval.runner.asking import Runner


def compare(job: Job, head: Run, source: str) -> Run:
    """`head` against the job's baseline. The gate's settings are those stored in `head`, unless the job sets them."""
    if head.shard:
        raise UsageError(f"{source}: this is one shard; join the shards with 'ciel-eval merge'")
    if not (head.results or head.aborted):
        raise UsageError(f"{source}: it holds no cases; run the suite again")
    head.suite = job.settings.name or head.suite or "default"
    return _decide(flow_of(head.mode), job, head, _adopt_baseline(job, head, job.baseline) if job.baseline else None)


def merge(job: Job, named_shards: Sequence[tuple[str, Run]]) -> Run:
    """One run from its shards. They bring their baseline with them; the job's is for shards that had none."""
    whole, baseline = join_shards(named_shards)
    if job.baseline and not (baseline and baseline.id == job.baseline.run.id):
        baseline = _adopt_baseline(job, whole, job.baseline)
    whole.warnings += suggestions(whole)
    flow = flow_of(whole.mode)
    _decide(flow, job, whole, baseline)
    drop_stale_records(flow, whole)
    return whole


def _decide(flow: Flow, job: Job, head: Run, baseline: Run | None) -> Run:
    job = flow.adapt(job)
    head.policy = build_policy(job.settings, replace(head.policy, floor=job.floor) if job.floor else head.policy)
    if not head.aborted:
        scores = score_means(result.answer for result in head.results)
        check_policy(head.policy, scores, (result.case for result in head.results))
    head.reproduce = job.reproduce or head.reproduce
    conclude(flow, head, baseline, flow.gate(head, baseline, can_ask=False), job.review)
    return make_publishable(flow, head, job)


def _adopt_baseline(job: Job, head: Run, given: Baseline) -> Run:
    if not (head.baseline and head.baseline.run_id == given.run.id):
        for result in head.results:  # that evidence was gathered against another baseline
            result.again, result.resent, result.before = [], [], None
    head.baseline, head.no_baseline = given.ref, None
    baseline = given.run
    align(baseline, head.results)
    _regrade(job, baseline, head)
    if job.require_baseline and not head.aborted:
        require_comparable(baseline, given.source, head.results, can_regrade=False)
    return baseline


def _regrade(job: Job, baseline: Run, head: Run) -> None:
    """Only by checks that run no code and call no model, since a results file names them."""
    grading = head.setup.grading
    stale = {result.case.id: result.grading for result in baseline.results}
    results = [
        result
        for result in head.results
        if stale.get(result.case.id, result.grading) != result.grading
        and all(map(is_offline, (*grading.checks, *result.case.checks)))
    ]
    if not results or head.redacted or grading.third_party:
        return
    grader = Grader(grading, [result.case for result in results], job.runtime, allow_unchecked=True)
    runner = Runner(replace(job.runtime, stop=Event()), job.runtime.stop, job.progress, grader)
    for regrade in regrades(baseline, results, grader):
        regrade.apply(iter([runner.grade(regrade.new.case, answer) for answer in regrade.gradable]), grader)
