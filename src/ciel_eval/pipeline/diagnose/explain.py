"""After a block: asks the broken cases with some edits undone, and stores which edits are to blame."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from ciel_eval.core.answer import Answer
from ciel_eval.core.case import Case, Message
from ciel_eval.core.errors import CallFailed
from ciel_eval.core.requests import ModelRequest
from ciel_eval.core.run import Run, Setup
from ciel_eval.core.verdict import Cause, Comparison, Explanation
from ciel_eval.explain.edits import Edits, unified_patch
from ciel_eval.explain.placing import request_causes
from ciel_eval.explain.requests import Exchange, RequestEdits, said_in
from ciel_eval.explain.search import Search, SearchResult
from ciel_eval.explain.trials import Ask, Numbers, Stopped, Trial
from ciel_eval.files import relative_name
from ciel_eval.gate.outcomes import ANSWERS, failed_keys
from ciel_eval.gate.pairing import is_evidence
from ciel_eval.pipeline.diagnose.source import source_of
from ciel_eval.pipeline.load.runtime import variables_of
from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.live_tools import as_request
from ciel_eval.runner.runner import Runner, Task
from ciel_eval.runner.variant import Variant
from ciel_eval.templates import Prompt

_MOST_COMPARED = 200  # cases; the search has calls for fewer


class _Suspects:
    """The edits of the set-up and those of the application's own requests, under one numbering."""

    def __init__(self, plan: Plan, baseline: Run, cases: Sequence[str]) -> None:
        self._plan = plan
        old, new = baseline.setup, plan.run.setup
        if old.server and new.server:  # its tools are compared as a part of the requests, whose text has a source
            old = replace(old, params={**old.params, "tools": new.params["tools"]})
        self.setup = Edits(old, new)
        # A coding agent's requests differ in every try, by its folder, and what shapes them is in the set-up.
        compared = 0 if plan.run.setup.can.use_workspace else _MOST_COMPARED
        self.exchanges = dict(islice(_exchanges(plan, cases), compared))
        sent = (request for result in baseline.results for request in result.answer.reply.requests)
        self.requests = RequestEdits(self.exchanges.values(), sent if self.exchanges else (), len(self.setup.items))
        self._lost = {case_id: self.requests.lost_tools(case_id) for case_id in self.exchanges}

    def of(self, case_id: str) -> list[Numbers]:
        """List the sets to search. The set-up comes first, as the requests repeat its edits, and lost tools last."""
        numbers = frozenset(self.requests.of_case.get(case_id, {}).values())
        return [frozenset(range(len(self.setup.items))), numbers.difference(self._lost.get(case_id, ())), numbers]

    def variant(self, case_id: str, undone: Numbers) -> Variant:
        variant = _variant(self._plan, self.setup.undo(undone))
        # With nothing to undo, the edit still makes the answer a fresh one that came the same way.
        return (
            replace(variant, edit=partial(self.requests.undo, case_id, undone))
            if case_id in self.exchanges
            else variant
        )

    def outcome(self, trial: Trial, answer: Answer) -> bool | None:
        """Say whether the trial passed. A removed tool can be offered but not run, so calling it is enough."""
        if trial.case_id not in self.exchanges and any(number >= len(self.setup.items) for number in trial.without):
            return None  # its requests were not compared, so nothing was undone in them
        offered = {name for number, name in self._lost.get(trial.case_id, {}).items() if number in trial.without}
        called = {call.name for call in answer.reply.tool_calls} if self._plan.run.setup.server else set()
        if offered & called.union(*(said_in(request).calls for request in answer.reply.requests if offered)):
            return True
        return _outcome(self._plan, trial.case_id, answer)


def explain_block(plan: Plan, runner: Runner) -> None:
    """Add the causes of a block to the comparison. A budget that runs out here only ends the search."""
    run, baseline, verdict = plan.run, plan.baseline, plan.run.verdict
    if not (baseline and verdict and verdict.status == "fail" and verdict.comparison and can_explain(plan)):
        return
    comparison = verdict.comparison
    broken = _broken_cases(plan, comparison)
    suspects = _Suspects(plan, baseline, [*broken, *comparison.fixed])
    sets = {case_id: suspects.of(case_id) for case_id in broken}
    edits = max(len(frozenset[int]().union(*(each[tier] for each in sets.values()))) for tier in (0, -1))
    same = [case for case in broken if case in suspects.exchanges and suspects.exchanges[case].has_same_replies]
    if not (edits or same):
        return
    search = Search(_asker(plan, runner, suspects), sets, comparison.fixed, deterministic=run.policy.deterministic)
    calls_before = run.spend.calls
    search.run()
    found, files = search.findings, _prompt_files(plan)
    repaired = {case for cases in found.repaired.values() for case in cases}
    unexplained = tuple(case for case in comparison.broken if case not in repaired)
    explanation = Explanation(
        edits=edits,
        calls=run.spend.calls - calls_before,
        stopped=not search.finished,
        unexplained=unexplained,
        still_fixed=tuple(found.still_fixed),
        unfixed=tuple(found.unfixed),
        patch=_patch(run.setup, suspects.setup.undo(found.undone), files),
        in_code=tuple(case for case in unexplained if case in same),
    )
    causes = tuple(_causes(plan, suspects, found, comparison))
    run.verdict = replace(verdict, comparison=replace(comparison, causes=causes, explanation=explanation))


def can_explain(plan: Plan) -> bool:
    """Say whether edits can be undone and asked. A redacted, masked or ciel.eval baseline hides its request."""
    old = plan.baseline
    known = old and old.setup.provider and not (old.redacted or old.setup.masked)
    live = plan.asks and plan.run.setup.can.ask_again
    return bool(known and live and plan.job.settings.explain and plan.job.mode == "eval")


