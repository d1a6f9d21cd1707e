"""Finds what changed in the set-up, so that nobody gets a pass by loosening the rules unnoticed."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from ciel_eval.core.case import Case
from ciel_eval.core.checkspec import CheckSpec
from ciel_eval.core.params import comparable
from ciel_eval.core.run import Grading, Policy, Run, Setup
from ciel_eval.core.text import named
from ciel_eval.core.verdict import Reason
from ciel_eval.gate.figures import LEAST_SCORE_DROP
from ciel_eval.gate.pairing import Pair, Pairing, could_be_same
from ciel_eval.gate.review import about

IsLooser = Callable[[Any, Any], bool]  # given a setting before and now


def _lower(before: Mapping[str, float], now: Mapping[str, float]) -> bool:
    return any(now.get(name, 0) < bound for name, bound in before.items())


def _higher(before: Mapping[str, float], now: Mapping[str, float]) -> bool:
    return any(now.get(name, math.inf) > bound for name, bound in before.items())


def _allows_more_loss(before: float | None, now: float | None) -> bool:
    """Say whether --max-drop got looser. Without it the pass rate may lose nothing, and a score a little."""
    return (LEAST_SCORE_DROP if now is None else now) > (before or 0)


def _switched_off(before: bool, now: bool) -> bool:
    return before and not now


def _replaced(before: object, now: object) -> bool:
    """Say whether one judge or pattern took another's place. That counts as looser, as nothing says which is."""
    return before is not None and now is not None


# Each of the policy's fields: its flag, and when a change of it lets more through.
_POLICY: Mapping[str, tuple[str, IsLooser]] = {
    "maximums": ("--max", _higher),
    "max_rise": ("--max-rise", _higher),
    "max_drop": ("--max-drop", _allows_more_loss),
    "max_broken": ("--max-broken", lambda before, now: before is not None and (now is None or now > before)),
    "max_errors": ("--max-errors", lambda before, now: now > before),
    "tag_minimums": ("--tag-min", _lower),
    "tag_max_broken": ("--tag-max-broken", _higher),
    "deterministic": ("--deterministic", _switched_off),
    "fail_inconclusive": ("--fail-inconclusive", _switched_off),
    "tag_test": ("--tag-test", _switched_off),
}
_GRADING: Mapping[str, tuple[str, IsLooser]] = {
    "threshold": ("--threshold", lambda before, now: now < before),
    "judge": ("judge", _replaced),
    "judge_sample": ("--judge-sample", lambda before, now: now < before),
    "user": ("simulated user", _replaced),
    "embedder": ("embedder", _replaced),
    "writes": ("--writes", lambda before, now: not set(before) <= set(now)),
    "tool_error": ("--tool-error", _replaced),
    "third_party": ("--third-party", _switched_off),
}


def differences(head: Run, baseline: Run, pairing: Pairing) -> list[Reason]:
    """List what changed in the set-up. A change that lets more through has the value `looser`."""
    has_text = not (head.redacted or baseline.redacted)
    old, new = baseline.setup.grading, head.setup.grading
    undefaulted = {pair.id for pair in pairing.matched if _lost_its_default(pair, old, new)}
    found: list[Reason] = []
    if baseline.setup.provider:  # a ciel.eval file does not say how it was made
        found += _answering(baseline.setup, head.setup, has_text=has_text)
        found += _models_called(baseline, head)
        found += _grading(old, new, has_text=has_text, lost_default=bool(undefaulted))
        has_all_tests = head.setup.can.find_cases and not pairing.removed
        found += _rewritten_code(old, new, has_new_cases=bool(pairing.added), has_all_tests=has_all_tests)
        found += _policy(baseline.policy, head.policy)
        found += _search_for_untested_lines(baseline, head)
    # Without the text, a digest that differs may hide any change.
    unchecked = (
        pair.id
        for pair in pairing.matched
        if _lost_one(_checks_of(pair.before.case), _checks_of(pair.now.case), has_text)
        or (pair.id in undefaulted and not new.checks)
        or _stopped_applying(pair, new)
        or (pair.edit and not has_text and pair.before.grading != pair.now.grading)
    )
    found += about("case_checks_changed", unchecked, looser=True)
    found += about("critical_edited", (pair.id for pair in pairing.edited if pair.before.case.critical))
    return found


