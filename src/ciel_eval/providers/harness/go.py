"""go test, through its -json events. The cases are the tests that have no subtests, and the innermost subtests."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath

from ciel_eval.core.case import Location
from ciel_eval.providers.harness.framework import Framework, Invocation, Outcome, Status, Unfinished
from ciel_eval.providers.harness.javascript import literal

_STATUSES: Mapping[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_FRAMING = re.compile(r"\s*(?:=== |--- )|(?:FAIL|PASS|ok)\s")
_CRASH = re.compile(r"(?:panic|fatal error): ")
_MODULE = re.compile(r'^module\s+"?([^\s"]+)', re.MULTILINE)
_FUNCTION = re.compile(r"func (\w+)\(")
_LONGEST_PATTERN = 100_000  # Linux takes an argument of at most 128 KB


@dataclass
class _Test:
    status: Status | None = None
    lines: list[str] = field(default_factory=list)
    began: float | None = None
    ended: float | None = None

    @property
    def message(self) -> str:
        return "\n".join(line.strip() for line in self.lines if not _FRAMING.match(line))


class GoTest(Framework):
    def prepare(self, words: Sequence[str], run: Invocation) -> tuple[list[str], dict[str, str]]:
        added = ["-json", "-count=1", "-failfast=false"]  # the last of a flag counts, and -count turns off the cache
        paths = ("/".join(f"^{literal(part)}$" for part in test.selector.split("/")) for test in run.wanted or ())
        if 0 < len(pattern := "|".join(dict.fromkeys(paths))) < _LONGEST_PATTERN:
            added.append(f"-run={pattern}")
        end = words.index("-args") if "-args" in words else len(words)
        return [*words[:end], *added, *words[end:]], {}

    def read(self, run: Invocation) -> list[Outcome]:
        packages: defaultdict[str, defaultdict[str, _Test]] = defaultdict(lambda: defaultdict(_Test))
        build_output = []
        with run.stdout.open("rb") as lines:
            for event in (json.loads(line) for line in lines if line.startswith(b"{")):
                if event["Action"] == "build-output":
                    build_output.append(event["Output"])
                elif event["Action"] == "build-fail":
                    raise Unfinished(f"the build failed: {''.join(build_output)}")
                else:
                    _note(packages[event["Package"]][event.get("Test", "")], event)
        places = {} if run.wanted else _places(run.root)  # cases are made only from a run of every test
        return [one for name in sorted(packages) for one in _read_package(name, packages[name], places.get(name, {}))]


def _places(root: Path) -> dict[str, dict[str, Location]]:
    """Find each test's function, by its package and its name, since the events do not say where it is."""
    places: defaultdict[str, dict[str, Location]] = defaultdict(dict)
    for file in root.rglob("*_test.go"):
        with suppress(OSError, StopIteration):
            top = next(folder for folder in file.parents if (folder / "go.mod").is_file())
            module = next(_MODULE.finditer((top / "go.mod").read_text("utf-8", "replace")))[1]
            package = PurePosixPath(module, file.parent.relative_to(top)).as_posix()
            for number, line in enumerate(file.read_text("utf-8", "replace").split("\n"), 1):
                if function := _FUNCTION.match(line):
                    places[package][function[1]] = Location(file.relative_to(root).as_posix(), number)
    return places


def _note(test: _Test, event: Mapping[str, str]) -> None:
    action = event["Action"]
    if action == "output":
        test.lines.append(event["Output"])
    elif action in ("run", "cont"):  # a parallel test waits between the two
        test.began = datetime.fromisoformat(event["Time"]).timestamp()
    elif action in _STATUSES:
        test.status, test.ended = _STATUSES[action], datetime.fromisoformat(event["Time"]).timestamp()


def _read_package(package: str, tests: dict[str, _Test], places: Mapping[str, Location]) -> Iterator[Outcome]:
    whole = tests.pop("", _Test())
    # A panic fails its own test in the usual way, and silently takes the later ones with it.
    crashes = (line for test in (whole, *tests.values()) if test.status != "passed" for line in test.lines)
    if crash := next(filter(_CRASH.match, crashes), None):
        raise Unfinished(f"{package} crashed: {crash}")
    failed = [name for name, test in tests.items() if test.status == "failed"]
    if whole.status is None or (whole.status == "failed" and not failed):
        raise Unfinished(f"{package} failed outside its tests: {whole.message}")
    parents = {parent for name in tests for parent in _parents(name)}
    explained = {parent for name in failed for parent in _parents(name)}
    for name, test in tests.items():
        if test.status is None:
            raise Unfinished(f"{package}.{name} did not finish")
        if name in parents:
            continue
        # A parent that fails by itself fails its subtests, so that the cases are the same in every run.
        above = (tests[parent] for parent in _parents(name) if parent in tests and parent not in explained)
        telling = next((parent for parent in above if parent.status == "failed"), test)
        status = telling.status or test.status
        yield Outcome(
            f"{package}.{name}",
            name,
            status,
            "" if status == "passed" else telling.message,
            location=places.get(name.partition("/")[0]),
            selector=name,
            began=test.began,
            seconds=test.ended - test.began if test.began and test.ended else None,
        )


def _parents(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("/", name)]
