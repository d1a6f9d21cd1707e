"""`--baseline git:REF`: evaluates the commit that this branch started from, and keeps its answers for next time."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from time import time
from typing import Any

from ciel_eval.config import Settings, load_settings
from ciel_eval.config.loading import DEFAULT_FILES
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CielEvalError, RunAborted, UnfitBaseline, UsageError
from ciel_eval.core.metrics import format_value, total
from ciel_eval.core.run import Origin, Run, Spend
from ciel_eval.core.text import count, named
from ciel_eval.pipeline.checkout import Checkout, checked_out, merge_base
from ciel_eval.pipeline.digests import slow_digest
from ciel_eval.pipeline.evaluate import evaluate, withholding_quotes
from ciel_eval.pipeline.footprints import Footprints
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.load import Suite, load_own_cases, load_suite, main_role
from ciel_eval.pipeline.naming import cache_folder
from ciel_eval.pipeline.prepare import runtime_for
from ciel_eval.pipeline.reuse import MAX_REUSE_AGE_S
from ciel_eval.store.reading import read_results
from ciel_eval.store.writing import write_results
from ciel_eval.usercode import child_env
from ciel_eval.usercode.observing import is_source

# Prints the folders that Python imports from, those of setuptools' editable installs included.
_IMPORT_FOLDERS = """
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(path) for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print("\\n".join(sys.path + mapped))
"""
# What a shell, a terminal or a CI system sets anew for each session or job.
_BOOKKEEPING = re.compile(
    r"_|(?:OLD)?PWD|SHLVL|COLUMNS|LINES|HOSTNAME|WINDOWID|STY|TMUX.*|TRACEPARENT|INVOCATION_ID|JOURNAL_STREAM"
    r"|EXECUTOR_NUMBER|(?:SSH|TERM|ITERM|KITTY|VSCODE|XDG_SESSION|DBUS|GPG)_.*"
    r"|(?:CI|GITLAB|GITHUB|RUNNER|ACTIONS|INPUT|GIT|BUILD|JOB|JENKINS|HUDSON|RUN|CHANGE|CIRCLE|BUILDKITE|BITBUCKET)_.*"
)

Say = Callable[[str], None]


def with_git_baseline(job: Job, ref: str, say: Say) -> Job:
    """The job with its baseline, and with what is left of its budget. A dry run gets one only if it is kept.

    `say` shows a line on what the baseline cost. The process's current folder changes while this runs.
    """
    if job.mode != "eval" or job.settings.shard:
        raise UnfitBaseline("--baseline git:REF cannot serve shards or the red team; give them a results file")
    commit = merge_base(ref)
    source = f"git:{ref} ({commit[:7]})"
    with withholding_quotes(job.settings):
        today = load_suite(replace(job, runtime=runtime_for(job.settings, job.runtime)))
        with checked_out(commit) as checkout, _blaming(source):
            base = _job_at(checkout, job, today)
            cache = checkout.working_tree / cache_folder(job.runtime.env)
            run, spend = _results(base, today, checkout, cache, job.runtime.env, source, say)
            warnings = list(_shared_with_today(run, base, today, checkout)) if run else []
    settings = _less(job.settings, spend)
    settings = replace(settings, warnings=(*settings.warnings, *warnings))
    return replace(job, settings=settings, baseline=Baseline(run, source) if run else None)


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise type(error)(f"{source} cannot be the baseline: {error}") from None


def _job_at(checkout: Checkout, job: Job, today: Suite) -> Job:
    """That commit's config, prompts and code, under today's flags."""
    given = job.settings
    flags = {key: _moved(value, checkout) for key, value in given.flags.items()}
    config = given.config and Path(checkout.moved(str(given.config)))
    for file in [config] if config else DEFAULT_FILES:
        if file.is_file() and file.resolve().is_relative_to(checkout.root):  # its absolute paths mean today's files
            file.write_bytes(os.fsencode(checkout.moved(os.fsdecode(file.read_bytes()))))
    settings = replace(
        load_settings(flags, config),
        **{name: getattr(given, name) for name in ("redact", "repeats", "max_calls", "max_cost", "dry_run")},
        out=None,
        resume=False,
        shard=None,
        only=(),
        skip=(),
        last_failed=False,
    )
    env = {name: value if name == "HOME" else checkout.moved(value) for name, value in job.runtime.env.items()}
    base = Job(settings, replace(job.runtime, env=env), origin=Origin(checkout.commit), allow_unchecked=True)
    traits = main_role(base).traits
    _require_own_code(traits.endpoint, traits.command, today, checkout, is_local=bool(traits.function))
    if folders := _editable_folders(settings, env, checkout, is_command=bool(traits.command)):
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *folders]))
    return replace(
        base,
        runtime=runtime_for(settings, base.runtime),
        cases=_cases(base, today, recorded=traits.kind == "recorded"),
        progress=lambda doing, done, total: job.progress(f"Baseline: {doing}", done, total),
    )


def _moved(value: Any, checkout: Checkout) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(item, checkout) for item in value]
    return checkout.moved(value) if isinstance(value, str) else value


def _require_own_code(
    endpoint: str | None, command: Sequence[str], today: Suite, checkout: Checkout, *, is_local: bool
) -> None:
    """If today's code answered on both sides, nothing could ever look broken."""
    if today.setup.kind == "target" and not (is_local or command) and endpoint == today.setup.endpoint:
        raise UnfitBaseline("the same service would answer for both commits; use a results file of that commit's")
    if any(checkout.moved(word) != word for word in command):
        raise UnfitBaseline("its target names the working tree by an absolute path; make the path relative")


