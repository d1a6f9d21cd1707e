"""Reads the skills and the workspace that a coding agent starts from, and refuses a suite that would not test them."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from ciel_eval.checks.catalogue import BUILT_IN
from ciel_eval.config.loading import DEFAULT_FILES
from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.core.workspace import Folder, Layout, commands_in, files_in, place_of
from ciel_eval.datasets.skill_evals import SKILL_FILE, skill_folder_of, skill_name_in
from ciel_eval.files import MEGABYTE, read_text, relative_name, repository_root
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.digests import watched_variables
from ciel_eval.pipeline.naming import DEFAULT_RESULTS
from ciel_eval.pipeline.project_files import file_hash
from ciel_eval.providers.harness.demands import is_test_code
from ciel_eval.runner.variant import Role

MOST_FILES = 20_000
MAX_BYTES = 512 * MEGABYTE
TIMEOUT_S = 600.0  # unless the user sets one; a coding agent's task takes minutes
_MAX_INSTRUCTION_BYTES = MEGABYTE
# The operator's own secrets and settings, and what tools and earlier runs leave behind.
_LEFT_OUT = re.compile(
    r"\.git|\.venv|__pycache__|\.DS_Store|\.env(?!\.(?:example|sample|template)$)(?:\..+)?"
    r"|settings\.local\.json|CLAUDE\.local\.md|\.ciel-eval|.+\.journal(?:\.lock)?"
)
_WORKSPACE_INSTRUCTIONS = re.compile(r"(?:.+/)?(?:AGENTS|CLAUDE|GEMINI)\.md|(?:.+/)?skills/[^/]+/SKILL\.md")
_SKILL_INSTRUCTIONS = re.compile(r"(?!(?i:README|CHANGELOG|LICENSE|CONTRIBUTING))(?:references?/.+|[^/]+)\.md")
_SCRIPT = re.compile(r"[\w./-]+\.(?:sh|bash|py|[cm]?[jt]s|rb|pl)\b|(?<![\w.])\./[\w./-]+")
_RUNS_TESTS = re.compile(r"(?:test|\bjest|spec|\btox|\bnox|\bmocha|\bmake)s?\b")
_AGENTS = "--provider claude-code, codex or gemini-cli"


@dataclass(frozen=True)
class Start:
    """What a suite's agent is given. For any other provider, nothing."""

    role: Role
    runtime: Runtime
    instructions: Mapping[str, str] = field(default_factory=dict)  # as in `Setup`
    others: str | None = None  # a digest of the other files


def read_start(job: Job, main: Role, cases: Sequence[Case]) -> Start:
    settings = job.settings
    if not main.traits.can.use_workspace:
        _refuse_without_agent(job, main, cases)
        return Start(main, job.runtime)
    datasets = {job.tree / case.location.file for case in cases if case.location}
    configs = [job.tree / file for file in (settings.config, *DEFAULT_FILES) if file]
    # An agent that could read these would find what it is graded by.
    hidden = {Path(os.path.realpath(path)) for path in (*datasets, *configs, *settings.outputs, DEFAULT_RESULTS)}
    # The evals of a skill that was not installed would pass whatever was done to it.
    own = sorted({folder for dataset in datasets if (folder := skill_folder_of(dataset))})
    skills: dict[str, Folder] = {}
    for path in dict.fromkeys([job.tree / skill for skill in settings.skill] or own):
        path = path.parent if path.name == SKILL_FILE else path
        if (name := skill_name_in(path)) in skills:
            raise UsageError(f"--skill: two skills are named {name}; keep one")
        skills[name] = _read_folder(path, "--skill", job.tree, hidden)
    workspace = None
    if settings.workspace:
        workspace = _read_folder(job.tree / settings.workspace, "--workspace", job.tree, hidden)
    layout = Layout(workspace, skills, tuple(watched_variables(settings, {})), settings.check)
    if not (skills or workspace) and (evals := next((file for file in datasets if file.name == "evals.json"), None)):
        raise UsageError(f"{evals}: the skill that it tests is not in the folder above; name its folder with --skill")
    for case in cases:
        _check_case(case, layout)

    folders = [(folder, _SKILL_INSTRUCTIONS) for folder in skills.values()]
    folders += [(workspace, _WORKSPACE_INSTRUCTIONS)] if workspace else []
    instructions, others = {}, []
    for copied, pattern in folders:
        for name, file in copied.files.items():
            if pattern.fullmatch(name):
                instructions[copied.name_of(name)] = read_text(file, "file of instructions", _MAX_INSTRUCTION_BYTES)
            else:
                others.append((name, file_hash(file)))
    role = replace(main, spec=replace(main.spec, layout=layout))
    runtime = job.runtime if "timeout" in settings.chosen else replace(job.runtime, timeout=TIMEOUT_S)
    return Start(role, runtime, instructions, digest(list(skills), others, [folder.links for folder, _ in folders]))


