"""Opens a results file, ours or ciel.eval's. It may come from anywhere, so all of it is validated.

The models are made from the core dataclasses, which are thereby part of the stored format. To rename a field or
change its meaning, add a migration.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import MISSING
from datetime import datetime
from typing import Annotated, Any, Literal, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError, create_model

from ciel_eval.core.answer import Answer, CaseResult, Grade
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Reply
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.run import Run, Shard
from ciel_eval.core.verdict import Cause, Comparison, Status, Verdict
from ciel_eval.files import MEGABYTE
from ciel_eval.store.codec import ANSWER_PARTS, FORMAT, OTHER_ANSWERS, RENAMED, RESULT_PARTS, stored_fields
from ciel_eval.store.migrations import migrate
from ciel_eval.store.requests import unpack

MAX_RESULTS_BYTES = 1024 * MEGABYTE
_CURE = "make one with 'ciel-eval run --out FILE'"
_CONFIG = ConfigDict(
    alias_generator=lambda name: RENAMED.get((Cause, name), name),  # a cause is the one nested part with such a field
    allow_inf_nan=False,
    coerce_numbers_to_str=True,  # ciel.eval wrote `expected: 4` as a number
    defer_build=True,
    protected_namespaces=(),
)

Part = TypeVar("Part")


def _model(name: str, doc: str, parts: tuple[type, ...], **differences: Any) -> Any:
    """Make a pydantic model with the stored fields of all the dataclasses in `parts`."""
    declared: dict[str, Any] = {}
    for part in parts:
        for key, item in stored_fields(part).items():
            if key in declared:
                raise TypeError(f"{part.__name__}.{item.name} would be stored as '{key}', which is taken")
            if item.default_factory is not MISSING:
                declared[key] = (item.type, Field(default_factory=item.default_factory))
            else:
                declared[key] = (item.type, ... if item.default is MISSING else item.default)
    return create_model(name, __config__=_CONFIG, __doc__=doc, **declared | differences)


StoredRequest = _model(
    "StoredRequest",
    "A request to a model. Its body is the first `begins_as[1]` pieces of request number `begins_as[0]`, and then its"
    " own. A number in place of a text is an index into the file's `texts`.",
    (ModelRequest,),
    begins_as=(tuple[int, int], (0, 0)),
    pieces=(tuple[int | str, ...], ()),
    reply=(int | str, ""),
)
_REQUESTS = (tuple[StoredRequest, ...], ())  # type: ignore[valid-type]
_OF_AN_ANSWER: dict[str, Any] = {"response": (str, ...), "passed": (StrictBool, ...), "requests": _REQUESTS}
StoredAnswer = _model("StoredAnswer", "A reply and its grade.", ANSWER_PARTS, **_OF_AN_ANSWER)
StoredResult = _model(
    "StoredResult",
    "A case with its first answer. Further answers to it are in `repeats`, `earlier`, `again` and `resent`.",
    RESULT_PARTS,
    **_OF_AN_ANSWER,
    id=(str, ""),
    expected=(str | tuple[str, ...] | None | StrictBool, None),
    **dict.fromkeys(("repeats", *OTHER_ANSWERS), (tuple[StoredAnswer, ...], ())),  # type: ignore[valid-type]
    before=(StoredAnswer | None, None),
)
_FROM_ONE = (Annotated[int, Field(ge=1)], ...)
StoredShard = _model("StoredShard", "Which part of a run this is.", (Shard,), index=_FROM_ONE, count=_FROM_ONE)
StoredDecision = _model("StoredDecision", "Why the verdict is what it is.", (Verdict,))
StoredRun = _model(
    "StoredRun",
    "Everything in the file but its cases. `kpis` is derived from them, so it is never read back.",
    (Run,),
    id=(str, ""),
    suite=(str, ""),
    verdict=(Status | None, None),
    comparison=(Comparison | None, None),
    decision=(StoredDecision | None, None),
    started_at=(datetime | None, None),
    shard=(StoredShard | None, None),
    requests=_REQUESTS,
    texts=(tuple[str, ...], ()),
)


def results_schema() -> dict[str, Any]:
    class Kpis(BaseModel):
        n: int
        passed: int
        failed: int
        errors: int = 0
        pass_rate: float
        metrics: dict[str, float | None]

    class ResultsFile(StoredRun):  # type: ignore[misc, valid-type]
        """The results of one ciel-eval run."""

        format: Literal[1]
        revision: int | None = None
        kpis: Kpis
        results: list[StoredResult]  # type: ignore[valid-type]
        shard_baseline: "ResultsFile | None" = None

    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ResultsFile.model_json_schema()}


def parse_results(text: str | bytes, source: str) -> Run:
    try:
        document = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source}: not a results file, as it is not JSON ({error}); {_CURE}") from None
    del text  # it is as large as the run that is about to be built
    return _to_run(document, source)


def load_answer(entry: Any) -> Answer:
    """Read an answer that `dump_answer` wrote. Raise ValueError for anything else."""
    try:
        return _to_answer(StoredAnswer.model_validate(entry), ())
    except IndexError:
        raise ValueError("a request names a text that is not there") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")


def _to_run(document: Any, source: str) -> Run:
    if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
        raise UsageError(f"{source}: its format is {document['format']!r} and we read {FORMAT}; upgrade ciel-eval")
    if not isinstance(document, dict) or not isinstance(document.get("results"), list):
        raise UsageError(f"{source}: not a results file, as it has no list of 'results'; {_CURE}")
    try:
        migrate(document)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UsageError(f"{source}: the file is damaged; {_CURE}") from None
    entries, nested = document.pop("results"), document.pop("shard_baseline", None)
    if isinstance(nested, dict):
        nested.pop("shard_baseline", None)
    place = ""
    try:
        header = StoredRun.model_validate(document)
        requests = unpack(header.requests, header.texts)
        for index, entry in enumerate(entries):
            place = f"results[{index}]."
            entries[index] = _to_result(StoredResult.model_validate(entry), header.texts)  # in place, to free memory
    except IndexError:
        raise UsageError(f"{source}: {place}requests is damaged (it names a missing text); {_CURE}") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = (place + ".".join(map(str, problem["loc"]))).rstrip(".")
        raise UsageError(f"{source}: {place} is damaged ({problem['msg'].lower()}); {_CURE}") from None
    _assign_ids(entries, source)
    run = _build(Run, header, results=entries, started_at=header.started_at.timestamp() if header.started_at else 0.0)
    run.requests = requests
    run.id = run.id or digest([(result.case.query, result.answer.reply.text) for result in entries])
    if header.verdict:
        decision = header.decision or StoredDecision()
        run.verdict = _build(Verdict, decision, status=header.verdict, comparison=header.comparison)
    if header.shard:
        run.shard = _build(Shard, header.shard, baseline=_to_run(nested, source) if nested else None)
    return run


def _build(kind: type[Part], stored: BaseModel, **rest: Any) -> Part:
    values, declared = vars(stored), stored_fields(kind)  # type: ignore[arg-type]
    return kind(**{item.name: values[key] for key, item in declared.items()}, **rest)


def _to_answer(stored: Any, texts: Sequence[str]) -> Answer:
    reply = _build(Reply, stored, requests=unpack(stored.requests, texts))
    answer = _build(Answer, stored, reply=reply, grade=_build(Grade, stored))
    if answer.error is None:
        answer.error_kind = None
    else:
        answer.grade.passed, answer.error_kind = False, answer.error_kind or "case"
    return answer


def _to_result(stored: Any, texts: Sequence[str]) -> CaseResult:
    case = _build(Case, stored)
    if isinstance(stored.expected, bool):
        case.expected = str(stored.expected)
    return _build(
        CaseResult,
        stored,
        case=case,
        answers=[_to_answer(answer, texts) for answer in (stored, *stored.repeats)],
        before=_to_answer(stored.before, texts) if stored.before else None,
        **{name: [_to_answer(answer, texts) for answer in getattr(stored, name)] for name in OTHER_ANSWERS},
    )


def _assign_ids(results: list[CaseResult], source: str) -> None:
    """Refuse a repeated id, and make one from the query where there is none, as in a ciel.eval file."""
    seen: Counter[str] = Counter()
    for result in results:
        key = result.case.id or digest(result.case.query)
        seen[key] += 1
        if result.case.id and seen[key] > 1:
            raise UsageError(f"{source}: the id '{key}' is there twice; {_CURE}")
        result.case.id = key if seen[key] == 1 else f"{key}-{seen[key]}"
