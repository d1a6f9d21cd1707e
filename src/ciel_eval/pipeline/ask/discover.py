"""Finds the cases of `provider: tests`, which only the test command can name.

Until it has run, a plan expects the baseline's tests. It is then made again, for those that there are.
"""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.core.case import Case, Location
from ciel_eval.core.errors import RunAborted, UnfitBaseline, UsageError
from ciel_eval.core.text import count, one_line
from ciel_eval.gate.pairing import Pairing
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.selection import Selection
from ciel_eval.pipeline.load.suite import Suite, assemble, with_critical
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.providers.harness import Harness
from ciel_eval.providers.harness.demands import digest_demands
from ciel_eval.providers.harness.framework import Outcome
from ciel_eval.runner.harness import LONGEST_RUN_S, HarnessRunner
from ciel_eval.runner.runner import Runner
from ciel_eval.templates import Prompt

_FOUND = ("results", "setup", "warnings", "total_cases", "only", "skip", "shard")  # the fields of a Run that change


def find_tests(plan: Plan, runner: Runner) -> Plan:
    """Return the plan for the tests that there are. Unless only some may run, finding them also answers them."""
    assert isinstance(runner, HarnessRunner)
    settings = plan.job.settings
    is_limited = (
        settings.only or settings.skip or settings.last_failed or settings.shard or settings.max_calls is not None
    )
    expected = [task for result in plan.run.results for task in plan.first_tasks(result)[:1]]
    tests, untied = runner.find_tests(plan.suite.variant, expected, plan.rules.untied, by_listing=bool(is_limited))
    plan.run.requests = tuple(untied)
    if not tests:
        plan.run.results, plan.run.shard = [], None
        return replace(plan, baseline=None, pairing=Pairing())
    return with_tests(plan, tests)


def settle_tests(plan: Plan, runner: Runner) -> None:
    """Mark the tests that are known to fail, which only running them shows, and stop if most were skipped."""
    assert isinstance(runner, HarnessRunner)
    for result in plan.run.results:
        if (test := runner.outcome_of(plan.suite.variant, result.case.id)) and test.known_failure:
            result.case.known_failure = test.known_failure
    counted = [result.answer for result in plan.run.results if not result.case.known_failure]
    skipped = [answer for answer in counted if answer.is_skipped]
    if 2 * len(skipped) > len(counted) and not plan.run.shard:
        cure = "give them what they need, or leave them out of the command"
        why = one_line(skipped[0].error or "", 200)
        runner.stop(RunAborted(f"{len(skipped):,} of {count(len(counted), 'test')} did not run ({why}); {cure}"))


def list_tests(job: Job, suite: Suite, *, is_required: bool) -> list[Outcome]:
    """Name the tests without running any. If the runner cannot, there are none or, where required, a UsageError."""
    harness = Harness.connect(suite.main.spec, job.runtime)
    if harness.framework.can_list:
        return harness.run([], LONGEST_RUN_S, lambda: True)
    if is_required:
        raise UsageError("--dry-run: this command names its tests only by running them; compare with a results file")
    return []


def with_tests(plan: Plan, tests: Sequence[Outcome]) -> Plan:
    """Make the plan again, for these tests. It keeps its run, which a budget and a recorder may be writing to."""
    job, suite, mask = plan.job, plan.suite, plan.job.runtime.secrets.mask
    cases = with_critical(job, [_case(test, job) for test in tests])
    prompt = Prompt(None, None, bare_query=True)
    found = assemble(_lenient(job, cases), suite.main, cases, (None, None), prompt, suite.grader, suite.policy, [])
    # Under --redact, the digest of a short piece of a file could confirm a guess at it.
    sources = digest_demands(
        tests, suite.main.traits.command, job.runtime.folder, mask, since=plan.run.started_at, whole=job.settings.redact
    )
    new = make_plan(
        job, replace(found, setup=replace(found.setup, grading=replace(suite.setup.grading, sources=sources)))
    )
    for name in _FOUND:
        setattr(plan.run, name, getattr(new.run, name))
    return replace(new, run=plan.run)


def _case(test: Outcome, job: Job) -> Case:
    mask, place = job.runtime.secrets.mask, test.location
    location = place and Location((job.settings.folder / place.file).as_posix(), place.line)
    return Case(mask(test.id), mask(test.title), location=location)


def _lenient(job: Job, cases: Sequence[Case]) -> Job:
    """For a base commit, drop the names in today's selection that only today's tests have."""
    if not job.allow_unchecked:
        return job
    only, skip = (
        tuple(
            part for name in names for part in dict.fromkeys((name, *name.split(","))) if Selection((part,)).pick(cases)
        )
        for names in (job.settings.only, job.settings.skip)
    )
    if job.settings.only and not only:
        raise UnfitBaseline("it has none of these tests")
    return replace(job, settings=replace(job.settings, only=only, skip=skip))
