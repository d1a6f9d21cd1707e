"""Fills `{input}`, `{context}` and `{{ variable }}` in one pass: nothing is run, and no value is read again."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from ciel_eval.core.case import ROLES, Case, Message
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.text import one_line

PLACEHOLDER = re.compile(r"\{\{\s*+([^\W\d][\w-]*+(?:[. ][\w-]++)*+)\s*+\}\}|\{(input|context)\}")
_QUERY_NAMES = ("input", "query", "question")
_MEANT_AS_QUERY = re.compile(r"\{\{\s*+(?:input|query|question)\s*+\|[^{}]{0,80}\}\}|\{(?:query|question)\}")
_NAMES_A_ROLE = re.compile(r"""\brole["']?\s*+:""")
_OPENS_WITH_A_ROLE = re.compile(rf"""(?i)\s*+[-\[][\s\[{{"']*+(?:{"|".join(ROLES)})["']?\s*+[:,]""")
_CHAT_CURE = 'put quotes around each text, as in content: "{{ question }}"'


def value_at_path(data: Any, path: str) -> Any:
    """Return the value at a path as users write it, such as `$.choices[0].text`. Raise KeyError where there is none."""
    steps = re.sub(r"\[(\d+)\]", r".\1", path.strip().removeprefix("$")).lstrip(".")
    return value_at(data, steps) if steps else data


def value_at(values: Mapping[str, Any], path: str) -> Any:
    """Follow `a.b.0` through mappings and lists only, or raise KeyError. A key may itself hold dots."""
    value: Any = values
    steps = path.split(".")
    while steps:
        if isinstance(value, Mapping):
            end = next((end for end in range(len(steps), 1, -1) if ".".join(steps[:end]) in value), 1)
            value, steps = value[".".join(steps[:end])], steps[end:]
        elif isinstance(value, list | tuple) and steps[0].isdecimal() and int(steps[0][:18]) < len(value):
            value, steps = value[int(steps[0][:18])], steps[1:]
        else:
            raise KeyError(path)
    return value


