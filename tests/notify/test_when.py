"""When alerts are sent, over hundreds of simulated nights.

The Monitor is called directly: the nights need a clock and latencies, and a command each would take minutes.
"""

import json
import shutil
from pathlib import Path

import pytest

from ciel_eval.core.errors import INTERRUPTED
from ciel_eval.core.history import AlertRules
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import BaselineRef, Origin, Policy, Shard
from ciel_eval.core.secrets import Secrets
from ciel_eval.gate import Gate
from ciel_eval.gate.pairing import pair_up
from ciel_eval.notify.monitor import Monitor
from ciel_eval.report.wording import put_into_words
from ciel_eval.store.history import read_history
from tests.support import builders
from tests.support.loopback import Respond
from tests.support.past_runs import DAY, MARCH_1, RUN_URL, commit, course_line


class Nights:
    """Each call is the next night's run of 200 cases, judged by the real gate and seen by a new Monitor."""

    def __init__(self, history, env, **rules):
        self.history, self.env, self.rules = history, env, AlertRules(**rules)
        self.night = 0
        self.last = None
        self.warnings = []

    def __call__(self, failing=0, *, latency=100.0, compare=False, record=True, first="case-0", reused=False, **fields):
        failed = range(failing) if isinstance(failing, int) else failing
        answers = [builders.answer(index not in failed, latency_ms=latency) for index in range(200)]
        for answer in answers:
            answer.reused = reused
        results = [builders.result(f"case-{i}" if i else first, answer) for i, answer in enumerate(answers)]
        self.night += 1
        origin = Origin(commit(self.night), "main", RUN_URL)
        usual = {"id": f"run-{self.night}", "started_at": MARCH_1 + self.night * DAY, "origin": origin}
        run = builders.run(results, **{**usual, "policy": Policy(deterministic=True), **fields})
        baseline = self.last if compare is True else compare or None
        run.baseline = baseline and BaselineRef(baseline.id, "results.json", baseline.origin)
        run.verdict = Gate(run, baseline, pair_up(run, baseline), can_ask=False).verdict()
        put_into_words(run)
        monitor = Monitor(self.history, self.rules, Runtime(self.env, Secrets(self.env)))
        self.warnings = monitor.warnings + monitor.observe(run, record=record)
        self.last = run
        return run

    def pull_request(self, failing):
        return self(failing, origin=Origin("d" * 40, "topic", pull_request=True))


@pytest.fixture
def nights(tmp_path, slack):
    """`nights(**rules)` gives a Nights with a history, which alerts to `slack`."""
    return lambda **rules: Nights(tmp_path / "history.jsonl", slack.env, **rules)


def titles(slack):
    return [text.splitlines()[0].strip("*").partition(": ")[2] for text in slack.heard()]


def story(night, slack, failing, **fields):
    """The title of each night's alert, or an empty text."""
    told = []
    for count in failing:
        night(count, **fields)
        told.append("".join(titles(slack)))
    return told


def test_a_breach_says_what_happened_by_how_much_and_where(nights, slack):
    nights()(50, version_label="v2")
    assert slack.heard() == [
        "*ciel-eval faq: pass_rate breach*\n"
        "• pass_rate is 75.0%, 5.0 points under its minimum of 80.0%\n"
        "Run run-1, 2026-03-02 00:00 UTC, branch main, commit c000001, version v2, openai/a-model, 200 cases\n"
        f"<{RUN_URL}|Open the run>"
    ]


def test_only_a_change_of_state_alerts(nights, slack):
    breach = "pass_rate breach"
    assert story(nights(), slack, [0, 50, 52, 50, 0, 0, 50]) == ["", breach, "", "", "recovered", "", breach]


def test_with_no_history_every_breach_alerts_whatever_the_rule(slack):
    night = Nights(None, slack.env, rule="three-falls")
    assert story(night, slack, [50, 50, 0]) == ["pass_rate breach", "pass_rate breach", ""]
    assert night.last.trend is None


