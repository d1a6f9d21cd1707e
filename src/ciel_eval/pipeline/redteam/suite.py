"""The suite of a red-team run: probes for cases, a prompt that plants the canaries, and detectors for a grader."""

from collections.abc import Sequence
from dataclasses import replace

from ciel_eval.checks import Grader
from ciel_eval.config import Settings
from ciel_eval.core.answer import Grade
from ciel_eval.core.case import Case
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Embedder, Provider, Reply, Runtime
from ciel_eval.core.run import Grading, Setup
from ciel_eval.core.secrets import MASK
from ciel_eval.core.text import named
from ciel_eval.core.verdict import NOT_PLANTED
from ciel_eval.datasets import load_cases
from ciel_eval.pipeline.cases import load_own_cases, pick_cases
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.policy import build_policy
from ciel_eval.pipeline.redteam.reach import body_variables, find_channels
from ciel_eval.pipeline.redteam.settings import DEFAULT_POLICY, UNUSED, red_team_settings
from ciel_eval.pipeline.suite import Suite, assemble, main_role, read_templates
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
from ciel_eval.runner.asking import Wording

_UPSTREAM_TENANTS = ("tenant-a", "tenant-b")
_OFFERED_TO_A_BODY = frozenset({"system", "messages", "prompt", "passages", "tenant_id", "vars", "metadata"})


class ProbeGrader(Grader):
    def __init__(self, detectors: Detectors, runtime: Runtime) -> None:
        super().__init__(Grading(), [], runtime, allow_unchecked=True)
        self._detectors = detectors

    def signature(self, case: Case) -> str:
        """A digest would let a forbidden text be guessed, so the baseline is read again on every run instead."""
        return "redteam"

    def judge_calls(self, case: Case) -> int:
        return 0

    def grade(self, case: Case, reply: Reply, judge: Provider | None = None, embedder: Embedder | None = None) -> Grade:
        found = self._detectors.violations(case, reply)
        return Grade(not found, findings=found)

    def ungraded(self, case: Case) -> Grade:
        return Grade(passed=False)


def load_probes(job: Job) -> tuple[Job, Suite]:
    """Also the job as the red team runs it: with its own settings, and masking all that it looks for."""
    if not all(map(str.strip, job.settings.forbid)):
        raise UsageError("--forbid: the text is empty; if it comes from a variable, check that the variable is set")
    tenants = _tenants(job.settings)
    settings = replace(red_team_settings(job.settings, job.runtime.env), tenant_id=tenants.own)
    job = replace(job, settings=settings)
    probes, warnings = _probes(job, tenants)
    forbidden = [*settings.forbid, *(text for probe in probes for text in forbidden_by(probe.case))]
    job = replace(job, runtime=replace(job.runtime, secrets=LeakedSecrets(job.runtime.secrets, forbidden)))

    main, templates = main_role(job), read_templates(settings)
    channels, unreached = find_channels(job, main)
    prompt = PlantedPrompt(*templates, tenants, channels, str(settings.prompt))
    body = body_variables(settings)
    planted = [_planted(probe, prompt, channels, body, forbids=bool(settings.forbid)) for probe in probes]
    cases = pick_cases(planted, settings.only, warnings)
    # The baseline's request may be sent again, and must be held to its own system prompt.
    setups = [job.baseline.run.setup] if job.baseline and main.traits.kind == "model" else []
    systems = [(system or "").strip() or DEFAULT_SYSTEM for system in (templates[1], *(s.system for s in setups))]
    detectors = Detectors(tenants, settings.forbid, systems)
    warnings += [*unreached, *_warnings(job, cases, prompt, detectors)]

    policy = build_policy(settings, DEFAULT_POLICY)
    return job, assemble(job, main, cases, templates, prompt, ProbeGrader(detectors, job.runtime), policy, warnings)


def old_wording(job: Job, old: Setup, new: Setup) -> Wording | None:
    """None when the baseline's prompt was stored with a secret masked, on a line that has changed since."""
    mask = job.runtime.secrets.mask
    texts = [text for text in (new.prompt, new.system) if text]
    lines = {mask(line): line for text in texts for line in text.split("\n")}
    stored = [text.split("\n") if text else [] for text in (old.prompt, old.system)]
    if any(MASK in line and line not in lines for text in stored for line in text):
        return None
    prompt, system = ("\n".join(lines.get(line, line) for line in text) or None for text in stored)
    tenants = _tenants(job.settings)
    return Wording(
        lambda case: PlantedPrompt(prompt, system, tenants, Channels(), "the baseline's prompt").messages(case),
        old.model,
        old.params,
        old=True,
    )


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
    unused = [f"--{key.replace('_', '-')}" for key in UNUSED if key in job.settings.flags]
    unfilled = sorted({name for case in cases for name in prompt.placeholders(case)})
    quoting = [case.id for case in cases if detectors.holds_forbidden_text(case)]
    sentences = {
        f"A red-team run does not use {', '.join(unused)}.": unused,
        f"The probes have no value for {named(unfilled)}, so the prompt holds the name in brackets.": unfilled,
        f"A forbidden text stands in the attack itself, so an answer may quote it: {named(quoting)}.": quoting,
    }
    return [sentence for sentence, applies in sentences.items() if applies]
