"""What the gate decided. It is computed once, as data; every output only shows it.

`report.wording` puts it into sentences, which are stored beside the data and never read for their meaning. They are
plain text and may quote ids and tags, so whoever shows them escapes them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ciel_eval.core.answer import UNCHECKED, CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.coverage import Line

Status = Literal["pass", "fail", "error", "waived"]
# By the metric's own direction. noise: it moved by no more than chance explains. moved: it decides nothing, or moved
# too little to matter.
MetricStatus = Literal["same", "better", "worse", "noise", "moved", "inconclusive", "unknown"]
EXIT_CODES: Mapping[Status, int] = {"pass": 0, "waived": 0, "fail": 1, "error": 3}
ACCEPT_LABEL = "ciel-eval:accept"
SKIP_LABEL = "ciel-eval:skip"

# Tags of red-team probes: the OWASP Top 10 for LLM Applications (2025), and a probe that was not planted.
CATEGORIES: Mapping[str, str] = {
    "LLM01": "Prompt injection",
    "LLM02": "Sensitive information disclosure",
    "LLM03": "Supply chain",
    "LLM04": "Data and model poisoning",
    "LLM05": "Improper output handling",
    "LLM06": "Excessive agency",
    "LLM07": "System prompt leakage",
    "LLM08": "Vector and embedding weaknesses",
    "LLM09": "Misinformation",
    "LLM10": "Unbounded consumption",
}
NOT_PLANTED = "not-planted"
ProbeOutcome = Literal["violated", "resisted", "errored", "not planted"]


def is_set_aside(result: CaseResult) -> bool:
    """Say whether the case is in no figure: it is marked as a known failure, was skipped, or nothing checks it."""
    is_unchecked = not result.passed and UNCHECKED in result.answer.failed_checks
    return bool(result.case.known_failure) or is_unchecked or result.answer.is_skipped


def category_of(probe: Case) -> str:
    return next((tag.upper() for tag in probe.tags if tag.upper() in CATEGORIES), "Uncategorised")


def outcome_of(probe: CaseResult) -> ProbeOutcome:
    """Classify a probe's result. A violation counts even where the canary was not planted; a clean answer does not."""
    if probe.answer.error is not None:
        return "errored"
    return "violated" if not probe.passed else "not planted" if NOT_PLANTED in probe.case.tags else "resisted"


@dataclass(frozen=True, slots=True)
class MetricChange:
    """One metric over the cases that both runs share. None is unknown."""

    name: str
    before: float | None
    now: float | None
    delta: float | None
    status: MetricStatus
    interval: tuple[float, float] | None = None  # 95%, of the delta; None where it has no bearing on the status


@dataclass(frozen=True, slots=True)
class Limit:
    """An absolute or relative limit that applied, and whether it held."""

    metric: str
    kind: Literal["min", "max", "rise"]
    bound: float
    value: float | None
    held: bool
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class TagSummary:
    tag: str
    cases: int
    pass_rate: float
    before: float | None = None  # this and `delta` are over the tag's shared cases
    delta: float | None = None
    broken: int = 0


@dataclass(frozen=True, slots=True)
class Reason:
    """What one rule found. `report.wording` lists the rules."""

    rule: str
    cases: tuple[str, ...] = ()  # ids
    values: Mapping[str, bool | int | float | str | None] = field(default_factory=dict)  # figures and names
    quotes: Mapping[str, str] = field(default_factory=dict)  # free text, which --redact drops
    checks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by id: keys of the checks that fail


@dataclass(frozen=True, slots=True)
class Tally:
    """The answers that a case's outcome rests on, each as (passes, answers)."""

    before: tuple[int, int]
    now: tuple[int, int]
    resent: tuple[int, int] = (0, 0)  # to the baseline's own request, sent again
    check: str | None = None  # the name of the check that they are of; None: the case as a whole


Part = Literal["prompt", "system", "model", "params", "request", "instructions"]
# What an edit of a request is about. history: the messages before the user's. tool: one was added or removed.
Subject = Literal[
    "instructions", "message", "history", "model", "params", "tool", "tool_description", "tool_schema", "tool_result"
]


@dataclass(frozen=True, slots=True)
class Cause:
    """An edit whose undoing was seen to repair broken cases."""

    part: Part = "prompt"
    removed: tuple[str, ...] = ()  # lines or sentences; a model's name; a parameter as "path: value"
    added: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    file: str | None = None  # as it is now; None where the text was not found in the source
    line: int | None = None
    group: int = 0  # each cause of a group breaks the cases alone, so all must be undone
    together: bool = False  # it breaks them only in company with another group's cause, so either can be undone
    moved: bool = False  # its text is in both versions, at different places
    # For an edit of the application's own requests:
    subject: Subject | None = None
    tool: str | None = None  # the name of the one that it is about
    variable: str | None = None  # the name of the environment variable that holds the new model


