import json
import re

import pytest

from tests.support.asking import model_at
from tests.support.calling import (
    any_format,
    api_error,
    in_turn,
)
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
def test_what_no_call_can_survive_stops_the_run_at_the_first(ask, serve, reply, cure):
    server = serve(lambda call: reply)
    ask.all("ab", param={"temperature": 0}, concurrency=1, retries=2, **model_at(server))
    assert re.search(cure, ask.file["aborted"])
    assert len(server.calls) == 1


REFUSALS = [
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
]


def test_a_request_refused_for_what_it_holds_fails_its_case_and_is_not_retried(ask, serve):
    server = serve(lambda call: REFUSALS[int(call.prompt)])
    cases = list(map(str, range(len(REFUSALS))))
    results = ask.all(cases, param={"max_tokens": 9, "stop": "x"}, retries=2, **model_at(server))
    assert ([result.error_kind for result in results], len(server.calls)) == (["case"] * len(cases), len(cases))


TRANSIENT = [
    api_error(503, "Loading model", type="unavailable_error", code=503),
    api_error(529, "Overloaded", type="overloaded_error"),
    api_error(429, "You exceeded your current quota, please check your plan and billing details.", code=429),
    api_error(429, "Limit 30000 tokens per min. Requested 20.", code="rate_limit_exceeded"),
    api_error(502, "upstream said: model not found"),
    api_error(200, "Provider returned error", code=502),
    api_error(200, "Slow down", code=429),
]


def test_what_is_transient_is_retried(ask, serve):
    turns = [in_turn(reply, completion("hi")) for reply in TRANSIENT]
    server = serve(lambda call: turns[int(call.prompt)](call))
    results = ask.all(map(str, range(len(turns))), retries=1, concurrency=1, **model_at(server))
    assert [result.response for result in results] == ["hi"] * len(turns)


def test_a_wait_named_only_in_the_message_is_obeyed(ask, serve):
    server = serve(lambda call: Respond({"error": {"message": "Quota exceeded. Please retry in 900.5s."}}, 429))
    ask(retries=1, **model_at(server))
    assert "900 s" in ask.file["aborted"]


NO_ANSWERS = [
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
]


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_success_that_holds_no_answer_is_an_outage_and_never_an_empty_answer(ask, serve, name):
    server = serve(lambda call: Respond(NO_ANSWERS[int(call.prompt)]) if call.prompt.isdigit() else any_format(call))
    cases = [query for at in range(len(NO_ANSWERS)) for query in (str(at), f"so that the service is up {at}")]
    results = ask.all(cases, concurrency=1, **model_at(server, name))
    assert [result.error_kind for result in results] == ["outage", None] * len(NO_ANSWERS)


@pytest.mark.parametrize(("status", "padding"), [(200, 0), (400, 150), (400, 280), (401, 280), (429, 280), (500, 0)])
def test_a_key_that_the_server_quotes_reaches_no_message_even_in_part(ask, serve, status, padding):
    server = serve(lambda call: api_error(status, "x" * padding + call.headers["Authorization"] + "\n::error::"))
    result = ask(env={"MINE": "s3cr3t-" + "0" * 40}, api_key_env="MINE", **model_at(server))
    said = ask.file["aborted"] or result.error
    assert "HTTP" in said and "\n" not in said
    assert "s3cr3t" not in json.dumps(ask.file)
