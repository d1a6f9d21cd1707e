"""Has the judge's model write cases for unprotected lines, and keeps those that prove themselves."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ciel_eval.checks import Grader
from ciel_eval.core.case import Case
from ciel_eval.core.coverage import Line
from ciel_eval.core.errors import CallFailed, CielEvalError, UsageError
from ciel_eval.core.provider import Request
from ciel_eval.coverage.drafts import DRAFTS_A_LINE, read_drafts, request_for
from ciel_eval.coverage.tools import tool_uses
from ciel_eval.datasets import load_cases
from ciel_eval.datasets.adding import by_record_id
from ciel_eval.datasets.appending import Record, as_appended
from ciel_eval.gate.pairing import is_evidence
from ciel_eval.pipeline.diagnose.instructions import Instruction, Instructions
from ciel_eval.pipeline.load.roles import judge_role
from ciel_eval.pipeline.load.suite import load_own_cases
from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.budget import GradingMeter
from ciel_eval.runner.runner import Runner, Task

ANSWERS_A_SIDE = 5  # all must pass with the line, and all must fail without it
_MOST_OFFERED = 10  # lines of one pull request
_EXAMPLES = 3


@dataclass
class Drafts:
    records: list[Record] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)  # the one that each record protects
    tried: int = 0  # drafts that could be run
    stopped: str | None = None  # why some lines got no try


def offer_drafts(
    plan: Plan, runner: Runner, instructions: Instructions, lines: Sequence[tuple[Instruction, Line]]
) -> str:
    """Give cases for a pull request's untested lines as text for its dataset. Nothing is written."""
    settings, run = plan.job.settings, plan.run
    untested = [one for one, line in lines if line.status == "unprotected"][:_MOST_OFFERED]
    if not untested or settings.redact or run.shard or run.setup.can.find_cases:
        return ""
    drafts = draft_cases(plan, runner, instructions, untested)
    if drafts.stopped or not drafts.records:
        why = drafts.stopped or f"none of the {drafts.tried:,} that could be run proved itself"
        run.warnings.append(f"{'Not every' if drafts.records else 'No'} untested line has a drafted case: {why}.")
    place = run.results[-1].case.location
    records = [{settings.column.get(key, key): value for key, value in one.items()} for one in drafts.records]
    return as_appended(records, Path(place.file if place else "")) if records else ""


def draft_cases(plan: Plan, runner: Runner, instructions: Instructions, lines: Sequence[Instruction]) -> Drafts:
    """Draft one case for each line. A budget or a judge that gives out ends this with what is proven so far."""
    drafts = Drafts()
    try:
        drafter = _Drafter(plan, runner, instructions, drafts)
        for number, line in enumerate(lines):
            plan.job.progress("Drafting cases", number, len(lines))
            if not runner.aborted:
                drafter.draft(line)
    except CielEvalError as error:
        drafts.stopped = plan.job.runtime.secrets.mask(str(error))
    drafts.stopped = runner.aborted or drafts.stopped
    return drafts


class _Drafter:
    def __init__(self, plan: Plan, runner: Runner, instructions: Instructions, drafts: Drafts) -> None:
        self._plan, self._runner, self._instructions, self._drafts = plan, runner, instructions, drafts
        job = plan.job
        role = plan.suite.judge or judge_role(job.settings, plan.suite.main, job.runtime.env)
        # The same model grades a draft's rubric.
        runner.judge = self._judge = runner.judge or runner.connect_judge(role)
        self._author, self._mask = role.label, job.runtime.secrets.mask
        self._texts = [one.line.text for one in instructions.every()]
        self._tools = [tool.name for tool in tool_uses(plan.run)]
        self._known = set(by_record_id(load_own_cases(job, plan.suite.main)[0]))  # those that --only left out too

    def draft(self, line: Instruction) -> None:
        for record, case in islice(self._candidates(line), DRAFTS_A_LINE):
            self._drafts.tried += 1
            if self._proves_itself(case, line):
                metadata = {"drafted_by": self._author, "protects": line.line.text}
                self._drafts.records.append({**record, "metadata": metadata})
                self._drafts.lines.append(line.line)
                self._known.update(by_record_id([case]))
                return

    def _candidates(self, line: Instruction) -> Iterator[tuple[Record, Case]]:
        run, text = self._plan.run, line.line.text
        examples = list(islice((result.case for result in run.results if line.reaches(result.case.id)), _EXAMPLES))
        texts = self._texts if text in self._texts else [*self._texts, text]
        messages = request_for(text, texts, examples, run.setup.grading.checks, self._tools)
        request = Request(tuple(replace(message, content=self._mask(message.content)) for message in messages))
        try:
            reply = GradingMeter(self._judge, None).answer(request)
        except CallFailed as failure:
            self._drafts.stopped = self._mask(f"the judge's model failed: {failure}")
            return
        for record in read_drafts(reply.text, self._plan.job.settings.column, run.setup.variables):
            if (case := self._usable(record)) and self._known.isdisjoint(by_record_id([case])):
                yield record, case

    def _usable(self, record: Record) -> Case | None:
        """Read the draft as the dataset would. None if it holds a secret, or if a run would refuse it."""
        plan, text = self._plan, json.dumps([record], ensure_ascii=False)
        try:
            with TemporaryDirectory() as folder:
                Path(folder, "draft.json").write_text(text, "utf-8")
                cases = load_cases(["draft.json"], folder=Path(folder), has_prompt=True).cases
            retrieves, variables = plan.run.setup.can.run_user_code, plan.run.setup.variables
            grading, runtime = plan.run.setup.grading, plan.job.runtime
            Grader(grading, cases, runtime, retrieves=retrieves, has_judge=True, variables=variables)
            plan.suite.variant.messages(cases[0])
        except UsageError:
            return None
        return cases[0] if len(cases) == 1 and not cases[0].files and self._mask(text) == text else None

    def _proves_itself(self, case: Case, line: Instruction) -> bool:
        """Say whether the case always passes with the line and fails without. One answer a side rules out most."""
        is_removed = line.line.change == "removed"
        having = (self._instructions.old_variant if is_removed else self._instructions.variant)(case, [line], [])
        lacking = self._instructions.variant(case, [line], [] if is_removed else [line])
        if having is None:
            return False
        for numbers in (range(1), range(1, ANSWERS_A_SIDE)):
            tasks = [
                Task(self._plan.key("draft", self._drafts.tried, side, number, case.fingerprint()), case, variant)
                for number in numbers
                for side, variant in (("with", having), ("without", lacking))
            ]
            answers = self._runner.run(tasks, "Trying a drafted case")
            outcomes = [answer.passed if is_evidence(answer) else None for answer in answers]
            if outcomes != [True, False] * len(numbers):
                return False
        return True
