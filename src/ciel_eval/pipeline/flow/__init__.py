"""What a quality run and a red-team run do differently, once they are loaded."""

from ciel_eval.core.run import Mode
from ciel_eval.pipeline.flow.quality import Flow


def flow_of(mode: Mode) -> Flow:
    if mode != "redteam":
        return Flow()
    from ciel_eval.pipeline.flow.redteam import RedTeamFlow  # slow to import

    return RedTeamFlow()
