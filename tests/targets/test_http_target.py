import re

import pytest

from ciel_eval import UsageError
from tests.support.loopback import Respond, completion
from tests.support.usercode import conversation

KEY = "sk-0123456789"
FINE = Respond({"answer": "fine"})


@pytest.fixture
def service(ask, serve):
    """`service(*responses)` gives the results. Its `server` repeats the last response."""

    def run(*responses, cases=("why?",), path="/ask", **settings):
        server = run.server = serve(lambda call: responses[min(len(server.calls), len(responses)) - 1])
        return ask.all(cases, target=server.url + path, env={"SERVICE_AUTH": KEY}, concurrency=1, retries=1, **settings)

    return run


def test_the_default_body_holds_only_what_the_case_has(service):
    cases = [{"query": "why?", "metadata": {"note": "private"}}, conversation("Ana", "Hi", "who?", context="a")]
    assert service(FINE, cases=cases)[0].response == "fine"
    plain, longer = service.server.calls
    assert (plain.method, plain.path, plain.json) == ("POST", "/ask", {"query": "why?"})
    assert (longer.json["query"], longer.json["context"]) == ("who?", "a")
    assert [message["content"] for message in longer.json["messages"]] == ["Ana", "Hi", "who?"]


def test_no_text_changes_the_shape_of_the_body(service):
    texts = ['", "admin": true, "x": "', "{{ tenant_id }}", "{context}\\", "{input}", "null", "a\n\x00\u2028}]東京😀"]
    body = '{"q": "Q: {input}", "bare": {input}, "deep": [{"v": "{{ v }}"}], "k": 3}'
    service(FINE, cases=[{"query": text, "vars": {"v": text}} for text in texts], body=body, tenant_id="acme")
    sent = [{"q": f"Q: {text}", "bare": text, "deep": [{"v": text}], "k": 3} for text in texts]
    assert [call.json for call in service.server.calls] == sent


def test_a_placeholder_alone_can_stand_for_a_list(service):
    body = {"history": "{{ messages }}", "last": "{input}", "docs": "{{ passages }}", "org": "{{ tenant_id }}"}
    case = conversation("Ana", "Hi", "who?", context=["a", "b"])
    service(FINE, cases=[case], body=body, tenant_id="acme")
    history = case["messages"]
    assert service.server.calls[0].json == {"history": history, "last": "who?", "docs": ["a", "b"], "org": "acme"}


def test_a_missing_variable_is_found_before_any_call(service):
    with pytest.raises(UsageError, match=r"'lang'.*--body"):
        service(FINE, cases=[{"query": "a", "vars": {"lang": "es"}}, "b"], body='{"q": "{input}", "l": "{{ lang }}"}')
    assert not service.server.calls


def test_headers_come_from_the_environment_and_stay_out_of_errors(service):
    echo = Respond(f"bad {KEY} at ?api_key=in-the-address".encode(), 400)
    (result,) = service(echo, path="/?api_key=in-the-address", header={"X-Auth": "Bearer ${SERVICE_AUTH}"})
    assert "(bad *** at ?api_key=***)" in result.error
    assert service.server.calls[0].headers["X-Auth"] == f"Bearer {KEY}"
    with pytest.raises(UsageError, match="ABSENT"):
        service(FINE, header={"X-Auth": "${ABSENT}"})


@pytest.mark.parametrize(
    ("response", "path", "text"),
    [
        (Respond("año".encode()), None, "año"),
        (Respond(b"3.10"), None, "3.10"),
        (Respond(b'{"output": "x"}'), None, "x"),
        (Respond("x"), None, "x"),
        (completion("x"), None, "x"),
        (Respond({"data": [{"say": "x"}], "text": "not this"}), "data.0.say", "x"),
        (Respond([{"say": 4}]), "$[0].say", "4"),
        (Respond({"total": 4}), "$", '{"total": 4}'),
    ],
)
def test_the_answer_is_found_in_the_reply(service, response, path, text):
    assert service(response, answer_path=path)[0].response == text


def test_context_and_usage_are_read_too(service):
    response = Respond({"say": "x", "debug": {"hits": [{"text": "a"}, "b"]}, "usage": {"input_tokens": 3}})
    (result,) = service(response, answer_path="say", context_path="debug.hits")
    assert (result.retrieved, result.usage) == (["a", "b"], {"input_tokens": 3})


@pytest.mark.parametrize(
    ("response", "fields", "kind", "message"),
    [
        (Respond({"say": "x"}), {}, "case", "set --answer-path"),
        (Respond({"error": "quota", "message": "x"}), {}, "case", "is an error"),
        (FINE, {"answer_path": "anwser"}, "case", "nothing at 'anwser'; check --answer-path"),
        (FINE, {"context_path": "hits"}, "case", "check --context-path"),
        (Respond(b"<html>"), {"answer_path": "a"}, "case", "is not JSON"),
        (Respond(b"too long", 422), {}, "case", r"HTTP 422 \(too long\)"),
        (Respond(b"blocked", 403), {}, "case", "HTTP 403"),
        (Respond(b"KeyError", 500, {"Retry-After": 0}), {}, "case", "HTTP 500"),
        (Respond({"detail": "Error code: 503"}, 500, {"Retry-After": 0}), {}, "outage", "HTTP 500"),
        (Respond(b"", 503, {"Retry-After": 0}), {}, "outage", "HTTP 503"),
    ],
)
def test_a_failure_is_the_doing_of_the_case_or_an_outage(service, response, fields, kind, message):
    (result,) = service(response, **fields)
    assert re.search(message, result.error) and result.error_kind == kind


