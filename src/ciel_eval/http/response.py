"""The outcome of an HTTP call, and the rule for whether and when to retry it."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from ciel_eval.core.errors import CielEvalError

LONGEST_WAIT = 120.0  # seconds; a server that asks for more is not waited for
_LONGEST_BACKOFF = 8.0

# stale: the server closed a kept-alive connection just as it was used again.
Cause = Literal["connect", "timeout", "dropped", "stale", "tls", "size", "request"]


class Chunk(NamedTuple):
    """A part of a body, decompressed, as it arrived."""

    data: bytes
    elapsed_ms: float  # since the attempt began


@dataclass(slots=True, repr=False)
class Response:
    status: int
    headers: Mapping[str, str]  # names in any letter case
    body: bytes
    elapsed_ms: float = 0.0  # of the last attempt alone

    @property
    def text(self) -> str:
        charset = _other_charset(self.headers.get("content-type", ""))
        if charset is None:
            return self.body.decode("utf-8-sig", "replace")
        import requests

        reply = requests.Response()  # unlike bytes.decode, it takes a name that Python does not know
        reply.raw, reply.encoding = BytesIO(self.body), charset
        return reply.text

    def json(self) -> Any:
        """Parse the body; raise ValueError when it is not JSON."""
        try:
            return json.loads(self.text)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


@dataclass(frozen=True, slots=True)
class Retry:
    after: float | None = None  # seconds, when the server named a time
    throttled: bool = False  # the server is well, and wants fewer calls
    connected: bool = True  # False: the server was not reached, which no single case can cause


class Unreachable(CielEvalError):
    """No whole response came. The message names the host, never the URL's path, query or credentials."""

    def __init__(self, message: str, cause: Cause = "connect") -> None:
        super().__init__(message)
        self.cause: Cause = cause


def transient(response: Response) -> Retry | None:
    """Return how to retry a response, or None. The rule is that of OpenAI's and Anthropic's SDKs, less 501 and 505."""
    status = response.status
    if status < 400:
        return None
    advice = response.headers.get("x-should-retry")
    is_transient = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    if advice == "true" or (is_transient and advice != "false"):
        return Retry(retry_after(response), throttled=status == 429)
    return None


def retry_after(response: Response) -> float | None:
    """Return the seconds that the server asks the client to wait, or None if it names no time."""
    milliseconds = _number(response.headers.get("retry-after-ms", ""))
    if milliseconds is not None:
        return milliseconds / 1000
    value = response.headers.get("retry-after", "")
    if (seconds := _number(value)) is not None:
        return seconds
    if (until := _timestamp(value)) is None:
        return None
    return max(0.0, until - (_timestamp(response.headers.get("date", "")) or time.time()))  # our clocks may differ


def backoff(failures: int) -> float:
    """Return the longest wait, in seconds, after that many failures in a row."""
    return min(0.25 * 2.0 ** min(failures, 10), _LONGEST_BACKOFF)


def origin(url: str) -> str:
    """Return the host and port, which are all of a URL that is safe to show."""
    return urlsplit(url).netloc.rpartition("@")[2]


@lru_cache(maxsize=16)
def _other_charset(content_type: str) -> str | None:
    """Return the charset that a text/* type declares, or None for UTF-8, which JSON always is."""
    from email.message import Message

    header = Message()
    header["content-type"] = content_type
    declared = header.get_content_charset() if header.get_content_maintype() == "text" else None
    # "undefined" is an unset JavaScript variable, and in Python a codec that only raises.
    return declared if declared not in ("", "utf-8", "utf8", "us-ascii", "undefined") else None


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return max(0.0, number) if math.isfinite(number) else None


def _timestamp(text: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
