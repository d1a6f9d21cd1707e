"""What a run would call and cost, and whether it could start. Neither makes a call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import time

from ciel_eval.core.answer import Answer
from ciel_eval.core.case import Case
from ciel_eval.core.metrics import total
from ciel_eval.core.provider import Reply, Usage
from ciel_eval.explain.edits import Edits
from ciel_eval.explain.search import MOST_EDITS, most_calls
from ciel_eval.gate import most_answers
from ciel_eval.pipeline.ask.connect import check_connections
from ciel_eval.pipeline.ask.discover import list_tests, with_tests
from ciel_eval.pipeline.base_commit import with_base_commit
from ciel_eval.pipeline.diagnose.coverage import most_coverage_calls
from ciel_eval.pipeline.diagnose.explain import can_explain
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import load, withholding_quotes
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.runner.conversation import MOST_TOOL_ROUNDS
from ciel_eval.runner.variant import Role

_CHARACTERS_PER_TOKEN = 4
_TOKENS_A_FILE = 1500  # about what a photograph or a page takes
_ANSWER_TOKENS = 200  # when neither the baseline nor a token limit says
_JUDGE_INSTRUCTION_TOKENS, _JUDGE_REPLY_TOKENS = 200, 80
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


@dataclass(frozen=True)
class Estimate:
    """The calls and the cost are those of the first round, a base commit's included."""

    cases: int
    reused: int
    calls: int  # a simulated user's included
    judge_calls: int  # embeddings included
    cost: float | None
    most_calls: int  # of either kind, in the whole run
    warnings: list[str]
    baseline_calls: int = 0  # how many of the first round's go to a base commit
    requests: int = 0  # that the application would make to its models, going by the baseline's
    replayable: int = 0  # of those, the ones that are not sent if they have not changed


def estimate(given: Job) -> Estimate:
    bases: list[Estimate] = []

    def count_base(plan: Plan) -> None:
        bases.append(_estimate(plan))
        for result in plan.run.results:  # stand-ins, by which reuse and grading again can be planned
            answer = Answer(Reply(reports_tools=True), plan.suite.grader.ungraded(result.case), asked_at=time())
            result.answers = [answer] * plan.rules.answers_wanted(result)

    given = replace(given, settings=replace(given.settings, dry_run=True))
    with withholding_quotes(given.settings), with_base_commit(given, count_base) as job:
        own = _estimate(_with_listed_tests(make_plan(*load(job)), is_required=True))
    both = [own, *bases]
    return replace(
        own,
        calls=sum(side.calls for side in both),
        judge_calls=sum(side.judge_calls for side in both),
        cost=total(side.cost for side in both),
        most_calls=sum(side.most_calls for side in both),
        baseline_calls=sum(side.calls + side.judge_calls for side in bases),
    )


def validate(job: Job) -> Plan:
    """Go as far as a run does before its first call: settings, cases, templates, checks, keys and imports."""
    plan = make_plan(*load(job))
    # A set-up may call a model, and the target may not load without it.
    check_connections(plan.job, plan.suite, asks=not (job.settings.setup and plan.suite.main.is_local))
    return plan if job.settings.setup else _with_listed_tests(plan, is_required=False)


def _with_listed_tests(plan: Plan, *, is_required: bool) -> Plan:
    if not plan.suite.setup.can.find_cases:
        return plan
    tests = list_tests(plan.job, plan.suite, is_required=is_required and not plan.run.results)
    return with_tests(plan, tests) if tests else plan


def _estimate(plan: Plan) -> Estimate:
    suite, output = plan.suite, _answer_tokens(plan)
    first = [task for result in plan.run.results for task in plan.first_tasks(result)]
    graded = [task.case for task in (*plan.regrade_tasks(), *first)]
    asked = [task.case for task in first if task.given is None and suite.setup.can.ask_again]
    answers = [usage for case in asked for usage in _conversation(plan, case, output, _agent_calls(plan, case))]
    simulated = [usage for case in asked for usage in _conversation(plan, case, output, _user_calls(case))]
    judgements = [
        Usage(_input_tokens(plan, case) + output + _JUDGE_INSTRUCTION_TOKENS, _JUDGE_REPLY_TOKENS)
        for case in graded
        for _ in range(_judge_calls(plan, case))
    ]
    embeddings = [Usage(2 * output) for _ in graded] if suite.embedding else []
    roles = (suite.main, suite.user, suite.judge, suite.embedding)
    judge_calls = len(judgements) + len(embeddings)
    costs = list(map(_price, roles, (answers, simulated, judgements, embeddings)))
    requests = 0
    if like := _like_on_baseline(plan, asked):
        costs[0], requests = total(reply.cost for reply in like), sum(len(reply.requests) for reply in like)
    replayed = (request for task in first if task.replay for request in task.replay.answer.reply.requests)
    return Estimate(
        cases=len(plan.run.results),
        reused=sum(len(result.answers) for result in plan.run.results) + sum(bool(task.given) for task in first),
        calls=len(answers) + len(simulated),
        judge_calls=judge_calls,
        cost=total(costs),
        most_calls=judge_calls + sum(_most_asking_calls(plan, case) for case in asked) + _most_further_calls(plan),
        warnings=plan.run.warnings,
        requests=requests,
        replayable=sum(bool(request.match) for request in replayed),
    )


