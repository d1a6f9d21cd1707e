"""Points a job at the copy of another commit, and refuses one for which today's code would answer."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from ciel_eval.config import OPTIONS, Settings, load_settings
from ciel_eval.config.loading import DEFAULT_FILES
from ciel_eval.core.errors import UnfitBaseline, UsageError
from ciel_eval.core.run import Origin
from ciel_eval.core.text import named
from ciel_eval.pipeline.base_commit.checkout import Checkout
from ciel_eval.pipeline.base_commit.environments import SITE_FOLDERS, Interpreter, describe
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.policy import own_settings
from ciel_eval.pipeline.load.roles import judge_role, judges_itself, main_role
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.naming import DEFAULT_RESULTS, cache_folder
from ciel_eval.pipeline.project_files import files_under, is_results_file
from ciel_eval.providers.service import PORT

_FOR_A_NEW_SUITE = "commit the suite there first, or compare with a results file"
_TODAYS_SETTINGS = ("redact", "repeats", "max_calls", "max_cost", "dry_run")


class NewSuite(UnfitBaseline):
    """The base commit has no such suite."""


@dataclass(frozen=True)
class Tree:
    """The copy of a commit, ready to answer."""

    job: Job
    checkout: Checkout
    shared_manifests: list[str]  # lock files and build files that changed, and whose packages are today's
    built_elsewhere: bool = False  # its set-up wrote nothing here, so what it built may have replaced today's
    read_by_set_up: Collection[str] = ()  # of the checkout's shared files


def job_at(checkout: Checkout, job: Job) -> Job:
    """Make the job that runs the commit's config, prompts and code, under today's flags."""
    return Job(
        _settings_at(checkout, job),
        replace(job.runtime, env=checkout.environment(job.runtime.env)),
        job.mode,
        Origin(checkout.commit),
        tree=checkout.folder,
        progress=lambda doing, done, total: job.progress(f"Baseline: {doing}", done, total),
        log=job.log,
        allow_unchecked=True,
    )


def require_own_target(base: Job, checkout: Checkout, today: Suite) -> None:
    """Refuse a commit for which today's code would answer, as then nothing could ever look broken."""
    role, todays = main_role(base), today.main
    if role.traits.fixed_address and (role.traits.endpoint == todays.traits.endpoint or todays.spec.serve):
        cure = f"have each start its own, with --serve and with {PORT} in --target, or use a results file"
        raise UnfitBaseline(f"the same service would answer for both commits; {cure}")
    if role.server and todays.server and not role.is_local and role.server.label == todays.server.label:
        cure = f"have each start its own, with mcp:COMMAND or with --serve and {PORT}, or use a results file"
        raise UnfitBaseline(f"the same MCP server would answer for both commits; {cure}")
    if any(checkout.moved(word) != word for word in role.command):
        raise UnfitBaseline("its command names the working tree by an absolute path; make the path relative")


def with_todays_packages(base: Job, checkout: Checkout) -> Tree:
    """Ready the copy of a commit that has no set-up, or whose set-up a dry run leaves out."""
    if main_role(base).is_local and not base.settings.dry_run:
        checkout.copy_packages()
    return Tree(with_copy_imported(base, checkout), checkout, checkout.changed_manifests())


