"""Checks that could hang, raise or pass without having looked."""

import json
from threading import Event

import jsonschema
import pytest

from tests.support.grading import (
    case,
    failed,
    grade,
    grades,
    misgraded,
    refusal,
    run,
    says,
    user,
    verdicts,
)

SLOW, NEAR_MISS = "^(a|aa)+$", "a" * 200 + "!"


def test_a_slow_pattern_or_schema_ends_as_an_error_that_counts_against_the_answer():
    on_keys = {"patternProperties": {SLOW: {}}, "additionalProperties": False, "unevaluatedProperties": False}
    branch = {"items": {"$ref": "#"}, "type": "array"}
    cases = [
        case(f"not-regex:{SLOW}", NEAR_MISS),
        case({"json_schema": on_keys}, json.dumps({NEAR_MISS: 1})),
        case({"json_schema": {"anyOf": [branch, branch]}}, "[" * 40 + "1" + "]" * 40),
    ]
    for result in [*grades(cases), grade("contains:a", NEAR_MISS, extract=SLOW)]:
        assert (result["passed"], result["check_raised"], "simplify it" in result["error"]) == (False, True, True)


def test_arguments_that_cannot_be_read_pass_no_negation():
    check = {"name": "not-tool_called:refund", "arguments": {"amount": 900}}
    cases = [case(check, tool_calls=[{"name": "refund", "arguments": given}]) for given in (None, '{"amount": 9')]
    assert verdicts(cases) == [False, False]


@pytest.mark.parametrize("name", ["", "refund,cancel", "cancel_*"])
def test_a_tool_name_that_nothing_could_have_is_refused(name):
    assert "one tool" in refusal([case(f"not-tool_called:{name}")])


@pytest.mark.parametrize(
    ("check", "warns"),
    [
        *[(idle, True) for idle in ("regex:.*", "regex:yes|no|", r"regex:\d*", "f1_token:0", {"length": {"min": 0}})],
        ('json_schema:{"name": "person", "schema": {"type": "object"}}', True),
        *[(sound, False) for sound in (r"regex:^\d*$", "regex:(?!x)", "f1_token:60%", "length:0")],
    ],
)
def test_a_check_that_demands_nothing_gets_a_warning(check, warns):
    assert any("demands nothing" in warning for warning in run([case(check, "a", "a")])["warnings"]) == warns


@pytest.mark.parametrize(
    "pattern",
    [
        "((a{1000}){1000}){1000}",
        "(?:(?:[(]{900,}){900,901}?){900}",
        "(?x)((a{1 000}) # (\n {1 000}) {1000}",
        "((a{1000})(?#x){1000})(?#y){1000}",
        "a{4000000000}",
        "(" * 40 + "a" + ")+" * 40,
    ],
)
def test_a_pattern_too_large_to_compile_is_refused_wherever_it_stands(pattern):
    uses = [
        ([f"regex:{pattern}"], None),
        (["json"], pattern),
        ([{"name": "json", "extract": pattern}], None),
    ]
    for schema in ({"pattern": pattern}, {"patternProperties": {pattern: {}}}):
        uses.append(([{"name": "json_schema", "value": {"$ref": "#/parts/a", "parts": {"a": schema}}}], None))
    for checks, extract in uses:
        assert "repeats too much" in refusal([case(checks)], extract=extract)


def test_ordinary_counts_are_not():
    uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    checks = [f"regex:({uuid},){{100}}", "regex:(?s)^.{5000,1000000}$", r"regex:(\w+\s){500}"]
    assert failed(grade(checks, "a " * 2500)) == checks[:1]


