"""Runs the user's own code, apart from ours and without GitHub's tokens, and observes what it depends on."""

from ciel_eval.usercode.function import NodeFunction, UserFunction, interpreter_digest
from ciel_eval.usercode.process import child_env
from ciel_eval.usercode.source import source_digest, split_node_target, split_target

__all__ = [
    "NodeFunction",
    "UserFunction",
    "child_env",
    "interpreter_digest",
    "source_digest",
    "split_node_target",
    "split_target",
]
