"""Digests of what is sent. Results files hold them, and by them a later run knows that a request is the same."""

from dataclasses import astuple

from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.roles import Role
from ciel_eval.templates import Prompt
from ciel_eval.usercode import source_digest


def answerer_digest(main: Role, code: str | None, job: Job) -> str:
    """Of all that shapes an answer, apart from the messages."""
    spec = main.spec
    source = source_digest(main.traits.function, job.runtime) if main.traits.function else None
    how = (spec.body, spec.answer_path, spec.context_path, spec.mock_response, list(spec.mock_map.items()))
    where = (spec.name, main.traits.endpoint, spec.base_url, spec.target, dict(spec.headers), spec.tenant_id)
    tools = [job.settings.tools] if job.settings.tools else []
    return digest(where, spec.model, main.params, how, code, source, *tools)


def request_digest(answerer: str, main: Role, prompt: Prompt, case: Case) -> str:
    # A target can read any part of a case, and a recorded answer is part of one.
    seen = {"target": (case.query, case.context, case.variables), "recorded": case.recorded}.get(main.traits.kind)
    return digest(answerer, [message.identity() for message in prompt.messages(case)], seen, *_agent_parts(main, case))


def _agent_parts(main: Role, case: Case) -> list[tuple[str, object]]:
    """Only those that the case uses, so that a plain case keeps the digest that older baselines hold."""
    parts: dict[str, object] = {
        "begun": [message.identity() for message in case.begun] or None,
        "dialogue": [turn.say for turn in case.dialogue] or None,
        "simulate": case.simulate and astuple(case.simulate),
        "tool_results": case.tool_results or None,
    }
    if main.traits.kind == "recorded":
        parts |= {
            "calls": case.recorded_tools,
            "steps": case.recorded_steps and list(map(astuple, case.recorded_steps)),
        }
    return [(name, part) for name, part in parts.items() if part is not None]
