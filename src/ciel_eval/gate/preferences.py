"""Decides whether the judge prefers the baseline's answers by more than noise: in the suite, or in a critical case.

Two samples of one prompt are as likely to win as to lose. That holds of each comparison with a different old answer,
but a lucky old answer beats every new one, so meeting it again adds no proof. Each criterion is tested by itself, since
a gain in one does not make up for a loss in another.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ciel_eval.core.answer import RECORD_LENGTH, Against, Answer, Preference
from ciel_eval.core.run import Run
from ciel_eval.gate.flips import Resending
from ciel_eval.gate.pairing import Pair
from ciel_eval.gate.questions import Rounds, Wanted, ask
from ciel_eval.gate.stats import chance_of_losing, sign_flip_test

# This test's part of the 1 in 100 unchanged runs that may be blocked, for all criteria together.
LEVEL = 0.004
_EARLY_SHARE = 1 / 8  # of the level, to stop after one further answer
_WORTH_ASKING = 0.2
_WORTH_ASKING_IN_A_SHARD = 0.35
_REPLICATION_LEVEL = 0.02  # enough for fresh answers to repeat a loss that is proven already
_INCONCLUSIVE = 0.06
# Once the suite is behind its anchor, these levels show that a change adds to the decline. The stricter one applies
# when nothing in the set-up is known to have changed.
_ADDS_LEVEL, _ADDS_UNCHANGED_LEVEL = 0.15, 0.01

_CRITICAL_LEVEL = 0.002  # for all critical cases together
_CRITICAL_DOUBT = 0.01
_HOPELESS = 0.1
_BATCH_ENDS = (2, 4, 8, 16, 32, 64)
_LONGEST_STREAK = 180
_TELLING_STREAK = 8

SCORES = {"win": 1, "tie": 0, "loss": -1}
LossStatus = Literal["fell", "inconclusive", "noise"]


class Judgement(NamedTuple):
    """One verdict of the judge."""

    number: int  # 0 is the case's first answer
    rival: int  # which old answer it was compared with
    score: int  # as in SCORES


@dataclass(slots=True, eq=False)
class Criterion:
    """One `pairwise` check across the suite. It is known by its position, since --redact drops its text."""

    place: int
    pairs: Sequence[Pair]  # that were compared, less those whose answer is the baseline's word for word
    compared: int
    level: float
    status: LossStatus = "noise"
    answers: int = 1  # for each case: how many decided the status
    behind_anchor: bool = False
    adds_to_decline: bool = False

    def judgements(self) -> dict[Pair, list[Judgement]]:
        return {pair: judgements_of(pair, self.place, self.answers) for pair in self.pairs}

    def first(self) -> dict[Pair, int]:
        return {pair: judged.score for pair in self.pairs for judged in judgements_of(pair, self.place, 1)}

    def fresh(self) -> list[int]:
        return [
            sum(judged.score for judged in judgements if judged.number) for judgements in self.judgements().values()
        ]

    def independent(self) -> list[int]:
        """Each case's wins less its losses, with each old answer counted once."""
        return [
            sum({m.rival: m.score for m in reversed(judgements)}.values()) for judgements in self.judgements().values()
        ]

    @property
    def p_value(self) -> float:
        return p_of_losses(self.independent())

    @property
    def never_wins(self) -> bool:
        """Whether some case always lost and none ever won. That raises a doubt in a suite too small for any test."""
        cases = [[judged.score for judged in judgements] for judgements in self.judgements().values()]
        return not any(1 in scores for scores in cases) and any(set(scores) == {-1} for scores in cases)


@dataclass(slots=True, eq=False)
class CriticalLoss:
    pair: Pair
    place: int
    status: LossStatus = "inconclusive"
    answers: int = 1
    alone: bool = False  # no other critical case has a chance of a fluke

    @property
    def streak_would_prove(self) -> bool:
        """Whether losing 180 times in a row would prove the loss.

        One old answer is the best of 181 by luck once in 181 times, and the 1% of false blocks allows for only one such
        case. If the new answers never vary, the streak is taken as proof too.
        """
        return self.alone or len({answer.reply.text for answer in self.pair.now.again}) == 1


@dataclass(slots=True)
class Preferences:
    pairs: Sequence[Pair] = ()  # whose first answers met the baseline's
    criteria: list[Criterion] = field(default_factory=list)
    critical: list[CriticalLoss] = field(default_factory=list)

    @property
    def level_spent(self) -> float:
        return LEVEL if any(criterion.pairs for criterion in self.criteria) else 0.0


