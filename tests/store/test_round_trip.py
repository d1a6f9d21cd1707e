"""Reading and writing lose nothing. No command copies a results file unchanged, so these call the store."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core.answer import Answer, CaseResult, Finding, Grade
from ciel_eval.core.case import Case, Location, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.provider import Reply, ToolCall, Usage
from ciel_eval.core.run import Run
from ciel_eval.report.html import html_parts
from ciel_eval.report.junit import render_junit
from ciel_eval.report.markdown import render_markdown
from ciel_eval.store import read_results
from ciel_eval.store.writing import write_results
from tests.store.test_released_formats import RELEASED, name_of

RESULTS = sorted(RELEASED.glob("*/*.json"))
# Keys that a migration rewrites, or that served only what the product no longer does.
MIGRATED = {"anchor", "preferences", "grading", "request"}
RETIRED = {"anchor_text", "behind", "footprints", "rechecked", "rereading", "revision", "failed"}

text = st.text(max_size=8)
amount = st.none() | st.floats(0, 1e6)
data = st.dictionaries(text, st.none() | st.booleans() | st.integers() | text | st.lists(text, max_size=2), max_size=2)


def few(items):
    return st.lists(items, max_size=2).map(tuple)


replies = st.builds(
    Reply,
    text,
    st.none() | few(text),
    few(st.builds(ToolCall, text, data)),
    st.none() | st.builds(Usage, *[st.integers(0, 9)] * 4),
    st.sampled_from(["stop", "length", "refusal"]),
    amount,
    amount,
)
grades = st.builds(
    Grade, st.booleans(), st.dictionaries(text, amount, max_size=2), few(st.builds(Finding, text, st.booleans(), text))
)
answers = st.builds(Answer, replies, grades, judge_cost=amount, reused=st.booleans()) | st.builds(
    Answer, replies, st.just(Grade(False)), text, st.sampled_from(["case", "outage", "check", "skipped"])
)
references = st.none() | text | few(text)
cases = st.builds(
    Case,
    st.just("an-id"),
    text,
    references,
    references,
    st.none() | few(text),
    few(st.builds(Message, text, text)),
    data,
    data,
    few(text),
    st.booleans(),
    few(st.builds(CheckSpec, text, st.none() | text, data, st.booleans())),
    location=st.none() | st.builds(Location, text, st.none() | st.integers(1, 9)),
)
others = st.lists(answers, max_size=1)
results = st.builds(
    CaseResult, cases, st.lists(answers, min_size=1, max_size=2), others, others, others, st.none() | answers
)


@given(results)
def test_a_run_reads_back_as_it_was_written(tmp_path_factory, result):
    path, written = (
        tmp_path_factory.getbasetemp() / "round-trip.json",
        Run("run-1", "faq", [result], started_at=1_800_000_000.25),
    )
    write_results(written, path)
    assert read_results(path) == written


def lost(stored, kept, place=""):
    """The places in `stored` whose value is not in `kept`."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        for key, value in stored.items():
            if key not in RETIRED and (key not in MIGRATED or place.endswith("setup")):
                yield from lost(value, kept.get(key, ...), f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(kept, list) and len(stored) == len(kept):
        for pair in zip(stored, kept, strict=True):
            yield from lost(*pair, f"{place}[]")
    elif stored != kept:
        yield place


@pytest.mark.parametrize("file", RESULTS, ids=name_of)
def test_a_results_file_opens_whole_and_is_migrated_once(file, tmp_path):
    run = read_results(file)
    write_results(run, tmp_path / "copy.json")
    assert set(lost(json.loads(file.read_bytes()), json.loads((tmp_path / "copy.json").read_bytes()))) == set()
    assert read_results(tmp_path / "copy.json") == run


@pytest.mark.parametrize("file", RESULTS, ids=name_of)
def test_a_stored_verdict_is_shown_in_its_own_words(file):
    run, opening = read_results(file), json.loads(file.read_bytes())["decision"]["headline"][:20]
    assert opening in render_markdown(run)
    assert opening in "".join(html_parts(run))
    assert "<testsuite" in render_junit(run)


def test_a_preference_against_the_anchor_is_not_taken_for_one_against_the_baseline():
    results = read_results(RELEASED / "format-1-revision-2/pairwise-lost.json").results
    assert [len(result.answer.preferences) for result in results] == [1, 1]


def test_a_block_of_the_first_revision_names_its_cases():
    assert read_results(RELEASED / "format-1/blocked.json").verdict.blocking_cases == {"refund"}
