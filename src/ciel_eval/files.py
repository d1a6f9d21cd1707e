"""Reads the user's text files and writes ours, with errors that name the cure."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from ciel_eval.core.case import CaseFile
from ciel_eval.core.errors import CielEvalError, UsageError

MEGABYTE = 1024 * 1024


def read_bytes(path: Path, what: str, max_bytes: int) -> bytes:
    """Read a whole file, or raise a UsageError that calls it `what`, such as "dataset"."""
    try:
        if (size := path.stat().st_size) <= max_bytes:
            with path.open("rb") as file:
                content = file.read() if size else file.read(max_bytes + 1)  # a pipe has no size
            if len(content) <= max_bytes:
                return content
    except FileNotFoundError:
        raise UsageError(f"{path}: the {what} does not exist; check the path") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot read the {what}: {error.strerror}") from None
    raise UsageError(f"{path}: the {what} is larger than the limit of {max_bytes // MEGABYTE} MB")


def read_text(path: Path, what: str, max_bytes: int, encoding: str = "utf-8", cure: str = "save it as UTF-8") -> str:
    """Read a text file without its byte-order mark, and with every line ending as LF."""
    content = read_bytes(path, what, max_bytes)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except LookupError:
        raise UsageError(f"--encoding: '{encoding}' is unknown; try utf-8, cp1252 or utf-16") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError(f"{path}:{line}: the {what} is not {encoding.upper()} text; {cure}") from None
    return text.removeprefix("\ufeff")  # not left to utf-8-sig, since --encoding utf-16-le keeps the mark too


def read_case_file(file: CaseFile) -> bytes:
    """Return the bytes that the case was loaded with. Raise UsageError if the file no longer holds them."""
    path = Path(file.path)
    with suppress(UsageError, OSError, ValueError):
        if path.is_file() and hashlib.sha256(content := read_bytes(path, "", file.size)).hexdigest() == file.sha256:
            return content
    raise UsageError(f"{path}: the case's file was changed or removed during the run")


def read_if_possible(path: Path, most_characters: int) -> str:
    """Return the start of a file that is only searched, whatever its encoding, or nothing if it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as text:
                return text.read(most_characters)
    return ""


def relative_name(path: Path | str, start: Path = Path()) -> str:
    """Write a path as the reports show it: from `start`, and with forward slashes."""
    return Path(os.path.relpath(path, start)).as_posix()


def repository_root(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)


@contextmanager
def atomic_writer(path: Path, like: Path | None = None) -> Iterator[TextIO]:
    """Open a file for writing so that readers see the old content or all of the new, even after a crash.

    The file keeps its mode and owner, or gets those of `like`.
    """
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
            with _open_text(path) as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            with _open_text(draft) as file:
                if like or target.exists():
                    _copy_access(like or target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CielEvalError(f"{path}: cannot write the file: {error.strerror}") from None


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text)


@contextmanager
def exclusive(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock `path` against other processes. Without `wait`, raise BlockingIOError if one holds the lock.

    The system releases the lock if we are killed.
    """
    from filelock import lock_descriptor

    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = target.with_name(f"{target.name}.lock")
    while True:
        with lock.open("ab") as file:
            if not lock_descriptor(file.fileno(), blocking=wait, poll_interval=0.01):
                raise BlockingIOError
            try:  # whoever had the lock has removed its file, and a newcomer may hold a new one
                is_current = os.path.samestat(os.fstat(file.fileno()), lock.stat())
            except FileNotFoundError:
                is_current = False
            if is_current:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock.unlink()
                return


def _copy_access(source: Path, draft: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(draft, owner, group)
    with suppress(OSError):  # some file systems have no modes
        draft.chmod(status.st_mode & 0o777)


def _open_text(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="replace", newline="\n")
