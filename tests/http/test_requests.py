"""What is sent to a service, and what is made of its replies."""

import gzip
import socket
import threading
import time
from collections import defaultdict
from itertools import count

import pytest

from tests.conftest import Workspace
from tests.support.calling import AT_ONCE, raw_server
from tests.support.loopback import Loopback, Respond

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
PAST, FUTURE = "Wed, 21 Oct 2015 08:00:00 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"
OVER_THE_LIMIT = 17 * 2**20

TEXTS = [
    ("", "año".encode(), "año"),
    ("text/plain", "año".encode(), "año"),
    ("text/plain; charset=UTF-8", "año".encode("utf-8-sig"), "año"),
    ("text/plain;charset=ISO-8859-1", "año".encode("latin-1"), "año"),
    ('Text/Plain; Charset="Shift_JIS"', "東京".encode("shift_jis"), "東京"),
    ("text/plain; charset=utf-16", "東京".encode("utf-16"), "東京"),
    *[(f"text/plain; charset={name}", "año".encode(), "año") for name in ("", "utf8mb4", "undefined", "hex")],
    ("application/json; charset=iso-8859-1", '{"answer": "año"}'.encode("utf-8-sig"), "año"),
    ("application/json", b'{"answer": "a\xc3"}', "a\ufffd"),
]
# The status and the headers of a first reply, and whether the call is then made again.
REFUSALS = [
    *[(status, AT_ONCE, True) for status in (408, 409, 429, 500, 502, 503, 529)],
    *[(status, AT_ONCE, False) for status in (400, 401, 403, 404, 422, 501)],
    (400, {**AT_ONCE, "x-should-retry": "true"}, True),
    (503, {**AT_ONCE, "x-should-retry": "false"}, False),
    (503, {"Retry-After": "3600.5"}, False),
    (503, {"Retry-After": "3600", "retry-after-ms": "1"}, True),
    (503, {"Retry-After": FUTURE}, False),
    *[(503, {"Retry-After": text}, True) for text in (PAST, "-1", "soon", "nan", "inf", PAST.replace("2015", "99999"))],
]
# The replies to each case, before the service answers "ok". A wrong address would stop a run that has had no answer
# yet, so there are more good replies at the start than there are workers.
SCRIPTS = {
    **{f"text {n}": [Respond(body, headers={"Content-Type": kind})] for n, (kind, body, _) in enumerate(TEXTS)},
    "東京": [Respond(b"ok", headers={"Set-Cookie": "session=1"})],
    "wait": [Respond(b"", 503, {"retry-after-ms": "500"})],
    "hopeless": [Respond(b"", 503, AT_ONCE)] * 9,
    "nested": [Respond(b"[" * 100_000, headers={"Content-Type": "application/json"})],
    "large": [Respond(b"", headers={"Content-Length": OVER_THE_LIMIT})],
    "large inside": [Respond(gzip.compress(bytes(OVER_THE_LIMIT), 1), headers={"Content-Encoding": "gzip"})],
    "redirect": [Respond(b"", 307, {"Location": "/elsewhere"})],
    **{f"refusal {n}": [Respond(b"", status, headers)] for n, (status, headers, _) in enumerate(REFUSALS)},
}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Each case's result in one run, with the `calls` that the service got for it and their `times`."""
    workspace, calls, times = Workspace(tmp_path_factory.mktemp("scripted")), defaultdict(list), defaultdict(list)

    def handle(call):
        name = call.json["query"]
        calls[name].append(call)
        times[name].append(time.perf_counter())
        return [*SCRIPTS[name], Respond(b"ok")][len(calls[name]) - 1]

    workspace.write("cases.json", [{"query": name, "expected": "ok"} for name in SCRIPTS])
    with Loopback(handle) as server:
        flags = ["--provider=http", f"--target={server.url}/a b?c=d", '--body={"query": "{{ query }}"}']
        workspace.run("run", "--dataset=cases.json", *flags, "--concurrency=10", "--retries=4", expect=3)
    results = workspace.json()["results"]
    return {one["query"]: one | {"calls": calls[one["query"]], "times": times[one["query"]]} for one in results}


def test_json_goes_out_to_the_quoted_address(scripted):
    [call] = scripted["東京"]["calls"]
    assert (call.path, call.headers["Content-Type"]) == ("/a%20b?c=d", "application/json")
    assert scripted["東京"]["passed"]


def test_no_cookie_is_kept(scripted):
    assert not any("Cookie" in call.headers for result in scripted.values() for call in result["calls"])


@pytest.mark.parametrize("number", range(len(TEXTS)), ids=[kind for kind, _, _ in TEXTS])
def test_text_is_in_its_declared_charset_or_else_utf_8(scripted, number):
    assert scripted[f"text {number}"]["response"] == TEXTS[number][2]


@pytest.mark.parametrize("number", range(len(REFUSALS)), ids=[f"{status} {sent}" for status, sent, _ in REFUSALS])
def test_only_what_is_transient_and_soon_over_is_retried(scripted, number):
    result, is_retried = scripted[f"refusal {number}"], REFUSALS[number][2]
    assert (len(result["calls"]), result["passed"]) == (1 + is_retried, is_retried)


def test_retries_end(scripted):
    assert (len(scripted["hopeless"]["calls"]), scripted["hopeless"]["error_kind"]) == (5, "outage")


