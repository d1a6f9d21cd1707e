"""Says which cases of two runs are the same case, and which of them were edited. It changes neither run."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import MASK

# inputs: it asks something else, or in other words.
# grading: only its checks changed, and the baseline's answers were not graded again by them.
Edit = Literal["inputs", "reference", "grading"]
Sign = Callable[[CaseResult], Hashable]  # what two cases share if they are the same; a false value matches nothing

_GENERATED_ID = re.compile(r"[0-9a-f]{16}(-\d+)?")  # a case with no id gets the digest of its inputs
_LEAST_LIKENESS = 0.5  # of two wordings of one case: the share of their trigrams that both have
_NEIGHBOURS = 25  # on each side of its place in the dataset, a reworded case is looked for among so many


def is_evidence(answer: Answer) -> bool:
    """Say whether the answer tells of the case. A target or a check that raises does; an outage does not."""
    return answer.error is None or answer.error_kind == "case" or answer.check_raised


@dataclass(frozen=True, slots=True, eq=False)
class Pair:
    """One case in both runs. Its id is the one that it has now, which `before.case.id` need not be."""

    now: CaseResult
    before: CaseResult
    edit: Edit | None = None

    @property
    def id(self) -> str:
        return self.now.case.id

    @property
    def is_redacted(self) -> bool:
        """Say whether the text is gone on either side, so that only digests can be compared."""
        return not all(case.query or case.vars or case.expectations() for case in (self.now.case, self.before.case))


@dataclass(frozen=True, slots=True)
class Pairing:
    """Each list is in its dataset's order. No removed case has the id of a current one."""

    pairs: list[Pair] = field(default_factory=list)  # unedited
    added: list[CaseResult] = field(default_factory=list)
    edited: list[Pair] = field(default_factory=list)
    removed: list[CaseResult] = field(default_factory=list)
    order: Sequence[str] = ()  # the current ids

    @property
    def matched(self) -> list[Pair]:
        return self.pairs + self.edited

    def with_pairs(self, replacements: Iterable[Pair]) -> "Pairing":
        """Make a copy in which each of these takes the place of the pair with its id."""
        by_id = {pair.id: pair for pair in (*self.matched, *replacements)}
        matched = [by_id[case_id] for case_id in self.order if case_id in by_id]
        return replace(self, pairs=[p for p in matched if not p.edit], edited=[p for p in matched if p.edit])

    def baseline_results(self) -> list[CaseResult]:
        """List the baseline's side under the current ids, so that pairing it again gives the same pairs."""
        results = [*(_with_id(pair.before, pair.id) for pair in self.matched), *self.removed]
        return [replace(result, again=[], resent=[], before=None) for result in results]


def mostly_compared(shared: int, cases: int) -> bool:
    """Say whether enough cases were compared to speak for the suite, which takes half of them."""
    return shared > 0 and 2 * shared >= cases


def pair_up(head: Run, baseline: Run | None) -> Pairing:
    """Match each case with the baseline's, under whatever id it had there. The head need not have answers yet."""
    if baseline is None:
        return Pairing(added=list(head.results))
    has_text = not (head.redacted or baseline.redacted)
    variables = set(head.setup.variables) & set(baseline.setup.variables) if has_text else ()
    matched, removed = match_cases(head.results, baseline.results, has_text=has_text)
    found = ((now, matched[now.case.id]) for now in head.results if now.case.id in matched)
    pairs = [Pair(now, before, _edit(now, before, variables)) for now, before in found]
    added = [now for now in head.results if now.case.id not in matched]
    return Pairing(added=added, removed=removed, order=[now.case.id for now in head.results]).with_pairs(pairs)


