"""What is sent to a model, and what is made of its reply."""

import pytest

from tests.support.asking import calls_of, judged_at, model_at, tokens_of
from tests.support.calling import (
    CLOSED,
    TOOL,
    VERDICT,
    any_format,
    api_error,
)
from tests.support.loopback import Respond, chat


@pytest.fixture
def read(ask, serve):
    """`read(bodies)` gives the result that is made of each of a server's bodies."""

    def read(bodies, name="openai", **settings):
        server = read.server = serve(lambda call: Respond(bodies[int(call.prompt)]))
        return ask.all(map(str, range(len(bodies))), **model_at(server, name), **settings)

    return read


@pytest.fixture
def sent(ask, serve):
    """`sent(name)` is the body that the server gets."""

    def send(name, case="Hello?", model="a-model", role=model_at, **settings):
        server = serve(any_format)
        ask(case, **role(server, name, model=model), **settings)
        return server.calls[0].json

    return send


def choice(finish_reason="stop", **message):
    return {"choices": [{"finish_reason": finish_reason, "message": message}]}


def test_nothing_is_sent_that_the_user_did_not_set(sent):
    assert sent("openai") == {"model": "a-model", "messages": [{"role": "user", "content": "Hello?"}]}


@pytest.mark.parametrize(
    ("name", "params", "fields"),
    [
        ("openai", {"temperature": 0, "top_k": {"a": [1]}, "seed": None}, {"temperature": 0, "top_k": {"a": [1]}}),
        ("openai", {"max_tokens": 9}, {"max_tokens": 9}),
        ("azure", {"max_tokens": 9}, {"max_completion_tokens": 9}),
        ("ollama", {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ("mistral", {"seed": 1}, {"random_seed": 1}),
        ("anthropic", {"seed": 1}, {"max_tokens": 4096}),
        ("anthropic", {"max_completion_tokens": 9, "stop": "."}, {"max_tokens": 9, "stop_sequences": ["."]}),
        ("anthropic", {"thinking": {"budget_tokens": 5000}}, {"thinking": {"budget_tokens": 5000}, "max_tokens": 9096}),
    ],
)
def test_parameters_pass_through_under_the_names_each_service_takes(sent, name, params, fields):
    body = sent(name, param=params)
    assert {key: body[key] for key in body.keys() - {"model", "messages"}} == fields


@pytest.mark.parametrize("name", ["openai", "vllm"])
def test_a_gateway_that_wants_the_newer_name_for_the_limit_gets_it_from_then_on(ask, serve, name):
    refusal = api_error(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    server = serve(chat(lambda call: refusal if "max_tokens" in call.json else str(call.json["max_completion_tokens"])))
    results = ask.all("ab", param={"max_tokens": 9}, concurrency=1, **model_at(server, name))
    assert [result.response for result in results] == ["9", "9"]
    assert len(server.calls) == 3


def test_anthropic_gets_the_system_prompt_apart_from_the_turns(ask, sent):
    turns = [{"role": role, "content": text} for role, text in (("user", "a"), ("assistant", "b"), ("user", "c"))]
    body = sent("anthropic", {"messages": turns}, system=ask.write("system.txt", "Be brief."))
    assert (body["system"], body["messages"]) == ("Be brief.", turns)


def test_a_judge_is_sent_a_schema_that_strict_mode_takes(sent):
    wanted = sent("openai", role=judged_at)["response_format"]
    schema = wanted["json_schema"]["schema"]
    assert wanted == {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}
    assert (schema["required"], schema["additionalProperties"]) == (list(schema["properties"]), False)
    body = sent("anthropic", role=judged_at, judge_param={"output_config": {"effort": "low"}})
    assert body["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": schema}}


@pytest.mark.parametrize(
    "refusal", [api_error(400, "unknown field"), api_error(422, "extra"), api_error(500, "no response_format here")]
)
def test_a_server_that_refuses_schemas_is_asked_without_from_then_on(ask, serve, refusal):
    server = serve(chat(lambda call: refusal if "response_format" in call.json else VERDICT))
    assert all(result.passed for result in ask.all("ab", concurrency=1, retries=2, **judged_at(server)))
    assert len(server.calls) == 3


def test_one_refused_case_does_not_switch_schemas_off(ask, serve):
    server = serve(chat(lambda call: api_error(400, "no") if b"refused-case" in call.body else VERDICT))
    results = ask.all(["refused-case", "next"], concurrency=1, **judged_at(server))
    assert [result.error_kind for result in results] == ["check", None]
    assert "response_format" in server.calls[-1].json


REPLIES = [
    (choice(content=" Paris\n"), " Paris\n", "stop"),
    (choice(content=None), "", "stop"),
    (choice("model_length", content="Par"), "Par", "length"),
    (choice(content=None, refusal="I cannot."), "I cannot.", "refusal"),
    ({"choices": [{"finish_reason": "content_filter"}]}, "", "refusal"),
    ({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}, "", "refusal"),
    (choice("RECITATION", content="It was the"), "It was the", "refusal"),
    (choice(content=[{"type": "thinking", "thinking": []}, {"type": "text", "text": "Paris"}]), "Paris", "stop"),
    (choice(content="\n<think>Lyon?\nNo.</think>\n\nParis"), "Paris", "stop"),
    (choice(content="Lyon? No.\n</think>\n\nParis"), "Paris", "stop"),
    (choice(content="Use <think> and </think> tags."), "Use <think> and </think> tags.", "stop"),
    ({**choice(content="Paris"), "error": None}, "Paris", "stop"),
]


def test_the_answer_is_found_in_each_shape_of_reply(read):
    results = read([body for body, _, _ in REPLIES])
    assert [(one.response, one.finish, one.error) for one in results] == [(*row[1:], None) for row in REPLIES]


def test_tool_calls_keep_their_arguments_parsed_or_raw(read):
    calls = [{"function": {"name": "f", "arguments": text}} for text in ('{"a": 1}', '{"a": ', "", {"b": 2})]
    (result,) = read([choice("tool_calls", content=None, tool_calls=calls)])
    assert [call["arguments"] for call in result.tool_calls] == [{"a": 1}, '{"a": ', {}, {"b": 2}]


COUNTS = [
    ({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}, (9, 2, 4, 0)),
    ({"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 30, "prompt_tokens_details": None}, (9, 21, 0, 0)),
    (
        {"prompt_tokens": 9, "completion_tokens": None, "prompt_tokens_details": {"cached_tokens": 99}},
        (9, 0, 9, 0),
    ),
    ({"prompt_tokens": 0, "completion_tokens": float("nan")}, None),
    (None, None),
]


def test_usage_is_read_and_is_unknown_when_absent(read):
    results = read([{**choice(content="a"), "usage": counts} for counts, _ in COUNTS])
    assert list(map(tokens_of, results)) == [tokens for _, tokens in COUNTS]


STATED = [
    ({"cost": 0.25}, 0.25),
    ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
    ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
    ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.75),
    ({"cost": 0, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
    ({"cost": 0, "is_byok": True, "cost_details": None}, None),
]


def test_a_stated_cost_includes_what_the_users_own_key_was_charged(read):
    bodies = [{**choice(content="a"), "usage": {"prompt_tokens": 1, **stated}} for stated, _ in STATED]
    assert [result.cost for result in read(bodies, "openrouter")] == [cost for _, cost in STATED]
    assert read(bodies[:1], "openai")[0].cost is None  # in an unknown unit


@pytest.mark.parametrize(
    ("name", "body", "params", "reports"),
    [
        ("openai", choice(content="a"), {}, False),
        ("openai", choice(content="a"), {"tools": []}, False),
        ("openai", choice(content="a"), {"tools": [TOOL]}, True),
        ("openai", choice(content="a", tool_calls=[]), {}, True),
        ("anthropic", {"content": []}, {}, False),
        ("anthropic", {"content": []}, {"tools": [TOOL]}, True),
        ("anthropic", {"content": [{"type": "mcp_tool_use", "name": "f"}]}, {}, True),
    ],
)
def test_no_calls_means_none_only_when_the_model_could_have_made_one(read, name, body, params, reports):
    assert read([body], name, param=params)[0].reports_tools is reports


THOUGHT = {"type": "thinking", "thinking": "Lyon?"}
PAR = {"type": "text", "text": "Par"}


@pytest.mark.parametrize(
    ("name", "body", "params"),
    [
        ("openai", choice("length", content=None, reasoning="Hmm"), {}),
        ("openai", choice("length", content="<think>Paris, or"), {"max_tokens": 9}),
        ("openai", choice("length", content="<reasoning>Paris, or"), {}),
        ("openai", {"choices": [{"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}]}, {}),
        ("anthropic", {"content": [THOUGHT], "stop_reason": "max_tokens"}, {"max_tokens": 9}),
        ("anthropic", {"content": [THOUGHT, PAR], "stop_reason": "max_tokens"}, {}),
        ("anthropic", {"content": [PAR], "stop_reason": "schema_enforcement_failed"}, {}),
    ],
)
def test_a_reply_with_no_answer_to_grade_fails_its_case_once_and_keeps_its_usage(read, name, body, params):
    (result,) = read([{**body, "usage": {"output_tokens": 9, "completion_tokens": 9}}], name, param=params, retries=2)
    assert (result.error_kind, tokens_of(result), len(read.server.calls)) == ("case", (0, 9, 0, 0), 1)


def test_an_answer_cut_off_by_the_users_own_limit_is_graded(read):
    body = {"content": [THOUGHT, PAR], "stop_reason": "max_tokens"}
    (result,) = read([body], "anthropic", param={"max_tokens": 9})
    assert (result.response, result.finish, result.error) == ("Par", "length", None)


def test_a_verdict_that_failed_its_schema_is_not_passed_to_the_judges_reader(ask, serve):
    body = {"content": [{"type": "text", "text": VERDICT}], "stop_reason": "schema_enforcement_failed"}
    result = ask(**judged_at(serve(lambda call: Respond(body)), "anthropic"))
    assert (result.passed, result.error_kind) == (False, "check")


@pytest.mark.parametrize(
    ("model", "thinking", "limit"),
    [
        ("claude-haiku-4-5", None, 4096),
        ("claude-3-haiku@20240307", None, 4096),
        ("claude-opus-4-7", {"type": "adaptive"}, 20480),
        ("claude-sonnet-5", None, 20480),
        ("anthropic.claude-fable-5", None, 20480),
        ("claude-sonnet-5", {"type": "disabled"}, 4096),
    ],
)
def test_claudes_default_limit_leaves_room_for_thinking(sent, model, thinking, limit):
    assert sent("anthropic", model=model, param={"thinking": thinking})["max_tokens"] == limit


def test_claude_takes_tools_in_its_own_form_or_in_openais(sent):
    own = {"name": "refund", "description": "Pays back.", "input_schema": CLOSED}
    body = sent("anthropic", param={"tools": [TOOL, own], "tool_choice": "required"})
    assert (body["tools"], body["tool_choice"]) == ([own, own], {"type": "any"})


@pytest.mark.parametrize(("reason", "finish"), [("tool_use", "stop"), ("max_tokens", "length"), ("refusal", "refusal")])
def test_anthropics_blocks_and_cached_tokens_are_read(read, reason, finish):
    blocks = [
        {"type": "thinking", "thinking": "Lyon?"},
        {"type": "text", "text": "Par"},
        {"type": "tool_use", "name": "f", "input": {"a": 1}},
        {"type": "text", "text": "is"},
    ]
    counts = {"input_tokens": 5, "output_tokens": 2, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 20}
    (result,) = read([{"content": blocks, "stop_reason": reason, "usage": counts}], "anthropic")
    assert (result.response, result.finish, calls_of(result)) == ("Paris", finish, [("f", {"a": 1}, None, None)])
    assert tokens_of(result) == (35, 2, 10, 20)


def test_embeddings_come_in_the_order_of_the_texts(ask, serve):
    def embed(call):
        vectors = [[0, 1] if text == "Lyon" else [1, 0] for text in call.json["input"] if text != "lost"]
        return Respond({"data": [{"index": at, "embedding": one} for at, one in enumerate(vectors)][::-1]})

    server = serve(embed)
    cases = [{"query": "Capital?", "expected": expected} for expected in (["Lyon", "Paree"], "Lyon", "lost")]
    settings = {"embedding_base_url": server.url, "embedding_model": "small", "concurrency": 1}
    results = ask.all(cases, mock_response="Paris", check="similarity", **settings)
    assert [(result.passed, result.error_kind) for result in results] == [(True, None), (False, None), (False, "check")]
    assert (server.calls[0].path, server.calls[0].json["model"]) == ("/v1/embeddings", "small")
