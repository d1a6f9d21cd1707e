import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.dataset_files import load, refusal


def test_scalars_stay_text_and_null_is_none(tmp_path):
    [case] = load(
        tmp_path, "a.yaml", "- query: q\n  expected: [no, 007, 3.10, 14:00, 2024-01-02, ~, null, 'null', None]"
    )
    assert case.expected == ["no", "007", "3.10", "14:00", "2024-01-02", "null", "None"]


def test_only_unquoted_json_numbers_and_booleans_get_a_type(tmp_path):
    text = "- query: q\n  v: &v [1, '1', !!str 2, 0.70, TRUE, no, 007, 1e999, .nan]\n"
    [case] = load(tmp_path, "a.yaml", text + "  expected_tools: [{name: t, arguments: {v: *v}}]")
    assert case.expected_tools[0].arguments["v"] == [1, "1", "2", 0.7, True, "no", "007", "1e999", ".nan"]
    assert case.metadata["v"][:5] == [1, "1", "2", "0.70", "TRUE"]  # a prompt gets them as they were typed


def test_merge_keys_resolve_as_in_pyyaml(tmp_path):
    text = "a: &a {x: p, y: p}\nb: &b {y: q, z: q}\nc: {x: own, <<: [*a, *b]}\nd: {'<<': text}"
    assert load(tmp_path, "a.yaml", f"query: q\n{text}")[0].metadata == yaml.safe_load(text)


def bomb(first):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join([f"a0: &a0 {first}", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(bomb("lol"), "aliases expand past the limit", id="bomb"),
        pytest.param(bomb("[]"), "aliases expand past the limit", id="bomb of empty lists"),
        pytest.param(f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 600}]", "aliases expand past the limit", id="wide bomb"),
        pytest.param("[" * 200_000, "limit of 100 levels", id="deep flow"),
        pytest.param("- " * 200_000, "limit of 100 levels", id="deep block"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200)),
            "limit of 100 levels",
            id="deep by alias",
        ),
        ("a: &a [*a]", "a.yaml:1: the alias *a names no finished anchor"),
        ("a: 1\n---\nb: 2", "a.yaml:3: a second YAML document"),
        ("a: !!python/object/apply:os.getcwd []", "is not supported"),
        ("a: !important", "put quotes around text that starts with '!'"),
        ("a: {{name}}", "a key must be text"),
        ("a: {<<: text}", "merges mappings only"),
        ("a: 1\nb: What is: this", "a.yaml:2: not valid YAML"),
        ("a: é\nb: \x1b", "a.yaml:2: YAML cannot hold the character U+001B"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(tmp_path, text, message):
    assert message in refusal(tmp_path, "a.yaml", text)


TEXTS = st.text().filter(
    lambda text: not re.match(r"[-\d]", text)
)  # YAML 1.1 leaves 1e5 unquoted, and we read a number


@settings(max_examples=50)
@given(st.recursive(TEXTS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8))
def test_any_text_that_pyyaml_writes_is_read_back(tmp_path_factory, value):
    text = yaml.safe_dump([{"query": "q", "metadata": {"v": value}}])
    assert load(tmp_path_factory.getbasetemp(), "any.yaml", text)[0].metadata == {"v": value}
