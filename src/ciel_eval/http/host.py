"""How requests reaches one host: through the proxy, and with the certificates, that the environment names."""

import ssl
import sys
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from ipaddress import IPv6Address, IPv6Network
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import requests
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, should_bypass_proxies
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SOCKS_SCHEMES = ("socks4", "socks4a", "socks5", "socks5h")


class Host:
    """The proxy, TLS context and login of one host. Making one raises UsageError for a wrong proxy or CA bundle."""

    def __init__(self, address: Url, runtime: Runtime) -> None:
        self.proxy = proxy = proxy_for(address, runtime.env)
        self.tls = tls_context(runtime.env) if "https" in (address.scheme, proxy and proxy.scheme) else None
        self.headers = {"User-Agent": "ciel-eval", **_login("Authorization", address, runtime.secrets)}
        self.proxy_headers = _login("Proxy-Authorization", proxy, runtime.secrets)


class Adapter(HTTPAdapter):
    """Sends to one host, over one connection. Used without a session, it keeps no cookie and follows no redirect."""

    def __init__(self, host: Host) -> None:
        super().__init__(pool_maxsize=1)
        self.proxies = {"all": host.proxy.url} if host.proxy else {}
        self._host = host
        self._pool: Any = None
        if host.proxy and host.proxy.scheme == "https":
            self.proxy_manager_for(host.proxy.url, proxy_ssl_context=host.tls)

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        """Look up requests' pool for the host once, and not at each call."""
        self._pool = self._pool or super().get_connection_with_tls_context(*arguments, **options)
        return self._pool

    def build_response(self, req: requests.PreparedRequest, resp: Any) -> requests.Response:
        """Wrap urllib3's reply as `raw`, without parsing its cookies or copying its headers."""
        response = requests.Response()
        response.raw = resp
        return response

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**options, "ssl_context": self._host.tls}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Leave trust to the TLS context. requests would add its own bundle to one that the user has narrowed."""

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return self._host.proxy_headers


def proxy_for(address: Url, env: Mapping[str, str]) -> Url | None:
    """Return the proxy that the environment names for this address, or None to connect directly."""
    names = (f"{address.scheme}_proxy", f"{address.scheme}_proxy".upper(), "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    if name is None or _is_exempt(address, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    value = env[name].strip()
    with suppress(LocationParseError):
        proxy = parse_url(value if "://" in value else f"http://{value}")
        if proxy.scheme in _SOCKS_SCHEMES and not find_spec("socks"):
            raise UsageError(f"{name}: a SOCKS proxy needs one more package: pip install 'ciel-eval[socks]'")
        if proxy.scheme in ("http", "https", *_SOCKS_SCHEMES) and proxy.host:
            return proxy
    cure = f"or add {address.host} to NO_PROXY"
    raise UsageError(f"{name}: the proxy must be an http://, https://, socks5:// or socks5h:// address; {cure}")


def _is_exempt(address: Url, no_proxy: str) -> bool:
    """Match NO_PROXY as requests does, plus the forms it lacks: `*.domain`, `IP:port` and IPv6 networks."""
    port = address.port or (443 if address.scheme == "https" else 80)
    written = no_proxy.lower().replace(",", " ").split()
    entries = [entry.removeprefix("*.").removesuffix(f":{port}").strip("[]") for entry in written]
    for entry in entries:
        with suppress(ValueError):
            if entry == "*" or IPv6Address((address.host or "").strip("[]")) in IPv6Network(entry, strict=False):
                return True
    return bool(entries) and should_bypass_proxies(f"{address.scheme}://{address.netloc}", ",".join(entries))


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trust the bundle that a variable names; with none, the system's trust store and requests' own bundle."""
    name = next((name for name in _BUNDLE_VARIABLES if env.get(name)), None)
    folder = env.get("SSL_CERT_DIR") or None
    if name is None:
        context = _system_context()
        context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH, folder)  # a slim image may have no store
        return context
    try:
        if Path(env[name]).is_dir():
            return ssl.create_default_context(capath=env[name])
        return ssl.create_default_context(cafile=env[name], capath=folder)
    except OSError:
        raise UsageError(f"{name}: {env[name]} is not a readable file of PEM certificates; check the path") from None


def _system_context() -> ssl.SSLContext:
    if sys.platform == "darwin":  # OpenSSL cannot read the keychain
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


def _login(header: str, url: Url | None, secrets: Secrets) -> dict[str, str]:
    """Turn a URL's `user:password` into a header, in UTF-8 where requests takes only Latin-1, and mark it secret."""
    if not (url and url.auth):
        return {}
    user, _, password = map(unquote, url.auth.partition(":"))
    token = b64encode(f"{user}:{password}".encode()).decode()
    secrets.add(password or user)
    secrets.add(token)
    return {header: f"Basic {token}"}