def test_a_second_problem_alerts_while_the_first_lasts(nights, slack):
    night = nights(preset="course")
    night(35)
    slack.heard()
    assert night(35, latency=6200).verdict.status == "pass"
    assert slack.heard()[0].splitlines()[1:3] == [
        "• latency_p95 is 6,200 ms, 1,200 ms over its maximum of 5,000 ms",
        "• As before: pass_rate is 82.5%, 2.5 points under its minimum of 85.0%",
    ]
    night(35)
    assert titles(slack) == ["partly recovered"]


def test_the_users_limits_replace_the_presets_and_one_met_exactly_holds(nights, slack):
    night = nights(preset="course", minimums={"pass_rate": 0.825, "pass_rat": 1})
    assert story(night, slack, [35, 36]) == ["", "pass_rate breach"]
    assert night.warnings == ["The alert limit on 'pass_rat' was not applied: this run did not measure it"]


@pytest.mark.parametrize("by_gate", [True, False])
def test_a_metric_that_was_not_measured_neither_recovers_nor_alerts_again(nights, slack, by_gate):
    limit = {"latency_p95": 1000}
    night, policy = nights(maximums={} if by_gate else limit), Policy(maximums=limit if by_gate else {})
    night(latency=2000, policy=policy)
    night(latency=None)
    night(latency=2000, policy=policy)
    assert titles(slack) == ["latency_p95 breach"]


def test_the_latency_of_reused_answers_is_no_point_and_no_news(nights, slack):
    night, policy = nights(), Policy(maximums={"latency_p95": 1000})
    night(latency=2000, policy=policy)
    assert story(night, slack, [0, 0], latency=500, reused=True, policy=policy) == ["latency_p95 breach", ""]
    assert ["latency_p95" in entry.metrics for entry in read_history(night.history).entries] == [True, False, False]


def test_a_rise_over_the_baseline_alerts(nights, slack):
    night = nights()
    night(latency=100)
    night(latency=300, compare=True, policy=Policy(max_rise={"latency_p50": 0.2}))
    assert "latency_p50 rose by 200.0%, where 20.0% is allowed" in slack.heard()[0]


def test_mean_of_3_ignores_one_bad_night(nights, slack):
    told = story(nights(rule="mean-of-3"), slack, [20, 20, 50, 20, 60, 20, 20])
    assert told == ["", "", "", "", "pass_rate breach", "recovered", ""]


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        ([20, 50, 20, 50, 20], ["", "", "", "", ""]),
        ([10, 30, 45, 50, 49, 20], ["", "", "", "pass_rate breach", "", "recovered"]),
        ([0, 4, 8, 12, 0], ["", "", "", "pass_rate warning", "recovered"]),
        ([0, 100, 100, 100], ["", "", "", "pass_rate breach"]),
    ],
)
def test_the_strictest_rule_waits_for_three_losses_or_three_breaches(nights, slack, failing, expected):
    assert story(nights(rule="three-falls"), slack, failing) == expected


def test_a_regression_lasts_until_its_cases_pass_although_the_baseline_moves_on(nights, slack):
    night = nights()
    night()
    night([3, 4], compare=True)
    [text] = slack.heard()
    for part in ("faq: regression", "Broken: case-3, case-4", "-1.0 points", "c000001..c000002"):
        assert part in text
    assert story(night, slack, [[3, 4], [3, 4, 9], [9], []], compare=True) == ["", "regression", "", "recovered"]


def test_the_same_regression_from_a_fixed_baseline_alerts_once(nights, slack):
    night = nights()
    assert story(night, slack, [60, 60, 0], compare=night()) == ["regression", "", "recovered"]


def test_a_slope_of_half_a_point_alerts_once_and_names_the_commits(nights, slack):
    night = nights()
    for failing in [10] * 5 + list(range(11, 22)):
        assert night(failing).verdict.status == "pass"
    [text] = slack.heard()
    assert "95.0% → 92.0%" in text and "since run run-6 (commit c000006): commits c000005..c000011" in text
    assert night.last.trend.startswith("Trend: pass_rate is worsening")
    assert story(night, slack, [10]) == ["recovered"]


def test_a_slope_that_ends_in_a_collapse_is_no_recovery(nights, slack):
    night = nights()
    story(night, slack, range(10, 17))
    night(100)
    assert "As before: pass_rate has worsened, 94.5% → 50.0%" in slack.heard()[0]


