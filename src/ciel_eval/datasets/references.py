"""Decides which column holds the reference where several could, and whether it lists several answers."""

import re

from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import one_line
from ciel_eval.datasets.cells import is_blank, printed_list
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.fields import ANSWER_NAMES, plain
from ciel_eval.datasets.yaml_text import as_typed

# Names are compared in their plain form; see `fields.plain`.
_TRUTH_NAMES = (
    *("truth", "gt", "gtanswer", "groundtruthanswer", "trueanswer", "rightanswer", "goldanswer"),
    *("goldenanswer", "idealanswer", "bestanswer", "targetanswer", "respuestacorrecta"),
)
_PLURAL_NAMES = ("groundtruths", "references", "targets", "answers")
MAY_BE_REFERENCE = re.compile(
    r".*truth|golden|(?:gold)?(?:label|solution)"
    r"|.*(?<!in)(?:correct|ideal|best|reference|true|human|desired|expert|gold|golden|final)(?:answer|response|output)"
)
_VERDICTS = ("true", "false", "yes", "no", "pass", "fail", "0", "1")


def settle_reference(record: Record, place: str) -> None:
    """Leave the reference in the field `expected`. Raise UsageError where it could be in either of two columns."""
    fields, header = record.fields, record.headers.get("expected", "")
    if plain(header) in ANSWER_NAMES and "expected" not in record.named:
        _prefer_the_truth(record, header, place)
    elif plain(header.rpartition(".")[2]) in _PLURAL_NAMES:  # under `expected`, a list may be the one right answer
        items = printed_list(fields["expected"])
        if items is not None and not any(isinstance(item, list | dict) for item in items):
            fields["expected"] = items
    written = fields.get("expected")
    is_python_list = isinstance(written, str) and written.startswith("['") and printed_list(written)
    if is_python_list and "expected" not in record.named:
        cure = f"for several answers name the column 'references', and for one pass --column 'expected={header}'"
        record.warnings.append(f"the list under '{header}' is read as one answer, brackets and all; {cure}")


def _prefer_the_truth(record: Record, header: str, place: str) -> None:
    """Take a column such as `truth` for the reference, and the `answer` beside it for a model's."""
    answer = record.fields["expected"]
    key = record.other(*_TRUTH_NAMES)
    if key and (_is_boolean(answer) or not _is_boolean(record.others[key])):
        record.fields["expected"] = record.others[key]
        if record.fields.get("response") is None:
            record.fields["response"] = answer
        record.applied.add(key)
        return
    for key in [key for key in record.others if MAY_BE_REFERENCE.fullmatch(plain(key))]:
        value = record.others[key]
        is_verdict = as_typed(value).lower() in _VERDICTS and as_typed(answer).lower() not in _VERDICTS
        is_grade = is_verdict or (plain(key) == "label" and "response" in record.fields)
        if not (is_blank(value) or value == answer or is_grade):
            cure = f"pass --column 'expected={key}' or --column 'expected={header}'"
            raise UsageError(one_line(f"{place}: either '{key}' or '{header}' could be the reference; {cure}"))


def _is_boolean(value: object) -> bool:
    return as_typed(value).lower() in ("true", "false")
