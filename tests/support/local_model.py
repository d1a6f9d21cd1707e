"""A real model for opt-in tests: llama.cpp's server, set up and started by scripts/local-model."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "local-model"
TOOLS_TEMPLATE = Path(__file__).with_name("tools-template.jinja")


@dataclass(frozen=True)
class LocalModel:
    name: str
    base_url: str

    @property
    def flags(self):
        return ["--provider", "openai", "--base-url", self.base_url, "--model", self.name]


@contextmanager
def local_model(name="smollm2-360m", *, tools=False):
    """Also "smollm2-135m", which is faster, and "minilm" for embeddings. A request may hold 2,048 tokens."""
    subprocess.run([sys.executable, SCRIPT, name, "--setup-only"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, SCRIPT, name, "--port", str(port)]
    env = {**os.environ, "LLAMA_ARG_CHAT_TEMPLATE_FILE": str(TOOLS_TEMPLATE)} if tools else None
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, env=env) as server:
        try:
            deadline = time.monotonic() + 180
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, Path(log.name).read_text(errors="replace")
                time.sleep(0.2)
            yield LocalModel(name, f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()


def _is_ready(port):
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except OSError:
        return False