def test_a_step_within_the_limits_alerts_once_and_is_over_only_when_the_metric_is_back(nights, slack):
    night = nights()
    story(night, slack, [2] * 8)
    night(30)
    [text] = slack.heard()
    assert "from 99.0% to 85.0% at run run-9 (commit c000009): commits c000008..c000009" in text
    assert "(commit c000009)" in night.last.trend
    assert story(night, slack, [31, 29, 30, 30, 30, 30, 30, 30, 20, 3, 2]) == [""] * 9 + ["recovered", ""]


def test_a_second_step_alerts_and_a_level_that_lasts_gets_no_all_clear(nights, slack):
    night = nights()
    told = story(night, slack, [2] * 8 + [14] * 3 + [36] * 23)
    assert {run: title for run, title in enumerate(told) if title} == {8: "pass_rate dropped", 12: "pass_rate dropped"}
    assert read_history(night.history).entries[-1].problems == ()


def test_under_a_noise_rule_a_step_must_last_three_runs(nights, slack):
    told = story(nights(rule="mean-of-3"), slack, [2] * 8 + [30] * 3)
    assert told == [""] * 10 + ["pass_rate dropped"]


def test_the_end_of_a_step_is_told_again_if_it_was_not_delivered(nights, slack):
    night = nights()
    story(night, slack, [2] * 8 + [30])
    working, slack.handle = slack.handle, lambda call: Respond(b"no_service", 404)
    story(night, slack, [2])
    slack.handle = working
    assert story(night, slack, [2, 2]) == ["recovered", ""]


@pytest.mark.parametrize(
    ("suite", "failing", "title"),
    [("slid", 21, ""), ("slid", 10, "recovered"), ("broke", 60, ""), ("broke", 0, "recovered"), ("stepped", 30, "")],
)
def test_an_upgrade_sends_only_what_is_news(nights, slack, suite, failing, title):
    """The first release wrote this history, and had told Slack of all that it found: a slide, a regression with a
    breach, and a step that it took for a slide."""
    night = nights(minimums={"pass_rate": 0.75})
    shutil.copy(Path(__file__).with_name("history-1.0.0.jsonl"), night.history)
    night.night = 100
    baseline = suite == "broke" and Nights(None, {})(suite=suite)
    assert story(night, slack, [failing], suite=suite, compare=baseline) == [title]


def test_a_partial_run_is_no_point_and_ends_no_problem(nights, slack):
    night = nights()
    story(night, slack, [50])
    before = night.history.read_bytes().replace(b'"cases":200', b'"cases":900')
    night.history.write_bytes(before)
    assert story(night, slack, [0], total_cases=900) == [""]
    assert night.history.read_bytes() == before
    assert "not recorded" in night.warnings[0]
    assert story(night, slack, [50, 50], total_cases=900) == ["pass_rate breach"] * 2


def test_a_run_that_could_not_evaluate_alerts_once_and_settles_nothing(nights, slack):
    night = nights()
    night(50)
    slack.heard()
    for _ in range(2):
        night(200, aborted="the provider refused the key")
    [text] = slack.heard()
    assert "could not evaluate" in text and text.count("refused the key") == 1
    night(50)
    assert slack.heard()[0].splitlines()[1:3] == [
        "• Recovered: the suite can be evaluated again; pass_rate is 75.0%",
        "• As before: pass_rate is 75.0%, 5.0 points under its minimum of 80.0%",
    ]
    assert [entry.verdict for entry in read_history(night.history).entries] == ["fail", "error", "error", "fail"]


def test_a_pull_request_sees_mains_trend_and_neither_writes_nor_alerts(nights, slack):
    night = nights()
    story(night, slack, [20, 20, 20])
    before = night.history.read_bytes()
    assert night.pull_request(100).trend == "Trend: pass_rate is stable at 90.0% over 3 runs."
    assert (night.history.read_bytes(), slack.heard()) == (before, [])


