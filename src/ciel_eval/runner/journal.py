"""Keeps each answer on disk as it arrives, so that a stopped run can go on without paying again.

The first line says which version of the suite the answers belong to. Each other line is an answer under its key.
"""

import json
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Any

from ciel_eval.core.answer import Answer
from ciel_eval.core.errors import RunAborted, UsageError
from ciel_eval.core.provider import Reply
from ciel_eval.files import exclusive
from ciel_eval.store.codec import dump_answer, encode


class JournalError(UsageError):
    may_quote = False


def journal_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.journal")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock the journal for this run. Raise JournalError if another run holds it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(path, wait=False))
        except BlockingIOError:
            raise JournalError(
                f"{path}: another run is writing to the same --out; wait for it, or name another"
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from None
        yield


@dataclass
class StoppedRun:
    version: Mapping[str, Any] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)  # the newest under each key


def read_journal(path: Path) -> StoppedRun:
    from ciel_eval.store.reading import load_answer

    stopped = StoppedRun()
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):  # a line torn by a kill is simply asked again
                match json.loads(line):
                    case {"journal": 2} as version:
                        stopped.version = version
                    case [str(key), entry]:
                        stopped.answers[key] = load_answer(entry)
                    case [str(key), entry, int(steps), int(calls)] if key in stopped.answers:
                        before, answer = stopped.answers[key].reply, load_answer(entry)
                        if (len(before.steps), len(before.tool_calls)) == (steps, calls):
                            answer.reply.steps = before.steps + answer.reply.steps
                            answer.reply.tool_calls = before.tool_calls + answer.reply.tool_calls
                            stopped.answers[key] = answer
    return stopped


class Journal:
    """Appends answers from many threads. Each is one write under no lock, so they do not queue behind the disk."""

    def __init__(self, path: Path, version: Mapping[str, Any], *, append: bool, redact: bool = False) -> None:
        self._path, self._redact = path, redact
        self._unfinished: dict[str, Reply] = {}  # by key, a conversation as far as it is on disk
        self._version, self._descriptor, self._opening = version, -1, Lock()
        try:
            # A stopped run's answers stay until this run has one of its own, which it may never have.
            if append or not path.exists():
                self._open(append=append)
        except OSError as error:
            raise _unwritable(path, error) from None

    def add(self, key: str, answer: Answer) -> None:
        try:
            with self._opening:
                if self._descriptor < 0 and (answer.has_reply or answer.reply.steps):
                    self._open(append=False)
            if self._descriptor >= 0:
                self._write(encode(self._line(key, answer)))
        except OSError as error:
            raise RunAborted(f"{self._path}: cannot write the journal: {error.strerror}") from None

    def _open(self, *, append: bool) -> None:
        if not append:  # a new file, since an earlier run's late call may still write to the old one
            self._path.unlink(missing_ok=True)
        self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # Not closed with the run: a call that was given up on may still bring its answer.
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._write("" if append else encode({"journal": 2, **self._version}))

    def _line(self, key: str, answer: Answer) -> tuple[object, ...]:
        """Make an answer's line. An unfinished dialogue's holds its new steps and calls, and counts the earlier."""
        if self._redact or answer.error_kind == "skipped":  # a target's conversation is resumed from its start
            answer = replace(answer, reply=replace(answer.reply, requests=()))
        before, reply = self._unfinished.pop(key, None), answer.reply
        if answer.error_kind != "skipped":
            return key, dump_answer(answer)
        self._unfinished[key] = reply
        # Only a target retrieves passages, and its conversation starts afresh.
        added = replace(reply, context=None, context_ids=None)
        steps, calls = (len(before.steps), len(before.tool_calls)) if before else (0, 0)
        if not (before and reply.steps[:steps] == before.steps):
            return key, dump_answer(replace(answer, reply=added))
        added.steps, added.tool_calls = reply.steps[steps:], reply.tool_calls[calls:]
        return key, dump_answer(replace(answer, reply=added)), steps, calls

    def _write(self, line: str) -> None:
        os.write(self._descriptor, f"{line}\n".encode(errors="replace"))


def _unwritable(path: Path, error: OSError) -> UsageError:
    return JournalError(f"{path}: cannot write here ({error.strerror}); choose another --out")
