"""Suites whose answers a judge compares with the baseline's."""

import json
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from benchmarks.pairwise import (
    OWN_SERVER,
    RECORDED,
    SAME,
    TARGET,
    VENDOR,
    ZEROS,
    Suite,
    mixed,
    refusing,
    sampled,
    steady,
)
from ciel_eval.core.answer import Preference
from ciel_eval.core.run import Policy
from ciel_eval.core.verdict import ACCEPT_LABEL
from tests.support.builders import answer, result, run
from tests.support.gating import decide, found

ORDERS = {"W": ("new", "new"), "L": ("old", "old"), "T": ("tie", "tie"), "P": ("new", "old"), "E": (None, None)}
ORDERS["="] = ORDERS["T"]


def judged(outcomes, *, longer=None, critical=(), **fields):
    """A case for each of `outcomes`, with a letter for each criterion. = is an identical answer, and - is none."""

    def case(number, letters):
        given = [
            Preference("pairwise", ORDERS[letter], identical=letter == "=", longer=longer)
            for letter in letters.strip("-")
        ]
        one = result(f"c{number}", replace(answer(True), preferences=tuple(given)), critical=number in critical)
        return replace(one, pairwise=True)

    head = run([case(number, letters) for number, letters in enumerate(outcomes)], setup=RECORDED, **fields)
    return head, run([case(number, "") for number in range(len(outcomes))], setup=RECORDED)


def qualities(losses, wins=0, cases=50):
    return steady([-1] * losses + [1] * wins + [0] * (cases - losses - wins))


def test_losses_beyond_noise_block_and_are_listed():
    head, baseline = judged("L" * 30 + "W" * 5 + "T" * 10 + "PP===", critical=[7])
    verdict = decide(head, baseline)
    pairwise = verdict.comparison.pairwise
    assert (len(pairwise.wins), len(pairwise.ties), len(pairwise.losses)) == (5, 15, 30)
    assert (pairwise.identical, pairwise.by_position, pairwise.status, pairwise.losses[0]) == (3, 2, "worse", "c7")
    assert set(found(verdict.failures)["dropped"]) == set(pairwise.losses)
    assert verdict.headline.endswith("; 5 wins, 15 ties and 30 losses")
    assert decide(head, baseline, [ACCEPT_LABEL]).exit_code == 0
    assert not decide(replace(head, policy=Policy(max_drop=0.5)), baseline).failures


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [("LWT" * 10, "noise"), ("W" * 12 + "T", "better"), ("=" * 5, "same"), ("L" + "=" * 19, "inconclusive")],
)
def test_what_does_not_block(outcomes, status):
    head, baseline = judged(outcomes)
    verdict = decide(head, baseline)
    assert (verdict.status, verdict.comparison.pairwise.status) == ("pass", status)
    assert verdict.is_safe == (status != "inconclusive")
    assert decide(replace(head, policy=Policy(fail_inconclusive=True)), baseline).exit_code == (not verdict.is_safe)


def test_a_gain_in_one_criterion_neither_hides_a_loss_nor_looks_like_one():
    verdict = decide(*judged(["WL"] * 12))
    assert (verdict.failures[0].values["metric"], len(verdict.comparison.pairwise.losses)) == ("pairwise.2", 12)
    noise = decide(*judged(["WL", "LW", "WW", "LL"] * 15))
    assert noise.is_safe
    assert len(noise.comparison.pairwise.wins) == len(noise.comparison.pairwise.losses)


@pytest.mark.parametrize(
    ("outcomes", "rule", "status"),
    [
        ("P" * 10 + "=" * 40, "judge_follows_position", "error"),
        ("PPPWL", "judge_follows_position", "pass"),
        ("E" * 9 + "T", "judge_errored", "error"),
        ("EE" + "=" * 98, "judge_errored", "error"),
        ("E" + "T" * 49, "judge_errored", "pass"),
    ],
)
def test_a_judge_that_measured_nothing_is_never_green(outcomes, rule, status):
    verdict = decide(*judged(outcomes))
    assert (verdict.status, list(found(verdict.errors + verdict.concerns))) == (status, [rule])


def test_a_loss_shows_through_a_biased_judge_and_an_error_hides_no_critical_case():
    assert decide(*judged("P" * 40 + "L" * 10)).status == "fail"
    assert found(decide(*judged("E" + "T" * 49, critical=[0])).errors) == {"critical_hidden": ("c0",)}


def test_it_says_when_the_longer_answer_nearly_always_wins():
    assert "longer_wins" in found(decide(*judged("W" * 10, longer="new")).remarks)
    assert "longer_wins" not in found(decide(*judged("WL" * 10, longer="new")).remarks)


@pytest.mark.parametrize("suite", [Suite(), Suite(record=1), Suite(setup=VENDOR), Suite(shards=3)])
def test_a_loss_is_confirmed_by_asking_again(suite):
    verdict, calls = suite.pull_request(ZEROS, qualities(30, 5), 0)
    assert verdict.failures[0].values["repeated"]
    assert verdict.comparison.pairwise.tallies["0"][2] > 1
    assert suite.shards or 35 <= calls <= 2 * 35  # the identical answers are not asked for again