def test_pull_requests_alert_when_asked_but_never_end_mains_problems(nights, slack):
    night = nights(pull_requests=True)
    story(night, slack, [50])
    night.pull_request(0)
    night(0, record=False)
    night.pull_request(50)
    [text] = slack.heard()
    assert "pull request" in text


def test_each_suite_and_its_red_team_have_a_state_of_their_own(nights, slack):
    night = nights()
    for fields in ({}, {"suite": "other"}, {"mode": "redteam"}) * 2:
        night(50, **fields)
    assert [text.split(":")[0] for text in slack.heard()] == [
        f"*ciel-eval {n}" for n in ("faq", "other", "faq (red team)")
    ]


def test_of_overlapping_runs_the_last_to_end_holds_the_state(nights, slack):
    night = nights()
    night(0, started_at=1010, duration_s=10)
    night(50, started_at=1000, duration_s=60)
    night(50)
    assert titles(slack) == ["pass_rate breach"]


def test_a_shard_is_not_a_run(nights, slack):
    night = nights(preset="course")
    night(200, shard=Shard(1, 2, 400, "digest", ()))
    assert not night.history.exists() and slack.heard() == []


def test_runs_continue_the_courses_series(nights, slack):
    night = nights()
    night.history.write_text("\n".join(course_line(day, 0.96 - day / 100, name="faq") for day in range(1, 5)))
    night(18)
    assert "95.0% → 91.0% over 5 runs (-1.0 points a run), since run run_2" in slack.heard()[0]


def test_an_entry_carries_its_limits_and_at_most_50_ids(nights):
    night = nights(maximums={"latency_p95": 1000})
    night(120, compare=night(), policy=Policy(deterministic=True, floor=0.5))
    line = json.loads(night.history.read_text().splitlines()[1])
    assert line["broken"] == line["failing"] == [f"case-{index}" for index in range(50)]
    limits = [(limit["metric"], limit["bound"], limit["held"]) for limit in line["limits"]]
    assert limits == [("pass_rate", 0.5, False), ("latency_p95", 1000, True)]


@pytest.mark.parametrize(
    ("failing", "compare", "expected"),
    [([50, 50, 50], False, "pass_rate breach"), ([2, 2, 2], True, "regression"), ([0, 0, 0], False, "recovered")],
)
def test_what_could_not_be_delivered_is_sent_by_the_next_run(nights, slack, failing, compare, expected):
    night = nights()
    story(night, slack, [50 if expected == "recovered" else 0])
    working, slack.handle = slack.handle, lambda call: Respond(b"no_service", 404)
    story(night, slack, failing[:1], compare=compare)
    assert night.warnings == ["The slack alert was not delivered: the webhook answered HTTP 404 (no_service)"]
    slack.handle = working
    assert story(night, slack, failing[1:], compare=compare) == [expected, ""]


def test_a_history_that_cannot_be_written_warns_and_the_alert_still_goes(tmp_path, slack):
    (tmp_path / "file").touch()
    night = Nights(tmp_path / "file" / "history.jsonl", slack.env)
    assert story(night, slack, [50]) == ["pass_rate breach"]
    assert night.warnings[0].startswith("The run was not recorded: ")


def test_rules_with_no_channel_warn():
    night = Nights(None, {"SLACK_WEBHOOK_URL": ""}, preset="course")
    night(50)
    assert night.warnings == ["No alert can be sent: set SLACK_WEBHOOK_URL, or SMTP_HOST and SMTP_TO"]


def test_a_cancelled_run_is_recorded_and_neither_alerts_nor_ends_a_problem(nights, slack):
    night = nights(minimums={"pass_rate": 0.9})
    night(30)
    assert len(slack.heard()) == 1
    night(aborted=INTERRUPTED)
    night(30)
    assert slack.heard() == []
    assert [entry.verdict for entry in read_history(night.history).entries][1] == "error"


def test_a_slope_at_one_commit_points_at_the_model(nights, slack):
    night = nights()
    for failing in range(10, 15):
        night(failing, origin=Origin("abcdef12"), version_label=f"v{failing}")
    [text] = slack.heard()
    assert "all at commit abcdef1, so look at the model" in text and "version v10 → v14" in text
