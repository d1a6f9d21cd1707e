import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings, strategies

from ciel_eval.core.history import MAX_IDS
from ciel_eval.core.run import Origin
from ciel_eval.core.verdict import Limit
from ciel_eval.report.charts import BOTTOM, TOP, line_chart
from ciel_eval.report.dashboard import _troubles, render_dashboard
from ciel_eval.trends import analyse
from tests.support.github_markdown import Parsed
from tests.support.past_runs import commit, committed
from tests.support.reported import history_saying, markup, nightly


def troubles(suite):
    return list(_troubles(suite))


def flakiest(entries):
    page = render_dashboard(analyse(entries))
    return re.findall(r'<div class="flaky">\s*<code>(.*?)</code>\s*<span.*?>(.*?)</span>', page)


def test_each_suite_has_a_chart_a_metric_with_its_trend():
    sliding = [nightly(day, pass_rate=0.95 - day / 100, latency_p95=800) for day in range(12)]
    page = render_dashboard(analyse([*sliding, replace(nightly(0, pass_rate=1.0), suite="legal")]))
    assert re.findall(r'role="img" aria-label="(.*?)"', page) == [
        "Pass rate over 12 runs: worsening",
        "Latency, p95 over 12 runs: stable",
        "Pass rate over 1 run: too little data",
    ]
    assert re.findall(r'href="#suite-(.)">(\w+)', page) == [("1", "faq"), ("2", "legal"), ("1", "faq")]
    assert "<script" not in page


def test_a_run_that_could_not_evaluate_is_listed_and_not_charted():
    entries = [nightly(0, pass_rate=0.9), replace(nightly(1, pass_rate=0.123), verdict="error")]
    page = render_dashboard(analyse(entries))
    assert page.count("<circle") == 1
    assert entries[1].date in page
    assert "12.3%" not in page
    assert re.findall("<b>(.*?)</b>", page) == ["unknown"]
    assert "Could not evaluate for 1 run, since run run-1" in page


def test_an_empty_history_says_how_to_fill_it():
    assert "--history FILE" in render_dashboard([])


def test_the_limit_is_drawn_where_it_applied_and_breaches_are_marked():
    def limited(day, value, bound):
        return replace(nightly(day, pass_rate=value), limits=(Limit("pass_rate", "min", bound, value, value >= bound),))

    entries = [nightly(0, pass_rate=0.5), limited(1, 0.8, 0.8), limited(2, 0.9, 0.8), limited(3, 0.8, 0.9)]
    chart = line_chart("pass_rate", entries)
    at_80, at_90 = chart.points[1].y, chart.points[2].y
    assert chart.limit == f"M123.5 {at_80}H274.5 M274.5 {at_90}H350.0"
    assert [point.alarming for point in chart.points] == [False, False, False, True]
    assert chart.limit_label == "≥ 90.0%"


@pytest.mark.parametrize("metric", ["pass_rate", "f1_token", "latency_p95", "cost"])
@settings(max_examples=50)
@given(values=strategies.lists(strategies.floats(-1e12, 1e12) | strategies.floats(0, 1), min_size=1, max_size=4))
@example(values=[274877906945.0])
def test_every_point_is_inside_the_plot_and_no_two_ticks_read_alike(metric, values):
    chart = line_chart(metric, [nightly(day, **{metric: value}) for day, value in enumerate(values)])
    assert all(TOP <= point.y <= BOTTOM for point in chart.points)
    assert 2 <= len({tick.label for tick in chart.y_ticks}) == len(chart.y_ticks) <= 7


def test_cases_that_go_back_and_forth_are_flaky_and_one_break_with_its_fix_is_not():
    failing = [(), ("swings", "broke"), ("broke",), ("swings",), ()]
    entries = [replace(nightly(day, pass_rate=0.9), failing=ids) for day, ids in enumerate(failing)]
    entries[-1] = replace(entries[-1], flaky=("found",))
    assert flakiest(entries) == [("found", "flaky in 1 run"), ("swings", "4 changes of outcome")]


def test_with_a_cut_list_a_case_before_the_cut_flips_and_one_pushed_past_it_does_not():
    lists = [tuple(f"case-{day % 2 + index}" for index in range(MAX_IDS)) for day in range(8)]
    entries = [replace(nightly(day, pass_rate=0.1), failing=ids) for day, ids in enumerate(lists)]
    assert flakiest(entries) == [("case-0", "7 changes of outcome")]
    page = render_dashboard(analyse(entries[::2]))
    assert "No case has gone" not in page and "In 4 runs more cases failed than the history lists" in page


