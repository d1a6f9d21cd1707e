"""One evaluation of a suite: everything a results file holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.coverage import Coverage
from ciel_eval.core.provider import USUAL_CAPABILITIES, Capabilities, Kind
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.verdict import Reason, Verdict, outcome_of

Mode = Literal["eval", "redteam"]
USUAL_ERROR = "^Error"

DEFAULT_THRESHOLD = 0.8


@dataclass(frozen=True, slots=True)
class Policy:
    """The user's rules for the gate. Shares run from 0 to 1."""

    floor: float | None = None  # the least pass rate; `minimums["pass_rate"]` takes its place
    floor_without_baseline: float | None = DEFAULT_THRESHOLD  # applies when nothing could be compared
    minimums: Mapping[str, float] = field(default_factory=dict)
    maximums: Mapping[str, float] = field(default_factory=dict)
    max_rise: Mapping[str, float] = field(default_factory=dict)  # over the baseline: 0.2 allows 20% more
    max_drop: float | None = None
    max_broken: int | None = None
    max_errors: float = 0.05
    tag_minimums: Mapping[str, float] = field(default_factory=dict)  # the least pass rate among a tag's cases
    tag_max_broken: Mapping[str, int] = field(default_factory=dict)
    deterministic: bool = False  # every changed outcome counts
    fail_inconclusive: bool = False
    tag_test: bool = True  # test each tag against the rest of the suite
    coverage: bool = True  # search a change for lines that no case tests
    capture: bool = True  # record the application's requests, in which those lines are found


@dataclass(frozen=True, slots=True)
class Grading:
    """The suite's side of how answers are graded; cases add their own checks."""

    checks: tuple[CheckSpec, ...] = ()
    threshold: float = DEFAULT_THRESHOLD  # the bar for graded scores
    extract: str | None = None  # a pattern that picks the final answer out of the reply
    judge: str | None = None  # names the judge, such as "openai/gpt-5.4-mini"
    judge_sample: float = 1.0
    embedder: str | None = None
    third_party: bool = False
    sources: Mapping[str, str] = field(default_factory=dict)  # digests of the code of checks and tests, by name
    writes: tuple[str, ...] = ()  # globs for the tools that change the world
    tool_error: str = USUAL_ERROR  # a pattern for the result of a call that failed, and so changed nothing
    user: str | None = None  # names the model that plays the user


@dataclass(frozen=True, slots=True)
class Setup:
    """What produced the answers. The provider is empty in a ciel.eval file, which does not say."""

    provider: str = ""
    kind: Kind = "recorded"  # as in Traits
    model: str | None = None
    endpoint: str | None = None
    vendor: bool = False
    prompt: str | None = None  # the templates' text, so that the requests can be made again
    system: str | None = None
    variables: tuple[str, ...] = ()  # the case variables that the templates name
    params: Mapping[str, Any] = field(default_factory=dict)
    code: str | None = None  # a digest of the files under --watch; None when nothing is watched
    answering: str = ""  # a digest of all that shapes an answer, except the cases
    grading: Grading = field(default_factory=Grading)
    prices: str | None = None  # where the prices came from
    masked: bool = False  # a secret was hidden in `request`, so it cannot be sent again
    capabilities: Capabilities | None = None  # as in Traits
    # The text of the files that instruct a coding agent, such as SKILL.md and AGENTS.md, by their path in the project.
    instructions: Mapping[str, str] = field(default_factory=dict)
    server: str | None = None  # the command or the host of the MCP server whose tools are in `params`
    server_instructions: str = ""

    @property
    def can(self) -> Capabilities:
        return self.capabilities or USUAL_CAPABILITIES[self.kind]

    @property
    def request(self) -> tuple[object, ...]:
        """What a request is made from, besides its case."""
        return self.model, self.prompt, self.system, self.params, self.instructions, self.server_instructions


@dataclass(slots=True)
class Spend:
    """What this run paid for, repeats and asking again included. A cost of None is unknown."""

    calls: int = 0
    cost: float | None = 0.0
    judge_calls: int = 0
    judge_cost: float | None = 0.0
    reused: int = 0
    saved: float | None = 0.0
    user_calls: int = 0  # to the model that plays a simulated user
    user_cost: float | None = 0.0
    # The known part of each cost, for when the whole is None.
    cost_at_least: float = 0.0
    judge_cost_at_least: float = 0.0
    user_cost_at_least: float = 0.0
    requests: int = 0  # to models, for the answers that `calls` counts
    replayed: int = 0  # further requests, which got the baseline's reply and were not sent


