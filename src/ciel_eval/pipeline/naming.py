"""Names a suite, and the command that runs it again."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from ciel_eval.config import OPTIONS, Settings

# These change how a run is delivered, not what it finds.
_NOT_REPRODUCED = ("output", "alerts")
_NOT_REPRODUCED_KEYS = ("resume", "shard", "dry_run", "version_label", "python")


def suite_name(settings: Settings, env: Mapping[str, str]) -> str:
    return suite_names(settings, env)[0]


def suite_names(settings: Settings, env: Mapping[str, str]) -> list[str]:
    """The suite's name, and then those that it had if another of its datasets used to be listed first."""
    if settings.name or not settings.dataset:
        return [settings.name or "default"]
    return list(dict.fromkeys(_dataset_name(Path(dataset).resolve(), env) for dataset in settings.dataset))


def _dataset_name(path: Path, env: Mapping[str, str]) -> str:
    """Its path in the repository, less its extension, with - for /."""
    roots = (repository_root(path), Path(env.get("GITHUB_WORKSPACE") or ".").resolve(), Path.cwd())
    root = next((root for root in roots if root and path.is_relative_to(root)), path.parent)
    relative = path.relative_to(root).as_posix().removesuffix(path.suffix)
    return re.sub(r"[/*?\[\]]+", "-", relative).strip("-") or "default"


def repository_root(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)


def reproduce_command(settings: Settings, *words: str) -> str:
    """`ciel-eval WORDS`, followed by the flags that shaped the verdict."""
    config = ["--config", str(settings.config)] if settings.config else []
    return shlex.join(["ciel-eval", *words, *config, *_flags(settings)])


def _flags(settings: Settings) -> Iterator[str]:
    for option in OPTIONS.values():
        if option.key not in settings.flags or option.group in _NOT_REPRODUCED or option.key in _NOT_REPRODUCED_KEYS:
            continue
        written = settings.flags[option.key]
        if option.kind.shape == "switch":
            yield f"--{option.name}" if getattr(settings, option.key) else f"--no-{option.name}"
            continue
        for value in written if isinstance(written, list | tuple) else [written]:
            yield f"--{option.name}"
            yield _without_credentials(str(value)) if option.key.endswith(("url", "target")) else str(value)


def _without_credentials(text: str) -> str:
    if not re.match("https?://", text):
        return text
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text)
