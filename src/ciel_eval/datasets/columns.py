"""Decides which key of a record feeds which field of a case, by `--column` first and by its name otherwise."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import is_blank, unpacked
from ciel_eval.datasets.conversation import is_conversation
from ciel_eval.datasets.fields import AGENT_FIELDS, ANSWER_NAMES, NAMES, field_of, misspelt_field, plain, precedence
from ciel_eval.datasets.yaml_text import line_of
from ciel_eval.templates import value_at

_NAMED_PARTS = ("metadata.", "vars.")
_MAX_KEY_SETS = 1024


def read_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """Check `--column FIELD=HEADER`, where FIELD may be any name of a field, `metadata.NAME` or `vars.NAME`."""
    mapped = {}
    for written, header in columns.items():
        name, header = written.strip(), header.strip()
        target = name if name.startswith(_NAMED_PARTS) else field_of(name) or name
        is_named_part = target.startswith(_NAMED_PARTS) and target.partition(".")[2]
        if not (is_named_part or target in (*NAMES, *AGENT_FIELDS, "tool_calls")):
            choices = [*list(NAMES)[:12], "metadata.NAME", "vars.NAME"]
            raise UsageError(f"--column {name}={header}: '{name}' is not a field; {did_you_mean(name, choices)}")
        if not header.strip("0"):
            raise UsageError(f"--column {name}={header}: give a header, or a position counted from 1")
        mapped[target] = header
    return mapped


@dataclass(slots=True)
class Record:
    """One record's values, sorted by what they mean."""

    fields: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # the key or path that each field came from
    others: dict[str, Any] = field(default_factory=dict)  # the values that belong to no field
    remainders: dict[str, Any] = field(default_factory=dict)  # of the mappings that a --column path reaches into
    named: Collection[str] = ()  # the fields that --column chose
    keys: Mapping[str, str] = field(default_factory=dict)  # every key of the record, by its plain name
    applied: set[str] = field(default_factory=set)  # the keys of `others` that also fed a field
    warnings: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)  # see `Case.unread`

    def leave_unread(self, key: str) -> None:
        note = f"if it is only a note, move it under 'metadata' or pass --column 'metadata.{key}={key}'"
        if key not in self.headers.values():  # a --column may have reached into a mapping for it
            self.unread[key] = (
                f"'{key}' looks like an expectation, and nothing checks it; write it as a check or, {note}"
            )

    def other(self, *names: str) -> str | None:
        """Return the key of `others` that has the first of these plain names."""
        if self.keys.keys().isdisjoint(names):
            return None
        return next((self.keys[name] for name in names if self.keys.get(name) in self.others), None)


@dataclass(slots=True)
class _KeyRoles:
    """What one set of keys means. It is worked out once, as most files have a single set."""

    paths: dict[str, str] = field(default_factory=dict)  # by field, from --column
    candidates: dict[str, list[str]] = field(default_factory=dict)  # by field, best first
    others: list[str] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)  # by plain name


