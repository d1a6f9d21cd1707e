"""Finds out what changed between two runs: first in single cases, then in the figures over the others."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

from ciel_eval.core.answer import RECORD_LENGTH, Answer
from ciel_eval.core.errors import NO_KEY
from ciel_eval.core.metrics import scores_in_use
from ciel_eval.core.run import Run
from ciel_eval.core.verdict import is_set_aside
from ciel_eval.gate.cases import CaseChange, PreferenceChange
from ciel_eval.gate.figures import PASS_RATE, FigureChange, PreferenceDrop, values_of
from ciel_eval.gate.outcomes import failed_checks, preference_score, written
from ciel_eval.gate.pairing import Pair, Pairing, is_evidence
from ciel_eval.gate.questions import Rounds, Wanted, ask, confirm, first_answers
from ciel_eval.gate.suspects import Suspects, shows_noise, tries_beyond_first

# An unchanged run may be blocked 1 time in 100, by all the tests together. Each family of tests has its level, and
# blocks less often than that, since counts move in steps and the first answers must raise a doubt too.
CASES_LEVEL = 0.0027
_CRITICAL_LEVEL = 0.0015
_SUITE_LEVEL = 0.007
_GROUPS_LEVEL = 0.001
_SCORES_LEVEL = 0.004
UNASKED_LEVEL = 0.008  # for the suite, when nothing can be asked again and so no case can block by itself
_UNNEEDED_FIX_LEVEL = 0.03  # for a fix that has no loss to make up for
# In a hard suite the noisy checks crowd together at a low chance of passing, where a lucky record misleads most. Only a
# full record can afford this margin: against a short one, proof would be out of reach.
_HARD_SUITE_MARGIN = 1.5

_MEANS_OF_OTHERS = frozenset({"python", "recall_at", "json_fields"})


class Group(NamedTuple):
    kind: Literal["tag", "class"]
    name: str


class Evidence:
    """What the answers show, before any rule is applied to it. It is complete once `gather` has run to its end."""

    def __init__(self, head: Run, baseline: Run | None, pairing: Pairing) -> None:
        self._run, self.head = head, without_set_aside(head)
        self.pairs = [pair for pair in pairing.matched if not is_set_aside(pair.now)]
        self._set_aside = [pair for pair in pairing.pairs if is_set_aside(pair.now) and is_set_aside(pair.before)]
        redacted = head.redacted or bool(baseline and baseline.redacted)
        self.suspects = Suspects(self.head, redacted, _is_exact(self.head, self.pairs))
        self.balances = head.baseline.balances if head.baseline else baseline.balances if baseline else {}
        self.cases: list[CaseChange] = []
        self.figures: list[FigureChange] = []  # of the whole suite, less the confirmed cases
        self.groups: dict[Group, FigureChange] = {}

    @cached_property
    def broken(self) -> dict[Pair, list[CaseChange]]:
        return self._confirmed(lost=True)

    @cached_property
    def fixed(self) -> dict[Pair, list[CaseChange]]:
        return {pair: changes for pair, changes in self._confirmed(lost=False).items() if pair not in self.broken}

    def figure(self, metric: str) -> FigureChange | None:
        """Return the test of a drop in this metric, if one was made."""
        return next((change for change in self.figures if change.lost and change.metric == metric), None)

    def gather(self) -> Rounds:
        """Yield the questions that settle each doubt.

        An edited case can be found broken, but is in no figure. A shard only gathers the answers that `merge` needs.
        """
        if self.suspects.exact:
            yield from self._count_exactly()
            return
        pairs = self.pairs
        yield from ask(Wanted(pair, "new", tries_beyond_first(pair)) for pair in pairs if pair.now.case.critical)
        places = range(max((len(pair.now.answer.preferences) for pair in pairs), default=0))
        drops = [PreferenceDrop(self.head, place, pairs) for place in places]
        yield from self._confirm_figures(drops, UNASKED_LEVEL, len(drops))
        # Once the suite is known to lose, proving it of each case would add cost and no news.
        suite_loses = any(drop.status == "confirmed" for drop in drops)
        judged = [pair for pair in pairs if pair.now.pairwise and (pair.now.case.critical or not suite_loses)]
        yield from self._confirm_losses(judged)
        if NO_KEY in (self._run.aborted or ""):
            self._confirm_by_replay()
        yield from self._confirm_fixes(judged)
        yield from self._confirm_totals()

    def _confirmed(self, *, lost: bool) -> dict[Pair, list[CaseChange]]:
        by_case: dict[Pair, list[CaseChange]] = {}
        for change in self.cases:
            if change.lost is lost and change.status == "confirmed":
                by_case.setdefault(change.pair, []).append(change)
        return by_case

    def _count_exactly(self) -> Rounds:
        """Confirm every change, for answers that never vary. Only new inputs leave a question: did the edit do it?"""
        suspects, pairs = self.suspects, self.pairs
        self.cases = [*suspects.losses(pairs, self._set_aside), *suspects.fixes(pairs)]
        self.cases += [change for lost in (True, False) for change in suspects.preferences(pairs, lost=lost)]
        yield from ask(Wanted(c.pair, "old", 1) for c in self.cases if c.pair.edit == "inputs" or not c.record)
        for change in self.cases:
            change.count_as_exact()
        rest = self._unsettled()
        self.figures = [FigureChange(self.head, name, rest) for name in _moved_scores(self.head, pairs)]
        for figure in self.figures:
            figure.status, figure.p_value = "confirmed", 0.0

    def _confirm_losses(self, judged: Sequence[Pair]) -> Rounds:
        head, pairs = self.head, self.pairs
        self.cases = [*self.suspects.losses(pairs, self._set_aside), *self.suspects.preferences(judged, lost=True)]
        critical = [change for change in self.cases if change.critical]
        for change in critical:
            change.size += tries_beyond_first(change.pair)
        marked = sum(pair.now.case.critical for pair in pairs)
        yield from confirm(critical, shared_level(head, _CRITICAL_LEVEL, lambda _: max(1, marked)))
        if others := [change for change in self.cases if not change.critical]:
            yield from confirm(others, shared_level(head, CASES_LEVEL, _Noise(head, pairs, lost=True).cases))

    def _confirm_by_replay(self) -> None:
        """Confirm each loss that showed on the baseline's very replies, since with no key nothing can be asked."""
        for change in self.cases:
            first = change.pair.now.answer
            is_judged = first.judge_tokens or first.preferences  # and so may fail by chance
            if first.reply.was_all_replayed and change.new and not (any(change.new) or is_judged or change.pair.edit):
                change.status = "confirmed"

    def _confirm_fixes(self, judged: Sequence[Pair]) -> Rounds:
        """Test the cases that pass now. With no loss to make up for, a fix decides nothing and gets few calls."""
        broken = self._confirmed(lost=True)
        pairs = [pair for pair in self.pairs if pair not in broken]
        fixes, level = list(self.suspects.fixes(pairs)), CASES_LEVEL
        if self.head.shard or broken or self.balances.get(PASS_RATE):
            fixes += self.suspects.preferences([pair for pair in judged if pair not in broken], lost=False)
        else:
            fixes, level = [fix for fix in fixes if all(fix.record)], _UNNEEDED_FIX_LEVEL
            for fix in fixes:
                fix.most_held = 0
        self.cases += fixes
        if fixes:
            yield from confirm(fixes, shared_level(self.head, level, _Noise(self.head, pairs, lost=False).cases))

    def _confirm_totals(self) -> Rounds:
        """Test the pass rate, the scores, and each tag and class. A rise matters only against a loss on main."""
        head, rest = self.head, self._unsettled()
        for names, level in (([PASS_RATE], _SUITE_LEVEL), (_moved_scores(head, self.pairs), _SCORES_LEVEL)):
            changes = [FigureChange(head, name, rest) for name in names]
            changes += [FigureChange(head, name, rest, lost=False) for name in names if self.balances.get(name)]
            yield from self._confirm_figures(changes, level, len(names))
        unsettled = set(rest)
        for group, members in groups_of(head, self.pairs).items():
            self.groups[group] = FigureChange(head, PASS_RATE, [pair for pair in members if pair in unsettled])
        doubted = [change for change in self.groups.values() if change.is_in_doubt(whole_suite=False)]
        yield from confirm(doubted, lambda _: _GROUPS_LEVEL / len(self.groups))
        self._confirm_by_first_answers(rest)

    def _confirm_figures(self, changes: Sequence[FigureChange], level: float, tests: int) -> Rounds:
        def level_for(standing: Sequence[FigureChange]) -> float:
            return (UNASKED_LEVEL if standing[0].metric == PASS_RATE and not standing[0].asked else level) / tests

        self.figures += changes
        yield from confirm([change for change in changes if change.is_in_doubt(whole_suite=True)], level_for)

    def _confirm_by_first_answers(self, pairs: Sequence[Pair]) -> None:
        """Confirm the cases that make up a proven change in the pass rate, where nothing can be asked again."""
        unasked = [c for c in self.cases if c.status == "unconfirmed" and not (c.asked or c.check or c.pair.edit)]
        drop = self.figure(PASS_RATE)
        if not (unasked and drop) or drop.asked:
            return
        if drop.status != "confirmed":
            rise = FigureChange(self.head, PASS_RATE, pairs, lost=False)
            rise.look()
            unasked = [change for change in unasked if not change.lost and rise.p_value <= UNASKED_LEVEL]
        for change in unasked:
            change.status = "confirmed"

    def _unsettled(self) -> list[Pair]:
        """List the unedited cases that were asked in this run, and whose own outcome is not known to have changed."""
        known = (c for c in self.cases if c.status in ("confirmed", "drifted") and not isinstance(c, PreferenceChange))
        settled = {change.pair for change in known}
        return [pair for pair in self.pairs if not (pair.edit or pair in settled) and first_answers(pair)]


