"""Has the command write every report, from results files in plain JSON or from a run of its own."""

import html
import json
import re

from junitparser import JUnitXml

from tests.support.github_markdown import parse

FILES = ("--markdown", "comment.md", "--junit", "junit.xml", "--html", "page.html", "--out", "results.json")
SETUP = {"provider": "openai", "kind": "model", "model": "a-model"}
WRITES = {"setup": SETUP | {"grading": {"writes": ["refund", "cancel_*"]}}}


class Reports:
    """What one command printed and wrote."""

    def __init__(self, workspace, *arguments, expect=None, env=None):
        self.log = workspace.run(*arguments, *FILES, expect=expect, env=env).stdout
        self.comment, self.junit, self.page = map(workspace.read, FILES[1:6:2])
        self.path, self.results = workspace.path / "page.html", workspace.json()
        self.shown = parse(self.comment)
        self.plain = (self.shown.text, self.log, html.unescape(self.junit))
        self.with_metrics = (self.comment, self.log, self.page)
        data = json.loads(re.search(r'id="data">(.*?)</script>', self.page, re.S)[1])
        self.cases = {case["id"]: case for case in data["cases"]}

    @property
    def tests(self):
        [suite] = JUnitXml.fromstring(self.junit.encode())
        return {test.name: test for test in suite}

    @property
    def outcomes(self):
        return {name: type(test.result[0]).__name__ if test.result else "Passed" for name, test in self.tests.items()}

    def row(self, start):
        """The cells of the comment's first row that starts so."""
        line = next(line for line in self.comment.splitlines() if line.startswith(f"| {start}"))
        return [cell.strip() for cell in line.strip("|").split("|")]


def finding(check, reason, passed=False, **fields):
    return {"check": check, "passed": passed, "reason": reason, **fields}


def right(text="right", **fields):
    return {"response": text, "passed": True, **fields}


def wrong(text="wrong", **fields):
    return {"response": text, "passed": False, "findings": [finding("exact_match", "it differs")], **fields}


def errored(message="HTTP 503"):
    return {"response": "", "passed": False, "error": message, "error_kind": "outage"}


def call(name, text="ok", outcome="done", **arguments):
    return {"kind": "tool", "text": text, "name": name, "arguments": arguments, "outcome": outcome}


def says(text, kind="assistant"):
    return {"kind": kind, "text": text}


def case(case_id, before, now, **fields):
    """The case in both files. It is new if `before` is None, and removed if `now` is."""
    shared = {"id": case_id, "query": f"question {case_id}", "expected": "right", "fingerprint": case_id, **fields}
    return tuple(answer and shared | answer for answer in (before, now))


def broken(case_id, before="right", now="wrong", **fields):
    return case(case_id, right(before), wrong(now), **fields)


def steady(number):
    return [case(f"ok-{index}", right(), right()) for index in range(number)]


def compare(workspace, cases, *flags, both=(), base=(), head=(), deterministic=True, expect=None):
    """`both`, `base` and `head` add to the top level of the two results files."""
    top = {"format": 1, "revision": 3, "total_cases": None, "suite": "faq", "setup": SETUP}
    top["policy"] = {"deterministic": deterministic}
    base = {"id": "base", "origin": {"commit": "a1b2c3d4e5f6", "branch": "main"}, **dict(base)}
    head = {"id": "head", "baseline": {"run_id": "base", "source": "base.json"}, **dict(head)}
    for side, (name, own) in enumerate({"base.json": base, "head.json": head}.items()):
        results = [pair[side] for pair in cases if pair[side]]
        workspace.write(name, json.dumps({**top, **dict(both), **own, "results": results}))
    return Reports(workspace, "compare", "base.json", "head.json", *flags, expect=expect)
