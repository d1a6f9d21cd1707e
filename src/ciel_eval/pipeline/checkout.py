"""A temporary copy of the repository at another commit. Nothing is written to the working tree or to `.git`."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.usercode.observing import files_under, is_by_product, is_manifest, is_source

_SUBMODULE_MODE = "160000"
_LARGEST_COPY = MEGABYTE


def merge_base(ref: str) -> str:
    """The commit at which this branch left `ref`."""
    _git("rev-parse", "--show-toplevel")
    if (tip := find_commit(ref)) is None:
        cure = _shallow_cure() or "check the name, or fetch it"
        raise UnfitBaseline(f"--baseline: git knows no '{one_line(ref, 80)}' here; {cure}")
    try:
        return _git("merge-base", "HEAD", tip).strip()
    except UnfitBaseline:
        cure = _shallow_cure() or "name a branch that this one started from"
        raise UnfitBaseline(f"--baseline: HEAD and {ref} have no commit in common; {cure}") from None


def find_commit(ref: str) -> str | None:
    """A CI job's clone often has a branch only as origin's."""
    for name in (ref, f"origin/{ref}"):
        try:
            return _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except UnfitBaseline:
            continue
    return None


def _shallow_cure() -> str | None:
    if _git("rev-parse", "--is-shallow-repository").strip() != "true":
        return None
    ways = "'fetch-depth: 0' on GitHub, 'GIT_DEPTH: 0' on GitLab"
    return f"this clone is shallow, so fetch that branch with 'git fetch --unshallow', or clone in full ({ways})"


@dataclass(frozen=True)
class Checkout:
    commit: str
    root: Path
    working_tree: Path
    borrowed: tuple[str, ...]  # the ignored files and folders that come from the working tree
    left: tuple[str, ...]  # those that hold code, and do not

    def moved(self, text: str) -> str:
        """With each absolute path into the working tree pointed at this copy."""
        pattern = rf"(?<![\w./-]){re.escape(str(self.working_tree))}(?![\w.-])"
        text = re.sub(pattern, lambda _: str(self.root), text)
        return re.sub(r"(?<![\w.:/-])/[^\s:,'\"]+", lambda path: self._through_links(path[0]), text)

    def _through_links(self, path: str) -> str:
        """`$PWD` may reach the working tree by a symbolic link."""
        folders = () if Path(path).is_relative_to(self.root) else reversed((Path(path), *Path(path).parents))
        for folder in folders:
            if (real := Path(os.path.realpath(folder))).is_relative_to(self.working_tree):
                return str(self.root / real.relative_to(self.working_tree) / Path(path).relative_to(folder))
        return path

    def changed_manifests(self) -> list[str]:
        # Against the commit's own files: `git diff` would refresh the user's index.
        names = _git("ls-tree", "-r", "-z", "--name-only", self.commit, cwd=self.working_tree).split("\0")
        return [name for name in names if is_manifest(Path(name).name) and self.differs(name)]

    def differs(self, name: str | Path) -> bool:
        then, now = self.root / name, self.working_tree / name
        return not (then.is_file() and now.is_file() and then.read_bytes() == now.read_bytes())


@contextmanager
def checked_out(commit: str) -> Iterator[Checkout]:
    """Copies the commit, and changes to the copy's counterpart of the current folder until the block ends."""
    working_tree = Path(_git("rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    with TemporaryDirectory(prefix="ciel-eval-", ignore_cleanup_errors=True) as scratch:
        root = Path(scratch).resolve() / "checkout"
        _write_files(working_tree, commit, root, Path(scratch, "index"))
        (root / ".git").mkdir()  # marks where the project begins
        ignored = dict(_borrow_ignored(working_tree, root))
        borrowed = tuple(name for name, is_borrowed in ignored.items() if is_borrowed)
        here = root / Path.cwd().resolve().relative_to(working_tree)
        here.mkdir(parents=True, exist_ok=True)
        with chdir(here):
            yield Checkout(commit, root, working_tree, borrowed, tuple(sorted(ignored.keys() - borrowed)))


def _write_files(repository: Path, commit: str, folder: Path, index: Path) -> None:
    """Through an index of our own, and not `git archive`, which leaves out what is marked export-ignore."""
    folder.mkdir(parents=True, exist_ok=True)
    whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={folder}")
    _git(*whole, "read-tree", commit, cwd=repository, index=index)
    _git(*whole, "checkout-index", "--all", cwd=repository, index=index)
    for entry in _git("ls-tree", "-r", "-z", commit, cwd=repository).split("\0"):
        about, _, name = entry.partition("\t")
        if about.startswith(_SUBMODULE_MODE) and (repository / name / ".git").exists():
            _write_files(repository / name, about.split()[2], folder / name, index)


def _borrow_ignored(working_tree: Path, root: Path) -> Iterator[tuple[str, bool]]:
    """Keys, data and installed packages are in no commit. Code that was built from today's source stays behind."""
    listed = _git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", cwd=working_tree)
    for name in filter(None, listed.split("\0")):
        source, copy = working_tree / name, root / name
        if os.path.lexists(copy) or is_by_product(source.name) or not copy.parent.resolve().is_relative_to(root):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.name == "node_modules":
            _link_packages(source, copy, working_tree, root)
        elif (source / "pyvenv.cfg").exists() or (source / "conda-meta").exists():
            copy.symlink_to(source)
        elif not _holds_code(source):
            if source.is_file() and source.stat().st_size <= _LARGEST_COPY:
                shutil.copy(source, copy)
            else:
                copy.symlink_to(source)
            yield name.rstrip("/"), True
        else:
            yield name.rstrip("/"), False


def _holds_code(path: Path) -> bool:
    try:
        return any(is_source(f"read:{file}") for file in (files_under(str(path)) if path.is_dir() else [path]))
    except OSError:
        return True


def _link_packages(source: Path, copy: Path, working_tree: Path, root: Path) -> None:
    """One by one, since a workspace's own packages are links back into the working tree."""
    copy.mkdir()
    for package in source.iterdir():
        real = package.resolve()
        if package.name.startswith("@") and package.is_dir():
            _link_packages(package, copy / package.name, working_tree, root)
        elif real.is_relative_to(working_tree) and "node_modules" not in real.relative_to(working_tree).parts:
            (copy / package.name).symlink_to(root / real.relative_to(working_tree))
        else:
            (copy / package.name).symlink_to(package)


def _git(*arguments: str, cwd: Path | None = None, index: Path | None = None) -> str:
    env = {**os.environ, "GIT_INDEX_FILE": str(index)} if index else None
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise UnfitBaseline(f"--baseline: cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UnfitBaseline(f"--baseline: git says: {one_line(done.stderr.decode(errors='replace'), 400)}")
    return os.fsdecode(done.stdout)
