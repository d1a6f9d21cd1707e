"""Finds the cases in which an agent writes something other than on the baseline, although their checks pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.core.effects import call_key, effects
from ciel_eval.core.run import Run
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import Rounds, Wanted, again, ask

# Noise makes a case write one thing four times, and then something else eight times, at most once in 2,000 runs.
_BATCH_ENDS = (2, RECORD_LENGTH, 8)

Writes = tuple[str, ...]


@dataclass(slots=True)
class ChangedWrites:
    confirmed: list[str] = field(default_factory=list)  # ids
    unasked: list[str] = field(default_factory=list)  # they differ in too few answers to tell
    hidden: bool = False  # by --redact


def find_changed_writes(
    head: Run, baseline: Run, pairs: Sequence[Pair], *, deterministic: bool
) -> Rounds[ChangedWrites]:
    globs, found = head.setup.grading.writes, ChangedWrites()
    found.hidden = bool(globs) and (head.redacted or baseline.redacted)
    if not globs or found.hidden:
        return found

    def written(answers: Sequence[Answer]) -> set[Writes]:
        return {tuple(sorted(map(call_key, effects(answer.reply.all_steps, globs)))) for answer in answers}

    def differs(pair: Pair, answers: Sequence[Answer]) -> bool:
        if not all(answer.passed and not answer.masked for answer in answers):
            return False
        # A short record cannot show that the case is steady, so the new answers must.
        now = written(answers)
        return now.isdisjoint(usual[pair]) and (len(pair.record) >= RECORD_LENGTH or len(now) == 1)

    usual = {pair: written(pair.before.record) for pair in pairs if all(map(_shows_its_writes, pair.before.record))}
    standing = [pair for pair, writes in usual.items() if len(writes) == 1 and differs(pair, pair.now.answers)]
    read = {pair: pair.now.answers for pair in standing}
    for answers in () if deterministic else _BATCH_ENDS:
        further = {pair: max(0, answers - len(pair.now.answers)) for pair in standing}
        yield from ask({pair: Wanted(more) for pair, more in further.items()})
        read = {pair: pair.now.answers + again(pair)[:more] for pair, more in further.items()}
        standing = [pair for pair in standing if differs(pair, read[pair])]
    for pair in standing:
        (found.confirmed if deterministic or len(read[pair]) >= RECORD_LENGTH else found.unasked).append(pair.id)
    return found


def _shows_its_writes(answer: Answer) -> bool:
    return answer.passed and not answer.masked and (answer.reply.reports_tools or bool(answer.reply.tool_calls))
