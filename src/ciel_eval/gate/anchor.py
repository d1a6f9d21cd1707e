"""Stops a slow decline: each pull request may lose a little, but not all of them together.

The anchor is how each case did in the last run that a person accepted. Every results file hands it on to the next. A
file that has none is its own anchor.
"""

import math
from collections.abc import Collection, Sequence

from ciel_eval.core.answer import CaseResult
from ciel_eval.core.digest import digest
from ciel_eval.core.run import Anchor, Run
from ciel_eval.core.verdict import ACCEPT_LABEL, Reason, Review
from ciel_eval.gate.evidence import Evidence
from ciel_eval.gate.pairing import Pair, pair_up
from ciel_eval.gate.review import Ruling
from ciel_eval.gate.rules import exceeds, largest_drops
from ciel_eval.gate.stats import sign_flip_test

# Looser than the other tests, since only a change that is already known to lose cases can be blocked by it.
_LEVEL = 0.03


def carried_anchor(head: Run, baseline: Run | None, review: Review) -> Anchor | None:
    """The anchor to store in this run, once it has its verdict. None makes the run its own anchor."""
    accepted = review.accepted_merge or (head.verdict is not None and head.verdict.label == ACCEPT_LABEL)
    if baseline is None or accepted or head.shard or not head.policy.anchor:
        return None
    pairs = pair_up(head, baseline).pairs
    kept = _anchored(baseline, pairs)
    # A case that is newer than the anchor, or was edited since, starts from its first record.
    counts = {pair: kept.get(pair) or (sum(pair.record), len(pair.record)) for pair in pairs}
    cases = {pair.id: (*counts[pair], _version(pair.now)) for pair in pairs if counts[pair][1]}
    commit = baseline.anchor.commit if baseline.anchor and kept else baseline.origin.commit
    return Anchor(commit, cases) if cases else None


def compare_with_anchor(
    ruling: Ruling, head: Run, baseline: Run, pairs: Sequence[Pair], found: Evidence, excused: Collection[str]
) -> None:
    """Blocks a change that loses cases while the suite is already below its anchor by more than noise.

    Each case counts once in the test, so what a rewrite of equal quality breaks and fixes cancels out.
    """
    if not (head.policy.anchor and baseline.anchor and ruling.comparison and (kept := _anchored(baseline, pairs))):
        return
    changed = {flip.pair: flip.answers for flip in found.flips if flip.status == "confirmed"}
    # The whole suite fell, so the baseline's answers no longer stand in for this run's.
    if found.suite.p_value <= found.suite.level:
        changed |= {pair: [value > 0 for value in new] for pair, (_, new) in found.suite.sides.items()}
    now = {pair: answers for pair in kept if (answers := changed.get(pair) or pair.record + pair.fresh)}
    gains = [sum(answers) / len(answers) - kept[pair][0] / kept[pair][1] for pair, answers in now.items()]
    lost = -math.fsum(gains) / len(kept)
    if not exceeds(lost, head.policy.max_drop or 0):
        return
    broken = tuple(case_id for case_id in ruling.comparison.broken if case_id not in excused)
    net_broken = len(broken) - len(ruling.comparison.fixed)
    fell = found.suite.p_value <= found.suite.level and found.drop > 0
    is_real = sign_flip_test(gains)[0] <= _LEVEL
    values = {"lost": lost, "commit": baseline.anchor.commit}
    if is_real and net_broken > 0:
        ruling.failures.append(Reason("below_anchor", broken, values))
    elif is_real and fell:
        ruling.failures.append(Reason("below_anchor", largest_drops(found.suite), {**values, "size": found.drop}))
    elif is_real or net_broken > 0:
        ruling.remarks.append(Reason("lost_since_anchor", values={**values, "beyond_noise": is_real}))


def _anchored(baseline: Run, pairs: Sequence[Pair]) -> dict[Pair, tuple[int, int]]:
    """The passes and answers at the anchor, of the cases that are the same today. A renamed case is found too."""
    cases = baseline.anchor.cases if baseline.anchor else {}
    ids = {pair.id for pair in pairs}
    renamed = {entry[2]: entry for case_id, entry in cases.items() if case_id not in ids}
    kept = {}
    for pair in pairs if cases else ():
        version = _version(pair.now)
        if (entry := cases.get(pair.id) or renamed.pop(version, None)) and entry[2] == version and entry[1] > 0:
            kept[pair] = entry[:2]
    return kept


def _version(result: CaseResult) -> str:
    return digest(result.fingerprint, result.grading)[:8]
