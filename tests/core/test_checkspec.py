import pytest

from ciel_eval import load_dataset

# How a check is written, and its name, argument, options and negation.
FORMS = [
    ("exact-match", ["exact_match", None, {}, False]),
    ("regex:^a:b ", ["regex", "^a:b ", {}, False]),
    ("not-contains:x", ["contains", "x", {}, True]),
    ({"contains": "x", "not": True}, ["contains", "x", {}, True]),
    ({"number": {"tolerance": 1}}, ["number", None, {"tolerance": 1}, False]),
    ({"name": "one_of", "value": ["a"]}, ["one_of", None, {"value": ["a"]}, False]),
]


def test_every_way_to_write_a_check(workspace):
    cases = [{"query": str(number), "expected": "1", "checks": [check]} for number, (check, _) in enumerate(FORMS)]
    workspace.write("cases.json", cases)
    workspace.run("run", "--dataset=cases.json", expect=1)
    stored = [result["checks"][0] for result in workspace.json()["results"]]
    assert [[check[key] for key in ("name", "argument", "options", "negate")] for check in stored] == [
        parts for _, parts in FORMS
    ]


@pytest.mark.parametrize("written", ['""', "{}", "[json]", "{not: true}", "{name: json, not: maybe}"])
def test_what_is_no_check_names_its_place(workspace, written):
    with pytest.raises(ValueError, match=r"cases\.yaml:2: "):
        load_dataset(workspace.write("cases.yaml", f"- query: Hi\n- {{query: Ho, checks: [json, {written}]}}"))