def loosening(found: Iterable[Reason]) -> Iterator[Reason]:
    looser = [reason for reason in found if reason.values.get("looser")]
    if looser:
        settings = ", ".join(dict.fromkeys(str(reason.values.get("setting", "checks")) for reason in looser))
        yield Reason("loosened", tuple(case for reason in looser for case in reason.cases), {"settings": settings})


def _changed(
    setting: str, before: object, now: object, *, looser: bool = False, private: bool = False
) -> Iterator[Reason]:
    """Report a setting if its value changed. `private` values may quote a case, so --redact drops them."""
    shown = {"before": _written(before), "now": _written(now)}
    if before != now and not could_be_same(*shown.values()):
        values: dict[str, bool | str] = {"setting": setting, "looser": looser}
        yield Reason("changed", (), values, shown) if private else Reason("changed", (), {**values, **shown})


def _written(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={item}" for key, item in value.items()) or "none"
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value)


def _answering(old: Setup, new: Setup, *, has_text: bool) -> Iterator[Reason]:
    yield from _changed("provider", old.provider, new.provider, looser=not new.can.call_models)
    yield from _changed("model", old.model, new.model)
    if old.provider == new.provider:
        yield from _changed("target" if new.can.run_user_code else "endpoint", old.endpoint, new.endpoint)
    if has_text:
        yield from _changed("server", old.server, new.server, private=True)
        yield from _changed("server_instructions", old.server_instructions, new.server_instructions, private=True)
        yield from _params(*comparable(old.params, new.params))
        for setting, before, now in (("prompt", old.prompt, new.prompt), ("system", old.system, new.system)):
            if not could_be_same(before or "", now or ""):
                yield Reason("changed", (), {"setting": setting}, {"before": before or ""})
        for file in {**old.instructions, **new.instructions}:
            if not could_be_same(before := old.instructions.get(file, ""), new.instructions.get(file, "")):
                yield Reason("changed", (), {"setting": "instructions", "file": file}, {"before": before})
    if old.code and new.code and old.code != new.code:
        yield Reason("changed", values={"setting": "files" if new.can.use_workspace else "code"})


def _models_called(baseline: Run, head: Run) -> Iterator[Reason]:
    """Report a model that the application now calls in place of another, when no setting says so."""
    before, now = baseline.models_called, head.models_called
    if baseline.setup.model == head.setup.model and before - now and now - before:
        yield from _changed("model", tuple(sorted(before - now)), tuple(sorted(now - before)))


def _params(before: object, now: object, path: str = "") -> Iterator[Reason]:
    """Report each changed value by its path, such as tools.refund.description."""
    if before == now:
        return
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in {**before, **now}:
            yield from _params(before.get(key), now.get(key), f"{path}.{key}".removeprefix("."))
    elif isinstance(before, list | tuple) and isinstance(now, list | tuple):
        for index, (old, new) in enumerate(zip_longest(before, now)):
            yield from _params(old, new, f"{path}[{index}]")
    else:
        old, new = (
            "none" if side is None else json.dumps(side, ensure_ascii=False, default=str) for side in (before, now)
        )
        if not could_be_same(old, new):
            yield Reason("param_changed", (), {"setting": "params", "path": path}, {"before": old, "now": new})


def _grading(old: Grading, new: Grading, *, has_text: bool, lost_default: bool) -> Iterator[Reason]:
    looser = lost_default or _lost_one(old.checks, new.checks, has_text)
    written = (", ".join(sorted(_spelt(check, has_text) for check in side.checks)) for side in (old, new))
    yield from _changed("checks", *(text or "the defaults" for text in written), looser=looser, private=True)
    if has_text:
        yield from _changed("--extract", old.extract, new.extract, looser=True, private=True)
    yield from _fields(_GRADING, old, new)


