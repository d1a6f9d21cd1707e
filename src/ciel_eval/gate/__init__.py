"""Decides. The gate calls nothing: it says which answers it still needs, or gives the verdict.

`decision` holds the steps: `pairing` matches the cases, `evidence` finds what changed (single cases in `flips`, figures
in `falls`), `comparison` lists it, and `rules`, `anchor` and `limits` say what blocks. Some suites add a
part: `preferences` and `pairwise` (a judge's choices), `classes` (a classifier), `writes` (an agent).
"""

from ciel_eval.gate.anchor import carried_anchor
from ciel_eval.gate.decision import Gate
from ciel_eval.gate.questions import Question

__all__ = ["Gate", "Question", "carried_anchor"]
