"""Finds the run to compare with: the base commit's, else its nearest ancestor's."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Mode, Origin, Run, baseline_flaw
from ciel_eval.core.text import count
from ciel_eval.github.api import Api, NotFound, reading_replies
from ciel_eval.github.artifacts import (
    READ,
    Archive,
    Artifact,
    Corrupt,
    artifact_name,
    artifacts_of_run,
    download,
    newest_first,
    parse_artifacts,
)
from ciel_eval.github.commits import FLAG, local_ancestry, local_repository
from ciel_eval.github.event import BRANCH_EVENTS
from ciel_eval.github.runs import WorkflowRun, get_run, list_runs, pauses

_FROM_ARTIFACT = "artifact "
_LISTING_PAGES = 20
_RUNS_OF_A_COMMIT = 10  # asked one by one, and only where the listing is longer than a page
_MOST_OPENED = 30  # so that a long spell of errors cannot use up the hour's requests


class BranchArtifacts:
    """The artifacts of one name that can be trusted to describe a branch. GitHub is asked as little as can be.

    A fork can name its branch `main`, so an artifact counts only if its repository and its run's event say so too.
    """

    def __init__(self, api: Api, name: str, branches: Collection[str]) -> None:
        self.api = api
        self.name = name
        self.branches = branches
        self._runs: dict[int, WorkflowRun | None] = {}
        self._found_by_run: list[Artifact] = []  # perhaps since the listing was read
        self._last: Archive | None = None

    @cached_property
    def _first_page(self) -> Any:
        return next(self._pages(first=1))

    @property
    def _fits_one_page(self) -> bool:
        return bool(self._first_page["total_count"] <= len(self._first_page["artifacts"]))

    @cached_property
    def _listed(self) -> list[Any]:
        pages = [self._first_page] if self._fits_one_page else [self._first_page, *self._pages(first=2)]
        return [item for page in pages for item in page["artifacts"]]

    @property
    def candidates(self) -> list[Artifact]:
        """Newest first. Each still needs `run_of`, which costs a request."""
        return newest_first({*filter(self._plausible, parse_artifacts(self._listed)), *self._found_by_run})

    def at(self, commit: str) -> Iterator[Artifact]:
        """One commit's candidates, without paging through a busy repository's pull requests."""
        if self._fits_one_page:
            yield from (artifact for artifact in self.candidates if artifact.commit == commit)
        else:
            for run in self.runs_at(commit)[:_RUNS_OF_A_COMMIT]:
                yield from self.of_run(run)

    def of_run(self, run: WorkflowRun) -> list[Artifact]:
        """Always asks afresh."""
        found = list(filter(self._plausible, artifacts_of_run(self.api, run.id, name=self.name)))
        self._found_by_run += found
        return found

    def runs_at(self, commit: str) -> list[WorkflowRun]:
        """Newest first. Always asks afresh."""
        runs = list_runs(self.api, head_sha=commit)
        return [run for run in reversed(runs) if run.commit == commit and self._remember(run)]

    def run_of(self, artifact: Artifact) -> WorkflowRun | None:
        """None when the run that made it cannot be trusted, or was deleted."""
        if artifact.run_id not in self._runs:
            try:
                self._remember(get_run(self.api, artifact.run_id))
            except NotFound:  # one 404 is not enough to pass over a good baseline
                self.runs_at(artifact.commit)
        return self._runs.setdefault(artifact.run_id, None)

    def open(self, artifact: Artifact) -> Archive | None:
        """Keeps the last download, as the baseline and the history are usually in the same one."""
        if self._last is None or self._last.artifact.id != artifact.id:
            self._last = download(self.api, artifact)
        return self._last

    def _pages(self, first: int) -> Iterator[Any]:
        return self.api.pages("/actions/artifacts", READ, first=first, last=_LISTING_PAGES, name=self.name)

    def _plausible(self, artifact: Artifact) -> bool:
        return artifact.name == self.name and not artifact.from_fork and artifact.branch in self.branches

    def _remember(self, run: WorkflowRun) -> bool:
        trusted = run.event in BRANCH_EVENTS and run.branch in self.branches
        self._runs[run.id] = run if trusted else None
        return trusted


@dataclass(frozen=True, slots=True)
class FoundBaseline:
    run: Run
    behind: int  # commits between it and the one it stands in for
    archive: Archive

    @property
    def source(self) -> str:
        return _FROM_ARTIFACT + self.archive.artifact.name


def artifact_of(source: str) -> str | None:
    """The name of the artifact in a baseline's `source`, if it came from one."""
    return source.removeprefix(_FROM_ARTIFACT) if source.startswith(_FROM_ARTIFACT) else None


