"""Holds a JSON answer to a JSON Schema. Nothing is ever fetched."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from typing import Any

import jsonschema
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from ciel_eval.checks.check import CheckResult, Options, Unreadable, check, is_inline_schema
from ciel_eval.checks.matching import compile_pattern
from ciel_eval.checks.structured import TOO_DEEP, parse_json, read_answer, show_json
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.files import MEGABYTE, read_text

_LARGEST_FILE = 16 * MEGABYTE
_FAULTS_SHOWN = 3
_SECONDS = 5  # of computing, for one answer: a schema that refers to itself can take exponential time
_deadline = ContextVar[float]("deadline")
_SELF_EXPLAINING = ("required", "additionalProperties", "dependentRequired")  # the others quote the whole value


@dataclass(frozen=True)
class _Schema:
    text: str
    validator: Validator = field(repr=False)
    has_key_patterns: bool = field(repr=False)
    file: str | None = field(default=None, repr=False)


def _load(options: Options, runtime: Runtime) -> Options:
    # `json_schema: {type: object}` arrives with the schema's keywords as options.
    keywords = {name: options.pop(name) for name in list(options) if name not in ("schema", "allow_fence")}
    schema = options.get("schema", keywords or None)
    if schema is None:
        raise ValueError("the schema is missing; write json_schema:FILE, or give it as the check's 'value'")
    for name in keywords:
        if schema is not keywords or not (name.startswith("$") or name in _KEYWORDS):
            known = ["schema", "allow_fence", "extract", "metric", *(_KEYWORDS if schema is keywords else ())]
            raise ValueError(f"unknown option '{name}': {did_you_mean(name, known)}")
    file = schema.strip() if isinstance(schema, str) and not is_inline_schema(schema) else None
    if isinstance(schema, str):
        schema = _parse(schema, runtime)
    if not isinstance(schema, Mapping):
        raise ValueError("the schema must be a JSON object")
    return {**options, "schema": replace(_compile(json.dumps(schema, sort_keys=True)), file=file)}


def _accepts_any_json(options: Options) -> bool:
    """Return whether the schema has no keyword, as when its file holds an example or {"name": ..., "schema": ...}."""
    validator = options["schema"].validator
    return not validator.schema.keys() & validator.VALIDATORS.keys()


def _source(options: Options) -> dict[str, str]:
    schema = options["schema"]
    return {schema.file: digest(schema.text)} if schema.file else {}


@check("schema", prepare=_load, always_passes=_accepts_any_json, source=_source)
def json_schema(answer: str, schema: Any = None, allow_fence: bool = False, **_keywords: object) -> CheckResult:
    """Pass when the answer fits the JSON Schema."""
    try:
        given = read_answer(answer, allow_fence)
    except ValueError as error:
        return CheckResult(False, str(error))
    _deadline.set(time.thread_time() + _SECONDS)
    try:
        validator = _with_keys_matched(schema, given) if schema.has_key_patterns else schema.validator
        faults = [_describe(error) for error in islice(validator.iter_errors(given), _FAULTS_SHOWN)]
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    return CheckResult(not faults, "; ".join(faults) or "the answer fits the schema")


def _parse(source: str, runtime: Runtime) -> object:
    is_inline = is_inline_schema(source)
    text = source if is_inline else read_text(runtime.folder / source.strip(), "schema", _LARGEST_FILE)
    try:
        return parse_json(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{'the schema' if is_inline else source} is not JSON: {error}") from None


@cache
def _compile(text: str) -> _Schema:
    schema = json.loads(text)
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        draft.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
    parts = _subschemas(schema, draft)
    for part in parts:
        # A subschema that names its draft, as the root does through {"$ref": "#"}, would get the stock keywords back.
        if jsonschema.validators.validator_for(part, default=draft) is draft:
            part.pop("$schema", None)
        for pattern in filter(None, (part.get("pattern"), *part.get("patternProperties", ()))):
            try:
                compile_pattern(pattern)
            except ValueError as error:
                raise ValueError(f"the schema's pattern '{pattern}' {error}") from None
    has_key_patterns = any("patternProperties" in part for part in parts)
    if has_key_patterns and "allOf" not in draft.VALIDATORS:
        raise ValueError("patternProperties needs draft 4 or later; change the schema's $schema")
    keywords = {name: _timed(draft.VALIDATORS[name]) for name in _REFERENCES if name in draft.VALIDATORS}
    keywords |= {"pattern": _pattern, "uniqueItems": _unique_items}
    bounded = jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    return _Schema(text, _validator(bounded, schema), has_key_patterns)


def _validator(draft: Any, schema: Mapping[str, Any]) -> Validator:
    validator: Validator = draft(schema, registry=Registry(), format_checker=jsonschema.FormatChecker(_FORMATS))
    return validator


def _subschemas(schema: dict[str, Any], draft: Any) -> list[dict[str, Any]]:
    """Return the schema and all that it holds or refers to. Raise ValueError for a $ref that leads outside it."""
    specification = specification_with(draft.ID_OF(draft.META_SCHEMA), default=DRAFT202012)
    root = specification.create_resource(schema)
    found: dict[int, dict[str, Any]] = {}
    pending: list[tuple[Resource[Any], Any]] = [(root, Registry().resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        if not isinstance(part := resource.contents, dict) or id(part) in found:
            continue
        found[id(part)] = part
        pending += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        if "$ref" in part:
            try:
                target = resolver.lookup(part["$ref"])
            except Unresolvable:
                cure = "and none is fetched; use $defs"
                raise ValueError(f"the $ref '{part['$ref']}' is not in the schema, {cure}") from None
            pending.append((specification.create_resource(target.contents), target.resolver))
    return list(found.values())


def _with_keys_matched(schema: _Schema, given: object) -> Validator:
    """Return a validator for this answer, in which each `patternProperties` is spelt out as the keys that it matches.

    jsonschema would run those patterns itself, for three keywords, on `re`, which nothing can interrupt.
    """
    copy, keys = deepcopy(dict(schema.validator.schema)), dict.fromkeys(_keys(given))  # type: ignore[arg-type]
    for part in _subschemas(copy, type(schema.validator)):
        if "$ref" in part:
            part["$ref"] = part["$ref"].replace("/patternProperties/", "/definitions/")
        for pattern, rule in part.pop("patternProperties", {}).items():
            matched = [key for key in keys if not pattern or _matches(pattern, key)]
            part["properties"] = {key: {} for key in matched} | part.get("properties", {})
            part.setdefault("allOf", []).append({"properties": dict.fromkeys(matched, rule)})
            part.setdefault("definitions", {})[pattern] = rule  # a $ref may point to it
    return _validator(type(schema.validator), copy)


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(item)


def _matches(pattern: str, text: str) -> bool:
    _require_time_left()
    return compile_pattern(pattern).first(text) is not None


def _require_time_left() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError(f"the schema took over {_SECONDS} s on this answer; simplify it")


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: object) -> Any:
        _require_time_left()
        return keyword(*arguments)

    return run


def _pattern(_validator: Validator, pattern: str, value: object, _schema: object) -> Iterator[Exception]:
    if pattern and isinstance(value, str) and not _matches(pattern, value):
        yield jsonschema.ValidationError("no match")


def _unique_items(_validator: Validator, wanted: bool, value: object, _schema: object) -> Iterator[Exception]:
    """Check `uniqueItems` in linear time. The stock keyword compares every pair, which takes minutes on a long list."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield jsonschema.ValidationError("an item is repeated")


def _hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(_hashable, value))
    return (isinstance(value, bool), value)


def _describe(error: jsonschema.ValidationError) -> str:
    place = error.json_path.removeprefix("$").removeprefix(".") or "the answer"
    if error.validator in _SELF_EXPLAINING:
        return f"{place}: {error.message}"
    found = "" if isinstance(error.instance, dict | list) else f" (it is {show_json(error.instance)})"
    return f"{place} does not satisfy {error.validator}: {show_json(error.validator_value)}{found}"


_KEYWORDS = (*jsonschema.Draft202012Validator.VALIDATORS, "then", "else", "title", "description", "definitions")
# The formats that jsonschema checks with no further package, so that a verdict never depends on what is installed.
_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
