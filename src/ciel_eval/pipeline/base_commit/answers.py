"""Asks a base commit and keeps its answers, so that a stopped run or one more case pays for nothing twice."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from time import time

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CielEvalError, RunAborted, UnfitBaseline
from ciel_eval.core.metrics import format_value, total
from ciel_eval.core.run import Run, Spend
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.core.verdict import Reason
from ciel_eval.pipeline.ask.discover import with_tests
from ciel_eval.pipeline.base_commit.checkout import Checkout
from ciel_eval.pipeline.base_commit.sharing import Sharing
from ciel_eval.pipeline.base_commit.tree import ignored_data
from ciel_eval.pipeline.decide import hide_secrets
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.digests import slow_digest
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.naming import cache_folder
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.pipeline.plan.reuse import MAX_REUSE_AGE_S
from ciel_eval.pipeline.project_files import files_under
from ciel_eval.providers.harness.framework import Outcome
from ciel_eval.runner.budget import BudgetSpent
from ciel_eval.store import read_results
from ciel_eval.store.writing import write_results

# What a shell, a terminal or a CI system sets anew for each session or job.
_BOOKKEEPING = re.compile(
    r"_|(?:OLD)?PWD|SHLVL|COLUMNS|LINES|HOSTNAME|WINDOWID|STY|TMUX.*|TRACEPARENT|INVOCATION_ID|JOURNAL_STREAM"
    r"|EXECUTOR_NUMBER|(?:SSH|TERM|ITERM|KITTY|VSCODE|XDG_SESSION|DBUS|GPG)_.*"
    r"|(?:CI|GITLAB|GITHUB|RUNNER|ACTIONS|INPUT|GIT|BUILD|JOB|JENKINS|HUDSON|RUN|CHANGE|CIRCLE|BUILDKITE|BITBUCKET)_.*"
)

Ask = Callable[[Plan], RunAborted | None]  # gives each of the plan's cases its answers, and returns what stopped it


class BaseCommitFailed(UnfitBaseline):
    """The base commit was asked, and gave too few answers to compare with."""

    exit_code = 3


class BaseAnswers:
    """The answers of the commit that `base` runs, for today's `job`."""

    def __init__(self, job: Job, base: Job, suite: Suite, checkout: Checkout, sharing: Sharing, ask: Ask) -> None:
        assert job.base_commit
        self._job, self._base, self._suite, self._sharing, self._ask = job, base, suite, sharing, ask
        self._source, self._oldest = job.base_commit.source, time() - MAX_REUSE_AGE_S
        settings, setup, now = base.settings, suite.setup, job.settings
        surroundings = _surroundings_digest(job, checkout) if setup.can.run_user_code or suite.main.server else None
        picked = (now.only, now.skip, now.shard, settings.critical) if setup.can.find_cases else None
        name = digest(
            base.mode, setup.answering, setup.grading, settings.repeats, settings.redact, surroundings, picked
        )
        self._file = checkout.working_tree / cache_folder(job.runtime.env) / f"{checkout.commit}-{name}.json"
        self._stored = self._read()
        current = set(map(_identity, suite.results))
        self.kept = {
            result.case.id: result
            for result in (self._stored.results if self._stored else ())
            if _identity(result) in current
            and all(a.error is None and a.asked_at >= self._oldest for a in result.answers)
        }

    def of_cases(self, wanted: Sequence[CaseResult]) -> Run:
        """Answer the cases, asking only those that have no recent answer to the same request."""
        missing = [result for result in wanted if result.case.id not in self.kept]
        plan = make_plan(self._base, replace(self._suite, results=missing))
        stopped = self._ask(plan) if missing else None
        run = self._hidden(plan.run)
        have = self.kept | {result.case.id: result for result in run.results}
        if missing:
            self._keep(replace(run, results=list(have.values()), aborted=None))
            self._end(run, stopped, "; its answers so far are kept")
        return replace(run, results=[have[result.case.id] for result in wanted])

    def of_tests(self, todays: Callable[[], Sequence[Outcome]]) -> Run:
        """Run the test command under today's selection and shard. A dry run expects `todays` tests."""
        answers = [answer for result in self._stored.results for answer in result.answers] if self._stored else []
        is_whole = all(answer.error is None or answer.is_skipped for answer in answers)
        if self._stored and self._stored.started_at >= self._oldest and is_whole:
            return self._stored
        now = self._job.settings
        settings = replace(self._base.settings, only=now.only, skip=now.skip, shard=now.shard)
        plan = make_plan(replace(self._base, settings=settings), self._suite)
        stopped = self._ask(with_tests(plan, todays()) if now.dry_run else plan)
        run = self._hidden(plan.run)
        self._end(run, stopped)
        self._keep(run)
        return run

    def _hidden(self, run: Run) -> Run:
        """Hide the run's secrets, and give it an id on which shards and a resumed run agree."""
        run = replace(run, id=digest(self._base.origin.commit, self._base.mode))
        hide_secrets(self._base, run)
        return run

    def _end(self, run: Run, stopped: RunAborted | None, remark: str = "") -> None:
        """Raise if the asking was stopped, and otherwise say what it cost."""
        if stopped:
            is_ours = isinstance(stopped, BudgetSpent) or self._base.runtime.stop.is_set()
            raise (RunAborted if is_ours else BaseCommitFailed)(f"{self._source}: {run.aborted}{remark}")
        spend = run.spend
        calls = count(spend.calls + spend.judge_calls + spend.user_calls, "call")
        cost = format_value("cost", total([spend.cost, spend.judge_cost, spend.user_cost]))
        self._say(f"Baseline {self._source}: {calls}, cost {cost}.")

    def _read(self) -> Run | None:
        try:
            run = read_results(self._file)
        except CielEvalError:
            return None
        self._sharing.read_earlier.update(str(concern.values["files"]) for concern in run.concerns)
        return run

    def _keep(self, run: Run) -> None:
        """Store the answers, with the ignored files that were read for them, and remove what has grown too old."""
        if self._job.settings.dry_run:
            return
        read = [Reason("shared_files", values={"files": name}) for name in self._sharing.files_read(self._suite)]
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_results(replace(run, spend=Spend(), concerns=read), self._file)
            for old in self._file.parent.glob("*.json"):
                if old.stat().st_mtime < self._oldest:
                    old.unlink(missing_ok=True)
        except (OSError, CielEvalError) as error:
            self._say(f"The baseline was not kept, so it will be paid for again: {error}")

    def _say(self, line: str) -> None:
        if self._base.log and not self._job.settings.dry_run:
            self._base.log(log_safe(one_line(self._base.runtime.secrets.mask(line), 1000)))


def _identity(result: CaseResult) -> tuple[str, ...]:
    return result.case.id, result.fingerprint, result.request, result.grading


def _surroundings_digest(job: Job, checkout: Checkout) -> str:
    """Digest what a target may read outside its commit: the variables, `.env` files and other ignored files."""
    variables = {name: value for name, value in job.runtime.env.items() if not _BOOKKEEPING.fullmatch(name)}
    files = {*checkout.working_tree.glob(".env*"), *job.settings.folder.absolute().glob(".env*")}
    files |= {checkout.working_tree / name for name in ignored_data(job, checkout)}
    states = {}
    for file in (file for path in files for file in files_under(path) if file.suffix != ".log"):
        with suppress(OSError):
            states[str(file)] = file.stat().st_size, file.stat().st_mtime_ns
    return slow_digest(variables, sorted(states.items()), checkout.left)