class ColumnMapper:
    """Sorts the records of one file."""

    def __init__(self, file: str, columns: Mapping[str, str]) -> None:
        self._file = file
        self._columns = columns
        self._known: dict[tuple[str, ...], _KeyRoles] = {}
        self._filled: set[str] = set()

    def split(self, record: Mapping[str, Any]) -> Record:
        record, wrapper = _unwrapped(record)
        roles = self._roles(record, wrapper)
        fields: dict[str, Any] = {}
        headers: dict[str, str] = {}
        others = {key: record[key] for key in roles.others}
        for name, path in roles.paths.items():
            try:
                fields[name], headers[name] = value_at(record, path), path
            except KeyError:
                continue
        for name, keys in roles.candidates.items():
            for key in keys:
                if name == "messages" and not is_conversation(unpacked(record[key])):
                    others[key] = record[key]  # `turns: 3`, or a `history` written as text
                elif name not in fields or (name not in roles.paths and is_blank(fields[name])):
                    fields[name], headers[name] = record[key], key
                elif not is_blank(record[key]):
                    others[key] = record[key]
        self._filled.update(fields)
        if isinstance(fields.get("query"), dict) and plain(headers["query"]) in ("input", "inputs"):
            fields["vars.inputs"] = fields.pop("query")  # Braintrust's named inputs
        remainders = _remainders(record, roles.paths) if roles.paths else {}
        return Record(fields, headers, others, remainders, roles.paths, roles.keys)

    def require_columns(self, record: Mapping[str, Any], *names: str) -> None:
        """Refuse a `--column` that no record so far has had: one of `names`, or any."""
        for name in names or self._columns:
            if name in self._columns and name not in self._filled:
                header = self._columns[name]
                cure = did_you_mean(header, column_paths(record)) if record else "check the header"
                raise UsageError(one_line(f"{self._file}: --column {name}={header} names no column; {cure}", 600))

    def _roles(self, record: Mapping[str, Any], wrapper: str) -> _KeyRoles:
        keys = tuple(record)
        if keys not in self._known:
            if len(self._known) >= _MAX_KEY_SETS:
                self._known.clear()
            self._known[keys] = self._assign_roles(record, wrapper)
        return self._known[keys]

    def _assign_roles(self, record: Mapping[str, Any], wrapper: str) -> _KeyRoles:
        roles = _KeyRoles(keys={plain(key): key for key in record})
        for name, header in self._columns.items():
            if path := _path_to(header.removeprefix(wrapper), record):
                roles.paths[name] = path
        taken = {path if path in record else path.partition(".")[0] for path in roles.paths.values()}
        for key in record:
            if key in taken:
                continue
            if known := field_of(key):
                roles.candidates.setdefault(known, []).append(key)
            else:
                self._refuse_misspelling(record, key)
                roles.others.append(key)
        for keys in roles.candidates.values():
            keys.sort(key=precedence)
        _find_recorded_answer(roles)
        return roles

    def _refuse_misspelling(self, record: Mapping[str, Any], key: str) -> None:
        if likely := misspelt_field(key):
            line = line_of(record, key)
            keep = f"to keep it as it is, move it under 'metadata' or pass --column 'metadata.{key}={key}'"
            place = f"{self._file}:{line}" if line else self._file
            raise UsageError(one_line(f"{place}: unknown key '{key}'; did you mean '{likely}'? Or, {keep}"))


def _find_recorded_answer(roles: _KeyRoles) -> None:
    """Take `answer` for the model's if another key holds the reference, as RAGAS's `ground_truth` does."""
    references = roles.candidates.get("expected", [])
    answers = [key for key in references if plain(key) in ANSWER_NAMES]
    if answers and (len(references) > len(answers) or "expected" in roles.paths):
        references.remove(answers[0])
        roles.candidates.setdefault("response", []).append(answers[0])


def _remainders(record: Mapping[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    """Return each mapping that a path reaches into, less the reference and the answer, which no target may read."""
    remainders = {}
    for root in dict.fromkeys(path.partition(".")[0] for path in paths.values() if path not in record):
        rest = {root: record[root]}
        for name in paths.keys() & {"expected", "gold", "response"}:
            rest = _without(rest, paths[name])
        if isinstance(rest.get(root), dict):
            remainders[root] = rest[root]
    return remainders


def _without(values: Mapping[str, Any], path: str) -> dict[str, Any]:
    """Return a copy that lacks the value at `path`. A list on the way to it goes whole."""
    kept = {}
    for key, value in values.items():
        if not f"{path}.".startswith(f"{key}."):
            kept[key] = value
        elif key != path and isinstance(value, dict) and (inside := _without(value, path[len(key) + 1 :])):
            kept[key] = inside
    return kept


def _unwrapped(record: Mapping[str, Any]) -> tuple[Mapping[str, Any], str]:
    """Return the inside of `{"item": {...}}`, and the start of a path that leads there."""
    if len(record) == 1:
        [(key, inside)] = record.items()
        if isinstance(inside, dict) and key != "simulate" and not field_of(key) and not misspelt_field(key):
            return inside, f"{key}."
    return record, ""


def _path_to(header: str, record: Mapping[str, Any]) -> str | None:
    """Return the header as the record spells it, or as it is if it is a path into the record; else None."""
    if header in record or header.partition(".")[0] in record:
        return header
    return next((key for key in record if plain(key) == plain(header) != ""), None)


def column_paths(record: Mapping[str, Any], depth: int = 3) -> list[str]:
    paths = []
    for key, value in record.items():
        nested = isinstance(value, dict) and value and depth
        paths += [f"{key}.{path}" for path in column_paths(value, depth - 1)] if nested else [key]
    return paths
