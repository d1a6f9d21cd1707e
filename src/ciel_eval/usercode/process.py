"""Runs the user's code as a child process: without GitHub's tokens, and never for longer than we run."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from io import BufferedReader, BufferedWriter
from typing import cast

from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.usercode.tagging import with_current_tag

_KEPT_STDERR = 64 * 1024
_SHOWN_STDERR = 500
_LONGEST_LINE = 1024 * 1024
_ERROR_LINE = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
# The runner's files count as tokens: whoever writes to them sets the job's outputs and later steps' environment.
_WITHHELD = re.compile(
    r"(INPUT|ACTIONS)_.*|(GITHUB|GH)_(ENTERPRISE_)?TOKEN|GITHUB_(OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)", re.IGNORECASE
)
# A shorter token is a placeholder, which would turn up by chance inside PATH.
_SHORTEST_INSIDE = 8


def child_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without GitHub's and the runner's tokens, under their own names or any other."""
    withheld = {name for name in env if _WITHHELD.fullmatch(name)}
    tokens = {env[name].strip() for name in withheld if name.upper().endswith("TOKEN")} - {""}
    return {
        name: value
        for name, value in env.items()
        if name not in withheld and not any(_holds(value, token) for token in tokens)
    }


def _holds(value: str, token: str) -> bool:
    return token in value if len(token) >= _SHORTEST_INSIDE else token == value


def find_program(name: str, runtime: Runtime) -> str | None:
    """Return the absolute path of what a shell would run in the runtime's folder."""
    folder = runtime.folder.absolute()
    if "/" in name or os.sep in name:
        return shutil.which(folder / name)
    return shutil.which(name, path=os.pathsep.join(str(folder / entry) for entry in os.get_exec_path(runtime.env)))


def timed_out(seconds: float) -> str:
    return f"timed out: no answer within {seconds:g} s; raise --timeout if it needs longer"


class Child:
    """A process of the user's code, in the runtime's folder. Every one is started here. May raise OSError.

    Its stderr is shown only through `runtime.echo`, as a CI runner would obey it. Its model requests belong to the
    try that starts it, unless it is `shared` by many.
    """

    def __init__(
        self, arguments: Sequence[str], runtime: Runtime, variables: Mapping[str, str], *, shared: bool = False
    ) -> None:
        addresses = runtime.capture if shared else with_current_tag(runtime.capture)
        self._secrets, self._echo = runtime.secrets, runtime.echo
        self._stderr = b""
        self._ended = threading.Event()
        with ExitStack() as cleanup:
            hangup_pipe = os.pipe() if sys.platform == "linux" else ()
            for end in hangup_pipe:
                cleanup.callback(os.close, end)
            self._process = subprocess.Popen(
                arguments,
                cwd=runtime.folder,
                env={**child_env(runtime.env), **addresses, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                pass_fds=hangup_pipe[:1],
            )
            self._cleanup = cleanup.pop_all()
        if hangup_pipe:
            _kill_on_hangup(hangup_pipe[0], self._process.pid)
        self.stdin = cast(BufferedWriter, self._process.stdin)
        self.stdout = cast(BufferedReader, self._process.stdout)
        self._draining = threading.Thread(target=self._drain, daemon=True)
        self._draining.start()
        threading.Thread(target=self._reap, daemon=True).start()

    def wait(self, seconds: float) -> bool:
        """Wait at most that long, and return whether it has ended."""
        return self._ended.wait(seconds)

    def kill(self) -> None:
        if self._ended.is_set():  # its id may be another process's by now
            return
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self._process.pid)], capture_output=True, check=False)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close_stdin(self) -> None:
        with suppress(OSError):
            self.stdin.close()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def stderr(self) -> str:
        """Return the end of what it printed there, not masked. Read it once the process has ended."""
        self._draining.join(1)
        return self._stderr.decode(errors="replace")

    def describe_exit(self) -> str:
        """Say how it ended, with the end of its stderr: `exited with code 2: no such index`."""
        code = self._process.wait()
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"
        error, output = one_line(self.last_error(), _SHOWN_STDERR), self.last_output()
        if error != output:  # the error comes first, because reports shorten a long message
            return f"{how}: {error}; its last output: {output}"
        return f"{how}: {error}" if error else how

    def last_error(self) -> str:
        """Return the masked line that says why it failed. An earlier one may tell of a rate limit that it got over."""
        said = self._secrets.mask(self.stderr)
        return "".join((_ERROR_LINE.findall(said) or said.strip().splitlines())[-1:])

    def last_output(self) -> str:
        """Return the end of its stderr as one masked line."""
        said = one_line(self._secrets.mask(self.stderr), sys.maxsize)
        return f"…{said[-_SHOWN_STDERR:]}" if len(said) > _SHOWN_STDERR else said

    def _drain(self) -> None:
        with cast(BufferedReader, self._process.stderr) as stream:
            # To be shown, it is read in whole lines, since half a secret cannot be masked.
            while chunk := stream.readline(_LONGEST_LINE) if self._echo else stream.read1():
                self._stderr = (self._stderr + chunk)[-_KEPT_STDERR:]
                if self._echo:
                    self._echo(self._secrets.mask(chunk.decode(errors="replace")).rstrip("\r\n"))

    def _reap(self) -> None:
        self._process.wait()
        self.kill()  # whatever it left running would hold its pipes open
        self._cleanup.close()
        self._ended.set()


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Have the kernel kill the group when our end of the pipe closes, which happens even if we are killed."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        with suppress(ProcessLookupError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
