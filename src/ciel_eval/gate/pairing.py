"""Says which cases of two runs are the same case, and which of them were edited."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.digest import digest
from ciel_eval.core.run import Run
from ciel_eval.core.secrets import MASK

# grading: only its checks changed, and the baseline's answers were not graded again by them.
Edit = Literal["inputs", "reference", "grading"]

_MADE_UP_ID = re.compile(r"[0-9a-f]{16}(-\d+)?")  # a case with no id gets the digest of its inputs


def is_evidence(answer: Answer) -> bool:
    """Whether the answer says something about the case. A target or a check that raises does; an outage does not."""
    return answer.error is None or answer.error_kind == "case" or answer.check_raised


class Pair:
    """One case in both runs, with the outcomes that count as evidence on each side."""

    __slots__ = ("before", "edit", "fresh", "now", "record")

    def __init__(self, now: CaseResult, before: CaseResult, edit: Edit | None = None) -> None:
        self.now = now
        self.before = before
        self.edit = edit
        self.record = [answer.grade.passed for answer in before.record if is_evidence(answer)]
        self.fresh = [answer.grade.passed for answer in now.answers if is_evidence(answer) and not answer.reused]

    @property
    def id(self) -> str:
        return self.now.case.id

    @property
    def is_redacted(self) -> bool:
        """Whether the text is gone on either side, so that only digests can be compared."""
        return not all(case.query or case.vars or case.expectations() for case in (self.now.case, self.before.case))

    @property
    def is_steady(self) -> bool:
        """Whether every answer, on both sides, had the same outcome."""
        return len({*self.record, *self.fresh}) == 1


@dataclass(slots=True)
class Pairing:
    pairs: list[Pair] = field(default_factory=list)  # unedited
    added: list[CaseResult] = field(default_factory=list)
    edited: list[Pair] = field(default_factory=list)
    removed: list[CaseResult] = field(default_factory=list)

    @property
    def matched(self) -> list[Pair]:
        return self.pairs + self.edited


def mostly_compared(shared: int, cases: int) -> bool:
    """A comparison of fewer than half the cases does not speak for the suite."""
    return shared > 0 and 2 * shared >= cases


def pair_up(head: Run, baseline: Run | None) -> Pairing:
    """By id, once `match_cases` has settled the ids. The head need not have answers yet."""
    unmatched = {result.case.id: result for result in baseline.results} if baseline else {}
    has_text = baseline is not None and not (head.redacted or baseline.redacted)
    variables = set(head.setup.variables) & set(baseline.setup.variables) if baseline and has_text else ()
    pairing = Pairing()
    for now in head.results:
        if (before := unmatched.pop(now.case.id, None)) is None:
            pairing.added.append(now)
        elif edit := _edit(now, before, variables):
            pairing.edited.append(Pair(now, before, edit))
        else:
            pairing.pairs.append(Pair(now, before))
    pairing.removed = list(unmatched.values())
    return pairing


def match_cases(baseline: Run, head: Run) -> None:
    """Gives each of the baseline's cases the id that it has now, so that a renamed case is still compared."""
    results = head.results
    has_text = not (head.redacted or baseline.redacted or any(old.case_masked for old in baseline.results))
    has_digests = all(result.fingerprint for result in (*baseline.results[:1], *results[:1]))
    # The surest signs first. A ciel.eval file has no ids or digests, only queries.
    signs: list[Callable[[CaseResult], Hashable]] = [lambda result: (result.case.query,)]
    if has_digests:
        signs = [
            lambda result: (result.case.id, result.fingerprint),
            lambda result: (result.fingerprint, digest(result.case.metadata)),
            lambda result: result.case.id,
            lambda result: not has_text and result.fingerprint,
            lambda result: has_made_up_id(result) and result.case.query,
        ]
    old, new = baseline.results, list(results)
    for sign in signs:
        old, new = _rename_alike(old, new, sign)
    taken = {result.case.id for result in results} if old else ()
    for result in old:
        while result.case.id in taken:
            result.case.id = f"old-{result.case.id}"


def _rename_alike(
    old: Iterable[CaseResult], new: Sequence[CaseResult], sign: Callable[[CaseResult], Hashable]
) -> tuple[list[CaseResult], list[CaseResult]]:
    """Pairs the cases that show the same sign, in order. Returns those left over on each side."""
    waiting: defaultdict[Hashable, list[CaseResult]] = defaultdict(list)
    for result in reversed(new):
        waiting[sign(result)].append(result)
    left, found = [], set()
    for result in old:
        if (shown := sign(result)) and (alike := waiting.get(shown)):
            result.case.id = alike.pop().case.id
            found.add(result.case.id)
        else:
            left.append(result)
    return left, [result for result in new if result.case.id not in found]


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
    """Stored text may be masked or gone, so it counts only where the fingerprint vouches for it."""
    inputs, old = case.inputs_digest(), before.case
    if digest(inputs, sorted(old.references)) == before.fingerprint:
        return True
    return old.fingerprint() == before.fingerprint and old.inputs_digest() == inputs


def expectation_moved(pair: Pair) -> bool:
    """What is expected and what was answered changed together, which is also how a regression is made to pass."""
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
    """The same for a Python check, which may take what it expects from the case's metadata."""
    old, new = pair.before.case.metadata, pair.now.case.metadata
    if old == new or not pair.now.passed or pair.is_redacted:
        return False
    has_python = any(check.name == "python" for check in (*head.setup.grading.checks, *pair.now.case.checks))
    is_edited = any(_differ(value, new.get(name)) for name, value in old.items())
    return has_python and is_edited and _said(pair.now.answer) not in map(_said, pair.before.record)


def _said(answer: Answer) -> tuple[object, ...]:
    reply = answer.reply
    return reply.text, reply.context, [(step.name, step.arguments, step.text) for step in reply.all_steps]


def has_made_up_id(result: CaseResult) -> bool:
    return bool(_MADE_UP_ID.fullmatch(result.case.id))


def _differ(before: object, now: object) -> bool:
    return before != now and not could_be_same(str(before), str(now))


def could_be_same(first: str, second: str) -> bool:
    """Stored text has its secrets masked, and a mask may stand for anything."""
    return first == second or _fits(first, second) or _fits(second, first)


def _fits(masked: str, text: str) -> bool:
    opening, *parts = masked.split(MASK)
    if not (parts and text.startswith(opening)):
        return False
    place = len(opening)
    for part in parts[:-1]:
        if (place := text.find(part, place)) < 0:
            return False
        place += len(part)
    return text[place:].endswith(parts[-1])
