"""Starts the recorder for a target, and says what it could not see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ciel_eval.capture.recorder import Recorder, Replays
from ciel_eval.capture.replies import reports_more
from ciel_eval.capture.routes import Routing, find_routes
from ciel_eval.core.answer import Answer
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public
from ciel_eval.pipeline.job import Job
from ciel_eval.runner.budget import Budget
from ciel_eval.runner.variant import Variant

_READ_THE_VARIABLE = (
    "have its client take its address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL"
)


@contextmanager
def open_recorder(
    job: Job, run: Run, variant: Variant, runtime: Runtime, budget: Budget, replayed: Sequence[Answer]
) -> Iterator[Recorder | None]:
    """Yield a running recorder, or None if nothing can be captured. It may replay the `replayed` answers."""
    settings, role = job.settings, variant.role
    if not (settings.capture and role.is_started_by_us):
        yield None
        return
    of_no_case = job.baseline.run.requests if job.baseline and replayed else ()
    known = [*of_no_case, *(request for answer in replayed for request in answer.reply.requests)]
    keys = {request.key_variable for request in known if request.key_variable}
    routing = find_routes(runtime.env, runtime.folder if variant.old else job.tree, runtime.folder, keys)
    if not (settings.reuse or any(route.preset for route in routing.routes)):  # nothing will be replayed
        routing.stand_in_keys.clear()
    replays = Replays(bool(settings.reuse), of_no_case, known)
    recorder = (
        Recorder(routing, runtime, role.tariff, budget, replays, settings.max_requests) if routing.routes else None
    )
    try:
        yield recorder
    finally:
        loose = recorder.close() if recorder else ()
        if not variant.old:
            run.requests += loose
            if notice := _notice(run, routing, has_loose=any(request.generates for request in run.requests)):
                run.warnings.append(Public(notice))


def _notice(run: Run, routing: Routing, *, has_loose: bool) -> str | None:
    replies = [answer.reply for result in run.results for answer in result.answers if answer.error is None]
    seen = [reply for reply in replies if reply.requests]
    if not replies or (seen and not any(map(reports_more, seen))):
        return None
    if has_loose and not seen and run.setup.can.find_cases:
        return "The model requests could not be tied to tests, so no line can be blamed; run one test at a time."
    if has_loose and not seen:
        return "The target's model requests were not tied to their cases, so none is replayed; use --concurrency 1."
    cures = [f"set {name} in the environment, since {why}" for name, why in routing.doubts.items()]
    cure = "; ".join(cures) or f"{_READ_THE_VARIABLE}, and set that or the vendor's key in the environment"
    if seen:
        return f"Some of the target's model requests were not seen, and cannot be replayed. To fix that, {cure}."
    return (
        f"No model request of the target's was seen, so none is replayed, priced or compared. To fix that, {cure}."
        " If it calls no model, use --no-capture."
    )
