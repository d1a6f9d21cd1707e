import re

import pytest

from tests.conftest import Workspace
from tests.support.browser import chromium, open_file
from tests.support.past_runs import commit, committed, jsonl, line


def limit(metric, kind, bound, value):
    return {"metric": metric, "kind": kind, "bound": bound, "value": value, "held": (value >= bound) == (kind == "min")}


def limited(night, value, bound):
    return line(night, {"pass_rate": value}, limits=[limit("pass_rate", "min", bound, value)])


def cut_list(night):
    return line(night, {"pass_rate": 0.1}, failing=[f"case-{night % 2 + index}" for index in range(50)])


SLOPE = [1 - run / 100 for run in range(1, 16)]
# By suite: its pass rates, and the run at which they began to drop.
LOSSES = {
    "under-way": ([1.0] * 10 + SLOPE, 10),
    "long-ago": ([1.0] * 10 + SLOPE + [0.85] * 60, 10),
    "very-slowly": ([1.0] * 20 + [1 - 0.15 * run / 280 for run in range(1, 281)], 20),
    "after-a-rise": ([0.7] * 30 + [1.0] * 30 + [0.85] * 200, 60),
    "just-now": ([1.0] * 5 + [0.85], 5),
}
HEALTHY = {
    "steady": [0.9] * 30,
    "noisy": [0.9, 0.92, 0.88] * 40,
    "recovered": [0.9] * 9 + [0.5] * 30 + [0.9],
    "improved": [0.5] * 9 + [0.9],
}
BLOCKED = [line(0), *(line(n, commit=commit(n), verdict="fail", broken=["a"], problems=["gate"]) for n in (1, 2))]
URLS = ("https://ci.example/1", "javascript:alert(1)")
SUITES = {
    **{name: committed(values) for name, (values, _) in LOSSES.items()},
    **{name: committed(values) for name, values in HEALTHY.items()},
    "metrics": [line(n, {"pass_rate": 0.95 - n / 1500, "rubric": 0.9 - n / 2000, "format": 0.9}) for n in range(300)],
    "errored": [line(0), line(1, {"pass_rate": 0.123}, verdict="error")],
    "limited": [line(0, {"pass_rate": 0.5}), limited(1, 0.8, 0.8), limited(2, 0.9, 0.8), limited(3, 0.8, 0.9)],
    "blocked": BLOCKED,
    "unfixed": [*BLOCKED, line(3, problems=["gate"], limits=[limit("latency_p95", "max", 100, 300)])],
    "flaky": [
        *(line(n, failing=ids) for n, ids in enumerate([(), ("swings", "broke"), ("broke",), ("swings",)])),
        line(4, flaky=["found"]),
    ],
    "cut": [cut_list(night) for night in range(8)],
    "always-cut": [cut_list(night) for night in range(0, 8, 2)],
    "many": [line(n, flaky=[f"c{case}" for case in range(14)], url=url) for n, url in enumerate(URLS)],
}


def dashboard(workspace, runs):
    workspace.write("history.jsonl", jsonl(*runs))
    workspace.run("dashboard", "--history", "history.jsonl", "--out", "site/index.html", expect=0)
    return workspace.read("site/index.html")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    runs = (run | {"suite": name} for name, runs in SUITES.items() for run in runs)
    return dashboard(Workspace(tmp_path_factory.mktemp("dashboard")), runs)


def section(page, name):
    return next(part for part in page.split('<section class="suite"') if f"<h2>{name}</h2>" in part)


def troubles(page, name):
    found = re.search(rf'<dt><a href="#(.*?)">{name}</a></dt>\s*<dd>(.*?)</dd>', page)
    assert not found or section(page, name).startswith(f' id="{found[1]}"')
    return re.findall("<p>(.*?)</p>", found[2]) if found else []


def flakiest(page, name):
    return re.findall(r'<div class="flaky">\s*<code>(.*?)</code>\s*<span.*?>(\D*\d+)', section(page, name))


def test_each_metric_has_a_chart_and_a_slow_decline_is_not_called_stable(page):
    said = re.findall(r'aria-label="(.*?) over 120 runs: (.*?)"', section(page, "metrics"))
    assert dict(said) == {"Pass rate": "worsening", "rubric": "worsening", "format": "stable"}
    assert "<script" not in page


