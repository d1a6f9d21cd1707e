"""What can go wrong, sorted by what the run does about it."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

# case: the case's own doing (the target raised, the request is too long). outage: the service's.
# check: the answer arrived but could not be graded. skipped: the run stopped before asking.
ErrorKind = Literal["case", "outage", "check", "skipped"]
INTERRUPTED = "the run was interrupted"
NO_KEY = "the target has no working key"  # begins the reason for stopping


class CielEvalError(Exception):
    """An expected failure. Its message is one line that names the place and the cure."""

    exit_code = 3
    may_quote = False  # its message may hold the text of a case, so --redact withholds it


class UsageError(CielEvalError):
    """Wrong usage, config or data, found before any paid call."""

    exit_code = 2
    may_quote = True


class MissingKey(UsageError):
    """A provider needs a key that the environment does not hold."""

    may_quote = False


class UnfitBaseline(UsageError):
    """The baseline cannot serve this run."""

    may_quote = False


class RunAborted(CielEvalError):
    """No further call is worth making: a refused key, an empty account, a dead provider, a spent budget."""

    may_quote = True


class CallFailed(CielEvalError):
    """One answer could not be had or graded. The other cases go on."""

    attempts = 1  # each may have cost something

    def __init__(self, message: str, kind: ErrorKind, *, rate_limited: bool = False) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.rate_limited = rate_limited  # an outage that no case can cause, however long it lasts


class CheckRaised(CallFailed):
    """A check's own code raised on a reply. Unlike a judge's outage, that says something about the reply."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "check")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Suggest the likely name for an unknown one, or else list the choices."""
    choices = sorted(known)
    likely = get_close_matches(word.lower(), choices, n=1, cutoff=0.7)
    return f"did you mean '{likely[0]}'?" if likely else f"use one of: {', '.join(choices)}"
