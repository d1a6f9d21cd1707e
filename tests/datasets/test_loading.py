import json

import jsonschema
import pytest
import yaml

from ciel_eval import UsageError, load_dataset
from tests.support.dataset_files import load, load_with_warnings, pairs, refusal, results, write
from tests.support.grading import run_file

FULL = """\
defaults: &defaults {context: [One., Two.], critical: yes}
cases:
  - <<: *defaults
    id: 007
    query: Which version?
    expected: [3.10, no]
    gold: 14:00
    tags: [a, b]
    vars: {version: 3.10, n: 2}
    metadata: {difficulty: 1, when: 2024-01-02, score: .nan, tags: [b, c], 5: true}
    notes: kept
    checks:
      - not-regex:^x
      - {number: {tolerance: 0.50}}
      - contains_any: [007, 1.50]
"""


def test_every_field_of_a_native_case(tmp_path):
    [case] = load(tmp_path, "a.yaml", FULL)
    assert (case.id, case.query, case.expected, case.gold) == ("007", "Which version?", ["3.10", "no"], "14:00")
    assert (case.context, case.tags, case.critical) == (["One.", "Two."], ("a", "b", "c"), True)
    assert case.vars == {"version": "3.10", "n": 2}
    metadata = {"notes": "kept", "difficulty": 1, "when": "2024-01-02", "score": ".nan", "tags": ["b", "c"], "5": True}
    assert case.metadata == metadata
    checks = ["not-regex:^x", "number (tolerance=0.5)", "contains_any (value=['007', '1.50'])"]
    assert list(map(str, case.checks)) == checks


def test_the_schema_takes_a_native_file_and_rejects_a_wrong_one(workspace):
    schema = json.loads(workspace.run("schema", "dataset", expect=0).stdout)
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    assert validator.is_valid(yaml.safe_load(FULL))
    assert not validator.is_valid({"cases": [{"expected": "no query"}]})
    assert not validator.is_valid([{"query": "q", "critical": "very"}])


def test_json_scalars_keep_their_digits_and_metadata_stays_strict_json(tmp_path):
    text = r'{"query": "\ud800 \ud83d\ude00 \\ud800", "expected": 3.10, "gold": true, '
    text += '"metadata": {"a": NaN, "b": 1e999, "c": 0.5}}'
    [case] = load(tmp_path, "a.jsonl", text)
    assert (case.query, case.expected, case.gold) == ("\ufffd 😀 \\ud800", "3.10", "true")
    assert json.dumps(case.metadata, allow_nan=False) == '{"a": "NaN", "b": "1e999", "c": 0.5}'


def test_a_structured_reference_is_one_answer_in_json(tmp_path):
    [case] = load(tmp_path, "a.yaml", "- query: q\n  expected: {name: Ana, price: 3.10, zip: 007, ok: true}")
    assert case.expected == '{"name": "Ana", "price": 3.10, "zip": "007", "ok": true}'


def test_metadata_that_is_not_a_mapping_is_kept(tmp_path):
    cases = load(tmp_path, "a.yaml", "- {query: a, metadata: a note}\n- {query: b, metadata: []}")
    assert [case.metadata for case in cases] == [{"metadata": "a note"}, {}]


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.yaml", "shared: &s {tags: a}\ncases:\n- <<: *s\n  query: a\n\n- query: b", [3, 6]),
        ("a.json", '{"cases": [\n{"query": "{[\\"", "metadata": {\n}},\n\n {\n"query": "b"}]}', [2, 5]),
        ("a.jsonl", '\n{"query": "a\u2028"}\r\n\n{"query": "b"}\n', [2, 4]),
        ("a.json", '{"query": "a"}\n{"query": "b"}', [1, 2]),
        ("a.csv", 'Title\n\nquery,expected\n"a\nb",1\nc,2', [4, 6]),
    ],
)
def test_every_case_knows_its_line(tmp_path, name, text, lines):
    assert [one["location"]["line"] for one in results(tmp_path, name, text)] == lines


