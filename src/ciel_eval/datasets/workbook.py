"""Reads the rows of an Excel workbook, with each cell as its number format shows it."""

import io
import re
import warnings as python_warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice, repeat
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.tables import TOP_ROWS, Row, filled_rows, known_names
from ciel_eval.files import MEGABYTE, read_bytes

MAX_UNPACKED = 256 * MEGABYTE
MAX_CELLS = 10_000_000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')

_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_NUMBER_PART = re.compile(rf"{_LITERAL}|(?P<digits>[#0][#0,]*(?:\.[#0]*)?|\.[#0]+)(?:[eE][-+](?P<exponent>0+))?")
_DATE_PART = re.compile(rf"{_LITERAL}|(?P<code>am/pm|y+|m+|d+|h+|s+)", re.IGNORECASE)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")
# These two formats follow the settings of the reader's computer, which a file does not hold.
_LOCAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_STRFTIME = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
_ROUNDING = Context(prec=1000, rounding=ROUND_HALF_UP)


def workbook_rows(file: str, columns: Mapping[str, str], warnings: list[str]) -> list[Row]:
    """Return the rows of the visible sheet that names the most fields; the first, if several do."""
    content = read_bytes(Path(file), "dataset", MAX_UNPACKED)
    try:
        with python_warnings.catch_warnings(action="ignore"):  # openpyxl reports each feature that it skips
            sheets = _read_sheets(content, file)
    except ImportError:
        raise UsageError(f"{file}: reading .xlsx needs the xlsx extra; run pip install openpyxl defusedxml") from None
    except UsageError:
        raise
    except Exception as error:  # a damaged workbook raises whatever zipfile, zlib or the XML parser raises
        cause = one_line(str(error), 100)
        raise UsageError(f"{file}: cannot read the workbook ({cause}); save it as .xlsx, with no password") from None

    def names(title: str) -> int:
        return max(known_names(cells, columns) for _, cells in islice(sheets[title], TOP_ROWS))

    if not sheets:
        return []
    chosen = max(sheets, key=names)
    if unread := [title for title in sheets if title != chosen]:
        warnings.append(f"{file}: read the sheet '{chosen}', and not: {', '.join(unread)}")
    return sheets[chosen]


def _read_sheets(content: bytes, file: str) -> dict[str, list[Row]]:
    from openpyxl import load_workbook
    from openpyxl.reader.excel import ExcelReader

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # zipfile never unpacks more than an entry declares.
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
            raise UsageError(f"{file}: the workbook unpacks past the limit of {MAX_UNPACKED // MEGABYTE} MB; split it")
        sheets = {}
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        reader.read()
        parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state != "visible":
                continue
            # Reading row by row, openpyxl tells neither of merged cells nor of formulas that have no value.
            xml = archive.read(parts[sheet.title])
            formulas = load_workbook(io.BytesIO(content), read_only=True)[sheet.title] if b"</f>" in xml else None
            sheets[sheet.title] = list(filled_rows(_unmerged(_rows(sheet, formulas, file), xml)))
    return {title: rows for title, rows in sheets.items() if rows}


def _unmerged(rows: Iterator[Row], xml: bytes) -> Iterator[Row]:
    """Yield the rows, with a cell that is merged down several rows copied into each."""
    from openpyxl.utils import column_index_from_string

    starts: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for letters, first, last in _MERGED.findall(xml):
        starts[int(first)].append((column_index_from_string(letters.decode()) - 1, int(last)))
    spanning: list[tuple[int, int, str]] = []
    for line, cells in rows:
        spanning = [span for span in spanning if span[1] >= line]
        for column, _, text in spanning if any(cells) else ():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = text
        spanning += [(column, last, cells[column]) for column, last in starts.get(line, ()) if column < len(cells)]
        yield line, cells


def _rows(sheet: Any, formulas: Any, file: str) -> Iterator[Row]:
    cells_read = 0
    written_rows = repeat(()) if formulas is None else _cells(formulas)
    for line, (cells, written) in enumerate(zip(_cells(sheet), written_rows, strict=False), 1):
        cells_read += len(cells) + 1
        if cells_read > MAX_CELLS:
            raise UsageError(f"{file}:{line}: the sheet is larger than the limit of {MAX_CELLS:,} cells; split it")
        for cell, source in zip(cells, written, strict=False):
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                cure = "open the workbook in a spreadsheet and save it"
                raise UsageError(f"{file}:{line}: the formula in {source.coordinate} has no saved value; {cure}")
        if cells:
            yield line, ["" if cell.value is None else _shown(cell.value, cell.number_format) for cell in cells]


