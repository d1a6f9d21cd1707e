"""Applies a preset to what the user typed: where the model is served, and how to sign in there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

from ciel_eval.core.errors import MissingKey, UsageError
from ciel_eval.core.provider import ProviderSpec, Runtime, Traits
from ciel_eval.providers.aws import Signer
from ciel_eval.providers.credentials import check_headers, expand_headers, read_secret, refuse_variables
from ciel_eval.providers.presets import PRESETS, ApiRoute, Preset

_LOCAL = re.compile(r"[^.]+|[\d.]+|.+\.(local|internal|localhost)")
_KEY_HEADERS = frozenset({"authorization", "api-key", "x-api-key", "x-goog-api-key"})


@dataclass(frozen=True, slots=True, repr=False)
class SignIn:
    headers: Mapping[str, str]
    signer: Signer | None
    what: str  # for the message when the service refuses it
    cure: str


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    spec: ProviderSpec
    preset: Preset
    owner: Preset | None  # the vendor whose host this is, whichever provider was named
    base: SplitResult
    typed_path: str

    @property
    def shown(self) -> str:
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    @property
    def traits(self) -> Traits:
        biller = self.owner or self.preset
        return Traits(
            "model",
            self.shown,
            vendor=self.owner is self.preset,
            price_source=biller.price_source,
            states_cost=biller.states_cost,
            embeds=self.preset.embeds,
        )

    @property
    def renames(self) -> Mapping[str, str]:
        """Return the service's own names for parameters. An unknown server behind `openai` gets them as typed."""
        if self.preset.is_generic:
            return self.owner.renames if self.owner else {}
        return self.preset.renames

    @property
    def bases(self) -> list[SplitResult]:
        """Return the base URLs to try. Given only a host, the API may be under the usual path or at the root."""
        if self.typed_path or self.owner:
            return [self.base]
        return [self.base._replace(path=path) for path in dict.fromkeys((self.base.path, self.preset.path, ""))]

    def routes(self, model: str, params: Mapping[str, Any]) -> list[ApiRoute]:
        prefers_responses = self.typed_path.endswith("/responses")
        return [route for base in self.bases for route in self.preset.routes(base, model, params, prefers_responses)]

    def sign_in(self, runtime: Runtime) -> SignIn:
        """Find the key or the AWS credentials. With neither, raise MissingKey only if the host is a vendor's."""
        spec, env = self.spec, runtime.env
        given = expand_headers(spec, runtime)
        for name, value in parse_qsl(self.base.query):
            if name != "api-version":
                runtime.secrets.add(value)
        variables = (spec.api_key_env,) if spec.api_key_env else self.preset.keys
        variable = next((name for name in variables if env.get(name, "").strip()), variables[0])
        accounts = self.preset.account_headers.items()
        ours = {header: value for header, name in accounts if (value := env.get(name, "").strip())}
        if key := read_secret(variable, runtime):
            ours |= self.preset.key_header(variable, key, self.base)
        elif spec.api_key_env:
            raise self._missing(variable)
        elif _KEY_HEADERS.isdisjoint(map(str.lower, given)):
            if signer := self.preset.signer(self.base, runtime):
                cure = "check that they are current, and that their role may call this model"
                return SignIn(overlay(ours, given), signer, "the AWS credentials", cure)
            if self.owner:
                raise self._missing(variable)
        return SignIn(overlay(ours, given), None, "the API key", f"{'check' if key else 'set'} {variable}")

    def _missing(self, variable: str) -> MissingKey:
        # What is not written like a variable may be the key itself.
        named = variable if variable.isupper() else f"the variable named by --{self.spec.flag_prefix}api-key-env"
        return MissingKey(f"{named} is not set; put the key for {self.base.hostname} in it")


def overlay(ours: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Join two sets of headers. The given ones win, in any letter case."""
    names = {name.lower() for name in given}
    return {**{name: value for name, value in ours.items() if name.lower() not in names}, **given}


def locate(spec: ProviderSpec, env: Mapping[str, str]) -> Endpoint:
    """Find where a provider's model is served. Raise UsageError for a missing model or a bad address."""
    flag, preset = f"--{spec.flag_prefix}", PRESETS[spec.name]
    if not spec.model:
        raise UsageError(f"{flag}model: the {spec.name} provider needs the name of a model or a deployment")
    if spec.api_key_env and not re.fullmatch(r"[A-Za-z_][\w-]*", spec.api_key_env):
        raise UsageError(f"{flag}api-key-env takes the name of a variable, such as MY_API_KEY, and never the key")
    check_headers(spec)
    if not spec.base_url and preset.url_variable and env.get(preset.url_variable, "").strip():
        typed = _parse(env[preset.url_variable], preset.url_variable)
    else:
        typed = _parse(spec.base_url or preset.default_url(spec, env), f"{flag}base-url")
    owner = _owner(typed)
    if owner and owner is not preset and not typed.path:
        return Endpoint(spec, preset, owner, typed._replace(path=owner.path), "")
    return Endpoint(spec, preset, owner, preset.api_base(typed, spec, env), typed.path)


def _parse(text: str, source: str) -> SplitResult:
    text = text.strip().strip("\"'")
    refuse_variables(text, source)
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname or "", url.port
        if not url.scheme:
            url = url._replace(scheme="http" if port != 443 and _LOCAL.fullmatch(host) else "https")
        if url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", host) and not re.search(r"\s", text):
            return url._replace(path=url.path.rstrip("/"), fragment="")
    except ValueError:
        pass
    raise UsageError(f"{source}: the address is not an http or https URL; write it like http://localhost:8000/v1")


def _owner(base: SplitResult) -> Preset | None:
    if base.scheme != "https" or base.port not in (None, 443):
        return None
    host = base.hostname or ""
    return next((preset for preset in PRESETS.values() if preset.hosts and re.fullmatch(preset.hosts, host)), None)
