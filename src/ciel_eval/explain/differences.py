"""Splits what differs between the bodies of two model requests into edits, any of which can be undone on its own."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial, reduce
from operator import getitem
from typing import Any

from ciel_eval.capture.view import Path, RequestView, Text, put, view_of
from ciel_eval.core.requests import Body
from ciel_eval.core.verdict import Subject
from ciel_eval.explain.edits import ABSENT, Edit, TextEdits, changed_values, shown_value, with_value

_DELIVERY = ("stream", "stream_options")  # with these undone, the application could not read the reply
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_ARGUMENTS = ("arguments", "input", "args")

_Undo = Callable[[Body, Collection[int]], None]


class Differences:
    """The edits from an old request to a new one in the same format, numbered by their place in `items`.

    `query` is what the user asked. The messages before it are the history, which includes any examples.
    """

    def __init__(self, old: Body, new: Body, query: str = "") -> None:
        self.items: list[Edit] = []
        self._old, self._new, self._query = old, new, query
        self._was, self._now = view_of(old), view_of(new)
        # In this order, since those at the end move the items of lists that the paths of earlier ones count.
        self._undoers: list[_Undo] = []
        self._model()
        self._settings(self._was.params, self._now.params, (), None)
        self._tools()
        self._messages()
        self._instructions()
        self._history()

    def undo(self, numbers: Collection[int]) -> Body:
        """Return the new body without these edits."""
        body = deepcopy(self._new)
        for undo in self._undoers:
            undo(body, numbers)
        return body

    def _whole(self, edit: Edit, undo: Callable[[Body], object]) -> None:
        number = len(self.items)
        self.items.append(edit)

        def if_chosen(body: Body, numbers: Collection[int]) -> None:
            if number in numbers:
                undo(body)

        self._undoers.append(if_chosen)

    def _text(self, about: Edit, old: str, new: str, path: Path, empty: str | None = None) -> None:
        if old != new:
            edits = TextEdits(about, old, new, self.items)
            self._undoers.append(
                lambda body, numbers: put(body, path, edits.undo(numbers) or (new if empty is None else empty))
            )

    def _model(self) -> None:
        old, new = self._was.model, self._now.model
        if old and new and old != new:
            self._whole(_edit("model", [old], [new]), lambda body: body.update(model=old))

    def _settings(self, old: Mapping[str, Any], new: Mapping[str, Any], at: Path, tool: str | None) -> None:
        """Compare the parameters, or one tool's fields. A schema is one edit, as half of one may not be valid."""
        groups: dict[tuple[str, ...], list[tuple[tuple[str, ...], Any, Any]]] = {}
        for path, was, now in changed_values(old, new):
            if path[-1] == "description" and isinstance(now, str) and (isinstance(was, str) or was is ABSENT):
                about = _edit("tool_description" if tool else "instructions", tool=tool)
                self._text(about, was if isinstance(was, str) else "", now, (*at, *path), empty="")
            elif path[0] not in _DELIVERY:
                is_schema = tool or any("schema" in step.lower() for step in path)
                key = path if not is_schema or path[-1] == "description" else () if tool else path[:1]
                groups.setdefault(key, []).append((path, was, now))
        for changes in groups.values():
            removed = [line for path, was, _ in changes for line in shown_value(path, was)]
            added = [line for path, _, now in changes for line in shown_value(path, now)]
            olds = [(path, was) for path, was, _ in changes]
            self._whole(_edit("tool_schema" if tool else "params", removed, added, tool), partial(_restore, at, olds))

    def _tools(self) -> None:
        old, new = ({tool.name: tool for tool in view.tools} for view in (self._was, self._now))
        for name in (name for name in new if name in old):
            entries = _value_at(self._old, old[name].path), _value_at(self._new, new[name].path)
            self._settings(*entries, new[name].path, name)
        for name in (name for name in new if name not in old):
            self._whole(_edit("tool", added=[name], tool=name), partial(_drop_tool, name))
        for name in (name for name in old if name not in new):
            self._whole(_edit("tool", [name], tool=name), partial(_offer_tool, self._old, old[name].path))

    def _messages(self) -> None:
        """Compare what the application wrote as the user, and what a tool returned for the very same call."""
        sides = (self._old, self._was), (self._new, self._now)
        histories = [_history(view, self._query) for _, view in sides]
        asked = [
            [t for t in view.texts if t.speaker == "user" and t not in h]
            for (_, view), h in zip(sides, histories, strict=True)
        ]
        earlier = list(zip(*histories, strict=True)) if len(histories[0]) == len(histories[1]) else []
        for old, new in (*earlier, *zip(*asked, strict=False)):
            if old.speaker == new.speaker != "tool":
                self._text(_edit("message"), old.text, new.text, new.path)
        old_results, new_results = (dict(_results(body, view)) for body, view in sides)
        for call, new in new_results.items():
            if call in old_results:
                self._text(_edit("tool_result", tool=call[0]), old_results[call].text, new.text, new.path)

    def _instructions(self) -> None:
        old, new = self._was.instructions, self._now.instructions
        if len(old) == len(new):
            pairs = [(was.text, now.text) for was, now in zip(old, new, strict=True)]
        else:  # compared as one text, which the first message then holds
            pairs = [("\n".join(text.text for text in old), "\n".join(text.text for text in new))]
        edits = [TextEdits(_edit("instructions"), was, now, self.items) for was, now in pairs]

        def undo(body: Body, numbers: Collection[int]) -> None:
            texts = [each.undo(numbers) or "" for each in edits]
            if texts == [now for _, now in pairs]:
                return
            if not new:
                _instruct(body, self._old, old[0].path, texts[0])
            for index, message in reversed(list(enumerate(new))):
                if index < len(texts) and texts[index].strip():
                    put(body, message.path, texts[index])
                else:  # vendors refuse an empty message
                    _remove(body, message.path)

        self._undoers.append(undo)

    def _history(self) -> None:
        old, new = _history(self._was, self._query), _history(self._now, self._query)
        start = _asking(self._was, self._query)
        if len(old) != len(new) and start and _asking(self._now, self._query):
            removed = [text.text for text in old if all(text.text != kept.text for kept in new)]
            added = [text.text for text in new if all(text.text != kept.text for kept in old)]
            turns = _turns_before(self._old, start)
            self._whole(_edit("history", removed, added), partial(_restore_history, self._query, turns))


