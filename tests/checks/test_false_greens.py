"""Checks that could hang, raise or pass without having looked."""

import json
from contextlib import closing
from threading import Event

import jsonschema
import pytest

from ciel_eval.core.errors import CallFailed, CheckRaised, UsageError
from ciel_eval.core.provider import Reply, ToolCall
from tests.support.grading import ScriptedJudge, case, grade, grader

SLOW, NEAR_MISS = "^(a|aa)+$", "a" * 200 + "!"
SOURCE = """
import json, os
def parses(answer): return bool(json.loads(answer))
def crashes(answer): os._exit(1)
def forgets(answer): pass
def no_refund(answer, tool_calls): return not tool_calls
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path


@pytest.mark.parametrize(
    "check", ["python:mine.py:parses", "python:mine.py:crashes", "python:mine.py:forgets", "faithfulness"]
)
def test_a_check_that_fails_on_the_reply_says_so(folder, check):
    with pytest.raises(CheckRaised):
        grade(check, "not JSON", folder=folder, retrieves=True)


def test_a_slow_extract_pattern_is_the_replys_doing():
    with pytest.raises(CheckRaised):
        grade("contains:a", NEAR_MISS, extract=SLOW)


@pytest.mark.parametrize(
    ("check", "reply"),
    [
        ("rubric:Polite", CallFailed("down", "outage")),
        ("rubric:Polite", KeyError()),
        ("rubric:Polite", "?"),
        ("cost:1", ""),
    ],
)
def test_a_judges_failure_or_an_unknown_figure_is_not(check, reply):
    with pytest.raises(CallFailed) as caught:
        grade(check, "Hello", judge=ScriptedJudge(reply))
    assert not isinstance(caught.value, CheckRaised)


def test_checks_that_read_tool_calls_are_known(folder):
    checks = ["not-tool_called:refund", "python:mine.py:no_refund", "python:mine.py:parses", "json"]
    with closing(grader(checks, [case()], folder=folder)) as made:
        made.start()
        assert made.tool_checks(case()) == tuple(checks[:2])


@pytest.mark.parametrize("arguments", [None, '{"amount": 9'])
def test_arguments_that_cannot_be_read_pass_no_negation(arguments):
    check = {"name": "not-tool_called:refund", "arguments": {"amount": 900}}
    assert not grade(check, Reply(tool_calls=(ToolCall("refund", arguments),))).passed


@pytest.mark.parametrize("name", ["", "refund,cancel", "cancel_*"])
def test_a_tool_name_that_nothing_could_have_is_refused(name):
    with pytest.raises(UsageError, match="one tool"):
        grader([f"not-tool_called:{name}"], [case()])


@pytest.mark.parametrize(
    ("check", "warns"),
    [
        *[(idle, True) for idle in ("regex:.*", "regex:yes|no|", r"regex:\d*", "f1_token:0", {"length": {"min": 0}})],
        ('json_schema:{"name": "person", "schema": {"type": "object"}}', True),
        *[(sound, False) for sound in (r"regex:^\d*$", "regex:(?!x)", "f1_token:60%", "length:0", "rubric:Polite")],
    ],
)
def test_a_check_that_demands_nothing_gets_a_warning(check, warns):
    assert any("demands nothing" in warning for warning in grader([check], [case("a")]).warnings) == warns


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
        with pytest.raises(UsageError, match="repeats too much"):
            grader(checks, [case()], extract=extract)


def test_ordinary_counts_are_not():
    uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    grader([f"regex:({uuid},){{100}}", "regex:(?s)^.{5000,1000000}$", r"regex:(\w+\s){500}"], [case()])


def test_a_slow_pattern_on_keys_ends():
    schema = {"patternProperties": {SLOW: {}}, "additionalProperties": False, "unevaluatedProperties": False}
    with pytest.raises(CheckRaised, match="simplify it"):
        grade({"json_schema": schema}, json.dumps({NEAR_MISS: 1}))


def test_slow_patterns_on_every_thread_do_not_keep_a_run_from_stopping(workspace, model):
    asked = Event()
    server = model(lambda _call: asked.set() or NEAR_MISS)
    workspace.write("cases.yaml", "".join(f"- query: q{number}\n" for number in range(100)))
    with workspace.start("run", "--dataset", "cases.yaml", "--check", f"regex:{SLOW}", *server.flags) as process:
        assert asked.wait(30)
        process.terminate()
        assert "interrupted" in "".join(process.communicate(timeout=30))


def test_a_schema_that_takes_exponential_time_ends():
    branch = {"items": {"$ref": "#"}, "type": "array"}
    with pytest.raises(CheckRaised, match="simplify it"):
        grade({"json_schema": {"anyOf": [branch, branch]}}, "[" * 40 + "1" + "]" * 40)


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
    for value in ({}, [], {"x": 1}, {"x": "1"}, {"xa": 1}, {"xa": 2}, {"xa": ""}, {"b": 1}, {"b": {"x": ""}, "x": 1}):
        assert grade({"name": "json_schema", "value": schema}, json.dumps(value)).passed == oracle.is_valid(value)
