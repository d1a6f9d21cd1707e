import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks import trends as benchmark
from ciel_eval.core.run import Origin
from ciel_eval.report.history import span, summary
from ciel_eval.trends import analyse, fit_line, series_of
from tests.support.past_runs import committed, entries, entry


def line(start, step, runs=7):
    return [start + step * run for run in range(runs)]


def trend(values, metric="pass_rate"):
    return series_of(entries(values, metric)).trends[metric]


@given(st.lists(st.integers(0, 1000), min_size=3, max_size=20), st.sampled_from([1e-9, 1e-3, 1e4]))
def test_slope_and_p_value_agree_with_scipy(counts, scale):
    from scipy.stats import linregress

    assume(len(set(counts)) > 1)
    values = [count * scale for count in counts]
    ours, theirs = fit_line(values), linregress(range(len(values)), values)
    assert ours.slope == pytest.approx(theirs.slope, abs=scale * 1e-9)
    assert ours.p_value == pytest.approx(theirs.pvalue, abs=1e-7)


@pytest.mark.parametrize(
    ("metric", "values", "direction"),
    [
        ("pass_rate", [0.88, 0.89, 0.91, 0.92, 0.93], "improving"),
        ("pass_rate", [0.93, 0.92, 0.91, 0.89, 0.88], "worsening"),
        ("pass_rate", [0.9, 0.5], "too little data"),
        ("pass_rate", [0.1] * 7, "stable"),
        ("pass_rate", [0.9, 0.8, 0.95, 0.78, 0.9, 0.75, 0.85], "stable"),
        ("pass_rate", line(0.9, -0.004), "stable"),
        ("pass_rate", line(0.99, -0.02, 13) + [0.7] * 20, "stable"),
        ("latency_p95", line(900, 100), "worsening"),
        ("latency_p95", line(900, -100), "improving"),
        ("latency_p95", line(900, 1), "stable"),
        ("latency_p95", line(0.1, 2), "stable"),
        ("cost_per_request", line(0.0001, 0.00002), "worsening"),
        ("cost", [0.0] * 7, "stable"),
        ("tokens", line(50_000, 10), "stable"),
    ],
)
def test_a_trend_knows_its_metrics_direction_and_unit(metric, values, direction):
    assert trend(values, metric).direction == direction


@pytest.mark.parametrize("passed", range(100, 201, 7))
def test_a_slide_of_exactly_half_a_point_alarms_from_its_fifth_run(passed):
    values = [(passed - run) / 200 for run in range(9)]
    assert [trend(values[:runs]).alarming for runs in range(1, 10)] == [False] * 4 + [True] * 5


def test_a_slower_slide_alarms_once_it_has_cost_three_points():
    assert not trend(line(0.9, -0.002, 15)).alarming
    slow = trend(line(0.9, -0.002, 16))
    assert (slow.direction, slow.alarming, len(slow.runs)) == ("worsening", True, 16)


@pytest.mark.parametrize(
    ("values", "direction", "began"),
    [
        ([0.99, 0.99, 0.39], "worsening", 2),
        ([1.0, 0.9, 0.4], "worsening", 2),
        ([0.99, 0.98, 1.0, 0.99, 0.98, 0.99, 0.39], "worsening", 6),
        ([0.99] * 4 + [0.39] * 3, "worsening", 4),
        ([0.99] * 5 + [0.39] * 15, "worsening", 5),
        ([0.99] * 6 + [0.96], "worsening", 6),
        ([0.99] * 10 + [0.39] * 3 + [0.99], "improving", 13),
        ([0.7] * 10 + [0.99] * 9 + [0.8], "worsening", 19),
        ([0.99] * 8 + [0.39] * 3 + [0.99] * 8 + [0.85], "worsening", 19),
        ([0.99] * 8 + [0.39] + [0.99] * 8 + [0.9], "worsening", 17),
    ],
)
def test_a_step_is_found_at_its_run_even_behind_an_earlier_one(values, direction, began):
    found = series_of(committed(values)).trends["pass_rate"]
    assert (found.direction, found.began.run_id, found.step.age) == (direction, f"run-{began}", len(values) - began)


