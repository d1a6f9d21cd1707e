"""The gate itself: asks until nothing is in doubt, then applies the rules once."""

from collections.abc import Iterator
from dataclasses import replace

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Reason, Review, Verdict
from ciel_eval.gate import anchor, changes, classes, limits, rules
from ciel_eval.gate.comparison import compare
from ciel_eval.gate.evidence import Evidence, gather_evidence
from ciel_eval.gate.known_failures import rule_on_known, split_off_known
from ciel_eval.gate.metric_changes import Measurements
from ciel_eval.gate.pairing import Pairing, pair_up
from ciel_eval.gate.pairwise import apply_pairwise, summarise_pairwise
from ciel_eval.gate.questions import Question, without_asking
from ciel_eval.gate.review import Ruling, cases_accepted_ahead, conclude, shard_verdict


class Gate:
    """Each case's `answers` must be complete when the gate is made; only `again` and `resent` may grow."""

    def __init__(self, head: Run, baseline: Run | None, *, can_ask: bool) -> None:
        self._run = head  # it may be aborted between two rounds
        head, baseline, self._known, known_before = split_off_known(head, baseline)
        self._known_pairing = pair_up(self._known, known_before)
        self._head = head
        self._baseline = baseline
        self._pairing = pair_up(head, baseline)
        self._rounds: Iterator[list[Question]] = iter(())
        pointless = rules.is_lost_to_outages(head) or _is_noisy_recording(head, self._pairing)
        if baseline and can_ask and not pointless:
            self._rounds = gather_evidence(head, baseline, self._pairing)

    def questions(self) -> list[Question]:
        """The next round, in which a question can stand several times; empty when nothing is in doubt.

        Append the graded answers, in this order, to each case's `again` (new) or `resent` (old).
        """
        return [] if self._run.aborted else next(self._rounds, [])

    def verdict(self, review: Review | None = None) -> Verdict:
        """Depends on the two runs alone, with the answers stored in them, and on what maintainers have said."""
        head, review = replace(self._run, results=self._head.results), review or Review()
        if head.shard and not head.aborted:
            return shard_verdict(head.shard)
        found = without_asking(gather_evidence(head, self._baseline, self._pairing)) if self._baseline else Evidence()
        if self._known.results and not (head.results or head.aborted):
            return conclude(Ruling(errors=[Reason("all_known", rules.ids_of(self._known.results))]), review)
        ruling = Ruling(errors=list(rules.errors(head, self._pairing.pairs, found.flips)))
        if head.results and not head.aborted:
            self._apply_rules(ruling, head, found, cases_accepted_ahead(review))
            rule_on_known(ruling, self._known_pairing, has_baseline=self._baseline is not None)
        return conclude(ruling, review)

    def _apply_rules(self, ruling: Ruling, head: Run, found: Evidence, excused: set[str]) -> None:
        baseline, pairing = self._baseline, self._pairing
        compared = pairing.pairs + [flip.pair for flip in found.flips if flip.pair.edit and flip.status == "confirmed"]
        measurements, comparison = Measurements(head, compared), None
        differences = changes.differences(head, baseline, pairing) if baseline else []
        pairwise = summarise_pairwise(head, found.preferences)
        if baseline and compared:
            comparison = compare(head, pairing, found, measurements)
            known = rules.ids_of(self._known.results)
            comparison = replace(comparison, differences=tuple(differences), pairwise=pairwise, known_failures=known)
            comparison, collapsed = classes.rule_on_classes(head, compared, comparison, found, excused)
            ruling.comparison = comparison
            ruling.failures += rules.broken_cases(head, comparison, excused)
            ruling.failures += rules.fallen_figures(head, pairing, comparison, found, excused)
            # A few classes say more than the total. Where many collapse, the total is the news.
            place = 0 if len(collapsed) <= classes.MOST_NAMED else len(ruling.failures)
            ruling.failures[place:place] = collapsed
            anchor.compare_with_anchor(ruling, head, baseline, pairing.pairs, found, excused)
            ruling.remarks += rules.remarks(pairing, comparison, found)
        else:
            ruling.concerns.append(not_compared(baseline, pairing))
        broken = set(comparison.broken if comparison else ())
        ruling.concerns += rules.concerns(head, pairing, comparison, found)
        ruling.concerns += changes.loosening(differences)
        if pairwise:
            apply_pairwise(ruling, head, baseline, pairing, found.preferences, pairwise)
        limits.apply_limits(ruling, head, comparison, measurements, excused, self._known.results)
        ruling.failures += rules.critical_cases(pairing, broken)
        ruling.tags = limits.summarise_tags(head.results, compared, broken)


def _is_noisy_recording(head: Run, pairing: Pairing) -> bool:
    """Asking a recording again only grades the same answer again, which would confirm the noise that it holds."""
    varies = (False in pair.record and True in pair.record + pair.fresh for pair in pairing.pairs)
    return head.setup.kind == "recorded" and any(varies)


def not_compared(baseline: Run | None, pairing: Pairing) -> Reason:
    return Reason("not_compared", values={"has_baseline": baseline is not None, "edited": len(pairing.edited)})