def test_slow_patterns_on_every_thread_do_not_keep_a_run_from_stopping(workspace, model):
    asked = Event()
    server = model(lambda _call: asked.set() or NEAR_MISS)
    workspace.write("cases.yaml", "".join(f"- query: q{number}\n" for number in range(100)))
    with workspace.start("run", "--dataset", "cases.yaml", "--check", f"regex:{SLOW}", *server.flags) as process:
        assert asked.wait(30)
        process.terminate()
        assert "interrupted" in "".join(process.communicate(timeout=30))


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {"^x": {"type": "integer"}, "a$": {"minimum": 2}}, "additionalProperties": False},
        {"allOf": [{"patternProperties": {"^x": {"type": "integer"}}}], "unevaluatedProperties": {"type": "object"}},
        {"patternProperties": {"^x": {"type": "integer"}}, "properties": {"xa": {"$ref": "#/patternProperties/^x"}}},
        {"patternProperties": {"^x": {"type": "integer"}, "b": {"$ref": "#"}}, "maxProperties": 1},
        {"$schema": "http://json-schema.org/draft-04/schema#", "patternProperties": {"": {"type": "integer"}}},
    ],
)
def test_patterns_on_keys_give_the_librarys_verdicts(schema):
    oracle = jsonschema.validators.validator_for(schema)(schema)
    values = ({}, [], {"x": 1}, {"x": "1"}, {"xa": 1}, {"xa": 2}, {"xa": ""}, {"b": 1}, {"b": {"x": ""}, "x": 1})
    check = {"name": "json_schema", "value": schema}
    assert misgraded([(case(check, json.dumps(value)), oracle.is_valid(value)) for value in values]) == []


GUARDED = [
    ({"expected": "Lima"}, ["not-contains:sorry"], True),
    ({"expected": "Lima"}, ["one_of:Lima,Quito", "format:text"], True),
    ({"expected": "Lima", "checks": ["length:9", "not-json"]}, [], True),
    ({"dialogue": [{"say": "Hi", "expected": "Lima", "checks": ["length:9"]}]}, [], True),
    ({"dialogue": [{"say": "Hi", "expected": "Quito"}]}, ["length:9"], False),
    ({"expected": "Quito", "checks": ["contains"]}, ["not-contains:sorry"], False),
    ({"expected": "Lima"}, ["not-contains:sorry", "regex:^Q"], False),
    ({"expected": "Lima"}, ["not-contains"], False),
    ({}, ["not-contains:sorry"], False),
]


@pytest.mark.parametrize(("fields", "checks", "is_unread"), GUARDED)
def test_a_run_is_not_green_while_only_guards_stand_in_for_a_reference(tmp_path, fields, checks, is_unread):
    cases = [{"transcript": [user("Hi"), says("Quito")], **fields}]
    run(cases, checks=checks, out=tmp_path / "main.json")
    stored = run(cases, checks=checks, baseline=tmp_path / "main.json")
    assert (stored["verdict"], stored["results"][0]["passed"]) == ("pass", True)
    concerns = {concern["rule"]: concern["cases"] for concern in stored["decision"]["concerns"]}
    assert concerns.get("reference_unread") == (["0"] if is_unread else None)


@pytest.mark.parametrize(
    ("edited", "is_reported"),
    [("evals/helpers.py", True), ("rules/__init__.py", True), ("rules/limits.py", True), ("unrelated.py", False)],
)
def test_an_edit_to_a_module_that_a_python_check_imports_is_a_changed_check(workspace, edited, is_reported):
    files = {
        "evals/checks.py": "def is_short(answer):\n    from helpers import fits\n    return fits(answer)",
        "evals/helpers.py": "import json, rules\ndef fits(answer): return len(answer) < rules.LIMIT",
        "rules/__init__.py": "from .limits import LIMIT",
        "rules/limits.py": "LIMIT = 9",
        "unrelated.py": "",
    }
    for name, source in files.items():
        workspace.write(name, source)
    workspace.write("a.yaml", "- query: Hi")
    flags = ["--dataset", "a.yaml", "--check", "python:evals/checks.py:is_short", "--mock-response", "Hello"]
    workspace.run("run", *flags, "--out", "main.json", expect=0)
    workspace.write(edited, f"{files[edited]}\nLIMIT = 900")
    workspace.run("regression", *flags, "--baseline", "main.json", "--out", "results.json")
    concerns = [concern["rule"] for concern in workspace.json()["decision"]["concerns"]]
    assert ("loosened" in concerns) == is_reported
