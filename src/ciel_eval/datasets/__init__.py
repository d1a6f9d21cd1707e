"""Reads cases from the files that teams already have."""

from ciel_eval.datasets.cells import read_check
from ciel_eval.datasets.identity import assign_ids
from ciel_eval.datasets.loader import Dataset, load_cases
from ciel_eval.datasets.schema import case_schema

__all__ = ["Dataset", "assign_ids", "case_schema", "load_cases", "read_check"]
