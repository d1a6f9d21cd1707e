"""Picks the settings and the gate's policy for a kind of run, and refuses a limit that could never apply."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace

from ciel_eval.config import OPTIONS, Settings
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.metrics import RESOURCE_UNITS, higher_is_better
from ciel_eval.core.run import Mode, Policy
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.naming import suite_name

# A setting has its field's name, except for these.
_FIELDS = {"threshold": "floor_without_baseline", "min": "minimums", "max": "maximums", "tag_min": "tag_minimums"}
# In a config file these describe the quality run, so only a flag sets them for a red team.
_FLAG_ONLY = (
    *("dataset", "column", "encoding", "only", "skip", "last_failed", "max_errors", "out", "markdown", "junit", "html"),
    *("alert_preset", "alert_min", "alert_max"),
)
NOT_FOR_RED_TEAM = (
    "check",
    "extract",
    *(key for key, option in OPTIONS.items() if option.group in ("judge", "gate") and key != "max_errors"),
)


def policy_for(job: Job, base: Policy) -> Policy:
    """Build the gate's policy. This is the one place where `threshold` becomes a least pass rate."""
    return build_policy(job.settings, replace(base, floor=job.settings.threshold) if job.threshold_is_floor else base)


def build_policy(settings: Settings, base: Policy) -> Policy:
    """Copy `base`, with whatever the user set in its place."""
    chosen = {_FIELDS.get(key, key): getattr(settings, key) for key in settings.chosen}
    return replace(base, **{field.name: chosen[field.name] for field in fields(base) if field.name in chosen})


def check_policy(policy: Policy, scores: Collection[str], cases: Iterable[Case]) -> None:
    """Refuse a limit that could never apply, such as one on a misspelt metric or tag."""
    metrics = {"pass_rate", *scores, *RESOURCE_UNITS}
    for flag, limits in (("--min", policy.minimums), ("--max", policy.maximums)):
        for name, bound in limits.items():
            if name not in metrics:
                raise UsageError(f"{flag}: this suite has no metric '{name}': {did_you_mean(name, metrics)}")
            if higher_is_better(name) and bound > 1:
                raise UsageError(f"{flag}: {name} runs from 0 to 1; write {bound:g}% as {bound / 100:g}")
    for name in policy.max_rise.keys() - RESOURCE_UNITS.keys():
        raise UsageError(f"--max-rise: '{name}' is no latency or cost: {did_you_mean(name, RESOURCE_UNITS)}")
    limited_tags = {*policy.tag_minimums, *policy.tag_max_broken}
    tags = {tag for case in cases for tag in case.tags} if limited_tags else set()
    for tag in limited_tags - tags:
        cure = did_you_mean(tag, tags) if tags else "give some cases 'tags'"
        raise UsageError(f"a limit names the tag '{tag}', which no case has: {cure}")


def own_settings(mode: Mode, settings: Settings, env: Mapping[str, str]) -> Settings:
    """For a red team, drop the quality run's settings and keep its suite's name. Applying it twice changes nothing."""
    if mode != "redteam":
        return settings
    defaults = Settings()
    from_file = {key for key in _FLAG_ONLY if key in settings.chosen and key not in settings.flags}
    dropped = from_file | set(NOT_FOR_RED_TEAM)
    values = {key: getattr(defaults, key) for key in dropped}
    # A mapping is otherwise the file's and the flag's together.
    mappings = (key for key in _FLAG_ONLY if key in settings.flags and OPTIONS[key].kind.shape == "map")
    values |= {key: OPTIONS[key].kind.parse(settings.flags[key]) for key in mappings}
    named = suite_name(settings, env) if settings.dataset else settings.name
    return replace(settings, **values, name=named, chosen=settings.chosen - dropped)
