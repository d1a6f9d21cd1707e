"""Says what changed in the set-up: the model, a parameter, the prompt's lines, the checks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import unified_diff

from ciel_eval.core.run import Run
from ciel_eval.core.text import excerpts
from ciel_eval.report.overview import Facts, Phrase, verdict_of

_LONGEST_VALUE = 120
_SETTINGS = {
    "provider": "the provider",
    "model": "the model",
    "target": "the target",
    "endpoint": "the endpoint",
    "prompt": "the prompt",
    "system": "the system prompt",
    "code": "the watched code",
    "checks": "the checks",
    "judge": "the judge",
    "embedder": "the embedding model",
}


@dataclass(frozen=True, slots=True)
class PromptDiff:
    setting: str
    lines: list[str]  # each starts with +, - or a space

    @property
    def title(self) -> str:
        return _SETTINGS[self.setting]


def prompt_diffs(run: Run) -> Iterator[PromptDiff]:
    comparison = verdict_of(run).comparison
    texts = {"prompt": run.setup.prompt, "system": run.setup.system}
    for reason in comparison.differences if comparison else ():
        setting = str(reason.values.get("setting"))
        if setting in texts and "before" in reason.quotes:
            before, now = reason.quotes["before"].splitlines(), (texts[setting] or "").splitlines()
            _, _, _, *lines = list(unified_diff(before, now, lineterm="", n=1)) or [""] * 3
            if lines:
                yield PromptDiff(setting, [" …" if line.startswith("@@") else line for line in lines])


def other_changes(run: Run) -> list[str]:
    """The sentences that no prompt's diff makes needless."""
    comparison, shown = verdict_of(run).comparison, {diff.setting for diff in prompt_diffs(run)}
    if comparison is None or not shown:
        return list(comparison.changes) if comparison else []
    told = zip(comparison.differences, comparison.changes, strict=False)
    return [sentence for reason, sentence in told if reason.values.get("setting") not in shown]


def _from_to(facts: Facts) -> str:
    if not facts["now"]:
        return ""
    return " from {} to {}".format(*excerpts(facts["before"], facts["now"], _LONGEST_VALUE))


CLAUSES: Mapping[str, Phrase] = {
    "changed": lambda f: f"{_SETTINGS.get(f['setting']) or 'the setting ' + f['setting']} changed{_from_to(f)}",
    "param_changed": lambda f: f"the parameter {f['path']} changed{_from_to(f)}",
    "check_rewritten": lambda f: f"the code or schema of a check changed: {f['name']}",
    "case_checks_changed": lambda f: f"a check was removed or changed in {f.count('case')}: {f.names}",
    "critical_edited": lambda f: f"{f.count('critical case', 'was', 'were')} edited: {f.names}",
}
