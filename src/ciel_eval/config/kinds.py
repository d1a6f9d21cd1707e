"""The former name of `value_types`."""

from ciel_eval.config.value_types import FILE, NUMBER, SWITCH, choice, text
from ciel_eval.config.value_types import ValueType as Kind

__all__ = ["FILE", "NUMBER", "SWITCH", "Kind", "choice", "text"]
