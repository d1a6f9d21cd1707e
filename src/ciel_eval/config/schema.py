"""The former home of `config_schema`."""

from ciel_eval.config.loading import config_schema

__all__ = ["config_schema"]
