"""What every report says of the run as a whole, as plain text that the report then escapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from ciel_eval.core.metrics import format_cost, format_value
from ciel_eval.core.params import with_named_tools
from ciel_eval.core.run import BaselineRef, Origin, Run
from ciel_eval.core.text import count, named
from ciel_eval.core.verdict import ACCEPT_LABEL, Reason, Status, Verdict
from ciel_eval.report.workspace import denials

Tone = Status | Literal["caution", "pending"]

_LAST_SECOND = 253_402_300_799  # of the year 9999


class Facts:
    """A reason as its sentence needs it: `facts["bound"]` is one of its values or quotes."""

    def __init__(self, reason: Reason, run: Run) -> None:
        self.cases = reason.cases
        self.run = run
        self._values: Mapping[str, Any] = {**reason.values, **reason.quotes}

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name)

    def count(self, noun: str, one: str = "", many: str = "") -> str:
        """Write `2 added cases fail`, given "added case", "fails" and "fail"."""
        return f"{count(len(self.cases), noun)} {one if len(self.cases) == 1 else many or one}".strip()

    def figure(self, name: str) -> str:
        return format_value(self["metric"], self[name])

    @property
    def names(self) -> str:
        return named(self.cases)


Phrase = Callable[[Facts], str]


def verdict_of(run: Run) -> Verdict:
    if run.verdict is None:
        raise ValueError("a run can be reported only after the gate has given its verdict")
    return run.verdict


def tone(run: Run) -> Tone:
    """Pick the colour of a report. Only a pass with nothing to look at is green."""
    verdict = verdict_of(run)
    if verdict.status != "pass" or verdict.is_safe:
        return verdict.status
    return "waived" if verdict.label else "pending" if run.shard else "caution"


def is_measured(run: Run) -> bool:
    """Tell whether enough answers outlived outages and an early stop for a rate or a score to mean anything."""
    gave_up = any(reason.rule in ("too_many_errors", "aborted") for reason in verdict_of(run).errors)
    return not (gave_up and any(result.answer.error_kind not in (None, "case") for result in run.results))


def compared_with(run: Run) -> str | None:
    if not (run.baseline and verdict_of(run).comparison):
        return None
    return f"compared with {_commit(run.baseline.origin) or run.baseline.source}"


def reasons(run: Run) -> list[str]:
    """Return why the gate said no, less what the headline has already said."""
    verdict = verdict_of(run)
    return _beyond(verdict.headline, verdict.reasons)


def notes(run: Run) -> list[str]:
    """Return what a reader must know to trust the headline, the gate's own notes first."""
    verdict = verdict_of(run)
    sentences = _beyond(verdict.headline, verdict.notes)
    sentences += disclaimers(run)
    sentences += denials(run)
    sentences += (f"Warning: {warning}" for warning in run.warnings)
    if run.spend.reused or run.spend.replayed:
        saved = f", which saved {format_value('cost', run.spend.saved)}" if run.spend.saved else ""
        reused = f"Reused {count(run.spend.reused, 'answer')}"
        replayed = (
            f"Replayed {run.spend.replayed:,} of {count(run.spend.replayed + run.spend.requests, 'model request')}"
        )
        sentences.append(f"{replayed if run.spend.replayed else reused} from the baseline{saved}.")
    if run.trend:
        sentences.append(run.trend)
    return list(dict.fromkeys(sentences))


def disclaimers(run: Run) -> Iterator[str]:
    """Yield a sentence for each way in which the answers shown are not a model's own."""
    if run.setup.can.is_scripted:
        yield "The mock provider answered: no model was called."
    if run.redacted:
        yield "The text of the cases and their answers is redacted."


def changes(run: Run) -> tuple[str, ...]:
    comparison = verdict_of(run).comparison
    return comparison.changes if comparison else ()


def next_steps(run: Run) -> list[str]:
    """Say what to do after a block, in Markdown."""
    verdict = verdict_of(run)
    if verdict.status != "fail":
        return []
    comparison, rules = verdict.comparison, {reason.rule for reason in verdict.failures}
    has_patch = comparison and comparison.explanation and comparison.explanation.patch
    steps = [f"**Fix it{', or apply the patch' if has_patch else ''},** and push again."]
    if any(reason.rule == "accept_outdated" for reason in verdict.remarks):
        steps.append(f"**Accept it** again: a maintainer removes the label `{ACCEPT_LABEL}` and adds it back.")
    elif run.origin.pull_request:
        steps.append(f"**Accept it** as a deliberate trade: a maintainer adds the label `{ACCEPT_LABEL}`.")
    if rules & {"broken", "max_broken", "collapsed"} and not run.setup.can.find_cases:  # a test has no such field
        steps.append("**Mark a case as known,** to fix it later: add `known_failure: REASON` to it.")
    return steps


def details(run: Run) -> list[tuple[str, str]]:
    setup, baseline = run.setup, run.baseline
    comparison = verdict_of(run).comparison
    chance = comparison and comparison.p_value
    params = dict(with_named_tools(setup.params))
    tools = params.pop("tools") if isinstance(params.get("tools"), Mapping) else ()
    rows = {
        "Provider": setup.provider,
        "Model": setup.model,
        "Endpoint": setup.endpoint,
        "Parameters": _listed(f"{name}={value}" for name, value in params.items()),
        "Tools": _listed(tools),
        "Checks": _listed(map(str, setup.grading.checks)),
        "Judge": setup.grading.judge,
        "Simulated user": setup.grading.user,
        "Version label": run.version_label,
        "Commit": _commit(run.origin),
        "Baseline": baseline and _listed([baseline.source, _unless_named(baseline), baseline.version_label]),
        "Paired test": None if chance is None or chance == 1 else f"p = {chance:.2g}, one-sided",
        "Started": run.started_at and moment(run.started_at),
        **dict(calls_and_cost(run)),
        "Prices from": setup.prices,
    }
    return [(label, str(value)) for label, value in rows.items() if value]


def calls_and_cost(run: Run) -> list[tuple[str, str]]:
    """List this run's time, calls and cost, with repeats and asking again included."""
    spend = run.spend
    rows = [("Duration", _duration(run.duration_s)), ("Cost", _spent(spend.cost, spend.cost_at_least, spend.calls))]
    if run.setup.can.run_user_code and (spend.requests or spend.replayed):
        rows.append(("Model requests", f"{spend.requests:,} sent, {spend.replayed:,} replayed"))
    others = {
        "Judge's cost": (spend.judge_cost, spend.judge_cost_at_least, spend.judge_calls),
        "Simulated user's cost": (spend.user_cost, spend.user_cost_at_least, spend.user_calls),
    }
    return rows + [(name, _spent(*spent)) for name, spent in others.items() if spent[-1]]


def moment(unix_time: float, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    return datetime.fromtimestamp(min(max(0, unix_time), _LAST_SECOND), UTC).strftime(form)


def _beyond(headline: str, sentences: Iterable[str]) -> list[str]:
    return [sentence for sentence in sentences if sentence.rstrip(".").lower() not in headline.lower()]


def _unless_named(baseline: BaselineRef) -> str:
    commit = _commit(baseline.origin)
    return "" if commit in baseline.source else commit


def _commit(origin: Origin) -> str:
    return " at ".join(part for part in (origin.branch, (origin.commit or "")[:7]) if part)


def _listed(parts: Iterable[str | None]) -> str:
    return ", ".join(part for part in parts if part)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:,.0f} min {seconds % 60 // 1:.0f} s"


def _spent(cost: float | None, at_least: float, calls: int) -> str:
    return f"{format_cost(cost, at_least)} for {count(calls, 'call')}"
