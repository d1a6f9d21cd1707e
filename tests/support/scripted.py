"""Takes a change through `assert_gate`, with a provider plugin whose answers a test has scripted."""

import json
import warnings
from collections import Counter
from contextlib import suppress
from itertools import chain, cycle
from pathlib import Path

import pytest

from ciel_eval import CallFailed, Capabilities, Reply, Traits, assert_gate

TRAITS = {
    "target": Traits("target"),
    "git": Traits("target", capabilities=Capabilities(run_user_code=True, resend=True)),  # main can be run too
    "vendor": Traits("model", vendor=True),
    "own-server": Traits("model"),
    "exact": Traits("mock"),
}
TARGET, GIT, VENDOR, OWN_SERVER, EXACT = TRAITS
RECORDED = "recorded"  # the built-in provider, which has one answer to a case
PASSES, FAILS = (True,) * 4, (False,) * 4


class Scripted:
    """The plugin. Its `target` picks its traits, and a request's model is the side that it belongs to."""

    scripts = None  # by side and case id
    calls = None  # the requests of the latest run

    @staticmethod
    def describe(spec, env):
        return TRAITS[spec.target]

    @classmethod
    def connect(cls, spec, runtime):
        return cls()

    def answer(self, request):
        self.calls.append(request)
        given = next(self.scripts[request.model][request.case.id]) if request.case else self.scripts["judge"]
        given = given(request) if callable(given) else given
        if isinstance(given, Exception):
            raise given
        return given if isinstance(given, Reply) else Reply(text_of(given))


def text_of(given):
    """An answer is its text, a value to write as JSON, or whether it passes."""
    if isinstance(given, bool):
        return "right" if given else "wrong"
    return given if isinstance(given, str) else json.dumps(given)


def rubric(answer):
    """A check whose score is the answer itself."""
    return float(answer)


def outage(message="the service is down"):
    return CallFailed(message, "outage")


def crash(message="KeyError"):
    return CallFailed(message, "case")


def moves(lost=0, gained=0, record=4):
    losses = {f"lost-{n}": ((True,) * record, False) for n in range(lost)}
    return losses | {f"gained-{n}": ((False,) * record, True) for n in range(gained)}


class Outcome:
    """A results file. `errors`, `failures`, `concerns` and `remarks` give the cases that each rule names."""

    def __init__(self, file):
        self.file, self.results = file, json.loads(file.read_bytes())
        self.status, self.decision = self.results["verdict"], self.results["decision"]
        self.comparison, self.headline = self.results["comparison"], self.decision["headline"]
        kinds = ("errors", "failures", "concerns", "remarks")
        self.reasons = [reason for kind in kinds for reason in self.decision[kind]]
        self.errors, self.failures, self.concerns, self.remarks = (
            {reason["rule"]: reason["cases"] for reason in self.decision[kind]} for kind in kinds
        )
        self.is_green = self.status == "pass" and not self.concerns
        self.asked = +Counter(  # the further answers, by case and side
            {
                (case["id"], side): len(case.get(key, ()))
                for case in self.results["results"]
                for side, key in (("new", "again"), ("old", "resent"))
            }
        )

    def __getitem__(self, name):
        return self.comparison[name]

    def values(self, rule, name):
        return [one["values"][name] for one in self.reasons if one["rule"] == rule and name in one["values"]]

    def metric(self, name):
        return next(change for change in self["metrics"] if change["name"] == name)


class Gate:
    def __init__(self, workspace):
        self._workspace, self._runs = workspace, 0

    def __call__(self, cases, *, size=20, record=4, fields=None, new=None, old=None, main=None, **settings):
        """Run main and then the change.

        `cases` maps an id to main's answers and the change's first, and steady passes fill the suite to `size`. `new`
        and `old` map an id to the further answers that a side cycles through; by default it repeats its first. `fields`
        maps an id to more fields of its case, and `main` holds the settings in which main's run differs.
        """
        cases = {**cases, **{f"steady-{n}": ((True,) * record, True) for n in range(size - len(cases))}}
        before = {case_id: answers for case_id, (answers, _) in cases.items()}
        baseline = self.main(before, fields=fields, **{**settings, **(main or {})})
        now = {case_id: first for case_id, (_, first) in cases.items()}
        old = {case_id: answers[:1] for case_id, answers in before.items()} | (old or {})
        return self.change(now, baseline, fields=fields, new=new, old=old, **settings)

    def main(self, cases, **options):
        """Run a baseline. `cases` maps an id to its answers, or to one."""
        repeats = max(len(given) if isinstance(given, tuple) else 1 for given in cases.values())
        return self.change(cases, **{"model": "main", "max_errors": 1} | options | {"repeats": repeats})

    def change(self, cases, baseline=None, *, setup=TARGET, fields=None, new=None, old=None, afterwards=False, **more):
        """Run a change, against a baseline if there is one. `afterwards` leaves the comparison to `compare`."""
        first = {name: given if isinstance(given, tuple) else (given,) for name, given in cases.items()}
        settings = {
            "provider": "scripted",
            "target": setup,
            "model": "change",
            "concurrency": 1,
            "explain": False,
        } | more
        own = {name: chain(given, cycle((new or {}).get(name, given))) for name, given in first.items()}
        Scripted.scripts = {
            "main": {name: cycle((old or {}).get(name, [True])) for name in cases},
            settings["model"]: own,
        }
        Scripted.calls = []
        rows = {name: {"id": name, "query": f"question {name}", "expected": "right"} for name in cases}
        if judge := settings.pop("judge", None):
            Scripted.scripts["judge"] = judge
            settings |= {"judge_provider": "scripted", "judge_target": VENDOR, "judge_model": "judge"}
        if setup == RECORDED:
            settings |= {"provider": RECORDED, "target": None, "model": None}
            rows = {name: row | {"actual_output": text_of(first[name][0])} for name, row in rows.items()}
        rows = (row | (fields or {}).get(name, {}) for name, row in rows.items())
        dataset = self._workspace.write("cases.json", [{k: v for k, v in row.items() if v is not None} for row in rows])
        self._runs += 1
        out = self._workspace.path / f"{self._runs}.json"
        with suppress(AssertionError), warnings.catch_warnings(action="ignore"):  # the verdict is read from the file
            assert_gate(dataset, baseline=baseline.file if baseline and not afterwards else None, out=out, **settings)
        return self.compare(baseline, Outcome(out)) if afterwards and baseline else Outcome(out)

    def compare(self, baseline, head, *flags):
        out = Path(f"{head.file}.compared.json")
        self._workspace.run("compare", baseline.file, head.file, "--out", out, *flags)
        return Outcome(out)


@pytest.fixture
def gate(workspace, monkeypatch):
    workspace.write("scripted-1.dist-info/METADATA", "Name: scripted\nVersion: 1\n")
    workspace.write("scripted-1.dist-info/entry_points.txt", f"[ciel_eval.providers]\nscripted = {__name__}:Scripted\n")
    monkeypatch.syspath_prepend(workspace.path)
    monkeypatch.chdir(workspace.path)
    return Gate(workspace)
