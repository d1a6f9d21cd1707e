"""The suite's figures: how each is computed, which way is better, and how it is written."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from ciel_eval.core.answer import Answer
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.run import Run

Unit = Literal["share", "score", "ms", "tokens", "usd"]

RESOURCE_UNITS: dict[str, Unit] = {
    "latency_p50": "ms",
    "latency_p95": "ms",
    "latency_mean": "ms",
    "first_token_p50": "ms",
    "first_token_p95": "ms",
    "tokens": "tokens",
    "cost": "usd",
    "cost_per_request": "usd",
}
# Only a streamed answer has these, and a run with none leaves them out.
FIRST_TOKEN = {"first_token_p50": 0.5, "first_token_p95": 0.95}
FIELD_SCORE = "json_fields."  # followed by the field's path
PASS_K = "pass^"  # followed by k
# Reported for every case, but they decide nothing unless the user asks.
ADVISORY_SCORES = frozenset({"context_relevance", "answer_relevance"})
_OVERLAP_SCORES = ADVISORY_SCORES | {"exact_match", "contains", "f1_token", "faithfulness"}

MACRO_F1 = "macro_f1"
VALID_LABEL = "valid_label"  # the share of the answers that are a label at all, right or wrong


def unit_of(metric: str) -> Unit:
    return "share" if metric == "pass_rate" or metric.startswith(PASS_K) else RESOURCE_UNITS.get(metric, "score")


def higher_is_better(metric: str) -> bool:
    return metric not in RESOURCE_UNITS


def scores_in_use(head: Run, names: Collection[str]) -> list[str]:
    """Return the scores that may decide the verdict. One of word overlap may only if a check asks for it."""
    if _OVERLAP_SCORES.isdisjoint(names):
        return sorted(names)
    suite_checks = head.setup.grading.checks
    asked_for = {check.name for check in suite_checks if _uses_own_score(check)}
    for result in head.results:
        asked_for.update(check.name for check in result.case.checks if _uses_own_score(check))
        # The default check depends on whether the case has a reference. Its scores tell, since they outlive --redact.
        if not (suite_checks or result.case.checks):
            asked_for.add("exact_match" if "exact_match" in result.answer.grade.scores else "faithfulness")
    return sorted(name for name in names if name in asked_for or name not in _OVERLAP_SCORES)


def _uses_own_score(check: CheckSpec) -> bool:
    """Return True if the check decides on the score of its name. `not-contains` and `contains:TEXT` do not."""
    has_text = check.name in ("contains", "exact_match") and (
        check.argument or {"value", "reference"} & {*check.options}
    )
    return not (check.negate or has_text)


def summarise(answers: Sequence[Answer]) -> dict[str, float | None]:
    """Compute the pass rate, mean scores, latency and cost from each case's first answer. None is unknown."""
    if not answers:
        return {"pass_rate": None}
    pass_rate = sum(answer.grade.passed for answer in answers) / len(answers)
    return {"pass_rate": pass_rate, **score_means(answers), **_resources(answers)}


def score_means(answers: Sequence[Answer]) -> dict[str, float | None]:
    """Return each score's mean over the answers, and a classifier's figures, which also run from 0 to 1."""
    columns: dict[str, list[float]] = defaultdict(list)
    for answer in answers:
        for name, score in answer.grade.scores.items():
            column = columns[name]
            if score is not None:
                column.append(score)
    means = {name: math.fsum(column) / len(column) if column else None for name, column in columns.items()}
    return {**means, **class_metrics(answers)}


def pass_k(cases: Sequence[Sequence[Answer]]) -> dict[str, float]:
    """Estimate the chance that k tries of a case all pass, for each k up to the fewest answers that a case has.

    It is the share of the sets of k answers that all pass, averaged over the cases (Yao et al., tau-bench).
    """
    repeats = min(map(len, cases), default=0)
    if repeats < 2:
        return {}
    counts = Counter((sum(answer.passed for answer in answers), len(answers)) for answers in cases).items()
    return {
        f"{PASS_K}{k}": math.fsum(n * math.comb(good, k) / math.comb(of, k) for (good, of), n in counts) / len(cases)
        for k in range(1, repeats + 1)
    }


def percentile(ordered: Sequence[float], share: float) -> float:
    """Return the value that this share of a sorted list lies below, interpolated linearly as in numpy."""
    rank = (len(ordered) - 1) * share
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


