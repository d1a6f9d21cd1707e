"""Moved to runner.runner."""

from ciel_eval.runner.runner import plain_progress

__all__ = ["plain_progress"]
