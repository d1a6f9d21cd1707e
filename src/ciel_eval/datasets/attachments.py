"""Finds the files that come with a case, and refuses those that are missing, too large or outside the project.

A dataset may have a column `files` that only notes something, such as a ticket's files. It stays metadata unless
it names a picture or a PDF, or a file that exists and that the provider could use.
"""

import hashlib
import mimetypes
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ciel_eval.core.case import CaseFile
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import listed, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.fields import plain
from ciel_eval.datasets.yaml_text import as_typed
from ciel_eval.files import MEGABYTE, read_bytes, repository_root

MAX_BYTES_A_CASE = 20 * MEGABYTE  # in base64, that still fits in the 32 MB of a request to Anthropic

# model: it is sent pictures and PDFs. target: it may ask for any file. workspace: every file is copied there.
Receiver = Literal["model", "target", "workspace"]

# By content and not by name, as vendors refuse a JPEG that is called a PNG.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"\s*%PDF-",
}
_PATH = re.compile(r"(?!\w{2,}://|data:)[^\n\0]{1,1000}")
_VISUAL = re.compile(r"(?i).+\.(?:png|jpe?g|gif|webp|pdf)")
# These match a key's plain name: lower case, letters and digits only.
_MEDIA_KEY = re.compile(
    r"(?:input)?(?:image|img|picture|photo|screenshot|audio|attachment)s?(?:url|path|file|name)?s?\d*"
)
_FILE_KEY = re.compile(r"file(?:name|path)?s?")
_MEDIA_FILE = re.compile(
    r"(?i)data:\w+/.+|.+\.(?:png|jpe?g|gif|webp|bmp|tiff?|heic|mp3|wav|flac|ogg|m4a)(?:\?.*)?", re.DOTALL
)


@dataclass
class FileFinder:
    """Serves one load of a suite, so that a file which many cases share is read once."""

    tree: Path  # where the datasets' own paths start
    receiver: Receiver
    _known: dict[tuple[Path, str], CaseFile] = field(default_factory=dict)

    def files_of(self, record: Record, folder: Path, place: str) -> tuple[CaseFile, ...]:
        """Return the record's files, whose paths start at `folder`. Raise UsageError for one that cannot be used."""
        names, used = self._names(record, folder, place)
        if self.receiver == "model":
            _refuse_unsent_media(record, used, place)
        files = []
        for name in dict.fromkeys(names):
            try:
                if (folder, name) not in self._known:
                    self._known[folder, name] = self._read(folder, name)
            except UsageError as error:
                key = next(iter(used), "files")
                note = "" if "files" in record.fields else f", or if '{key}' is only a note, {_as_a_note(key)}"
                raise UsageError(one_line(f"{place}: {error}{note}", 1000)) from None
            files.append(self._known[folder, name])
        if sum(file.size for file in files) > MAX_BYTES_A_CASE:
            raise UsageError(f"{place}: its files add up to more than {MAX_BYTES_A_CASE // MEGABYTE} MB, the limit")
        return tuple(files)

    def _names(self, record: Record, folder: Path, place: str) -> tuple[list[str], list[str]]:
        """Return the paths as they are written, and the keys of `record.others` that they came from."""
        if "files" in record.fields:  # only --column sets it
            if (paths := _paths(record.fields["files"])) is None:
                raise UsageError(f"{place}: 'files' must list paths in the project, as in [scans/1.png]")
            return paths, []
        found = {}
        for key, value in record.others.items():
            is_picture_column = self.receiver == "model" and _MEDIA_KEY.fullmatch(plain(key))
            if not (plain(key) == "files" or is_picture_column) or not (paths := _paths(value)):
                continue
            is_list = isinstance(unpacked(value), list) and not is_picture_column
            if any(map(_VISUAL.fullmatch, paths)) or (is_list and self._takes(paths, folder, record)):
                found[key] = paths
        return [path for paths in found.values() for path in paths], list(found)

    def _takes(self, paths: list[str], folder: Path, record: Record) -> bool:
        """Return whether a list with no picture or PDF in it is the case's files, and not a note."""
        exists = any(os.path.lexists(folder / path) for path in paths)
        if self.receiver == "workspace" or (exists and self.receiver == "target"):
            return True
        why = "a model is sent only pictures and PDFs" if exists else "it names no file in the dataset's folder"
        record.warnings.append(f"'files' is read as a note, since {why}")
        return False

    def _read(self, folder: Path, name: str) -> CaseFile:
        path = folder / name
        real, project = Path(os.path.realpath(path)), self._project(folder)
        if not real.is_relative_to(project) or ".git" in real.relative_to(project).parts:
            raise UsageError(f"{name} is outside the project, or a link leads there; copy the file into the project")
        if os.path.exists(real) and not real.is_file():  # noqa: PTH110 - the name may be too long
            raise UsageError(f"{name} is not a file; list the files one by one")
        content = read_bytes(path, "case's file", MAX_BYTES_A_CASE)
        media_type = next((kind for kind, start in _SIGNATURES.items() if re.match(start, content)), None)
        if not media_type and (self.receiver == "model" or _VISUAL.fullmatch(name)):
            is_pointer = content.startswith(b"version https://git-lfs")
            cure = "fetch it with 'git lfs pull'" if is_pointer else "convert it to one"
            raise UsageError(f"{name} is no PNG, JPEG, GIF, WebP or PDF; {cure}")
        # The built-in table, since the system's differs between machines.
        media_type = media_type or mimetypes.MimeTypes().guess_type(name)[0] or "application/octet-stream"
        return CaseFile(name, str(path), media_type, len(content), hashlib.sha256(content).hexdigest())

    def _project(self, folder: Path) -> Path:
        """Return the dataset's repository, or else the current folder if it holds the dataset, or else its own."""
        folder, tree = Path(os.path.abspath(folder)), self.tree.resolve()  # noqa: PTH100 - no link is followed
        return (repository_root(folder) or (tree if folder.is_relative_to(tree) else folder)).resolve()


def _paths(value: object) -> list[str] | None:
    """Return the paths in a list or a cell. None if it holds anything else."""
    items = [item.strip() if isinstance(item, str) else item for item in listed(unpacked(value))]
    return items if all(isinstance(item, str) and _PATH.fullmatch(item) for item in items) else None


def _refuse_unsent_media(record: Record, sent: list[str], place: str) -> None:
    """Refuse a column that names a picture or a sound which is not sent, as without it the question is another one."""
    nested = [part for part in (record.fields.get("vars"), record.others.get("inputs")) if isinstance(part, dict)]
    for key, value in (item for part in (record.others, *nested) for item in part.items()):
        is_media_key = _MEDIA_KEY.fullmatch(plain(key))
        is_settled = key in sent or f"metadata.{key}" in record.fields or value == record.fields.get("files")
        if is_settled or not (is_media_key or _FILE_KEY.fullmatch(plain(key))):
            continue
        for item in listed(unpacked(value)):
            is_link = isinstance(item, str) and (item.startswith(("http://", "https://")) or item.endswith(".pdf"))
            if _MEDIA_FILE.fullmatch(as_typed(item)) or (is_media_key and (is_link or isinstance(item, dict))):
                cure = "a model is sent the pictures and PDFs of the project that the case lists under 'files'"
                note = f"If it is only a note, {_as_a_note(key)}"
                raise UsageError(one_line(f"{place}: '{key}' names a file that is not sent; {cure}. {note}", 1000))


def _as_a_note(key: str) -> str:
    return f"pass --column 'metadata.{key}={key}'"
