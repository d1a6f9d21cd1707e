"""The report's page in a real Chromium. Every test also proves that nothing ran, failed or was fetched."""

import random
from functools import cache
from importlib.resources import files

import pytest
from playwright import sync_api as playwright

from tests.support.reported import WRITES, broken, call, case, compare, errored, finding, right, says, wrong

pytestmark = pytest.mark.real

FULL_OF_MARKUP = "\"'></script></title><script>alert(1)</script><img src=x onerror=alert(2)><!-- <b>{{7*7}} &lt;"


@pytest.fixture
def report(show, workspace):
    """`report(cases)` compares them, and opens the page."""

    def opened(cases, *flags, both=(), head=(), **options):
        return show(compare(workspace, cases, *flags, both=both, head=head).path, **options)

    return opened


@pytest.fixture(scope="module")
def mixed(shared):
    cases = [
        case("ok", right(), right(), tags=["geo"]),
        broken("broke", tags=["geo", "hard"]),
        case("fix", wrong(), right()),
        case("hedge", None, wrong("Perhaps.", findings=[finding("rubric:sure", "It hedges.")]), tags=["hard"]),
        case("down", wrong(), errored()),
    ]
    return compare(shared(), cases, "--max-errors", "50%").path


def listed(page):
    return page.locator(".case > summary code").all_inner_texts()


def test_cases_are_filtered_by_kind_tag_and_search_together(show, mixed):
    page = show(mixed)
    for name, ids in {"Broken": ["broke"], "Fixed": ["fix"], "Added": ["hedge"], "Errored": ["down"]}.items():
        page.get_by_role("button", name=name).click()
        assert listed(page) == ids
    page.get_by_role("button", name="All").click()
    page.locator("#tag").select_option("hard")
    assert listed(page) == ["broke", "hedge"]
    page.get_by_role("searchbox").fill("why:HEDGES perhaps")
    assert listed(page) == ["hedge"]
    page.get_by_role("button", name="Broken").click()
    assert page.get_by_role("status").inner_text() == "No case matches."


def test_the_keyboard_alone_finds_a_case_and_opens_the_judges_reason(show, mixed):
    page = show(mixed)
    for key in ("j", "j", "ArrowDown", "k"):
        page.keyboard.press(key)
    assert page.locator(":focus code").inner_text() == "down"
    page.keyboard.type("/hedge")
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
def test_the_diff_marks_the_words_that_changed(report, before, now, removed, added):
    page = report([broken("a", before, now)])
    page.locator(".answers").wait_for()
    assert page.locator("del").all_text_contents() == removed
    assert page.locator("ins").all_text_contents() == added
    assert page.locator(".answer > header + .text").all_text_contents() == [before, now]


def test_a_case_shows_which_passages_it_lost_and_gained(report):
    page = report([case("a", right("same", retrieved=["old", "kept"]), wrong("same", retrieved=["kept", "new"]))])
    page.locator(".answers").wait_for()
    assert page.locator("dt:text('Retrieved') + dd .text").all_text_contents() == ["lost old", "kept", "gained new"]


def test_markup_is_shown_as_it_was_written(report):
    text = FULL_OF_MARKUP
    steps = [says(text, "user"), call(text, text, "failed", **{text: text})]
    now = wrong(text, retrieved=[text], findings=[finding(text, text)], scores={text: 0}, steps=steps)
    cases = [case(text, right(steps=steps[:1]), now | {"repeats": [now] * 3}, query=text, expected=text, tags=[text])]
    page = report(cases, both={"suite": text + "x" * 200}, head={"warnings": [text]}, width=375)
    assert page.locator(".eyebrow b").text_content().startswith(text)
    assert page.locator(".case .text").first.text_content() == text
    assert page.locator("[data-change=new] .result bdi").text_content() == text
    assert "(3 times)" in page.locator(".case").first.text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_policy_would_stop_a_script_that_got_in(show, mixed, workspace):
    changed = mixed.read_text("utf-8").replace("<main>", "<main><script>document.title = 'ran'</script>")
    page = show(workspace.write("changed.html", changed))
    assert page.title() != "ran"
    assert "Content Security Policy" in page.incidents.pop()


def test_10000_cases_are_drawn_a_page_at_a_time_and_all_searched(report):
    page = report([broken(f"case-{n}") for n in range(10_000)])
    assert page.get_by_role("status").inner_text() == "Showing 100 of 10,000"
    page.get_by_role("button", name="Show more").click()
    assert page.locator(":focus code").inner_text() == "case-100"
    page.get_by_role("searchbox").fill("case-9999")
    assert listed(page) == ["case-9999"]


def test_the_page_follows_the_colour_scheme(show, mixed):
    light, dark = (show(mixed, color_scheme=scheme) for scheme in ("light", "dark"))
    red = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert dark.evaluate(red) < 50 < 200 < light.evaluate(red)


def pressed(page):
    return page.locator("#kinds [aria-pressed=true]").inner_text()


