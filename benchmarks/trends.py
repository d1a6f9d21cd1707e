"""How often trends alert on noise alone, and how soon on a real slide or step. For docs/measurements.md."""

import random
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from ciel_eval.core.history import Entry
from ciel_eval.notify.problems import Condition, movements, still_wrong
from ciel_eval.trends import LONG_WINDOW, analyse, series_of

# Cases, and how many of them are coin flips.
SUITES = {"quiet": (200, 4), "noisy": (200, 20), "small": (20, 4)}
PATIENCE = 40  # runs


def night(rng: random.Random, index: int, suite: str, loss: float = 0.0) -> Entry:
    """Simulate a run of twelve metrics, independent but for those that derive from each other."""
    cases, flaky = SUITES[suite]
    latency, tokens = rng.lognormvariate(6.7, 0.15), rng.gauss(80_000, 4_000)
    metrics = {
        "pass_rate": (cases - flaky + rng.getrandbits(flaky).bit_count()) / cases - loss,
        **{f"score_{number}": rng.gauss(0.8, 0.02) for number in range(5)},
        "latency_p50": latency,
        "latency_mean": latency * rng.uniform(1.05, 1.2),
        "latency_p95": latency * rng.lognormvariate(0.8, 0.25),
        "tokens": tokens,
        "cost": tokens / 1e6,
        "cost_per_request": tokens / 1e6 / cases,
    }
    return Entry(str(index), "faq", index * 86_400, metrics, verdict="pass", cases=cases)


def false_alarm_rate(suite: str, runs: int, seed: int = 1) -> float:
    """Return the share of unchanged runs that alert."""
    rng = random.Random(seed)
    nights: list[Entry] = []
    known: tuple[str, ...] = ()
    alerts = 0
    for index in range(runs):
        nights = [*nights[-2 * LONG_WINDOW :], night(rng, index, suite)]
        wrong = still_wrong(conditions(nights, known), known)
        alerts += bool(set(wrong) - set(known))
        known = wrong
    return alerts / runs


def false_decline_rate(suite: str, trials: int, seed: int = 1) -> float:
    """Return the share of unchanged histories of 120 runs in which the dashboard finds a lasting loss."""
    rng = random.Random(seed)
    histories = ([night(rng, index, suite) for index in range(120)] for _ in range(trials))
    return sum(analyse(nights)[0].decline is not None for nights in histories) / trials


def detections(suite: str, loss: Callable[[int], float], trials: int, seed: int = 1) -> list[tuple[int, int | None]]:
    """Return for each trial the runs until the pass rate alerts, and how far off the start that it names is."""
    rng = random.Random(seed)

    def pass_rate(index: int, lost: float) -> Entry:
        entry = night(rng, index, suite, lost)
        return replace(entry, metrics={"pass_rate": entry.metrics["pass_rate"]})

    def trial() -> tuple[int, int | None]:
        nights = [pass_rate(index, 0) for index in range(LONG_WINDOW)]
        for runs in range(1, PATIENCE):
            nights.append(pass_rate(len(nights), loss(runs)))
            if any(condition.wrong for condition in conditions(nights, ())):
                return runs, abs(int(series_of(nights).trends["pass_rate"].began.run_id) - LONG_WINDOW)
        return PATIENCE, None

    return [trial() for _ in range(trials)]


def conditions(nights: list[Entry], known: tuple[str, ...]) -> list[Condition]:
    return movements(series_of(nights), "each-run", known)


def main() -> None:
    changes = {
        "A slide of half a point a run": lambda runs: 0.005 * runs,
        "A step of 5 points": lambda runs: 0.05,
        "A step of 10 points": lambda runs: 0.10,
        "A step of 30 points": lambda runs: 0.30,
    }
    print("| Cases, and coin flips among them |", " | ".join("{}, {}".format(*size) for size in SUITES.values()), "|")
    print("|---|--:|--:|--:|")
    print("| Unchanged runs that alert |", " | ".join(f"{false_alarm_rate(name, 10_000):.2%}" for name in SUITES), "|")
    declines = " | ".join(f"{false_decline_rate(name, 300):.1%}" for name in SUITES)
    print(f"| Unchanged histories said to have declined | {declines} |")
    for title, loss in changes.items():
        cells = []
        for name in SUITES:
            found = detections(name, loss, 200)
            waits = sorted(runs for runs, _ in found)
            middle, late = (f"{PATIENCE}+" if runs >= PATIENCE else f"{runs:g}" for runs in (median(waits), waits[189]))
            misses = [miss for _, miss in found if miss is not None]
            cells.append(f"{middle} / {late} / {sum(miss <= 1 for miss in misses) / max(1, len(misses)):.0%}")
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
