"""Runs that already have a verdict, for the reports to show."""

from dataclasses import replace

from hypothesis import strategies

from ciel_eval.core.answer import Answer, Finding, Grade
from ciel_eval.core.case import Location
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.history import Entry
from ciel_eval.core.provider import Reply, ToolCall
from ciel_eval.core.run import BaselineRef, Grading, Origin, Setup, Spend
from ciel_eval.core.verdict import Comparison, Limit, MetricChange, Reason, TagSummary, Verdict
from tests.support.builders import answer, errored, result, run

HEADLINE = "Blocked: 3 cases broke and none was fixed; pass rate 91.5% → 90.0%"
METRICS = (
    MetricChange("pass_rate", 0.915, 0.9, -0.015, "worse", (-0.043, 0.004)),
    MetricChange("exact_match", 0.915, 0.9, -0.015, "noise"),
    MetricChange("latency_p95", 800, 1204, 404, "worse"),
    MetricChange("cost", None, None, None, "unknown"),
)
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


def flipped(case_id, before="right", now="wrong", **case_fields):
    """A case that passed on the baseline and fails now."""
    return replace(result(case_id, answer(False, now), **case_fields), before=answer(True, before))


def compared(results, status="fail", headline=HEADLINE, *, verdict=None, fields=None, **lists):
    """`lists` are the Comparison's fields, `verdict` the Verdict's others and `fields` the Run's."""
    comparison = Comparison(**{"shared": len(results), "metrics": METRICS, **lists})
    baseline = BaselineRef("run-0", "artifact ciel-eval-faq", Origin("a1b2c3d4e5f6", "main"))
    failures = (Reason("broken", comparison.broken),) if status == "fail" else ()
    given = Verdict(status, headline, comparison=comparison, **{"failures": failures, **(verdict or {})})
    return run(results, **{"verdict": given, "baseline": baseline, **(fields or {})})


def alone(results, status="fail", headline="Failed: the pass rate is too low", *, fields=None, **verdict):
    return run(results, verdict=Verdict(status, headline, **verdict), **(fields or {}))


def many_broken(number, text="wrong"):
    results = [flipped(f"case-{index}", now=text) for index in range(number)]
    ids = tuple(item.case.id for item in results)
    return compared(results, broken=ids, fields={"reproduce": "ciel-eval regression --baseline main.json"})


def fallen_score():
    before, now = (
        Answer(Reply(text), Grade(True, {"rubric": score}, (Finding("rubric", True, reason),)))
        for text, score, reason in (("full", 0.95, "complete"), ("thin", 0.7, "leaves out the date"))
    )
    failures = (Reason("score_fell", ("a",), {"metric": "rubric", "size": 0.25}),)
    return compared([replace(result("a", now), before=before)], verdict={"failures": failures})


def saying(text, *, retrieved=False):
    """Every text that a dataset, a model, a flag or a fork's results file controls is `text`."""
    reply = Reply(text, context=(text,), tool_calls=(ToolCall(text, text),)) if retrieved else Reply(text)
    now = Answer(reply, Grade(False, {text: 0.0}, (Finding(text, False, text),)))
    case = {"query": text, "expected": (text, text), "tags": (text,), "location": Location(text, 1), "critical": True}
    kinds = ("broken", "flaky", "unconfirmed", "drifted", "fixed", "still_failing", "added", "edited")
    results = [replace(result(f"{text}{kind}", now, **case), before=answer(True, text)) for kind in kinds]
    origin = Origin(text, text, text)
    grading = Grading((CheckSpec(text, text),), judge=text)
    return compared(
        [*results, result(f"{text}errored", errored(text), **case)],
        headline=text,
        **{kind: (f"{text}{kind}",) for kind in kinds},
        removed=(text,),
        removed_queries={text: text},
        evidence={item.case.id: text for item in results},
        metrics=(MetricChange(text, 1.0, 0.5, -0.5, "worse", (-0.6, -0.4)),),
        changes=(text,),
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


def nightly(day, **metrics):
    return Entry(f"run-{day}", "faq", 1_772_330_400 + day * 86_400, metrics, verdict="pass")


def history_saying(text):
    fields = {"suite": text, "version_label": text, "model": text, "origin": Origin(text, text, text), "flaky": (text,)}
    return [replace(nightly(day), metrics={text: 0.5}, **fields) for day in range(3)]


def render_html(run):
    from ciel_eval.report.html import html_parts

    return "".join(html_parts(run))