def test_a_view_has_an_address_that_outlives_reload_and_back(show, mixed):
    page = show(mixed)
    page.locator("#tag").select_option("hard")
    page.get_by_role("button", name="Added").click()
    page.keyboard.type("/perh")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert page.url.endswith("#show=added&tag=hard&search=perh&case=hedge")
    page.reload()
    assert (listed(page), pressed(page), page.get_by_role("searchbox").input_value()) == (["hedge"], "Added 1", "perh")
    assert page.locator(".case[open] > :focus code").inner_text() == "hedge"
    for shown, tag in (
        (["hedge"], "hard"),
        (["broke", "hedge"], "hard"),
        (["broke", "down", "fix", "hedge", "ok"], ""),
    ):
        page.go_back()
        playwright.expect(page.locator(".case > summary code")).to_have_text(shown)
        playwright.expect(page.locator("#tag")).to_have_value(tag)
        playwright.expect(page.get_by_role("searchbox")).to_have_value("")


def test_after_leaving_the_page_and_coming_back_the_tag_menu_agrees_with_the_list(show, mixed):
    page = show(mixed)
    page.locator("#tag").select_option("hard")
    page.goto("about:blank")
    page.go_back()
    assert (page.locator("#tag").input_value(), listed(page)) == ("hard", ["broke", "hedge"])


def test_a_cases_address_opens_it_beyond_the_first_page_and_an_unknown_one_says_so(report):
    page = report([*(broken(f"case-{n}") for n in range(250)), case("a&b #1 é", right(), right())])
    page.evaluate("location.hash = 'case=a%26b+%231+%C3%A9'")
    playwright.expect(page.locator(".case[open] > :focus")).to_be_in_viewport()
    assert page.locator(".case[open] a").get_attribute("href") == "#case=a%26b+%231+%C3%A9"
    page.evaluate("location.hash = 'case=gone&tag=none&show=odd'")
    for name in ("gone", "none", "odd"):
        playwright.expect(page.get_by_role("alert")).to_contain_text(f"“{name}”")
    playwright.expect(page.get_by_role("alert")).to_be_in_viewport()
    assert page.locator(".case[open]").count() == 0


def test_filter_counts_follow_the_tag_and_the_search(show, mixed):
    page = show(mixed)
    page.locator("#tag").select_option("geo")
    assert {"All 2", "Broken 1", "Added 0", "Passing 1"} <= set(page.locator("#kinds button").all_inner_texts())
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
def test_a_change_of_whitespace_alone_is_visible(report, before, now, removed, added):
    page = report([broken("a", before, now)])
    symbols = "marks => marks.map(mark => getComputedStyle(mark, '::before').content.slice(1, -1))"
    assert [page.locator(tag).evaluate_all(symbols) for tag in ("del", "ins")] == [removed, added]


