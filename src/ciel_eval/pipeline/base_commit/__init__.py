"""Evaluates a commit as the baseline, keeps its answers for next time, and holds its tree open for more questions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from time import time

from ciel_eval.config import Settings
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CielEvalError, RunAborted, UnfitBaseline, UsageError
from ciel_eval.core.metrics import format_value, total
from ciel_eval.core.run import Run, Spend
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.gate.pairing import match_cases
from ciel_eval.github.git import merge_base
from ciel_eval.pipeline.ask.connect import check_connections
from ciel_eval.pipeline.base_commit.checkout import Checkout, copy_of
from ciel_eval.pipeline.base_commit.set_up import set_up_base
from ciel_eval.pipeline.base_commit.tree import (
    NewSuite,
    Tree,
    graded_as_base,
    job_at,
    require_own_project,
    require_own_target,
    shared_with_today,
    surroundings_digest,
    with_todays_packages,
)
from ciel_eval.pipeline.decide import hide_secrets
from ciel_eval.pipeline.flow import load
from ciel_eval.pipeline.job import BaseCommit, Baseline, Job
from ciel_eval.pipeline.load import Suite, load_own_cases, main_role
from ciel_eval.pipeline.load.selection import select
from ciel_eval.pipeline.load.set_up import SetUpFailed, set_up
from ciel_eval.pipeline.naming import cache_folder
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.pipeline.plan.reuse import MAX_REUSE_AGE_S
from ciel_eval.pipeline.plan.shards import shard_of
from ciel_eval.runner.budget import BudgetSpent
from ciel_eval.store.writing import write_results

__all__ = ["NewSuite", "base_commit", "with_base_commit"]

Ask = Callable[[Plan], RunAborted | None]  # gives each of the plan's cases its answers, and returns what stopped it


class BaseCommitFailed(UnfitBaseline):
    """The base commit was asked, and gave too few answers to compare with."""

    exit_code = 3


def base_commit(ref: str) -> BaseCommit:
    """Find the commit at which this branch left `ref`."""
    sha = merge_base(ref)
    return BaseCommit(sha, f"git:{ref} ({sha[:7]})")


@contextmanager
def with_base_commit(job: Job, ask: Ask) -> Iterator[Job]:
    """Yield the job with its base commit, if it names one, evaluated as its baseline.

    The commit can be asked again until the block ends. Raises UnfitBaseline if it cannot be evaluated, and NewSuite
    if it lacks the config file or the dataset.
    """
    if not (commit := job.base_commit):
        yield job
        return
    cases = load_own_cases(job, main_role(job))[0] if job.settings.dataset or job.cases else None
    loaded, today = load(replace(job, cases=cases))
    with ExitStack() as stack, ExitStack() as restoring:
        with _blaming(commit):
            tree = _ready(stack.enter_context(copy_of(commit.sha)), job, today)
            if tree.built_elsewhere:
                restoring.callback(set_up, job)
            base, own = _with_cases(tree.job, cases)
            base_cases = _suite_size(own, base)
            base, suite = load(replace(base, settings=replace(base.settings, only=(), skip=(), last_failed=False)))
            if suite.setup.can.find_cases != today.setup.can.find_cases:
                raise UnfitBaseline("one side runs a test command and the other a dataset, so they share no case")
            wanted = [] if suite.setup.can.find_cases else _picked(suite.results, job, today)
            concerns = tuple(shared_with_today(tree, base, suite, job))
        checkout = tree.checkout
        file = checkout.working_tree / cache_folder(job.runtime.env) / _cache_name(base, job, suite, checkout)
        kept = _read_kept(file, suite)
        plan = make_plan(base, replace(suite, results=[result for result in wanted if result.case.id not in kept]))
        if (plan.run.results or suite.setup.can.find_cases) and not job.settings.dry_run:
            check_connections(loaded, today)  # before the baseline is paid for
        with _blaming(commit):
            if suite.setup.can.find_cases:
                run, base_cases = _tested(plan, tree.job.settings, loaded, today, ask, file)
            else:
                run = _answered(plan, ask, kept, wanted, file, commit.source)
        _refuse_errors(run, own, commit.source)
        restoring.close()  # what the commit built elsewhere is today's again, so it can be asked no more
        variant = None if tree.built_elsewhere else replace(suite.variant, old=True)
        baseline = Baseline(run, commit.source, variant, base_cases or len(suite.results), run.spend, concerns)
        yield replace(job, baseline=baseline, graded_as=graded_as_base(job, base))


def _ready(checkout: Checkout, job: Job, today: Suite) -> Tree:
    base = job_at(checkout, job)
    require_own_target(base, checkout, today)
    has_set_up = base.settings.setup and not job.settings.dry_run
    tree = set_up_base(checkout, job, base) if has_set_up else with_todays_packages(base, checkout)
    require_own_project(tree)
    return tree


@contextmanager
def _blaming(commit: BaseCommit) -> Iterator[None]:
    try:
        yield
    except BaseCommitFailed:
        raise
    except SetUpFailed as error:
        raise BaseCommitFailed(f"{commit.source} cannot be the baseline: {error}") from None
    except UsageError as error:
        kind = NewSuite if isinstance(error, NewSuite) else UnfitBaseline
        unfit = kind(f"{commit.source} cannot be the baseline: {error}")
        unfit.may_quote = error.may_quote
        raise unfit from None


def _with_cases(base: Job, todays: Sequence[Case] | None) -> tuple[Job, Sequence[Case]]:
    """Give the job the cases that it is to answer, and return the commit's own too. Built-in probes are neither."""
    if not base.settings.dataset:
        return base, ()
    role = main_role(base)
    own = load_own_cases(base, role)[0]
    if todays is None or not role.traits.can.ask_again:  # a recording answers only its own cases
        return replace(base, cases=own), own
    return replace(base, cases=_with_todays(own, todays, redact=base.settings.redact)), own


