"""The statistics behind an alert on a trend, against scipy and in seeded simulations."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks import trends as benchmark
from ciel_eval.core.history import Entry
from ciel_eval.report.history import summary
from ciel_eval.trends import analyse, fit_line, series_of


def entry(night, metrics, **fields):
    return Entry(f"run-{night}", "faq", night * 86_400, metrics, verdict="pass", **fields)


def line(start, step, runs=7):
    return [start + step * run for run in range(runs)]


def trend(values, metric="pass_rate"):
    return series_of([entry(night, {metric: value}) for night, value in enumerate(values)]).trends[metric]


@given(st.lists(st.integers(0, 1000), min_size=3, max_size=20), st.sampled_from([1e-9, 1e-3, 1e4]))
def test_slope_and_p_value_agree_with_scipy(counts, scale):
    from scipy.stats import linregress

    assume(len(set(counts)) > 1)
    values = [count * scale for count in counts]
    ours, theirs = fit_line(values), linregress(range(len(values)), values)
    assert ours.slope == pytest.approx(theirs.slope, abs=scale * 1e-9)
    assert ours.p_value == pytest.approx(theirs.pvalue, abs=1e-7)


@pytest.mark.parametrize("passed", range(100, 201, 7))
def test_a_slope_of_exactly_half_a_point_alarms_from_its_fifth_run(passed):
    values = [(passed - run) / 200 for run in range(9)]
    assert [trend(values[:runs]).alarming for runs in range(1, 10)] == [False] * 4 + [True] * 5


def test_a_slower_slope_alarms_once_it_has_cost_three_points():
    assert not trend(line(0.9, -0.002, 15)).alarming
    slow = trend(line(0.9, -0.002, 16))
    assert (slow.direction, slow.alarming, len(slow.runs)) == ("worsening", True, 16)


def test_a_step_in_latency_alarms_only_from_its_second_run():
    found = [trend([800] * 9 + [2000] * runs, "latency_p95") for runs in (1, 2)]
    assert [(one.direction, one.alarming) for one in found] == [("worsening", False), ("worsening", True)]


@given(st.lists(st.floats(-1e12, 1e12) | st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=25), st.integers(-1, 3))
def test_any_values_give_a_trend_that_can_be_told(values, cases):
    runs = [entry(n, dict.fromkeys(("pass_rate", "cost"), value), cases=cases) for n, value in enumerate(values)]
    [series] = analyse(runs)
    assert all(
        (found.began is not None) == (found.direction in ("improving", "worsening")) for found in series.trends.values()
    )
    assert (summary(series) is None) == (len(values) < 3)


def test_advisory_scores_and_copies_of_the_pass_rate_never_alarm():
    names = ("pass_rate", "exact_match", "answer_relevance")
    runs = [entry(n, dict.fromkeys(names, x) | {"answer_relevance": x / 2}) for n, x in enumerate(line(0.9, -0.02))]
    trends = series_of(runs).trends
    assert [trends[name].direction for name in names] == ["worsening"] * 3
    assert [trends[name].alarming for name in names] == [True, False, False]


def test_a_labels_recall_is_shown_only_once_it_moves_and_never_alarms():
    runs = [entry(n, {"macro_f1": x, "recall.fraud": x, "recall.other": 1.0}) for n, x in enumerate([1.0] * 9 + [0.5])]
    shown = series_of(runs).shown
    assert {name: found.alarming for name, found in shown.items()} == {"macro_f1": True, "recall.fraud": False}


def test_noise_on_twelve_metrics_seldom_alarms_and_a_slope_under_it_soon_does():
    assert benchmark.false_alarm_rate("noisy", 1000) < 0.008
    assert max(runs for runs, _ in benchmark.detections("noisy", lambda runs: 0.005 * runs, 20)) <= 12
    assert benchmark.detections("noisy", lambda runs: 0.1, 20) == [(1, 0)] * 20
