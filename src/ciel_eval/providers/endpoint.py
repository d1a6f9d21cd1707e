"""Where a model is served, and the headers that open it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from ciel_eval.core.errors import MissingKey, UsageError
from ciel_eval.core.provider import ProviderSpec, Runtime, Traits
from ciel_eval.providers.headers import check_headers, expand_headers, read_secret, refuse_variables
from ciel_eval.providers.presets import PRESETS, Preset

_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|messages|responses|models)$")
_LOCAL = re.compile(r"[^.]+|[\d.]+|.+\.(local|internal|localhost)")
_KEY_HEADERS = frozenset({"authorization", "api-key", "x-api-key"})


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    spec: ProviderSpec
    base: SplitResult
    guessed_path: bool  # the user gave only a host, so the API may yet be at its root
    owner: Preset | None  # the vendor whose host this is, whichever provider was named

    @property
    def shown(self) -> str:
        return f"{self.base.scheme}://{self.base.netloc.rpartition('@')[2]}{self.base.path}"

    @property
    def traits(self) -> Traits:
        named = PRESETS[self.spec.name]
        prices = (self.owner or named).price_source
        embeds = self.spec.name != "anthropic"
        return Traits("model", self.shown, self.owner is named, prices, prices == "openrouter", embeds)

    @property
    def renames(self) -> Mapping[str, str]:
        """An unknown server behind `openai` gets the parameters as they were typed."""
        if self.spec.name == "openai":
            return self.owner.renames if self.owner else {}
        return PRESETS[self.spec.name].renames

    def url(self, route: str, *, at_root: bool = False) -> str:
        return self.base._replace(path=f"{'' if at_root else self.base.path}/{route}").geturl()

    def key_variable(self, env: Mapping[str, str]) -> str:
        names = (self.spec.api_key_env,) if self.spec.api_key_env else PRESETS[self.spec.name].keys
        return next((name for name in names if env.get(name, "").strip()), names[0])

    def headers(self, runtime: Runtime) -> dict[str, str]:
        given = expand_headers(self.spec, runtime)
        for name, value in parse_qsl(self.base.query):
            if name != "api-version":
                runtime.secrets.add(value)
        variable = self.key_variable(runtime.env)
        names = {name.lower() for name in given}
        ours = _account_headers(self, runtime.env)
        if key := read_secret(variable, runtime):
            ours |= self._key_header(variable, key)
        elif self.spec.api_key_env or (self.owner and not names & _KEY_HEADERS):
            # What is not written like a variable may be the key itself.
            named = variable if variable.isupper() else f"the variable named by --{self.spec.flag_prefix}api-key-env"
            raise MissingKey(f"{named} is not set; put the key for {self.base.hostname} in it")
        return {**{name: value for name, value in ours.items() if name.lower() not in names}, **given}

    def _key_header(self, variable: str, key: str) -> dict[str, str]:
        if self.spec.name == "anthropic" and variable != "ANTHROPIC_AUTH_TOKEN":
            return {"x-api-key": key}
        if self.spec.name == "azure" and _is_deployment(self.base) and variable != "AZURE_OPENAI_AD_TOKEN":
            return {"api-key": key}
        return {"Authorization": f"Bearer {key}"}


def locate(spec: ProviderSpec, env: Mapping[str, str]) -> Endpoint:
    """Validates what a model's provider was told."""
    flag = f"--{spec.flag_prefix}"
    if not spec.model:
        what = "deployment" if spec.name == "azure" else "model"
        raise UsageError(f"{flag}model: the {spec.name} provider needs the name of a {what}")
    if spec.api_key_env and not re.fullmatch(r"[A-Za-z_][\w-]*", spec.api_key_env):
        raise UsageError(f"{flag}api-key-env takes the name of a variable, such as MY_API_KEY, and never the key")
    check_headers(spec)
    base = _parse(*_address(spec, env))
    owner = _owner(base)
    typed = base.path.rstrip("/")
    path = _ROUTE.sub("", typed)
    if not typed or (spec.name == "azure" and path == "/openai"):
        path = (owner or PRESETS[spec.name]).path
    elif spec.name == "anthropic" and path == typed and not path.endswith("/v1"):
        path += "/v1"  # Anthropic's own clients take a base URL without it
    base = base._replace(path=path, fragment="")
    if spec.name == "azure" and _is_deployment(base) and "api-version=" not in base.query:
        if not (version := env.get("OPENAI_API_VERSION", "").strip()):
            raise UsageError(
                f"{flag}base-url: a deployment's URL needs ?api-version=; or give just the resource's host"
            )
        base = base._replace(query=urlencode([*parse_qsl(base.query), ("api-version", version)]))
    return Endpoint(spec, base, guessed_path=not typed and owner is None, owner=owner)


def _address(spec: ProviderSpec, env: Mapping[str, str]) -> tuple[str, str]:
    """The base URL as it was written, and where."""
    preset, flag = PRESETS[spec.name], f"--{spec.flag_prefix}base-url"
    if spec.base_url:
        return spec.base_url, flag
    if preset.url_variable and env.get(preset.url_variable, "").strip():
        return env[preset.url_variable], preset.url_variable
    if preset.base_url is None:
        raise UsageError(f"{flag}: give your resource, https://NAME.openai.azure.com, here or in {preset.url_variable}")
    region = (env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION", "")).strip()
    if "{region}" in preset.base_url and not re.fullmatch("[a-z0-9-]+", region):
        raise UsageError(f"AWS_REGION: the bedrock provider needs a region, such as us-east-1, or else {flag}")
    return preset.base_url.format(region=region), flag


def _parse(text: str, source: str) -> SplitResult:
    text = text.strip().strip("\"'")
    refuse_variables(text, source)
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = url.hostname or "", url.port
        if not url.scheme:
            url = url._replace(scheme="http" if port != 443 and _LOCAL.fullmatch(host) else "https")
        if url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", host) and not re.search(r"\s", text):
            return url
    except ValueError:
        pass
    raise UsageError(f"{source}: the address is not an http or https URL; write it like http://localhost:8000/v1")


def _owner(base: SplitResult) -> Preset | None:
    if base.scheme != "https" or base.port not in (None, 443):
        return None
    host = base.hostname or ""
    return next((preset for preset in PRESETS.values() if preset.hosts and re.fullmatch(preset.hosts, host)), None)


def _is_deployment(base: SplitResult) -> bool:
    return "/deployments/" in base.path


def _account_headers(endpoint: Endpoint, env: Mapping[str, str]) -> dict[str, str]:
    if endpoint.spec.name == "anthropic":
        return {"anthropic-version": "2023-06-01"}  # later versions refuse a temperature for every model
    variables = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    wanted = variables.items() if endpoint.spec.name == "openai" else ()
    return {header: value for header, name in wanted if (value := env.get(name, "").strip())}
