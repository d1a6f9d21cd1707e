import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.grading import (
    case,
    failed,
    grade,
    grades,
    reasons,
    refusal,
    verdicts,
)
from tests.support.loopback import Respond

PERSON = {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer", "minimum": 0}}}
WEATHER = {"name": "tool_called:weather", "arguments": {"city": "Lima"}}


def calling(name, arguments):
    return {"text": "", "tool_calls": [{"name": "clock", "arguments": {}}, {"name": name, "arguments": arguments}]}


# The check, the reference, an answer that passes, one that fails, and part of the reason.
EXAMPLES = [
    ("exact_match", ("Lima", "Cuzco"), " cuzco ", "Quito", "not 'Lima' or 'Cuzco'"),
    ("exact_match:a, b", "c", "A, B", "c", "not 'a, b'"),
    ("accuracy", "POSITIVO", "positivo\n", "POSITIVO.", "not 'POSITIVO'"),
    ("contains", "Lima", "It is LIMA.", "It is Quito.", "does not contain 'Lima'"),
    ({"name": "contains:Lima", "case_sensitive": "true"}, None, "Lima!", "lima!", "'Lima'"),
    ({"contains": 4}, None, "It is 4.", "It is 5.", "'4'"),
    ("contains_any:red, blue", None, "Blue.", "Green.", "'red' or 'blue'"),
    ({"contains_all": ["a, b", "c"]}, None, "a, b, c", "a b c", "does not contain 'a, b'"),
    ("contains_all", ("red", "blue"), "blue, red", "red", "does not contain 'blue'"),
    ("f1_token", "red green", "green, red", "red", "scored 0.667, below 0.8: the answer lacks: green"),
    ("f1_token:0.4", "green blue yellow", "red green", "red pink green", "below 0.4"),
    ("faithfulness", None, "five days", "nine days", "the context lacks: nine"),
    ("answer_relevance", None, "That question is hard", "No", "scored 0.000"),
    (r"regex:^\p{Lu}\d:", None, "É1: x", "é1: x", "nothing in the answer matches"),
    ("number", "#### 1,200", "3 x 400 = $1200.00.", "1200 less 1", "expected 1,200, but the answer's number is 1"),
    ({"name": "number:3.14", "tolerance": "0.01"}, None, "3.15", "3.151", "3.14 ± 0.01"),
    ("number:0", None, "-0", "none", "holds no number"),
    ("one_of:yes,no", None, "No", "not sure", "not 'yes' or 'no'"),
    ("json", None, " [1]\n", "{'a': 1}", "not JSON"),
    ("json", None, "null", "[NaN]", "NaN is not a JSON value"),
    ("json", None, "{}", "```json\n{}\n```", "allow_fence"),
    ({"json": {"allow_fence": True}}, None, "```json\n{}\n```", "Here: ```json\n{}\n```", "not JSON"),
    ({"name": "json_schema", "value": PERSON}, None, '{"age": 3}', '{"age": -3}', "age does not satisfy minimum: 0"),
    ({"json_schema": PERSON}, None, '{"age": 3}', "{}", "'age' is a required property"),
    (f"json_schema:{json.dumps(PERSON)}", None, '{"age": 3}', "age 3", "not JSON"),
    ({"json_schema": {"pattern": "^a"}}, None, '"ab"', '"ba"', "pattern"),
    ({"json_schema": {"format": "date"}}, None, '"2024-02-29"', '"2023-02-29"', "format"),
    ({"json_schema": {"uniqueItems": True}}, None, "[1, true, [1]]", '[{"a": 1}, {"a": 1.0}]', "uniqueItems"),
    ("json_fields", '{"a": {"b": [1]}}', '{"a": {"b": [1.0], "c": 2}}', '{"a": {"b": [true]}}', "a.b[0] should be 1"),
    ("json_fields", '{"a": null}', '{"a": null}', "[]", "a is missing"),
    ("json_fields:a.b", '{"a": {"b": 1}, "c": 2}', '{"a": {"b": 1}}', '{"a": {"b": "1"}}', 'should be 1 and is "1"'),
    ("length:5", None, "Pari\u0301s ", "Lisboa", "is 6, over 5"),
    ({"length": {"min": "2", "unit": "words"}}, None, "two words", "one", "words is 1, under 2"),
    ("tool_called:weather", None, calling("weather", None), calling("news", {}), "calls were to clock, news"),
    (WEATHER, None, calling("weather", {"city": "Lima", "days": 2}), calling("weather", {}), "city is missing"),
    ("cost:0.01", None, {"text": "a", "cost": 0}, {"text": "a", "cost": 0.02}, "USD 0.020, over USD 0.010"),
    ("format:json", None, "{}", "{", "not JSON"),
    ("format:text", None, "Hola", " ", "empty"),
    ("format:POSITIVO", None, "negativo", "muy positivo", "NEUTRO"),
]


@pytest.fixture(scope="module")
def examples():
    """Grade each example's good and bad answer by its check, and then by the negation."""
    cases = [
        case(written, answer, expected, context="Refunds take five days.")
        for check, expected, good, bad, _ in EXAMPLES
        for written in (check, f"not-{check}" if isinstance(check, str) else {**check, "not": True})
        for answer in (good, bad)
    ]
    return grades(cases)


@pytest.mark.parametrize("row", range(len(EXAMPLES)), ids=[str(example[0])[:30] for example in EXAMPLES])
def test_a_check_passes_fails_with_a_reason_and_can_be_negated(examples, row):
    good, bad, negated_good, negated_bad = examples[4 * row : 4 * row + 4]
    assert [one["passed"] for one in (good, bad, negated_good, negated_bad)] == [True, False, False, True]
    assert EXAMPLES[row][-1] in reasons(bad)[0]
    assert reasons(negated_good)[0]


def test_latency_is_held_to_its_limit():
    assert verdicts([case(check, {"text": "a"}) for check in ("latency:600000", "latency:0")]) == [True, False]


def test_context_relevance_decides_when_asked_to():
    cases = [case(f"context_relevance:{bar}", "x", context="question time") for bar in (0.5, 0.6)]
    assert verdicts(cases) == [True, False]


def test_long_numbers_are_compared_to_the_last_digit():
    assert verdicts([case("number", "1" * 9_999 + last, "1" * 10_000) for last in "12"]) == [True, False]


HOSTILE = {
    "nested": "[" * 100_000,
    "nested and closed": "[" * 400 + "]" * 400,
    "digits": "9" * 200_000,
    "power": "9" * 100_000 + "^9.5",
    "exponent": "1e999999999999",
    "groups": "1" + ",000" * 30_000 + "0",
    "fences": "```" * 30_000,
    "objects": json.dumps([{"a": index} for index in range(10_000)]),
    "surrogate": '"\ud800\x00"',
    "infinite": '{"a": -Infinity}',
}
RECURSIVE = {"items": {"$ref": "#"}, "uniqueItems": True, "maximum": 3, "required": ["a"], "not": {"type": "array"}}
READERS = [
    "number:3",
    "contains:9",
    "choice:A",
    "json",
    "f1_token",
    "json_fields",
    "length:9",
    {"json_schema": RECURSIVE},
]


def test_no_answer_crashes_a_check_or_floods_its_reason():
    results = grades([case(READERS, answer, '{"a": 1}') for answer in HOSTILE.values()])
    assert not any(result["error"] for result in results)
    assert max(len(reason) for result in results for reason in reasons(result)) <= 600


@settings(max_examples=5)
@given(st.lists(st.text('{}[]",:a1-.e/ `\n٣²^½π√'), min_size=20, max_size=20))
def test_no_answer_passes_both_a_check_and_its_negation(answers):
    both = [*READERS[:-1], *(f"not-{check}" for check in READERS[:-1])]
    for result in grades([case(both, answer, '{"a": 1}') for answer in answers]):
        assert {check.removeprefix("not-") for check in failed(result)} == {*READERS[:-1]}


def test_json_too_deep_to_read_fails_both_ways():
    assert failed(grade(["json", "not-json"], HOSTILE["nested"])) == ["json", "not-json"]


@pytest.mark.parametrize(("check", "answer"), [("latency:5", "recorded"), ("cost:5", {"text": "from an agent"})])
def test_an_unknown_latency_or_cost_is_an_error(check, answer):
    results = grades([case(check, answer), case(f"not-{check}", answer)])
    assert [(result["error_kind"], result.get("check_raised", False)) for result in results] == [("check", False)] * 2


def test_a_schema_comes_from_a_file_and_may_refer_to_itself(tmp_path):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"person": PERSON}}
    (tmp_path / "s.json").write_text(json.dumps({**schema, "items": {"$ref": "#/definitions/person"}}), "utf-8-sig")
    assert "[1].age" in reasons(grade(f"json_schema:{tmp_path}/s.json", '[{"age": 1}, {"age": "1"}]'))[0]


