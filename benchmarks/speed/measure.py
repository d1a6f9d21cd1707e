"""Runs ciel-eval, a bare loop and two peers side by side, and prints the tables of docs/measurements.md."""

import argparse
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contenders import Contender, contenders, measure, write_suite
from server import SumServer

PEERS = ("pydantic-evals", "promptfoo")
Figures = dict[str, float]


@dataclass(frozen=True)
class Work:
    title: str
    cases: int
    delay_s: float = 0
    rate: int | None = None


START = Work("3 cases", 3)
WAITING = Work("500 cases at 200 ms", 500, 0.2)
BUSY = Work("5,000 cases at 0 ms", 5000)
LIMITED = Work("300 cases, 30 a second allowed", 300, rate=30)
LEAST_LIMITED_S = (LIMITED.cases - 30) / 30


def run_once(contender: Contender, work: Work) -> Figures:
    server = SumServer(work.delay_s, work.rate)
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_suite(folder, work.cases)
        with server.running():
            measured = measure(contender.command, folder, server.url)
        # A child's peak memory starts from its parent's, so this process must never hold a results file.
        with ProcessPoolExecutor(1) as reader:
            passed = reader.submit(contender.count_passes, str(folder / "results.json")).result()
    return {**asdict(measured), "lost": work.cases - passed, "refusals": server.refusals}


def run_with_baseline(tools: Path, cases: int) -> Figures:
    command, flags = tools / "ciel-eval/bin/ciel-eval", ["--dataset", "cases.jsonl", "--check", "not-contains:x"]
    flags += ["--model", "mock/echo"]
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_suite(folder, cases)
        measure([command, "run", *flags], folder)
        (folder / "results.json").rename(folder / "base.json")
        return asdict(
            measure([command, "regression", *flags, "--baseline", "base.json", "--out", "results.json"], folder)
        )


def medians(rounds: list[dict[object, Figures]]) -> dict[object, Figures]:
    return {
        key: {name: median(one[key][name] for one in rounds) for name in figures} for key, figures in rounds[0].items()
    }


def installed_mb(tools: Path, name: str) -> float:
    def size(folder: str) -> float:
        return int(subprocess.check_output(["du", "-sk", tools / folder]).split()[0]) / 1024

    return size(name) - (0 if name == "promptfoo" else size("empty"))


def print_figures(tools: Path, found: dict[object, Figures], names: list[str]) -> None:
    print(f"| | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for work in (START, WAITING, BUSY):
        cells = ["{wall_s:.2f} / {cpu_s:.2f} / {peak_mb:.0f}".format(**found[work, name]) for name in names]
        print(f"| {work.title}: wall s / CPU s / peak MB | {' | '.join(cells)} |")
    cells = ["{wall_s:.1f} / {lost:.0f} / {refusals:.0f}".format(**found[LIMITED, name]) for name in names]
    print(f"| {LIMITED.title}: wall s / lost / refusals | {' | '.join(cells)} |")
    print(f"| Install, MB | {' | '.join(f'{installed_mb(tools, name.split()[0]):.0f}' for name in names)} |")


def print_ratios(found: dict[object, Figures]) -> None:
    def ratio(work: Work, figure: str, *others: str) -> float:
        return found[work, "ciel-eval"][figure] / min(found[work, other][figure] for other in others)

    small, large = found[10_000], found[100_000]
    rows = {
        f"{START.title}: CPU time over the best peer's": f"{ratio(START, 'cpu_s', *PEERS):.2f}",
        f"{WAITING.title}: time over the bare loop's": f"{ratio(WAITING, 'wall_s', 'requests loop'):.2f}",
        f"{BUSY.title}: time over the bare loop's": f"{ratio(BUSY, 'wall_s', 'requests loop'):.2f}",
        f"{BUSY.title}: the best peer's time over ours": f"{1 / ratio(BUSY, 'wall_s', *PEERS):.1f}",
        f"{LIMITED.title}: time over the least": f"{found[LIMITED, 'ciel-eval']['wall_s'] / LEAST_LIMITED_S:.2f}",
        "100,000 mock cases with a baseline: time over that of 10,000": f"{large['wall_s'] / small['wall_s']:.1f}",
        "The same: wall s / peak MB": "{wall_s:.1f} / {peak_mb:.0f}".format(**large),
    }
    print("\n| ciel-eval | Measured |\n|---|--:|")
    for title, value in rows.items():
        print(f"| {title} | {value} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the folder that benchmarks/speed/install filled")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    tools = arguments.tools.resolve()
    field = contenders(tools)
    # The tools take turns within each round, so that a slow minute of the machine falls on all of them.
    rounds = [
        {(work, one.name): run_once(one, work) for work in (START, WAITING, BUSY, LIMITED) for one in field}
        | {cases: run_with_baseline(tools, cases) for cases in (10_000, 100_000)}
        for _ in range(arguments.rounds)
    ]
    found = medians(rounds)
    for (work, name), figures in ((key, value) for key, value in found.items() if isinstance(key, tuple)):
        if figures["lost"] and not work.rate:
            raise SystemExit(f"{name} lost {figures['lost']:.0f} of {work.title}, so its time means nothing")
    print_figures(tools, found, [one.name for one in field])
    print_ratios(found)


if __name__ == "__main__":
    main()
