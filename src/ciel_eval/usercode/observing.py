"""Sees what the user's code depends on, as it runs, and looks at the same things again later.

An observation is a key, such as `read:prompts/a.txt`, and the state that was found there. Paths are relative to the
project's folder, so that they mean the same in another checkout. The kinds of key are:

    read     a file's content                      list   the names in a folder
    exists   whether a path is there               code   all the source files under a folder
    import   which files could provide a module    wrote  the code changed this path itself; it has no state

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

# This runs on every open() and stat() of the user's code, where pathlib would be too slow.
# ruff: noqa: PTH100, PTH109, PTH110, PTH111, PTH112, PTH113, PTH114, PTH115, PTH116, PTH118, PTH119, PTH120, PTH123
# ruff: noqa: PTH206, PTH208

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

ABSENT = ""
UNKNOWN = "unknown"  # any other state is SIZE:DIGEST
MOST_FILES = 50_000

# Running the code writes to these, which must not look like a change to it.
_BY_PRODUCT = re.compile(r"\.git|__pycache__|.*\.journal(\.lock)?")
_SOURCE = re.compile(
    r".*\.(py|[cm]?[jt]sx?|(ba|z)?sh|ps1|rb|php|pl|lua|r|jl|go|rs|java|jar|kts?|scala|clj|cs|fs|swift|dart|exs?|hs|awk"
    r"|c|cc|cpp|h|hpp|so|wasm)",
    re.IGNORECASE,
)
_MANIFEST = re.compile(
    r"(package|package-lock|tsconfig|deno)\.json|pnpm-lock\.yaml|requirements.*\.txt|(pyproject|Cargo)\.toml|go\.(mod|sum)"
    r"|pom\.xml|build\.gradle|Makefile|Dockerfile|(uv|poetry|yarn|bun|deno|Cargo|Gemfile|Pipfile|composer|mix)\.lock"
)
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/run", "/etc", "/usr", "/bin", "/sbin", "/lib", "/System", "/Library")
_NO_DESCRIPTOR = -1  # in an audit event: the path is not relative to an open folder
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# These list each folder on sys.path, to find modules and packages. A new README there is nothing to them.
_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "pkg_resources")
# These start programs such as `uname` to describe the machine.
_MACHINE_PROBES = ("platform", "uuid", "ctypes.util", "distro", "distro.distro")


def look(key: str, folder: str) -> str:
    """The state, as it is at this moment, of what a key names."""
    kind, _, name = key.partition(":")
    try:
        return _STATES[kind](os.path.join(folder, name))
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except (OSError, ValueError, KeyError):
        return UNKNOWN


def is_source(key: str) -> bool:
    return key.startswith("code:") or (key.startswith("read:") and bool(_SOURCE.fullmatch(key)))


def is_manifest(name: str) -> bool:
    return bool(_MANIFEST.fullmatch(name))


def is_by_product(name: str) -> bool:
    return bool(_BY_PRODUCT.fullmatch(name))


def files_under(folder: str, skip: Callable[[str], bool] | None = None, _above: Sequence[str] = ()) -> Iterator[str]:
    """In a fixed order, through symbolic links, and never round a loop of them."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    for name in _names(folder):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and not (skip and skip(path)):
            yield from files_under(path, skip, (*_above, real))


def file_hash(path: str) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _names(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not is_by_product(name))


def _state(items: Sequence[object]) -> str:
    return f"{len(items)}:{hashlib.sha256(ascii(items).encode()).hexdigest()}"


def _content(path: str) -> str:
    size = os.stat(path).st_size
    return f"{size}:{file_hash(path)}" if os.path.isfile(path) else _existence(path)


def _existence(path: str) -> str:
    os.lstat(path)
    return _state([os.path.isdir(path), os.path.islink(path) and os.readlink(path)])


def _modules(path: str) -> str:
    found = [ending for ending in (".py", ".pyc", "/__init__.py", "/") if os.path.exists(path + ending)]
    return _state(found) if found else ABSENT


def _code(folder: str) -> str:
    files = list(islice(files_under(folder, _holds_no_source), MOST_FILES + 1))
    if len(files) > MOST_FILES:
        return UNKNOWN
    return _state([(os.path.relpath(file, folder), file_hash(file)) for file in files if _is_code(file)])


def _is_code(file: str) -> bool:
    name = os.path.basename(file)
    is_script = "." not in name and os.access(file, os.X_OK)
    return is_script or bool(_SOURCE.fullmatch(name)) or is_manifest(name)


def _holds_no_source(folder: str) -> bool:
    name = os.path.basename(folder)
    is_venv = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
    return is_venv or name.startswith(".") or name == "node_modules" or not os.access(folder, os.R_OK)


_STATES: dict[str, Callable[[str], str]] = {
    "read": _content,
    "exists": _existence,
    "list": lambda path: _state(_names(path)),
    "import": _modules,
    "code": _code,
    "wrote": lambda _path: ABSENT,
}


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _package_folders() -> list[str]:
    return [entry for entry in sys.path if os.path.basename(entry) in _PACKAGE_FOLDERS and os.path.isdir(entry)]


