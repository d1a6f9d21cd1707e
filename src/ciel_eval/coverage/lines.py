"""Splits instructions into lines, says which of them a change touched, and leaves some out."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ciel_eval.core.coverage import Change
from ciel_eval.explain.alignment import sentences
from ciel_eval.explain.edits import Edit, TextEdits
from ciel_eval.templates import PLACEHOLDER

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---(?=\n|\Z)", re.DOTALL)
_DESCRIPTION = re.compile(r"^description:[ \t]*(?:[|>][+-]?)?(.*(?:\n+[ \t]+.*)*)", re.MULTILINE)
_NOTHING = "..."  # vendors refuse an empty message, and an application may expect a system prompt


def is_instruction(text: str) -> bool:
    """Say whether the text says anything. A ruler does not, nor does a label such as `Question: {input}`."""
    bare, placeholders = PLACEHOLDER.subn(" ", text)
    return len(_WORD.findall(bare)) > bool(placeholders)


def edits_between(old: str, new: str) -> list[Edit]:
    """List the changed lines, or the changed sentences of a paragraph. From an empty text, that is all of them."""
    edits: list[Edit] = []
    if old.split() != new.split():  # wrapping a text anew changes no instruction
        TextEdits(Edit("system"), old, new, edits)
    return edits


def changes_in(edits: Sequence[Edit]) -> Iterator[tuple[Change, str, Edit]]:
    """Yield each edit's kind and its text, which is the new one unless it was removed. A moved line counts as added."""
    texts = [(" ".join(edit.removed).strip(), " ".join(edit.added).strip()) for edit in edits]
    kept = {now for _, now in texts}
    for edit, (was, now) in zip(edits, texts, strict=True):
        if was.split() == now.split():
            continue
        if is_instruction(now):
            yield ("reworded" if was else "added"), now, edit
        elif was not in kept and (is_instruction(was) or (not now and PLACEHOLDER.search(was))):
            yield "removed", was, replace(edit, added=())


def leave_out(text: str, is_out: Callable[[str], bool]) -> str:
    """Drop the lines and sentences that `is_out` picks. Their placeholders stay, as those bring the case."""

    def rest_of(piece: str) -> str:
        return "".join(f"{match[0]} " for match in PLACEHOLDER.finditer(piece))

    kept = []
    for line in text.split("\n"):
        pieces = [line] if is_out(line.strip()) else sentences(line)
        rest = "".join(rest_of(piece) if is_out(piece.strip()) else piece for piece in pieces)
        if rest == line or rest.strip():
            kept.append(line if rest == line else rest.rstrip())
    left = "\n".join(kept)
    return left if left.strip() or not text.strip() else _NOTHING


def instructions_in_file(text: str) -> str:
    """Blank a skill's header, without which it would not load, all but its description. Lines keep their numbers."""
    header, description, body = _parts(text)
    lines = [""] * (header.count("\n") + 1)
    if description:
        lines[header.count("\n", 0, description.start())] = _one_line(description)
    return "\n".join(lines) + body


def leave_out_of_file(text: str, is_out: Callable[[str], bool]) -> str:
    """Apply `leave_out` to a file, keeping a skill's header valid so that the skill is still offered."""
    header, description, body = _parts(text)
    if description and (rest := leave_out(_one_line(description), is_out)) != _one_line(description):
        header = header.replace(description[0], f"description: {json.dumps(rest, ensure_ascii=False)}", 1)
    return header + (("\n" + leave_out(body[1:], is_out)) if header else leave_out(body, is_out))


def _parts(text: str) -> tuple[str, re.Match[str] | None, str]:
    """Split a file into its header, if it has one, the description in that, and the rest."""
    header = found[0] if (found := _FRONT_MATTER.match(text)) else ""
    return header, _DESCRIPTION.search(header), text[len(header) :]


def _one_line(description: re.Match[str]) -> str:
    return " ".join(description[1].split()).strip("\"'")
