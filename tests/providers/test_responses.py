"""OpenAI's Responses API: when it is chosen, what is sent, and what is read."""

import json

import pytest

from tests.support.asking import calls_of, judged_at, model_at, tokens_of
from tests.support.calling import (
    GRAMMAR,
    GRAMMAR_PARAMS,
    TOOL,
    VERDICT,
    any_format,
    api_error,
    in_turn,
    output,
    said,
)
from tests.support.loopback import Respond, completion

PRO = "gpt-5.5-pro"
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
ONLY_RESPONSES = api_error(404, "This model is only supported in v1/responses and not in v1/chat/completions.")


def paths(server):
    return [call.path for call in server.calls]


@pytest.mark.parametrize(
    ("model", "params", "path"),
    [
        *[(name, {}, RESPONSES) for name in (PRO, "o3-pro-2025-06-10", "gpt-5.1-codex-max", "o4-mini-deep-research")],
        *[(name, {}, CHAT) for name in ("gpt-5.4-mini", "gpt-6-luna", "gemini-2.5-pro", "openai/gpt-5-pro")],
        ("gpt-5.6-luna", {"tools": [TOOL]}, RESPONSES),
        ("gpt-6-luna", {"tools": [TOOL]}, RESPONSES),
        ("gpt-6-luna", {"tools": [TOOL], "reasoning_effort": "none"}, CHAT),
        ("gpt-5.4", {"tools": [TOOL]}, CHAT),
        ("gpt-5.4", {"tools": [TOOL], "reasoning_effort": "low"}, RESPONSES),
        ("gpt-5.2", {"tools": [TOOL], "reasoning_effort": "low"}, CHAT),
        ("gpt-35-turbo", {"tools": [TOOL]}, CHAT),
        ("gpt-4.1", {"tools": [{"type": "web_search"}]}, RESPONSES),
        ("gpt-5.4", {"reasoning": {"effort": "low"}}, RESPONSES),
        ("gpt-oss-20b", {"reasoning": {"effort": "low"}}, CHAT),
    ],
)
def test_it_is_chosen_where_chat_completions_would_refuse(ask, serve, model, params, path):
    server = serve(any_format)
    assert ask(param=params, **model_at(server, model=model)).response == "hi"
    assert paths(server) == [path]


def test_the_choice_follows_each_requests_model(ask, serve):
    server = serve(lambda call: output("hi") if call.path == RESPONSES else completion(VERDICT))
    ask.all("ab", check="rubric:It greets.", judge_model="gpt-5.4", concurrency=1, **model_at(server, model=PRO))
    assert paths(server) == [RESPONSES, CHAT] * 2


def test_a_base_url_can_ask_for_it(ask, serve):
    server = serve(any_format)
    ask(**model_at(server, "vllm", RESPONSES))
    assert paths(server) == [RESPONSES]


@pytest.mark.parametrize(
    "refusal",
    [
        ONLY_RESPONSES,
        api_error(400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."),
        api_error(400, "The chatCompletion operation does not work with the specified model, m."),
    ],
)
def test_a_model_under_another_name_moves_there_when_its_server_says_so(ask, serve, refusal):
    server = serve(lambda call: refusal if call.path == CHAT else output("hi"))
    assert [result.response for result in ask.all("ab", concurrency=1, **model_at(server))] == ["hi", "hi"]
    assert paths(server) == [CHAT, RESPONSES, RESPONSES]


@pytest.mark.parametrize("refusal", [Respond(b"Cannot POST /v1/responses", 404), api_error(403, "Missing scopes")])
def test_a_gateway_without_it_is_asked_on_chat_completions(ask, serve, refusal):
    server = serve(lambda call: refusal if call.path == RESPONSES else any_format(call))
    assert [result.response for result in ask.all("ab", concurrency=1, **model_at(server, model=PRO))] == ["hi", "hi"]
    assert paths(server) == [RESPONSES, CHAT, CHAT]


def test_a_server_that_has_neither_stops_the_run(ask, serve):
    server = serve(lambda call: ONLY_RESPONSES)
    ask(**model_at(server, model=PRO))
    assert "--base-url" in ask.file["aborted"]
    assert paths(server) == [RESPONSES, CHAT]


def test_a_parameter_that_it_lacks_is_named_and_never_dropped(ask, serve):
    server = serve(lambda call: ONLY_RESPONSES if call.path == CHAT else api_error(400, "Unknown", param="seed"))
    ask(param={"seed": 1}, **model_at(server, model=PRO))
    assert "'seed'" in ask.file["aborted"]
    assert [call.json["seed"] for call in server.calls] == [1, 1]


def test_an_azure_deployment_is_asked_under_v1(ask, serve):
    server = serve(any_format)
    ask(**model_at(server, "azure", "/openai/deployments/d?api-version=2024-10-21", PRO))
    assert (server.calls[0].path, server.calls[0].json["model"]) == ("/openai/v1/responses", "d")


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({}, {}),
        ({"param": {"store": True}}, {"store": True}),
        (
            {"param": GRAMMAR_PARAMS},
            {
                "tools": [{"type": "custom", "name": "sql", "format": {"type": "grammar", **GRAMMAR}}],
                "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "sql"}]},
            },
        ),
        ({"param": {"max_tokens": 9, "temperature": 1}}, {"max_output_tokens": 9, "temperature": 1}),
        (
            {"param": {"reasoning_effort": "high", "reasoning": {"summary": "auto"}}},
            {"reasoning": {"effort": "high", "summary": "auto"}},
        ),
        ({"param": {"response_format": {"type": "json_object"}}}, {"text": {"format": {"type": "json_object"}}}),
        (
            {"param": {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "refund"}}}},
            {
                "tools": [{"type": "function", "strict": False, **TOOL["function"]}],
                "tool_choice": {"type": "function", "name": "refund"},
            },
        ),
    ],
)
def test_nothing_is_stored_and_chat_parameters_are_translated(ask, serve, fields, sent):
    server = serve(any_format)
    ask(**model_at(server, model=PRO), **fields)
    usual = {"model": PRO, "input": [{"role": "user", "content": "Hello?"}], "store": False}
    assert server.calls[0].json == usual | sent


