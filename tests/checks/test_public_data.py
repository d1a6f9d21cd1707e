"""Holds the scores to ciel.eval's recorded values, and `number` and `choice` to published labels."""

import json
import re
import unicodedata
from collections import Counter

import pytest

import ciel_eval
from tests.support.grading import case, misgraded

pytestmark = pytest.mark.real

UPSTREAM_LETTERS = "a-z0-9áéíóúüñ\u0130\u0131\u017f\u212a"
TOKEN_SCORES = {"f1_token", "faithfulness", "context_relevance", "answer_relevance"}


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def corrections(metric, texts):
    """The corrections that can bear on a row."""
    both = " ".join(texts)
    words = [re.findall(f"[{UPSTREAM_LETTERS}]+", text.lower()) for text in texts]
    divided = {"faithfulness": words[0], "context_relevance": words[1]}.get(metric, [])
    bearing = {
        "scripts": metric in TOKEN_SCORES and re.search(f"(?i)[^\\W_{UPSTREAM_LETTERS}]", both),
        "normalisation": not unicodedata.is_normalized("NFC", both),
        "repeats": len(set(divided)) < len(divided),
        "numbers": re.search(r"\d" if metric == "contains" else r"-\d|\d[.,]\d", both) and metric != "exact_match",
    }
    return [name for name, bears in bearing.items() if bears]


def test_every_difference_from_upstream_is_a_listed_correction(public_data):
    oracle = rows(public_data / "ciel/oracle.jsonl")
    explained = Counter()
    for row in oracle:
        if getattr(ciel_eval, row["metric"])(*row["args"]) != pytest.approx(row["value"]):
            causes = corrections(row["metric"], row["args"])
            assert causes, row
            explained[" + ".join(causes)] += 1
    print(f"{len(oracle) - explained.total()} of {len(oracle)} equal; the rest: {dict(explained)}")
    assert explained.keys() >= {"scripts", "normalisation", "repeats", "numbers"}


def test_given_upstreams_tokens_the_scores_that_ignore_repeats_equal_upstreams(public_data):
    for row in rows(public_data / "ciel/oracle.jsonl"):
        if row["metric"] in ("f1_token", "answer_relevance") and None not in row["args"]:
            split = [" ".join(re.findall(f"(?i)[{UPSTREAM_LETTERS}]+", text)) for text in row["args"]]
            assert getattr(ciel_eval, row["metric"])(*split) == pytest.approx(row["value"]), row


def test_number_reproduces_the_published_gsm8k_labels(public_data):
    labelled = [
        (case("number", one["output"], row["expected"]), one["correct"])
        for row in rows(public_data / "recorded/gsm8k_4systems.jsonl")
        for one in row["systems"].values()
    ]
    assert (len(labelled), misgraded(labelled)) == (5276, [])


def test_choice_reproduces_the_published_multiple_choice_labels(public_data):
    labelled = {
        (row["id"], row["expected"], row["output_tails"][run], bool(correct))
        for row in rows(public_data / "recorded/same_model_repeats.jsonl")
        if "navigate" not in row["set"]  # its answers are yes or no
        for run, correct in zip(row["runs"], row["correct"], strict=True)
    }
    assert len(labelled) == 430
    assert misgraded([(case("choice", output, expected), correct) for _, expected, output, correct in labelled]) == []
