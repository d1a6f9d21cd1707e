"""What no command shows of the client: its memory, its connections, and options that only other services use."""

import gc
import gzip
import sys
import threading
import time
import tracemalloc
from contextlib import nullcontext

import pytest
import trustme
from urllib3.util import parse_url

from ciel_eval import UsageError
from ciel_eval.http import Http, Retry, Unreachable
from ciel_eval.http.host import proxy_for
from tests.http.simulation import runtime
from tests.support.calling import AT_ONCE, in_turn, raw_server
from tests.support.loopback import Respond

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def test_the_caller_can_say_what_is_transient(serve):
    server = serve(in_turn(Respond(b"busy"), Respond(b"done")))
    response = Http(runtime()).request("GET", server.url, triage=lambda got: Retry(0) if got.text == "busy" else None)
    assert response.text == "done"


def test_a_stop_ends_the_wait_but_allows_a_first_attempt(serve):
    stopped = runtime()
    stopped.stop.set()
    server = serve(lambda call: Respond(b"", 503, {"Retry-After": "100"}))
    assert Http(stopped).request("GET", server.url).status == 503
    assert len(server.calls) == 1


def answer_once_then_hang_up(connection):
    connection.recv(9999)
    connection.sendall(OK)
    connection.recv(9999)


def test_a_call_that_must_not_happen_twice_is_never_resent():
    http = Http(runtime())
    with raw_server(answer_once_then_hang_up) as port:
        http.request("GET", f"http://127.0.0.1:{port}")
        with pytest.raises(Unreachable, match="broke off"):
            http.request("GET", f"http://127.0.0.1:{port}", retries=0)


@pytest.mark.parametrize(
    "reply", [Respond(b"x" * 200_000), Respond(gzip.compress(b"x" * 10**7), headers={"Content-Encoding": "gzip"})]
)
def test_a_reply_over_the_limit_is_refused_once_and_the_client_lives_on(serve, reply):
    server = serve(in_turn(reply, Respond(b"x" * 100_000)))
    http = Http(runtime())
    with pytest.raises(Unreachable, match="larger than the limit"):
        http.request("GET", server.url, max_bytes=100_000)
    assert len(http.request("GET", server.url, max_bytes=100_000).body) == 100_000


@pytest.mark.parametrize("value", ["s3cr3t\r\nX-Other: 1", "s3cr3t 東京"])
def test_a_header_that_cannot_be_sent_is_not_quoted(serve, value):
    server = serve(lambda call: Respond())
    http = Http(runtime())
    with pytest.raises(Unreachable) as failure:
        http.request("GET", server.url, headers={"X-Key": value})
    assert "s3cr3t" not in str(failure.value)
    assert http.request("GET", server.url).status == 200


def test_one_calls_cookie_and_headers_do_not_reach_the_next(serve):
    server = serve(lambda call: Respond(headers={"Set-Cookie": "session=1"}))
    http = Http(runtime())
    http.request("POST", server.url, json={}, headers={"X-Key": "1"})
    http.request("GET", server.url)
    assert sorted(server.calls[1].headers) == ["Accept-Encoding", "Host", "User-Agent"]


@pytest.mark.parametrize(
    ("head", "megabytes", "cause"),
    [
        (b"200 OK\r\nConnection: close", 3, "size"),
        (b"307 Moved\r\nLocation: /\r\nConnection: close", 3, "size"),
        (b"200 OK\r\nContent-Length: 2000000", 1, "dropped"),
    ],
)
def test_a_reply_that_was_refused_or_cut_short_does_not_stay_in_memory(head, megabytes, cause):
    reply = b"HTTP/1.1 " + head + b"\r\n\r\n" + b"x" * megabytes * 10**6
    http, errors = Http(runtime(retries=0)), []
    with raw_server(lambda connection: connection.recv(9999) and connection.sendall(reply)) as port:
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(10):
                with pytest.raises(Unreachable) as failure:
                    http.request("GET", f"http://127.0.0.1:{port}", max_bytes=2 * 10**6)
                errors.append(failure.value)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
            gc.enable()
    assert {error.cause for error in errors} == {cause}
    assert held < 2 * 10**6


def test_each_attempt_is_signed_anew_and_its_path_goes_out_as_signed(serve):
    server, numbers = serve(in_turn(Respond(b"", 503, AT_ONCE), Respond())), iter("12")
    path = "/model/arn:aws%2Fa%3A0@v1/converse"

    def sign(url, headers, body):
        return {**headers, "X-Signature": f"{next(numbers)} {url} {body.decode()}"}

    Http(runtime()).request("POST", server.url + path, json=[], sign=sign)
    assert [call.headers["X-Signature"] for call in server.calls] == [f"{n} {server.url}{path} []" for n in "12"]
    assert (server.calls[1].path, server.calls[1].headers["Content-Type"]) == (path, "application/json")


