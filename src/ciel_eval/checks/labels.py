"""Reads a classifier's label as models write it."""

from collections.abc import Iterable, Sequence

from ciel_eval.checks.check import CheckResult, Options, check
from ciel_eval.checks.matching import plain
from ciel_eval.checks.structured import unfenced
from ciel_eval.core.text import one_line

_WRAPPERS = ('""', "''", "``", "**", "__", "[]", "()", "«»", "「」")
_FULL_STOPS = ".。"
_LONGEST_LABEL = 200


class Labels:
    """The labels of a suite. Spellings that differ only in letter case, quotes or a full stop are one label."""

    def __init__(self, written: Iterable[str]) -> None:
        # In an order that does not depend on the cases', since the spelling names a metric.
        spellings = sorted({text.strip() for text in written}, key=lambda text: (len(text), text), reverse=True)
        self._by_key = {_key(text): text for text in spellings}

    def read(self, text: str) -> str | None:
        return self._by_key.get(_key(text)) if len(text.strip()) <= 2 * _LONGEST_LABEL else None


def _key(text: str) -> str:
    bare = " ".join(plain(unfenced(text)).casefold().split())
    while len(bare) > 1:
        if bare[-1] in _FULL_STOPS:
            bare = bare[:-1].strip()
        elif len(bare) > 2 and bare[0] + bare[-1] in _WRAPPERS:
            bare = bare[1:-1].strip()
        else:
            break
    return bare


def _validate_label(reference: str, _: Options) -> None:
    if not 0 < len(reference.strip()) <= _LONGEST_LABEL:
        raise ValueError(f"the reference must be a label of 1 to {_LONGEST_LABEL} characters")


@check(validate_reference=_validate_label, negatable=False)
def classify(answer: str, references: Sequence[str], _labels: Labels) -> CheckResult:
    """Pass when the answer is the reference's label.

    Any of several acceptable labels counts as the first, which is the case's class.
    """
    accepted, given = [_labels.read(reference) for reference in references], _labels.read(answer)
    if given is None:
        return CheckResult(False, f"'{one_line(answer, 60)}' is no label; the label is '{accepted[0]}'")
    if given in accepted:
        return CheckResult(True, f"the label is '{given}'", label=accepted[0])
    return CheckResult(False, f"the label should be '{accepted[0]}' and is '{given}'", label=given)
