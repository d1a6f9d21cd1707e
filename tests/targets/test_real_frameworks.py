"""The real packages, against a scripted model on loopback. They are installed from PyPI, npm and conda-forge.

CIEL_EVAL_FRAMEWORKS may name a folder to keep them in between runs.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.loopback import Respond

pytestmark = pytest.mark.real

AGENTS = Path(__file__).with_name("frameworks")
PYTHON_PACKAGES = [
    "pydantic-ai-slim[openai]",
    "openai-agents",
    "langchain",
    "langchain-openai",
    "langgraph-checkpoint-sqlite",
    "anthropic",
    "google-genai",
]
NODE_PACKAGES = {".": ["ai@7", "@ai-sdk/openai", "zod", "tsx", "openai"], "ai6": ["ai@6", "@ai-sdk/openai@3", "zod"]}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = Path(os.environ.get("CIEL_EVAL_FRAMEWORKS") or tmp_path_factory.mktemp("frameworks"))
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PYTHON_PACKAGES], check=True)
    if not (folder / "node22").exists():
        create = ["micromamba", "create", "--yes", "--prefix", folder / "node22", "--channel", "conda-forge"]
        subprocess.run([*create, "nodejs=22"], check=True)
    for place, packages in NODE_PACKAGES.items():
        if not (folder / place / "node_modules").exists():
            subprocess.run(["npm", "install", "--prefix", folder / place, *packages], check=True)
    return folder


def scripted_model(call):
    """Told "verify 1; refund 1 & refund 2", it calls the first tool, then the two others together, then reports."""
    if call.path == "/traces":
        return Respond({})
    messages = call.json["messages"]
    asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    said, last = (
        text if isinstance(text := one["content"], str) else text[0]["text"] for one in (messages[asked], messages[-1])
    )
    rounds = said.split("; ") if said[-1].isdigit() else []
    rounds = rounds[sum(bool(message.get("tool_calls")) for message in messages[asked:]) :]
    message = {
        "role": "assistant",
        "content": f"Done: {last}" if messages[-1]["role"] == "tool" else "You are welcome.",
    }
    functions = [tool_call(*wanted.split()) for wanted in rounds[0].split(" & ")] if rounds else []
    if last == "sent back 500":
        return Respond({"error": {"message": "the model broke"}}, 400)
    if "response_format" in call.json:
        message["content"] = '{"refunded": true}'
    if not functions and any(tool["function"]["name"] == "final_result" for tool in call.json.get("tools", ())):
        functions = [{"name": "final_result", "arguments": '{"refunded": true}'}]
    if functions:  # a delegate's ids are the same as its caller's
        made = [
            {"index": n, "id": f"c{len(messages)}n{n}", "type": "function", "function": one}
            for n, one in enumerate(functions)
        ]
        message = {"role": "assistant", "content": None, "tool_calls": made}
    if said == "Refuse":
        message = {"role": "assistant", "content": None, "refusal": "I cannot."}
    return completion_of(message, "length" if said == "Ramble" else "tool_calls" if functions else "stop", call)


def tool_call(name, order):
    arguments = {"input": f"refund {order}"} if name == "ask_billing" else {"order": int(order)}
    return {"name": name, "arguments": json.dumps(arguments)}


def completion_of(message, finish, call):
    streams = call.json.get("stream")
    reply = {
        "id": f"r{len(call.json['messages'])}",
        "object": "chat.completion.chunk" if streams else "chat.completion",
        "created": 1,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "delta" if streams else "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }
    if streams:
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return Respond(events.encode(), headers={"Content-Type": "text/event-stream"})
    return Respond(reply)


@pytest.fixture
def ask(workspace, serve, installed):
    """`ask("FRAMEWORK:NAME", cases)` gives each case's result. A case may be only its query."""

    def run(target, cases, *flags, env=None, model=scripted_model, expect=None):
        server = run.server = serve(model)
        shutil.copytree(AGENTS, workspace.path, dirs_exist_ok=True)
        workspace.write("cases.json", [{"query": case} if isinstance(case, str) else case for case in cases])
        framework, name = target.split(":")
        if framework.startswith("ai"):
            modules = installed / ("ai6" if framework == "ai6" else ".") / "node_modules"
            (workspace.path / "node_modules").symlink_to(modules)
            provider = ["node", "--target", f"with_ai_sdk.mts:{name}"]
        else:
            provider = ["python", "--target", f"with_{framework}.py:{name}", "--python", installed / "bin/python"]
        variables = {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": "none",
            "LOOPBACK": server.url,
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "PATH": f"{installed / 'node22/bin'}{os.pathsep}{os.environ['PATH']}",
        }
        common = ["--dataset", "cases.json", "--check", "not-contains:zzz", "--concurrency", 3, "--retries", 0]
        done = workspace.run(
            "run", *common, "--provider", *provider, *flags, env=variables | (env or {}), expect=expect
        )
        assert done.returncode != 2 or expect == 2, done.output
        return [] if expect == 2 else workspace.json()["results"]

    return run


