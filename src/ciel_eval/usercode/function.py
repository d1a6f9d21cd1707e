"""The user's function, called through a worker process that is replaced when it crashes or hangs."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import Empty, Queue
from typing import Any

from ciel_eval.core.digest import digest
from ciel_eval.core.errors import CallFailed, RunAborted, UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.usercode.process import Child, child_env, timed_out
from ciel_eval.usercode.shapes import plain
from ciel_eval.usercode.source import split_node_target, split_target

_MARK = "ciel-eval:"  # starts each line of the worker's own; a launcher or a native library may print others
_LEAST_IMPORT_SECONDS = 300  # loading a model or an index takes longer than any one call
_PING_SECONDS = 1
_EXIT_SECONDS = 2
_DESCRIBE_SECONDS = 60
_LARGEST_REPLY = 64 * MEGABYTE
_CONTROL = 0  # the id of the messages that belong to no call: the import's outcome, and a ping
_encode = json.JSONEncoder(default=plain).encode
# Code that works when called once can fail when calls share what its module made. Python's own words name no cure.
_SHARING_CURES = {
    r"different (event )?loop|Event loop is closed": "make the function async, without run_sync or asyncio.run",
    r"in that same thread|only works in main thread": "the function needs one thread: use --concurrency 1",
}

Message = dict[str, Any]


def interpreter_digest(python: str | None, runtime: Runtime) -> str:
    """Of an interpreter and its installed packages; empty when it does not say. None is our own."""
    arguments = [python or sys.executable, "-B", str(Path(__file__).with_name("observing.py"))]
    with suppress(OSError, subprocess.SubprocessError, IndexError):
        done = subprocess.run(
            arguments,
            cwd=runtime.folder,
            env=child_env(runtime.env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_DESCRIBE_SECONDS,
            check=True,
        )
        return digest(done.stdout.splitlines()[-1].hex())  # a launcher may print first
    return ""


class _WorkerLost(Exception):
    """The worker died or froze. With other calls under way, it may not have been this one's doing."""

    def __init__(self, message: str, *, alone: bool) -> None:
        super().__init__(message)
        self.alone = alone


def _line(message: Message) -> bytes:
    return _encode(message).encode() + b"\n"


def _with_cure(error: str) -> str:
    """The cure comes first, because reports shorten a long error."""
    return next((f"{cure} ({error})" for sign, cure in _SHARING_CURES.items() if re.search(sign, error)), error)


