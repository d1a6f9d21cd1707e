"""Tool loops, dialogues and simulated users, through the installed command."""

import json

import pytest

from tests.support.calling import (
    CLOSED,
    TOOL,
    api_error,
    output,
)
from tests.support.loopback import Respond, completion

STOP = "###STOP###"  # with which a simulated user ends
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "input_tokens": 10, "output_tokens": 5}
REFUNDED = {"id": "refund", "query": "Refund 42", "tool_results": {"refund": {"paid": 5}}, "checks": ["regex:Done"]}
CHAT_CALL = {
    "role": "assistant",
    "tool_calls": [
        {
            "id": "call-1",
            "type": "function",
            "function": {"name": "refund", "arguments": '{"a": "42"}'},
            "extra_content": {"google": {"thought_signature": "signed"}},
        }
    ],
}
RESPONSES_CALL = [
    {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "signed"},
    {"type": "function_call", "call_id": "call-1", "name": "refund", "arguments": '{"a": "42"}'},
]
CLAUDE_CALL = [
    {"type": "thinking", "thinking": "Hmm", "signature": "signed"},
    {"type": "tool_use", "id": "call-1", "name": "refund", "input": {"a": "42"}},
]
CALLS = Respond({"choices": [{"finish_reason": "tool_calls", "message": CHAT_CALL}], "usage": USAGE})


def history(call):
    return call.json.get("input") or call.json["messages"]


def has_result(call):
    return any(mark in call.body for mark in (b"tool_call_id", b"function_call_output", b"tool_result"))


def refunding(call):
    """A model that calls `refund` and then says that it is done, in whichever format it is asked."""
    if call.path.endswith("/responses"):
        return output(*(["Done."] if has_result(call) else RESPONSES_CALL), usage=USAGE)
    if call.path.endswith("/messages"):
        return Respond(
            {"content": [{"type": "text", "text": "Done."}] if has_result(call) else CLAUDE_CALL, "usage": USAGE}
        )
    return completion("Done.") if has_result(call) else CALLS


@pytest.fixture
def run(workspace):
    """`run(cases, *flags)` gives the first case's result. The flags may start with a server, which is the model."""

    def run(cases, *flags, expect=0, command="run", provider="openai", model="m"):
        workspace.write("cases.json", cases)
        workspace.write("tools.json", [TOOL])
        if flags and hasattr(flags[0], "url"):
            flags = ("--provider", provider, "--model", model, "--base-url", f"{flags[0].url}/v1", *flags[1:])
        workspace.run(
            command, "--dataset", "cases.json", "--retries", 0, "--out", "results.json", *flags, expect=expect
        )
        return workspace.json()["results"][0]

    return run


def steps_of(result, *kinds):
    return [(step["kind"], step.get("text")) for step in result["steps"] if step["kind"] in kinds]


@pytest.mark.parametrize(("provider", "model"), [("openai", "m"), ("openai", "gpt-6-luna"), ("anthropic", "m")])
def test_a_model_gets_its_tools_results_with_its_own_signed_message(run, workspace, serve, provider, model):
    server = serve(refunding)
    flags = ("--tools", "tools.json", "--param", "tool_choice=required", "--price", "1000,0")
    result = run([REFUNDED], server, *flags, provider=provider, model=model)
    first, second = server.calls
    asked, *_, answered = history(second)
    assert asked == {"role": "user", "content": "Refund 42"}
    assert '{"paid": 5}' in (answered["content"][0] if provider == "anthropic" else answered).values()
    assert (second.body.count(b"signed"), second.body.count(b"call-1")) == (1, 2)
    assert ("tool_choice" in first.json, "tool_choice" in second.json) == (True, False)
    assert steps_of(result, "tool", "assistant") == [("tool", '{"paid": 5}'), ("assistant", "Done.")]
    assert (result["response"], result["cost"], workspace.json()["spend"]["calls"]) == ("Done.", 0.02, 2)
    assert "signed" not in workspace.read("results.json")


