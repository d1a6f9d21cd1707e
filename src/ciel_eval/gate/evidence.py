"""Finds out what changed between two runs: first which cases, then whether any figure fell in the others."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ciel_eval.core.metrics import FIELD_SCORE, scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.gate import falls
from ciel_eval.gate.falls import PASS_RATE, Fall
from ciel_eval.gate.flips import Flip, Resending, confirm_all, confirm_flips, confirm_mass_flip, find_flips
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.preferences import Preferences, weigh_preferences
from ciel_eval.gate.questions import Rounds, can_resend
from ciel_eval.gate.stats import chance_of_share, stratified_z
from ciel_eval.gate.writes import ChangedWrites, find_changed_writes

# An unchanged run may be blocked 1 time in 100, by all the tests together. These are the largest p-values that prove a
# fall in fresh answers. Each test blocks less often than its level, since the first answers must raise a doubt too.
_SUITE_LEVEL = 0.004
_GROUPS_LEVEL = 0.002
_SCORES_LEVEL = 0.005
_DOUBT_FACTOR = 15  # times the level: a p-value up to this leaves a fall inconclusive
_SCORE_DOUBT_LEVEL = 0.13  # just above the smallest p-value that three cases can give
# Where nothing can be asked again, the first answers decide. The pass rate is tested at FIRST_ROUND_LEVEL, and the
# groups and scores share what it leaves of FALSE_BLOCKS.
FIRST_ROUND_LEVEL = 0.008
FALSE_BLOCKS = 0.01

_MEANS_OF_OTHERS = frozenset({"python", "recall_at", "json_fields"})
_LEAST_SCORE_DROP = 0.02
LEAST_GROUP_DROP = 0.1  # on top of what the whole suite may lose

Groups = Mapping[str, Sequence[Pair]]


@dataclass(slots=True)
class Evidence:
    """What the answers show, before any rule is applied to it."""

    flips: list[Flip] = field(default_factory=list)
    suite: Fall = field(default_factory=lambda: Fall(PASS_RATE, (), _SUITE_LEVEL))  # of the cases not confirmed
    groups: list[Fall] = field(default_factory=list)
    scores: list[Fall] = field(default_factory=list)
    drop: float = 0.0  # in the pass rate, confirmed cases included
    rose: bool = False  # the pass rate, by more than noise
    mass_flip: bool | None = None  # so many cases were lost (True) or gained that only a sample was asked again
    could_not_ask: bool = False
    preferences: Preferences = field(default_factory=Preferences)
    writes: ChangedWrites = field(default_factory=ChangedWrites)

    @property
    def first_round_level(self) -> float:
        return FIRST_ROUND_LEVEL - self.preferences.level_spent

    @property
    def falls(self) -> list[Fall]:
        return [self.suite, *self.groups, *self.scores]


def is_deterministic(head: Run) -> bool:
    return head.policy.deterministic or head.setup.kind == "mock"


def least_score_drop(head: Run) -> float:
    return _LEAST_SCORE_DROP if head.policy.max_drop is None else head.policy.max_drop


def groups_of(head: Run, pairs: Sequence[Pair]) -> Groups:
    """The sets of cases that are each tested against the rest. A tag with a limit of its own is left to that."""
    groups: defaultdict[str, list[Pair]] = defaultdict(list)
    for pair in pairs if head.policy.tag_test else ():
        for tag in pair.now.case.tags:
            groups[tag].append(pair)
    whole = len(pairs) if head.shard is None else math.inf
    return {tag: groups[tag] for tag in sorted(groups.keys() - head.policy.tag_max_broken) if len(groups[tag]) < whole}


def classes_of(pairs: Sequence[Pair]) -> Groups:
    """A classifier's cases, by their reference's label."""
    classes: defaultdict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        if label := pair.now.answers[0].grade.label:
            classes[label[0]].append(pair)
    return dict(sorted(classes.items()))


def gather_evidence(head: Run, baseline: Run, pairing: Pairing) -> Rounds[Evidence]:
    """Yields the questions that settle each doubt, and returns what the answers show.

    An edited case can be found broken, but is in no figure. A shard only gathers the answers that `merge` will need.
    """
    pairs, deterministic = pairing.pairs, is_deterministic(head)
    possible = can_resend(head, baseline) or any(pair.now.resent for pair in pairing.matched)
    resending = Resending(possible, possible and head.setup.vendor)
    found = Evidence(find_flips(pairing.matched, deterministic=deterministic))
    found.preferences = yield from weigh_preferences(
        head, baseline, pairing.matched, resending, deterministic=deterministic
    )
    if deterministic:
        yield from confirm_all(found.flips, resending)
    else:
        yield from _confirm_cases(found, head, pairing, resending)
    settled = {flip.pair: flip for flip in found.flips if flip.status in ("confirmed", "drifted")}
    if not (deterministic or found.mass_flip):
        _add_pass_rates(found, head, pairs, settled)
    if not found.mass_flip:
        _add_scores(found, head, [pair for pair in pairs if pair.fresh], settled)
    if deterministic:
        _decide_on_first_answers(found, found.scores)
        for fall in filter(_only_lost, found.scores):  # as with a broken case, there is no noise to test against
            fall.status, fall.p_value = "fell", 0.0
    elif head.shard:
        yield from falls.gather_for_merge(found.falls, resending, head.shard.count)
    else:
        yield from falls.confirm_falls(found.falls, resending)
        unanswered = [fall for fall in found.falls if fall.unanswered]
        found.could_not_ask |= bool(unanswered)
        _decide_on_first_answers(found, unanswered)
        _confirm_gains(found)
    found.writes = yield from find_changed_writes(head, baseline, pairs, deterministic=deterministic)
    confirmed = (_loss(flip) for pair, flip in settled.items() if not pair.edit)
    found.drop = math.fsum([*found.suite.losses.values(), *confirmed]) / max(1, len(pairs))
    return found


def _confirm_cases(found: Evidence, head: Run, pairing: Pairing, resending: Resending) -> Rounds[None]:
    allowed = (head.policy.max_drop or 0) * len(pairing.matched)
    found.mass_flip = yield from confirm_mass_flip(found.flips, allowed, resending)
    others = [flip for flip in found.flips if flip.status == "unconfirmed"]
    yield from confirm_flips(others, pairing.matched, resending, head.shard.total_cases if head.shard else None)
    found.flips = [flip for flip in found.flips if flip.went_new_way]
    unasked = [flip for flip in found.flips if flip.unanswered and not flip.again_read]
    found.could_not_ask = head.setup.kind == "recorded" or bool(unasked)
    edited = [flip for flip in unasked if flip.pair.edit]
    if edited and falls.first_round_test(pairing.edited).p_fall <= FIRST_ROUND_LEVEL:
        _confirm(edited)


def _add_pass_rates(found: Evidence, head: Run, pairs: Sequence[Pair], settled: Mapping[Pair, Flip]) -> None:
    sides = falls.first_answers(PASS_RATE, pairs)

    def fall_of(members: Sequence[Pair], allowed: float, level: float, group: str | None = None) -> Fall:
        rest = [pair for pair in members if pair.fresh and pair not in settled]
        losses = [_loss(settled[pair]) for pair in members if pair in settled]
        # Confirmed breaks count against the allowed drop, and confirmed fixes add to it.
        left = 0 if head.shard else max(0, allowed * len(members) - math.fsum(losses))
        least, own = (left + 1e-9) / max(1, len(rest)), {pair: sides[pair] for pair in rest if pair in sides}
        return Fall(PASS_RATE, rest, level, group, _DOUBT_FACTOR * level, least, losses, sides=own)

    allowed = head.policy.max_drop or 0
    found.suite = fall_of(pairs, allowed, _SUITE_LEVEL)
    tags, classes = groups_of(head, pairs), classes_of(pairs)
    level = _GROUPS_LEVEL / max(1, len(tags) + len(classes))
    for groups in (tags, classes):
        for name, members in groups.items():
            fall = fall_of(members, allowed + LEAST_GROUP_DROP, level, name)
            found.groups.append(replace(fall, is_class=groups is classes))


def _add_scores(found: Evidence, head: Run, pairs: Sequence[Pair], settled: Mapping[Pair, Flip]) -> None:
    graded = set()
    for pair in pairs:
        before, now = pair.before.answers[0].grade.scores, pair.now.answers[0].grade.scores
        if now != before:
            fails_anyway = not (
                pair.before.passed or pair.now.passed or pair.before.answer.error or pair.now.answer.error
            )
            graded |= {name for name, new in now.items() if _needs_own_test(name, before.get(name), new, fails_anyway)}
    names = [name for name in scores_in_use(head, graded) if not _repeats_another_score(name, graded, pairs)]
    names.sort(key=lambda name: not name.startswith(FIELD_SCORE))  # a field says more than the mean of them all
    for name in names:
        scored = [pair for pair in pairs if pair.now.answers[0].grade.scores.get(name) is not None]
        rest, sides = [pair for pair in scored if pair not in settled], falls.first_answers(name, scored)
        # Confirmed cases are left to the rules on broken cases, but their net gain may offset a fall in the rest.
        gained = math.fsum(fmean(new) - fmean(old) for old, new in (sides.pop(p) for p in settled if p in sides))
        least = least_score_drop(head) + (0 if head.shard else max(0, gained) / max(1, len(rest)))
        level = _SCORES_LEVEL / len(names)
        found.scores.append(Fall(name, rest, level, doubt_level=_SCORE_DOUBT_LEVEL, least=least, sides=sides))


def _needs_own_test(name: str, old: float | None, new: float | None, fails_anyway: bool) -> bool:
    """Whether a score changed in a way that needs a test of its own.

    A move between 0 and 1 already shows in the pass rate, unless the case fails anyway, on another check. That of a
    JSON field is always tested, so that the field can be named.
    """
    if old is None or new is None:
        return False
    return new != old if fails_anyway or name.startswith(FIELD_SCORE) else bool((new - old) % 1)


def _repeats_another_score(name: str, others: Collection[str], pairs: Sequence[Pair]) -> bool:
    """Whether this score is a mean that always equals one of its parts, and so would be tested twice."""
    if name not in _MEANS_OF_OTHERS:
        return False
    scores = [result.answer.grade.scores for pair in pairs for result in (pair.before, pair.now)]
    parts = (other for other in others if other != name and (name == "python" or other.startswith(f"{name}.")))
    return any(all(score.get(name) == score.get(part) for score in scores) for part in parts)


def _decide_on_first_answers(found: Evidence, unanswered: Sequence[Fall]) -> None:
    """For falls that cannot be asked again, or need not be, since the answers never vary."""
    if not unanswered:
        return
    spent = falls.first_round_test(found.suite.pairs).size(found.first_round_level)
    unspent = FALSE_BLOCKS - found.preferences.level_spent - spent
    # A group in which too few cases moved can never block, so it takes no share (Tarone's adjustment).
    shares = len(found.scores) + sum(falls.first_round_test(group.pairs).size(unspent) > 0 for group in found.groups)
    for fall in unanswered:
        fall.level = found.first_round_level if fall is found.suite else unspent / max(1, shares)
        if fall.metric == PASS_RATE:
            fall.p_value = falls.first_round_test(fall.pairs).p_fall
        else:
            fall.p_value = falls.p_of_fall(fall.sides.values())
        if fall.drop <= fall.least or (fall.group is not None and not _stands_out(fall, found)):
            fall.status = "noise"
        elif fall.p_value <= fall.level:
            fall.status = "fell"
        elif fall.p_value <= fall.doubt_level:
            fall.status = "inconclusive"
        if fall.status == "fell" and fall is found.suite:  # the suite's fall confirms the flips that make it up
            _confirm(flip for flip in found.flips if flip.pair in fall.sides)


def _only_lost(fall: Fall) -> bool:
    """Whether a score of 0 or 1 fell by enough to matter, and rose in no case."""
    return falls.is_pass_or_fail(fall.sides.values()) and fall.drop > fall.least and min(fall.losses.values()) >= 0


def _stands_out(group: Fall, found: Evidence) -> bool:
    """Whether the group lost more than its share of the suite's flips.

    Without further answers, no broken case was confirmed and set aside, and some fall into one group by chance.
    """
    flips = {flip.pair: flip.lost for flip in found.flips if flip.pair in found.suite.sides}
    lost, cases = sum(flips.values()), len(found.suite.pairs)
    net = sum(1 if flips[pair] else -1 for pair in group.pairs if pair in flips)
    return chance_of_share(len(group.pairs), net, cases, lost, len(flips) - lost) * len(found.groups) <= FALSE_BLOCKS


def _confirm_gains(found: Evidence) -> None:
    """Confirms the fixed cases when the pass rate rose. A rise blocks nothing, so the first answers are enough."""
    suite = found.suite
    if suite.drop < 0 and not suite.again_read and stratified_z(falls.first_counts(suite.sides)) < -2:
        found.rose = falls.first_round_test(suite.pairs).p_rise <= FIRST_ROUND_LEVEL
    if found.rose:
        _confirm(flip for flip in found.flips if not flip.lost)


def _confirm(flips: Iterable[Flip]) -> None:
    for flip in flips:
        if flip.status == "unconfirmed" and flip.unanswered:
            flip.status = "confirmed"


def _loss(flip: Flip) -> float:
    return fmean(flip.pair.record) - fmean(flip.answers) if flip.status == "confirmed" else 0.0
