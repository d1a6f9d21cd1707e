"""What maintainers have said of a pull request: its labels, and which failures the accept label was given for.

GitHub does not record which commit a label was added to. It does record when the label was added, and when each push
started a workflow run, so the reviewed commit is that of the last run before the label.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Any

from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.verdict import ACCEPT_LABEL, Acceptance, Reason, Review, Verdict
from ciel_eval.github.api import Api, GitHubError, reading_replies
from ciel_eval.github.artifacts import artifacts_of_run, download
from ciel_eval.github.commits import ancestry
from ciel_eval.github.event import Event, queued_pull
from ciel_eval.github.runs import WorkflowRun, between, list_runs, pauses

Pull = Mapping[str, Any]  # as the API gives it

_READ = "pull-requests: read"
_MERGES_IN_A_PUSH = 10  # a merge queue lands several at once
_EVENT_PAGES = 30
_RUNS_TRIED = 10  # at a request each
_COMMITS_SEARCHED = 300  # for the baseline's, at a request a hundred
_COMMITS_ASKED = 20  # which pull request brought them, at a request each
_OPENING = timedelta(seconds=60)  # a label that a pull request is opened with, and its first run, come within this


class NotKnown(CielEvalError):
    """What the accept label was given for cannot be found out."""


@dataclass(frozen=True, slots=True)
class Labelling:
    """The last time that the accept label was added."""

    time: datetime
    commit: str  # the head at that time
    pushed_at: datetime  # when that commit became the head


@dataclass
class Reviews:
    """Nothing here raises. What cannot be found out is not accepted, and `problems` says why."""

    api: Api
    event: Event
    artifact: str  # the name of the suite's results
    wait_seconds: float = 0.0  # for the reviewed commit's run, if it is still going
    log: Callable[[str], None] = lambda _text: None
    problems: list[str] = field(default_factory=list, init=False)  # they matter only if the run does not pass
    warnings: list[str] = field(default_factory=list, init=False)
    _pulls_of_commit: dict[str, list[Pull]] = field(default_factory=dict, init=False)

    def labels_only(self) -> Review:
        """For a run that decides nothing, and so has nothing to be accepted."""
        return Review(self._labels(self._pulls()), Acceptance(None))

    def read(self, baseline_commit: str | None) -> Review:
        pulls = self._pulls()
        given = [self._acceptance(pull) for pull in pulls if ACCEPT_LABEL in _labels_of(pull)]
        limited = [acceptance for acceptance in given if acceptance]
        acceptance = None
        if limited and len(limited) == len(given):
            acceptance = Acceptance(limited[0].commit, _joined(each.failures for each in limited))
        if baseline_commit is None:
            return Review(self._labels(pulls), acceptance)
        ahead, merged = self._accepted_ahead(baseline_commit), self._accepted_merge(baseline_commit)
        return Review(self._labels(pulls), acceptance, ahead, accepted_merge=merged)

    def _labels(self, pulls: Iterable[Pull]) -> frozenset[str]:
        labels = frozenset(label for pull in pulls for label in _labels_of(pull))
        # The skip label lets a change merge. It does not hide a failure of the branch afterwards.
        return labels if self.event.proposal else labels & {ACCEPT_LABEL}

    def _pulls(self) -> list[Pull]:
        """From the API. The event's stands in only on a first attempt: a re-run replays the payload it first had."""
        try:
            return self._current_pulls()
        except GitHubError as error:
            pull = self.event.payload.get("pull_request") or {}
            if self.event.attempt == 1 and "labels" in pull:
                return [pull]
            self.problems.append(f"The pull request's labels could not be read, so none applies: {error}.")
            return []

    @reading_replies()
    def _current_pulls(self) -> list[Pull]:
        """The one that is proposed, or those that a push merged. One with no label is left out."""
        event, pulls = self.event, []
        if event.proposal and event.proposal.number:
            pulls = [self.api.get(f"/pulls/{event.proposal.number}", _READ)]
        elif event.name == "push":
            pushed = [commit["id"] for commit in event.payload.get("commits", [])[-_MERGES_IN_A_PUSH:]]
            pulls = self._merged_in([event.sha, *pushed])
        return [pull for pull in pulls if _labels_of(pull)]

    def _merged_in(self, commits: Sequence[str]) -> list[Pull]:
        for commit in commits:
            if commit not in self._pulls_of_commit:
                self._pulls_of_commit[commit] = self.api.get(f"/commits/{commit}/pulls", _READ)
        pulls = {pull["number"]: pull for commit in commits for pull in self._pulls_of_commit[commit]}
        return [pull for pull in pulls.values() if pull.get("merged_at") and pull["base"]["ref"] == self.event.branch]

    def _accepted_merge(self, baseline_commit: str) -> bool:
        """Any merge since the baseline counts, as the accepted one's own run may have been cancelled."""
        if not self.event.on_default_branch:
            return False
        try:
            with reading_replies():
                commits = self._commits_since(baseline_commit, self.event.sha)[:_COMMITS_ASKED]
                return any(ACCEPT_LABEL in _labels_of(pull) for pull in self._merged_in(commits))
        except GitHubError as error:
            self.warnings.append(f"Whether an accepted change was merged is not known, so the anchor stays: {error}.")
            return False

    def _commits_since(self, baseline_commit: str, tip: str) -> list[str]:
        """Newest first. Empty when the baseline is no near ancestor of the tip."""
        since: list[str] = []
        for commit in islice(ancestry(self.api, tip), _COMMITS_SEARCHED) if tip != baseline_commit else ():
            if commit == baseline_commit:
                return since
            since.append(commit)
        return []

    def _acceptance(self, pull: Pull) -> Acceptance | None:
        """None when the label was given for the very commit that is evaluated."""
        commit = None
        try:
            with reading_replies():
                if self._started_by_the_label():
                    return None
                labelling = self._labelling(pull)
                commit = labelling.commit
                if self._on_the_pull_request:
                    if self.event.origin.commit == commit:
                        return None
                elif commit == pull["head"]["sha"] and self._leaves_no_results(pull, commit):
                    return None
                return Acceptance(commit, self._reviewed_failures(pull, labelling))
        except CielEvalError as error:
            self.problems.append(f"What the label {ACCEPT_LABEL} was given for is not known: {error}.")
            return Acceptance(commit)

    @property
    def _on_the_pull_request(self) -> bool:
        """Elsewhere its head is mixed with other changes, which nobody reviewed with it."""
        return "pull_request" in self.event.payload

    @property
    def _pull_event(self) -> str:
        return "pull_request_target" if self.event.name == "pull_request_target" else "pull_request"

    def _started_by_the_label(self) -> bool:
        payload = self.event.payload
        added = payload["label"]["name"] if payload.get("action") == "labeled" else ""
        return self._on_the_pull_request and self.event.attempt == 1 and added.lower() == ACCEPT_LABEL

    def _leaves_no_results(self, pull: Pull, commit: str) -> bool:
        """Then no failure can ever be looked up, and all that can be asked is that nothing was pushed since."""
        workflows = {run.workflow for run in self._runs_of(pull, head_sha=commit)}
        return self.event.enterprise_server or self.event.workflow not in workflows

    def _labelling(self, pull: Pull) -> Labelling:
        pages = list(self.api.pages(f"/issues/{pull['number']}/events", _READ, last=_EVENT_PAGES))
        times = [
            datetime.fromisoformat(item["created_at"])
            for page in pages
            for item in page
            if item["event"] == "labeled" and item["label"]["name"].lower() == ACCEPT_LABEL
        ]
        if not times or len(pages) == _EVENT_PAGES:
            raise NotKnown("GitHub does not say when it was added")
        labelled, opened = max(times), datetime.fromisoformat(pull["created_at"])
        runs = self._runs_of(
            pull, branch=pull["head"]["ref"], created=between(opened, max(labelled, opened + _OPENING))
        )
        # Times are whole seconds, and a run in the label's own second may be of a push that came after it.
        earlier = [run for run in runs if run.created_at < labelled]
        if not earlier and labelled <= opened + _OPENING:
            earlier = runs[:1]
        if not earlier:
            raise NotKnown("no workflow had run on the pull request when it was added")
        commit = earlier[-1].commit
        *_, first = takewhile(lambda run: run.commit == commit, reversed(earlier))
        return Labelling(labelled, commit, first.created_at)

    def _runs_of(self, pull: Pull, **filters: Any) -> list[WorkflowRun]:
        """Another fork, or an earlier pull request, may have had a branch of the same name."""
        head, opened = pull["head"], datetime.fromisoformat(pull["created_at"])
        source = (self._pull_event, (head["repo"] or {}).get("id"), head["ref"])
        runs = list_runs(self.api, event=self._pull_event, **filters)
        return [
            run for run in runs if (run.event, run.repository_id, run.branch) == source and run.created_at >= opened
        ]

    def _reviewed_failures(self, pull: Pull, labelling: Labelling) -> tuple[Reason, ...]:
        """Those of the commit's last run before the label, and of its first after: noise can make the two differ."""
        short = labelling.commit[:7]
        if self.event.enterprise_server:
            raise NotKnown(f"GitHub Enterprise Server keeps no results of {short}")
        note = f"Waiting up to {self.wait_seconds:g} s for the run of {short}, whose failures were accepted."
        pause = pauses(self.wait_seconds, self.api.runtime.stop, lambda: self.log(note))
        while True:
            runs = self._runs_of(pull, head_sha=labelling.commit)
            before = [run for run in reversed(runs) if run.created_at < labelling.time]
            after = [run for run in runs if run.created_at >= labelling.time]
            verdicts = [self._first_verdict(group) for group in (before, after, self._queue_runs(pull, labelling))]
            if any(verdicts):
                return _joined(_failures(verdict) for verdict in verdicts if verdict)
            if not any(run.going and run.workflow == self.event.workflow for run in runs):
                raise NotKnown(f"no run of {short} has left a verdict in an artifact {self.artifact}")
            if not next(pause, False):
                raise NotKnown(f"the run of {short} is still going; run this one again when it has ended")

    def _queue_runs(self, pull: Pull, labelling: Labelling) -> list[WorkflowRun]:
        """Newest first. Some failures show only in the merge queue, and the label may be the answer to those."""
        if self._on_the_pull_request or labelling.time <= labelling.pushed_at:
            return []
        runs = list_runs(self.api, event="merge_group", created=between(labelling.pushed_at, labelling.time))
        return [run for run in reversed(runs) if queued_pull(run.branch) == pull["number"]]

    def _first_verdict(self, runs: Sequence[WorkflowRun]) -> Verdict | None:
        """This workflow's runs are the likeliest to have the suite's results, so they are tried first."""
        for run in sorted(runs, key=lambda run: run.workflow != self.event.workflow)[:_RUNS_TRIED]:
            for artifact in artifacts_of_run(self.api, run.id, name=self.artifact):
                if artifact.name == self.artifact and (archive := download(self.api, artifact)):
                    results = archive.results()
                    if results.verdict and not results.aborted:
                        return results.verdict
        return None

    def _accepted_ahead(self, baseline_commit: str) -> tuple[Reason, ...]:
        """A queue entry holds the changes of those ahead of it, and its baseline does not."""
        if self.event.name != "merge_group":
            return ()
        accepted, numbers = [], []
        try:
            numbers = self._entries_since(baseline_commit)
        except GitHubError as error:
            self.problems.append(f"The entries ahead in the merge queue could not be read: {error}.")
        for number in numbers:
            try:
                accepted.append(self._still_accepted(number))
            except CielEvalError as error:
                self.problems.append(
                    f"What was accepted ahead in the queue in pull request {number} is not known: {error}."
                )
        return _joined(accepted)

    @reading_replies()
    def _entries_since(self, baseline_commit: str) -> list[int]:
        """Those that have merged count too, while the branch's own run has not made a newer baseline."""
        since = self._commits_since(baseline_commit, self.event.payload["merge_group"]["base_sha"])
        runs = list_runs(self.api, pages=3, event="merge_group") if since else []
        return sorted({number for run in runs if run.commit in since and (number := queued_pull(run.branch))})

    @reading_replies()
    def _still_accepted(self, number: int) -> tuple[Reason, ...]:
        """Without the cases that a later push mended: if one of those fails now, that entry is not to blame."""
        pull = self.api.get(f"/pulls/{number}", _READ)
        if ACCEPT_LABEL not in _labels_of(pull):
            return ()
        labelling, head = self._labelling(pull), pull["head"]["sha"]
        failures = self._reviewed_failures(pull, labelling)
        if labelling.commit == head:
            return failures
        latest = self._first_verdict(self._runs_of(pull, head_sha=head)[::-1])
        if latest is None:
            raise NotKnown(f"no run of {head[:7]} has left a verdict in an artifact {self.artifact}")
        rules = {failure.rule for failure in _failures(latest)}
        cases = {case for failure in _failures(latest) for case in failure.cases}
        narrowed = (replace(each, cases=tuple(filter(cases.__contains__, each.cases))) for each in failures)
        return tuple(
            new
            for old, new in zip(failures, narrowed, strict=True)
            if new.cases or (not old.cases and old.rule in rules)
        )