@pytest.mark.parametrize(
    "form", [TOOL["function"], {**TOOL["function"], "type": "function"}, "input_schema", "inputSchema"]
)
def test_a_tool_can_be_defined_in_any_vendors_form(run, workspace, serve, form):
    server = serve(refunding)
    tool = {"name": "refund", "description": "Pays back.", form: CLOSED} if isinstance(form, str) else form
    run([REFUNDED], server, "--tools", workspace.write("other.json", [tool]))
    assert server.calls[0].json["tools"] == [TOOL]


@pytest.mark.parametrize("results", [{"tool_results": {"get_order": "ok"}}, {}])
def test_a_call_with_no_given_result_fails_its_case_by_name(run, serve, results):
    case = {"query": "Refund 42", "checks": ["not-contains:sorry"], **results}
    result = run([case], serve(refunding), "--tools", "tools.json", expect=None)
    assert (result["passed"], result["error_kind"], steps_of(result, "tool")) == (False, "case", [("tool", None)])
    assert "refund" in result["error"]


@pytest.mark.parametrize(
    ("check", "flags"),
    [("tool_called:refund", ("--tools", "tools.json")), ("not-contains:sorry", ("--param", "tools=@tools.json"))],
)
def test_the_first_calls_can_be_the_answer(run, serve, check, flags):
    server = serve(refunding)
    assert run([{"query": "Refund 42", "checks": [check]}], server, *flags)["passed"]
    assert len(server.calls) == 1


@pytest.mark.parametrize("results", [None, {"verify": "ok", "refund": "ok"}])
def test_a_models_calls_in_one_reply_were_sent_together(run, results):
    script = {"Refund": {"tool_calls": [{"name": "verify"}, {"name": "refund"}]}, "ok": "Done."}
    case = {"query": "Refund 42", "tool_results": results, "checks": ["tool_order:verify,refund"]}
    result = run([case], "--tools", "tools.json", "--mock-map", json.dumps(script), expect=1)
    assert [finding["check"] for finding in result["findings"]] == ["tool_order:verify,refund"]


def test_a_model_that_never_stops_calling_is_stopped(run, serve):
    server = serve(lambda call: CALLS)
    assert run([REFUNDED], server, "--tools", "tools.json", expect=None)["error_kind"] == "case"
    assert len(server.calls) == 25


@pytest.mark.parametrize(
    ("result", "flags", "failed"),
    [("Error: no", (), True), ("No Error", (), False), ("denied", ("--tool-error", "den[iy]"), True)],
)
def test_a_result_can_mark_its_call_as_failed(run, serve, result, flags, failed):
    case = {**REFUNDED, "tool_results": {"refund": result}}
    steps = run([case], serve(refunding), "--tools", "tools.json", *flags)["steps"]
    assert [step["outcome"] == "failed" for step in steps if step["kind"] == "tool"] == [failed]


def test_the_baselines_request_is_sent_again_with_the_baselines_tools(run, workspace, serve):
    server = serve(lambda call: refunding(call) if call.json["tools"] == [TOOL] else completion("I cannot."))
    run([REFUNDED], server, "--tools", "tools.json")
    workspace.write("main.json", workspace.read("results.json"))
    workspace.write("vague.json", [{"name": "refund"}])
    server.calls.clear()
    run([REFUNDED], server, "--tools", "vague.json", "--baseline", "main.json", command="regression", expect=1)
    assert workspace.json()["comparison"]["broken"] == ["refund"]
    assert any(map(has_result, server.calls))


def test_the_mock_can_call_a_tool(run):
    script = {"Refund": {"tool_calls": [{"name": "refund", "arguments": {"a": "42"}}]}, "paid": "Done."}
    result = run([REFUNDED], "--tools", "tools.json", "--mock-map", json.dumps(script))
    assert steps_of(result, "tool", "assistant") == [("tool", '{"paid": 5}'), ("assistant", "Done.")]


DIALOGUE = {"dialogue": [{"say": "one"}, {"say": "two"}, {"say": "three"}], "checks": ["regex:^3$"]}


def counting(call):
    return completion(str(sum(message["role"] == "user" for message in history(call))))


def test_a_dialogue_is_played_with_its_history_and_the_prompt_once(run, workspace, serve):
    server = serve(counting)
    result = run([DIALOGUE], server, "--prompt", workspace.write("prompt.txt", "Q: {input}"))
    assert [message["content"] for message in history(server.calls[-1])] == ["Q: one", "1", "two", "2", "three"]
    assert [text for _, text in steps_of(result, "user", "assistant")] == ["one", "1", "two", "2", "three", "3"]


