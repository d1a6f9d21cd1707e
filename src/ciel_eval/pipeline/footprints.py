"""Knows whether the user's code is the code that answered or graded before, by what it was seen to depend on.

A case's `request` and `grading` digests cover what is known before any code runs. A footprint covers the rest: the
files that a target, a judge or the checks used, and their interpreter. Where it no longer holds, the baseline's digests
are expired, and from there on the baseline is treated as for any changed request or check.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from ciel_eval.checks import is_offline
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.digest import digest
from ciel_eval.core.run import Footprint, Run, Setup
from ciel_eval.pipeline.baseline import is_readable
from ciel_eval.pipeline.digests import slow_digest, watched_variables
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import Suite
from ciel_eval.usercode import interpreter_digest
from ciel_eval.usercode.observing import ABSENT, MOST_FILES, UNKNOWN, Project, is_source, look

TARGET, JUDGE, CHECKS = "target", "judge", "checks"
EXPIRED = "expired"  # in place of a digest, and equal to none
UNNAMED = "a file that it reads"
_SOUGHT_BY_US = ("__init__.py", "src")  # to set up the imports of the user's code

States = Mapping[str, str]  # by the observation's key


class Footprints:
    """What one run's target, judge and checks depend on. The workers add to `observed` while the run lasts."""

    def __init__(self, job: Job, suite: Suite) -> None:
        self._job, self._suite = job, suite
        self._project = Project(str(job.runtime.folder))
        self._look = cache(partial(look, folder=self._project.folder))
        self._program_digest = cache(self._describe_program)
        self._changed: dict[str, tuple[str, ...]] = {}
        self._commands: dict[str, tuple[str, ...]] = {}  # by role; empty for a function in our worker
        self.observed = job.runtime.observed
        for name, role in ((TARGET, suite.main), (JUDGE, suite.judge)):
            if role and (role.traits.function or role.traits.command):
                self._commands[name] = role.traits.command
        if any(_has_python_check(suite.setup, result) for result in suite.results):
            self._commands[CHECKS] = ()
        # A caller's own function runs in this process, among the caller's other work, so it is not observed either.
        unobserved = {name: words for name, words in self._commands.items() if words}
        if job.provider and job.settings.watch:
            self._commands[TARGET] = unobserved[TARGET] = ()
        if job.runtime.local_checks and CHECKS in self._commands:
            unobserved[CHECKS] = ()
        for name, words in unobserved.items():
            behind = self._project.behind_command(words, self._project.folder)
            self._keep(name, [self._project.key(kind, path) for kind, path in behind])

    def expire(self, baseline: Run) -> list[str]:
        """Expires, in place, the baseline's answers and grades whose code has changed.

        Returns warnings where answers go unused for a cause that the pull request does not show.
        """
        variables = watched_variables(self._job.settings, self._job.runtime.env)
        warnings = [f"--watch env:{name}: it is not set." for name, value in variables.items() if value is None]
        if CHECKS in self._commands:
            self._expire_edited_metadata(baseline)
        for role in self._commands:
            before = [footprint for footprint in baseline.setup.footprints if footprint.role == role]
            self._changed[role] = tuple(sorted({name for old in before for name in self._changed_files(old)}))
            doubt = self._doubt(role, before)
            if not (self._changed[role] or doubt):
                self._keep(role, [key for old in before for key in old.paths])  # for the answers that are handed on
                continue
            if role != TARGET:
                self._expire_grades(role, baseline)
                continue
            _expire_answers(baseline)
            if doubt and self._suite.setup.code and self._suite.setup.code == baseline.setup.code:
                warnings.append(f"No answer was reused: {doubt}.")
        return warnings

    def taken(self) -> tuple[Footprint, ...]:
        """For the run's results, once its last call has ended."""
        return tuple(self._footprint(role) for role in self._commands)

    def runtimes(self) -> dict[str, str]:
        return {role: self._program_digest(words[:1]) for role, words in self._commands.items()}

    def changed_since(self, states: States) -> list[str]:
        """The paths that differ from what a stopped run saw, apart from those that its code wrote to."""
        written = {PurePosixPath(_path(key)) for key in states if key.startswith("wrote:")}
        own = {str(path) for path in written} | {f"list:{path.parent}" for path in written}
        return [
            _shown(key)
            for key, state in states.items()
            if state != UNKNOWN and own.isdisjoint((key, _path(key))) and self._look(key) != state
        ]

    def _keep(self, role: str, keys: Iterable[str]) -> None:
        self.observed.setdefault(role, {}).update({key: self._look(key) for key in keys})

    def _changed_files(self, old: Footprint) -> list[str]:
        if not old.digest:
            return []
        now = {key: self._look(key) for key in old.paths}
        if slow_digest(now) == old.digest:
            return []
        return [_shown(key) for key, size in old.paths.items() if _size(now[key]) != size] or [UNNAMED]

    def _doubt(self, role: str, before: Sequence[Footprint]) -> str | None:
        if not before or not all(old.digest for old in before):
            return "the baseline does not say which files the target read"
        if any(not old.runtime or old.runtime != self._runtime(role, old.paths) for old in before):
            return "the target's interpreter or its installed packages differ from the baseline's"
        return None

    def _runtime(self, role: str, keys: Collection[str]) -> str:
        program = self._program_digest(self._commands[role][:1])
        if role == TARGET or not program:
            return program
        # --watch is part of a target's request. For a grader it covers what is not observed.
        variables = watched_variables(self._job.settings, self._job.runtime.env)
        watched = self._suite.setup.code if any(key.startswith("code:") for key in keys) else None
        return digest(program, variables and slow_digest(variables), watched)

    def _describe_program(self, command: tuple[str, ...]) -> str:
        """Empty when it cannot be told."""
        runtime = self._job.runtime
        if not command:
            named = self._job.settings.python  # a launcher can set up the same interpreter in another way
            inside = named and Path(named).is_absolute() and Path(named).is_relative_to(self._project.root)
            found = interpreter_digest(runtime.python, runtime)
            return found and digest(found, self._project.key("python", named) if named and inside else named)
        name = str(runtime.folder.absolute() / command[0]) if "/" in command[0] else command[0]
        program = shutil.which(name, path=runtime.env.get("PATH", os.defpath))
        if program and re.fullmatch(r"(python|pypy)[\d.]*(\.exe)?", Path(program).name):
            return interpreter_digest(program, runtime)
        return digest(self._look(f"read:{program}")) if program else ""

    def _footprint(self, role: str) -> Footprint:
        states = {
            key: state for key, state in self.observed.get(role, {}).copy().items() if not key.startswith("wrote:")
        }
        edited_meanwhile = any(is_source(key) and look(key, self._project.folder) != states[key] for key in states)
        changed = tuple(map(self._job.runtime.secrets.mask, self._changed.get(role, ())))
        names_a_secret = any(state != ABSENT and self._holds_secret(key) for key, state in states.items())
        if edited_meanwhile or names_a_secret or UNKNOWN in states.values() or len(states) > MOST_FILES:
            return Footprint(role, changed=changed)
        # The name of a file that was only looked for can be made of private text. Its folder's list stands for it.
        for key in [key for key, state in states.items() if state == ABSENT and self._may_be_private(key)]:
            del states[key]
            parents = PurePosixPath(_path(key)).parents
            folder = next((str(parent) for parent in parents if Path(self._project.folder, parent).is_dir()), ".")
            states.setdefault(f"list:{folder}", self._look(f"list:{folder}"))
        paths = {key: _size(states[key]) for key in sorted(states)}
        return Footprint(role, paths, slow_digest(states), self._runtime(role, paths), changed)

    def _may_be_private(self, key: str) -> bool:
        path = Path(self._project.folder, _path(key))
        is_ours = key.startswith("import:") or (path.name in _SOUGHT_BY_US and path.parent.is_dir())
        return self._holds_secret(key) or (self._job.settings.redact and not is_ours)

    def _holds_secret(self, key: str) -> bool:
        return self._job.runtime.secrets.mask(key) != key

    def _expire_grades(self, role: str, baseline: Run) -> None:
        """Marks the cases that this role grades to be graded again.

        A masked or redacted answer cannot be. Unless the code itself changed, it is still compared with, though not
        reused.
        """
        ids = {result.case.id for result in self._suite.results if self._is_graded_by(role, result)}
        code_changed = any(is_source(f"read:{name}") for name in self._changed[role])
        for old in baseline.results:
            if old.grading and old.case.id in ids:
                if code_changed or is_readable(old, baseline):
                    old.grading = EXPIRED
                else:
                    old.request = EXPIRED

    def _expire_edited_metadata(self, baseline: Run) -> None:
        """A Python check may read a case's metadata, which is in no digest."""
        now = {new.case.id: new.case.metadata for new in self._suite.results if self._is_graded_by(CHECKS, new)}
        for old in baseline.results:
            if now.get(old.case.id, old.case.metadata) != old.case.metadata and is_readable(old, baseline):
                old.grading = old.grading and EXPIRED

    def _is_graded_by(self, role: str, result: CaseResult) -> bool:
        if role == JUDGE:
            return self._suite.grader.judge_calls(result.case) > 0
        return _has_python_check(self._suite.setup, result)


