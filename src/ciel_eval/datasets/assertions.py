"""Turns promptfoo's assertions into checks, and refuses by name those that have no counterpart here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import listed, unpacked
from ciel_eval.datasets.yaml_text import as_typed, parse_yaml, typed
from ciel_eval.templates import Template, template_values

_TEXT_CHECKS = {
    "equals": ("exact_match", {"case_sensitive": True}),
    "contains": ("contains", {"case_sensitive": True}),
    "icontains": ("contains", {}),
    "llm-rubric": ("rubric", {}),
    "model-graded-closedqa": ("rubric", {}),
}
_VERBATIM = ("exact_match", "contains", "contains_any", "contains_all", "regex")  # promptfoo forgives no spelling
_LIST_ITEM = re.compile(r'\s*+"((?:\\.|""|[^"\\])*+)"\s*+(?=,|$)|([^,]+)')
_PATTERN_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|\$", re.DOTALL)
_ASCII_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}
_JAVASCRIPT_PARTS = {
    "$": r"\Z",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "[^]": r"[\s\S]",
    **{escape: f"[{members}]" for escape, members in _ASCII_CLASSES.items()},
    **{escape.upper(): f"[^{members}]" for escape, members in _ASCII_CLASSES.items()},
}
_PYTHON_FLAGS = re.compile(r"\(\?[a-zA-Z]+\)")
_JUDGED = ("rubric", "judged_faithfulness", "judged_correctness")
_LIST_CHECKS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_NUNJUCKS = re.compile(r"\{%|\{\{\s*[\w.]+\s*[|(\[]")
_CHANGES_THE_VERDICT = ("transform", "contextTransform", "rubricPrompt")

_MOST_CALLS = 1000
_NAMING = ("name", "pattern", "type")


def read_assertions(written: object, case: Case) -> list[CheckSpec]:
    checks = []
    for assertion in listed(unpacked(written)):
        if isinstance(assertion, Mapping) and "$ref" in assertion:
            refuse(case.place, "'$ref' in this position")
        if not isinstance(assertion, Mapping) or not isinstance(assertion.get("type"), str):
            raise UsageError(f"{case.place}: an assertion has no 'type'; write it as {{type: contains, value: x}}")
        if assertion["type"] == "assert-set" and assertion.get("threshold") is None:
            checks += read_assertions(assertion.get("assert"), case)
        else:
            checks += _Assertion(assertion, case).checks()
    return checks


def refuse(place: str, what: str) -> NoReturn:
    cure = "remove it, or write one of ciel-eval's checks in its place"
    raise UsageError(f"{place}: promptfoo's {one_line(what, 120)} has no counterpart here; {cure}")


def _from_javascript(pattern: str) -> str:
    """Translate a pattern. In JavaScript `\\d`, `\\w` and `\\b` know only ASCII, and `$` ignores no line break."""
    if _PYTHON_FLAGS.match(pattern):  # JavaScript refuses these, so the pattern was written for us
        return pattern

    def translate(part: re.Match[str]) -> str:
        if part[0].startswith("[") and part[0] != "[^]":
            return re.sub(r"\\.", lambda escape: _ASCII_CLASSES.get(escape[0], escape[0]), part[0])
        return _JAVASCRIPT_PARTS.get(part[0], part[0])

    return _PATTERN_PART.sub(translate, pattern)


def _comma_separated(text: str) -> list[str]:
    items = (re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) or bare.strip() for quoted, bare in _LIST_ITEM.findall(text))
    return [item for item in items if item]


class _Assertion:
    def __init__(self, written: Mapping[str, Any], case: Case) -> None:
        self._written = written
        self._case = case
        self._type = written["type"].strip()
        self._kind = self._type.removeprefix("not-")

    def checks(self) -> list[CheckSpec]:
        for option in _CHANGES_THE_VERDICT:
            if self._written.get(option):
                self._refuse(f" with '{option}'")
        if typed(self._written.get("weight")) == 0:
            self._refuse(" with a weight of 0")
        if self._kind.startswith("trajectory:"):
            value, name = typed(self._value()), self._kind.removeprefix("trajectory:")
            try:
                return _trajectory_checks(name, value, negate=self._kind != self._type)
            except ValueError as error:
                self._refuse(str(error))
        check = self._text_check() or self._other_check() or self._refuse()
        if check.name in _JUDGED and (threshold := self._written.get("threshold")) is not None:
            check = replace(check, options={**check.options, "threshold": typed(threshold)})
        if check.name in _VERBATIM:
            check = replace(check, options={**check.options, "verbatim": True})
        return [replace(check, negate=self._kind != self._type)]

    def _text_check(self) -> CheckSpec | None:
        kind = self._kind
        if kind == "regex":
            return CheckSpec("regex", _from_javascript(as_typed(self._value())))
        if kind == "equals" and isinstance(self._written.get("value"), dict | list):
            return CheckSpec("json_schema", options={"value": {"const": typed(self._value())}})
        if kind in _TEXT_CHECKS:
            name, options = _TEXT_CHECKS[kind]
            return CheckSpec(name, as_typed(self._value()), options)
        if kind in _LIST_CHECKS:
            value = self._value()
            texts = _comma_separated(value) if isinstance(value, str) else listed(value)
            case_option = {} if kind.startswith("i") else {"case_sensitive": True}
            return CheckSpec(f"contains_{kind[-3:]}", options={"value": list(map(as_typed, texts)), **case_option})
        if kind == "starts-with":
            return CheckSpec("regex", rf"\A{re.escape(as_typed(self._value()))}")
        if kind in ("factuality", "model-graded-factuality"):
            return CheckSpec("judged_correctness", options={"reference": as_typed(self._value())})
        return None

    def _other_check(self) -> CheckSpec | None:
        threshold = self._written.get("threshold")
        match self._kind:
            case "is-json" if self._written.get("value") is None:
                return CheckSpec("json")
            case "is-json":
                schema = self._value()
                schema = parse_yaml(schema, f"{self._case.place}: is-json") if isinstance(schema, str) else schema
                return CheckSpec("json_schema", options={"value": typed(schema)})
            case "similar":
                reference = typed(self._value(), lossless=True)
                return CheckSpec("similarity", as_typed(threshold or "0.75"), {"reference": reference})
            case "latency" | "cost":
                return CheckSpec(self._kind, as_typed(self._value() if threshold is None else threshold))
            case "word-count":
                value = self._value()
                bounds = value if isinstance(value, Mapping) else {"min": value, "max": value}
                return CheckSpec("length", options={**typed(bounds), "unit": "words"})
            case "context-faithfulness":
                return CheckSpec("judged_faithfulness")
        return None

    def _value(self) -> Any:
        if self._written.get("value") is None:
            raise UsageError(f"{self._case.place}: the assertion '{self._type}' has no 'value'; give it one")
        return self._filled(self._written["value"])

    def _filled(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        if isinstance(value, Mapping):
            return {key: self._filled(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if value.startswith(("file://", "package:")):
            self._refuse(f" with the value '{value}'")
        if "{" not in value:
            return value
        if _NUNJUCKS.search(value):
            self._refuse(" with a Nunjucks filter or block")
        template = Template(value, f"the assertion '{self._type}'")
        return template.render(template_values(self._case), self._case.place) if "{{" in value else value

    def _refuse(self, detail: str = "") -> NoReturn:
        refuse(self._case.place, f"assertion '{self._type}'{detail}")


def _trajectory_checks(name: str, value: Any, *, negate: bool) -> list[CheckSpec]:
    """Map a `trajectory:*` assertion onto the checks of tool calls.

    In promptfoo a tool's name is a glob in any letter case, and a call that failed still counts. A ValueError holds the
    words that complete "the assertion ... has no counterpart".
    """
    checks = _unnegated_trajectory_checks(name, value)
    # Negated, a list of tools means that none is used. The opposite of a range would be either of two checks.
    if negate and len(checks) > 1 and not isinstance(value, list):
        raise ValueError(" with both a least and a most number of calls")
    return [replace(check, negate=check.negate != negate) for check in checks]


def _unnegated_trajectory_checks(name: str, value: Any) -> list[CheckSpec]:
    options = value if isinstance(value, dict) else {}
    match name:
        case "tool-used" if options:
            return _count_checks(_trajectory_tool(value, "min", "max"), options.get("min", 1), options.get("max"))
        case "tool-used" if value:
            return [_tools_check([_trajectory_tool(item)]) for item in (value if isinstance(value, list) else [value])]
        case "step-count" if options.get("type") in ("tool", ["tool"]):
            return _count_checks(
                _trajectory_tool({"name": "*", **options}, "min", "max"), options.get("min", 0), options.get("max")
            )
        case "step-count":
            raise ValueError(" on steps other than 'type: tool'")
        case "tool-sequence":
            steps, mode = options.get("steps") if options else value, options.get("mode", "in_order")
            if isinstance(steps, list) and steps and mode in ("in_order", "exact"):
                return [
                    _tools_check(list(map(_trajectory_tool, steps)), match="exact" if mode == "exact" else "ordered")
                ]
        case "tool-args-match":
            tool = _trajectory_tool(value, "args", "arguments", "mode")
            arguments, mode = options.get("args", options.get("arguments")), options.get("mode", "partial")
            if isinstance(arguments, dict) and mode in ("partial", "exact"):
                return [_tools_check([{"name": tool, "arguments": arguments}], arguments=mode)]
        case "goal-success":
            if isinstance(goal := options.get("goal") if options else value, str):
                return [CheckSpec("rubric", f"The steps and the answer achieve this goal: {goal}")]
        case _ if name != "tool-used":
            raise ValueError("")
    raise ValueError(" with this value")


def _trajectory_tool(written: Any, *other_keys: str) -> str:
    if isinstance(written, dict):
        if unknown := written.keys() - {*_NAMING, *other_keys}:
            raise ValueError(f" with '{min(unknown)}'")
        if written.get("type", "tool") not in ("tool", ["tool"]):
            raise ValueError(" on steps other than 'type: tool'")
        written = written.get("pattern") or written.get("name")
    if not isinstance(written, str) or not written.strip():
        raise ValueError(" with no tool's name")
    return written


def _count_checks(tool: str, least: Any, most: Any) -> list[CheckSpec]:
    """Return checks on how often the tool is called. "At most N" is the negation of N + 1 calls."""
    bounds = [least] if most is None else [least, most]
    if not all(type(bound) is int and 0 <= bound <= _MOST_CALLS for bound in bounds) or bounds == [0]:
        raise ValueError(" with this 'min' and 'max'")
    checks = [_tools_check([tool] * least)] if least else []
    return checks if most is None else [*checks, replace(_tools_check([tool] * (most + 1)), negate=True)]


def _tools_check(calls: Sequence[Any], **options: str) -> CheckSpec:
    return CheckSpec("tools", options={"value": list(calls), **options, "glob": True, "include_failed": True})
