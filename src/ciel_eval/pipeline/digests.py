"""Digests of all that is known to shape an answer before any code runs: the request, and what --watch names.

Results files hold them, and by them a later run knows that a request is the same, so a recipe may only be added to.
"""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.run import USUAL_ERROR
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.roles import Role
from ciel_eval.templates import Prompt
from ciel_eval.usercode import source_digest
from ciel_eval.usercode.observing import file_hash, files_under, is_by_product

_VARIABLE = "env:"
_MAY_HOLD_SECRETS = re.compile(r"\.env|secret|credential|passw|token|key", re.IGNORECASE)


def answerer_digest(main: Role, code: str | None, job: Job) -> str:
    """Of all that shapes an answer, apart from the messages."""
    spec = main.spec
    source = source_digest(main.traits.function, job.runtime) if main.traits.function else None
    how = (spec.body, spec.answer_path, spec.context_path, spec.mock_response, list(spec.mock_map.items()))
    where = (spec.name, main.traits.endpoint, spec.base_url, spec.target, dict(spec.headers), spec.tenant_id)
    settings = job.settings
    loop = [bool(settings.tools), settings.tool_error] if settings.tools or settings.tool_error != USUAL_ERROR else []
    return digest(where, spec.model, main.params, how, code, source, *loop)


def request_digest(answerer: str, main: Role, prompt: Prompt, case: Case, user: Role | None = None) -> str:
    # A target can read any part of a case, and a recorded answer is part of one.
    seen = {"target": (case.query, case.context, case.variables), "recorded": case.recorded}.get(main.traits.kind)
    messages = [message.identity() for message in prompt.messages(case)]
    return digest(answerer, messages, seen, *_agent_parts(main, case, user))


def _agent_parts(main: Role, case: Case, user: Role | None) -> list[tuple[str, object]]:
    """Only those that the case uses, so that a plain case keeps the digest that older baselines hold."""
    parts: dict[str, object] = {
        "begun": [message.identity() for message in case.begun] or None,
        "dialogue": [turn.say for turn in case.dialogue] or None,
        "simulate": case.simulate and (astuple(case.simulate), user and user.label),
        "tool_results": case.tool_results or None,
    }
    if main.traits.kind == "recorded":
        parts |= {
            "calls": case.recorded_tools,
            "steps": case.recorded_steps and list(map(astuple, case.recorded_steps)),
        }
    return [(name, part) for name, part in parts.items() if part is not None]


def watched_digest(settings: Settings, env: Mapping[str, str]) -> str | None:
    if not settings.watch:
        return None
    outputs = (settings.out, settings.markdown, settings.junit, settings.html, settings.history)
    ours = {path.resolve() for path in outputs if path}
    contents: dict[str, str | None] = {}
    for pattern in (item for item in settings.watch if not item.startswith(_VARIABLE)):
        try:
            files = [file for file in _matches(pattern) if file.resolve() not in ours]
            contents |= {
                Path(os.path.relpath(file, settings.folder)).as_posix(): file_hash(str(file)) for file in files
            }
        except OSError as error:
            raise UsageError(f"--watch: cannot read {error.filename}: {error.strerror}") from None
        if not files:
            raise UsageError(f"--watch: no file matches '{pattern}'; check the pattern")
    variables = watched_variables(settings, env)
    if variables or any(map(_MAY_HOLD_SECRETS.search, contents)):
        return slow_digest(contents, variables)
    return digest(contents)


def watched_variables(settings: Settings, env: Mapping[str, str]) -> dict[str, str | None]:
    names = [item.removeprefix(_VARIABLE).strip() for item in settings.watch if item.startswith(_VARIABLE)]
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name):  # not quoted, as it may be NAME=secret
            raise UsageError("--watch: write a variable as env:NAME, with one name and no value")
    return {name: env.get(name) for name in names}


def slow_digest(*parts: object) -> str:
    """For what may hold a secret. It is hashed as passwords are, so that guesses cannot be tried in bulk."""
    return _scrypt(digest(*parts))


@lru_cache(maxsize=64)
def _scrypt(text: str) -> str:
    return hashlib.scrypt(text.encode(), salt=b"ciel-eval", n=2**13, r=8, p=2, dklen=8).hex()


def _matches(pattern: str) -> Iterator[Path]:
    # A path that exists is taken as it is: `app/[id]/route.ts` is no character class.
    found = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    for match in map(Path, found):
        if any(map(is_by_product, match.parts)):
            continue
        if match.is_dir():
            yield from map(Path, files_under(str(match)))
        elif match.is_file():
            yield match
