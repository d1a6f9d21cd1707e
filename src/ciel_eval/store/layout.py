"""Moved to store.reading."""

from types import SimpleNamespace
from typing import Any

from ciel_eval.store.reading import load_answer

StoredAnswer: Any = SimpleNamespace(model_validate=lambda entry: SimpleNamespace(to_answer=lambda: load_answer(entry)))
