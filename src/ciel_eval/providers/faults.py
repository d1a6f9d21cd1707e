"""Sorts a model service's errors by what the run should do about them."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from ciel_eval.http import Response, Retry, transient

# key, credit, model, address: no call can succeed. input: too long or filtered. request: refused for another reason.
FaultKind = Literal["key", "credit", "model", "address", "input", "request", "outage"]

# In order: the first to match the error's type, code and message decides, whatever the status.
_SIGNS: tuple[tuple[FaultKind, str], ...] = (
    (
        "credit",
        r"insufficient[_ ](quota|credits|balance)|credit_balance_exhausted|spend_limit_(exceeded|reached)"
        r"|budget_exceeded|billing_error|billing_hard_limit|credit balance is too low",
    ),
    (
        "input",
        r"context[_ ](length|size|window|limit)|(prompt|input) is too long|string_above_max_length"
        r"|request[_ ]too[_ ]large|exceeds the maximum number of tokens|maximum model length|output limit was reached"
        r"|content[_ ](filter|policy)|ResponsibleAIPolicyViolation|invalid_prompt|was flagged"
        r"|bio_policy|policy_violation",
    ),
    ("key", r"invalid_api_key|api_key_invalid|authentication_error|api key (not valid|expired)|pass a valid api key"),
    (
        "model",
        r"model_(not_found|decommissioned)|DeploymentNotFound|(invalid|unknown|not a valid)[_ ]model\b|no such model"
        r"|model\b[^\n]{0,100}(not found|does not exist)|not_found_error.* model:|model identifier is invalid",
    ),
)
_BY_STATUS: dict[int, FaultKind] = {
    **dict.fromkeys((401, 403), "key"),
    **dict.fromkeys((*range(300, 400), 404, 405, 407, 410, 501), "address"),
    402: "credit",
    413: "input",
}
_WAIT = r"(?:try again|retry) in (\d+(?:\.\d+)?) ?(ms|s)"
_SCHEMA_WORDS = r"response_format|output_config|text\.format|schema|grammar|structured"
# OpenAI names the other API. Azure says only that this one does not suit the deployment.
_RESPONSES_WORDS = (
    r"v1/responses|responses (api|endpoint)|not a chat model|chatCompletion operation does not work"
    r"|requested operation is unsupported|does not support the '[\w/]*/chat/completions'"
)


@dataclass(frozen=True, slots=True)
class Fault:
    kind: FaultKind
    status: int
    message: str  # the server's own words: not yet masked
    retry: Retry | None = None
    param: str | None = None

    @property
    def is_about_schema(self) -> bool:
        return self.status not in (200, 429) and bool(re.search(_SCHEMA_WORDS, self.message, re.IGNORECASE))

    @property
    def points_to_responses(self) -> bool:
        return self.status in (400, 404) and bool(re.search(_RESPONSES_WORDS, self.message, re.IGNORECASE))

    @property
    def wants_newer_limit(self) -> bool:
        """Tell whether the server asks for `max_completion_tokens`, as a gateway to OpenAI's newer models does."""
        return self.kind == "request" and "max_completion_tokens" in self.message

    def parameter_among(self, names: Iterable[str]) -> str | None:
        """Return the parameter that the server refused. `n`, `stop` and `store` are also words, so they need quotes."""
        for name in names:
            edge = r"\b" if len(name) > 4 and name != "store" else "[`'\"]"
            is_param = name == (self.param or "").partition(".")[0]
            if is_param or re.search(f"{edge}{re.escape(name)}{edge}", self.message):
                return name
        return None


def error_in(data: Any) -> Any:
    """Return the error that a body holds, if any. Gemini wraps it in a list, and OpenRouter in a choice."""
    if isinstance(data, list) and data:
        data = data[0]
    if not isinstance(data, dict):
        return None
    choices = data.get("choices")
    return data.get("error") or (error_in(choices) if isinstance(choices, list) else None)


def diagnose(response: Response, data: Any) -> Fault:
    """Classify an error response, or a 200 whose body holds an error. `data` is the parsed body, or None."""
    error = error_in(data) or data or response.text
    fields = error if isinstance(error, dict) else {"message": error}
    said = fields.get("message") or fields.get("Message") or fields.get("detail") or fields
    message = (said if isinstance(said, str) else json.dumps(said))[:100_000]
    details = fields.get("details")
    anthropic_code = details.get("error_code") if isinstance(details, dict) else None
    labels = f"{fields.get('type')} {fields.get('code')} {anthropic_code}"
    status = response.status if response.status >= 300 else _status_within(fields.get("code"), labels)
    retry = transient(replace(response, status=status))
    words = f"{labels} {said[:2000] if isinstance(said, str) else ''}"  # a structured complaint may quote the prompt
    kind = next((kind for kind, sign in _SIGNS if re.search(sign, words, re.IGNORECASE)), None)
    if kind in ("key", "model") and retry:  # a gateway may say so of one of its upstreams, for a moment
        kind = None
    kind = kind or _BY_STATUS.get(status) or ("outage" if retry or status >= 500 or status == 429 else "request")
    if retry and retry.after is None and (wait := re.search(_WAIT, words, re.IGNORECASE)):
        retry = replace(retry, after=float(wait[1]) / (1000 if wait[2] == "ms" else 1))
    param = fields.get("param")
    return Fault(kind, status, message, retry if kind == "outage" else None, param if isinstance(param, str) else None)


def _status_within(code: object, labels: str) -> int:
    if re.fullmatch(r"[45]\d\d", str(code)):
        return int(str(code))
    if "rate_limit" in labels:
        return 429
    return 400 if re.search("invalid_|not_found|_mismatch", labels) else 502