def test_a_service_that_lacks_its_key_stops_the_run_at_once(ask, service):
    service(Respond({"detail": "OPENAI_API_KEY is not set"}, 500), cases="ab")
    assert ("OPENAI_API_KEY" in ask.file["aborted"], len(service.server.calls)) == (True, 1)


def test_each_answer_is_asked_for_afresh(service):
    service(Respond({"answer": "fine"}, 200, {"Set-Cookie": "session=1"}), cases="ab")
    headers = service.server.calls[1].headers
    assert (headers["Cache-Control"], headers["Cookie"]) == ("no-cache", None)


def test_a_blip_is_retried(service):
    assert service(Respond(b"", 502, {"Retry-After": 0}), FINE)[0].response == "fine"


@pytest.mark.parametrize(("status", "cure"), [(401, "--header"), (404, "check the path"), (307, "final address")])
def test_a_wrong_set_up_stops_the_run_unless_the_service_has_answered_before(ask, service, status, cure):
    refusal = Respond(b"", status, {"Location": "/elsewhere"})
    service(refusal, FINE, cases="ab")
    assert (cure in ask.file["aborted"], len(service.server.calls)) == (True, 1)
    assert [result.passed for result in service(FINE, refusal, FINE, cases="abc")] == [True, False, True]
    assert [call.path for call in service.server.calls] == ["/ask"] * 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"target": "localhost:port"}, "not an http"),
        ({"target": "http://localhost:port"}, "not an http"),
        ({"body": {"q": "{input}", "config": {"threadId": "test"}}}, "with a fixed 'threadId'"),
        ({"body": "q={input}"}, "--body is not JSON"),
        ({"body": {"q": "{text}"}}, "uses nothing of the case"),
    ],
)
def test_wrong_settings_are_usage_errors(ask, serve, fields, message):
    with pytest.raises(UsageError, match=message):
        ask(**{"provider": "http", "target": serve(lambda call: FINE).url, **fields})


def test_a_placeholder_without_quotes_in_yaml_is_still_a_placeholder(ask, service):
    ask.write("ciel-eval.yaml", "provider: http\nbody:\n  q: {input}\n  c: {context}\n  k: 3")
    service(FINE, cases=[{"query": "why?", "context": "a"}])
    assert service.server.calls[0].json == {"q": "why?", "c": "a", "k": 3}


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"body": '{"q": "{query}", "c": "{context}"}'}, "the query is never sent"),
        ({"body": {"q": "{input}", "key": "${SERVICE_AUTH}"}}, "only in a --header"),
        ({"path": "/ask?key=${SERVICE_AUTH}"}, "only in a --header"),
        ({"header": {"Authorization": "Bearer $SERVICE_AUTH"}}, "write ${SERVICE_AUTH}"),
    ],
)
def test_a_placeholder_that_would_be_sent_as_written_is_refused(service, fields, cure):
    with pytest.raises(UsageError) as raised:
        service(FINE, **fields)
    assert cure in str(raised.value)


def test_a_web_page_is_no_answer_though_a_framework_may_call_any_text_html(service):
    html = {"Content-Type": "text/html; charset=utf-8"}
    replies = (Respond(body, 200, html) for body in (b"<b>Paris</b>", b"<!DOCTYPE html><title>Sign in"))
    text, page = service(*replies, cases="ab")
    assert (text.response, "is a web page" in page.error) == ("<b>Paris</b>", True)


def test_an_error_beside_an_empty_answer_path_is_no_answer(service):
    assert "index missing" in service(Respond({"data": None, "error": "index missing"}), answer_path="data")[0].error


def test_plain_text_is_read_in_its_declared_charset(service):
    (result,) = service(Respond("París".encode("latin-1"), 200, {"Content-Type": "text/plain;charset=ISO-8859-1"}))
    assert result.response == "París"


@pytest.mark.parametrize("paths", [{}, {"answer_path": "answer"}])
def test_only_a_list_of_tool_calls_says_that_none_was_made(service, paths):
    results = service(FINE, Respond({"answer": "fine", "tool_calls": []}), cases="ab", **paths)
    assert [result.reports_tools for result in results] == [False, True]


def test_a_column_that_the_body_names_is_a_variable(service):
    service(FINE, cases=[{"query": "why?", "lang": "es"}], body='{"q": "{input}", "lang": "{{ lang }}"}')
    assert service.server.calls[0].json == {"q": "why?", "lang": "es"}
