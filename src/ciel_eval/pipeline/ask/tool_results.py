"""Checks that an MCP server still returns what the baseline's answers were built on, before they are reused."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.core.answer import Answer
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.steps import Step
from ciel_eval.pipeline.plan import Plan
from ciel_eval.providers.mcp import Session
from ciel_eval.runner.live_tools import live_calls
from ciel_eval.runner.pool import run_all
from ciel_eval.runner.variant import Variant


def with_results_checked(plan: Plan) -> Plan:
    """Make the calls of the baseline's answers again. Only a case whose results are all the same may keep those."""
    variant = plan.suite.variant
    if not variant.role.server:
        return plan
    pairs = [pair for pair in plan.pairing.matched if plan.rules.could_keep(pair)]
    same = run_all(
        lambda pair: _has_same_results(variant, pair.now.case, pair.before.record),
        pairs,
        workers=variant.runtime.concurrency,
        stopped=variant.runtime.stop.is_set,
        progress=lambda done: plan.job.progress("Checking the tools' results", done, len(pairs)),
    )
    return replace(plan, same_results=frozenset(pair.id for pair, is_same in zip(pairs, same, strict=True) if is_same))


def _has_same_results(variant: Variant, case: Case, record: Sequence[Answer]) -> bool:
    server = variant.role.server
    assert server
    if any(answer.error is not None or answer.masked for answer in record):
        return False
    tries = (live_calls(case, answer.reply) for answer in record)
    distinct = {digest([(call.name, call.arguments, *_result(call)) for call in calls]): calls for calls in tries}
    for calls in filter(None, distinct.values()):
        if not server.is_started_by_us:  # it would remember these calls, and get them twice
            return False
        with Session(server, variant.runtime) as session:
            try:
                if any(_result(session.answer(call)) != _result(call) for call in calls):
                    return False
            except CallFailed:
                return False
    return True


def _result(call: Step) -> tuple[str | None, bool]:
    return call.text, call.failed