def without_set_aside(run: Run) -> Run:
    """Copy the run, less the cases that are in no figure."""
    return replace(run, results=[result for result in run.results if not is_set_aside(result)])


def _is_exact(head: Run, pairs: Sequence[Pair]) -> bool:
    """Say whether one answer a side is enough. A recording is taken to be free of noise until it shows some."""
    if head.policy.deterministic or not head.setup.can.vary:
        return True
    can_vary = head.setup.can.ask_again or head.setup.grading.judge
    is_direct = head.baseline is not None and not head.baseline.afterwards
    return is_direct and not (can_vary or shows_noise(head, pairs))


def shared_level(
    head: Run, level: float, noisy_cases: Callable[[set[Pair]], float]
) -> Callable[[Sequence[CaseChange]], float]:
    """Divide a level among the cases that could have changed by luck, given the ones that still seem to have.

    The more of those there are, the less proof each needs (Benjamini and Hochberg's procedure). A shard knows neither
    number for the whole suite, so it asks for more than `merge` is likely to need.
    """

    def level_for(standing: Sequence[CaseChange]) -> float:
        changed = {change.pair for change in standing}
        return level * (1 / (3 * head.shard.count) if head.shard else len(changed)) / noisy_cases(changed)

    return level_for


class _Noise:
    """Estimates how many of a suite's checks are noisy enough to have a misleading record.

    Among N answers, a check whose chance of passing is anybody's guess passes exactly once with a chance of 1 in N + 1.
    So each one that did stands for N + 1 noisy checks, and one more is assumed (after Storey's estimator).
    """

    def __init__(self, head: Run, pairs: Sequence[Pair], *, lost: bool) -> None:
        self._signs: dict[Pair, float] = {}
        sizes = Counter[int]()
        for pair in pairs:
            answers = [answer for answer in (*pair.before.record, *first_answers(pair)) if is_evidence(answer)]
            sizes[len(answers)] += 1
            once = max(_held_once(answers, lost=lost), lost and _wrote_otherwise_once(answers, head))
            margin = _HARD_SUITE_MARGIN if len(answers) > RECORD_LENGTH else 1
            if signs := margin * (len(answers) + 1) * once + 2 * _went_other_way(pair, lost=lost):
                self._signs[pair] = signs
        self._total = sizes.most_common(1)[0][0] + 1 + sum(self._signs.values()) if sizes else 1

    def cases(self, changed: set[Pair]) -> float:
        return self._total - sum(self._signs.get(pair, 0) for pair in changed)


