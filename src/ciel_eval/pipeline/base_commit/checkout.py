"""A temporary copy of the repository at another commit, in which that commit's code can run.

Keys, data and packages are in no commit, so the ignored files are copied from the working tree. They are never linked:
the old code may write to them.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.files import MEGABYTE
from ciel_eval.github.git import git, resolve, try_git, without_repository
from ciel_eval.pipeline.base_commit.environments import layer_on_venv
from ciel_eval.pipeline.project_files import is_source

MAX_COPIED_BYTES = 1024 * MEGABYTE  # of ignored files, not counting packages
_LINK_MODE, _SUBMODULE_MODE = "120000", "160000"
_PREFIX, _ROOT, _LOCK = "ciel-eval-checkout-", "checkout", "lock"
_REMOVE_AT_END_OF_INPUT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"

# Left by tools, and read by no application.
_BY_PRODUCT = re.compile(
    r"\.(git|idea|vscode|DS_Store|coverage|tox|nox|hypothesis|(mypy|pytest|ruff)_cache)"
    r"|__pycache__|htmlcov|ciel-eval-results|.*\.(pyc|swp|journal|journal\.lock)"
)
# Copied, but not built from the source, so sharing them hides no change.
_NOT_BUILT = re.compile(r"\.env.*|.*\.(env|log|egg-info)")
_MANIFEST = re.compile(
    r"(package|package-lock|tsconfig|deno)\.json|pnpm-lock\.yaml|requirements.*\.txt|(pyproject|Cargo)\.toml|go\.(mod|sum)"
    r"|pom\.xml|build\.gradle|Makefile|Dockerfile|(uv|poetry|yarn|bun|deno|Cargo|Gemfile|Pipfile|composer|mix)\.lock"
)


@dataclass(frozen=True)
class Checkout:
    commit: str
    root: Path
    folder: Path  # the copy of the current folder
    working_tree: Path
    # The ignored files and folders, from the repository's root.
    shared: tuple[str, ...] = ()  # copied, and perhaps built from today's source
    left: tuple[str, ...] = ()  # not copied: they hold code, cannot be read, or do not fit in MAX_COPIED_BYTES
    packages: tuple[str, ...] = ()  # wait for `copy_packages`
    venvs: tuple[str, ...] = ()  # each has a layer in its place
    unbuilt: tuple[str, ...] = ()  # copied, and not built from the source: `.env` files and logs

    def add(self, names: Iterable[str]) -> "Checkout":
        """Give the copy these ignored files and folders. The result lists only them."""
        paths = [self.working_tree / name for name in names]
        return replace(self, **_copy_ignored(paths, self.working_tree, self.root))

    def start_over(self, names: Iterable[str]) -> "Checkout":
        """Write the commit afresh, with no ignored files but `.env` and these. The result lists what it holds."""
        discarded = self.root.rename(tempfile.mkdtemp(dir=self.root.parent) + "/old")  # it may hold read-only folders
        shutil.rmtree(discarded, ignore_errors=True)
        self._write()
        return self.add([*self.unbuilt, *names])

    def _write(self) -> list[Path]:
        """Write the commit's files, and return the repositories that they came from."""
        tree, root = self.working_tree, self.root
        repositories = list(_write_commit(tree, self.commit, tree, root, root.with_name("index")))
        (root / ".git").mkdir()  # marks where the project begins
        self.folder.mkdir(parents=True, exist_ok=True)
        return repositories

    def copy_packages(self) -> None:
        """Copy `node_modules` and conda environments. That can take seconds, and only the user's code needs them."""
        for name in self.packages:
            if not os.path.lexists(self.root / name):
                try:
                    _copy(self.working_tree / name, self.working_tree, self.root, follow_links=False)
                except OSError as error:
                    raise UnfitBaseline(f"cannot copy {name} to {self.root}: {error.strerror}") from None

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables for a process in the copy."""
        return {name: value if name == "HOME" else self.moved(value) for name, value in without_repository(env).items()}

    def moved(self, text: str) -> str:
        """Point each absolute path into the working tree at this copy."""
        text = self._to_working_tree.sub(lambda _: str(self.root), text)
        return re.sub(r"(?<![\w.:/-])/[^\s:,'\"]+", lambda path: self._through_links(path[0]), text)

    @property
    def _to_working_tree(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![\w./-]){re.escape(str(self.working_tree))}(?![\w.-])")

    def _through_links(self, path: str) -> str:
        """Move a path that reaches the working tree by a symbolic link, as `$PWD` may."""
        folders = () if Path(path).is_relative_to(self.root) else reversed((Path(path), *Path(path).parents))
        for folder in folders:
            if (real := Path(os.path.realpath(folder))).is_relative_to(self.working_tree):
                return str(self.root / real.relative_to(self.working_tree) / Path(path).relative_to(folder))
        return path

    def changed_manifests(self) -> list[str]:
        """List the lock files and build files that were edited, added or removed since the commit."""
        # Not `git diff`, which would refresh the user's index.
        then = git("ls-tree", "-r", "-z", "--name-only", self.commit, cwd=self.working_tree)
        now = git("ls-files", "-z", cwd=self.working_tree)
        names = sorted({*then.split("\0"), *now.split("\0")})
        return [name for name in names if _MANIFEST.fullmatch(name.rpartition("/")[2]) and self.differs(name)]

    def names_working_tree(self) -> list[str]:
        """List the commit's source files that hold the working tree's absolute path, and so may run today's code."""
        search = ("grep", "-z", "-I", "--files-with-matches", "--fixed-strings", "-e", str(self.working_tree))
        found = try_git(*search, self.commit, cwd=self.working_tree).split("\0")
        names = filter(is_source, (entry.partition(":")[2] for entry in found))
        return [name for name in names if self._to_working_tree.search(os.fsdecode((self.root / name).read_bytes()))]

    def differs(self, name: str | Path) -> bool:
        then, now = (
            file.read_bytes() if file.is_file() else None for file in (self.root / name, self.working_tree / name)
        )
        return then != now


