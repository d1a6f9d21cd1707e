"""The one masker. It knows a secret by its value, by the shape of a vendor's keys, or by the name of its field."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
_SHORTEST_KEY = 8  # a shorter one is a placeholder, such as "ollama"
_SHORTEST_PASSWORD, _SHORTEST_WORD = 4, 6  # a password of only letters or only digits needs the second length
_LONGEST_WORD = 12
_PLACEHOLDERS = frozenset(
    {"true", "false", "yes", "no", "none", "null", "required"}
    | {"password", "secret", "example", "default", "postgres", "changeme"}
)

_PASSWORD = r"password|passwd|passphrase|passcode|[_-]pwd|[_-]pass"
_PASSWORD_NAME = re.compile(_PASSWORD, re.IGNORECASE)
_SECRET_VARIABLE = re.compile(
    r"(^|[_-])((API)?KEYS?|TOKEN|SECRETS?|CREDENTIALS?|WEBHOOK)([_-]|$)|PASSW(OR)?D|PASSPHRASE"
    r"|(^|[_-])(PASS|AUTH|AUTHORIZATION|COOKIE|DSN|PAT)$|[_-]PWD$|(SECRET|ACCESS|AUTH)(KEY|TOKEN)",
    re.IGNORECASE,
)
_SETTING_VARIABLE = re.compile(
    r"[_-](FILE|PATH|DIR|ENV|NAME|HEADER|TYPE|LIMIT|LENGTH|POLICY|PREFIX)$|(SORT|PARTITION|CACHE)_KEY$", re.IGNORECASE
)
_KEY_FILE = re.compile(r"[\w./\\:~ -]+\.(json|pem|key|ya?ml)")
_URL_PASSWORD = re.compile(r"[\w+:]+://[^/:@]*:([^/]+)@")
# In data, a bare "key" or a "page_token" is no secret.
_FIELD = (
    rf"(?:{_PASSWORD}|(?:api|access|account|secret|private|subscription)[_-]?key|secret|credentials?|authorization|cookie"
    r"|(?:access|auth|refresh|api|session|(?<!page)(?<!next)[_-]|\b)token)"
)
_SECRET_FIELD = re.compile(rf"{_FIELD}$", re.IGNORECASE)
# A field's value in quotes, which are escaped in JSON inside JSON; or bare, where a plain word must end its line.
_FIELD_IN_TEXT = re.compile(
    rf"""(?P<name>{_FIELD})\\*+["']?(?:[ \t]*+[:=][ \t]*+| is (?=\S{{0,60}}\d))(?:(?:Bearer|Basic) )?"""
    r"""(?:(?P<quote>\\*+["'])(?P<quoted>.{0,2000}?)(?<!\\)(?P=quote)"""
    r"""|(?![a-z]++[.,]? \w++(?![:=]))(?P<bare>[^\s"',;&\\{}\[\]]{4,}+))""",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?([\w.-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|(\S*+(?:[ \t]++[^\s#]\S*+)*+))""",
    re.MULTILINE,
)

# A prefix starts a word, or follows a character that is escaped in JSON or in a URL.
_START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=%[0-9A-F]{2}))"
# Where a pattern has a group, that is the secret.
KEY_SHAPES: Mapping[str, str] = {
    "an AWS access key": rf"{_START}A[KS]IA[A-Z0-9]{{16}}(?![A-Za-z0-9])",
    "a GitHub token": rf"{_START}(?:gh[pousr]_[A-Za-z0-9]{{36,}}|github_pat_\w{{40,}})",
    "a GitLab token": rf"{_START}glpat-[\w-]{{20,}}",
    "a Google API key": rf"{_START}(?:AIza[\w-]{{35}}|AQ\.[\w-]{{40,}})",
    "a Google access token": rf"{_START}ya29\.[\w.-]{{40,}}",
    "a Hugging Face token": rf"{_START}hf_[A-Za-z0-9]{{34,}}",
    "an npm token": rf"{_START}npm_[A-Za-z0-9]{{36,}}",
    "an OpenAI or Anthropic key": rf"{_START}sk-(?=[\w-]{{0,40}}?[A-Za-z0-9]{{20}}|(?:proj|ant|svcacct)-)[\w-]{{20,}}",
    "a model service's key": rf"{_START}(?:gsk_|xai-|pplx-|r8_|tvly-(?:dev-)?|lsv2_(?:pt|sk)_)[A-Za-z0-9]{{30}}\w*",
    "a Slack token": rf"{_START}xox[abeprs]-\d[\w-]{{15,}}",
    "a Slack webhook": r"hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})",
    "a Stripe key": rf"{_START}[rs]k_(?:live|test)_[A-Za-z0-9]{{20,}}",
    "a JSON Web Token": rf"{_START}(?a:eyJ[\w-]{{8,}}+\.eyJ[\w-]{{8,}}+\.[\w-]{{8,}})",
    "a bearer token": r"Bearer (?=[\w+/=.-]{0,60}\d)([\w+/=.-]{15,}[\w=])",
    "a private key": r"-{5}BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-{5}(?=(?s:.){0,200}?[\w+/]{16})"
    r"(?:[\w+/=\s:,.\\]|-(?!-))*+(?:-{5}END[A-Z ]+-{5})?",
    "a password in a URL": r"://[\w.%-]*+:(?!(?i:pass(?:word|wd)?|pwd|secret)@)([^\s/@<>{}$*\[\]]{4,}+)@\w",
}
_KEY = "|".join(KEY_SHAPES.values())  # compiled on first use, which most runs never reach
# Every shape holds one of these. Looking for them first spares ordinary text the whole pattern, which is far slower.
# Each starts at a character that is rare in prose and looks behind for its prefix, so the search skips most of a text.
_KEY_HINT = re.compile(
    r"A(?:KIA|SIA|Iza|Q\.)|Bearer |/(?<=:/)/[\w.%-]*+:|\.(?:eyJ|slack\.|(?<=ya29\.))"
    r"|_(?:live_|test_|pat_|(?<=hf_|r8_)|(?<=gh._|gsk_|npm_|sv2_))"
    r"|-(?:----BEGIN|(?<=xai-)|(?<=lpat-|pplx-|tvly-|xox.-)|(?<=sk-)[\w-]{20})"
)
_EXAMPLE = re.compile(r"x{6}|your[_-]", re.IGNORECASE)


class Secrets:
    """The values to hide. Whoever learns a secret adds it."""

    _values: tuple[str, ...] = ()  # the longest first
    _words: frozenset[str] = frozenset()  # these could be part of an ordinary word or number, where they stay

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self.add_variables(env or {})

    def add(self, value: str) -> None:
        if len(value := value.strip()) >= _SHORTEST_KEY:
            self.add_password(value)

    def add_password(self, value: str) -> None:
        """Add a value that, unlike a key, may be short."""
        value = value.strip()
        is_word = value.isalpha() or value.isdigit()
        if len(value) < (_SHORTEST_WORD if is_word else _SHORTEST_PASSWORD) or value.lower() in _PLACEHOLDERS:
            return
        # What a program prints is masked line by line.
        lines = (line.strip() for line in value.splitlines() if re.fullmatch(r"\s*[\w+/=-]{32,}\s*", line))
        spellings = {*_spellings(value), *lines}
        if len(value) < (_LONGEST_WORD if is_word else _SHORTEST_KEY):
            self._words |= spellings
        self._values = tuple(sorted({*self._values, *spellings}, key=len, reverse=True))

    def add_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if _SECRET_VARIABLE.search(name) and not (_SETTING_VARIABLE.search(name) or _KEY_FILE.fullmatch(value)):
                (self.add_password if _PASSWORD_NAME.search(name) else self.add)(value)
                self.add_fields(value)  # credentials are often JSON
            elif ";" in value:  # a connection string
                self.add_fields(value)
            if in_url := _URL_PASSWORD.match(value):
                self.add_password(in_url[1])
                self.add_password(unquote(in_url[1]))

    def add_env_files(self, folder: Path) -> None:
        """Add the secrets in the `.env` files that code in `folder` may load: its own, and its parents'."""
        folder = folder.resolve()
        for place in (folder, *folder.parents):
            with suppress(OSError):  # what we cannot read, the user's code cannot either
                for file in place.glob(".env*"):
                    if file.suffix not in (".example", ".sample", ".template") and file.is_file():
                        self.add_variables(env_assignments(file.read_text("utf-8-sig", "replace")))

    def add_fields(self, data: Any) -> Any:
        """Add each value that `data`, or a text in it, holds under a name such as `api_key`.

        Return `data` with those values masked in their fields, also the ones that are too short to mask elsewhere.
        """
        if isinstance(data, str):
            return _FIELD_IN_TEXT.sub(self._hide_in_text, data)
        if isinstance(data, list | tuple):
            return [self.add_fields(item) for item in data]
        if isinstance(data, Mapping):
            return {key: MASK if self._add_field(key, item) else self.add_fields(item) for key, item in data.items()}
        return data

    def _add_field(self, name: object, value: object) -> bool:
        """Add the value, and return True, if the field holds a secret."""
        if type(value) not in (str, int) or not (field := _SECRET_FIELD.search(str(name))):
            return False
        text = re.sub("^(Bearer|Basic) ", "", str(value).strip())
        if not text or text.lower() in _PLACEHOLDERS or re.match(r"\$?\{.*\}$|\*+$", text):
            return False
        is_password = _PASSWORD_NAME.fullmatch(field[0]) is not None
        if not is_password and (text.isalpha() or text.isdigit()) and len(text) < _LONGEST_WORD:
            return False  # as in `authorization: approved`, or `max_token: 100`
        (self.add_password if is_password else self.add)(text)
        return True

    def _hide_in_text(self, found: re.Match[str]) -> str:
        part = "bare" if found["bare"] else "quoted"
        return _with_mask(found, part) if self._add_field(found["name"], found[part]) else found[0]

    def mask(self, text: str) -> str:
        """Replace each secret in a text with ***. Call it before shortening a text, or half a secret survives."""
        for value in self._values:
            if value not in text:
                continue
            if value in self._words:
                text = re.sub(rf"(?:(?<![A-Za-z0-9])|{_START}){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
            else:
                text = text.replace(value, MASK)
        return re.sub(_KEY, _hide_key, text) if _KEY_HINT.search(text) else text

    def __repr__(self) -> str:
        return "Secrets()"


def _hide_key(found: re.Match[str]) -> str:
    group = found.lastindex or 0
    return found[0] if _EXAMPLE.search(found[group]) else _with_mask(found, group)


def _with_mask(found: re.Match[str], group: int | str) -> str:
    start, end = found.span(group)
    return f"{found.string[found.start() : start]}{MASK}{found.string[end : found.end()]}"


def env_assignments(text: str) -> dict[str, str]:
    """Parse the text of a `.env` file into its variables."""
    return {
        name: re.sub(r"\\([n\\\"])", lambda escape: escape[1].replace("n", "\n"), double) or single or bare
        for name, double, single, bare in _ASSIGNMENT.findall(text)
    }


def _spellings(value: str) -> set[str]:
    """Return the ways to write a value: as it is, in a URL, and in a JSON or Python string, also a nested one."""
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
