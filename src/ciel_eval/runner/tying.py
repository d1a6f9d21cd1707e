"""Tells which test made a model request that came with no tag.

A wrong guess moves a cost from one test to another, or gives the cause search a suspect that asking then clears.
Replies are replayed to equal requests whoever makes them, so no verdict rests on this.
"""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from ciel_eval.capture.view import view_of
from ciel_eval.core.requests import ModelRequest
from ciel_eval.providers.harness.framework import Outcome
from ciel_eval.providers.harness.junit import JUnit

Span = tuple[float, float]  # when a request came, and when its reply began, in Unix time


def tie(
    tests: Sequence[Outcome], requests: Sequence[ModelRequest], times: Sequence[Span]
) -> tuple[Mapping[str, list[ModelRequest]], list[ModelRequest]]:
    """Return the requests by their test's id, and those that are left."""
    ran = [test for test in tests if test.status != "skipped"]
    if any(test.prompt for test in ran):
        owners = _by_prompt(ran, requests)
    elif any(test.began for test in ran):
        owners = _by_time(ran, times)
    elif len(ran) == 1 or all(test.by is JUnit for test in ran):
        owners = _by_order(ran, times)
    else:  # vitest and jest tag their tests' requests, so these were made outside any
        return {}, list(requests)
    tied, left = defaultdict[str, list[ModelRequest]](list), list[ModelRequest]()
    for request, owner in zip(requests, owners, strict=True):
        (tied[owner.id] if owner else left).append(request)
    return tied, left


def _by_prompt(tests: Sequence[Outcome], requests: Sequence[ModelRequest]) -> list[Outcome | None]:
    """Give each request to the test whose prompt it sends, and of several to the first with its model."""
    waiting = defaultdict[tuple[str, ...], list[Outcome]](list)
    for test in tests:
        waiting[_texts_of(test.prompt)].append(test)

    def owner(request: ModelRequest) -> Outcome | None:
        body = request.body
        if not (alike := waiting[tuple(text.text.strip() for text in view_of(body).texts)]):
            return tests[0] if len(tests) == 1 else None
        return alike.pop(
            next((at for at, test in enumerate(alike) if test.provider.endswith(f":{body.get('model')}")), 0)
        )

    return list(map(owner, requests))


def _texts_of(prompt: str) -> tuple[str, ...]:
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(messages := json.loads(prompt), list):
            return tuple(text.text.strip() for text in view_of({"messages": messages}).texts)
    return (prompt.strip(),)


def _by_time(tests: Sequence[Outcome], times: Sequence[Span]) -> list[Outcome | None]:
    """Give each request to the test that was running half-way through it, if no other was."""
    edges = sorted(
        (moment, at)
        for at, test in enumerate(tests)
        if test.began and test.seconds
        for moment in (test.began, test.began + test.seconds)
    )
    alone, running = list[Outcome | None]([None]), set[int]()  # after each edge
    for _, at in edges:
        running ^= {at}
        alone.append(tests[next(iter(running))] if len(running) == 1 else None)
    moments = [moment for moment, _ in edges]
    return [tests[0] if len(tests) == 1 else alone[bisect_right(moments, sum(span) / 2)] for span in times]


def _by_order(tests: Sequence[Outcome], times: Sequence[Span]) -> list[Outcome | None]:
    """Share the requests out in order, if they came one after another and the tests divide their number."""
    is_sequential = all(earlier[1] <= later[0] for earlier, later in pairwise(times))
    if not tests or (len(tests) > 1 and (len(times) % len(tests) or not is_sequential)):
        return [None] * len(times)
    return [tests[at * len(tests) // len(times)] for at in range(len(times))]