def expire_stored(baseline: Run, head: Run) -> None:
    """As `Footprints.expire`, between two results files. With no checkout to look at, only a certain change counts."""
    footprints = []
    for new in head.setup.footprints:
        changed = changed_sources(baseline.setup.footprints, [new])
        footprints.append(replace(new, changed=tuple(changed)))
        if changed and new.role == TARGET:
            _expire_answers(baseline)
        elif changed:
            ids = {result.case.id for result in head.results if not all(map(is_offline, _checks(head.setup, result)))}
            for old in baseline.results:
                if old.grading and old.case.id in ids:
                    old.grading = EXPIRED
    head.setup = replace(head.setup, footprints=tuple(footprints))


def changed_sources(these: Sequence[Footprint], those: Sequence[Footprint]) -> list[str]:
    """The source files that certainly differ between two runs. Data may be built anew on each machine."""
    changed: set[str] = set()
    for one, other in ((one, other) for one in these for other in those if one.role == other.role):
        shared = one.paths.keys() & other.paths.keys()
        resized = {_shown(key) for key in shared if is_source(key) and one.paths[key] != other.paths[key]}
        only_source = all(is_source(key) for key in shared if key.startswith(("read:", "list:")))
        if only_source and one.paths and one.paths == other.paths and one.digest != other.digest:
            resized.add(UNNAMED)
        changed |= resized
    return sorted(changed)


def _expire_answers(baseline: Run) -> None:
    for old in baseline.results:
        old.request = old.request and EXPIRED


def _checks(setup: Setup, result: CaseResult) -> Iterator[CheckSpec]:
    yield from (*setup.grading.checks, *result.case.checks)
    for turn in result.case.dialogue:
        yield from turn.checks


def _has_python_check(setup: Setup, result: CaseResult) -> bool:
    return any(check.name == "python" for check in _checks(setup, result))


def _path(key: str) -> str:
    return key.partition(":")[2]


def _shown(key: str) -> str:
    if key == "list:.":
        return "the project's list of files"
    return "the project's code" if key.startswith("code:") else _path(key)


def _size(state: str) -> int | None:
    """Stored beside each path, to name the file that changed. A digest of one file could give its content away."""
    return None if state in (ABSENT, UNKNOWN) else int(state.partition(":")[0])