def total(amounts: Iterable[float | None]) -> float | None:
    """Return the sum, or None if any amount is unknown."""
    parts = list(amounts)
    return None if None in parts else math.fsum(filter(None, parts))


def _resources(answers: Sequence[Answer]) -> dict[str, float | None]:
    # These describe the application, so reused answers count with their stored figures; Spend is the run's own.
    answered = [answer for answer in answers if answer.has_reply]
    latencies = sorted(a.reply.latency_ms for a in answered if a.reply.latency_ms is not None)
    waits = sorted(a.reply.first_token_ms for a in answered if a.reply.first_token_ms is not None)
    cost = total(answer.reply.cost for answer in answered) if answered else None
    return {
        "latency_p50": percentile(latencies, 0.5) if latencies else None,
        "latency_p95": percentile(latencies, 0.95) if latencies else None,
        "latency_mean": math.fsum(latencies) / len(latencies) if latencies else None,
        **{name: percentile(waits, share) for name, share in FIRST_TOKEN.items() if waits},
        "tokens": total(a.reply.usage.total if a.reply.usage else None for a in answered) if answered else None,
        "cost": cost,
        "cost_per_request": None if cost is None else cost / len(answered),
    }


def format_value(metric: str, value: float | None) -> str:
    """Write a figure: `91.5%`, `0.833`, `1,204 ms`, `USD 0.0031`. Markdown can take `$` for maths."""
    if value is None:
        return "unknown"
    match unit_of(metric):
        case "share":
            return f"{value:.1%}"
        case "score":
            return f"{value:.3f}"
        case "ms":
            return f"{value:,.0f} ms"
        case "tokens":
            return f"{value:,.0f} tokens"
        case "usd":
            # Two significant digits at least, so that a small cost never reads as 0.
            decimals = max(2, 1 - math.floor(math.log10(abs(value)))) if value else 0
            return f"USD {value:,.{min(decimals, 10)}f}"


def format_cost(cost: float | None, at_least: float) -> str:
    """Write a cost: `USD 0.0031`. When a part of it is unknown, `at least USD 0.0031`, and never 0."""
    return f"at least {format_value('cost', at_least)}" if cost is None and at_least else format_value("cost", cost)


def format_delta(metric: str, delta: float | None) -> str:
    """Write a change in a figure: `-1.5 points`, `+0.020`, `+120 ms`."""
    if delta is None:
        return "unknown"
    size = f"{abs(delta) * 100:.1f} points" if unit_of(metric) == "share" else format_value(metric, abs(delta))
    rounds_to_zero = not any(digit in size for digit in "123456789")
    return size if rounds_to_zero else f"{'+' if delta > 0 else '-'}{size}"


def confusion(answers: Iterable[Answer]) -> Counter[tuple[str, str | None]]:
    """Count the answers by their reference's label and their own, which is None for no label or an error."""
    return Counter(answer.grade.label for answer in answers if answer.grade.label)


def class_metric_names(labels: Iterable[str]) -> list[str]:
    by_label = [f"{metric}.{label}" for label in sorted(set(labels)) for metric in ("recall", "precision")]
    return [MACRO_F1, VALID_LABEL, *by_label] if by_label else []


def is_class_metric(name: str) -> bool:
    return name in (MACRO_F1, VALID_LABEL) or name.startswith(("recall.", "precision."))


def lowers(metric: str, answer: Answer) -> bool:
    """Return True if the answer is a mistake that this class metric counts."""
    wanted, given = answer.grade.label or ("", "")
    counted = (MACRO_F1, f"recall.{wanted}", VALID_LABEL if given is None else f"precision.{given}")
    return wanted != given and metric in counted


def class_metrics(answers: Iterable[Answer]) -> dict[str, float]:
    """Compute F1, recall and precision over the references' labels. One never given has precision 0."""
    wanted, given, right = Counter[str](), Counter[str | None](), Counter[str]()
    for (reference, answered), cases in confusion(answers).items():
        wanted[reference] += cases
        given[answered] += cases
        right[reference] += cases * (reference == answered)
    if not wanted:
        return {}
    metrics = {
        MACRO_F1: math.fsum(2 * right[label] / (wanted[label] + given[label]) for label in wanted) / len(wanted),
        VALID_LABEL: 1 - given[None] / wanted.total(),
    }
    for label in sorted(wanted):
        metrics[f"recall.{label}"] = right[label] / wanted[label]
        metrics[f"precision.{label}"] = right[label] / (given[label] or 1)
    return metrics