@pytest.mark.parametrize(
    ("head", "first", "rest"),
    [
        (b"Transfer-Encoding: chunked", b"2\r\nab\r\n", b"1\r\nc\r\n0\r\n\r\n"),
        (b"Content-Length: 3", b"ab", b"c"),
        (b"Connection: close", b"ab", b"c"),
    ],
)
def test_a_streamed_reply_is_read_before_it_ends(head, first, rest):
    seen = threading.Event()

    def talk(connection):
        connection.recv(9999)
        connection.sendall(b"HTTP/1.1 200 OK\r\n" + head + b"\r\n\r\n" + first)
        if seen.wait(30):
            connection.sendall(rest)

    def read(response, chunks):
        return [seen.set() or chunk for chunk in chunks]

    with raw_server(talk) as port:
        chunks = Http(runtime()).stream("GET", f"http://127.0.0.1:{port}", read)
    assert [chunk.data for chunk in chunks] == [b"ab", b"c"]
    assert 0 < chunks[0].elapsed_ms < chunks[1].elapsed_ms


def joined(response, chunks):
    return b"".join(chunk.data for chunk in chunks)


@pytest.mark.parametrize("reader", ["stops", "raises", "times out"])
def test_the_connection_of_an_endless_stream_is_closed(reader):
    closed = threading.Event()

    def talk(connection):
        try:
            connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            for _ in range(3000):
                connection.sendall(b".")
                time.sleep(0.01)
        except OSError:
            closed.set()

    read, expected = {
        "stops": (lambda response, chunks: next(chunks), nullcontext()),
        "raises": (lambda response, chunks: int(next(chunks).data), pytest.raises(ValueError, match="invalid literal")),
        "times out": (joined, pytest.raises(Unreachable, match="timed out")),
    }[reader]
    with raw_server(talk) as port, expected:
        http = Http(runtime(retries=0, timeout=0.2 if reader == "times out" else 60))
        http.stream("GET", f"http://127.0.0.1:{port}", read)
    assert closed.wait(10)


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("http://a.corp.test", "other, corp.test", True),
        ("http://corp.test", ".CORP.test", True),
        ("http://a.corp.test", "*.corp.test", True),
        ("http://notcorp.test", "corp.test", False),
        ("http://corp.test:81", "corp.test:81", True),
        ("http://corp.test", "corp.test:81", False),
        ("http://127.0.0.9", "127.0.0.0/8", True),
        ("http://127.0.1.9", "127.0.0.0/24", False),
        ("http://[::1]:81", "localhost,::1", True),
        ("http://[::1]:81", "[::1]:81", True),
        ("http://[fd00::7]", "fd00::/8", True),
        ("http://[fd00::7]", "fe80::/10", False),
        ("http://127.0.0.1:81", "127.0.0.1:81", True),
        ("http://127.0.0.1:82", "127.0.0.1:81", False),
        ("https://corp.test", "other corp.test:443", True),
        ("http://corp.test", "*", True),
        ("http://corp.test", "other,*", True),
        ("http://corp.test", "", False),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(url, no_proxy, direct):
    assert (proxy_for(parse_url(url), {"ALL_PROXY": "127.0.0.1:1", "no_proxy": no_proxy}) is None) == direct


def test_the_systems_store_is_trusted_unless_a_variable_names_a_bundle(secure, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)  # moves OpenSSL's own store; our code reads only the runtime
    assert Http(runtime()).request("GET", secure.url).text == "ok"
    trustme.CA().cert_pem.write_to_path(other := str(tmp_path / "other.pem"))
    with pytest.raises(Unreachable, match="not trusted"):
        Http(runtime({"REQUESTS_CA_BUNDLE": other})).request("GET", secure.url)


def test_a_socks_proxy_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "socks", None)
    with pytest.raises(UsageError, match=r"ALL_PROXY.*ciel-eval\[socks\]"):
        Http(runtime({"ALL_PROXY": "socks5://127.0.0.1:1"})).prepare("http://127.0.0.1:2")


def test_only_the_runtimes_environment_names_a_proxy(serve, monkeypatch):
    server, proxy = serve(lambda call: Respond()), serve(lambda call: Respond())
    monkeypatch.setenv("http_proxy", proxy.url)
    Http(runtime()).request("GET", server.url)
    assert (len(server.calls), proxy.calls) == (1, [])
