"""Real workers and real HTTP on simulated time. One thread runs at a time, so a busy machine changes no outcome."""

import heapq
import itertools
import threading
from collections import deque

from ciel_eval import CielEvalError, Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.http import Http, Limiter


def runtime(env=None, **fields):
    return Runtime(env or {}, Secrets(), **fields)


class SimulatedClock:
    """Time moves only when every worker waits. A server's handler may sleep too, in place of the worker it holds up."""

    def __init__(self):
        self._time = 0.0
        self._due = []
        self._order = itertools.count()

    def now(self):
        return self._time

    def wait(self, seconds, stop):
        if not stop.is_set():
            self.sleep(seconds)
        return stop.is_set()

    def sleep(self, seconds):
        self.block(self.schedule(threading.Event(), seconds))

    def schedule(self, wake, seconds=0.0):
        heapq.heappush(self._due, (self._time + seconds, next(self._order), wake))
        return wake

    def block(self, wake):
        self.run_next()
        assert wake.wait(120), "the simulation is stuck"

    def run_next(self):
        if self._due:
            self._time, _, wake = heapq.heappop(self._due)
            wake.set()


class SimulatedLimiter(Limiter):
    """Workers queue here, where the clock can see them wait, and not on the limiter's own lock."""

    def __init__(self, runtime, clock):
        super().__init__(runtime, clock)
        self.line = deque()

    def enter(self):
        self.line.append(wake := threading.Event())
        if len(self.line) > 1:
            self.clock.block(wake)
        try:
            return super().enter()
        finally:
            self.line.popleft()
            if self.line:
                self.clock.schedule(self.line[0])


def simulate(url, cases, runtime, clock):
    """The response or the error of each case, whose number is its request's body."""
    http = Http(runtime, limiter=SimulatedLimiter(runtime, clock))
    results, waiting = [None] * cases, iter(range(cases))

    def work(start):
        start.wait()
        try:
            for case in waiting:
                try:
                    results[case] = http.request("POST", url, json=case)
                except CielEvalError as error:
                    results[case] = error
        finally:
            clock.run_next()

    starts = [clock.schedule(threading.Event()) for _ in range(runtime.concurrency)]
    workers = [threading.Thread(target=work, args=(start,), daemon=True) for start in starts]
    for worker in workers:
        worker.start()
    clock.run_next()
    for worker in workers:
        worker.join()
    http.close()
    return results
