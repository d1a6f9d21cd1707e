"""The two pages in a real Chromium. Every test also proves that nothing ran, failed or was fetched."""

import random
from dataclasses import replace
from functools import cache
from importlib.resources import files

import pytest
from playwright import sync_api as playwright

from ciel_eval.core.answer import Answer, Finding, Grade, Preference
from ciel_eval.core.provider import Capabilities, Reply
from ciel_eval.core.requests import ModelRequest, pieces_of
from ciel_eval.core.run import Grading, Setup
from ciel_eval.core.steps import Step
from ciel_eval.core.verdict import Pairwise
from ciel_eval.report.dashboard import render_dashboard
from ciel_eval.trends import analyse
from tests.support.browser import open_file
from tests.support.builders import answer, errored, result
from tests.support.reported import compared, flipped, history_saying, many_broken, render_html, saying

pytestmark = pytest.mark.real

FULL_OF_MARKUP = "\"'></script></title><script>alert(1)</script><img src=x onerror=alert(2)><!-- <b>{{7*7}} &lt;"


@pytest.fixture
def show(browser, tmp_path):
    pages = []

    def show(html, **options):
        path = tmp_path / f"{len(pages)}.html"
        path.write_text(html, "utf-8")
        pages.append(open_file(browser, path, **options))
        return pages[-1]

    yield show
    for page in pages:
        assert page.incidents == []
        page.close()


def mixed():
    judged = answer(False, "Perhaps.")
    judged.grade = Grade(False, findings=(Finding("rubric:sure", False, "It hedges."),))
    results = [
        result("ok", True, tags=("geo",)),
        flipped("broke", tags=("geo", "hard")),
        result("fix", True),
        result("flake", judged, tags=("hard",)),
        result("down", errored("HTTP 503")),
    ]
    return render_html(compared(results, broken=("broke",), fixed=("fix",), flaky=("flake",), still_failing=("down",)))


def listed(page):
    return page.locator(".case > summary code").all_inner_texts()


def test_cases_are_filtered_by_kind_tag_and_search_together(show):
    page = show(mixed())
    for name, ids in {"Broken": ["broke"], "Fixed": ["fix"], "Flaky": ["flake"], "Errored": ["down"]}.items():
        page.get_by_role("button", name=name).click()
        assert listed(page) == ids
    page.get_by_role("button", name="All").click()
    page.get_by_label("Tag").select_option("hard")
    assert listed(page) == ["broke", "flake"]
    page.get_by_role("searchbox").fill("why:HEDGES perhaps")
    assert listed(page) == ["flake"]
    page.get_by_role("button", name="Broken").click()
    assert page.get_by_role("status").inner_text() == "No case matches."


def test_the_keyboard_alone_finds_a_case_and_opens_the_judges_reason(show):
    page = show(mixed())
    for key in ("j", "j", "ArrowDown", "k"):
        page.keyboard.press(key)
    assert page.locator(":focus code").inner_text() == "down"
    page.keyboard.type("/flake")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_text("It hedges.").wait_for()


@pytest.mark.parametrize(
    ("before", "now", "removed", "added"),
    [
        (
            "A refund takes 30 days, by card.",
            "A refund takes 60 days, by bank transfer.",
            ["30", "card"],
            ["60", "bank transfer"],
        ),
        ("首都は東京です。", "首都は大阪です。", ["東京"], ["大阪"]),
        ("same", "same", [], []),
        ("x " + "a " * 3000 + "y", "x " + "b " * 3000 + "y", ["a " * 2999 + "a"], ["b " * 2999 + "b"]),
    ],
    ids=["words", "no spaces", "equal", "too long to align"],
)
def test_the_diff_marks_the_words_that_changed(show, before, now, removed, added):
    page = show(render_html(compared([flipped("a", before, now)], broken=("a",))))
    page.locator(".answers").wait_for()
    assert page.locator("del").all_text_contents() == removed
    assert page.locator("ins").all_text_contents() == added
    assert page.locator(".answer > header + .text").all_text_contents() == [before, now]


def test_a_case_shows_which_passages_it_lost_and_gained(show):
    now, before = answer(False, "same", context=("kept", "new")), answer(True, "same", context=("old", "kept"))
    page = show(render_html(compared([replace(result("a", now), before=before)], broken=("a",))))
    page.locator(".answers").wait_for()
    assert page.locator("dt:text('Retrieved') + dd .text").all_text_contents() == ["lost old", "kept", "gained new"]