def test_a_wait_is_kept_and_is_not_latency(scripted):
    first, second = scripted["wait"]["times"]
    assert second - first >= 0.5
    assert scripted["wait"]["latency_ms"] < (second - first) * 1000


@pytest.mark.parametrize(
    ("name", "cause"), [("redirect", "307"), ("nested", "JSON"), ("large", "16 MB"), ("large inside", "16 MB")]
)
def test_a_redirect_or_an_unreadable_reply_costs_one_call_of_one_case(scripted, name, cause):
    assert (len(scripted[name]["calls"]), scripted[name]["error_kind"]) == (1, "case")
    assert cause in scripted[name]["error"]


def test_a_date_to_retry_at_is_read_by_the_servers_clock(ask):
    reply = f"HTTP/1.1 429 No\r\nDate: {PAST.replace('08:', '07:')}\r\nRetry-After: {PAST}\r\nContent-Length: 0\r\n\r\n"
    with raw_server(lambda connection: read_request(connection) and connection.sendall(reply.encode())) as port:
        assert "3,600 s" in ask(f"http://127.0.0.1:{port}", expect=3).output


def test_a_reply_that_hangs_or_drips_times_out(ask):
    replies = [
        (b"", b""),
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n", b" "),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n"),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", b" "),
    ]

    def talk(connection):
        start, drip = replies.pop()
        connection.sendall(start)
        for _ in range(1000):
            connection.sendall(drip)
            time.sleep(0.02)

    with raw_server(talk) as port:
        done = ask(f"http://127.0.0.1:{port}", "--timeout=0.3", "--concurrency=5", cases=5, expect=3)
    assert ["timed out" in result["error"] for result in done.results] == [True] * 5


def read_request(connection):
    """Return the bytes of one request with a JSON body, or none if the client has hung up."""
    received = b""
    while not received.endswith(b"}") and (data := connection.recv(9999)):
        received += data
    return received


def test_half_a_reply_is_asked_for_again(ask):
    replies = [OK[:-1], OK]
    with raw_server(lambda connection: read_request(connection) and connection.sendall(replies.pop(0))) as port:
        assert ask(f"http://127.0.0.1:{port}", "--retries=1").results[0]["response"] == "ok"


def test_a_connection_serves_several_calls_and_its_closing_costs_no_retry(ask):
    connections = []

    def answer_twice_then_hang_up(connection):
        connections.append(connection)
        for _ in range(2):
            read_request(connection)
            connection.sendall(OK)
        read_request(connection)

    with raw_server(answer_twice_then_hang_up) as port:
        assert [result["passed"] for result in ask(f"http://127.0.0.1:{port}", cases=6).results] == [True] * 6
    assert len(connections) == 3


def test_calls_that_take_turns_to_send_still_wait_for_their_replies_together(ask, serve):
    together = threading.Barrier(4, timeout=30)

    def handle(call):
        together.wait()
        return Respond(b"ok")

    server = serve(handle)
    assert [result["passed"] for result in ask(server.url, "--concurrency=4", cases=12).results] == [True] * 12
    assert len({call.json["query"] for call in server.calls}) == 12


def test_an_error_names_the_host_and_nothing_else_of_the_url(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        error = ask(f"http://me:pw@{host}/hooks/T1?sig=s", expect=3).results[0]["error"]
    assert host in error and "refused" in error
    assert not [part for part in ("me:", "hooks", "sig") if part in error]


def test_credentials_in_the_url_are_sent_as_basic_and_become_secrets(ask, serve):
    server = serve(lambda call: Respond("long@password東京".encode()))
    done = ask(server.url.replace("//", "//me:long%40password東京@"), expect=1)
    assert server.calls[0].headers["Authorization"] == "Basic bWU6bG9uZ0BwYXNzd29yZOadseS6rA=="
    assert done.results[0]["response"] == "***"


def test_the_users_headers_replace_ours_in_any_letter_case(ask, serve):
    server = serve(lambda call: Respond(b"ok"))
    ask(server.url.replace("//", "//me:pw@"), "--header=authorization=Bearer key", "--header=content-type=text/x")
    sent = server.calls[0].headers
    assert (sent.get_all("Authorization"), sent.get_all("Content-Type")) == (["Bearer key"], ["text/x"])


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port", "http://*.localhost"])
def test_a_wrong_address_is_found_before_any_call(ask, url):
    assert "--target" in ask(url, expect=2).stderr


@pytest.mark.parametrize(("dies", "exit_code"), [(True, 0), (False, 1)])
def test_a_service_that_dies_on_the_last_case_has_not_broken_it(workspace, serve, dies, exit_code):
    server = serve(lambda call: Respond({"answer": "yes"}))
    workspace.write("cases.json", [{"query": f"Question {number}", "expected": "yes"} for number in range(30)])
    flags = ["--dataset", "cases.json", "--provider", "http", "--target", server.url, "--concurrency", 1]
    workspace.run("run", *flags, "--repeats", 4, "--out", "base.json", expect=0)
    calls = count(1)

    def handle(call):
        fails = next(calls) >= 30 if dies else b"Question 29" in call.body
        return Respond(b"", 503, {"Retry-After": "0"}) if fails else Respond({"answer": "yes"})

    server.handle = handle
    workspace.run("regression", *flags, "--baseline", "base.json", expect=exit_code)
