"""Compares the model requests of each case with the baseline's, and undoes chosen edits in requests yet to be made.

An application need not repeat itself: a prompt may hold the time, and an undone edit may lead to another agent. So a
request in flight is compared afresh with the baseline's nearest one, and its edits are recognised by their likeness.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from ciel_eval.capture.replies import read_reply
from ciel_eval.capture.view import view_of
from ciel_eval.core.case import Case
from ciel_eval.core.requests import Body, ModelRequest
from ciel_eval.core.secrets import MASK
from ciel_eval.explain.alignment import likeness
from ciel_eval.explain.differences import Differences
from ciel_eval.explain.edits import Edit
from ciel_eval.explain.source import changed_words

_SAME_EDIT = 0.7  # the likeness from which two lines are one, with other values filled in
_SAME_STEP = 0.5  # and from which two requests are one step of the application
_MOST_COMPARED = 200  # edits of other cases, for each new one
TEXTS = ("instructions", "message", "tool_description", "tool_result")


class Said(NamedTuple):
    text: str  # the arguments of its calls too
    calls: tuple[str, ...]  # the tools' names


def said_in(request: ModelRequest) -> Said:
    """Read what a model said in a stored reply, without the ids and counts that differ each time."""
    if not (reply := request.generates and read_reply(request)):
        return Said("", ())
    arguments = (json.dumps(call.arguments, ensure_ascii=False, sort_keys=True) for call in reply.tool_calls)
    return Said("".join((reply.text, *arguments)), tuple(call.name for call in reply.tool_calls))


@dataclass(frozen=True)
class Exchange:
    """A case's requests, in one answer of the baseline and in one of this run."""

    case: Case
    old: Sequence[ModelRequest]
    new: Sequence[ModelRequest]

    @property
    def has_same_replies(self) -> bool:
        """Say whether the models said nothing that they did not say on the baseline."""
        before = [said_in(request) for request in self.old if request.generates]
        now = [(request, said_in(request)) for request in self.new if request.generates]
        return bool(now) and all(request.replayed or (any(said) and said in before) for request, said in now)


class _Step:
    """A request, with what tells it from the application's others."""

    def __init__(self, body: Body, api: str = "") -> None:
        view = view_of(body)
        self.body, self.api = body, api
        self.instructions = "\n".join(text.text for text in view.instructions)
        self._tools = " ".join(tool.name for tool in view.tools)
        self._turns = [text.text for text in view.texts if text.speaker != "system"]
        self.prompt = self.instructions or "".join(self._turns[:1])
        self._fields = " ".join((*body, view.model or ""))

    @cached_property
    def name(self) -> tuple[str, str]:
        """Return what the same step has in common in every case."""
        return self.instructions.partition("\n")[0], self._tools

    @cached_property
    def _conversation(self) -> str:
        return "\n".join(self._turns)

    def likeness(self, other: "_Step") -> float:
        """Return how alike the two are as steps, from 0 to 1. Their models and fields only settle a tie."""
        shares = [likeness(self.prompt, other.prompt)]
        shares += [likeness(self._tools, other._tools)] if self._tools or other._tools else []
        return 0.9 * fmean(shares) + 0.1 * likeness(self._fields, other._fields)

    def nearest(self, others: Sequence["_Step"]) -> "_Step":
        """Find the same step among others and, where that was taken several times, the same turn of it."""
        scores = [(self.likeness(other), -abs(len(self._turns) - len(other._turns))) for other in others]
        best = max(scores)
        tied = [other for other, score in zip(others, scores, strict=True) if score == best]
        return max(tied, key=lambda other: likeness(self._conversation, other._conversation)) if tied[1:] else tied[0]


