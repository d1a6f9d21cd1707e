"""An agent's steps beside the baseline's."""

import pytest

from tests.support.reported import WRITES, call, case, compare, finding, right, says, wrong

LOOK, HELLO = call("get_order", id=1), says("Hello.", "user")
READS, OTHER_READS = ([call("search", page=sign * n) for n in range(1, 41)] for sign in (1, -1))
REFUNDS = [call("refund", id=1), call("refund", id=2)]
TALK = [step for n in range(1, 9) for step in (says(f"question {n}", "user"), says(f"answer {n}"))]
RUNS = {
    "vanished": ([LOOK, REFUNDS[0], says("Done.")], [call("search"), LOOK, says("Refunded.")]),
    "argument": [[call("refund", order={"id": 1, "items": ["a", item]})] for item in "bc"],
    "fails": ([call("cancel_order")], [call("cancel_order", outcome="failed")]),
    "reordered": (REFUNDS, REFUNDS[::-1]),
    "long": ([*READS, call("refund", id=7), *READS], [*OTHER_READS, call("refund", id=8), *READS]),
    "plain": ([says("yes")], [says("no")]),
    "chatty": (
        [HELLO, says("Your id?"), says("7", "user"), LOOK, says("Sorry.")],
        [HELLO, LOOK, says("Which?"), says("That.", "user"), says("Sure?"), says("Yes.", "user"), call("cancel_order")],
    ),
    "moved": (READS[:3], [*READS[1:3], READS[0]]),
}


@pytest.fixture(scope="module")
def reports(shared):
    cases = [case(name, right("", steps=before), wrong("", steps=now)) for name, (before, now) in RUNS.items()]
    paid = (
        right(f"Paid {n}", steps=[call("refund", amount=n), says(f"Paid {n}")], reports_tools=True) for n in (20, 200)
    )
    cases.append(case("passes", *paid, critical=True))
    cases.append(case("talk", None, wrong(steps=TALK, findings=[finding("contains", "no", turn=3)])))
    return compare(shared(), cases, both=WRITES, expect=1)


def changes(reports, name):
    return [row.get("change", "same") for row in reports.cases[name]["steps"]["rows"]]


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("vanished", {"Write no longer made": "refund(id=1)", "First difference, at step 1": "new: search()"}),
        ("argument", {"Write changed": 'refund: order.items[1] "b" → "c"'}),
        ("fails", {"Write no longer made": "cancel_order()"}),
        ("reordered", {"First difference, at step 1": "moved: refund(id=2)"}),
        ("chatty", {"New write": "cancel_order()"}),
        ("moved", {"First difference, at step 1": "moved: search(page=1)"}),
        ("passes", {"Write changed": "refund: amount 20 → 200"}),
        ("talk", {"Turn 3 failed": "question 3"}),
    ],
)
def test_every_report_leads_with_the_writes_and_then_the_first_difference(reports, name, summary):
    assert reports.cases[name]["steps"]["summary"] == [list(pair) for pair in summary.items()]
    assert all(f"{label}: {text}" in output for label, text in summary.items() for output in reports.plain)


def test_only_calls_differ_and_one_that_both_sides_make_has_at_most_moved(reports):
    assert changes(reports, "vanished") == ["new", "same", "gone", "reworded"]
    assert changes(reports, "moved") == ["moved", "same", "same", "moved"]
    assert [change for change in changes(reports, "chatty") if change != "reworded"] == ["same", "same", "new"]


def test_a_case_that_broke_by_its_writes_alone_has_no_tick(reports):
    assert (reports.cases["passes"]["kinds"], reports.outcomes["passes"]) == (["broken", "failing"], "Failure")


def test_the_one_changed_write_of_a_long_run_is_never_cut(reports):
    assert all("- refund(id=7) → ok" in output and "+ refund(id=8) → ok" in output for output in reports.plain)
    assert len(reports.tests["long"].result[0].text.splitlines()) < 35


def test_a_conversation_shows_the_turn_that_failed_and_what_led_to_it(reports):
    assert "  agent: answer 2\n  user: question 3\n  agent: answer 3\n" in reports.comment


def test_a_plain_answer_has_no_steps_to_show(reports):
    assert "steps" not in reports.cases["plain"]
