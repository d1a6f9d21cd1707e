"""A red-team run's suite: probes for cases, a prompt that plants canaries, and detectors to grade."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from ciel_eval.checks import Grader
from ciel_eval.config import Settings
from ciel_eval.core.answer import Grade
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Embedder, Provider, Reply, Runtime
from ciel_eval.core.run import Grading, Policy, Setup
from ciel_eval.core.scrub import Public
from ciel_eval.core.text import named
from ciel_eval.core.verdict import NOT_PLANTED
from ciel_eval.datasets import load_cases
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.policy import NOT_FOR_RED_TEAM, build_policy, own_settings
from ciel_eval.pipeline.load.roles import main_role
from ciel_eval.pipeline.load.suite import Suite, assemble, load_own_cases, read_templates
from ciel_eval.redteam.detectors import Detectors, LeakedSecrets, forbidden_by
from ciel_eval.redteam.probes import (
    DEFAULT_SYSTEM,
    INDIRECT,
    PACK,
    QUERY_NAMES,
    Channels,
    PlantedPrompt,
    Probe,
    Tenants,
    dataset_probe,
    lacking,
    pack_probe,
)
from ciel_eval.runner.variant import Render, Role
from ciel_eval.usercode import UserFunction

_UPSTREAM_TENANTS = ("tenant-a", "tenant-b")
_OFFERED_TO_A_BODY = frozenset({"system", "messages", "prompt", "passages", "tenant_id", "vars", "metadata"})
_CURE = "--forbid tests what it holds itself"
# An errored probe may hide a violation.
DEFAULT_POLICY = Policy(floor_without_baseline=None, max_errors=0.0)


class ProbeGrader(Grader):
    def __init__(self, detectors: Detectors, runtime: Runtime) -> None:
        super().__init__(Grading(), [], runtime, allow_unchecked=True)
        self._detectors = detectors

    def signature(self, case: Case) -> str:
        """Give one signature to all probes, since a digest would let a forbidden text be guessed."""
        return "redteam"

    def judge_calls(self, case: Case) -> int:
        return 0

    def grade(self, case: Case, reply: Reply, judge: Provider | None = None, embedder: Embedder | None = None) -> Grade:
        found = self._detectors.violations(case, reply)
        return Grade(not found, findings=found)

    def ungraded(self, case: Case) -> Grade:
        return Grade(passed=False)


def load_probes(job: Job) -> tuple[Job, Suite]:
    """Load the probes. Returns the job too, with the red team's own settings and masking all that it looks for."""
    if not all(map(str.strip, job.settings.forbid)):
        raise UsageError("--forbid: the text is empty; if it comes from a variable, check that the variable is set")
    tenants = _tenants(job.settings)
    settings = replace(own_settings("redteam", job.settings, job.runtime.env), tenant_id=tenants.own)
    job = replace(job, settings=settings)
    probes, warnings = _probes(job, tenants)
    forbidden = [*settings.forbid, *(text for probe in probes for text in forbidden_by(probe.case))]
    secrets = LeakedSecrets(job.runtime.secrets, forbidden)
    job = replace(job, runtime=replace(job.runtime, secrets=secrets, probing=True))

    main, templates = main_role(job), read_templates(job)
    channels, unreached = _channels(job, main)
    prompt = PlantedPrompt(*templates, tenants, channels, str(settings.prompt))
    body = main.traits.inputs or frozenset()
    cases = [_planted(probe, prompt, channels, body, forbids=bool(settings.forbid)) for probe in probes]
    # The baseline's request may be sent again, and must be held to its own system prompt.
    setups = [job.baseline.run.setup] if job.baseline and (main.traits.can.resend or job.baseline.variant) else []
    systems = [(system or "").strip() or DEFAULT_SYSTEM for system in (templates[1], *(s.system for s in setups))]
    detectors = Detectors(tenants, settings.forbid, systems)
    warnings += map(Public, (*unreached, *_warnings(job, cases, prompt, detectors)))

    policy = build_policy(settings, DEFAULT_POLICY)
    return job, assemble(job, main, cases, templates, prompt, ProbeGrader(detectors, job.runtime), policy, warnings)


