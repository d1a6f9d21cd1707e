"""One repository on a GitHub that lives on the loopback interface.

    github.push().run(workspace, dataset="cases.yaml", expect=0)
    pull = github.open_pull()
    done = github.pull_request(pull).run(workspace, dataset="cases.yaml", expect=1)
    assert done.outputs["verdict"] == "fail" and "Blocked" in pull.comments[0].body

Each event method starts a workflow run and returns its Job. A job sees whatever the workspace holds. Commits have
no files, unless the test begins with `github.track(workspace)`.
"""

import hashlib
import io
import itertools
import threading
import zipfile
from dataclasses import dataclass, field

import pytest

from tests.support.fake_github_git import Origin
from tests.support.fake_github_jobs import Job
from tests.support.fake_github_rest import Rest
from tests.support.fake_github_storage import Storage
from tests.support.loopback import Loopback, Respond

REPOSITORY_ID = 1000
FORK_ID = 2000
USUAL_PERMISSIONS = {"contents": "read", "actions": "read", "pull-requests": "write"}
READ_ONLY = {"contents": "read", "actions": "read", "pull-requests": "read"}


@dataclass
class Token:
    login: str
    permissions: dict


@dataclass
class WorkflowRun:
    id: int
    event: str
    head_sha: str
    head_branch: str
    head_repository_id: int = REPOSITORY_ID
    workflow: str = ".github/workflows/eval.yml"
    status: str = "in_progress"
    attempt: int = 1


@dataclass
class Artifact:
    id: int  # ids rise with time
    name: str
    run: WorkflowRun
    content: bytes
    digest: str | None
    attempt: int = 1
    job: str = ""
    expired: bool = False

    @property
    def files(self):
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}


@dataclass
class Comment:
    id: int
    author: str
    body: str


class Labels(list):
    """A pull request's labels. To append one is to add it now, which GitHub records."""

    def __init__(self, now, names):
        super().__init__()
        self._now, self.events = now, []  # of (time, event, name)
        for name in names:
            self.append(name)

    def append(self, name):
        assert name not in self, "GitHub ignores a label that is there already"
        self.events.append((self._now(), "labeled", name))
        super().append(name)

    def remove(self, name):
        self.events.append((self._now(), "unlabeled", name))
        super().remove(name)


@dataclass
class Pull:
    number: int
    branch: str
    head: str
    base: str  # a branch
    opened_at: str  # the base's commit then; GitHub's `base.sha` can lag in this way
    repository_id: int
    author: str
    created: int
    labels: Labels
    comments: list = field(default_factory=list)
    merge_commit: str | None = None

    @property
    def owner(self):
        return "acme" if self.repository_id == REPOSITORY_ID else "contributor"


