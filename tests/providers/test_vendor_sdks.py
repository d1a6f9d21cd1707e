"""What we send and read, held against the vendors' own SDKs. Every call goes to a loopback server."""

import json
import struct
import subprocess
import sys
import zlib
from collections.abc import Iterable
from importlib import import_module
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import RunAborted
from ciel_eval.core.provider import ProviderSpec, Request, Runtime, ToolCall, UnusableReply, Usage
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.steps import Step
from ciel_eval.providers import connect, connect_embedder, describe
from ciel_eval.usercode.shapes import plain
from ciel_eval.wire import responses
from ciel_eval.wire.replies import read_vendor_reply
from tests.providers.test_addresses import no_aws_account  # noqa: F401 - a fixture
from tests.support.calling import CLOSED, GRAMMAR_PARAMS, TOOL, any_format, in_turn
from tests.support.loopback import Respond
from tests.support.streaming import chat_reply, claude_reply, converse_reply, gemini_reply, responses_reply, sse

pytestmark = pytest.mark.real

CALLED = Message("assistant", "Looking.", (Step("tool", "No such order", "refund", {"a": "1"}, outcome="failed"),))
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
    install = ("-m", "pip", "install", "--quiet", "--no-compile", "--target", folder)
    subprocess.run([sys.executable, *install, "openai", "anthropic", "boto3", "google-genai"], check=True)
    sys.path.append(folder)
    yield lambda name: getattr(import_module(name.partition(":")[0]), name.partition(":")[2])
    sys.path.remove(folder)


def provider_at(server, name="openai", env=None, path="/v1", model="a-model", **spec):
    return connect(ProviderSpec(name, model, server.url + path, **spec), Runtime(env or {}, Secrets(), retries=2))


def question(text="Hello?", **fields):
    return Request((Message("user", text),), **fields)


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
        ("chat/completions", {"params": GRAMMAR_PARAMS}),
        ("responses", {"params": GRAMMAR_PARAMS}),
        ("messages", {"params": {"stop": ".", "seed": 1, "thinking": {"type": "adaptive"}}}),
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
        ("responses", {"tool_choice": GRAMMAR_PARAMS["tool_choice"]}),
        ("messages", {"seed": 1}),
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
    assert connect_embedder(ProviderSpec("openai", "m", server.url), Runtime({}, Secrets())).embed(["a"]) == (
        [[0.5]],
        Usage(2),
    )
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
        ("AnthropicBedrock", AWS_KEYS, "", "bedrock", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a1"),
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


def test_each_aws_partition_has_the_domain_that_botocore_gives_it(sdk):
    session = sdk("boto3:Session")("ASIA-TEST-ID", "made-up")
    regions = "us-gov-west-1 cn-north-1 eusc-de-east-1 us-iso-east-1 us-isob-east-1 us-isof-south-1 eu-isoe-west-1"
    for region in regions.split():
        theirs = session.client("bedrock-runtime", region).meta.endpoint_url
        assert describe(ProviderSpec("bedrock", "anthropic.m:0"), {"AWS_REGION": region}).endpoint == f"{theirs}/model"


def test_openais_models_on_vertex_are_addressed_as_by_the_sdk(sdk, serve):
    place = sdk("openai.providers.vertex:vertex")(project="acme", location="europe-west4", token_provider=lambda: "k")
    theirs, server = sdk("openai:OpenAI")(provider=place).base_url, serve(any_format)
    provider_at(server, "vertex", ENV, path="", model="gpt-5.5").answer(question())
    assert server.calls[0].path == f"{theirs.path}responses"
    assert str(theirs).startswith(describe(ProviderSpec("vertex", "gpt-5.5"), ENV).endpoint)


def named(events):
    return sse(*((event["type"], event) for event in events))


def aws_frames(events):
    """AWS's binary event stream."""
    body = b""
    for event in events:
        [(kind, payload)] = event.items()
        fields = {":message-type": "event", ":event-type": kind}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in fields.items()
        )
        data = json.dumps(payload).encode()
        frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
        body += frame + struct.pack(">I", zlib.crc32(frame))
    return Respond(body, headers={"Content-Type": "application/vnd.amazon.eventstream"})


def google(sdk, server):
    return sdk("google.genai:Client")(api_key="made-up", vertexai=False, http_options={"base_url": server.url})


