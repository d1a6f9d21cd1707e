"""A request as the application sent it: what it asks for, and which other requests are equal to it.

A request that fails to match costs money, and one that matches wrongly hides a change. So everything counts, apart from
what is listed here as carrying no meaning.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from time import time
from typing import Any
from urllib.parse import parse_qsl, quote

from ciel_eval.capture.routes import Route
from ciel_eval.capture.view import LABELS
from ciel_eval.core.requests import Api, Body, Edit, pieces_of

_APIS: Mapping[Api, re.Pattern[str]] = {
    "chat": re.compile(r"(/completions|/api/chat)$"),
    "responses": re.compile(r"/responses$"),
    "messages": re.compile(r"/messages$|:(streamR|r)awPredict$"),
    "gemini": re.compile(r":(streamG|g)enerateContent$"),
    "embeddings": re.compile(r"(/embeddings|/api/embed|:embedContent|:batchEmbedContents)$"),
}
_FREE = re.compile(r"(/moderations|/count_tokens|/input_tokens|:countTokens)$")
_MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:]+(?=:)|(?<=/deployments/)[^/]+")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_MEANINGLESS_HEADER = re.compile(
    r"accept.*|content-(type|length)|user-agent|cookie|sec-fetch-.*|x-goog-api-client"
    r"|x-stainless-(?!.*timeout).*"  # a replayed reply would meet any time limit
    r"|openai-(organization|project)|traceparent|tracestate|baggage|sentry-trace|x-datadog-.*|idempotency-key"
    r"|.*(request|session|trace|correlation)[_-]id|.*(auth|authorization|api-key|token)"
)
# What the vendor holds or fetches for these can change while the request stays the same.
_STATEFUL_FIELDS = ("conversation", "background", "mcp_servers", "container", "cachedContent")
_STATEFUL_TOOLS = {"file_search", "fileSearch", "mcp", "retrieval"}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(?P<zone>Z|[+-]\d\d:\d\d)?")
_CLOCK_SECONDS = 120
_FILE = re.compile(r'(;base64,|"data":"(?=[\w+/-]{64}))([\w+/=-]+)')


@dataclass
class Sent:
    route: Route
    tag: str
    method: str
    target: str  # the path and the query
    headers: Mapping[str, str]  # by names in lower case
    data: bytes
    at: float = field(default_factory=time)

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @cached_property
    def key(self) -> str:
        given = next(filter(None, map(self.headers.get, _KEY_HEADERS)), None) or dict(self._query).get("key", "")
        return given.removeprefix("Bearer").strip()

    @cached_property
    def body(self) -> Body:
        """The JSON object that was sent, or an empty one. It names the model, even where only the address does."""
        body = self._parsed()
        if body and (named := _MODEL_IN_PATH.search(self.path)):
            body.setdefault("model", named[0])
        return body

    @cached_property
    def api(self) -> Api:
        return next((api for api, end in _APIS.items() if end.search(self.path) and "model" in self.body), "other")

    @property
    def is_free(self) -> bool:
        return _FREE.search(self.path) is not None

    @cached_property
    def match(self) -> str:
        """A digest that equal requests share. Empty for one whose reply depends on more than the request."""
        if (self.api == "other" and not self.is_free) or _is_stateful(self.body):
            return ""
        headers = sorted(pair for pair in self.headers.items() if not _MEANINGLESS_HEADER.fullmatch(pair[0]))
        query = [pair for pair in self._query if pair[0] != "key"]
        whole = json.dumps([self.route.url_for(self.path), query, headers, bool(self.key)]) + self._without_clock[0]
        return hashlib.sha256(whole.encode()).hexdigest()[:32]

    @property
    def tells_the_time(self) -> bool:
        return self._without_clock[1]

    def pieces(self, mask: Callable[[str], str]) -> tuple[tuple[str, ...], bool]:
        """Return the body as it is stored, and whether a secret was masked in it."""
        has_secret = False

        def clean(piece: str) -> str:
            nonlocal has_secret
            if ";base64," in piece or '"data":"' in piece:
                piece = _FILE.sub(lambda file: f"{file[1]}sha256:{hashlib.sha256(file[2].encode()).hexdigest()}", piece)
            shown = mask(piece)
            has_secret |= shown != piece
            return shown

        return pieces_of(self.body, clean), has_secret

    def edited(self, edit: Edit) -> "Sent":
        written = self._parsed()
        has_model, old = "model" in written, self.body["model"]
        body = edit({**written, "model": old})
        new = body["model"] if has_model else body.pop("model")
        target = self.target if new == old else _MODEL_IN_PATH.sub(quote(str(new), safe="@"), self.target, 1)
        return replace(self, target=target, data=json.dumps(body).encode())

    @cached_property
    def _query(self) -> list[tuple[str, str]]:
        return parse_qsl(self.target.partition("?")[2], keep_blank_values=True)

    @cached_property
    def _without_clock(self) -> tuple[str, bool]:
        """The body as text to compare, with a mark for each timestamp of this moment, and whether it had one."""
        text = json.dumps(_comparable(self.body))
        timeless = _TIMESTAMP.sub(self._mark_if_now, text)
        return timeless, timeless != text

    def _mark_if_now(self, found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(found[0])
            if abs(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - self.at) < _CLOCK_SECONDS:
                return f"\0now{found['zone'] or ''}"
        return found[0]

    def _parsed(self) -> Body:
        with suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(self.data), dict):
                return body
        return {}


def _is_stateful(body: Body) -> bool:
    tools = [tool for tool in body["tools"] if isinstance(tool, dict)] if isinstance(body.get("tools"), list) else []
    has_such_tool = any(_STATEFUL_TOOLS & {str(tool.get("type")), *tool} for tool in tools)
    return has_such_tool or any(map(body.get, _STATEFUL_FIELDS)) or isinstance(body.get("prompt"), dict)


def _comparable(body: Body) -> Body:
    """Drop the labels, and sort the fields of the body and of its messages. Deeper, as in a schema, order matters."""
    fields = {name: body[name] for name in sorted(body) if name not in LABELS}
    if isinstance(metadata := fields.get("metadata"), dict):
        fields["metadata"] = {name: value for name, value in metadata.items() if name != "user_id"}
    ids: dict[str, int] = {}
    for name in ("messages", "input", "contents"):
        if isinstance(turns := fields.get(name), list):
            fields[name] = [_comparable_turn(turn, ids) if isinstance(turn, dict) else turn for turn in turns]
    return fields


def _comparable_turn(turn: Body, ids: dict[str, int]) -> Body:
    """Sort a turn's fields and number its call ids, since clients invent an id where Gemini gives none."""

    def numbered(name: str, value: Any) -> Any:
        has_id = name in ("functionCall", "functionResponse") and isinstance(value, dict) and "id" in value
        return {**value, "id": ids.setdefault(str(value["id"]), len(ids))} if has_id else value

    fields = dict(sorted(turn.items()))
    if isinstance(parts := fields.get("parts"), list) and all(isinstance(part, dict) for part in parts):
        fields["parts"] = [{name: numbered(name, value) for name, value in part.items()} for part in parts]
    return fields