def test_the_budget_stops_a_dialogue_and_resume_pays_only_for_the_turns_left(run, serve):
    server = serve(counting)
    assert not run([DIALOGUE], server, "--max-calls", 2, expect=3)["passed"]
    assert run([DIALOGUE], server, "--resume")["passed"]
    assert [len(history(call)) for call in server.calls] == [1, 3, 5]


def test_a_services_dialogue_has_one_session_a_try_and_starts_over_when_resumed(run, serve):
    def service(call):
        turns = sum(earlier.json["session_id"] == call.json["session_id"] for earlier in server.calls)
        return Respond({"answer": str(turns)})

    server = serve(service)
    flags = ("--provider", "http", "--target", server.url, "--repeats", 2, "--concurrency", 1)
    run([DIALOGUE], *flags, "--max-calls", 5, expect=3)
    run([DIALOGUE], *flags, "--resume")
    assert [call.json["query"] for call in server.calls] == ["one", "two", "three", "one", "two", "one", "two", "three"]
    assert len({call.json["session_id"] for call in server.calls}) == 3


def test_a_turn_that_fails_keeps_what_led_to_it(run, serve):
    server = serve(lambda call: api_error(503, "Down") if len(history(call)) > 1 else counting(call))
    result = run([DIALOGUE], server, expect=3)
    assert result["error_kind"] == "outage"
    assert steps_of(result, "user", "assistant") == [("user", "one"), ("assistant", "1"), ("user", "two")]


SIMULATED = {"simulate": {"goal": "Get order 42 refunded {now}.", "max_turns": 3}, "checks": ["regex:Done"]}


def user_at(server):
    return ("--user-base-url", f"{server.url}/v1", "--user-model", "u", "--user-price", "1000,0")


def test_a_model_plays_the_user_and_is_paid_for_apart(run, workspace, serve):
    agent = serve(lambda call: completion("Done." if "42" in call.prompt else "Which order?"))
    user = serve(lambda call: completion({"Which order?": "42", "Done.": STOP}.get(call.prompt, "I want a refund.")))
    result = run([SIMULATED], agent, "--price", "0,1000", *user_at(user))
    assert [text for _, text in steps_of(result, "user")] == ["I want a refund.", "42"]
    assert all(b"refunded {now}" in call.body for call in user.calls)
    assert not any(b"refunded" in call.body for call in agent.calls)
    spend = workspace.json()["spend"]
    assert (result["cost"], spend["calls"], spend["cost"], spend["user_calls"]) == (0.01, 2, 0.01, 3)
    assert spend["user_cost"] == pytest.approx(0.03)


def test_the_users_last_words_are_delivered_and_the_reply_before_them_is_kept(run, serve):
    agent = serve(lambda call: completion("You are welcome." if "Yes" in call.prompt else "Done. Please confirm."))
    user = serve(lambda call: completion(f"Yes, go ahead. {STOP}" if "confirm." in call.prompt else "I want a refund."))
    result = run([SIMULATED], agent, *user_at(user))
    assert [call.prompt for call in agent.calls] == ["I want a refund.", "Yes, go ahead."]
    assert result["response"] == "Done. Please confirm.\n\nYou are welcome."


def test_a_simulation_ends_at_its_last_turn(run, serve):
    agent = serve(lambda call: completion("Done."))
    run([SIMULATED], agent, *user_at(serve(lambda call: completion("More!"))))
    assert len(agent.calls) == 3


@pytest.mark.parametrize(
    "reply", [api_error(400, "No"), completion(""), completion("I wa", "length"), completion(STOP)]
)
def test_the_simulated_users_failure_is_never_the_agents(run, serve, reply):
    result = run([SIMULATED], serve(lambda call: completion("Done.")), *user_at(serve(lambda call: reply)), expect=3)
    assert (result["error_kind"], "simulated user" in result["error"]) == ("outage", True)


def test_a_simulation_needs_someone_to_play_the_user(workspace):
    workspace.write("cases.json", [SIMULATED])
    assert "--user-model" in workspace.run("validate", "--dataset", "cases.json", expect=2).output