def _editable_folders(settings: Settings, env: Mapping[str, str], checkout: Checkout, *, is_command: bool) -> list[str]:
    """After `pip install -e`, Python imports the project from the working tree, unless the copy comes first."""
    on_path = shutil.which("python3", path=env.get("PATH")) if is_command else None
    arguments = [on_path or settings.python or sys.executable, "-B", "-c", _IMPORT_FOLDERS]
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.check_output(arguments, env=child_env(env), stderr=subprocess.DEVNULL, text=True)
        copies = {Path(checkout.moved(line)): line for line in printed.splitlines()}
        # An interpreter that lives in the working tree is linked into the copy, and is no part of the project.
        return [str(copy) for copy, line in copies.items() if copy != Path(line) and copy.resolve() == copy]
    return []


def _cases(base: Job, today: Suite, *, recorded: bool) -> list[Case]:
    """The cases for the baseline commit: its own, plus those that were added or ask something else today.

    Keeping its own lets the gate see a dropped case, a new reference or a lost `critical`, as with any baseline.
    """
    theirs = {case.id: case for case in load_own_cases(base, recorded=recorded)[0]}
    for new in () if recorded else (result.case for result in today.results):
        old = theirs.get(new.id)
        if not (old and (old.inputs_digest(), old.variables) == (new.inputs_digest(), new.variables)):
            # Today's checks may name files that the commit lacks. They grade its answer later, if it is kept.
            checks = old.checks if old else new.checks if base.settings.redact else ()
            marks = old or new
            theirs[new.id] = replace(new, checks=checks, critical=marks.critical, known_failure=marks.known_failure)
    return list(theirs.values())


def _results(
    base: Job, today: Suite, checkout: Checkout, cache: Path, env: Mapping[str, str], source: str, say: Say
) -> tuple[Run | None, Spend]:
    """Asks only for the cases that are not kept, so a stopped run or one more case pays for nothing twice."""
    suite, settings = load_suite(base), base.settings
    picked = {case.id for case in today.selection.pick([result.case for result in suite.results])}
    picked |= {result.case.id for result in today.results}
    wanted = [result for result in suite.results if result.case.id in picked]
    if not wanted:
        raise UnfitBaseline("it has none of these cases")
    # A target may read any variable, and which ones it reads is not observed.
    variables = {name: value for name, value in env.items() if not _BOOKKEEPING.fullmatch(name)}
    environment = slow_digest(variables) if suite.setup.kind == "target" else None
    name = digest(suite.setup.answering, suite.setup.grading, settings.repeats, settings.redact, environment)
    file = cache / f"{checkout.commit}-{name}.json"
    run = _read_kept(file, base, suite)
    have = {result.case.id: result for result in run.results} if run else {}
    missing = tuple(result.case.id for result in wanted if result.case.id not in have)
    spend = Spend()
    if missing:
        asking = replace(base, settings=replace(settings, only=missing))
        if settings.dry_run:
            say(_estimate(asking, source))
            return None, spend
        fresh = evaluate(asking)
        _refuse_todays_code(fresh, base, checkout)
        spend, have = fresh.spend, have | {result.case.id: result for result in fresh.results}
        footprints = (*(run.setup.footprints if run else ()), *fresh.setup.footprints)
        setup = replace(fresh.setup, footprints=tuple({repr(item): item for item in footprints}.values()))
        run = replace(fresh, setup=setup, verdict=None, aborted=None, total_cases=None, only=(), anchor=None)
        _keep(replace(run, results=list(have.values())), file, say)
        if fresh.aborted:
            raise RunAborted(f"{source}: {fresh.aborted}; its answers so far are kept")
        cost = format_value("cost", total(_costs(spend)))
        say(f"Baseline {source}: {count(_calls(spend), 'call')}, cost {cost}.")
    assert run
    results = [have[result.case.id] for result in wanted]
    _refuse_errors(results, base, source)
    return replace(run, results=results, policy=suite.policy), spend  # the kept one has an earlier command's flags


