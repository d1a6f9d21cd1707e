"""Finds the results that the Action stored for a commit."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Mode, Origin, Run, baseline_flaw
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
from ciel_eval.github.event import BRANCH_EVENTS, queued_pull
from ciel_eval.github.git import REMOTES, merge_base, try_git
from ciel_eval.github.runs import WorkflowRun, get_run, pauses, search_runs

_FROM_ARTIFACT = "artifact "
_LISTING_PAGES = 20
_RUNS_OF_A_COMMIT = 10  # asked one by one, and only where the listing is longer than a page
_MOST_OPENED = 30  # so that a long spell of errors cannot use up the hour's requests
_FLAG = "--baseline github"


class BranchArtifacts:
    """The artifacts of one name that can be trusted to describe a branch. GitHub is asked as little as can be.

    A fork can name its branch `main`, so an artifact counts only if its repository and its run's event say so too.
    With `in_queue`, the merge queue's runs count as well: an entry's base is the entry ahead of it.
    """

    def __init__(self, api: Api, name: str, branches: Collection[str], *, in_queue: bool = False) -> None:
        self.api = api
        self.name = name
        self.branches = branches
        self._in_queue = in_queue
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
        """The artifacts that look trustworthy, newest first. `run_of` makes sure, at a request each."""
        return newest_first({*filter(self._plausible, parse_artifacts(self._listed)), *self._found_by_run})

    def at(self, commit: str) -> Iterator[Artifact]:
        """Yield one commit's candidates, without paging through a busy repository's pull requests."""
        if self._fits_one_page:
            yield from (artifact for artifact in self.candidates if artifact.commit == commit)
        else:
            for run in self.runs_at(commit)[:_RUNS_OF_A_COMMIT]:
                yield from self.of_run(run)

    def of_run(self, run: WorkflowRun) -> list[Artifact]:
        """Ask GitHub for the run's candidates as they are now."""
        found = list(filter(self._plausible, artifacts_of_run(self.api, run.id, name=self.name)))
        self._found_by_run += found
        return found

    def runs_at(self, commit: str) -> list[WorkflowRun]:
        """Ask GitHub for the commit's trusted runs as they are now, newest first."""
        runs = search_runs(self.api, head_sha=commit)
        return [run for run in reversed(runs) if run.commit == commit and self._remember(run)]

    def run_of(self, artifact: Artifact) -> WorkflowRun | None:
        """Return the run that made the artifact, or None if it cannot be trusted or was deleted."""
        if artifact.run_id not in self._runs:
            try:
                self._remember(get_run(self.api, artifact.run_id))
            except NotFound:  # one 404 is not enough to pass over a good baseline
                self.runs_at(artifact.commit)
        return self._runs.setdefault(artifact.run_id, None)

    def open(self, artifact: Artifact) -> Archive | None:
        """Download the artifact. The last one is kept, as it usually holds both the baseline and the history."""
        if self._last is None or self._last.artifact.id != artifact.id:
            self._last = download(self.api, artifact)
        return self._last

    def _pages(self, first: int) -> Iterator[Any]:
        return self.api.pages("/actions/artifacts", READ, first=first, last=_LISTING_PAGES, name=self.name)

    def _plausible(self, artifact: Artifact) -> bool:
        on_branch = artifact.branch in self.branches or (self._in_queue and queued_pull(artifact.branch))
        return artifact.name == self.name and not artifact.from_fork and bool(on_branch)

    def _remember(self, run: WorkflowRun) -> bool:
        on_branch = run.event in BRANCH_EVENTS and run.branch in self.branches
        trusted = on_branch or (self._in_queue and run.event == "merge_group")
        self._runs[run.id] = run if trusted else None
        return trusted


@dataclass(frozen=True, slots=True)
class FoundBaseline:
    run: Run
    archive: Archive

    @property
    def source(self) -> str:
        return _FROM_ARTIFACT + self.archive.artifact.name


def artifact_of(source: str) -> str | None:
    """Return the name of the artifact in a baseline's `source`, if it came from one."""
    return source.removeprefix(_FROM_ARTIFACT) if source.startswith(_FROM_ARTIFACT) else None