class RequestEdits:
    """The edits of every case, numbered from `first`. A line that several cases fill in differently is one edit."""

    def __init__(self, exchanges: Iterable[Exchange], baseline: Iterable[ModelRequest] = (), first: int = 0) -> None:
        """Find the edits. `baseline` holds the requests of its other cases too, which show the steps it could take."""
        self.of_case: dict[str, dict[Edit, int]] = {}
        self._exchanges = {exchange.case.id: exchange for exchange in exchanges}
        self._old_instructions = {step.instructions for step in _steps(baseline)}
        self._counterparts: dict[str, dict[_Step, _Step | None]] = {}
        self._numbers: dict[Edit, int] = {}
        self._next = first
        places: dict[int, object] = {}
        for case_id, exchange in self._exchanges.items():
            own = self.of_case[case_id] = {}
            found = dict(self._edits_of(exchange))
            taken = {self._numbers[edit] for edit in found if edit in self._numbers}
            for edit, step in found.items():
                own[edit] = self._number(edit, taken)
                taken.add(own[edit])
                places[own[edit]] = step.name, edit.subject, edit.tool
        self._join_passages(places)

    def undo(self, case_id: str, numbers: Collection[int], body: Body) -> Body:
        """Return a request that the application is making for this case, without these edits."""
        step, steps = _Step(body), self._counterparts.get(case_id)
        old = steps[step.nearest(list(steps))] if steps else None
        if old is None:
            return body
        differences, own = Differences(old.body, body, self._exchanges[case_id].case.query), self.of_case[case_id]
        edits = list(map(_anywhere, differences.items))
        unseen = [edit for edit in own if edit not in edits]
        known = (own.get(edit if edit in own else _most_alike(edit, unseen) or edit) for edit in edits)
        return differences.undo({index for index, number in enumerate(known) if number in numbers})

    def lost_tools(self, case_id: str) -> dict[int, str]:
        """Name the removed tools that the baseline's answer called, by the number of their removal."""
        called = {name for request in self._exchanges[case_id].old for name in said_in(request).calls}
        tools = ((edit, number) for edit, number in self.of_case[case_id].items() if edit.subject == "tool")
        return {number: edit.removed[0] for edit, number in tools if edit.removed and edit.tool in called}

    def _edits_of(self, exchange: Exchange) -> Iterator[tuple[Edit, _Step]]:
        """Yield the edits that the application made. Those that follow from a model's earlier reply are left out."""
        old, new = _steps(exchange.old), _steps(exchange.new)
        old_said, new_said = (
            [said_in(one).text for one in side if one.generates] for side in (exchange.old, exchange.new)
        )
        pairs = [(step, self._counterpart(step, old, new)) for step in new]
        self._counterparts[exchange.case.id] = dict(pairs) | {step: step for step in old}
        for index, (step, before) in enumerate(pairs):
            if before is None:
                continue
            replies = " ".join(old_said[: old.index(before)]), " ".join(new_said[:index])
            for edit in Differences(before.body, step.body, exchange.case.query).items:
                is_dialogue = edit.subject == "history" or (edit.subject == "message" and exchange.case.simulate)
                if not ((is_dialogue and any(replies)) or _repeats(edit, *replies) or MASK in repr(edit.removed)):
                    yield _anywhere(edit), step

    def _counterpart(self, step: _Step, old: Sequence[_Step], new: Sequence[_Step]) -> _Step | None:
        """Find the baseline's request for the same step. A later one that is as the baseline wrote it is no edit."""
        if not old:
            return None
        nearest = step.nearest(old)
        is_another = step.instructions != nearest.instructions and step.instructions in self._old_instructions
        if is_another and step is not new[0]:
            return None
        closest = nearest.nearest(new)
        is_same = closest.prompt == step.prompt or (closest.name == step.name and step.likeness(nearest) >= _SAME_STEP)
        return nearest if is_same and nearest.api == step.api else None

    def _number(self, edit: Edit, taken: Collection[int]) -> int:
        if edit not in self._numbers:
            others = (other for other, number in self._numbers.items() if number not in taken)
            alike = _most_alike(edit, islice(others, _MOST_COMPARED))
            self._numbers[edit] = self._numbers[alike] if alike else self._next
            self._next += alike is None
        return self._numbers[edit]

    def _join_passages(self, places: Mapping[int, object]) -> None:
        """Make one edit of the lines that come and go in one place and differ by case, as retrieved text does."""
        cases = Counter(number for own in self.of_case.values() for number in own.values())
        passages: dict[object, list[tuple[str, Edit]]] = {}
        for case_id, own in self.of_case.items():
            for edit, number in own.items():
                if cases[number] == 1 and edit.subject in TEXTS and not (edit.removed and edit.added):
                    passages.setdefault(places[number], []).append((case_id, edit))
        for lines in passages.values():
            if len({case_id for case_id, _ in lines}) > 1:
                for case_id, edit in lines:
                    self.of_case[case_id][edit] = self._next
                self._next += 1


def _steps(requests: Iterable[ModelRequest]) -> list[_Step]:
    return [_Step(request.body, request.api) for request in requests if request.generates]


def _anywhere(edit: Edit) -> Edit:
    """Make an edit equal to itself at another line, to which a longer passage may push it."""
    return replace(edit, line=None)


def _repeats(edit: Edit, old_replies: str, new_replies: str) -> bool:
    """Say whether each side's text is what a model had said by then, as when one step's reply feeds the next."""
    was, now = changed_words(" ".join(edit.removed), " ".join(edit.added))
    is_quoted = all(
        " ".join(part.split()) in " ".join(said.split()) for part, said in ((was, old_replies), (now, new_replies))
    )
    return edit.subject in TEXTS and bool(was or now) and is_quoted and old_replies != new_replies


def _most_alike(edit: Edit, others: Iterable[Edit]) -> Edit | None:
    """Find the same edit of a text among others, where its line may have other values filled in."""
    scores = {
        other: _likeness(edit, other) for other in others if edit.subject in TEXTS and _shape(edit) == _shape(other)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= _SAME_EDIT else None


def _shape(edit: Edit) -> tuple[object, ...]:
    return edit.subject, edit.tool, bool(edit.removed), bool(edit.added)


def _likeness(one: Edit, other: Edit) -> float:
    (was, now), (other_was, other_now) = ((" ".join(edit.removed), " ".join(edit.added)) for edit in (one, other))
    if was and now and (was == other_was or changed_words(was, now) == changed_words(other_was, other_now)):
        return 1.0
    return min(likeness(was, other_was), likeness(now, other_now))
