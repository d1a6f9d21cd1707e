"""The rate limiter and the outage detector, which all the workers that call one service share."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from ciel_eval.core.errors import RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.http.response import LONGEST_WAIT, backoff

_HEADROOM = 1.25  # a pause lets the server's allowance build up, and only a faster pace uses that
_DOUBLING_SECONDS = 2.0  # the pace keeps rising until the next refusal, so a lifted limit is soon found
_PACED_SECONDS = 30.0
_SLOWEST = 2.0  # calls a second
_BURST = 4  # calls let through together after a pause, so that refusals at random do not make the run serial
_RECENT = 20  # attempts
_FEWEST_ROUNDS = 4
_QUOTA_SECONDS = 65.0  # most limits are by the minute

_SHORTEST_GRACE = 2.0  # seconds without an answer that never count as an outage
_LONG_SILENCE = 30.0
_SEVERAL = 3  # calls
_MORE_CALLS = 10  # failed calls that show an outage, beyond one for each worker
_NEVER = float("-inf")


class Clock:
    """Real time. Tests pass in a simulated one."""

    def now(self) -> float:
        return time.monotonic()

    def wait(self, seconds: float, stop: threading.Event) -> bool:
        """Wait for the seconds; return True if `stop` ended the wait early."""
        return stop.wait(seconds)


@dataclass(eq=False, slots=True)
class Call:
    """One request, through all its attempts."""

    began: float
    subject: str | None = None  # what it asks about, such as a case's id
    failures: int = 0
    refused_alone: int = 0  # times in a row that it was throttled while other calls were served


class Limiter:
    """Paces the calls to one service. After a refusal all workers pause, and resume at the rate that it accepted.

    A round runs from the end of one pause to the end of the next. Refusals that keep coming, but only for a minority
    of the attempts, are not cured by pausing: those calls wait alone.
    """

    def __init__(self, runtime: Runtime, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self._stop = runtime.stop
        self._most_rounds = max(runtime.retries, _FEWEST_ROUNDS)
        self._lock = threading.Lock()
        self._queue = threading.Lock()  # held by the one worker that is watching the clock
        self._attempts = 0
        self._refusals: deque[int] = deque(maxlen=_RECENT)  # the numbers of the refused attempts
        self._round_began: float | None = None
        self._accepted = 0  # sent in this round and not refused
        self._in_flight = 0
        self._paused_until: float | None = None
        self._rate: float | None = None
        self._next_slot = 0.0
        self._burst = 0
        self._served_at: float | None = None
        self._unserved_rounds = 0  # rounds since a call was last served
        self._refused: set[Call] = set()  # the calls refused in those rounds
        self._aborted: str | None = None

    def enter(self) -> bool:
        """Wait for a turn to send; return False if the run stopped first."""
        if self._rate is None and self._paused_until is None and not self._stop.is_set() and not self._claim():
            return True
        with self._queue:
            while not self._stop.is_set():
                if not (delay := self._claim()):
                    return True
                self.clock.wait(delay, self._stop)
        return False

    def leave(self, *, served: bool) -> None:
        """End an attempt that was not throttled."""
        with self._lock:
            self._in_flight -= 1
            if served:
                self._served_at = self.clock.now()
                self._unserved_rounds = 0
                self._refused.clear()

    def throttled(self, call: Call, after: float | None, message: str) -> bool:
        """End a refused attempt, and return whether to try it again. Raise RunAborted when waiting cannot help."""
        with self._lock:
            now = self.clock.now()
            self._in_flight -= 1
            self._accepted -= 1
            self._refusals.append(self._attempts)
            call.refused_alone = 0 if call in self._refused else call.refused_alone + 1
            self._refused.add(call)
            if after is not None and after > LONGEST_WAIT:
                raise RunAborted(f"{message}; it asks for a wait of {after:,.0f} s, so run again later")
            if self._paused_until is None:
                if call.refused_alone and self._is_scattered():
                    return True
                self._unserved_rounds += 1
            pause = backoff(self._unserved_rounds - 1) if after is None else max(after, 0.02 * self._unserved_rounds)
            self._paused_until = max(self._paused_until or 0.0, now + pause)
            if not self._should_give_up(now, has_retry_after=after is not None):
                return True
            if self._served_at is None or len(self._refused) >= 3:
                raise RunAborted(f"{message}; waiting has not helped, so check the account's rate limits")
            self._unserved_rounds = 0
            return False

    def abort(self, reason: str) -> None:
        """Make every later request for a turn raise RunAborted."""
        self._aborted = self._aborted or reason

    def _is_scattered(self) -> bool:
        """Return True if several of the recent attempts were refused, but no more than half."""
        return 1 < sum(at > self._attempts - _RECENT for at in self._refusals) <= min(self._attempts, _RECENT) // 2

    def _should_give_up(self, now: float, *, has_retry_after: bool) -> bool:
        rounds = self._most_rounds if has_retry_after else self._most_rounds + 1  # our own pauses start short
        if self._unserved_rounds <= rounds or self._in_flight:  # a slow call may hold the server's only slot
            return False
        return has_retry_after or self._served_at is None or now - self._served_at > _QUOTA_SECONDS

    def _claim(self) -> float:
        """Take a turn and return 0, or return the seconds to wait for one."""
        if self._aborted is not None:
            raise RunAborted(self._aborted)
        with self._lock:
            now = self.clock.now()
            if self._round_began is None:
                self._round_began = now
            if self._paused_until is not None:
                if now < self._paused_until:
                    return self._paused_until - now
                self._rate = max(self._accepted / (now - self._round_began), _SLOWEST)
                self._round_began, self._next_slot, self._paused_until = now, now, None
                self._accepted, self._burst = 0, _BURST - 1
            age = now - self._round_began
            if self._rate is None or age > _PACED_SECONDS:
                self._rate = None
            elif self._burst:
                self._burst -= 1
            elif now < self._next_slot:
                return self._next_slot - now
            else:
                self._next_slot = now + 1 / (self._rate * _HEADROOM * 2 ** (age / _DOUBLING_SECONDS))
            self._attempts += 1
            self._accepted += 1
            self._in_flight += 1
            return 0.0


class OutageDetector:
    """Tells a dead service from a short outage, and from a few cases that it cannot answer.

    Only failures of calls begun since the last answer count: older calls may be bad cases that piled up in the workers.
    Once nothing has been answered for as long as one call's retries take, calls get no more retries. New cases then
    come quickly, and either one is answered or enough of them fail to end the run. A subject that has failed
    before is no sign of an outage: the gate asks such cases again, with no others in between.
    """

    def __init__(self, runtime: Runtime, clock: Clock) -> None:
        self._clock = clock
        self._grace = max(_SHORTEST_GRACE, 0.75 * sum(map(backoff, range(1, runtime.retries + 1))))
        self._enough = runtime.concurrency + _MORE_CALLS
        self._lock = threading.Lock()
        self._alive_at = _NEVER
        self._silent_since = 0.0
        self._failed_calls: set[Call] = set()
        self._first_failures: dict[str, Call] = {}  # by subject, until it is answered

    def alive(self, call: Call) -> None:
        with self._lock:
            self._first_failures.pop(call.subject or "", None)
            self._alive_at = self._clock.now()
            self._failed_calls.clear()

    def failed(self, call: Call, message: str, *, connected: bool) -> bool:
        """Note a failed attempt, and return whether the call may use its retries. Raise RunAborted in an outage."""
        with self._lock:
            is_repeat = call.subject and self._first_failures.setdefault(call.subject, call) is not call
            if is_repeat and connected and self._alive_at != _NEVER:
                return call.failures <= 1
            if call.began < self._alive_at:
                return True
            if not self._failed_calls:
                self._silent_since = call.began
            self._failed_calls.add(call)
            silence = self._clock.now() - self._silent_since
            failed = len(self._failed_calls)
            is_long = silence >= max(_LONG_SILENCE, self._grace)
            never_answered = is_long and self._alive_at == _NEVER
            began_late = call.began - self._silent_since >= self._grace
            if silence < self._grace or not (began_late or call.failures > 1 or never_answered):
                return True
            if not connected:
                raise RunAborted(f"{message}; check the address, and that the server is running")
            if failed >= self._enough or (failed >= _SEVERAL and is_long):
                cure = "; if it is only slow to start, raise --timeout or --retries" if never_answered else ""
                raise RunAborted(f"{message}; {failed} calls in a row failed, so the service seems to be down{cure}")
            return failed < _SEVERAL and not began_late
