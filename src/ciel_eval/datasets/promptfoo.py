"""Reads promptfoo's tests and sheets, and refuses by name whatever has no counterpart here."""

import math
import re
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import product
from typing import Any
from urllib.parse import unquote

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.assertions import refuse
from ciel_eval.datasets.cells import listed, unpacked
from ciel_eval.datasets.fields import field_of
from ciel_eval.datasets.yaml_text import LinedMapping, as_typed, line_of, typed

MAX_COMBINATIONS = 1000
_MAX_REF_CHAIN = 20
_DATASET_FILE = re.compile(r".+\.(?:csv|tsv|xlsx|ya?ml|jsonl?)", re.IGNORECASE)
_NOT_VARIABLES = ("id", "tags", "critical", "checks", "response", "metadata")
_HARMLESS_OPTIONS = ("provider", "runSerially", "disableVarExpansion", "disableDefaultAsserts")
_LABELS = {"__description": "description", "__metric": "metric", "__providerOutput": "provider_output"}

# In a cell, text that starts with none of promptfoo's types is an answer to equal, so all of them must be known.
_TYPES = (
    r"equals|i?contains(?:-[a-z]+)?|is-(?:json|html|sql|xml|refusal|valid-[a-z-]+)|regex|starts-with|word-count|similar"
    r"|llm-rubric|search-rubric|agent-rubric|grade|g-eval|factuality|model-graded-[a-z]+|answer-relevance|select-best"
    r"|context-(?:faithfulness|recall|relevance)|conversation-relevance|classifier|moderation|guardrails|max-score"
    r"|latency|cost|bleu|gleu|meteor|rouge-[nls]|levenshtein|perplexity(?:-score)?|finish-reason|tool-call-f1"
    r"|trace-[a-z-]+|trajectory:[a-z-]+|skill-used|javascript|fn|eval|python|ruby|webhook|file(?=://)"
)
_CELL = re.compile(rf"((?:not-)?(?:{_TYPES}))(?:\(([\d.]+)\))?(?::(.*))?", re.DOTALL)
_ONE_VARIABLE = re.compile(r"\s*\{\{\s*(\w+)\s*\}\}\s*")


def defaults_of(root: object, file: str) -> Mapping[str, Any] | None:
    """Return the `defaultTest` of a promptfoo configuration; None for any other document."""
    if not isinstance(root, Mapping) or not root.keys() & {"defaultTest", "prompts", "providers", "scenarios"}:
        return None
    if "cases" in root:
        return None
    if root.get("scenarios"):
        refuse(f"{file}:{line_of(root, 'scenarios')}", "'scenarios'")
    defaults = {"defaultTest": resolve_refs(root.get("defaultTest"), root, file)}
    return _mapping(defaults, "defaultTest", f"{file}:{line_of(root, 'defaultTest')}")


def require_prompt(root: object, file: str) -> None:
    """Refuse a configuration whose `prompts` are more than the query. It is for a run with no prompt of its own."""
    if not isinstance(root, Mapping) or "tests" not in root:
        return
    for prompt in listed(root.get("prompts")):
        variable = _ONE_VARIABLE.fullmatch(as_typed(prompt))
        if not (variable and field_of(variable[1]) == "query"):
            cure = "pass the one to test as --prompt FILE or, if your target holds its own, remove them"
            raise UsageError(f"{file}:{line_of(root, 'prompts')}: promptfoo's 'prompts' are not sent; {cure}")


def linked_file(test: object) -> str | None:
    """Return the file or glob that an item of `tests` names. `file://` is optional."""
    if isinstance(test, str) and (test.startswith("file://") or _DATASET_FILE.fullmatch(test)):
        return test.removeprefix("file://")
    return None


def resolve_refs(test: Any, root: object, file: str) -> Any:
    """Follow `$ref` where promptfoo's users write it: for a test, its `vars`, its assertions and their values."""
    test = _referred(test, root, file)
    if not isinstance(test, LinedMapping) or not test.keys() & {"vars", "assert"}:
        return test
    resolved = copy(test)
    if "vars" in test:
        resolved["vars"] = _referred(test["vars"], root, file)
    if isinstance(test.get("assert"), list | dict):
        assertions = [_referred(item, root, file) for item in listed(_referred(test["assert"], root, file))]
        resolved["assert"] = [
            # A schema's own $ref points into the schema.
            {**item, "value": _referred(item["value"], root, file)}
            if isinstance(item, dict) and isinstance(item.get("value"), dict) and len(item["value"]) == 1
            else item
            for item in assertions
        ]
    return resolved