def _cells(sheet: Any) -> Any:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    return sheet.iter_rows()


def _elapsed(seconds: int, number_format: str) -> str:
    """Format a duration. In `[h]:mm`, the unit in brackets counts on past 24 hours or 60 minutes."""

    def fill(part: re.Match[str]) -> str:
        total = _ELAPSED.fullmatch(part[0])
        code = (total[1] if total else part["code"] or "").lower()
        if code[:1] not in _SECONDS_IN:
            return _literal(part[0])
        amount = abs(seconds) // _SECONDS_IN[code[0]]
        return str(amount if total else amount % 60).zfill(len(code))

    return ("-" if seconds < 0 else "") + _DATE_PART.sub(fill, re.sub(r"\.0+", "", number_format.split(";")[0]))


def _shown(value: object, number_format: str) -> str:
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
        return text.replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.15g}" if isinstance(value, float) else value), number_format)
    if isinstance(value, timedelta):
        return _elapsed(round(value.total_seconds()), number_format if _ELAPSED.search(number_format) else "[h]:mm:ss")
    if isinstance(value, time):
        value = datetime.combine(date(1900, 1, 1), value)
    return _moment(value, number_format) if isinstance(value, datetime) else str(value)


def _number(number: Decimal, number_format: str) -> str:
    sections = number_format.split(";")
    own_sign = number < 0 and len(sections) > 1
    section = sections[1 if own_sign else 0]
    bare = re.sub(_LITERAL, "", section)
    if sum(bool(part["digits"]) for part in _NUMBER_PART.finditer(section)) != 1 or "/" in bare:
        return f"{number:f}"  # General, or a pattern such as a fraction or a telephone number
    size = abs(number) * 100 ** bare.count("%")
    text = _NUMBER_PART.sub(lambda part: _digits(size, part) if part["digits"] else _literal(part[0]), section)
    return f"{'-' if number < 0 and not own_sign else ''}{text.strip()}"


def _digits(size: Decimal, part: re.Match[str]) -> str:
    whole_pattern, _, fraction_pattern = part["digits"].partition(".")
    places, required = len(fraction_pattern), fraction_pattern.count("0")
    if part["exponent"]:
        return f"{float(size):.{places}E}"
    size /= 1000 ** (len(whole_pattern) - len(whole_pattern.rstrip(",")))
    whole, _, fraction = f"{size.quantize(Decimal(10) ** -places, context=_ROUNDING):f}".partition(".")
    whole = f"{int(whole):,}" if "," in whole_pattern.rstrip(",") else whole.zfill(whole_pattern.count("0"))
    fraction = fraction[:required] + fraction[required:].rstrip("0")
    return f"{whole}.{fraction}" if fraction else whole


def _moment(moment: datetime, number_format: str) -> str:
    pattern = _LOCAL_FORMATS.get(number_format, number_format).split(";")[0]
    hour = (moment.hour % 12 or 12) if "am/pm" in pattern.lower() else moment.hour

    def fill(part: re.Match[str]) -> str:
        code = (part["code"] or "").lower()
        if not code:
            return _literal(part[0])
        if code in _STRFTIME:
            return moment.strftime(_STRFTIME[code])
        # An `m` beside hours or seconds is minutes; anywhere else it is the month.
        minutes = re.search(r"[hH]\W*$", pattern[: part.start()]) or re.match(r"\W*[sS]", pattern[part.end() :])
        numbers = {"y": moment.year, "m": moment.minute if minutes else moment.month, "d": moment.day, "h": hour}
        return str(numbers.get(code[0], moment.second)).zfill(min(2, len(code)))

    return _DATE_PART.sub(fill, pattern)


def _literal(written: str) -> str:
    """Return the text of a quoted or escaped part, or the symbol in `[$€-407]`. Padding and colours have none."""
    if written.startswith("[$"):
        return written[2:-1].partition("-")[0]
    return {'"': written[1:-1], "\\": written[1:]}.get(written[0], "")
