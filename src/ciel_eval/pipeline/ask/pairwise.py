"""Puts a run's answers beside the baseline's, for the judge to choose between them."""

from dataclasses import replace
from typing import NamedTuple

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.digest import digest
from ciel_eval.core.provider import Reply
from ciel_eval.gate.pairing import Pairing
from ciel_eval.runner.runner import Runner, Task


class _Matchup(NamedTuple):
    """A new answer, and the old reply that the judge compares it with."""

    result: CaseResult
    number: int  # 0 is the case's answer; the others are from `again`
    answer: Answer
    old: Reply
    place: int = 0  # Preference.baseline_index


def judge_pairs(pairing: Pairing, runner: Runner) -> None:
    """Have the judge compare each answer that has no preference yet, and store the result in the answer."""
    pairs = [pair for pair in pairing.matched if pair.now.pairwise and pair.edit != "inputs"]
    pairs = [pair for pair in pairs if any(answer.has_reply for answer in pair.before.record)]
    if not (matchups := [matchup for pair in pairs for matchup in _unjudged(pair.now, pair.before)]):
        return
    judged = runner.run(list(map(_task, matchups)), "Comparing with the baseline's answers")
    for matchup, answer in zip(matchups, judged, strict=True):
        matchup.answer.preferences = tuple(replace(one, baseline_index=matchup.place) for one in answer.preferences)


def _unjudged(now: CaseResult, before: CaseResult) -> list[_Matchup]:
    """Pick an old reply for each answer that was not yet judged.

    Each further answer gets another one, so that one lucky old answer does not win every time. Answers to the resent
    request are used first, and once each, since they show what the model does today.
    """
    olds, answers = [*before.record, *now.resent], (now.answer, *now.again)
    usable = [place for place, old in enumerate(olds) if old.has_reply]
    met = {one.baseline_index for answer in answers for one in answer.preferences}
    stored = [place for place in usable if place < len(before.record)]
    unmet = (place for place in usable[len(stored) :] if place not in met)
    matches = []
    for number, answer in enumerate(answers):
        if answer.has_reply and answer.preference() is None:
            place = next(unmet, stored[number % len(stored)]) if number else stored[0]
            matches.append(_Matchup(now, number, answer, olds[place].reply, place))
    return matches


def _task(matchup: _Matchup) -> Task:
    case, answer, old = matchup.result.case, matchup.answer, matchup.old
    key = f"pairwise/{matchup.number}/{digest(old.all_steps, answer.reply.all_steps)}/{case.id}"
    return Task(key, case, given=answer, old_reply=old)
