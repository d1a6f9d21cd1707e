"""What the user asked for, from flags, the config file or an Action's inputs."""

from ciel_eval.config.loading import config_schema, flags_from_inputs, load_settings
from ciel_eval.config.settings import OPTIONS, Option, Settings

__all__ = ["OPTIONS", "Option", "Settings", "config_schema", "flags_from_inputs", "load_settings"]
