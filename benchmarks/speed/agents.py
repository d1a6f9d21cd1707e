"""Time and memory for recorded agent runs of 30 steps, compared with a baseline, with every report written."""

import argparse
import json
import random
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contenders import Measure, measure

SIZES = (100, 1_000)
READS = 12
WORDS = ("order", "flight", "refund", "seat", "card", "Tuesday", "can’t", "policy", "baggage", "thanks", "the", "to")
FLAGS = ("--dataset", "runs.jsonl", "--provider", "recorded", "--writes", "refund", "--out", "results.json")
REPORTS = ("--markdown", "comment.md", "--html", "report.html", "--junit", "junit.xml")


def agent_run(number: int, version: str) -> dict[str, object]:
    """17 messages and 13 calls, each read returning about 1 KB. A new version rewords every answer, and gets the
    amount wrong in one run of twenty."""
    facts, style = random.Random(number), random.Random(f"{number} {version}")

    def say(role: str, rng: random.Random, words: int) -> dict[str, object]:
        return {"role": role, "content": " ".join(rng.choices(WORDS, k=words))}

    def call(name: str, arguments: object, result: object) -> list[dict[str, object]]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        return [
            {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "call_1", "content": json.dumps(result)},
        ]

    messages = [{"role": "user", "content": f"Refund order {number}."}]
    for read in range(READS):
        items = [{"item": facts.randrange(10**9), "name": facts.choice(WORDS), "price": 19.5} for _ in range(19)]
        messages += call("get_order", {"order": number, "page": read}, items)
        if read < 7:
            messages += [say("assistant", style, 50), say("user", facts, 20)]
    amount = 200 if version == "new" and number % 20 == 0 else 20
    messages += [say("assistant", style, 50), *call("refund", {"order": number, "amount": amount}, "done")]
    return {
        "id": f"task-{number}",
        "query": f"Refund order {number}.",
        "transcript": [*messages, say("assistant", style, 50)],
        "expected_tools": [{"name": "refund", "arguments": {"order": number, "amount": 20}}],
    }


def compare(command: Path, size: int) -> Measure:
    with TemporaryDirectory() as name:
        folder = Path(name)

        def record(version: str) -> None:
            with (folder / "runs.jsonl").open("w") as lines:
                lines.writelines(json.dumps(agent_run(number, version)) + "\n" for number in range(size))

        record("old")
        measure([command, "run", *FLAGS], folder)
        (folder / "results.json").rename(folder / "base.json")
        record("new")
        measured = measure([command, "regression", *FLAGS, *REPORTS, "--baseline", "base.json"], folder)
        if f"{size // 20} cases broke" not in (folder / "comment.md").read_text():
            raise SystemExit(f"the wrong refunds were not found:\n{(folder / 'log').read_text()[:2000]}")
        return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, nargs="?", default=Path(sys.executable).with_name("ciel-eval"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rounds = [[compare(arguments.command.absolute(), size) for size in SIZES] for _ in range(arguments.rounds)]
    few, many = (
        Measure(*(median(getattr(one, figure) for one in runs) for figure in ("wall_s", "cpu_s", "peak_mb")))
        for runs in zip(*rounds, strict=True)
    )
    print("| Runs of 30 steps | Wall s | CPU s | Peak MB |\n|---|--:|--:|--:|")
    for size, one in zip(SIZES, (few, many), strict=True):
        print(f"| {size:,} | {one.wall_s:.1f} | {one.cpu_s:.1f} | {one.peak_mb:.0f} |")
    print(f"| Ratio | {many.wall_s / few.wall_s:.1f} | {many.cpu_s / few.cpu_s:.1f} | |")


if __name__ == "__main__":
    main()