def preferences_of(answer: Answer, against: Against = "baseline") -> list[Preference]:
    return [preference for preference in answer.preferences if preference.against == against]


def score_of(answer: Answer, place: int, against: Against = "baseline") -> int | None:
    """1 for a win and -1 for a loss. None: there is no verdict."""
    preferences = preferences_of(answer, against)
    return SCORES.get(preferences[place].outcome) if place < len(preferences) else None


def judgements_of(pair: Pair, place: int, answers: int) -> list[Judgement]:
    return [
        Judgement(number, preferences_of(answer)[place].rival, score)
        for number, answer in enumerate((pair.now.answer, *pair.now.again[: answers - 1]))
        if (score := score_of(answer, place)) is not None
    ]


def against_anchor(pairs: Iterable[Pair], place: int) -> list[int]:
    return [score for pair in pairs if (score := score_of(pair.now.answer, place, "anchor")) is not None]


def p_of_losses(scores: Iterable[int]) -> float:
    """The p-value of a net loss. Each case counts once, so the wins and losses of an equal rewrite cancel out."""
    return sign_flip_test(scores)[0]


def weigh_preferences(
    head: Run, baseline: Run, matched: Sequence[Pair], resending: Resending, *, deterministic: bool
) -> Rounds[Preferences]:
    """Tests each criterion, and each critical case.

    It must ask before the other procedures do, so that its further answers are compared with the resent ones that it
    asked for.
    """
    pairs = [pair for pair in matched if pair.now.pairwise and preferences_of(pair.now.answer)]
    found = Preferences(pairs, _criteria(head, baseline, pairs))
    # Recorded answers cannot be asked again. If any of them wins they probably vary, so a loss may be noise.
    recorded = head.setup.kind == "recorded"
    varies = recorded and any(1 in criterion.first().values() for criterion in found.criteria)
    for criterion in found.criteria:
        if not (deterministic or recorded):
            yield from _ask_again(criterion, head, resending)
        _decide(criterion, head, resending)
        if criterion.behind_anchor:
            unchanged = head.setup.answering == baseline.setup.answering and not recorded
            criterion.adds_to_decline = _adds_to_decline(criterion, deterministic=deterministic, unchanged=unchanged)
    critical = [CriticalLoss(p, c.place) for c in found.criteria for p in c.pairs if p.now.case.critical]
    if deterministic or varies:
        for loss in critical:
            lost = score_of(loss.pair.now.answer, loss.place) == -1
            loss.status = "noise" if not lost else "fell" if deterministic else "inconclusive"
    elif critical:
        level = _CRITICAL_LEVEL / (head.shard.total_cases * len(found.criteria) if head.shard else len(critical))
        for loss in critical:  # a shard asks as much as any outcome could need
            loss.alone = len(critical) == 1 or head.shard is not None
        yield from _confirm_critical(critical, level, resending, recorded=recorded)
    found.critical = critical
    return found


def _criteria(head: Run, baseline: Run, pairs: Sequence[Pair]) -> list[Criterion]:
    first = {pair: preferences_of(pair.now.answer) for pair in pairs}
    places = max(map(len, first.values()), default=0)
    criteria = []
    for place in range(places):
        compared = [pair for pair in pairs if place < len(first[pair])]
        changed = [pair for pair in compared if not first[pair][place].identical]
        criterion = Criterion(place, changed, len(compared), LEVEL / places)
        if head.policy.anchor and baseline.anchor and (scores := against_anchor(compared, place)):
            criterion.behind_anchor = _matters(scores, criterion, head) and p_of_losses(scores) <= criterion.level
        criteria.append(criterion)
    return criteria


def _matters(scores: Iterable[float], criterion: Criterion, head: Run) -> bool:
    return -sum(scores) > (0 if head.shard else head.policy.max_drop or 0) * criterion.compared + 1e-9


def _ask_again(criterion: Criterion, head: Run, resending: Resending) -> Rounds[None]:
    doubt = _WORTH_ASKING_IN_A_SHARD if head.shard else _WORTH_ASKING
    for answers in (2, RECORD_LENGTH):
        if sum(criterion.independent()) >= 0 or (criterion.answers > 1 and sum(criterion.fresh()) >= 0):
            return
        if not (criterion.p_value <= doubt or criterion.never_wins or criterion.behind_anchor):
            return
        further = answers - 1
        yield from ask(dict.fromkeys(criterion.pairs, Wanted(further, further * resending.excuses_drift)))
        if 2 * sum(len(pair.now.again) >= further for pair in criterion.pairs) <= len(criterion.pairs):
            return
        criterion.answers = answers
        if not head.shard and _is_proven(criterion, criterion.level * _EARLY_SHARE, resending):
            return


