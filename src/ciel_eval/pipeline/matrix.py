"""Runs a suite's variants under one budget, finds the cheapest that is no worse than the first, and confirms it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from ciel_eval.config import Settings
from ciel_eval.core.answer import CaseResult
from ciel_eval.core.errors import INTERRUPTED, UsageError
from ciel_eval.core.matrix import Doubt, Matrix, Standing, VariantResult
from ciel_eval.core.metrics import summarise
from ciel_eval.core.run import Run, Spend
from ciel_eval.core.verdict import Reason
from ciel_eval.gate import Gate
from ciel_eval.gate.pairing import is_evidence, pair_up
from ciel_eval.gate.stats import share_interval
from ciel_eval.pipeline.ask.resume import drop_journal
from ciel_eval.pipeline.decide import not_evaluated
from ciel_eval.pipeline.deliver import spare_paid_results, write_outputs
from ciel_eval.pipeline.job import Baseline, Job
from ciel_eval.pipeline.naming import DEFAULT_RESULTS
from ciel_eval.pipeline.run import evaluate

DEFAULT_MARGIN = 0.05
_UNSAFE_IN_A_FILE_NAME = re.compile(r"[^A-Za-z0-9._\u00a1-\ud7ff\ue000-\U0010ffff-]+")
_MOST_TIMES_LARGER = 100  # beyond this, no number of cases is suggested


def variant_jobs(job: Job) -> dict[str, Job]:
    """Make a job for each variant, with its own results file. All are graded by the first one's judge."""
    variants = job.settings.variants
    if len(variants) < 2:
        example = "'variants: {large: {model: gpt-5.4}, small: {model: gpt-5.4-mini}}'"
        raise UsageError(f"matrix needs two or more variants in the config file, such as {example}")
    reference, out = next(iter(variants.values())), job.settings.out or DEFAULT_RESULTS
    files = {name: out.with_stem(f"{out.stem}-{_UNSAFE_IN_A_FILE_NAME.sub('-', name)}") for name in variants}
    if len({normalize("NFC", file.name).casefold() for file in files.values()}) < len(files):
        raise UsageError("two variants would share one results file; give them names that differ in a letter or digit")
    jobs: dict[str, Job] = {}
    for name, own in variants.items():
        settings = replace(own.without_outputs(), out=files[name], shard=None, version_label=own.version_label or name)
        jobs[name] = replace(job, settings=settings, graded_as=reference if jobs else None)
    return jobs


def run_matrix(jobs: dict[str, Job]) -> Matrix:
    """Run each variant, and then confirm the cheapest. Each run's results are written as soon as it ends.

    They run one after another, so that they do not slow each other down. What one spends, the next cannot.
    """
    done: list[tuple[Run, Settings]] = []

    def ask(name: str, job: Job, reference: Run | None) -> Run:
        left = _budget_left(job.settings, [run.spend for run, _ in done])
        if job.runtime.stop.is_set() or left is None:
            return not_evaluated(job, INTERRUPTED if left else "the budget was spent on the variants before it")

        def progress(doing: str, finished: int, total: int) -> None:
            job.progress(f"{name}: {doing}", finished, total)

        run = evaluate(replace(job, settings=left, reference=reference, progress=progress))
        if reference and any(result.pairwise for result in run.results):
            run.baseline = Baseline(reference, "the reference variant").ref  # whom its preferences are against
        settings, spared = spare_paid_results(run, job.settings)
        write_outputs(run, settings)
        run.warnings += spared
        done.append((run, job.settings))
        return run

    runs: dict[str, Run] = {}
    for name, job in jobs.items():
        runs[name] = ask(name, job, next(iter(runs.values()), None))
    matrix = compare_variants(runs, next(iter(jobs.values())).settings.max_drop)
    matrix = confirm(matrix, lambda name, reference: ask(f"{name}, again", fresh_job(jobs[name]), reference))
    if not any(one.run.aborted for one in matrix.unfinished):  # until then, --resume needs every journal
        for run, settings in done:
            drop_journal(run, settings)
    return matrix


