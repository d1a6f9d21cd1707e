"""How often the search names the guilty edits, and how often an innocent one: `python -m benchmarks.causes [RUNS]`.

Each run has 8 edits and 5 fixed cases. A case answers as it should 19 times in 20: a sound one fails once in 20, and a
broken one passes once in 20. The edits are those of a prompt file, and then those between two requests.
"""

import json
import random
import re
import statistics
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.request_bodies import APIS, Asking
from ciel_eval.core.case import Case
from ciel_eval.core.requests import Body, ModelRequest, pieces_of
from ciel_eval.explain.requests import Exchange, RequestEdits
from ciel_eval.explain.search import Search
from ciel_eval.explain.trials import Numbers

EDITS = 8
FIXED = [f"fixed-{number}" for number in range(5)]
RIGHT, WRONG = 0.95, 0.05

Chance = Callable[[Collection[int]], float]  # of passing, given the edits that are still in


@dataclass(frozen=True)
class World:
    guilty: set[int]
    cases: Mapping[str, Chance]


def cases(count: int, chance: Chance, prefix: str = "case") -> dict[str, Chance]:
    return {f"{prefix}-{number}": chance for number in range(count)}


def broken_by(edit: int, right: float = RIGHT, wrong: float = WRONG) -> Chance:
    return lambda kept: wrong if edit in kept else right


SCENARIOS: Mapping[str, Callable[[int, int], World]] = {
    "One edit breaks 1 case": lambda a, _: World({a}, cases(1, broken_by(a))),
    "One edit breaks 3 cases": lambda a, _: World({a}, cases(3, broken_by(a))),
    "One edit breaks 30 cases": lambda a, _: World({a}, cases(30, broken_by(a))),
    "Two edits break 3 cases each": lambda a, b: World({a, b}, cases(3, broken_by(a)) | cases(3, broken_by(b), "b")),
    "Either of two edits breaks the same 3": lambda a, b: World(
        {a, b}, cases(3, lambda kept: WRONG if a in kept or b in kept else RIGHT)
    ),
    "Two edits break 3 cases only together": lambda a, b: World(
        {a, b}, cases(3, lambda kept: WRONG if a in kept and b in kept else RIGHT)
    ),
    "One edit takes 3 cases from 80% to 20%": lambda a, _: World({a}, cases(3, broken_by(a, 0.8, 0.2))),
    "No edit: the code broke 3 cases": lambda *_: World(set(), cases(3, lambda _: WRONG)),
    "No edit: 3 cases pass half the time": lambda *_: World(set(), cases(3, lambda _: 0.5)),
    "No edit: the provider has recovered": lambda *_: World(set(), cases(3, lambda _: RIGHT)),
}


@dataclass(frozen=True)
class Figures:
    named: float  # the share of runs that named every guilty edit and no other
    innocent: float  # the share that named any other
    mean_calls: float
    most_calls: int


def search_with(
    passes: Callable[[str, Numbers], bool | None],
    suspects: Mapping[str, Numbers],
    fixed: Sequence[str] = FIXED,
    *,
    deterministic: bool = False,
) -> Search:
    """Search each broken case's suspects to the end, with `passes` for a model."""
    sets = {case: [edits] for case, edits in suspects.items()}
    search = Search(lambda trials: [passes(*trial) for trial in trials], sets, fixed, deterministic=deterministic)
    search.run()
    return search


def chance_of(world: World, case: str, kept: Collection[int]) -> float:
    return world.cases[case](kept) if case in world.cases else RIGHT


def play(world: World, rng: random.Random) -> tuple[set[int], int]:
    """Search among the edits of a prompt file. Returns those that were blamed, and the number of calls."""
    every = frozenset(range(EDITS))
    suspects = dict.fromkeys(rng.sample(list(world.cases), len(world.cases)), every)
    search = search_with(lambda case, undone: rng.random() < chance_of(world, case, every - undone), suspects)
    return set[int]().union(*search.findings.repaired), search.calls


