"""The gate itself: asks until nothing is in doubt, then applies the rules once."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace

from ciel_eval.core.run import Run
from ciel_eval.core.verdict import Comparison, Reason, Review, Verdict, is_set_aside
from ciel_eval.gate import changes, limits, pairwise, rules
from ciel_eval.gate.comparison import compare, report_doubts
from ciel_eval.gate.evidence import Evidence, without_set_aside
from ciel_eval.gate.metric_changes import Measurements
from ciel_eval.gate.pairing import Pair, Pairing
from ciel_eval.gate.policy import Losses
from ciel_eval.gate.questions import Question, Rounds
from ciel_eval.gate.review import Ruling, about, conclude, ids_of
from ciel_eval.gate.suspects import shows_noise


class BaseGate(ABC):
    """Gathers the evidence once, round by round, and then rules on it.

    Each case's `answers` must be complete when the gate is made; only `again` and `resent` may grow.
    """

    def __init__(
        self, head: Run, baseline: Run | None, pairing: Pairing, *, can_ask: bool, can_ask_old: bool = False
    ) -> None:
        self._head, self._baseline, self._pairing = head, baseline, pairing
        self._rounds = self._gather()
        self._can_ask, self._can_ask_old = can_ask and self._is_worth_asking(), can_ask_old

    def questions(self) -> list[Question]:
        """Return the next round, in which a question can stand several times. It is empty when nothing is in doubt.

        Append the graded answers, in this order, to each case's `again` (new) or `resent` (old).
        """
        for questions in self._rounds if self._can_ask and not self._head.aborted else ():
            if possible := [question for question in questions if self._can_ask_old or question.side == "new"]:
                return possible
        return []

    def verdict(self, review: Review | None = None) -> Verdict:
        """Decide from the answers stored in the two runs, and from what maintainers have said."""
        if (shard := self._head.shard) and not self._head.aborted:
            return Verdict("pass", concerns=(Reason("shard", values={"index": shard.index, "count": shard.count}),))
        deque(self._rounds, maxlen=0)  # the rounds that are left go on with the stored answers
        return conclude(self._rule(), review or Review())

    def _is_worth_asking(self) -> bool:
        return not rules.is_lost_to_outages(self._head)

    def _not_compared(self) -> Reason:
        values = {"has_baseline": self._baseline is not None, "edited": len(self._pairing.edited)}
        return Reason("not_compared", values=values)

    @abstractmethod
    def _gather(self) -> Rounds:
        """Yield the questions that settle each doubt, and keep what their answers show."""

    @abstractmethod
    def _rule(self) -> Ruling:
        """Apply the rules to what was gathered."""


class Gate(BaseGate):
    """The gate of a quality run."""

    def _is_worth_asking(self) -> bool:
        # Grading a noisy recording again only repeats its answer, which would confirm noise as a real change.
        head = self._found.head
        is_fresh = head.setup.can.ask_again or not shows_noise(head, self._found.pairs)
        return is_fresh and not rules.is_lost_to_outages(head)

    def _gather(self) -> Rounds:
        self._found = Evidence(self._head, self._baseline, self._pairing)
        return self._found.gather()

    def _rule(self) -> Ruling:
        head, found = without_set_aside(self._head), self._found
        if self._head.results and not (head.results or head.aborted):
            return Ruling(errors=[Reason("all_set_aside", ids_of(self._head.results))])
        ruling = Ruling(errors=list(rules.errors(head, found.pairs, found.cases)), balances=found.balances)
        # An edited or set-aside case is in the figures only if it broke.
        counted = {*found.broken, *(pair for pair in found.pairs if not pair.edit)}
        compared = [pair for pair in self._pairing.matched if pair in counted]
        if head.results and not head.aborted:
            self._apply_rules(ruling, head, compared)
        elif not head.shard and (found.broken or any(figure.status == "confirmed" for figure in found.figures)):
            # A budget that runs out takes nothing from what was proven before it did.
            answered = [pair for pair in compared if pair.now.answer.error_kind != "skipped"]
            self._weigh_losses(ruling, head, compared, Measurements(head, answered))
            ruling.proven = True
        return ruling

    def _apply_rules(self, ruling: Ruling, head: Run, compared: list[Pair]) -> None:
        baseline, pairing, found = self._baseline, self._pairing, self._found
        measurements, comparison, broken = Measurements(head, compared), None, {pair.id for pair in found.broken}
        differences = changes.differences(self._head, baseline, pairing) if baseline else []
        choices = pairwise.summarise_pairwise(head, found)
        if compared:
            comparison = self._weigh_losses(ruling, head, compared, measurements)
            ruling.comparison = replace(comparison, differences=tuple(differences), pairwise=choices)
            report_doubts(ruling, head, found, comparison)
            ruling.concerns += rules.asked_no_model(head, found.pairs)
            ruling.concerns += rules.unwatched_calls(head, compared, broken, redacted=found.suspects.redacted)
            ruling.remarks += about("recovered", (p.id for p in compared if p.before.answer.error and p.now.passed))
        else:
            ruling.concerns.append(self._not_compared())
        ruling.concerns += [*rules.concerns(head, pairing, comparison), *changes.loosening(differences), *head.concerns]
        if choices:
            pairwise.require_a_comparison(ruling, baseline, pairing, choices)
            pairwise.require_a_sound_judge(ruling, head, choices)
        limits.apply_limits(ruling, head, baseline, measurements, list(filter(is_set_aside, self._head.results)))
        rules.rule_on_tests(ruling, self._head, pairing)
        ruling.failures += [*rules.critical_cases(pairing, broken), *rules.few_compared(head, pairing, len(compared))]
        rules.rule_on_set_aside(ruling, pairing, broken, has_baseline=baseline is not None)
        ruling.tags = limits.summarise_tags(head.results, compared, broken)

    def _weigh_losses(self, ruling: Ruling, head: Run, compared: list[Pair], measurements: Measurements) -> Comparison:
        ruling.comparison = comparison = compare(self._head, self._pairing, self._found, measurements)
        Losses(head, compared, self._found, comparison).apply(ruling)
        return comparison