@contextmanager
def copy_of(commit: str) -> Iterator[Checkout]:
    """Copy the current repository at `commit`, for the length of the block. Nothing is written to the repository."""
    working_tree = Path(git("rev-parse", "--show-toplevel")).resolve()
    with _scratch_folder() as scratch:
        root = scratch / _ROOT
        checkout = Checkout(commit, root, root / Path.cwd().resolve().relative_to(working_tree), working_tree)
        ignored = [path for repository in checkout._write() for path in _ignored_in(repository)]
        yield checkout.add(path.relative_to(working_tree).as_posix() for path in ignored)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Make a private folder that is removed even if we are killed, since it will hold a copy of `.env`.

    A process in a session of its own removes it when our pipe closes. If both are killed, the next run does.
    """
    from filelock import FileLock

    for abandoned in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            if (abandoned / _ROOT).exists():  # made only once the lock is held
                with FileLock(abandoned / _LOCK, blocking=False):
                    shutil.rmtree(abandoned)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as scratch,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVE_AT_END_OF_INPUT, scratch],
            stdin=subprocess.PIPE,
            start_new_session=True,
        ),
        FileLock(Path(scratch, _LOCK)),
    ):
        yield Path(scratch).resolve()


def _write_commit(repository: Path, commit: str, working_tree: Path, root: Path, index: Path) -> Iterator[Path]:
    """Write the commit's files and its submodules' into the copy, and yield each repository that they came from."""
    folder = root / repository.relative_to(working_tree)
    folder.mkdir(parents=True, exist_ok=True)
    # Through an index of our own, and not `git archive`, which leaves out what is marked export-ignore.
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={folder}")
    for command in (("read-tree", "--no-recurse-submodules", commit), ("checkout-index", "--all")):
        git(*whole, *command, cwd=repository, env={"GIT_INDEX_FILE": str(index)})
    yield repository
    for entry in git("ls-tree", "-r", "-z", commit, cwd=repository).split("\0"):
        about, _, name = entry.partition("\t")
        source, copy = repository / name, folder / name
        if about.startswith(_LINK_MODE):
            if (real := _real(copy)).is_relative_to(working_tree) and not real.is_relative_to(root):
                copy.unlink()
                copy.symlink_to(root / real.relative_to(working_tree))
        elif about.startswith(_SUBMODULE_MODE) and (source / ".git").exists():
            pinned, shown = about.split()[2], os.path.relpath(source)
            if not resolve(pinned, source):
                cure = f"run 'git -C {shown} fetch origin {pinned}', or clone in full ('fetch-depth: 0' on GitHub)"
                raise UnfitBaseline(f"the submodule {shown} lacks the commit that {commit[:7]} uses; {cure}")
            yield from _write_commit(source, pinned, working_tree, root, index)


def _ignored_in(repository: Path) -> list[Path]:
    listed = git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", cwd=repository)
    names = [*sorted(filter(None, listed.split("\0"))), ""]
    # A folder that holds only ignored files is listed along with them.
    innermost = [name for name, following in pairwise(names) if not (name[-1] == "/" and following.startswith(name))]
    return [repository / name for name in innermost if not _BY_PRODUCT.fullmatch(Path(name).name)]


def _copy_ignored(paths: list[Path], working_tree: Path, root: Path) -> dict[str, Any]:
    """Copy the ignored data, the smallest first. Return the lists of a Checkout, by their names."""
    shared, left, packages, venvs, unbuilt = (list[str]() for _ in range(5))
    sizes = {}
    for path in paths:
        name = path.relative_to(working_tree).as_posix()
        copy = root / name
        if copy.is_file() or not _real(copy).is_relative_to(root):  # the commit has its own
            continue
        if path.name == "node_modules" or os.path.isdir(path / "conda-meta"):  # noqa: PTH112 - it may be unreadable
            packages.append(name)
        elif os.path.isfile(path / "pyvenv.cfg"):  # noqa: PTH113
            layer_on_venv(path, copy)
            venvs.append(name)
        elif (size := _size_of_data(path, working_tree)) is None:
            left.append(name)
        else:
            sizes[name] = size
    room = MAX_COPIED_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[name]) < 0:
            left.append(name)
            continue
        try:
            _copy(working_tree / name, working_tree, root, follow_links=True)
        except OSError as error:
            raise UnfitBaseline(f"cannot copy {name}, which git ignores, to {root}: {error.strerror}") from None
        (unbuilt if _NOT_BUILT.fullmatch(Path(name).name) else shared).append(name)
    lists = {"shared": shared, "left": left, "packages": packages, "venvs": venvs, "unbuilt": unbuilt}
    return {key: tuple(sorted(names)) for key, names in lists.items()}


def _size_of_data(path: Path, working_tree: Path) -> int | None:
    """Add up the bytes to copy. None for what holds code, which today's source built, or is too large or unreadable."""
    size = 0
    try:
        for file in walk_copied(path, working_tree, follow_links=True):
            if _is_copied(file, working_tree, follow_links=True) and file.is_file():
                size += file.stat().st_size
                if size > MAX_COPIED_BYTES or is_source(file.name) or not os.access(file, os.R_OK):
                    return None
    except OSError:
        return None
    return size


