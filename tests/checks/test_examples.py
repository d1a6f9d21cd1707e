"""Each offline example passes, and the changes that its first lines suggest are blocked."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("agent", ["refund(order=17, amount=24.5) is extra"]),
        ("summaries", ["A keeps 2 of the report"]),
        ("classifier", ["'fraud' collapsed"]),
        ("invoices", ["json_fields.total"]),
        ("retrieval", ["'warranty' was not retrieved", "40 soles"]),
    ],
)
def test_the_example_passes_and_its_change_is_blocked(workspace, name, causes):
    shutil.copytree(EXAMPLES / name, workspace.path, dirs_exist_ok=True)
    first, *changes = map(shlex.split, re.findall(r": ciel-eval (.*)", workspace.read("ciel-eval.yaml")))
    workspace.run(*first, expect=0)
    for change, cause in zip(changes, causes, strict=True):
        assert cause in workspace.run(*change, expect=1).output
