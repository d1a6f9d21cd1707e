"""Tells the failures of the user's code apart: a service's outage, a missing key, or its own fault."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ciel_eval.core.errors import CallFailed
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import one_line

_KEY = r"(?:api[_ -]?key|\b(?-i:[A-Z0-9_]+_(?:KEY|TOKEN))\b)"
_NO_KEY = re.compile(
    rf"{_KEY}.{{0,40}}\b(?:missing|not set|not found|not provided|not configured|empty|required|must be set)"
    rf"|\b(?:missing(?! \d)|no(?! attribute| module| field)|set|provide|did not find)\b.{{0,30}}{_KEY}"
    r"|KeyError: '(?-i:[A-Z0-9_]+_(?:KEY|TOKEN))'|api_key\s+Field required"
    # As the SDKs of OpenAI, AWS, Google and Anthropic put it. The last is httpx, on the empty key that a fork gets.
    r"|(?:missing|unable to locate) credentials|DefaultCredentialsError|missing key inputs"
    r"|could not resolve authentication|illegal header value b'Bearer '",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"\bRateLimitError\b|\bThrottlingException\b|\b429\W{1,3}Too Many Requests")
_STATUS = re.compile(r"\b(?:error code|status[ _]code|HTTP error|returned error)\W{1,3}([45]\d\d)\b", re.IGNORECASE)
_UNREACHABLE = re.compile(
    r"\b(?:API(?:Connection|Timeout|ConnectionTimeout)Error|ConnectError|ConnectTimeout|ReadTimeout)\b"
    r"|Connection refused|ECONNREFUSED|ECONNRESET|fetch failed"
)
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504, 529}
_LONGEST_CAUSE = 2000


class CodeFailed(CallFailed):
    """`causes` are the errors behind it in words, and `status` is what a service answered the user's code with."""

    def __init__(
        self, message: str, causes: Iterable[str] = (), status: int | None = None, retry_after: str = ""
    ) -> None:
        self.causes = "\n".join(cause[:_LONGEST_CAUSE] for cause in causes)  # not masked, so never shown
        self.status = status or _status_in(self.causes)
        self.retry_after = retry_after
        self.lacks_key = not self.status and bool(_NO_KEY.search(self.causes))
        is_outage = self.status in _PASSING_STATUSES if self.status else _UNREACHABLE.search(self.causes)
        super().__init__(message, "outage" if is_outage or self.lacks_key else "case", rate_limited=self.status == 429)

    @classmethod
    def described(cls, fields: Mapping[str, Any], secrets: Secrets) -> "CodeFailed":
        """Make the error of the fields that `raised.describe` or worker.mjs gives. Only `error` is required."""
        message = one_line(secrets.mask(": ".join(filter(None, (fields.get("place"), fields["error"])))))
        causes = fields.get("causes") or [fields["error"]]
        return cls(message, causes, fields.get("status"), str(fields.get("retry_after") or ""))


def _status_in(words: str) -> int | None:
    if _RATE_LIMIT.search(words):
        return 429
    stated = _STATUS.search(words)
    return int(stated[1]) if stated else None
