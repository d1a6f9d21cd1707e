"""Puts a run's answers beside the baseline's and the anchor's, for the judge to choose between them."""

from dataclasses import replace
from typing import NamedTuple

from ciel_eval.core.answer import Answer, CaseResult, Preference
from ciel_eval.core.digest import digest
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import pair_up
from ciel_eval.runner.runner import RequestTemplate, Runner, Task


class _Match(NamedTuple):
    result: CaseResult
    number: int  # 0 is the case's answer; the others are from `again`
    answer: Answer
    rival: Reply
    place: int = 0  # Preference.rival


def judge_pairs(run: Run, baseline: Run | None, runner: Runner, template: RequestTemplate) -> None:
    """Gives their preferences to the answers that have none yet, in place."""
    if not baseline or baseline.redacted or not any(result.pairwise for result in run.results):
        return
    pairs = [pair for pair in pair_up(run, baseline).matched if pair.now.pairwise and pair.edit != "inputs"]
    pairs = [pair for pair in pairs if any(answer.has_reply for answer in pair.before.record)]
    matches = [match for pair in pairs for match in _unjudged(pair.now, pair.before)]
    for match, preferences in zip(matches, _judged(matches, runner, template), strict=True):
        match.answer.preferences = tuple(replace(preference, rival=match.place) for preference in preferences)
    if run.policy.anchor:
        anchored = [_meet_anchor(pair.now, pair.before, baseline.anchor is not None) for pair in pairs]
        matches = list(filter(None, anchored))
        for match, preferences in zip(matches, _judged(matches, runner, template), strict=True):
            match.result.answer.preferences += _against_anchor(preferences)
    run.aborted = runner.aborted


def _unjudged(now: CaseResult, before: CaseResult) -> list[_Match]:
    """Each further answer meets another of the baseline's, so that one lucky sample there does not win every time.

    An answer to the resent request is met once, and before the record: it shows what the model does today.
    """
    rivals, answers = [*before.record, *now.resent], (now.answer, *now.again)
    usable = [place for place, rival in enumerate(rivals) if rival.has_reply]
    met = {one.rival for answer in answers for one in answer.preferences if one.against == "baseline"}
    stored = [place for place in usable if place < len(before.record)]
    unmet = (place for place in usable[len(stored) :] if place not in met)
    matches = []
    for number, answer in enumerate(answers):
        if answer.has_reply and answer.preference() is None:
            place = next(unmet, stored[number % len(stored)]) if number else stored[0]
            matches.append(_Match(now, number, answer, rivals[place].reply, place))
    return matches


def _meet_anchor(now: CaseResult, before: CaseResult, has_anchor: bool) -> _Match | None:
    """Hands the anchor's text on. The judge is needed only where the anchor's, the baseline's and this one differ."""
    answer, main = now.answer, next(answer for answer in before.record if answer.has_reply)
    text = before.anchor_text if has_anchor and before.anchor_text is not None else main.reply.text
    now.anchor_text = None if answer.has_reply and text == answer.reply.text else text
    if answer.preference() is None or answer.preference("anchor") is not None:
        return None
    known = [one for one in main.preferences if one.against == "anchor" and one.outcome != "error"]
    if text == main.reply.text:
        answer.preferences += _against_anchor(answer.preferences)
    elif answer.reply.text == main.reply.text and {one.check for one in known} == {p.check for p in answer.preferences}:
        answer.preferences += tuple(known)
    else:  # only the anchor's text is kept, so the steps are left out on both sides
        return _Match(now, 0, replace(answer, reply=Reply(answer.reply.text)), Reply(text))
    return None


def _against_anchor(preferences: tuple[Preference, ...]) -> tuple[Preference, ...]:
    return tuple(replace(preference, against="anchor") for preference in preferences)


def _judged(matches: list[_Match], runner: Runner, template: RequestTemplate) -> list[tuple[Preference, ...]]:
    tasks = [
        Task(
            f"pairwise/{number}/{digest(rival.all_steps, answer.reply.all_steps)}/{result.case.id}",
            result.case,
            template,
            answer,
            rival,
        )
        for result, number, answer, rival, _ in matches
    ]
    return (
        [answer.preferences for answer in runner.run(tasks, "Comparing with the baseline's answers")] if tasks else []
    )
