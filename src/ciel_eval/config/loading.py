"""Joins flags and the config file into Settings."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ciel_eval.config.settings import OPTIONS, Option, Settings
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.text import one_line
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.yaml_text import line_of, parse_yaml, typed
from ciel_eval.files import MEGABYTE, read_text

DEFAULT_FILES = (Path("ciel-eval.yaml"), Path("ciel-eval.yml"))
PLURALS = {f"{key}s": key for key in ("check", "dataset", "column", "param", "header", "judge_param")}
# Keys as other tools' files have them.
_PARAMETERS = ("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "reasoning_effort")
_FILE_VALUE = re.compile(r"@.*[^/]\.[A-Za-z]\w*")
_FLAT_KEYS = {"provider": "'provider' and 'model'", "judge": "'judge-provider' and 'judge-model'"}


def load_settings(flags: Mapping[str, Any], config: Path | None = None, warnings: Sequence[str] = ()) -> Settings:
    """`flags` holds what was given outside the config file, by key: text, or a list of texts where one repeats."""
    path = config or next((file for file in DEFAULT_FILES if file.exists()), None)
    from_file = _read_config(path) if path else {}
    given = {key: _parse(OPTIONS[key], raw, f"--{OPTIONS[key].name}") for key, raw in flags.items()}
    if given.get("provider", from_file.get("provider")) != from_file.get("provider", given.get("provider")):
        # The file's model, address and headers were meant for another provider.
        kept = ("tenant_id", "python")
        from_file = {key: value for key, value in from_file.items() if OPTIONS[key].group != "provider" or key in kept}
    warnings = [*warnings, *_repeated_keys(flags)]
    for key in ("param", "judge_param"):
        for source, base in ((from_file, path.parent if path else Path()), (given, Path())):
            if key in source:
                source[key] = {name: _parameter(name, value, base, warnings) for name, value in source[key].items()}
    values = {**from_file, **given}
    for key in from_file.keys() & given.keys():
        if OPTIONS[key].kind.shape == "map":
            values[key] = {**from_file[key], **given[key]}
    for key in ("prompt", "system"):
        if {"{", " "} & set(str(values.get(key, ""))) and not os.path.exists(values[key]):  # noqa: PTH110 - any length
            raise UsageError(
                f"{key}: there is no file '{one_line(str(values[key]), 80)}'; save the text in one, and name that"
            )
    folder = path.parent if path and "target" not in given else Path()
    return Settings(
        **values, config=config, folder=folder, chosen=frozenset(values), flags=dict(flags), warnings=tuple(warnings)
    )


def flags_from_inputs(inputs: Mapping[str, str]) -> dict[str, Any]:
    """Picks the settings out of an Action's inputs. An empty one is unset; one that repeats takes a line each."""
    flags: dict[str, Any] = {}
    for option in OPTIONS.values():
        if written := inputs.get(option.name, "").strip():
            repeats = option.kind.shape in ("list", "map")
            flags[option.key] = [line.strip() for line in written.split("\n") if line.strip()] if repeats else written
    return flags


def _repeated_keys(flags: Mapping[str, Any]) -> list[str]:
    warnings = []
    for key, written in flags.items():
        if OPTIONS[key].kind.shape == "map" and isinstance(written, list | tuple):
            names = Counter(str(pair).partition("=")[0].strip() for pair in written)
            repeated = (one_line(name, 60) for name, times in names.items() if times > 1)
            warnings += [f"--{OPTIONS[key].name} sets '{name}' more than once; the last is used." for name in repeated]
    return warnings


def _parameter(name: str, value: Any, folder: Path, warnings: list[str]) -> Any:
    """`@tools.json` stands for that file's content. Without an extension, as in `user=@ana`, it is plain text."""
    if not (isinstance(value, str) and _FILE_VALUE.fullmatch(value)):
        return value
    path = folder / value[1:]
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a long name
        warnings.append(one_line(f"The parameter '{name}' is sent as the text '{value}': there is no file {path}."))
        return value
    text = read_text(path, f"file of the parameter '{name}'", 10 * MEGABYTE)
    suffix = path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml"):
        return text.rstrip("\n")
    documents = (
        [item for _, item in parse_json(text, str(path))] if suffix == ".json" else [parse_yaml(text, str(path))]
    )
    if len(documents) != 1 or documents[0] is None:
        raise UsageError(f"{path}: the file of the parameter '{name}' must hold one value, such as a list")
    return typed(documents[0])


def _read_config(path: Path) -> dict[str, Any]:
    document = parse_yaml(read_text(path, "config file", 10 * MEGABYTE), str(path))
    if not isinstance(document, Mapping | None):
        raise UsageError(f"{path}: a config file is a mapping of settings, such as 'dataset: cases.yaml'")
    values: dict[str, Any] = {}
    for written, raw in (document or {}).items():
        place = f"{path}:{line_of(document, written)}"
        key = str(written).replace("-", "_")
        option = OPTIONS.get(PLURALS.get(key, key))
        if key in _PARAMETERS:
            raise UsageError(f"{place}: '{written}' is a request parameter; write 'param: {{{key}: ...}}'")
        if key in _FLAT_KEYS and (option is None or isinstance(raw, Mapping)):
            raise UsageError(f"{place}: {written}: write {_FLAT_KEYS[key]} as keys of their own, with one value each")
        if option is None:
            names = [option.name for option in OPTIONS.values()]
            hint = did_you_mean(key.replace("_", "-"), names)
            cure = hint if hint.endswith("?") else "the keys are the flags of 'ciel-eval run --help'"
            raise UsageError(f"{place}: unknown key '{written}': {cure}")
        if option.key in values or written in getattr(document, "repeated", ()):
            raise UsageError(f"{place}: '{option.name}' is set twice; keep one")
        if raw is not None:
            value = _parse(option, raw, f"{place}: {written}")
            values[option.key] = option.kind.rebase(path.parent, value) if option.kind.rebase else value
    return values


def _parse(option: Option, raw: object, place: str) -> Any:
    try:
        return option.kind.parse(raw)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    except UsageError as error:
        raise UsageError(f"{place}: {str(error).removeprefix(f'{option.name}: ').removeprefix(f'{place}: ')}") from None


def config_schema() -> dict[str, Any]:
    """The config file's JSON Schema, for editors."""
    spellings = {**{key: key for key in OPTIONS}, **PLURALS}
    properties = {
        written: {"description": OPTIONS[key].help, **OPTIONS[key].kind.schema}
        for spelling, key in spellings.items()
        for written in (spelling.replace("_", "-"), spelling)
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ciel-eval.yaml",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }
