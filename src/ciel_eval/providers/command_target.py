"""A program in any language answers: the prompt on its stdin, the answer on its stdout."""

import json
import os
import shlex
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from tempfile import TemporaryDirectory

from ciel_eval.core.errors import CallFailed, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.files import MEGABYTE
from ciel_eval.providers.returned import fields_in, reply_from
from ciel_eval.providers.target_errors import Attempts
from ciel_eval.providers.target_exchange import (
    last_said,
    offered_by,
    prompt_of,
    quote,
    required_target,
    unreachable,
    untaken_settings,
)
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.process import Child, find_program, timed_out
from ciel_eval.usercode.shapes import plain

_LARGEST_ANSWER = 16 * MEGABYTE
_SHELL_OPERATORS = {"|", "||", "&&", ";", "&", "<", ">", ">>", "2>&1"}
_DYING_SECONDS = 2
_TRY_AGAIN = 75  # EX_TEMPFAIL of sysexits.h


class CommandTarget:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        words = command_words(spec)
        return Traits("target", shlex.join(words), request_file=True, command=tuple(words))

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "CommandTarget":
        program, *arguments = command_words(spec)
        return cls([locate(program, runtime), *arguments], spec, runtime)

    def __init__(self, arguments: list[str], spec: ProviderSpec, runtime: Runtime) -> None:
        self._arguments, self._spec, self._runtime = arguments, spec, runtime
        self._name = Path(arguments[0]).name
        self._running: set[Child] = set()
        self._closed = False
        self._attempts = Attempts(runtime)
        self._unread: set[str] = set()  # settings that only the request file holds, until the program has opened one

    def validate(self, requests: Iterable[Request]) -> None:
        self._unread = untaken_settings(requests, (), self._runtime)

    def answer(self, request: Request) -> Reply:
        return self._attempts.answer(lambda: self._answer(request), request)

    def _answer(self, request: Request) -> Reply:
        details = {"query": last_said(request), **offered_by(request, self._spec.tenant_id)}
        # A file, because a variable holds at most 128 KB.
        with TemporaryDirectory(prefix="ciel-eval-") as folder:
            file = Path(folder, "request.json")
            file.write_text(json.dumps(details, default=plain), "utf-8")
            os.utime(file, (0, time.time()))
            started = time.perf_counter()
            output = self._run(prompt_of(request, gets_messages=False), {"CIEL_EVAL_REQUEST": str(file)})
            latency_ms = (time.perf_counter() - started) * 1000
            if (unread := self._unread) and _was_never_read(file):
                cure = "have it read '{}' from the JSON file that CIEL_EVAL_REQUEST names"
                raise RunAborted(unreachable(unread, self._name, cure))
            self._unread = set()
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
        if child.exit_code != 0:
            self._refuse_if_closed()
            status = 503 if child.exit_code == _TRY_AGAIN else None
            raise CodeFailed(f"{self._name} {child.describe_exit()}", [child.last_error()], status)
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


def _was_never_read(file: Path) -> bool:
    """Tell whether the file's access time is still 0, on a file system that keeps such times."""
    if file.exists() and not file.stat().st_atime:
        file.read_bytes()
        return bool(file.stat().st_atime)
    return False


def _feed(child: Child, prompt: str) -> None:
    with suppress(OSError):  # a program need not read its input
        child.stdin.write(prompt.encode(errors="replace"))
    child.close_stdin()


def _collect(child: Child, outputs: Queue[bytes]) -> None:
    with child.stdout as stream:
        outputs.put(stream.read(_LARGEST_ANSWER + 1))


def command_words(spec: ProviderSpec, example: str = '"node bot.js"') -> list[str]:
    return split_command(required_target(spec, example))


def split_command(target: str, flag: str = "--target") -> list[str]:
    try:
        words = shlex.split(target)
    except ValueError as error:
        raise UsageError(f"{flag}: {str(error).lower()}; quote the command as you would in a shell") from None
    # Quoted, an operator is an ordinary argument.
    operator = next((word for word in words if word in _SHELL_OPERATORS and f" {word} " in f" {target} "), None)
    if operator:
        raise UsageError(f"{flag} runs without a shell, so '{operator}' has no effect; use a script, or sh -c '...'")
    return words


def locate(program: str, runtime: Runtime, flag: str = "--target") -> str:
    if found := find_program(program, runtime):
        return found
    if (runtime.folder / program).is_file():
        raise UsageError(f"{flag}: cannot run {program}; put its interpreter first, or chmod +x it and start with ./")
    raise UsageError(f"{flag}: the program '{program}' was not found; install it, or check the path")