def _with_todays(own: Sequence[Case], todays: Sequence[Case], *, redact: bool) -> list[Case]:
    """Add today's new cases to the commit's own, and take today's wording of those that ask something else now.

    Keeping its own lets the gate see a dropped case, a new reference or a lost `critical`, as with any baseline.
    """
    before, now = ([CaseResult(case, [], fingerprint=case.fingerprint()) for case in side] for side in (own, todays))
    matched, removed = match_cases(now, before, has_text=True)
    cases = []
    for new in todays:
        old = matched[new.id].case if new.id in matched else None
        if old and (old.inputs_digest(), old.variables) == (new.inputs_digest(), new.variables):
            cases.append(replace(old, id=new.id))
            continue
        # Today's checks may name files that the commit lacks. They grade its answer later, unless it is redacted.
        checks = old.checks if old else new.checks if redact else ()
        marks = old or new
        cases.append(replace(new, checks=checks, critical=marks.critical, known_failure=marks.known_failure))
    return cases + [result.case for result in removed]


def _picked(results: Sequence[CaseResult], job: Job, today: Suite) -> list[CaseResult]:
    """Keep the cases that today's selection and shard pick."""
    ids = {case.id for case in today.selection.pick([result.case for result in results])}
    ids |= {result.case.id for result in today.results}
    picked = [result for result in results if result.case.id in ids]
    if not picked:
        raise UnfitBaseline("it has none of these cases")
    if shard := job.settings.shard:
        return [result for result in picked if shard_of(result.case.id, shard[1]) == shard[0]]
    return picked


def _suite_size(own: Sequence[Case], base: Job) -> int:
    """Count the cases that the commit would run by itself."""
    with suppress(UsageError):  # a flag may name a case that is new
        return len(select(own, replace(base.settings, last_failed=False)).pick(own))
    return len(own)


def _cache_name(base: Job, job: Job, suite: Suite, checkout: Checkout) -> str:
    runs_code = suite.setup.can.run_user_code or suite.main.server
    surroundings = surroundings_digest(job, checkout) if runs_code else None
    settings, setup = base.settings, suite.setup
    name = digest(base.mode, setup.answering, setup.grading, settings.repeats, settings.redact, surroundings)
    return f"{checkout.commit}-{name}.json"


def _answered(
    plan: Plan, ask: Ask, kept: dict[str, CaseResult], wanted: Sequence[CaseResult], file: Path, source: str
) -> Run:
    """Ask the plan's cases and keep their answers, so that a stopped run or one more case pays for nothing twice."""
    base = plan.job
    stopped = ask(plan) if plan.run.results else None
    # Shards must agree on the id, and so must a run that is resumed.
    run = replace(plan.run, id=digest(base.origin.commit, base.mode), total_cases=None)
    hide_secrets(base, run)
    have = kept | {result.case.id: result for result in run.results}
    if run.results and not base.settings.dry_run:
        _keep(replace(run, results=list(have.values()), aborted=None, spend=Spend()), file, base)
        if stopped:
            raise _failure(stopped, base, f"{source}: {run.aborted}; its answers so far are kept")
        _say_cost(base, run.spend, source)
    return replace(run, results=[have[result.case.id] for result in wanted])