def _copy(path: Path, working_tree: Path, root: Path, *, follow_links: bool) -> None:
    """Copy a file or folder to its place under `root`. What the commit has put there stays."""
    (root / path.parent.relative_to(working_tree)).mkdir(parents=True, exist_ok=True)
    for source in walk_copied(path, working_tree, follow_links=follow_links):
        copy = root / source.relative_to(working_tree)
        if os.path.lexists(copy):
            continue
        if not _is_copied(source, working_tree, follow_links=follow_links):
            real = _real(source)
            copy.symlink_to(root / real.relative_to(working_tree) if real.is_relative_to(working_tree) else real)
        elif source.is_dir():
            copy.mkdir()
        elif source.is_file():
            shutil.copy2(source, copy)


def _is_copied(path: Path, working_tree: Path, *, follow_links: bool) -> bool:
    """Say whether a path's content is copied. A link into the working tree, as to a workspace, stays a link."""
    if not path.is_symlink():
        return True
    return (follow_links or path.name == "node_modules") and not _real(path).is_relative_to(working_tree)


def walk_copied(path: Path, working_tree: Path, *, follow_links: bool, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the path and all that is to be copied under it, each folder before its content."""
    yield path
    if path.is_dir() and _is_copied(path, working_tree, follow_links=follow_links):
        real = _real(path)
        for child in () if real in above else path.iterdir():  # links can form a loop
            yield from walk_copied(child, working_tree, follow_links=follow_links, above=(*above, real))


def _real(path: Path) -> Path:
    """Resolve links, without the error that `Path.resolve` raises for a loop of them."""
    return Path(os.path.realpath(path))
