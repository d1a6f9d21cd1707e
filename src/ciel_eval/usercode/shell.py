"""The user's shell commands, as --setup and --serve give them."""

import os
import sys
from collections.abc import Mapping

from ciel_eval.core.errors import RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.usercode import supervisor
from ciel_eval.usercode.process import Child


class ShellCommand:
    """A command that runs in the runtime's folder. Nothing that it starts outlives it, or us."""

    def __init__(self, command: str, runtime: Runtime, variables: Mapping[str, str], *, is_service: bool) -> None:
        self._secrets = runtime.secrets
        if sys.platform == "win32":
            arguments = [os.environ.get("COMSPEC", "cmd.exe"), "/c", f"({command}) 1>&2"]
        else:  # some servers end when their stdin does, and an installer must not wait for an answer there
            arguments = [sys.executable, "-I", "-S", supervisor.__file__, command, "service" if is_service else "task"]
        try:
            self._child = Child(arguments, runtime, {"PYTHONUNBUFFERED": "1", **variables}, shared=True)
        except (OSError, ValueError) as error:
            raise RunAborted(f"cannot start a shell in {runtime.folder}: {error}") from None

    def wait(self, seconds: float) -> int | None:
        """Wait at most that long. Return its exit code, or None while it runs."""
        return self._child.exit_code if self._child.wait(seconds) else None

    def stop(self) -> None:
        self._child.close_stdin()
        if sys.platform != "win32":
            self._child.wait(2 * supervisor.GRACE_SECONDS + 1)
        self._child.kill()
        self._child.stdout.close()

    @property
    def output(self) -> str:
        """Return the end of what it printed, masked. Stop it first."""
        return self._secrets.mask(self._child.stderr)

    def last_output(self) -> str:
        """Give the end of what it printed, masked, to follow a message about it. Stop it first."""
        said = self._child.last_output()
        return f"; its last output: {said}" if said else "; it printed nothing"
