"""Digests what a suite of tests demands, so that a change which may loosen it does not go unnoticed."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import dropwhile, takewhile
from pathlib import Path

from ciel_eval.core.digest import digest, masked_digest
from ciel_eval.files import MEGABYTE, read_if_possible, relative_name
from ciel_eval.providers.harness.framework import Outcome

_TEST_WORD = re.compile(r"(?:^|[/._-])(?:tests?|evals?|specs?|testdata|conftest|helpers?)(?=[/._-]|$)")
_CODE = re.compile(r".*\.(?:py|[cm]?[jt]sx?|go|rb|sh)")
_DATA = re.compile(r".*\.(?:jsonl?|ya?ml|[ct]sv|txt|golden|snap)")
_PROMPT = re.compile(r"(?:prompt|instruction|system).*\.txt$")
_APPLICATION_DATA = re.compile(r"prompt|instruction|config|settings|package|\.txt$")
_WORD = re.compile(r"[\w.-]+")
_QUOTED_PATH = re.compile(r"""(?<=["'`])[\w./*${}-]+(?=["'`])""")
_NOT_OURS = re.compile(r"\..*|node_modules|__pycache__|venv|site-packages")
_BODY_BEGINS = re.compile(r"\bdef |=>|\bfunc(?:tion)?\b")
# A named function. Go's tests are left out, since their tables are inside and grow with each new case.
_FUNCTION = re.compile(r"\s*(?:export )?(?:async )?(?:def |function |func (?!Test)|const \w+ = (?:async )?\(.*=>)")
_IMPORT = re.compile(r"""\b(?:import|from|require)\b[ (]*["']?([\w@./, -]+)""")
_PYTHON_REMARK = re.compile(r'''(?:^|\s)#[^"'\n]*$|^\s*#.*|(?:\A|(?<=\):\n)|(?<=None:\n))\s*"""(?s:.*?)"""''', re.M)
_OTHER_REMARK = re.compile(r"""^\s*(?:#|//).*|\s//[^"'`\n]*$""", re.M)
_BETWEEN_PIECES = re.compile(r"[\n,;()\[\]{}]|\bimport\b")
_CONFTEST = "conftest.py"
_MOST_CHARACTERS = 64 * MEGABYTE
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
    read = cache(lambda file: read_if_possible(root / file, _MOST_CHARACTERS))
    lines = cache(lambda file: mask(read(file)).split("\n"))
    function_at = cache(lambda file, line: _function_at(file, lines(file), line - 1))  # a table's rows share one
    digests = {}
    for test in tests:
        place = test.location
        if test.demands:
            digests[mask(test.id)] = masked_digest(mask, test.demands)
        elif place and place.line and (own := function_at(place.file, place.line)):
            digests[mask(test.id)] = digest(own)
    files = {test.location.file for test in tests if test.location}
    files = files or {relative_name(root / word, root) for word in command if _is_script(word, root)}
    code = _with_helpers(files, root, read)
    data = {file for file in _data_of(code, root, read) if _was_there(root / file, since)}
    by_name = defaultdict[str, list[str]](list)
    for file in sorted(code | data):
        name = _CONFTEST if Path(file).name == _CONFTEST else file  # as one, so that a new one is an edit
        by_name[name] += [*_pieces(file, lines(file)), *_functions(file, lines(file))]
    for name, found in by_name.items():
        pieces = _numbered(found)
        is_whole = whole or len(pieces) > _MOST_PIECES
        digests[mask(name)] = digest(pieces) if is_whole else " ".join(digest(one)[:8] for one in pieces)
    return digests


def _was_there(file: Path, since: float) -> bool:
    return file.is_file() and file.stat().st_mtime < since


def _is_script(word: str, root: Path) -> bool:
    return bool(_CODE.fullmatch(word) and is_test_code(word)) and (root / word).is_file()


def _function_at(file: str, lines: Sequence[str], start: int) -> list[str]:
    """Return the pieces of a function, which ends where the indentation does. A table before it is no part."""
    if "".join(lines[start : start + 1]).startswith("func Test"):
        return []
    rest = dropwhile(lambda text: not _BODY_BEGINS.search(text), lines[start:])
    first = next(rest, "")
    inside = re.compile(rf"\s*$|\s{{{len(first) - len(first.lstrip())}}}(?:\s|\).*[:{{]\s*$)")
    return _pieces(file, [first, *takewhile(inside.match, rest)])


def _functions(file: str, lines: Sequence[str]) -> list[str]:
    """Return each named function as one piece, since a line added to a helper can loosen it."""
    starts = (at for at, line in enumerate(lines) if _FUNCTION.match(line)) if _CODE.fullmatch(file) else ()
    return ["\n".join(_function_at(file, lines, at)) for at in starts]


def _pieces(file: str, lines: Sequence[str]) -> list[str]:
    """Cut text at brackets, commas and line ends. What a formatter changes is lost, and so are a program's comments."""
    text = "\n".join(lines)
    if file.endswith((".yaml", ".yml")) or _CODE.fullmatch(file):
        text = (_PYTHON_REMARK if file.endswith(".py") else _OTHER_REMARK).sub("", text).replace("'", '"')
    return list(filter(None, (" ".join(one.split()) for one in _BETWEEN_PIECES.split(text))))


def _numbered(pieces: Sequence[str]) -> list[tuple[str, int]]:
    return [(piece, number) for piece, times in Counter(pieces).items() for number in range(times)]


def _with_helpers(files: Iterable[str], root: Path, read: Callable[[str], str]) -> set[str]:
    """Add the test code that these files import, directly or not, and that which their runner loads unasked."""
    found = {file for file in files if (root / file).is_file()}
    folders = {Path(file).parent for file in found}
    if any(file.endswith(".py") for file in found):  # one that is missing counts as empty
        found |= {(place / _CONFTEST).as_posix() for folder in folders for place in (folder, *folder.parents)}
    near = {file for folder in set(map(_tests_folder, folders)) for file in _files_in(folder, root)}
    near = {file for file in near if _CODE.fullmatch(file) and is_test_code(file)}
    found |= {file for file in near if file.endswith("_test.go") and Path(file).parent in folders}
    new = found
    while new:
        words = {word for file in new for one in _IMPORT.findall(read(file)) for word in re.findall(r"[\w-]+", one)}
        new = {file for file in near - found if _module_name(Path(file)) in words}
        found = found | new
    return found


def _data_of(code: Iterable[str], root: Path, read: Callable[[str], str]) -> Iterator[str]:
    """Yield the data that the tests' code names, the files in a folder of tests that it names, and its snapshots."""
    texts = {file: read(file) for file in code if _CODE.fullmatch(file)}
    names = {name for file, text in texts.items() for name in (f"{Path(file).name}.snap", *_WORD.findall(text))}
    folders = {name for text in texts.values() for path in _QUOTED_PATH.findall(text) for name in path.split("/")}
    for file in filter(_DATA.fullmatch, _files_in(Path(), root) if texts else ()):
        path, is_among_tests = Path(file), is_test_code(file)
        is_named = path.name in names or (is_among_tests and path.parent.name in folders)
        if is_named and not (_PROMPT if is_among_tests else _APPLICATION_DATA).search(file):
            yield file


def _tests_folder(folder: Path) -> Path:
    """Return the outermost folder of tests that holds this one, or else this one."""
    return next((place for place in reversed(folder.parents) if _TEST_WORD.search(place.name)), folder)


def _files_in(folder: Path, root: Path) -> Iterator[str]:
    for place, folders, names in os.walk(root / folder):
        folders[:] = [one for one in folders if not _NOT_OURS.fullmatch(one)]
        here = Path(relative_name(place, root))
        yield from ((here / name).as_posix() for name in names)


def _module_name(file: Path) -> str:
    return file.parent.name if file.stem in ("__init__", "index") else file.name.partition(".")[0]
