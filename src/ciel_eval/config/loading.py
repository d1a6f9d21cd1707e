"""Joins flags and the config file into Settings."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ciel_eval.config.settings import OPTIONS, Option, Settings
from ciel_eval.core.errors import UsageError, did_you_mean
from ciel_eval.core.text import one_line
from ciel_eval.datasets.json_text import parse_json
from ciel_eval.datasets.yaml_text import LinedMapping, line_of, parse_yaml, typed
from ciel_eval.files import MEGABYTE, read_text
from ciel_eval.providers.presets import PRESETS
from ciel_eval.store.migrations import RETIRED_SETTINGS

DEFAULT_FILES = (Path("ciel-eval.yaml"), Path("ciel-eval.yml"))
PLURALS = {f"{key}s": key for key in ("check", "dataset", "column", "param", "header", "judge_param", "user_param")}
_MAX_BYTES = 10 * MEGABYTE
_MAY_VARY = ("prompt", "system", "version_label", "concurrency", "timeout", "retries", "watch")  # besides who answers
# Keys as other tools' files have them.
_PARAMETERS = ("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "reasoning_effort")
_FILE_VALUE = re.compile(r"@.*[^/]\.[A-Za-z]\w*")
_FLAT_KEYS = {"provider": "'provider' and 'model'", "judge": "'judge-provider' and 'judge-model'"}


@dataclass
class _Reading:
    """Where the settings are read from, and what is noted on the way."""

    tree: Path
    warnings: list[str]
    files: list[Path] = field(default_factory=list)

    def file(self, path: Path) -> Path:
        """Note that the settings take in this file, and say where it is."""
        self.files.append(path)
        return self.tree / path


def load_settings(
    flags: Mapping[str, Any], config: Path | None = None, warnings: Sequence[str] = (), *, tree: Path = Path()
) -> Settings:
    """Join the config file and `flags`, which holds by key a text, or a list of texts where a flag repeats.

    Files are read from `tree`, and the paths in the settings are relative to it.
    """
    path = config or next((file for file in DEFAULT_FILES if (tree / file).exists()), None)
    reading = _Reading(tree, [*warnings, *_repeated_keys(flags)])
    document = parse_yaml(read_text(tree / path, "config file", _MAX_BYTES), str(path)) if path else None
    from_file = _read_keys(document, path, reading, allowed=("variants",)) if path else {}
    given = {key: _parse(OPTIONS[key], raw, f"--{OPTIONS[key].name}") for key, raw in flags.items()}
    values = _overridden(from_file, _with_files_read(given, Path(), reading))

    def settings(values: dict[str, Any], *, target_by_flag: bool) -> Settings:
        for key in ("prompt", "system"):
            if {"{", " "} & set(str(values.get(key, ""))) and not os.path.exists(tree / values[key]):  # noqa: PTH110 - any length
                cure = "save the text in one, and name that"
                raise UsageError(f"{key}: there is no file '{one_line(str(values[key]), 80)}'; {cure}")
        return Settings(
            **values,
            config=config,
            folder=path.parent if path and not target_by_flag else Path(),
            files=tuple(reading.files),
            chosen=frozenset(values),
            flags=dict(flags),
            warnings=tuple(reading.warnings),
        )

    code = {key for key in ("target", "tools") if isinstance(given.get(key), str)}  # flags whose paths start here
    variants = {
        name: settings(_overridden(values, own), target_by_flag=bool(code - own.keys()))
        for name, own in (_read_variants(document, path, reading) if path else {}).items()
    }
    return replace(settings(values, target_by_flag=bool(code)), variants=variants)


def _read_data(path: Path, what: str) -> Any:
    """Read the one value in a JSON or YAML file that a setting names. `what` is the file's role in a message."""
    text, source = read_text(path, what, _MAX_BYTES), str(path)
    is_json = path.suffix.lower() == ".json"
    documents = [value for _, value in parse_json(text, source)] if is_json else [parse_yaml(text, source)]
    if len(documents) != 1 or documents[0] is None:
        raise UsageError(f"{path}: the {what} must hold one value, such as a list")
    return typed(documents[0])


