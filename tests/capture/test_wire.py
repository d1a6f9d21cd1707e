"""The recorder alone, where a test must hold both ends of a connection, edit a request or pose as a vendor."""

import json
import socket
import threading
from contextlib import ExitStack
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import pytest

from ciel_eval.capture.recorder import Recorder, Replays
from ciel_eval.capture.routes import Route, Routing
from ciel_eval.core.errors import CallFailed, RunAborted
from ciel_eval.core.provider import Reply, Runtime
from ciel_eval.core.run import Spend
from ciel_eval.core.secrets import Secrets
from ciel_eval.providers.prices import Price, Tariff
from ciel_eval.runner.budget import Budget
from ciel_eval.usercode.tagging import HEADER, STARTUP, tag_of
from tests.support.loopback import Respond, completion

SECRET = "s3cret-value-0123"
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"why": {}, "what": {}}}}}
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": [TOOL]}
GEMINI = "/models/m:generateContent"
GEMINI_REPLY = {"candidates": [{"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"}]}


class Wire:
    def __init__(self, address, stack, keys=None, env=None, of_no_case=(), anywhere=True, kind=Route):
        runtime, self.stack = Runtime(env or {}, Secrets({"DB_PASSWORD": SECRET})), stack
        routing, budget = Routing([kind("BASE", f"{address}/v1", keys)]), Budget(Spend(), None, None)
        self.recorder = Recorder(
            routing, runtime, Tariff(None, Price(1, 1)), budget, Replays(anywhere, of_no_case), 200
        )
        self.base = urlsplit(self.recorder.variables["BASE"])
        stack.callback(self.recorder.close)

    def send(self, body=BODY, path="/chat/completions", headers=None, method="POST"):
        connection = HTTPConnection(self.base.netloc, timeout=30)
        self.stack.callback(connection.close)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, self.base.path + path, data, headers or {})
        return connection.getresponse()

    def record(self, *requests, replay=(), edit=None):
        """Makes one try of these requests, each the arguments of `send`, and returns them as they are kept."""
        recording = self.recorder.open("a-try", replay, edit)
        for request in requests:
            self.send(**request | {"headers": {HEADER: "a-try", **request.get("headers", {})}}).read()
        return recording.attach(Reply()).requests


@pytest.fixture
def wire():
    with ExitStack() as stack:
        yield lambda address, **options: Wire(address, stack, **options)


@pytest.fixture
def raw_server():
    """`raw_server(talk)` gives one connection to `talk`, once its request has begun."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def start(talk):
            def run():
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    talk(connection)

            threading.Thread(target=run, daemon=True).start()
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start


@pytest.mark.parametrize(("preset", "is_replayed"), [("openai", True), (None, False)])
def test_without_reuse_only_a_vendors_replies_are_replayed(wire, serve, preset, is_replayed):
    server = serve(lambda call: completion("Hello"))
    link = wire(server.url, anywhere=False, kind=type("AtLoopback", (Route,), {"preset": preset}))
    assert link.record({}, replay=link.record({}))[0].replayed == is_replayed


def test_text_of_no_case_is_replayed_only_before_the_first_try(wire, serve):
    server = serve(lambda call: completion("Hello"))
    old = wire(server.url).record({}, {})
    link = wire(server.url, of_no_case=old)
    link.send(headers={HEADER: tag_of(STARTUP)}).read()
    link.record()
    link.send(headers={HEADER: tag_of(STARTUP)}).read()
    assert len(server.calls) == 2 + 1


def test_an_edit_is_sent_fresh_and_reaches_a_model_in_the_address(wire, serve):
    server = serve(lambda call: Respond(GEMINI_REPLY))
    link, request = wire(server.url), {"body": {"contents": []}, "path": GEMINI}
    [kept] = link.record(request, replay=link.record(request), edit=lambda body: body | {"model": "n", "x": 1})
    assert (server.calls[1].path, server.calls[1].json) == ("/v1/models/n:generateContent", {"contents": [], "x": 1})
    assert (kept.body, kept.match) == ({"contents": [], "model": "m"}, "")
    for requests, edit in (([request], lambda body: body["missing"]), ([], dict)):
        with pytest.raises(CallFailed) as raised:
            link.record(*requests, edit=edit)
        assert (raised.value.kind, len(server.calls)) == ("outage", 2)


def test_a_stream_is_not_held_back_and_a_cut_is_passed_on(wire, raw_server):
    has_read = threading.Event()

    def talk(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        has_read.wait(30)

    link = wire(raw_server(talk))
    recording, reply = link.recorder.open("only"), link.send()
    assert reply.read(5) == b"first"
    has_read.set()
    with pytest.raises(IncompleteRead):
        reply.read()
    [kept] = recording.attach(Reply()).requests
    assert (kept.match, kept.cost) == ("", None)


def test_a_websocket_is_joined_through(wire, raw_server):
    def talk(connection):
        connection.sendall(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
        connection.sendall(connection.recv(4).upper())

    base = wire(raw_server(talk)).base
    with socket.create_connection((base.hostname, base.port), 30) as client:
        client.sendall(f"GET {base.path}/realtime HTTP/1.1\r\nUpgrade: websocket\r\n\r\n".encode())
        assert client.recv(1024).startswith(b"HTTP/1.1 101")
        client.sendall(b"ping")
        assert client.recv(4) == b"PING"


def test_only_the_address_that_was_handed_out_is_served(wire, serve):
    server = serve(lambda call: completion("Hello"))
    link = wire(server.url)
    assert link.base.hostname == "127.0.0.1"
    for path in ("/v1", f"/{'0' * 48}/0/v1", link.base.path.replace("/0/", "/1/")):
        link.base = link.base._replace(path=path)
        assert link.send().status == 404
    assert server.calls == []


def test_a_key_of_unknown_origin_goes_to_no_address_that_we_inferred(wire, serve):
    server = serve(lambda call: completion("Hello"))
    link = wire(server.url, keys=frozenset({"known"}))
    link.record({"headers": {"Authorization": "Bearer known"}})
    for headers in ({"Authorization": "Bearer from-a-vault"}, {}):
        with pytest.raises(RunAborted, match="set BASE"):
            link.record({"headers": headers})
    assert len(server.calls) == 1


def test_the_users_proxy_is_used_beyond_the_recorder_and_not_before_it(wire, serve):
    server, proxy = serve(lambda call: completion("Direct")), serve(lambda call: completion("Hello"))
    link = wire(server.url, env={"HTTP_PROXY": proxy.url, "NO_PROXY": "intranet"})
    link.record({})
    assert [call.path for call in proxy.calls] == [f"{server.url}/v1/chat/completions"]
    assert link.recorder.variables["NO_PROXY"] == link.recorder.variables["no_proxy"] == "intranet,127.0.0.1"
