"""Finds which edit of the prompt, model or parameters broke the cases, by asking them with some edits undone."""

from ciel_eval.explain.edits import Edit, Edits, unified_patch
from ciel_eval.explain.search import Findings, Search, Trial

__all__ = ["Edit", "Edits", "Findings", "Search", "Trial", "unified_patch"]
