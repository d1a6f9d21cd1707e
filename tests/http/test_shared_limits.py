"""Many workers on one service: its rate limit, and its outage. Seconds here are simulated."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ciel_eval import CallFailed, RunAborted
from ciel_eval.http import Http, Limiter, Response
from ciel_eval.http.limiter import Call
from tests.http.simulation import SimulatedClock, runtime, simulate
from tests.support.calling import AT_ONCE, in_turn
from tests.support.loopback import Respond


@pytest.fixture
def clock():
    return SimulatedClock()


@pytest.fixture
def run(serve, clock):
    """Gives each case's outcome. `run.arrivals` holds the time and the case of each request; an answer takes 50 ms."""

    def run(handle, cases, **settings):
        def timed(call):
            run.arrivals.append((clock.now(), call.json))
            reply = handle(call)
            clock.sleep(0.05 + call.json / 1e6)  # so that no two end at the same instant
            return reply

        return simulate(serve(timed).url, cases, runtime(**settings), clock)

    run.arrivals = []
    return run


def statuses(results):
    return [result.status if isinstance(result, Response) else type(result) for result in results]


def token_bucket(clock, rate, headers):
    tokens, filled_at = rate, 0.0

    def handle(call):
        nonlocal tokens, filled_at
        tokens, filled_at = min(rate, tokens + (clock.now() - filled_at) * rate), clock.now()
        if tokens < 1:
            return Respond(b"", 429, headers)
        tokens -= 1
        return Respond()

    return handle


@pytest.mark.parametrize(("headers", "refusals"), [({"Retry-After": "1"}, 40), ({}, 150)])
def test_a_rate_limit_loses_no_case_uses_no_retry_and_is_nearly_filled(run, clock, headers, refusals):
    assert statuses(run(token_bucket(clock, 20, headers), 200, concurrency=30, retries=0)) == [200] * 200
    assert len(run.arrivals) - 200 <= refusals
    assert clock.now() <= 1.2 * (200 - 20) / 20


def test_one_refusal_pauses_every_worker(run):
    run(in_turn(Respond(b"", 429, {"Retry-After": "20"}), Respond()), 12, concurrency=4)
    assert [time >= 20 for time, _ in run.arrivals] == [False] * 4 + [True] * 9


def test_calls_refused_among_answered_ones_wait_as_asked(run):
    def handle(call):
        is_first = sum(case == call.json for _, case in run.arrivals) == 1
        return Respond(b"", 429, {"Retry-After": "100"}) if call.json % 5 == 4 and is_first else Respond()

    assert statuses(run(handle, 40, concurrency=1)) == [200] * 40
    for refused in range(4, 40, 5):
        first, second = (time for time, case in run.arrivals if case == refused)
        assert second - first >= 100


def test_scattered_refusals_do_not_pause_the_others(clock):
    limiter = Limiter(runtime(), clock)
    for attempt in range(1, 41):
        assert limiter.enter()
        if attempt % 5:
            limiter.leave(served=True)
        else:
            assert limiter.throttled(Call(clock.now()), 0 if attempt == 5 else 100, "refused")
    assert clock.now() < 100


@pytest.mark.parametrize(("answered", "rounds"), [(0, 1), (5, 2)])
def test_one_round_of_slow_failures_is_enough_only_for_a_service_that_never_answered(run, clock, answered, rounds):
    last = run(
        lambda call: Respond() if call.json < answered else clock.sleep(60) or Respond(b"", 504), 50, concurrency=5
    )[-1]
    assert isinstance(last, RunAborted)
    assert ("raise --timeout" in str(last)) == (not answered)
    assert (max(time for time, _ in run.arrivals) < 61) == (rounds == 1)


def test_a_slow_call_in_the_servers_only_slot_is_waited_for(run, clock):
    def handle(call):
        if call.json == 0:
            clock.sleep(5)
        return Respond() if clock.now() >= 5 else Respond(b"", 429, AT_ONCE)

    assert statuses(run(handle, 3, concurrency=3)) == [200] * 3


