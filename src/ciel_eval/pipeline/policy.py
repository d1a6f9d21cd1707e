"""Moved to pipeline.load."""

from ciel_eval.pipeline.load import build_policy

__all__ = ["build_policy"]
