"""Compares a JSON answer with the reference, field by field."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from ciel_eval.checks.check import CheckResult, Options, Texts, check
from ciel_eval.checks.comparison import ABSENT, Matcher, differences
from ciel_eval.checks.structured import read_answer, read_object
from ciel_eval.core.errors import did_you_mean
from ciel_eval.core.values import read_number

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
        if _at(wanted, path.split(".")) is ABSENT:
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
    """Pass when the answer has the reference's fields, or the named ones; it may have more."""
    try:
        given = read_answer(answer, allow_fence)
    except ValueError as error:
        return CheckResult(False, str(error))
    objects = [_with_tolerances(read_object(reference), "", tolerance or {}) for reference in references]
    wanted = min(objects, key=lambda one: len(_all_differences(given, one, fields)))
    found = _all_differences(given, wanted, fields)
    scored = _fields(objects[0], fields)
    right = {path: float(not _differences_at(given, wanted, keys)) for path, keys in scored.items()}
    return CheckResult(not found, "; ".join(found) or "the answer's fields equal the reference's", parts=right)


def _with_tolerances(wanted: Any, path: str, tolerances: Tolerances) -> Any:
    """Put a matcher in the place of each number that has a tolerance. The items of a list share its path."""
    if isinstance(wanted, Mapping):
        inside = f"{path}." if path else ""
        return {key: _with_tolerances(item, inside + key, tolerances) for key, item in wanted.items()}
    if isinstance(wanted, list):
        return [_with_tolerances(item, path, tolerances) for item in wanted]
    tolerance = tolerances.get(path, tolerances.get(""))
    return Matcher(near=(wanted, tolerance)) if tolerance and type(wanted) in (int, float) else wanted


def _all_differences(given: Any, wanted: Mapping[str, Any], fields: Sequence[str]) -> list[str]:
    paths = [field.split(".") for field in fields] or [[key] for key in wanted]
    return [found for keys in paths for found in _differences_at(given, wanted, keys)]


def _differences_at(given: Any, wanted: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    value = _at(wanted, keys)  # absent if only another of the references has this field
    return [] if value is ABSENT else list(differences(_at(given, keys), value, ".".join(keys)))


def _fields(wanted: Mapping[str, Any], named: Sequence[str]) -> dict[str, Sequence[str]]:
    """Map each field's path to its keys. An object's fields count one by one, and a list as a whole."""
    if named:
        return {path: path.split(".") for path in named}
    return {".".join(keys): keys for keys in _leaves(wanted, ())}


def _leaves(value: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for key, item in value.items():
        yield from _leaves(item, (*above, key)) if isinstance(item, Mapping) and item else [(*above, key)]


def _at(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key, ABSENT) if isinstance(value, Mapping) else ABSENT
    return value