@pytest.mark.parametrize("sentences", [600, 20_000])
def test_changes_anywhere_in_a_long_answer_are_in_sight(report, sentences):
    before = [f"Sentence {number} holds." for number in range(sentences)]
    now = ["Early.", *before[1 : sentences // 2], "Middle.", *before[sentences // 2 + 1 : -2], "Late.", before[-1]]
    page = report([broken("a", " ".join(before), " ".join(now))], height=1400)
    assert page.locator("ins").all_text_contents() == ["Early", "Middle", "Late"]
    playwright.expect(page.locator("ins").last).to_be_in_viewport()
    page.locator(".fold").first.focus()
    page.keyboard.press("Enter")
    assert "Sentence 12 holds" in page.locator(".answer").first.inner_text()


def test_the_diff_is_a_shortest_one_and_loses_no_text(show, mixed):
    page, rng = show(mixed), random.Random(1)
    source = (files("ciel_eval") / "report/web/diff.js").read_text()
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
def test_json_is_compared_by_its_values_whatever_the_order_of_its_keys(report, wrapping):
    before, now = map(wrapping.format, ('{"a": 1, "b": {"x": [2], "y": "s"}}', '{"b":{"y":"s","x":[3]},"a":1}'))
    page = report([broken("a", before, now)])
    assert (page.locator("del").all_text_contents(), page.locator("ins").all_text_contents()) == (["2"], ["3"])
    assert page.locator(".answer details .text").all_text_contents() == [before, now]


def test_long_answers_that_differ_only_late_are_told_apart(report):
    repeats = [wrong("Well. " * 500 + ending) for ending in ("north", "south", "east", "east")]
    page = report([case("a", right(), wrong(repeats=repeats))])
    shown = page.locator("dt:text('Repeats') + dd .text").all_text_contents()
    assert [text.rpartition("Well. ")[2] for text in shown] == ["north", "south", "east (2 times)"]


def test_search_ignores_typography_finds_an_id_first_and_marks_what_it_found(report):
    long = "Filler. " * 200
    results = [
        broken("mentions", f"{long}Carl’s Cafe\u0301 {long}old", f"{long}Carl’s Cafe\u0301 {long}see q-1"),
        *(case(name, right(), right(), query=name[0]) for name in ("q-10", "q-1")),
    ]
    page = report(results)
    page.get_by_role("searchbox").fill("Q-1")
    assert listed(page) == ["q-1", "q-10", "mentions"]
    page.get_by_role("searchbox").fill("carl's café")
    assert page.locator("summary mark").all_text_contents() == ["Carl’s", "Cafe\u0301"]
    page.locator(".case > summary").click()
    playwright.expect(page.locator(".answer mark:visible")).to_have_count(4)


def test_right_to_left_text_keeps_its_order_and_its_marks(report):
    arabic = "\u2067مرحبا\u2069 iPhone 15 \u202bبالعالم\u202c!"
    page = report([broken("a", "x", arabic, query=arabic)])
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


def test_on_a_phone_the_cases_are_on_the_first_screen_and_each_status_is_in_view(show, mixed):
    page = show(mixed, width=375, height=667)
    playwright.expect(page.locator(".case > summary").first).to_be_in_viewport(ratio=1)
    boxes = [cell.bounding_box() for cell in page.locator("td.status:visible").all()]
    assert boxes and all(box["x"] + box["width"] <= 375 for box in boxes)


def support_call():
    reads = [call("get_order", f'{{"id": {order}, "status": "shipped"}}', order=order) for order in range(10)]
    opening = [says("Where are my orders?", "user"), *reads, says("All shipped."), says("Refund 4.", "user")]
    before = [*opening, call("refund", order=4, amount=20), call("cancel_order", order=4), says("Refunded.")]
    now = [*opening, call("refund", amount=200, order=4), says("Done.")]
    return [case("a", right(steps=before), wrong(steps=now, findings=[finding("effects", "amount is 200", turn=2)]))]


def test_an_agents_steps_stand_beside_the_baselines_and_lead_with_the_writes(report):
    page = report(support_call(), both=WRITES)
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
    assert steps.locator("[data-change=reworded] :is(del, ins)").count() == 0
    assert "cancel_order(order=4)" in steps.locator("[data-change=gone]").inner_text()
    assert steps.locator(".failed-turn").first.inner_text().endswith("Refund 4.")
    assert "get_order(order=3)" not in steps.inner_text()
    page.keyboard.press("j")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "get_order(order=3)" in steps.inner_text()


def test_a_search_finds_a_folded_step_and_steps_fit_a_phone(report):
    page = report(support_call(), both=WRITES, width=375)
    page.get_by_role("searchbox").fill("get_order(order=3)")
    page.locator(".case > summary").click()
    playwright.expect(page.locator(".steps mark:visible")).to_have_count(1)


def test_pairwise_losses_come_first_side_by_side_with_the_judges_reason(report):
    def pair(name, *orders, reason=""):
        now = right(f"A short {name}.", preferences=[{"check": "pairwise:full", "orders": orders, "reason": reason}])
        return case(name, right(f"A full and dated {name}."), now | {"again": [now] * 2}, pairwise=True)

    cases = [pair("won", "new", "new"), pair("by-position", "old", "new")]
    cases += [pair("lost", "old", "old", reason="B leaves out the date."), pair("unread", None, "new")]
    page = report(cases, "--max-errors", "50%")
    assert listed(page)[0] == "lost"
    assert {"Loss 1", "Not judged 1", "Win 1", "Tie 1"} <= set(page.locator("#kinds button").all_inner_texts())
    opened = page.locator(".case[open]")
    assert opened.locator(".answer header .mark").all_inner_texts() == ["✓ A: Before", "✗ B: Now"]
    assert "B leaves out the date." in opened.locator("dt:text('Judge') + dd").inner_text()
    assert opened.locator("dt:text('Asked again') + dd .pill").all_inner_texts() == ["loss"]


def test_the_confusion_matrix_shows_what_moved_and_leads_to_its_cases(report):
    def labelled(reference, label):
        return (right if label == reference else wrong)(label=[reference, label])

    odd = f"ok & {FULL_OF_MARKUP}"[:38]
    triples = [*[("fraud", "fraud", now) for now in ("fraud", odd, odd, None)], (odd, "fraud", odd)]
    cases = [case(f"c{n}", labelled(one, before), labelled(one, now)) for n, (one, before, now) in enumerate(triples)]
    page = report(cases, width=375)
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#matrix tbody tr").all()]
    assert rows == [["fraud\n25% of 4", "1 -3", "2 +2", "1 +1"], [f"{odd}\n100% of 1", "0 -1", "1 +1", ""]]
    for column, ids in ((1, ["c1", "c2"]), (3, ["c4"]), (2, ["c3"])):
        page.locator("#matrix a").nth(column).focus()
        page.keyboard.press("Enter")
        playwright.expect(page.locator(".case > summary code")).to_have_text(ids)
    page.keyboard.press("Enter")
    assert len(listed(page)) == 5


def test_a_case_says_which_expected_passages_were_lost(report):
    page = report(
        [case("q", right(context_ids=["a", "b"]), wrong(context_ids=["b", "z"]), expected_context=list("abc"))]
    )
    assert page.locator("dt:text('Should find') + dd .text").all_text_contents() == ["lost a", "missing c", "found b"]
