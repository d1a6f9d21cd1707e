"""How a check is written down, in a flag, a config file or a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.values import read_bool

_NAME_KEYS = ("name", "check", "type")
_NEGATIONS = ("not-", "not_", "not:", "not ", "!")
_LIMITS_AND_FORMS = ("length", "latency", "cost", "max_steps", "json", "json_schema", "format", "one_of")
_FORMS = "write a check as NAME, NAME:ARGUMENT or a mapping such as {name: number, tolerance: 0.01}"


@dataclass(frozen=True, slots=True)
class CheckSpec:
    name: str
    argument: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    negate: bool = False

    @property
    def is_guard(self) -> bool:
        """Return whether it only rules something out, so that a wrong answer can pass it."""
        bans_reference = self.name.startswith(("contains", "exact_match")) and not (self.argument or self.options)
        return self.name in _LIMITS_AND_FORMS or (self.negate and not bans_reference)

    def __str__(self) -> str:
        argument = "" if self.argument is None else f":{self.argument}"
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{'not-' if self.negate else ''}{self.name}{argument}{f' ({options})' if options else ''}"


def parse_check(written: object, place: str) -> CheckSpec:
    """Read `regex:^a`, `not-contains:x`, `{regex: ^a}`, `{number: {tolerance: 1}}` or `{name: number, ...}`.

    A list or a scalar under the check's own name is its `value`. Whether the name and the options exist is for
    the checks package to say.
    """
    if isinstance(written, str) and written.strip():
        return _from_text(written.lstrip())
    if not isinstance(written, Mapping) or not written:
        raise UsageError(f"{place}: {_FORMS}")
    options = {str(key): value for key, value in written.items()}
    negate = any([_is_true(options.pop(key, False), place) for key in ("not", "negate")])  # noqa: C419 - pops both
    spec = _from_text(_take_name(options, place))
    argument = spec.argument
    if argument is None and isinstance(options.get("value"), str):
        argument = str(options.pop("value"))
    return CheckSpec(spec.name, argument, options, negate != spec.negate)


def _from_text(text: str) -> CheckSpec:
    prefix = next((prefix for prefix in _NEGATIONS if text.startswith(prefix)), "")
    name, colon, argument = text.removeprefix(prefix).partition(":")
    return CheckSpec(name.strip().lower().replace("-", "_"), argument if colon else None, negate=bool(prefix))


def _take_name(options: dict[str, Any], place: str) -> str:
    for key in _NAME_KEYS:
        if isinstance(options.get(key), str):
            return str(options.pop(key))
    if not options:
        raise UsageError(f"{place}: {_FORMS}")
    name = next(iter(options))
    body = options.pop(name)
    if isinstance(body, Mapping):
        options.update(body)
    elif body is not None:
        options["value"] = body
    return name


def _is_true(value: object, place: str) -> bool:
    try:
        return read_bool(value)
    except ValueError as error:
        raise UsageError(f"{place}: a check's 'not' {error}") from None
