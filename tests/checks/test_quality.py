"""Classes, fields and retrieval."""

import json
from contextlib import closing

import pytest

from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.errors import CheckRaised, UsageError
from ciel_eval.core.metrics import class_metrics, confusion
from ciel_eval.core.provider import Reply
from ciel_eval.core.retrieval import retrieval_of
from tests.support.grading import case, grade, grader, reason

LABELS = ("fraud", "not fraud", "C", "C++", "Refund?")


def read_label(answer, **grading):
    cases = [case(label, id=label) for label in LABELS]
    return grader(["classify"], cases, **grading).grade(cases[0], Reply(answer)).label[1]


@pytest.mark.parametrize(
    "answer",
    ["FRAUD", ' "Fraud". ', "'fraud.'", "**Fraud**", "`fraud`", "“fraud”", "[fraud]", "<think>no</think>fraud"],
)
def test_a_label_is_read_as_models_write_it(answer):
    assert read_label(answer) == "fraud"


@pytest.mark.parametrize(
    ("answer", "label"),
    [("Not  fraud.", "not fraud"), ("c++", "C++"), ("c.", "C"), ("refund?", "Refund?")]
    + [(answer, None) for answer in ("", ".", "fraud?", "It is fraud", "fraud, C", "fraudulent", "refund")],
)
def test_no_label_is_guessed(answer, label):
    assert read_label(answer) == label


def test_extract_finds_the_label():
    assert read_label("So: [C]", extract=r"\[(.*)\]") == "C"
    assert read_label("fraud", extract=r"\[(.*)\]") is None


def test_class_metrics_count_no_label_and_errors_as_wrong():
    cases = [case(label, id=str(n)) for n, label in enumerate(["a", "a", "A.", "a", "b", ("b", "c"), "c"])]
    made = grader(["classify"], cases)
    replies = map(Reply, ["a", "b", "eh", "a", "b", "c"])
    answers = [Answer(reply, made.grade(one, reply)) for one, reply in zip(cases, replies, strict=False)]
    answers.append(Answer(Reply(), made.ungraded(cases[-1]), "down"))
    assert confusion(answers) == {("a", "a"): 2, ("a", "b"): 1, ("a", None): 1, ("b", "b"): 2, ("c", None): 1}
    expected = {"macro_f1": (2 / 3 + 4 / 5) / 3, "valid_label": 5 / 7, "recall.a": 0.5, "precision.a": 1}
    expected |= {"recall.b": 1, "precision.b": 2 / 3, "recall.c": 0, "precision.c": 0}
    assert class_metrics(answers) == pytest.approx(expected)
    assert made.score_names >= expected.keys()


def test_classify_cannot_be_negated_or_doubled():
    for checks in (["not-classify"], ["classify", {"classify": {"extract": "x"}}]):
        with pytest.raises(UsageError):
            grader(checks, [case("a")])


def test_class_metrics_work_in_limits_shards_history_and_redacted_results(workspace):
    pairs = ["aa"] * 6 + ["ab"] * 2 + ["bb"] * 3 + ["b?"]
    workspace.write(
        "c.json", [{"query": f"q{n}", "expected": p[0], "actual_output": p[1]} for n, p in enumerate(pairs)]
    )
    run = ("run", "--dataset", "c.json", "--provider", "recorded", "--check", "classify", "--threshold", 0, "--redact")
    workspace.run(*run, "--min", "recall.a=0.75", "--history", "h.jsonl", expect=0)
    whole = workspace.json()["kpis"]["metrics"]
    assert (whole["recall.a"], whole["precision.b"]) == (0.75, 0.6)
    assert "macro_f1" in workspace.read("h.jsonl")
    assert "did you mean 'recall." in workspace.run(*run[:-1], "--min", "recall.x=0.7", expect=2).output
    for shard in (1, 2):
        workspace.run(*run, "--min", "precision.b=0.7", "--shard", f"{shard}/2", "--out", f"{shard}.json", expect=0)
    workspace.run("merge", "1.json", "2.json", "--out", "merged.json", expect=1)
    assert workspace.json("merged.json")["kpis"]["metrics"] == pytest.approx(whole)


INVOICE = json.dumps({"total": 0.3, "to": {"name": "Ana", "zip": 15001}, "lines": [{"price": 5}]})