def _rewritten_code(old: Grading, new: Grading, *, has_new_cases: bool, has_all_tests: bool) -> Iterator[Reason]:
    """Report the checks and tests whose code changed. A file that only gained pieces is excused by new cases.

    If no test was removed, what is missing under its old name must be there under a new one.
    """
    moved = [now for name, now in new.sources.items() if name not in old.sources]

    def is_kept(before: str, now: str) -> bool:
        return set(before.split()) <= set(now.split()) if has_new_cases else before == now

    rewritten = []
    for name, before in old.sources.items():
        versions = [new.sources[name]] if name in new.sources else moved if has_all_tests else [before]
        if not any(is_kept(before, now) for now in versions):
            rewritten.append(name)
    if rewritten:
        yield Reason("code_changed", values={"setting": "checks", "files": named(rewritten), "looser": True})


def _policy(old: Policy, new: Policy) -> Iterator[Reason]:
    # `floor_without_baseline` is left out: `run`, which usually writes the baseline, is the command that uses it.
    before, now = ({**({"pass_rate": side.floor} if side.floor else {}), **side.minimums} for side in (old, new))
    yield from _changed("--min", before, now, looser=_lower(before, now))
    yield from _fields(_POLICY, old, new)


def _search_for_untested_lines(baseline: Run, head: Run) -> Iterator[Reason]:
    """Report a change of --coverage or --capture, without which a changed line that no case tests is green."""
    if head.mode != "eval" or not head.setup.can.ask_again:
        return
    old, new = baseline.policy, head.policy
    yield from _changed("--coverage", old.coverage, new.coverage, looser=old.coverage)
    has_requests = baseline.requests or any(result.answer.reply.requests for result in baseline.results)
    yield from _changed("--capture", old.capture, new.capture, looser=old.capture and bool(has_requests))


def _fields(table: Mapping[str, tuple[str, IsLooser]], old: object, new: object) -> Iterator[Reason]:
    for name, (setting, is_looser) in table.items():
        before, now = getattr(old, name), getattr(new, name)
        if before != now:
            yield from _changed(setting, before, now, looser=is_looser(before, now))


def _checks_of(case: Case) -> tuple[CheckSpec, ...]:
    return (*case.checks, *(check for turn in case.dialogue for check in turn.checks))


def _lost_its_default(pair: Pair, old: Grading, new: Grading) -> bool:
    """Say whether the case lost its default check, which the first one named by it, a turn or the suite replaces."""
    before, now = pair.before.case, pair.now.case
    if old.checks or not pair.before.grading:
        return False
    by_context = "judged_faithfulness" if old.judge else "faithfulness"
    usual = [
        "exact_match" if case.references else by_context if case.context is not None and not case.dialogue else None
        for case in (before, now)
    ]
    if pair.is_redacted:  # a case has these scores only if it has a reference, or a context
        scores = pair.before.answer.grade.scores
        usual = ["exact_match" if "exact_match" in scores else by_context if "faithfulness" in scores else None] * 2
    defaults = [] if before.checks else [(usual[0], usual[1], now.checks)]
    defaults += [
        ("exact_match", "exact_match", turn.checks)
        for was, turn in zip(before.dialogue, now.dialogue, strict=False)
        if was.expected is not None and not was.checks
    ]
    for was, default, own in defaults:
        checks = (*new.checks, *own)
        if was and not (CheckSpec(was) in checks if checks else default):
            return True
    return False


def _stopped_applying(pair: Pair, grading: Grading) -> bool:
    """Say whether an edit took from the case what one of the suite's checks reads, so that the check is now skipped."""
    before, now = pair.before.answer, pair.now.answer
    if pair.edit != "inputs" or now.error is not None:
        return False
    return any(check.name in before.grade.scores and check.name not in now.grade.scores for check in grading.checks)


def _lost_one(before: tuple[CheckSpec, ...], now: tuple[CheckSpec, ...], has_text: bool) -> bool:
    kept = [_spelt(check, has_text) for check in now] if before else []
    return any(not any(could_be_same(_spelt(check, has_text), other) for other in kept) for check in before)


def _spelt(check: CheckSpec, has_text: bool) -> str:
    """Write a check for comparing: by name alone if redacted, and without `verbatim`, which no author sets."""
    options = {name: value for name, value in check.options.items() if name != "verbatim"}
    return str(replace(check, options=options) if has_text else CheckSpec(check.name, negate=check.negate))