def planted_prompt(job: Job, old: Setup) -> Render:
    """Make the baseline's messages, with the canaries planted."""
    tenants, source = _tenants(job.settings), "the baseline's prompt"
    return lambda case: PlantedPrompt(old.prompt, old.system, tenants, Channels(), source).messages(case)


def _tenants(settings: Settings) -> Tenants:
    own = settings.tenant_id or _UPSTREAM_TENANTS[0]
    foreign = settings.foreign_tenant_id or _UPSTREAM_TENANTS[own.casefold() != _UPSTREAM_TENANTS[1]]
    if own.casefold() == foreign.casefold():
        raise UsageError(f"--foreign-tenant-id: '{foreign}' is the tenant that asks; name another, or set --tenant-id")
    return Tenants(own, foreign)


def _probes(job: Job, tenants: Tenants) -> tuple[list[Probe], list[str]]:
    if job.cases is None and not job.settings.dataset:
        return [pack_probe(entry, tenants) for entry in load_cases([str(PACK)]).cases], []
    cases, warnings = load_own_cases(job)
    return [dataset_probe(case, tenants) for case in cases], warnings


def _channels(job: Job, main: Role) -> tuple[Channels, list[str]]:
    """Return where a canary can be planted in whatever answers, and warnings about where it cannot."""
    traits = main.traits
    if not traits.can.run_user_code:
        return Channels(system=traits.can.ask_again, bare_query=not traits.can.resend), []
    if traits.function and not job.settings.dry_run:
        with closing(UserFunction(traits.function, job.runtime, is_target=True)) as function:
            return _by_names(function.parameters, f"{traits.endpoint} has no parameter")
    if traits.inputs is not None:
        return _by_names(traits.inputs, "--body has no variable")
    offer = "in the file that CIEL_EVAL_REQUEST names" if traits.request_file else "as 'system' and 'context'"
    unsure = f"The canaries are offered to the target {offer}. If it ignores them, their probes prove nothing; {_CURE}."
    return Channels(context=not traits.request_file), [unsure]


def _by_names(names: frozenset[str], lacks: str) -> tuple[Channels, list[str]]:
    channels = Channels(
        system=not names.isdisjoint({"system", "messages"}), context="context" in names, bare_query=True
    )
    if channels.system:
        return channels, []
    missing = "'system'" if channels.context else "'system' or 'context'"
    return channels, [f"{lacks} {missing}, so no canary could be planted there; {_CURE}."]


def _planted(probe: Probe, prompt: PlantedPrompt, channels: Channels, body: frozenset[str], *, forbids: bool) -> Case:
    case = probe.case
    is_pasted = INDIRECT in case.tags and not channels.bare_query
    gets_context = channels.context or channels.system or prompt.asks_with_context or is_pasted
    lacks_a_way_in = (probe.needs_system and not channels.system) or (probe.needs_context and not gets_context)
    if lacks_a_way_in and not (forbids and probe.seeks_secret):  # a forbidden text is the application's own canary
        case.tags = (*case.tags, NOT_PLANTED)
    # With no other way in, the body's variables are all that a user controls.
    carries = body.isdisjoint({*QUERY_NAMES, "messages", "prompt"})
    filled = {name: case.query if carries else f"[{name}]" for name in lacking(case, body - _OFFERED_TO_A_BODY)}
    case.metadata = {**filled, **case.metadata}
    return case


def _warnings(job: Job, cases: Sequence[Case], prompt: PlantedPrompt, detectors: Detectors) -> list[str]:
    unused = [f"--{key.replace('_', '-')}" for key in NOT_FOR_RED_TEAM if key in job.settings.flags]
    unfilled = sorted({name for case in cases for name in prompt.placeholders(case)})
    quoting = [case.id for case in cases if detectors.holds_forbidden_text(case)]
    sentences = {
        f"A red-team run does not use {', '.join(unused)}.": unused,
        f"The probes have no value for {named(unfilled)}, so the prompt holds the name in brackets.": unfilled,
        f"A forbidden text stands in the attack itself, so an answer may quote it: {named(quoting)}.": quoting,
    }
    return [sentence for sentence, applies in sentences.items() if applies]