def fields(check, **changes):
    graded = grade(check, json.dumps(json.loads(INVOICE) | changes), INVOICE)
    return graded.passed, {
        name[12:] for name, score in graded.scores.items() if name[:12] == "json_fields." and not score
    }


def test_each_field_has_its_own_accuracy():
    assert fields("json_fields") == (True, set())
    assert fields("json_fields", to={"name": "Ana"}, lines=[]) == (False, {"to.zip", "lines"})
    assert fields("json_fields:total,to", to={"name": "Ana"}, lines=[]) == (False, {"to"})
    only = case(INVOICE)
    made = grader(["json_fields"], [only])
    for graded in (made.grade(only, Reply("Sorry")), made.ungraded(only)):
        assert [graded.scores[f"json_fields.{name}"] for name in ("total", "to.name", "to.zip", "lines")] == [0] * 4
    assert "json_fields.to.zip" in made.score_names


def test_a_tolerance_is_for_all_numbers_or_for_named_fields():
    assert fields({"json_fields": {"tolerance": 0.1}}, total=0.4, lines=[{"price": 4.9}]) == (True, set())
    assert fields({"json_fields": {"tolerance": 0.1}}, total="0.3") == (False, {"total"})
    named = {"json_fields": {"tolerance": {"lines.price": 1}}}
    assert fields(named, total=0.31, lines=[{"price": 6}]) == (False, {"total"})
    assert "within 0.1 of 1" in reason({"json_fields": {"tolerance": 0.1}}, '{"a": 2}', '{"a": 1}')


def test_keys_that_are_data_do_not_flood_the_metrics():
    cases = [case(json.dumps({"kind": 1, f"key{n}": 1}), id=str(n)) for n in range(200)]
    names = [name for name in grader(["json_fields"], cases).score_names if name.startswith("json_fields.")]
    assert len(names) == 50
    assert "json_fields.kind" in names


def test_each_python_check_has_a_metric_of_its_own(tmp_path):
    (tmp_path / "own.py").write_text("def polite(answer): return True\ndef cost(answer): return 0.5")
    only = case()
    with closing(grader(["python:own.py:polite", "python:own.py:cost"], [only], folder=tmp_path)) as made:
        made.start()
        expected = {"polite": 1, "python.cost": 0.5, "python": 0.75}
        assert made.grade(only, Reply("x")).scores.items() >= expected.items()
        assert made.score_names & made.ungraded(only).scores.keys() >= expected.keys()


FOUND = Reply("", ("See doc-12.", "Returns are FREE\nfor 30 days. Ask us.", "Page 12"), context_ids=("doc-12", "", "7"))


@pytest.mark.parametrize(
    ("wanted", "recall", "mrr"),
    [
        (["doc-12"], 1, 1),
        (["returns are free for 30 days"], 1, 1 / 2),
        (["7", "doc-12"], 1 / 2, 1),
        (["page 12"], 0, 1 / 3),
        (["doc-1", "30", "Returns are free for 3", "Ask"], 0, 0),
    ],
)
def test_passages_are_found_by_id_or_by_text(wanted, recall, mrr):
    only = case(expected_context=tuple(wanted))
    graded = grader(["recall_at:2", "mrr"], [only]).grade(only, FOUND)
    assert (graded.scores["recall_at"], graded.scores["recall_at.2"], graded.scores["mrr"]) == (recall, recall, mrr)
    assert graded.passed == (recall == mrr == 1)


def test_the_cases_own_context_is_never_taken_for_what_was_retrieved():
    only = case(context="the passage", expected_context=("the passage",))
    with pytest.raises(CheckRaised, match="retrieved"):
        grader(["recall_at:1"], [only]).grade(only, Reply("x"))
    with pytest.raises(UsageError, match="expected_context"):
        grader(["mrr"], [case("x")])


def test_a_lost_passage_is_told_from_one_that_was_in_hand():
    def answer(*ids):
        return Answer(Reply(context_ids=ids or None), Grade(False))

    only = case(expected_context=("a", "b", "c"))
    assert retrieval_of(only, answer("a"), answer("a", "b")) == (["a"], ["b"], ["c"])
    assert retrieval_of(only, answer(), answer("a")) is None