def _like_on_baseline(plan: Plan, asked: Iterable[Case]) -> list[Reply]:
    """Give the baseline's reply to each case, or its median one for a new case. Empty if it holds no model requests."""
    seen = {pair.id: pair.before.answer.reply for pair in plan.pairing.matched if pair.before.answer.reply.requests}
    by_size = sorted(seen.values(), key=lambda reply: (reply.cost or 0, len(reply.requests)))
    return [seen.get(case.id, by_size[len(by_size) // 2]) for case in asked] if seen else []


def _most_further_calls(plan: Plan) -> int:
    """Count the calls after the first round, if every case is in doubt and the last search takes all that it may."""
    if not (plan.baseline and plan.can_ask_again):
        return 0
    can_ask_old, regraded = plan.old_variant is not None, {regrade.pair.id for regrade in plan.regrades}
    calls, dearest = 0, 0
    for pair in plan.pairing.matched:
        case = pair.now.case
        per_answer = _most_asking_calls(plan, case) + _judge_calls(plan, case) + bool(plan.suite.embedding)
        record = 1 if pair.id in regraded else len(pair.before.record)  # grading again may shorten it
        answers = can_ask_old if plan.run.policy.deterministic else most_answers(record, can_ask_old)
        calls += (answers + 1) * per_answer  # and one in place of a first answer that met an outage
        dearest = max(dearest, per_answer)
    has_requests = any(pair.before.answer.reply.requests for pair in plan.pairing.matched)  # their edits are yet unseen
    edits = MOST_EDITS if has_requests else len(Edits(plan.baseline.setup, plan.run.setup).items)
    explaining = most_calls(edits) if edits and can_explain(plan) else 0
    return calls + max(explaining, most_coverage_calls(plan)) * dearest  # one follows a block, and the other a pass


def _most_asking_calls(plan: Plan, case: Case) -> int:
    return _agent_calls(plan, case, tool_rounds=MOST_TOOL_ROUNDS) + _user_calls(case)


def _turns(case: Case) -> int:
    """Count the user's messages. A simulation is taken to run to its end."""
    return case.simulate.max_turns if case.simulate else len(case.dialogue) or 1


def _agent_calls(plan: Plan, case: Case, tool_rounds: int = 1) -> int:
    has_results = case.tool_results or plan.suite.main.server
    runs_tools = plan.suite.setup.can.take_tools and has_results and plan.suite.variant.params.get("tools")
    return _turns(case) * (1 + tool_rounds if runs_tools else 1)


def _user_calls(case: Case) -> int:
    return _turns(case) - bool(case.query) if case.simulate else 0


def _judge_calls(plan: Plan, case: Case) -> int:
    """Count the judge's calls for one answer. `pairwise` makes its two only where there is an old answer."""
    grader = plan.suite.grader
    is_idle = grader.is_pairwise(case) and not (plan.baseline or plan.job.graded_as)
    return grader.judge_calls(case) - (2 if is_idle else 0)


def _conversation(plan: Plan, case: Case, output: int, calls: int) -> list[Usage]:
    """Estimate the usage of each call, which is sent all that was said before it."""
    return [Usage(_input_tokens(plan, case) + call * output, output) for call in range(calls)]


def _input_tokens(plan: Plan, case: Case) -> int:
    variant = plan.suite.variant
    tools = len(str(variant.params.get("tools") or "")) // _CHARACTERS_PER_TOKEN
    files = _TOKENS_A_FILE * len(case.visual_files)
    return tools + files + sum(len(message.content) // _CHARACTERS_PER_TOKEN + 4 for message in variant.messages(case))


def _answer_tokens(plan: Plan) -> int:
    replies = [result.answer.reply for result in plan.baseline.results] if plan.baseline else []
    # A target's own model calls are all part of one of ours.
    step_of_a_call = "user" if plan.suite.setup.can.run_user_code else "model"
    calls = [max(1, sum(step.kind == step_of_a_call for step in reply.steps)) for reply in replies]
    seen = [reply.usage.output_tokens / made for reply, made in zip(replies, calls, strict=True) if reply.usage]
    if seen:
        return math.ceil(sum(seen) / len(seen))
    limits = [limit for key in _TOKEN_LIMITS if isinstance(limit := plan.suite.main.params.get(key), int)]
    return min([_ANSWER_TOKENS, *limits])


def _price(role: Role | None, calls: Iterable[Usage]) -> float | None:
    if role is None or not role.traits.can.call_models:
        return 0.0
    return total(map(role.cost, calls))