@dataclass
class BaselineSearch:
    """Results that are missing or unusable give None, and `why_none` says which. An API that stays down raises."""

    artifacts: BranchArtifacts
    mode: Mode
    commit: str
    only: Sequence[str] = ()  # these two pick the cases of the run to be compared
    skip: Sequence[str] = ()
    may_serve: Callable[[int], bool] = lambda _run_id: True
    _passed_over: dict[int, str] = field(default_factory=dict, init=False)  # why, by the artifact's id
    _still_going: bool = field(default=False, init=False)

    def find(self) -> FoundBaseline | None:
        return self._first(self.artifacts.at(self.commit))

    def newest(self) -> FoundBaseline | None:
        """Return the newest usable results of the branches, whichever commit they are of."""
        return self._first(each for each in self.artifacts.candidates if each.branch in self.artifacts.branches)

    def wait(self, workflow: str, seconds: float, on_wait: Callable[[], None]) -> FoundBaseline | None:
        """Wait for the commit's results while a run is making them: one of `workflow`, or of their usual workflow."""
        usual = filter(None, map(self.artifacts.run_of, self.artifacts.candidates[:1]))
        workflows = {workflow, *(run.workflow for run in usual)}
        runs = self.artifacts.runs_at(self.commit)
        runs = [run for run in runs if run.workflow in workflows and self.may_serve(run.id)][:3]
        pause = pauses(seconds, self.artifacts.api.runtime.stop, on_wait)
        while True:
            listed = {run.id: self.artifacts.of_run(run) for run in runs}
            if found := self._first(artifact for artifacts in listed.values() for artifact in artifacts):
                return found
            awaited = [run.id for run in runs if run.going and not listed[run.id]]
            self._still_going = bool(awaited)
            if not awaited or not next(pause, False):
                return None
            runs = [get_run(self.artifacts.api, run_id) for run_id in awaited]

    @property
    def why_none(self) -> str:
        short = self.commit[:7]
        if self._still_going:
            return f"the run of {short} is still going"
        return next(iter(self._passed_over.values()), f"{short} has no artifact {self.artifacts.name}")

    def _first(self, artifacts: Iterable[Artifact]) -> FoundBaseline | None:
        untried = (each for each in artifacts if each.id not in self._passed_over and self.may_serve(each.run_id))
        for artifact in islice(untried, _MOST_OPENED):
            if artifact.expired or self.artifacts.run_of(artifact):
                if isinstance(opened := self._open(artifact), FoundBaseline):
                    return opened
                self._passed_over[artifact.id] = opened
        return None

    def _open(self, artifact: Artifact) -> FoundBaseline | str:
        """Return the artifact's results, or why they cannot be a baseline."""
        try:
            archive = self.artifacts.open(artifact)
            if archive is None:
                return f"the artifact {artifact.name} of {artifact.commit[:7]} has expired"
            run = archive.results()
        except Corrupt as error:
            return str(error)
        if flaw := baseline_flaw(run, self.mode, self.only, self.skip):
            return f"the results of {artifact.commit[:7]} cannot be a baseline ({flaw.partition(';')[0]})"
        run.origin = Origin(artifact.commit, artifact.branch, run.origin.url)
        return FoundBaseline(run, archive)


@reading_replies()
def fetch_baseline(
    suites: Sequence[str], mode: Mode, runtime: Runtime, only: Sequence[str], skip: Sequence[str]
) -> FoundBaseline:
    """Return the results of the commit where a developer's checkout left the default branch, under any of these names.

    The token goes to GitHub, or to GITHUB_API_URL, whatever host the remote names.
    """
    token = runtime.env.get("GH_TOKEN") or runtime.env.get("GITHUB_TOKEN")
    if not token:
        raise UsageError(f'{_FLAG} needs a token in GH_TOKEN or GITHUB_TOKEN; try: export GH_TOKEN="$(gh auth token)"')
    api = Api(runtime, _local_repository(), token.strip())
    branch = api.get("", "metadata: read")["default_branch"]
    commit = merge_base(branch)
    searches = [
        BaselineSearch(BranchArtifacts(api, artifact_name(suite, mode), [branch]), mode, commit, only, skip)
        for suite in suites
    ]
    for search in searches:
        if found := search.find():
            return found
    cure = f"to evaluate that commit here, use --baseline git:{branch}"
    raise UsageError(f"{_FLAG}: this branch left {branch} at {commit[:7]}, and {searches[0].why_none}; {cure}")


def _local_repository() -> str:
    """Return the `owner/name` of the checkout's remote."""
    for remote in REMOTES:
        if match := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", try_git("remote", "get-url", remote)):
            return match[1]
    raise UsageError(f"{_FLAG} needs a git checkout whose remote 'origin' is on GitHub; or name a results file")