class Project:
    """Tells the user's files from those of the machine and of the interpreter."""

    def __init__(self, folder: str) -> None:
        self.folder = self.root = above = os.path.realpath(folder)
        while above != os.path.dirname(above):
            if os.path.exists(os.path.join(above, ".git")):
                self.root = above
                break
            above = os.path.dirname(above)
        prefixes = [prefix for prefix in (sys.prefix, sys.base_prefix) if not _within(self.folder, prefix)]
        installed = [*prefixes, *_package_folders(), os.path.dirname(os.__file__), os.path.dirname(__file__)]
        self._installed = {*installed, *map(os.path.realpath, installed)}
        self._home_settings = re.compile(re.escape(os.path.expanduser("~")) + r"[/\\]\.[^/\\]+[/\\]")

    def holds(self, path: str) -> bool:
        """A file beside the project counts too, since code in one folder often reads from the next."""
        if any(_within(path, folder) for folder in self._installed) or any(map(is_by_product, path.split(os.sep))):
            return False
        if _within(path, self.root):
            return True
        return not (self._home_settings.match(path) or any(_within(path, folder) for folder in _SYSTEM_FOLDERS))

    def key(self, kind: str, path: str) -> str:
        return f"{kind}:{os.path.relpath(path, self.folder).replace(os.sep, '/')}"

    def behind_command(self, words: Sequence[str], cwd: str) -> list[tuple[str, str]]:
        """What stands for a program that cannot be observed: the files that its command names, and all the code."""
        names = {*words, *(part for word in words for part in re.split(r"""[\s=;|&<>'"]+""", word))}
        paths = sorted(os.path.normpath(os.path.join(cwd, name)) for name in names if "\0" not in name)
        files = [path for path in paths if os.path.isfile(path) and self.holds(path)]
        # The search under the root does not reach a script that is outside it, or in a hidden folder.
        folders = [os.path.dirname(file) for file in files if _SOURCE.fullmatch(file)]
        elsewhere = [path for path in folders if path != self.root and "/." in f"/{os.path.relpath(path, self.root)}"]
        return [*(("read", file) for file in files), *(("code", folder) for folder in (self.root, *elsewhere))]


def describe_interpreter() -> str:
    """A digest of this Python and of what is installed in it. Where they are installed makes no difference."""
    project = Project(os.getcwd())
    on_path = [
        project.key("path", entry) for entry in sys.path if _within(entry, project.root) and project.holds(entry)
    ]
    packages = [item for folder in _package_folders() for item in _installed_in(folder)]
    return _state([sys.implementation.name, sys.version_info[:], sys.platform, on_path, packages])


def _installed_in(folder: str) -> Iterator[object]:
    """An installer lists the hash of each file, which shows a package that was rebuilt under the same version."""
    owned: set[str] = set()
    for name in _names(folder):
        record = os.path.join(folder, name, "RECORD")
        if name.endswith(".dist-info") and os.path.isfile(record):
            with open(record, encoding="utf-8", errors="replace") as file:
                lines = file.read().splitlines()
            owned.update(re.split("[/,]", line, maxsplit=1)[0] for line in lines)
            # Scripts, bytecode and an editable install's pointers hold the path of this checkout.
            local = re.compile(r"^\.\.|^__editable__|\.dist-info/|\.pyc,|\.pth,")
            if not name.startswith("pip-"):
                yield name, sorted(line for line in lines if not local.search(line))
    for name in _names(folder):
        path = os.path.join(folder, name)
        if name not in owned:
            files = files_under(path) if os.path.isdir(path) else [path]
            yield name, [file_hash(file) for file in files if file.endswith(".py")]


class _Spy:
    """Stands in for a function that raises no audit event. Unlike a function, it never becomes a method."""

    def __init__(self, function: Callable[..., Any], tell: Callable[[str, tuple[Any, ...]], None]) -> None:
        self.__wrapped__, self.__name__, self._tell = function, function.__name__, tell

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            self._tell("os.stat", (path,))
        return self.__wrapped__(path, *arguments, **options)


