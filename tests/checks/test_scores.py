import asyncio
import unicodedata
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ciel_eval

SIX = ["exact_match", "contains", "f1_token", "faithfulness", "context_relevance", "answer_relevance"]


@pytest.mark.parametrize(
    ("score", "first", "second", "value"),
    [
        ("exact_match", "  BOGOTÁ\n", "bogotá", 1),
        ("exact_match", "Lisbon.", "Lisbon", 0),
        ("exact_match", "Bogota", "Bogotá", 0),
        ("exact_match", "Pari\u0301s", "París", 1),
        ("exact_match", None, None, 0),
        ("contains", "concatenate", "CAT", 1),
        ("contains", "anything", " ", 1),
        ("contains", "anything", None, 0),
        ("f1_token", "red green", "green blue yellow", 0.4),
        ("f1_token", "go go go", "go", 1),
        ("f1_token", "", "?", 1),
        ("f1_token", "да", "нет", 0),
        ("f1_token", "東京", "北京", 0.5),
        ("f1_token", "garçon", "gar on", 0),
        ("f1_token", "-5", "5", 0),
        ("f1_token", "−5", "-5", 1),
        ("f1_token", "3.14", "14.3", 0),
        ("faithfulness", "the cat and the dog", "the cat and the dog", 1),
        ("faithfulness", "go go go", "go", 1 / 3),
        ("faithfulness", "東京", "首都は東京です", 1),
        ("faithfulness", "กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร", 1),
        ("faithfulness", "", "text", 0),
        ("context_relevance", "red", "red green blue yellow", 0.25),
        ("context_relevance", "red", None, 0),
        ("answer_relevance", "one", "one two three four five", 0.5),
        ("answer_relevance", "one two three", "one two three four", 1),
    ],
)
def test_the_six_scores(score, first, second, value):
    assert getattr(ciel_eval, score)(first, second) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Snake_case, well-known", ["snake", "case", "well", "known"]),
        ("COVID-19 in 3-5 days at -4.5", ["covid", "19", "in", "3", "5", "days", "at", "-4.5"]),
        ("1,000 of 1,2", ["1,000", "of", "1", "2"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("서울, ❤️ مرحبا", ["서울", "مرحبا"]),
        ("東京タワー2024年", ["東", "京", "タワ", "ワー", "2024", "年"]),
    ],
)
def test_every_script_has_tokens(text, expected):
    assert ciel_eval.f1_token(text, " ".join(expected)) == 1
    assert {ciel_eval.faithfulness(text, token) for token in expected} == {1 / len(expected)}


@pytest.mark.parametrize("text", ["14", "42", "-4", "−4", "4.5", "0.4", "is .4", "4,000", "4.0.1"])
def test_a_number_is_not_found_inside_another(text):
    assert ciel_eval.contains(text, "4") == 0


@pytest.mark.parametrize("text", ["It is 4.", "$4.00", "14 or 4", "3-4 days", "4th", "- 4", "2,4,6", "答案是4。"])
def test_a_whole_number_is_found_wherever_it_stands(text):
    assert ciel_eval.contains(text, "4") == 1


@given(st.text(), st.text())
def test_scores_are_shares_and_ignore_how_accents_are_encoded(first, second):
    for score in (getattr(ciel_eval, name) for name in SIX):
        assert 0 <= score(first, second) <= 1
        assert score(unicodedata.normalize("NFD", first), second) == score(first, second)


@given(st.text())
def test_a_text_matches_itself(text):
    assert ciel_eval.exact_match(text, text) == ciel_eval.contains(text, text) == ciel_eval.f1_token(text, text) == 1
    assert ciel_eval.faithfulness(text, text) == (ciel_eval.f1_token(text, "") == 0)


@given(st.text("ab01-.,_ '"))
def test_an_accent_elsewhere_changes_no_other_token(text):
    assert ciel_eval.faithfulness(f"{text} z", f"{text} z é") == 1
    assert ciel_eval.answer_relevance(f"{text} é", "é") == 1


def test_a_retriever_replaces_the_context_even_inside_an_event_loop():
    async def results(query, tenant_id):
        return [SimpleNamespace(text=query), tenant_id]

    async def score():
        return ciel_eval.context_relevance(
            "refunds", "other", retriever=SimpleNamespace(results=results), tenant_id="t"
        )

    assert asyncio.run(score()) == 0.5


def test_a_crashing_retriever_is_not_hidden():
    with pytest.raises(ZeroDivisionError):
        ciel_eval.context_relevance("a", "a", retriever=SimpleNamespace(results=lambda query, tenant_id: 1 / 0))