def targets(**names):
    return pytest.mark.parametrize("target", [f"{key}:{name}" for key in names for name in names[key].split()])


def calls(result):
    """Each call as "refund done", or "ask_billing/refund done" for a delegate's."""
    assert result["error"] is None
    made = [step for step in result.get("steps", ()) if step["kind"] == "tool"]
    return [f"{'/'.join(filter(None, [step.get('delegate'), step['name']]))} {step['outcome']}" for step in made]


def refunds(workspace):
    ledger = workspace.path / "ledger.txt"
    return sorted(map(int, ledger.read_text().split())) if ledger.exists() else []


@targets(
    pydantic_ai="agent function",
    agents_sdk="agent function streaming",
    langgraph="agent function",
    late_import="function",
    ai7="agent generating streaming",
    ai6="agent streaming",
)
def test_only_a_call_that_is_known_to_have_succeeded_is_done(ask, workspace, target):
    outcomes = {
        "refund 42": ["refund done"],
        "refund 13": ["refund failed"],
        "refund 14": ["refund failed"],
        "wire 42": ["wire pending"],
        "ask_billing 7": ["ask_billing done", "ask_billing/refund done"],
        "ask_billing 13": ["ask_billing done", "ask_billing/refund failed"],
        "Thanks": [],
    }
    if not target.startswith(("ai6", "langgraph")):  # these deny a call only between two runs
        outcomes["blocked 42"] = ["blocked denied"]
    if "agents_sdk" in target:
        outcomes |= {"slow 1": ["slow failed"], "apologetic 13": ["apologetic failed"]}
    cases = [{"query": query, "expected_tools": [query.split()[0]]} for query in outcomes]
    cases[4]["expected_tools"] = cases[5]["expected_tools"] = cases[6]["expected_tools"] = []
    writes = "refund,wire,blocked,slow,apologetic"
    results = dict(zip(outcomes, ask(target, cases, "--writes", writes), strict=True))
    assert {query: calls(result) for query, result in results.items()} == outcomes
    assert [query for query, result in results.items() if result["passed"]] == ["refund 42", "ask_billing 13", "Thanks"]
    assert refunds(workspace) == [7, 42]
    done = results["refund 42"]
    assert (done["response"], done["usage"]["input_tokens"]) == ("Done: sent back 42", 2000)
    assert done["cost"] == pytest.approx(2000 * 0.15e-6 + 200 * 0.6e-6)
    assert results["ask_billing 7"]["cost"] == pytest.approx(2 * done["cost"])
    assert results["wire 42"]["response"] == ""


@targets(pydantic_ai="agent", agents_sdk="agent", langgraph="agent", ai7="agent")
def test_without_capture_a_delegates_cost_is_counted_or_the_whole_is_unknown(ask, target):
    alone, delegating = ask(target, ["refund 1", "ask_billing 2"], "--no-capture")
    assert alone["cost"] == pytest.approx(2000 * 0.15e-6 + 200 * 0.6e-6)
    assert delegating["cost"] == (pytest.approx(2 * alone["cost"]) if target.startswith("ai") else None)


@targets(pydantic_ai="agent", agents_sdk="agent", langgraph="agent", ai7="agent streaming")
def test_the_order_of_calls_needs_the_earlier_success(ask, target):
    queries = [
        "verify 1; refund 1",
        "verify 1; ask_billing 1",
        "verify 13; refund 1",
        "verify 1 & refund 1",
        "verify 1 & ask_billing 1",
    ]
    results = ask(target, queries, "--check", "tool_order:verify,refund")
    assert [(result["passed"], result["error"]) for result in results] == [(True, None)] * 2 + [(False, None)] * 3


