from dataclasses import asdict

import pytest

from ciel_eval import load_dataset
from tests.support.dataset_files import load, load_with_warnings, pairs, refusal, results, run, write
from tests.support.grading import failed

PLAIN = {"verbatim": True}
EXACT = {"case_sensitive": True, **PLAIN}


def check(name, argument=None, options=None, *, negate=False):
    """Return a check as a results file holds it."""
    return {"name": name, "argument": argument, "options": options or {}, "negate": negate}


def checks_of(case):
    return list(map(asdict, case.checks))


@pytest.mark.parametrize(
    "document",
    [
        [{"input": "q", "expected_output": "e", "actual_output": "r", "context": None, "retrieval_context": ["c"]}],
        [{"user_input": "q", "reference": "e", "response": "r", "retrieved_contexts": ["c"]}],
        [{"question": "q", "ground_truth": "e", "answer": "r", "contexts": ["c"]}],
        [{"Question": "q", "Expected Output": "e", "actualOutput": "r", "CONTEXT": [{"text": "c"}]}],
        [{"item": {"input": "q", "target": "e", "output": "r", "context": "c"}}],
        {"version": 2, "data": [{"input": "q", "ideal": "e", "output": "r", "context": "c"}]},
    ],
    ids=["deepeval", "ragas", "ragas 0.1", "any letter case", "wrapped records", "under one key"],
)
def test_usual_field_names_need_no_mapping(tmp_path, document):
    [one] = results(tmp_path, "a.json", document, provider="recorded")
    assert [one[key] for key in ("query", "expected", "response", "context", "metadata")] == ["q", "e", "r", ["c"], {}]


def test_big_bench_choices(tmp_path):
    task = {"name": "t", "keywords": ["k"], "examples": [{"input": "q", "target_scores": {"yes": 1, "no": 0}}]}
    [case] = load(tmp_path, "task.json", task)
    assert (case.expected, case.metadata) == ("yes", {"choices": ["no", "yes"]})


def test_a_golden_set_is_held_to_its_reference_and_its_own_format(tmp_path):
    first = {"id": 1, "input": "a", "expected_output": 4, "categoria": "suma", "dificultad": "facil"}
    cases = load(
        tmp_path, "a.json", [{**first, "formato_esperado": "text"}, {"input": "b", "formato_esperado": "json"}]
    )
    assert (cases[0].id, cases[0].expected, cases[0].tags) == ("1", "4", ("suma", "facil"))
    assert [list(map(str, case.checks)) for case in cases] == [["accuracy", "format:text"], ["format:json"]]


