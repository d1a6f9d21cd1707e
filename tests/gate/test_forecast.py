"""The dry run's estimate of the extra calls, against what the gate then asks."""

from random import Random

import pytest

from benchmarks.verdict import measure
from benchmarks.verdict_scenarios import HARMLESS
from benchmarks.verdict_world import TARGET, World
from ciel_eval.pipeline.estimate import further_answers
from tests.support.gating import runs


def forecast(head, baseline):
    return further_answers(head, baseline, {result.case.id: 1 for result in head.results})


@pytest.mark.parametrize("name", ["Steady, 80 flaky", "50 agent tasks"])
def test_the_estimate_follows_the_baselines_noise(name):
    tally = measure(name, "Target", "test", range(100))
    estimates = [forecast(*World(HARMLESS[name](Random(n)), f"seed {n}").runs(TARGET)) for n in range(2)]
    assert sum(estimates) / 2 == pytest.approx(tally["calls"] / tally["trials"], rel=0.5)


def test_a_baseline_with_no_noise_costs_only_the_critical_cases_second_answers():
    assert forecast(*runs({}, size=20)) == 0
    assert forecast(*runs({}, size=20, case_fields={"steady-0": {"critical": True}})) == 1
