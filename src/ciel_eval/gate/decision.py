"""The gate itself: asks until nothing is in doubt, then applies the rules once."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Reason, Review, Verdict
from ciel_eval.gate import changes, limits, rules
from ciel_eval.gate.asking import Flip, Question, without_asking
from ciel_eval.gate.comparing import compare
from ciel_eval.gate.deltas import Deltas
from ciel_eval.gate.inquiry import Findings, Inquiry
from ciel_eval.gate.pairing import Pairing, pair_up
from ciel_eval.gate.review import Ruling, cases_accepted_ahead, conclude, shard_verdict


class Gate:
    """Each case's `answers` must be complete when the gate is made; only `again` and `resent` may grow."""

    def __init__(self, head: Run, baseline: Run | None, *, can_ask: bool) -> None:
        self._head = head
        self._baseline = baseline
        self._pairing = pairing = pair_up(head, baseline)
        self._inquiries: list[Inquiry] = []  # of the unedited cases, and of the edited ones
        if baseline and pairing.matched:
            self._inquiries = [
                Inquiry(head, baseline, pairing.pairs),
                Inquiry(head, baseline, pairing.edited, edited=True),
            ]
        asking = self._inquiries if can_ask and not rules.is_lost_to_outages(head) else []
        self._rounds: Iterator[list[Question]] = chain.from_iterable(
            inquiry.gather(head.shard.total_cases) if head.shard else inquiry.decide() for inquiry in asking
        )

    def questions(self) -> list[Question]:
        """The next round, in which a question can stand several times; empty when nothing is in doubt.

        Append the graded answers, in this order, to each case's `again` (new) or `resent` (old).
        """
        return [] if self._head.aborted else next(self._rounds, [])

    def verdict(self, review: Review | None = None) -> Verdict:
        """Depends on the two runs alone, with the answers stored in them, and on what maintainers have said."""
        head, review = self._head, review or Review()
        if head.shard and not head.aborted:
            return shard_verdict(head.shard)
        found, edited = [without_asking(inquiry.decide()) for inquiry in self._inquiries] or [Findings([])] * 2
        ruling = Ruling(errors=list(rules.errors(head, self._pairing.pairs, found.flips + edited.flips)))
        if head.results and not head.aborted:
            self._apply_rules(ruling, found, edited.flips, cases_accepted_ahead(review))
        return conclude(ruling, review)

    def _apply_rules(self, ruling: Ruling, found: Findings, edited: list[Flip], excused: set[str]) -> None:
        head, baseline, pairing = self._head, self._baseline, self._pairing
        compared = pairing.pairs + [flip.pair for flip in edited if flip.outcome == "confirmed"]
        deltas, comparison = Deltas(compared), None
        differences = changes.differences(head, baseline, pairing) if baseline else []
        if compared:
            comparison = compare(head, pairing, self._inquiries[0], found, edited, deltas)
            ruling.comparison = comparison = replace(comparison, differences=tuple(differences))
            ruling.failures += rules.broken_cases(head, comparison, excused)
            ruling.failures += rules.fallen_suite(head, comparison, found)
            ruling.remarks += rules.remarks(pairing, found)
        else:
            ruling.concerns.append(not_compared(baseline, pairing))
        broken = set(comparison.broken if comparison else ())
        ruling.concerns += rules.concerns(head, pairing, comparison)
        ruling.concerns += changes.loosening(differences)
        limits.apply_limits(ruling, head, comparison, deltas, excused)
        ruling.failures += rules.critical_cases(pairing, broken)
        ruling.tags = limits.summarise_tags(head.results, compared, broken)


def not_compared(baseline: Run | None, pairing: Pairing) -> Reason:
    return Reason("not_compared", values={"has_baseline": baseline is not None, "edited": len(pairing.edited)})