@dataclass
class BaselineSearch:
    """Missing or expired results give None and `why_none`. Corrupt ones, or an API that stays down, raise."""

    artifacts: BranchArtifacts
    mode: Mode
    commit: str
    only: Sequence[str] = ()  # these two pick the cases of the run to be compared
    skip: Sequence[str] = ()
    may_serve: Callable[[int], bool] = lambda _run_id: True
    gave_up_waiting: bool = field(default=False, init=False)
    _seen: set[int] = field(default_factory=set, init=False)
    _expired: int = field(default=0, init=False)
    _flaws: list[str] = field(default_factory=list, init=False)  # of the runs passed over, nearest first

    def find(self, ancestry: Iterable[str]) -> FoundBaseline | None:
        """`ancestry` starts at the commit, and is read only as far as it must be."""
        return self._first((artifact, 0) for artifact in self.artifacts.at(self.commit)) or self._first(
            self._along(ancestry)
        )

    def wait(self, workflows: Collection[str], seconds: float, on_wait: Callable[[], None]) -> FoundBaseline | None:
        """For the commit's own results, while a run of one of these workflows is still making them."""
        runs = self._runs(workflows)
        pause = pauses(seconds, self.artifacts.api.runtime.stop, on_wait)
        while True:
            listed = {run.id: self.artifacts.of_run(run) for run in runs[:3]}
            if found := self._first((artifact, 0) for artifacts in listed.values() for artifact in artifacts):
                return found
            awaited = {run.id for run in runs if run.going and not listed.get(run.id)}
            if not awaited:
                return None
            if not next(pause, False):
                self.gave_up_waiting = True
                return None
            runs = [run for run in self._runs(workflows) if run.id in awaited]

    @property
    def why_none(self) -> str:
        name, branch = self.artifacts.name, next(iter(self.artifacts.branches), "the default branch")
        if self.gave_up_waiting:
            return f"the run of {self.commit[:7]} on {branch} is still going; run this one again when it has ended"
        if self._flaws:
            return f"the last {count(len(self._flaws), 'run')} on {branch} cannot be a baseline: {self._flaws[0]}"
        if self._expired:
            return f"the artifact {name} on {branch} has expired; run the workflow there, and weekly on a schedule"
        return f"{branch} has no artifact {name} at or before {self.commit[:7]}; a run on {branch} makes one"

    def _runs(self, workflows: Collection[str]) -> list[WorkflowRun]:
        runs = self.artifacts.runs_at(self.commit)
        return [run for run in runs if run.workflow in workflows and self.may_serve(run.id)]

    def _along(self, ancestry: Iterable[str]) -> Iterator[tuple[Artifact, int]]:
        by_commit: dict[str, list[Artifact]] = {}
        for artifact in self.artifacts.candidates:
            if artifact.id not in self._seen and self.may_serve(artifact.run_id):
                by_commit.setdefault(artifact.commit, []).append(artifact)
        for behind, commit in enumerate(ancestry if by_commit else ()):
            yield from ((artifact, behind) for artifact in by_commit.pop(commit, ()))
            if not by_commit:
                return

    def _first(self, candidates: Iterable[tuple[Artifact, int]]) -> FoundBaseline | None:
        for artifact, behind in candidates:
            if artifact.id in self._seen or not self.may_serve(artifact.run_id):
                continue
            self._seen.add(artifact.id)
            if artifact.expired:
                self._expired += 1
            elif self.artifacts.run_of(artifact) and (found := self._open(artifact, behind)):
                return found
            if len(self._flaws) >= _MOST_OPENED:
                break
        return None

    def _open(self, artifact: Artifact, behind: int) -> FoundBaseline | None:
        try:
            archive = self.artifacts.open(artifact)
            if archive is None:
                self._expired += 1
                return None
            run = archive.results()
        except Corrupt as error:
            raise Corrupt(f"{error}; delete it on that run's page, and an earlier one will serve") from None
        if flaw := baseline_flaw(run, self.mode, self.only, self.skip):
            self._flaws.append(flaw)
            return None
        run.origin = Origin(artifact.commit, artifact.branch, run.origin.url)
        return FoundBaseline(run, behind, archive)


@reading_replies()
def fetch_baseline(
    suites: Sequence[str], mode: Mode, runtime: Runtime, only: Sequence[str], skip: Sequence[str]
) -> FoundBaseline:
    """For a developer's own checkout, under the first of the suite's names that has one. None is a UsageError.

    The token goes to GitHub, or to GITHUB_API_URL, whatever host the remote names.
    """
    token = runtime.env.get("GH_TOKEN") or runtime.env.get("GITHUB_TOKEN")
    if not token:
        raise UsageError(f'{FLAG} needs a token in GH_TOKEN or GITHUB_TOKEN; try: export GH_TOKEN="$(gh auth token)"')
    remote, repository = local_repository(runtime)
    api = Api(runtime, repository, token.strip())
    branch = api.get("", "metadata: read")["default_branch"]
    ancestry = local_ancestry(runtime, remote, branch)
    searches = [
        BaselineSearch(BranchArtifacts(api, artifact_name(suite, mode), [branch]), mode, ancestry[0], only, skip)
        for suite in suites
    ]
    for search in searches:
        if found := search.find(ancestry):
            return found
    raise UsageError(f"{FLAG}: {searches[0].why_none}")
