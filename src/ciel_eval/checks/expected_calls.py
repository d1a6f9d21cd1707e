"""Pairs the calls that an agent made with those that a case expects, and says what is left over on each side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from ciel_eval.checks.assignment import pair_up
from ciel_eval.checks.comparison import Matcher, Strictness, differences, show_call, with_matchers
from ciel_eval.core.case import ExpectedCall
from ciel_eval.core.steps import NOT_DONE, Step

_MOST_DIFFERENCES = 3  # named for one call
_MOST_CALLS = 5  # named as missing or different, and again as extra


@dataclass(frozen=True, slots=True)
class Wanted:
    """An expected call, and how closely it must be met."""

    name: str
    arguments: Any  # None accepts any
    exact: bool
    glob: bool

    @classmethod
    def of(cls, call: ExpectedCall, strictness: Strictness = "subset", glob: bool = False) -> "Wanted":
        """Parse the call's matchers. Raise ValueError for one that is written wrongly."""
        try:
            arguments = with_matchers(call.arguments) if strictness == "subset" else call.arguments
        except ValueError as error:
            raise ValueError(f"in the arguments of {call.name}, {error}") from None
        if isinstance(arguments, Matcher) and not arguments.one_of:
            raise ValueError(f"in the arguments of {call.name}, the matcher must stand under an argument's name")
        return cls(call.name, arguments, strictness == "exact", glob)

    def is_named(self, call: Step) -> bool:
        return fnmatchcase((call.name or "").lower(), self.name.lower()) if self.glob else call.name == self.name

    def differences(self, call: Step) -> Iterator[str]:
        if self.arguments is not None:
            yield from differences({} if call.arguments is None else call.arguments, self.arguments, exact=self.exact)

    def accepts(self, call: Step) -> bool:
        return self.is_named(call) and not any(self.differences(call))

    def __str__(self) -> str:
        return show_call(self.name, self.arguments)


def show_step(call: Step) -> str:
    """Write a call as `refund(order=42)`, followed by `inside ask_billing` if a delegate made it."""
    return show_call(call.name or "", call.arguments) + (f" inside {call.delegate}" if call.delegate else "")


def mismatches(
    wanted: Sequence[Wanted], made: Sequence[Step], undone: Sequence[Step], *, extras_allowed: bool
) -> list[str]:
    """Return a phrase for each call that is different, missing or extra, up to a limit. Empty when the two sides agree.

    `undone` calls meet no expectation, but explain one that is missing. Those that may yet happen can be extra.
    """
    owners = pair_up(_fitting(wanted, made))
    paired = set(owners.values())
    missing = [one for index, one in enumerate(wanted) if index not in paired]
    spare = [call for index, call in enumerate(made) if index not in owners]
    attempts = list(undone)
    found = [_why_missing(one, spare, attempts) for one in missing[:_MOST_CALLS]]
    extra = [] if extras_allowed else [*spare, *(call for call in attempts if not call.failed)]
    for call in extra[:_MOST_CALLS]:
        state = f", and {NOT_DONE[call.outcome]}" if call.outcome in ("pending", "unknown") else ""
        found.append(f"{show_step(call)} is extra{state}")
    unnamed = len(missing) + len(extra) - len(found)
    return [*found, f"and {unnamed} more"] if unnamed else found


def _why_missing(one: Wanted, spare: list[Step], attempts: list[Step]) -> str:
    """Say what came nearest to the expected call, and take that call out of its list."""
    if near := [(list(one.differences(call)), index) for index, call in enumerate(spare) if one.is_named(call)]:
        found, index = min(near, key=lambda miss: len(miss[0]))
        more = f" and {len(found) - _MOST_DIFFERENCES} more" if len(found) > _MOST_DIFFERENCES else ""
        return f"{spare.pop(index).name} is different: {', '.join(found[:_MOST_DIFFERENCES])}{more}"
    for index, call in enumerate(attempts):
        if one.accepts(call):
            return f"{one} was called, but {NOT_DONE[attempts.pop(index).outcome]}"
    return f"{one} is missing"


def _fitting(wanted: Sequence[Wanted], made: Sequence[Step]) -> list[list[int]]:
    """Return, for each expected call, the indexes of the calls that meet it. Equal expectations share one list.

    Only the calls that hold its rarest plain value are tried, which avoids comparing every pair.
    """
    holding: dict[object, list[int]] = defaultdict(list)
    for index, call in enumerate(made):
        for value in (call.name, *_plain_values(call.arguments)):
            holding[value].append(index)
    by_text = {repr(one): one for one in wanted}

    @cache
    def places(text: str) -> list[int]:
        one = by_text[text]
        choices = [range(len(made)) if one.glob else holding[one.name], *_holders(one.arguments, holding)]
        return [index for index in min(choices, key=len) if one.accepts(made[index])]

    return [places(repr(one)) for one in wanted]


def _holders(arguments: Any, holding: Mapping[object, list[int]]) -> Iterator[Sequence[int]]:
    """Yield, for each argument that must have one of a few plain values, the indexes of the calls in which it does."""
    for path, value in _plain_values(arguments):
        if not isinstance(value, Matcher):
            yield holding[path, value]
        elif value.one_of and not value.optional and all(isinstance(one, str | int | float) for one in value.one_of):
            yield sorted({index for choice in value.one_of for index in holding[path, choice]})


def _plain_values(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], Any]]:
    """Yield each text, number or matcher in the arguments, with the keys that lead to it."""
    if isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _plain_values(item, (*path, key))
    elif isinstance(value, str | int | float | Decimal | Matcher):
        yield path, value
