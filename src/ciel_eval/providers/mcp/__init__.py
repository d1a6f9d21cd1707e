"""A live MCP server, which gives a bare model its tools. The SDK is imported when a server is first reached."""

import json
import re
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ciel_eval.core.errors import CallFailed, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Runtime
from ciel_eval.core.steps import Step
from ciel_eval.http import origin
from ciel_eval.providers.command_target import locate, split_command
from ciel_eval.providers.credentials import expand_headers, refuse_variables
from ciel_eval.providers.service import PORT, Service, check_serving
from ciel_eval.wire import as_function

if TYPE_CHECKING:
    from ciel_eval.providers.mcp.connection import Connection

TMP = "{tmp}"  # in the server's command, an empty folder of its own
_URL = re.compile(r"https?://", re.IGNORECASE)


@dataclass(frozen=True)
class ToolServer:
    """How to reach an MCP server: a command that speaks on stdio, or a URL and perhaps a command that serves it."""

    command: tuple[str, ...] = ()
    url: str | None = None
    serve: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)  # values may hold ${VARIABLE}
    instructions: str = ""  # what it tells every model; known once it has been asked for its tools

    @classmethod
    def parse(cls, written: str, serve: str | None, headers: Mapping[str, str]) -> "ToolServer":
        """Read the value of --tools, which begins with `mcp:`."""
        address = written.partition(":")[2].strip()
        if not address:
            raise UsageError("--tools: write mcp:COMMAND or mcp:URL, such as 'mcp:python server.py'")
        if _URL.match(address):
            refuse_variables(address, "--tools", "--mcp-header")
            check_serving(address, serve, "--tools")
            if serve and PORT not in address:
                raise UsageError(f"--serve: each try starts its own MCP server, so write {PORT} in --tools")
            return cls(url=address, serve=serve, headers=headers)
        if serve or headers:
            raise UsageError(f"{'--serve' if serve else '--mcp-header'} is for mcp:URL, and not for mcp:COMMAND")
        return cls(tuple(split_command(address, "--tools")))

    @property
    def is_started_by_us(self) -> bool:
        return bool(self.command or self.serve)

    @property
    def label(self) -> str:
        """The command, or as much of the address as can hold no credential."""
        return self.serve or (origin(self.url) if self.url else shlex.join(self.command))

    def with_tools(self, runtime: Runtime) -> tuple["ToolServer", list[Mapping[str, Any]]]:
        """Ask the server what it offers. Return it with its instructions, and its tools. Raises UsageError."""
        if not find_spec("mcp"):
            raise UsageError("--tools: an MCP server needs one more package: pip install 'ciel-eval[mcp]'")
        with Session(self, runtime) as session:
            try:
                instructions, tools = session.offer()
            except CallFailed as failure:
                raise (RunAborted if failure.kind == "skipped" else UsageError)(f"--tools: {failure}") from None
        names = [tool["name"] for tool in tools]
        if not names:
            raise UsageError("--tools: the MCP server offers no tools")
        for name in (name for name in names if names.count(name) > 1):
            raise UsageError(f"--tools: the MCP server offers two tools named '{name}'; rename one")
        return replace(self, instructions=instructions), [as_function(tool) for tool in tools]


class Session(ExitStack):
    """One try's own server or, of a remote one, its own session. It begins at the first call, and ends with the block.

    Cases that shared a server would see each other's writes, in an order that differs from run to run.
    """

    def __init__(self, server: ToolServer, runtime: Runtime) -> None:
        super().__init__()
        self.milliseconds = 0.0  # that its calls took
        self.server, self._runtime = server, runtime
        self._connection: Connection | None = None
        self._folder = TMP  # its path is new each time, so the model and the results only ever see TMP

    def offer(self) -> tuple[str, list[dict[str, Any]]]:
        """Return the server's instructions and tools. Raises CallFailed."""
        instructions, tools = _swapped(self._connected().offer(), self._folder, TMP)
        return instructions, tools

    def answer(self, call: Step) -> Step:
        """Make the call, and return it with its result. Raises CallFailed if the server hangs or dies."""
        arguments = {} if call.arguments is None else call.arguments
        if not isinstance(arguments, dict):
            return replace(call, text="Error: the arguments must be a JSON object.", outcome="failed")
        connection, started = self._connected(), perf_counter()
        text, is_error = connection.call(call.name or "", _swapped(arguments, TMP, self._folder))
        self.milliseconds += (perf_counter() - started) * 1000
        return replace(call, text=text.replace(self._folder, TMP), outcome="failed" if is_error else None)

    def _connected(self) -> "Connection":
        if not self._connection:
            try:
                self._connection = self._connect()
            except (RunAborted, OSError) as error:
                raise CallFailed(f"the MCP server did not start: {error}", "outage") from None
        return self._connection

    def _connect(self) -> "Connection":
        from ciel_eval.providers.mcp.connection import over_http, over_stdio

        server, runtime = self.server, self._runtime
        if any(TMP in word for word in (*server.command, server.serve or "")):
            self._folder = self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        if not server.url:
            program, *arguments = (word.replace(TMP, self._folder) for word in server.command)
            return self.enter_context(over_stdio([locate(program, runtime, "--tools"), *arguments], runtime))
        headers = expand_headers(ProviderSpec("mcp", headers=server.headers), runtime, "--mcp-header")
        if not server.serve:
            return self.enter_context(over_http(server.url, headers, runtime))
        service = Service(server.serve.replace(TMP, self._folder), server.url, runtime)
        self.callback(service.close)
        return self.enter_context(over_http(service.url(), headers, runtime, service))


def _swapped(data: Any, old: str, new: str) -> Any:
    """Replace a text in every string of some JSON data."""
    return json.loads(json.dumps(data).replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1]))
