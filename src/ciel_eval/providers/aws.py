"""Signs requests to Bedrock with AWS credentials (SigV4). botocore finds and renews them, and is the `aws` extra."""

import re
from collections.abc import Mapping
from hashlib import sha256
from importlib.util import find_spec
from typing import Any
from urllib.parse import SplitResult

from ciel_eval.core.errors import MissingKey, RunAborted, UsageError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import one_line

# The names that the two hosts are signed for.
MANTLE = "bedrock-mantle"
RUNTIME = "bedrock"

# By the start of a region's name: the usual domain of its partition, and the one that also has IPv6.
_DOMAINS = {
    "cn-": ("amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    "eusc-": ("amazonaws.eu", "api.amazonwebservices.eu"),
    "us-iso-": ("c2s.ic.gov", "api.aws.ic.gov"),
    "us-isob-": ("sc2s.sgov.gov", "api.aws.scloud"),
    "us-isof-": ("csp.hci.ic.gov", "api.aws.hci.ic.gov"),
    "eu-isoe-": ("cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    "": ("amazonaws.com", "api.aws"),
}
ANY_DOMAIN = "|".join(re.escape(domain) for domains in _DOMAINS.values() for domain in domains)
_HOST = re.compile(rf"(?:[\w-]+\.)?bedrock-(mantle|runtime)(?:-fips)?\.([a-z0-9-]+)\.(?:vpce\.)?(?:{ANY_DOMAIN})")
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)
_INSTALL = "pip install 'ciel-eval[aws]'"


class Signer:
    def __init__(self, credentials: Any, service: str, region: str, secrets: Secrets) -> None:
        self._credentials, self._service, self._region, self._secrets = credentials, service, region, secrets
        self._masked: Any = None

    def __call__(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        """Return the signed headers. A signature lasts five minutes, so each attempt needs its own."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", url, {**headers, "X-Amz-Content-SHA256": sha256(body).hexdigest()}, body)
        SigV4Auth(self._current_credentials(), self._service, self._region).add_auth(request)
        return dict(request.headers)

    def _current_credentials(self) -> Any:
        try:
            current = self._credentials.get_frozen_credentials()
        except Exception as error:  # each source of credentials fails in its own way
            raise RunAborted(_complaint(error, self._secrets)) from None
        if current != self._masked:  # a refusal of a signature quotes the session token
            for part in filter(None, (current.access_key, current.secret_key, current.token)):
                self._secrets.add(part)
            self._masked = current
        return current


def region_in(env: Mapping[str, str]) -> str:
    return (env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION", "")).strip()


def runtime_url(region: str) -> str:
    domain = next(domains[0] for start, domains in _DOMAINS.items() if region.startswith(start))
    return f"https://bedrock-runtime.{region}.{domain}"


def service_at(base: SplitResult) -> str | None:
    """Return the name to sign a host's requests for, or None if the host is not AWS's."""
    host = _HOST.fullmatch(base.hostname or "")
    return None if host is None else MANTLE if host[1] == "mantle" else RUNTIME


def find_signer(base: SplitResult, runtime: Runtime) -> Signer | None:
    """Find credentials to sign with. A gateway may need none, so it gets them only when a variable names some."""
    env, host = runtime.env, _HOST.fullmatch(base.hostname or "")
    region = host[2] if host else region_in(env)
    named = any(env.get(name, "").strip() for name in _CREDENTIAL_VARIABLES)
    installed = find_spec("botocore") is not None
    if not host and not (named and region and installed):
        return None
    if not installed and named:
        raise UsageError(f"signing in with AWS credentials needs botocore; {_INSTALL}")
    if not installed:
        raise MissingKey(f"AWS_BEARER_TOKEN_BEDROCK is not set; set it or, to sign in by role, {_INSTALL}")
    if (credentials := _find_credentials(runtime)) is not None:
        service = service_at(base) or (RUNTIME if base.path == "/model" else MANTLE)
        return Signer(credentials, service, region, runtime.secrets)
    if host:
        raise MissingKey("no AWS credentials were found; sign in to AWS, or set AWS_BEARER_TOKEN_BEDROCK")
    return None


def _find_credentials(runtime: Runtime) -> Any:
    """Return the keys in the run's variables, or else whatever AWS's own tools would use in this process."""
    from botocore.credentials import EnvProvider
    from botocore.session import Session

    variables = {name: value.strip() for name, value in runtime.env.items()}
    try:
        return EnvProvider(variables).load() or Session().get_credentials()
    except Exception as error:  # each source of credentials fails in its own way
        raise UsageError(_complaint(error, runtime.secrets)) from None


def _complaint(error: Exception, secrets: Secrets) -> str:
    return f"the AWS credentials could not be loaded: {one_line(secrets.mask(str(error)), 300)}"
