import csv
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ciel_eval import UsageError
from tests.support.dataset_files import load, pairs, results

tricky = st.sampled_from(["no", "007", "3.10", "null", "a,b", 'a"b', "a;b", "a\nb", "[x]", "東京"])
cell = tricky | st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1)
rows = st.lists(st.tuples(cell, cell), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("datasets")


def table(written, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("query", "expected"), *written])
    return text.getvalue()


@settings(max_examples=40)
@given(rows)
def test_every_format_gives_the_same_cases(folder, written):
    records = [{"query": query, "expected": expected} for query, expected in written]
    files = {
        "a.yaml": yaml.safe_dump(records),
        "a.json": records,
        "a.jsonl": "\n".join(map(json.dumps, records)),
        "a.csv": table(written, ","),
        "b.csv": table(written, ";"),
        "a.tsv": table(written, "\t"),
    }
    loaded = [load(folder, name, content) for name, content in files.items()]
    assert all(pairs(cases) == written and cases == loaded[0] for cases in loaded)


few = st.sampled_from("ab")


@settings(max_examples=8)
@given(
    st.lists(st.fixed_dictionaries({"query": few, "expected": few, "note": few}), min_size=6, max_size=16), st.data()
)
def test_ids_are_unique_and_survive_reordering(folder, records, data):
    def by_id(records):
        return {
            one["id"]: (one["query"], one["expected"], one["metadata"]) for one in results(folder, "a.json", records)
        }

    assert len(by_id(records)) == len(records)
    assert by_id(data.draw(st.permutations(records))) == by_id(records)


FIELDS = "id query messages expected gold context response metadata tags critical checks vars assert target_scores"
keys = st.sampled_from(f"{FIELDS} categoria formato_esperado __expected cases type value role content x".split())
scalars = st.none() | st.booleans() | st.floats() | st.sampled_from(["", "user", "equals", "is-json", "{{x}}", "[1]"])
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3))


def loads_or_is_refused(folder, name, content):
    try:
        cases = load(folder, name, content)
    except UsageError as error:
        assert name in str(error)
        assert "\n" not in str(error)
    else:
        json.dumps([(case.metadata, case.vars) for case in cases], allow_nan=False)
        assert all(type(case.query) is str for case in cases)


@given(st.dictionaries(keys, anything, max_size=3))
def test_any_record_loads_as_strict_json_or_is_refused_in_one_line(folder, record):
    loads_or_is_refused(folder, "a.json", [{"query": "q", **record}])


pieces = st.sampled_from([*"\n\t\"',;:-[]{}&*!# \\1a", "query", "checks", "__expected", ": ", "\n- ", '"query":'])


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.csv", "a.tsv"])
@settings(max_examples=60)
@given(text=st.lists(pieces, max_size=25).map("".join))
def test_any_text_loads_or_is_refused_in_one_line(folder, name, text):
    loads_or_is_refused(folder, name, text)
