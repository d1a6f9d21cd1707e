"""Watches a suite over time: gives each run its trend, records it, and alerts when its state changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from ciel_eval.core.errors import INTERRUPTED, CielEvalError, UsageError
from ciel_eval.core.history import MAX_IDS, AlertRules, Entry, series_name
from ciel_eval.core.metrics import scores_in_use, summarise, unit_of
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Run
from ciel_eval.core.text import one_line, shorten
from ciel_eval.core.verdict import Verdict
from ciel_eval.notify.problems import STEP, Condition, alert_limits, assess, still_wrong
from ciel_eval.report.history import summary
from ciel_eval.trends import analyse, series_of

if TYPE_CHECKING:
    from ciel_eval.notify.channels import Channel

_CHANNEL_VARIABLES = {"Slack": ("SLACK_WEBHOOK_URL",), "Mail": ("SMTP_HOST", "SMTP_TO")}
_LONGEST_ID = 120


class Monitor:
    def __init__(self, history: Path | None, rules: AlertRules, runtime: Runtime) -> None:
        """Connect the channels, and raise UsageError for a file that is no history, before any call is paid for."""
        self._history = history
        self._rules = rules
        self._secrets = runtime.secrets
        self._interrupt = runtime.stop
        self._channels, self.warnings = _connect(replace(runtime, stop=Event()))
        if not self._channels and not self.warnings and replace(rules, pull_requests=False) != AlertRules():
            self.warnings.append("No alert can be sent: set SLACK_WEBHOOK_URL, or SMTP_HOST and SMTP_TO")
        self.warnings += self._read()[1]

    def observe(self, run: Run, *, record: bool, trial: bool = False) -> list[str]:
        """Set `run.trend`, alert, and append the run to the history if `record`. Whatever fails is a warning.

        A `trial`, such as a feature branch's run, is treated as a pull request's. A partial run is no point
        in a series of whole ones.
        """
        if run.verdict is None or run.shard is not None or not (self._history or self._channels):
            return []
        warnings: list[str] = []
        trial = trial or run.origin.pull_request
        # A cancelled run says nothing about the suite. A merged run takes `aborted` from its shards.
        cancelled = run.aborted == INTERRUPTED or bool(run.aborted and self._interrupt.is_set())
        channels = [] if cancelled or (trial and not self._rules.pull_requests) else self._channels
        try:
            # Read again: other runs may have ended, and alerted, while this one was asking.
            past = [entry for entry in self._read()[0] if entry.series == series_name(run.suite, run.mode)]
        except CielEvalError as error:
            past, record = [], False
            warnings.append(f"The run was not recorded: {error}")
        if run.partial and not (record and _is_series_of_its_own(run, past)):
            if self._history and not trial:
                warnings.append("The run was not recorded: it covers only some of the cases; give it its own --name")
            record = False
        entry = _entry(run, run.verdict, self._rules)
        warnings += _unapplied_limits(entry, self._rules)
        if self._history and record and not trial:
            warnings += self._record(self._history, run, run.verdict, past, entry, channels)
        else:
            run.trend = summary(analyse(past)[0]) if past else None
            # It is not one of the series, so it neither inherits the series' problems nor ends them.
            if channels:
                conditions = assess(run, run.verdict, series_of([entry]), "each-run", ())
                warnings += self._alert(channels, entry, conditions, {})[1]
        # Beside a run that measured nothing, the trend's latest value would be taken for that run's.
        run.trend = self._clean(run.trend) if run.trend and run.verdict.status != "error" else None
        return list(map(self._clean, warnings))

    def _read(self) -> tuple[list[Entry], list[str]]:
        if self._history is None or not self._history.exists():
            return [], []
        from ciel_eval.store.history import read_history

        history = read_history(self._history)
        return history.entries, history.warnings

    def _record(
        self, path: Path, run: Run, verdict: Verdict, past: Sequence[Entry], entry: Entry, channels: Sequence["Channel"]
    ) -> list[str]:
        from ciel_eval.store.history import append

        [series] = analyse([*past, entry])
        run.trend = summary(series)
        # Of overlapping runs, the one that ended last holds the state. Lines with no verdict are another tool's.
        ours = (earlier for earlier in reversed(past) if earlier.verdict)
        last = max(ours, key=lambda earlier: earlier.time + (earlier.duration_s or 0), default=entry)
        # A step that is over stays in view until every channel has heard so.
        steps = (key for told in last.alerted.values() for key in told if key.startswith(STEP))
        conditions = assess(run, verdict, series, self._rules.rule, {*last.problems, *steps})
        alerted = last.alerted
        warnings: list[str] = []
        try:
            alerted, warnings = self._alert(channels, entry, conditions, alerted)
        finally:  # an interrupt during a slow delivery must not cost the run its line
            try:
                append(path, replace(entry, problems=still_wrong(conditions, last.problems), alerted=alerted))
            except CielEvalError as error:
                warnings.append(f"The run was not recorded: {error}")
        return warnings

    def _alert(
        self,
        channels: Sequence["Channel"],
        entry: Entry,
        conditions: Sequence[Condition],
        before: Mapping[str, tuple[str, ...]],
    ) -> tuple[Mapping[str, tuple[str, ...]], list[str]]:
        """Send the alerts, and return what each channel now knows. One that was not reached is tried next time."""
        alerted, warnings = dict(before), []
        for channel in channels:
            from ciel_eval.notify.channels import compose

            told = before.get(channel.name, ())
            try:
                if alert := compose(entry, conditions, told, self._secrets):
                    warnings += channel.send(alert)
            except CielEvalError as error:
                warnings.append(f"The {channel.name} alert was not delivered: {error}")
            else:
                alerted[channel.name] = still_wrong(conditions, told)
        return {name: keys for name, keys in alerted.items() if keys}, warnings

    def _clean(self, text: str) -> str:
        return one_line(self._secrets.mask(text), 500)


def _connect(runtime: Runtime) -> tuple[list["Channel"], list[str]]:
    """Return the channels, and a warning for each that is set up wrongly: a mistyped secret must not block a merge."""
    connected, warnings = [], []
    for kind, variables in _CHANNEL_VARIABLES.items():
        if any(runtime.env.get(name, "").strip() for name in variables):
            from ciel_eval.notify import channels  # most runs have none, and need neither smtplib nor requests

            try:
                connected.append(getattr(channels, kind)(runtime))
            except UsageError as error:
                warnings.append(f"{kind} alerts are off: {error}")
    return connected, warnings


def _is_series_of_its_own(run: Run, past: Sequence[Entry]) -> bool:
    """Tell whether the last run was nearer to this partial one's size than to the whole suite's."""
    last = next((entry.cases for entry in reversed(past) if entry.cases), None)
    return last is None or abs(last - len(run.counted)) < abs(last - (run.total_cases or 0))


def _entry(run: Run, verdict: Verdict, rules: AlertRules) -> Entry:
    figures = summarise([result.answer for result in run.counted])
    # A reused answer's time is an earlier run's. Counted again, it would make the series look steadier than it is.
    if any(result.answer.reused for result in run.counted):
        fresh = summarise([result.answer for result in run.counted if not result.answer.reused])
        figures |= {name: fresh.get(name) for name in figures if unit_of(name) == "ms"}
    metrics = {name: value for name, value in figures.items() if value is not None}
    gates = {(limit.metric, limit.kind, limit.bound) for limit in verdict.limits if limit.tag is None}
    own = [limit for limit in alert_limits(rules, metrics) if (limit.metric, limit.kind, limit.bound) not in gates]
    used = {*scores_in_use(run, metrics), *(limit.metric for limit in (*verdict.limits, *own))}
    comparison = verdict.comparison
    mixed = (result.case.id for result in run.results if len({a.passed for a in result.answers if not a.error}) > 1)
    return Entry(
        run_id=run.id,
        suite=run.suite,
        time=run.started_at,
        metrics=metrics,
        mode=run.mode,
        verdict=verdict.status,
        version_label=run.version_label,
        origin=run.origin,
        model="/".join(filter(None, (run.setup.provider, run.setup.model))) or None,
        cases=len(run.counted),
        duration_s=round(run.duration_s, 3),
        limits=(*verdict.limits, *own),
        unused=tuple(name for name in metrics if name not in used),
        flaky=_capped(dict.fromkeys([*(comparison.flaky if comparison else ()), *mixed])),
        broken=_capped(comparison.broken if comparison else ()),
        failing=_capped(result.case.id for result in run.results if not result.passed),
    )


def _capped(case_ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(shorten(case_id, _LONGEST_ID) for case_id in islice(case_ids, MAX_IDS))


def _unapplied_limits(entry: Entry, rules: AlertRules) -> list[str]:
    unknown = [name for name in {**rules.minimums, **rules.maximums} if entry.measured and name not in entry.metrics]
    return [f"The alert limit on '{name}' was not applied: this run did not measure it" for name in unknown]
