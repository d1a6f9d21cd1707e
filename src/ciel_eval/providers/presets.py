"""The model services. A preset is an address, a way to sign in and a wire format.

Most services differ only in data, and are a line of PRESETS. One whose rules differ overrides a method of Preset.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, urlencode

from ciel_eval.core.errors import UsageError
from ciel_eval.core.provider import ProviderSpec, Runtime
from ciel_eval.providers import aws
from ciel_eval.wire import WireFormat, chat, messages, responses

Env = Mapping[str, str]
Params = Mapping[str, Any]

_NEW_LIMIT = {"max_tokens": "max_completion_tokens"}
_OLD_LIMIT = {"max_completion_tokens": "max_tokens"}
_CALL_PATH = re.compile(r"/(chat/completions|completions|embeddings|messages|responses|models)$")


@dataclass(frozen=True, slots=True)
class ApiRoute:
    """One way to send a request."""

    url: str
    wire: WireFormat
    fields: Mapping[str, Any] = field(default_factory=dict)  # replace the body's own; None removes one
    headers: Mapping[str, str] = field(default_factory=dict)
    on_advice: bool = False  # tried only when a refusal points to it
    is_guess: bool = False  # the model may not take this format, so a refused request goes on to the next route


@dataclass(frozen=True)
class Preset:
    base_url: str
    keys: tuple[str, ...]  # variables; the first that is set wins
    hosts: str | None = None  # a pattern for the vendor's own hosts; None for a server that users run
    price_source: str | None = None
    url_variable: str | None = None
    path: str = "/v1"  # added to a base URL that has none
    wire: WireFormat = chat
    renames: Mapping[str, str] = field(default_factory=lambda: _OLD_LIMIT)  # request parameters
    account_headers: Mapping[str, str] = field(default_factory=dict)  # each header's variable
    is_generic: bool = False  # its name also stands for any server that takes its format
    embeds: bool = True
    states_cost: bool = False
    has_responses: bool = False  # it serves OpenAI's models, some of which need the Responses API
    pdf_part: chat.PdfPart = "file"
    claude_image_megabytes: int = 10  # in base64

    def default_url(self, spec: ProviderSpec, env: Env) -> str:
        return self.base_url

    def api_base(self, typed: SplitResult, spec: ProviderSpec, env: Env) -> SplitResult:
        """Return the URL that the paths of calls are added to. People often paste a call's whole URL."""
        return typed._replace(path=_CALL_PATH.sub("", typed.path) if typed.path else self.path)

    def key_header(self, variable: str, key: str, base: SplitResult) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def signer(self, base: SplitResult, runtime: Runtime) -> aws.Signer | None:
        """Return what signs requests when there is no key."""
        return None

    def routes(self, base: SplitResult, model: str, params: Params, prefers_responses: bool) -> Sequence[ApiRoute]:
        """Return the ways to send a request for this model, in the order to try them."""
        usual = route_under(base, self.wire)
        if self.wire is not chat or not (self.has_responses or prefers_responses):
            return [usual]
        newer = self.responses_route(base)
        if (prefers_responses or responses.is_needed(model, params)) and responses.can_carry(params):
            return [newer, usual]  # a gateway may serve the model on Chat Completions alone
        return [usual, replace(newer, on_advice=True)]

    def responses_route(self, base: SplitResult) -> ApiRoute:
        return route_under(base, responses)


def url_under(base: SplitResult, path: str) -> str:
    return base._replace(path=f"{base.path}/{path}").geturl()


def route_under(base: SplitResult, wire: WireFormat) -> ApiRoute:
    return ApiRoute(url_under(base, wire.PATH), wire, headers=messages.VERSION_HEADER if wire is messages else {})


def _first_set(env: Env, *names: str) -> str:
    return next((value for name in names if (value := env.get(name, "").strip())), "")


class Anthropic(Preset):
    def api_base(self, typed: SplitResult, spec: ProviderSpec, env: Env) -> SplitResult:
        base = super().api_base(typed, spec, env)
        # Anthropic's own clients take a base URL without the version.
        return base._replace(path=f"{base.path}/v1") if base == typed and not base.path.endswith("/v1") else base

    def key_header(self, variable: str, key: str, base: SplitResult) -> dict[str, str]:
        return super().key_header(variable, key, base) if variable == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}


