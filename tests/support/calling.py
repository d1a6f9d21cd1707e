"""Replies for a loopback server, and a server that writes raw bytes."""

import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.support.loopback import Respond, completion

AT_ONCE = {"Retry-After": "0"}
CLOSED = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
TOOL = {"type": "function", "function": {"name": "refund", "description": "Pays back.", "parameters": CLOSED}}
VERDICT = '{"reason": "It is.", "pass": true}'
GRAMMAR = {"syntax": "regex", "definition": "select .*"}
GRAMMAR_PARAMS = {  # as Chat Completions takes them
    "tools": [{"type": "custom", "custom": {"name": "sql", "format": {"type": "grammar", "grammar": GRAMMAR}}}],
    "tool_choice": {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"type": "custom", "custom": {"name": "sql"}}]},
    },
}


def in_turn(*replies):
    """A handler that gives each reply once, and then the last for ever."""
    queue = list(replies)
    return lambda call: queue.pop(0) if len(queue) > 1 else queue[0]


def api_error(status, message, **fields):
    return Respond({"error": {"message": message, **fields}}, status, AT_ONCE)


def output(*items, **fields):
    """A reply in OpenAI's Responses format. An item that is text stands for a message."""
    items = [said(item) if isinstance(item, str) else item for item in items]
    return Respond({"object": "response", "status": "completed", "error": None, "output": items, **fields})


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


def any_format(call):
    """A handler that says "hi" in the wire format that it was asked in."""
    if "input" in call.json:
        return output("hi")
    return Respond({"content": [{"type": "text", "text": "hi"}]}) if _is_for_claude(call.path) else completion("hi")


def _is_for_claude(path):
    return path.endswith(("/messages", "/invoke", ":rawPredict"))


@contextmanager
def raw_server(talk):
    """Gives its port. `talk(connection)` handles each connection, which is closed when it returns."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                talk(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
