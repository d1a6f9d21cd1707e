"""The steps of a quality run, the usual kind, that a red-team run takes differently."""

from ciel_eval.checks import Grader
from ciel_eval.core.answer import Answer, check_name
from ciel_eval.core.run import Run, Setup
from ciel_eval.core.scrub import mask_run
from ciel_eval.gate import BaseGate, Gate
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.pipeline.job import Job
from ciel_eval.runner.variant import Render
from ciel_eval.templates import Prompt


class Flow:
    """The methods stand in the order in which they are called."""

    gate: type[BaseGate] = Gate

    def reread(self, pair: Pair, grader: Grader) -> Pair:
        """Update the baseline's grades where their digests cannot tell that they are out of date."""
        return pair

    def may_reuse(self, answer: Answer) -> bool:
        return True

    def old_prompt(self, job: Job, old: Setup) -> Render:
        """Make the baseline's messages from the templates that it stored."""
        return lambda case: Prompt(old.prompt, old.system).messages(case)

    def ready_answers(self, job: Job, run: Run, pairing: Pairing, grader: Grader) -> None:
        """Complete the results, between the first round and the gate."""
        for result in run.results:
            result.tool_checks = tuple(map(check_name, grader.tool_checks(result.case)))

    def quote_baseline(self, run: Run, pairing: Pairing) -> None:
        """Set each result's `before`, for the reports, where the baseline's answer looks different."""
        for result in run.results:
            result.before = None
        comparison = run.verdict.comparison if run.verdict else None
        losses = set(comparison.pairwise.losses if comparison and comparison.pairwise else ())
        for pair in pairing.matched:
            before = (_winner(pair) if pair.id in losses else None) or _typical(pair.before.record)
            # A report may show a later answer, where the first does not bear out the verdict.
            is_weighed = pair.id in losses or (comparison and pair.id in comparison.tallies)
            if is_weighed or _visible(before) != _visible(pair.now.answer):
                pair.now.before = before

    def mask(self, run: Run, job: Job) -> None:
        mask_run(run, job.runtime.secrets.mask)


def _typical(record: list[Answer]) -> Answer:
    """Pick the newest answer that agrees with most of the record, in its outcome and then in the checks it fails."""
    margin = sum(1 if answer.passed else -1 for answer in record)
    usual = [answer for answer in record if not margin or answer.passed == (margin > 0)]
    if not margin:
        return usual[0]
    return max(usual, key=lambda answer: sum(other.failed_checks == answer.failed_checks for other in usual))


def _winner(pair: Pair) -> Answer | None:
    """Find the baseline's answer that the case first lost to, since the judge's reason speaks of that one."""
    judged = (one for answer in (*pair.now.answers, *pair.now.again) for one in answer.preferences)
    place = next((one.baseline_index for one in judged if one.outcome == "loss"), None)
    return None if place is None else next(iter((pair.before.record + pair.now.resent)[place:]), None)


def _visible(answer: Answer) -> tuple[object, ...]:
    return answer.passed, answer.error, answer.reply.text, answer.reply.context, answer.reply.all_steps
