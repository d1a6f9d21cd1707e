"""Decides whether a change may merge. The gate makes no call: it names the answers it still needs, or gives a verdict.

`decision` holds the steps. `pairing` matches the cases. `evidence` finds what changed, in single checks (`cases`) and
in totals (`figures`), and `sequential` is the one loop that asks again. `policy` and `limits` say what blocks, `rules`
what is an error or a concern, and `review` applies the labels.

`head` is the run under review. A case's *record* is the answers that the baseline holds for it. To *resend* is to ask
the baseline's own request or code again. A *level* is the largest p-value that counts as proof.
"""

from ciel_eval.gate.cases import most_answers
from ciel_eval.gate.decision import BaseGate, Gate
from ciel_eval.gate.questions import Question

__all__ = ["BaseGate", "Gate", "Question", "most_answers"]
