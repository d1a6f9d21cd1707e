"""Reads the project's text files, and the baseline's version of those that changed, for `explain.source` to search."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ciel_eval.core.errors import CielEvalError
from ciel_eval.explain.source import Source
from ciel_eval.files import MEGABYTE, read_text, relative_name
from ciel_eval.github.git import git, resolve
from ciel_eval.pipeline.plan import Plan
from ciel_eval.pipeline.project_files import is_results_file, walk

_LARGEST_FILE, _MOST_READ = MEGABYTE, 200 * MEGABYTE
_MOST_CHANGED = 500  # files; each takes a call of git
_NOT_WRITTEN_HERE = {"node_modules", "site-packages", "__pycache__", "ciel-eval-results"}
_RECORDS = (".jsonl", ".journal", ".log", ".lock", ".map", ".min.js")


def source_of(plan: Plan) -> Source:
    """Read the repository, or outside one the current folder. Paths start at the current folder."""
    try:
        root = Path(git("rev-parse", "--show-toplevel"))
        names = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root).split("\0")
    except CielEvalError:
        return Source(_read(walk(Path(), lambda name: name.startswith(".") or name in _NOT_WRITTEN_HERE)))
    files = _read(root / name for name in names)
    with suppress(CielEvalError):
        if commit := plan.baseline and plan.baseline.origin.commit and resolve(plan.baseline.origin.commit):
            return Source(files, _before(root, commit, files))
    return Source(files)


def _read(paths: Iterable[Path]) -> dict[str, str]:
    """Return the files' texts. Past the limit none is returned, since a text found once may be in the rest too."""
    files, size = {}, 0
    for path in paths:
        name = relative_name(path)
        if _NOT_WRITTEN_HERE.isdisjoint(Path(name).parts) and not name.endswith(_RECORDS) and (text := _text(path)):
            files[name], size = text, size + len(text)
        if size > _MOST_READ:
            return {}
    return files


def _text(path: Path) -> str:
    """Return the file's text, or none for a link, a binary file, or a results file, which holds every request."""
    try:
        text = read_text(path, "source", _LARGEST_FILE) if path.is_file() and not path.is_symlink() else ""
    except (CielEvalError, OSError):
        return ""
    return "" if "\0" in text or (path.suffix == ".json" and text and is_results_file(path)) else text


def _before(root: Path, commit: str, files: dict[str, str]) -> dict[str, str] | None:
    # Not `git diff`, which would refresh the user's index.
    changed = git("diff-index", "-z", "--name-only", "--diff-filter=M", commit, "--", cwd=root).split("\0")
    changed = [name for name in changed if relative_name(root / name) in files]
    if len(changed) > _MOST_CHANGED:
        return None
    then = {relative_name(root / name) for name in git("ls-tree", "-rz", "--name-only", commit, cwd=root).split("\0")}
    old = {relative_name(root / name): git("cat-file", "blob", f"{commit}:{name}", cwd=root) for name in changed}
    return dict.fromkeys(files.keys() - then, "") | old
