"""The real packages, against a scripted model on loopback. They are installed from PyPI and npm.

CIEL_EVAL_FRAMEWORKS may name a folder to keep them in between runs.
"""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from ciel_eval.store.reading import read_results
from tests.support.loopback import Respond

pytestmark = pytest.mark.real

PYTHON_PACKAGES = [
    "pydantic-ai-slim[openai]",
    "openai-agents",
    "langchain",
    "langchain-openai",
    "langgraph-checkpoint-sqlite",
]
NODE_PACKAGES = ["ai", "@ai-sdk/openai", "zod", "tsx"]

REFUND = '''
def refund(order: int) -> str:
    """Refunds an order."""
    if order == 13:
        raise FAILURE("no such order")
    return f"sent back {order}"
'''
PYDANTIC_AI = """
    from pydantic_ai import Agent, ModelRetry as FAILURE
    agent = Agent("openai-chat:gpt-4o-mini", system_prompt="Be kind.", tools=[refund])
    async def function(question): return await agent.run(question)
    def blocking(question): return agent.run_sync(question)
"""
AGENTS_SDK = """
    import agents
    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")
    FAILURE = ValueError
    agent = agents.Agent("Support", instructions="Be kind.", model="gpt-4o-mini", tools=[agents.function_tool(refund)])
    async def function(question): return await agents.Runner.run(agent, question)
    async def streaming(question): return agents.Runner.run_streamed(agent, question)
"""
LANGGRAPH = """
    from langchain.agents import create_agent
    from langchain_core.tools import ToolException as FAILURE, tool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    refund = tool(refund)
    refund.handle_tool_error = True
    parts = {"model": ChatOpenAI(model="gpt-4o-mini"), "tools": [refund], "system_prompt": "Be kind."}
    agent, remembering = create_agent(**parts), create_agent(**parts, checkpointer=InMemorySaver())
    import sqlite3
    from langgraph.checkpoint.sqlite import SqliteSaver
    on_disk = create_agent(**parts, checkpointer=SqliteSaver(sqlite3.connect("state.db", check_same_thread=False)))
    def function(messages): return agent.invoke({"messages": messages})
"""
AI_SDK = """
    import { openai } from "@ai-sdk/openai";
    import { generateObject, generateText, stepCountIs, streamText, tool, ToolLoopAgent } from "ai";
    import { z } from "zod";
    const refund = tool({
      inputSchema: z.object({ order: z.number() }),
      execute: async ({ order }): Promise<string> => {
        if (order === 13) throw new Error("no such order");
        return `sent back ${order}`;
      },
    });
    const parts = { model: openai.chat("gpt-4o-mini"), tools: { refund }, stopWhen: stepCountIs(5), maxRetries: 0 };
    export const agent = new ToolLoopAgent({ ...parts, instructions: "Be kind." });
    export const generating = (_: string, { modelMessages }: any) =>
      generateText({ ...parts, system: "Be kind.", messages: modelMessages });
    export const object = (prompt: string) =>
      generateObject({ model: parts.model, prompt, schema: z.object({ refunded: z.boolean() }) });
    export const streaming = (prompt: string) => streamText({ ...parts, system: "Be kind.", prompt });
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = Path(os.environ.get("CIEL_EVAL_FRAMEWORKS") or tmp_path_factory.mktemp("frameworks"))
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PYTHON_PACKAGES], check=True)
    if not (folder / "node_modules").exists():
        subprocess.run(["npm", "install", "--prefix", folder, *NODE_PACKAGES], check=True)
    return folder


def support_model(call):
    """Refunds the order that it is told to, and says what the tool said."""
    last = call.json["messages"][-1]
    said = last["content"] if isinstance(last["content"], str) else last["content"][0]["text"]
    offered = [tool["function"]["name"] for tool in call.json.get("tools", ())]
    message = {"role": "assistant", "content": f"Done: {said}" if last["role"] == "tool" else "You are welcome."}
    if "response_format" in call.json:
        message["content"] = '{"refunded": true}'
    if last["role"] == "user" and said.startswith("Refund"):
        function = {"name": "refund", "arguments": json.dumps({"order": int(said.split()[-1])})}
    elif "final_result" in offered:
        function = {"name": "final_result", "arguments": '{"refunded": true}'}
    elif said == "sent back 500":
        return Respond({"error": {"message": "the model broke"}}, 400)
    else:
        function = None
    if function:
        tool_call = {"index": 0, "id": f"c{len(call.json['messages'])}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
    streams = call.json.get("stream")
    choice = {"index": 0, "delta" if streams else "message": message}
    reply = {
        "id": f"r{len(call.json['messages'])}",
        "object": "chat.completion.chunk" if streams else "chat.completion",
        "created": 1,
        "model": "gpt-4o-mini",
        "choices": [{**choice, "finish_reason": "tool_calls" if function else "stop"}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }
    if streams:
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return Respond(events.encode(), headers={"Content-Type": "text/event-stream"})
    return Respond(reply)


@pytest.fixture
def ask(workspace, serve, installed):
    def run(source, name, cases, expect=0, concurrency=2):
        server = run.server = serve(support_model)
        workspace.write("cases.json", cases)
        if source is AI_SDK:
            workspace.write("bot.ts", source)
            (workspace.path / "node_modules").symlink_to(installed / "node_modules")
            target = ["node", "--target", f"bot.ts:{name}"]
        else:
            workspace.write("support.py", REFUND + textwrap.dedent(source))
            target = ["python", "--target", f"support.py:{name}", "--python", installed / "bin/python"]
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "none"}
        flags = [
            "--dataset",
            "cases.json",
            "--check",
            "max_steps:2",
            "--concurrency",
            concurrency,
            "--provider",
            *target,
        ]
        workspace.run("run", *flags, env=env, expect=expect)
        return [result.answer for result in read_results(workspace.path / "results.json").results]

    return run


def targets(**names):
    sources = {"pydantic_ai": PYDANTIC_AI, "agents_sdk": AGENTS_SDK, "langgraph": LANGGRAPH, "ai_sdk": AI_SDK}
    pairs = [pytest.param(sources[key], name, id=f"{key}-{name}") for key in names for name in names[key].split()]
    return pytest.mark.parametrize(("source", "name"), pairs)


def tool_steps(reply):
    return [(step.name, step.arguments, step.failed) for step in reply.all_steps if step.kind == "tool"]


@targets(
    pydantic_ai="agent function",
    agents_sdk="agent function streaming",
    langgraph="agent function",
    ai_sdk="agent generating streaming",
)
def test_calls_results_failures_and_cost_are_read(ask, source, name):
    answers = ask(source, name, [{"query": query} for query in ("Refund 42", "Refund 13", "Thanks")])
    done, failed, idle = (answer.reply for answer in answers)
    assert (done.text, tool_steps(done)) == ("Done: sent back 42", [("refund", {"order": 42}, False)])
    assert [step.text for step in done.all_steps if step.kind == "tool"] == ["sent back 42"]
    assert tool_steps(failed) == [("refund", {"order": 13}, True)]
    assert (tool_steps(idle), idle.reports_tools) == ([], True)
    assert (done.usage.input_tokens, done.usage.output_tokens) == (2000, 200)
    assert done.cost == pytest.approx(2000 * 0.15e-6 + 200 * 0.6e-6)


@targets(
    pydantic_ai="agent", agents_sdk="agent", langgraph="agent remembering on_disk function", ai_sdk="agent generating"
)
def test_a_dialogue_reaches_the_model_once_and_whole(ask, source, name):
    (answer,) = ask(source, name, [{"dialogue": [{"say": "Refund 42"}, {"say": "Thanks"}]}])
    assert [len(turn.tool_calls) for turn in answer.reply.turns()] == [1, 0]
    assert answer.reply.usage.input_tokens == 3000
    sent = ask.server.calls[-1].json["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert (sent[0]["content"], sent[3]["content"]) == ("Be kind.", "sent back 42")


def test_run_sync_works_one_call_at_a_time(ask):
    answers = ask(PYDANTIC_AI, "blocking", [{"query": f"Refund {order}"} for order in (1, 2, 3)], concurrency=1)
    assert [answer.reply.text for answer in answers] == [f"Done: sent back {order}" for order in (1, 2, 3)]


def test_a_structured_answer_is_its_json_and_no_tool_call(ask):
    structured = """
        from pydantic import BaseModel
        from pydantic_ai import Agent
        class Outcome(BaseModel):
            refunded: bool
        agent = Agent("openai-chat:gpt-4o-mini", tools=[refund], output_type=Outcome)
    """
    (answer,) = ask(structured, "agent", [{"query": "Refund 42"}])
    assert (json.loads(answer.reply.text), len(answer.reply.tool_calls)) == ({"refunded": True}, 1)


def test_the_ai_sdks_object_is_its_json(ask):
    (answer,) = ask(AI_SDK, "object", [{"query": "Is it done?"}], expect=3)  # it reports no tools to count
    assert (json.loads(answer.reply.text), answer.reply.usage.total) == ({"refunded": True}, 1100)


def test_a_stream_that_fails_part_way_is_an_error(ask):
    (answer,) = ask(AI_SDK, "streaming", [{"query": "Refund 500"}], expect=3)
    assert "the model broke" in answer.error