def _tested(plan: Plan, own: Settings, job: Job, today: Suite, ask: Ask, file: Path) -> tuple[Run, int]:
    """Run the commit's test command under today's selection and shard, unless that run was kept.

    Also returns how many tests the commit would run under its `own` settings.
    """
    from ciel_eval.pipeline.ask.discover import list_tests, with_tests

    assert job.base_commit
    now, source = job.settings, job.base_commit.source
    base = replace(plan.job, settings=replace(plan.job.settings, only=now.only, skip=now.skip, shard=now.shard))
    file = file.with_stem(f"{file.stem}-{digest(now.only, now.skip, now.shard, base.settings.critical)}")
    if not (run := _kept_tests(file)):
        plan = make_plan(base, plan.suite)
        if now.dry_run:
            plan = with_tests(plan, list_tests(job, today, is_required=True))
        if stopped := ask(plan):
            raise _failure(stopped, base, f"{source}: {plan.run.aborted}")
        run = replace(plan.run, id=digest(base.origin.commit, base.mode))
        hide_secrets(base, run)
        if not now.dry_run:
            _keep(replace(run, spend=Spend()), file, base)
            _say_cost(base, run.spend, source)
    picked = run.shard.total_cases if run.shard else len(run.results)
    size = picked if (own.only, own.skip) == (now.only, now.skip) else run.total_cases or picked
    return replace(run, shard=None, total_cases=None), size


def _kept_tests(file: Path) -> Run | None:
    from ciel_eval.store.reading import read_results

    with suppress(CielEvalError):
        run = read_results(file)
        answers = [answer for result in run.results for answer in result.answers]
        if run.started_at >= time() - MAX_REUSE_AGE_S and all(one.error is None or one.is_skipped for one in answers):
            return run
    return None


def _failure(stopped: RunAborted, base: Job, message: str) -> CielEvalError:
    is_ours = isinstance(stopped, BudgetSpent) or base.runtime.stop.is_set()
    return (RunAborted if is_ours else BaseCommitFailed)(message)


def _say_cost(base: Job, spend: Spend, source: str) -> None:
    calls = count(spend.calls + spend.judge_calls + spend.user_calls, "call")
    cost = format_value("cost", total([spend.cost, spend.judge_cost, spend.user_cost]))
    _say(base, f"Baseline {source}: {calls}, cost {cost}.")


def _read_kept(file: Path, suite: Suite) -> dict[str, CaseResult]:
    """Read the results that are recent, hold no error, and have the same case, request and checks."""
    from ciel_eval.store.reading import read_results

    try:
        results = read_results(file).results
    except CielEvalError:
        return {}
    current, oldest = set(map(_identity, suite.results)), time() - MAX_REUSE_AGE_S
    return {
        result.case.id: result
        for result in results
        if _identity(result) in current and all(a.error is None and a.asked_at >= oldest for a in result.answers)
    }


def _identity(result: CaseResult) -> tuple[str, ...]:
    return result.case.id, result.fingerprint, result.request, result.grading


def _keep(run: Run, file: Path, job: Job) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_results(run, file)
        for old in file.parent.glob("*.json"):
            if old.stat().st_mtime < time() - MAX_REUSE_AGE_S:
                old.unlink(missing_ok=True)
    except (OSError, CielEvalError) as error:
        _say(job, f"The baseline was not kept, so it will be paid for again: {error}")


def _refuse_errors(run: Run, own: Sequence[Case], source: str) -> None:
    """Refuse a baseline with too many errors to show a break. Cases that are newer than the commit may error."""
    own_ids = {name for case in own for name in (case.id, case.inputs_digest())}
    known = [one for one in run.results if own_ids & {one.case.id, one.case.inputs_digest()}] or run.results
    errors = [result.answer.error for result in known if result.answer.error and not result.answer.is_skipped]
    if len(errors) > run.policy.max_errors * len(known):
        raise BaseCommitFailed(f"{source} cannot be the baseline: {count(len(errors), 'case')} errored ({errors[0]})")


def _say(job: Job, line: str) -> None:
    if job.log:
        job.log(log_safe(one_line(job.runtime.secrets.mask(line), 1000)))
