import ssl

import pytest
import trustme

from tests.support.loopback import Loopback, Respond


@pytest.fixture
def ask(workspace):
    """`ask(url)` puts cases to that service, one at a time, and returns the command with its `results`."""

    def ask(url, *flags, cases=1, env=None, expect=0):
        workspace.write("cases.json", [{"query": f"Question {number}", "expected": "ok"} for number in range(cases)])
        flags = ["--dataset=cases.json", "--provider=http", f"--target={url}", "--concurrency=1", "--retries=0", *flags]
        done = workspace.run("run", *flags, "--out=out.json", env=env, expect=expect)
        done.results = workspace.json("out.json")["results"] if expect != 2 else []
        return done

    return ask


@pytest.fixture
def secure(tmp_path):
    """An HTTPS server whose authority's certificate is in the file `bundle`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = Loopback(lambda call: Respond(b"ok"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url, server.bundle = server.url.replace("http:", "https:"), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(server.bundle)
    with server:
        yield server
