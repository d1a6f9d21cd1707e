"""Compares a JSON value with the one expected, where a matcher such as {$one_of: [a, b]} may stand for a value."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from ciel_eval.checks.assignment import pair_up
from ciel_eval.checks.check import Reader
from ciel_eval.checks.matching import Pattern, read_pattern
from ciel_eval.checks.structured import show_json
from ciel_eval.core.errors import did_you_mean
from ciel_eval.core.text import count, one_line
from ciel_eval.core.values import read_bool, read_number

# subset: the call may have more keys, at any depth. partial: the same, with no matchers. exact: plain equality.
Strictness = Literal["subset", "partial", "exact"]

_READERS: Mapping[str, Reader] = {
    "$one_of": lambda choices: with_matchers(choices),
    "$unordered": lambda items: with_matchers(items),
    "$pattern": read_pattern,
    "$near": read_number,
    "$tolerance": partial(read_number, least=0),
    "$optional": read_bool,
}
ABSENT = object()
_SHOWN_LENGTH = 80


@dataclass(frozen=True, slots=True)
class Matcher:
    """A value must meet each of the conditions that are set."""

    one_of: tuple[Any, ...] = ()
    pattern: Pattern | None = None
    near: tuple[float, float] | None = None  # a number and its tolerance
    optional: bool = False
    unordered: tuple[Any, ...] | None = None  # the items of a list, in any order

    def accepts(self, given: Any) -> bool:
        if self.optional and (given is ABSENT or given is None):  # a strict schema makes a model send null
            return True
        if given is ABSENT or (self.near and not _is_within(given, *self.near)):
            return False
        if self.pattern and not self.pattern.fits(given if isinstance(given, str) else show_json(given)):
            return False
        if self.unordered is not None and not _has_same_items(given, self.unordered):
            return False
        return not self.one_of or any(not any(differences(given, choice)) for choice in self.one_of)

    def __str__(self) -> str:
        parts = [" or ".join(map(_shown, self.one_of))]
        parts += [f"a match for '{self.pattern.source}'"] if self.pattern else []
        parts += [f"within {self.near[1]:g} of {Decimal(str(self.near[0])).normalize():f}"] if self.near else []
        parts += [] if self.unordered is None else [f"[{', '.join(map(_shown, self.unordered))}] in any order"]
        return " and ".join(filter(None, parts)) or "anything"


def _is_within(given: Any, wanted: float, tolerance: float) -> bool:
    """Return whether the value is a number within the tolerance, in decimal: 0.4 is within 0.1 of 0.3."""
    is_number = isinstance(given, int | float | Decimal) and not isinstance(given, bool) and given == given
    return is_number and abs(Decimal(str(given)) - Decimal(str(wanted))) <= Decimal(str(tolerance))


def _has_same_items(given: Any, wanted: tuple[Any, ...]) -> bool:
    """Return whether each wanted item has an item of the list to itself, with none left over."""
    if not isinstance(given, list) or len(given) != len(wanted):
        return False
    fitting = [[at for at, item in enumerate(given) if not any(differences(item, one))] for one in wanted]
    return len(pair_up(fitting)) == len(wanted)


def with_matchers(written: Any) -> Any:
    """Return the arguments with each matcher parsed. Raise ValueError for one that is written wrongly.

    Other keys with a $, such as $ref, are plain data, and so is all that stands under $literal.
    """
    if isinstance(written, list | tuple):
        return [with_matchers(item) for item in written]
    if not isinstance(written, Mapping):
        return written
    if written.keys() == {"$literal"}:
        return written["$literal"]
    if written.keys().isdisjoint(_READERS):
        return {str(key): with_matchers(value) for key, value in written.items()}
    for key in written.keys() - _READERS.keys():
        raise ValueError(f"a matcher has the key '{key}': {did_you_mean(str(key), _READERS)}")
    if ("$near" in written) != ("$tolerance" in written):
        raise ValueError("$near and $tolerance go together, as in {$near: 20, $tolerance: 0.5}")
    if "$one_of" in written and not (isinstance(written["$one_of"], list) and written["$one_of"]):
        raise ValueError("$one_of must list at least one value")
    if not isinstance(written.get("$unordered", []), list):
        raise ValueError("$unordered must be a list, as in {$unordered: [a, b]}")
    read: dict[str, Any] = {}
    for key, value in written.items():
        try:
            read[key] = _READERS[key](value)
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
    near = (read["$near"], read["$tolerance"]) if "$near" in read else None
    unordered = tuple(read["$unordered"]) if "$unordered" in read else None
    return Matcher(tuple(read.get("$one_of", ())), read.get("$pattern"), near, read.get("$optional", False), unordered)


def differences(given: Any, wanted: Any, path: str = "", *, exact: bool = False) -> Iterator[str]:
    """Yield a phrase for each place where the given value differs from the wanted one. Lists match item by item."""
    if isinstance(wanted, Matcher) and wanted.accepts(given):
        return
    if given is ABSENT:
        yield f"{path} is missing"
    elif isinstance(wanted, Mapping) and isinstance(given, Mapping):
        inside = f"{path}." if path else ""
        for key, value in wanted.items():
            yield from differences(given.get(key, ABSENT), value, f"{inside}{key}", exact=exact)
        yield from (f"{inside}{key} was not expected" for key in given if exact and key not in wanted)
    elif isinstance(wanted, list) and isinstance(given, list):
        if len(given) != len(wanted):
            yield f"{path} should have {count(len(wanted), 'item')} and has {len(given)}"
        else:
            for index, value in enumerate(wanted):
                yield from differences(given[index], value, f"{path}[{index}]", exact=exact)
    elif isinstance(wanted, Matcher) or given != wanted or isinstance(given, bool) != isinstance(wanted, bool):
        yield f"{path or 'the arguments'} should be {_shown(wanted)} and {'is' if path else 'are'} {_shown(given)}"


def show_call(name: str, arguments: Any) -> str:
    """Write a call in short, as in `refund(order=42)`."""
    if isinstance(arguments, Mapping):
        listed = ", ".join(f"{key}={_shown(value)}" for key, value in arguments.items())
        return f"{name}({one_line(listed, 2 * _SHOWN_LENGTH)})"
    return name if arguments is None else f"{name}({_shown(arguments)})"


def _shown(value: Any) -> str:
    return one_line(str(value) if isinstance(value, Matcher | Decimal) else show_json(value), _SHOWN_LENGTH)
