"""Classes, fields and retrieval."""

import json
import re

import pytest

from tests.support.grading import (
    case,
    grade,
    grades,
    reasons,
    refusal,
    run,
)

LABELS = ("fraud", "not fraud", "C", "C++", "Refund?")


def labels_in(answers, **settings):
    suite = [case("classify", label, label) for label in LABELS]
    results = grades([*suite, *(case("classify", answer, "fraud") for answer in answers)], **settings)
    return [result["label"][1] for result in results[len(suite) :]]


SPELLINGS = ["FRAUD", ' "Fraud". ', "'fraud.'", "**Fraud**", "`fraud`", "“fraud”", "[fraud]", "<think>no</think>fraud"]


def test_a_label_is_read_as_models_write_it():
    assert labels_in(SPELLINGS) == ["fraud"] * len(SPELLINGS)


def test_no_label_is_guessed():
    assert labels_in(["Not  fraud.", "c++", "c.", "refund?"]) == ["not fraud", "C++", "C", "Refund?"]
    assert labels_in(["", ".", "fraud?", "It is fraud", "fraud, C", "fraudulent", "refund"]) == [None] * 7


def test_extract_finds_the_label():
    assert labels_in(["So: [C]", "fraud"], extract=r"\[(.*)\]") == ["C", None]


