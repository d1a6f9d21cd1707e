"""Certificates and proxies."""

import select
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.calling import raw_server
from tests.support.loopback import Respond


def relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        while (ready := select.select([client, server], [], [], 5)[0]) and (data := ready[0].recv(9999)):
            (server if ready[0] is client else client).sendall(data)


@contextmanager
def socks_proxy(password=b"long@password"):
    """A SOCKS5 server (RFC 1928, 1929) that relays to loopback only. Gives its address and the hosts asked for."""
    hosts = []

    def talk(client):
        def read(size):
            return client.recv(size, socket.MSG_WAITALL)

        read(read(2)[1])
        client.sendall(b"\x05\x02")
        login = read(read(2)[1]), read(read(1)[0])
        if login != (b"me", password):
            return client.sendall(b"\x01\x01")
        client.sendall(b"\x01\x00")
        hosts.append(socket.inet_ntoa(read(4)) if read(4)[3] == 1 else read(read(1)[0]).decode())
        port = int.from_bytes(read(2))
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        return relay(client, port)

    with raw_server(talk) as port:
        yield f"me:long%40password@127.0.0.1:{port}", hosts


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_when_the_environment_names_it(ask, secure, variable):
    ask(secure.url, cases=2, env={variable: secure.bundle})
    assert len(secure.calls) == 2


def test_an_untrusted_certificate_stops_a_run_at_once(ask, secure):
    done = ask(secure.url, "--retries=3", cases=3, expect=3)
    assert "SSL_CERT_FILE" in done.output
    assert ({result["error_kind"] for result in done.results}, secure.calls) == ({"skipped"}, [])


def test_a_certificate_for_another_name_is_refused(ask, secure):
    done = ask(secure.url.replace("127.0.0.1", "localhost"), env={"SSL_CERT_FILE": secure.bundle}, expect=3)
    assert "not trusted" in done.output and not secure.calls


@pytest.mark.real
def test_an_authority_in_the_real_system_store_needs_no_variable(workspace, secure):
    """The store is replaced in a private mount namespace, so the machine's own is untouched."""
    workspace.write("cases.json", [{"query": "Hi", "expected": "ok"}])
    script = 'mount --bind "$1" "$2" && exec ciel-eval run --dataset=cases.json --provider=http --target="$3"'
    store = ssl.get_default_verify_paths().openssl_cafile
    command = ["unshare", "-rm", "sh", "-c", script, "sh", secure.bundle, store, secure.url]
    subprocess.run(command, cwd=workspace.path, env=workspace.env, check=True)
    assert workspace.json()["results"][0]["passed"]


def test_https_to_a_plain_server_suggests_http(ask):
    with raw_server(lambda client: client.recv(9999) and client.sendall(b"HTTP/1.1 400 No\r\n\r\n")) as port:
        assert "try http://" in ask(f"https://127.0.0.1:{port}", expect=3).output


@pytest.mark.parametrize(
    ("variable", "value"), [("SSL_CERT_FILE", "no-such.pem"), ("HTTPS_PROXY", "ftp://me:s3cr3t@127.0.0.1:1")]
)
def test_a_wrong_setting_is_found_before_any_call(ask, secure, variable, value):
    said = ask(secure.url, env={variable: value}, expect=2).output
    assert variable in said and "s3cr3t" not in said


def test_a_plain_request_is_handed_to_the_proxy_with_its_credentials(ask, serve):
    server, proxy = serve(lambda call: Respond(b"ok")), serve(lambda call: Respond(b"ok"))
    env = {"HTTP_PROXY": proxy.url.replace("http://", "me:pw@")}
    ask(f"{server.url}/a?b=c", env=env)
    ask(f"{server.url}/direct", env={**env, "NO_PROXY": "127.0.0.1"})
    [proxied], [direct] = proxy.calls, server.calls
    assert (proxied.path, direct.path) == (f"{server.url}/a?b=c", "/direct")
    assert proxied.headers["Host"] == server.url.removeprefix("http://")
    assert proxied.headers["Proxy-Authorization"] == "Basic bWU6cHc="


def test_https_is_tunnelled_and_the_server_never_sees_the_proxys_credentials(ask, secure):
    greetings = []

    def tunnel(client):
        greetings.append(client.recv(9999))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(client, secure.server_port)

    with raw_server(tunnel) as port:
        ask(secure.url, env={"https_proxy": f"http://me:pw@127.0.0.1:{port}", "SSL_CERT_FILE": secure.bundle})
    assert greetings[0].startswith(b"CONNECT 127.0.0.1:")
    assert b"bWU6cHc=" in greetings[0]
    assert "Proxy-Authorization" not in secure.calls[0].headers


def test_an_https_proxy_is_verified_like_a_server(ask, secure, serve):
    url = serve(lambda call: Respond(b"direct")).url
    assert "not trusted" in ask(url, env={"HTTP_PROXY": secure.url}, expect=3).output
    ask(url, env={"HTTP_PROXY": secure.url, "SSL_CERT_FILE": secure.bundle})


def test_a_socks_proxy_can_resolve_the_name_and_its_password_is_a_secret(ask, serve):
    server = serve(lambda call: Respond(b"long@password"))
    with socks_proxy() as (proxy, hosts):
        done = ask(f"http://localhost:{server.server_port}/a", env={"HTTP_PROXY": f"socks5h://{proxy}"}, expect=1)
    assert (hosts, done.results[0]["response"]) == (["localhost"], "***")
    assert (server.calls[0].path, server.calls[0].headers["Proxy-Authorization"]) == ("/a", None)


def test_a_socks_proxy_carries_https_which_is_still_verified(ask, secure):
    with socks_proxy() as (proxy, hosts):
        assert "not trusted" in ask(secure.url, env={"ALL_PROXY": f"socks5://{proxy}"}, expect=3).output
        ask(secure.url, cases=2, env={"ALL_PROXY": f"socks5://{proxy}", "SSL_CERT_FILE": secure.bundle})
    assert hosts == ["127.0.0.1"] * 2


def test_a_socks_proxy_that_refuses_the_login_is_named_as_the_cause(ask, serve):
    server = serve(lambda call: Respond())
    with socks_proxy(b"another") as (proxy, _):
        [result] = ask(server.url, env={"ALL_PROXY": f"socks5://{proxy}"}, expect=3).results
    assert result["error_kind"] == "outage"
    assert "proxy" in result["error"] and "authentication" in result["error"] and "password" not in result["error"]


def test_a_dripping_reply_times_out_behind_a_socks_proxy_too(ask):
    def drip(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
        for _ in range(1000):
            connection.sendall(b" ")
            time.sleep(0.02)

    with raw_server(drip) as port, socks_proxy() as (proxy, _):
        done = ask(f"http://127.0.0.1:{port}", "--timeout=0.7", env={"ALL_PROXY": f"socks5://{proxy}"}, expect=3)
    assert "no whole reply" in done.results[0]["error"]


def test_netrc_is_not_read(ask, serve, workspace):
    server = serve(lambda call: Respond(b"ok"))
    ask(server.url, env={"NETRC": str(workspace.write("netrc", "machine 127.0.0.1 login me password other"))})
    assert server.calls[0].headers["Authorization"] is None