def test_a_spell_of_bad_answers_or_a_vendors_drift_is_no_loss():
    suite, rng = Suite(), Random(0)
    verdict = suite.decide(suite.ask(sampled(-3), rng), suite.ask(SAME, rng, 4), SAME, SAME, rng)
    assert verdict.status == "pass"
    for setup, status in ((VENDOR, "pass"), (OWN_SERVER, "fail")):
        assert Suite(setup=setup).pull_request(SAME, sampled(-3), 0, drifted=True)[0].status == status


@pytest.mark.parametrize("setup", [TARGET, VENDOR, OWN_SERVER])
@pytest.mark.parametrize(("record", "shards"), [(4, 0), (1, 0), (4, 2)])
def test_a_critical_case_that_reliably_loses_blocks_whatever_won(setup, record, shards):
    verdict, _ = Suite(10, record, 1, setup, shards).pull_request(ZEROS, qualities(1, 9), 0)
    assert found(verdict.failures) == {"critical_broken": ("0",)}


def test_simulated_rates():
    def blocked(before, after, trials):
        return sum(Suite().pull_request(before, after, seed)[0].exit_code for seed in range(trials)) / trials

    assert blocked(ZEROS, mixed(0.6, 0.1), 10) >= 0.9
    assert blocked(SAME, SAME, 20) == 0


def test_through_the_command_in_shards_and_from_a_redacted_file(workspace, model):
    judge = model(
        lambda call: json.dumps(
            {"reason": "fuller", "winner": "AB"[call.prompt.index("Xthin") < call.prompt.index("Xfull")]}
        )
    )
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}"} for n in range(24)])
    flags = (
        "--dataset",
        "cases.json",
        "--provider",
        "python",
        "--target",
        "app.py:answer",
        "--check",
        "pairwise:Says more",
    )
    flags += ("--judge-provider", "openai", "--judge-model", "j", "--judge-base-url", f"{judge.url}/v1")
    workspace.write("app.py", "def answer(query):\n    return 'Xfull'\n")
    assert "only recorded" in workspace.run("run", *flags, "--out", "main.json", expect=0).output
    workspace.write("app.py", "def answer(query):\n    return 'Xthin'\n")
    against = ("regression", *flags, "--baseline", "main.json")
    workspace.run(*against, "--out", "pr.json", "--redact", expect=1)
    assert "needs its answers" in workspace.run(*against, "--baseline", "pr.json", expect=2).stderr
    workspace.run("compare", "main.json", "pr.json", "--out", "again.json", expect=1)
    for n in (1, 2):
        workspace.run(*against, "--shard", f"{n}/2", "--out", f"{n}.json", expect=0)
    workspace.run("merge", "1.json", "2.json", "--out", "merged.json", expect=1)
    first, *others = (workspace.json(f"{name}.json")["comparison"]["pairwise"] for name in ("pr", "again", "merged"))
    assert (len(first["losses"]), first["wins"], first["ties"]) == (24, [], [])
    assert others == [first, first]
    workspace.run("run", *flags, "--out", "alone.json", expect=0)
    workspace.run("compare", "main.json", "alone.json", expect=3)


@pytest.mark.real
def test_a_random_half_of_llmbars_better_answers_is_rarely_blocked(public_data):
    """Each side has the better answer of a random half of the pairs, and GPT-4's recorded verdicts decide."""
    lines = (public_data / "runs/pairwise_llmbar.jsonl").read_text("utf-8").splitlines()
    verdicts = [json.loads(line)["judges"]["GPT-4"] for line in lines]

    def outcome(verdict, ours):
        winners = {verdict["order_12"], verdict["order_21"]}
        return "E" if None in winners else "P" if len(winners) > 1 else "W" if winners == {ours} else "L"

    rng, draws = Random(0), 500
    blocked = sum(
        decide(*judged([outcome(v, rng.choice((1, 2))) for v in verdicts])).status == "fail" for _ in range(draws)
    )
    print(f"{blocked} of {draws} blocked")
    assert blocked <= 0.02 * draws


@pytest.mark.parametrize("record", [1, 4])
def test_cases_that_now_get_a_refusal_every_time_are_broken(record):
    verdict, _ = Suite(20, record).pull_request(SAME, refusing(7), 0)
    assert (verdict.status, verdict.comparison.broken) == ("fail", tuple("0123456"))


def test_repeated_wins_pay_for_repeated_losses():
    assert [Suite(20).pull_request(ZEROS, qualities(2, wins), 0)[0].status for wins in (1, 2)] == ["fail", "pass"]


def test_losing_again_and_again_to_one_lucky_answer_proves_nothing():
    verdict, _ = Suite(10, record=1, critical=3).pull_request(SAME, sampled(-9, only=1), 0)
    assert (verdict.status, found(verdict.concerns)["unconfirmed"][0]) == ("pass", "0")


def test_answers_that_were_not_compared_are_an_error_unless_there_was_nothing_to_compare_with():
    head, baseline = judged("---")
    assert (decide(head).status, decide(head).concerns[0].rule) == ("pass", "only_recorded")
    for before in (replace(baseline, redacted=True), baseline):
        assert list(found(decide(head, before).errors)) == ["not_judged"]
    head, baseline = judged("TT-")
    with_a_new_case = decide(head, replace(baseline, results=baseline.results[:2]))
    assert (with_a_new_case.is_safe, found(with_a_new_case.remarks)["only_recorded"]) == (True, ("c2",))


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
