"""What a run takes from the default branch's earlier artifacts: its baseline and the history."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ciel_eval.action.context import Context
from ciel_eval.action.suite import RequestedSuite
from ciel_eval.core.errors import CielEvalError
from ciel_eval.files import MEGABYTE, read_bytes
from ciel_eval.github.api import GitHubError, NotFound, reading_replies
from ciel_eval.github.artifacts import HISTORY, HISTORY_SOURCES, Archive, Corrupt, artifact_name
from ciel_eval.github.baselines import BaselineSearch, BranchArtifacts, FoundBaseline
from ciel_eval.github.commits import ancestry, base_commit, renamed_files
from ciel_eval.pipeline.naming import names_before_moving
from ciel_eval.store.history import append, read_history, unite

_RECENT = 20  # artifacts; this many runs may overlap without one being lost
_MAX_BYTES = 64 * MEGABYTE


@dataclass(frozen=True, slots=True)
class NotCompared:
    reason: str


def find_baseline(context: Context, suite: RequestedSuite, artifacts: BranchArtifacts) -> FoundBaseline | NotCompared:
    if context.event.enterprise_server:
        return NotCompared("on Enterprise Server the baseline is a file or git:REF; name it in the 'baseline' input")
    try:
        return _search(context, suite, artifacts)
    except GitHubError as error:
        raise GitHubError(f"cannot look for the baseline: {error}") from None


@reading_replies()
def _search(context: Context, suite: RequestedSuite, artifacts: BranchArtifacts) -> FoundBaseline | NotCompared:
    api, event = context.api, context.event
    commit = base_commit(api, event, context.workspace)

    def may_serve(run_id: int) -> bool:
        """Whether an artifact may be the baseline. At our own commit only an earlier run may, not this one re-run."""
        return run_id < event.run_id if commit == event.sha else run_id != event.run_id

    search = BaselineSearch(artifacts, suite.mode, commit, suite.settings.only, suite.settings.skip, may_serve)
    found = search.find(ancestry(api, commit))
    if found is None or found.behind:
        maker = found and artifacts.run_of(found.archive.artifact)
        workflows = {event.workflow, maker.workflow} if maker else {event.workflow}
        seconds = context.inputs.baseline_wait
        note = f"Waiting up to {seconds:g} s for the run of {commit[:7]}, which makes the baseline."
        try:
            found = search.wait(workflows, seconds, lambda: context.step.log(note)) or found
        except GitHubError as error:
            if not (found or isinstance(error, NotFound)):
                raise
            context.warnings.append(f"Whether the run of {commit[:7]} is still going is not known: {error}.")
    if found and search.gave_up_waiting:
        context.warnings.append(f"The run of {commit[:7]} had not ended, so an earlier commit's results stand in.")
    for former in () if found else _former_names(context, suite, commit):
        under = BranchArtifacts(api, artifact_name(former, suite.mode), artifacts.branches)
        if found := replace(search, artifacts=under).find(ancestry(api, commit)):
            context.warnings.append(
                f"A suite is named after its first dataset, and '{suite.name}' has no baseline, so that of '{former}' "
                f"stands in. Set 'name: {former}' to keep the suite's history and its comment too."
            )
            break
    return found or NotCompared(search.why_none)


def _former_names(context: Context, suite: RequestedSuite, commit: str) -> Iterator[str]:
    """What the suite was called at that commit, if its datasets have since been reordered or moved."""
    yield from suite.names[1:]
    if suite.settings.name or not suite.settings.dataset or commit == context.event.sha:
        return
    try:
        renames = renamed_files(context.api, commit, context.event.sha)
    except GitHubError as error:
        if not isinstance(error, NotFound):  # a force push can take the commit away
            context.warnings.append(f"Whether a dataset was moved away from its baseline is not known: {error}.")
        return
    yield from names_before_moving(suite.settings, context.runtime.env, renames)


class ArtifactHistory:
    """The history is handed from one of the default branch's artifacts to the next, so it needs no write access.

    This is the step's copy. Only a run that is `recording` hands it on.
    """

    def __init__(self, context: Context, *, recording: bool) -> None:
        self.path = context.scratch / HISTORY
        self.recording = recording
        self._context = context
        self._sources: list[int] = []
        self._own_file: Path | None = None

    def inherit(self, artifacts: BranchArtifacts) -> None:
        """Runs that overlap each miss the other's line, so the next one takes both."""
        if self._context.event.enterprise_server:
            return
        try:
            self._sources = self._take_recent(artifacts)
        except GitHubError as error:
            self._context.warnings.append(f"The earlier runs' history could not be read: {error}.")

    def borrow(self, baseline: Archive) -> None:
        """Elsewhere the baseline's copy gives the trend."""
        if not self.recording:
            with suppress(Corrupt):
                self._take(baseline.read(HISTORY, _MAX_BYTES))

    def add_file(self, path: Path | None) -> None:
        """The `history` setting: its runs join the others, and it gets this run's line too."""
        if path and path.exists():
            self._take(read_bytes(path, "history", _MAX_BYTES))
        self._own_file = path

    def hand_on(self, run_id: str) -> dict[str, bytes]:
        """The files for this run's artifact."""
        if not (self.recording and self.path.exists()):
            return {}
        if self._own_file:
            try:
                for entry in read_history(self.path).entries:
                    if entry.run_id == run_id:
                        append(self._own_file, entry)
            except CielEvalError as error:
                self._context.step.annotate("warning", f"The run was not recorded: {error}")
        return {HISTORY: self.path.read_bytes(), HISTORY_SOURCES: b"".join(b"%d\n" % id_ for id_ in self._sources)}

    @reading_replies()
    def _take_recent(self, artifacts: BranchArtifacts) -> list[int]:
        """Each artifact says which others it took in, which usually leaves one to download."""
        covered: set[bytes] = set()
        recent = [artifact for artifact in artifacts.candidates if not artifact.expired][:_RECENT]
        for artifact in recent:
            if b"%d" % artifact.id not in covered and artifacts.run_of(artifact):
                with suppress(Corrupt):  # the next older one has all of it but a line
                    if archive := artifacts.open(artifact):
                        self._take(archive.read(HISTORY, _MAX_BYTES))
                        covered.update((archive.read(HISTORY_SOURCES, MEGABYTE) or b"").split())
        return [artifact.id for artifact in recent]

    def _take(self, history: bytes | None) -> None:
        if history:
            self.path.write_bytes(unite([self.path.read_bytes() if self.path.exists() else b"", history]))