def _referred(value: Any, root: object, file: str) -> Any:
    """Return what `{$ref: '#/a/b'}` points to, with the keys that stand beside `$ref` on top."""
    for _ in range(_MAX_REF_CHAIN):
        if not isinstance(value, LinedMapping) or not isinstance(pointer := value.get("$ref"), str):
            return value
        problem = f"{file}:{line_of(value, '$ref')}: the $ref '{one_line(pointer, 80)}'"
        if not pointer.startswith("#/"):
            raise UsageError(f"{problem} points to another file; copy its content here, or refer to it as '#/KEY'")
        target: Any = root
        try:
            for step in unquote(pointer[2:]).split("/"):
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise UsageError(f"{problem} names nothing in this file; check its path") from None
        if isinstance(target, LinedMapping):
            target = copy(target)
            target.update({key: item for key, item in value.items() if key != "$ref"})
        value = target
    raise UsageError(f"{problem} leads round in a circle; point it at a value")


def is_row(record: Mapping[str, Any]) -> bool:
    return any(key.startswith(("__expected", "__metadata:")) for key in record)


def from_row(row: Mapping[str, Any], place: str) -> LinedMapping:
    """Turn a sheet's row into a test. Columns that start with `__` are instructions, and the rest variables."""
    test = LinedMapping(line_of(row))
    variables, metadata, assertions = {}, {}, []
    for header, cell in row.items():
        if not header.startswith("__"):
            if header not in ("options", "threshold"):  # settings in a test, but only variables in a row
                test[header] = cell
            if field_of(header) not in _NOT_VARIABLES:
                variables[header] = cell
        elif not cell:
            continue
        elif header.startswith("__expected"):
            assertions.append(assertion_in_cell(str(cell)))
        elif header.startswith("__metadata:"):
            name = header.removeprefix("__metadata:")
            metadata[name.removesuffix("[]")] = _split_list(str(cell)) if name.endswith("[]") else cell
        elif header in _LABELS:
            test[_LABELS[header]] = cell
        else:
            refuse(place, f"column '{header}'")
    test.update({"vars": variables, "assert": assertions, "metadata": metadata or test.get("metadata")})
    return test


def expand(test: Mapping[str, Any], defaults: Mapping[str, Any], place: str) -> Iterator[LinedMapping]:
    """Yield the test with its defaults, once for each combination of the variables that list several texts."""
    options = {**_mapping(defaults, "options", place), **_mapping(test, "options", place)}
    for name, value in options.items():
        if value and name not in _HARMLESS_OPTIONS:
            refuse(place, f"option '{name}'")
    for name in ("threshold", "assertScoringFunction"):
        if test.get(name) or defaults.get(name):
            refuse(place, f"'{name}' on a whole test")
    inherited = [] if typed(options.get("disableDefaultAsserts")) else listed(defaults.get("assert"))
    shared = {
        "assert": inherited + listed(unpacked(test.get("assert"))),
        "metadata": {**_mapping(defaults, "metadata", place), **_mapping(test, "metadata", place)},
    }
    variables = {**_mapping(defaults, "vars", place), **_mapping(test, "vars", place)}
    for values in _combinations(variables, not typed(options.get("disableVarExpansion")), place):
        record = LinedMapping(line_of(test))
        record.update(test, **shared, vars=dict(zip(variables, values, strict=True)))
        yield record


def _combinations(variables: Mapping[str, Any], expands: bool, place: str) -> Iterator[tuple[Any, ...]]:
    choices = []
    for name, value in variables.items():
        several = expands and isinstance(value, list) and value and isinstance(value[0], str)
        choices.append(value if several else [value])
        if any(isinstance(choice, str) and choice.startswith("file://") for choice in choices[-1]):
            raise UsageError(f"{place}: the variable '{name}' is loaded from a file; write its text in the dataset")
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise UsageError(f"{place}: the variables pass the limit of {MAX_COMBINATIONS:,} combinations; split the test")
    return product(*choices)


def _mapping(test: Mapping[str, Any], key: str, place: str) -> Mapping[str, Any]:
    value = unpacked(test.get(key)) or {}
    if not isinstance(value, Mapping):
        raise UsageError(f"{place}: '{key}' is not a mapping; write its keys and values in the dataset")
    return value


def _split_list(text: str) -> list[str]:
    return [item.replace("\\,", ",").strip() for item in re.split(r"(?<!\\),", text)]


def assertion_in_cell(text: str) -> dict[str, Any]:
    """Read `contains: x`, `similar(0.8):x` or a bare answer from an `__expected` column."""
    match = _CELL.fullmatch(text)
    if not match:
        return {"type": "equals", "value": str(text)}
    kind = "llm-rubric" if match[1] == "grade" else match[1]
    threshold = match[2] or ("0.8" if kind.endswith("similar") else None)
    return {"type": kind, "threshold": threshold, "value": (match[3] or "").strip() or None}
