"""What we send and read, held against OpenAI's and Anthropic's own SDKs. Every call goes to a loopback server."""

import subprocess
import sys
from collections.abc import Iterable
from importlib import import_module
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import RunAborted
from ciel_eval.core.provider import ProviderSpec, Request, ToolCall, UnusableReply, Usage
from ciel_eval.core.steps import Step
from ciel_eval.providers import connect_embedder, describe
from ciel_eval.providers.wire import responses
from tests.support.calling import CLOSED, TOOL, any_format, provider_at, question, runtime
from tests.support.loopback import Respond

pytestmark = pytest.mark.real

CALLED = Message("assistant", "Looking.", (Step("tool", "No such order", "refund", {"a": "1"}, failed=True),))
TURNS = (Message("system", "Be brief."), Message("user", "a"), CALLED, Message("assistant", "b"), Message("user", "c"))
REQUEST_TYPES = {
    "chat/completions": "openai.types.chat.completion_create_params:CompletionCreateParamsNonStreaming",
    "responses": "openai.types.responses.response_create_params:ResponseCreateParamsNonStreaming",
    "messages": "anthropic.types.message_create_params:MessageCreateParamsNonStreaming",
}
MODELS = {
    "chat/completions": ("openai", "gpt-5.2"),
    "responses": ("openai", "gpt-5.5-pro"),
    "messages": ("anthropic", "claude-sonnet-5"),
}


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    """`sdk("module:name")` is that name in the newest SDKs, which are installed into a scratch folder."""
    folder = str(tmp_path_factory.mktemp("sdks"))
    install = ("-m", "pip", "install", "--quiet", "--no-compile", "--target", folder, "openai", "anthropic", "boto3")
    subprocess.run([sys.executable, *install], check=True)
    sys.path.append(folder)
    yield lambda name: getattr(import_module(name.partition(":")[0]), name.partition(":")[2])
    sys.path.remove(folder)


def fits(value, hint):
    """Stricter than pydantic, which skips unknown keys and does not look into an Iterable."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Annotated, Required, NotRequired):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, argument) for argument in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(hint):
        fields = get_type_hints(hint, include_extras=True)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_keys and all(fits(item, fields[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if (origin and issubclass(origin, Iterable)) or getattr(origin, "__name__", "") == "SequenceNotStr":
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, int | float if hint is float else hint)


def body_for(serve, path, **fields):
    server = serve(any_format)
    name, model = MODELS[path]
    provider_at(server, name, model=model).answer(Request(TURNS, **fields))
    assert [call.path for call in server.calls] == [f"/v1/{path}"]
    return server.calls[0].json


ANY_FORMAT = [
    {},
    {"json_schema": CLOSED},
    {"params": {"max_tokens": 9, "tools": [TOOL], "tool_choice": "required"}},
    {"params": {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "refund"}}}},
    {"params": {"max_completion_tokens": 9, "tools": [{"type": "function", "function": {"name": "ping"}}]}},
]
JSON_SCHEMA = {"type": "json_schema", "json_schema": {"name": "order", "schema": CLOSED}}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        *[(path, fields) for path in MODELS for fields in ANY_FORMAT],
        ("responses", {"params": {"reasoning_effort": "high", "verbosity": "low", "response_format": JSON_SCHEMA}}),
        ("messages", {"params": {"stop": ".", "thinking": {"type": "adaptive"}}}),
        ("messages", {"params": {"output_config": {"effort": "low"}}, "json_schema": CLOSED}),
    ],
)
def test_each_request_fits_the_sdks_type(sdk, serve, path, fields):
    assert fits(body_for(serve, path, **fields), sdk(REQUEST_TYPES[path]))


@pytest.mark.parametrize(
    ("path", "mistake"),
    [
        ("chat/completions", {"max_output_tokens": 9}),
        ("responses", {"max_tokens": 9}),
        ("responses", {"tools": [TOOL]}),
        ("messages", {"tools": [TOOL]}),
        ("messages", {"stop_sequences": "."}),
    ],
)
def test_an_untranslated_parameter_would_not_fit(sdk, serve, path, mistake):
    assert not fits(body_for(serve, path) | mistake, sdk(REQUEST_TYPES[path]))


def test_every_model_that_the_sdk_lists_for_responses_alone_is_sent_there(sdk):
    *_, only_responses = get_args(sdk("openai.types.shared.responses_model:ResponsesModel"))
    assert "o3-pro" in get_args(only_responses)
    assert [model for model in get_args(only_responses) if not responses.is_needed(model, {})] == []


def read(sdk, serve, path, reply_type, body):
    """The Reply made of a body that the SDK's own type has accepted and written out."""
    whole = sdk(reply_type).model_validate(body).model_dump(mode="json", by_alias=True)
    name, model = MODELS[path]
    return provider_at(serve(lambda call: Respond(whole)), name, model=model).answer(question(case=Case("c1", "a")))


