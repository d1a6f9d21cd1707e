"""Moved to pipeline.decide."""

from ciel_eval.pipeline.decide import compare, merge

__all__ = ["compare", "merge"]
