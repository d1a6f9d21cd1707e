"""Says what changed in the set-up, and which of those edits broke the cases."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import unified_diff

from ciel_eval.core.run import Run
from ciel_eval.core.text import count, excerpts, named, one_line
from ciel_eval.core.verdict import Cause, Comparison, Explanation
from ciel_eval.report.overview import Facts, Phrase, verdict_of

_LONGEST_VALUE, _LONGEST_EDIT = 120, 300
_SETTINGS = {
    "provider": "the provider",
    "model": "the model",
    "target": "the target",
    "endpoint": "the endpoint",
    "prompt": "the prompt",
    "system": "the system prompt",
    "code": "the watched code",
    "instructions": "the instructions",
    "files": "the files that the agent is given",
    "server": "the MCP server",
    "server_instructions": "the MCP server's instructions",
    "checks": "the checks",
    "judge": "the judge",
    "simulated user": "the simulated user",
    "embedder": "the embedding model",
}
_SUBJECTS = {
    "params": "the parameters",
    "message": "a message to the model",
    "history": "the messages before the query",
    "tool": "the tool {tool}",
    "tool_description": "the description of the tool {tool}",
    "tool_schema": "the schema of the tool {tool}",
    "tool_result": "what the tool {tool} returns",
}


@dataclass(frozen=True, slots=True)
class PromptDiff:
    setting: str
    lines: list[str]  # each starts with +, - or a space
    is_folded: bool  # it is in view only while it may explain something

    @property
    def title(self) -> str:
        return f"Changed in {_SETTINGS[self.setting]}"


def prompt_diffs(run: Run) -> Iterator[PromptDiff]:
    verdict = verdict_of(run)
    comparison = verdict.comparison
    is_folded = verdict.is_safe or bool(comparison and comparison.causes)
    texts = {"prompt": run.setup.prompt, "system": run.setup.system}
    for reason in comparison.differences if comparison else ():
        setting, file = str(reason.values.get("setting")), str(reason.values.get("file", ""))
        if setting in (*texts, "instructions") and "before" in reason.quotes:
            text = run.setup.instructions.get(file) if file else texts[setting]
            before, now = reason.quotes["before"].splitlines(), (text or "").splitlines()
            if lines := list(unified_diff(before, now, lineterm="", n=1))[3:]:
                lines = [" …" if line.startswith("@@") else line for line in lines]
                yield PromptDiff(setting, [f" {file}:", *lines] if file else lines, is_folded)


def other_changes(run: Run) -> list[str]:
    """Return the sentences on the changes that a prompt's diff does not already show."""
    comparison, shown = verdict_of(run).comparison, {diff.setting for diff in prompt_diffs(run)}
    if comparison is None or not shown:
        return list(comparison.changes) if comparison else []
    told = zip(comparison.differences, comparison.changes, strict=False)
    return [sentence for reason, sentence in told if reason.values.get("setting") not in shown]


def causes(run: Run, quote: Callable[[str], str] = "'{}'".format, plain: Callable[[str], str] = str) -> list[str]:
    """Name each edit to blame, then what the search left open. `quote` and `plain` escape their text."""
    comparison = verdict_of(run).comparison
    if comparison is None or comparison.explanation is None:
        return []
    sentences = [
        f"{_edit(cause, quote)}{_origin(cause, quote)} broke {count(len(cause.cases), 'case')}"
        f"{', together with another edit' * cause.together} ({plain(named(cause.cases))})."
        for cause in comparison.causes
    ]
    # A move is two edits, of which both may be to blame.
    return [*dict.fromkeys(sentences), plain(_outcome(comparison))]


def _edit(cause: Cause, quote: Callable[[str], str]) -> str:
    texts = excerpts(" ".join(cause.removed), " ".join(cause.added), _LONGEST_EDIT)
    removed, added = (quote(one_line(text, _LONGEST_EDIT)) for text in texts)
    subject = cause.subject or cause.part
    place = {**_SETTINGS, **_SUBJECTS}[subject].format(tool=quote(one_line(cause.tool or "", _LONGEST_VALUE)))
    if subject == "tool":
        return f"{'Adding' if cause.added else 'Removing'} {place}"
    if cause.moved:
        return f"Moving {removed if cause.removed else added if cause.added else 'a line'} within {place}"
    if cause.removed and cause.added:
        return f"Changing {removed} to {added} in {place}" if subject != "model" else f"Changing the model to {added}"
    if cause.removed or cause.added:
        return f"Removing {removed} from {place}" if cause.removed else f"Adding {added} to {place}"
    return f"An edit of {place}"  # its text was redacted


