"""Pages that the command makes of public data, in Chromium. Each test leaves pictures of them in its folder."""

import pytest
from playwright.sync_api import expect

from tests.checks.test_public_agents import RECORDED, trial
from tests.checks.test_public_data import rows

pytestmark = pytest.mark.real

PHONE, DESK = 375, 1200


@pytest.fixture
def page(show, workspace):
    return lambda width: show(workspace.path / "page.html", width=width, height=900)


def compare(workspace, before, now, *flags):
    workspace.write("cases.json", before)
    workspace.run("run", "--dataset", "cases.json", "--out", "main.json", "--threshold", 0, *flags, expect=0)
    workspace.write("cases.json", now)
    reports = ("--html", "page.html", "--markdown", "comment.md")
    workspace.run("regression", "--dataset", "cases.json", "--baseline", "main.json", *reports, *flags)


def go_to(page, address):
    page.evaluate("address => { location.hash = address }", address)


def test_two_runs_of_an_agent_differ_only_where_their_calls_do(workspace, public_data, page):
    tau = rows(public_data / "runs/tau_airline_gpt4o.jsonl")
    compare(workspace, trial(tau, 0), trial(tau, 2), *RECORDED)
    for opened in map(page, (DESK, PHONE)):
        go_to(opened, "case=task-39")
        expect(opened.locator(".case[open] > :focus")).to_contain_text("task-39")
        differing = opened.locator(".case[open] .step-row:not([data-change=same], [data-change=reworded], .heading)")
        assert differing.count() == 1 and "cancel_reservation" in differing.inner_text()
    for case in opened.evaluate("JSON.parse(document.getElementById('data').textContent).cases"):
        steps = case["steps"]["rows"]
        gone, new = (
            {tuple(row[side][1::2]) for row in steps if row.get("change") == change}
            for change, side in (("gone", "before"), ("new", "now"))
        )
        assert not gone & new


def test_a_class_leads_to_the_cases_that_it_lost_and_back(workspace, public_data, page):
    data = rows(public_data / "runs/banking77_three_models.jsonl")
    before, now = (
        [
            {"id": r["id"], "query": r["text"], "expected": r["label"], "actual_output": r["predictions"][m]}
            for r in data
        ]
        for m in ("gpt-5.2", "claude-4.5-sonnet")
    )
    compare(workspace, before, now, "--provider", "recorded", "--check", "classify")
    for opened in map(page, (DESK, PHONE)):
        assert {"Unconfirmed 15", "Unconfirmed fix 15"} <= set(opened.locator("#kinds button").all_inner_texts())
        opened.locator("#matrix summary").click()
        emptied = opened.locator("#matrix td[data-is=pass] a", has_text="0").first
        emptied.click()
        expect(opened.locator("#cell")).to_be_visible()
        assert opened.locator(".case > summary .pill").first.inner_text() == "unconfirmed"
        opened.go_back()
        expect(emptied).to_be_in_viewport()
        opened.get_by_label("Order of the rows").select_option("size")
        sizes = [int(text.rpartition(" ")[2]) for text in opened.locator("#matrix tbody th span").all_text_contents()]
        assert len(sizes) == 77 and sizes == sorted(sizes, reverse=True)
        opened.get_by_label("Order of the rows").select_option("place")
        opened.locator("#matrix .scroll").evaluate("box => { box.scrollLeft = 300; box.scrollTop = 0 }")
        expect(opened.locator("#matrix tbody th span").first).to_be_in_viewport()
    assert opened.locator(".case").count() == 10  # so that a phone reaches the metrics


def solved_by(public_data, system):
    return [
        {"id": r["id"], "query": r["input"], "expected": r["expected"], "actual_output": r["systems"][system]["output"]}
        for r in rows(public_data / "recorded/gsm8k_4systems.jsonl")
    ]


def test_a_search_skips_the_checks_wording_and_takes_a_phrase(workspace, public_data, page):
    cases = solved_by(public_data, "6b_finetuning")
    workspace.write("cases.json", cases)
    workspace.run(
        "run", "--dataset", "cases.json", "--provider", "recorded", "--check", "number", "--html", "page.html"
    )
    opened = page(DESK)
    for typed in ('"last year"', "expected"):
        opened.get_by_role("searchbox").fill(typed)
        holding = sum(typed.strip('"') in f"{case['query']}\n{case['actual_output']}".lower() for case in cases)
        assert opened.get_by_role("status").inner_text().endswith(f" of {holding}")
    expect(opened.get_by_role("alert")).to_contain_text("why:")


def test_the_matrix_of_1319_cases_is_short_and_can_be_filtered(workspace, public_data, page):
    systems = ("175b_verification", "175b_finetuning", "6b_verification")
    for place, system in enumerate(systems):
        workspace.write("cases.json", solved_by(public_data, system))
        flags = ("--provider", "recorded", "--check", "number", "--version-label", f"a-long-name-of-a-model/{system}")
        workspace.run("run", "--dataset", "cases.json", *flags, "--out", f"{system}.json")
        results = workspace.json(f"{system}.json")
        for result in results["results"]:  # the data has no costs, and the chart needs some
            result["cost"] = 0.004 / 3**place
        workspace.write(f"{system}.json", results)
    workspace.run("compare", *(f"{system}.json" for system in systems), "--html", "page.html")
    for opened in map(page, (DESK, PHONE)):
        assert opened.evaluate("document.documentElement.scrollHeight") < 25_000
        assert opened.locator(".chart text").first.bounding_box()["height"] >= 10
        expect(opened.locator(".variants td", has_text="USD").first).to_be_in_viewport(ratio=1)
        opened.get_by_label("Show only").select_option("1")
        assert set(opened.locator(".cases tr:visible td:nth-child(2) .pill").all_inner_texts()) == {"fail"}
        opened.get_by_role("searchbox").fill("gsm8k-1318")
        assert opened.locator(".cases tbody tr:visible").count() <= 1
        opened.get_by_role("searchbox").fill("")
        opened.evaluate("scrollTo(0, 0)")
