"""Evaluates a commit as the baseline, and holds its tree open for more questions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from ciel_eval.config import Settings
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UnfitBaseline, UsageError
from ciel_eval.core.run import Run
from ciel_eval.core.text import count
from ciel_eval.gate.pairing import match_cases
from ciel_eval.github.git import merge_base
from ciel_eval.pipeline.ask.connect import check_connections
from ciel_eval.pipeline.ask.discover import list_tests
from ciel_eval.pipeline.base_commit.answers import Ask, BaseAnswers, BaseCommitFailed
from ciel_eval.pipeline.base_commit.checkout import Checkout, copy_of
from ciel_eval.pipeline.base_commit.set_up import set_up_base
from ciel_eval.pipeline.base_commit.sharing import Sharing
from ciel_eval.pipeline.base_commit.tree import (
    NewSuite,
    Tree,
    graded_as_base,
    job_at,
    require_own_project,
    require_own_target,
    with_todays_packages,
)
from ciel_eval.pipeline.job import BaseCommit, Baseline, Job
from ciel_eval.pipeline.load import load
from ciel_eval.pipeline.load.roles import main_role
from ciel_eval.pipeline.load.selection import select
from ciel_eval.pipeline.load.set_up import SetUpFailed, set_up
from ciel_eval.pipeline.load.suite import Suite, load_own_cases
from ciel_eval.pipeline.plan.shards import shard_of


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
    has_tests = today.setup.can.find_cases
    with ExitStack() as stack, ExitStack() as restoring:
        with _blaming(commit):
            tree = _ready(stack.enter_context(copy_of(commit.sha)), job, today)
            if tree.built_elsewhere:
                restoring.callback(set_up, job)
            sharing = Sharing(job, tree)
            base, own = _with_cases(tree.job, cases)
            base, suite = load(replace(base, settings=replace(base.settings, only=(), skip=(), last_failed=False)))
            if suite.setup.can.find_cases != has_tests:
                raise UnfitBaseline("one side runs a test command and the other a dataset, so they share no case")
            wanted = [] if has_tests else _picked(suite.results, job, today)
        answers = BaseAnswers(job, base, suite, tree.checkout, sharing, ask)
        if (has_tests or any(result.case.id not in answers.kept for result in wanted)) and not job.settings.dry_run:
            check_connections(loaded, today)  # before the baseline is paid for
        with _blaming(commit):
            run = (
                answers.of_tests(partial(list_tests, loaded, today, is_required=True))
                if has_tests
                else answers.of_cases(wanted)
            )
        _refuse_errors(run, own, commit.source)
        restoring.close()  # what the commit built elsewhere is today's again, so it can be asked no more
        size = _number_of_tests(run, tree.job.settings, job.settings) if has_tests else _number_of_cases(own, tree.job)
        run = replace(run, shard=None, total_cases=None)
        variant = None if tree.built_elsewhere else replace(suite.variant, old=True)
        concerns = partial(sharing.concerns, suite, run)
        baseline = Baseline(run, commit.source, variant, size or len(suite.results), run.spend, concerns)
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
    """Add today's new cases to the commit's own, and take today's wording of those that were only reworded.

    Keeping its own lets the gate see a dropped case, a new reference or a lost `critical`, as with any baseline.
    """
    before, now = ([CaseResult(case, [], fingerprint=case.fingerprint()) for case in side] for side in (own, todays))
    matched, removed = match_cases(now, before, has_text=True)
    cases = []
    for new in todays:
        old = matched[new.id].case if new.id in matched else None
        asks_the_same = old and (old.inputs_digest(), old.variables) == (new.inputs_digest(), new.variables)
        if old and (asks_the_same or not old.expectations().items() <= new.expectations().items()):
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


def _number_of_cases(own: Sequence[Case], base: Job) -> int:
    """Count the cases that the commit would run by itself."""
    with suppress(UsageError):  # a flag may name a case that is new
        return len(select(own, replace(base.settings, last_failed=False)).pick(own))
    return len(own)


def _number_of_tests(run: Run, own: Settings, todays: Settings) -> int:
    """Count the tests that the commit would run by itself, from its run under today's selection."""
    picked = run.shard.total_cases if run.shard else len(run.results)
    return picked if (own.only, own.skip) == (todays.only, todays.skip) else run.total_cases or picked


def _refuse_errors(run: Run, own: Sequence[Case], source: str) -> None:
    """Refuse a baseline with too many errors to show a break. Cases that are newer than the commit may error."""
    own_ids = {name for case in own for name in (case.id, case.inputs_digest())}
    known = [one for one in run.results if own_ids & {one.case.id, one.case.inputs_digest()}] or run.results
    errors = [result.answer.error for result in known if result.answer.error and not result.answer.is_skipped]
    if len(errors) > run.policy.max_errors * len(known):
        raise BaseCommitFailed(f"{source} cannot be the baseline: {count(len(errors), 'case')} errored ({errors[0]})")
