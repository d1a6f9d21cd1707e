"""What every target is told of a case."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ciel_eval.core.case import CaseFile, Message
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import ProviderSpec, Request, Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import one_line
from ciel_eval.usercode.shapes import as_text
from ciel_eval.wire.chat import write_messages

# What a suite can set for its target, by the name that the target takes it under.
_SETTINGS = {"model": "--model", "params": "--param", "system": "the system prompt", "files": "a case's 'files'"}
_ALSO_IN = {"system": "messages", "files": "metadata"}


def required_target(spec: ProviderSpec, example: str) -> str:
    if not spec.target or not spec.target.strip():
        raise UsageError(f"--provider {spec.name} needs a --target, such as {example}")
    return spec.target.strip()


def prompt_of(request: Request, *, gets_messages: bool) -> str:
    """Return the user's last message. A target that takes only text gets every turn in it, so that none is lost."""
    turns = [message for message in request.messages if message.role != "system"]
    if gets_messages or len(turns) == 1:
        return last_said(request)
    return "\n\n".join(paragraph for turn in turns for paragraph in _paragraphs(turn))


def last_said(request: Request) -> str:
    return next((turn for turn in reversed(request.messages) if turn.role == "user"), request.messages[-1]).content


def _paragraphs(turn: Message) -> Iterator[str]:
    if turn.content or not turn.calls:
        yield f"{turn.role}: {turn.content}"
    for call in turn.calls:
        yield f"tool: {call.name}({as_text(call.arguments)}) returned {call.text}"


class Sessions:
    """Chooses the prompt for a target. One that takes `session_id` remembers the turns that it was told."""

    def __init__(self) -> None:
        self._begun: set[str | None] = set()

    def prompt(self, request: Request, parameters: Collection[str]) -> str:
        remembers = request.session_id in self._begun
        if "session_id" in parameters and request.case and request.case.dialogue:
            self._begun.add(request.session_id)
        return prompt_of(request, gets_messages=remembers or "messages" in parameters)


def offered_by(request: Request, tenant_id: str | None) -> dict[str, Any]:
    """Return what a target can ask for by name, besides the prompt. The reference is never among it."""
    case = request.case
    system = "\n\n".join(message.content for message in request.messages if message.role == "system")
    tool_results = {name: as_text(result) for name, result in case.tool_results.items()} if case else None
    return {
        "tenant_id": tenant_id,
        "context": case.context_text if case else None,
        "messages": write_messages([replace(one, files=()) if one.files else one for one in request.messages]),
        "files": [str(Path(file.path).absolute()) for file in files_of(request)],
        "session_id": request.session_id,
        "system": system or None,
        "vars": dict(case.vars) if case else {},
        "metadata": dict(case.metadata) if case else {},
        "tool_results": tool_results or None,
        # Only when they are set, as a function may have given such a common name to its prompt.
        **({"model": request.model} if request.model else {}),
        **({"params": dict(request.params)} if request.params else {}),
    }


def files_of(request: Request) -> tuple[CaseFile, ...]:
    """Return the case's files or, for a judge, those that it is shown."""
    return request.case.files if request.case else tuple(file for one in request.messages for file in one.files)


def untaken_settings(requests: Iterable[Request], taken: Collection[str], runtime: Runtime) -> set[str]:
    """Name what the suite sets and the target does not take. Raise UsageError for a case's tool results."""
    given: set[str] = set()
    for request in requests:
        case = request.case
        if case and case.tool_results and "tool_results" not in taken:
            cure = "name the agent itself as the target, take 'tool_results' by name, or remove them"
            raise UsageError(f"{case.place}: the target takes no tool_results, so its real tools would run; {cure}")
        added = (message for message in request.messages if not (case and message in case.turns))
        has_system = not runtime.probing and any(message.role == "system" for message in added)
        values = {"model": request.model, "params": request.params, "system": has_system}
        values["files"] = bool(case and case.visual_files)
        given.update(name for name, value in values.items() if value)
    return without_taken(given, taken)


def without_taken(settings: set[str], taken: Collection[str]) -> set[str]:
    """Return the settings that are not taken. The messages carry the system prompt, and the metadata the files."""
    return settings - {*taken} - {name for name, holder in _ALSO_IN.items() if holder in taken}


def unreachable(settings: Collection[str], target: str, cure: str) -> str:
    """Explain that a setting does not reach the target. `{}` in the cure stands for the setting's name."""
    name = min(settings)
    return f"{_SETTINGS[name]} does not reach {target}; {cure.replace('{}', name)}, or remove the setting"


def quote(text: str, secrets: Secrets) -> str:
    """Return the start of a reply, to follow a message about it."""
    said = one_line(secrets.mask(text), 200)
    return f" ({said})" if said else ""