@pytest.mark.parametrize(
    ("key", "likely"),
    [
        *[("expect", "expected"), ("excepted", "expected"), ("Expceted", "expected"), ("querry", "query")],
        *[("qeury", "query"), ("contex", "context"), ("glod", "gold"), ("check", "checks"), ("tgas", "tags")],
        *[("critcal", "critical"), ("metdata", "metadata"), ("expected_ouput", "expected_output"), ("var", "vars")],
        *[("anwser", "answer"), ("asserts", "assert"), ("xpected", "expected")],
    ],
)
def test_a_misspelt_key_is_refused_with_the_likely_one_and_a_way_to_keep_it(tmp_path, key, likely):
    text = f"- query: q\n  {key}: x"
    message = refusal(tmp_path, "a.yaml", text)
    assert message.startswith(f"a.yaml:2: unknown key '{key}'; did you mean '{likely}'?")
    assert f"--column 'metadata.{key}={key}'" in message
    assert load(tmp_path, "a.yaml", text, columns={f"metadata.{key}": key})[0].metadata == {key: "x"}


def test_ordinary_names_are_metadata(tmp_path):
    names = (
        "category notes text content contents tag comments difficulty name label source task goal good contact "
        "critique chunks checked question_id expected_tools context2 rejected unexpected exported queue asset idea "
        "language history turns title topic score model years cars criteria 問題"
    )
    record = dict.fromkeys(names.split(), "x")
    assert load(tmp_path, "a.json", [{"query": "q", **record}])[0].metadata == record


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "", "a.yaml: the dataset has no cases"),
        ("a.yaml", "cases:", "a.yaml: the dataset has no cases"),
        ("a.json", "{}", "a.json: the dataset has no cases"),
        ("a.csv", "query,expected\n", "a.csv: the dataset has no cases"),
        ("a.csv", "```csv\nquery\nq\n```", "code fence"),
        ("a.yaml", "- id:\u00a0a\n  query: q", "no-break space"),
        ("a.yaml", "just words", "this is not a dataset"),
        ("a.yaml", "casse:\n- query: q", "a.yaml:1: unknown key 'casse'; did you mean 'cases'?"),
        ("a.yaml", "cases:\n  query: q", "'cases' is not a list"),
        ("a.yaml", "cases: [{query: a}]\ncases: [{query: b}]", "a.yaml:2: 'cases' is written twice"),
        ("a.yaml", "train: [{query: a}]\ndev: [{query: b}]", "several keys hold records (train, dev)"),
        ("a.yaml", "- query: q\n- words", "case 2 is not a mapping"),
        ("a.yaml", "- expected: x", "a.yaml:1: the case has no query"),
        ("a.yaml", "- query:\n  expected: x", "a.yaml:1: the case's 'query' is empty"),
        ("a.yaml", "- query: {a: b}", "the query is neither text nor a list of messages"),
        ("a.yaml", "- {query: q, critical: maybe}", "'critical' must be true or false"),
        ("a.yaml", "- {query: q, vars: x}", "'vars' is not a mapping"),
        ("a.yaml", "- {query: q, id: [1]}", "'id' is not text"),
        ("a.jsonl", '{"query": "a"}\n{"query": "b",}', "a.jsonl:2: not valid JSON"),
        pytest.param("a.json", "[" * 200_000, "limit of 100 levels", id="deep"),
        ("a.csv", "query\nPerú".encode("cp1252"), "--encoding cp1252"),
        ("a.csv", "query\nq".encode("utf-16-le"), "--encoding utf-16"),
        ("a.xls", b"", "save it as .xlsx"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, name, text, message):
    assert message in refusal(tmp_path, name, text)


def test_a_key_written_twice_keeps_its_last_value_with_a_warning(tmp_path):
    cases, [warning] = load_with_warnings(tmp_path, "a.yaml", "- query: a\n  expected: 1\n  query: b")
    assert pairs(cases) == [("b", "1")]
    assert "a.yaml:3: 'query'" in warning


def test_duplicate_ids_name_both_places_across_files(tmp_path):
    write(tmp_path, "a.yaml", "- {id: 1, query: a}")
    write(tmp_path, "b.csv", "id,query\n1,b")
    with pytest.raises(UsageError, match=r"b\.csv:2: duplicate id '1', first used at .*a\.yaml:1"):
        load_dataset(tmp_path / "*.*")


