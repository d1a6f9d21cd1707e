"""What a red-team run takes from settings that also serve the quality run."""

from collections.abc import Mapping
from dataclasses import replace

from ciel_eval.config import OPTIONS, Settings
from ciel_eval.core.policy import Policy
from ciel_eval.pipeline.naming import suite_name

# In a config file these describe the quality run, so only a flag sets them here.
_FLAG_ONLY = (
    *("dataset", "column", "encoding", "only", "skip", "last_failed", "max_errors", "out", "markdown", "junit", "html"),
    *("alert_preset", "alert_min", "alert_max"),
)
# An errored probe may hide a violation.
DEFAULT_POLICY = Policy(floor_without_baseline=None, max_errors=0.0)
UNUSED = (
    "check",
    "extract",
    *(key for key, option in OPTIONS.items() if option.group in ("judge", "gate") and key != "max_errors"),
)


def red_team_settings(settings: Settings, env: Mapping[str, str]) -> Settings:
    """Under the same suite's name. Applying it twice changes nothing."""
    defaults = Settings()
    from_file = {key for key in _FLAG_ONLY if key in settings.chosen and key not in settings.flags}
    dropped = from_file | set(UNUSED)
    values = {key: getattr(defaults, key) for key in dropped}
    # A mapping is otherwise the file's and the flag's together.
    mappings = (key for key in _FLAG_ONLY if key in settings.flags and OPTIONS[key].kind.shape == "map")
    values |= {key: OPTIONS[key].kind.parse(settings.flags[key]) for key in mappings}
    named = suite_name(settings, env) if settings.dataset else settings.name
    return replace(settings, **values, name=named, chosen=settings.chosen - dropped)
