"""Reads booleans, numbers and shares, so that a flag, a config key, a check's option and a cell all accept the same.

A value may be text or already typed. A bad one raises ValueError with "must be ..., not '...'", which the caller
completes with the value's name and place.
"""

import math

from ciel_eval.core.text import one_line

# "x" is how a spreadsheet ticks a box. The Spanish words come with the Spanish column names.
_TRUE = frozenset(("true", "yes", "y", "on", "1", "pass", "x", "sí", "si", "verdadero"))
_FALSE = frozenset(("false", "no", "n", "off", "0", "fail", "falso"))


def read_bool(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE and word not in _FALSE:
        raise _refusal("true or false", value)
    return word in _TRUE


def read_share(value: object) -> float:
    """Read a number from 0 to 1, written as `0.6` or `60%`."""
    try:
        return read_number(value, 0, 1, percent=True)
    except ValueError:
        raise _refusal("a share from 0 to 1, such as 0.05 or 5%", value) from None


def read_number(value: object, least: float = -math.inf, most: float = math.inf, *, percent: bool = False) -> float:
    """Read a finite number. With `percent`, `20%` is 0.2; an amount must not take it."""
    text = str(value).strip()
    try:
        number = float(text[:-1]) / 100 if percent and text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and least <= number <= most):
        raise _refusal(f"a number{_range(least, most)}", value)
    return number


def read_whole(value: object, least: float = -math.inf, most: float = math.inf) -> int:
    try:
        number = int(str(value))
    except ValueError:
        number = None
    if number is None or not least <= number <= most:
        raise _refusal(f"a whole number{_range(least, most)}", value)
    return number


def _range(least: float, most: float) -> str:
    if math.isfinite(most):
        return f" from {least:,} to {most:,}" if math.isfinite(least) else f" up to {most:,}"
    return f" of {least:,} or more" if math.isfinite(least) else ""


def _refusal(wanted: str, value: object) -> ValueError:
    return ValueError(f"must be {wanted}, not '{one_line(str(value), 60)}'")
