"""Finds the records in a YAML or JSON document, and what it says of them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.fields import field_of, is_expectation, is_near_miss, plain
from ciel_eval.datasets.yaml_text import LinedMapping, line_of

_OWN_KEYS = ("cases", "tests")
_USUAL_KEYS = ("testcases", "examples", "goldens", "samples", "evalcases")
_SHAPE = "write a list of cases, or a mapping with that list under 'cases'"


@dataclass(frozen=True, slots=True)
class Shared:
    """What a document says of every case in it."""

    defaults: Mapping[str, Any] | None = None  # promptfoo's defaultTest; None outside a promptfoo configuration
    instructions: str = ""  # BIG-Bench's task_prefix
    evaluators: Sequence[Any] = ()  # pydantic-evals'
    unread: Mapping[str, str] = field(default_factory=dict)  # see `Case.unread`


def find_records(root: object, file: str) -> list[Any]:
    if root is None or isinstance(root, list):
        return listed(root)
    if not isinstance(root, Mapping):
        raise UsageError(f"{file}: this is not a dataset; {_SHAPE}, or name a table's file .csv or .tsv")
    keys = {plain(key): key for key in root}
    for name in _OWN_KEYS:
        if name in keys:
            return _records_under(root, keys[name], file)
    if _is_columns(root):
        return _transposed(root, file)
    if _is_one_case(root):
        return [root]
    return _records_under_another_key(root, file)


def _records_under_another_key(root: Mapping[str, Any], file: str) -> list[Any]:
    for key in root:
        if is_near_miss(key, "cases") and _holds_records(root[key]):
            raise UsageError(f"{file}:{line_of(root, key)}: unknown key '{one_line(key)}'; did you mean 'cases'?")
    lists = [key for key, value in root.items() if _holds_records(value)]
    lists = [key for key in lists if plain(key) in _USUAL_KEYS] or lists
    if len(lists) == 1:
        return _records_under(root, lists[0], file)
    if lists:
        raise UsageError(one_line(f"{file}: several keys hold records ({', '.join(lists)}); name one 'cases'", 400))
    if len(root) == 1 and isinstance(inside := next(iter(root.values())), Mapping):
        return find_records(inside, file)
    raise UsageError(f"{file}: the dataset has no cases; {_SHAPE}")


def _records_under(root: Mapping[str, Any], key: str, file: str) -> list[Any]:
    if key in getattr(root, "repeated", ()):
        raise UsageError(f"{file}:{line_of(root, key)}: '{key}' is written twice; join the two lists")
    records = root[key]
    if isinstance(records, Mapping):
        if "$ref" in records:
            raise UsageError(f"{file}:{line_of(root, key)}: '{key}' is a $ref; write the list there, or name its file")
        raise UsageError(f"{file}:{line_of(root, key)}: '{key}' is not a list; start each case with '- '")
    return listed(records)


def _is_columns(root: Mapping[str, Any]) -> bool:
    """Return whether the document has a list for each field, as RAGAS and Hugging Face datasets are written."""
    has_queries = any(field_of(key) == "query" and not _holds_records(value) for key, value in root.items())
    return has_queries and all(isinstance(value, list) for value in root.values())


def _transposed(columns: Mapping[str, list[Any]], file: str) -> list[LinedMapping]:
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{key} {len(values)}" for key, values in columns.items())
        raise UsageError(f"{file}: the lists differ in length ({one_line(lengths, 200)}); give each one item a case")
    records = []
    for values in zip(*columns.values(), strict=True):
        records.append(record := LinedMapping())
        record.update(zip(columns, values, strict=True))
    return records


def read_shared(root: object, records: list[Any], defaults: Mapping[str, Any] | None) -> Shared:
    """Read the keys that stand beside the list of records."""
    if not isinstance(root, Mapping) or _is_columns(root):
        return Shared(defaults)
    prefix, evaluators = root.get("task_prefix"), root.get("evaluators")
    demands = [
        key
        for key, value in root.items()
        if key != "evaluators"
        and field_of(key) != "expected"  # `target` and `reference` often describe the file
        and (is_expectation(key, value) or (value and field_of(key) == "critical"))
    ]
    # What a YAML alias or a $ref brings into a record is the very same object.
    used = _identities(records) if demands else set()
    cure = "put it in each case, give the suite a --check or, if it is only a note, move it under 'metadata'"
    unread = {
        key: f"'{key}' beside the cases is not applied; {cure}"
        for key in demands
        if used.isdisjoint(_identities(root[key]))
    }
    return Shared(defaults, prefix.strip() if isinstance(prefix, str) else "", listed(evaluators), unread)


def _identities(value: object) -> set[int]:
    """Return the ids of the value and of everything inside it."""
    seen: set[int] = set()
    pending = [value]
    while pending:
        if (item := pending.pop()) is not None and id(item) not in seen:
            seen.add(id(item))
            pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return seen


def _holds_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _is_one_case(root: Mapping[str, Any]) -> bool:
    """Return whether the document asks something itself, and holds no list of records that do."""
    lists = [value for key, value in root.items() if _holds_records(value) and not field_of(key)]
    return _asks(root) and not any(_asks(records[0]) for records in lists)


def _asks(record: Mapping[str, Any]) -> bool:
    has_dialogue = _holds_records(record.get("dialogue")) and "say" in record["dialogue"][0]
    return has_dialogue or any(field_of(key) in ("query", "messages", "vars") or key == "simulate" for key in record)