def with_copy_imported(base: Job, checkout: Checkout) -> Job:
    """Put the copy first on Python's path, where `pip install -e` would have the project imported from today's."""
    env, python = base.runtime.env, interpreter_of(base)
    imported = python.imports_from if python else ()
    copies = [Path(checkout.moved(name)) for name in imported if checkout.moved(name) != name]
    # On PYTHONPATH, one environment's packages would come before another's own.
    if folders := [str(copy) for copy in copies if copy.resolve() == copy and copy.name not in SITE_FOLDERS]:
        env = {**env, "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *folders]))}
    return replace(base, runtime=replace(base.runtime, env=env))


def require_own_project(tree: Tree) -> None:
    """Refuse a commit that would import the copy of today's project which `pip install .` made."""
    base, checkout = tree.job, tree.checkout
    is_left_to_set_up = base.settings.setup and base.settings.dry_run
    python = interpreter_of(base) if main_role(base).is_local and not is_left_to_set_up else None
    for project in python.copied_from if python else ():
        if checkout.moved(project) != project:
            cure = "install it with 'pip install -e', or in --setup"
            raise UnfitBaseline(f"it would import today's code, which was installed from {project}; {cure}")


def interpreter_of(base: Job) -> Interpreter | None:
    """Describe the Python that runs the job's function, or that its command most likely runs."""
    words, env = main_role(base).command, base.runtime.env
    in_command = next((word for word in words if re.fullmatch(r"(.*/)?python[\d.]*", word)), None)
    beside = next((str(Path(word).with_name("python")) for word in words if re.search(r"env/bin/[\w.-]+$", word)), None)
    on_path = shutil.which("python3", path=env.get("PATH")) if words else None
    python = in_command or beside or on_path or base.settings.python or base.runtime.python or sys.executable
    return describe(python, base.tree / base.settings.folder, env)


def graded_as_base(job: Job, base: Job) -> Settings | None:
    """Give the settings that have the base commit's judge grade today's answers, if today's model would grade them."""
    if job.keep_records or not judges_itself(job.settings, main_role(job)):
        return None
    with suppress(UsageError):  # the commit has no judge
        if judge_role(base.settings, main_role(base), job.runtime.env).traits.can.resend:
            todays = (key for key in job.settings.chosen if OPTIONS[key].group == "judge")
            return replace(base.settings, **{key: getattr(job.settings, key) for key in todays})
    return None


def _settings_at(checkout: Checkout, job: Job) -> Settings:
    given, folder = job.settings, checkout.folder
    config = given.config and Path(checkout.moved(str(given.config)))
    files = [folder / file for file in ([config] if config else DEFAULT_FILES) if (folder / file).is_file()]
    says_who_answers = not given.chosen.isdisjoint({"provider", "target"} - given.flags.keys())
    if not files and (config or says_who_answers):
        raise NewSuite(f"it has no {given.config or DEFAULT_FILES[0]}; {_FOR_A_NEW_SUITE}")
    for file in files:
        if file.resolve().is_relative_to(checkout.root):  # its absolute paths mean today's files
            file.write_bytes(os.fsencode(checkout.moved(os.fsdecode(file.read_bytes()))))
    settings = load_settings({key: _moved(value, checkout) for key, value in given.flags.items()}, config, tree=folder)
    settings = own_settings(job.mode, settings, job.runtime.env)
    found = ((folder / name).exists() or glob.glob(name, root_dir=folder, recursive=True) for name in settings.dataset)  # noqa: PTH207
    if given.dataset and not any(found):
        raise NewSuite(f"it has no {named(settings.dataset or given.dataset)}; {_FOR_A_NEW_SUITE}")
    todays = {key: getattr(given, key) for key in _TODAYS_SETTINGS}
    python = settings.python if given.python else None  # the entry point may have put its own in the runtime
    return replace(settings, **todays, python=python, out=None, resume=False, shard=None)


def _moved(value: Any, checkout: Checkout) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(item, checkout) for item in value]
    return checkout.moved(value) if isinstance(value, str) else value


def ignored_data(job: Job, checkout: Checkout) -> dict[str, list[Path]]:
    """Give each ignored file or folder that the copy was given, with today's files in it, less our own outputs."""
    ours = [path.resolve() for path in (*job.settings.outputs, DEFAULT_RESULTS)]
    ours.append((checkout.working_tree / cache_folder(job.runtime.env)).resolve().parents[1])  # any tool's cache

    def is_ours(file: Path) -> bool:
        return any(map(file.is_relative_to, ours)) or (file.suffix == ".json" and is_results_file(file))

    found = {name: list(filterfalse(is_ours, files_under(checkout.working_tree / name))) for name in checkout.shared}
    return {name: files for name, files in found.items() if files}