def _broken_cases(plan: Plan, comparison: Comparison) -> list[str]:
    """List the cases to explain: the critical ones first, and then those that never passed here."""
    # An answer by itself does not show whether it would win a comparison, or be given in time.
    checks = {case_id: comparison.tallies[case_id].check or "" for case_id in comparison.broken}
    broken = {case_id for case_id, check in checks.items() if not check.startswith(("pairwise.", ANSWERS.name))}
    results = [result for result in plan.run.results if result.case.id in broken]
    results.sort(key=lambda result: (not result.case.critical, any(a.passed for a in result.answers + result.again)))
    return [result.case.id for result in results]


def _exchanges(plan: Plan, cases: Sequence[str]) -> Iterator[tuple[str, Exchange]]:
    """Yield each case whose requests were seen on both sides, in answers that show its change of outcome."""
    pairs = {pair.id: pair for pair in plan.pairing.matched}
    assert plan.baseline and plan.run.verdict and plan.run.verdict.comparison
    fixed = set(plan.run.verdict.comparison.fixed)

    def requests(run: Run, case: Case, answers: Iterable[Answer], outcome: bool) -> Sequence[ModelRequest]:
        replies = (answer.reply for answer in answers if _outcome(plan, case.id, answer) is outcome)
        showing = ([as_request(run.setup, case, reply)] if run.setup.server else reply.requests for reply in replies)
        return next((sent for sent in showing if any(request.generates for request in sent)), ())

    for pair in (pairs[case_id] for case_id in cases if case_id in pairs):
        old = requests(plan.baseline, pair.now.case, [*pair.before.record, *pair.now.resent], pair.id not in fixed)
        new = requests(plan.run, pair.now.case, [*pair.now.answers, *pair.now.again], pair.id in fixed)
        if old and new:
            yield pair.id, Exchange(pair.now.case, old, new)


def _asker(plan: Plan, runner: Runner, suspects: _Suspects) -> Ask:
    cases, asked = {result.case.id: result.case for result in plan.run.results}, Counter[Trial]()

    def ask(trials: list[Trial]) -> list[bool | None]:
        variants = {trial: suspects.variant(*trial) for trial in set(trials)}
        tasks = []
        for trial in trials:
            asked[trial] += 1
            key = plan.key(f"undone{sorted(trial.without)}", asked[trial], trial.case_id)
            tasks.append(Task(key, cases[trial.case_id], variants[trial]))
        answers = [] if runner.aborted else runner.run(tasks, "Looking for the edit that broke the cases")
        if runner.aborted:
            raise Stopped
        return [suspects.outcome(*each) for each in zip(trials, answers, strict=True)]

    return ask


def _outcome(plan: Plan, case_id: str, answer: Answer) -> bool | None:
    """Say whether the answer is as good as the baseline's. Where only one check broke, the others may still fail."""
    verdict = plan.run.verdict
    assert verdict and verdict.comparison
    if not is_evidence(answer):
        return None
    comparison = verdict.comparison
    if answer.error is not None or case_id not in comparison.broken or not comparison.tallies[case_id].check:
        return answer.passed
    broken = {key for reason in verdict.failures + verdict.concerns for key in reason.checks.get(case_id, ())}
    return broken.isdisjoint(failed_keys(answer, plan.run.setup.grading.writes))


def _variant(plan: Plan, setup: Setup) -> Variant:
    """Make the request with some edits undone. If that breaks a JSON prompt, its cases error without a call."""
    ends = (run.setup.prompt for run in (plan.run, plan.baseline) if run)
    broke_json = all(map(_is_json, ends)) and not _is_json(setup.prompt)

    def messages(case: Case) -> tuple[Message, ...]:
        if broke_json:
            raise CallFailed("with these edits undone the prompt is not JSON", "outage")
        return Prompt(setup.prompt, setup.system, bare_query=plan.suite.main.traits.bare_query).messages(case)

    return plan.suite.variant.edited(messages, setup)


def _is_json(text: str | None) -> bool:
    try:
        json.loads(text or "", strict=False)
    except ValueError:
        return False
    return True


def _prompt_files(plan: Plan) -> dict[str, str]:
    paths = {"prompt": plan.job.settings.prompt, "system": plan.job.settings.system}
    return {part: relative_name(path) for part, path in paths.items() if path}


def _causes(plan: Plan, suspects: _Suspects, found: SearchResult, comparison: Comparison) -> Iterator[Cause]:
    files, source = _prompt_files(plan), cache(lambda: source_of(plan))
    for group, (undone, repaired) in enumerate(found.repaired.items()):
        cases, together = tuple(case for case in comparison.broken if case in repaired), undone in found.together
        for number in sorted(undone):
            if number < len(suspects.setup.items):
                edit = suspects.setup.items[number]
                file = edit.file or files.get(edit.part)
                causes = [Cause(edit.part, edit.removed, edit.added, cases, file, edit.line, moved=edit.moved)]
            else:
                causes = request_causes(suspects.requests, number, cases, source(), variables_of(plan.job))
            yield from (replace(cause, group=group, together=together) for cause in causes)


def _patch(now: Setup, repaired: Setup, files: Mapping[str, str]) -> str | None:
    texts = {"system": (now.system, repaired.system), "prompt": (now.prompt, repaired.prompt)}
    patches = [
        unified_patch(files[part], text, wanted or "")
        for part, (text, wanted) in texts.items()
        if text and text != wanted and part in files and (wanted or part == "system")
    ]
    edited = ((file, text, repaired.instructions[file]) for file, text in now.instructions.items())
    patches += (unified_patch(file, text, wanted) for file, text, wanted in edited if text and text != wanted)
    return "".join(patches) or None