def test_a_remote_schema_is_refused_and_not_fetched(serve):
    server = serve(lambda call: None)
    check = {"json_schema": {"properties": {"a": {"$ref": f"{server.url}/s.json"}}}}
    assert "$ref" in refusal([case(check, '{"a": 1}')])
    assert server.calls == []


@pytest.fixture
def embedding(serve):
    vectors = {
        "answer": [3, 4],
        "near": [4, 3],
        "far": [-3, -4],
        "zero": [0, 0],
        "nan": [float("nan"), 1],
        "short": [1],
    }
    server = serve(lambda call: Respond({"data": [{"embedding": vectors[text]} for text in call.json["input"]]}))
    return {"embedding_model": "m", "embedding_base_url": f"{server.url}/v1"}


def test_similarity_is_the_cosine_with_the_closest_reference(embedding):
    cases = [
        case("similarity", "answer", ["far", "near"]),
        case({"name": "similarity:0.97", "reference": "near"}, "answer"),
        case("similarity", "answer", "far"),
        case("similarity", " ", "near"),
    ]
    results = grades(cases, **embedding)
    assert [result["scores"]["similarity"] for result in results] == pytest.approx([0.96, 0.96, 0, 0])
    assert [(result["passed"], result["error"]) for result in results] == [(True, None), *[(False, None)] * 3]


def test_a_broken_embedding_is_an_error(embedding):
    cases = [case("not-similarity", answer, "near") for answer in ("zero", "nan", "short")]
    assert verdicts(cases, **embedding) == ["error"] * 3
