"""Grades many answers in one run of the Python API, and returns the results file."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from ciel_eval import UsageError, assert_gate


def case(check=None, answer="", expected=None, **fields):
    """Return a dataset's record. `answer` is a recorded text or transcript, or a mapping that an agent returns."""
    key = "transcript" if isinstance(answer, list) else "response"
    checks = [] if check is None else check if isinstance(check, list) else [check]
    return {"checks": checks, key: answer, "expected": expected, **fields}


def run_file(dataset, agent=None, **settings):
    """Return the results file of a run, whatever its verdict."""
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        out = Path(folder, "results.json")
        with suppress(AssertionError):
            assert_gate(dataset, agent, **{"out": out, "retries": 0, **settings})
        return json.loads(Path(settings.get("out", out)).read_bytes())


def run(cases, **settings):
    """Run the records. Case N has the id N, stands on line N + 1, and asks "Question N?"."""
    records = [
        {"id": str(number), **({} if "dialogue" in one else {"query": f"Question {number}?"}), **one}
        for number, one in enumerate(cases)
    ]
    agent = None
    if any(isinstance(one.get("response"), dict) for one in cases):
        answers = {record["query"]: record.pop("response") for record in records}
        agent = lambda query: answers[query]  # noqa: E731
    with TemporaryDirectory() as folder:
        dataset = Path(folder, "cases.jsonl")
        dataset.write_text("\n".join(map(json.dumps, records)))
        return run_file(dataset, agent, **({} if agent else {"provider": "recorded"}) | settings)


def grades(cases, **settings):
    return run(cases, **settings)["results"]


def grade(*arguments, **settings):
    [result] = grades([case(*arguments)], **settings)
    return result


def verdicts(cases, **settings):
    """Return for each case whether it passed, or "error"."""
    return ["error" if result["error"] else result["passed"] for result in grades(cases, **settings)]


def misgraded(rows, **settings):
    """Return those pairs of a case and its right verdict that get another."""
    found = verdicts([one for one, _ in rows], **settings)
    return [row for row, verdict in zip(rows, found, strict=True) if verdict != row[1]]


def refusal(cases, **settings):
    with pytest.raises(UsageError) as raised:
        run(cases, **settings)
    return str(raised.value)


def failed(result):
    """Name the checks that failed, each with its turn if it has one."""
    failures = [one for one in result.get("findings", ()) if not one["passed"]]
    return [(one["check"], one["turn"]) if one.get("turn") else one["check"] for one in failures]


def reasons(result):
    return [finding["reason"] for finding in result.get("findings", ())]


def judged_by(server):
    return {"judge_provider": "openai", "judge_base_url": f"{server.url}/v1", "judge_model": "a-judge"}


def case_number(call):
    """Return the number of the case that a judge is asked about."""
    return int(re.search(r"Question (\d+)\?", call.prompt)[1])


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, arguments=None, result="ok"):
    """Return the two messages of a tool call and its result."""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return [
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": name, "arguments": written}}]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
