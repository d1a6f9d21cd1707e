import json
import re

from hypothesis import example, given, settings

from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.provider import Reply
from ciel_eval.core.text import printable
from ciel_eval.core.verdict import Cause
from ciel_eval.report.charts import BOTTOM, confusion_matrix, latency_histogram
from tests.report.test_changes import blamed, changed
from tests.support.builders import answer, errored, result
from tests.support.github_markdown import Parsed
from tests.support.reported import HEADLINE, alone, compared, flipped, many_broken, markup, render_html, saying


def cases_in(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])["cases"]


def test_the_verdict_and_the_metrics_need_no_script():
    page = render_html(many_broken(1))
    assert f"<h1>{HEADLINE}</h1>" in page
    assert ">1,204 ms</td>" in page


def test_the_header_names_the_cause_and_shows_the_prompts_diff():
    page = render_html(blamed(Cause(removed=("Be <exact>.",), cases=tuple("abc"))))
    assert re.search('<li class="cause">.*<code>Be &lt;exact&gt;.*broke 3 cases', page)
    page = render_html(changed({"prompt": "Be <exact>.\n{input}"}, {"prompt": "{input}"}))
    assert "<del>-Be &lt;exact&gt;.</del>" in page


def test_it_refers_to_no_other_file():
    page = render_html(many_broken(1))
    assert not re.search(r"\b(src|href)=|url\(|@import|https?://", page)
    assert "default-src 'none'" in page
    assert "unsafe-" not in page


def test_every_case_is_there_the_gravest_first():
    results = [result("ok", True), result("fix", True), result("down", errored()), flipped("broke")]
    run = compared(results, broken=("broke",), fixed=("fix",), still_failing=("down",), removed=("gone",))
    assert [(case["id"], case["kinds"]) for case in cases_in(render_html(run))] == [
        ("broke", ["broken", "failing"]),
        ("down", ["errored"]),
        ("fix", ["fixed", "passing"]),
        ("ok", ["passing"]),
        ("gone", ["removed"]),
    ]


def test_a_run_that_never_began_still_has_a_page():
    assert cases_in(render_html(alone([], "error"))) == []


@settings(max_examples=15)
@given(text=markup)
@example(text='"></script><!--<script></title><img src=x>\x00\ud800\u2028')
def test_text_from_anywhere_adds_no_element(text):
    page = render_html(saying(f"a{text}z", retrieved=True))
    assert Parsed(page).tags == Parsed(render_html(saying("a-word-z", retrieved=True))).tags
    assert printable(cases_in(page.encode().decode())[0]["query"]) == printable(f"a{text}z")


def test_one_stalled_call_does_not_flatten_the_histogram():
    answers = [answer(True, latency_ms=ms) for ms in (*range(200, 400), 60_000)]
    chart = latency_histogram(answers)
    assert chart.x_ticks[-1].label == "400 ms"
    assert sum(int(bar.label.rpartition(" ")[2]) for bar in chart.bars) == 201
    assert all(bar.y < BOTTOM for bar in chart.bars)
    assert dict(chart.spread) == {"Fastest": "200 ms", "Median": "300 ms", "p95": "390 ms", "Slowest": "60,000 ms"}


def test_reused_answers_are_no_fresh_latency():
    reused = answer(True, latency_ms=100)
    reused.reused = True
    assert latency_histogram([reused]) is None


def test_a_matrix_of_too_many_labels_keeps_those_that_are_confused():
    labels = [(f"l{n:03}", f"l{n:03}") for n in range(150)] + [("l149", "l148")]
    matrix = confusion_matrix(
        [result(str(n), Answer(Reply(), Grade(True, label=pair))) for n, pair in enumerate(labels)]
    )
    label, recall, _, cells = matrix.rows[0]
    assert (len(matrix.rows), matrix.labels_left_out, label, recall) == (100, 50, "l149", 0.5)
    assert [cell.cases for cell in cells[:2]] == [1, 1]
