"""A run is compared with its base commit: with the results that are stored for it, or else by evaluating it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ciel_eval.action.context import Context
from ciel_eval.action.history import ArtifactHistory
from ciel_eval.action.suite import RequestedSuite
from ciel_eval.action.workflow import workflows_with_changed_inputs
from ciel_eval.core.errors import CielEvalError, UnfitBaseline
from ciel_eval.core.run import Run
from ciel_eval.core.text import named
from ciel_eval.files import repository_root
from ciel_eval.github import git
from ciel_eval.github.api import GitHubError, reading_replies
from ciel_eval.github.artifacts import artifact_name
from ciel_eval.github.baselines import BaselineSearch, BranchArtifacts, FoundBaseline
from ciel_eval.github.commits import base_commit, renamed_files
from ciel_eval.github.reviews import Reviews
from ciel_eval.pipeline.base_commit.tree import NewSuite
from ciel_eval.pipeline.job import BaseCommit, Baseline, Job
from ciel_eval.pipeline.load import load, withholding_quotes
from ciel_eval.pipeline.naming import names_before_moving
from ciel_eval.pipeline.plan.baseline import read_baseline
from ciel_eval.pipeline.run import evaluate

_NAME_A_FILE = "name a results file in the 'baseline' input"
_PREVIOUS_COMMIT = ("HEAD^", "HEAD^1", "HEAD~", "HEAD~1")


@dataclass(frozen=True, slots=True)
class Unevaluated:
    """A base commit with no stored results that can be used."""

    commit: str
    why: str
    cure: str  # for when it cannot be evaluated either
    balances: Mapping[str, float] = field(default_factory=dict)  # the newest that main has stored
    dataset_moved: bool = False  # so the commit has the suite, under another path


@dataclass(frozen=True)
class BaselineFinder:
    context: Context
    suite: RequestedSuite
    artifacts: BranchArtifacts
    reviews: Reviews
    history: ArtifactHistory

    def find(self) -> Baseline | Unevaluated:
        """Return the results that the inputs name or that the base commit stored, or else that commit."""
        context, event, inputs = self.context, self.context.event, self.context.inputs
        if ref := inputs.git_baseline:
            commit = event.before if ref in _PREVIOUS_COMMIT and event.before else git.merge_base(ref)
            return Unevaluated(commit, f"the baseline is git:{ref}", _NAME_A_FILE)
        if inputs.baseline:
            return read_baseline(inputs.baseline, self.suite.mode)
        try:
            with reading_replies():
                checkout = repository_root(context.workspace / inputs.working_directory)
                commit = base_commit(context.api, event, checkout or context.workspace)
                if not event.enterprise_server:
                    return self._stored_results(commit)
                moved = bool(self._names_before_moving(commit))
                return Unevaluated(commit, "Enterprise Server stores no results", _NAME_A_FILE, dataset_moved=moved)
        except GitHubError as error:
            raise GitHubError(f"cannot look for the baseline: {error}") from None

    def _stored_results(self, commit: str) -> Baseline | Unevaluated:
        context, suite, event, seconds = self.context, self.suite, self.context.event, self.context.inputs.baseline_wait

        def may_serve(run_id: int) -> bool:
            # At our own commit only an earlier run may be the baseline, so that a re-run gets the same one.
            return run_id < event.run_id if commit == event.sha else run_id != event.run_id

        search = BaselineSearch(self.artifacts, suite.mode, commit, suite.settings.only, suite.settings.skip, may_serve)
        note = f"Waiting up to {seconds:g} s for the run of {commit[:7]}, which makes the baseline."
        found = search.find() or search.wait(event.workflow, seconds, lambda: context.step.log(note))
        moved = [] if found else self._names_before_moving(commit)
        if found := found or self._under_a_former_name(search, [*suite.names[1:], *moved]):
            self.history.borrow(found.archive)
            if found.run.models_called:  # its source shows where a line was removed from a prompt
                with suppress(CielEvalError):
                    git.fetch(commit, event.server, context.inputs.github_token or "")
            return Baseline(found.run, found.source)

        why, balances = search.why_none, {}
        if newest := search.newest():
            self.history.borrow(newest.archive)
            if newest.run.balances and not self.reviews.accepted_between(newest.archive.artifact.commit, commit):
                balances = dict(newest.run.balances)
        branch = next(iter(event.baseline_branches), "the default branch")
        cure = f"let this workflow finish on {branch}, and bring this change up to date with it"
        return Unevaluated(commit, why, cure, balances, bool(moved))

    def _names_before_moving(self, commit: str) -> list[str]:
        context, settings = self.context, self.suite.settings
        if settings.name or not settings.dataset or commit == context.event.sha:
            return []
        return names_before_moving(settings, context.runtime.env, renamed_files(context.api, commit, context.event.sha))

    def _under_a_former_name(self, search: BaselineSearch, names: list[str]) -> FoundBaseline | None:
        """Look under the names that the suite had before its datasets were reordered or moved."""
        for name in names:
            artifacts = BranchArtifacts(self.context.api, artifact_name(name, self.suite.mode), self.artifacts.branches)
            if found := replace(search, artifacts=artifacts).find():
                self.context.warnings.append(
                    f"A suite is named after its first dataset, so this one was '{name}' and is now "
                    f"'{self.suite.name}'. Set 'name: {name}' to keep its history and its comment."
                )
                return found
        return None


def evaluate_both(context: Context, job: Job, base: Unevaluated) -> Run:
    """Evaluate the base commit and then the change.

    Only a new suite goes uncompared, and a run of a branch that has to make its first baseline.
    """
    event, short = context.event, base.commit[:7]
    job = replace(job, balances=base.balances)
    if base.commit == event.sha and event.makes_baselines:
        return _evaluate_alone(job, "this commit has no earlier results")
    try:
        _fetch(context, job, base.commit)
        context.step.log(f"Evaluating the base commit {short} too: {base.why}.")
        return evaluate(replace(job, base_commit=BaseCommit(base.commit, f"git:{short}")))
    except UnfitBaseline as error:
        if isinstance(error, NewSuite) and not base.dataset_moved:
            return _evaluate_alone(job, f"this suite is new since {short}")
        if event.makes_baselines:
            return _evaluate_alone(job, f"{base.why}, and {error}")
        context.warnings.append(f"The base commit was not evaluated: {error}.")
        raise CielEvalError(f"{base.why}, and the base commit cannot be evaluated; {base.cure}") from None


def _fetch(context: Context, job: Job, commit: str) -> None:
    """Bring the commit into the checkout, and make sure that this step's inputs were that commit's too."""
    try:
        try:
            git.fetch(commit, context.event.server, context.inputs.github_token or "")
        except git.GitFailed as error:
            cure = "check out the repository with actions/checkout, and give it 'fetch-depth: 0'"
            raise UnfitBaseline(f"it cannot be fetched ({error}); {cure}") from None
        if changed := workflows_with_changed_inputs(commit):
            cure = "keep the settings in ciel-eval.yaml, of which each commit has its own"
            raise UnfitBaseline(f"it had other inputs or variables in {named(changed)}; {cure}")
    except UnfitBaseline:
        with withholding_quotes(job.settings):
            load(job)  # a fault in today's suite is reported first
        raise


def _evaluate_alone(job: Job, why: str) -> Run:
    if job.require_baseline:
        raise CielEvalError(f"'require-baseline' is set, and {why}")
    return evaluate(replace(job, no_baseline=why))