def _edit(subject: Subject, removed: Sequence[str] = (), added: Sequence[str] = (), tool: str | None = None) -> Edit:
    return Edit("request", tuple(removed), tuple(added), subject=subject, tool=tool)


def _restore(at: Path, values: Sequence[tuple[tuple[str, ...], Any]], body: Body) -> None:
    holder = _value_at(body, at)
    for path, value in values:
        restored = with_value(holder, path, value)
        holder.clear()
        holder.update(restored)


def _drop_tool(name: str, body: Body) -> None:
    _remove(body, next(tool.path for tool in view_of(body).tools if tool.name == name))
    for field in () if "tools" in body else ("tool_choice", "parallel_tool_calls", "toolConfig"):
        body.pop(field, None)  # vendors refuse these without tools


def _offer_tool(old: Body, path: Path, body: Body) -> None:
    """Put a tool back where it was. Gemini lists its functions within one entry of `tools`."""
    tools = body["tools"] = body.get("tools") or []
    if len(path) > 2:
        if not any(path[2] in entry for entry in tools):
            tools.append({path[2]: []})
        tools = next(entry[path[2]] for entry in tools if path[2] in entry)
    tools.insert(int(path[-1]), _value_at(old, path))


def _instruct(body: Body, old: Body, path: Path, text: str) -> None:
    """Give instructions to a body that has none, in the place where the old one had them."""
    field = str(path[0])
    if field in ("messages", "input") and isinstance(body.get(field), list):
        body[field].insert(0, {"role": _value_at(old, path[:2])["role"], "content": text})
    elif "parts" in path:
        body[field] = {"parts": [{"text": text}]}
    else:
        body["instructions" if field == "input" else field] = text


def _asking(view: RequestView, query: str) -> Text | None:
    """Find the message that holds the query. An example before it may hold the same words."""
    return next(
        (text for text in reversed(view.texts) if text.speaker == "user" and query and query in text.text), None
    )


def _history(view: RequestView, query: str) -> list[Text]:
    start = _asking(view, query)
    before = view.texts[: view.texts.index(start)] if start else ()
    return [text for text in before if text.speaker != "system" and start and text.path[:2] != start.path[:2]]


def _turns_before(body: Body, start: Text) -> list[Any]:
    turns = body[str(start.path[0])][: int(start.path[1])] if len(start.path) > 1 else []
    return [turn for turn in turns if not (isinstance(turn, dict) and turn.get("role") in ("system", "developer"))]


def _restore_history(query: str, turns: Sequence[Any], body: Body) -> None:
    if not (start := _asking(view_of(body), query)):
        return
    field = str(start.path[0])
    if len(start.path) == 1:
        body[field] = [*turns, {"role": "user", "content": start.text}]
        return
    at, gone = int(start.path[1]), _turns_before(body, start)
    body[field][:at] = [*(turn for turn in body[field][:at] if turn not in gone), *turns]


def _results(body: Body, view: RequestView) -> Iterator[tuple[tuple[str, str, Path], Text]]:
    """Yield each text that a tool returned, under the tool's name, its arguments, and the place in the result."""
    results = [text for text in view.texts if text.speaker == "tool"]
    calls = dict(_calls(body.get(str(results[0].path[0])))) if results else {}
    for text in results:
        for depth in range(len(text.path) - 1, 0, -1):
            holder = _value_at(body, text.path[:depth])
            ids = [holder.get(key) for key in (*_CALL_IDS, "name")] if isinstance(holder, dict) else []
            if call := next((calls[name] for name in ids if isinstance(name, str) and name in calls), None):
                yield (*call, text.path[depth:]), text
                break


def _calls(value: Any, outer_id: Any = None) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each tool call's name and arguments, under its id or, as Gemini gives none, under its name."""
    if isinstance(value, list):
        for item in value:
            yield from _calls(item)
    elif isinstance(value, dict):
        key = next((key for key in _ARGUMENTS if key in value), None)
        if key and isinstance(name := value.get("name"), str):
            call_id = name if key == "args" else value.get("call_id") or value.get("id") or outer_id
            yield str(call_id), (name, json.dumps(value[key], sort_keys=True))
        else:
            for item in value.values():
                yield from _calls(item, value.get("id"))


def _remove(body: Body, path: Path) -> None:
    """Delete the innermost list item on the path, or else its field of the body. A list that this empties goes too."""
    while len(path) > 1 and not (isinstance(path[-1], int) and len(_value_at(body, path[:-1])) > 1):
        path = path[:-1]
    del _value_at(body, path[:-1])[path[-1]]


def _value_at(body: Body, path: Path) -> Any:
    start: Any = body
    return reduce(getitem, path, start)
