"""What a run would call and cost, and whether it could start. Neither makes a call."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ciel_eval.core.metrics import total
from ciel_eval.core.provider import Usage
from ciel_eval.pipeline.ask import open_runner
from ciel_eval.pipeline.forecast import further_answers
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.prepare import Prepared, prepare
from ciel_eval.pipeline.roles import Role
from ciel_eval.runner.runner import Task

_CHARACTERS_PER_TOKEN = 4
_ANSWER_TOKENS = 200  # when neither the baseline nor a token limit says
_JUDGE_INSTRUCTION_TOKENS, _JUDGE_REPLY_TOKENS = 200, 80
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class Estimate:
    cases: int
    reused: int
    calls: int
    judge_calls: int  # embeddings included
    again: int  # the mean for asking again when nothing changed, judge included
    cost: float | None
    warnings: list[str]


def estimate(job: Job) -> Estimate:
    work = prepare(job)
    suite, tasks = work.suite, work.regrade_tasks()
    tasks += [task for result in work.run.results for task in work.first_tasks(result)]
    output = _answer_tokens(work)
    asked = [task for task in tasks if task.given is None and suite.setup.kind != "recorded"]
    answers = [Usage(_input_tokens(task), output) for task in asked]
    judgements = [
        Usage(_input_tokens(task) + output + _JUDGE_INSTRUCTION_TOKENS, _JUDGE_REPLY_TOKENS)
        for task in tasks
        for _ in range(suite.grader.judge_calls(task.case))
    ]
    embeddings = [Usage(2 * output) for _ in tasks] if suite.embedding else []
    cost = total([_price(suite.main, answers), _price(suite.judge, judgements), _price(suite.embedding, embeddings)])
    share = 0.0
    if work.baseline and asked:
        share = further_answers(work.run, work.baseline, Counter(task.case.id for task in asked)) / len(asked)
    judge_calls = len(judgements) + len(embeddings)
    return Estimate(
        cases=len(work.run.results),
        reused=sum(work.planner.plan(result).reused for result in work.run.results),
        calls=len(asked),
        judge_calls=judge_calls,
        again=math.ceil(share * (len(asked) + judge_calls)),
        cost=None if cost is None else cost * (1 + share),
        warnings=work.run.warnings,
    )


def validate(job: Job) -> Prepared:
    """Goes as far as a run does before its first call: settings, cases, templates, checks, keys and imports."""
    work = prepare(replace(job, settings=replace(job.settings, out=None, resume=False)))
    with open_runner(work.job, work.suite, work.run):
        return work


def _input_tokens(task: Task) -> int:
    return sum(len(message.content) // _CHARACTERS_PER_TOKEN + 4 for message in task.template.messages(task.case))


def _answer_tokens(work: Prepared) -> int:
    results = work.baseline.results if work.baseline else []
    seen = [result.answer.reply.usage.output_tokens for result in results if result.answer.reply.usage]
    if seen:
        return math.ceil(sum(seen) / len(seen))
    limits = [limit for key in _TOKEN_LIMITS if isinstance(limit := work.suite.main.params.get(key), int)]
    return min([_ANSWER_TOKENS, *limits])


def _price(role: Role | None, calls: Iterable[Usage]) -> float | None:
    if role is None or role.traits.kind == "mock":
        return 0.0
    return total(map(role.cost, calls))