def test_a_run_that_could_not_evaluate_is_listed_and_not_charted(page):
    shown = section(page, "errored")
    assert shown.count("<circle") == 1 and "2026-03-02" in shown and "12.3%" not in shown
    assert re.findall("<b>(.*?)</b>", shown) == ["unknown"] and "run-1" in troubles(page, "errored")[0]


def test_an_empty_history_says_how_to_fill_it(workspace):
    assert "--history FILE" in dashboard(workspace, [])


def test_the_limit_is_drawn_where_it_applied_and_breaches_are_marked(page):
    shown = section(page, "limited")
    marks, heights = zip(*re.findall(r'class="point(.*?)".*?cy="(.*?)"', shown), strict=True)
    assert f'd="M123.5 {heights[1]}H274.5 M274.5 {heights[2]}H350.0"' in shown
    assert marks == ("", "", "", " breach") and "≥ 90.0%" in shown


def test_cases_that_go_back_and_forth_are_flaky_and_one_break_with_its_fix_is_not(page):
    assert flakiest(page, "flaky") == [("found", "flaky in 1"), ("swings", "4")]


def test_with_a_cut_list_a_case_before_the_cut_is_flaky_and_one_pushed_past_it_is_not(page):
    assert flakiest(page, "cut") == [("case-0", "7")]
    assert "No case has" not in section(page, "always-cut") and "In 4 runs" in section(page, "always-cut")


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_told_with_its_size_and_commit_although_every_run_passed(page, name):
    [trouble] = troubles(page, name)
    assert re.search(f"100.0%.*85.0%.*commit {commit(LOSSES[name][1])[:7]}", trouble)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_steady_or_recovered_suite_is_in_no_trouble(page, name):
    assert troubles(page, name) == [] and "in trouble" not in section(page, name)


def test_a_failing_gate_a_breach_and_an_unfixed_regression_are_troubles(page):
    assert re.search(f"2 runs.*{commit(1)[:7]}", troubles(page, "blocked")[0])
    unfixed, breach = troubles(page, "unfixed")
    assert commit(1)[:7] in unfixed and "300 ms" in breach


def test_flaky_cases_that_are_left_out_are_counted_and_a_run_links_to_a_web_address_only(page):
    assert "4 more cases" in section(page, "many") and re.findall('href="(.*?)"', section(page, "many")) == [URLS[0]]


def test_only_the_scores_that_the_suite_uses_are_charted(workspace):
    workspace.write("cases.json", [{"query": "Capital of France?", "expected": "Paris"}])
    flags = ("--mock-response", "Paris", "--check", "contains", "--min", "exact_match=0.5", "--history", "h.jsonl")
    workspace.run("run", "--dataset", "cases.json", *flags, expect=0)
    run = workspace.json("h.jsonl")
    page = dashboard(workspace, [run])
    assert "f1_token" in run["metrics"] and "f1_token" not in page
    assert "contains over" in page and "exact_match over" in page


@pytest.mark.real
@pytest.mark.parametrize("width", [1200, 375])
def test_with_300_runs_in_a_browser_the_trouble_leads_and_each_point_names_its_commit(workspace, width):
    runs = committed([1.0] * 200 + [1 - 0.0015 * run for run in range(1, 101)])
    dashboard(workspace, [*runs, line(300, suite="<img src=x>" + "x" * 30)])
    under_each_point = """points => points.map(point => {
        const box = point.getBoundingClientRect();
        return document.elementFromPoint(Math.round(box.x + box.width / 2), box.y + box.height / 2).textContent;
    })"""
    with chromium() as browser:
        page = open_file(browser, workspace.path / "site/index.html", width=width, color_scheme="dark")
        top = page.locator(".troubles")
        assert re.search(f"100.0%.*85.0%.*{commit(200)[:7]}", top.inner_text()) and top.bounding_box()["y"] < 200
        assert page.locator(".eyebrow .pill").all_inner_texts() == ["in trouble", "pass"]
        assert "the last 120" in page.locator("#suite-1 .eyebrow").inner_text()
        page.locator("#suite-1 .chart").scroll_into_view_if_needed()
        tooltips = page.locator("#suite-1 .point").evaluate_all(under_each_point)
        assert [tooltip[-7:] for tooltip in tooltips] == [commit(run)[:7] for run in range(180, 300)]
        assert page.locator("#suite-1 .scroll").evaluate("runs => runs.scrollWidth <= runs.clientWidth")
        for _ in range(3):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert page.url.endswith("#suite-1")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 17, 23)"
        assert page.evaluate("document.documentElement.scrollWidth") <= width and page.incidents == []
