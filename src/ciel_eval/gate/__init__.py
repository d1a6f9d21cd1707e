"""Decides whether a change may merge. The gate makes no call: it names the answers it still needs, or gives a verdict.

`decision` holds the steps: `pairing` matches the cases, `evidence` finds what changed (single cases in `flips`, figures
in `falls`), `comparison` lists it, and `rules`, `anchor` and `limits` say what blocks. Some suites add a part:
`preferences` and `pairwise` (a judge's choices), `classes` (a classifier), `writes` (an agent).

Words used throughout: `head` is the run under review. A case's *record* is the few answers that the baseline holds for
it. A *flip* is a case whose outcome contradicts its record, and a *fall* is a lower pass rate or score. To *resend* is
to send the baseline's own request again; if that fails too, the model has *drifted*. A test's *level* is the largest
p-value that counts as proof. `docs/verdict.md` gives the method.
"""

from ciel_eval.gate.anchor import carried_anchor
from ciel_eval.gate.decision import Gate
from ciel_eval.gate.questions import Question

__all__ = ["Gate", "Question", "carried_anchor"]
