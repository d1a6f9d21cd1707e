"""Moved to pipeline.ask."""

from ciel_eval.pipeline.ask import open_runner

__all__ = ["open_runner"]
