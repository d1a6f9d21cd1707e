"""Questions put to the local git repository."""

import base64
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ciel_eval.core.errors import UnfitBaseline
from ciel_eval.core.text import one_line

REMOTES = ("upstream", "origin")  # in a clone of a fork, `upstream` is the project
# A hook is given these. They would point git at the hook's repository from any folder, a submodule's included.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")


class GitFailed(UnfitBaseline):
    """git ran, and exited with an error."""


def git(*arguments: str, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run git, with `env` added to our environment, and return its output without the last line break."""
    variables = {**without_repository(os.environ), **(env or {})}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=cwd, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise UnfitBaseline(f"cannot run git ({error.strerror}); install it, or compare with a results file") from None
    if done.returncode:
        raise GitFailed(f"git says: {one_line(done.stderr.decode(errors='replace'), 400)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that tie git to one repository."""
    return {name: value for name, value in env.items() if name not in _LOCATING}


def try_git(*arguments: str, cwd: Path | None = None) -> str:
    """Return git's output, or nothing if git fails or is not installed."""
    try:
        return git(*arguments, cwd=cwd)
    except UnfitBaseline:
        return ""


def resolve(name: str, cwd: Path | None = None) -> str:
    """Return the commit that `name` means, or nothing if the repository does not hold it."""
    return try_git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}", cwd=cwd)


def is_shallow(cwd: Path | None = None) -> bool:
    return git("rev-parse", "--is-shallow-repository", cwd=cwd) == "true"


def fetch(commit: str, server: str, token: str) -> None:
    """Fetch one commit from `origin`, unless it is here. Only `server` is sent the token, by way of the environment."""
    if resolve(commit):
        return
    credentials = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    header = f"http.{server}/.extraHeader"
    # The empty value clears the header that actions/checkout stored. Hooks would inherit the token.
    settings = [(header, ""), (header, f"Authorization: Basic {credentials}"), ("core.hooksPath", os.devnull)]
    env = {**with_settings(os.environ, settings), "GIT_TERMINAL_PROMPT": "0"}
    only_objects = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc"]
    git("fetch", *only_objects, *["--depth=1"] * is_shallow(), "--end-of-options", "origin", commit, env=env)


def with_settings(env: Mapping[str, str], settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return the variables that add these settings to those that `env` already gives git."""
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def commits_named(ref: str) -> list[str]:
    """Return the commit of `ref` and, if it is a branch, those of the remotes' branches of that name."""
    own = resolve(ref)
    if own and not resolve(f"refs/heads/{ref}"):
        return [own]
    return list(filter(None, [own, *(resolve(f"refs/remotes/{remote}/{ref}") for remote in REMOTES)]))


def merge_base(ref: str) -> str:
    """Return the commit at which this branch left `ref`.

    A local branch lags behind its remote's after a fetch, so the nearer of their merge bases is taken.
    """
    shallow = is_shallow() and (
        "this clone is shallow, so fetch that branch with 'git fetch --unshallow', or clone in full "
        "('fetch-depth: 0' on GitHub, 'GIT_DEPTH: 0' on GitLab)"
    )
    if not (tips := commits_named(ref)):
        cure = shallow or "check the name, or fetch it"
        raise UnfitBaseline(f"--baseline: git knows no '{one_line(ref, 80)}' here; {cure}")
    try:
        return git("merge-base", "HEAD", *tips)
    except GitFailed:
        cure = shallow or "name a branch that this one started from"
        raise UnfitBaseline(f"--baseline: HEAD and {ref} have no commit in common; {cure}") from None
