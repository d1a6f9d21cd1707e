"""Digests what a suite of tests demands, so that a change which may loosen it does not go unnoticed."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import dropwhile, takewhile
from pathlib import Path

from ciel_eval.core.digest import digest, masked_digest
from ciel_eval.files import MEGABYTE
from ciel_eval.providers.harness.framework import Outcome

_TEST_WORD = re.compile(r"(?:^|[/._-])(?:tests?|evals?|specs?|testdata|conftest|helpers?)(?=[/._-]|$)")
_CODE = re.compile(r".*\.(?:py|[cm]?[jt]sx?|go|rb|sh)")
_DATA = re.compile(r".*\.(?:jsonl?|ya?ml|[ct]sv)")
_NOT_OURS = re.compile(r"\..*|node_modules|__pycache__|venv")
_BODY_BEGINS = re.compile(r"\bdef |=>|\bfunction\b")
_IMPORT = re.compile(r"""\b(?:import|from|require)\b[ (]*["']?([\w@./, -]+)""")
_COMMENT = re.compile(r"^\s*(?:#|//).*", re.MULTILINE)
_BETWEEN_PIECES = re.compile(r"[\n,()\[\]{}]")
_MOST_PIECES = 5_000  # a larger file has one digest


def is_test_code(path: str) -> bool:
    """Tell by its path whether a file belongs to the tests, and not to the application that they test."""
    return bool(_TEST_WORD.search(path) and (_CODE.fullmatch(path) or _DATA.fullmatch(path)))


def digest_demands(
    tests: Sequence[Outcome],
    command: Sequence[str],
    root: Path,
    mask: Callable[[str], str],
    *,
    since: float,
    whole: bool,
) -> dict[str, str]:
    """Return a digest for each test's own assertions, and for each file of the tests.

    A file's holds one digest for each piece of it, which tells an addition from an edit, unless `whole`. A file that
    was written `since` the run began is the tests' output, and is left out.
    """
    read = cache(partial(_read, root))
    lines = cache(lambda file: read(file).split("\n"))
    digests = {}
    for test in tests:
        place = test.location
        own = test.demands or (_function_at(lines(place.file), place.line) if place and place.line else "")
        if own:
            digests[mask(test.id)] = masked_digest(mask, own)
    files = {test.location.file for test in tests if test.location}
    files = files or {os.path.relpath(root / word, root) for word in command if _is_script(word, root)}
    for file in sorted(_with_helpers(files, root, read)):
        if _CODE.fullmatch(file) or (root / file).stat().st_mtime < since:
            pieces = _pieces(mask(read(file)))
            is_whole = whole or len(pieces) > _MOST_PIECES
            digests[mask(file)] = digest(pieces) if is_whole else " ".join(digest(one)[:8] for one in pieces)
    return digests


def _is_script(word: str, root: Path) -> bool:
    return bool(_CODE.fullmatch(word) and is_test_code(word)) and (root / word).is_file()


def _function_at(lines: Sequence[str], line: int) -> str:
    """Return the words of a test's function, which ends where the indentation does. A table before it is no part."""
    if "".join(lines[line - 1 : line]).startswith("func "):  # in Go the table is inside, and grows with each new case
        return ""
    rest = dropwhile(lambda text: not _BODY_BEGINS.search(text), lines[line - 1 :])
    first = next(rest, "")
    inside = re.compile(rf"\s*$|\s{{{len(first) - len(first.lstrip())}}}(?:\s|\).*:\s*$)")
    return " ".join(" ".join((first, *takewhile(inside.match, rest))).split())


def _pieces(text: str) -> list[tuple[str, int]]:
    """Cut text at brackets, commas and line ends, and number the pieces that repeat. Layout and comments are lost."""
    seen, pieces = Counter[str](), []
    for piece in filter(None, (" ".join(one.split()) for one in _BETWEEN_PIECES.split(_COMMENT.sub("", text)))):
        seen[piece] += 1
        pieces.append((piece, seen[piece]))
    return pieces


def _with_helpers(files: Iterable[str], root: Path, read: Callable[[str], str]) -> set[str]:
    """Add the test code that these files name, directly or not, and that which their runner loads unasked."""
    found = {file for file in files if (root / file).is_file()}
    folders = {Path(file).parent for file in found}
    above = {place for folder in folders for place in (folder, *folder.parents)}
    found |= {file.as_posix() for place in above if (root / (file := place / "conftest.py")).is_file()}
    near = {file for folder in {_tests_folder(one) for one in folders} for file in _test_code_in(folder, root)}
    found |= {file for file in near if file.endswith("_test.go") and Path(file).parent in folders}
    new = found
    while new:
        words = {word for file in new if _CODE.fullmatch(file) for word in _words(read(file))}
        new = {file for file in near - found if _name_of(Path(file)) in words}
        found = found | new
    return found


def _tests_folder(folder: Path) -> Path:
    """Return the outermost folder of tests that holds this one, or else this one."""
    return next((place for place in reversed(folder.parents) if _TEST_WORD.search(place.name)), folder)


def _test_code_in(folder: Path, root: Path) -> Iterator[str]:
    for place, folders, names in os.walk(root / folder):
        here = Path(os.path.relpath(place, root))
        folders[:] = [one for one in folders if _TEST_WORD.search(f"{here}/{one}") and not _NOT_OURS.fullmatch(one)]
        yield from filter(is_test_code, ((here / name).as_posix() for name in names))


def _name_of(file: Path) -> str:
    """Return what other code calls the file: data by its whole name, a module by its own or its folder's."""
    if _DATA.fullmatch(file.name):
        return file.name
    return file.parent.name if file.stem in ("__init__", "index") else file.name.partition(".")[0]


def _words(code: str) -> set[str]:
    """Return the words of each import, and the names of data files."""
    imports = " ".join(_IMPORT.findall(code))
    return {*re.findall(r"[\w-]+", imports), *filter(_DATA.fullmatch, re.findall(r"[\w.-]+", code))}


def _read(root: Path, file: str) -> str:
    with suppress(OSError), (root / file).open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(64 * MEGABYTE)
    return ""