def _overridden(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    replaces_model = "target" in given and values.get("provider", "mock").lower() in PRESETS
    if replaces_model or given.get("provider", values.get("provider")) != values.get("provider", given.get("provider")):
        # The model, address and headers were meant for another provider.
        kept = ("setup", "skill", "workspace", "tenant_id", "python", "tools", "mcp_header")
        values = {key: value for key, value in values.items() if OPTIONS[key].group != "provider" or key in kept}
    mappings = [key for key in values.keys() & given.keys() if OPTIONS[key].kind.shape == "map"]
    return {**values, **given, **{key: {**values[key], **given[key]} for key in mappings}}


def _read_variants(document: Any, path: Path, reading: _Reading) -> dict[str, dict[str, Any]]:
    if not (written := (document or {}).get("variants")):
        return {}
    place = f"{path}:{line_of(document, 'variants')}"
    if not isinstance(written, LinedMapping) or not all(isinstance(own, Mapping | None) for own in written.values()):
        raise UsageError(f"{place}: write each variant as a name and its settings, such as 'small: {{model: NAME}}'")
    if written.repeated or "variants" in document.repeated:
        raise UsageError(f"{place}: '{(*written.repeated, 'variants')[0]}' is set twice; keep one")
    variants = {name: _read_keys(own, path, reading) for name, own in written.items()}
    for name, own in variants.items():
        for key in own:
            if OPTIONS[key].group != "provider" and key not in _MAY_VARY:
                why = "variants are asked the same cases and graded alike"
                raise UsageError(f"{path}:{line_of(written, name)}: {why}; move '{OPTIONS[key].name}' out of '{name}'")
    return variants


def _with_files_read(values: dict[str, Any], folder: Path, reading: _Reading) -> dict[str, Any]:
    for key in values.keys() & {"param", "judge_param", "user_param"}:
        values[key] = {name: _parameter(name, value, folder, reading) for name, value in values[key].items()}
    if isinstance(path := values.get("tools"), Path):
        tools = _read_data(reading.file(path), "file of tools")
        tools = tools.get("tools") if isinstance(tools, dict) else tools  # as in a request, or MCP's list of tools
        if not (isinstance(tools, list) and tools and all(isinstance(tool, dict) for tool in tools)):
            raise UsageError(f"{path}: write the tools as a list, each with a name, a description and parameters")
        values["tools"] = tuple(tools)
    return values


def flags_from_inputs(inputs: Mapping[str, str]) -> dict[str, Any]:
    """Pick the settings out of an Action's inputs. An empty one is unset; one that repeats takes a line each."""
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


def _parameter(name: str, value: Any, folder: Path, reading: _Reading) -> Any:
    """Read the file that a value such as `@tools.json` names. With no extension, as in `user=@ana`, it is text."""
    if not (isinstance(value, str) and _FILE_VALUE.fullmatch(value)):
        return value
    path = folder / value[1:]
    if not os.path.exists(reading.tree / path):  # noqa: PTH110 - Path.exists raises on a long name
        warning = f"The parameter '{name}' is sent as the text '{value}': there is no file {path}."
        reading.warnings.append(one_line(warning))
        return value
    what = f"file of the parameter '{name}'"
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return _read_data(reading.file(path), what)
    return read_text(reading.file(path), what, _MAX_BYTES).rstrip("\n")


def _read_keys(document: object, path: Path, reading: _Reading, allowed: Sequence[str] = ()) -> dict[str, Any]:
    """Read the settings in a config file, or in one of its variants. The `allowed` keys are left to the caller."""
    if not isinstance(document, Mapping | None):
        raise UsageError(f"{path}: a config file is a mapping of settings, such as 'dataset: cases.yaml'")
    values: dict[str, Any] = {}
    for written, raw in (document or {}).items():
        if written in allowed:
            continue
        place = f"{path}:{line_of(document, written)}"
        key = str(written).replace("-", "_")
        option = OPTIONS.get(PLURALS.get(key, key))
        if key in RETIRED_SETTINGS:
            reading.warnings.append(f"{place}: '{written}' is no longer used; {RETIRED_SETTINGS[key]}.")
            continue
        if key in _PARAMETERS:
            raise UsageError(f"{place}: '{written}' is a request parameter; write 'param: {{{key}: ...}}'")
        if key in _FLAT_KEYS and (option is None or isinstance(raw, Mapping)):
            raise UsageError(f"{place}: {written}: write {_FLAT_KEYS[key]} as keys of their own, with one value each")
        if option is None:
            names = [*(option.name for option in OPTIONS.values()), *allowed]
            hint = did_you_mean(key.replace("_", "-"), names)
            cure = hint if hint.endswith("?") else "the keys are the flags of 'ciel-eval run --help-all'"
            raise UsageError(f"{place}: unknown key '{written}': {cure}")
        if option.key in values or written in getattr(document, "repeated", ()):
            raise UsageError(f"{place}: '{option.name}' is set twice; keep one")
        if raw is not None:
            value = _parse(option, raw, f"{place}: {written}")
            values[option.key] = option.kind.rebase(path.parent, value) if option.kind.rebase else value
    return _with_files_read(values, path.parent, reading)


def _parse(option: Option, raw: object, place: str) -> Any:
    try:
        return option.kind.parse(raw)
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
    except UsageError as error:
        raise UsageError(f"{place}: {str(error).removeprefix(f'{option.name}: ').removeprefix(f'{place}: ')}") from None


def config_schema() -> dict[str, Any]:
    """Build the config file's JSON Schema, for editors."""
    spellings = {**{key: key for key in OPTIONS}, **PLURALS}
    properties = {
        written: {"description": OPTIONS[key].help, **OPTIONS[key].kind.schema}
        for spelling, key in spellings.items()
        for written in (spelling.replace("_", "-"), spelling)
    }
    variants = {
        "description": "Named sets of settings for `ciel-eval matrix`. The first is the reference.",
        "type": "object",
        "additionalProperties": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ciel-eval.yaml",
        "type": "object",
        "properties": {**properties, "variants": variants},
        "additionalProperties": False,
    }
