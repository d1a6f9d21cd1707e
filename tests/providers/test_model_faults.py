import pytest

from ciel_eval.core.errors import CallFailed, CielEvalError, RunAborted
from ciel_eval.core.provider import ProviderSpec
from ciel_eval.providers import connect
from tests.support.calling import api_error, in_turn, provider_at, question, runtime
from tests.support.loopback import Respond, completion


@pytest.mark.parametrize(
    ("reply", "cure"),
    [
        (api_error(401, "Incorrect API key provided"), "refused the API key.*OPENAI_API_KEY"),
        (Respond(b"<html>Forbidden</html>", 403), "refused the API key"),
        (Respond([{"error": {"code": 400, "message": "API key not valid."}}], 400), "refused the API key"),
        (api_error(429, "Over quota", type="insufficient_quota", code=None), "no credit"),
        (api_error(429, "Over", code="project_spend_limit_exceeded"), "no credit"),
        *[
            (api_error(429, "Over", type="rate_limit_error", details={"error_code": code}), "no credit")
            for code in ("enforced_spend_limit_reached", "contract_spend_limit_reached")
        ],
        (api_error(429, "Budget has been exceeded!", type="budget_exceeded"), "no credit"),
        (api_error(400, "Your credit balance is too low to access the API"), "no credit"),
        (api_error(200, "Pay up", code=402), "no credit"),
        (api_error(404, "No access", code="model_not_found"), "model 'a-model'.*--model"),
        (api_error(404, "model: a-model", type="not_found_error"), "model 'a-model'"),
        (Respond({"error": "model 'a-model' not found"}, 404), "model 'a-model'"),
        (Respond({"object": "error", "message": "Invalid model: a-model"}, 400), "model 'a-model'"),
        (Respond(b"Not Found", 404), "--base-url"),
        (Respond(b"", 308, {"Location": "/elsewhere"}), "--base-url"),
        (api_error(400, "Unsupported value", param="temperature"), "'temperature'.*--param"),
        (api_error(400, "`temperature` is deprecated for this model"), "'temperature'"),
    ],
)
def test_what_no_call_can_survive_stops_the_run_at_the_first(serve, reply, cure):
    server = serve(lambda call: reply)
    with pytest.raises(RunAborted, match=cure):
        provider_at(server).answer(question(params={"temperature": 0}))
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    "reply",
    [
        api_error(400, "Too long with max_tokens", code="context_length_exceeded"),
        api_error(400, "request (5031 tokens) is over", type="exceed_context_size_error", code=400),
        api_error(400, "prompt is too long: 300000 tokens"),
        api_error(500, "the input exceeds the context length"),
        api_error(429, "Request too large for a-model on tokens per min", code="rate_limit_exceeded"),
        api_error(400, "The response was filtered", code="content_filter"),
        api_error(403, "a-model requires moderation. Your input was flagged"),
        api_error(400, "messages.0: text must not be empty, so stop"),
        Respond(b"", 413),
        api_error(400, "input length and `max_tokens` exceed context limit"),
        Respond({"detail": [{"msg": "bad", "input": "Why do I have insufficient credits?"}]}, 422),
    ],
)
def test_a_request_refused_for_what_it_holds_fails_its_case_and_is_not_retried(serve, reply):
    server = serve(lambda call: reply)
    with pytest.raises(CallFailed) as failure:
        provider_at(server).answer(question(params={"max_tokens": 9, "stop": "x"}))
    assert (failure.value.kind, len(server.calls)) == ("case", 1)


@pytest.mark.parametrize(
    "reply",
    [
        api_error(503, "Loading model", type="unavailable_error", code=503),
        api_error(529, "Overloaded", type="overloaded_error"),
        api_error(429, "You exceeded your current quota, please check your plan and billing details.", code=429),
        api_error(429, "Limit 30000 tokens per min. Requested 20.", code="rate_limit_exceeded"),
        api_error(502, "upstream said: model not found"),
        api_error(200, "Provider returned error", code=502),
        api_error(200, "Slow down", code=429),
    ],
)
def test_what_is_transient_is_retried(serve, reply):
    assert provider_at(serve(in_turn(reply, completion("hi")))).answer(question()).text == "hi"


def test_a_wait_named_only_in_the_message_is_obeyed(serve):
    server = serve(lambda call: Respond({"error": {"message": "Quota exceeded. Please retry in 900.5s."}}, 429))
    with pytest.raises(RunAborted, match="wait of 900 s"):
        provider_at(server).answer(question())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Sign in</html>",
        b"data: {}\n\n",
        [],
        {"choices": []},
        {"choices": [{"message": None}]},
        {"choices": [{"message": {}, "finish_reason": "error"}]},
        {"choices": [{"message": {"content": 7}}]},
        {"choices": [{"message": {"content": "Par"}, "error": {"code": 502, "message": "lost"}}]},
        {"error": "something broke"},
    ],
)
@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_success_that_holds_no_answer_is_an_outage_and_never_an_empty_answer(serve, name, body):
    provider = connect(ProviderSpec(name, "m", serve(lambda call: Respond(body)).url), runtime(retries=0))
    with pytest.raises(CallFailed) as failure:
        provider.answer(question())
    assert failure.value.kind == "outage"


@pytest.mark.parametrize("status", [200, 400, 401, 429, 500])
@pytest.mark.parametrize("padding", [0, 150, 280])
def test_a_key_that_the_server_quotes_reaches_no_message_even_in_part(serve, status, padding):
    server = serve(lambda call: api_error(status, "x" * padding + call.headers["Authorization"] + "\n::error::"))
    server_key = {"MINE": "s3cr3t-" + "0" * 40}
    provider = provider_at(server, env=server_key, api_key_env="MINE")
    with pytest.raises(CielEvalError) as failure:
        provider.answer(question())
    assert "s3cr3t" not in str(failure.value)
    assert "\n" not in str(failure.value)
