"""Opens and removes a run's journal. A stopped run's answers are resumed only if nothing has changed since."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.answer import Answer
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public
from ciel_eval.files import repository_root
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load.suite import Suite
from ciel_eval.pipeline.naming import partial_results
from ciel_eval.pipeline.project_files import is_source, walk
from ciel_eval.runner.journal import Journal, JournalError, StoppedRun, journal_path, locked, read_journal

_CHANGES = {"commit": "the commit", "suite": "the cases, prompt, model, target, watched files or checks"}


@contextmanager
def open_journal(job: Job, suite: Suite, run: Run) -> Iterator[tuple[Journal | None, dict[str, Answer]]]:
    """Yield the journal, and the answers to resume with, by their keys."""
    settings = job.settings
    path = _journal_of(run, settings)
    if path is None:
        if settings.resume:
            raise JournalError("--resume reads the journal beside --out; name that file with --out")
        yield None, {}
        return
    version = {"commit": run.origin.commit, "suite": suite.digest()}
    with locked(path):
        resuming = settings.resume and path.exists()
        stopped = read_journal(path) if resuming else StoppedRun(version)
        changes = (what for name, what in _CHANGES.items() if stopped.version.get(name) != version[name])
        edited = _sources_newer_than(path, settings.folder) if resuming and suite.runs_local_code else iter(())
        if change := next(changes, None) or next(edited, None):
            raise JournalError(f"{path}: {change} changed since that run stopped; run without --resume")
        if settings.resume and not resuming:
            run.warnings.append(Public(f"There was no {path} to resume from, so every case was asked."))
        yield Journal(path, version, append=resuming, redact=settings.redact), stopped.answers


def _sources_newer_than(journal: Path, folder: Path) -> Iterator[str]:
    """Name the project's source files that were written after the journal's last answer."""
    stopped_at, root = journal.stat().st_mtime_ns, repository_root(folder.resolve()) or folder.resolve()
    for file in walk(root, lambda name: name in (".git", "node_modules")):
        if is_source(file.name) and file.is_file() and file.stat().st_mtime_ns > stopped_at:
            yield str(file.relative_to(root))


def drop_journal(run: Run, settings: Settings) -> None:
    """Delete the journal of a finished run.

    It stays for --resume to retry errors, but not under --redact, since it is plain text.
    """
    has_errors = any(answer.error for result in run.results for answer in result.answers)
    path = _journal_of(run, settings)
    if path and path.exists() and not run.aborted and (run.redacted or not has_errors):
        with suppress(JournalError), locked(path):  # if it is locked, it is the next run's by now
            path.unlink(missing_ok=True)


def _journal_of(run: Run, settings: Settings) -> Path | None:
    """Name the run's journal. A run on some of the cases has its own, so that a whole run can still be resumed."""
    out = settings.out
    if not (out and (out.is_file() or not out.exists())):
        return None
    return journal_path(partial_results(out) if run.partial else out)
