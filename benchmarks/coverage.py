"""How many protected lines the search finds, and at what price: `python -m benchmarks.coverage [RUNS]`.

Each run has 30 lines and 40 cases, and a case answers as it should 19 times in 20. A line is truly protected when some
case fails with that line alone left out. The calls include the suite's own run. One line at a time takes 1,240.
"""

import random
import statistics
import sys
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ciel_eval.coverage.search import Search, most_calls, spare_calls

LINES, CASES, NEEDED, NOISE = 30, 40, 12, 0.05

Breaks = Callable[[Collection[int]], bool]  # whether a case fails with these lines left out
Group = Callable[[list[int]], list[Breaks]]  # given two lines, how each of the groups of cases about them fails


class Scenario(NamedTuple):
    pairs: int  # of lines, beside the 12 that are needed by themselves
    group: Group = lambda _: []
    flaky: int = 0  # cases that need no line, and pass 6 times in 10


SCENARIOS: Mapping[str, Scenario] = {
    "12 lines are needed, each by 1 to 3 cases": Scenario(0),
    "And 3 pairs, of which a case needs both": Scenario(3, lambda pair: [lambda out: any(n in out for n in pair)]),
    "And 3 rules, each with an exception": Scenario(
        3, lambda pair: [lambda out: pair[0] in out, lambda out: pair[1] in out and pair[0] not in out]
    ),
    "And 3 pairs that repeat each other": Scenario(3, lambda pair: [lambda out: all(n in out for n in pair)]),
    "And 10 cases that pass 6 times in 10": Scenario(0, flaky=10),
}


class Outcome(NamedTuple):
    found: float  # the share of the protected lines
    wrong: float  # the share of the others that were called protected
    unknown: float  # of all lines
    calls: int


def simulate(scenario: Scenario, seed: int) -> Outcome:
    rng = random.Random(seed)
    lines = rng.sample(range(LINES), LINES)
    needs: list[Breaks] = [lambda out, line=line: line in out for line in lines[:NEEDED]]
    for start in range(NEEDED, NEEDED + 2 * scenario.pairs, 2):
        needs += scenario.group(lines[start : start + 2])
    cases = {f"case-{number}": list[Breaks]() for number in range(CASES)}
    flaky = rng.sample(list(cases), scenario.flaky)
    for need in needs:
        for case in rng.sample([case for case in cases if case not in flaky], rng.randint(1, 3)):
            cases[case].append(need)

    def breaks(case: str, without: Collection[int]) -> bool:
        return any(need(without) for need in cases[case])

    def passes(case: str, without: Collection[int]) -> bool:
        return rng.random() < 0.6 if case in flaky else breaks(case, without) == (rng.random() < NOISE)

    failed = [case for case in cases if not passes(case, ())]  # the command asks these once more
    left_out = [case for case in failed if not passes(case, ())]
    lines_of = {case: range(LINES) for case in cases if case not in left_out}
    search = Search(lambda trials: [passes(*trial) for trial in trials], lines_of, most_calls(CASES, LINES))
    search.run(spare=spare_calls(LINES), every_case=True)
    truly = {line for line in lines if any(breaks(case, [line]) for case in cases)}
    statuses = [search.status(line) for line in range(LINES)]
    called = {line for line, status in enumerate(statuses) if status == "protected"}
    return Outcome(
        len(called & truly) / len(truly),
        len(called - truly) / (LINES - len(truly)),
        statuses.count("unknown") / LINES,
        CASES + len(failed) + search.calls,
    )


def main(runs: int) -> None:
    print("| Scenario | Protected lines found | Others called protected | Unknown | Mean calls | 95% of runs | Most |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS.items():
        found, wrong, unknown, calls = zip(*(simulate(scenario, seed) for seed in range(runs)), strict=True)
        shares = f"{statistics.mean(found):.1%} | {statistics.mean(wrong):.2%} | {statistics.mean(unknown):.1%}"
        print(
            f"| {name} | {shares} | {statistics.mean(calls):.0f} | {sorted(calls)[runs * 95 // 100]} | {max(calls)} |"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
