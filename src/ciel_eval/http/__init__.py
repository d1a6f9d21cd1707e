"""Every HTTP call of the product, and the one place that retries. requests is imported when an `Http` is made."""

from ciel_eval.http.client import Http
from ciel_eval.http.limiter import Limiter
from ciel_eval.http.response import Response, Retry, TooLarge, Unreachable, origin, retry_after, transient

__all__ = ["Http", "Limiter", "Response", "Retry", "TooLarge", "Unreachable", "origin", "retry_after", "transient"]