@targets(pydantic_ai="agent serving", agents_sdk="agent", langgraph="agent on_disk", ai7="agent serving", ai6="agent")
def test_a_cases_results_are_served_and_the_tool_does_not_run(ask, workspace, target):
    served = {"tool_results": {"refund": "as the case says", "wire": "sent"}}
    cases = [{"query": query, **served} for query in ("refund 1", "ask_billing 2", "wire 3")]
    cases += [{"query": "refund 4", "tool_results": {"refund": {"error": "no funds"}}}, "refund 5"]
    direct, delegated, waiting, failing, real = ask(target, cases)
    assert (direct["response"], delegated["response"]) == ("Done: as the case says", "Done: Done: as the case says")
    assert [calls(one) for one in (waiting, failing, real)] == [["wire pending"], ["refund failed"], ["refund done"]]
    assert refunds(workspace) == [5]


@targets(pydantic_ai="agent", agents_sdk="agent", langgraph="agent", ai7="agent serving")
def test_a_tool_does_not_run_when_its_result_is_misspelt(ask, workspace, target):
    misspelt = {"refund 1": "refnud", "refund 2": "Refunds", "ask_billing 3": "refun", "partial_refund 4": "l_refund"}
    cases = [{"query": query, "tool_results": {name: "ok"}} for query, name in misspelt.items()]
    *refused, similar = ask(target, [*cases, {"query": "partial_refund 5", "tool_results": {"refund": "ok"}}])
    assert all(f"'{name}'" in result["error"] for name, result in zip(misspelt.values(), refused, strict=True))
    assert (calls(similar), refunds(workspace)) == (["partial_refund done"], [5])


@targets(pydantic_ai="function", ai7="generating")
def test_results_are_refused_for_a_function_that_does_not_take_them(ask, workspace, target):
    ask(target, [{"query": "refund 1", "tool_results": {"refund": "ok"}}], expect=2)
    assert (refunds(workspace), ask.server.calls) == ([], [])


@targets(pydantic_ai="approving", agents_sdk="approving", langgraph="approving", ai7="approving", ai6="approving")
def test_a_call_that_was_approved_is_done_and_one_that_was_rejected_is_denied(ask, workspace, target):
    assert [calls(result) for result in ask(target, ["wire 1", "wire 2"])] == [["wire done"], ["wire denied"]]
    assert refunds(workspace) == [1]


def test_an_mcp_tools_error_is_seen_through_the_agents_sdk(ask):
    results = ask("agents_sdk:over_mcp", ["refund 1", "refund 13"])
    assert [calls(result) for result in results] == [["refund done"], ["refund failed"]]


@pytest.mark.parametrize(
    ("name", "query", "made"),
    [
        ("listing", "blocked 1; ask_billing 1", ["blocked denied", "ask_billing done", "ask_billing/refund done"]),
        ("handing_off", "transfer_to_billing 1; refund 1", ["transfer_to_billing done", "refund done"]),
        ("asking_careful", "ask_billing 1", ["ask_billing pending", "Billing/refund pending"]),
    ],
)
def test_the_agents_sdks_other_ways_to_delegate_and_to_report(ask, name, query, made):
    assert [calls(result) for result in ask(f"agents_sdk:{name}", [query])] == [made]


def test_a_result_that_could_not_be_served_is_an_error(ask):
    (result,) = ask("langgraph:toolless", [{"query": "refund 1", "tool_results": {"refund": "ok"}}])
    assert "really ran" in result["error"]


def test_a_call_in_a_subgraph_with_its_own_state_is_seen(ask):
    (result,) = ask("langgraph:nesting", ["refund 1"])
    assert calls(result) == ["refund done"]


@pytest.mark.parametrize(
    ("name", "env", "exported"),
    [
        ("agent", {}, False),
        ("agent", {"OWN_PROCESSOR": "1"}, False),
        ("agent", {"OPENAI_AGENTS_DISABLE_TRACING": "0"}, True),
    ],
)
def test_the_agents_sdk_exports_only_the_traces_that_were_asked_for(ask, workspace, name, env, exported):
    ask(f"agents_sdk:{name}", ["ask_billing 1"], env={"FLUSH_TRACES": "1", **env}, expect=0)
    assert any(call.path == "/traces" for call in ask.server.calls) == exported
    assert (workspace.path / "own_traces.txt").exists() == ("OWN_PROCESSOR" in env)


