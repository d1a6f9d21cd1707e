"""Decides on answers that are stored already, for `compare` and `merge`. No call is made."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.checks import Grader, is_offline, suggestions
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import score_means
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public
from ciel_eval.core.secrets import MASK
from ciel_eval.gate.pairing import Pairing, pair_up
from ciel_eval.pipeline.ask.tool_reports import require_tool_reports
from ciel_eval.pipeline.decide import decide, make_publishable
from ciel_eval.pipeline.decide.records import drop_stale_records
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.load.policy import check_policy, own_settings, policy_for
from ciel_eval.pipeline.plan.baseline import pair_with, require_comparable
from ciel_eval.pipeline.plan.regrade import apply_regrades, checks_named, find_regrades
from ciel_eval.pipeline.plan.shards import join_shards
from ciel_eval.runner.runner import grade_answer


def compare_runs(job: Job, head: Run, source: str) -> Run:
    """Decide on `head` against the job's baseline, by the policy stored in `head` unless the job sets another."""
    if head.shard:
        raise UsageError(f"{source}: this is one shard; join the shards with 'ciel-eval merge'")
    if not (head.results or head.aborted):
        raise UsageError(f"{source}: it holds no cases; run the suite again")
    job = replace(job, mode=head.mode)
    head.suite = job.settings.name or head.suite or "default"
    same_baseline = job.baseline and head.baseline and job.baseline.run.id == head.baseline.run_id
    stored = head.verdict.comparison if same_baseline and head.verdict else None
    baseline, pairing = _adopt_baseline(job, head, job.baseline) if job.baseline else (None, pair_up(head, None))
    _decide_stored(job, head, baseline, pairing)
    # Finding the causes takes calls, which `compare` does not make, so the stored ones are kept.
    if stored and head.verdict and (found := head.verdict.comparison) and found.broken == stored.broken:
        explained = replace(found, causes=stored.causes, explanation=stored.explanation)
        head.verdict = replace(head.verdict, comparison=explained)
    return make_publishable(job, head)


def merge_shards(job: Job, named_shards: Sequence[tuple[str, Run]]) -> Run:
    """Join shards and decide on the whole. They bring their baseline; the job's is for shards that had none."""
    whole, baseline = join_shards(named_shards)
    job = replace(job, mode=whole.mode)
    if job.baseline and not (baseline and baseline.id == job.baseline.run.id):
        baseline, pairing = _adopt_baseline(job, whole, job.baseline)
    else:
        pairing = pair_up(whole, baseline)
    require_tool_reports(whole, baseline)
    whole.warnings += map(Public, suggestions(whole))
    _decide_stored(job, whole, baseline, pairing)
    drop_stale_records(whole)
    return make_publishable(job, whole)


def _decide_stored(job: Job, head: Run, baseline: Run | None, pairing: Pairing) -> None:
    job = replace(job, settings=own_settings(job.mode, job.settings, job.runtime.env))
    head.policy = policy_for(job, head.policy)
    if not head.aborted:
        scores = score_means([result.answer for result in head.results])
        check_policy(head.policy, scores, (result.case for result in head.results))
        if baseline:
            require_comparable(job, head, baseline, pairing)
    head.reproduce = job.reproduce or head.reproduce
    decide(job, head, pairing, flow_of(job.mode).gate(head, baseline, pairing, can_ask=False))


def _adopt_baseline(job: Job, head: Run, given: Baseline) -> tuple[Run, Pairing]:
    afterwards = not head.baseline or head.baseline.run_id != given.run.id or head.baseline.afterwards
    for result in head.results if afterwards else ():
        result.forget_comparison()
    head.baseline, head.no_baseline = replace(given.ref, afterwards=afterwards), None
    head.concerns, head.coverage = ([], None) if afterwards else (head.concerns, head.coverage)
    baseline, pairing = pair_with(job, head, given.run)
    return baseline, _regraded_offline(job, head, baseline, pairing)


def _regraded_offline(job: Job, head: Run, baseline: Run, pairing: Pairing) -> Pairing:
    """Grade the baseline again without a call.

    A results file names the checks, so only those that run no code and call no model are used, and none whose text was
    masked.
    """
    grading = head.setup.grading
    if head.redacted or grading.third_party or MASK in repr((grading.checks, grading.extract)):
        return pairing
    pairs = [
        pair
        for pair in pairing.edited
        if pair.now.grading and not pair.now.case_masked and all(map(is_offline, checks_named(pair.now, head)))
    ]
    if not pairs:
        return pairing
    grader = Grader(
        grading,
        [pair.now.case for pair in pairs],
        job.runtime,
        as_ciel_eval=not head.setup.can.vary,
        allow_unchecked=True,
    )
    regrades = find_regrades(head, baseline, Pairing(edited=pairs), grader)
    graded = (grade_answer(grader, one.pair.now.case, answer) for one in regrades for answer in one.gradable)
    return apply_regrades(pairing, regrades, graded, grader)