@pytest.mark.parametrize(
    ("values", "first"),
    [
        ([1.0] * 10 + [1 - run / 100 for run in range(1, 16)], 10),
        ([1.0] * 10 + [1 - run / 100 for run in range(1, 16)] + [0.85] * 60, 10),
        ([1.0] * 20 + [1 - 0.15 * run / 280 for run in range(1, 281)], 20),
        ([0.7] * 30 + [1.0] * 30 + [0.85] * 200, 60),
        ([1.0] * 5 + [0.85], 5),
    ],
    ids=["sliding", "slid long ago", "very slowly", "after a rise", "just now"],
)
def test_a_loss_is_told_with_its_size_and_commit_although_every_run_passed(values, first):
    [suite] = analyse(committed(values))
    [trouble] = troubles(suite)
    assert re.search(f"100.0%.*85.0%.*commit {commit(first)[:7]}", trouble)


@pytest.mark.parametrize(
    "values", [[0.9] * 30, [0.9, 0.92, 0.88] * 40, [0.9] * 9 + [0.5] * 30 + [0.9], [0.5] * 9 + [0.9]]
)
def test_a_steady_or_recovered_suite_is_in_no_trouble(values):
    assert "in trouble<" not in render_dashboard(analyse(committed(values)))


def test_a_failing_gate_a_breach_and_an_unfixed_regression_are_troubles():
    steady = committed([0.9] * 4)
    failed = [replace(run, verdict="fail", broken=("a",), problems=("gate",)) for run in steady[1:3]]
    assert "2 runs, since run run-1" in troubles(*analyse([steady[0], *failed]))[0]
    slow = replace(steady[3], problems=("gate",), limits=(Limit("latency_p95", "max", 100, 300, False),))
    unfixed, breach = troubles(*analyse([steady[0], *failed, slow]))
    assert commit(1)[:7] in unfixed and "300 ms" in breach


@pytest.mark.real
@pytest.mark.parametrize("width", [1200, 390])
def test_in_a_browser_the_trouble_leads_and_each_point_names_its_own_commit(tmp_path, width):
    from tests.support.browser import chromium, open_file

    slid = committed([1.0] * 200 + [1 - 0.0015 * run for run in range(1, 101)])
    healthy = replace(slid[-1], suite="legal", time=slid[-1].time + 1, origin=Origin())
    (path := tmp_path / "dashboard.html").write_text(render_dashboard(analyse([*slid, healthy])))
    under_each_point = """points => points.map(point => {
        const box = point.getBoundingClientRect();
        return document.elementFromPoint(Math.round(box.x + box.width / 2), box.y + box.height / 2).textContent;
    })"""
    with chromium() as browser:
        page = open_file(browser, path, width=width)
        top = page.locator(".troubles")
        assert f"85.0%, since commit {commit(200)[:7]}" in top.inner_text()
        assert top.bounding_box()["y"] < 200
        assert page.locator(".eyebrow .pill").all_inner_texts() == ["in trouble", "pass"]
        assert "the charts show the last 120" in page.locator("#suite-1 .eyebrow").inner_text()
        page.locator("#suite-1 .chart").scroll_into_view_if_needed()
        tooltips = page.locator("#suite-1 .point").evaluate_all(under_each_point)
        assert [tooltip[-7:] for tooltip in tooltips] == [commit(run)[:7] for run in range(180, 300)]
        for _ in range(3):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert page.url.endswith("#suite-1")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.incidents == []


@settings(max_examples=15)
@given(text=markup)
def test_text_from_a_history_adds_no_element(text):
    page = render_dashboard(analyse(history_saying(f"a{text}"))).encode().decode()
    assert Parsed(page).tags == Parsed(render_dashboard(analyse(history_saying("harmless")))).tags


def test_a_line_that_falls_slowly_is_not_called_stable():
    entries = [nightly(day, pass_rate=0.95 - day / 1500, rubric=0.9 - day / 2000, format=0.9) for day in range(300)]
    said = re.findall(r'aria-label="(.*?) over 120 runs: (.*?)"', render_dashboard(analyse(entries)))
    assert dict(said) == {"Pass rate": "worsening", "rubric": "worsening", "format": "stable"}


def test_flaky_cases_that_are_left_out_are_counted_and_a_run_links_to_a_web_address_only():
    flaky, urls = tuple(f"c{n}" for n in range(14)), ("https://ci.example/1", "javascript:alert(1)")
    entries = [replace(nightly(n, pass_rate=0.9), flaky=flaky, origin=Origin(url=url)) for n, url in enumerate(urls)]
    page = render_dashboard(analyse(entries))
    assert "4 more cases" in page and re.findall('href="(.*?)"', page) == [urls[0]]
