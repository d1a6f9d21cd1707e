"""Describes an exception of the user's code as plain data, so that its cause can be told in another process.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import os
import sysconfig
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

_MOST_CAUSES = 20
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def describe(error: BaseException) -> dict[str, Any]:
    """Return the `error` in words, its `place` in the user's code, its `causes`, an HTTP `status` and `retry_after`."""
    chain = _chain(error)
    found = {"error": _words(error), "place": _place(chain), "causes": [_words(cause) for cause in chain]}
    return {**found, **next(filter(None, map(_refusal, chain)), {})}


def _words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _chain(error: BaseException) -> list[BaseException]:
    """Return the error and those behind it. Applications wrap their SDK's errors, and task groups gather them."""
    chain = [error]
    for link in chain:
        behind = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        members = getattr(link, "exceptions", ())
        for cause in (behind, *(members if isinstance(members, tuple) else ())):
            if isinstance(cause, BaseException) and cause not in chain and len(chain) < _MOST_CAUSES:
                chain.append(cause)
    return chain


def _place(chain: list[BaseException]) -> str | None:
    """Return the innermost line of the user's own, as `app.py:12`."""
    for error in chain:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            file = Path(frame.f_code.co_filename).absolute()
            if _is_users(file):
                return f"{Path(os.path.relpath(file)).as_posix()}:{line}"
    return None


def _is_users(file: Path) -> bool:
    others = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
    return file.is_file() and _PACKAGE_FOLDERS.isdisjoint(file.parts) and not any(map(file.is_relative_to, others))


def _refusal(error: BaseException) -> dict[str, Any] | None:
    """Return the HTTP status that a client's error holds, where the vendors' SDKs and the HTTP libraries keep it."""
    if any(kind.__name__ == "HTTPException" for kind in type(error).__mro__):  # a web application's own reply
        return None
    with suppress(Exception):  # any of these may be a property that raises
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore
            return {"status": int(response["ResponseMetadata"]["HTTPStatusCode"])}
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        for holder in (error, response):
            for name in ("status_code", "status"):
                status = getattr(holder, name, None)
                if isinstance(status, int) and 400 <= status < 600:
                    return {"status": int(status), "retry_after": str(headers.get("retry-after", ""))}
    return None
