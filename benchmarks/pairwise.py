"""How often the gate blocks pairwise suites and classifiers whose truth is known.

    python -m benchmarks.pairwise [TRIALS]

The gate and the choice of which answers meet are the real ones. An answer is a number, its quality, and the judge
prefers the higher one.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean, median

from ciel_eval.core.answer import Answer, CaseResult, Grade, Preference, Winner
from ciel_eval.core.case import Case
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run, Setup, Shard
from ciel_eval.core.verdict import Verdict
from ciel_eval.gate import Gate
from ciel_eval.gate.pairing import pair_up
from ciel_eval.pipeline.ask.pairwise import judge_pairs
from ciel_eval.runner.runner import Task

TARGET = Setup(provider="python", kind="target")
VENDOR = Setup(provider="openai", kind="model", vendor=True)
OWN_SERVER = Setup(provider="openai", kind="model", endpoint="a server of one's own")
RECORDED = Setup(provider="recorded", kind="recorded")

Model = Callable[[int, Random], float]  # the quality of an answer to the case with this number
_ORDERS: dict[int, tuple[Winner, Winner]] = {1: ("new", "new"), 0: ("tie", "tie"), -1: ("old", "old")}


def sampled(shift: float = 0, only: int | None = None) -> Model:
    """Answers vary with a standard deviation of 1. `only` the first so many cases are shifted."""
    return lambda case, rng: rng.gauss(shift if only is None or case < only else 0, 1)


def steady(qualities: Sequence[float]) -> Model:
    return lambda case, _: qualities[case]


def rarely_bad(_: int, rng: Random) -> float:
    """The hardest case for a short record: most of its answers are better than the average."""
    return rng.gauss(-5 if rng.random() < 0.1 else 0, 0.01)


def refusing(cases: int) -> Model:
    """The first so many cases get the same bad answer every time."""
    return lambda case, rng: -9 if case < cases else rng.gauss(0, 1)


def mixed(losses: float, wins: float) -> Model:
    """Against a baseline of zeros, each answer loses, wins or ties with these chances."""
    return lambda _, rng: rng.choices((-1, 1, 0.01), (losses, wins, 1 - losses - wins))[0]


@dataclass
class Judge:
    """Stands in for the runner. Answers within `margin` of each other tie."""

    margin: float = 0.3

    def run(self, tasks: Sequence[Task], _: str) -> list[Answer]:
        return [Answer(Reply(), Grade(True), preferences=(self.prefer(task),)) for task in tasks]

    def prefer(self, task: Task) -> Preference:
        assert task.given
        assert task.old_reply
        lead = float(task.given.reply.text) - float(task.old_reply.text)
        return Preference("pairwise", _ORDERS[(lead > self.margin) - (lead < -self.margin)], identical=not lead)


@dataclass(frozen=True)
class Suite:
    cases: int = 50
    record: int = 4
    critical: int = 0
    setup: Setup = TARGET
    shards: int = 0
    margin: float = 0.3

    def ask(self, model: Model, rng: Random, answers: int = 1, prompt: str = "") -> Run:
        results = [
            CaseResult(
                Case(str(case), "?", critical=case < self.critical),
                [_answer(model(case, rng)) for _ in range(answers)],
                pairwise=True,
                fingerprint=str(case),
            )
            for case in range(self.cases)
        ]
        return Run("run", "suite", results, setup=replace(self.setup, answering=prompt))

    def decide(self, head: Run, baseline: Run, new: Model, old: Model, rng: Random) -> Verdict:
        """`old` answers the baseline's request when it is sent again."""
        judge, by_id = Judge(self.margin), {result.case.id: result for result in head.results}
        for index in range(parts := self.shards or 1):
            shard = Shard(index + 1, parts, self.cases, "suite", ()) if self.shards else None
            part = replace(head, results=head.results[index::parts], shard=shard)
            before = replace(baseline, results=baseline.results[index::parts])
            judge_pairs(pairing := pair_up(part, before), judge)
            gate = Gate(part, before, pairing, can_ask=self.setup.can.ask_again, can_ask_old=self.setup.can.resend)
            while questions := gate.questions():
                for case_id, side in questions:
                    held, model = (by_id[case_id].again, new) if side == "new" else (by_id[case_id].resent, old)
                    held.append(_answer(model(int(case_id), rng)))
                judge_pairs(pairing, judge)
        return Gate(head, baseline, pair_up(head, baseline), can_ask=False).verdict()

    def pull_request(self, before: Model, after: Model, seed: object, *, drifted: bool = False) -> tuple[Verdict, int]:
        """Also the calls after the first answers."""
        rng = Random(str(seed))
        baseline, head = self.ask(before, rng, self.record), self.ask(after, rng)
        verdict = self.decide(head, baseline, after, after if drifted else before, rng)
        return verdict, sum(len(result.again) + len(result.resent) for result in head.results)

    def merged_before_a_block(self, models: Sequence[Model], seed: object) -> int:
        """Each model after the first is a pull request, and is merged unless it is blocked."""
        rng = Random(str(seed))
        main, old = self.ask(models[0], rng, self.record, str(id(models[0]))), models[0]
        for merged, model in enumerate(models[1:]):
            head = self.ask(model, rng, self.record, str(id(model)))
            if self.decide(head, main, model, old, rng).exit_code:
                return merged
            main, old = head, model
            for result in main.results:
                result.forget_comparison()
        return len(models) - 1


