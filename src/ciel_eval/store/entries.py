"""Moved to store.codec."""

from ciel_eval.store.codec import dump_answer as dump_answer
