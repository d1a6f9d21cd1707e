import select
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import trustme
from urllib3.util import parse_url

from ciel_eval.core.errors import RunAborted, UsageError
from ciel_eval.http import Http, Limiter, Unreachable
from ciel_eval.http.host import proxy_for
from tests.support.calling import raw_server, runtime
from tests.support.loopback import Loopback, Respond


@pytest.fixture
def secure(tmp_path):
    """An HTTPS server whose authority's certificate is in the file `bundle`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = Loopback(lambda call: Respond(b"private"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url, server.bundle = server.url.replace("http:", "https:"), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(server.bundle)
    with server:
        yield server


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
def test_a_private_authority_is_trusted_when_the_environment_names_it(secure, variable):
    http = Http(runtime({variable: secure.bundle}))
    assert [http.request("GET", secure.url).text for _ in range(2)] == ["private"] * 2


def test_an_untrusted_certificate_stops_a_run_at_once(secure):
    given = runtime()
    with pytest.raises(RunAborted, match=r"not trusted.*SSL_CERT_FILE"):
        Http(given, limiter=Limiter(given)).request("GET", secure.url)
    assert not secure.calls


def test_a_certificate_for_another_name_is_refused(secure):
    with pytest.raises(Unreachable, match="not trusted"):
        Http(runtime({"SSL_CERT_FILE": secure.bundle})).request("GET", secure.url.replace("127.0.0.1", "localhost"))


def test_https_to_a_plain_server_suggests_http():
    with (
        raw_server(lambda connection: connection.recv(9999) and connection.sendall(b"HTTP/1.1 400 No\r\n\r\n")) as port,
        pytest.raises(Unreachable, match="try http://"),
    ):
        Http(runtime()).request("GET", f"https://127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("variable", "value"), [("SSL_CERT_FILE", "no-such.pem"), ("HTTPS_PROXY", "ftp://me:s3cr3t@127.0.0.1:1")]
)
def test_a_wrong_setting_is_found_before_any_call(variable, value):
    with pytest.raises(UsageError, match=variable) as failure:
        Http(runtime({variable: value})).prepare("https://127.0.0.1:1")
    assert "s3cr3t" not in str(failure.value)


def test_a_plain_request_is_handed_to_the_proxy_with_its_credentials(serve):
    server, proxy = serve(lambda call: Respond(b"direct")), serve(lambda call: Respond(b"proxied"))
    env = {"HTTP_PROXY": proxy.url.replace("http://", "me:pw@")}
    assert Http(runtime(env)).request("GET", f"{server.url}/a?b=c").text == "proxied"
    assert proxy.calls[0].path == f"{server.url}/a?b=c"
    assert proxy.calls[0].headers["Host"] == server.url.removeprefix("http://")
    assert proxy.calls[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="
    assert Http(runtime({**env, "NO_PROXY": "127.0.0.1"})).request("GET", server.url).text == "direct"


def test_https_is_tunnelled_and_the_server_never_sees_the_proxys_credentials(secure):
    greetings = []

    def tunnel(client):
        greetings.append(client.recv(9999))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(client, secure.server_port)

    with raw_server(tunnel) as port:
        http = Http(runtime({"https_proxy": f"http://me:pw@127.0.0.1:{port}", "SSL_CERT_FILE": secure.bundle}))
        assert http.request("GET", secure.url).text == "private"
        http.close()
    assert greetings[0].startswith(b"CONNECT 127.0.0.1:")
    assert b"bWU6cHc=" in greetings[0]
    assert "Proxy-Authorization" not in secure.calls[0].headers


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("http://a.corp.test", "other, corp.test", True),
        ("http://corp.test", ".CORP.test", True),
        ("http://a.corp.test", "*.corp.test", True),
        ("http://notcorp.test", "corp.test", False),
        ("http://corp.test:81", "corp.test:81", True),
        ("http://corp.test", "corp.test:81", False),
        ("http://127.0.0.9", "127.0.0.0/8", True),
        ("http://127.0.1.9", "127.0.0.0/24", False),
        ("http://[::1]:81", "localhost,::1", True),
        ("http://[::1]:81", "[::1]:81", True),
        ("http://[fd00::7]", "fd00::/8", True),
        ("http://[fd00::7]", "fe80::/10", False),
        ("http://127.0.0.1:81", "127.0.0.1:81", True),
        ("http://127.0.0.1:82", "127.0.0.1:81", False),
        ("https://corp.test", "other corp.test:443", True),
        ("http://corp.test", "*", True),
        ("http://corp.test", "other,*", True),
        ("http://corp.test", "", False),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(url, no_proxy, direct):
    assert (proxy_for(parse_url(url), {"ALL_PROXY": "127.0.0.1:1", "no_proxy": no_proxy}) is None) == direct


def test_an_https_proxy_is_verified_like_a_server(secure, serve):
    url = serve(lambda call: Respond(b"direct")).url
    assert (
        Http(runtime({"HTTP_PROXY": secure.url, "SSL_CERT_FILE": secure.bundle})).request("GET", url).text == "private"
    )
    with pytest.raises(Unreachable, match="not trusted"):
        Http(runtime({"HTTP_PROXY": secure.url})).request("GET", url)


def test_a_socks_proxy_carries_http_and_https_and_can_resolve_the_name(serve, secure):
    server = serve(lambda call: Respond(b"plain"))
    with socks_proxy() as (proxy, hosts):
        given = runtime(
            {"HTTP_PROXY": f"socks5h://{proxy}", "ALL_PROXY": f"socks5://{proxy}", "SSL_CERT_FILE": secure.bundle}
        )
        http = Http(given)
        assert http.request("GET", f"http://localhost:{server.server_port}/a").text == "plain"
        assert [http.request("GET", secure.url).text for _ in range(2)] == ["private"] * 2
        http.close()
        with pytest.raises(Unreachable, match="not trusted"):
            Http(runtime({"ALL_PROXY": f"socks5://{proxy}"})).request("GET", secure.url)
    assert hosts == ["localhost", "127.0.0.1", "127.0.0.1"]
    assert (server.calls[0].path, server.calls[0].headers["Proxy-Authorization"]) == ("/a", None)
    assert given.secrets.mask("long@password") == "***"


def test_a_socks_proxy_that_refuses_the_login_is_named_as_the_cause(serve):
    server = serve(lambda call: Respond())
    with socks_proxy(b"another") as (proxy, _), pytest.raises(Unreachable, match=r"proxy.*authentication") as failure:
        Http(runtime({"ALL_PROXY": f"socks5://{proxy}"}, retries=0)).request("GET", server.url)
    assert failure.value.cause == "connect"
    assert "password" not in str(failure.value)


def test_a_dripping_reply_times_out_behind_a_socks_proxy_too():
    def drip(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 300\r\n\r\n")
        for _ in range(300):
            connection.sendall(b" ")
            time.sleep(0.02)

    with raw_server(drip) as port, socks_proxy() as (proxy, _), pytest.raises(Unreachable, match="no whole reply"):
        Http(runtime({"ALL_PROXY": f"socks5://{proxy}"}, timeout=1, retries=0)).request(
            "GET", f"http://127.0.0.1:{port}"
        )


def test_a_socks_proxy_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "socks", None)
    with pytest.raises(UsageError, match=r"ALL_PROXY.*ciel-eval\[socks\]"):
        Http(runtime({"ALL_PROXY": "socks5://127.0.0.1:1"})).prepare("http://127.0.0.1:2")


def test_the_systems_store_is_trusted_unless_a_variable_names_a_bundle(secure, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", secure.bundle)  # moves OpenSSL's own store; our code reads only the runtime
    assert Http(runtime()).request("GET", secure.url).text == "private"
    trustme.CA().cert_pem.write_to_path(other := str(tmp_path / "other.pem"))
    with pytest.raises(Unreachable, match="not trusted"):
        Http(runtime({"REQUESTS_CA_BUNDLE": other})).request("GET", secure.url)


@pytest.mark.real
def test_an_authority_in_the_real_system_store_needs_no_variable(secure):
    """The store is replaced in a private mount namespace, so the machine's own is untouched."""
    call = f"from tests.http.test_network import *; print(Http(runtime()).request('GET', '{secure.url}').text)"
    script = 'mount --bind "$1" "$2" && exec env -i "$3" -c "$4"'
    store = ssl.get_default_verify_paths().openssl_cafile
    command = ["unshare", "-rm", "sh", "-c", script, "sh", secure.bundle, store, sys.executable, call]
    assert subprocess.check_output(command, text=True) == "private\n"


def test_netrc_and_the_processs_own_proxy_are_not_read(serve, monkeypatch, tmp_path):
    server, proxy = serve(lambda call: Respond()), serve(lambda call: Respond())
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.url)
    http = Http(runtime())
    http.request("GET", server.url, headers={"Authorization": "Bearer key"})
    http.request("GET", server.url)
    assert [call.headers["Authorization"] for call in server.calls] == ["Bearer key", None]
    assert not proxy.calls