class Azure(Preset):
    """A URL with /deployments/NAME is in the older style, which has its own header and needs a version."""

    def default_url(self, spec: ProviderSpec, env: Env) -> str:
        flag = f"--{spec.flag_prefix}base-url"
        raise UsageError(f"{flag}: give your resource, {self.base_url}, here or in {self.url_variable}")

    def api_base(self, typed: SplitResult, spec: ProviderSpec, env: Env) -> SplitResult:
        base = super().api_base(typed, spec, env)
        if base.path == "/openai":
            return base._replace(path=self.path)
        if "/deployments/" not in base.path or "api-version=" in base.query:
            return base
        if not (version := _first_set(env, "OPENAI_API_VERSION")):
            flag = f"--{spec.flag_prefix}base-url"
            raise UsageError(f"{flag}: a deployment's URL needs ?api-version=; or give just the resource's host")
        return base._replace(query=urlencode([*parse_qsl(base.query), ("api-version", version)]))

    def key_header(self, variable: str, key: str, base: SplitResult) -> dict[str, str]:
        if "/deployments/" in base.path and variable != "AZURE_OPENAI_AD_TOKEN":
            return {"api-key": key}
        return super().key_header(variable, key, base)

    def responses_route(self, base: SplitResult) -> ApiRoute:
        """Return the route to Responses, which is under /v1, takes no dated version and is never under a deployment."""
        root, _, deployment = base.path.partition("/deployments/")
        query = urlencode([pair for pair in parse_qsl(base.query) if pair[0] != "api-version"])
        route = route_under(base._replace(path=f"{root}/v1" if deployment else root, query=query), responses)
        return replace(route, fields={"model": deployment}) if deployment else route


class Bedrock(Preset):
    """Two hosts serve it. bedrock-mantle takes short model names, under a root that depends on the model.

    bedrock-runtime takes the ids with a version or a region in them, such as us.anthropic.claude-...-v1:0.
    """

    _RUNTIME_ID = re.compile(r"^(arn:|(global|us|us-gov|eu|apac|au|jp|ca|in)\.)|:\d+$")
    _UNNAMED = re.compile(r"arn:.*:(application-inference-profile|provisioned-model)/")  # it does not say which model
    _UNDER_OPENAI = re.compile(r"openai\.gpt-(?!oss)|google\.gemma-(?!3)|xai\.")
    _ROOTS = ("", "/v1", "/openai/v1", "/anthropic", "/anthropic/v1")

    def default_url(self, spec: ProviderSpec, env: Env) -> str:
        if not re.fullmatch("[a-z0-9-]+", region := aws.region_in(env)):
            flag = f"--{spec.flag_prefix}base-url"
            raise UsageError(f"AWS_REGION: the bedrock provider needs a region, such as us-east-1, or else {flag}")
        if self._RUNTIME_ID.search(spec.model or ""):
            return aws.runtime_url(region)
        return self.base_url.format(region=region)

    def api_base(self, typed: SplitResult, spec: ProviderSpec, env: Env) -> SplitResult:
        path = _CALL_PATH.sub("", typed.path)
        service = aws.service_at(typed)
        if typed.path and not (service and path in self._ROOTS):  # a gateway's own path
            return typed._replace(path=f"{path}/v1" if path.endswith("/anthropic") else path)
        model = spec.model or ""
        is_claude = "anthropic." in model
        if service == aws.RUNTIME or (service is None and self._RUNTIME_ID.search(model)):
            return typed._replace(path="/model" if is_claude or self._UNNAMED.match(model) else "/openai/v1")
        if is_claude:
            return typed._replace(path="/anthropic/v1")
        return typed._replace(path="/openai/v1" if self._UNDER_OPENAI.match(model) else "/v1")

    def signer(self, base: SplitResult, runtime: Runtime) -> aws.Signer | None:
        return aws.find_signer(base, runtime)

    def routes(self, base: SplitResult, model: str, params: Params, prefers_responses: bool) -> Sequence[ApiRoute]:
        if base.path.endswith("/anthropic/v1"):
            return [route_under(base, messages)]
        if base.path == "/model":
            fields = {"model": None, "anthropic_version": "bedrock-2023-05-31"}
            invoke = ApiRoute(url_under(base, f"{quote(model, safe=':')}/invoke"), messages, fields)
            if "anthropic." in model:
                return [invoke]
            return [replace(invoke, is_guess=True), route_under(base._replace(path=self.path), chat)]
        return super().routes(base, model, params, prefers_responses)