def match_cases(
    new: Sequence[CaseResult], old: Sequence[CaseResult], *, has_text: bool
) -> tuple[dict[str, CaseResult], list[CaseResult]]:
    """Return the old case of each new id that has one, and the old cases that are left, under ids that are free."""
    matched: dict[str, CaseResult] = {}
    taken, everyone = {result.case.id for result in new}, (*new, *old)

    def take(found: Iterable[tuple[CaseResult, CaseResult]]) -> None:
        nonlocal new, old
        pairs = {now.case.id: before for now, before in found}
        matched.update(pairs)
        used = set(map(id, pairs.values()))
        new, old = [one for one in new if one.case.id not in pairs], [one for one in old if id(one) not in used]

    has_digests = all(result.fingerprint for result in (*old[:1], *new[:1]))
    is_whole = has_text and not any(result.case_masked for result in old)
    for sign in _signs(is_whole=is_whole) if has_digests else [lambda result: (result.case.query,)]:
        take(_alike(new, old, sign))
    if has_digests and has_text:
        take(_reworded(new, [result for result in old if _has_generated_id(result)], everyone))
    if has_digests:  # where there is no text to compare, a case that stands in the same place is taken to be reworded
        textless = [one for one in old if _has_generated_id(one) and not (has_text and one.case.query)]
        take(_alike(new, textless, lambda one: (at := one.case.location) and at.line and at))
    return matched, [_with_id(result, _free_id(result.case.id, taken)) for result in old]


def _signs(*, is_whole: bool) -> list[Sign]:
    """List the signs, the surest first. Cases with the same inputs and no id are numbered, so their ids can swap."""

    def metadata(result: CaseResult) -> str | None:
        return digest(result.case.metadata) if is_whole and result.case.metadata else None

    return [
        lambda one: (one.case.id, one.fingerprint, _has_generated_id(one) and (one.grading, metadata(one))),
        lambda one: (one.fingerprint, one.grading, metadata(one)),
        lambda one: (one.fingerprint, metadata(one)),
        lambda one: not _has_generated_id(one) and one.case.id,
        lambda one: _has_generated_id(one) and one.fingerprint,
        lambda one: one.case.id,
        lambda one: _has_generated_id(one) and one.case.query,
    ]


def _alike(new: Sequence[CaseResult], old: Sequence[CaseResult], sign: Sign) -> Iterator[tuple[CaseResult, CaseResult]]:
    """Pair the cases that show the same sign, in order."""
    waiting: defaultdict[Hashable, list[CaseResult]] = defaultdict(list)
    for result in reversed(new) if old else ():
        waiting[sign(result)].append(result)
    for result in old if new else ():
        if (shown := sign(result)) and (alike := waiting.get(shown)):
            yield alike.pop(), result


def _reworded(
    new: Sequence[CaseResult], old: Sequence[CaseResult], everyone: Iterable[CaseResult]
) -> Iterator[tuple[CaseResult, CaseResult]]:
    """Pair the cases that expect the same and ask it in similar words, the most similar first."""
    if not (new and old):
        return
    groups: defaultdict[str, tuple[list[CaseResult], list[CaseResult]]] = defaultdict(lambda: ([], []))
    for side, results in enumerate((new, old)):
        for result in results:
            case = result.case
            turns = [(turn.expected, turn.expected_tools) for turn in case.dialogue]
            groups[repr((sorted(case.references), case.expected_tools or (), turns))][side].append(result)
    uses = Counter(result.case.references for result in everyone)
    for now, before in groups.values():
        # A reference that no other case has is sign enough, however much the words changed.
        if len(now) == len(before) == 1 and now[0].case.references and uses[now[0].case.references] == 2:
            yield now[0], before[0]
        elif now and before:
            yield from _most_similar(now, before)


def _most_similar(new: list[CaseResult], old: list[CaseResult]) -> Iterator[tuple[CaseResult, CaseResult]]:
    trigrams, candidates = [_trigrams(result.case) for result in new], []
    for at, result in enumerate(old):
        own, middle = _trigrams(result.case), at * len(new) // len(old)
        for other in range(max(0, middle - _NEIGHBOURS), min(len(new), middle + _NEIGHBOURS + 1)):
            likeness = 2 * len(own & trigrams[other]) / max(1, len(own) + len(trigrams[other]))
            if likeness >= _LEAST_LIKENESS:
                candidates.append((-likeness, other, at))
    free_new, free_old = set(range(len(new))), set(range(len(old)))
    for _, other, at in sorted(candidates):
        if other in free_new and at in free_old:
            free_new.remove(other)
            free_old.remove(at)
            yield new[other], old[at]


