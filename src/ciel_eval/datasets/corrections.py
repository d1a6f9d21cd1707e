"""Corrects the first release's reading of a record, where that was wrong or dropped something.

A case keeps the id of its first reading. If a correction changes what is asked or expected, the case also carries a
`Rereading`, by which `identity.adopt_readings` pairs it with a stored baseline and says what changed.
"""

from dataclasses import replace
from typing import Any

from ciel_eval.core.case import Case, Rereading
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest
from ciel_eval.datasets import agent_fields
from ciel_eval.datasets.cells import is_blank, printed_list, read_context, read_reference, unpacked
from ciel_eval.datasets.columns import Record
from ciel_eval.datasets.conversation import is_conversation
from ciel_eval.datasets.fields import ANSWER_NAMES, field_of, plain
from ciel_eval.datasets.identity import checks_digest
from ciel_eval.datasets.records import case_checks, conversation_of
from ciel_eval.datasets.yaml_text import Unquoted, as_typed, typed

# Names are compared in their plain form; see `fields.plain`.
_TRUTH_NAMES = (
    *("truth", "gt", "gtanswer", "groundtruthanswer", "trueanswer", "rightanswer", "goldanswer"),
    *("goldenanswer", "idealanswer", "bestanswer", "targetanswer", "respuestacorrecta"),
)
_PLURAL_NAMES = ("groundtruths", "references", "targets", "answers")


_Correction = tuple[Case, str] | None  # the corrected case, and what differs; None if there is nothing to correct


def corrected(first: Case, case: Case, record: Record) -> Case:
    """`case` with every correction. It is `first` itself, unless a workbook's cell is shown differently today."""
    differences = [] if case is first else ["a duration is read as its number format shows it"]
    for correct in (_nested_inputs, _truth_beside_answer, _listed_references, _passages, _assertions, _agent_fields):
        if correction := correct(case, record):
            case, difference = correction
            differences += [difference] if difference else []
    for root, rest in record.remainders.items():
        values = rest if field_of(root) in ("metadata", "vars") else {root: rest}
        case = replace(case, metadata={**typed(values, lossless=True), **case.metadata})
    if case.recorded is None and case.recorded_tools:
        case = replace(case, recorded="")  # the agent called tools and said nothing
    if differences:
        digests = first.fingerprint(), checks_digest(first), digest(first.metadata)
        case.rereading = Rereading(*digests, first.references != case.references, tuple(differences))
    return case


def named_inputs(record: Record) -> Any:
    """What pydantic-evals, LangSmith and Braintrust give to the task, in a record that has no query."""
    if not record.fields.keys().isdisjoint(("query", "messages", "vars")):
        return None
    key = record.other("inputs")
    return unpacked(record.others[key]) if key else record.fields.get("vars.inputs")


def _nested_inputs(case: Case, record: Record) -> _Correction:
    if is_blank(inputs := named_inputs(record)):
        return None
    case, before = replace(case), case.fingerprint()
    asked = inputs
    if isinstance(inputs, dict):
        case.metadata = {**typed(inputs, lossless=True), **case.metadata}
        contexts = _values_of(inputs, "context")
        if case.context is None and len(contexts) == 1:
            case.context = read_context(contexts[0])
        asked = _only_value(
            {key: value for key, value in inputs.items() if field_of(key) != "context"}, "query", "messages"
        )
    if isinstance(asked, str) or (is_conversation(asked) and asked[0].keys() >= {"role", "content"}):
        conversation = conversation_of({"query": asked}, case.place)
        case.turns, case.query = (*case.turns, *conversation.turns), conversation.query or ""
        case.begun = conversation.begun
    _nested_outputs(case, record)
    if case.fingerprint() == before:
        return case, ""
    # A record with no query had all its columns as variables; only the inputs say what is asked.
    chosen = {name: value for name, value in case.vars.items() if f"vars.{name}" in record.fields}
    case.vars = {**chosen, record.other("inputs") or "inputs": typed(inputs, lossless=True)}
    return case, "the query comes from 'inputs', and the reference from 'outputs'"


def _nested_outputs(case: Case, record: Record) -> None:
    """LangSmith's `outputs` is the reference in a dataset, and the answer in an experiment that has another."""
    for name in ("referenceoutputs", "outputs"):
        outputs = unpacked(record.others.get(record.other(name) or ""))
        value = _only_value(outputs, "expected", "response") if isinstance(outputs, dict) else None
        if is_blank(value) or is_conversation(value):
            if outputs and not case.references:
                record.doubts.append(
                    f"'{record.other(name)}' is not the reference; pick a part with --column expected=PATH"
                )
            continue
        if not case.references and not (name == "outputs" and record.other("referenceoutputs")):
            case.expected = read_reference(value)
        elif name == "outputs" and case.recorded is None:
            case.recorded = as_typed(value)


