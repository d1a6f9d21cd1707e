"""Points a job at the copy of another commit, and says what that copy still shares with the working tree."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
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
from ciel_eval.core.verdict import Reason
from ciel_eval.pipeline.base_commit.checkout import Checkout
from ciel_eval.pipeline.base_commit.environments import Interpreter, describe
from ciel_eval.pipeline.flow import flow_of
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import Suite, main_role
from ciel_eval.pipeline.load.digests import files_under, slow_digest
from ciel_eval.pipeline.load.roles import judge_role, judges_itself
from ciel_eval.pipeline.naming import DEFAULT_RESULTS, cache_folder
from ciel_eval.providers.service import PORT

# What a shell, a terminal or a CI system sets anew for each session or job.
_BOOKKEEPING = re.compile(
    r"_|(?:OLD)?PWD|SHLVL|COLUMNS|LINES|HOSTNAME|WINDOWID|STY|TMUX.*|TRACEPARENT|INVOCATION_ID|JOURNAL_STREAM"
    r"|EXECUTOR_NUMBER|(?:SSH|TERM|ITERM|KITTY|VSCODE|XDG_SESSION|DBUS|GPG)_.*"
    r"|(?:CI|GITLAB|GITHUB|RUNNER|ACTIONS|INPUT|GIT|BUILD|JOB|JENKINS|HUDSON|RUN|CHANGE|CIRCLE|BUILDKITE|BITBUCKET)_.*"
)
_TODAYS_SETTINGS = ("redact", "repeats", "max_calls", "max_cost", "dry_run")
_SHAPING_SETTINGS = (
    *("provider", "model", "base_url", "target", "setup", "serve"),
    *("prompt", "system", "tools", "body", "param", "skill", "workspace", "allow_tool"),
)
_SHOWN_SETTINGS = ("provider", "model", "prompt", "system")  # the others may hold credentials


class NewSuite(UnfitBaseline):
    """The base commit has no such suite."""


@dataclass(frozen=True)
class Tree:
    """The copy of a commit, ready to answer."""

    job: Job
    checkout: Checkout
    shared_manifests: list[str]  # lock files and build files that changed, and whose packages are today's
    built_elsewhere: bool = False  # its set-up wrote nothing here, so what it built may have replaced today's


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
    address = role.traits.endpoint or ""
    is_one_address = address == todays.traits.endpoint
    if role.spec.name == "http" and PORT not in address and (is_one_address or todays.spec.serve):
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
    if folders := [str(copy) for copy in copies if copy.resolve() == copy and not _is_site_folder(copy)]:
        env = {**env, "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *folders]))}
    return replace(base, runtime=replace(base.runtime, env=env))


def _is_site_folder(folder: Path) -> bool:
    """Say whether it holds an environment's packages. On PYTHONPATH, they would come before another's own."""
    return folder.name in ("site-packages", "dist-packages")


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


def shared_with_today(tree: Tree, base: Job, suite: Suite, job: Job) -> Iterator[Reason]:
    """Name what the change could have shaped and both sides got alike, so that the comparison did not test it."""
    checkout = tree.checkout
    yield from _overridden_by_flags(base, checkout)
    shared, runs_code = list(ignored_data(job, checkout)), suite.main.is_local
    if not runs_code:
        read = [Path(os.path.normpath(base.tree / file)) for file in _files_asked_from(base, suite)]
        shared = [name for name in shared if any(file.is_relative_to(checkout.root / name) for file in read)]
    lists = {"shared_files": shared}
    if runs_code:
        lists["shared_packages"] = tree.shared_manifests
        lists["missing_files"] = list(checkout.left)
        lists["absolute_paths"] = checkout.names_working_tree()
    yield from (Reason(rule, values={"files": named(names)}) for rule, names in lists.items() if names)
    if runs_code and tree.built_elsewhere:
        yield Reason("shared_setup")


def surroundings_digest(job: Job, checkout: Checkout) -> str:
    """Digest what a target may read outside its commit: the variables, `.env` files and other ignored files."""
    variables = {name: value for name, value in job.runtime.env.items() if not _BOOKKEEPING.fullmatch(name)}
    files = {*checkout.working_tree.glob(".env*"), *job.settings.folder.absolute().glob(".env*")}
    files |= {checkout.working_tree / name for name in ignored_data(job, checkout)}
    states = {}
    for file in (file for path in files for file in files_under(path)):
        with suppress(OSError):
            states[str(file)] = file.stat().st_size, file.stat().st_mtime_ns
    return slow_digest(variables, sorted(states.items()))


def _settings_at(checkout: Checkout, job: Job) -> Settings:
    given, folder = job.settings, checkout.folder
    config = given.config and Path(checkout.moved(str(given.config)))
    files = [folder / file for file in ([config] if config else DEFAULT_FILES) if (folder / file).is_file()]
    says_who_answers = not given.chosen.isdisjoint({"provider", "target"} - given.flags.keys())
    if not files and (config or says_who_answers):
        raise NewSuite(f"it has no {given.config or DEFAULT_FILES[0]}")
    for file in files:
        if file.resolve().is_relative_to(checkout.root):  # its absolute paths mean today's files
            file.write_bytes(os.fsencode(checkout.moved(os.fsdecode(file.read_bytes()))))
    settings = load_settings({key: _moved(value, checkout) for key, value in given.flags.items()}, config, tree=folder)
    settings = flow_of(job.mode).own_settings(settings, job.runtime.env)
    found = ((folder / name).exists() or glob.glob(name, root_dir=folder, recursive=True) for name in settings.dataset)  # noqa: PTH207
    if given.dataset and not any(found):
        raise NewSuite(f"it has no {named(settings.dataset or given.dataset)}")
    todays = {key: getattr(given, key) for key in _TODAYS_SETTINGS}
    python = settings.python if given.python else None  # the entry point may have put its own in the runtime
    return replace(settings, **todays, python=python, out=None, resume=False, shard=None)


def _moved(value: Any, checkout: Checkout) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(item, checkout) for item in value]
    return checkout.moved(value) if isinstance(value, str) else value


def _overridden_by_flags(base: Job, checkout: Checkout) -> Iterator[Reason]:
    """Name each flag that overrides the commit's config file, since a flag holds for both sides."""
    keys = [key for key in _SHAPING_SETTINGS if key in base.settings.flags]
    written = load_settings({}, base.settings.config, tree=checkout.folder) if keys else None
    for key in (key for key in keys if written and key in written.chosen):
        before, now = getattr(written, key), getattr(base.settings, key)
        if _differs(before, now, base.tree):
            shown = {"before": str(before), "now": str(now)} if key in _SHOWN_SETTINGS else {}
            yield Reason("shared_setting", values={"flag": f"--{OPTIONS[key].name}", **shown})