def _read_kept(file: Path, base: Job, suite: Suite) -> Run | None:
    """Only the results that asking again would not change: the same case, request, checks and files, and no error."""
    try:
        run = read_results(file)
    except CielEvalError:
        return None
    Footprints(base, suite).expire(run)
    current, oldest = set(map(_identity, suite.results)), time() - MAX_REUSE_AGE_S
    run.results = [
        result
        for result in run.results
        if _identity(result) in current and all(a.error is None and a.asked_at >= oldest for a in result.answers)
    ]
    return run if run.results else None


def _identity(result: CaseResult) -> tuple[str, ...]:
    return result.case.id, result.fingerprint, result.request, result.grading


def _keep(run: Run, file: Path, say: Say) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_results(run, file)
        for old in file.parent.glob("*.json"):
            if old.stat().st_mtime < time() - MAX_REUSE_AGE_S:
                old.unlink(missing_ok=True)
    except (OSError, CielEvalError) as error:
        say(f"The baseline was not kept, so it will be paid for again: {error}")


def _refuse_errors(results: Sequence[CaseResult], base: Job, source: str) -> None:
    """A baseline full of errors could show no break. New cases may error: the commit was not written for them."""
    own = {case.id for case in load_own_cases(replace(base, cases=None))[0]}
    known = [result for result in results if result.case.id in own] or results
    errors = [result.answer.error for result in known if result.answer.error]
    if len(errors) > base.settings.max_errors * len(known):
        raise RunAborted(f"{source} cannot be the baseline: {count(len(errors), 'case')} errored ({errors[0]})")


def _files_used(run: Run, base: Job) -> Iterator[tuple[str, Path, bool]]:
    """Each observation's key, its absolute path, and whether it was there."""
    for footprint in run.setup.footprints:
        for key, size in footprint.paths.items():
            yield key, Path(os.path.normpath(base.runtime.folder.absolute() / key.partition(":")[2])), size is not None


def _refuse_todays_code(run: Run, base: Job, checkout: Checkout) -> None:
    for key, path, _ in _files_used(run, base):
        if key.startswith("read:") and path.is_relative_to(checkout.working_tree) and path.is_file():
            name = path.relative_to(checkout.working_tree)
            if not path.is_relative_to(checkout.root) and checkout.differs(name):
                how = "imported" if is_source(key) else "read"
                raise UnfitBaseline(f"its code {how} today's {name} from the working tree; use a relative path")


def _shared_with_today(run: Run, base: Job, today: Suite, checkout: Checkout) -> Iterator[str]:
    prompts = [Path(os.path.abspath(path)) for path in (base.settings.prompt, base.settings.system) if path]  # noqa: PTH100
    if ignored := [name for name in checkout.borrowed if any(p.is_relative_to(checkout.root / name) for p in prompts)]:
        yield f"Both commits used today's {named(ignored)}, which git ignores, so a change there was not tested."
    if today.setup.kind != "target":
        return
    if manifests := checkout.changed_manifests():
        yield f"The baseline ran with the packages installed today, so the change to {named(manifests)} was not tested."
    read = [path for key, path, exists in _files_used(run, base) if exists and key.startswith(("read:", "list:"))]
    shared = [name for name in checkout.borrowed if any(path.is_relative_to(checkout.root / name) for path in read)]
    if data := [name for name in shared if not Path(name).name.startswith(".env")]:
        yield f"Both commits read today's {named(data)}, which git ignores, so a change there was not tested."
    sought = [path for key, path, exists in _files_used(run, base) if not exists and not key.startswith("import:")]
    if lacked := [name for name in checkout.left if any(path.is_relative_to(checkout.root / name) for path in sought)]:
        yield f"The baseline ran without {named(lacked)}, which git ignores and which holds code."


def _calls(spend: Spend) -> int:
    return spend.calls + spend.judge_calls + spend.user_calls


def _costs(spend: Spend) -> list[float | None]:
    return [spend.cost, spend.judge_cost, spend.user_cost]


def _less(settings: Settings, spend: Spend) -> Settings:
    calls, cost = settings.max_calls, settings.max_cost
    return replace(
        settings,
        max_calls=calls and max(0, calls - _calls(spend)),
        max_cost=cost and max(0.0, cost - sum(filter(None, _costs(spend)))),
    )


def _estimate(job: Job, source: str) -> str:
    from ciel_eval.pipeline.estimate import estimate

    found = estimate(job)
    calls, cost = count(found.calls + found.judge_calls, "call"), format_value("cost", found.cost)
    return f"Baseline {source} comes first: {calls}, estimated cost {cost}. The figures below leave it out."