class FakeGitHub(Loopback):
    repository = "acme/app"
    repository_id = REPOSITORY_ID

    def __init__(self):
        super().__init__(self._route)
        self.next_id = itertools.count(101).__next__  # also the clock, in seconds
        self.parents = {}  # by commit, oldest first
        self.renames = {}  # by commit: the old path of each file that it moved, by the new one
        self.origin = None
        self.branches = {"main": self._new_commit()}
        self.runs, self.artifacts, self.pulls, self.tokens = [], [], {}, {}
        self.storage = Storage(self)
        self._rest = Rest(self)
        self._faults = []
        self._lock = threading.RLock()

    def __enter__(self):
        self.storage.blobs.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.storage.blobs.__exit__()
        if self.origin:
            self.origin.remove()
        super().__exit__()

    def _route(self, call):
        with self._lock:
            for fault in self._faults:
                if (reply := fault(call)) is not None:
                    return reply
            return self.answer(call)

    def answer(self, call):
        """What a healthy GitHub replies."""
        return self.storage.twirp(call) if call.path.startswith("/twirp/") else self._rest.answer(call)

    def intercept(self, text, handle, times=None):
        """`handle(call)` sees the calls whose "METHOD path" holds `text`, and may reply in GitHub's place."""
        seen = itertools.count(1)
        self._faults.append(
            lambda call: (
                handle(call)
                if text in f"{call.method} {call.path}" and (times is None or next(seen) <= times)
                else None
            )
        )

    def outage(self, text="", times=None):
        reply = Respond({"message": "Service unavailable", "msg": "unavailable"}, 503, {"Retry-After": 0})
        self.intercept(text, lambda _: reply, times)

    def rate_limit(self, text="", times=1, status=403, headers=None):
        reply = Respond({"message": "API rate limit exceeded"}, status, headers or {"Retry-After": 0})
        self.intercept(text, lambda _: reply, times)

    def requests(self, text=""):
        """The calls made so far, as "METHOD path"."""
        return [line for call in self.calls if text in (line := f"{call.method} {call.path}")]

    def token(self, login="github-actions[bot]", permissions=USUAL_PERMISSIONS):
        secret = f"ghs_fake{self.next_id():032}"
        self.tokens[secret] = Token(login, permissions)
        return secret

    def let_pass(self, seconds):
        for _ in range(seconds):
            self.next_id()

    def track(self, workspace):
        """Starts main anew in a real repository. From now on, each commit holds the workspace's files of its time."""
        self.origin = Origin(workspace)
        self.branches["main"] = self._new_commit()

    def _new_commit(self, *parents):
        message = str(self.next_id())
        sha = self.origin.commit(message, parents) if self.origin else hashlib.sha1(message.encode()).hexdigest()
        self.parents[sha] = list(parents)
        return sha

    def commit(self, branch="main", count=1):
        """Moves a branch on without a workflow run. A new branch starts from main."""
        for _ in range(count):
            self.branches[branch] = self._new_commit(self.branches.get(branch, self.branches["main"]))
        return self.branches[branch]

    def open_pull(self, base="main", *, branch=None, fork=False, author="developer", labels=()):
        number, start = len(self.pulls) + 1, self.branches[base]
        head, repository_id = self._new_commit(start), FORK_ID if fork else REPOSITORY_ID
        branch, created = branch or f"change-{number}", self.next_id()
        pull = Pull(number, branch, head, base, start, repository_id, author, created, Labels(self.next_id, labels))
        self.pulls[number] = pull
        return pull

    def update(self, pull):
        """The author pushes another commit."""
        pull.head = self._new_commit(pull.head)

    def add_comment(self, pull, author, body):
        pull.comments.append(Comment(self.next_id(), author, body))
        return pull.comments[-1]

    def add_artifact(self, run, name, content, job=""):
        """`content` is the stored bytes, or a mapping of file names to zip."""
        if not isinstance(content, bytes):
            files, buffer = content, io.BytesIO()
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for file_name, data in files.items():
                    archive.writestr(file_name, data)
            content = buffer.getvalue()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self.artifacts.append(Artifact(self.next_id(), name, run, content, digest, run.attempt, job))
        return self.artifacts[-1]

    def _start(self, run_fields, sha, ref, payload, permissions=USUAL_PERMISSIONS):
        self.runs.append(WorkflowRun(self.next_id(), *run_fields))
        repository = {"id": REPOSITORY_ID, "full_name": self.repository, "default_branch": "main"}
        return Job(self, self.runs[-1], sha, ref, {**payload, "repository": repository}, dict(permissions))

    def _pushed(self, branch, before):
        sha = self.branches[branch]
        payload = {"ref": f"refs/heads/{branch}", "before": before, "after": sha, "commits": [{"id": sha}]}
        return self._start(("push", sha, branch), sha, payload["ref"], payload)

    def push(self, branch="main", commits=1):
        before = self.branches.get(branch, "0" * 40)
        self.commit(branch, commits)
        return self._pushed(branch, before)

    def merge(self, pull):
        """Merges a pull request, which starts the run for the push to its base."""
        before = self.branches[pull.base]
        pull.merge_commit = self.branches[pull.base] = self._new_commit(before, pull.head)
        return self._pushed(pull.base, before)

    def trigger(self, event="schedule", branch="main"):
        """A run with no new commit: `schedule` or `workflow_dispatch`."""
        sha = self.branches[branch]
        job = self._start((event, sha, branch), sha, f"refs/heads/{branch}", {})
        if event == "schedule":  # its payload is not promised to name the repository
            job.payload = {"schedule": "0 3 * * 1"}
        return job

    def label(self, pull, name):
        """A maintainer adds a label, or takes it off and adds it again, which starts a run."""
        if name in pull.labels:
            pull.labels.remove(name)
        pull.labels.append(name)
        return self.pull_request(pull, "labeled", label={"name": name})

    def pull_request(self, pull, action="synchronize", **payload):
        restricted = pull.repository_id == FORK_ID  # a workflow's `permissions` do raise Dependabot's token
        return self._start(
            ("pull_request", pull.head, pull.branch, pull.repository_id),
            self._new_commit(self.branches[pull.base], pull.head),
            f"refs/pull/{pull.number}/merge",
            {"action": action, "number": pull.number, "pull_request": self._rest.pull(pull), **payload},
            READ_ONLY if restricted else USUAL_PERMISSIONS,
        )

    def merge_group(self, pull, behind=None):
        """`behind` is the job of the entry ahead in the queue."""
        base = behind.sha if behind else self.branches[pull.base]
        sha, branch = self._new_commit(base, pull.head), f"gh-readonly-queue/{pull.base}/pr-{pull.number}-{base}"
        ref = f"refs/heads/{branch}"
        group = {"head_sha": sha, "head_ref": ref, "base_sha": base, "base_ref": f"refs/heads/{pull.base}"}
        return self._start(("merge_group", sha, branch), sha, ref, {"merge_group": group})

    def workflow_run(self, job):
        """The second workflow, which starts on main when `job`'s run has ended."""
        sha = self.branches["main"]
        payload = {"action": "completed", "workflow_run": self._rest.run(job.workflow_run)}
        return self._start(("workflow_run", sha, "main"), sha, "refs/heads/main", payload)


@pytest.fixture
def github():
    with FakeGitHub() as server:
        yield server