def test_rows_without_a_query_are_identified_by_their_variables(tmp_path):
    [whales] = results(tmp_path, "a.csv", "topic,expected\nwhales,x", prompt="{{ topic }}")
    both = results(tmp_path, "a.csv", "topic,expected\nants,x\nwhales,edited", prompt="{{ topic }}")
    assert whales["vars"] == {"topic": "whales"}
    assert both[1]["id"] == whales["id"] != both[0]["id"]
    assert "pass a --prompt" in refusal(tmp_path, "a.csv", "topic,expected\nwhales,x")


def test_globs_are_sorted_and_read_each_file_once(workspace):
    workspace.write("evals/b[1].yaml", "- query: b")
    workspace.write("evals/a.jsonl", '{"query": "a"}')
    workspace.run("run", "--dataset", "evals/**/*.*", "--dataset", "evals/b[1].yaml", "--check", "length:9", expect=0)
    assert [one["location"]["file"] for one in workspace.json()["results"]] == ["evals/a.jsonl", "evals/b[1].yaml"]
    for pattern, message in [("*.csv", "no dataset matches"), ("c.yaml", "does not exist"), ("", "is a folder")]:
        with pytest.raises(UsageError, match=message):
            load_dataset(f"{workspace.path}/{pattern}")


def test_a_column_can_be_a_path_into_nested_records(tmp_path):
    records = [{"q": "a", "output": "other", "systems": {"v1.5": {"output": "x"}}}]
    column = {"input": "Q", "response": "systems.v1.5.output"}
    [one] = results(tmp_path, "a.json", records, column=column, provider="recorded")
    assert (one["query"], one["response"], one["metadata"]) == ("a", "x", {"output": "other"})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"expected": "lable"}, "--column expected=lable names no column; did you mean 'label'?"),
        ({"expcted": "label"}, "'expcted' is not a field; did you mean 'expected'?"),
        ({"query": "0"}, "counted from 1"),
        ({"query": "3"}, "use 1 to 2"),
    ],
)
def test_a_wrong_column_is_refused(tmp_path, columns, message):
    assert message in refusal(tmp_path, "a.csv", "query,label\na,b", columns=columns)


def say(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    ("record", "turns", "query", "expected"),
    [
        ({"input": [say("user", "a"), say("assistant", "b"), say("user", "c")]}, "user:a assistant:b", "c", None),
        ({"messages": [say("system", "s"), say("user", "a"), say("assistant", "b")]}, "system:s", "a", "b"),
        ({"input": [say("system", "s")], "ideal": ["x"]}, "", "s", ["x"]),
        ({"history": [say("user", "a"), say("assistant", "b")], "query": "c"}, "user:a assistant:b", "c", None),
        ({"user_input": [{"type": "human", "content": [{"type": "text", "text": "a"}]}]}, "", "a", None),
    ],
)
def test_messages_become_turns_and_a_query(tmp_path, record, turns, query, expected):
    [case] = load(tmp_path, "a.json", [record])
    assert case.turns == tuple(say(*turn.split(":")) for turn in turns.split())
    assert (case.query, case.expected) == (query, expected)


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (say("robot", "a"), "use system, user or assistant"),
        (say("assistant", "a"), "asks nothing"),
        (say("user", None), "has no 'content'"),
        (say("user", [{"type": "image_url"}]), "not text"),
    ],
)
def test_a_message_that_cannot_be_sent_is_refused(tmp_path, message, problem):
    assert problem in refusal(tmp_path, "a.json", [{"messages": [message]}])


def test_a_link_starts_at_its_datasets_folder(workspace, monkeypatch):
    workspace.write("tree [1]/evals/all.yaml", "tests: [file://more.csv]")
    workspace.write("tree [1]/evals/more.csv", "query,expected\nq,a\n")
    monkeypatch.chdir(workspace.path / "tree [1]")
    [one] = run_file("evals/*.yaml")["results"]
    assert (one["query"], one["location"]) == ("q", {"file": "evals/more.csv", "line": 2})
