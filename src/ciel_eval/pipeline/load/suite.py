"""Builds a suite: its cases, who answers them, and how they are graded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ciel_eval.checks import Grader
from ciel_eval.config import Settings
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest, masked_digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Capabilities
from ciel_eval.core.run import Grading, Policy, Setup
from ciel_eval.core.scrub import Mask, Public, masked
from ciel_eval.datasets import load_cases
from ciel_eval.datasets.identity import assign_ids
from ciel_eval.files import MEGABYTE, read_text
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.digests import answerer_digest, own_source_digest, request_digest, watched_digest
from ciel_eval.pipeline.load.policy import check_policy, policy_for
from ciel_eval.pipeline.load.roles import (
    answering_role,
    embedding_role,
    has_judge,
    judge_role,
    judges_itself,
    main_role,
    require_prices,
    user_role,
    with_baselines_judge,
    with_server_tools,
)
from ciel_eval.pipeline.load.selection import Selection, mark_critical, select
from ciel_eval.pipeline.load.workspace import read_start, scripts_of_checks
from ciel_eval.providers.offline import require_answers
from ciel_eval.runner.variant import Role, Variant
from ciel_eval.templates import Prompt

_MAX_PROMPT_BYTES = 16 * MEGABYTE
_NOT_FOR_TESTS = ("dataset", "prompt", "system", "check", "extract", "model", "param", "third_party", "resume")

Templates = tuple[str | None, str | None]  # the text of the prompt and of the system prompt


@dataclass(frozen=True)
class Suite:
    results: list[CaseResult]  # one for each case, with its digests and no answer yet
    variant: Variant
    grader: Grader
    setup: Setup
    policy: Policy
    judge: Role | None
    embedding: Role | None
    warnings: list[str]
    total_cases: int  # those that were left out included
    selection: Selection
    user: Role | None = None  # who plays the simulated users

    @property
    def main(self) -> Role:
        return self.variant.role

    @property
    def runs_local_code(self) -> bool:
        """Whether the user's own code answers, judges or checks."""
        return self.main.is_local or bool(self.setup.grading.sources)

    def digest(self) -> str:
        """Give a digest that is equal when two runs ask and grade the same things."""
        return digest([(result.case.id, result.fingerprint, result.request, result.grading) for result in self.results])


def load_suite(job: Job) -> Suite:
    settings, env = job.settings, job.runtime.env
    main, templates = main_role(job), read_templates(job)
    prompt = Prompt(
        *templates,
        prompt_source=str(settings.prompt),
        system_source=str(settings.system),
        bare_query=main.traits.bare_query,
    )
    every_case, warnings = load_own_cases(job, main)
    every_case = with_critical(job, every_case)

    grading = Grading(
        settings.check,
        settings.threshold,
        settings.extract,
        judge_sample=settings.judge_sample,
        third_party=settings.third_party,
        writes=settings.writes,
        tool_error=settings.tool_error,
    )
    build_grader = partial(
        Grader,
        cases=every_case,
        runtime=job.runtime,
        has_judge=has_judge(*_graders_model(job, main)) if job.graded_as else has_judge(settings, main),
        as_ciel_eval=job.as_ciel_eval or not main.traits.can.vary,
        variables={*prompt.variables, *(main.traits.inputs or ())},
        allow_unchecked=job.allow_unchecked,
        retrieves=main.traits.can.run_user_code,
    )
    grader = build_grader(grading)
    judge = judge_role(*_graders_model(job, main), env) if grader.needs_judge else None
    embedding = embedding_role(*_graders_model(job, main), env) if grader.needs_embedder else None
    if judge or embedding:  # who grades is part of how a case is graded
        grading = replace(
            grading, judge=judge.label if judge else None, embedder=embedding.label if embedding else None
        )
        grader = build_grader(grading)
    if main.traits.can.run_user_code and not prompt.names_context:
        every_case = [_without_sought_passages(case, grader) for case in every_case]
    policy = policy_for(job, Policy())
    check_policy(policy, grader.score_names, every_case)

    suite = assemble(job, main, every_case, templates, prompt, grader, policy, warnings + grader.warnings)
    require_prices(settings, main, judge, embedding, suite.user, checks_cost=grader.checks_cost)
    sources = {**grader.sources, **scripts_of_checks(suite.main, every_case)}
    if judge and (source := own_source_digest(judge, job.runtime, with_imports=True)):
        sources[judge.traits.endpoint or "the judge"] = source
        for result in suite.results:
            result.grading = digest(result.grading, source) if grader.judge_calls(result.case) else result.grading
    grading = replace(grading, sources=sources, user=suite.user.label if suite.user else None)
    suite = replace(suite, setup=replace(suite.setup, grading=grading), judge=judge, embedding=embedding)
    return _expecting_the_baselines_tests(suite, job) if main.traits.can.find_cases else suite


def _expecting_the_baselines_tests(suite: Suite, job: Job) -> Suite:
    """Until a test command has run, take its cases to be the baseline's, so that a plan can say what to replay."""
    if not (job.baseline and (old := job.baseline.run).setup.can.find_cases):
        return suite
    selection = Selection(job.settings.only, job.settings.skip)
    picked = {case.id for case in selection.pick([result.case for result in old.results])}
    results = [
        CaseResult(result.case, [], fingerprint=result.fingerprint, grading=result.grading)
        for result in old.results
        if result.case.id in picked
    ]
    return replace(suite, results=results, total_cases=old.total_cases or len(old.results), selection=selection)


