"""Step 4: the verdict, made safe to publish. `compare` and `merge` start here, from stored answers."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.checks import NO_TOOL_CALLS, Grader, is_offline, suggestions
from ciel_eval.core.answer import Grade, check_name
from ciel_eval.core.errors import UsageError
from ciel_eval.core.metrics import score_means
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public, redact_run
from ciel_eval.core.secrets import MASK
from ciel_eval.coverage.verdict import with_untested
from ciel_eval.gate.pairing import Pairing, pair_up
from ciel_eval.pipeline.decide.shared_model import shared_models
from ciel_eval.pipeline.flow import AnyGate, flow_of
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.load import check_policy, policy_for
from ciel_eval.pipeline.plan.baseline import pair_with, require_comparable
from ciel_eval.pipeline.plan.regrade import apply_regrades, checks_named, find_regrades
from ciel_eval.pipeline.plan.shards import join_shards
from ciel_eval.report.wording import put_into_words
from ciel_eval.runner.runner import grade_answer


def decide(job: Job, run: Run, pairing: Pairing, gate: AnyGate) -> None:
    run.concerns += shared_models(job, run)
    run.verdict = with_untested(gate.verdict(job.review), run.coverage)
    if job.balances and not run.baseline:  # nothing was compared, so the loss so far stands
        run.verdict = replace(run.verdict, balances=job.balances)
    flow_of(job.mode).quote_baseline(run, pairing)


def make_publishable(job: Job, run: Run) -> Run:
    """Hide secrets, and only then word the verdict, so that its sentences quote nothing that was hidden."""
    hide_secrets(job, run)
    put_into_words(run)
    return run


def hide_secrets(job: Job, run: Run) -> None:
    flow_of(job.mode).mask(run, job)
    if job.settings.redact or run.redacted:
        redact_run(run)


def drop_stale_records(run: Run) -> bool:
    """Forget the answers carried from earlier runs once a case broke, was fixed or drifted. Returns whether it did.

    A red team's are kept: a violation that main has shown stays known.
    """
    comparison = run.verdict.comparison if run.verdict else None
    has_changed = comparison and (comparison.broken or comparison.fixed or comparison.drifted)
    if not (run.mode == "eval" and has_changed and any(result.earlier for result in run.results)):
        return False
    for result in run.results:
        result.earlier = []
    return True


def require_tool_reports(run: Run, baseline: Run | None) -> None:
    """Turn an answer into an error if a check reads tool calls that it did not report. A shard leaves it to `merge`.

    Some targets leave the calls out when there are none, so one answer's silence counts only if main was never silent.
    """
    checked = [result for result in run.results if result.tool_checks]
    if run.shard or not checked or (_reports_tools(run) and not (baseline and _reports_even_none(baseline))):
        return
    stopped_reporting = baseline is not None and _reports_tools(baseline)
    for result in checked:
        for answer in (*result.answers, *result.again):
            if answer.error is None and not (answer.reply.reports_tools or answer.reply.tool_calls):
                failed = set(map(check_name, answer.failed_checks))
                # The error must not excuse an answer that fails anyway, or a change that hides its calls.
                answer.check_raised = stopped_reporting or not failed.issubset(result.tool_checks)
                answer.error, answer.error_kind = f"{result.tool_checks[0]}: {NO_TOOL_CALLS}", "check"
                label = answer.grade.label and (answer.grade.label[0], None)
                answer.grade = Grade(False, dict.fromkeys(answer.grade.scores, 0.0), label=label)


def _reports_tools(run: Run) -> bool:
    replies = (answer.reply for result in run.results for answer in result.answers)
    return any(reply.reports_tools or reply.tool_calls for reply in replies)


def _reports_even_none(run: Run) -> bool:
    replies = [result.answer.reply for result in run.results if result.answer.has_reply]
    return all(reply.reports_tools for reply in replies) and not all(reply.tool_calls for reply in replies)


def compare(job: Job, head: Run, source: str) -> Run:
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


def merge(job: Job, named_shards: Sequence[tuple[str, Run]]) -> Run:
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
    flow = flow_of(job.mode)
    job = replace(job, settings=flow.own_settings(job.settings, job.runtime.env))
    head.policy = policy_for(job, head.policy)
    if not head.aborted:
        scores = score_means([result.answer for result in head.results])
        check_policy(head.policy, scores, (result.case for result in head.results))
        if baseline:
            require_comparable(job, head, baseline, pairing)
    head.reproduce = job.reproduce or head.reproduce
    decide(job, head, pairing, flow.gate(head, baseline, pairing))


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