def fresh_job(job: Job) -> Job:
    """Return the job that asks a variant again. Its file has a `+`, which no variant's name can put there."""
    out = job.settings.out or DEFAULT_RESULTS
    return replace(job, settings=replace(job.settings, out=out.with_stem(f"{out.stem}+fresh")))


def confirm(matrix: Matrix, ask_again: Callable[[str, Run | None], Run]) -> Matrix:
    """Put the cheapest variant to the same test on fresh answers, and if it fails, the next cheapest.

    The reference is asked again too, since its own bad luck flatters every variant. `ask_again` takes a variant's
    name and the reference's fresh run.
    """
    while matrix.needs_confirming and (pick := matrix.cheapest):
        reference = matrix.reference.fresh or _as_reference(
            matrix.reference.name, ask_again(matrix.reference.name, None)
        )
        fresh = None
        if reference.is_eligible:
            fresh = _against(reference.run, pick.name, ask_again(pick.name, reference.run), matrix.margin)
        tested = replace(pick, fresh=fresh)
        if not (fresh and fresh.is_eligible):
            tested = replace(tested, standing="cannot tell", doubt="not_confirmed")
        others = (tested if variant is pick else variant for variant in matrix.variants[1:])
        matrix = replace(matrix, variants=(replace(matrix.reference, fresh=reference), *others))
    return matrix


def _budget_left(settings: Settings, spends: Sequence[Spend]) -> Settings | None:
    """Return the settings with what the runs so far have left of the budget, or None if it is spent."""
    calls = sum(spend.calls + spend.judge_calls + spend.user_calls for spend in spends)
    cost = sum(spend.cost_at_least + spend.judge_cost_at_least + spend.user_cost_at_least for spend in spends)
    if settings.max_calls is not None:
        if calls and calls >= settings.max_calls:
            return None
        settings = replace(settings, max_calls=settings.max_calls - calls)
    if settings.max_cost is not None:
        if cost and cost >= settings.max_cost:
            return None
        settings = replace(settings, max_cost=settings.max_cost - cost)
    return settings


def names_for(files: Sequence[Path], runs: Sequence[Run]) -> list[str]:
    """Name the runs by version label, model or file: the first of these that tells them all apart."""
    kinds = (
        [run.version_label or "" for run in runs],
        [run.setup.model or "" for run in runs],
        [file.stem for file in files],
        [str(file) for file in files],
    )
    for names in kinds:
        if all(names) and len(set(names)) == len(names):
            return names
    raise UsageError("a results file is named twice; name each once")


def compare_variants(runs: dict[str, Run], margin: float | None) -> Matrix:
    """Compare each run with the first, on the answers that they already have."""
    margin = DEFAULT_MARGIN if margin is None else margin
    (first, reference), *others = runs.items()
    compared = (_against(reference, name, run, margin) for name, run in others)
    return Matrix((_as_reference(first, reference), *compared), margin)


def _as_reference(name: str, run: Run) -> VariantResult:
    results = {result.case.id: result for result in run.results}
    unmeasured = sum(_pass_share(result) is None for result in run.results)
    return VariantResult(name, run, results, _metrics(run.results), "reference", unmeasured=unmeasured)