def _origin(cause: Cause, quote: Callable[[str], str]) -> str:
    """Say where in the source, or in which variable, the edit of a request was made."""
    if cause.part in ("request", "instructions") and cause.file:
        return f" at {quote(f'{cause.file}:{cause.line}' if cause.line else cause.file)}"
    return f", by the variable {quote(cause.variable)}," if cause.variable else ""


def _outcome(comparison: Comparison) -> str:
    search = comparison.explanation
    assert search
    ended = ": the search ran out of calls" * search.stopped
    left = [case for case in search.unexplained if case not in search.in_code]
    said = [_with_causes_undone(comparison, search)] if comparison.causes else []
    if search.in_code:
        said.append(f"The fault is in the code: the model replied as it did before in {named(search.in_code)}.")
    if left:
        said.append(f"No single edit explains {named(left) if said else 'the broken cases'}{ended}.")
    return " ".join(said)


def _with_causes_undone(comparison: Comparison, search: Explanation) -> str:
    explained = len(comparison.broken) - len(search.unexplained)
    edits, cases = "it" if len(comparison.causes) == 1 else "them", "it passes" if explained == 1 else "they pass"
    said = f"With {edits} undone {cases}"
    if any(cause.subject == "tool" and cause.removed for cause in comparison.causes):  # the code cannot run it
        said += ", or the model calls the removed tool as it did before"
    if search.unfixed:
        said += f", but {count(len(search.unfixed), 'fixed case')} would fail again ({named(search.unfixed)})"
    elif kept := len(search.still_fixed):
        said += ", and the fixed case stays fixed" if kept == 1 else f", and the {kept:,} fixed cases stay fixed"
    return f"{said}."


def _from_to(facts: Facts) -> str:
    if not facts["now"]:
        return ""
    return " from {} to {}".format(*excerpts(facts["before"], facts["now"], _LONGEST_VALUE))


def _changed(facts: Facts) -> str:
    what = f"the file {facts['file']}" if facts["file"] else _SETTINGS.get(facts["setting"])
    return f"{what or 'the setting ' + facts['setting']} changed{_from_to(facts)}"


def _param_changed(facts: Facts) -> str:
    first, *rest = facts["path"].split(".")
    if first == "tools" and len(rest) == 1 and "none" in (facts["before"], facts["now"]):
        return f"the tool {rest[0]} was {'added' if facts['before'] == 'none' else 'removed'}"
    return f"the parameter {facts['path']} changed{_from_to(facts)}"


# The rules of `Run.concerns`.
_CONCERNS: Mapping[str, Phrase] = {
    "shared_files": lambda f: (
        f"both sides used today's {f['files']}, which git ignores, so a change there was not tested; "
        "commit it, or build it with --setup"
    ),
    "shared_packages": lambda f: (
        f"both sides ran today's packages, so the change to {f['files']} was not tested; install them with --setup"
    ),
    "shared_setup": lambda _: (
        "the baseline's set-up wrote nothing in its own folder, so both sides may have used what it built elsewhere; "
        "build inside the project"
    ),
    "missing_files": lambda f: (
        f"the baseline ran without {f['files']}, which git ignores and which was not copied; build it with --setup"
    ),
    "absolute_paths": lambda f: (
        f"the baseline's {f['files']} names the working tree by its absolute path, so it may have run today's code"
    ),
    "shared_model": lambda f: (
        f"both sides took the model {f['model']} from the variable {f['variable']}, which the baseline does not set "
        "so, and a change of it was not tested; compare with a results file, or commit the value"
    ),
    "shared_setting": lambda f: (
        f"both sides ran with {f['flag']} {f['now'] or 'as given'}, in place of "
        f"{f['before'] or 'the value'} in the baseline's config file, so that change was not tested"
    ),
}
CLAUSES: Mapping[str, Phrase] = {
    "changed": _changed,
    "param_changed": _param_changed,
    "code_changed": lambda f: f"the code of a check or judge changed in {f['files']}",
    "case_checks_changed": lambda f: f"a check was removed or changed in {f.count('case')}: {f.names}",
    "critical_edited": lambda f: f"{f.count('critical case', 'was', 'were')} edited: {f.names}",
    **_CONCERNS,
}
