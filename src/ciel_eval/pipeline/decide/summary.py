"""Completes a decided run with its duration, what reuse saved, and tips for the next run."""

from time import time

from ciel_eval.checks import suggestions
from ciel_eval.core.answer import RECORD_LENGTH
from ciel_eval.core.metrics import total
from ciel_eval.core.scrub import Public
from ciel_eval.core.text import count
from ciel_eval.pipeline.plan import Plan


def sum_up(plan: Plan) -> None:
    run = plan.run
    reused = [answer for result in run.results for answer in result.answers if answer.reused]
    reused = [answer for answer in reused if not answer.reply.requests]  # the others were run, with replayed replies
    judged_again = run.spend.judge_calls and plan.regrades
    requests = (*run.requests, *(one for result in run.results for a in result.answers for one in a.reply.requests))
    run.spend.reused = len(reused)
    run.spend.saved = total(
        [cost for answer in reused for cost in (answer.reply.cost, 0 if judged_again else answer.judge_cost)]
        + [request.cost for request in requests if request.replayed]
    )
    if not run.shard:
        run.warnings += map(Public, (*suggestions(run), *_cheaper_next_time(plan)))
    run.duration_s = round(time() - run.started_at, 3)


def _cheaper_next_time(plan: Plan) -> list[str]:
    """Give a tip when ruling out noise took many calls because the baseline has few answers a case."""
    results = plan.run.results
    again = sum(len(result.again) for result in results)
    if plan.job.mode != "eval" or again <= len(results) or any(result.resent for result in results):
        return []
    if any(len(pair.before.record) >= RECORD_LENGTH for pair in plan.pairing.matched):
        return []
    cure = f"A baseline made with --repeats {RECORD_LENGTH} needs fewer, and --deterministic none"
    return [f"Ruling out noise took {count(again, 'more call')}. {cure}, if the answers never vary."]