class _Worker:
    """Our end of one process that runs worker.py or worker.mjs."""

    def __init__(self, target: str, runtime: Runtime, observed: dict[str, str], child: Child, language: str) -> None:
        self._target, self._runtime, self._observed = target, runtime, observed
        self._child, self._language = child, language
        self._ids = count(1)
        # Not SimpleQueue: in Python 3.11 its get() can wait for ever once the timeout has passed.
        self._control_inbox: Queue[Message] = Queue()
        self._inboxes: dict[int, Queue[Message]] = {}
        self._unanswered = {_CONTROL}
        self._changed = threading.Condition()
        self._outbox: Queue[bytes | None] = Queue()
        self._cause: str | None = None
        self.usable = True
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def await_import(self) -> Message:
        """The function's signature."""
        seconds = max(self._runtime.timeout, _LEAST_IMPORT_SECONDS)
        message: Message = {"error": f"it was still loading after {seconds:g} s"}
        for _ in range(round(seconds * 10)):
            if self._runtime.stop.is_set():
                raise RunAborted(f"stopped while importing {self._target}")
            with suppress(Empty):
                message = self._control_inbox.get(timeout=0.1)
                break
        if "value" in message:
            return dict(message["value"])
        cure = "; install it, or name the interpreter that has it with --python" if message.get("missing") else ""
        why = one_line(self._runtime.secrets.mask(message.get("error") or message["lost"]))
        raise UsageError(f"cannot import {self._target}: {why}{cure}")

    def send(self, call: Message) -> int:
        """The number to `receive` the reply by."""
        number = next(self._ids)
        line = _line({"id": number, **call})
        with self._changed:
            if not self.usable:
                raise _WorkerLost("the worker had stopped", alone=False)
            self._inboxes[number] = Queue()
            self._unanswered.add(number)
            self._outbox.put(line)
        return number

    def receive(self, number: int) -> Message:
        """The worker's reply, with a `value` or an `error`."""
        try:
            reply = self._inboxes[number].get(timeout=self._runtime.timeout)
        except Empty:
            reply = self._give_up(number)
        finally:
            with self._changed:
                del self._inboxes[number]
                self._unanswered.discard(number)
                if not self._inboxes:
                    self._changed.notify_all()
                    if not self.usable:
                        self._child.kill()
        if "lost" in reply:
            raise _WorkerLost(reply["lost"], alone=reply["alone"])
        return reply

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._inboxes)

    def close(self) -> None:
        self.usable = False
        self._outbox.put(None)
        if self._unanswered or not self._child.wait(_EXIT_SECONDS):
            self._child.kill()
            self._child.wait(_EXIT_SECONDS)

    def _give_up(self, number: int) -> Message:
        """A thread cannot be stopped, so this worker takes no more calls, and is killed after its last one."""
        self.usable = False
        late = timed_out(self._runtime.timeout)
        self._outbox.put(_line({"id": _CONTROL}))
        with suppress(Empty):
            if "lost" not in self._control_inbox.get(timeout=_PING_SECONDS):
                return {"error": late}
        # One call holds the interpreter or the event loop, and every other waits for it.
        self._cause = late
        self._child.kill()
        return self._inboxes[number].get()

    def _write(self) -> None:
        # In a thread of its own, because a frozen worker lets the pipe fill up.
        with suppress(OSError):
            while (line := self._outbox.get()) is not None:
                self._child.stdin.write(line)
                self._child.stdin.flush()
        self._child.close_stdin()

    def _read(self) -> None:
        with self._child.stdout as stream:
            while line := stream.readline(_LARGEST_REPLY):
                if line.startswith(_MARK.encode()) and not self._deliver(line):
                    self._child.kill()
                    break
        if not self._child.wait(_EXIT_SECONDS):
            self._child.kill()
        cause = self._cause or f"{self._language} {self._child.describe_exit()}"
        with self._changed:
            self.usable = False
            for inbox in (self._control_inbox, *self._inboxes.values()):
                inbox.put({"lost": cause, "alone": len(self._unanswered) <= 1})
        self._outbox.put(None)

    def _deliver(self, line: bytes) -> bool:
        try:
            message = json.loads(line[len(_MARK) :])
        except (ValueError, RecursionError):
            if len(line) == _LARGEST_REPLY:
                self._cause = f"the function returned more than {_LARGEST_REPLY // MEGABYTE} MB"
            return False
        for key, state in message.pop("observed", {}).items():
            self._observed.setdefault(key, state)
        with self._changed:
            self._unanswered.discard(message["id"])
            if inbox := self._control_inbox if message["id"] == _CONTROL else self._inboxes.get(message["id"]):
                inbox.put(message)
        return True


