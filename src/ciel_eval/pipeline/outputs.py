"""Moved to pipeline.deliver."""

from ciel_eval.pipeline.deliver import check_outputs, open_monitor, write_outputs
from ciel_eval.pipeline.resume import drop_journal

__all__ = ["check_outputs", "drop_journal", "open_monitor", "write_outputs"]
