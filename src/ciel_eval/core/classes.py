"""A classifier's figures, from the labels that `classify` read."""

import math
from collections import Counter
from collections.abc import Iterable

from ciel_eval.core.answer import Answer

MACRO_F1 = "macro_f1"
VALID_LABEL = "valid_label"  # the share of the answers that are a label at all, right or wrong


def confusion(answers: Iterable[Answer]) -> Counter[tuple[str, str | None]]:
    """Counts by the reference's label and the answer's. None is an answer that is no label, or an error."""
    return Counter(answer.grade.label for answer in answers if answer.grade.label)


def class_metric_names(labels: Iterable[str]) -> list[str]:
    by_label = [f"{metric}.{label}" for label in sorted(set(labels)) for metric in ("recall", "precision")]
    return [MACRO_F1, VALID_LABEL, *by_label] if by_label else []


def is_class_metric(name: str) -> bool:
    return name in (MACRO_F1, VALID_LABEL) or name.startswith(("recall.", "precision."))


def lowers(metric: str, answer: Answer) -> bool:
    """Whether the answer is a mistake that this class metric counts."""
    wanted, given = answer.grade.label or ("", "")
    counted = (MACRO_F1, f"recall.{wanted}", VALID_LABEL if given is None else f"precision.{given}")
    return wanted != given and metric in counted


def class_metrics(answers: Iterable[Answer]) -> dict[str, float]:
    """Over the labels of the references. As in scikit-learn, a label that is never given has a precision of 0."""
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
