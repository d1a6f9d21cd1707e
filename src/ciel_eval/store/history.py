"""Reads, extends, compacts and unites history files, which hold one run a line.

Compacting and uniting keep each line that stays byte for byte.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from filelock import lock_descriptor

from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.history import Entry
from ciel_eval.core.text import count
from ciel_eval.files import MEGABYTE, atomic_writer
from ciel_eval.store.history_line import UnreadableLine, as_text, decode, encode

_MAX_BYTES = 256 * MEGABYTE
_UNITED_RUNS = 500  # of each series
_UNITED_BYTES = 8 * MEGABYTE
_WARNINGS = 3


@dataclass(frozen=True, slots=True)
class History:
    entries: list[Entry]  # in time order
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Compaction:
    kept: int
    dropped: int
    backup: Path | None  # None when there was nothing to drop
    warnings: list[str]


class _Line(NamedTuple):
    number: int
    raw: bytes
    content: Entry | UnreadableLine


def read_history(path: Path) -> History:
    with _locked(path, "rb") as file:
        content = _content(path, file)
    lines = _history_lines(path, content)
    return History([entry for entry, _ in _in_time_order(lines)], _warnings(path, lines))


def append(path: Path, entry: Entry) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path, "a+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            unfinished = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * unfinished + encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise CielEvalError(f"{path}: cannot write the history: {error.strerror}") from None


def compact(path: Path, keep: int) -> Compaction:
    """Keep the last runs of each series, and every line that cannot be read. Writers wait meanwhile."""
    with _locked(path, "r+b") as file:
        content = _content(path, file)
        lines = _history_lines(path, content)
        runs = _in_time_order(lines)
        dropped = {line.number for _, line in runs} - {line.number for line in _latest(runs, keep)}
        backup = path.with_name(f"{path.name}.bak") if dropped else None
        if backup:
            kept = _joined(line for line in lines if line.number not in dropped)
            for target, written in ((backup, content), (path, kept)):
                with atomic_writer(target, like=path) as draft:
                    draft.buffer.write(written)
    return Compaction(len(runs) - len(dropped), len(dropped), backup, _warnings(path, lines))


def unite(histories: Iterable[bytes]) -> bytes:
    """Join the files' runs, each once and in time order. Past the bounds the oldest go; unreadable lines stay."""
    unique: dict[object, _Line] = {}
    for line in (line for content in histories for line in _lines(content)):
        entry = line.content
        unique.setdefault((entry.series, entry.run_id) if isinstance(entry, Entry) else as_text(line.raw).strip(), line)
    unreadable = [line for line in unique.values() if isinstance(line.content, UnreadableLine)]
    room = _UNITED_BYTES
    kept = []
    for line in _latest(_in_time_order(unique.values()), _UNITED_RUNS):
        room -= len(line.raw) + 1
        if room >= 0:
            kept.append(line)
    return _joined(unreadable + kept[::-1])


@contextmanager
def _locked(path: Path, mode: Literal["rb", "a+b", "r+b"]) -> Iterator[BinaryIO]:
    """Open and lock the history itself, so that no lock file can end up in a commit or an artifact."""
    while True:
        with _open(path, mode) as file:
            try:
                lock_descriptor(file.fileno(), poll_interval=0.01)
            except OSError as error:
                # Where nothing can be locked, reading and appending go on. Only rewriting could lose another's line.
                if mode == "r+b":
                    raise CielEvalError(f"{path}: cannot lock the history: {error.strerror}") from None
            # A compaction may have put a new file in this one's place while we waited.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file
                return


def _content(path: Path, file: BinaryIO) -> bytes:
    """Read the file through the handle that holds its lock, since on Windows no other may read it."""
    try:
        if (size := os.fstat(file.fileno()).st_size) <= _MAX_BYTES:
            content = file.read() if size else file.read(_MAX_BYTES + 1)  # a pipe has no size
            if len(content) <= _MAX_BYTES:
                return content
    except OSError as error:
        raise UsageError(f"{path}: cannot read the history: {error.strerror}") from None
    raise UsageError(f"{path}: the history is larger than the limit of {_MAX_BYTES // MEGABYTE} MB")


def _open(path: Path, mode: str) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except FileNotFoundError:
        raise UsageError(f"{path}: the history does not exist; check the path, or record a run first") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot open the history: {error.strerror or 'not a regular file'}") from None


def _lines(content: bytes) -> list[_Line]:
    numbered = enumerate(content.split(b"\n"), 1)
    return [_Line(number, raw, decode(raw)) for number, raw in numbered if as_text(raw).strip()]


def _history_lines(path: Path, content: bytes) -> list[_Line]:
    """Parse the lines. Refuse a dataset or a results file named by mistake, which appending would ruin."""
    lines = _lines(content)
    unreadable = [line.content for line in lines if isinstance(line.content, UnreadableLine)]
    if len(unreadable) == len(lines) and any(line.foreign for line in unreadable):
        raise UsageError(f"{path}: this is not a history (UTF-8, one JSON run a line); give --history another file")
    return lines


def _in_time_order(lines: Iterable[_Line]) -> list[tuple[Entry, _Line]]:
    runs = [(line.content, line) for line in lines if isinstance(line.content, Entry)]
    return sorted(runs, key=lambda run: run[0].time)


def _latest(runs: Sequence[tuple[Entry, _Line]], keep: int) -> Iterator[_Line]:
    """Yield the last runs of each series, newest first."""
    seen: Counter[str] = Counter()
    for entry, line in reversed(runs):
        seen[entry.series] += 1
        if seen[entry.series] <= keep:
            yield line


def _joined(lines: Iterable[_Line]) -> bytes:
    return b"".join(line.raw + b"\n" for line in lines)


def _warnings(path: Path, lines: Sequence[_Line]) -> list[str]:
    warnings = [
        f"{path}:{line.number}: skipped a line of the history that {line.content.why}"
        for line in lines
        if isinstance(line.content, UnreadableLine)
    ]
    more = len(warnings) - _WARNINGS
    return [*warnings[:_WARNINGS], f"{path}: skipped {count(more, 'more line')}"] if more > 0 else warnings
