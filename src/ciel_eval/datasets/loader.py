"""Loads the cases of one or more files."""

import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn

from ciel_eval.core.case import Case, Location
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import count, one_line
from ciel_eval.datasets import adk, promptfoo, skill_evals
from ciel_eval.datasets.agent_fields import is_skipped
from ciel_eval.datasets.attachments import FileFinder, Receiver
from ciel_eval.datasets.columns import ColumnMapper, Record, column_paths, read_columns
from ciel_eval.datasets.documents import Shared, find_records, read_shared
from ciel_eval.datasets.fields import field_of, is_expectation
from ciel_eval.datasets.identity import assign_ids
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.nested import named_inputs
from ciel_eval.datasets.records import build_case
from ciel_eval.datasets.tables import Row, Table, delimited_rows
from ciel_eval.datasets.unread import note_unread
from ciel_eval.datasets.yaml_text import LinedMapping, line_of, parse_yaml
from ciel_eval.files import MEGABYTE, read_text

MAX_BYTES = 256 * MEGABYTE
MAX_CASES = 1_000_000
_MAX_WARNINGS = 10
JSON_LINES = (".jsonl", ".ndjson", ".jsonlines")
_UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".arrow", ".gz", ".zip")
_ENCODING_CURE = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
_SKIPPED = "left out, as 'skip' is set"

_Defaults = Mapping[str, Any] | None  # promptfoo's defaultTest; None outside a promptfoo configuration


@dataclass(frozen=True, slots=True)
class Dataset:
    cases: list[Case]
    warnings: list[str]


def load_cases(
    patterns: Sequence[str],
    *,
    folder: Path = Path(),
    columns: Mapping[str, str] = MappingProxyType({}),
    encoding: str = "utf-8",
    has_prompt: bool = False,
    recorded: bool = False,
    receiver: Receiver = "target",
) -> Dataset:
    """Return the cases of every file that `patterns` name, in order.

    Relative patterns start at `folder`, which is left out of each case's location.
    With a prompt, a case needs no query of its own. Only for `recorded` answers is a `transcript` more than metadata.
    `receiver` says what gets the files that come with a case.
    """
    if not patterns:
        raise UsageError("no dataset was given; pass --dataset FILE")
    reader = _Reader(folder, read_columns(columns), encoding, has_prompt, recorded, FileFinder(folder, receiver))
    cases: list[Case] = []
    for file in _files(patterns, folder):
        before = len(cases) + reader.skipped
        cases += islice(reader.read(file), MAX_CASES + 1 - len(cases))
        if len(cases) + reader.skipped == before:
            raise UsageError(f"{file}: the dataset has no cases; add one, with a 'query' and its 'expected' answer")
        if len(cases) > MAX_CASES:
            raise UsageError(f"{file}: the dataset is past the limit of {MAX_CASES:,} cases; split it into suites")
    if not cases:
        raise UsageError(f"{patterns[0]}: every case is marked 'skip'; remove the mark from one")
    assign_ids(cases)
    return Dataset(cases, reader.summary())


def _files(patterns: Iterable[str], folder: Path) -> list[str]:
    """Return the files that the patterns name, each once."""
    files: dict[Path, str] = {}
    for pattern in patterns:
        matches = [pattern]
        if glob.escape(pattern) != pattern and not (folder / pattern).exists():
            found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - Path.glob takes no absolute one
            # Excel keeps a lock file, ~$name.xlsx, beside an open workbook.
            matches = sorted(file for file in found if (folder / file).is_file() and Path(file).name[:2] != "~$")
        if not matches:
            raise UsageError(f"{pattern}: no dataset matches; check the pattern")
        if (folder / pattern).is_dir():
            raise UsageError(f"{pattern}: this is a folder; name a file, or a pattern such as '{Path(pattern)}/*.yaml'")
        for file in matches:
            files.setdefault((folder / file).resolve(), file)
    return list(files.values())


