"""Asks cases with lines of their instructions left out, and stores which lines some case protects."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ciel_eval.core.answer import Answer, CaseResult
from ciel_eval.core.case import Case
from ciel_eval.core.coverage import Coverage, Line
from ciel_eval.core.digest import masked_digest
from ciel_eval.core.provider import Reply
from ciel_eval.core.run import Run
from ciel_eval.core.scrub import Public
from ciel_eval.core.verdict import is_set_aside
from ciel_eval.coverage.search import MOST_CHANGED, Search, most_calls, most_calls_for_a_change, spare_calls
from ciel_eval.coverage.tools import changed_tools, tool_uses
from ciel_eval.coverage.verdict import with_untested
from ciel_eval.explain.trials import Stopped, Trial
from ciel_eval.gate.outcomes import Check, failed_checks, written
from ciel_eval.gate.pairing import is_evidence
from ciel_eval.pipeline.diagnose.instructions import Instruction, Instructions
from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.runner import Runner, Task
from ciel_eval.runner.variant import Variant

MakeVariant = Callable[[Case, Sequence[Instruction], Sequence[Instruction]], Variant | None]


@dataclass(frozen=True)
class _Usual:
    """What a case does with every line in. As in the gate, it notices a line by any check that it otherwise passes."""

    case: Case
    failed: frozenset[Check] = frozenset()
    writes: str | None = None  # where they never vary
    reply: Reply | None = None  # for a pairwise check to compare with
    is_fixed: bool = False  # it fails with the baseline's lines and passes now, so there a pass is what it notices

    @classmethod
    def of(cls, result: CaseResult, answers: Sequence[Answer], globs: Sequence[str]) -> "_Usual":
        if not (answers := list(filter(is_evidence, answers))):
            return cls(result.case)
        writes = {written(answer, globs) for answer in answers} if globs else set()
        failed = frozenset(set.intersection(*map(failed_checks, answers)))
        reply = answers[0].reply if result.pairwise and answers[0].error is None else None
        return cls(result.case, failed, writes.pop() if len(writes) == 1 else None, reply)

    def holds_for(self, answer: Answer, globs: Sequence[str]) -> bool | None:
        if not is_evidence(answer) or answer.preference() == "error":
            return None
        if self.is_fixed:
            return not answer.passed
        has_same_writes = self.writes is None or self.writes == written(answer, globs)
        return failed_checks(answer) <= self.failed and has_same_writes and answer.preference() != "loss"


def cover_everything(plan: Plan, runner: Runner) -> list[tuple[Instruction, Line]]:
    """Store the coverage of every line and tool. Returns the lines, each with what was found of it."""
    run, instructions = plan.run, Instructions(plan)
    failing = [result for result in run.results if not (is_set_aside(result) or _ever_passed(result))]
    tasks = [Task(f"again/{result.case.id}", result.case, plan.suite.variant) for result in failing]
    for result, answer in zip(failing, runner.run(tasks, "Asking the failing cases again"), strict=True):
        result.again += [answer] * is_evidence(answer)
    calls, lines, cases = run.spend.calls, instructions.every(), _cases_now(run)
    limit, spare = most_calls(len(cases), len(lines)), spare_calls(len(lines))
    search = _search(plan, runner, instructions.variant, lines, cases, limit, spare=spare)
    found = _settled(search, lines, run)
    if any(_is_lost(result) for result in run.results):  # its requests were never seen, nor so which lines it needs
        found = [line if line.status == "protected" else replace(line, status="unknown") for line in found]
    run.coverage = Coverage(tuple(found), tool_uses(run), run.spend.calls - calls)
    run.aborted = runner.aborted
    return list(zip(lines, found, strict=True))


def cover_changes(plan: Plan, runner: Runner) -> None:
    """Find the changed lines that no case protects, after a pass. A spent budget or an outage leaves them unknown."""
    run, baseline, setup = plan.run, plan.baseline, plan.run.setup
    if plan.job.settings.redact:
        texts = (setup.prompt, setup.system, setup.instructions)
        run.coverage = Coverage(digest=masked_digest(plan.job.runtime.secrets.mask, *texts))
    verdict = run.verdict
    if not (baseline and verdict and can_cover(plan)) or verdict.status != "pass" or verdict.label:
        return
    if not (verdict.comparison or run.shard):
        return
    calls, instructions = run.spend.calls, Instructions(plan)
    lines = [] if baseline.redacted else _cover_lines(plan, runner, instructions)
    pairs = [(pair.before, pair.now) for pair in plan.pairing.matched]
    others = (
        _hidden_change(run, baseline) if baseline.redacted else changed_tools(baseline, run, pairs, instructions.source)
    )
    if found := (*(line for _, line in lines), *others):
        coverage = replace(run.coverage or Coverage(), lines=found, calls=run.spend.calls - calls)
        if runner.aborted and any(line.status == "unknown" for line in found):
            warning = f"The search for untested lines stopped early: {runner.aborted}."
            run.warnings.append(Public(warning) if isinstance(runner.aborted, Public) else warning)
        if plan.job.settings.draft:
            from ciel_eval.pipeline.diagnose.drafting import offer_drafts

            coverage = replace(coverage, drafts=offer_drafts(plan, runner, instructions, lines))
        run.coverage, run.verdict = coverage, with_untested(verdict, coverage)


def can_cover(plan: Plan) -> bool:
    """Say whether this run reviews a change, and can be asked with other instructions."""
    job = plan.job
    is_review = plan.baseline and plan.baseline.setup.provider and not (job.keep_records or job.scheduled)
    return bool(job.settings.coverage and job.mode == "eval" and is_review and plan.run.setup.can.ask_again)


def most_coverage_calls(plan: Plan) -> int:
    """Count the answers that `cover_changes` may take. The edits of an application's requests are yet unseen."""
    if not (plan.baseline and can_cover(plan)) or plan.baseline.redacted:
        return 0
    has_requests = any(pair.before.answer.reply.requests for pair in plan.pairing.matched)
    lines = MOST_CHANGED if has_requests else len(Instructions(plan).in_files(plan.baseline.setup))
    return most_calls_for_a_change(len(plan.run.results), lines)