def _is_proven(criterion: Criterion, level: float, resending: Resending) -> bool:
    """At a vendor the first answers may lose because the model drifted, so there the fresh ones must prove it too."""
    repeats = criterion.level if resending.excuses_drift else _REPLICATION_LEVEL
    return criterion.p_value <= level and (criterion.answers == 1 or p_of_losses(criterion.fresh()) <= repeats)


def _decide(criterion: Criterion, head: Run, resending: Resending) -> None:
    means = (
        sum(m.score for m in judgements) / len(judgements)
        for judgements in criterion.judgements().values()
        if judgements
    )
    if not _matters(means, criterion, head):
        return
    repeats = criterion.answers == 1 or p_of_losses(criterion.fresh()) <= _WORTH_ASKING
    if _is_proven(criterion, criterion.level, resending):
        criterion.status = "fell"
    elif criterion.never_wins or (criterion.p_value <= _INCONCLUSIVE and repeats):
        criterion.status = "inconclusive"


def _adds_to_decline(criterion: Criterion, *, deterministic: bool, unchanged: bool) -> bool:
    """Whether this change loses further ground. Where the answers do not vary, any net loss counts."""
    first = criterion.first()
    if sum(first.values()) >= 0:
        return False
    if criterion.answers == 1:
        steady = 2 * len(criterion.pairs) < criterion.compared and not unchanged
    else:
        moved = (judgements for pair, judgements in criterion.judgements().items() if first.get(pair))
        steady = all(len({judged.score for judged in judgements}) == 1 for judgements in moved)
    return deterministic or steady or criterion.p_value <= (_ADDS_UNCHANGED_LEVEL if unchanged else _ADDS_LEVEL)


def _confirm_critical(
    losses: Sequence[CriticalLoss], level: float, resending: Resending, *, recorded: bool
) -> Rounds[None]:
    """Asks each critical case in doubling batches, until it has won or tied too often, or noise is ruled out."""
    standing = list(losses)
    for answers in (*_BATCH_ENDS, _LONGEST_STREAK):
        yield from ask({loss.pair: _wanted(loss.pair, answers, resending) for loss in standing})
        standing = [loss for loss in standing if _read(loss, answers, level, resending, recorded=recorded)]


def _wanted(pair: Pair, answers: int, resending: Resending) -> Wanted:
    if resending.excuses_drift:
        return Wanted(answers - 1, answers - 1)
    # Any other server may be the code under review, so there the old request only backs up a short record.
    short = resending.possible and len(pair.before.record) < RECORD_LENGTH
    return Wanted(answers - 1, max(0, answers - _TELLING_STREAK) * short)


def _read(loss: CriticalLoss, answers: int, level: float, resending: Resending, *, recorded: bool) -> bool:
    """Sets the status, and says whether to go on."""
    loss.answers = min(answers, 1 + len(loss.pair.now.again))
    judgements = judgements_of(loss.pair, loss.place, answers)
    resent = [judged for judged in judgements if judged.rival >= len(loss.pair.before.record)]
    counted = resent if resending.excuses_drift and resent and answers > 2 else judgements
    held = sum(judged.score >= 0 for judged in counted)
    # Recorded answers of which none wins are taken not to vary, so each judgement counts as a separate comparison.
    met = Counter(judged.number if recorded else judged.rival for judged in counted)
    chance = chance_of_losing(tuple(sorted(met.values())), held)
    on_a_streak = not held and loss.streak_would_prove
    if chance <= level or (on_a_streak and len(counted) >= _LONGEST_STREAK):
        loss.status = "fell"
        return False
    nearly_always = bool(counted) and held <= len(counted) / 10
    noisy = held == len(counted) or held > 1 + len(counted) / 4
    hopeless = len(counted) > _TELLING_STREAK and chance > _HOPELESS and not nearly_always
    # Resent requests that do no better may mean that the server itself got worse.
    streak = [judged.score for judged in judgements[:_TELLING_STREAK]] == [-1] * _TELLING_STREAK
    server_may_have_changed = streak and bool(resent) and not resending.excuses_drift
    loss.status = "inconclusive" if nearly_always or chance <= _CRITICAL_DOUBT or server_may_have_changed else "noise"
    return not (noisy or hopeless) and loss.answers == answers and (answers < _BATCH_ENDS[-1] or on_a_streak)