@pytest.mark.parametrize("served", [0, 5])
@pytest.mark.parametrize("concurrency", [1, 20])
def test_a_server_that_only_refuses_ends_the_run(run, served, concurrency):
    last = run(in_turn(*[Respond()] * served, Respond(b"slow down", 429, AT_ONCE)), 200, concurrency=concurrency)[-1]
    assert isinstance(last, RunAborted)
    assert "HTTP 429 (slow down)" in str(last)
    assert len(run.arrivals) < 100


def test_a_limit_by_the_minute_that_names_no_wait_is_waited_out(run, clock):
    results = run(lambda call: Respond(b"", 429 if call.json >= 10 and clock.now() < 60 else 200), 30, concurrency=5)
    assert statuses(results) == [200] * 30


def test_a_limit_that_lifts_in_hours_ends_the_run_at_once(run):
    assert "7,200 s" in str(run(lambda call: Respond(b"", 429, {"Retry-After": "7200"}), 5, concurrency=1)[-1])
    assert len(run.arrivals) == 1


def test_a_case_that_is_always_throttled_fails_alone(run):
    results = run(lambda call: Respond(b"", 429 if call.json == 2 else 200, AT_ONCE), 5, concurrency=1)
    assert statuses(results) == [200, 200, 429, 200, 200]


@pytest.mark.parametrize("status", [429, 503])
def test_a_stop_ends_every_wait_on_the_real_clock(serve, status):
    given = runtime(concurrency=4)
    server = serve(
        lambda call: threading.Timer(0.05, given.stop.set).start() or Respond(b"", status, {"Retry-After": "100"})
    )
    http = Http(given, limiter=Limiter(given))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(http.request, "POST", server.url, json=case) for case in range(20)]
    results = [call.exception() for call in calls]
    assert {(type(result), result.kind) for result in results} == {(CallFailed, "skipped")}
    assert len(server.calls) <= 4


def test_refused_connections_end_the_run(clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        results = simulate(f"http://127.0.0.1:{closed.getsockname()[1]}", 1000, runtime(retries=1), clock)
    assert statuses(results).count(RunAborted) > 900
    assert "Connection refused" in str(results[-1])


@pytest.mark.parametrize("seconds", [0, 10])
def test_a_service_that_dies_ends_the_run(run, clock, seconds):
    def handle(call):
        return Respond() if call.json < 20 else clock.sleep(seconds) or Respond(b"", 503)

    assert "seems to be down" in str(run(handle, 1000, concurrency=5, retries=1)[-1])
    assert len(run.arrivals) < 150


def test_bad_cases_that_fill_every_worker_do_not_end_the_run(run):
    bad = {4, 5, 6, 7}
    failure = Respond(b"", 500, {"retry-after-ms": "2100"})
    results = run(lambda call: failure if call.json in bad else Respond(), 30, concurrency=4, retries=1)
    assert statuses(results) == [500 if case in bad else 200 for case in range(30)]


def test_a_case_that_fails_each_time_it_is_asked_again_is_no_outage(serve, clock):
    server, given = serve(lambda call: Respond(b"", 504 if call.json == "bad" else 200)), runtime(concurrency=1)
    http = Http(given, limiter=Limiter(given, clock))
    results = [http.request("POST", server.url, json=case, subject=case) for case in ["good", *["bad"] * 40]]
    assert statuses(results) == [200, *[504] * 40]
    assert len(server.calls) == 1 + 5 + 39 * 2


def test_a_short_outage_loses_nothing(run, clock):
    assert statuses(run(lambda call: Respond(b"", 503 if clock.now() < 3 else 200), 60, concurrency=20)) == [200] * 60


def test_workers_waiting_for_a_turn_send_nothing_once_the_run_is_aborted(run):
    waits = in_turn(*(Respond(b"", 429, {"Retry-After": seconds}) for seconds in (10, 10, 7200)))
    assert statuses(run(waits, 6, concurrency=3)) == [RunAborted] * 6
    assert len(run.arrivals) == 3