def test_the_users_text_options_and_the_judges_schema_are_both_sent(ask, serve):
    server = serve(any_format)
    ask(judge_param={"text": {"verbosity": "low"}}, **judged_at(server, model=PRO))
    text = server.calls[0].json["text"]
    assert "pass" in text["format"].pop("schema")["properties"]
    assert text == {"verbosity": "low", "format": {"type": "json_schema", "name": "reply", "strict": True}}


def incomplete(reason, *items):
    return output(*items, status="incomplete", incomplete_details={"reason": reason})


ANSWERS = [
    (output({"type": "reasoning", "content": [{"text": "Lyon?"}]}, "Paris"), "Paris", "stop"),
    (output(said("Lyon?", phase="commentary"), said("Paris", phase="final_answer")), "Paris", "stop"),
    (output({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), "No.", "refusal"),
    (incomplete("content_filter"), "", "refusal"),
    (incomplete("max_output_tokens", "Par"), "Par", "length"),
    (output("Par", usage={"output_tokens": 9}), "Par", "length"),
]


def test_only_the_final_answer_is_read(ask, serve):
    server = serve(in_turn(*(reply for reply, _, _ in ANSWERS)))
    results = ask.all(
        map(str, range(len(ANSWERS))), param={"max_tokens": 9}, concurrency=1, **model_at(server, model=PRO)
    )
    assert [(result.response, result.finish) for result in results] == [row[1:] for row in ANSWERS]


def test_tool_calls_and_usage_are_read(ask, serve):
    calls = (
        {"type": "function_call", "name": "refund", "arguments": '{"a": 1}'},
        {"type": "custom_tool_call", "name": "sql", "input": "select 1"},
        {"type": "web_search_call", "action": {"query": "q"}},
    )
    usage = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    result = ask(**model_at(serve(lambda call: output(*calls, usage=usage)), model=PRO))
    expected = [("refund", {"a": 1}), ("sql", "select 1"), ("web_search", {"query": "q"})]
    assert ([call[:2] for call in calls_of(result)], tokens_of(result)) == (expected, (9, 5, 4, 0))


@pytest.mark.parametrize(
    "reply",
    [
        output("Par", status="failed", error={"code": "server_error", "message": "Lost"}),
        output("Par", status="in_progress"),
        output(),
    ],
)
def test_a_response_that_was_not_finished_is_asked_for_again(ask, serve, reply):
    reply.headers["Retry-After"] = "0"
    assert ask(retries=1, **model_at(serve(in_turn(reply, output("Paris"))), model=PRO)).response == "Paris"


@pytest.mark.parametrize(
    "reply",
    [
        incomplete("max_output_tokens", {"type": "reasoning"}),
        incomplete("reasoning_deadline_exceeded", said("Let me see.", phase="commentary")),
        output(status="failed", error={"code": "bio_policy", "message": "No"}),
    ],
)
def test_a_response_with_no_answer_fails_its_case(ask, serve, reply):
    server = serve(lambda call: reply)
    assert (ask(retries=2, **model_at(server, model=PRO)).error_kind, len(server.calls)) == ("case", 1)


def test_a_run_is_answered_judged_and_priced_with_no_setting(workspace, serve):
    def handle(call):
        verdict = json.dumps({"reason": "It names the city.", "pass": True})
        return output(verdict if "text" in call.json else "Paris", usage={"input_tokens": 9, "output_tokens": 2})

    server = serve(handle)
    workspace.write("cases.json", [{"query": "Capital of France?", "checks": ["rubric:It names a city."]}])
    flags = ("--provider", "openai", "--base-url", f"{server.url}/v1", "--model", PRO)
    workspace.run("run", "--dataset", "cases.json", *flags, "--max", "cost=1", expect=0)
    assert [(call.path, call.json["store"]) for call in server.calls] == [(RESPONSES, False)] * 2
    assert workspace.json()["results"][0]["response"] == "Paris"
