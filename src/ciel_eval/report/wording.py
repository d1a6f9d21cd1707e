"""Puts a verdict into English. No other module words a rule, and none reads these sentences for their meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ciel_eval.core.metrics import FIELD_SCORE
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, named, one_line
from ciel_eval.core.verdict import ACCEPT_LABEL, SKIP_LABEL, Reason, Verdict
from ciel_eval.report import changes, coverage
from ciel_eval.report.overview import Facts, Phrase
from ciel_eval.report.view import view_of

_CONCERNS_IN_A_HEADLINE = 3
_SAID_BESIDE_A_LABEL = ("removed_passing", "edited_failing", "added_failing", "reference_moved", "loosened")


def put_into_words(run: Run) -> None:
    """Add the sentences to the verdict. Call it after masking and redacting, so they hold only what may be shown."""
    assert run.verdict
    verdict, comparison = run.verdict, run.verdict.comparison
    if comparison:
        where = (run.baseline and run.baseline.origin.branch) or "the baseline"
        evidence = view_of(run).evidence
        comparison = replace(
            comparison,
            evidence={case_id: evidence(tally, where) for case_id, tally in comparison.tallies.items()},
            changes=tuple(_sentence(clause(reason, run)) for reason in comparison.differences),
        )
    notes = (_note(reason, run) for reason in verdict.remarks + verdict.concerns)
    run.verdict = replace(
        verdict,
        headline=_headline(run, verdict),
        reasons=tuple(_sentence(clause(reason, run)) for reason in verdict.errors + verdict.failures),
        notes=tuple(filter(None, notes)),
        comparison=comparison,
    )


def clause(reason: Reason, run: Run) -> str:
    """Word a reason for a headline, with no capital and no full stop."""
    phrase = view_of(run).clauses.get(reason.rule) or _CLAUSES[reason.rule]
    return phrase(Facts(reason, run)).removesuffix(".")


def _note(reason: Reason, run: Run) -> str:
    if phrase := view_of(run).notes.get(reason.rule) or _NOTES.get(reason.rule):
        return phrase(Facts(reason, run))
    said = clause(reason, run)
    return _sentence(f"{said}: {named(reason.cases)}" if reason.cases else said)


def _headline(run: Run, verdict: Verdict) -> str:
    if verdict.errors:
        why = clause(verdict.errors[0], run)
        if verdict.label:
            return f"Waived by the label {verdict.label}, not evaluated: {why}"
        return f"Not evaluated: {why}" if run.aborted and not run.results else f"Could not evaluate: {why}"
    if run.shard:
        return f"Not decided yet: shard {run.shard.index} of {run.shard.count} has gathered its answers"
    view = view_of(run)
    figures = view.figures(run)
    if verdict.failures:
        opening = {None: "Blocked", ACCEPT_LABEL: "Accepted", SKIP_LABEL: "Waived"}[verdict.label]
        by_label = f" by the label {verdict.label}" if verdict.label else ""
        first = verdict.failures[0]
        gives_rate = first.values.get("metric") == "pass_rate" and not first.values.get("tag")
        few = [reason for reason in verdict.concerns if reason.rule == "few_compared"]
        if verdict.comparison is None:
            figures = "not compared" if gives_rate else figures + view.not_compared
        elif few and gives_rate and first.rule == "limit":  # the rate of those few would contradict the suite's
            figures = clause(few[0], run)
        # A label lets the change through, so what else it does must be as plain as on any pass.
        besides = [reason for reason in verdict.concerns if verdict.label and reason.rule in _SAID_BESIDE_A_LABEL]
        if first.rule != "critical_set_aside":
            besides += (reason for reason in verdict.concerns if reason.rule == "marked_known")
        fields = [reason for reason in verdict.remarks if reason.rule == "field_dropped"][:1]
        fields = [reason for reason in fields if reason.values["metric"] != first.values.get("metric")]
        why = ", and ".join(clause(reason, run) for reason in (first, *fields, *besides))
        return f"{opening}{by_label}: {why}; {figures}"
    if verdict.concerns:
        only_recorded = any(reason.rule == "only_recorded" for reason in verdict.concerns)
        said = [clause(r, run) for r in verdict.concerns if not (only_recorded and r.rule == "not_compared")]
        shown, more = said[:_CONCERNS_IN_A_HEADLINE], said[_CONCERNS_IN_A_HEADLINE:]
        return f"Not blocked, but {', and '.join(shown)}{', and more' * bool(more)}; {figures}"
    return view.all_clear(run)


def _sentence(clause: str) -> str:
    """Make a sentence of a clause. The name of a metric or a flag keeps its spelling, even at the start."""
    opening = clause[0].upper() if clause.startswith(("the ", "a ", "an ", "no ", "only ", "every ")) else clause[0]
    return f"{opening}{clause[1:].removesuffix('.')}."


def _share(value: float) -> str:
    return f"{value * 100:g}%"


def _points(drop: float) -> str:
    return f"{drop * 100:.{1 if drop >= 0.001 else 3}f} points"


def _chance(p_value: float) -> str:
    return "p < 0.0001" if p_value < 0.0001 else f"p = {p_value:.2g}"


def _fixed(fixed: int) -> str:
    return f"{fixed:,} {'was' if fixed == 1 else 'were'} fixed" if fixed else "none was fixed"


def _aside(text: str | None, limit: int = 200) -> str:
    return f" ({one_line(text, limit)})" if text else ""


def _room(facts: Facts) -> str:
    """Say why a loss is too much, where --max-drop or an earlier loss has a part in that."""
    allowed = "is allowed" if facts["max_drop"] is None else f"--max-drop {_share(facts['max_drop'])} allows"
    if facts["over"] and facts["balance"]:
        is_rate = facts["metric"] in (None, "pass_rate")
        earlier = _points(facts["balance"]) if is_rate else facts.figure("balance")
        return f", which with the {earlier} already lost since main's best level is more than {allowed}"
    return f", more than {allowed}" if facts["over"] and facts["max_drop"] is not None else ""


def _broken(facts: Facts) -> str:
    return f"{facts.count('case', 'broke')} and {_fixed(facts['fixed'])}{_room(facts)}"


def _max_broken(facts: Facts) -> str:
    tagged = f" tagged '{facts['tag']}'" if facts["tag"] else ""
    return f"{facts.count('case')}{tagged} broke, above the limit of {facts['bound']:,}"


def _limit(facts: Facts) -> str:
    side = "below the minimum" if facts["kind"] == "min" else "above the maximum"
    value, bound = facts.figure("value"), facts.figure("bound")
    return f"{_figure_name(facts)} is {'just' if value == bound else f'{value},'} {side} of {bound}"


def _rise(facts: Facts) -> str:
    moved = f"from {facts.figure('before')} to {facts.figure('now')}"
    return f"{facts['metric']} rose {moved}, more than the {_share(facts['bound'])} allowed"


def _figure_name(facts: Facts) -> str:
    if facts["label"]:
        return f"the recall of the class '{facts['label']}'"
    name = "the pass rate" if facts["metric"] == "pass_rate" else facts["metric"]
    return f"{name} of the tag '{facts['tag']}'" if facts["tag"] else name


def _drop(facts: Facts) -> str:
    if facts["losses"] is not None:
        place = facts["metric"].removeprefix("pairwise.")
        by = f" by the pairwise check number {place}" if place != "1" else ""
        return f"{count(facts['losses'], 'answer')} lost to the baseline's{by} and {facts['wins'] or 'none'} won"
    if facts["metric"] == "pass_rate":
        return f"{_figure_name(facts)} dropped by {_points(facts['size'])}{' when asked again' * facts['repeated']}"
    if facts["before"] is None or facts["now"] >= facts["before"]:
        return f"{facts['metric']} dropped by {facts.figure('size')}"
    return f"{facts['metric']} dropped from {facts.figure('before')} to {facts.figure('now')}"


def _dropped(facts: Facts) -> str:
    proof = f", more than noise explains ({_chance(facts['p_value'])})" if facts["p_value"] else ""
    return f"{_drop(facts)}{_room(facts) or proof}"


def _collapsed(facts: Facts) -> str:
    if facts["label"]:
        return _dropped_from(f"the class '{facts['label']}' collapsed: its recall", facts)
    return f"the tag '{facts['tag']}' collapsed: {len(facts.cases):,} of its {count(facts['total'], 'case')} broke"


def _in_doubt(what: str, facts: Facts) -> str:
    doubt = f"{what}, which could be neither confirmed nor put down to noise ({facts.names})"
    return f"{_sentence(doubt)} --fail-inconclusive blocks on such a loss."


def _could_not_ask(facts: Facts) -> str:
    if facts["detectable"] is None:
        return "No case could be asked again, and this suite is too small to confirm any drop without that."
    smallest = _points(facts["detectable"])
    return f"No case could be asked again, so the smallest drop this suite could detect is {smallest}."


def _undecided(facts: Facts) -> str:
    return (
        f"{facts.count('case', 'does', 'do')} worse ({facts.names}), and no further answer could tell that from noise; "
        "run 'ciel-eval regression' with a provider that can be asked again, "
        "or add --deterministic if the answers never vary"
    )


def _not_judged(facts: Facts) -> str:
    cure = "the baseline is redacted" if facts["redacted"] else "'ciel-eval regression' has the judge do that"
    return f"{facts.count('answer', 'was', 'were')} not compared with the baseline's by the pairwise check; {cure}"


def _not_compared(facts: Facts) -> str:
    if not facts["has_baseline"]:
        return f"Not compared: {(facts.run.no_baseline or 'there is no baseline').removesuffix('.')}."
    edited = f" ({count(facts['edited'], 'case')} edited or graded differently)" if facts["edited"] else ""
    return f"Not compared: the baseline shares no case with this run{edited}."


def _accept_outdated(facts: Facts) -> str:
    commit = f"commit {facts['commit'][:7]}" if facts["commit"] else "an earlier commit"
    covers = "covers only what failed there" if facts["known"] else "no failure is on record for that commit"
    new = f" New since then: {facts.names}." if facts.cases else ""
    cure = "To accept these too, remove the label and add it again."
    return f"The label {ACCEPT_LABEL} was given for {commit}, and {covers}.{new} {cure}"


_WHY_ONLY_RECORDED = {
    False: "A pairwise check needs a baseline: these results can be the next run's.",
    True: "The baseline has no answer to a case that is new, was edited, or errored there.",
}


def _only_recorded(facts: Facts) -> str:
    return f"the run only recorded {facts.count('answer')}, with no pairwise comparison"


def _dropped_from(subject: str, facts: Facts) -> str:
    return f"{subject} dropped from {facts['before']:.1%} to {facts['now']:.1%}"


def _of_all(cases: Sequence[str], total: int) -> str:
    return f"{len(cases):,} of {count(total, 'case')}"


_CLAUSES: Mapping[str, Phrase] = {
    # Errors.
    "aborted": lambda f: f["error"] or f.run.aborted or "the run stopped early",
    "no_cases": lambda f: "the suite has no cases",
    "too_many_errors": lambda f: (
        f"{_of_all(f.cases, f['total'])} errored, above the limit of {_share(f['bound'])}{_aside(f['error'])}"
    ),
    "critical_hidden": lambda f: f"an error hid the outcome of {f.count('critical case')} ({f.names})",
    "nothing_passes": lambda f: "no case passes here or on the baseline, so the suite measures nothing",
    "all_set_aside": lambda f: "every case is a known failure or has no check, so the suite measures nothing",
    "undecided": _undecided,
    "not_judged": _not_judged,
    "judge_errored": lambda f: f"the judge gave no verdict in {_of_all(f.cases, f['total'])}{_aside(f['error'])}",
    "judge_follows_position": lambda f: (
        f"the judge chose by position in {f['followed']:,} of {count(f['total'], 'comparison')}, "
        "and such a choice measures nothing"
    ),
    "unknown_tag": lambda f: f"a limit names the tag '{f['tag']}', which no case has",
    "unknown_value": lambda f: (
        f"{f['metric']} has a limit, but its value is unknown"
        + "; set the model's price with --price" * f["metric"].startswith("cost")
    ),
    # Failures.
    "broken": _broken,
    "max_broken": _max_broken,
    "critical_broken": lambda f: f"{f.count('critical case', 'broke')} ({f.names})",
    "critical_failed": lambda f: f"{f.count('critical case', 'failed')} ({f.names})",
    "critical_removed": lambda f: f"{f.count('critical case', 'was', 'were')} removed ({f.names})",
    "critical_unmarked": lambda f: f"{f.count('case', 'is', 'are')} no longer marked critical ({f.names})",
    "dropped": _dropped,
    "collapsed": _collapsed,
    "critical_set_aside": lambda f: (
        f"{f.count('critical case', 'was', 'were')} marked as a known failure or left with no check ({f.names}), "
        f"which needs the label {ACCEPT_LABEL}"
    ),
    "now_skipped": lambda f: f"{f.count('test', 'is', 'are')} now skipped ({f.names})",
    "inconclusive": lambda f: "the drop is inconclusive, and --fail-inconclusive is set",
    "limit": _limit,
    "rise": _rise,
    # Concerns.
    "not_compared": lambda f: "not compared with a baseline",
    "only_recorded": _only_recorded,
    "no_writes": lambda f: f"{f['names']} in --writes matches no known tool, so those writes are not compared",
    "writes_hidden": lambda f: "redacted results keep no tool calls, so the writes were not compared",
    "writes_unreported": lambda f: (
        f"{f.count('case', 'writes', 'write')} on one side, and the target reported no tool calls on the other"
    ),
    "results_misspelt": lambda f: f"{f['tools']} really ran, since tool_results spells the name differently",
    "new_tools": lambda f: f"{f.count('case', 'calls', 'call')} a tool that the baseline never called ({f['tools']})",
    "asked_no_model": lambda f: (
        f"{f.count('case')} asked no model, unlike the baseline (is a cache on, or is the recorder bypassed?)"
    ),
    "reference_unread": lambda f: f"no check reads the reference of {f.count('case')} (add a check such as contains)",
    "unchecked": lambda f: f"{f.count('case', 'has', 'have')} no check",
    "skipped": lambda f: f"{f.count('test', 'was', 'were')} skipped",
    "removed_failing": lambda f: f"{f.count('failing test', 'was', 'were')} removed",
    "marked_known": lambda f: f"{f.count('case', 'was', 'were')} newly marked as a known failure",
    "known_fails_again": lambda f: (
        f"{f.count('case')} marked as a known failure passed on the baseline, and failed here"
    ),
    "field_dropped": lambda f: _dropped_from(f"the field '{f['metric'].removeprefix(FIELD_SCORE)}'", f),
    "few_compared": lambda f: f"only {f['shared']:,} of {count(f['total'], 'case')} could be compared",
    "main_uncompared": lambda f: (
        f"only {f['shared']:,} of the baseline's {count(f['total'], 'case')} could be compared, "
        f"which needs the label {ACCEPT_LABEL}"
    ),
    "partial": lambda f: f"only {f['ran']:,} of {count(f['total'], 'case')} ran",
    "unconfirmed_drop": lambda f: f"{_drop(f)}, which could be noise",
    "figure_drifted": lambda f: f"{_figure_name(f)} dropped, and the baseline, asked again, does no better",
    "unconfirmed": lambda f: f"{f.count('case', 'does', 'do')} worse, which could be noise",
    "critical_in_doubt": lambda f: f"{f.count('critical case', 'failed')} without being confirmed as broken",
    "drifted": lambda f: f"{f.count('case', 'newly fails', 'newly fail')}, as the baseline does when asked again",
    "errored": lambda f: f"{_of_all(f.cases, f['total'])} errored",
    "removed_passing": lambda f: f"{f.count('passing case', 'was', 'were')} removed",
    "edited_failing": lambda f: f.count("edited case", "fails", "fail"),
    "fails_new_checks": lambda f: (
        f"{f.count('case')} that passed on the baseline {'fails' if len(f.cases) == 1 else 'fail'} the new checks"
    ),
    "added_failing": lambda f: f.count("added case", "fails", "fail"),
    "reference_moved": lambda f: (
        f"{f.count('edited case', 'passes', 'pass')}, and --redact hides what was edited"
        if f["redacted"]
        else f"{f.count('case', 'passes', 'pass')} with a changed reference"
    ),
    "loosened": lambda f: f"the gate was loosened ({f['settings']})",
    "rise_unmeasured": lambda f: f"the limit on a rise in {f['metric']} was not applied",
    **changes.CLAUSES,
    **coverage.CLAUSES,
}

# Remarks, and the concerns that have more to say than their clause. An empty one is said elsewhere in every report.
_NOTES: Mapping[str, Phrase] = {
    "broken": lambda f: "",
    "loosened": lambda f: "",
    "not_compared": _not_compared,
    "unconfirmed": lambda f: _in_doubt(f"{f.count('case', 'does', 'do')} worse", f),
    "unconfirmed_drop": lambda f: _in_doubt(_drop(f), f),
    "few_compared": lambda f: (
        f"Only {f['shared']:,} of {count(f['total'], 'case')} could be compared, "
        "so the least pass rate applies as it does with no baseline."
    ),
    "errored": lambda f: (
        f"{_of_all(f.cases, f['total'])} errored, and an errored case counts as not passed: {f.names}."
    ),
    "drifted": lambda f: (
        f"Asked again, the baseline fails {f.count('case')} too ({f.names}), "
        "so the model or something else outside this change has changed."
    ),
    "could_not_ask": _could_not_ask,
    "only_recorded": lambda f: f"{_sentence(_only_recorded(f))} {_WHY_ONLY_RECORDED[f['has_baseline']]}",
    "longer_wins": lambda f: (
        f"The longer answer won {f['longer']:,} of the {f['total']:,} comparisons that had a winner. "
        "Read a few: the judge may be rewarding length alone."
    ),
    "known_failures": lambda f: f"Set aside by known_failure, and left out of the comparison: {f.names}.",
    "known_passes": lambda f: f"{f.count('known failure', 'passes', 'pass')} again, so the mark can go: {f.names}.",
    "rise_unmeasured": lambda f: f"The limit on a rise in {f['metric']} was not applied: it has no baseline figure.",
    "rise_in_noise": lambda f: f"{_rise(f)}, but noise can explain that, so it does not block.",
    "recovered": lambda f: f"Errored on the baseline, so not counted as fixed: {f.names}.",
    "shard": lambda f: "A shard applies no gate. `ciel-eval merge` joins the shards and decides.",
    "accepted": lambda f: f"The gate said no; the label {ACCEPT_LABEL} accepts this change as a deliberate trade.",
    "waived": lambda f: f"The label {SKIP_LABEL} waives the gate: nothing shows that this change does no harm.",
    "accept_covers_no_error": lambda f: f"The label {ACCEPT_LABEL} never waives an error; {SKIP_LABEL} does.",
    "accept_outdated": _accept_outdated,
}
