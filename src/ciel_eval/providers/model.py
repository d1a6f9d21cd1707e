"""Asks a model: finds the route that serves it, sends the request, and turns a refusal into one of the run's errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ciel_eval.core.errors import CallFailed, CielEvalError, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits, UnusableReply, Usage
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http import Http, Limiter, Response, Retry, Unreachable, origin
from ciel_eval.providers.endpoint import locate, overlay
from ciel_eval.providers.faults import Fault, diagnose, error_in
from ciel_eval.providers.presets import ApiRoute, url_under
from ciel_eval.providers.prices import stated_cost
from ciel_eval.wire import MALFORMED, WireFormat, chat, messages, responses
from ciel_eval.wire.transcript import Json, Transcript, tokens

T = TypeVar("T")

_NEWER_LIMIT = "max_completion_tokens"
_QUESTION_FIELDS = ("model", "messages", "input", "system")


class Client:
    """The connection to one model service, with its own limiter."""

    def __init__(self, spec: ProviderSpec, runtime: Runtime) -> None:
        self.endpoint = locate(spec, runtime.env)
        self._secrets = runtime.secrets
        self._sign_in = self.endpoint.sign_in(runtime)
        self._http = Http(runtime, limiter=Limiter(runtime))
        try:
            self._http.prepare(self.endpoint.base.geturl())
        except Unreachable as error:
            raise UsageError(f"--{spec.flag_prefix}base-url: {error}") from None

    def post(
        self,
        url: str,
        body: Json,
        read: Callable[[Any, float], T],
        headers: Mapping[str, str] | None = None,
        *,
        has_schema: bool = False,
    ) -> T | Fault:
        """Send a request, again after a transient fault, and return what `read` makes of the reply and its latency."""
        results: list[T | Fault] = []

        def triage(response: Response) -> Retry | None:
            results.append(result := _interpret(response, read))
            # A complaint about our schema is never transient, whatever its status.
            return result.retry if isinstance(result, Fault) and not (has_schema and result.is_about_schema) else None

        sent = overlay(headers, self._sign_in.headers) if headers else self._sign_in.headers
        try:
            self._http.request("POST", url, headers=sent, json=body, triage=triage, sign=self._sign_in.signer)
        except Unreachable as error:
            raise CallFailed(str(error), "case" if error.cause == "size" else "outage") from None
        return results[-1]

    def error(self, fault: Fault, model: str | None, params: Iterable[str] = ()) -> CielEvalError:
        flag, host = f"--{self.endpoint.spec.flag_prefix}", origin(self.endpoint.shown)
        words = one_line(self._secrets.mask(fault.message), 300)
        said = f"HTTP {fault.status}: {words}" if words else f"HTTP {fault.status}"
        if fault.kind == "key":
            return RunAborted(f"{host} refused {self._sign_in.what} ({said}); {self._sign_in.cure}")
        if fault.kind == "credit":
            return RunAborted(f"the account at {host} has no credit left ({said}); add credit or raise its limit")
        if fault.kind == "model":
            return RunAborted(f"{host} does not know the model '{model}' ({said}); check {flag}model")
        if fault.kind == "address":
            shown = self._secrets.mask(self.endpoint.shown)
            return RunAborted(f"{shown} does not serve this request ({said}); check {flag}base-url and {flag}model")
        if fault.kind == "request" and (name := fault.parameter_among(params)):
            return RunAborted(f"{host} refused the parameter '{name}' ({said}); change or remove that {flag}param")
        if fault.kind == "outage":
            return CallFailed(f"{host} did not answer ({said})", "outage", rate_limited=fault.status == 429)
        return CallFailed(f"{host} refused the request ({said})", "case")

    def close(self) -> None:
        self._http.close()


def _interpret(response: Response, read: Callable[[Any, float], T]) -> T | Fault:
    try:
        data = response.json()
    except ValueError:
        data = None
    if response.status >= 300 or error_in(data):
        return diagnose(response, data)
    try:
        return read(data, response.elapsed_ms)
    except MALFORMED:
        return Fault("outage", response.status, f"the reply holds no answer: {response.text[:100_000]}", Retry())


class Model:
    """The provider behind every preset. What a refusal teaches it about the server holds for the rest of the run."""

    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        return locate(spec, env).traits

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "Model":
        return cls(Client(spec, runtime))

    def __init__(self, client: Client) -> None:
        self._client = client
        self._endpoint = client.endpoint
        self._states_cost = client.endpoint.traits.states_cost
        self._renames = client.endpoint.renames
        self._takes_schema = True
        self._routes: dict[tuple[str, ...], list[ApiRoute]] = {}  # the one that last answered comes first

    def validate(self, requests: Iterable[Request]) -> None:
        most = self._endpoint.preset.claude_image_megabytes * MEGABYTE * 3 // 4  # before base64
        for request in requests:
            large = [
                file for message in request.messages for file in message.files if file.is_image and file.size > most
            ]
            if large and self._endpoint.routes(request.model or "", request.params)[0].wire is messages:
                limit = f"the {most / MEGABYTE:g} MB that {request.model} takes here"
                raise UsageError(f"{large[0].path}: the picture is larger than {limit}; scale it down")

    def answer(self, request: Request) -> Reply:
        if isinstance(result := self._ask(request), Reply):
            return result
        if request.case is not None:
            raise result
        return result.reply  # a judge is asked again by whoever reads its verdict

    def close(self) -> None:
        self._client.close()

    def _ask(self, request: Request) -> Reply | UnusableReply:
        model = request.model or self._endpoint.spec.model
        params = {self._renames.get(name, name): value for name, value in request.params.items()}
        schema = request.json_schema if self._takes_schema else None
        result, body = self._try_routes(Request(request.messages, model, params, request.case, schema))
        if not isinstance(result, Fault):
            return result
        if result.wants_newer_limit and "max_tokens" in params:
            self._renames = {**self._renames, **dict.fromkeys(("max_tokens", _NEWER_LIMIT), _NEWER_LIMIT)}
            return self._ask(request)
        if schema and (result.kind == "request" or result.is_about_schema):
            answered = self._ask(replace(request, json_schema=None))
            self._takes_schema = False  # only now is it known that the schema was the cause
            return answered
        raise self._client.error(result, model, [name for name in body if name not in _QUESTION_FIELDS])

    def _try_routes(self, request: Request) -> tuple[Reply | UnusableReply | Fault, Json]:
        """Return the answer, or else the refusal that says most, with the body that was sent."""
        model = request.model or ""
        key = (model, *request.params)
        routes = self._routes.get(key) or self._routes.setdefault(key, self._endpoint.routes(model, request.params))
        refusals: list[tuple[Fault, Json]] = []
        advised = False  # Chat Completions has said to use Responses
        for route in routes:
            if refusals and (route.wire is not responses if advised else route.on_advice):
                continue
            fields = {**route.wire.write(request), **route.fields}
            body = {name: value for name, value in fields.items() if value is not None}
            if route.wire is chat:
                chat.rewrite_pdfs(body, self._endpoint.preset.pdf_part)
            read = partial(self._read, route, request)
            result = self._client.post(route.url, body, read, route.headers, has_schema=bool(request.json_schema))
            if not isinstance(result, Fault):
                if refusals:
                    self._routes[key] = [route, *(other for other in routes if other is not route)]
                return result, body
            advice = route.wire is chat and result.points_to_responses
            forbidden = route.wire is responses and result.status == 403  # a key may allow Chat Completions alone
            is_wrong_guess = route.is_guess and (result.kind in ("request", "model") or result.status == 200)
            if not (advice or forbidden or is_wrong_guess or result.kind == "address"):
                return result, body
            advised |= advice
            refusals.append((result, body))
        return next((refusal for refusal in refusals if refusal[0].kind != "address"), refusals[0])

    def _read(self, route: ApiRoute, request: Request, data: Any, latency_ms: float) -> Reply | UnusableReply:
        try:
            result: Reply | UnusableReply = _reply_to(request, route.wire, data)
        except UnusableReply as unusable:
            result = unusable
        reply = result.reply if isinstance(result, UnusableReply) else result
        reply.cost, reply.latency_ms = stated_cost(data.get("usage")) if self._states_cost else None, latency_ms
        # The request's own model is what is priced, and steps are kept only for the calls that the vendor ran.
        steps = tuple(step for step in reply.steps if step.kind != "model")
        reply.steps = steps if any(step.outcome for step in steps) else ()
        return result


def _reply_to(request: Request, wire: WireFormat, data: Json) -> Reply:
    """Read a reply, and add what only its request can tell."""
    transcript = Transcript()
    wire.read(data, transcript)
    # A model that was offered no tools can call none, so a check that forbids a call could not fail.
    transcript.reports_tools |= bool(request.params.get("tools") or request.params.get("functions"))
    usage = transcript.models[0].usage
    if wire is responses and transcript.finish == "stop" and responses.met_limit(usage, request.params):
        transcript.finish = "length"
    reply = transcript.reply()
    if wire is messages and messages.thought_past_default_limit(data, request.params):
        cure = "set a higher one with --param max_tokens=N"
        raise UnusableReply(f"the model was cut off at the default token limit, which thinking used up; {cure}", reply)
    return reply


class Embeddings:
    """OpenAI's embeddings call, which the compatible servers share."""

    def __init__(self, spec: ProviderSpec, runtime: Runtime) -> None:
        self._model = spec.model
        self._client = Client(spec, runtime)
        self._urls = [url_under(base, "embeddings") for base in self._client.endpoint.bases]

    def embed(self, texts: Sequence[str]) -> tuple[list[list[float]], Usage | None]:
        body, faults = {"model": self._model, "input": list(texts)}, []
        for url in self._urls:
            result = self._client.post(url, body, lambda data, _: _read_vectors(data, len(texts)))
            if not isinstance(result, Fault):
                self._urls = [url]
                return result
            if result.kind != "address":
                raise self._client.error(result, self._model)
            faults.append(result)
        raise self._client.error(faults[0], self._model)

    def close(self) -> None:
        self._client.close()


def _read_vectors(data: Any, count: int) -> tuple[list[list[float]], Usage | None]:
    items = sorted(data["data"], key=lambda item: item.get("index") or 0)
    vectors = [[float(number) for number in item["embedding"]] for item in items]
    if len(vectors) != count or not all(vectors) or len(set(map(len, vectors))) > 1:
        raise ValueError("not one vector a text")
    sent = tokens(data.get("usage"), "prompt_tokens") or tokens(data.get("usage"), "total_tokens")
    return vectors, Usage(sent) if sent else None
