"""Names a suite, the files that hold its results, and the command that runs it again."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ciel_eval.config import OPTIONS, Settings
from ciel_eval.config.settings import Option
from ciel_eval.core.digest import digest
from ciel_eval.core.secrets import Secrets
from ciel_eval.files import repository_root
from ciel_eval.pipeline.project_files import matching_files

DEFAULT_RESULTS = Path("results.json")
_MOST_FORMER_NAMES = 20  # of a glob's files; each costs a request where there is no baseline
# These change how a run is delivered, not what it finds.
_NOT_REPRODUCED = ("output", "alerts")
_NOT_REPRODUCED_KEYS = ("resume", "shard", "dry_run", "version_label", "python")


def suite_name(settings: Settings, env: Mapping[str, str]) -> str:
    return suite_names(settings, env)[0]


def suite_names(settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Return the suite's name, and then those that it had if it used to list another of its files first."""
    if settings.name or not settings.dataset:
        return [settings.name or "default"]
    datasets = (*settings.dataset, *matching_files(settings.dataset)[:_MOST_FORMER_NAMES])
    return list(dict.fromkeys(_name_of(_in_repository(dataset, env)) for dataset in datasets))


def names_before_moving(settings: Settings, env: Mapping[str, str], renames: Mapping[str, str]) -> list[str]:
    """List the suite's names before its datasets were moved. `renames` gives a file's old path by its new one."""
    names = []
    for dataset in () if settings.name else (_in_repository(dataset, env) for dataset in settings.dataset):
        for new, old in renames.items():
            if new == str(dataset):
                names.append(_name_of(PurePosixPath(old)))
            elif fnmatchcase(new, str(dataset).replace("**/", "*")) or new.startswith(f"{dataset}/"):
                # A folder or a glob moved with the files in it.
                now, before = PurePosixPath(new), PurePosixPath(old)
                while now.name and now.name == before.name:
                    now, before = now.parent, before.parent
                if dataset.is_relative_to(now):
                    names.append(_name_of(before / dataset.relative_to(now)))
    return list(dict.fromkeys(names))


def _name_of(dataset: PurePosixPath) -> str:
    """Turn a dataset's path into a name: less its extension, and with - for /."""
    return re.sub(r"[/*?\[\]]+", "-", str(dataset).removesuffix(dataset.suffix)).strip("-") or "default"


def _in_repository(dataset: str, env: Mapping[str, str]) -> PurePosixPath:
    path = Path(dataset).resolve()
    roots = (repository_root(path), Path(env.get("GITHUB_WORKSPACE") or ".").resolve(), Path.cwd())
    root = next((root for root in roots if root and path.is_relative_to(root)), path.parent)
    return PurePosixPath(path.relative_to(root).as_posix())


def cache_folder(env: Mapping[str, str]) -> Path:
    home = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or Path.home(), ".cache")
    return Path(home, "ciel-eval", "baselines")


def cached_results(settings: Settings, env: Mapping[str, str]) -> Path | None:
    """Name a results file outside the working tree. Returns None if the cache cannot be written."""
    folder = cache_folder(env)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"{_runs_made_here()}{digest(suite_name(settings, env))}.json"
    return folder / name if folder.is_dir() and os.access(folder, os.W_OK) else None


def partial_results(out: Path) -> Path:
    """Name the file for a run that must not replace the results in `out`."""
    return out.with_name(f"{out.stem}.partial{out.suffix}")


def newest_results(out: Path) -> Path:
    """Find the file of the last run that was to be written to `out`."""
    return _newest([out, partial_results(out)]) or out


def last_results(settings: Settings, env: Mapping[str, str]) -> Path:
    """Find the file of the newest run in the current folder."""
    if settings.out:
        return newest_results(settings.out)
    return (
        _newest([newest_results(DEFAULT_RESULTS), *cache_folder(env).glob(f"{_runs_made_here()}*.json")])
        or DEFAULT_RESULTS
    )


def _newest(files: list[Path]) -> Path | None:
    return max(filter(Path.is_file, files), key=os.path.getmtime, default=None)


def _runs_made_here() -> str:
    return f"last-{digest(str(Path.cwd()))}-"


def reproduce_command(settings: Settings, *words: str) -> str:
    """Write `ciel-eval WORDS`, followed by the flags that shaped the verdict."""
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
            yield _shown(option, str(value))


def _shown(option: Option, value: str) -> str:
    """Return a flag's value without secrets. A body or a header may hold one anywhere, so it gets a placeholder."""
    if option.key == "body":
        return value if value.startswith("@") else "BODY"
    if option.key == "header":
        name, _, text = value.partition("=")
        return value if re.fullmatch(r"(Bearer |Basic )?\$\{\w+\}", text.strip()) else f"{name.partition(':')[0]}=VALUE"
    if option.key.endswith(("url", "target")):
        value = _without_credentials(value)
    return str(Secrets().add_fields(value)) if option.group in ("provider", "judge") else value


def _without_credentials(text: str) -> str:
    if not re.match("https?://", text):
        return text
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text)