def test_markup_is_shown_as_it_was_written(show):
    run = saying(FULL_OF_MARKUP, retrieved=True)
    run.results[0] = replace(run.results[0], again=[answer(False, FULL_OF_MARKUP)] * 3)
    page = show(render_html(run))
    for summary in page.locator(".case:not([open]) > summary").element_handles():
        summary.click()
    page.locator(".case .fields").nth(9).wait_for()
    assert page.locator("h1").text_content() == FULL_OF_MARKUP
    assert page.locator(".case .text").first.text_content() == FULL_OF_MARKUP
    assert f"{FULL_OF_MARKUP} (3 times)" in page.locator(".case").first.text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_policy_would_stop_a_script_that_got_in(show):
    page = show(mixed().replace("<main>", "<main><script>document.title = 'ran'</script>"))
    assert page.title() != "ran"
    assert "Content Security Policy" in page.incidents.pop()


def test_10000_cases_are_drawn_a_page_at_a_time_and_all_searched(show):
    page = show(render_html(many_broken(10_000)))
    assert page.get_by_role("status").inner_text() == "Showing 100 of 10,000"
    page.get_by_role("button", name="Show more").click()
    assert page.locator(":focus code").inner_text() == "case-100"
    page.get_by_role("searchbox").fill("case-9999")
    assert listed(page) == ["case-9999"]


@pytest.mark.parametrize("kind", ["report", "dashboard"])
def test_a_page_follows_the_colour_scheme_and_fits_a_phone(show, kind):
    text = FULL_OF_MARKUP + "x" * 200
    html = render_html(saying(text)) if kind == "report" else render_dashboard(analyse(history_saying(text)))
    light, dark = (show(html, color_scheme=scheme, width=375) for scheme in ("light", "dark"))
    red = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert dark.evaluate(red) < 50 < 200 < light.evaluate(red)
    assert light.evaluate("document.documentElement.scrollWidth") <= 375
    assert light.locator("h1, h2").get_by_text(text).count() == 1


def changed(show, before, now, **options):
    return show(render_html(compared([flipped("a", before, now)], broken=("a",))), **options)


def pressed(page):
    return page.locator("#kinds [aria-pressed=true]").inner_text()


def test_a_view_has_an_address_that_outlives_reload_and_back(show):
    page = show(mixed())
    page.get_by_label("Tag").select_option("hard")
    page.get_by_role("button", name="Flaky").click()
    page.keyboard.type("/perh")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.url.endswith("#show=flaky&tag=hard&search=perh&case=flake")
    page.reload()
    assert (listed(page), pressed(page), page.get_by_role("searchbox").input_value()) == (["flake"], "Flaky 1", "perh")
    assert page.locator(".case[open] > :focus code").inner_text() == "flake"
    for shown, tag in (
        (["flake"], "hard"),
        (["broke", "flake"], "hard"),
        (["broke", "down", "flake", "fix", "ok"], ""),
    ):
        page.go_back()
        playwright.expect(page.locator(".case > summary code")).to_have_text(shown)
        playwright.expect(page.get_by_label("Tag")).to_have_value(tag)
        playwright.expect(page.get_by_role("searchbox")).to_have_value("")


def test_after_leaving_the_page_and_coming_back_the_tag_menu_agrees_with_the_list(show):
    page = show(mixed())
    page.get_by_label("Tag").select_option("hard")
    page.goto("about:blank")
    page.go_back()
    assert (page.get_by_label("Tag").input_value(), listed(page)) == ("hard", ["broke", "flake"])


def test_a_cases_address_opens_it_beyond_the_first_page_and_an_unknown_one_says_so(show):
    run = many_broken(250)
    run.results.append(result("a&b #1 é", True))
    page = show(render_html(run))
    page.evaluate("location.hash = 'case=a%26b+%231+%C3%A9'")
    playwright.expect(page.locator(".case[open] > :focus")).to_be_in_viewport()
    assert page.locator(".case[open] a").get_attribute("href") == "#case=a%26b+%231+%C3%A9"
    page.evaluate("location.hash = 'case=gone&tag=none&show=odd'")
    for name in ("gone", "none", "odd"):
        playwright.expect(page.get_by_role("alert")).to_contain_text(f"“{name}”")
    playwright.expect(page.get_by_role("alert")).to_be_in_viewport()
    assert page.locator(".case[open]").count() == 0