class UserFunction:
    """Imported once and called from many threads. A target's result is read as a reply; any other is plain data."""

    _LANGUAGE = "Python"
    _split = staticmethod(split_target)

    def __init__(self, target: str, runtime: Runtime, *, is_target: bool = False, is_judge: bool = False) -> None:
        module, _ = self._split(target)
        is_file = module.endswith(".py") or self._LANGUAGE != "Python"
        if is_file and not (file := runtime.folder / module).is_file():
            raise UsageError(f"cannot import {target}: {file} does not exist; check the path")
        self._target, self._runtime, self._is_target = target, runtime, is_target
        self._observed = runtime.observed.setdefault("judge" if is_judge else "target" if is_target else "checks", {})
        self._closed = False
        self._turn = threading.Lock()
        self._start()

    def require_fit(self, offered: Collection[str], arguments: Collection[str]) -> None:
        """For calls with one value, the names on offer, and `arguments`, each of which it must take."""
        for name in arguments:
            if name not in self.parameters and not self._signature["takes_any_name"]:
                raise UsageError(f"{self._target} has no parameter '{name}': {did_you_mean(name, self.parameters)}")
        unfilled = [name for name in self._signature["required"] if name not in offered and name not in arguments]
        if len(unfilled) > 1:  # the first takes the value
            cure = f"give it a default or a value in 'arguments', or else {did_you_mean(unfilled[1], offered)}"
            raise UsageError(f"{self._target} needs '{unfilled[1]}': {cure}")

    def call(self, *values: Any, **offered: Any) -> Any:
        """Of `offered`, the function gets what it has parameters for."""
        call = {"values": values, "offered": offered}
        try:
            reply = self._ask(call)
        except _WorkerLost as lost:
            reply = {"error": str(lost)}
        except UsageError as error:
            raise RunAborted(f"after a crash or a timeout, {error}") from None
        if "error" not in reply:
            return reply["value"]
        self._refuse_if_closed()
        raise CallFailed(_with_cure(one_line(self._runtime.secrets.mask(reply["error"]))), "case")

    def close(self) -> None:
        self._closed = True
        self._worker.close()

    def _ask(self, call: Message) -> Message:
        try:
            with self._turn:
                worker = self._usable_worker()
                number = worker.send(call)
            return worker.receive(number)
        except _WorkerLost as lost:
            if lost.alone:
                raise
        # Any of the calls under way may have brought the worker down. Made one at a time, only that one fails.
        with self._turn:
            self._worker.wait_until_idle()
            worker = self._usable_worker()
            return worker.receive(worker.send(call))

    def _usable_worker(self) -> _Worker:
        """Never two at once: the module may lock an index, bind a port or fill the memory."""
        self._refuse_if_closed()
        if not self._worker.usable:
            self._worker.wait_until_idle()
            self._worker.close()
            self._start()
        return self._worker

    def _launch(self) -> Child:
        python = self._runtime.python or sys.executable
        script, role = str(Path(__file__).with_name("worker.py")), "target" if self._is_target else "check"
        # -B: cached bytecode would litter the checkout, and can hide an edit made within the same second.
        arguments = [python, "-B", script, _MARK, role, *self._split(self._target)]
        try:
            return Child(arguments, self._runtime, {"PYTHONIOENCODING": "utf-8:replace", "PYTHONUNBUFFERED": "1"})
        except OSError as error:
            raise UsageError(f"--python: cannot run '{python}': {error.strerror}; name a Python interpreter") from None

    def _start(self) -> None:
        self._worker = _Worker(self._target, self._runtime, self._observed, self._launch(), self._LANGUAGE)
        try:
            self._refuse_if_closed()
            self._signature = self._worker.await_import()
            self.parameters = frozenset(self._signature["names"])
        except BaseException:
            self._worker.close()
            raise

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise RunAborted(f"the run stopped before {self._target} answered")


class NodeFunction(UserFunction):
    """A JavaScript or TypeScript target. A call gives what it returned as `result`, and its `latency_ms`."""

    _LANGUAGE = "Node"
    _split = staticmethod(split_node_target)

    def _launch(self) -> Child:
        node = shutil.which("node", path=self._runtime.env.get("PATH", os.defpath))
        if node is None:
            cure = "install Node.js; the container action has none, so use the host action there"
            raise UsageError(f"cannot import {self._target}: node is not on the PATH; {cure}")
        script = str(Path(__file__).with_name("worker.mjs"))
        try:
            return Child([node, script, _MARK, *self._split(self._target)], self._runtime, {})
        except OSError as error:
            raise UsageError(f"cannot run '{node}': {error.strerror}") from None