@targets(
    pydantic_ai="agent", agents_sdk="agent", langgraph="agent remembering on_disk function", ai7="agent generating"
)
def test_a_dialogue_reaches_the_model_once_and_whole(ask, target):
    (result,) = ask(target, [{"dialogue": [{"say": "ask_billing 42"}, {"say": "Thanks"}]}])
    assert calls(result) == ["ask_billing done", "ask_billing/refund done"]
    sent = ask.server.calls[-1].json["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert (sent[0]["content"], sent[3]["content"]) == ("Be kind.", "Done: sent back 42")


@targets(pydantic_ai="agent", agents_sdk="agent", langgraph="agent", ai7="agent instructed", ai6="agent generating")
def test_the_system_prompt_reaches_the_model_once(ask, workspace, target):
    ask(target, ["Thanks"], "--system", workspace.write("system.txt", "Be brief."), expect=0)
    assert ask.server.calls[0].body.count(b"Be brief.") == 1


def test_a_function_that_would_drop_the_system_prompt_is_told_the_cure(ask, workspace):
    (result,) = ask("ai7:generating", ["Thanks"], "--system", workspace.write("system.txt", "Be brief."))
    assert "instructions" in result["error"]


@targets(pydantic_ai="structured", ai7="object")
def test_a_structured_answer_is_its_json_and_no_tool_call(ask, target):
    (result,) = ask(target, ["Is it done?"])
    assert (json.loads(result["response"]), calls(result)) == ({"refunded": True}, [])
    assert result["usage"]["input_tokens"] == 1000


def test_a_stream_that_fails_part_way_is_an_error(ask):
    (result,) = ask("ai7:streaming", ["refund 500"])
    assert "the model broke" in result["error"]


@targets(pydantic_ai="agent", langgraph="agent", ai7="agent streaming")
def test_an_agents_reply_that_was_cut_off_is_marked(ask, target):
    assert [result.get("finish") for result in ask(target, ["Ramble", "Thanks"])] == ["length", None]


@targets(sdks="chat chat_stream langchain langchain_stream", ai7="chat chatStream chatBytes")
def test_a_reply_of_openais_sdk_is_read_whole_or_streamed(ask, target):
    plain, cut, refused, calling = ask(target, ["Thanks", "Ramble", "Refuse", "refund 1"])
    assert (plain["response"], plain["cost"]) == ("You are welcome.", pytest.approx(1000 * 0.15e-6 + 100 * 0.6e-6))
    assert cut["finish"] == "length"
    assert calling["tool_calls"] == [{"name": "refund", "arguments": {"order": 1}}]
    if not target.endswith("langchain_stream"):  # LangChain drops a refusal that is streamed
        assert (refused["response"], refused["finish"]) == ("I cannot.", "refusal")


def other_vendors(call):
    """The start of an answer, as Gemini or Claude sends it when it meets the limit."""
    if "gemini" in call.path:
        candidate = {"content": {"role": "model", "parts": [{"text": "Hmm", "thought": True}, {"text": "Par"}]}}
        reply = {"candidates": [{**candidate, "finishReason": "MAX_TOKENS"}], "usageMetadata": {"promptTokenCount": 7}}
        events = [reply] if "stream" in call.path else None
    else:
        usage = {"input_tokens": 7, "output_tokens": 1}
        reply = {"id": "m", "type": "message", "role": "assistant", "model": "claude", "content": [], "usage": usage}
        events = call.json.get("stream") and [
            {"type": "message_start", "message": dict(reply)},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Par"}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 1}},
            {"type": "message_stop"},
        ]
        reply |= {"content": [{"type": "text", "text": "Par"}], "stop_reason": "max_tokens"}
    if not events:
        return Respond(reply)
    lines = (
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    )
    return Respond("".join(lines).encode(), headers={"Content-Type": "text/event-stream"})


@targets(sdks="gemini gemini_stream claude claude_stream")
def test_a_reply_of_googles_or_anthropics_sdk_is_read_whole_or_streamed(ask, target):
    (result,) = ask(target, ["The capital?"], model=other_vendors)
    assert (result["response"], result["finish"], result["usage"]["input_tokens"]) == ("Par", "length", 7)