def test_class_metrics_count_no_label_and_errors_as_wrong():
    rows = [("a", "a"), ("b", "a"), ("eh", "A."), ("a", "a"), ("b", "b"), ("c", ["b", "c"])]
    cases = [*(case("classify", *row) for row in rows), case(["classify", "latency:5"], "c", "c")]  # it is not measured
    expected = {"macro_f1": (2 / 3 + 4 / 5) / 3, "valid_label": 5 / 7, "recall.a": 0.5, "precision.a": 1}
    expected |= {"recall.b": 1, "precision.b": 2 / 3, "recall.c": 0, "precision.c": 0}
    metrics = run(cases, min=dict.fromkeys(expected, 0))["kpis"]["metrics"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_classify_cannot_be_negated_or_doubled():
    for checks in (["not-classify"], ["classify", {"classify": {"extract": "x"}}]):
        assert "classify" in refusal([case(checks, "a", "a")])


def test_class_metrics_work_in_limits_shards_history_and_redacted_results(workspace):
    pairs = ["aa"] * 6 + ["ab"] * 2 + ["bb"] * 3 + ["b?"]
    workspace.write(
        "c.json", [{"query": f"q{n}", "expected": p[0], "actual_output": p[1]} for n, p in enumerate(pairs)]
    )
    command = (
        "run",
        "--dataset",
        "c.json",
        "--provider",
        "recorded",
        "--check",
        "classify",
        "--threshold",
        0,
        "--redact",
    )
    workspace.run(*command, "--min", "recall.a=0.75", "--history", "h.jsonl", expect=0)
    whole = workspace.json()["kpis"]["metrics"]
    assert (whole["recall.a"], whole["precision.b"]) == (0.75, 0.6)
    assert "macro_f1" in workspace.read("h.jsonl")
    assert "did you mean 'recall." in workspace.run(*command[:-1], "--min", "recall.x=0.7", expect=2).output
    for shard in (1, 2):
        workspace.run(*command, "--min", "precision.b=0.7", "--shard", f"{shard}/2", "--out", f"{shard}.json", expect=0)
    workspace.run("merge", "1.json", "2.json", "--out", "merged.json", expect=1)
    assert workspace.json("merged.json")["kpis"]["metrics"] == pytest.approx(whole)


INVOICE = json.dumps({"total": 0.3, "to": {"name": "Ana", "zip": 15001}, "lines": [{"price": 5}]})


def fields(check, **changes):
    graded = grade(check, json.dumps(json.loads(INVOICE) | changes), INVOICE)
    wrong = {name[12:] for name, score in graded["scores"].items() if name[:12] == "json_fields." and not score}
    return graded["passed"], wrong


def test_each_field_has_its_own_accuracy():
    assert fields("json_fields") == (True, set())
    assert fields("json_fields", to={"name": "Ana"}, lines=[]) == (False, {"to.zip", "lines"})
    assert fields("json_fields:total,to", to={"name": "Ana"}, lines=[]) == (False, {"to"})
    names = [f"json_fields.{name}" for name in ("total", "to.name", "to.zip", "lines")]
    cases = [case("json_fields", "Sorry", INVOICE), case(["json_fields", "latency:5"], INVOICE, INVOICE)]
    for result in grades(cases, min=dict.fromkeys(names, 0)):
        assert [result["scores"][name] for name in names] == [0] * 4


def test_a_tolerance_is_for_all_numbers_or_for_named_fields():
    assert fields({"json_fields": {"tolerance": 0.1}}, total=0.4, lines=[{"price": 4.9}]) == (True, set())
    assert fields({"json_fields": {"tolerance": 0.1}}, total="0.3") == (False, {"total"})
    named = {"json_fields": {"tolerance": {"lines.price": 1}}}
    assert fields(named, total=0.31, lines=[{"price": 6}]) == (False, {"total"})
    assert "within 0.1 of 1" in reasons(grade({"json_fields": {"tolerance": 0.1}}, '{"a": 2}', '{"a": 1}'))[0]


def test_keys_that_are_data_do_not_flood_the_metrics():
    cases = [case("json_fields", "{}", {"kind": 1, f"key{n}": 1}) for n in range(60)]
    names = [name for name in run(cases)["kpis"]["metrics"] if name.startswith("json_fields.")]
    assert len(names) == 50
    assert "json_fields.kind" in names


def test_each_python_check_has_a_metric_of_its_own():
    def polite(answer):
        return True

    def cost(answer):
        return 0.5

    expected = {"polite": 1, "python.cost": 0.5, "python": 0.75}
    graded, error = grades([case(None, "x"), case("latency:5", "x")], checks=[polite, cost], min={"polite": 0})
    assert graded["scores"].items() >= expected.items()
    assert error["scores"].keys() >= expected.keys()


PASSAGES = ["See doc-12.", "Returns are FREE\nfor 30 days. Ask us.", "Page 12"]
FOUND = {"text": "x", "context": PASSAGES, "context_ids": ["doc-12", "", "7"]}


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
    [result] = grades([case(["recall_at:2", "mrr"], FOUND, expected_context=wanted)])
    assert [result["scores"][name] for name in ("recall_at", "recall_at.2", "mrr")] == [recall, recall, mrr]
    assert result["passed"] == (recall == mrr == 1)


def test_the_cases_own_context_is_never_taken_for_what_was_retrieved():
    [result] = grades([case("recall_at:1", {"text": "x"}, context="the passage", expected_context=["the passage"])])
    assert (result["passed"], result["check_raised"]) == (False, True)
    assert "expected_context" in refusal([case("mrr", "x", "x")])


def test_a_lost_passage_is_told_from_one_that_was_in_hand(tmp_path):
    def retrieval_line(*ids, answer="wrong", **settings):
        returned = {**FOUND, "text": answer, "context_ids": ids}
        only = case("exact_match", returned, "right", expected_context=["doc-a", "doc-b", "doc-c"])
        run([only], markdown=tmp_path / "report.md", **settings)
        return "".join(re.findall(r".*(?:expected passage|passage in hand).*", (tmp_path / "report.md").read_text()))

    assert "in hand" in retrieval_line("doc-a", "doc-b", "doc-c")
    assert re.search("not find.*doc-c", retrieval_line("doc-a", "doc-b", "z"))
    retrieval_line("doc-a", "doc-b", "doc-c", answer="right", out=tmp_path / "main.json")
    lost = retrieval_line("doc-a", "y", "doc-c", baseline=tmp_path / "main.json")
    assert ("lost" in lost, re.findall("doc-.", lost)) == (True, ["doc-b"])