def _answer(quality: float) -> Answer:
    return Answer(Reply(repr(quality)), Grade(True))


def classifier(chances: dict[str, Sequence[float]], seed: object, *, can_ask: bool) -> Verdict:
    """An unchanged classifier, given each case's chance of being right by class. The baseline has one answer a case."""
    rng = Random(str(seed))
    cases = {f"{label}-{n}": (label, p) for label, members in chances.items() for n, p in enumerate(members)}

    def draw(case_id: str) -> Answer:
        label, chance = cases[case_id]
        right = rng.random() < chance
        return Answer(Reply(), Grade(right, label=(label, label if right else None)))

    baseline, head = (
        Run("run", "suite", [CaseResult(Case(c, "?"), [draw(c)], fingerprint=c) for c in cases], setup=TARGET)
        for _ in "ab"
    )
    gate, by_id = (
        Gate(head, baseline, pair_up(head, baseline), can_ask=can_ask),
        {result.case.id: result for result in head.results},
    )
    while questions := gate.questions():
        for case_id, _ in questions:
            by_id[case_id].again.append(draw(case_id))
    return gate.verdict()


ZEROS, SAME = steady([0] * 50), sampled()
UNCHANGED = {
    "50 cases": (Suite(), SAME, SAME),
    "3 cases": (Suite(3), SAME, SAME),
    "8 cases": (Suite(8), SAME, SAME),
    "20 cases": (Suite(20), SAME, SAME),
    "a judge that never ties": (Suite(margin=0), SAME, SAME),
    "one answer on main, rarely bad": (Suite(record=1), rarely_bad, rarely_bad),
    "a vendor, 5 critical cases, no ties": (Suite(setup=VENDOR, critical=5, margin=0), SAME, SAME),
    "5 critical cases, no ties": (Suite(critical=5, margin=0), SAME, SAME),
    "5 critical cases, one answer on main": (Suite(20, critical=5, record=1), SAME, SAME),
    "1 critical case, one answer on main": (Suite(20, critical=1, record=1), SAME, SAME),
    "4 shards": (Suite(shards=4), SAME, SAME),
    "recorded": (Suite(setup=RECORDED, record=1), SAME, SAME),
}
WORSE = {
    "60% lose, 10% win": (Suite(), ZEROS, mixed(0.6, 0.1)),
    "the same, one answer on main": (Suite(record=1), ZEROS, mixed(0.6, 0.1)),
    "the same at a vendor": (Suite(setup=VENDOR), ZEROS, mixed(0.6, 0.1)),
    "the same in 4 shards": (Suite(shards=4), ZEROS, mixed(0.6, 0.1)),
    "the same, recorded": (Suite(setup=RECORDED, record=1), ZEROS, mixed(0.6, 0.1)),
    "the same, 20 cases": (Suite(20), ZEROS, mixed(0.6, 0.1)),
    "7 of 20 are refused": (Suite(20), SAME, refusing(7)),
    "7 of 20 are refused, one answer on main": (Suite(20, record=1), SAME, refusing(7)),
    "40% lose, 20% win": (Suite(), ZEROS, mixed(0.4, 0.2)),
    "one critical case, worse by 3 deviations": (Suite(critical=1), SAME, sampled(-3, only=1)),
}
ORDINARY = [0.98] * 18 + [0.5] * 2
CLASSIFIERS = {
    "5 classes of 20, a tenth flaky": dict.fromkeys("abcde", ORDINARY),
    "all the noise in one class of 8": {"rare": [0.73] * 8, "a": [1] * 46, "b": [1] * 46},
}


def main(trials: int) -> None:
    def row(name: str, outcomes: Sequence[tuple[Verdict, int]], cases: int) -> None:
        blocked, safe = (fmean(map(test, (v for v, _ in outcomes))) for test in (_is_blocked, lambda v: v.is_safe))
        calls = fmean(calls for _, calls in outcomes) / cases
        print(f"| {name} | {len(outcomes):,} | {blocked:.1%} | {safe:.1%} | {calls:.2f} |", flush=True)

    print("| Pull request | Trials | Blocked | Green | Further calls a case |\n|---|---:|---:|---:|---:|")
    for title, table, times in (("Unchanged", UNCHANGED, trials), ("Worse", WORSE, trials // 5)):
        for name, (suite, before, after) in table.items():
            row(f"{title}: {name}", [suite.pull_request(before, after, (name, n)) for n in range(times)], suite.cases)
    drifted = [Suite(setup=VENDOR).pull_request(SAME, sampled(-1), n, drifted=True) for n in range(trials // 5)]
    row("Unchanged: the vendor's model got worse", drifted, 50)
    for name, chances in CLASSIFIERS.items():
        for can_ask in (True, False):
            blocked = fmean(_is_blocked(classifier(chances, (name, n), can_ask=can_ask)) for n in range(trials))
            print(
                f"| Unchanged classifier: {name}{'' if can_ask else ', by compare'} | {trials:,} | {blocked:.1%} | | |"
            )
    decline = [sampled(-0.15 * step) for step in range(13)]
    merged = sorted(Suite().merged_before_a_block(decline, n) for n in range(trials // 20))
    stopped = f"{sum(count < 12 for count in merged)} of {len(merged)} stopped, after a median of {median(merged):g}"
    print(f"\nTwelve pull requests, each 0.15 deviations worse: {stopped}.")


def _is_blocked(verdict: Verdict) -> bool:
    return verdict.status == "fail"


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
