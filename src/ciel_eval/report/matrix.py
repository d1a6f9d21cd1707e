"""Shows a matrix of variants: one table and a conclusion, as text, as Markdown and as a page."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import StringIO

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.matrix import Matrix, VariantResult
from ciel_eval.core.metrics import format_value
from ciel_eval.core.text import count, named, one_line, shorten
from ciel_eval.report import escape
from ciel_eval.report.case_view import asked
from ciel_eval.report.console import Grid, hanging, write
from ciel_eval.report.overview import disclaimers
from ciel_eval.report.steps import describe
from ciel_eval.report.wording import clause

HEADER = ("Variant", "Pass rate", "Change, 95% interval", "Standing", "Cost per 1,000", "Latency, median", "p95")
_ALIGN = "lrrlrrr"
_ANSWER_CHARACTERS, _STEP_CHARACTERS = 2000, 300
_PLOT = {"left": 44, "right": 330, "top": 14, "bottom": 170}
_LONGEST_NAME = 200


def rows(matrix: Matrix) -> list[tuple[str, ...]]:
    return [
        (
            one_line(variant.name, _LONGEST_NAME),
            format_value("pass_rate", variant.metrics["pass_rate"]),
            _points(variant.interval) if variant.interval else "",
            variant.standing,
            _per_thousand(variant.cost),
            *(format_value(name, variant.metrics.get(name)) for name in ("latency_p50", "latency_p95")),
        )
        for variant in matrix.variants
    ]


def _points(interval: tuple[float, float]) -> str:
    return f"{interval[0] * 100:+.1f} to {interval[1] * 100:+.1f} points"


def _per_thousand(cost: float | None) -> str:
    return format_value("cost", None if cost is None else cost * 1000)


def conclusion(matrix: Matrix) -> list[str]:
    """Return the sentence that names the choice, and then one for each thing that limits it."""
    doubted = [variant for variant in matrix.variants if variant.doubt and variant.is_finished]
    stopped = [f"{v.name} could not be evaluated in full: {_why_unfinished(v)}." for v in matrix.unfinished]
    caveats = dict.fromkeys(sentence for variant in matrix.variants for sentence in disclaimers(variant.run))
    doubts = (_doubt(variant, matrix) for variant in doubted)
    return [_choice(matrix), *_passed_over(matrix), *doubts, *stopped, *caveats]


def _passed_over(matrix: Matrix) -> Iterator[str]:
    """Yield a sentence for each variant that is within the margin, and was left out only for a measured loss."""
    for variant in matrix.variants:
        if variant.standing == "worse" and variant.interval and variant.interval[0] >= -matrix.margin:
            chosen = matrix.cheapest.cost if matrix.cheapest else None
            cheaper = "costs less and " * (variant.cost is not None and chosen is not None and variant.cost < chosen)
            loss = _points(variant.interval)
            yield f"{variant.name} {cheaper}is within {matrix.margin * 100:g} points, but has a measured loss ({loss})."


def _saving(cost: float, reference: float) -> str:
    """Word a saving, with as many decimals as keep it from reading as nothing or as everything."""
    if not cost:
        return "It costs nothing."
    shares = (f"{(1 - cost / reference) * 100:.{decimals}f}" for decimals in range(12))
    return f"It costs {next((share for share in shares if 0 < float(share) < 100), 'under 0.1')}% less."


def _why_unfinished(variant: VariantResult) -> str:
    run = variant.run
    return run.aborted or (run.verdict.headline.partition(": ")[2] if run.verdict else "")


def _choice(matrix: Matrix) -> str:
    reference, cheapest = matrix.reference, matrix.cheapest
    claim = f"no worse than {reference.name} (no measured loss, and at most {matrix.margin * 100:g} points in doubt)"
    others = [variant.name for variant in matrix.variants[1:] if variant.is_eligible]
    if not reference.is_eligible:
        fault = "passes no case" if reference.is_finished else "was not evaluated in full"
        return f"No variant can be chosen, since the reference, {reference.name}, {fault}."
    if not others:
        return f"No other variant is shown to be {claim}."
    if cheapest is None:
        unpriced = named([variant.name for variant in matrix.variants if variant.is_eligible and variant.cost is None])
        cure = "Set 'price' to find the cheapest, and confirm it on fresh answers."
        return f"{named(others)} may be {claim}, but the cost of {unpriced} is unknown. {cure}"
    if cheapest is reference:
        return f"No cheaper variant is shown to be {claim}."
    saving = _saving(cheapest.cost or 0, reference.cost or 1)
    if matrix.needs_confirming:
        cure = "To rule out luck, run 'ciel-eval matrix', which confirms its choice on fresh answers."
        return f"{cheapest.name} may be the cheapest variant that is {claim}. {saving} {cure}"
    confirmed = " Fresh answers confirmed it." if cheapest.fresh else ""
    return f"{cheapest.name} is the cheapest variant that is shown to be {claim}. {saving}{confirmed}"


def _doubt(variant: VariantResult, matrix: Matrix) -> str:
    if variant.objection:
        return f"The gate would not pass a change to {variant.name}: {clause(variant.objection, variant.run)}."
    if variant.doubt == "not_confirmed":
        fresh = f" ({_points(variant.fresh.interval)})" if variant.fresh and variant.fresh.interval else ""
        return f"{variant.name} looked no worse at first, but fresh answers did not confirm it{fresh}."
    if variant.doubt == "nothing_passes":
        return f"{variant.name} passes no case."
    if variant.doubt == "critical":
        return f"{variant.name} did not pass a critical case as well as {matrix.reference.name} did."
    if variant.doubt == "position":
        return f"The judge mostly chose by position between {variant.name} and {matrix.reference.name}; try another."
    if variant.doubt == "unmeasured":
        cases = count(max(variant.unmeasured, matrix.reference.unmeasured), "case")
        return f"Whether {variant.name} is no worse is unknown: {cases} errored, or could not be compared."
    more = f" About {variant.cases_needed:,} cases like these would show it." if variant.cases_needed else ""
    return f"The suite is too small to tell whether {variant.name} is no worse.{more}"


def _title(matrix: Matrix) -> str:
    run = matrix.reference.run
    return f"{run.suite or 'Matrix'}: {count(len(matrix.variants), 'variant')} on {count(len(run.results), 'case')}"


def render_text(matrix: Matrix) -> str:
    text = StringIO()
    sentences = "\n".join(map(one_line, conclusion(matrix)))
    write(
        [hanging(f"{one_line(_title(matrix))}\n"), Grid(HEADER, _ALIGN, rows(matrix)), hanging(f"\n{sentences}")], text
    )
    return text.getvalue().rstrip()


def render_markdown(matrix: Matrix) -> str:
    body = [(escape.code(name, _LONGEST_NAME), *map(escape.prose, cells)) for name, *cells in rows(matrix)]
    parts = [f"### {escape.prose(_title(matrix))}", *map(escape.prose, conclusion(matrix))]
    return "\n\n".join([*parts, escape.table(HEADER, body, _ALIGN)]) + "\n"


@dataclass(frozen=True)
class _Cell:
    outcome: str
    text: str = ""
    why: str = ""


def _cell(result: CaseResult | None) -> _Cell:
    if result is None:
        return _Cell("not compared")
    answer = next((answer for answer in result.answers if not answer.passed), result.answer)
    passes = sum(answer.passed for answer in result.answers)
    outcome = "flaky" if 0 < passes < len(result.answers) else "error" if answer.error else "pass" if passes else "fail"
    failed = (f"{finding.check}: {finding.reason}" for finding in answer.grade.findings if not finding.passed)
    steps = [step for step in answer.reply.all_steps if step.kind != "model"]
    is_plain = all(step.kind == "assistant" for step in steps)
    text = answer.reply.text if is_plain else "\n".join(shorten(describe(step), _STEP_CHARACTERS) for step in steps)
    why = answer.error or "; ".join(failed)
    if outcome == "pass" and (preferred := answer.preference()):
        outcome = {"win": "better", "loss": "worse"}.get(preferred, preferred)
        why = next(one.reason for one in answer.preferences if one.outcome == preferred)
    return _Cell(outcome, shorten(text, _ANSWER_CHARACTERS), one_line(why, 300))


def _differ(cells: list[_Cell]) -> bool:
    return len({"pass" if cell.outcome == "tie" else cell.outcome for cell in cells}) > 1


def _chart(matrix: Matrix) -> dict[str, object] | None:
    """Lay out the pass rate against the cost, for the variants of which both are known."""
    known = [
        (v, v.cost, rate)
        for v in matrix.variants
        if v.cost is not None and (rate := v.metrics["pass_rate"]) is not None
    ]
    if not known:
        return None
    dearest = max(cost for _, cost, _ in known) or 1e-3
    floor = min(0.9, int(min(rate for *_, rate in known) * 10 - 1e-9) / 10)

    def x(cost: float) -> float:
        return round(_PLOT["left"] + cost / dearest * (_PLOT["right"] - _PLOT["left"]), 1)

    def y(rate: float) -> float:
        return round(_PLOT["bottom"] - (rate - floor) / (1 - floor) * (_PLOT["bottom"] - _PLOT["top"]), 1)

    points: list[dict[str, object]] = []
    for index, (variant, cost, rate) in enumerate(known):
        near = sum(abs(x(c) - x(cost)) < 18 and abs(y(r) - y(rate)) < 12 for _, c, r in known[:index])
        points.append({"variant": variant, "x": x(cost), "y": y(rate), "label_y": y(rate) + 4 + 12 * near})
    rates = (floor, (floor + 1) / 2, 1.0)
    return {
        "points": points,
        "y_ticks": [(y(rate), f"{rate:.0%}") for rate in rates],
        "x_ticks": [(x(dearest * part), _per_thousand(dearest * part)) for part in (0, 0.5, 1)],
    }


def render_html(matrix: Matrix) -> str:
    from ciel_eval.report.page import page_parts

    cases = [
        (result.case, [_cell(variant.results.get(result.case.id)) for variant in matrix.variants])
        for result in matrix.reference.run.results
    ]
    parts = page_parts(
        "matrix",
        scripts=("matrix.js",),
        title=_title(matrix),
        conclusion=conclusion(matrix),
        header=HEADER,
        rows=rows(matrix),
        chart=_chart(matrix),
        frame=_PLOT,
        variants=matrix.variants,
        cases=sorted(((case, cells, _differ(cells)) for case, cells in cases), key=lambda row: not row[2]),
        shorten=shorten,
        asked=asked,
    )
    return "".join(parts)
