"""The official SDK's client, for threads: every wait has a time limit, and ends when the run stops."""

import hashlib
import json
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from threading import Semaphore, Thread
from time import monotonic
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from anyio.to_thread import run_sync
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from urllib3.util import parse_url

from ciel_eval.core.errors import INTERRUPTED, CallFailed, ErrorKind, RunAborted
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http.host import Host
from ciel_eval.providers.service import Service
from ciel_eval.usercode.process import Child

Result = TypeVar("Result")
Transport = AbstractAsyncContextManager[Any]

_LARGEST_MESSAGE = 16 * MEGABYTE
_POLL_SECONDS = 0.05
_ENDING_SECONDS = 1.0  # for a server to exit once its input is closed
_starting = Semaphore(max(4, os.cpu_count() or 1))  # so that many starts at once do not time each other out

# With no handler, Python would print what the SDK logs, and that quotes the server unmasked.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class _Unavailable(Exception):
    """An HTTP status that is about the service or the login, and not about the call."""


class Connection:
    """`ending` says how the server ended, if it is known to have."""

    def __init__(self, portal: BlockingPortal, runtime: Runtime, ending: Callable[[], str | None]) -> None:
        self._portal, self._runtime, self._ending = portal, runtime, ending
        self._client = Future[Any]()
        self._tasks: list[Future[Any]] = []  # the first holds the client open
        self._is_listed = False

    def open(self, transport: Transport) -> None:
        self._begin(self._hold, transport)
        self._wait(self._client, "as it started", "outage")

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def offer(self) -> tuple[str, list[dict[str, Any]]]:
        """Return the server's instructions, and its tools in MCP's form."""
        tools = self._wait(self._begin(self._list), "when asked for its tools", "outage")
        return (self._client.result().instructions or "").strip(), tools

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Return a tool's result as text, and whether it is an error."""
        return self._wait(self._begin(self._call, name, arguments), f"in a call of {name}", "case")

    async def _hold(self, transport: Transport) -> None:
        async with Client(transport, cache=None) as client:
            self._client.set_result(client)
            await anyio.sleep_forever()

    async def _list(self) -> list[dict[str, Any]]:
        pages = [await self._client.result().list_tools()]
        while pages[-1].next_cursor is not None:
            pages.append(await self._client.result().list_tools(cursor=pages[-1].next_cursor))
        self._is_listed = True
        return [tool.model_dump(mode="json", by_alias=True) for page in pages for tool in page.tools]

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        if not self._is_listed:  # the SDK would read only the first page for the tool's output schema and headers
            await self._list()
        try:
            result = await self._client.result().call_tool(name, arguments)
        except ConnectionClosedError:
            raise
        except MCPError as refusal:  # such as for wrong arguments, which the model may put right
            return f"Error: {refusal.error.message}", True
        text = "\n".join(_as_text(block.model_dump(mode="json", by_alias=True)) for block in result.content)
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return text, bool(result.is_error)

    def _begin(self, function: Callable[..., Awaitable[Result]], *arguments: Any) -> Future[Result]:
        task: Future[Result] = self._portal.start_task_soon(function, *arguments)
        self._tasks.append(task)
        return task

    def _wait(self, future: Future[Result], when: str, kind: ErrorKind) -> Result:
        holder, seconds = self._tasks[0], self._runtime.timeout
        deadline = monotonic() + seconds
        while not wait([future, holder], _POLL_SECONDS, FIRST_COMPLETED).done:
            if self._runtime.stop.is_set():
                raise CallFailed(INTERRUPTED, "skipped")
            if monotonic() > deadline:
                cure = "raise --timeout if it needs longer"
                raise CallFailed(f"the MCP server timed out {when}: no answer within {seconds:g} s; {cure}", kind)
        error = (future if future.done() else holder).exception()
        if error is None:
            return future.result()
        if isinstance(error, ConnectionClosedError) and wait([holder], _POLL_SECONDS * 4).done:
            error = holder.exception() or error  # which says why it closed
        if ending := self._ending():
            raise CallFailed(f"the MCP server died {when}: it {ending}", kind)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        why = one_line(self._runtime.secrets.mask(str(error) or type(error).__name__), 500)
        raise CallFailed(f"the MCP server failed {when}: {why}", "outage" if isinstance(error, _Unavailable) else kind)


