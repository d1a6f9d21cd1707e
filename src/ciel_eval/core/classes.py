"""A classifier's figures, from the labels that `classify` read."""

import math
from collections import Counter
from collections.abc import Iterable

from ciel_eval.core.answer import Answer

MACRO_F1 = "macro_f1"


def confusion(answers: Iterable[Answer]) -> Counter[tuple[str, str | None]]:
    """Counts by the reference's label and the answer's. None is an answer that is no label, or an error."""
    return Counter(answer.grade.label for answer in answers if answer.grade.label)


def class_metric_names(labels: Iterable[str]) -> list[str]:
    by_label = [f"{metric}.{label}" for label in sorted(set(labels)) for metric in ("recall", "precision")]
    return [MACRO_F1, "no_label", *by_label] if by_label else []


def is_class_metric(name: str) -> bool:
    return name in (MACRO_F1, "no_label") or name.startswith(("recall.", "precision."))


def class_metrics(answers: Iterable[Answer]) -> dict[str, float]:
    """Over the labels of the references. As in scikit-learn, a label that is never given has a precision of 0."""
    labelled = [answer for answer in answers if answer.grade.label]
    wanted, given, right = Counter[str](), Counter[str | None](), Counter[str]()
    for (reference, answered), cases in confusion(labelled).items():
        wanted[reference] += cases
        given[answered] += cases
        right[reference] += cases * (reference == answered)
    if not wanted:
        return {}
    errors = sum(answer.error is not None for answer in labelled)
    metrics = {
        MACRO_F1: math.fsum(2 * right[label] / (wanted[label] + given[label]) for label in wanted) / len(wanted),
        "no_label": (given[None] - errors) / len(labelled),
    }
    for label in sorted(wanted):
        metrics[f"recall.{label}"] = right[label] / wanted[label]
        metrics[f"precision.{label}"] = right[label] / (given[label] or 1)
    return metrics
