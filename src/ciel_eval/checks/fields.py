"""Compares a JSON answer with its reference, field by field."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from ciel_eval.checks.check import CheckResult, Options, Texts, check
from ciel_eval.checks.structured import is_within, read_answer, read_object, show_json
from ciel_eval.core.errors import did_you_mean
from ciel_eval.core.values import read_number

_ABSENT = object()
_CONTAINERS: dict[type, str] = {dict: "an object", list: "a different list"}  # named, as they may be huge
_POSITION = re.compile(r"\[\d+\]")

Tolerances = Mapping[str, float]  # by a field's path; the empty path stands for any field


def _read_tolerances(value: object) -> Tolerances:
    by_field = value if isinstance(value, Mapping) else {"": value}
    return {str(path): read_number(tolerance, 0) for path, tolerance in by_field.items()}


def _validate_reference(reference: str, options: Options) -> None:
    try:
        wanted = read_object(reference)
    except ValueError as error:
        raise ValueError(f"the reference {error}") from None
    if not wanted:
        raise ValueError("the reference has no field to compare; add one")
    for path in options.get("fields", ()):
        if _at(wanted, path.split(".")) is _ABSENT:
            raise ValueError(f"the reference has no field '{path}': {did_you_mean(path, wanted)}")


def _field_names(references: Sequence[str], options: Options) -> list[str]:
    try:
        return list(_fields(read_object(references[0]), options.get("fields", ())))
    except (ValueError, IndexError):  # validation says what is wrong
        return []


@check("fields", validate_reference=_validate_reference, parts=_field_names)
def json_fields(
    answer: str,
    references: Sequence[str],
    fields: Texts = (),
    allow_fence: bool = False,
    tolerance: Annotated[Tolerances, _read_tolerances] | None = None,
) -> CheckResult:
    """Every field of the reference, or each of `fields`, has the same value in the answer."""
    try:
        given = read_answer(answer, allow_fence)
    except ValueError as error:
        return CheckResult(False, str(error))
    objects = [read_object(reference) for reference in references]
    wanted = min(objects, key=lambda one: len(_faults(given, one, fields, tolerance)))
    faults = _faults(given, wanted, fields, tolerance)
    right = {
        path: float(not any(differences(_at(given, keys), _at(wanted, keys), path, tolerance)))
        for path, keys in _fields(objects[0], fields).items()
    }
    return CheckResult(not faults, "; ".join(faults) or "the answer's fields equal the reference's", parts=right)


def _faults(given: Any, wanted: Mapping[str, Any], fields: Sequence[str], tolerance: Tolerances | None) -> list[str]:
    if not fields:
        return list(differences(given, wanted, "", tolerance))
    named = _fields(wanted, fields).items()
    return [
        fault for path, keys in named for fault in differences(_at(given, keys), _at(wanted, keys), path, tolerance)
    ]


def _fields(wanted: Mapping[str, Any], named: Sequence[str]) -> dict[str, Sequence[str]]:
    """The keys that lead to each field, by its path. An object's fields count one by one, and a list as a whole."""
    if named:
        return {path: path.split(".") for path in named}
    return {".".join(keys): keys for keys in _leaves(wanted, ())}


def _leaves(value: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key, item in value.items():
        yield from _leaves(item, (*above, key)) if isinstance(item, Mapping) and item else [(*above, key)]


def _at(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key, _ABSENT) if isinstance(value, Mapping) else _ABSENT
    return value


def differences(given: Any, wanted: Any, path: str, tolerances: Tolerances | None = None) -> Iterator[str]:
    """Objects may have further fields, at any depth. Lists must match item by item."""
    if wanted is _ABSENT:  # another of the references has this field
        return
    if given is _ABSENT:
        yield f"{path} is missing"
    elif isinstance(wanted, Mapping) and (isinstance(given, Mapping) or not path):
        for key, value in wanted.items():
            found = given.get(key, _ABSENT) if isinstance(given, Mapping) else _ABSENT
            yield from differences(found, value, f"{path}.{key}" if path else key, tolerances)
    elif isinstance(wanted, list) and isinstance(given, list) and len(given) == len(wanted):
        for index, value in enumerate(wanted):
            yield from differences(given[index], value, f"{path}[{index}]", tolerances)
    elif given != wanted or isinstance(given, bool) != isinstance(wanted, bool):
        is_number = isinstance(wanted, int | float) and not isinstance(wanted, bool)
        tolerance = is_number and tolerances and tolerances.get(_POSITION.sub("", path), tolerances.get(""))
        if not (tolerance and is_within(given, wanted, tolerance)):
            found = _CONTAINERS.get(type(given)) or show_json(given)
            leeway = f"within {tolerance:g} of " if tolerance else ""
            yield f"{path} should be {leeway}{show_json(wanted)} and is {found}"