def assert_all_are_read_alike(whole, *streams):
    reply = read_vendor_reply(plain(whole))
    assert (reply.text, reply.tool_calls, reply.usage) == (
        "Paris",
        (ToolCall("refund", {"order": 42}),),
        Usage(9, 5, 4),
    )
    assert [read_vendor_reply(plain(list(stream))) for stream in streams] == [reply] * len(streams)


def test_what_openais_sdk_returns_from_chat_completions_is_read(sdk, serve):
    whole, events = chat_reply()
    server = serve(in_turn(Respond(whole), sse(*events, "[DONE]")))
    chat = sdk("openai:OpenAI")(base_url=server.url, api_key="made-up").chat.completions
    returned = chat.create(model="m", **ASK)
    with chat.stream(model="m", **ASK) as helper:
        assert_all_are_read_alike(returned, helper, chat.create(model="m", stream=True, **ASK))


def test_what_openais_sdk_returns_from_responses_is_read(sdk, serve):
    whole, events = responses_reply()
    server = serve(in_turn(Respond(whole), named(events)))
    create = sdk("openai:OpenAI")(base_url=server.url, api_key="made-up").responses.create
    assert_all_are_read_alike(create(model="m", input="a"), create(model="m", input="a", stream=True))


def test_what_anthropics_sdk_returns_is_read(sdk, serve):
    whole, events = claude_reply()
    server = serve(in_turn(Respond(whole), named(events)))
    messages = sdk("anthropic:Anthropic")(base_url=server.url, api_key="made-up").messages
    returned = messages.create(model="m", **ASK)
    with messages.stream(model="m", **ASK) as helper:
        assert_all_are_read_alike(returned, helper, messages.create(model="m", stream=True, **ASK))


def test_what_googles_sdk_returns_is_read(sdk, serve):
    whole, events = gemini_reply()
    client = google(sdk, serve(in_turn(Respond(whole), sse(*events))))
    returned = client.models.generate_content(model="m", contents="a")
    assert_all_are_read_alike(returned, client.models.generate_content_stream(model="m", contents="a"))


def test_what_boto3_returns_from_converse_is_read(sdk, serve):
    whole, events = converse_reply()
    server = serve(in_turn(Respond(whole), aws_frames(events)))
    client = sdk("boto3:Session")("ASIA-TEST-ID", "made-up").client(
        "bedrock-runtime", "eu-west-1", endpoint_url=server.url
    )
    assert_all_are_read_alike(client.converse(modelId="m"), client.converse_stream(modelId="m")["stream"])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_function_that_googles_sdk_runs_is_one_call_with_its_result(sdk, serve, is_streamed):
    def refund(order: int) -> str:
        return "ok"

    calling, events = gemini_reply()
    done = {
        **calling,
        "candidates": [{"content": {"role": "model", "parts": [{"text": "Done"}]}, "finishReason": "STOP"}],
    }
    client = google(sdk, serve(in_turn(*((sse(*events), sse(done)) if is_streamed else map(Respond, (calling, done))))))
    ask = {"model": "m", "contents": "a", "config": {"tools": [refund]}}
    returned = (
        list(client.models.generate_content_stream(**ask)) if is_streamed else client.models.generate_content(**ask)
    )
    reply = read_vendor_reply(plain(returned))
    assert [(step.name, step.text, step.outcome) for step in reply.steps if step.kind == "tool"] == [
        ("refund", '{"result": "ok"}', "done")
    ]
    assert (reply.text, sum(step.kind == "model" for step in reply.steps)) == ("Done", 2)


def finish_of(reply):
    try:
        return read_vendor_reply(reply).finish
    except UnusableReply:
        return "error"


def test_only_a_normal_stop_of_gemini_or_converse_is_read_as_one(sdk):
    reasons = [reason.value for reason in sdk("google.genai.types:FinishReason")]
    assert [reason for reason in reasons if finish_of(gemini_reply(reason)[0]) == "stop"] == ["STOP"]
    reasons = sdk("botocore.session:Session")().get_service_model("bedrock-runtime").shape_for("StopReason").enum
    normal = {reason for reason in reasons if finish_of(converse_reply(reason)[0]) == "stop"}
    assert normal == {"end_turn", "tool_use", "stop_sequence"}
