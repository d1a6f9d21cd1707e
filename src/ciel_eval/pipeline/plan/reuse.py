"""Decides, for each case, what the baseline already answers and what must be asked.

A case's record is its latest answers on the default branch, which tell the gate how noisy the case is.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from time import time

from ciel_eval.core.answer import Answer, CaseResult, record_length
from ciel_eval.core.metrics import unit_of
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pair, is_evidence
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.digests import watched_variables
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.plan.regrade import is_readable
from ciel_eval.runner.capturing import Replay

MAX_REUSE_AGE_S = 7 * 24 * 3600


@dataclass(frozen=True, slots=True)
class Reuse:
    """Where one case's first answers come from."""

    fresh: int
    reused: Sequence[Answer] = ()  # the first answers of the baseline's record, which stand as this run's
    carried: Sequence[Answer] = ()  # the next ones, which stay in the record
    is_graded: bool = True  # the reused answers' grades hold for the case as it is now
    replays: Sequence[Replay | None] = ()  # the baseline's record, to be replayed to the fresh tries in order


class ReuseRules:
    def __init__(
        self,
        job: Job,
        suite: Suite,
        baseline: Run | None,
        regraded: Collection[str],  # the cases whose stored answers this run grades again before it uses them
        same_results: Collection[str] = (),
    ) -> None:
        self._baseline, self._regraded, self._grader = baseline, regraded, suite.grader
        self._same_results = same_results if suite.main.server else None
        self._repeats, self._flow = job.settings.repeats, flow_of(job.mode)
        self._reuses = bool(baseline and not baseline.redacted and _may_reuse(job, suite))
        self._replays = bool(baseline and _may_replay(job, suite, baseline))
        self._has_same_user = bool(baseline and baseline.setup.grading.user == suite.setup.grading.user)
        self._keeps_records = job.keep_records and suite.setup.can.call_models and not suite.policy.deterministic
        self._carries = bool(baseline and self._keeps_records and _same_setup(job, suite, baseline))
        stored = (answer for result in baseline.results for answer in result.answers) if baseline else ()
        self._reports_tools = any(answer.reply.reports_tools for answer in stored)
        self._oldest = time() - MAX_REUSE_AGE_S
        # A test command's requests that no test was found for. They have no date, so the default branch buys them anew.
        takes_untied = self._replays and suite.setup.can.find_cases and not job.keep_records
        self.untied = baseline.requests if takes_untied and baseline and baseline.started_at >= self._oldest else ()

    def for_case(self, result: CaseResult, pair: Pair | None) -> Reuse:
        if pair and any(replays := self._replayable(pair)):
            return Reuse(self.answers_wanted(result), replays=replays)
        if not (pair and self.could_keep(pair) and (self._same_results is None or pair.id in self._same_results)):
            return Reuse(self.answers_wanted(result))
        record = [answer for answer in pair.before.record if is_evidence(answer)]
        reused = list(takewhile(self._is_reusable, record[: self._repeats or 1])) if self._reuses else []
        is_graded = self._is_graded(pair)
        carried = record[len(reused) :] if self._carries and is_graded else []
        wanted = self.answers_wanted(result, len(carried))
        room = max(0, record_length(result.case) - wanted)
        return Reuse(wanted - len(reused), reused, carried[:room], is_graded or not reused)

    def could_keep(self, pair: Pair) -> bool:
        """Say whether the baseline's answers still hold, provided that an MCP server returns what it did."""
        if self._same_results is not None and self._checks_latency(pair):  # the server may have become slower
            return False
        return (self._reuses or self._carries) and self._still_answers(pair)

    def _checks_latency(self, pair: Pair) -> bool:
        return any(check.spec.name == "latency" for check in self._grader.checks_of(pair.now.case))

    def answers_wanted(self, result: CaseResult, carried: int = 0) -> int:
        return self._repeats or (max(1, record_length(result.case) - carried) if self._keeps_records else 1)

    def _replayable(self, pair: Pair) -> list[Replay | None]:
        """List the record's replays. Failed answers keep their places, so that replaying cannot raise a pass rate."""
        if not self._replays or self._checks_latency(pair):
            return []
        is_graded = self._is_graded(pair)
        has_same_user = self._has_same_user and pair.before.case.simulate == pair.now.case.simulate
        return [Replay(one, is_graded, has_same_user) if self._has_replies(one) else None for one in pair.before.record]

    def _has_replies(self, answer: Answer) -> bool:
        is_sound = is_evidence(answer) and not answer.masked and answer.asked_at >= self._oldest
        return is_sound and any(request.match for request in answer.reply.requests) and self._flow.may_reuse(answer)

    def _still_answers(self, pair: Pair) -> bool:
        """Say whether the stored answers were given to this very request, and hold all that today's checks read."""
        assert self._baseline
        if pair.before.request != pair.now.request:
            return False
        if not self._reports_tools and self._grader.tool_checks(pair.now.case):
            return False
        return self._is_graded(pair) or is_readable(pair.before, self._baseline)

    def _is_graded(self, pair: Pair) -> bool:
        old, new = pair.before, pair.now
        return pair.id in self._regraded or (old.fingerprint, old.grading) == (new.fingerprint, new.grading)

    def _is_reusable(self, answer: Answer) -> bool:
        return answer.error is None and answer.asked_at >= self._oldest and self._flow.may_reuse(answer)


