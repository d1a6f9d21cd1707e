"""Which commit a run should be compared with, and that commit's ancestors: by the API, or from a checkout."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.github.api import PAGE_SIZE, Api, NotFound
from ciel_eval.github.event import Event, Proposal

MAX_ANCESTORS = 1000
_ONE_BY_ONE = 100  # ancestors, at a request each
_READ = "contents: read"
FLAG = "--baseline github"


def baseline_branches(event: Event) -> list[str]:
    """The branches whose runs may serve, the nearest first.

    A feature branch is not its own baseline: its second push would pass for being no worse than its first.
    """
    own = event.proposal.base_branch if event.proposal else event.branch if event.protected else None
    return [branch for branch in dict.fromkeys([own, event.default_branch]) if branch]


def base_commit(api: Api, event: Event, workspace: Path) -> str:
    if event.name == "merge_group":
        return str(event.payload["merge_group"]["base_sha"])
    if event.proposal and event.name != "pull_request_target":  # whose commit is the base's already
        # The merge commit's first parent, as the payload's `base.sha` can lag behind what was merged.
        parent = str(api.get(f"/git/commits/{event.sha}", _READ)["parents"][0]["sha"])
        if _head_is_checked_out(event.proposal, workspace):
            return str(api.get(f"/compare/{parent}...{event.proposal.head}", _READ)["merge_base_commit"]["sha"])
        return parent
    before: str = event.payload.get("before") or ""
    if event.name == "push" and before.strip("0") and event.branch in baseline_branches(event):
        return before
    return event.sha


def _head_is_checked_out(proposal: Proposal, workspace: Path) -> bool:
    """actions/checkout takes the merge commit unless its `ref` says otherwise."""
    try:
        checked_out = (workspace / ".git" / "HEAD").read_text("utf-8", "replace").strip()
    except OSError:
        return False
    return checked_out in (proposal.head, f"ref: refs/heads/{proposal.branch}")


def renamed_files(api: Api, base: str, head: str) -> dict[str, str]:
    """Each file's old path, by its new one. GitHub lists the first 300 changed files."""
    files = api.get(f"/compare/{base}...{head}", _READ, per_page=1).get("files", ())
    return {file["filename"]: file["previous_filename"] for file in files if file["status"] == "renamed"}


def ancestry(api: Api, commit: str) -> Iterator[str]:
    """The commit and then its ancestors, in the order of `git log`. A force push may have taken them away."""
    try:
        for page in api.pages("/commits", _READ, last=MAX_ANCESTORS // PAGE_SIZE, sha=commit):
            yield from (item["sha"] for item in page)
    except NotFound:
        yield from islice(_first_parents(api, commit), _ONE_BY_ONE)


def _first_parents(api: Api, commit: str) -> Iterator[str]:
    yield commit
    with suppress(NotFound):
        while parents := api.get(f"/git/commits/{commit}", _READ)["parents"]:
            yield (commit := parents[0]["sha"])


def local_ancestry(runtime: Runtime, remote: str, branch: str) -> list[str]:
    """From the commit where the checkout left the remote's branch."""
    start = _git(runtime, "merge-base", "HEAD", f"refs/remotes/{remote}/{branch}") or "HEAD"
    commits = _git(runtime, "rev-list", f"--max-count={MAX_ANCESTORS}", start, "--").split()
    if not commits:
        raise UsageError(f"{FLAG}: this checkout has no commit; name a results file instead")
    return commits


def local_repository(runtime: Runtime) -> tuple[str, str]:
    """The remote's name, and its `owner/name`. In a clone of a fork, the baselines are `upstream`'s."""
    for remote in ("upstream", "origin"):
        if match := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", _git(runtime, "remote", "get-url", remote)):
            return remote, match[1]
    raise UsageError(f"{FLAG} needs a git checkout whose remote 'origin' is on GitHub; or name a results file")


def _git(runtime: Runtime, *arguments: str) -> str:
    """Empty when git has no answer."""
    try:
        done = subprocess.run(["git", *arguments], cwd=runtime.folder, env=runtime.env, capture_output=True)
    except OSError as error:
        raise UsageError(f"{FLAG}: cannot run git ({error.strerror}); install it, or name a results file") from None
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
