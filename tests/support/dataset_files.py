"""Writes a dataset into a folder, and reads it with `load_dataset` or in a run."""

import json
import warnings

import pytest

from ciel_eval import UsageError, load_dataset
from tests.support.grading import run_file


def write(folder, name, content):
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=1)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def load_with_warnings(folder, name, content, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        cases = load_dataset(write(folder, name, content), **options)
    return cases, [str(warning.message) for warning in caught if warning.category is UserWarning]


def load(folder, name, content, **options):
    return load_with_warnings(folder, name, content, **options)[0]


def run(folder, name, content, agent=None, *, prompt=None, **settings):
    """Return the results file of a run, which shows ids, lines and recorded answers too. `prompt` is a text."""
    settings |= {"prompt": write(folder, "prompt.txt", prompt)} if prompt else {}
    return run_file(write(folder, name, content), agent, **{"checks": ["length:9999"], **settings})


def results(*arguments, **settings):
    return run(*arguments, **settings)["results"]


def refusal(folder, name, content, read=load, **options):
    """Return the one line that refuses the file, without the folder's path."""
    with pytest.raises(UsageError) as raised:
        read(folder, name, content, **options)
    assert "\n" not in str(raised.value)
    return str(raised.value).replace(f"{folder}/", "")


def pairs(cases):
    return [(case.query, case.expected) for case in cases]
