"""What must hold for any text and any size, against GitHub's parser and others.

These need hundreds of renderings, and verdicts that only a fork's results file could hold, so they call the renderers.
"""

import io
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings, strategies
from junitparser import JUnitXml

from ciel_eval import Reply, Step, ToolCall
from ciel_eval.core.answer import Answer, Finding, Grade
from ciel_eval.core.case import Location
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.history import Entry
from ciel_eval.core.run import BaselineRef, Grading, Origin, Setup, Spend
from ciel_eval.core.text import log_safe, one_line, printable
from ciel_eval.core.verdict import Cause, Comparison, Explanation, Limit, MetricChange, Reason, TagSummary, Verdict
from ciel_eval.report.charts import BOTTOM, TOP, line_chart
from ciel_eval.report.dashboard import render_dashboard
from ciel_eval.report.escape import code, fence, prose, table
from ciel_eval.report.html import html_parts
from ciel_eval.report.junit import render_junit
from ciel_eval.report.markdown import render_markdown
from ciel_eval.report.steps import step_diff
from ciel_eval.report.terminal import print_report
from ciel_eval.trends import analyse
from tests.support.builders import answer, errored, result, run
from tests.support.github_markdown import LIVE, Parsed, parse

OUR_TAGS = {"h3", "h4", "p", "ul", "li", "blockquote", "strong", "em", "br", "sub", "pre", "details", "summary"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
MARKUP = [
    *("@octocat", "#12", "GH-12", "org/repo#12", ":tada:", "a1b2c3d4e5", "$x$", "me@example.com"),
    *("https://example.com/x", "www.example.com", "[a](b)", "![a](b)", "[^1]", "[!NOTE]", "&amp;"),
    *("<b>", "<!--", "</details>", "</script>", "<img src=x onerror=alert(1)>", "]]>", "{{7*7}}"),
    *("|", "\\", "\\|", "`", "``", "```", "*", "**", "_", "__", "~~", "-", "---", "===", "1.", ">", "#", "(", ")", "."),
    *(
        "\n",
        "\n\n",
        "\r",
        "\t",
        " ",
        "    ",
        "\u2028",
        "\x00",
        "\x1b[31m",
        "\ud800",
        "\uffff",
        "\u202e",
        "word",
        "日本",
    ),
    *(" < ", " > ", " <= ", " & ", "::error::", "##[error]", "[bold red]", "[/]"),
]
markup = strategies.lists(strategies.sampled_from(MARKUP) | strategies.text(max_size=3), max_size=10).map("".join)
visible = markup.filter(one_line)


def squeezed(text):
    """Defusing a log command adds a space."""
    return "".join(printable(text).split())


@pytest.mark.parametrize("escape", [code, prose])
@settings(max_examples=250)
@given(text=visible)
@example(text="`" * 100 + " @octocat")
def test_any_text_is_one_paragraph_that_reads_the_same(escape, text):
    parsed = parse(escape(text, 2000))
    assert parsed.tags == ["p", "/p"]
    assert squeezed(parsed.text) == squeezed(text)
    assert not LIVE.search(parsed.prose)


@pytest.mark.parametrize("escape", [code, prose])
@settings(max_examples=150)
@given(left=visible, right=visible)
@example(left="a\\|b\\", right="`|")
def test_any_text_stays_in_its_cell(escape, left, right):
    parsed = parse(table(["A", "B"], [[escape(left, 2000), escape(right, 2000)]]))
    assert parsed.tags == parse(table(["A", "B"], [["a", "b"]])).tags
    assert squeezed(parsed.text) == squeezed(f"AB{left}{right}")
    assert not LIVE.search(parsed.prose)


@given(text=markup)
@example(text="`" * 300 + "\n@octocat")
def test_no_text_closes_a_fence(text):
    parsed = parse(f"{fence(text, 'sh')}\n\nafter")
    assert parsed.tags == ["pre", "/pre", "p", "/p"]
    assert parsed.prose.split() == ["after"]


@pytest.mark.parametrize("escape", [code, prose, fence])
def test_markdown_printed_in_a_ci_log_holds_no_command(escape):
    for text in MARKUP:
        assert log_safe(escape(text)) == escape(text)


@pytest.mark.parametrize(
    "sentence",
    [
        "Blocked: 3 cases broke and none was fixed; pass rate 91.5% → 90.0%",
        "The checks changed from exact_match to contains (f1_token:0.6).",
        "Accepted by the label ciel-eval:accept, for 'gpt-5.4-mini' at USD 0.0000012.",
        "The suite fell by more than noise explains (p < 0.0001).",
        "¿Qué pasó? 日本語もそのまま。",
    ],
)
def test_an_ordinary_sentence_is_left_as_it_is(sentence):
    assert prose(sentence) == sentence


def test_only_the_live_word_becomes_code():
    assert prose("Ask ('@octocat'), or see GH-12.") == "Ask ('`@octocat`'), or see `GH-12`."
    assert prose("By ciel-eval:skip: see :tada:") == "By `ciel-eval:skip`: see `:tada:`"


def test_a_table_leaves_out_columns_that_are_empty():
    assert table(["A", "B", "C"], [["1", "", "3"]], "llr") == "| A | C |\n| :-- | --: |\n| 1 | 3 |"


def decided(results, *, headline="Blocked", verdict=(), fields=(), **lists):
    comparison = Comparison(len(results), **lists)
    failures = (Reason("broken", comparison.broken),)
    return run(
        results,
        verdict=Verdict("fail", headline, comparison=comparison, failures=failures, **dict(verdict)),
        **dict(fields),
    )


def saying(text, *, retrieved=False):
    """Every text that a dataset, a model, a flag or a fork's results file controls is `text`."""
    reply = Reply(text, context=(text,), tool_calls=(ToolCall(text, text),)) if retrieved else Reply(text)
    now = Answer(reply, Grade(False, {text: 0.0}, (Finding(text, False, text),)))
    case = {"query": text, "expected": (text, text), "tags": (text,), "location": Location(text, 1), "critical": True}
    kinds = ("broken", "flaky", "unconfirmed", "drifted", "fixed", "still_failing", "added", "edited")
    results = [replace(result(f"{text}{kind}", now, **case), before=answer(True, text)) for kind in kinds]
    origin = Origin(text, text, text)
    grading = Grading((CheckSpec(text, text),), judge=text)
    return decided(
        [*results, result(f"{text}errored", errored(text), **case)],
        headline=text,
        **{kind: (f"{text}{kind}",) for kind in kinds},
        removed=(text,),
        removed_queries={text: text},
        evidence={item.case.id: text for item in results},
        metrics=(MetricChange(text, 1.0, 0.5, -0.5, "worse", (-0.6, -0.4)),),
        changes=(text,),
        causes=(Cause("system", (f"x{text}",), (f"y{text}",), (text,)),),
        explanation=Explanation(8, 40),
        verdict={
            "reasons": (text, f"{text} too"),
            "notes": (text,),
            "label": text,
            "limits": (Limit(text, "min", 0.8, 0.5, False), Limit("pass_rate", "min", 0.8, 0.5, False, text)),
            "tags": (TagSummary(text, 9, 0.5, 1.0, -0.5, 1),),
        },
        fields={
            **dict.fromkeys(("suite", "version_label", "reproduce", "trend"), text),
            "warnings": [text],
            "origin": origin,
            "baseline": BaselineRef(text, text, origin, text),
            "setup": Setup(text, "model", text, text, params={text: text}, grading=grading, prices=text),
            "spend": Spend(calls=9, judge_calls=9),
        },
    )


@pytest.mark.parametrize("retrieved", [False, True], ids=["tables", "blocks"])
@settings(max_examples=25)
@given(text=markup)
def test_text_from_anywhere_stays_text(retrieved, text):
    parsed = parse(render_markdown(saying(text, retrieved=retrieved)))
    harmless = parse(render_markdown(saying("harmless", retrieved=retrieved)))
    assert {tag.lstrip("/") for tag in parsed.tags} <= OUR_TAGS
    assert not LIVE.search(parsed.prose)
    for tag in ("h3", "h4", "details", "/details"):
        assert parsed.tags.count(tag) == harmless.tags.count(tag)


def test_the_only_link_is_the_one_the_caller_vouches_for():
    report = render_markdown(saying("https://example.com/x"), run_url="https://github.com/o/r/actions/runs/1")
    assert parse(report).tags.count("a") == 1
    assert "[full report](https://github.com/o/r/actions/runs/1)" in report


@pytest.mark.parametrize("limit", [0, 100, 1000, 3000, 65_000])
def test_it_fits_whatever_a_results_file_holds(limit):
    run = saying("@a " * 3000)
    run.warnings = [f"@{number} " * 500 for number in range(200)]
    report = render_markdown(run, limit=limit)
    assert len(report.encode()) <= limit
    assert report.count("<details>") == report.count("</details>")


@pytest.mark.parametrize(("text", "limit"), [("wrong", 5000), ("語" * 500, 1024 * 1024)], ids=["tiny", "summary"])
def test_broken_cases_fill_the_room_and_the_rest_are_counted(text, limit):
    results = [result(f"case-{index}", answer(False, text)) for index in range(2000)]
    many = decided(results, broken=tuple(one.case.id for one in results), fields={"reproduce": "ciel-eval run"})
    report = render_markdown(many, limit=limit)
    assert f"{2000 - report.count('`question case-'):,} broken cases. " in report
    assert limit - 1200 < len(report.encode()) <= limit and report.endswith("ciel-eval run\n```\n")


def test_a_command_is_shown_whole_or_not_at_all():
    long = decided([], fields={"reproduce": "ciel-eval run --mock-response " + "x" * 70_000})
    assert "--mock-response" not in render_markdown(long)


@settings(max_examples=10)
@given(text=markup)
@example(text='"></script><!--<script></title><img src=x>\x00\ud800\u2028')
def test_no_text_adds_an_element_to_the_page(text):
    page, harmless = ("".join(html_parts(saying(one, retrieved=True))) for one in (f"a{text}z", "a-word-z"))
    assert Parsed(page.encode().decode()).tags == Parsed(harmless).tags


@settings(max_examples=10)
@given(text=markup)
def test_no_text_adds_an_element_to_the_dashboard(text):
    def page(text):
        fields = {"version_label": text, "model": text, "origin": Origin(text, text, text), "flaky": (text,)}
        return render_dashboard(
            analyse(Entry(text, text, day, {text: 0.5}, verdict="fail", **fields) for day in range(3))
        )

    assert Parsed(page(f"a{text}").encode().decode()).tags == Parsed(page("harmless")).tags


@settings(max_examples=30)
@given(text=markup)
@example(text="".join(map(chr, range(0x11000))))
def test_junit_is_valid_xml_that_keeps_or_replaces_every_character(text):
    [suite] = JUnitXml.fromstring(render_junit(saying(text[:200], retrieved=True)).encode())
    assert len(list(suite)) == 10
    [[gate]] = JUnitXml.fromstring(render_junit(decided([], verdict={"reasons": (f"x{text}",)})).encode())
    assert printable(text) in gate.result[0].text


@pytest.mark.parametrize("rich", [False, True], ids=["plain", "rich"])
@settings(max_examples=15)
@given(text=markup)
@example(text="::error::x " * 30)
@example(text="a ##[error]b\r::add-mask::c\x1b]0;title\x07\x9b")
def test_no_control_code_or_log_command_reaches_the_terminal(rich, text):
    stream = io.StringIO()
    stream.isatty = lambda: rich  # so that the lines wrap
    print_report(saying(text), stream, rich=rich)
    output = re.sub(r"\x1b\[[\d;]*m", "", stream.getvalue()) if rich else stream.getvalue()
    assert all(character.isprintable() or character == "\n" for character in output if character < "\xa0")
    assert not re.search(r"^\s*::|##\[", stream.getvalue(), re.M)


@given(
    *[
        strategies.lists(
            strategies.sampled_from([Step("tool", "ok", name, {"id": n}) for name in "abc" for n in (0, 1)]), min_size=1
        )
    ]
    * 2
)
def test_each_sides_steps_stand_in_the_rows_once_and_in_order(before, now):
    rows = step_diff(*(Answer(Reply.from_steps(steps), Grade(True)) for steps in (before, now)), ()).rows
    assert ([row.before for row in rows if row.before], [row.now for row in rows if row.now]) == (before, now)


@pytest.mark.parametrize("metric", ["pass_rate", "f1_token", "latency_p95", "cost"])
@settings(max_examples=50)
@given(values=strategies.lists(strategies.floats(-1e12, 1e12) | strategies.floats(0, 1), min_size=1, max_size=4))
@example(values=[274877906945.0])
def test_every_point_is_inside_the_plot_and_no_two_ticks_read_alike(metric, values):
    chart = line_chart(metric, [Entry("run", "faq", day, {metric: value}) for day, value in enumerate(values)])
    assert all(TOP <= point.y <= BOTTOM for point in chart.points)
    assert 2 <= len({tick.label for tick in chart.y_ticks}) == len(chart.y_ticks) <= 7
