"""Checks on what a coding agent did in its workspace."""

from collections.abc import Iterator

from ciel_eval.checks.check import CheckResult, Unreadable, Words, check, read_words
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.provider import Reply
from ciel_eval.core.workspace import Workspace, is_inside

_SHOWN_OUTPUT = 300


def read_path(value: object) -> str:
    if not is_inside(path := read_words(value)):
        raise ValueError("must be a path inside the workspace, such as out/report.md")
    return path


@check("name")
def skill_used(reply: Reply, name: Words | None = None) -> CheckResult:
    """Pass when a coding agent loaded the skill, or with no name the only one installed."""
    loaded = _workspace(reply).skills
    if loaded and name in (None, *loaded):
        return CheckResult(True, f"the agent loaded the skill {name or loaded[0]}")
    return CheckResult(False, f"the agent loaded only {', '.join(loaded)}" if loaded else "the agent loaded no skill")


@check("run")
def command(reply: Reply, run: Words) -> CheckResult:
    """Pass when the shell command exits with 0 in a coding agent's workspace, once the agent has finished."""
    done = next((one for one in _workspace(reply).commands if one.command == run), None)
    if done is None:
        raise CallFailed("this answer's workspace is gone, and the command was not run in it", "check")
    if done.exit_code is None:
        raise Unreadable("the command timed out; raise --timeout if it needs longer")
    if done.exit_code in (126, 127):  # the shell's own codes, which would make a negated check pass
        raise Unreadable(f"the command could not be run: {done.output[-_SHOWN_OUTPUT:]}")
    printed = f": {done.output[-_SHOWN_OUTPUT:]}" if done.output else ""
    return CheckResult(done.exit_code == 0, f"the command exited with code {done.exit_code}{printed}")


def graded_file(reply: Reply, path: str) -> str:
    """Return the text that a check with the option `file` grades in place of the reply."""
    files = _workspace(reply).files
    if path not in files:
        raise CallFailed(f"this answer's workspace is gone, and {path} was not kept", "check")
    if (text := files[path]) is None:
        raise Unreadable(f"the workspace has no text file {path}")
    return text


def changed_files(reply: Reply) -> Iterator[tuple[str, str]]:
    """Yield what the agent changed, as tags and texts for a judge."""
    if (workspace := reply.workspace) is None:
        return
    for one in workspace.changes:
        yield f"file-{one.change}", f"{one.path}\n{'[its content is not shown]' if one.diff is None else one.diff}"
    if workspace.more_changes:
        yield "files", f"{workspace.more_changes:,} more files were added, changed or removed."
    elif not workspace.changes:
        yield "files", "No file was added, changed or removed."


def _workspace(reply: Reply) -> Workspace:
    if reply.workspace is None:
        raise CallFailed("this answer has no workspace, as no coding agent gave it", "check")
    return reply.workspace
