"""Notices which of a copy's shared files are read, by any process, from their access times."""

import os
import tempfile
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ciel_eval.pipeline.base_commit.checkout import Checkout, walk_copied


class AccessLog:
    """Counts the reads from its creation on."""

    def __init__(self, checkout: Checkout) -> None:
        root = checkout.root
        self._paths = {name: list(walk_copied(root / name, root, follow_links=False)) for name in checkout.shared}
        self._is_blind = bool(self._paths) and not _records_access(root.parent)
        for path in chain(*self._paths.values()):
            _mark_unread(path)

    def read(self, *, listing_counts: bool = True) -> set[str]:
        """Name the files and folders that were read, or of which that is unknown."""

        def was_read(path: Path) -> bool:
            return _was_read(path) and (listing_counts or not path.is_dir())

        return {name for name, paths in self._paths.items() if self._is_blind or any(map(was_read, paths))}


def _mark_unread(path: Path) -> None:
    """Date the last access before the last change, since most systems record only the first access after that."""
    with suppress(OSError, NotImplementedError):  # it then counts as read
        os.utime(path, ns=(0, path.lstat().st_mtime_ns), follow_symlinks=False)


def _was_read(path: Path) -> bool:
    return not os.path.lexists(path) or path.lstat().st_atime_ns != 0


def _records_access(parent: Path) -> bool:
    """Try out the file system, which may be mounted with `noatime`."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "file").write_text("text")
    for path in (folder, folder / "file"):
        _mark_unread(path)
    return all(file.read_text() and _was_read(file) for file in folder.iterdir()) and _was_read(folder)