def test_filter_counts_follow_the_tag_and_the_search(show):
    page = show(mixed())
    page.get_by_label("Tag").select_option("geo")
    assert {"All 2", "Broken 1", "Flaky 0", "Passing 1"} <= set(page.locator("#kinds button").all_inner_texts())
    page.get_by_role("searchbox").fill("broke")
    assert {"All 1", "Broken 1", "Passing 0"} <= set(page.locator("#kinds button").all_inner_texts())


@pytest.mark.parametrize(
    ("before", "now", "removed", "added"),
    [
        ("one two", "one\n\ntwo", ["·"], ["↵↵"]),
        ("yes", " yes\n", [], ["·", "↵"]),
        ("5 km", "5\u00a0km", ["·"], ["U+00A0"]),
        ('{"a": 1}', '{"a":1}', ["·"], []),
    ],
)
def test_a_change_of_whitespace_alone_is_visible(show, before, now, removed, added):
    page = changed(show, before, now)
    symbols = "marks => marks.map(mark => getComputedStyle(mark, '::before').content.slice(1, -1))"
    assert [page.locator(tag).evaluate_all(symbols) for tag in ("del", "ins")] == [removed, added]


@pytest.mark.parametrize("sentences", [600, 20_000])
def test_changes_anywhere_in_a_long_answer_are_in_sight(show, sentences):
    before = [f"Sentence {number} holds." for number in range(sentences)]
    now = ["Early.", *before[1 : sentences // 2], "Middle.", *before[sentences // 2 + 1 : -2], "Late.", before[-1]]
    page = changed(show, " ".join(before), " ".join(now), height=1400)
    assert page.locator("ins").all_text_contents() == ["Early", "Middle", "Late"]
    playwright.expect(page.locator("ins").last).to_be_in_viewport()
    page.locator(".fold").first.focus()
    page.keyboard.press("Enter")
    assert "Sentence 12 holds" in page.locator(".answer").first.inner_text()


def test_the_diff_is_a_shortest_one_and_loses_no_text(show):
    page, rng = show(mixed()), random.Random(1)
    source = (files("ciel_eval.report") / "web/diff.js").read_text()
    pairs = [[" ".join(rng.choices("abc", k=rng.randrange(12))) for _ in range(2)] for _ in range(500)]
    diffs = page.evaluate(f"pairs => {{ {source}; return pairs.map(pair => diffWords(...pair)) }}", pairs)

    @cache
    def longest(a, b):
        if not (a and b):
            return 0
        return 1 + longest(a[1:], b[1:]) if a[0] == b[0] else max(longest(a[1:], b), longest(a, b[1:]))

    for pair, sides in zip(pairs, diffs, strict=True):
        assert ["".join(part["text"] for part in side) for side in sides] == pair
        left, right = ("".join(part["text"] for part in side if not part["changed"]).replace(" ", "") for side in sides)
        assert left == right and len(left) == longest(*(text.replace(" ", "") for text in pair))


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```"])
def test_json_is_compared_by_its_values_whatever_the_order_of_its_keys(show, wrapping):
    before, now = map(wrapping.format, ('{"a": 1, "b": {"x": [2], "y": "s"}}', '{"b":{"y":"s","x":[3]},"a":1}'))
    page = changed(show, before, now)
    assert (page.locator("del").all_text_contents(), page.locator("ins").all_text_contents()) == (["2"], ["3"])
    assert page.locator(".answer details .text").all_text_contents() == [before, now]


def test_long_answers_that_differ_only_late_are_told_apart(show):
    again = [answer(False, "Well. " * 500 + ending) for ending in ("north", "south", "east", "east")]
    page = show(render_html(compared([replace(flipped("a"), again=again)], broken=("a",))))
    shown = page.locator("dt:text('Asked again') + dd .text").all_text_contents()
    assert [text.rpartition("Well. ")[2] for text in shown] == ["north", "south", "east (2 times)"]


def test_search_ignores_typography_finds_an_id_first_and_marks_what_it_found(show):
    long = "Filler. " * 200
    results = [
        flipped("mentions", f"{long}Carl’s Cafe\u0301 {long}old", f"{long}Carl’s Cafe\u0301 {long}see q-1"),
        *(result(name, True) for name in ("q-10", "q-1")),
    ]
    page = show(render_html(compared(results, broken=("mentions",))))
    page.get_by_role("searchbox").fill("Q-1")
    assert listed(page) == ["q-1", "q-10", "mentions"]
    page.get_by_role("searchbox").fill("carl's café")
    assert page.locator("summary mark").all_text_contents() == ["Carl’s", "Cafe\u0301"]
    page.locator(".case > summary").click()
    playwright.expect(page.locator(".answer mark:visible")).to_have_count(4)


def test_right_to_left_text_keeps_its_order_and_its_marks(show):
    arabic = "\u2067مرحبا\u2069 iPhone 15 \u202bبالعالم\u202c!"
    page = show(render_html(compared([flipped("a", "x", arabic, query=arabic)], broken=("a",))))
    assert "\ufffd" not in page.locator("main").inner_text()
    cell = page.locator(".case > summary > span[dir]").first
    left_of = """(cell, place) => {
        const range = new Range();
        range.setStart(cell.firstChild, place);
        range.setEnd(cell.firstChild, place + 1);
        return range.getBoundingClientRect().x;
    }"""
    assert cell.text_content() == arabic
    assert cell.evaluate(left_of, len(arabic) - 1) < cell.evaluate(left_of, arabic.index("iPhone"))


def test_on_a_phone_the_cases_are_on_the_first_screen_and_each_status_is_in_view(show):
    page = show(mixed(), width=375, height=667)
    playwright.expect(page.locator(".case > summary").first).to_be_in_viewport(ratio=1)
    boxes = [cell.bounding_box() for cell in page.locator("td.status:visible").all()]
    assert boxes and all(box["x"] + box["width"] <= 375 for box in boxes)


def tool(name, text="ok", failed=False, **arguments):
    return Step("tool", text, name, arguments, outcome="failed" if failed else "done")


def agent_run(before, now, findings=()):
    answers = [
        Answer(Reply.from_steps(now), Grade(False, findings=findings)),
        Answer(Reply.from_steps(before), Grade(True)),
    ]
    case = replace(result("a", answers[0]), before=answers[1])
    return compared([case], broken=("a",), fields={"setup": Setup(grading=Grading(writes=("refund", "cancel_*")))})


def support_call():
    reads = [tool("get_order", f'{{"id": {order}, "status": "shipped"}}', order=order) for order in range(10)]
    opening = [
        Step("user", "Where are my orders?"),
        *reads,
        Step("assistant", "All shipped."),
        Step("user", "Refund 4."),
    ]
    before = [
        *opening,
        tool("refund", order=4, amount=20),
        tool("cancel_order", order=4),
        Step("assistant", "Refunded."),
    ]
    now = [*opening, tool("refund", amount=200, order=4), Step("assistant", "Done.")]
    return agent_run(before, now, (Finding("effects", False, "refund has amount 200", turn=2),))


def test_an_agents_steps_stand_beside_the_baselines_and_lead_with_the_writes(show):
    page = show(render_html(support_call()))
    steps = page.locator("dt:text('Steps') + dd")
    assert steps.locator("> .text b").all_inner_texts()[:3] == [
        "Turn 2 failed:",
        "Write changed:",
        "Write no longer made:",
    ]
    refund = steps.locator("[data-change=changed]")
    assert [refund.locator(tag).all_inner_texts() for tag in ("del", "ins", ".pill")] == [
        ["20"],
        ["200"],
        ["write"] * 2,
    ]
    left, right = (cell.bounding_box() for cell in refund.locator(".step").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]
    assert "cancel_order(order=4)" in steps.locator("[data-change=gone]").inner_text()
    assert steps.locator(".failed-turn").first.inner_text().endswith("Refund 4.")
    assert "get_order(order=3)" not in steps.inner_text()
    page.keyboard.press("j")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "get_order(order=3)" in steps.inner_text()


def test_a_search_finds_a_folded_step_and_steps_fit_a_phone(show):
    page = show(render_html(support_call()), width=375)
    page.get_by_role("searchbox").fill("get_order(order=3)")
    page.locator(".case > summary").click()
    playwright.expect(page.locator(".steps mark:visible")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_markup_in_a_step_stays_text(show):
    text = FULL_OF_MARKUP
    page = show(
        render_html(agent_run([Step("user", text)], [Step("user", text), tool(text, text, True, **{text: text})]))
    )
    assert page.locator("[data-change=new] .result bdi").text_content() == text
    assert page.locator("img").count() == 0


def judged_pairs():
    def pair(name, *orders, reason=""):
        now = replace(
            answer(True, f"A short {name}."), preferences=(Preference("pairwise:full", orders, reason, longer="old"),)
        )
        return replace(
            result(name, now), before=answer(True, f"A full and dated {name}."), pairwise=True, again=[now] * 2
        )

    return [
        pair("won", "new", "new"),
        pair("by-position", "old", "new"),
        pair("lost", "old", "old", reason="B leaves out the date."),
        pair("unread", None, "new", reason="HTTP 503"),
    ]


def test_pairwise_losses_come_first_side_by_side_with_the_judges_reason(show):
    page = show(
        render_html(compared(judged_pairs(), pairwise=Pairwise(("won",), ("lost",), ("by-position",), ("unread",))))
    )
    assert listed(page) == ["lost", "unread", "won", "by-position"]
    assert {"Loss 1", "Not judged 1", "Win 1", "Tie 1"} <= set(page.locator("#kinds button").all_inner_texts())
    opened = page.locator(".case[open]")
    assert opened.locator(".answer header .mark").all_inner_texts() == ["✓ A: Before", "✗ B: Now"]
    assert "B leaves out the date." in opened.locator("dt:text('Judge') + dd").inner_text()
    assert opened.locator("dt:text('Asked again') + dd .pill").all_inner_texts() == ["loss"]


def classified(*triples):
    def labelled(reference, label):
        return Answer(Reply(label or "Hmm."), Grade(label == reference, label=(reference, label)))

    return [
        replace(result(f"c{place}", labelled(reference, now)), before=labelled(reference, before))
        for place, (reference, before, now) in enumerate(triples)
    ]


def test_the_confusion_matrix_shows_what_moved_and_leads_to_its_cases(show):
    odd = f"ok & {FULL_OF_MARKUP}"[:38]
    results = classified(*[("fraud", "fraud", now) for now in ("fraud", odd, odd, None)], (odd, "fraud", odd))
    page = show(render_html(compared(results)), width=375)
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#matrix tbody tr").all()]
    assert rows == [["fraud\n25% of 4", "1 -3", "2 +2", "1 +1"], [f"{odd}\n100% of 1", "0 -1", "1 +1", ""]]
    for column, ids in ((1, ["c1", "c2"]), (3, ["c4"]), (2, ["c3"])):
        page.locator("#matrix a").nth(column).focus()
        page.keyboard.press("Enter")
        playwright.expect(page.locator(".case > summary code")).to_have_text(ids)
    page.keyboard.press("Enter")
    assert len(listed(page)) == 5
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_case_says_which_expected_passages_were_lost(show):
    now, before = (Answer(Reply("x", context_ids=ids), Grade(False)) for ids in (("b", "z"), ("a", "b")))
    case = replace(result("q", now, expected_context=("a", "b", "c")), before=before)
    page = show(render_html(compared([case], broken=("q",))))
    assert page.locator("dt:text('Should find') + dd .text").all_text_contents() == ["lost a", "missing c", "found b"]


def test_a_failed_test_shows_its_message_and_its_request_on_a_phone(show):
    def asking(rule, *findings):
        body = {"messages": [{"role": "system", "content": rule}]}
        return Answer(Reply(requests=(ModelRequest("chat", pieces_of(body)),)), Grade(not findings, {}, findings))

    now = asking(FULL_OF_MARKUP, Finding("test", False, "assert 3 == 4"))
    case = replace(result("tests/test_shop.py::test_sum", now, query="", expected=None), before=asking("Be exact."))
    setup = Setup(capabilities=Capabilities(find_cases=True))
    page = show(render_html(compared([case], broken=(case.case.id,), fields={"setup": setup})), width=375)
    outcome = page.locator("dt:text('Result') + dd").inner_text()
    assert "assert 3 == 4" in outcome and "empty" not in outcome
    request = page.locator("dt:text('Request') + dd :is(del, ins)").all_text_contents()
    assert request == ["- system: Be exact.", f"+ system: {FULL_OF_MARKUP}"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
