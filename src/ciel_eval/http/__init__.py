"""Every HTTP call of the product, and the one place that retries. requests is imported when an `Http` is made."""

from ciel_eval.http.client import Http
from ciel_eval.http.limiter import Limiter
from ciel_eval.http.response import Chunk, Response, Retry, Unreachable, origin, retry_after, transient
from ciel_eval.http.retrier import Retrier

__all__ = [
    "Chunk",
    "Http",
    "Limiter",
    "Response",
    "Retrier",
    "Retry",
    "Unreachable",
    "origin",
    "retry_after",
    "transient",
]