def test_a_recorded_transcript_is_graded_as_it_ran(run):
    result = {"role": "tool", "tool_call_id": "call-1", "content": "Error: no"}
    transcript = [
        {"role": "user", "content": "Refund 42"},
        CHAT_CALL,
        result,
        {"role": "assistant", "content": "Done."},
    ]
    stored = run([{"query": "Refund 42", "transcript": transcript, "checks": ["regex:Done"]}], "--provider", "recorded")
    assert [(step["name"], step["outcome"]) for step in stored["steps"] if step["kind"] == "tool"] == [
        ("refund", "failed")
    ]


def test_a_dry_run_counts_every_turn(workspace):
    workspace.write("cases.json", [DIALOGUE, SIMULATED, REFUNDED])
    flags = ("--dataset", "cases.json", "--tools", workspace.write("tools.json", [TOOL]), "--user-provider", "mock")
    assert f"Calls: {3 + (3 + 3) + 2} " in workspace.run("run", "--dry-run", *flags, expect=0).stdout


def test_a_dialogue_keeps_what_each_turn_retrieved_and_a_session_hears_each_turn_once(run, serve):
    server = serve(lambda call: Respond({"answer": "3", "context": [{"id": call.json["q"], "text": "A passage."}]}))
    body = '{"q": "{input}", "s": "{{ session_id }}"}'
    result = run([DIALOGUE], "--provider", "http", "--target", server.url, "--body", body)
    assert result["context_ids"] == ["three", "two", "one"]


def test_reports_name_the_tools_and_redaction_drops_their_definitions(run, workspace, serve):
    workspace.write("own.json", [{"name": "refund", "description": "PRIVATE"}])
    flags = (serve(refunding), "--tools", "own.json", "--markdown", "r.md", "--html", "r.html", "--junit", "r.xml")
    run([REFUNDED], *flags)
    assert "**Tools:** refund" in workspace.read("r.md") and "PRIVATE" not in workspace.read("r.md")
    run([REFUNDED], *flags, "--redact")
    assert not [file for file in ("results.json", "r.md", "r.html", "r.xml") if "PRIVATE" in workspace.read(file)]


def test_writes_with_commas_between_them_are_each_a_write(run, workspace, serve):
    case = {**REFUNDED, "expected_tools": []}
    result = run([case], serve(refunding), "--tools", "tools.json", "--writes", "cancel_*, refund", expect=1)
    assert result["scores"]["effects"] == 0
    assert workspace.json()["setup"]["grading"]["writes"] == ["cancel_*", "refund"]


def test_a_simulated_case_is_shown_by_its_goal(run, workspace, model):
    user = model(lambda call: "Hello")
    case = {"simulate": {"goal": "Get 42 refunded", "max_turns": 1}, "checks": ["regex:Done"]}
    run([case], user, "--markdown", "r.md", expect=1)
    assert "Get 42 refunded" in workspace.read("r.md")
    assert workspace.json()["setup"]["grading"]["user"].startswith("openai/m ")


@pytest.mark.parametrize("results", [{"refund": "paid"}, None])
def test_a_call_of_a_tool_that_was_taken_away_fails_the_case(run, workspace, serve, results):
    workspace.write("own.json", [{"name": "get_order"}])
    case = {"query": "Refund 42", "expected_tools": ["refund"], "tool_results": results}
    result = run([case], serve(refunding), "--tools", "own.json", expect=None)
    assert not result["passed"] and result["error_kind"] == "case"
    assert "refund, which is not one of its tools" in result["error"]


def test_a_wider_tool_error_that_hides_a_write_is_a_looser_gate(run, workspace, serve):
    flags = (serve(refunding), "--tools", "tools.json", "--writes", "refund")
    run([REFUNDED], *flags)
    workspace.write("main.json", workspace.json())
    run([REFUNDED], *flags, "--tool-error", "paid", "--baseline", "main.json", command="regression", expect=1)
    concerns = {concern["rule"]: concern["values"] for concern in workspace.json()["decision"]["concerns"]}
    assert concerns["loosened"] == {"settings": "--tool-error"}
