"""Gives each try of a target its model requests, and says when a replayed answer is only the baseline's over again."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace

from ciel_eval.capture.recorder import Recorder
from ciel_eval.core.answer import Answer
from ciel_eval.core.errors import NO_KEY, CallFailed
from ciel_eval.core.provider import Provider, Reply, Request, UnusableReply, afresh
from ciel_eval.core.requests import Edit
from ciel_eval.core.scrub import Mask, masked
from ciel_eval.core.steps import Step
from ciel_eval.runner.conversation import Conversations, SimulatedUser
from ciel_eval.usercode import tagging


@dataclass(frozen=True)
class Replay:
    """One of the baseline's answers, whose requests may answer a new try's."""

    answer: Answer
    is_graded: bool = True  # its grade holds for the case as it is now
    has_same_user: bool = False  # the same model played the user in it, with the same goal


@dataclass(frozen=True)
class _ReplayedUser(SimulatedUser):
    """Says what the baseline's simulated user said, for as long as it hears what that one heard."""

    old: Sequence[Step]

    def next_words(self, goal: str, steps: Sequence[Step]) -> tuple[str, bool]:
        so_far, old = _spoken(steps), _spoken(self.old)
        if so_far == old:
            return "", True
        if so_far == old[: len(so_far)] and old[len(so_far)][0] == "user":
            return old[len(so_far)][1], False
        return super().next_words(goal, steps)


def _spoken(steps: Sequence[Step]) -> list[tuple[str, str]]:
    return [(step.kind, step.text or "") for step in steps if step.kind in ("user", "assistant")]


def with_replayed_user(conversations: Conversations, replay: Replay | None) -> Conversations:
    """Have the simulated user repeat the baseline's words, since new ones would make every request new."""
    if not (replay and replay.has_same_user and replay.answer.has_reply and (user := conversations.user)):
        return conversations
    return replace(conversations, user=_ReplayedUser(user.provider, user.model, user.params, replay.answer.reply.steps))


@contextmanager
def recording(recorder: Recorder | None, edit: Edit | None, replay: Replay | None) -> Iterator[None]:
    """Record one whole try. Enter it on the thread that asks."""
    if recorder is None:
        if edit:
            raise CallFailed("the target's requests are not captured, so they cannot be edited", "outage")
        yield
        return
    tag = os.urandom(len(tagging.BLANK) // 2).hex()
    with closing(recorder.open(tag, replay.answer.reply.requests if replay else (), edit)), tagging.tagged(tag):
        yield


@dataclass(frozen=True)
class Captured:
    """A target whose replies and failures come with the requests that it made for them."""

    provider: Provider
    recorder: Recorder

    def afresh(self, case_id: str) -> AbstractContextManager[None]:
        return afresh(self.provider, case_id)

    def answer(self, request: Request) -> Reply:
        current = self.recorder.recording(tagging.current())
        current.query = request.case.query.strip() if request.case else ""
        try:
            reply = self.provider.answer(request)
        except CallFailed as failure:
            reply = current.attach(failure.reply if isinstance(failure, UnusableReply) else Reply())
            if not reply.requests:
                raise
            unusable = UnusableReply(str(failure), reply, failure.kind)
            unusable.rate_limited, status = failure.rate_limited, reply.requests[-1].status
            if (outage := _outage(status)) and str(status) not in str(failure):  # as when fetch's reply goes unchecked
                unusable = UnusableReply(f"{outage} ({failure})", reply, "outage")
                unusable.rate_limited = status == 429
            raise unusable from None
        reply = current.attach(reply)
        if reply.workspace:  # a coding agent's requests are large, and name a new folder each time, so none would match
            reply.requests = tuple(replace(one, pieces=(), reply="", match="") for one in reply.requests)
        return reply


def repeats(reply: Reply, replay: Replay, mask: Mask) -> bool:
    """Tell whether the application made the same answer of the same replies, so that the old grade holds."""

    def content(reply: Reply) -> Reply:
        return replace(reply, latency_ms=None, first_token_ms=None, failed_attempts=0, requests=())

    old = replay.answer
    is_comparable = replay.is_graded and old.error is None and reply.was_all_replayed
    return is_comparable and masked(content(reply), mask) == content(old.reply)


def with_replayed(answer: Answer, replay: Replay, *, is_pairwise: bool) -> Answer:
    """Mark a graded answer as reused if it fares as the baseline's did, of the same replies. Any other is news."""
    old = replay.answer
    if any(request.replayed and request.generates for request in answer.reply.requests):
        answer.asked_at = old.asked_at  # or a reply would be handed on for ever

    def outcome(one: Answer) -> tuple[object, ...]:
        grade, words = one.grade, one.reply.text if is_pairwise else None
        return grade.passed, grade.scores, grade.label, one.failed_checks, one.error_kind, one.reply.tool_calls, words

    answer.reused = replay.is_graded and answer.reply.was_all_replayed and outcome(answer) == outcome(old)
    return answer


def with_hidden_outage(answer: Answer) -> Answer:
    """Mark a wrong answer as an outage if its last model request failed, and the application hid that."""
    status = answer.reply.requests[-1].status if answer.reply.requests else 0
    if answer.error is None and not answer.passed and (outage := _outage(status)):
        answer.error, answer.error_kind, answer.rate_limited = outage, "outage", status == 429
    return answer


def _outage(status: int) -> str | None:
    """Describe the status of a target's last model request, if it says nothing about the change."""
    if status == 401:
        return f"{NO_KEY}: its last model request got HTTP 401; check the one in the environment"
    return f"the target's last model request got HTTP {status}" if status == 429 or status >= 500 else None
