"""Makes cases of logged exchanges, and appends them to a dataset without touching the text that is there."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.run import USUAL_ERROR
from ciel_eval.core.secrets import MASK
from ciel_eval.core.steps import Step
from ciel_eval.datasets.documents import find_records
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.loader import JSON_LINES, MAX_BYTES
from ciel_eval.datasets.traces import Exchange
from ciel_eval.datasets.yaml_text import Unquoted, parse_yaml, typed
from ciel_eval.files import read_bytes, read_text, write_text

Record = dict[str, Any]

# Production's secrets are not in this machine's environment, so they are found by their form or their name.
_SECRET_NAME = (
    r"(?:(?:api|access|secret|private)[_-]?key|secret|password|passwd|authorization"
    r"|(?:access|auth|refresh|api|(?<!page)(?<!next)[_-])token)"
)
_SECRET_KEY = re.compile(rf".*{_SECRET_NAME}|token", re.IGNORECASE)
_SECRET = re.compile(
    r"\b(?:[sr]k[-_][\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|(?:hf|gsk|npm)_[A-Za-z0-9]{30,}|(?:glpat|xai|pplx)-[\w-]{20,}"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]+)|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]*-----)?"
    r"|(?P<before>\b(?:Bearer|Basic) (?=[\w+/=.-]*\d))[\w+/=.-]{16,}"
    r"|(?P<user>://[^/:@\s]*+:)[^/@\s]++(?=@)"
    rf"""|(?P<name>(?i:{_SECRET_NAME}|\btoken)["']?\s*+[:=]\s*+["']?)(?!Bearer |Basic )[^\s"',;&]{{6,}}"""
)


def new_records(
    exchanges: Iterable[Exchange],
    known: Sequence[Case],
    mask: Callable[[str], str],
    *,
    accept: bool = False,
    tags: Sequence[str] = (),
) -> list[Record]:
    """A record for each exchange that asks something new. With `accept`, what was logged is what is expected."""
    seen = {_question([turn.content for turn in case.turns if turn.role != "system"], case.query) for case in known} | {
        case.id.removeprefix("logged-") for case in known
    }
    records: dict[str, Record] = {}
    for exchange in exchanges:
        record = _masked(_record(exchange, accept), mask)
        said = [message["content"] for message in record.get("messages", ()) if message["role"] != "tool"]
        question = _question(said, record["query"])
        # A log holds each request of an agent's turn, and the last has the most.
        fullest = question not in records or len(exchange.calls) >= len(records[question]["tool_calls"])
        if question not in seen and fullest:
            labels = {"tags": list(tags)} if tags else {}
            records[question] = {"id": f"logged-{question}", **record, **labels}
    return list(records.values())


def _question(before: Iterable[str | None], query: str) -> str:
    return digest([" ".join(normalize("NFC", text).split()) for text in (*before, query) if text])[:10]


def _record(exchange: Exchange, accept: bool) -> Record:
    """The system prompt is left out: it is what a pull request changes."""
    record: Record = {"query": exchange.query}
    if history := [message for number, step in enumerate(exchange.history) for message in _messages(step, number)]:
        record["messages"] = history
    calls = [{"name": call.name, "arguments": call.arguments} for call in exchange.calls]
    if accept and exchange.answer:
        record["expected"] = exchange.answer
    # A call that failed and was tried again is one call to expect, not two.
    worked = [
        call if isinstance(call["arguments"], dict) else call["name"]
        for call, step in zip(calls, exchange.calls, strict=True)
        if not (step.failed or re.search(USUAL_ERROR, step.text or ""))
    ]
    if accept and calls:
        record["expected_tools"] = worked
    record |= {"response": exchange.answer or "", "tool_calls": calls}
    results = {call.name: call.text for call in exchange.calls if call.text is not None}
    if results and all(results.get(call.name) == call.text for call in exchange.calls):  # a tool can have only one
        record["tool_results"] = results
    return {**record, "metadata": {"logged": exchange.source}}


def _messages(step: Step, number: int) -> list[Record]:
    if step.kind != "tool":
        return [{"role": step.kind, "content": step.text}]
    call = {"id": f"call_{number}", "name": step.name, "arguments": step.arguments}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": step.text or ""},
    ]


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return _SECRET.sub(lambda found: f"{found[found.lastgroup] if found.lastgroup else ''}{MASK}", mask(value))
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    if isinstance(value, dict):
        hidden = {key for key, item in value.items() if _SECRET_KEY.fullmatch(key) and isinstance(item, str | int)}
        return {_masked(key, mask): MASK if key in hidden else _masked(item, mask) for key, item in value.items()}
    return value


def holds_cases(path: Path) -> bool:
    """Also refuses a file that cannot be appended to."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json", *JSON_LINES):
        raise UsageError(f"{path}: cases can be added to YAML, JSON and JSON Lines; name a new file beside this one")
    return path.exists() and bool(_records_in(read_text(path, "dataset", MAX_BYTES), path))


def append(path: Path, records: list[Record]) -> None:
    """Writes nothing unless the result reads back as the old cases followed by the new."""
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
        raise UsageError(f"{path}: cases cannot be appended to this layout; name a new file beside this one")
    write_text(path, whole[: len(whole) - len(text)] + written)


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
    """The node of the list: the document itself, the one under `cases` or `tests`, or its last list."""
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
