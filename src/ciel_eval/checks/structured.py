"""Reads JSON from text that may be anything, and checks that an answer is JSON."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from json import JSONDecoder, dumps, loads
from typing import Any, NoReturn

from ciel_eval.checks.check import CheckResult, Unreadable, check

TOO_DEEP = "the answer is nested too deeply to read"
_FENCE = "```"
_LONGEST_INT = 4000  # Python refuses to convert much more
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[-\d"\[\]{tfn]')
_MOST_FALSE_STARTS = 500  # each may cost a pass over the whole text


@check()
def json(answer: str, allow_fence: bool = False) -> CheckResult:
    """Pass when the answer is strict JSON, with no text around it."""
    try:
        read_answer(answer, allow_fence)
    except ValueError as error:
        return CheckResult(False, str(error))
    return CheckResult(True, "the answer is JSON")


def read_object(value: object) -> Mapping[str, Any]:
    try:
        value = parse_json(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, Mapping):
        raise ValueError('must be a JSON object, such as {"city": "Lima"}')
    return value


def parse_json(text: str, **hooks: Any) -> Any:
    """Parse strict JSON. Raise ValueError, or RecursionError for nesting beyond Python's reach."""
    return loads(text, parse_constant=_refuse, parse_int=_whole, parse_float=_fractional, **hooks)


def unfenced(text: str) -> str:
    """Return the inside of a Markdown code fence that is the whole text; any other text as it is."""
    bare = text.strip()
    if not (bare.startswith(_FENCE) and bare.endswith(_FENCE)):
        return text
    inside = bare.strip("`")
    return inside[4:] if inside[:4].lower() == "json" else inside


def show_json(value: object) -> str:
    return dumps(value, ensure_ascii=False, default=str)


def read_answer(answer: str, allow_fence: bool) -> Any:
    """Return the answer's JSON value. Raise ValueError with the reason to show."""
    inside = unfenced(answer)
    if inside != answer and not allow_fence:
        raise ValueError("the answer is in a code fence, which is not JSON; to accept that, set allow_fence: true")
    try:
        return parse_json(inside)
    except ValueError as error:
        raise ValueError(f"the answer is not JSON: {error}") from None
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None


def embedded_json(text: str, **hooks: Any) -> Iterator[tuple[Any, int, int]]:
    """Yield each outermost object or list in a text, with where it starts and ends."""
    decoder = JSONDecoder(parse_constant=_refuse, parse_int=_whole, parse_float=_fractional, **hooks)
    position = false_starts = 0
    while start := _JSON_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position, false_starts = start.start() + 1, false_starts + 1
            if false_starts > _MOST_FALSE_STARTS:
                raise Unreadable("the answer holds too much broken JSON to search") from None
        else:
            yield value, start.start(), position


def as_structure(reference: str) -> Any:
    """Return the object or list that a reference spells out; None for any other text."""
    try:
        return parse_json(reference) if reference.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None


def same_json(given: Any, wanted: Any, same_text: Callable[[str, str], bool]) -> bool:
    if isinstance(wanted, dict):
        has_keys = isinstance(given, dict) and given.keys() == wanted.keys()
        return has_keys and all(same_json(given[key], value, same_text) for key, value in wanted.items())
    if isinstance(wanted, list):
        has_length = isinstance(given, list) and len(given) == len(wanted)
        return has_length and all(same_json(*pair, same_text) for pair in zip(given, wanted, strict=True))
    if isinstance(wanted, str) and isinstance(given, str):
        return same_text(given, wanted)
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


def holds_json(text: str, wanted: Any, same_text: Callable[[str, str], bool]) -> bool:
    """Return whether the value stands anywhere in the text, alone or inside a larger one."""
    values = [value for value, _, _ in embedded_json(text)]
    while values:
        if same_json(value := values.pop(), wanted, same_text):
            return True
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return False


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def _whole(text: str) -> int | Decimal:
    return int(text) if len(text) <= _LONGEST_INT else Decimal(text)


def _fractional(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise ValueError("a number is out of range")
    return number