def _wording(case: Case) -> str:
    """Join what the case asks. Its context counts only where it has nothing else, since cases often share one."""
    said = [*(turn.content for turn in case.turns), case.query, *(turn.say for turn in case.dialogue[1:])]
    parts = [*said, *map(str, case.vars.values()), case.simulate.goal if case.simulate else ""]
    return " ".join(filter(None, parts)) or case.context_text or ""


def _trigrams(case: Case) -> set[str]:
    text = f" {_wording(case).casefold()} "
    return {text[at : at + 3] for at in range(len(text) - 2)}


def _free_id(case_id: str, taken: Collection[str]) -> str:
    while case_id in taken:
        case_id = f"old-{case_id}"
    return case_id


def _with_id(result: CaseResult, case_id: str) -> CaseResult:
    return result if result.case.id == case_id else replace(result, case=replace(result.case, id=case_id))


def _edit(now: CaseResult, before: CaseResult, variables: Collection[str]) -> Edit | None:
    if any(_differ(before.case.metadata.get(name), now.case.metadata.get(name)) for name in variables):
        return "inputs"
    if not (now.fingerprint and before.fingerprint):  # a ciel.eval file has, of the reference, only `expected`
        if (now.case.expected or None) != (before.case.expected or None):
            return "reference"
    elif now.fingerprint != before.fingerprint:
        return "reference" if _has_same_inputs(now.case, before) else "inputs"
    return "grading" if now.grading and before.grading and now.grading != before.grading else None


def _has_same_inputs(case: Case, before: CaseResult) -> bool:
    """Say whether the stored case asked the same. Its text counts only where the fingerprint vouches for it."""
    inputs, old = case.inputs_digest(), before.case
    if digest(inputs, sorted(old.references)) == before.fingerprint:
        return True
    return old.fingerprint() == before.fingerprint and old.inputs_digest() == inputs


def expectation_moved(pair: Pair) -> bool:
    """Say whether the reference and the answer changed together, which is also how a regression is made to pass."""
    now, before = pair.now, pair.before
    if not now.passed or pair.edit == "grading":
        return False
    if pair.is_redacted:
        return True
    expected, was_expected = now.case.expectations(), before.case.expectations()
    if all(expected.get(name) == part for name, part in was_expected.items()):
        return False
    return _said(now.answer) not in map(_said, before.record)


def metadata_moved(pair: Pair, head: Run) -> bool:
    """Say whether the metadata and the answer changed together, for a Python check that may read the metadata."""
    old, new = pair.before.case.metadata, pair.now.case.metadata
    if old == new or not pair.now.passed or pair.is_redacted:
        return False
    has_python = any(check.name == "python" for check in (*head.setup.grading.checks, *pair.now.case.checks))
    is_edited = any(_differ(value, new.get(name)) for name, value in old.items())
    return has_python and is_edited and _said(pair.now.answer) not in map(_said, pair.before.record)


def _said(answer: Answer) -> tuple[object, ...]:
    reply = answer.reply
    return reply.text, reply.context, [(step.name, step.arguments, step.text) for step in reply.all_steps]


def _has_generated_id(result: CaseResult) -> bool:
    return bool(_GENERATED_ID.fullmatch(result.case.id))


def _differ(before: object, now: object) -> bool:
    return before != now and not could_be_same(str(before), str(now))


def could_be_same(first: str, second: str) -> bool:
    """Say whether two texts can be equal, given that a mask in either may stand for anything."""
    return first == second or _fits(first, second) or _fits(second, first)


def _fits(masked: str, text: str) -> bool:
    return MASK in masked and fnmatchcase(text, "*".join(map(glob.escape, masked.split(MASK))))
