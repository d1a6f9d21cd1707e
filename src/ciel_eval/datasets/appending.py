"""Appends cases to a dataset without touching the text that is there."""

import json
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import yaml

from ciel_eval.core.errors import UsageError
from ciel_eval.datasets.documents import find_records
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.loader import JSON_LINES, MAX_BYTES
from ciel_eval.datasets.yaml_text import Unquoted, parse_yaml, typed
from ciel_eval.files import read_bytes, read_text, write_text

Record = dict[str, Any]

_CURE = "name a new file beside this one"


def holds_cases(path: Path) -> bool:
    """Return whether the dataset has a case yet. Raise UsageError for a kind of file that cannot be appended to."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json", *JSON_LINES):
        raise UsageError(f"{path}: cases can be added to YAML, JSON and JSON Lines; {_CURE}")
    return path.exists() and bool(_records_in(read_text(path, "dataset", MAX_BYTES), path))


def append(path: Path, records: list[Record], load: Callable[[Path], object]) -> None:
    """Append the records, but only if the file then reads back as the old cases and the new, and `load` takes it."""
    whole = read_bytes(path, "dataset", MAX_BYTES).decode() if path.exists() else ""
    text = whole.removeprefix("\ufeff")
    suffix = path.suffix.lower()
    insertion = _for_json_lines if suffix in JSON_LINES else _for_json if suffix == ".json" else _for_yaml
    start, end, added = insertion(text, records)
    written = text[:start] + (added.replace("\n", "\r\n") if "\r\n" in text else added) + text[end:]
    try:
        reads_back = _records_in(written, path) == [*_records_in(text, path), *records]
    except UsageError:
        reads_back = False
    if not reads_back:
        raise UsageError(f"{path}: cases cannot be appended to this layout; {_CURE}")
    with NamedTemporaryFile(prefix=".", suffix=suffix, dir=path.parent, delete=False) as file:
        draft = Path(file.name)  # beside the dataset, which may link to other files
    try:
        write_text(draft, written)
        load(draft)
    except UsageError as error:
        problem = str(error).replace(str(draft), str(path))
        raise UsageError(f"nothing was added, as the dataset would not load: {problem}") from None
    finally:
        draft.unlink()
    write_text(path, whole[: len(whole) - len(text)] + written)


def as_appended(records: list[Record], path: Path) -> str:
    """Write the records as a dataset of this kind would hold them, for a person to paste. A table gets YAML."""
    if path.suffix.lower() == ".json":
        return ",\n".join(json.dumps(record, ensure_ascii=False, indent=2) for record in records) + "\n"
    return (_for_json_lines if path.suffix.lower() in JSON_LINES else _for_yaml)("", records)[2]


def _records_in(text: str, path: Path) -> Any:
    suffix, file = path.suffix.lower(), str(path)
    if suffix in (".yaml", ".yml"):
        return typed(find_records(parse_yaml(text, file), file))
    values = [value for _, value in parse_json(text, file)]
    return typed(find_records(values[0], file) if suffix == ".json" and len(values) == 1 else values)


_Insertion = tuple[int, int, str]  # the span of the text to replace, nearly always empty, and what goes there


def _for_json_lines(text: str, records: list[Record]) -> _Insertion:
    lines = "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
    return len(text), len(text), _line_break_after(text) + lines


def _line_break_after(text: str) -> str:
    return "\n" if text and not text.endswith("\n") else ""


def _for_json(text: str, records: list[Record]) -> _Insertion:
    items = ",\n".join(json.dumps(record, ensure_ascii=False, indent=2) for record in records)
    if not text.strip():
        return 0, len(text), f"[\n{textwrap.indent(items, '  ')}\n]\n"
    # JSON is YAML once its tabs are spaces, and the parser of YAML knows where each value ends.
    cases = _list_of_cases(text.replace("\t", " "))
    last = cases.value[-1] if isinstance(cases, yaml.SequenceNode) and cases.value else None
    at = last.end_mark.index if last else cases.start_mark.index + 1 if cases else len(text)
    line = text[text.rfind("\n", 0, last.start_mark.index) + 1 :] if last else "  "
    margin = line[: len(line) - len(line.lstrip(" \t"))]
    return at, at, f"{',' if last else ''}\n{margin}" + items.replace("\n", f"\n{margin}")


def _for_yaml(text: str, records: list[Record]) -> _Insertion:
    items = yaml.dump(records, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    cases = _list_of_cases(text)
    if cases is None:
        return len(text), len(text), _line_break_after(text) + items
    if not cases.value:  # `cases:` or `cases: []`
        return cases.start_mark.index, cases.end_mark.index, "\n" + items.rstrip("\n")
    # A block list ends where the next key, or the file, begins.
    at = cases.end_mark.index - (cases.end_mark.column if cases.end_mark.index < len(text) else 0)
    dash = text.rfind("-", 0, cases.value[0].start_mark.index + 1)
    margin = " " * (dash - text.rfind("\n", 0, max(dash, 0)) - 1)
    return at, at, _line_break_after(text[:at]) + textwrap.indent(items, margin)


def _list_of_cases(text: str) -> Any:
    """Return the node of the list: the document itself, the one under `cases` or `tests`, or its last list."""
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return None
    if not isinstance(root, yaml.MappingNode):
        return root
    named = [value for key, value in root.value if key.value in ("cases", "tests")]
    lists = [value for _, value in root.value if isinstance(value, yaml.SequenceNode)]
    return next(iter(named or lists[-1:]), None)


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as it reads, and no anchors, which could clash with the file's own."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_block = "\n" in text and not text.endswith("\n\n") and not re.search("[\x85\u2028\u2029]", text)
        # Our reader takes more for a number than YAML 1.1 does, such as 1e5.
        quoted = re.search("[\n\x85\u2028\u2029]", text) or typed(Unquoted(text)) != text
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if is_block else '"' if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)
