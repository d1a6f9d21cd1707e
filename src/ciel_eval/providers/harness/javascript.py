"""vitest and jest, which write the same JSON report. The files in usercode/hooks pick the tests and tag requests."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ciel_eval.core.case import Location
from ciel_eval.providers.harness.framework import HOOKS, Framework, Invocation, Outcome, Status, Unfinished

_NO_TEST = "(?!)"
_STACK = re.compile(r"\n\s+at .*", re.DOTALL)
_NAME_FILTER = re.compile(r"(?:-t|--testNamePattern|--test-name-pattern)(?:=(.*))?", re.DOTALL)


def literal(text: str) -> str:
    """Write a pattern that matches the text, in JavaScript and in Go."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


class _JavaScript(Framework):
    can_list = True
    unfinished: str | None = None  # the status of a test whose worker died

    def select(self, run: Invocation) -> list[str]:
        """Leave the wanted names for our hook, and return their files."""
        if run.wanted is None:
            return []
        # vitest joins a test's name to its suite's with " > " since version 5, and with a space before, as jest does.
        names = ("(?: > | )".join(map(literal, test.selector[1:])) for test in run.wanted)
        pattern = f"^ ?(?:{'|'.join(names)})$" if run.wanted else _NO_TEST
        (run.scratch / "wanted.json").write_text(json.dumps(pattern))
        return list(dict.fromkeys(str(run.root / test.selector[0]) for test in run.wanted))

    def read(self, run: Invocation) -> list[Outcome]:
        report = json.loads(run.report.read_bytes())
        if report.get("wasInterrupted"):
            raise Unfinished("the tests were interrupted")
        files = sorted(report["testResults"], key=lambda file: file["name"])
        return [outcome for file in files for outcome in self._read_file(file, run.relative(file["name"]))]

    def _read_file(self, file: dict[str, Any], path: str) -> Iterator[Outcome]:
        tests = file["assertionResults"]
        if file["status"] == "failed" and not any(test["status"] == "failed" for test in tests):
            why = _STACK.sub("", file["message"]) or "a hook failed, or its worker died"
            raise Unfinished(f"{path} failed outside its tests: {why}")
        for test in tests:
            names = [*filter(None, test["ancestorTitles"]), test["title"]]
            title = " > ".join(names)
            if test["status"] == self.unfinished:
                raise Unfinished(f"{path} > {title} did not finish")
            status, message = _first_attempt(test)
            if status == "skipped" and self._is_filtered_out(names):
                continue
            yield Outcome(
                f"{path} > {title}",
                title,
                status,
                message,
                known_failure="todo" if test["status"] == "todo" else None,
                location=Location(path, (test.get("location") or {}).get("line")),
                selector=(path, *names),
                seconds=None if test.get("duration") is None else test["duration"] / 1000,
            )

    def _is_filtered_out(self, names: Sequence[str]) -> bool:
        """Tell whether the user's own -t leaves the test out. It is then reported as skipped, and is no case."""
        for word, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            if flag := _NAME_FILTER.fullmatch(word):
                with suppress(re.error):
                    pattern = re.compile(flag[1] or following, re.IGNORECASE if isinstance(self, Jest) else 0)
                    return not any(pattern.search(joint.join(names)) for joint in (" ", " > "))
        return False


def _first_attempt(test: dict[str, Any]) -> tuple[Status, str]:
    """Give a test's status and message, as they were before any retry."""
    failures = [*(test.get("retryReasons") or ()), *(test.get("failureMessages") or ())]
    if failures or test["status"] == "failed":
        return "failed", _STACK.sub("", failures[0]) if failures else ""
    if (test.get("invocations") or 1) > 1:
        return "failed", "it passed only when it was retried"
    return "passed" if test["status"] == "passed" else "skipped", ""


class Vitest(_JavaScript):
    unfinished = "pending"

    def prepare(self, words: Sequence[str], run: Invocation) -> tuple[list[str], dict[str, str]]:
        # Its hook writes where the report goes and turns off --bail, since vitest refuses a flag that is given twice.
        added = [f"--reporter={HOOKS / 'vitest_reporter.mjs'}", "--reporter=json"]
        return [*words, *added, *self.select(run)], {}


class Jest(_JavaScript):
    def prepare(self, words: Sequence[str], run: Invocation) -> tuple[list[str], dict[str, str]]:
        added = ["--json", f"--outputFile={run.report}", "--testLocationInResults"]
        added += [f"--testRunner={HOOKS / 'jest_runner.cjs'}", "--bail=0"]
        return [*words, *added, *map(literal, self.select(run))], {}
