"""Runs the user's own code, apart from ours and without GitHub's tokens."""

from ciel_eval.usercode.function import NodeFunction, UserFunction
from ciel_eval.usercode.process import child_env
from ciel_eval.usercode.source import source_digest, split_node_target, split_target

__all__ = ["NodeFunction", "UserFunction", "child_env", "source_digest", "split_node_target", "split_target"]