def _held_once(answers: Sequence[Answer], *, lost: bool) -> int:
    """Count a case's checks that went the old way in just one of these answers."""
    failing = [answer for answer in answers if not answer.grade.passed]
    if len(answers) < 2 or not failing:
        return 0
    if not lost:
        return len(failing) == 1
    failures = Counter(check for answer in failing for check in failed_checks(answer))
    by_check = sum(times == len(answers) - 1 for times in failures.values())
    return by_check if len(failing) == len(answers) else len(failing) == len(answers) - 1


def _wrote_otherwise_once(answers: Sequence[Answer], head: Run) -> bool:
    globs = head.setup.grading.writes
    return bool(globs) and len(answers) - 1 in Counter(written(answer, globs) for answer in answers).values()


def _went_other_way(pair: Pair, *, lost: bool) -> int:
    """Count the pairwise checks that the first answer won (or lost). Each stands for two that could go either way."""
    first = pair.now.answer
    return sum(preference_score(first, place) == (1 if lost else -1) for place in range(len(first.preferences)))


def groups_of(head: Run, pairs: Sequence[Pair]) -> dict[Group, list[Pair]]:
    """Group the cases by tag and by class, less a tag that has a limit of its own or holds every case."""
    groups: defaultdict[Group, list[Pair]] = defaultdict(list)
    for pair in pairs:
        for tag in pair.now.case.tags if head.policy.tag_test else ():
            if tag not in head.policy.tag_max_broken:
                groups[Group("tag", tag)].append(pair)
        if label := pair.now.answer.grade.label:
            groups[Group("class", label[0])].append(pair)
    whole = math.inf if head.shard else len(pairs)
    return {group: groups[group] for group in sorted(groups) if len(groups[group]) < whole}


def _moved_scores(head: Run, pairs: Sequence[Pair]) -> list[str]:
    """List the scores that moved in a way that the pass rate does not show. Of two equal ones, the more exact stays."""
    moved = set()
    for pair in pairs:
        before, now = pair.before.answer, pair.now.answer
        if now.grade.scores != before.grade.scores and not (pair.edit or now.error or before.error):
            for name, new in now.grade.scores.items():
                old = before.grade.scores.get(name)
                if old is not None and new is not None and new - old not in (0, now.passed - before.passed):
                    moved.add(name)
    columns: dict[tuple[float, ...], str] = {}
    answers = [answer for pair in pairs for answer in (pair.before.answer, pair.now.answer)] if moved else []
    for name in sorted(scores_in_use(head, moved), key=_MEANS_OF_OTHERS.__contains__):
        columns.setdefault(tuple(values_of(name, answers)), name)
    return list(columns.values())
