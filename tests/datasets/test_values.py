"""Booleans, numbers and shares, as people write them in a field or in a check's options."""

import pytest

from tests.support.dataset_files import load
from tests.support.grading import case, grades, refusal, verdicts


@pytest.mark.parametrize(
    ("words", "value"),
    [("true True YES y on 1 pass x Sí si VERDADERO", True), ("false FALSE No n off 0 fail falso", False)],
)
def test_every_spelling_of_a_boolean(tmp_path, words, value):
    records = [{"query": "q", "critical": written} for written in (value, *(f" {word} " for word in words.split()))]
    assert {one.critical for one in load(tmp_path, "a.json", records)} == {value}


def test_every_spelling_of_a_share_is_the_same_check():
    spellings = ("60%", " 60 % ", "0.6", 0.6, ".6", "6e-1", "0.61")
    *same, other = (one["grading"] for one in grades([case({"f1_token": share}, "a", "a") for share in spellings]))
    assert {*same} == {same[0]} != {other}


def test_numbers_may_have_a_sign_and_spaces():
    near = [{"name": "t", "arguments": {"v": {"$near": "-2.5", "$tolerance": "0"}}}]
    called = case(expected_tools=near, tool_calls=[{"name": "t", "arguments": {"v": -2.5}}])
    assert verdicts([called, case("length: +7 ", "x" * 7), case("length: +7 ", "x" * 8)]) == [True, True, False]


@pytest.mark.parametrize(
    ("check", "option", "written"),
    [
        *(("contains", "case_sensitive", written) for written in ("", "maybe", None, 2)),
        *(("f1_token", "threshold", written) for written in ("60", "101%", "-1%", "nan", "%", "0,6", True)),
        *(("number", "tolerance", written) for written in ("inf", "1e999", "5%", "", [1])),
        *(("length", "max", written) for written in ("1.5", "1e3", True, "-1")),
        pytest.param("length", "max", "9" * 5000, id="long"),
    ],
)
def test_a_bad_value_is_refused_in_one_short_line(check, option, written):
    problem = refusal([case({"name": check, option: written}, "1", "1")]).partition(f"'{option}' ")[2]
    assert problem.startswith("must be")
    assert len(problem) < 140
