"""Turns a guilty edit of the application's requests into causes, each with its place in the source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from ciel_eval.core.verdict import Cause
from ciel_eval.explain.edits import Edit
from ciel_eval.explain.requests import TEXTS, RequestEdits
from ciel_eval.explain.source import Place, Source


def request_causes(
    edits: RequestEdits, number: int, cases: Sequence[str], source: Source, env: Mapping[str, str]
) -> list[Cause]:
    """List an edit's causes: one for each place in the source or, where that is unknown, for each text."""
    causes: dict[object, Cause] = {}
    find = cache(lambda edit: place_of(edit, source))
    for case_id in cases:
        if not (parts := [edit for edit, its in edits.of_case[case_id].items() if its == number]):
            continue
        edit, place = parts[0], find(parts[0]) if len(parts) == 1 else None
        removed = tuple(line for part in parts for line in part.removed)
        added = tuple(line for part in parts for line in part.added)
        file, line = place or (None, None)
        variable = variable_holding(added[0], env) if edit.subject == "model" else None
        new = Cause("request", removed, added, (), file, line, subject=edit.subject, tool=edit.tool, variable=variable)
        cause = causes.get(place or (removed, added), replace(new, moved=all(part.moved for part in parts)))
        causes[place or (removed, added)] = replace(cause, cases=(*cause.cases, case_id))
    return list(causes.values())


def variable_holding(model: str, env: Mapping[str, str]) -> str | None:
    """Name the one variable whose value is the model, alone or after its provider as in openai/gpt-5."""
    names = [name for name, value in env.items() if value == model or value.endswith((f"/{model}", f":{model}"))]
    names = [name for name in names if "MODEL" in name.upper()] or [
        name for name in names if not env[name].startswith("/")
    ]
    return names[0] if len(names) == 1 else None


def place_of(edit: Edit, source: Source) -> Place | None:
    """Find the line of the source at which an edit of a request was made."""
    was, now = (" ".join(lines).strip() for lines in (edit.removed, edit.added))
    if edit.subject in TEXTS:
        return source.find(now, edit.near, was) if now else source.find_removed(was, edit.near)
    if edit.subject == "history":
        return source.find(edit.added[0]) if now else source.find_removed("".join(edit.removed[:1]))
    if edit.subject in ("model", "tool"):
        return source.find_value(now, edit.subject) if now else source.find_removed_value(was, edit.subject)
    path, _, value = (edit.added or edit.removed)[0].partition(": ")
    name = path.rpartition(".")[2]
    if not now:
        return source.find_removed_value(name)
    return source.find_value(value.strip('"'), name) or source.find_value(name)
