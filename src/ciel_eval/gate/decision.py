"""The gate itself: asks until nothing is in doubt, then applies the rules once."""

from collections.abc import Collection, Iterator

from ciel_eval.core.run import Run, Shard
from ciel_eval.core.verdict import ACCEPT_LABEL, SKIP_LABEL, Comparison, Review, Status, TagSummary, Verdict
from ciel_eval.gate import limits, notes, rules
from ciel_eval.gate.asking import Question, without_asking
from ciel_eval.gate.comparing import compare
from ciel_eval.gate.deltas import Deltas
from ciel_eval.gate.inquiry import Findings, Inquiry
from ciel_eval.gate.pairing import pair_up
from ciel_eval.gate.ruling import Ruling
from ciel_eval.gate.soundness import check_soundness, is_lost_to_outages
from ciel_eval.gate.wording import headline, sentence


class Gate:
    """Each case's `answers` must be complete when the gate is made; only `again` and `resent` may grow."""

    def __init__(self, head: Run, baseline: Run | None, *, can_ask: bool) -> None:
        self._head = head
        self._baseline = baseline
        self._pairing = pair_up(head, baseline)
        self._inquiry = Inquiry(head, baseline, self._pairing.pairs) if baseline and self._pairing.pairs else None
        self._rounds: Iterator[list[Question]] = iter(())
        if self._inquiry and can_ask and not is_lost_to_outages(head):
            self._rounds = self._inquiry.gather(head.shard.total_cases) if head.shard else self._inquiry.decide()

    def questions(self) -> list[Question]:
        """The next round, in which a question can stand several times; empty when nothing is in doubt.

        Append the graded answers, in this order, to each case's `again` (new) or `resent` (old).
        """
        return [] if self._head.aborted else next(self._rounds, [])

    def verdict(self, review: Review | None = None) -> Verdict:
        """Depends on the two runs alone, with the answers stored in them, and on the pull request's labels."""
        head, ruling = self._head, Ruling()
        if head.shard and not head.aborted:
            return shard_verdict(head.shard)
        found = without_asking(self._inquiry.decide()) if self._inquiry else Findings([])
        check_soundness(ruling, head, self._pairing.pairs, found.flips)
        comparison, tags = (None, []) if head.aborted or not head.results else self._apply_rules(ruling, found)
        status, label = status_of(ruling, {label.casefold() for label in (review or Review()).labels})
        return Verdict(
            status,
            headline(label, ruling, head, comparison),
            reasons=tuple(map(sentence, ruling.errors + ruling.failures)),
            notes=tuple(ruling.notes),
            limits=tuple(ruling.limits),
            tags=tuple(tags),
            comparison=comparison,
            label=label,
        )

    def _apply_rules(self, ruling: Ruling, found: Findings) -> tuple[Comparison | None, list[TagSummary]]:
        head, pairing, comparison = self._head, self._pairing, None
        deltas = Deltas(pairing.pairs)
        if self._baseline and self._inquiry:
            comparison = compare(head, self._baseline, pairing, self._inquiry, found, deltas)
            rules.check_cases(ruling, head, comparison, found)
            rules.check_suite(ruling, head, comparison, found)
            ruling.notes.extend(notes.comparison_notes(pairing, comparison, found))
        else:
            ruling.notes.insert(0, notes.not_compared(head, self._baseline, pairing))
        tags = limits.summarise_tags(head.results, pairing.pairs, set(comparison.broken if comparison else ()))
        limits.check_bounds(ruling, head, compared=comparison is not None)
        rules.check_new_critical_cases(ruling, pairing)
        limits.check_rises(ruling, head, comparison, deltas)
        limits.check_tags(ruling, head, tags)
        return comparison, tags


def status_of(ruling: Ruling, labels: Collection[str]) -> tuple[Status, str | None]:
    if not (ruling.errors or ruling.failures):
        return "pass", None
    if ACCEPT_LABEL in labels and not ruling.errors:
        ruling.notes.insert(0, f"The gate said no; the label {ACCEPT_LABEL} accepts this change as a deliberate trade.")
        return "pass", ACCEPT_LABEL
    if SKIP_LABEL in labels:
        ruling.notes.insert(0, f"The label {SKIP_LABEL} waives the gate: nothing shows that this change is safe.")
        return "waived", SKIP_LABEL
    if ACCEPT_LABEL in labels:
        ruling.notes.insert(0, f"The label {ACCEPT_LABEL} never waives an error; {SKIP_LABEL} does.")
    return "error" if ruling.errors else "fail", None


def shard_verdict(shard: Shard) -> Verdict:
    return Verdict(
        "pass",
        f"Not decided yet: shard {shard.index} of {shard.count} has gathered its answers",
        notes=("A shard applies no gate. `ciel-eval merge` joins the shards and decides.",),
    )