def _values_of(values: dict[str, Any], *fields: str) -> list[Any]:
    return [value for key, value in values.items() if field_of(key) in fields]


def _only_value(values: dict[str, Any], *fields: str) -> Any:
    """The one value named like one of `fields`, or the only value of all. None where there is a choice."""
    candidates = _values_of(values, *fields) or list(values.values())
    return candidates[0] if len(candidates) == 1 else None


def reads_answer_as_reference(record: Record) -> bool:
    return "expected" not in record.named and plain(record.headers.get("expected", "")) in ANSWER_NAMES


def truth_key(record: Record) -> str | None:
    """The column that can only be the reference, in a record whose `answer` would be taken for it."""
    if not (key := record.other(*_TRUTH_NAMES)) or not reads_answer_as_reference(record):
        return None
    is_verdict = _is_boolean(record.others[key]) and not _is_boolean(record.fields["expected"])
    return None if is_verdict else key


def _is_boolean(value: object) -> bool:
    return as_typed(value).lower() in ("true", "false")


def _truth_beside_answer(case: Case, record: Record) -> _Correction:
    if not (key := truth_key(record)):
        return None
    case = replace(case, expected=read_reference(record.others[key]))
    if case.recorded is None and (answer := record.fields["expected"]) is not None:
        case.recorded = as_typed(answer)
    return case, f"'{key}' is the reference, and '{record.headers['expected']}' is the recorded answer"


def _listed_references(case: Case, record: Record) -> _Correction:
    """Only under a plural header: under `expected`, a list may well be the one right answer."""
    if plain(record.headers.get("expected", "").rpartition(".")[2]) not in _PLURAL_NAMES:
        return None
    items = printed_list(record.fields["expected"])
    if items is None or any(isinstance(item, list | dict) for item in items):
        return None
    case = replace(case, expected=read_reference(items))
    return case, f"a list under '{record.headers['expected']}' gives several acceptable answers"


def _passages(case: Case, record: Record) -> _Correction:
    """DeepEval's `context` is the ideal one; the answer must be faithful to `retrieval_context`."""
    header, written = record.headers.get("context"), record.fields.get("context")
    if header is None:
        return None
    retrieved = record.other("retrievalcontext", "retrievedcontexts")
    metadata = case.metadata
    if retrieved and "context" not in record.named and case.recorded is not None and record.others[retrieved] == []:
        kept = {header: typed(written, lossless=True), **metadata}
        return replace(case, context=("",), metadata=kept), f"nothing was retrieved, as '{retrieved}' is empty"
    if retrieved and "context" not in record.named and read_context(record.others[retrieved]):
        metadata = {header: typed(written, lossless=True), **case.metadata}
        header, written = retrieved, record.others[retrieved]
    elif not isinstance(written, str) or not (written.startswith("[") or "|" in written):
        return None
    passages = printed_list(written) if plain(header) != "context" or isinstance(written, Unquoted) else None
    if passages is None and isinstance(written, str) and "retrievalcontext" in record.keys:
        passages = _split_at_bars(written)
    context = read_context(written if passages is None else passages)
    if context == case.context:
        return None
    return replace(case, context=context, metadata=metadata), f"the context is the list of passages under '{header}'"


def _split_at_bars(text: str) -> list[str] | None:
    """DeepEval saves passages joined by a bare `|`. A Markdown table or `a | b` is one passage."""
    passages = text.split("|")
    return passages if " | " not in text and all(map(str.strip, passages)) else None


def _assertions(case: Case, record: Record) -> _Correction:
    if "assert" not in record.fields:
        return None
    loose, case = case.checks, replace(case, checks=case_checks(record.fields, case, exact=True))
    if list(map(_without_verbatim, case.checks)) == list(loose):  # the checks themselves account for that option
        return case, ""
    return case, "promptfoo's quoted values, lists and patterns are read as promptfoo reads them"


def _agent_fields(case: Case, record: Record) -> _Correction:
    if not agent_fields.has_any(record):
        return None
    read = agent_fields.with_expectations(case, record)
    is_same = read.fingerprint() == case.fingerprint()
    return read, "" if is_same else "expected tools, tool results and expected passages are part of the case"


def _without_verbatim(check: CheckSpec) -> CheckSpec:
    return replace(check, options={name: value for name, value in check.options.items() if name != "verbatim"})