class Observer:
    """Notes each path's state just before the code first uses it, so a file that it then rewrites counts as it was."""

    def __init__(self, folder: str) -> None:
        self._project = Project(folder)
        self._seen: set[tuple[str, str]] = set()
        self._created: set[str] = set()  # what the code made itself is no input to it
        self._news: list[tuple[str, str]] = []
        self._thread = threading.local()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": lambda _name, file, *_: self._use("read", file),  # it has a file for an extension module
            "find_spec": self._search,
            "ctypes.dlopen": lambda name: self._use("read", name if name and os.sep in str(name) else None),
            "sqlite3.connect": self._connect,
            "os.stat": self._stat,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.mkdir": self._alter,
            "os.remove": self._alter,
            "os.rename": self._rename,
            "subprocess.Popen": lambda _program, words, cwd, _env: self._start(words, cwd),
            "os.posix_spawn": lambda _program, words, _env: self._start(words),
            "os.exec": lambda _program, words, _env: self._start(words),
            "os.system": self._start,
            "os.fork": self._start,
            "os.forkpty": self._start,
        }

    def install(self) -> None:
        for module in list(sys.modules.values()):  # a sitecustomize of the project's has run already
            self._use("read", getattr(module, "__file__", None))
        for name in ("stat", "lstat", "access"):
            function = getattr(os, name)
            spy = _Spy(function, self._hear)
            setattr(os, name, spy)
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
                if function in able:
                    able.add(spy)
            if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):  # before Python 3.11
                setattr(accessor, name, spy)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._hear)

    def news(self) -> dict[str, str]:
        """What was observed since the last time. One thread at a time may ask."""
        fresh = self._news[:]
        del self._news[: len(fresh)]
        return dict(reversed(fresh))  # of two threads that looked, the first saw the earlier state

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """As the first finder of modules it finds none, but sees where a new file would be imported from."""
        self._hear("find_spec", (name, path))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        handler = self._handlers.get(event)
        if handler is None or getattr(self._thread, "busy", False):
            return
        self._thread.busy = True
        try:
            handler(*arguments)
        except Exception:  # it would surface in the user's own call
            self._news.append((f"unobserved:{event}", UNKNOWN))
        finally:
            self._thread.busy = False

    def _absolute(self, path: Any) -> str | None:
        if path is None or isinstance(path, int):  # a descriptor, whose path was seen when it was opened
            return None
        name = os.fsdecode(path)
        if "\0" in name or len(name) > 1024:  # text, which some code tries as a path first
            return None
        return os.path.realpath(name) if os.pardir in name.split(os.sep) else os.path.abspath(name)

    def _is_created(self, path: str) -> bool:
        while path not in self._created and path != os.path.dirname(path):
            path = os.path.dirname(path)
        return path in self._created

    def _use(self, kind: str, given: Any) -> None:
        path = self._absolute(given)
        if path is None or (kind, path) in self._seen:
            return
        if self._project.holds(path) and not self._is_created(os.path.dirname(path) if kind == "wrote" else path):
            key = self._project.key(kind, path)
            self._news.append((key, look(key, self._project.folder)))
        self._seen.add((kind, path))

    def _write(self, given: Any, *, replaces: bool) -> None:
        if path := self._absolute(given):
            if _within(path, self._project.root):
                self._use("wrote", path)
            if replaces or not os.path.lexists(path):
                self._created.add(path)

    def _open(self, path: Any, _mode: str | None, flags: int) -> None:
        if isinstance(path, str) and path.endswith(".pyc"):
            with suppress(ValueError):
                self._use("read", importlib.util.source_from_cache(path))
                return
        replaces = bool(flags & (os.O_TRUNC | os.O_EXCL))
        if not (replaces or flags & os.O_WRONLY):
            self._use("read", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._write(path, replaces=replaces)

    def _alter(self, path: Any, *options: int) -> None:
        if options[-1] == _NO_DESCRIPTOR:
            self._write(path, replaces=False)

    def _rename(self, source: Any, destination: Any, *descriptors: int) -> None:
        if set(descriptors) == {_NO_DESCRIPTOR}:
            self._use("read", source)
            self._write(source, replaces=False)
            self._write(destination, replaces=True)

    def _connect(self, database: Any) -> None:
        name = re.sub(r"^file:(//)?|\?.*", "", os.fsdecode(database))
        if name not in ("", ":memory:"):
            self._use("read", name)
            self._use("read", f"{name}-wal")

    def _stat(self, given: Any) -> None:
        path = self._absolute(given)
        if path and (_within(path, self._project.root) or not os.path.isdir(path)):
            self._use("exists", path)

    def _list(self, path: Any) -> None:
        if not next(_callers()).startswith(_IMPORT_MACHINERY):
            self._use("list", os.curdir if path is None else path)

    def _search(self, name: str, folders: Sequence[str] | None) -> None:
        if name.startswith("multiprocessing.popen_"):  # it starts processes with no audit event
            self._start()
        for folder in list(sys.path if folders is None else folders):
            self._use("import", os.path.join(folder, name.rpartition(".")[2]))

    def _start(self, command: Any = (), cwd: Any = None) -> None:
        if next((name for name in _callers() if name not in ("subprocess", "os")), None) in _MACHINE_PROBES:
            return
        words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
        folder = os.path.abspath(os.fsdecode(cwd or os.curdir))
        for kind, path in self._project.behind_command([os.fsdecode(word) for word in words], folder):
            self._use(kind, path)


def _callers() -> Iterator[str]:
    """The modules on the stack, innermost first."""
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back
    yield ""


if __name__ == "__main__":
    print(describe_interpreter())
