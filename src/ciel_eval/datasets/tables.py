"""Reads the rows of a table as people keep them: under a title, with gaps, with or without a header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.fields import field_of, plain
from ciel_eval.datasets.yaml_text import LinedMapping, Unquoted

Row = tuple[int, list[str]]  # the line it starts on, and its cells

TOP_ROWS = 30  # the header is among these
MAX_COLUMNS = 2000
_TOP_CHARACTERS = 1_000_000
_QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n]) *+"((?:[^"]++|"")*+"(?![^\t\n]))?')  # group 1: it is closed properly
_EXCEL_HINT = re.compile(r'"?sep=([,;\t|])"?\n', re.IGNORECASE)


def delimited_rows(text: str, file: str, columns: Mapping[str, str], *, tabs: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() - 1 :], hint[1]
    else:
        separator = _separator(text[:_TOP_CHARACTERS], columns, "\t,;" if tabs else ",;\t|")
    # Spreadsheets quote the cells of a TSV file. Other programs do not, and there a quote is just text.
    quotes_are_text = separator == "\t" and not all(cell[1] for cell in _QUOTED_TSV_CELL.finditer(text))
    quoting: Any = csv.QUOTE_NONE if quotes_are_text else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        cure = 'close it at the end of the cell, and write a quote inside it as ""'
        raise UsageError(f"{file}:{line}: a cell starts with a quote and does not end with one; {cure}") from None


def _separator(start: str, columns: Mapping[str, str], candidates: str) -> str:
    """Return the separator that splits a header into names we know; failing that, the one that splits most rows alike.

    `csv.Sniffer` misreads sheets that have a title, or sentences full of commas.
    """

    def fit(separator: str) -> tuple[int, int]:
        rows = filled_rows(enumerate(csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)))
        top = [cells for _, cells in islice(rows, TOP_ROWS)]
        alike = max(Counter(len(cells) for cells in top if len(cells) > 1).values(), default=0)
        counts = candidates[0] == "," and alike * 2 > len(top)  # only a header can overrule the extension .tsv
        return max((known_names(cells, columns) for cells in top), default=0), alike if counts else 0

    return max(candidates, key=fit)


def filled_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Drop empty rows, padding, and the empty cells that end a row. A cell of several lines keeps its indentation."""
    for line, padded in rows:
        cells = [cell if "\n" in (bare := cell.strip()) or bare == cell else bare for cell in padded]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def known_names(cells: list[str], columns: Mapping[str, str]) -> int:
    headers = {plain(header) for header in columns.values() if not header.isdecimal()}
    short = {cell for cell in cells[:MAX_COLUMNS] if 0 < len(cell) < 100}
    return sum(bool(field_of(cell)) or cell.startswith("__") or plain(cell) in headers for cell in short)


class Table:
    """Yields a record for each row. `columns` is the caller's, with each position replaced by its header."""

    def __init__(self, rows: Iterable[Row], file: str, columns: Mapping[str, str], warnings: list[str]) -> None:
        self._file = file
        self._warnings = warnings
        rows = filled_rows(rows)
        top = list(islice(rows, TOP_ROWS))
        start, self._has_header = _find_header([cells for _, cells in top], columns) if top else (0, False)
        if self._has_header:
            self._line, self._headers = top[start][0], [" ".join(cell.split()) for cell in top[start][1]]
        else:
            width = max((len(cells) for _, cells in top), default=0)
            self._line, self._headers = 1, [f"column{number}" for number in range(1, width + 1)]
        self._check_headers()
        self._rows = chain(top[start + self._has_header :], rows)
        self.columns = {name: self._header_at(header) for name, header in columns.items()}

    def __iter__(self) -> Iterator[LinedMapping]:
        headers = self._headers
        header_lines = dict.fromkeys(headers, self._line)
        unnamed = False
        for line, cells in self._rows:
            if len(cells) > len(headers):
                cure = "put quotes around a cell that holds the separator, or give the extra column a header"
                raise UsageError(f"{self._file}:{line}: the row has {len(cells)} cells, not {len(headers)}; {cure}")
            if cells == headers:  # files joined end to end repeat it
                continue
            record = LinedMapping(line)
            record.key_lines = header_lines
            for header, cell in zip_longest(headers, cells, fillvalue=""):
                record[header] = Unquoted(cell)
            unnamed = bool(record.pop("", None)) or unnamed
            yield record
        if unnamed:
            self._warnings.append(f"{self._file}:{self._line}: a column has no header, so it was not read")

    def _check_headers(self) -> None:
        place = f"{self._file}:{self._line}"
        if len(self._headers) > MAX_COLUMNS:
            raise UsageError(f"{place}: the table is wider than the limit of {MAX_COLUMNS:,} columns; remove some")
        for header, times in Counter(filter(None, self._headers)).items():
            if times > 1:
                cure = "rename one, or, if the file has no header, pass --column query=1 --column expected=2"
                raise UsageError(f"{place}: two columns are called '{one_line(header, 60)}'; {cure}")

    def _header_at(self, header: str) -> str:
        if not header.isdecimal() or header in self._headers or not self._headers:
            return header
        if len(header) > 9 or int(header) > len(self._headers):
            raise UsageError(f"{self._file}: --column names column {header}; use 1 to {len(self._headers)}")
        index = int(header) - 1
        self._headers[index] = self._headers[index] or f"column{header}"
        return self._headers[index]


def _find_header(top: list[list[str]], columns: Mapping[str, str]) -> tuple[int, bool]:
    """Return the index of the first row below the titles, and whether it is a header."""
    usual = Counter(map(len, reversed(top))).most_common(1)[0][0]
    first_wide = next(index for index, cells in enumerate(top) if len(cells) >= usual)
    for index, cells in enumerate(top):
        if known_names(cells, columns) >= min(2, usual):
            return index, True
    if columns and all(header.isdecimal() for header in columns.values()):
        names = known_names(top[first_wide], columns) and any(field_of(cell) == "query" for cell in top[first_wide])
        # Without a header nothing tells a title from a case with an empty cell, so no row is dropped.
        return (first_wide, True) if names else (0, False)
    return first_wide, True
