"""What an entry point hands to the pipeline."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Provider, Runtime
from ciel_eval.core.run import BaselineRef, Mode, Origin, Run, Spend
from ciel_eval.core.verdict import Reason, Review
from ciel_eval.gate.pairing import Pairing
from ciel_eval.runner.runner import Progress
from ciel_eval.runner.variant import Variant


@dataclass(frozen=True)
class Baseline:
    run: Run
    source: str  # in words, for the report
    # The rest is for a commit that was evaluated for this job.
    variant: Variant | None = None  # it can still be asked
    cases: int | None = None  # in its whole suite, of which only this job's were asked
    spend: Spend = field(default_factory=Spend)
    concerns: Callable[[Run, Pairing], Iterable[Reason]] = lambda _run, _pairing: ()  # what both sides shared

    @property
    def ref(self) -> BaselineRef:
        run = self.run
        return BaselineRef(
            run.id,
            self.source,
            run.origin,
            run.version_label,
            balances=run.balances,
            cases=len(run.results) if self.cases is None else self.cases,
        )


@dataclass(frozen=True)
class BaseCommit:
    """A commit of the current repository, to be evaluated as the baseline."""

    sha: str
    source: str  # in words, for the report


@dataclass(frozen=True)
class Job:
    settings: Settings
    runtime: Runtime  # setting its `stop` interrupts the run
    mode: Mode = "eval"
    origin: Origin = field(default_factory=Origin)
    tree: Path = Path()  # where the settings' relative paths start
    baseline: Baseline | None = None
    base_commit: BaseCommit | None = None  # in place of `baseline`
    balances: Mapping[str, float] | None = None  # main's, in place of the baseline's own, or where there is none
    no_baseline: str | None = None  # why there is none, when one was looked for
    require_overlap: bool = False  # a baseline that shares no case is an error
    require_baseline: bool = False  # so is one with which fewer than half the cases can be compared
    threshold_is_floor: bool = False  # `threshold` is a least pass rate with a baseline too
    review: Review = field(default_factory=Review)
    keep_records: bool = False  # the default branch: carry each case's record forward, and top it up
    scheduled: bool = False  # looks for drift, so it reuses nothing
    set_up_at: float | None = None  # when this tree's --setup began
    reproduce: str | None = None
    progress: Progress = lambda _doing, _done, _total: None
    log: Callable[[str], None] | None = None  # takes the lines of --verbose, and what a base commit cost
    graded_as: Settings | None = None  # whose judge, embedder and simulated user serve: main's, or a matrix's first
    reference: Run | None = None  # the run of a matrix's first variant, which `pairwise` compares answers with
    # From Python, in place of the settings' dataset and provider.
    cases: Sequence[Case] | None = None
    provider: Provider | None = None
    allow_unchecked: bool = False  # a suite that checks nothing is no UsageError
    as_ciel_eval: bool = False  # a case that nothing checks passes, as it does there
