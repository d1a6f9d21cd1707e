"""Moved to pipeline.load."""

from ciel_eval.pipeline.load import Suite, assemble, main_role, read_templates

__all__ = ["Suite", "assemble", "main_role", "read_templates"]