def scripts_of_checks(main: Role, cases: Sequence[Case]) -> dict[str, str]:
    """Digest the workspace's scripts and tests that a `command` check runs, so that loosening one is noticed."""
    if not (main.spec.layout and (folder := main.spec.layout.workspace)):
        return {}
    commands = commands_in([*main.spec.layout.checks, *(check for case in cases for check in case.checks)])
    paths = {posixpath.normpath(word) for command in commands for word in _SCRIPT.findall(command)}
    if any(map(_RUNS_TESTS.search, commands)):
        paths.update(filter(is_test_code, folder.files))
    return {folder.name_of(path): file_hash(folder.files[path]) for path in sorted(paths & folder.files.keys())}


def _reads_workspace(check: CheckSpec) -> bool:
    return check.name in ("skill_used", "command") or (check.name in BUILT_IN and bool(files_in([check])))


def _refuse_without_agent(job: Job, main: Role, cases: Sequence[Case]) -> None:
    settings = job.settings
    for flag in ("skill", "workspace"):
        if getattr(settings, flag):
            raise UsageError(f"--{flag} does nothing for the {main.spec.name} provider; remove it, or set {_AGENTS}")
    named = [("--check", settings.check)]
    named += [(case.place, case.checks) for case in cases if case.checks]
    named += [(case.place, turn.checks) for case in cases for turn in case.dialogue]
    for place, checks in named:
        for check in filter(_reads_workspace, checks):
            raise UsageError(f"{place}: the check {check.name} reads a coding agent's workspace; set {_AGENTS}")


def _check_case(case: Case, layout: Layout) -> None:
    for check in (check for turn in case.dialogue for check in turn.checks if _reads_workspace(check)):
        raise UsageError(f"{case.place}: the check {check.name} reads the workspace at the end; move it off the turn")
    known = layout.skill_names
    for check in (check for check in (*layout.checks, *case.checks) if check.name == "skill_used"):
        # Negated, a check of a skill that is not there could never fail.
        name = check.argument or check.options.get("value") or check.options.get("name")
        if not known:
            raise UsageError(f"{case.place}: the check skill_used needs a skill; name its folder with --skill")
        if name is None and len(known) > 1:
            raise UsageError(f"{case.place}: several skills are installed; write skill_used:NAME")
        if name is not None and str(name).strip() not in known:
            raise UsageError(f"{case.place}: no skill {name} is installed: {did_you_mean(str(name), known)}")
    places = [place_of(file.name) for file in case.files]
    if len(set(places)) < len(places):
        raise UsageError(f"{case.place}: two of the case's files would have one path in the workspace; rename one")


def _read_folder(path: Path, flag: str, tree: Path, hidden: Collection[Path]) -> Folder:
    if not path.is_dir():
        raise UsageError(f"{flag}: {path} is no folder; check the path")
    root, name = path.resolve(), relative_name(path, tree)
    project = repository_root(tree.resolve()) or tree.resolve()
    files, links, size = {}, {}, 0
    try:
        for place, source in _walk(root, PurePosixPath(), (root,), project, hidden):
            if isinstance(source, str):
                links[place] = source
                continue
            files[place], size = source, size + source.stat().st_size
            if len(files) > MOST_FILES or size > MAX_BYTES:
                limit = f"{MOST_FILES:,} files or {MAX_BYTES // MEGABYTE} MB"
                raise UsageError(f"{name} is past the limit of {limit}, as each try copies it; name a smaller folder")
    except OSError as error:
        raise UsageError(f"{flag}: cannot read {error.filename}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{flag}: {error}") from None
    return Folder(name, files, links)


def _walk(
    folder: Path, place: PurePosixPath, entered: tuple[Path, ...], project: Path, hidden: Collection[Path]
) -> Iterator[tuple[str, Path | str]]:
    """Yield each file with its place in the copy, and each link with where it leads there.

    A link out of the folder would let the agent change the original, so what it leads to is copied in its place.
    `entered` holds the folder that is being copied, and then those that such links led to.
    """
    root = entered[0]
    for child in sorted(folder.iterdir()):
        real, here = Path(os.path.realpath(child)), place / child.name
        is_link = child.is_symlink()
        if _LEFT_OUT.fullmatch(child.name) or _LEFT_OUT.fullmatch(real.name) or real in hidden:
            continue
        if child.name == "evals" and (folder / SKILL_FILE).is_file():
            continue
        if is_link and real.is_relative_to(root):
            yield str(here), os.path.relpath(real, root / place)
        elif is_link and (not real.is_relative_to(project) or ".git" in real.relative_to(project).parts):
            raise UsageError(f"the link {here} leads out of the project; replace it with a copy")
        elif real.is_file():
            yield str(here), real
        elif real.is_dir() and real not in entered:
            yield from _walk(real, here, (*entered, real) if is_link else entered, project, hidden)
