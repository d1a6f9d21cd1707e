"""The user's own service answers: a POST of JSON for each case."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ciel_eval.core.errors import CallFailed, CielEvalError, RunAborted, UsageError
from ciel_eval.core.provider import ProviderSpec, Reply, Request, Runtime, Traits
from ciel_eval.core.text import one_line
from ciel_eval.files import MEGABYTE
from ciel_eval.http import Chunk, Http, Limiter, Response, Retry, Unreachable, origin, transient
from ciel_eval.providers.credentials import check_headers, expand_headers, refuse_variables
from ciel_eval.providers.http_body import Body
from ciel_eval.providers.returned import fields_in, reply_from
from ciel_eval.providers.service import PORT, Service, check_serving
from ciel_eval.providers.streams import read_streamed
from ciel_eval.providers.target_errors import retry_for
from ciel_eval.providers.target_exchange import quote, required_target, unreachable, untaken_settings
from ciel_eval.usercode import tagging
from ciel_eval.usercode.failure import CodeFailed
from ciel_eval.usercode.isolation import Isolation

_EXAMPLE = "http://localhost:8000/answer"
_LARGEST_REPLY = 16 * MEGABYTE
_SECRET_PARAMETER = re.compile("key|token|secret|password|sig|code", re.IGNORECASE)
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html)\b", re.IGNORECASE)
# Until one case is answered, these say that the set-up is wrong and not the case.
_SETUP_CURES = {
    401: "send the credentials with --header",
    404: "check the path in --target",
    405: "the target must accept POST",
    **dict.fromkeys((301, 302, 303, 307, 308), "redirects are not followed, so give the final address as --target"),
}


class HttpTarget:
    @staticmethod
    def describe(spec: ProviderSpec, env: Mapping[str, str]) -> Traits:
        check_headers(spec)
        inputs = Body(spec.body, spec.tenant_id).inputs
        url = _url(spec)
        parts = urlsplit(url)
        shown = f"{parts.scheme}://{origin(url)}{parts.path}"
        command = tuple((spec.serve or "").split())
        return Traits("target", shown, bare_query=True, inputs=inputs, command=command, fixed_address=PORT not in shown)

    @classmethod
    def connect(cls, spec: ProviderSpec, runtime: Runtime) -> "HttpTarget":
        return cls(spec, runtime)

    def __init__(self, spec: ProviderSpec, runtime: Runtime) -> None:
        self._spec, self._runtime, self._secrets = spec, runtime, runtime.secrets
        self._url = _url(spec)
        for name, value in parse_qsl(urlsplit(self._url).query):
            if _SECRET_PARAMETER.search(name):
                runtime.secrets.add(value)
        self._body = Body(spec.body, spec.tenant_id)
        self._headers = {"Cache-Control": "no-cache", **expand_headers(spec, runtime)}
        direct = {"NO_PROXY": "*", "no_proxy": "*"} if spec.serve else {}
        self._http = Http(replace(runtime, env={**runtime.env, **direct}), limiter=Limiter(runtime))
        self._has_answered = False
        self._service = Service(spec.serve, self._url, runtime) if spec.serve else None
        self._isolation = Isolation(self._service.stop) if self._service else None
        self._name = "the service" if self._service else origin(self._url)  # its port is no part of an answer
        try:
            self._http.prepare(_with_any_port(self._url))
        except Unreachable as error:
            raise UsageError(f"--target: {error}") from None

    def validate(self, requests: Iterable[Request]) -> None:
        requests = list(requests)
        if untaken := untaken_settings(requests, self._body.inputs or {"system", "files"}, self._runtime):
            raise UsageError(unreachable(untaken, self._name, 'put "{{ {} }}" in --body'))
        for request in requests:
            self._body.fill(request)  # a case may lack one of the body's variables

    def afresh(self, case_id: str) -> AbstractContextManager[None]:
        return self._isolation.afresh(case_id) if self._isolation else nullcontext()

    def answer(self, request: Request) -> Reply:
        if not self._service:
            return self._post(self._url, request)
        try:
            return self._post(self._service.url(), request)
        except (CallFailed, RunAborted) as failure:
            if not isinstance(failure, CodeFailed):
                self._service.require_alive()
            raise

    def _to_own_service(self, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """Give an attempt's headers. A service that hands the tag on to its model ties each request to its case."""
        assert self._service
        self._service.require_alive(0)
        return {tagging.HEADER: tagging.current(), **headers}

    def _post(self, url: str, request: Request) -> Reply:
        body = self._body.fill(request)
        try:
            response = self._http.stream(
                "POST",
                url,
                self._receive,
                headers=self._headers,
                sign=self._to_own_service if self._service else None,
                json=body,
                max_bytes=_LARGEST_REPLY,
                triage=self._triage,
                subject=request.case.id if request.case else None,
            )
        except Unreachable as error:
            raise CallFailed(str(error), "outage" if error.cause == "connect" else "case") from None
        if isinstance(response, Reply):
            return response
        if response.status >= 300:
            raise self._refusal(response)
        try:
            return reply_from({**self._read(response), "latency_ms": response.elapsed_ms}, request)
        except ValueError as error:
            said = quote(response.text, self._secrets)
            raise CallFailed(f"the reply of {self._name}{said} {error}", "case") from None

    def close(self) -> None:
        self._http.close()
        if self._service:
            self._service.close()

    def _triage(self, response: Response) -> Retry | None:
        inner = retry_for(self._raised(response), has_answered=self._has_answered) if response.status == 500 else None
        return inner if inner and inner.throttled else transient(response)

    def _refusal(self, response: Response) -> CielEvalError:
        if response.status == 500:
            return self._raised(response)
        message = self._describe(response)
        if response.status in _SETUP_CURES and not self._has_answered:
            return RunAborted(f"{message}; {_SETUP_CURES[response.status]}")
        is_outage = response.status == 401 or transient(response) is not None
        return CallFailed(message, "outage" if is_outage else "case", rate_limited=response.status == 429)

    def _raised(self, response: Response) -> CodeFailed:
        """Describe a 500 as the application raising on this case. Its body may quote a rate limit or a missing key."""
        return CodeFailed(self._describe(response), [response.text])

    def _describe(self, response: Response) -> str:
        return f"{self._name} answered HTTP {response.status}{quote(response.text, self._secrets)}"

    def _receive(self, response: Response, chunks: Iterator[Chunk]) -> Reply | Response:
        """Read a stream as it arrives, and give any other reply back whole."""
        self._has_answered = True
        try:
            return read_streamed(response, chunks, self._spec.answer_path, self._spec.context_path) or response
        except CallFailed as failure:
            failure.args = (one_line(self._secrets.mask(str(failure)), 300),)  # it may quote the service's error
            raise

    def _read(self, response: Response) -> dict[str, Any]:
        media_type = response.headers.get("content-type", "").lower()
        if media_type.startswith("text/html") and _WEB_PAGE.match(response.text):  # a login page, or an app's shell
            raise ValueError("is a web page; check the path in --target, and the credentials in --header")
        if "json" in media_type or self._spec.answer_path or self._spec.context_path:
            return fields_in(response.text, self._spec)
        if response.text.lstrip().startswith("{"):  # many a service sends its JSON as text/plain
            with suppress(ValueError):
                return fields_in(response.text, self._spec)
        return {"text": response.text}


def _with_any_port(url: str) -> str:
    return url.replace(PORT, "8000")


def _url(spec: ProviderSpec) -> str:
    url = required_target(spec, _EXAMPLE)
    refuse_variables(url, "--target")
    with suppress(ValueError):
        parts = urlsplit(_with_any_port(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            check_serving(url, spec.serve)
            return url
    raise UsageError(f"--target is not an http:// or https:// address; write it like {_EXAMPLE}")
