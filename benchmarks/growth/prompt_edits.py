"""The cause search's edits on a prompt of SIZE lines of JSON examples, each of them edited."""

import json
from collections.abc import Callable
from pathlib import Path

from ciel_eval.core.run import Setup
from ciel_eval.explain.edits import Edits, unified_patch

SIZE = 1000


def prompt(lines: int, verb: str) -> str:
    examples = [{"question": f"Please {verb} order {n}", "label": "refund", "urgent": False} for n in range(lines // 5)]
    return json.dumps(examples, indent=2)


def prepare(size: int, folder: Path) -> Callable[[], None]:
    old, new = prompt(size, "cancel"), prompt(size, "return")

    def work() -> None:
        edits = Edits(Setup(system=old), Setup(system=new))
        assert len(edits.items) == size // 5
        assert edits.undo(range(size // 10)).system.count("cancel") == size // 10
        assert unified_patch("prompt.txt", new, edits.undo({0}).system).count("cancel") == 1

    return work
