"""Step 5: the history, the alerts and the files. The command line, `assert_gate` and the Action all end here."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from ciel_eval.config import Settings
from ciel_eval.config.loading import DEFAULT_FILES
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.history import AlertRules
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.files import atomic_writer
from ciel_eval.notify.monitor import Monitor
from ciel_eval.pipeline.ask.resume import drop_journal
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.naming import partial_results
from ciel_eval.store.writing import write_results

# By setting. Each is imported only when its file is asked for.
_RENDERERS = {
    "markdown": "ciel_eval.report.markdown:render_markdown",
    "junit": "ciel_eval.report.junit:render_junit",
    "html": "ciel_eval.report.html:html_parts",
}
_OUR_START = re.compile(rb'\{\s*"format": \d+,\s*"(revision|verdict)":')


@dataclass(frozen=True)
class Finished:
    warnings: list[str]
    failure: CielEvalError | None  # a file could not be written; the others were


def preflight(job: Job, inputs: Iterable[Path] = ()) -> list[str]:
    """Raises UsageError, before anything is paid for, if `finish` would fail. Returns warnings."""
    check_outputs(job.settings, inputs)
    return open_monitor(job.settings, job.runtime).warnings


def finish(run: Run, job: Job, *, record: bool = True, trial: bool = False, embed_warnings: bool = False) -> Finished:
    """Records the run in the history, sends its alerts and writes its files.

    A shard, or a few cases picked by hand, is not recorded. A `trial`, such as a feature branch's run, is treated as a
    pull request's.
    `embed_warnings` is for a caller with no `preflight` and no terminal: the warnings go into the run's reports.
    """
    record = record and not (run.partial and _is_spot_check(job.settings))
    try:
        monitor = open_monitor(job.settings, job.runtime)
    except CielEvalError as error:
        warnings = [job.runtime.secrets.mask(f"The run was not recorded: {error}")]
    else:
        warnings = [*(monitor.warnings if embed_warnings else ()), *monitor.observe(run, record=record, trial=trial)]
    settings, spared = spare_paid_results(run, job.settings)
    warnings += spared
    if embed_warnings:
        run.warnings = list(dict.fromkeys([*run.warnings, *warnings]))
    try:
        write_outputs(run, settings)
    except CielEvalError as error:
        return Finished(warnings, error)
    drop_journal(run, job.settings)
    return Finished(warnings, None)


def spare_paid_results(run: Run, settings: Settings) -> tuple[Settings, list[str]]:
    """Moves `out` aside, with a warning, where a partial, failed or mock run would replace more paid answers."""
    out, failed = settings.out, run.aborted or (run.verdict and run.verdict.errors)
    if not (out and out.is_file() and (failed or run.partial or run.shard or run.setup.provider == "mock")):
        return settings, []
    stored = _stored_run(out)
    if stored is None or _paid_answers(stored) <= _paid_answers(run):
        return settings, []
    # Shards are written in turn to one name, and collected from there.
    if stored.shard and run.shard and not failed:
        return settings, []
    aside = partial_results(out)
    return replace(settings, out=aside), [f"{out} holds more answers and is kept; this run's results are in {aside}."]


def _paid_answers(run: Run) -> int:
    is_paid = run.setup.can.call_models or run.spend.judge_calls
    return sum(result.answer.error is None for result in run.results) if is_paid else 0


def _stored_run(path: Path) -> Run | None:
    from ciel_eval.store.reading import read_results

    try:
        return read_results(path)
    except UsageError:
        return None


def _is_foreign(path: Path) -> bool:
    """Whether the file holds something other than our results. Most of ours are known by how they start."""
    try:
        with path.open("rb") as file:
            start = file.read(200)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    if not start.strip() or _OUR_START.match(start):
        return False
    stored = _stored_run(path)
    return not (stored and (stored.results or stored.verdict))


def _is_spot_check(settings: Settings) -> bool:
    """Whether flags picked a few cases, and gave them no name or history of their own."""
    given = settings.flags.keys()
    return "last_failed" in given or (given.isdisjoint({"name", "history"}) and not given.isdisjoint({"only", "skip"}))


def check_outputs(settings: Settings, inputs: Iterable[Path] = ()) -> None:
    """Finds, before anything is paid for, an output that cannot be written or would replace what is not ours."""
    matched = (file for pattern in settings.dataset for file in (pattern, *glob.iglob(pattern, recursive=True)))  # noqa: PTH207
    read = (*inputs, *map(Path, matched), settings.prompt, settings.system, settings.config, *DEFAULT_FILES)
    taken = {path.resolve(): "an input of this run" for path in read if path}
    for flag in ("out", *_RENDERERS, "history"):
        path: Path | None = getattr(settings, flag)
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue
        if path.resolve() in taken:
            raise UsageError(
                f"--{flag}: {path} is {taken[path.resolve()]}, and would be overwritten; name another file"
            )
        if path.is_dir():
            raise UsageError(f"--{flag}: {path} is a folder; name a file")
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"--{flag}: cannot write in {folder}; name a file in a folder you can write to")
        if flag == "out" and _is_foreign(path):
            raise UsageError(f"{path} is not a results file of ours, and would be overwritten; name another with --out")
        taken[path.resolve()] = f"also --{flag}"


def open_monitor(settings: Settings, runtime: Runtime) -> Monitor:
    rules = AlertRules(
        settings.alert_preset, settings.alert_min, settings.alert_max, settings.alert_rule, settings.alert_pull_requests
    )
    return Monitor(settings.history, rules, runtime)


def write_outputs(run: Run, settings: Settings) -> None:
    """Writes the results and the reports. It tries them all before it raises the first failure."""
    failures = []
    for key in ("out", *_RENDERERS):
        try:
            if (path := getattr(settings, key)) and key == "out":
                write_results(run, path)
            elif path:
                report = resolve_name(_RENDERERS[key])(run)
                with atomic_writer(path) as file:
                    file.writelines([report] if isinstance(report, str) else report)
        except CielEvalError as error:
            failures.append(error)
    if failures:
        raise failures[0]