def as_text(value: object) -> str:
    """Return text as it is, nothing for null, and JSON for any other value."""
    if isinstance(value, str):
        return str(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def template_values(case: Case) -> dict[str, Any]:
    """Return everything a template can name. A row of variables with no query has no `input` of its own."""
    values = case.variables
    if case.query or not (case.vars or case.context):
        values = {**dict.fromkeys(_QUERY_NAMES, case.query), **values, "input": case.query}
    if case.context is not None or "context" not in values:
        values["context"] = case.context_text
    return values


def require_query(text: str, names: Collection[str], source: str) -> None:
    """Refuse a template that would never send the query, having a literal such as `{question}` in its place."""
    if not any(name in names for name in _QUERY_NAMES) and (literal := _MEANT_AS_QUERY.search(text)):
        raise UsageError(f"{source}: {one_line(literal[0])} is plain text, so the query is never sent; write {{input}}")


class Template:
    """`variables` holds each name as it is written, dotted path and all."""

    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self._source = source
        self.variables = frozenset(match[1] or match[2] for match in PLACEHOLDER.finditer(text))

    def render(self, values: Mapping[str, Any], place: str) -> str:
        return PLACEHOLDER.sub(lambda match: self._fill(match, values, place), self.text)

    def rewritten(self, rewrite: Callable[[str], str]) -> "Template":
        return Template(rewrite(self.text), self._source)

    def _fill(self, match: re.Match[str], values: Mapping[str, Any], place: str) -> str:
        name = match[1] or match[2]
        try:
            return as_text(value_at(values, name))
        except KeyError:
            if " " in name:  # prose such as {{ your answer here }}, unless a column has that header
                return match[0]
            root = name.partition(".")[0]
            cure = "check the path" if root in values else f"add it to the case, or {did_you_mean(root, values)}"
            raise UsageError(f"{place}: the case has no '{name}', which {self._source} uses; {cure}") from None


class Prompt:
    """Turns a case into messages. With `bare_query` and no prompt, the context is left out.

    Whether a prompt is a list of chat messages is told from its text, as that is all that a baseline holds of it.
    """

    def __init__(
        self,
        prompt: str | None,
        system: str | None,
        *,
        prompt_source: str = "the prompt",
        system_source: str = "the system prompt",
        bare_query: bool = False,
    ) -> None:
        # An editor's final newline is no part of a prompt.
        written = [] if prompt is None else _chat(prompt, prompt_source) or [Message("user", prompt.rstrip("\n"))]
        self._prompt = [(message.role, Template(message.content, prompt_source)) for message in written]
        self._system = Template(system.rstrip("\n"), system_source) if system and system.strip() else None
        names = {name for _, template in self._prompt for name in template.variables}
        names |= self._system.variables if self._system else set()
        require_query(prompt or "", names, prompt_source)
        if self._prompt and not names:
            raise UsageError(
                f"{prompt_source}: it uses nothing of the case, so every request would be the same; "
                "add {input} or a {{ variable }}, or pass fixed instructions with --system"
            )
        self._question_at = max((at for at, message in enumerate(written) if message.role == "user"), default=-1)
        self.names_context = "context" in names
        self._adds_context = not (bare_query or self.names_context)
        # The keys of Case.variables that a request depends on.
        keys = {key for name in names for key in (name, name.partition(".")[0])}
        self.variables = tuple(sorted(keys - {"input", "context"}))

    @property
    def text(self) -> str:
        """Return what the prompt says, without the JSON or YAML that may list its messages."""
        return "\n".join(template.text for _, template in self._prompt)

    def rewritten(self, rewrite: Callable[[str], str]) -> "Prompt":
        """Copy it, with another text for each message. The placeholders must stay."""
        other = copy(self)
        other._prompt = [(role, template.rewritten(rewrite)) for role, template in self._prompt]
        other._system = self._system and self._system.rewritten(rewrite)
        return other

    def messages(self, case: Case) -> tuple[Message, ...]:
        values = template_values(case) if self._prompt or self._system else {}
        if self._prompt:
            messages = [Message(role, template.render(values, case.place)) for role, template in self._prompt]
        elif self._adds_context and case.context_text:
            messages = [Message("user", f"{case.context_text}\n\n{case.query}")]
        else:
            messages = [Message("user", case.query)]
        opening, question = messages[: self._question_at], messages[self._question_at :]
        if case.files:
            question[0] = replace(question[0], files=case.visual_files)
        if self._system:
            system = self._system.render(values, case.place)
            if opening and opening[0].role == "system":  # many servers take only one
                system = f"{system}\n\n{opening.pop(0).content}"
            opening.insert(0, Message("system", system))
        return (*opening, *case.turns, *question, *case.begun)


def _chat(text: str, source: str) -> list[Message] | None:
    """Return the messages of a prompt that lists them in JSON or YAML; None for any other prompt.

    The list is read before anything is filled in, so no value of a case can add a message or break the syntax.
    """
    is_data = source.lower().endswith((".json", ".jsonl", ".yaml", ".yml"))
    if not ((_NAMES_A_ROLE.search(text) and "content" in text) or _OPENS_WITH_A_ROLE.match(text)):
        return None
    import yaml

    try:
        try:
            document = json.loads(text, strict=False)
        except ValueError:
            document = _json_lines(text) or yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        if not is_data:
            return None  # prose that quotes some messages
        mark = getattr(error, "problem_mark", None)
        place = f"{source}:{mark.line + 1}" if mark else source
        raise UsageError(f"{place}: the messages are not valid JSON or YAML; {_CHAT_CURE}") from None
    items = document.get("messages") if isinstance(document, dict) else document
    mappings = list(map(_as_mapping, items)) if isinstance(items, list) else []
    if all(_is_message(item) and (is_data or isinstance(item["content"], str)) for item in mappings):
        items = mappings
    if not (isinstance(items, list) and any(map(_is_message, items))):
        return None
    if isinstance(document, dict) and (others := [key for key in document if key != "messages"]):
        cure = "remove them, and pass settings with --model and --param"
        raise UsageError(
            f"{source}: the keys beside 'messages' ({one_line(', '.join(others), 100)}) are not read; {cure}"
        )
    return [_chat_message(item, f"{source}: message {number}") for number, item in enumerate(items, 1)]


def _json_lines(text: str) -> list[object] | None:
    try:
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    except ValueError:
        return None


def _as_mapping(item: object) -> Any:
    """Turn LangChain's `[human, TEXT]`, or `user: TEXT`, into a mapping of role and content."""
    pair = next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else item
    if isinstance(pair, list | tuple) and len(pair) == 2 and str(pair[0]).lower() in ROLES:
        return {"role": pair[0], "content": pair[1]}
    return item


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and "content" in item and str(item.get("role")).lower() in ROLES


def _chat_message(item: object, place: str) -> Message:
    if not isinstance(item, dict) or (role := ROLES.get(str(item.get("role")).lower())) is None:
        raise UsageError(f"{place} needs a 'role' of system, user or assistant")
    if others := item.keys() - {"role", "content"}:
        raise UsageError(f"{place} has '{one_line(min(others), 40)}', which cannot be sent; keep 'role' and 'content'")
    content = item.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    parts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(part, str) for part in parts):
        raise UsageError(f"{place} has a 'content' that is not text; {_CHAT_CURE}")
    return Message(role, "\n".join(map(str, parts)).rstrip("\n"))
