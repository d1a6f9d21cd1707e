"""The user's function, called through a worker process that is replaced when it crashes, hangs or must forget."""

import re
import sys
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import CallFailed, RunAborted, UsageError, did_you_mean
from ciel_eval.core.provider import Runtime
from ciel_eval.usercode import tagging
from ciel_eval.usercode.channel import MARK, Message, Worker, WorkerLost
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.process import Child, find_program
from ciel_eval.usercode.source import split_node_target, split_target

# Python's words for code that is bound to one thread or one event loop, such as a module's SQLite connection.
_NEEDS_ONE_THREAD = re.compile(r"in that same thread|only works in main thread|(different|no current) (event )?loop")
_NEEDS_ONE_LOOP = re.compile(r"different (event )?loop|Event loop is closed")


class UserFunction:
    """Called from many threads. A target's result is read as a reply; any other is plain data."""

    _LANGUAGE = "Python"
    _split = staticmethod(split_target)

    def __init__(self, target: str, runtime: Runtime, *, is_target: bool = False) -> None:
        module, _ = self._split(target)
        is_file = module.endswith(".py") or self._LANGUAGE != "Python"
        if is_file and not (file := runtime.folder / module).is_file():
            raise UsageError(f"cannot import {target}: {file} does not exist; check the path")
        self._target, self._runtime, self._is_target = target, runtime, is_target
        self._closed = False
        self._turn = threading.Lock()
        self._one_at_a_time = runtime.concurrency == 1
        self.starts = 0  # of a worker
        self._start()

    def require_fit(self, offered: Collection[str], arguments: Collection[str]) -> None:
        """Raise UsageError unless it can be called with one value, names from `offered`, and all of `arguments`."""
        for name in arguments:
            if name not in self.parameters and not self._signature["takes_any_name"]:
                raise UsageError(f"{self._target} has no parameter '{name}': {did_you_mean(name, self.parameters)}")
        unfilled = [name for name in self._signature["required"] if name not in offered and name not in arguments]
        if len(unfilled) > 1:  # the first takes the value
            cure = f"give it a default or a value in 'arguments', or else {did_you_mean(unfilled[1], offered)}"
            raise UsageError(f"{self._target} needs '{unfilled[1]}': {cure}")

    def call(self, *values: Any, **offered: Any) -> Any:
        """Return the function's result, or raise CodeFailed. Of `offered`, it gets what it has parameters for."""
        try:
            reply = self._ask({"values": values, "offered": offered, "tag": tagging.current()})
        except WorkerLost as lost:
            self._refuse_if_closed()
            raise CodeFailed(str(lost)) from None
        except UsageError as error:
            raise RunAborted(f"in a new process, {error}") from None
        if "error" not in reply:
            return reply["value"]
        self._refuse_if_closed()
        failure = CodeFailed.described(reply, self._runtime.secrets)
        if _NEEDS_ONE_LOOP.search(failure.causes):  # the cure comes first, because reports shorten a long error
            raise CallFailed(f"make the function async, without asyncio.run ({failure})", "case")
        raise failure

    def forget(self) -> None:
        """Have a new process take the next call."""
        self._worker.usable = False

    def close(self) -> None:
        self._closed = True
        self._worker.close()

    def _ask(self, call: Message) -> Message:
        if not self._one_at_a_time and (reply := self._ask_beside_others(call)):
            return reply
        with self._turn:
            self._worker.wait_until_idle()
            worker = self._usable_worker()
            return worker.receive(worker.send({**call, "alone": self._one_at_a_time}))

    def _ask_beside_others(self, call: Message) -> Message | None:
        """Make a call concurrently. Return None if another call may have made it fail, so that it is made alone."""
        try:
            with self._turn:
                if self._one_at_a_time:
                    return None
                worker = self._usable_worker()
                number = worker.send(call)
            reply = worker.receive(number)
        except WorkerLost as lost:
            if lost.alone:
                raise
            return None
        if not any(map(_NEEDS_ONE_THREAD.search, reply.get("causes", ()))):
            return reply
        self._one_at_a_time, worker.usable = True, False
        return None

    def _usable_worker(self) -> Worker:
        """Return the worker, or end it and start another. Two never overlap: the module may hold a lock or a port."""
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
        arguments = [python, "-B", script, MARK, role, *self._split(self._target)]
        try:
            return Child(
                arguments, self._runtime, {"PYTHONIOENCODING": "utf-8:replace", "PYTHONUNBUFFERED": "1"}, shared=True
            )
        except OSError as error:
            raise UsageError(f"--python: cannot run '{python}': {error.strerror}; name a Python interpreter") from None

    def _start(self) -> None:
        self.starts += 1
        self._worker = Worker(self._target, self._runtime, self._launch(), self._LANGUAGE)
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
        node = find_program("node", self._runtime)
        if node is None:
            cure = "install Node.js; the container action has none, so use the host action there"
            raise UsageError(f"cannot import {self._target}: node is not on the PATH; {cure}")
        script = str(Path(__file__).with_name("worker.mjs"))
        try:
            return Child([node, script, MARK, *self._split(self._target)], self._runtime, {}, shared=True)
        except OSError as error:
            raise UsageError(f"cannot run '{node}': {error.strerror}") from None
