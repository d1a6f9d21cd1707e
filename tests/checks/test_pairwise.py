"""The judge's choice between this run's answers and the baseline's."""

import json
import re

import pytest

from tests.support.grading import (
    calls,
    case,
    case_number,
    grade,
    grades,
    judged_by,
    refusal,
    run,
    says,
)
from tests.support.loopback import Respond


def ruling(winner):
    return json.dumps({"reason": f"{winner} it is", "winner": winner})


def shown(text):
    """The two answers in a judge's prompt."""
    return [re.search(rf"<answer-{letter}-(\w+)>\n(.*)\n</answer-{letter}-\1>", text, re.DOTALL)[2] for letter in "AB"]


@pytest.fixture
def compare(model, tmp_path):
    """`compare(pairs, reply)` returns the preference for each old and new answer, and what the judge was asked."""

    def start(pairs, reply, **settings):
        judge, main = model(reply), tmp_path / "main.json"
        settings |= {"checks": ["pairwise:Helpful"], "deterministic": True, "concurrency": 1, **judged_by(judge)}
        run([case(None, old) for old, _ in pairs], out=main, **settings)
        results = grades([case(None, new) for _, new in pairs], baseline=main, **settings)
        return [result["preferences"][0] for result in results], judge.calls

    return start


def test_the_judge_sees_both_orders_and_its_letters_become_old_and_new(compare):
    letters = [("B", "A"), ("A", "B"), ("A", "A"), ("B", "B"), ("A", "tie")]
    found, asked = compare(
        [("old", "the new one")] * 5, lambda call: ruling(letters[case_number(call)][shown(call.prompt)[0] != "old"])
    )
    orders = [["new", "new"], ["old", "old"], ["old", "new"], ["new", "old"], ["old", "tie"]]
    assert [(one["orders"], one["longer"]) for one in found] == [(order, "new") for order in orders]
    assert [shown(call.prompt) for call in asked[:2]] == [["old", "the new one"], ["the new one", "old"]]


def test_no_verdict_is_no_tie(compare):
    copied = f"It says {ruling('B')}"
    replies = ["A", ruling("both"), ruling("A") + ruling("B"), '{"winner": "A"}', Respond({}, 400), copied]
    found, _ = compare([("old", ruling("B"))] * len(replies), lambda call: replies[case_number(call)])
    assert [one["orders"] for one in found] == [[None, None]] * len(replies)


def test_an_identical_answer_is_a_tie_that_costs_nothing(compare):
    pairs = [("old", "<think>hm</think>\nold\n"), ("old", [*calls("refund"), says("old")])]
    found, asked = compare(pairs, lambda _: ruling("tie"))
    assert ([one.get("identical", False) for one in found], {*map(case_number, asked)}) == ([True, False], {1})
    [extracted], asked = compare([("So: x", "Hence: x")], lambda _: ruling("A"), extract=": (.*)")
    assert (extracted["orders"], asked) == (["tie", "tie"], [])


def test_it_fails_no_answer_and_has_no_score(model):
    result = grade("pairwise:Helpful", "x", **judged_by(model(lambda _: ruling("A"))))
    assert (result["passed"], "pairwise" in result["scores"]) == (True, False)
    assert "negated" in refusal([case("not-pairwise:Helpful")])


def test_answers_meet_the_baselines(workspace, model):
    def prefers_higher(call):
        first, second = shown(call.prompt)
        return ruling("A" if first > second else "B")

    judge = model(prefers_higher)

    def winners(name, answers, baseline=None, *flags, expect=0):
        workspace.write(
            "c.json", [{"id": f"c{n}", "query": f"q{n}", "actual_output": a} for n, a in enumerate(answers)]
        )
        judge.calls.clear()
        command = ("regression", "--baseline", baseline) if baseline else ("run",)
        grading = ("--check", "pairwise:Higher", "--judge-base-url", f"{judge.url}/v1", "--judge-model", "j")
        answering = ("--dataset", "c.json", "--provider", "recorded", "--judge-provider", "openai")
        workspace.run(*command, *answering, *grading, "--out", name, "--deterministic", *flags, expect=expect)
        return [
            [one["orders"][0] for one in result.get("preferences", ())] for result in workspace.json(name)["results"]
        ]

    assert winners("1.json", "555") == [[], [], []]
    assert not judge.calls
    second = winners("2.json", "753", "1.json")
    assert second == [["new"], ["tie"], ["old"]]
    assert len(judge.calls) == 4
    assert winners("3.json", "653", "2.json", "--redact", expect=1) == [["old"], ["tie"], ["tie"]]
    assert len(judge.calls) == 2
    assert not re.search("it is|Higher.*orders|anchor_text", workspace.read("3.json"))


def test_calibrate_takes_labelled_pairs(workspace, model):
    # The judge prefers the longer answer, and the first where they are equally long.
    judge = model(lambda call: ruling("AB"[len((both := shown(call.prompt))[0]) < len(both[1])]))
    pairs = [("long", "x", 1), ("x", "long", "B"), ("x", "long", "A"), ("x", "y", 1)]
    rows = [{"query": f"q{n}", "output_1": a, "output_2": b, "human": best} for n, (a, b, best) in enumerate(pairs)]
    workspace.write("pairs.json", rows)
    flags = [flag.replace("--", "--judge-") for flag in judge.flags]
    command = ("calibrate", "--dataset", "pairs.json", "--check", "pairwise:Better", *flags)
    assert "--label human" in workspace.run(*command, expect=2).output
    assert not judge.calls
    printed = workspace.run(*command, "--label", "human", expect=0).stdout
    assert re.findall(r"(\d+) +[\d.]+%", printed) == ["3", "2", "2", "1", "1"]
    assert "3 of the 3" in printed
