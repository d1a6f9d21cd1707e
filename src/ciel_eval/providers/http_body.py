"""The JSON that an http target is sent: the user's template, filled for a case."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Request
from ciel_eval.providers.credentials import refuse_variables
from ciel_eval.providers.target_exchange import Sessions, files_of, last_said, offered_by
from ciel_eval.templates import Template, require_query, template_values, value_at
from ciel_eval.usercode.shapes import plain
from ciel_eval.wire import as_base64

_PLACEHOLDER = r"\{\{\s*[\w. -]+\}\}|\{(?:input|context)\}"
_STRING_OR_PLACEHOLDER = re.compile(rf'"(?:[^"\\]|\\.)*+"|({_PLACEHOLDER})')
_SESSION_KEY = re.compile("(session|conversation|thread)[_-]?id", re.IGNORECASE)
_BODY_EXAMPLE = '{"question": "{input}"}'


class Body:
    """The JSON that is sent. Values are put into the parsed template, so none can change its shape."""

    def __init__(self, template: Any, tenant_id: str | None) -> None:
        self._tenant_id = tenant_id
        self._names: set[str] = set()
        self._sessions = Sessions()
        self._shape = None if template is None else self._compile(_parse(template))
        refuse_variables(str(template), "--body")
        if self._names.isdisjoint(("prompt", "messages")):
            require_query(str(template), self._names, "--body")
        if template is not None and not self._names:
            raise UsageError(
                f"--body uses nothing of the case, so every request would be the same; write {_BODY_EXAMPLE}"
            )

    @property
    def inputs(self) -> frozenset[str] | None:
        """Return the variables that the template uses. With no template it is unknown what the service reads."""
        if self._shape is None:
            return None
        roots = {name.partition(".")[0] for name in self._names} & {"files"}
        return frozenset(self._names | roots | ({"context"} if "passages" in self._names else set()))

    def fill(self, request: Request) -> Any:
        """Return the body for a request. Raise UsageError when the case lacks a variable."""
        offered, case = offered_by(request, self._tenant_id), request.case
        sends_files = self._shape is None or any(name.partition(".")[0] == "files" for name in self._names)
        offered["files"] = _encoded_files(request) if sends_files else []
        if self._shape is None:
            return _default(request, offered)
        prompt = self._sessions.prompt(request, self._names)
        values = {
            **offered,
            "session_id": request.session_id or "",
            "prompt": prompt,
            "passages": (case and case.context) or (),
            **(template_values(case) if case else {}),
            **({"files": offered["files"]} if offered["files"] else {}),
            "input": prompt,
        }
        return _fill(self._shape, values, case.place if case else "the request")

    def _compile(self, node: Any) -> Any:
        if node in ({"input": None}, {"context": None}):  # how YAML reads {input} without quotes
            node = f"{{{next(iter(node))}}}"
        if isinstance(node, Mapping):
            _refuse_fixed_session(node)
            return {str(key): self._compile(item) for key, item in node.items()}
        if isinstance(node, list):
            return [self._compile(item) for item in node]
        if not isinstance(node, str):
            return node
        slot = _Slot(node)
        self._names |= slot.template.variables
        return slot


class _Slot:
    """A string of the template. One that is nothing but a placeholder can stand for a list or an object."""

    def __init__(self, text: str) -> None:
        self.template = Template(text, "--body")
        self._only = next(iter(self.template.variables), None) if re.fullmatch(_PLACEHOLDER, text) else None

    def fill(self, values: Mapping[str, Any], place: str) -> Any:
        text = self.template.render(values, place)
        if self._only is None or " " in self._only or (value := value_at(values, self._only)) is None:
            return text
        return plain(value)


def _refuse_fixed_session(fields: Mapping[Any, Any]) -> None:
    for key, value in fields.items():
        is_fixed = value and isinstance(value, str | int) and not re.search(_PLACEHOLDER, str(value))
        if is_fixed and _SESSION_KEY.fullmatch(str(key)):
            cure = f'write "{key}": "{{{{ session_id }}}}"'
            raise UsageError(f"--body: with a fixed '{key}', the service would remember every earlier answer; {cure}")


def _parse(template: Any) -> Any:
    if not isinstance(template, str):
        return template
    quoted = _STRING_OR_PLACEHOLDER.sub(lambda match: json.dumps(match[1]) if match[1] else match[0], template)
    try:
        return json.loads(quoted)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--body is not JSON ({error}); write it like {_BODY_EXAMPLE}") from None


def _fill(node: Any, values: Mapping[str, Any], place: str) -> Any:
    if isinstance(node, dict):
        return {key: _fill(item, values, place) for key, item in node.items()}
    if isinstance(node, list):
        return [_fill(item, values, place) for item in node]
    return node.fill(values, place) if isinstance(node, _Slot) else node


def _encoded_files(request: Request) -> list[dict[str, str]]:
    """Return the case's files with their bytes, as a service on another machine cannot open a path."""
    return [{"name": file.name, "media_type": file.media_type, "data": as_base64(file)} for file in files_of(request)]


def _default(request: Request, offered: Mapping[str, Any]) -> Any:
    """Return the body with no template: only what this case has, as a strict service refuses unknown fields."""
    body = {name: offered[name] for name in ("context", "system", "tenant_id", "vars", "files") if offered[name]}
    if request.case and (request.case.turns or request.case.begun):
        body["messages"] = offered["messages"]
    if request.case and request.case.dialogue:
        body |= {"messages": offered["messages"], "session_id": request.session_id}
    return plain({"query": last_said(request), **body})
