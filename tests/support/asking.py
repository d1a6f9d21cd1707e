"""Runs cases through `assert_gate`, which starts no process, and reads the results file as plain JSON."""

import json
import os
import textwrap
import warnings
from contextlib import chdir, suppress
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from ciel_eval import assert_gate

ANY_ANSWER = "not-contains:zzz"
# What a result leaves out while it has this value.
DEFAULTS = {"finish": "stop", "tool_calls": [], "steps": [], "reports_tools": False}
DEFAULTS |= dict.fromkeys(("usage", "error_kind", "retrieved", "context_ids", "first_token_ms"))


class Asker:
    """Asks in a scratch folder, with none of this machine's keys. `file` is the last run's results file."""

    def __init__(self, folder):
        self.folder = folder
        self.file = None

    def __call__(self, case="Hello?", agent=None, **settings):
        """Return the result of one case."""
        return self.all([case], agent, **settings)[0]

    def all(self, cases, agent=None, *, env=None, **settings):
        """Return each case's result. A case may be only its query. Raise UsageError as `assert_gate` does."""
        cases = [{"query": case} if isinstance(case, str) else case for case in cases]
        self.write("cases.json", json.dumps([{"id": f"c{at}", **case} for at, case in enumerate(cases)]))
        (out := self.folder / "results.json").unlink(missing_ok=True)
        usual = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"}
        with (
            patch.dict(os.environ, usual | (env or {}), clear=True),
            chdir(self.folder),
            warnings.catch_warnings(action="ignore"),
            suppress(AssertionError),
        ):
            assert_gate("cases.json", agent, out=out, **{"check": ANY_ANSWER, "retries": 0, **settings})
        self.file = json.loads(out.read_bytes())
        return [SimpleNamespace(**DEFAULTS | result) for result in self.file["results"]]

    def returning(self, values, **settings):
        """Return the result for each of the values that an agent returns."""
        return self.all(map(str, range(len(values))), lambda query: values[int(query)], **settings)

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), "utf-8")
        return file


@pytest.fixture
def ask(tmp_path):
    return Asker(tmp_path)


def model_at(server, provider="openai", path="/v1", model="a-model", role=""):
    """Return the settings that name a model on a loopback server. The role may be "judge_"."""
    return {f"{role}provider": provider, f"{role}base_url": server.url + path, f"{role}model": model}


def judged_at(server, *where, **named):
    """Return the settings with which that model judges the mock's answer, and so is sent a schema."""
    return {
        "mock_response": "Paris",
        "check": "rubric:It is a city.",
        **model_at(server, *where, **named, role="judge_"),
    }


def calls_of(result):
    """Return the name, arguments, result and outcome of each tool call."""
    calls = [step for step in result.steps if step["kind"] == "tool"] or result.tool_calls
    return [(call["name"], call.get("arguments"), call.get("text"), call.get("outcome")) for call in calls]


def models_of(result):
    return [step.get("name") for step in result.steps if step["kind"] == "model"]


def tokens_of(result):
    """Return the input, output, cached and cache-write tokens, or None if they are unknown."""
    kinds = ("input", "output", "cached", "cache_write")
    return None if result.usage is None else tuple(result.usage.get(f"{kind}_tokens", 0) for kind in kinds)
