"""Keeps a check on tool calls from passing an answer that did not report its calls."""

from ciel_eval.checks import NO_TOOL_CALLS
from ciel_eval.core.answer import Grade, check_name
from ciel_eval.core.run import Run


def require_tool_reports(run: Run, baseline: Run | None) -> None:
    """Turn an answer into an error if a check reads tool calls that it did not report. A shard leaves it to `merge`.

    Some targets leave the calls out when there are none, so one answer's silence counts only if main was never silent.
    """
    checked = [result for result in run.results if result.tool_checks]
    if run.shard or not checked or (_reports_tools(run) and not (baseline and _reports_even_none(baseline))):
        return
    stopped_reporting = baseline is not None and _reports_tools(baseline)
    for result in checked:
        for answer in (*result.answers, *result.again):
            if answer.error is None and not (answer.reply.reports_tools or answer.reply.tool_calls):
                failed = set(map(check_name, answer.failed_checks))
                # The error must not excuse an answer that fails anyway, or a change that hides its calls.
                answer.check_raised = stopped_reporting or not failed.issubset(result.tool_checks)
                answer.error, answer.error_kind = f"{result.tool_checks[0]}: {NO_TOOL_CALLS}", "check"
                label = answer.grade.label and (answer.grade.label[0], None)
                answer.grade = Grade(False, dict.fromkeys(answer.grade.scores, 0.0), label=label)


def _reports_tools(run: Run) -> bool:
    replies = (answer.reply for result in run.results for answer in result.answers)
    return any(reply.reports_tools or reply.tool_calls for reply in replies)


def _reports_even_none(run: Run) -> bool:
    replies = [result.answer.reply for result in run.results if result.answer.has_reply]
    return all(reply.reports_tools for reply in replies) and not all(reply.tool_calls for reply in replies)
