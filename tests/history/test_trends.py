"""Which way `history` says that a metric is going, and since which run. Each example is a suite of one file."""

import re

import pytest

from tests.conftest import Workspace
from tests.support.past_runs import committed, jsonl, line


def slope(start, step, runs=7):
    return [start + step * run for run in range(runs)]


DIRECTIONS = [
    ("pass_rate", [0.88, 0.89, 0.91, 0.92, 0.93], "improving"),
    ("pass_rate", [0.93, 0.92, 0.91, 0.89, 0.88], "worsening"),
    ("pass_rate", [0.9, 0.5], "too little data"),
    ("pass_rate", [0.1] * 7, "stable"),
    ("pass_rate", [0.9, 0.8, 0.95, 0.78, 0.9, 0.75, 0.85], "stable"),
    ("pass_rate", slope(0.9, -0.004), "stable"),
    ("rubric", slope(0.9, -0.0005, 300), "worsening"),
    ("rubric", slope(0.99, -0.02, 5) + [0.7] * 120, "stable"),
    ("latency_p95", slope(900, 100), "worsening"),
    ("latency_p95", slope(900, -100), "improving"),
    ("latency_p95", slope(900, 1), "stable"),
    ("latency_p95", slope(0.1, 2), "stable"),
    ("cost_per_request", slope(0.0001, 0.00002), "worsening"),
    ("cost", [0.0] * 7, "stable"),
    ("tokens", slope(50_000, 10), "stable"),
]
STEPS = [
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
]
SLOPES = [(3, 5), (10, 7), (5, 12)]  # steady runs, then worsening ones
NO_STEPS = {
    "back-already": committed([0.99] * 18 + [0.39, 0.99]),
    "small": committed([0.99] * 9 + [0.97]),
    "one-case": committed([1.0] * 19 + [0.95], cases=20),
    "growing": [line(n, {"cost": cases / 1000}, cases=cases) for n, cases in enumerate(slope(100, 20))],
    "errored": [*committed([0.9] * 3), line(3, {"pass_rate": 0.0}, verdict="error")],
}
SUITES = {
    **{f"direction-{n}": committed(values, metric) for n, (metric, values, _) in enumerate(DIRECTIONS)},
    **{f"step-{n}": committed(values) for n, (values, *_) in enumerate(STEPS)},
    **{f"slope-{first}": committed([0.95] * first + slope(0.94, -0.01, runs)) for first, runs in SLOPES},
    **NO_STEPS,
    "gradual": committed([0.9] * 6 + [0.7, 0.49, 0.51]),
    "both": [*committed([0.9] * 2), line(2, mode="redteam")],
}


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """By suite: all that is printed of it."""
    workspace = Workspace(tmp_path_factory.mktemp("trends"))
    workspace.write("history.jsonl", jsonl(*(run | {"suite": name} for name, runs in SUITES.items() for run in runs)))
    text = workspace.run("history", "--history", "history.jsonl", "--last", 1, expect=0).stdout
    _, *parts = re.split(r"(?m)^(.+): (?=\d+ runs?\b)", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def trend(text):
    """The direction of a suite's one metric, and the runs that it is about."""
    return re.split("  +", text.partition("\nMetric ")[2].splitlines()[1])[3:5]


@pytest.mark.parametrize("place", range(len(DIRECTIONS)))
def test_a_trend_knows_its_metrics_direction_and_unit(printed, place):
    assert trend(printed[f"direction-{place}"])[0] == DIRECTIONS[place][-1]


@pytest.mark.parametrize("place", range(len(STEPS)))
def test_a_step_is_found_at_its_run_even_behind_an_earlier_one(printed, place):
    (values, direction, began), text = STEPS[place], printed[f"step-{place}"]
    assert trend(text)[0] == direction and trend(text)[1].split()[1] == str(len(values) - began)
    assert f"at run run-{began} " in text


@pytest.mark.parametrize("name", NO_STEPS)
def test_what_is_no_step(printed, name):
    assert trend(printed[name])[0] == "stable"


@pytest.mark.parametrize("first", [first for first, _ in SLOPES])
def test_a_slope_names_the_level_and_the_run_at_which_it_began(printed, first):
    assert re.search(f"worsening, 95.0% → .*since run run-{first} ", printed[f"slope-{first}"])


def test_a_step_over_two_runs_names_its_start_and_the_latest_value(printed):
    assert re.search("90.0% to 50.0% over 2 runs.*run-6.*51.0%", printed["gradual"])


def test_red_team_runs_are_a_series_of_their_own(printed):
    assert (printed["both"][:6], printed["both (red team)"][:5]) == ("2 runs", "1 run")


def test_the_comment_has_one_line_on_a_trend_that_swings(workspace):
    workspace.write("history.jsonl", jsonl(*committed([1.0, 0.7, 1.0, 0.7])))
    workspace.write("faq.json", [{"query": "Hello", "expected": "hello"}])
    flags = ("--mock-response", "hello", "--history", "history.jsonl", "--markdown", "comment.md")
    workspace.run("run", "--dataset", "faq.json", *flags, expect=0)
    assert re.search("Trend: .*between 70.0% and 100.0% over 5 runs.*now 100.0%", workspace.read("comment.md"))


def test_the_comment_does_not_call_a_slow_decline_stable(workspace):
    workspace.write("history.jsonl", jsonl(*committed(slope(0.7, -0.001, 200))))
    workspace.write("faq.json", [{"query": str(n), "expected": "hello" if n % 2 else "bye"} for n in range(200)])
    flags = ("--mock-response", "hello", "--history", "history.jsonl", "--markdown", "comment.md", "--threshold", 0)
    workspace.run("run", "--dataset", "faq.json", *flags, expect=0)
    assert re.search("Trend: .*dropped from 70.0% to 50", workspace.read("comment.md"))
