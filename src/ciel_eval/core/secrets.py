"""Keeps secrets out of every output."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

MASK = "***"
# Shorter values are placeholders ("none", "ollama"); masking them would garble ordinary answers.
_SHORTEST = 8
_SECRET_NAME = re.compile(r"(^|[_-])((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|WEBHOOK|PASS$)([_-]|$)", re.IGNORECASE)
_POINTER_NAME = re.compile(r"[_-](FILE|PATH|DIR|ENV|NAME|HEADER|TYPE|LIMIT)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"[\w+]+://[^/:@]*:([^/@]+)@")


class Secrets:
    """The values to hide. Whoever learns a secret adds it."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._values: tuple[str, ...] = ()
        for name, value in (env or {}).items():
            if _SECRET_NAME.search(name) and not _POINTER_NAME.search(name):
                self.add(value)
            if in_url := _URL_PASSWORD.match(value):
                self.add(in_url[1])

    def add(self, value: str) -> None:
        value = value.strip()
        if len(value) >= _SHORTEST:
            self._values = tuple(sorted({*self._values, *_spellings(value)}, key=len, reverse=True))

    def mask(self, text: str) -> str:
        """Mask before shortening a text, or half a secret survives."""
        for value in self._values:
            if value in text:
                text = text.replace(value, MASK)
        return text

    def __repr__(self) -> str:
        return "Secrets()"


def _spellings(value: str) -> set[str]:
    """As it is, in a URL, and inside a string of JSON or Python, which may itself be inside one."""
    escaped = {twice for once in _escapes(value) for twice in _escapes(once)}
    in_url = (encode(value, safe=kept, errors="replace") for encode in (quote, quote_plus) for kept in ("", "/"))
    return {*escaped, *in_url}


def _escapes(value: str) -> set[str]:
    in_json = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {
        value,
        repr(value)[1:-1],
        repr(f'"{value}')[2:-1],  # beside a double quote, Python escapes the single ones
        *in_json,
        *(text.replace("/", r"\/") for text in in_json),  # PHP
        *(re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", text) for text in in_json),  # Go
    }
