"""Opens and removes a run's journal. A stopped run's answers are resumed only if nothing has changed since."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ciel_eval.config import Settings
from ciel_eval.core.answer import Answer
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public
from ciel_eval.pipeline.footprints import Footprints
from ciel_eval.runner.journal import Journal, JournalError, StoppedRun, journal_path, locked, read_journal

_CHANGES = {
    "commit": "the commit",
    "suite": "the cases, prompt, model, target, watched files or checks",
    "runtimes": "the interpreter or its packages",
}


@contextmanager
def open_journal(
    settings: Settings, run: Run, suite_digest: str, footprints: Footprints
) -> Iterator[tuple[Journal | None, dict[str, Answer]]]:
    """Yields the journal, and the answers to resume with, by their keys."""
    path = _journal_of(settings)
    if path is None:
        if settings.resume:
            raise JournalError("--resume reads the journal beside --out; name that file with --out")
        yield None, {}
        return
    version = {"commit": run.origin.commit, "suite": suite_digest, "runtimes": footprints.runtimes()}
    with locked(path):
        resuming = settings.resume and path.exists()
        stopped = read_journal(path) if resuming else StoppedRun(version)
        changes = [what for name, what in _CHANGES.items() if stopped.version.get(name) != version[name]]
        changes += [name for states in stopped.observed.values() for name in footprints.changed_since(states)]
        if changes:
            raise JournalError(f"{path}: {changes[0]} changed since that run stopped; run without --resume")
        if settings.resume and not resuming:
            run.warnings.append(Public(f"There was no {path} to resume from, so every case was asked."))
        for role, states in stopped.observed.items():
            footprints.observed.setdefault(role, {}).update(states)
        yield Journal(path, version, footprints.observed, append=resuming), stopped.answers


def drop_journal(run: Run, settings: Settings) -> None:
    """Once the results are written. It stays for --resume to retry errors, but not under --redact: it is plain text."""
    has_errors = any(answer.error for result in run.results for answer in result.answers)
    path = _journal_of(settings)
    if path and path.exists() and not run.aborted and (run.redacted or not has_errors):
        with suppress(JournalError), locked(path):  # if it is locked, it is the next run's by now
            path.unlink(missing_ok=True)


def _journal_of(settings: Settings) -> Path | None:
    out = settings.out
    return journal_path(out) if out and (out.is_file() or not out.exists()) else None