@dataclass
class _Reader:
    folder: Path
    columns: Mapping[str, str]
    encoding: str
    has_prompt: bool
    recorded: bool
    finder: FileFinder
    warnings: list[str] = field(default_factory=list)  # about whole files
    notes: dict[str, list[Location]] = field(default_factory=dict)  # each warning about cases, with where they are
    adk_criteria: dict[str, adk.Criteria] = field(default_factory=dict)  # by file

    @property
    def skipped(self) -> int:
        return len(self.notes.get(_SKIPPED, ()))

    def read(self, file: str, defaults: _Defaults = None) -> Iterator[Case]:
        suffix = Path(file).suffix.lower()
        if suffix in _UNREADABLE:
            raise UsageError(f"{file}: {suffix} files cannot be read; save it as .xlsx, .csv or .jsonl")
        if suffix in (".xlsx", ".xlsm"):
            from ciel_eval.datasets.workbook import workbook_rows

            return self._table(workbook_rows(str(self.folder / file), self.columns, self.warnings), file, defaults)
        text = read_text(self.folder / file, "dataset", MAX_BYTES, self.encoding, _ENCODING_CURE)
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise UsageError(f"{file}:{line}: the dataset holds a NUL character; remove it, {_ENCODING_CURE}")
        if text.startswith("```"):
            raise UsageError(f"{file}:1: the dataset is in a Markdown code fence; remove the lines of backticks")
        if suffix in (".csv", ".tsv", ".tab"):
            return self._table(delimited_rows(text, file, self.columns, tabs=suffix != ".csv"), file, defaults)
        if suffix != ".json" and suffix not in JSON_LINES:
            return self._document(parse_yaml(text, file), file, defaults)
        values = parse_json(text, file)
        first = list(islice(values, 2))
        if len(first) == 1 and (suffix == ".json" or isinstance(first[0][1], list)):
            return self._document(first[0][1], file, defaults)
        return self._cases(chain(first, values), file, self.columns, Shared(defaults))

    def _table(self, rows: Iterable[Row], file: str, defaults: _Defaults) -> Iterator[Case]:
        table = Table(rows, file, self.columns, self.warnings)
        records = (promptfoo.from_row(row, f"{file}:{row.line}") for row in table) if defaults is not None else table
        return self._cases(((record.line, record) for record in records), file, table.columns, Shared(defaults))

    def _document(self, root: object, file: str, inherited: _Defaults) -> Iterator[Case]:
        defaults = promptfoo.defaults_of(root, file) if inherited is None else inherited
        records = find_records(root, file)
        if not (self.has_prompt or self.recorded):
            promptfoo.require_prompt(root, file)
        skill_evals.rewrite_evals(root, records, self.folder / file)
        links = [link for item in records if (link := promptfoo.linked_file(item))]
        if links and inherited is None:  # a linked file links no further, so links cannot loop
            records = [item for item in records if not promptfoo.linked_file(item)]
            for linked in _files((str(Path(file).parent / link) for link in links), self.folder):
                yield from self.read(linked, defaults or {})
        resolved = [promptfoo.resolve_refs(record, root, file) for record in records]
        lined = zip(map(line_of, records), resolved, strict=True)
        is_one_case = any(record is root for record in records)
        shared = Shared(defaults) if is_one_case else read_shared(root, resolved, defaults)
        yield from self._cases(lined, file, self.columns, shared)

    def _cases(
        self, records: Iterable[tuple[int | None, object]], file: str, columns: Mapping[str, str], shared: Shared
    ) -> Iterator[Case]:
        mapper = ColumnMapper(file, columns)
        values = None
        for number, (line, written) in enumerate(records, 1):
            location = Location(file, line)
            if not isinstance(written, LinedMapping):
                raise UsageError(f"{location}: case {number} is not a mapping; give it keys such as 'query'")
            for key in written.repeated:
                problem = f"{file}:{line_of(written, key)}: '{key}' is written twice"
                if is_expectation(key, [key]):
                    raise UsageError(one_line(f"{problem}; join the two"))
                self.warnings.append(f"{problem}; the last one is used")
            for values in self._as_our_records(written, shared.defaults, location):
                record = mapper.split(values)
                if is_skipped(record):
                    self._note([_SKIPPED], location)
                    continue
                case, has_query = self._case(record, location, shared)
                fills_prompt = self.has_prompt and (case.vars or case.context)
                if not has_query and ("query" in self.columns or not fills_prompt):
                    mapper.require_columns(values, "query")
                    _refuse_for_no_query(written, record, location)
                yield case
        if values is not None:
            mapper.require_columns(values)

    def _as_our_records(self, written: LinedMapping, defaults: _Defaults, location: Location) -> Iterable[LinedMapping]:
        """Rewrite the records of ADK and promptfoo in our own words. A promptfoo test may give several."""
        file, place = location.file, str(location)
        if self.finder.receiver == "workspace":  # for any other, a column `should_trigger` may mean anything
            skill_evals.rewrite_trigger(written, self.folder / file, place)
        if adk.is_adk_case(written):
            if file not in self.adk_criteria:
                self.adk_criteria[file] = adk.adk_criteria(self.folder / file)
            written = adk.from_adk(written, self.adk_criteria[file], place, warnings := list[str]())
            self._note(warnings, location)
        elif promptfoo.is_row(written):
            written = promptfoo.from_row(written, place)
        if defaults is None and "assert" not in written:
            return (written,)
        return promptfoo.expand(written, defaults or {}, place)

    def _case(self, record: Record, location: Location, shared: Shared) -> tuple[Case, bool]:
        files = self.finder.files_of(record, (self.folder / location.file).parent, str(location))
        inputs = named_inputs(record)
        case, has_query = build_case(record, location, shared, recorded=self.recorded)
        case.files = files
        note_unread(case, record)
        case.unread = (*shared.unread.items(), *record.unread.items())
        self._note(record.warnings, location)
        if not self.has_prompt:
            self._note(_unsent(case, inputs), location)
        return case, has_query

    def _note(self, warnings: Iterable[str], location: Location) -> None:
        for warning in dict.fromkeys(warnings):
            self.notes.setdefault(warning, []).append(location)

    def summary(self) -> list[str]:
        """Return the warnings, each once however many cases it is about."""
        found = [
            f"{first}{f' and {len(more):,} more' if more else ''}: {warning}"
            for warning, (first, *more) in self.notes.items()
        ]
        found += self.warnings
        warnings = [one_line(warning) for warning in found[:_MAX_WARNINGS]]
        if unsaid := len(found) - len(warnings):
            warnings.append(f"{count(unsaid, 'more warning')} about the dataset")
        return warnings


def _unsent(case: Case, inputs: object) -> Iterator[str]:
    """Yield warnings for the parts of a question that only a prompt can send."""
    if isinstance(inputs, dict) and len(inputs) > 1 + (case.context is not None):
        yield "of the case's inputs, a model is sent only the query and the context; a --prompt can use the others"
    if case.recorded is None and isinstance(case.metadata.get("choices"), list):
        yield "'choices' are not sent; pass a --prompt that uses {{ choices }}"


def _refuse_for_no_query(written: Mapping[str, Any], record: Record, location: Location) -> NoReturn:
    for problem in (*record.unread.values(), *record.warnings):
        if problem.startswith(("'dialogue'", "'simulate'", "'transcript'")):
            raise UsageError(f"{location}: the case has no query, and {problem}")
    for key in written:
        if field_of(key) == "query" and not isinstance(written[key], dict):
            raise UsageError(f"{location}: the case's '{key}' is empty; fill it in, or remove the case")
    keys = ", ".join(one_line(key, 30) for key in column_paths(written)[:12]) or "none"
    raise UsageError(
        f"{location}: the case has no query (its keys: {keys}); add 'query', pass --column query=HEADER "
        "(query=1 for a table with no header), or pass a --prompt that uses its variables"
    )
