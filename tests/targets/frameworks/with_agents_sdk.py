import asyncio
import os
import sys
from pathlib import Path

import agents
from agents.mcp import MCPServerStdio
from agents.tracing.processors import default_exporter
from shop import pay, verify

agents.set_default_openai_api("chat_completions")
default_exporter().endpoint = f"{os.environ['LOOPBACK']}/traces"


class OwnProcessor(agents.TracingProcessor):
    def on_span_end(self, span):
        Path("own_traces.txt").touch()

    on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *given, **named: None


class Flushing(agents.AgentHooks):
    async def on_end(self, context, agent, output):
        agents.flush_traces()


if "OWN_PROCESSOR" in os.environ:
    agents.add_trace_processor(OwnProcessor())


def refund(order: int):
    return pay(order)


async def slow(order: int):
    await asyncio.sleep(30)


@agents.tool_input_guardrail
def stop(data):
    return agents.ToolGuardrailFunctionOutput.reject_content("Not for this customer.")


billing = agents.Agent("Billing", model="gpt-4o-mini", tools=[agents.function_tool(refund)])
tools = [
    agents.function_tool(refund),
    agents.function_tool(refund, name_override="partial_refund"),
    agents.function_tool(verify),
    agents.function_tool(slow, timeout=0.1),
    agents.function_tool(refund, name_override="wire", needs_approval=True),
    agents.function_tool(refund, name_override="blocked", tool_input_guardrails=[stop]),
    agents.function_tool(refund, name_override="apologetic", failure_error_function=lambda *_: "Try later."),
    billing.as_tool("ask_billing", "Asks billing."),
]
hooks = Flushing() if "FLUSH_TRACES" in os.environ else None
agent = agents.Agent("Support", instructions="Be kind.", model="gpt-4o-mini", tools=tools, hooks=hooks)


async def function(question):
    return await agents.Runner.run(agent, question)


async def streaming(question):
    return agents.Runner.run_streamed(agent, question)


async def listing(question):
    return (await agents.Runner.run(agent, question)).to_input_list()


handing_off = agents.Agent("Desk", model="gpt-4o-mini", handoffs=[billing])
careful = agents.Agent("Billing", model="gpt-4o-mini", tools=[agents.function_tool(refund, needs_approval=True)])
asking_careful = agents.Agent("Desk", model="gpt-4o-mini", tools=[careful.as_tool("ask_billing", "Asks billing.")])


async def approving(question):
    waiting = await agents.Runner.run(agent, question)
    state = waiting.to_state()
    (state.approve if question.endswith("1") else state.reject)(waiting.interruptions[0])
    return await agents.Runner.run(agent, state)


async def over_mcp(question):
    params = {"command": sys.executable, "args": ["mcp_shop.py"]}
    async with MCPServerStdio(params, client_session_timeout_seconds=60) as server:
        return await agents.Runner.run(agents.Agent("Support", model="gpt-4o-mini", mcp_servers=[server]), question)
