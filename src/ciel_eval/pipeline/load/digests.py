"""Digests of all that is known to shape an answer before any code runs: the request, and what --watch names.

Results files hold them, and by them a later run knows that a request is the same, so a recipe may only be added to.
They are made from masked text.
"""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import astuple, fields
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest, masked_digest
from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import USUAL_ERROR
from ciel_eval.core.scrub import Mask, masked
from ciel_eval.core.secrets import MASK
from ciel_eval.core.steps import Step
from ciel_eval.core.workspace import commands_in, files_in
from ciel_eval.files import MEGABYTE, relative_name
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.project_files import BY_PRODUCT, file_hash, files_under
from ciel_eval.runner.variant import Role
from ciel_eval.templates import Prompt
from ciel_eval.usercode import source_digest

_VARIABLE = "env:"
_values = attrgetter(*(item.name for item in fields(Step)))  # as `astuple`, which is slow to copy the arguments
_MAY_HOLD_SECRETS = re.compile(r"\.env|secret|credential|passw|token|key", re.IGNORECASE)


def answerer_digest(main: Role, code: str | None, job: Job) -> str:
    """Digest all that shapes an answer, apart from the messages."""
    spec = main.spec
    source = own_source_digest(main, job.runtime)
    how = (spec.body, spec.answer_path, spec.context_path, spec.mock_response, list(spec.mock_map.items()))
    where = (spec.name, main.traits.endpoint, spec.base_url, spec.target, dict(spec.headers), spec.tenant_id)
    settings = job.settings
    loop = [bool(settings.tools), settings.tool_error] if settings.tools or settings.tool_error != USUAL_ERROR else []
    commands = [settings.setup, settings.serve] if settings.setup or settings.serve else []
    commands += [main.server.label, main.server.instructions] if main.server else []
    return masked_digest(job.runtime.secrets.mask, where, spec.model, main.params, how, code, source, *loop, *commands)


def own_source_digest(role: Role, runtime: Runtime, *, with_imports: bool = False) -> str | None:
    """Digest the file of a role's function, or the files that its command names. None if it is no local code."""
    if role.traits.function:
        return source_digest(role.traits.function, runtime, with_imports=with_imports)
    files = [runtime.folder / word for word in role.traits.command if not Path(word).is_absolute()]
    hashes = [file_hash(file) for file in files if os.access(file, os.R_OK) and file.is_file()]
    return digest(hashes) if hashes else None


def request_digest(answerer: str, main: Role, prompt: Prompt, case: Case, user: Role | None, mask: Mask) -> str:
    # A target can read any part of a case, and a recorded answer is part of one.
    can = main.traits.can
    seen = (case.query, case.context, case.variables) if can.run_user_code else None if can.ask_again else case.recorded
    messages = [message.identity() for message in prompt.messages(case)]
    return masked_digest(mask, answerer, messages, seen, *_agent_parts(main, case, user))


def _agent_parts(main: Role, case: Case, user: Role | None) -> list[tuple[str, object]]:
    """List the parts of an agent's case that it uses, so that a plain case's digest has none of them."""
    parts: dict[str, object] = {
        "begun": [message.identity() for message in case.begun] or None,
        "dialogue": [turn.say for turn in case.dialogue] or None,
        "simulate": case.simulate and (astuple(case.simulate), user and user.label),
        "tool_results": case.tool_results or None,
        "files": [(file.name, file.sha256) for file in case.files] or None,
    }
    if layout := main.spec.layout:  # an answer holds only what the checks of its day read in its workspace
        checks = (*layout.checks, *case.checks)
        parts["inspected"] = commands_in(checks), files_in(checks)
    if not main.traits.can.ask_again:
        parts |= {
            "calls": case.recorded_tools,
            "steps": case.recorded_steps and [astuple(s) if s.usage else _values(s) for s in case.recorded_steps],
        }
    return [(name, part) for name, part in parts.items() if part is not None]


def watched_digest(job: Job) -> str | None:
    """Digest the files and variables that --watch names. None if it names nothing."""
    settings = job.settings
    if not settings.watch:
        return None
    ours = {path.resolve() for path in settings.outputs}
    contents: dict[str, str] = {}
    texts: dict[str, str] = {}  # of the files that may hold a secret
    for pattern in (item for item in settings.watch if not item.startswith(_VARIABLE)):
        try:
            files = [file for file in _matches(pattern, job.tree) if file.resolve() not in ours]
            for file in files:
                name = relative_name(file, job.tree / settings.folder)
                contents[name] = file_hash(file)
                if _MAY_HOLD_SECRETS.search(name) and file.stat().st_size <= MEGABYTE:
                    texts[name] = file.read_text("utf-8", "replace")
        except OSError as error:
            raise UsageError(f"--watch: cannot read {error.filename}: {error.strerror}") from None
        if not files:
            raise UsageError(f"--watch: no file matches '{pattern}'; check the pattern")
    variables = watched_variables(settings, job.runtime.env)
    whole = (contents | texts, variables)
    if (shown := masked(whole, job.runtime.secrets.mask)) is not whole:
        return MASK + slow_digest(shown)  # marked as `masked_digest` does
    return slow_digest(contents, variables) if variables or texts else digest(contents)


def watched_variables(settings: Settings, env: Mapping[str, str]) -> dict[str, str | None]:
    names = [item.removeprefix(_VARIABLE).strip() for item in settings.watch if item.startswith(_VARIABLE)]
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name):  # not quoted, as it may be NAME=secret
            raise UsageError("--watch: write a variable as env:NAME, with one name and no value")
    return {name: env.get(name) for name in names}


def slow_digest(*parts: object) -> str:
    """Digest what may hold a secret as passwords are hashed, so that guesses cannot be tried in bulk."""
    return _scrypt(digest(*parts))


@lru_cache(maxsize=64)
def _scrypt(text: str) -> str:
    return hashlib.scrypt(text.encode(), salt=b"ciel-eval", n=2**13, r=8, p=2, dklen=8).hex()


def _matches(pattern: str, tree: Path) -> Iterator[Path]:
    # A path that exists is taken as it is: `app/[id]/route.ts` is no character class.
    is_path = (tree / pattern).exists()
    found = [pattern] if is_path else glob.glob(pattern, root_dir=tree, recursive=True, include_hidden=True)  # noqa: PTH207
    for match in map(Path, found):
        if not any(map(BY_PRODUCT.fullmatch, match.parts)):
            yield from files_under(tree / match)