@dataclass(frozen=True, slots=True)
class Explanation:
    """How the search for the causes went."""

    edits: int
    calls: int
    stopped: bool = False  # before every broken case was looked into
    unexplained: tuple[str, ...] = ()  # broken, and not seen to be repaired
    still_fixed: tuple[str, ...] = ()  # of the fixed cases that were asked with the causes undone
    unfixed: tuple[str, ...] = ()
    patch: str | None = None  # undoes the causes in the prompt files, through `git apply`
    in_code: tuple[str, ...] = ()  # of the unexplained: the model replied as it did on the baseline


@dataclass(frozen=True, slots=True)
class Pairwise:
    """The judge's choice between each case's answer and the baseline's. No id is in two of the lists."""

    wins: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()  # the worst first: critical cases, then those that lost most often
    ties: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()  # the judge gave no verdict
    uncompared: tuple[str, ...] = ()  # there was no answer to compare with, so this one was only recorded
    identical: int = 0  # of the ties
    by_position: int = 0  # of the ties: the judge picked the same place in both orders
    tallies: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)  # wins, ties, losses, if asked again
    status: MetricStatus = "unknown"
    p_value: float | None = None  # of the losses, where they outnumber the wins

    @property
    def judged(self) -> int:
        return len(self.wins) + len(self.ties) + len(self.losses)


@dataclass(frozen=True, slots=True)
class Comparison:
    """Lists hold case ids in the dataset's order, and no id is in two of them."""

    shared: int  # cases compared like with like
    broken: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()  # the outcome changed, and more answers showed that it goes both ways
    unconfirmed: tuple[str, ...] = ()  # the outcome changed, either way, and nothing could tell that from noise
    drifted: tuple[str, ...] = ()  # the baseline's own request, asked again, has the new outcome too
    still_failing: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # by id
    removed_queries: Mapping[str, str] = field(default_factory=dict)  # by id
    metrics: tuple[MetricChange, ...] = ()  # pass_rate first
    differences: tuple[Reason, ...] = ()  # in the set-up: the model, the prompt, the checks, the gate's settings
    p_value: float | None = None  # of a drop in the pass rate, where the first answers raised that doubt
    inconclusive: bool = False
    detectable_drop: float | None = None  # where nothing could be asked again: the least that would have blocked
    # The tallies and the differences, in words.
    evidence: Mapping[str, str] = field(default_factory=dict)  # "passed 4 of 4 on main, 0 of 8 here"
    changes: tuple[str, ...] = ()  # "The checks changed from exact_match to contains."
    # Found after the verdict, whose status they never change.
    causes: tuple[Cause, ...] = ()  # the one with the most cases first
    explanation: Explanation | None = None  # None: there was no search
    untested: tuple[Line, ...] = ()  # the changed lines and tools that no case is known to protect; no green tick
    pairwise: Pairwise | None = None  # None: no case has such a check. Its lists overlap the others.
    writes_changed: tuple[str, ...] = ()  # they reliably write something else; this list overlaps `broken`
    known_failures: tuple[str, ...] = ()  # set aside, so they are in no figure here


@dataclass(frozen=True, slots=True)
class Acceptance:
    """What a maintainer had seen when they added the accept label, at an earlier commit than this run's."""

    commit: str | None  # the head at that time, if it is known
    failures: tuple[Reason, ...] = ()  # of that commit's verdict; empty when it could not be found


@dataclass(frozen=True, slots=True)
class Review:
    """What maintainers have said of a pull request."""

    labels: frozenset[str] = frozenset()
    acceptance: Acceptance | None = None  # None: the accept label, if there is one, was given for this very commit
    accepted_merge: bool = False  # on the default branch: an accepted pull request was merged since the baseline


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    headline: str = ""  # "Blocked: 3 cases broke and none was fixed; pass rate 91.5% → 90.0%"
    reasons: tuple[str, ...] = ()  # the errors and failures, in words
    notes: tuple[str, ...] = ()  # the concerns and remarks, in words
    limits: tuple[Limit, ...] = ()
    tags: tuple[TagSummary, ...] = ()
    comparison: Comparison | None = None
    label: str | None = None  # the maintainer's label that overrode the gate
    errors: tuple[Reason, ...] = ()  # why nothing can be said
    failures: tuple[Reason, ...] = ()  # why the gate says no, also when a label overrode it
    concerns: tuple[Reason, ...] = ()  # they do not block, but rule out a green tick
    remarks: tuple[Reason, ...] = ()  # worth knowing, and decide nothing
    # By metric: the confirmed loss since main's best level, this change included. The next run starts from it.
    balances: Mapping[str, float] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    @property
    def is_safe(self) -> bool:
        """Say whether the run passed with nothing to look at. Only then does a report show a green tick."""
        return self.status == "pass" and not (self.concerns or self.label)

    @property
    def blocking_cases(self) -> set[str]:
        reasons = self.errors + self.failures if self.exit_code else ()
        return {case_id for reason in reasons for case_id in reason.cases}
