"""Splits what changed between two set-ups into edits, any of which can be undone on its own."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from itertools import takewhile
from typing import Any

from ciel_eval.core.params import comparable, with_listed_tools
from ciel_eval.core.run import Setup
from ciel_eval.core.verdict import Part, Subject
from ciel_eval.explain.alignment import Pair, align, sentences, share_a_sentence

_LINE = re.compile(r"[^\n]*\n")
_PARAGRAPH = 160  # characters; a longer line is split by sentence even when it was added or removed whole
_NEIGHBOURS = 2  # on each side
ABSENT = object()


@dataclass(frozen=True, slots=True)
class Edit:
    part: Part
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    line: int | None = None  # in the new text
    near: tuple[str, ...] = field(default=(), compare=False)  # the unchanged lines around it
    subject: Subject | None = None  # this and `tool` are as in `Cause`
    tool: str | None = None
    file: str | None = None  # of a coding agent's instructions
    moved: bool = field(default=False, compare=False)  # as in `Cause`


@dataclass(frozen=True, slots=True)
class _Piece:
    old: str
    new: str
    edit: int | None  # its number; None where nothing changed


class Edits:
    """The edits between two set-ups, numbered by their place in `items`. Undoing all gives the old request."""

    def __init__(self, old: Setup, new: Setup) -> None:
        self.items: list[Edit] = []
        self._old, self._new = old, new
        self._system = TextEdits(Edit("system"), old.system, new.system, self.items)
        self._prompt = TextEdits(Edit("prompt"), old.prompt, new.prompt, self.items)
        self._instructions = {
            file: TextEdits(
                Edit("instructions", file=file), old.instructions.get(file), new.instructions.get(file), self.items
            )
            for file in {**old.instructions, **new.instructions}
        }
        self._model: int | None = None
        self._params: dict[int, tuple[tuple[str, ...], Any]] = {}
        old_params, self._new_params = comparable(old.params, new.params)
        if old.provider != new.provider:  # its model and parameters mean nothing to this one
            return
        if old.model != new.model:
            self._model = len(self.items)
            self.items.append(Edit("model", _shown(old.model or ""), _shown(new.model or "")))
        for path, was, now in changed_values(old_params, self._new_params):
            self._params[len(self.items)] = path, was
            self.items.append(Edit("params", shown_value(path, was), shown_value(path, now)))

    def undo(self, numbers: Collection[int]) -> Setup:
        """Return the new set-up without these edits."""
        numbers, params = set(numbers), self._new_params
        for number, (path, was) in self._params.items():
            params = with_value(params, path, was) if number in numbers else params
        texts = {file: edits.undo(numbers) for file, edits in self._instructions.items()}
        return replace(
            self._new,
            system=self._system.undo(numbers),
            prompt=self._prompt.undo(numbers),
            model=self._old.model if self._model in numbers else self._new.model,
            params=with_listed_tools(params),
            instructions={file: text or "" for file, text in texts.items() if text or file in self._new.instructions},
        )


class TextEdits:
    """The edits between two texts: a line each or, in a paragraph, a sentence. They are appended to `items`."""

    def __init__(self, about: Edit, old: str | None, new: str | None, items: list[Edit]) -> None:
        self._old, self._new = old, new
        self._pieces: list[_Piece] = []
        old_lines, new_lines = _lines(old), _lines(new)
        # A prompt that is there on one side only is one edit: without its `{input}` the rest is no prompt.
        whole = about.part == "prompt" and not (old_lines and new_lines)
        pairs = [("".join(old_lines), "".join(new_lines))] if whole else align(old_lines, new_lines)
        groups, line = _grouped(pairs if whole else [each for pair in pairs for each in _by_sentence(pair)]), 1
        alone = [pair for group in groups for pair in group if not (pair[0].strip() and pair[1].strip())]
        moved = {was.strip() for was, _ in alone} & {now.strip() for _, now in alone} - {""}
        for index, group in enumerate(groups):
            was, now = "".join(pair[0] for pair in group), "".join(pair[1] for pair in group)
            number = None
            if was != now:
                shown = next(filter(_reworded, group), (was, now))
                removed, added = map(_shown, shown)
                at = line + sum(pair[1].count("\n") for pair in takewhile(lambda pair: not _reworded(pair), group))
                around = groups[max(0, index - _NEIGHBOURS) : index + _NEIGHBOURS + 1]
                near = tuple(kept.strip() for [(kept, same), *_] in around if kept == same and kept.strip())
                edit = replace(about, removed=removed, added=added, line=min(at, len(new_lines)) or None, near=near)
                number = len(items)
                items.append(replace(edit, moved=not all(shown) and "".join(shown).strip() in moved))
            self._pieces.append(_Piece(was, now, number))
            line += now.count("\n")

    def undo(self, numbers: Collection[int]) -> str | None:
        """Return the new text without these edits, or None if nothing is left of it."""
        edits = {piece.edit for piece in self._pieces} - {None}
        if edits.isdisjoint(numbers):
            return self._new
        if edits.issubset(numbers):
            return self._old
        text = ""
        for piece in self._pieces:
            more = piece.old if piece.edit in numbers else piece.new
            text += " " + more if text.endswith((".", "!", "?")) and more[:1].strip() else more
        return text if text.strip() else None


def _lines(text: str | None) -> list[str]:
    """Split a prompt into lines, leaving out the blank ones that an editor adds at its end."""
    return _LINE.findall(text.rstrip("\n") + "\n") if text and text.strip() else []


def _by_sentence(pair: Pair) -> list[Pair]:
    old, new = pair
    if not (_reworded(pair) and (max(len(old), len(new)) > _PARAGRAPH or share_a_sentence(old, new))):
        return [pair]
    if not (old and new):
        return align(sentences(old), sentences(new))
    # The line's end is a piece of its own, so that it stays wherever a sentence comes or goes.
    return [*align(sentences(old[:-1]), sentences(new[:-1])), ("\n", "\n")]


def _reworded(pair: Pair) -> bool:
    return pair[0].strip() != pair[1].strip()


def _grouped(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Join each change of spacing to the edit beside it, such as the blank line that came with a new paragraph."""
    groups: list[list[Pair]] = []
    for pair in pairs:
        last = groups[-1] if groups else [("", "")]
        both_changed = pair[0] != pair[1] and last[-1][0] != last[-1][1]
        after_a_rewording = all(last[-1]) and _reworded(last[-1]) and not all(pair)
        if both_changed and not after_a_rewording and not (_reworded(pair) and any(map(_reworded, last))):
            last.append(pair)
        else:
            groups.append([pair])
    return groups