def with_critical(job: Job, cases: Sequence[Case]) -> Sequence[Case]:
    """Apply --critical. A base commit runs under today's flags, which may name cases that it lacks."""
    former = [result.case for result in job.baseline.run.results] if job.baseline else []
    can_tell = not job.allow_unchecked and (job.baseline or not job.base_commit)
    return mark_critical(cases, job.settings.critical, former if can_tell else None)


def _without_sought_passages(case: Case, grader: Grader) -> Case:
    """Take from a case the context that a retriever is meant to find, as RAGAS's `reference_contexts` are."""
    is_given = case.expected_context and case.context == case.expected_context
    is_sought = is_given and any("expected_context" in check.needs for check in grader.checks_of(case))
    return replace(case, context=None) if is_sought else case


def assemble(
    job: Job,
    main: Role,
    cases: Sequence[Case],
    templates: Templates,
    prompt: Prompt,
    grader: Grader,
    policy: Policy,
    warnings: list[str],
) -> Suite:
    """Build a suite with no judge, from parts that a quality run and a red-team run each make in their own way."""
    mask = job.runtime.secrets.mask
    fingerprints = _identify(cases, mask)
    start = read_start(job, with_server_tools(job, main, cases), cases)
    main, instructions = start.role, start.instructions
    selection, total_cases = select(cases, job.settings), len(cases)
    cases, warnings = selection.pick(cases), [*warnings, *selection.warnings]
    if not main.traits.can.ask_again:
        require_answers(cases)
    simulates = main.traits.can.ask_again and any(case.simulate for case in cases)
    user = user_role(*_graders_model(job, main), job.runtime.env) if simulates else None
    prompt_text, system_text = templates
    code = watched_digest(job)
    code = masked_digest(mask, code, start.others) if start.others else code
    answerer = answerer_digest(main, code, job)
    answerer = masked_digest(mask, answerer, instructions) if instructions else answerer
    results = [
        CaseResult(
            case,
            [],
            fingerprint=fingerprints[case.id],
            request=request_digest(answerer, main, prompt, case, user, mask),
            grading=grader.signature(case),
            pairwise=grader.is_pairwise(case),
        )
        for case in cases
    ]
    setup = Setup(
        provider=main.spec.name,
        kind=main.traits.kind,
        model=main.spec.model,
        endpoint=main.traits.endpoint,
        vendor=main.traits.vendor,
        prompt=prompt_text,
        system=system_text,
        variables=prompt.variables,
        params=main.params,
        code=code,
        answering=masked_digest(mask, answerer, prompt_text, system_text),
        prices=main.tariff.source,
        capabilities=main.traits.capabilities,
        instructions=instructions,
        server=main.server.label if main.server else None,
        server_instructions=main.server.instructions if main.server else "",
    )
    variant = Variant(main, job.runtime, prompt.messages, main.spec.model, main.params, bool(job.settings.tools))
    variant = replace(variant, runtime=start.runtime, instructions=instructions)
    return Suite(results, variant, grader, setup, policy, None, None, warnings, total_cases, selection, user)


def _identify(cases: Sequence[Case], mask: Mask) -> dict[str, str]:
    """Give each case's fingerprint by its id. Both are made from masked text, so neither confirms a guessed secret."""
    shown = [masked(case, mask) for case in cases]
    for case, public in zip(cases, shown, strict=True):
        if public is not case and case.id.startswith(case.inputs_digest()):
            public.id = ""
    assign_ids(shown)
    for case, public in zip(cases, shown, strict=True):
        case.id = public.id
    return {public.id: public.fingerprint() for public in shown}


def _graders_model(job: Job, main: Role) -> tuple[Settings, Role]:
    """Give the settings and the model that a judge defaults to. Two sides that are compared get the same judge."""
    if job.graded_as:
        return job.graded_as, answering_role(job.graded_as, job.runtime.env)
    # On the default branch the change has been merged, and its model judges from now on.
    if job.baseline and not job.keep_records and judges_itself(job.settings, main):
        return with_baselines_judge(job.settings, main, job.baseline.run.setup.grading), main
    return job.settings, main


def read_templates(job: Job) -> Templates:
    def read(path: Path | None, what: str) -> str | None:
        return read_text(job.tree / path, what, _MAX_PROMPT_BYTES) if path else None

    return read(job.settings.prompt, "prompt"), read(job.settings.system, "system prompt")


def load_own_cases(job: Job, main: Role | None = None) -> tuple[Sequence[Case], list[str]]:
    """Read the cases as `main` can take them. Returns the dataset's warnings too."""
    settings = job.settings
    if main and main.traits.can.find_cases:  # they are known once it has run: see `discover`
        for key in (key for key in _NOT_FOR_TESTS if getattr(settings, key)):
            raise UsageError(f"--{key.replace('_', '-')} does nothing for the tests provider; remove it")
        return [], []
    if job.cases is not None:
        if not job.cases:
            raise UsageError("there are no cases to evaluate")
        return job.cases, []
    if not settings.dataset:
        raise UsageError("no dataset; name one with --dataset, or start a suite with 'ciel-eval init'")
    templated, can = bool(settings.prompt or settings.body), main.traits.can if main else Capabilities()
    dataset = load_cases(
        settings.dataset,
        folder=job.tree,
        columns=settings.column,
        encoding=settings.encoding,
        has_prompt=templated,
        recorded=not can.ask_again,
        receiver="workspace" if can.use_workspace else "model" if can.resend else "target",
    )
    return dataset.cases, list(map(Public, dataset.warnings))