@pytest.mark.parametrize(
    ("assertion", "meant"),
    [
        ("{type: equals, value: '{{ n }}'}", check("exact_match", "3.10", EXACT)),
        ("{type: equals, value: {a: 1}}", check("json_schema", options={"value": {"const": {"a": 1}}})),
        ("{type: not-icontains, value: 007}", check("contains", "007", PLAIN, negate=True)),
        ("{type: contains-all, value: [a, 1]}", check("contains_all", options={"value": ["a", "1"], **EXACT})),
        ("{type: icontains-any, value: 'a, b'}", check("contains_any", options={"value": ["a", "b"], **PLAIN})),
        ("{type: regex, value: 'a{2}'}", check("regex", "a{2}", PLAIN)),
        ("{type: starts-with, value: a.}", check("regex", r"\Aa\.", PLAIN)),
        ("{type: is-json}", check("json")),
        ("{type: is-json, value: {minItems: 1}}", check("json_schema", options={"value": {"minItems": 1}})),
        ("{type: similar, value: x, threshold: 0.9}", check("similarity", "0.9", {"reference": "x"})),
        ("{type: latency, threshold: 500}", check("latency", "500")),
        ("{type: cost, threshold: 0.001}", check("cost", "0.001")),
        ("{type: word-count, value: {max: 5}}", check("length", options={"max": 5, "unit": "words"})),
        ("{type: llm-rubric, value: 'Answers {{question}}'}", check("rubric", "Answers q")),
        ("{type: llm-rubric, value: x, threshold: 0.7}", check("rubric", "x", {"threshold": 0.7})),
        ("{type: factuality, value: x}", check("judged_correctness", options={"reference": "x"})),
        ("{type: assert-set, assert: [{type: context-faithfulness}]}", check("judged_faithfulness")),
    ],
)
def test_promptfoo_assertions_become_checks(tmp_path, assertion, meant):
    [case] = load(tmp_path, "a.yaml", f"tests:\n- vars: {{question: q, n: 3.10}}\n  assert: [{assertion}]")
    assert (case.query, checks_of(case)) == ("q", [meant])


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("assert: [{type: javascript, value: 'true'}]", "assertion 'javascript' has no counterpart"),
        ("assert: [{type: python, value: 'file://a.py'}]", "assertion 'python' has no counterpart"),
        ("assert: [{type: equals, value: 'file://a.txt'}]", "with the value 'file://a.txt'"),
        ("assert: [{type: equals, value: x, transform: y}]", "with 'transform'"),
        ("assert: [{type: equals, value: x, weight: 0}]", "weight of 0"),
        ("assert: [{type: equals, value: '{{ a | upper }}'}]", "Nunjucks"),
        ("assert: [{type: equals, value: '{{ gone }}'}]", "has no 'gone'"),
        ("assert: [{type: 'trajectory:step-count', value: {max: 3}}]", "other than 'type: tool'"),
        ("assert: [{type: 'trajectory:tool-args-match', value: {name: a, args: {}, ignore: [b]}}]", "with 'ignore'"),
        ("assert: [{type: 'not-trajectory:tool-used', value: {name: a, max: 2}}]", "both a least and a most"),
        ("assert: [{type: equals}]", "has no 'value'"),
        ("assert: [{type: assert-set, threshold: 0.5}]", "'assert-set'"),
        ("assert: [], threshold: 0.5", "'threshold' on a whole test"),
        ("assert: [], options: {transform: x}", "option 'transform'"),
        ("assert: [], vars: {a: 'file://a.txt'}", "loaded from a file"),
        ("assert: [], vars: {a: &l [1, 2, 3, 4, 5, 6], b: *l, c: *l, d: *l}", "limit of 1,000 combinations"),
    ],
)
def test_what_has_no_counterpart_is_named(tmp_path, test, message):
    refused = refusal(tmp_path, "a.yaml", f"- {{query: q, {test}}}")
    assert refused.startswith("a.yaml:1: ")
    assert message in refused


def test_a_promptfoo_sheet(tmp_path):
    sheet = (
        "input,threshold,__expected1,__expected2,__description,__metadata:tags[]\n"
        'ants,5,not-contains: bees,grade:Is it about {{input}}?,first,"a,b\\,c"\n'
        "bees,6,Note: plain,,,\n"
    )
    ants, bees = load(tmp_path, "a.csv", sheet)
    assert checks_of(ants) == [check("contains", "bees", EXACT, negate=True), check("rubric", "Is it about ants?")]
    assert (ants.vars, ants.tags, ants.metadata["description"]) == (
        {"input": "ants", "threshold": 5},
        ("a", "b,c"),
        "first",
    )
    assert checks_of(bees) == [check("exact_match", "Note: plain", EXACT)]


@pytest.mark.parametrize("cell", ["javascript: true", "fn:x", "file://a.js", "levenshtein(2):x", "contains-json"])
def test_a_cell_with_no_counterpart_is_never_taken_for_an_answer(tmp_path, cell):
    assert "has no counterpart" in refusal(tmp_path, "a.csv", f"input,__expected\nq,{cell}")


def test_a_promptfoo_configuration_with_defaults_lists_and_a_linked_sheet(tmp_path):
    write(tmp_path, "more.csv", "input,city\nItaly,Rome")
    text = """
defaultTest: {assert: [{type: icontains, value: '{{city}}'}]}
tests: [file://more.csv, {vars: {input: [France, la France], city: Paris}}]
"""
    found = [(case.query, case.checks[0].argument) for case in load(tmp_path, "a.yaml", text)]
    assert found == [("Italy", "Rome"), ("France", "Paris"), ("la France", "Paris")]


