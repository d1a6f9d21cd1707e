"""Rewrites a skill's `evals/evals.json`, and a list of `should_trigger` queries, as records in our own words."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ciel_eval.core.errors import UsageError
from ciel_eval.core.values import read_bool
from ciel_eval.datasets.cells import listed
from ciel_eval.datasets.fields import plain
from ciel_eval.datasets.yaml_text import LinedMapping, as_typed, parse_yaml
from ciel_eval.files import MEGABYTE, read_text

SKILL_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME_LINE = re.compile(r"^name:.*", re.MULTILINE)
_SENTENCE_LISTS = ("assertions", "expectations")  # the format's guide has the first name, and skill-creator the second
_SENTENCE_KEYS = ("text", "description", "assertion", "expectation", "criterion", "check")
_INSTRUCTIONS = re.compile(r"SKILL\.md|references?/.+\.md")
_SUCCESS = "The result fits this description: "


def skill_folder_of(dataset: Path) -> Path | None:
    """Return the skill that a file of its own `evals` folder belongs to."""
    folder = dataset.parent / os.pardir if dataset.parent.name in ("", os.pardir) else dataset.parent.parent
    return folder if dataset.resolve().parent.name == "evals" and (folder / SKILL_FILE).is_file() else None


def skill_name_in(folder: Path) -> str:
    """Read the name in a skill's front matter, or else take the folder's."""
    text = read_text(folder / SKILL_FILE, "skill", MEGABYTE).replace("\r\n", "\n")
    # Only that line is parsed, as agents accept a description that is no valid YAML.
    line = (front := _FRONT_MATTER.match(text)) and _NAME_LINE.search(front[1])
    fields = parse_yaml(line[0], str(folder / SKILL_FILE)) if line else None
    name = as_typed(fields.get("name") or "") if isinstance(fields, Mapping) else ""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name := name or folder.resolve().name):
        raise UsageError(f"{folder / SKILL_FILE}: the skill's name must be up to 64 letters, digits and hyphens")
    return name


def rewrite_evals(root: object, records: list[Any], dataset: Path) -> None:
    """Rewrite, in place, the records of a skill's evals.json. Those of any other file stay as they are."""
    keys = {plain(key): value for key, value in root.items()} if isinstance(root, Mapping) else {}
    folder = skill_folder_of(dataset)
    mappings = [record for record in records if isinstance(record, LinedMapping)]
    has_sentences = any(isinstance(record.get(key), list) for record in mappings for key in _SENTENCE_LISTS)
    is_listed = "evals" in keys and bool(folder or has_sentences or keys.keys() & {"skillname", "skill"})
    if is_listed or (folder and dataset.name == "evals.json"):
        name = skill_name_in(folder) if folder else as_typed(keys.get("skillname") or "")
        for record in mappings:
            _read_eval(record, name, dataset.parent, folder)


def _read_eval(record: LinedMapping, skill: str, dataset_folder: Path, skill_folder: Path | None) -> None:
    """Make a judged check of the description of success, and of each sentence."""
    checks = [_check_for(item) for key in _SENTENCE_LISTS for item in listed(record.pop(key, None)) if item]
    if isinstance(success := record.get("expected_output"), str):
        del record["expected_output"]
        checks = [{"rubric": _SUCCESS + success}, *checks] if success.strip() else checks
    _add_checks(record, checks)
    if skill and as_typed(record.get("id", "")).isdecimal():  # each skill counts from 1
        record["id"] = f"{skill}-{record['id']}"
    if isinstance(record.get("files"), list):
        start = skill_folder or dataset_folder / os.pardir
        record["files"] = [path for item in record["files"] for path in _paths(item, start, dataset_folder)]


def _check_for(item: object) -> object:
    """Turn a sentence into a rubric. A mapping with no sentence is passed on as one of our own checks."""
    if not isinstance(item, Mapping):
        return {"rubric": as_typed(item)}
    sentences = [item[key] for key in _SENTENCE_KEYS if isinstance(item.get(key), str) and item[key].strip()]
    if sentences:
        # What stands beside the sentence, such as a value to look for, is part of what it asks.
        rest = [
            f"{key}: {as_typed(value)}"
            for key, value in item.items()
            if key not in ("id", "name") and value is not sentences[0] and isinstance(value, str | list)
        ]
        return {"rubric": f"{sentences[0]} ({'; '.join(rest)})" if rest else sentences[0]}
    return {key: value for key, value in item.items() if key not in ("id", "name") or "type" not in item}


def _add_checks(record: LinedMapping, checks: list[Any]) -> None:
    if checks:
        record["checks"] = [*listed(record.get("checks")), *checks]


def _paths(item: object, skill_folder: Path, dataset_folder: Path) -> Iterator[object]:
    """Turn a path from the skill's folder into one from the dataset's, and a folder into its files."""
    if not isinstance(item, str):
        yield item
        return
    if _INSTRUCTIONS.fullmatch(item) and (skill_folder / item).is_file():
        return  # it is installed with the skill, and as an input its every edit would make the case another one
    is_beside = os.path.lexists(dataset_folder / item) and not os.path.lexists(skill_folder / item)
    name = Path(item) if is_beside else Path(os.pardir, item)
    files = []
    with suppress(OSError):  # whoever reads the file says what is wrong with it
        files = sorted(file for file in (dataset_folder / name).rglob("*") if file.is_file())
    yield from (file.relative_to(dataset_folder).as_posix() for file in files) if files else [name.as_posix()]


def rewrite_trigger(record: LinedMapping, dataset: Path, place: str) -> None:
    """Turn `should_trigger` into a check of the skill that the file belongs to, or else of the only one."""
    for key in [key for key in record if plain(key) == "shouldtrigger"]:
        try:
            check = "skill_used" if read_bool(as_typed(record.pop(key))) else "not-skill_used"
        except ValueError as error:
            raise UsageError(f"{place}: '{key}' {error}") from None
        folder = skill_folder_of(dataset)
        _add_checks(record, [f"{check}:{skill_name_in(folder)}" if folder else check])