class Vertex(Preset):
    """Claude and OpenAI's own models have their own routes. Others take Chat Completions, named as PUBLISHER/MODEL."""

    _OPEN_API = "/endpoints/openapi"
    _OPENAI = "/publishers/openai/v1"

    def default_url(self, spec: ProviderSpec, env: Env) -> str:
        location = self._location(env)
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return self.base_url if location == "global" else f"https://{location}-aiplatform.googleapis.com"

    def api_base(self, typed: SplitResult, spec: ProviderSpec, env: Env) -> SplitResult:
        path = super().api_base(typed, spec, env).path.removesuffix(self._OPEN_API).removesuffix(self._OPENAI)
        if path not in ("/v1", "/v1beta1"):
            return typed._replace(path=path)
        project = _first_set(env, "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        if not re.fullmatch(r"[\w.:-]+", project):
            raise UsageError("GOOGLE_CLOUD_PROJECT: the vertex provider needs the id of a project")
        in_host = re.match(r"([a-z0-9-]+)-aiplatform\.|aiplatform\.(\w+)\.rep\.", typed.hostname or "")
        location = (in_host[1] or in_host[2]) if in_host else self._location(env)
        return typed._replace(path=f"{path}/projects/{project}/locations/{location}")

    def routes(self, base: SplitResult, model: str, params: Params, prefers_responses: bool) -> Sequence[ApiRoute]:
        if "/endpoints/" in base.path:  # a model that the user deployed
            return [route_under(base, chat)]
        if (name := model.removeprefix("anthropic/")).startswith("claude"):
            url = url_under(base, f"publishers/anthropic/models/{quote(name, safe='@')}:rawPredict")
            return [ApiRoute(url, messages, {"model": None, "anthropic_version": "vertex-2023-10-16"})]
        if responses.is_openai_model(name := model.removeprefix("openai/")):
            route = route_under(base._replace(path=base.path + self._OPENAI), responses)
            return [replace(route, fields={"model": name})]
        route = route_under(base._replace(path=base.path + self._OPEN_API), chat)
        return [replace(route, fields={"model": model if "/" in model else f"google/{model}"})]

    @staticmethod
    def _location(env: Env) -> str:
        location = _first_set(env, "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
        if not re.fullmatch("[a-z0-9-]+", location):
            raise UsageError("GOOGLE_CLOUD_LOCATION must name a location, such as global or europe-west4")
        return location


PRESETS: dict[str, Preset] = {
    "openai": Preset(
        "https://api.openai.com",
        keys=("OPENAI_API_KEY",),
        hosts=r"(\w+\.)?api\.openai\.com",
        price_source="openai",
        url_variable="OPENAI_BASE_URL",
        account_headers={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
        is_generic=True,
        renames=_NEW_LIMIT,
        has_responses=True,
    ),
    "azure": Azure(
        "https://NAME.openai.azure.com",
        keys=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        hosts=r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
        price_source="azure",
        url_variable="AZURE_OPENAI_ENDPOINT",
        path="/openai/v1",
        renames=_NEW_LIMIT,
        has_responses=True,
    ),
    "anthropic": Anthropic(
        "https://api.anthropic.com",
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        hosts=r"api\.anthropic\.com",
        price_source="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        wire=messages,
        embeds=False,
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com",
        keys=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        hosts=r"generativelanguage\.googleapis\.com",
        price_source="google",
        path="/v1beta/openai",
        pdf_part="image_url",
    ),
    "vertex": Vertex(
        "https://aiplatform.googleapis.com",
        keys=("GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        hosts=r"([a-z0-9-]+-)?aiplatform\.((us|eu)\.rep\.)?googleapis\.com",
        price_source="google",
        account_headers={"x-goog-user-project": "GOOGLE_CLOUD_QUOTA_PROJECT"},
        embeds=False,
        pdf_part="image_url",
        claude_image_megabytes=5,
    ),
    "bedrock": Bedrock(
        "https://bedrock-mantle.{region}.api.aws",
        keys=("AWS_BEARER_TOKEN_BEDROCK",),
        hosts=rf"bedrock-(mantle|runtime)(-fips)?\.[a-z0-9-]+\.({aws.ANY_DOMAIN})",
        price_source="aws",
        claude_image_megabytes=5,
        path="/openai/v1",
        has_responses=True,
    ),
    "openrouter": Preset(
        "https://openrouter.ai",
        keys=("OPENROUTER_API_KEY",),
        hosts=r"openrouter\.ai",
        price_source="openrouter",
        path="/api/v1",
        states_cost=True,
    ),
    "groq": Preset(
        "https://api.groq.com", keys=("GROQ_API_KEY",), hosts=r"api\.groq\.com", price_source="groq", path="/openai/v1"
    ),
    "mistral": Preset(
        "https://api.mistral.ai",
        keys=("MISTRAL_API_KEY",),
        hosts=r"api\.mistral\.ai",
        price_source="mistral",
        renames={**_OLD_LIMIT, "seed": "random_seed"},
        pdf_part="document_url",
    ),
    "ollama": Preset("http://localhost:11434", keys=("OLLAMA_API_KEY",)),
    "vllm": Preset("http://localhost:8000", keys=("VLLM_API_KEY",)),
}
