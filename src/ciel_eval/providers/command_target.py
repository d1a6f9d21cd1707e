"""A program in any language answers: the prompt on its stdin, the answer on its stdout."""

import json
import os
import shlex
import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from tempfile import TemporaryDirectory

from ciel_eval.core.errors import CallFailed, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.files import MEGABYTE
from ciel_eval.providers.target_exchange import (
    fields_in,
    last_said,
    offered_by,
    prompt_of,
    quote,
    reply_from,
    required_target,
)
from ciel_eval.usercode.process import Child, timed_out
from ciel_eval.usercode.shapes import plain

_LARGEST_ANSWER = 16 * MEGABYTE
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", "<", ">", ">>", "2>&1"}
_DYING_SECONDS = 2


class CommandTarget:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        words = _words(spec)
        return Traits("target", shlex.join(words), request_file=True, command=tuple(words))

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "CommandTarget":
        program, *arguments = _words(spec)
        return cls([_locate(program, runtime), *arguments], spec, runtime)

    def __init__(self, arguments: list[str], spec: ProviderSpec, runtime: Runtime) -> None:
        self._arguments, self._spec, self._runtime = arguments, spec, runtime
        self._name = Path(arguments[0]).name
        self._running: set[Child] = set()
        self._closed = False

    def answer(self, request: Request) -> Reply:
        details = {"query": last_said(request), **offered_by(request, self._spec.tenant_id)}
        # A file, because a variable holds at most 128 KB.
        with TemporaryDirectory(prefix="ciel-eval-") as folder:
            file = Path(folder, "request.json")
            file.write_text(json.dumps(details, default=plain), "utf-8")
            started = time.perf_counter()
            output = self._run(prompt_of(request, gets_messages=False), {"CIEL_EVAL_REQUEST": str(file)})
            latency_ms = (time.perf_counter() - started) * 1000
        text = output.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n")
        if not (self._spec.answer_path or self._spec.context_path):
            return Reply(text, latency_ms=latency_ms)
        try:
            return reply_from({**fields_in(text, self._spec), "latency_ms": latency_ms}, request)
        except ValueError as error:
            raise CallFailed(f"the reply of {self._name}{quote(text, self._runtime.secrets)} {error}", "case") from None

    def close(self) -> None:
        self._closed = True
        for child in self._running.copy():
            child.kill()

    def _run(self, prompt: str, variables: Mapping[str, str]) -> bytes:
        try:
            child = Child(self._arguments, self._runtime, variables)
        except OSError as error:
            raise RunAborted(f"cannot run {self._name}: {error.strerror}; check its #! line") from None
        self._running.add(child)
        try:
            self._refuse_if_closed()
            output = self._exchange(child, prompt)
        finally:
            child.kill()
            child.wait(_DYING_SECONDS)
            self._running.discard(child)
        if not child.succeeded:
            self._refuse_if_closed()
            raise CallFailed(f"{self._name} {child.describe_exit()}", "case")
        return output

    def _exchange(self, child: Child, prompt: str) -> bytes:
        deadline = time.monotonic() + self._runtime.timeout
        outputs: Queue[bytes] = Queue()
        threading.Thread(target=_feed, args=(child, prompt), daemon=True).start()
        threading.Thread(target=_collect, args=(child, outputs), daemon=True).start()
        with suppress(Empty):
            output = outputs.get(timeout=self._runtime.timeout)
            if len(output) > _LARGEST_ANSWER:
                raise CallFailed(f"{self._name} printed more than {_LARGEST_ANSWER // MEGABYTE} MB", "case")
            if child.wait(deadline - time.monotonic()):
                return output
        raise CallFailed(timed_out(self._runtime.timeout), "case")

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise RunAborted(f"the run stopped before {self._name} answered")


def _feed(child: Child, prompt: str) -> None:
    with suppress(OSError):  # a program need not read its input
        child.stdin.write(prompt.encode(errors="replace"))
    child.close_stdin()


def _collect(child: Child, outputs: Queue[bytes]) -> None:
    with child.stdout as stream:
        outputs.put(stream.read(_LARGEST_ANSWER + 1))


def _words(spec: ProviderSpec) -> list[str]:
    target = required_target(spec, '"node bot.js"')
    try:
        words = shlex.split(target)
    except ValueError as error:
        raise UsageError(f"--target: {str(error).lower()}; quote the command as you would in a shell") from None
    # Quoted, an operator is an ordinary argument.
    operator = next((word for word in words if word in _SHELL_OPERATORS and f" {word} " in f" {target} "), None)
    if operator:
        raise UsageError(f"--target runs without a shell, so '{operator}' has no effect; use a script, or sh -c '...'")
    return words


def _locate(program: str, runtime: Runtime) -> str:
    is_path = "/" in program or os.sep in program
    found = shutil.which(runtime.folder / program if is_path else program, path=runtime.env.get("PATH", os.defpath))
    if found:
        return str(Path(found).absolute())
    if (runtime.folder / program).is_file():
        raise UsageError(f"--target: cannot run {program}; put its interpreter first, or ./ with chmod +x")
    raise UsageError(f"--target: the program '{program}' was not found; install it, or check the path")
