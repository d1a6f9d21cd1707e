"""Suites whose answers a judge compares with the baseline's."""

import json
import re
from pathlib import Path

import pytest

from tests.support.scripted import RECORDED


def judge(request):
    """A new answer spells out its result by each criterion: Win, Loss, Tie, Position or Error."""
    prompt = "".join(message.content for message in request.messages)
    result = re.search(r"NEW (\w+)", prompt)[1][int(re.search(r"criterion-(\d)", prompt)[1])]
    new, old = "AB" if prompt.index("NEW ") < prompt.index("OLD") else "BA"
    winner = {"W": new, "L": old, "T": "tie", "P": "A"}.get(result)
    return {"reason": "it is", "winner": winner} if winner else "No idea."


def judged(gate, results, *, critical=(), **settings):
    """A case for each of `results`, with a letter for each criterion. = is an identical answer."""
    cases = {f"c{n}": (("OLD",), "OLD" if letters == "=" else f"NEW {letters}") for n, letters in enumerate(results)}
    fields = {f"c{n}": {"critical": n in critical, "expected": None} for n in range(len(results))}
    checks = [f"pairwise:criterion-{n}" for n in range(len(results[0]))]
    return gate(cases, size=0, fields=fields, checks=checks, judge=judge, setup=RECORDED, **settings)


def test_losses_beyond_noise_block_and_are_listed(gate):
    results = "L" * 20 + "W" * 3 + "T" * 4 + "PP==="
    outcome = judged(gate, results, critical=[7])
    choices = outcome["pairwise"]
    assert [len(choices[kind]) for kind in ("wins", "ties", "losses")] == [3, 9, 20]
    assert (choices["identical"], choices["by_position"], choices["status"], choices["losses"][0]) == (
        3,
        2,
        "worse",
        "c7",
    )
    assert set(outcome.failures["dropped"]) == set(choices["losses"])
    assert "20 losses" in outcome.headline
    assert not judged(gate, results, max_drop=0.6).failures


@pytest.mark.parametrize(("results", "status"), [("LWT" * 10, "noise"), ("W" * 12 + "T", "better"), ("=" * 5, "same")])
def test_what_is_green(gate, results, status):
    outcome = judged(gate, results)
    assert (outcome.is_green, outcome["pairwise"]["status"]) == (True, status)


def test_a_lone_loss_in_a_recording_that_shows_no_noise_is_a_break(gate):
    assert judged(gate, "L" + "=" * 9).failures == {"broken": ["c0"]}


def test_a_gain_in_one_criterion_neither_hides_a_loss_nor_looks_like_one(gate):
    outcome = judged(gate, ["WL"] * 12)
    assert (outcome.values("dropped", "metric"), len(outcome["pairwise"]["losses"])) == (["pairwise.2"], 12)
    noise = judged(gate, ["WL", "LW", "WW", "LL"] * 6)
    assert (noise.is_green, len(noise["pairwise"]["wins"]), len(noise["pairwise"]["losses"])) == (True, 6, 6)


@pytest.mark.parametrize(
    ("results", "rule", "status"),
    [
        ("P" * 10 + "=" * 10, "judge_follows_position", "error"),
        ("PPPWL", "judge_follows_position", "pass"),
        ("E" * 9 + "T", "judge_errored", "error"),
        ("EE" + "=" * 48, "judge_errored", "error"),
        ("E" + "T" * 19, "judge_errored", "pass"),
    ],
)
def test_a_judge_that_measured_nothing_is_never_green(gate, results, rule, status):
    outcome = judged(gate, results)
    assert (outcome.status, [*outcome.errors, *outcome.concerns]) == (status, [rule])


def test_a_loss_shows_through_a_biased_judge_and_an_error_hides_no_critical_case(gate):
    assert judged(gate, "P" * 25 + "L" * 10).status == "fail"
    assert judged(gate, "E" + "T" * 19, critical=[0]).errors == {"critical_hidden": ["c0"]}


@pytest.mark.parametrize(("results", "is_said"), [("W" * 10, True), ("WL" * 5, False)])
def test_it_says_when_the_longer_answer_nearly_always_wins(gate, results, is_said):
    assert ("longer_wins" in judged(gate, results).remarks) == is_said


def test_an_answer_with_nothing_to_compare_with_is_only_recorded(gate):
    options = {"checks": ["pairwise:criterion-0"], "judge": judge, "setup": RECORDED}
    baseline = gate.main({"a": "OLD", "b": "OLD"}, **options)
    assert (baseline.status, next(iter(baseline.concerns))) == ("pass", "only_recorded")
    with_a_new_case = gate.change(dict.fromkeys("abc", "NEW T"), baseline, **options)
    assert (with_a_new_case.is_green, with_a_new_case.remarks["only_recorded"]) == (True, ["c"])


def test_through_the_command_in_shards_and_from_a_redacted_file(workspace, model):
    judge = model(
        lambda call: json.dumps(
            {"reason": "fuller", "winner": "AB"[call.prompt.index("Xthin") < call.prompt.index("Xfull")]}
        )
    )
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}"} for n in range(12)])
    server = model(lambda call: f"X{call.json['model']}")
    flags = ("--dataset", "cases.json", *server.flags, "--check", "pairwise:Says more", "--no-explain")
    flags += ("--judge-provider", "openai", "--judge-model", "j", "--judge-base-url", f"{judge.url}/v1")
    workspace.run("run", *flags, "--model", "full", "--out", "main.json", expect=0)
    flags += ("--model", "thin")
    against = ("regression", *flags, "--baseline", "main.json")
    workspace.run(*against, "--out", "pr.json", "--redact", expect=1)
    assert "needs its answers" in workspace.run(*against, "--baseline", "pr.json", expect=2).stderr
    workspace.run("compare", "main.json", "pr.json", "--out", "again.json", expect=1)
    for n in (1, 2):
        workspace.run(*against, "--shard", f"{n}/2", "--out", f"{n}.json", expect=0)
    workspace.run("merge", "1.json", "2.json", "--out", "merged.json", expect=1)
    first, *others = (workspace.json(f"{name}.json")["comparison"]["pairwise"] for name in ("pr", "again", "merged"))
    assert (len(first["losses"]), first["wins"], first["ties"]) == (12, [], [])
    assert others == [first, first]
    workspace.run("run", *flags, "--out", "alone.json", expect=0)
    workspace.run("compare", "main.json", "alone.json", expect=3)


def test_the_old_answer_of_each_comparison_is_kept_from_a_released_file(workspace):
    released = Path(__file__).parents[1] / "store/released/format-1-revision-2"
    lost = json.loads((released / "pairwise-lost.json").read_bytes())
    for preference in lost["results"][0]["preferences"]:
        preference["rival"] = 3
    workspace.write("lost.json", lost)
    workspace.run("compare", released / "pairwise.json", "lost.json", "--out", "results.json")
    assert [[one["baseline_index"] for one in case["preferences"]] for case in workspace.json()["results"]] == [
        [3],
        [0],
    ]


def test_losses_in_doubt_that_cannot_be_asked_again_are_undecided_and_fail_on_request(gate):
    doubtful = judged(gate, "LLLLLLLW" + "=" * 12)
    assert (doubtful.status, doubtful["pairwise"]["status"]) == ("error", "inconclusive")
    assert "inconclusive" in judged(gate, "LLLLLLLW" + "=" * 12, fail_inconclusive=True).failures