def values_of(model, field):
    hint = model.model_fields[field].annotation
    return set(get_args(hint if get_origin(hint) is Literal else get_args(hint)[0]))


WHOLE = ("Paris", (ToolCall("refund", {"a": "1"}),), Usage(9, 5, 4, 2))
CALL = {"name": "refund", "arguments": '{"a": "1"}'}
CACHE = {"cached_tokens": 4, "cache_write_tokens": 2}


def test_every_chat_completion_is_read(sdk, serve):
    finishes = {"stop": "stop", "tool_calls": "stop", "function_call": "stop"}
    finishes |= {"length": "length", "content_filter": "refusal"}
    assert finishes.keys() == values_of(sdk("openai.types.chat.chat_completion:Choice"), "finish_reason")
    message = {
        "role": "assistant",
        "content": "Paris",
        "tool_calls": [{"id": "1", "type": "function", "function": CALL}],
    }
    usage = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14, "prompt_tokens_details": CACHE}
    for reason, finish in finishes.items():
        choice = {"index": 0, "finish_reason": reason, "message": message}
        body = {"id": "1", "created": 1, "model": "m", "object": "chat.completion", "choices": [choice], "usage": usage}
        reply = read(sdk, serve, "chat/completions", "openai.types.chat:ChatCompletion", body)
        assert (reply.text, reply.tool_calls, reply.usage, reply.finish) == (*WHOLE, finish)