def _hidden_change(run: Run, baseline: Run) -> list[Line]:
    """Report a changed prompt without its line, which is all that a redacted baseline can show."""
    old, new = (side.coverage and side.coverage.digest for side in (baseline, run))
    return [Line(change="reworded")] if old and new and old != new else []


def _cover_lines(plan: Plan, runner: Runner, instructions: Instructions) -> list[tuple[Instruction, Line]]:
    """Search the new lines in this run's instructions, and then the removed ones in the baseline's."""
    run, changed = plan.run, instructions.changed()
    if not changed:
        return []
    new = [one for one in changed if one.line.change != "removed"]
    removed = [one for one in changed if one.line.change == "removed"]
    limit = most_calls_for_a_change(len(run.results), len(changed)) if plan.asks else 0
    first = _search(plan, runner, instructions.variant, new, _cases_now(run), limit, spare=limit - 10 * len(removed))
    # A case that does as on the baseline with neither the removed lines nor the new ones has shown that it needs none.
    cases, globs = [], run.setup.grading.writes
    for pair in (pair for pair in plan.pairing.matched if removed and not is_set_aside(pair.now)):
        usual = replace(_Usual.of(pair.now, pair.before.record, globs), reply=None)
        is_fixed = pair.now.passed and not any(answer.passed for answer in pair.before.record)
        is_same = any(usual.holds_for(answer, globs) for answer in (pair.now.answer, *pair.now.again[-1:]))
        needless = first.needless.get(pair.id, frozenset())
        if is_fixed or not is_same or any(one.reaches(pair.id) and n not in needless for n, one in enumerate(new)):
            cases.append(replace(_Usual.of(pair.now, pair.before.record, globs), is_fixed=is_fixed))
    second = _search(plan, runner, instructions.old_variant, removed, cases, limit - first.calls)
    found = dict(zip((*new, *removed), (*_settled(first, new, run), *_settled(second, removed, run)), strict=True))
    return [(one, found[one]) for one in changed]