def test_promptfoo_links_need_no_scheme_and_refs_are_followed(tmp_path):
    write(tmp_path, "more.csv", "input\nItaly")
    text = """
assertionTemplates: {polite: {type: not-icontains, value: idiot}, both: [{$ref: '#/assertionTemplates/polite'}]}
shared: {a/b: {input: France}, schema: {type: array}}
defaultTest: {assert: [{$ref: '#/assertionTemplates/polite'}]}
tests:
- more.csv
- vars: {$ref: '#/shared/a~1b'}
  assert: [{$ref: '#/assertionTemplates/polite', value: fool}, {type: is-json, value: {$ref: '#/shared/schema'}}]
- {vars: {input: Peru}, assert: {$ref: '#/assertionTemplates/both'}}
"""
    cases = load(tmp_path, "a.yaml", text)
    assert {case.query: [check.argument or check.options["value"] for check in case.checks] for case in cases} == {
        "Italy": ["idiot"],
        "France": ["idiot", "fool", {"type": "array"}],
        "Peru": ["idiot", "idiot"],
    }
    assert pairs(load(tmp_path, "a.yaml", "tests: more.csv")) == [("Italy", None)]


@pytest.mark.parametrize(
    ("pointer", "problem"),
    [("other.yaml#/a", "another file"), ("#/gone", "names nothing"), ("#/tests/0/assert/0", "circle")],
)
def test_a_ref_that_cannot_be_followed_is_named(tmp_path, pointer, problem):
    refused = refusal(tmp_path, "a.yaml", f"tests:\n- query: q\n  assert: [{{$ref: '{pointer}'}}]")
    assert refused.startswith(f"a.yaml:3: the $ref '{pointer}'")
    assert problem in refused


def test_a_link_to_itself_does_not_loop(tmp_path):
    assert "case 1 is not a mapping" in refusal(tmp_path, "a.yaml", "tests: file://a.yaml")


@pytest.mark.real
def test_every_public_dataset_loads_with_at_most_a_column_or_a_prompt(public_data, tmp_path):
    sizes = {
        "deepeval_goldens.json": 15,
        "gsm8k_test.jsonl": 1319,
        "inspect_biology_qa.jsonl": 20,
        "mgsm_es.tsv": 250,
        "openai_evals_pattern_identification.jsonl": 250,
        "promptfoo_multi_expected.csv": 3,
    }
    assert {file.name for file in (public_data / "datasets").iterdir()} == {*sizes, "SOURCES.md"}
    for name, size in sizes.items():
        prompt = "Explain {{ topic }}" if name.startswith("promptfoo") else None
        columns = {"query": "1", "expected": "2"} if name.startswith("mgsm") else {}
        content = (public_data / "datasets" / name).read_bytes()
        stored = run(tmp_path, name, content, str, prompt=prompt, column=columns, checks=None, judge_provider="mock")
        assert len({one["id"] for one in stored["results"]}) == size
        assert all(one["response"] and "unchecked" not in failed(one) for one in stored["results"])
        assert not [warning for warning in stored["warnings"] if name in warning]
    assert pairs(load_dataset(public_data / "ciel/dataset-upstream.yaml"))[2][1] == "42"


def test_big_benchs_task_prefix_is_sent_before_each_example(tmp_path):
    task = {"task_prefix": "Answer yes or no.\n\n", "examples": [{"input": "q", "target": "yes"}]}
    [case] = load(tmp_path, "task.json", task)
    assert (case.turns, case.query) == (({"role": "system", "content": "Answer yes or no."},), "q")


def test_choices_that_no_prompt_sends_get_a_warning(tmp_path):
    records = [{"input": "q", "choices": ["Rome", "Paris"], "target": "B"}]
    _, [warning] = load_with_warnings(tmp_path, "a.json", records)
    assert "{{ choices }}" in warning
    assert not run(tmp_path, "a.json", records, prompt="{input} {{ choices }}", checks=None)["warnings"]


def test_a_list_for_each_field_gives_one_case_an_item(tmp_path):
    columns = {"question": ["a", "b"], "answer": ["r", "s"], "contexts": [["c"], ["d"]], "ground_truth": ["x", "y"]}
    stored = results(tmp_path, "a.json", columns, provider="recorded")
    read = [(one["query"], one["response"], one["context"], one["expected"]) for one in stored]
    assert read == [("a", "r", ["c"], "x"), ("b", "s", ["d"], "y")]
    assert "(question 2, answer 1)" in refusal(tmp_path, "a.json", {"question": ["a", "b"], "answer": ["x"]})


def test_a_row_with_no_query_is_described_by_its_own_columns(tmp_path):
    assert "(its keys: topic, __expected)" in refusal(tmp_path, "a.csv", "topic,__expected\nwhales,big\n")
