"""The results file as it is validated and published as a JSON Schema. ciel.eval's own file fits it too.

The core types named here are part of the stored format: tests/store keeps files of each release that must still open.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from ciel_eval.core.answer import Answer, CaseResult, Finding, Grade
from ciel_eval.core.case import Case, Location, Message
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.errors import ErrorKind
from ciel_eval.core.policy import Policy
from ciel_eval.core.provider import Reply, ToolCall, Usage
from ciel_eval.core.run import BaselineRef, Mode, Origin, Run, Setup, Shard, Spend
from ciel_eval.core.verdict import Comparison, Limit, Reason, Status, TagSummary, Verdict

Reference = str | tuple[str, ...] | None


class _Stored(BaseModel):
    # ciel.eval wrote `expected: 4` as a number.
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)


class StoredAnswer(_Stored):
    response: str
    passed: StrictBool
    scores: dict[str, float | None] = Field(default_factory=dict)
    error: str | None = None
    error_kind: ErrorKind | None = None
    findings: tuple[Finding, ...] = ()
    retrieved: tuple[str, ...] | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage | None = None
    latency_ms: float | None = None
    cost: float | None = None
    judge_tokens: int = 0
    judge_cost: float | None = 0.0
    asked_at: float = 0.0
    reused: bool = False

    def to_answer(self) -> Answer:
        return Answer(
            Reply(self.response, self.retrieved, self.tool_calls, self.usage, self.finish, self.latency_ms, self.cost),
            Grade(self.passed and self.error is None, self.scores, self.findings),
            self.error,
            None if self.error is None else self.error_kind or "case",
            self.judge_tokens,
            self.judge_cost,
            self.asked_at,
            self.reused,
        )


class StoredResult(StoredAnswer):
    """A case with its first answer. Further answers to it are in `repeats`, `earlier`, `again` and `resent`."""

    id: str = ""
    query: str
    expected: Reference | StrictBool = None
    gold: Reference = None
    context: tuple[str, ...] | None = None
    turns: tuple[Message, ...] = ()
    vars: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    tags: tuple[str, ...] = ()
    critical: bool = False
    checks: tuple[CheckSpec, ...] = ()
    location: Location | None = None
    repeats: tuple[StoredAnswer, ...] = ()
    earlier: tuple[StoredAnswer, ...] = ()
    again: tuple[StoredAnswer, ...] = ()
    resent: tuple[StoredAnswer, ...] = ()
    before: StoredAnswer | None = None
    fingerprint: str = ""
    request: str = ""
    grading: str = ""

    def to_result(self) -> CaseResult:
        case = Case(
            id=self.id,
            query=self.query,
            expected=str(self.expected) if isinstance(self.expected, bool) else self.expected,
            gold=self.gold,
            context=self.context,
            turns=self.turns,
            vars=self.vars,
            metadata=self.metadata,
            tags=self.tags,
            critical=self.critical,
            checks=self.checks,
            location=self.location,
        )
        return CaseResult(
            case,
            answers=[stored.to_answer() for stored in (self, *self.repeats)],
            earlier=[stored.to_answer() for stored in self.earlier],
            again=[stored.to_answer() for stored in self.again],
            resent=[stored.to_answer() for stored in self.resent],
            before=self.before.to_answer() if self.before else None,
            fingerprint=self.fingerprint,
            request=self.request,
            grading=self.grading,
        )


class StoredDecision(_Stored):
    headline: str
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    tags: tuple[TagSummary, ...] = ()
    label: str | None = None
    errors: tuple[Reason, ...] = ()
    failures: tuple[Reason, ...] = ()
    concerns: tuple[Reason, ...] = ()
    remarks: tuple[Reason, ...] = ()


class StoredShard(_Stored):
    index: Annotated[int, Field(ge=1)]
    count: Annotated[int, Field(ge=1)]
    total_cases: int
    suite_digest: str
    positions: tuple[int, ...]


class StoredRun(_Stored):
    """Everything in the file but its cases. `kpis` is derived from them, so it is never read back."""

    verdict: Status | None = None
    comparison: Comparison | None = None
    decision: StoredDecision | None = None
    id: str = ""
    suite: str = ""
    mode: Mode = "eval"
    version_label: str | None = None
    started_at: datetime | None = None
    duration_s: float = 0.0
    origin: Origin = Field(default_factory=Origin)
    setup: Setup = Field(default_factory=Setup)
    policy: Policy = Field(default_factory=Policy)
    spend: Spend = Field(default_factory=Spend)
    baseline: BaselineRef | None = None
    no_baseline: str | None = None
    aborted: str | None = None
    warnings: list[str] = Field(default_factory=list)
    reproduce: str | None = None
    trend: str | None = None
    redacted: bool = False
    shard: StoredShard | None = None

    def to_run(self, results: list[CaseResult], shard_baseline: Run | None) -> Run:
        converted = ("verdict", "comparison", "decision", "started_at", "shard")
        decision = dict(self.decision or StoredDecision(headline=""))
        return Run(
            results=results,
            verdict=Verdict(self.verdict, comparison=self.comparison, **decision) if self.verdict else None,
            started_at=self.started_at.timestamp() if self.started_at else 0.0,
            shard=Shard(**dict(self.shard), baseline=shard_baseline) if self.shard else None,
            **{name: value for name, value in self if name not in converted},
        )


class Kpis(_Stored):
    n: int
    passed: int
    failed: int
    errors: int = 0
    pass_rate: float
    metrics: dict[str, float | None]


class ResultsFile(StoredRun):
    """The results of one ciel-eval run."""

    format: Literal[1]
    kpis: Kpis
    results: list[StoredResult]
    shard_baseline: "ResultsFile | None" = None
