"""Moved to pipeline.deliver."""

from ciel_eval.pipeline.deliver import check_outputs, drop_journal, open_monitor, write_outputs

__all__ = ["check_outputs", "drop_journal", "open_monitor", "write_outputs"]
