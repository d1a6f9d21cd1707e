"""Step 5: the history, the alerts and the files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

from ciel_eval.config import Settings
from ciel_eval.config.loading import DEFAULT_FILES
from ciel_eval.config.settings import OUTPUT_FILES
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.history import AlertRules
from ciel_eval.core.run import Run
from ciel_eval.files import atomic_writer
from ciel_eval.notify.monitor import Monitor
from ciel_eval.pipeline.ask.resume import drop_journal
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.naming import partial_results
from ciel_eval.pipeline.project_files import is_results_file, matching_files
from ciel_eval.store import read_results
from ciel_eval.store.writing import write_results

# By setting. Each is imported only when its file is asked for.
_RENDERERS = {
    "markdown": "ciel_eval.report.markdown:render_markdown",
    "junit": "ciel_eval.report.junit:render_junit",
    "html": "ciel_eval.report.html:html_parts",
}


@dataclass(frozen=True)
class Delivered:
    run: Run
    failure: CielEvalError | None = None  # a file could not be written; the others were


@dataclass(frozen=True)
class Delivery:
    """What an entry point wants done with its run."""

    warn: Callable[[Iterable[str]], None] | None  # without it, the warnings go into the run's reports
    inputs: Sequence[Path] = ()  # no output may replace these, nor the files that the settings read
    record: bool = True  # in the history
    record_subsets: bool = True  # also a run on only some of the cases
    trial: bool = False  # such as a feature branch's run; it is treated as a pull request's

    def check(self, job: Job) -> None:
        """Raise UsageError, before anything is paid for, if the run could not be delivered."""
        check_outputs(job.settings, self.inputs)
        if self.warn:
            self.warn(_open_monitor(job).warnings)

    def deliver(self, job: Job, run: Run) -> Delivered:
        """Record the run in the history, send its alerts and write its files."""
        warnings = self._record_and_alert(job, run)
        settings, spared = spare_paid_results(run, job.settings)
        if self.warn:
            self.warn([*warnings, *spared])
        else:
            run.warnings = list(dict.fromkeys([*run.warnings, *warnings, *spared]))
        try:
            write_outputs(run, settings)
        except CielEvalError as error:
            return Delivered(run, error)
        drop_journal(run, job.settings)
        return Delivered(run)

    def _record_and_alert(self, job: Job, run: Run) -> list[str]:
        is_left_out = run.partial and (not self.record_subsets or _is_spot_check(job.settings))
        try:
            monitor = _open_monitor(job)
        except CielEvalError as error:
            return [job.runtime.secrets.mask(f"The run was not recorded: {error}")]
        unsaid = [] if self.warn else monitor.warnings
        return [*unsaid, *monitor.observe(run, record=self.record and not is_left_out, trial=self.trial)]


def spare_paid_results(run: Run, settings: Settings) -> tuple[Settings, list[str]]:
    """Move `out` aside, with a warning, where a partial, failed or mock run would replace more paid answers."""
    out, failed = settings.out, run.aborted or (run.verdict and run.verdict.errors)
    if not (out and out.is_file() and (failed or run.partial or run.shard or run.setup.can.is_scripted)):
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
    try:
        return read_results(path)
    except UsageError:
        return None


def _is_foreign(path: Path) -> bool:
    """Say whether the file holds something other than results, be they ours or ciel.eval's."""
    if not path.exists() or is_results_file(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        if not file.read(200).strip():
            return False
    stored = _stored_run(path)
    return not (stored and (stored.results or stored.verdict))


def _is_spot_check(settings: Settings) -> bool:
    """Say whether flags picked a few cases, and gave them no name or history of their own."""
    given = settings.flags.keys()
    return "last_failed" in given or (given.isdisjoint({"name", "history"}) and not given.isdisjoint({"only", "skip"}))


def check_outputs(settings: Settings, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before anything is paid for, an output that cannot be written or would replace what is not ours."""
    datasets = map(Path, (*settings.dataset, *matching_files(settings.dataset)))
    read = (*inputs, *datasets, settings.prompt, settings.system, settings.config, *DEFAULT_FILES)
    taken = {path.resolve(): "an input of this run" for path in read if path}
    for flag in OUTPUT_FILES:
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


def _open_monitor(job: Job) -> Monitor:
    settings = job.settings
    rules = AlertRules(
        settings.alert_preset, settings.alert_min, settings.alert_max, settings.alert_rule, settings.alert_pull_requests
    )
    return Monitor(settings.history, rules, job.runtime)


def write_outputs(run: Run, settings: Settings) -> None:
    """Write the results and the reports. All are tried before the first failure is raised."""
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