@pytest.mark.parametrize(
    ("values", "cases"),
    [
        ([0.99] * 18 + [0.39, 0.99], 200),
        ([0.99] * 9 + [0.97], 200),
        ([1.0] * 19 + [0.95], 20),
        ([0.9] * 3 + [0.5] * 20, 9),
    ],
    ids=["back already", "small", "one case", "long ago"],
)
def test_what_is_no_step(values, cases):
    runs = [entry(night, {"pass_rate": value}, cases=cases) for night, value in enumerate(values)]
    assert series_of(runs).trends["pass_rate"].direction == "stable"


def test_a_step_in_latency_alarms_only_from_its_second_run():
    found = [trend([800] * 9 + [2000] * runs, "latency_p95") for runs in (1, 2)]
    assert [(one.direction, one.alarming) for one in found] == [("worsening", False), ("worsening", True)]


@pytest.mark.parametrize(("steady", "sliding"), [(3, 5), (10, 7), (5, 12)])
def test_a_slope_names_the_run_at_which_it_began(steady, sliding):
    found = trend([0.95] * steady + line(0.94, -0.01, sliding))
    assert (found.direction, found.step, found.began.run_id) == ("worsening", None, f"run-{steady}")


@given(st.lists(st.floats(-1e12, 1e12) | st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=25), st.integers(-1, 3))
def test_any_values_give_a_trend_that_can_be_told(values, cases):
    runs = [entry(n, dict.fromkeys(("pass_rate", "cost"), value), cases=cases) for n, value in enumerate(values)]
    [series] = analyse(runs)
    assert all(
        (found.began is not None) == (found.direction in ("improving", "worsening")) for found in series.trends.values()
    )
    assert (summary(series) is None) == (len(values) < 3)


def test_a_growing_suite_is_no_rising_cost():
    runs = [entry(night, {"cost": cases / 1000}, cases=cases) for night, cases in enumerate(line(100, 20))]
    assert series_of(runs).trends["cost"].direction == "stable"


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


def test_errored_runs_are_listed_but_are_no_points():
    series = series_of([*entries([0.9] * 3), entry(3, {"pass_rate": 0.0}, verdict="error")])
    assert (len(series.entries), series.trends["pass_rate"].values) == (4, [0.9] * 3)


def test_suites_and_red_team_runs_are_series_of_their_own():
    runs = [entry(0), entry(1, suite="other"), entry(2, mode="redteam"), entry(3)]
    assert [(s.name, len(s.entries)) for s in analyse(runs)] == [("faq", 2), ("faq (red team)", 1), ("other", 1)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.9] * 9, "pass_rate is stable at 90.0% over 7 runs"),
        ([0.9, 0.92, 0.9], "pass_rate is stable between 90.0% and 92.0% over 3 runs"),
        ([0.9, 0.7, 0.9, 0.7, 0.9], "pass_rate swings between 70.0% and 90.0% over 5 runs, and is now 90.0%"),
        ([0.9] * 6 + [0.5], "pass_rate dropped from 90.0% to 50.0% at run run-6 (commit c000006)"),
        (
            [0.9] * 6 + [0.7, 0.49, 0.51],
            "pass_rate dropped from 90.0% to 50.0% over 2 runs, starting at run run-6 (commit c000006), "
            "and is now 51.0%",
        ),
        (
            line(0.95, -0.005),
            "pass_rate is worsening, 95.0% → 92.0% over 7 runs (-0.5 points a run), since run run-1 (commit c000001)",
        ),
    ],
)
def test_the_one_line_trend(values, expected):
    assert summary(series_of(committed(values))) == f"Trend: {expected}."


def test_a_span_points_at_the_model_when_no_commit_changed():
    runs = [entry(night, origin=Origin("abcdef12"), model=model) for night, model in enumerate(("m1", "m2"))]
    assert span(runs).startswith("all at commit abcdef1, so look at the model or the service; from 2026-03-01")
    assert span(runs).endswith("model m1 → m2")


def test_noise_on_twelve_metrics_seldom_alarms_and_a_slide_under_it_soon_does():
    assert benchmark.false_alarm_rate("noisy", 1000) < 0.008
    assert max(runs for runs, _ in benchmark.detections("noisy", lambda runs: 0.005 * runs, 20)) <= 12
    assert benchmark.detections("noisy", lambda runs: 0.1, 20) == [(1, 0)] * 20