# The 8 edits of an application, each known by words that only its new request has, or for the last two its old one.
MARKS = ("Be playful", "dear", "Looks things up", "0.9", "small-model", "Asked by", "Quote numbers", "is sent by post")


def request_of(case: str, api: str, rng: random.Random, *, is_new: bool) -> Body:
    """The application's request. It holds the time, a name and a passage that differ by case or by run."""
    lines = [
        "You answer for a bicycle shop.",
        *["Be playful and use emoji."] * is_new,
        f"Greet {'dear ' * is_new}{case} by name, in one short sentence.",
        f"The time is {rng.randrange(24)}:{rng.randrange(60)}:{rng.random():.6f}.",
        *["Quote numbers exactly."] * (not is_new),
        "Never guess.",
    ]
    passages = ["Bells cost 5 euros.", *[f"{case.upper()} {case[::-1]} is sent by post."] * (not is_new)]
    user = "\n".join([*passages, f"{'Asked by' if is_new else 'Question from'} the customer: Where is {case}?"])
    tools = {"find_order": "Looks things up." if is_new else "Looks up an order.", "refund": "Refunds an order."}
    model = "small-model" if is_new else "large-model"
    return Asking("\n".join(lines), user, model, 0.9 if is_new else 0.0, tools).body(api)


def edits_in(text: str) -> set[int]:
    marks = (re.search(rf"(?<![:\d]){re.escape(mark)}", text) for mark in MARKS)
    return {number for number, mark in enumerate(marks) if mark}


def play_requests(world: World, rng: random.Random) -> tuple[set[int], int]:
    """Search among the differences of two requests. The model reads the body that it is sent, and nothing else."""
    api = rng.choice(APIS)
    broken = rng.sample(list(world.cases), len(world.cases))

    def exchange(case: str) -> Exchange:
        old, new = ([ModelRequest(api, pieces_of(request_of(case, api, rng, is_new=new)))] for new in (False, True))
        return Exchange(Case(case, f"Where is {case}?"), old, new)

    def passes(case: str, undone: Numbers) -> bool:
        sent = edits.undo(case, undone, request_of(case, api, rng, is_new=True))
        return rng.random() < chance_of(world, case, edits_in(json.dumps(sent)) ^ {6, 7})

    edits = RequestEdits(map(exchange, [*broken, *FIXED]))
    search = search_with(passes, {case: frozenset(edits.of_case[case].values()) for case in broken})
    named = [
        edit
        for cause, repaired in search.findings.repaired.items()
        for case in repaired
        for edit, number in edits.of_case[case].items()
        if number in cause
    ]
    the_clock = {EDITS}
    return set[int]().union(*(edits_in(str(e.added + e.removed)) or the_clock for e in named)), search.calls


def measure(scenario: str, runs: int, player: Callable[[World, random.Random], tuple[set[int], int]] = play) -> Figures:
    rng, named, innocent, calls = random.Random(scenario), 0, 0, []
    for _ in range(runs):
        world = SCENARIOS[scenario](*rng.sample(range(EDITS), 2))
        blamed, made = player(world, rng)
        named += blamed == world.guilty
        innocent += not blamed <= world.guilty
        calls.append(made)
    return Figures(named / runs, innocent / runs, statistics.fmean(calls), max(calls))


def main(runs: int) -> None:
    for title, player, times in (
        ("A prompt file", play, runs),
        ("An application's requests", play_requests, runs // 10),
    ):
        print(f"\n{title}, {times:,} runs of each\n")
        print("| What happened | Named exactly | Blamed an innocent edit | Calls, mean | Most |\n|---|--:|--:|--:|--:|")
        for scenario in SCENARIOS:
            found = measure(scenario, times, player)
            shares = f"{found.named:.1%} | {found.innocent:.1%}"
            print(f"| {scenario} | {shares} | {found.mean_calls:.0f} | {found.most_calls} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