def _labels_of(pull: Pull) -> frozenset[str]:
    return frozenset(label["name"].lower() for label in pull["labels"])


def _failures(verdict: Verdict) -> tuple[Reason, ...]:
    """The first release stored why it blocked only in words, and which cases broke."""
    blocked = verdict.status == "fail" or verdict.label
    if blocked and not verdict.failures and verdict.comparison and verdict.comparison.broken:
        return (Reason("broken", verdict.comparison.broken),)
    return verdict.failures


def _joined(groups: Iterable[Iterable[Reason]]) -> tuple[Reason, ...]:
    joined: list[Reason] = []
    for reason in (reason for group in groups for reason in group):
        if reason not in joined:
            joined.append(reason)
    return tuple(joined)


@reading_replies()
def pulls_of_run(api: Api, run: Mapping[str, Any]) -> list[int]:
    """The open pull requests whose head a finished run evaluated. The run itself names none for a fork."""
    source = run.get("head_repository")
    if not source:  # the fork was deleted
        return []
    pulls = api.get("/pulls", _READ, state="open", head=f"{source['owner']['login']}:{run['head_branch']}")
    return [
        pull["number"]
        for pull in pulls
        if pull["head"]["sha"] == run["head_sha"] and (pull["head"]["repo"] or {}).get("id") == source["id"]
    ]