def _against(reference: Run, name: str, run: Run, margin: float) -> VariantResult:
    results = {pair.id: pair.before for pair in pair_up(reference, run).pairs}
    judged = run.baseline is not None and run.baseline.run_id == reference.id
    bounds = [_change(result, results.get(result.case.id), judged) for result in reference.results]
    at_worst, at_best = [low for low, _ in bounds], [high for _, high in bounds]
    variant = VariantResult(name, run, results, _metrics(list(results.values())), "cannot tell")
    variant = replace(variant, unmeasured=sum(low != high for low, high in bounds))
    if not results:
        return replace(variant, doubt="unmeasured")
    low, high = share_interval(at_worst)[0], share_interval(at_best)[1]
    variant = replace(variant, interval=(low, high))
    standing: Standing = "worse" if high < 0 else "better" if low > 0 else "no worse"
    doubt = next(_doubts(reference, run, at_worst, at_best, low < -margin), None)
    if standing != "worse" and doubt is None and (objection := _objection(reference, run, margin)):
        return replace(variant, doubt="blocked", objection=objection)
    if standing == "worse" or doubt is None:
        return replace(variant, standing=standing)
    needed = _cases_needed(at_worst, margin) if doubt == "too_few_cases" else None
    return replace(variant, doubt=doubt, cases_needed=needed)


def _objection(reference: Run, run: Run, margin: float) -> Reason | None:
    """Ask the gate, with the same margin, for what the pass rate hides: a lost class, tag or score, or a missed limit.

    What it also holds against the reference does not count.
    """

    def reasons(head: Run) -> dict[tuple[object, ...], Reason]:
        head = replace(head, policy=replace(head.policy, max_drop=margin), baseline=None)
        verdict = Gate(head, reference, pair_up(head, reference), can_ask=False).verdict()
        found = (*verdict.failures, *verdict.errors)
        return {(one.rule, *map(one.values.get, ("metric", "kind", "tag"))): one for one in found}

    shared = reasons(reference)
    return next((reason for key, reason in reasons(run).items() if key not in shared), None)


def _change(ours: CaseResult, own: CaseResult | None, judged: bool) -> tuple[float, float]:
    """Return a case's change, from -1 to 1, at worst and at best. The two differ where it was not measured."""
    before, now = _pass_share(ours), _pass_share(own)
    worst = (0.0 if now is None else now) - (1.0 if before is None else before)
    best = (1.0 if now is None else now) - (0.0 if before is None else before)
    if not ours.pairwise or best < 0 or (worst > 0 and not ours.answer.has_reply):
        return worst, best
    outcome = own.answer.preference() if own and judged else None
    if outcome in (None, "error"):
        return -1.0, 1.0
    return {"win": (1.0, 1.0), "loss": (-1.0, -1.0)}.get(outcome or "", (worst, best))


def _doubts(
    reference: Run, run: Run, at_worst: list[float], at_best: list[float], may_be_worse: bool
) -> Iterator[Doubt]:
    """Yield each reason why the variant cannot be called no worse, the gravest first."""
    if at_worst == at_best and not any(map(_pass_share, run.results)):
        yield "nothing_passes"
    asked = [one for result in run.results for one in result.answer.preferences if not one.identical]
    if 2 * sum(one.by_position for one in asked) > len(asked):  # such a judge makes every pair a tie
        yield "position"
    lost = (result.case.critical and change < 0 for result, change in zip(reference.results, at_worst, strict=True))
    if any(lost):
        yield "critical"
    if may_be_worse:
        yield "too_few_cases" if at_worst == at_best else "unmeasured"


def _pass_share(result: CaseResult | None) -> float | None:
    outcomes = [answer.passed for answer in result.answers if is_evidence(answer)] if result else []
    return sum(outcomes) / len(outcomes) if outcomes else None


def _metrics(results: Sequence[CaseResult]) -> dict[str, float | None]:
    return summarise([answer for result in results for answer in result.answers if answer.error_kind != "skipped"])


def _cases_needed(changes: list[float], margin: float) -> int | None:
    """Estimate how many cases with changes like these would show that the variant is no worse."""
    if math.fsum(changes) / len(changes) <= -margin:
        return None
    sizes = (round(len(changes) * 1.25**step) + 1 for step in range(1, round(math.log(_MOST_TIMES_LARGER, 1.25)) + 2))
    for size in sizes:
        ordered = sorted(changes)
        like_these = [ordered[index * len(ordered) // size] for index in range(size)]
        if share_interval(like_these)[0] >= -margin:
            return size
    return None
