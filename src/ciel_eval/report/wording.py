"""Puts a verdict into English. No other module words a rule, and none reads these sentences for their meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ciel_eval.core.metrics import FIELD_SCORE
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, named, one_line
from ciel_eval.core.verdict import ACCEPT_LABEL, SKIP_LABEL, Reason, Verdict
from ciel_eval.report import changes
from ciel_eval.report.overview import Facts, Phrase
from ciel_eval.report.view import view_of

_CONCERNS_IN_A_HEADLINE = 3
_SAID_BESIDE_A_LABEL = ("removed_passing", "edited_failing", "added_failing", "reference_moved", "loosened")


def put_into_words(run: Run) -> None:
    """Call it after masking and redacting, so that the sentences hold only what may be published."""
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
    """Short enough for a headline, with no capital and no full stop."""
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
        fields = [reason for reason in verdict.remarks if reason.rule == "field_fell"][:1]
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
    """The name of a metric or a flag keeps its spelling, even at the start."""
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


def _broken(facts: Facts) -> str:
    limit = "" if facts["max_drop"] is None else f", more than --max-drop {_share(facts['max_drop'])} allows"
    return f"{facts.count('case', 'broke')} and {_fixed(facts['fixed'])}{limit}"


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
    name = "the pass rate" if facts["metric"] == "pass_rate" else facts["metric"]
    return f"{name} of the tag '{facts['tag']}'" if facts["tag"] else name


def _fell(subject: str, how_far: str, facts: Facts) -> str:
    again = " when asked again" if facts["repeated"] and facts["now"] is None else ""
    proof = f", more than noise explains ({_chance(facts['p_value'])})" if facts["p_value"] else ""
    return f"{subject} fell {how_far}{again}{proof}"


def _unresolved(facts: Facts) -> str:
    if not facts["metric"]:
        return facts.count("case", "newly fails", "newly fail")
    size = _points(facts["drop"]) if facts["metric"] == "pass_rate" else facts.figure("drop")
    return f"{_figure_name(facts)} is down by {size}"


def _could_not_ask(facts: Facts) -> str:
    if facts["detectable"] is None:
        return "No case could be asked again, and this suite is too small to confirm any drop without that."
    smallest = _points(facts["detectable"])
    return f"No case could be asked again, so the smallest drop this suite could detect is {smallest}."


def _inconclusive(facts: Facts) -> str:
    cure = "--fail-inconclusive blocks on such a drop."
    if facts["asked"]:
        return f"Inconclusive: the drop could be neither confirmed nor put down to noise ({facts.names}). {cure}"
    return (
        f"Inconclusive: the drop could not be told from noise. {_could_not_ask(facts)} "
        f"--deterministic counts every changed outcome, and {cure}"
    )


def _anchor(facts: Facts) -> str:
    return f"commit {facts['commit'][:7]}, the last accepted run" if facts["commit"] else "the last accepted run"


def _since_anchor(facts: Facts) -> str:
    return f"the suite has lost {_points(facts['lost'])} since {_anchor(facts)}"


def _lost_since_anchor(facts: Facts) -> str:
    rest = "This change does not add to that; one that does is blocked until it is accepted."
    return f"{_sentence(_since_anchor(facts))} {rest if facts['beyond_noise'] else 'Chance can still explain that.'}"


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


def _lost_and_won(facts: Facts) -> str:
    by = f" by the pairwise criterion number {facts['criterion']}" if facts["criterion"] else ""
    return f"{count(facts['losses'], 'answer')} lost to the baseline's{by} and {facts['wins'] or 'none'} won"


def _pairwise_inconclusive(facts: Facts) -> str:
    cure = " With more cases, or a baseline made with --repeats 4, it could tell." if facts["one_rival"] else ""
    return (
        f"Inconclusive: {_lost_and_won(facts)}, which the gate could neither confirm nor put down to noise "
        f"({facts.names}).{cure} --fail-inconclusive blocks on such a loss."
    )


def _behind_anchor(facts: Facts) -> str:
    return (
        f"the answers have got worse since {_anchor(facts)} ({facts['losses']:,} lose to it and {facts['wins']:,} win)"
    )


_WHY_ONLY_RECORDED = {
    "no_baseline": "A pairwise check needs a baseline: these results can be the next run's.",
    "redacted": "The baseline is redacted, so it holds no answers for the judge to read.",
    "new": "The baseline has no answer to a new or edited case.",
    "not_judged": "The judge was not shown the baseline's answers. 'ciel-eval regression' does that.",
}


def _only_recorded(facts: Facts) -> str:
    return f"the run only recorded {facts.count('answer')}, with no pairwise comparison"


def _fell_from(subject: str, facts: Facts) -> str:
    return f"{subject} fell from {facts['before']:.1%} to {facts['now']:.1%}"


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
    "all_known": lambda f: "every case is marked as a known failure, so the suite measures nothing",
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
    "suite_fell": lambda f: _fell("the suite as a whole", f"by {_points(f['size'])}", f),
    "score_fell": lambda f: _fell(f["metric"], f"from {f.figure('before')} to {f.figure('now')}", f),
    "tag_fell": lambda f: _fell(_figure_name(f), f"by {_points(f['size'])}", f),
    "tag_collapsed": lambda f: (
        f"{_of_all(f.cases, f['total'])} tagged '{f['tag']}' broke, far more than in the rest of the suite"
    ),
    "below_anchor": lambda f: f"{_since_anchor(f)}, and this change adds to the loss",
    "class_collapsed": lambda f: _fell_from(f"the class '{f['label']}' collapsed: its recall", f),
    "more_classes_collapsed": lambda f: (
        f"{f['classes']:,} more {'class' if f['classes'] == 1 else 'classes'} collapsed"
    ),
    "pairwise_lost": lambda f: f"{_lost_and_won(f)}, more than noise explains ({_chance(f['p_value'])})",
    "critical_lost": lambda f: f"{f.count('critical case', 'loses', 'lose')} to the baseline's answer ({f.names})",
    "pairwise_below_anchor": lambda f: f"{_behind_anchor(f)}, and this change adds to the loss",
    "critical_set_aside": lambda f: (
        f"{f.count('critical case', 'was', 'were')} marked as a known failure ({f.names}), "
        f"which needs the label {ACCEPT_LABEL}"
    ),
    "inconclusive_blocks": lambda f: "the drop is inconclusive, and --fail-inconclusive is set",
    "limit": _limit,
    "rise": _rise,
    # Concerns.
    "not_compared": lambda f: "not compared with a baseline",
    "only_recorded": _only_recorded,
    "pairwise_inconclusive": lambda f: f"inconclusive: {_lost_and_won(f)}, which could be noise",
    "critical_lost_in_doubt": lambda f: (
        f"{f.count('critical case', 'lost')} to the baseline's answer, which could be noise"
    ),
    "writes_changed": lambda f: f"{f.count('passing case', 'writes', 'write')} something other than on the baseline",
    "no_writes": lambda f: "--writes matches no tool that was expected or called, so effects compares nothing",
    "marked_known": lambda f: f"{f.count('case', 'was', 'were')} newly marked as a known failure",
    "known_fails_again": lambda f: (
        f"{f.count('case')} marked as a known failure passed on the baseline, and failed here"
    ),
    "field_fell": lambda f: _fell_from(f"the field '{f['metric'].removeprefix(FIELD_SCORE)}'", f),
    "few_compared": lambda f: f"only {f['shared']:,} of {count(f['total'], 'case')} could be compared",
    "partial": lambda f: f"only {f['ran']:,} of {count(f['total'], 'case')} ran",
    "inconclusive": lambda f: f"inconclusive: {_unresolved(f)}, which could be noise",
    "unconfirmed": lambda f: f"{f.count('case', 'newly fails', 'newly fail')}, which could be noise",
    "critical_in_doubt": lambda f: f"{f.count('critical case', 'failed')} without being confirmed as broken",
    "drifted": lambda f: f"{f.count('case', 'newly fails', 'newly fail')} because the model drifted",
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
    "accepted_ahead": lambda f: "what failed was accepted in a pull request ahead in the merge queue",
    **changes.CLAUSES,
}

# Remarks, and the concerns that have more to say than their clause. An empty one is said elsewhere in every report.
_NOTES: Mapping[str, Phrase] = {
    "broken": lambda f: "",
    "loosened": lambda f: "",
    "not_compared": _not_compared,
    "inconclusive": _inconclusive,
    "few_compared": lambda f: (
        f"Only {f['shared']:,} of {count(f['total'], 'case')} could be compared, "
        "so the least pass rate applies as it does with no baseline."
    ),
    "errored": lambda f: (
        f"{_of_all(f.cases, f['total'])} errored, and an errored case counts as not passed: {f.names}."
    ),
    "drifted": lambda f: (
        f"Model drift, which is not this change's doing: the baseline's own request fails {f.count('case')} too "
        f"({f.names})."
    ),
    "figure_drifted": lambda f: (
        f"Model drift: {_figure_name(f)} fell, but the baseline's own requests now do no better."
    ),
    "could_not_ask": _could_not_ask,
    "only_recorded": lambda f: f"{_sentence(_only_recorded(f))} {_WHY_ONLY_RECORDED[f['why']]}",
    "pairwise_inconclusive": _pairwise_inconclusive,
    "pairwise_not_repeated": lambda f: (
        f"The losses did not repeat: asked again, {count(f['losses'], 'case')} lost and {f['wins']:,} won."
    ),
    "pairwise_lost_since_anchor": lambda f: (
        f"{_sentence(_behind_anchor(f))} This change was not seen to add to that; one that does is blocked."
    ),
    "longer_wins": lambda f: (
        f"The longer answer won {f['longer']:,} of the {f['total']:,} comparisons that had a winner. "
        "Read a few: the judge may be rewarding length alone."
    ),
    "writes_differ": lambda f: (
        f"Passing, with other writes than on the baseline, in too few answers to rule out noise: {f.names}."
    ),
    "writes_hidden": lambda f: "Redacted results keep no tool calls, so the writes were not compared.",
    "known_failures": lambda f: f"Set aside by known_failure, and left out of the comparison: {f.names}.",
    "known_passes": lambda f: f"{f.count('known failure', 'passes', 'pass')} again, so the mark can go: {f.names}.",
    "lost_since_anchor": _lost_since_anchor,
    "rise_unmeasured": lambda f: f"The limit on a rise in {f['metric']} was not applied: it has no baseline figure.",
    "rise_in_noise": lambda f: f"{_rise(f)}, but noise can explain that, so it does not block.",
    "mass_flip": lambda f: (
        f"So many cases {'broke' if f['down'] else 'were fixed'} that noise is ruled out; "
        "only a sample of them was asked again."
    ),
    "maybe_reworded": lambda f: (
        "A case with no id is known by its text, so rewording it counts as removing it and adding another. "
        "To keep it compared, give it an `id` in a change of its own first."
    ),
    "recovered": lambda f: f"Errored on the baseline, so not counted as fixed: {f.names}.",
    "shard": lambda f: "A shard applies no gate. `ciel-eval merge` joins the shards and decides.",
    "accepted": lambda f: f"The gate said no; the label {ACCEPT_LABEL} accepts this change as a deliberate trade.",
    "waived": lambda f: f"The label {SKIP_LABEL} waives the gate: nothing shows that this change is safe.",
    "accept_covers_no_error": lambda f: f"The label {ACCEPT_LABEL} never waives an error; {SKIP_LABEL} does.",
    "accept_outdated": _accept_outdated,
}