def _shown(text: str) -> tuple[str, ...]:
    return tuple(line.rstrip() for line in text.removesuffix("\n").split("\n")) if text else ()


def changed_values(
    old: Mapping[str, Any], new: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    """Yield the path of each value that differs, and that value on each side, which may be ABSENT."""
    for key in {**old, **new}:
        was, now = old.get(key, ABSENT), new.get(key, ABSENT)
        is_schema = path[:1] == ("tools",) and len(path) == 2  # half of its edits undone may not be a valid one
        if isinstance(was, Mapping) and isinstance(now, Mapping) and not is_schema:
            yield from changed_values(was, now, (*path, key))
        elif was != now:
            yield (*path, key), was, now


def shown_value(path: Sequence[str], value: Any) -> tuple[str, ...]:
    return () if value is ABSENT else (f"{'.'.join(path)}: {json.dumps(value, ensure_ascii=False, default=str)}",)


def with_value(values: Mapping[str, Any], path: Sequence[str], value: Any) -> dict[str, Any]:
    changed = {**values, path[0]: with_value(values[path[0]], path[1:], value) if path[1:] else value}
    return {key: item for key, item in changed.items() if item is not ABSENT}


def unified_patch(file: str, text: str, wanted: str) -> str:
    """Return the patch that `git apply` takes to turn the file's `text` into `wanted`, keeping its ending."""
    wanted = wanted.rstrip("\n") + text[len(text.rstrip("\n")) :]
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", each) for each in (text, wanted))
    lines = unified_diff(before, after, f"a/{file}", f"b/{file}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
