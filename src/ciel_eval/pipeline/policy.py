"""Turns settings into the gate's policy."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.metrics import RESOURCE_UNITS, higher_is_better
from ciel_eval.core.policy import Policy

_FIELD_OF_SETTING = {
    "threshold": "floor_without_baseline",
    "min": "minimums",
    "max": "maximums",
    "max_rise": "max_rise",
    "max_drop": "max_drop",
    "max_broken": "max_broken",
    "max_errors": "max_errors",
    "tag_min": "tag_minimums",
    "tag_max_broken": "tag_max_broken",
    "deterministic": "deterministic",
    "fail_inconclusive": "fail_inconclusive",
    "anchor": "anchor",
    "tag_test": "tag_test",
}


def build_policy(settings: Settings, base: Policy) -> Policy:
    """`base`, with whatever the user set in its place."""
    chosen = {field: getattr(settings, key) for key, field in _FIELD_OF_SETTING.items() if key in settings.chosen}
    return replace(base, **chosen)


def check_policy(policy: Policy, scores: Collection[str], cases: Iterable[Case]) -> None:
    """A limit on a misspelt name would never apply."""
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
