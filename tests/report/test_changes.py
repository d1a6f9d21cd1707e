"""What the comment says changed, and which edit it blames."""

from dataclasses import replace

from hypothesis import given

from ciel_eval.core.run import Grading, Origin
from ciel_eval.core.verdict import Cause, Explanation, MetricChange
from ciel_eval.report.changes import causes as blame
from ciel_eval.report.markdown import render_markdown
from tests.support.gating import MOCK, decide, moves, runs
from tests.support.github_markdown import LIVE, parse
from tests.support.reported import compared, flipped, markup

RULE = "Quote the policy's numbers exactly."


def changed(before, now, lost=1):
    head, baseline = runs(moves(lost), size=3, setup=replace(MOCK, **before))
    head.setup, head.origin = replace(MOCK, **now), Origin(pull_request=True)
    return replace(head, verdict=decide(head, baseline))


def blamed(*causes, **search):
    results, explanation = [flipped(name) for name in "abc"], Explanation(8, 40, **search)
    return compared(results, broken=tuple("abc"), causes=causes, explanation=explanation)


def test_a_block_reads_verdict_diff_cases_next_steps_metrics():
    report = render_markdown(changed({"prompt": f"Hi.\n{RULE}\n{{input}}"}, {"prompt": "Hi.\n{input}"}))
    parts = ("Blocked:", f"\n-{RULE}\n", "1 broken case", "ciel-eval:accept", "known_failure", "| Pass rate")
    assert sorted(parts, key=report.index) == list(parts)
    assert RULE in parse(report).unfolded


def test_a_safe_changes_diff_is_folded():
    shown = parse(render_markdown(changed({"prompt": RULE}, {"prompt": "Hi."}, lost=0)))
    assert RULE in shown.text and RULE not in shown.unfolded


def test_a_tool_that_came_or_went_is_named():
    before, now = (
        {"params": {"tools": [{"type": "function", "function": {"name": name}} for name in ("find", last)]}}
        for last in ("refund", "mail")
    )
    assert changed(before, now).verdict.comparison.changes == (
        "The tool refund was removed.",
        "The tool mail was added.",
    )


def test_a_changed_parameter_is_named_by_its_path():
    before, now = ({"params": {"tools": [{"name": "x" * 900, "strict": strict}]}} for strict in (True, False))
    assert changed(before, now).verdict.comparison.changes == (
        "The parameter tools[0].strict changed from true to false.",
    )


def test_a_rewritten_check_is_named_and_is_not_safe():
    before, now = ({"grading": Grading(sources={"checks.py": version})} for version in ("old", "new"))
    verdict = changed(before, now, lost=0).verdict
    assert not verdict.is_safe and "checks.py" in verdict.comparison.changes[0]


def test_the_cause_is_one_sentence_and_says_what_undoing_it_does():
    assert blame(blamed(Cause(removed=(RULE,), cases=tuple("abc")), still_fixed=tuple("vwxyz"))) == [
        f"Removing '{RULE}' from the prompt broke 3 cases (a, b, c).",
        "With it undone they pass, and the 5 fixed cases stay fixed.",
    ]


def test_what_was_not_explained_is_said():
    assert blame(blamed(unexplained=tuple("abc")))[0].startswith("No single edit explains")
    assert (
        "No single edit explains c" in blame(blamed(Cause("model", ("x",), ("y",), ("a", "b")), unexplained=("c",)))[-1]
    )


def test_the_comment_holds_the_patch_as_it_is_or_not_at_all():
    patch, cause = "--- a/p\n+++ b/p\n@@ -1 +1,2 @@\n Hi.\n+{}\n", Cause(removed=(RULE,), cases=("a",))
    assert patch.format(RULE) in render_markdown(blamed(cause, patch=patch.format(RULE)))
    assert "+++" not in render_markdown(blamed(cause, patch=patch.format("\x1b")))


@given(text=markup)
def test_an_edit_stays_text(text):
    def shown(text):
        return parse(render_markdown(blamed(Cause("system", (f"x{text}",), (f"y{text}",), ("a",)))))

    assert shown(text).tags == shown("plain").tags and not LIVE.search(shown(text).prose)


def test_unknown_figures_and_unused_scores_are_left_out():
    metrics = [MetricChange(name, 1.0, 0.5, -0.5, "moved") for name in ("pass_rate", "f1_token", "rubric")]
    report = render_markdown(
        compared([flipped("a")], metrics=(*metrics, MetricChange("cost", None, None, None, "unknown")))
    )
    assert "rubric" in report and "f1_token" not in report and "| unknown" not in report
