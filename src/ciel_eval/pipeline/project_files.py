"""Walks the user's files, and tells source code and our own results from the rest."""

import glob
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

# Running the code writes to these.
BY_PRODUCT = re.compile(r"\.git|__pycache__|.*\.journal(\.lock)?")
_RESULTS_START = re.compile(rb'\{\s*"format": ?\d+,\s*"(revision|verdict)":')
_CODE = re.compile(
    r".*\.(py|[cm]?[jt]sx?|(ba|z)?sh|ps1|rb|php|pl|lua|r|jl|go|rs|java|jar|kts?|scala|clj|cs|fs|swift|dart|exs?|hs|awk"
    r"|c|cc|cpp|h|hpp|so|wasm)",
    re.IGNORECASE,
)


def is_source(name: str) -> bool:
    return bool(_CODE.fullmatch(name))


def is_results_file(path: Path) -> bool:
    """Say whether we wrote the file as results. Only its start is read, as an index may be thousands of JSON files."""
    with suppress(OSError), path.open("rb") as file:
        return bool(_RESULTS_START.match(file.read(200)))
    return False


def files_under(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield a file itself, or a folder's files: in a fixed order, through symbolic links, never round a loop."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            if not BY_PRODUCT.fullmatch(child.name):
                yield from files_under(child, (*above, real))


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def matching_files(patterns: Iterable[str]) -> list[str]:
    return sorted(file for pattern in patterns for file in glob.iglob(pattern, recursive=True))  # noqa: PTH207


def walk(root: Path, is_skipped: Callable[[str], object]) -> Iterator[Path]:
    """Yield the files under a folder, following no link. `is_skipped` is given each file's and each folder's name."""
    for parent, folders, files in os.walk(root):
        folders[:] = filterfalse(is_skipped, folders)
        yield from (Path(parent, name) for name in filterfalse(is_skipped, files))
