"""Asks an MCP server what it offers, as a suite is loaded."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.pipeline.job import Job
from ciel_eval.runner.live_tools import unknown_results
from ciel_eval.runner.variant import Role


def with_server_tools(job: Job, main: Role, cases: Sequence[Case]) -> Role:
    """Give a role the tools and instructions of its MCP server, if it has one."""
    if not main.server:
        return main
    server, tools = main.server.with_tools(job.runtime)
    for case in () if job.allow_unchecked else cases:  # a base commit is asked today's cases
        for name in unknown_results(case, tools):
            cure = did_you_mean(name, (tool["function"]["name"] for tool in tools))
            raise UsageError(f"{case.place}: tool_results: the MCP server has no tool '{name}'; {cure}")
    return replace(main, server=server, params={**main.params, "tools": tools})
