"""Finds out where a canary can be planted in whatever answers."""

import json
from contextlib import closing

from ciel_eval.config import Settings
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.roles import Role
from ciel_eval.redteam.probes import Channels
from ciel_eval.templates import Template
from ciel_eval.usercode import UserFunction

_CURE = "--forbid tests what it holds itself"


def find_channels(job: Job, main: Role) -> tuple[Channels, list[str]]:
    """Also warnings, about what cannot be planted or cannot be known to arrive."""
    name, kind = main.spec.name, main.traits.kind
    if kind != "target":
        return Channels(system=kind != "recorded", bare_query=kind != "model"), []
    if name == "python" and main.spec.target and not job.settings.dry_run:
        with closing(UserFunction(main.spec.target, job.runtime, is_target=True)) as function:
            return _by_names(function.parameters, f"{main.traits.endpoint} has no parameter")
    if name == "http" and job.settings.body:
        names = body_variables(job.settings)
        return _by_names(names | ({"context"} if "passages" in names else set()), "--body has no variable")
    offer = "in the file that CIEL_EVAL_REQUEST names" if name == "command" else "as 'system' and 'context'"
    unsure = f"The canaries are offered to the target {offer}. If it ignores them, their probes prove nothing; {_CURE}."
    return Channels(context=name != "command"), [unsure]


def body_variables(settings: Settings) -> frozenset[str]:
    return Template(json.dumps(settings.body, ensure_ascii=False, default=str), "--body").variables


def _by_names(names: frozenset[str], lacks: str) -> tuple[Channels, list[str]]:
    channels = Channels(
        system=not names.isdisjoint({"system", "messages"}), context="context" in names, bare_query=True
    )
    if channels.system:
        return channels, []
    missing = "'system'" if channels.context else "'system' or 'context'"
    return channels, [f"{lacks} {missing}, so no canary could be planted there; {_CURE}."]