def test_every_response_is_read(sdk, serve):
    def message(text, phase):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        fixed = {"id": "1", "type": "message", "role": "assistant", "status": "completed"}
        return {**fixed, "phase": phase, "content": content}

    items = [
        {"id": "1", "type": "reasoning", "summary": [{"type": "summary_text", "text": "Lyon?"}]},
        message("Let me look.", "commentary"),
        {"type": "function_call", "call_id": "1", **CALL},
        message("Paris", "final_answer"),
    ]
    usage = {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14, "input_tokens_details": CACHE}
    usage["output_tokens_details"] = {"reasoning_tokens": 3}
    body = {"id": "1", "created_at": 1, "model": "m", "object": "response", "output": items, "usage": usage}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    reasons = values_of(sdk("openai.types.responses.response:IncompleteDetails"), "reason")
    for reason in (None, *reasons):
        state = (
            {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {"status": "completed"}
        )
        reply = read(sdk, serve, "responses", "openai.types.responses:Response", body | state)
        finish = {None: "stop", "content_filter": "refusal"}.get(reason, "length")
        assert (reply.text, reply.tool_calls, reply.usage, reply.finish) == (*WHOLE, finish)


def test_every_claude_message_is_read(sdk, serve):
    finishes = dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop") | {"refusal": "refusal"}
    finishes |= dict.fromkeys(("max_tokens", "pause_turn", "model_context_window_exceeded"), "length")
    assert {*finishes, "schema_enforcement_failed"} == set(get_args(sdk("anthropic.types:StopReason")))
    call = {"type": "tool_use", "id": "1", "name": "refund", "input": {"a": "1"}, "caller": {"type": "direct"}}
    usage = {"input_tokens": 3, "output_tokens": 5, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
    body = {"id": "1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    body["content"] = [{"type": "text", "text": "Paris"}, call]
    for reason, finish in finishes.items():
        reply = read(sdk, serve, "messages", "anthropic.types:Message", {**body, "stop_reason": reason})
        assert (reply.text, reply.tool_calls, reply.usage, reply.finish) == (*WHOLE, finish)
    thinking = [{"type": "thinking", "thinking": "Lyon?", "signature": "s"}]
    for change in ({"stop_reason": "schema_enforcement_failed"}, {"stop_reason": "max_tokens", "content": thinking}):
        with pytest.raises(UnusableReply):
            read(sdk, serve, "messages", "anthropic.types:Message", body | change)


def test_embeddings_are_asked_for_and_read(sdk, serve):
    body = {"object": "list", "model": "m", "usage": {"prompt_tokens": 2, "total_tokens": 2}}
    body["data"] = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    server = serve(lambda call: Respond(sdk("openai.types:CreateEmbeddingResponse").model_validate(body).model_dump()))
    assert connect_embedder(ProviderSpec("openai", "m", server.url), runtime()).embed(["a"]) == ([[0.5]], Usage(2))
    assert fits(server.calls[0].json, sdk("openai.types:EmbeddingCreateParams"))


ASK = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello?"}]}


@pytest.mark.parametrize("kind", ["Enforced", "Contract"])
def test_what_the_sdk_calls_a_spent_budget_stops_the_run(sdk, serve, kind):
    details = {"error_code": f"{kind.lower()}_spend_limit_reached"}
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "No", "details": details}}
    server = serve(lambda call: Respond(error, 429))
    with pytest.raises(sdk(f"anthropic.types.shared:{kind}SpendLimitReachedError")):
        sdk("anthropic:Anthropic")(base_url=server.url, api_key="k", max_retries=0).messages.create(model="m", **ASK)
    with pytest.raises(RunAborted, match="no credit"):
        provider_at(server, "anthropic").answer(question())


AWS_KEYS = {"aws_region": "eu-west-1", "aws_access_key": "ASIA-TEST-ID", "aws_secret_key": "made-up"}
VERTEX = {"region": "europe-west4", "project_id": "acme", "access_token": "made-up"}
ENV = {
    "AWS_REGION": "eu-west-1",
    "AWS_ACCESS_KEY_ID": "ASIA-TEST-ID",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GOOGLE_CLOUD_PROJECT": "acme",
    "GOOGLE_CLOUD_LOCATION": "europe-west4",
    "GOOGLE_OAUTH_ACCESS_TOKEN": "made-up",
}


@pytest.mark.parametrize(
    ("client", "options", "root", "name", "model"),
    [
        ("AnthropicBedrockMantle", AWS_KEYS, "/anthropic", "bedrock", "anthropic.claude-sonnet-5"),
        ("AnthropicBedrock", AWS_KEYS, "", "bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("AnthropicVertex", VERTEX, "/v1", "vertex", "claude-haiku-4-5@20251001"),
    ],
)
def test_claude_in_a_cloud_is_addressed_and_signed_as_by_the_sdk(sdk, serve, client, options, root, name, model):
    make, server = sdk(f"anthropic:{client}"), serve(any_format)
    assert describe(ProviderSpec(name, model), ENV).endpoint.startswith(str(make(**options).base_url).rstrip("/"))
    make(base_url=server.url + root, max_retries=0, **options).messages.create(model=model, **ASK)
    provider_at(server, name, ENV, path="", model=model).answer(question(params={"max_tokens": 9}))
    theirs, ours = ((call.path, call.json.keys(), call.headers["Authorization"].split(",")[0]) for call in server.calls)
    assert ours == theirs