def _as_text(block: Mapping[str, Any]) -> str:
    """Write a part of a result as text. An image or a file becomes its type and digest, so that a change shows."""
    inner = block.get("resource") or block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    if data := inner.get("data") or inner.get("blob"):
        return f"[{inner.get('mimeType') or 'a file'}, not shown: {hashlib.sha256(data.encode()).hexdigest()[:12]}]"
    return json.dumps({key: value for key, value in block.items() if value is not None}, ensure_ascii=False)


@contextmanager
def _connection(transport: Transport, runtime: Runtime, ending: Callable[[], str | None]) -> Iterator[Connection]:
    with start_blocking_portal() as portal:
        connection = Connection(portal, runtime, ending)
        try:
            connection.open(transport)
            yield connection
        finally:
            connection.close()


@contextmanager
def over_stdio(arguments: Sequence[str], runtime: Runtime) -> Iterator[Connection]:
    """Start a server and talk to it. It is our own `Child`, not the SDK's, so that it ends even if we are killed."""

    def ending() -> str | None:
        return child.describe_exit() if child.wait(_ENDING_SECONDS) else None

    with ExitStack() as stack:
        with _starting:
            if runtime.stop.is_set():
                raise CallFailed(INTERRUPTED, "skipped")
            child = Child(arguments, runtime, {})
            stack.callback(_stop, child)
            connection = stack.enter_context(_connection(_pipes(child), runtime, ending))
        yield connection


def _stop(child: Child) -> None:
    Thread(target=child.close_stdin, daemon=True).start()  # it blocks behind a write that a hung server never reads
    if not child.wait(_ENDING_SECONDS):
        child.kill()
        child.wait(_ENDING_SECONDS)
    Thread(target=child.stdout.close, daemon=True).start()  # and this, behind a read


@asynccontextmanager
async def _pipes(child: Child) -> AsyncIterator[Any]:
    """Yield the SDK's pair of streams, on a process's input and output: one JSON-RPC message a line."""
    heard, incoming = anyio.create_memory_object_stream[Any]()
    outgoing, to_send = anyio.create_memory_object_stream[Any]()

    def send(line: str) -> None:
        with suppress(OSError, ValueError):  # it has ended, which `read` reports
            child.stdin.write(f"{line}\n".encode())
            child.stdin.flush()

    async def write() -> None:
        async for item in to_send:
            await run_sync(
                send, item.message.model_dump_json(by_alias=True, exclude_unset=True), abandon_on_cancel=True
            )

    async def read() -> None:
        with heard, suppress(anyio.BrokenResourceError):
            while line := await run_sync(partial(child.stdout.readline, _LARGEST_MESSAGE), abandon_on_cancel=True):
                if len(line) == _LARGEST_MESSAGE:
                    raise ValueError(f"it sent a message of more than {_LARGEST_MESSAGE // MEGABYTE} MB")
                with suppress(ValueError):  # a line that the server printed is no message
                    message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                    await heard.send(SessionMessage(message))

    with incoming, outgoing, to_send:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(write)
            tasks.start_soon(read)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


@contextmanager
def over_http(
    url: str, headers: Mapping[str, str], runtime: Runtime, service: Service | None = None
) -> Iterator[Connection]:
    """Talk to a server by Streamable HTTP, through the proxy and with the certificates of our other calls."""

    def ending() -> str | None:
        try:
            if service:
                service.require_alive()
        except RunAborted as ended:
            return str(ended).removeprefix("the service ")
        return None

    address = parse_url(url)
    transport = _http(address._replace(auth=None).url, Host(address, runtime), headers)
    with _connection(transport, runtime, ending) as connection:
        yield connection


@asynccontextmanager
async def _http(url: str, host: Host, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    async def refuse_errors(response: httpx2.Response) -> None:
        """Raise on an HTTP error, which the SDK would pass to the model as the tool's own."""
        status = response.status_code
        if response.request.method == "POST" and status in (401, 403, 429, 502, 503, 504):
            raise _Unavailable(f"HTTP {status}{'; check --mcp-header' * (status in (401, 403))}")

    client = httpx2.AsyncClient(
        headers={**host.headers, **headers},
        verify=host.tls or True,
        proxy=host.proxy.url if host.proxy else None,
        trust_env=False,
        timeout=None,
        event_hooks={"response": [refuse_errors]},
    )
    async with client, streamable_http_client(url, http_client=client, max_sse_event_size=_LARGEST_MESSAGE) as streams:
        yield streams
