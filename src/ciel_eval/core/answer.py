"""What came back for a case, and how it was graded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ciel_eval.core.case import Case
from ciel_eval.core.errors import ErrorKind
from ciel_eval.core.provider import Reply

RECORD_LENGTH = 4
CRITICAL_RECORD_LENGTH = 16
UNCHECKED = "unchecked"  # the `Finding.check` of a case that nothing checks
SKIPPED = "skipped"  # and of a test that its runner did not run


def record_length(case: Case) -> int:
    """How many of main's answers are kept for the case. A critical case needs more, to show a loss that is partial."""
    return CRITICAL_RECORD_LENGTH if case.critical else RECORD_LENGTH


@dataclass(frozen=True, slots=True)
class Finding:
    """What one check said of one answer."""

    check: str  # as written, such as "regex:^a"
    passed: bool
    reason: str
    turn: int | None = None  # of a dialogue, from 1


def check_name(written: str) -> str:
    """The check's name without its argument and options, which may quote a reference."""
    return written.partition(":")[0].partition(" ")[0]


@dataclass(slots=True)
class Grade:
    passed: bool
    # From 0 to 1, by name. None: the score was asked for and could not be had.
    scores: Mapping[str, float | None] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()  # every check that failed, and whatever a judge said
    label: tuple[str, str | None] | None = None  # for `classify`: the reference's, and the answer's if it is one


Winner = Literal["new", "old", "tie"]
PairwiseOutcome = Literal["win", "loss", "tie", "error"]


@dataclass(frozen=True, slots=True)
class Preference:
    """What the judge said of this answer beside an older one, by one `pairwise` check."""

    check: str
    # With the old answer shown first, then with this one first. None: the judge gave no verdict.
    orders: tuple[Winner | None, ...]
    reason: str = ""  # given with the old answer as A and this one as B; for an error, its message
    identical: bool = False  # so the judge was not asked
    longer: Literal["new", "old"] | None = None
    baseline_index: int = 0  # of the old answer that it was compared with: in the baseline's record, then `resent`

    @property
    def outcome(self) -> PairwiseOutcome:
        """A win or a loss where the judge agrees in both orders, and else a tie or an error."""
        if not self.orders or None in self.orders:
            return "error"
        return "win" if set(self.orders) == {"new"} else "loss" if set(self.orders) == {"old"} else "tie"

    @property
    def by_position(self) -> bool:
        """Whether the judge picked the first answer both times, or the second."""
        return set(self.orders) == {"new", "old"}


@dataclass(slots=True)
class Answer:
    """One graded reply. One that errored never passes, and holds 0 for each score it would have had."""

    reply: Reply
    grade: Grade
    error: str | None = None
    error_kind: ErrorKind | None = None
    judge_tokens: int = 0
    judge_cost: float | None = 0.0
    asked_at: float = 0.0  # Unix time; it stays when the answer is reused or carried forward
    reused: bool = False  # taken from the baseline: no fresh evidence
    check_raised: bool = False  # the error is a check's own exception on this reply, and no judge's outage
    masked: bool = False  # a secret was hidden in the reply after it was graded, so it cannot be graded again
    preferences: tuple[Preference, ...] = ()
    rate_limited: bool = False  # the outage was a rate limit, which no case can cause

    def preference(self) -> PairwiseOutcome | None:
        """Combine the criteria, of which one that is lost makes a loss. None if the answer was not compared."""
        outcomes = {one.outcome for one in self.preferences}
        worst_first: tuple[PairwiseOutcome, ...] = ("loss", "error", "win", "tie")
        return next((outcome for outcome in worst_first if outcome in outcomes), None)

    @property
    def passed(self) -> bool:
        return self.grade.passed

    @property
    def failed_checks(self) -> set[str]:
        return {finding.check for finding in self.grade.findings if not finding.passed}

    @property
    def is_skipped(self) -> bool:
        return self.error is not None and SKIPPED in self.failed_checks

    @property
    def has_reply(self) -> bool:
        return self.error is None or self.error_kind == "check"


@dataclass(slots=True)
class CaseResult:
    case: Case
    # Asked whatever their outcome (--repeats, topping up a record). Never empty; the first is the case's answer.
    answers: list[Answer]
    earlier: list[Answer] = field(default_factory=list)  # carried forward from main's earlier runs, newest first
    # Asked only because the gate was in doubt, so they are evidence for this comparison and never part of a record.
    again: list[Answer] = field(default_factory=list)
    resent: list[Answer] = field(default_factory=list)  # to the baseline's own request, sent again in this run
    before: Answer | None = None  # the baseline's answer, for reports
    # Digests; empty in a ciel.eval file.
    fingerprint: str = ""  # Case.fingerprint(), which outlives --redact
    request: str = ""  # of everything sent
    grading: str = ""  # of the checks, bars and judge that applied
    rechecked: int = 0  # how many of `again` a shard asked of all its cases alike
    tool_checks: tuple[str, ...] = ()  # the names of its checks that read tool calls
    case_masked: bool = False  # a secret was hidden in the case's text
    pairwise: bool = False  # a check compares its answers with the baseline's
    passed_old_checks: bool = False  # the baseline's answer did, and fails now that it is graded by this run's

    @property
    def answer(self) -> Answer:
        return self.answers[0]

    @property
    def passed(self) -> bool:
        return self.answers[0].grade.passed

    @property
    def record(self) -> list[Answer]:
        """This run's answers and enough earlier ones to make `record_length`, newest first."""
        return self.answers + self.earlier[: max(0, record_length(self.case) - len(self.answers))]

    def forget_comparison(self) -> None:
        """Drop what was gathered against one baseline, which says nothing about another."""
        self.again, self.resent, self.before, self.rechecked = [], [], None, 0
        self.passed_old_checks = False
        for answer in self.answers if self.pairwise else ():
            answer.preferences = ()

    def every_answer(self) -> Iterator[Answer]:
        yield from (*self.answers, *self.earlier, *self.again, *self.resent)
        if self.before:
            yield self.before