def _differs(before: object, now: object, tree: Path) -> bool:
    if isinstance(before, Path) and isinstance(now, Path):
        return (tree / before).resolve() != (tree / now).resolve()
    if isinstance(before, tuple) and isinstance(now, tuple) and len(before) == len(now):
        return any(_differs(a, b, tree) if isinstance(a, Path) else a != b for a, b in zip(before, now, strict=True))
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        return any(now.get(name) != value for name, value in before.items())
    return before != now


def ignored_data(job: Job, checkout: Checkout) -> dict[str, list[Path]]:
    """Give each ignored file or folder that the copy was given, with today's files in it, less our own outputs."""
    settings = job.settings
    outputs = (settings.out, settings.markdown, settings.junit, settings.html, settings.history, DEFAULT_RESULTS)
    ours = [path.resolve() for path in outputs if path]
    ours.append((checkout.working_tree / cache_folder(job.runtime.env)).resolve().parents[1])  # any tool's cache

    def is_ours(file: Path) -> bool:
        return any(map(file.is_relative_to, ours)) or _holds_results(file)

    found = {name: list(filterfalse(is_ours, files_under(checkout.working_tree / name))) for name in checkout.shared}
    return {name: files for name, files in found.items() if files}


def _holds_results(file: Path) -> bool:
    from ciel_eval.store.reading import read_results

    with suppress(UsageError):
        return file.suffix == ".json" and _opens_as_results(file) and bool(read_results(file).id)
    return False


def _opens_as_results(file: Path) -> bool:
    """Look only at its start, since an index may be thousands of large JSON files."""
    with suppress(OSError), file.open("rb") as opened:
        return b'"format"' in opened.read(64)
    return False


def _files_asked_from(base: Job, suite: Suite) -> list[Path]:
    """List the files that shape an answer when none of the user's code runs."""
    settings = base.settings
    files = [*filter(None, (settings.prompt, settings.system)), *settings.files]
    if not suite.setup.can.ask_again:
        files += {Path(result.case.location.file) for result in suite.results if result.case.location}
    return files
