"""Gives each expectation its own one of the things that fit it."""

from collections import deque
from collections.abc import Sequence


def pair_up(fitting: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return a largest matching, as {call: expected call}, given the calls that fit each expected one.

    Taking the first fit is not enough: a loose expectation could take the only call that a strict one accepts.
    """
    owners: dict[int, int] = {}
    held: dict[int, int] = {}
    untried = {id(calls): iter(calls) for calls in fitting}  # a call that has an owner never loses it
    exhausted: set[int] = set()  # lists from which a search found no free call, as no later one will
    for start in range(len(fitting)):
        reached_from: dict[int, int] = {}
        searched: set[int] = set()
        queue, free = deque([start]), None
        while queue and free is None:
            calls = fitting[seeker := queue.popleft()]
            if id(calls) in searched or id(calls) in exhausted:
                continue
            searched.add(id(calls))
            free = next((call for call in untried[id(calls)] if call not in owners), None)
            for call in calls if free is None else [free]:
                if reached_from.setdefault(call, seeker) == seeker and call in owners:
                    queue.append(owners[call])
        if free is None:
            exhausted |= searched
        while free is not None:  # each expected call on the path moves on to the next call
            seeker = owners[free] = reached_from[free]
            held[seeker], free = free, held.get(seeker)
    return owners
