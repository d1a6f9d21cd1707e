"""Moved to runner.runner."""

from ciel_eval.core.errors import INTERRUPTED
from ciel_eval.runner.runner import Progress, Task
from ciel_eval.runner.runner import RequestTemplate as Wording

__all__ = ["INTERRUPTED", "Progress", "Task", "Wording"]
