"""Digests of what --watch names: the files and variables that the user says shape a target's answers."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.usercode.observing import file_hash, files_under, is_by_product

_VARIABLE = "env:"
_MAY_HOLD_SECRETS = re.compile(r"\.env|secret|credential|passw|token|key", re.IGNORECASE)


def watched_digest(settings: Settings, env: Mapping[str, str] = os.environ) -> str | None:
    if not settings.watch:
        return None
    outputs = (settings.out, settings.markdown, settings.junit, settings.html, settings.history)
    ours = {path.resolve() for path in outputs if path}
    contents: dict[str, str | None] = {}
    for pattern in (item for item in settings.watch if not item.startswith(_VARIABLE)):
        try:
            files = [file for file in _matches(pattern) if file.resolve() not in ours]
            contents |= {
                Path(os.path.relpath(file, settings.folder)).as_posix(): file_hash(str(file)) for file in files
            }
        except OSError as error:
            raise UsageError(f"--watch: cannot read {error.filename}: {error.strerror}") from None
        if not files:
            raise UsageError(f"--watch: no file matches '{pattern}'; check the pattern")
    variables = watched_variables(settings, env)
    if variables or any(map(_MAY_HOLD_SECRETS.search, contents)):
        return slow_digest(contents, variables)
    return digest(contents)


def watched_variables(settings: Settings, env: Mapping[str, str]) -> dict[str, str | None]:
    names = [item.removeprefix(_VARIABLE).strip() for item in settings.watch if item.startswith(_VARIABLE)]
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name):  # not quoted, as it may be NAME=secret
            raise UsageError("--watch: write a variable as env:NAME, with one name and no value")
    return {name: env.get(name) for name in names}


def slow_digest(*parts: object) -> str:
    """For what may hold a secret. It is hashed as passwords are, so that guesses cannot be tried in bulk."""
    return _scrypt(digest(*parts))


@lru_cache(maxsize=64)
def _scrypt(text: str) -> str:
    return hashlib.scrypt(text.encode(), salt=b"ciel-eval", n=2**13, r=8, p=2, dklen=8).hex()


def _matches(pattern: str) -> Iterator[Path]:
    # A path that exists is taken as it is: `app/[id]/route.ts` is no character class.
    found = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    for match in map(Path, found):
        if any(map(is_by_product, match.parts)):
            continue
        if match.is_dir():
            yield from map(Path, files_under(str(match)))
        elif match.is_file():
            yield match
