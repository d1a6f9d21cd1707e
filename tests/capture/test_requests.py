"""Which requests are equal, and what is kept of them. Each case's application sends the requests that it is given."""

import gzip
import json
from datetime import UTC, datetime, timedelta

from tests.support.loopback import Respond, completion

SECRET = "s3cret-value-0123"
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"why": {}, "what": {}}}}}
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": [TOOL]}
SEARCHING = {"body": BODY | {"tools": [{"type": "file_search"}]}}
GEMINI_REPLY = {"candidates": [{"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"}]}
SENDS = f"""
def answer(name):
    for request in json.load(open("requests.json"))[name]:
        body, connection = request.get("body", {BODY!r}), http.client.HTTPConnection(BASE.netloc)
        data = json.dumps(body) if isinstance(body, dict) else map(str.encode, body)
        path = BASE.path + request.get("path", "/chat/completions")
        connection.request(request.get("method", "POST"), path, data, request.get("headers", {{}}))
        reply = connection.getresponse()
        seen = [reply.status, reply.getheader("retry-after"), reply.read().hex()]
    open("seen.json", "w").write(json.dumps(seen))
    return "done"
"""
OUTPUT = {"main.json": ["--threshold", 0], "results.json": ["--baseline", "main.json", "--reuse", "--no-coverage"]}


def send(app, requests, out="main.json", flags=()):
    """Run a case for each list of requests, and return the requests as they were stored, by case."""
    app.write(SENDS)
    app.cases([{"id": name, "query": name, "expected": "done"} for name in requests])
    app.workspace.write("requests.json", requests)
    command = "run" if out == "main.json" else "regression"
    results = app.run(*OUTPUT[out], *flags, out=out, command=command, DB_PASSWORD=SECRET, OUR_KEY="ours")
    return {result["id"]: result["requests"] for result in results["results"]}


def with_system(text):
    return {"body": {**BODY, "messages": [{"role": "system", "content": text}]}}


def clock(**ago):
    return with_system(f"System time: {(datetime.now(UTC) - timedelta(**ago)).isoformat()}")


def gemini_call(call_id, result_id):
    parts = [{"functionCall": {"id": call_id, "name": "f"}}, {"functionResponse": {"id": result_id, "name": "f"}}]
    return {"body": {"contents": [{"parts": parts}]}, "path": "/models/m:generateContent"}


def keyed(key, **headers):
    return {"headers": {"x-api-key": key, **headers}}


def test_which_requests_are_equal(app):
    equal = {
        "labels and order": ({}, {"body": dict(reversed(BODY.items())) | {"user": "u-2", "prompt_cache_key": "k"}}),
        "key and retry count": (keyed("one"), keyed("two", **{"x-stainless-retry-count": "1"})),
        "invented ids": (gemini_call("a", "a"), gemini_call("b", "b")),
        "the present moment": (clock(), clock(seconds=1)),
    }
    unequal = {
        "no key": (keyed("one"), {}),
        "another variable's key": (keyed("ours"), keyed("two")),
        "timeout": ({}, {"headers": {"x-stainless-read-timeout": "0.1"}}),
        "another call's result": (gemini_call("a", "a"), gemini_call("b", "c")),
        "another time": (clock(), clock(hours=1)),
        "parameter": ({}, {"body": BODY | {"temperature": 0}}),
        "schema's order": ({}, {"body": [json.dumps(BODY).replace('"why": {}, "what": {}', '"what": {}, "why": {}')]}),
        "header": ({}, {"headers": {"anthropic-beta": "context-1m"}}),
        "query": ({}, {"path": "/chat/completions?api-version=2"}),
        "space": (with_system("Be brief."), with_system("Be brief. ")),
        "secret": (with_system(SECRET), with_system(SECRET)),
        "vendor's files": (SEARCHING, SEARCHING),
    }
    app.server.handle = lambda call: Respond(GEMINI_REPLY) if "generateContent" in call.path else completion("Hello")
    send(app, {name: [first] for name, (first, _) in (equal | unequal).items()})
    again = send(app, {name: [second] for name, (_, second) in (equal | unequal).items()}, "results.json")
    assert [name for name, [request] in again.items() if request.get("replayed")] == list(equal)
    assert len(app.server.calls) == len(unequal)


def test_a_reply_is_given_once_and_an_error_or_a_date_never(app):
    replies = [Respond({}, 500), completion("Hello"), completion("It is 2031.")]
    app.server.handle = lambda call: replies.pop(0) if replies else completion("New")
    send(app, {"a": [{}, {}, clock()]})
    again = send(app, {"a": [{}, {}, clock()]}, "results.json")
    assert [bool(one.get("replayed")) for one in again["a"]] == [True, False, False]


def test_no_key_header_secret_or_file_is_kept(app):
    halves = [{"choices": [{"delta": {"content": half}}]} for half in (SECRET[:8], SECRET[8:])]
    events = [*halves, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    app.server.handle = lambda call: Respond(stream, headers={"Content-Type": "text/event-stream"})
    key = "key-one-that-a-vault-gave"
    request = with_system(f"{SECRET} {key} data:image/png;base64,iVBORw0KGgo=")
    send(app, {"a": [request | keyed(key) | {"path": "/messages?key=key-two"}]})
    stored = app.workspace.read("main.json")
    assert "*** *** data:image/png;base64,sha256:" in stored
    assert not any(word in stored for word in (SECRET[:8], "key-one", "key-two", "iVBOR"))


def test_what_is_not_understood_passes_untouched(app):
    headers = {"Retry-After": "7", "Content-Encoding": "gzip"}
    app.server.handle = lambda call: Respond(gzip.compress(b"\xff slow down"), 429, headers)
    request = {"method": "PUT", "path": "/files/x%20y?q=1", "body": ["\0a", "b"], "headers": {"X-Own": "v"}}
    app.write(SENDS)
    app.cases([{"query": "a", "expected": "done"}])
    app.workspace.write("requests.json", {"a": [request]})
    app.run()
    assert app.workspace.json("seen.json") == [429, "7", b"\xff slow down".hex()]
    [call] = app.server.calls
    assert (call.method, call.path, call.body, call.headers["X-Own"]) == ("PUT", "/v1/files/x%20y?q=1", b"\0ab", "v")
    assert not any("ciel" in name.lower() for name in call.headers)


def test_text_that_repeats_is_written_once(app):
    turns = [{"role": "user", "content": f"turn-{number}."} for number in range(30)]
    dialogue = [{"body": {"model": "m", "system": "the rules", "messages": turns[: at + 1]}} for at in range(30)]
    app.server.handle = lambda call: completion("Hello")
    stored = send(app, {"a": dialogue, "b": dialogue})
    text = app.workspace.read("main.json")
    assert (text.count("the rules"), text.count("turn-0.")) == (1, 1)
    assert max(len(request["pieces"]) for request in stored["a"]) <= 5

    # Comparing reads the requests and writes them again.
    app.workspace.run("compare", "main.json", "main.json", "--out", "again.json", expect=0)
    first, second = (app.workspace.json(name) for name in ("main.json", "again.json"))
    assert second["texts"] == first["texts"]
    assert [result["requests"] for result in second["results"]] == list(stored.values())
    app.workspace.write("cut.json", first | {"texts": []})
    assert "damaged" in app.workspace.run("compare", "cut.json", "main.json", expect=2).output
