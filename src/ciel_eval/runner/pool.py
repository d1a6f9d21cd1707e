"""Runs tasks on threads that can be left behind: no call may keep the process from ending."""

import math
from collections.abc import Callable, Sequence
from threading import Event, Thread
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_TICK_S = 0.1
# After a stop, answers under way get this long to arrive. A CI runner kills a cancelled job after 7.5 s.
_GRACE_S = 2.0


def run_all(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    workers: int,
    stopped: Callable[[], bool],
    progress: Callable[[int], None],
) -> list[Result | None]:
    """Do the work on threads, and return the results in order, with None for what a stop left undone.

    `stopped` and `progress` run on the calling thread.
    """
    results: list[Result | None] = [None] * len(items)
    waiting = iter(range(len(items)))
    done: list[int] = []
    crashes: list[BaseException] = []
    closed = Event()

    def drain() -> None:
        try:
            for index in waiting:
                if closed.is_set():
                    break
                results[index] = work(items[index])
                done.append(index)
        except BaseException as crash:
            crashes.append(crash)
            closed.set()

    threads = [Thread(target=drain, daemon=True) for _ in range(min(workers, len(items)))]
    give_up_at = math.inf
    try:
        for thread in threads:
            thread.start()
        while threads and monotonic() < give_up_at:
            threads[-1].join(_TICK_S)
            threads = [thread for thread in threads if thread.is_alive()]
            progress(len(done))
            if threads and stopped():
                closed.set()
                give_up_at = min(give_up_at, monotonic() + _GRACE_S)
    finally:
        closed.set()
    if crashes:
        raise crashes[0]
    return list(results)  # a copy, since a thread that was left behind may still write to it