def reuse_warnings(job: Job, suite: Suite) -> Iterator[str]:
    if (suite.main.is_local or suite.main.is_started_by_us) and not suite.main.server:
        is_replayed = job.settings.capture and suite.main.is_started_by_us
        if job.settings.reuse and not (is_replayed or suite.setup.can.use_workspace):
            yield "Nothing was reused: a local target always runs, and its model requests are not captured."
    elif job.settings.reuse and suite.setup.can.run_user_code and not job.settings.watch:
        yield "Nothing was reused: for a service, --reuse needs --watch to name what shapes its answers."
    for name, value in watched_variables(job.settings, job.runtime.env).items():
        if value is None:
            yield f"--watch env:{name}: it is not set."


def _may_reuse(job: Job, suite: Suite) -> bool:
    """Say whether the same request is known to reach the same model: at a vendor, or where the user vouches for it."""
    setup, chosen = suite.setup, job.settings.reuse
    if setup.can.use_workspace:  # all that it is given is in the digest, but not the programs that it may run
        return bool(chosen) and not job.scheduled
    if job.scheduled or chosen is False or (_is_timed(suite) if suite.main.server else suite.main.is_local):
        return False
    if setup.can.run_user_code:
        return bool(chosen and job.settings.watch)
    return setup.can.resend and bool(setup.vendor or chosen)


def _may_replay(job: Job, suite: Suite, baseline: Run) -> bool:
    """Say whether the application may get the baseline's replies. The recorder checks that they are a vendor's."""
    settings = job.settings
    if job.scheduled or settings.reuse is False or not (settings.capture and suite.main.is_started_by_us):
        return False
    return not _is_timed(suite) and suite.setup.code == baseline.setup.code


def _is_timed(suite: Suite) -> bool:
    """Say whether a limit reads latency, which slower code would pass if its answers were not fresh."""
    policy = suite.policy
    return any(unit_of(metric) == "ms" for metric in (*policy.minimums, *policy.maximums, *policy.max_rise))


def _same_setup(job: Job, suite: Suite, baseline: Run) -> bool:
    """Say whether the same model, code and judge made both runs. A mixed record would block harmless changes."""
    new, old = suite.setup, baseline.setup
    if (new.answering, new.grading.judge) != (old.answering, old.grading.judge):
        return False
    same_commit = job.origin.commit is not None and job.origin.commit == baseline.origin.commit
    return same_commit or not new.can.run_user_code or _may_reuse(job, suite)
