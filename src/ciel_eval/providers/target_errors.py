"""What the run does about a target's error: it asks again, gives up the case, or stops."""

from collections.abc import Callable

from ciel_eval.core.errors import NO_KEY, CallFailed, RunAborted
from ciel_eval.core.provider import Reply, Request, Runtime
from ciel_eval.http import Limiter, Response, Retrier, Retry
from ciel_eval.providers.faults import diagnose
from ciel_eval.usercode.failure import CodeFailed


class Attempts:
    """Asks the user's code again while a service that it calls may recover. All its calls share one pace."""

    def __init__(self, runtime: Runtime) -> None:
        self._retrier = Retrier(runtime, Limiter(runtime))
        self._has_answered = False

    def answer(self, attempt: Callable[[], Reply], request: Request) -> Reply:
        """Call `attempt` until it answers, retrying only a CodeFailed that a service may recover from."""
        failed = 0

        def once() -> Reply | CodeFailed:
            nonlocal failed
            try:
                return attempt()
            except CodeFailed as failure:
                failed += 1
                return failure

        outcome = self._retrier.call(once, self._triage, subject=request.case.id if request.case else None)
        if isinstance(outcome, CallFailed):
            outcome.attempts = failed
            raise outcome
        self._has_answered, outcome.failed_attempts = True, failed
        return outcome

    def _triage(self, outcome: Reply | CodeFailed) -> Retry | None:
        return None if isinstance(outcome, Reply) else retry_for(outcome, has_answered=self._has_answered)


def retry_for(failure: CodeFailed, *, has_answered: bool) -> Retry | None:
    """Return how to retry, if that may help, and correct the failure's kind. Raise RunAborted if no case can pass."""
    if failure.lacks_key:
        raise RunAborted(f"{NO_KEY} ({failure}); add it to the environment")
    if failure.status is None:
        return Retry() if failure.kind == "outage" else None
    fault = diagnose(
        Response(failure.status, {"retry-after": failure.retry_after}, failure.causes.encode(errors="replace")), None
    )
    if fault.kind == "credit":
        raise RunAborted(f"the target's account has no credit left ({failure}); add credit or raise its limit")
    # A 403, or a 401 once the key has worked, may be a tool's service refusing this one case.
    if fault.kind == "key" and failure.status != 403 and not has_answered:
        raise RunAborted(f"{NO_KEY} ({failure}); check the one in the environment")
    if fault.kind == "input":  # OpenAI refuses a request that is too large with a 429
        failure.kind, failure.rate_limited = "case", False
    return fault.retry if failure.kind == "outage" else None