@dataclass(frozen=True, slots=True)
class Origin:
    """Where in the repository's life a run took place."""

    commit: str | None = None
    branch: str | None = None
    url: str | None = None  # of the CI run
    pull_request: bool = False  # a proposed change, the merge queue included
    files_url: str | None = None  # where the working folder can be read on the web, at this commit; ends in /


@dataclass(frozen=True, slots=True)
class BaselineRef:
    """Which run another was compared with."""

    run_id: str
    source: str  # in words: a file's path, or "artifact ciel-eval-faq"
    origin: Origin = field(default_factory=Origin)
    version_label: str | None = None
    balances: Mapping[str, float] = field(default_factory=dict)  # what it handed on; see `Verdict.balances`
    cases: int = 0  # how many it ran, before --only or a shard left some out; 0 is unknown
    afterwards: bool = False  # `compare` or `merge` gave it to a run that did not have it while asking


@dataclass(slots=True)
class Shard:
    index: int  # from 1
    count: int
    total_cases: int
    suite_digest: str  # equal in the shards of one run
    positions: tuple[int, ...]  # of this shard's cases in the dataset
    baseline: "Run | None" = None  # this shard's part of it, so that merging needs no other file


@dataclass(slots=True)
class Run:
    id: str
    suite: str
    results: list[CaseResult]  # in the dataset's order
    mode: Mode = "eval"
    setup: Setup = field(default_factory=Setup)
    policy: Policy = field(default_factory=Policy)
    origin: Origin = field(default_factory=Origin)
    version_label: str | None = None
    started_at: float = 0.0  # Unix time
    duration_s: float = 0.0
    spend: Spend = field(default_factory=Spend)
    aborted: str | None = None  # why the run stopped early, or never began
    baseline: BaselineRef | None = None
    no_baseline: str | None = None  # why there is none, when one was looked for
    warnings: list[str] = field(default_factory=list)
    verdict: Verdict | None = None  # None until the gate has spoken, and in a ciel.eval file
    shard: Shard | None = None
    reproduce: str | None = None  # a shell command
    trend: str | None = None  # one line on main's recent runs
    redacted: bool = False  # case text was removed, so nothing here can be reused, resent or scored again
    total_cases: int | None = None  # of the whole suite, when only some of them were picked to run
    only: tuple[str, ...] = ()  # the ids and tags that picked them
    skip: tuple[str, ...] = ()  # and those that left others out
    concerns: list[Reason] = field(default_factory=list)  # known only to the pipeline; each rules out a green tick
    requests: tuple[ModelRequest, ...] = ()  # the application's that belong to no one case, such as those at start-up
    coverage: Coverage | None = None

    @property
    def balances(self) -> Mapping[str, float]:
        """The confirmed losses that the next run starts from. A run that measured nothing hands on its baseline's."""
        if self.verdict and not (self.verdict.errors and self.baseline):
            return self.verdict.balances
        return self.baseline.balances if self.baseline else {}

    @property
    def models_called(self) -> set[str]:
        """The models that the application was seen to call, in the first answer of any case."""
        answers = (answer for result in self.results for answer in result.answers[:1])
        return {request.model for answer in answers for request in answer.reply.requests if request.model}

    @property
    def partial(self) -> bool:
        return self.total_cases is not None

    @property
    def counted(self) -> list[CaseResult]:
        """The results that the run's figures are over. A probe that was not planted neither passed nor failed."""
        if self.mode == "eval":
            return self.results
        return [result for result in self.results if outcome_of(result) != "not planted"]


def baseline_flaw(run: Run, mode: Mode, only: Collection[str] = (), skip: Collection[str] = ()) -> str | None:
    """Why `run` cannot be the baseline of a run in this mode that picks its cases by `only` and `skip`."""
    if not run.results:
        return "it holds no cases; run the suite again"
    if run.shard:
        return "it is one shard; join the shards with 'ciel-eval merge'"
    if run.aborted or (run.verdict and run.verdict.status == "error"):
        return "that run could not evaluate; run it again"
    if run.verdict and run.verdict.status == "waived":
        return "its gate was waived, so nobody accepted its results; run it again"
    if run.mode != mode:
        return "red-team and quality runs have separate baselines"
    if run.partial and not _covers(run, only, skip):
        return f"it holds only {len(run.results):,} of the suite's {run.total_cases:,} cases; run all of them"
    return None


def _covers(partial: Run, only: Collection[str], skip: Collection[str]) -> bool:
    if not _entries(skip).issuperset(partial.skip):
        return False
    if partial.skip and not partial.only:
        return True
    known = {*partial.only, *(result.case.id for result in partial.results)}
    return bool(only) and all(name in known or known.issuperset(_entries([name]) - {name} or [name]) for name in only)


def _entries(written: Collection[str]) -> set[str]:
    return {*written, *(part.strip() for name in written for part in name.split(","))}