def _cases_now(run: Run) -> list[_Usual]:
    """List the cases that count, with those that never failed first."""
    results = [result for result in run.results if not is_set_aside(result)]
    results.sort(key=lambda result: not all(answer.passed for answer in (*result.answers, *result.again)))
    return [_Usual.of(result, (*result.answers, *result.again), run.setup.grading.writes) for result in results]


def _ever_passed(result: CaseResult) -> bool:
    return any(answer.passed for answer in result.answers)


def _is_lost(result: CaseResult) -> bool:
    return not (is_set_aside(result) or any(map(is_evidence, (*result.answers, *result.again))))


def _settled(search: Search, lines: Sequence[Instruction], run: Run) -> list[Line]:
    order = {result.case.id: place for place, result in enumerate(run.results)}
    cases = (sorted(search.noticed.get(number, ()), key=order.__getitem__) for number in range(len(lines)))
    return [
        replace(one.line, status=search.status(number), cases=tuple(its))
        for number, (one, its) in enumerate(zip(lines, cases, strict=True))
    ]


def _search(
    plan: Plan,
    runner: Runner,
    make_variant: MakeVariant,
    lines: Sequence[Instruction],
    cases: Sequence[_Usual],
    limit: int,
    *,
    spare: int = 0,
) -> Search:
    """Run a search for as long as the runner can answer."""
    by_id = {usual.case.id: usual for usual in cases}
    lines_of = {case_id: [n for n, one in enumerate(lines) if one.reaches(case_id)] for case_id in by_id}
    is_exact = plan.run.policy.deterministic or not (plan.run.setup.can.vary or plan.suite.judge)
    asked = Counter[Trial]()

    def ask(trials: list[Trial]) -> list[bool | None]:
        tasks = []
        for trial in trials:
            asked[trial] += 1
            case, without = by_id[trial.case_id].case, sorted(trial.without)
            key = plan.key(f"{make_variant.__name__}-without{without}", asked[trial], case.id)
            tasks.append(Task(key, case, make_variant(case, lines, [lines[number] for number in without])))
        if runner.aborted or not all(task.variant for task in tasks):
            raise Stopped
        doing = f"Leaving lines out ({len(search.noticed):,} of {len(lines):,} protected, trial {search.calls:,})"
        return _outcomes(plan, runner, tasks, by_id, doing)

    search = Search(ask, lines_of, limit, deterministic=is_exact)
    least_round = len(cases) if plan.run.setup.can.find_cases else 1  # each round starts the test command
    search.run(spare=spare, every_case=plan.baseline is None, least_round=least_round)
    return search


def _outcomes(
    plan: Plan, runner: Runner, tasks: Sequence[Task], cases: Mapping[str, _Usual], doing: str
) -> list[bool | None]:
    answers = runner.run(tasks, doing)
    comparing = [
        Task(f"{task.key}/compared", task.case, given=answer, old_reply=reply)
        for task, answer in zip(tasks, answers, strict=True)
        if (reply := cases[task.case.id].reply) and answer.passed
    ]
    for task, choice in zip(comparing, runner.run(comparing, doing) if comparing else (), strict=True):
        assert task.given
        task.given.preferences = choice.preferences
        task.given.error, task.given.error_kind = choice.error, choice.error_kind  # the run stopped before the choice
    globs = plan.run.setup.grading.writes
    return [cases[task.case.id].holds_for(answer, globs) for task, answer in zip(tasks, answers, strict=True)]
