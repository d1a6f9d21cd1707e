"""`ciel-eval coverage` and `ciel-eval draft`: which lines no case protects, and cases that would."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from ciel_eval.cli.add import append_new
from ciel_eval.cli.options import settings_command
from ciel_eval.cli.process import process_runtime, running, warn
from ciel_eval.config import Settings, load_settings
from ciel_eval.core.errors import CielEvalError, UsageError
from ciel_eval.core.metrics import format_value
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, log_safe, one_line
from ciel_eval.coverage.drafts import DRAFTS_A_LINE
from ciel_eval.coverage.search import most_calls
from ciel_eval.datasets.appending import holds_cases
from ciel_eval.files import MEGABYTE, read_text, write_text
from ciel_eval.pipeline.deliver import check_outputs, write_outputs
from ciel_eval.pipeline.diagnose.coverage import cover_everything
from ciel_eval.pipeline.diagnose.drafting import ANSWERS_A_SIDE, Drafts, draft_cases
from ciel_eval.pipeline.diagnose.instructions import Instructions
from ciel_eval.pipeline.estimate import estimate
from ciel_eval.pipeline.job import Job
from ciel_eval.pipeline.load import load, withholding_quotes
from ciel_eval.pipeline.load.roles import answering_role, has_judge, main_role
from ciel_eval.pipeline.plan import Plan, make_plan
from ciel_eval.pipeline.run import evaluate
from ciel_eval.report.coverage import coverage_as_data, coverage_in_plain_text, summary
from ciel_eval.report.overview import calls_and_cost
from ciel_eval.runner.runner import Runner

_GROUPS = ("suite", "provider", "judge", "running", "threshold", "deterministic", "verbose", "redact")
_UNUSED = ("last_failed", "critical", "version_label", "reuse", "explain", "coverage", "draft", "resume", "shard")
_NO_LINES = (
    "no instructions were found: name a file with --system or --prompt, or let the target's requests be captured"
)


@settings_command(*_GROUPS, "html", without=_UNUSED)
@click.option("--out", "file", type=click.Path(path_type=Path), metavar="FILE", help="Where to write the coverage.")
def coverage(settings: Settings, file: Path | None) -> int:
    """Find the lines of the instructions that no case protects."""
    job = _job(settings)
    if file and not _is_coverage(file):
        if file.is_file() and file.stat().st_size:
            raise UsageError(f"{file} is no coverage file, and would be overwritten; name another with --out")
        check_outputs(replace(job.settings, out=file))
    check_outputs(job.settings, filter(None, [file]))
    if settings.dry_run:
        return _print_estimate(job)
    run = _measure(job, cover_everything)
    assert run.coverage
    if file:
        write_text(file, json.dumps(coverage_as_data(run.coverage), ensure_ascii=False, indent=2) + "\n")
    write_outputs(run, job.settings)
    _print(*coverage_in_plain_text(run.coverage), _spent(run))
    return _exit_code(run, run.aborted)


@settings_command(*_GROUPS, without=_UNUSED)
def draft(settings: Settings) -> int:
    """Append cases, written by the judge's model, for the lines that no case protects."""
    main = answering_role(settings, process_runtime().env)
    if main.traits.can.find_cases:
        raise UsageError("tests have no dataset to add to; 'ciel-eval coverage' lists the lines that need a test")
    if len(settings.dataset) != 1 or set("*?") & set(settings.dataset[0]):
        raise UsageError("name the one file to add to with --dataset")
    dataset = Path(settings.dataset[0])
    job, drafts = _job(_with_whole_suite(settings, dataset)), Drafts()
    if not has_judge(settings, main):
        raise UsageError("the judge's model writes the drafts; name one with --judge-provider and --judge-model")
    if settings.dry_run:
        _print_estimate(job)
        answers = DRAFTS_A_LINE * 2 * ANSWERS_A_SIDE
        click.echo(f"For each unprotected line: 1 call to the judge's model, and at most {answers} answers")
        return 0

    def search_and_draft(plan: Plan, runner: Runner) -> None:
        nonlocal drafts
        lines = [one for one, line in cover_everything(plan, runner) if line.status == "unprotected"]
        drafts = draft_cases(plan, runner, Instructions(plan), lines) if lines else drafts

    run = _measure(job, search_and_draft)
    assert run.coverage
    with withholding_quotes(settings):
        added = append_new(dataset, drafts.records, settings.column, job.runtime) if drafts.records else []
    shown = [
        f"  {record['id']}  {one_line(line.place)}  {'' if settings.redact else one_line(record['query'], 80)}"
        for record, line in zip(drafts.records, drafts.lines, strict=True)
        if record in added
    ]
    kept = f"Added {count(len(added), 'case')} to {dataset}, of {count(drafts.tried, 'draft')} that could be run."
    advice = ["A model wrote them, so read them before you commit."] * bool(added)
    _print(f"Before: {summary(run.coverage)}.", kept, *shown, *advice, _spent(run))
    stopped = "drafting stopped early" if drafts.stopped and settings.redact else drafts.stopped
    return _exit_code(run, run.aborted or stopped)


def _with_whole_suite(settings: Settings, dataset: Path) -> Settings:
    """Keep the config file's cases as the suite where --dataset names one of its files, or a new one."""
    is_new = not holds_cases(dataset)
    others = {key: value for key, value in settings.flags.items() if key != "dataset"}
    configured = load_settings(others, settings.config).dataset
    is_listed = any(dataset.resolve().match(str(Path(pattern).resolve())) for pattern in configured)
    if is_new and configured and not is_listed:
        warn([f"{dataset} is not in the config file's 'dataset'; add it there, or its cases will not run"])
    present = tuple(pattern for pattern in configured if not (is_new and Path(pattern).resolve() == dataset.resolve()))
    return replace(settings, dataset=present) if present and (is_new or is_listed) else settings


def _job(settings: Settings) -> Job:
    settings = replace(settings.without_outputs("html"), resume=False, last_failed=False)
    job = Job(settings, process_runtime(), log=partial(click.echo, err=True))
    can = main_role(job).traits.can
    if not can.ask_again:
        raise UsageError("recorded answers cannot be asked for without a line; name a model or a target")
    if not (can.run_user_code or can.use_workspace or settings.prompt or settings.system or settings.tools):
        raise UsageError("there are no instructions to cover; name a file with --system or --prompt")
    return job


def _measure(job: Job, search: Callable[[Plan, Runner], object]) -> Run:
    with running(job) as shown:
        run = evaluate(shown, search)
    warn(run.warnings)
    if not (run.coverage and (run.coverage.lines or run.coverage.tools)):
        errors = run.verdict.reasons if run.verdict and run.verdict.errors else ()
        raise CielEvalError(run.aborted or next(iter(errors), _NO_LINES))
    return run


def _exit_code(run: Run, stopped: str | None) -> int:
    """Raise if the measurement was cut short. What it found by then has been shown and written."""
    if stopped:
        raise CielEvalError(stopped)
    if run.verdict and run.verdict.errors:
        raise CielEvalError(run.verdict.reasons[0])
    return 0


def _is_coverage(file: Path) -> bool:
    try:
        stored = json.loads(read_text(file, "coverage", 64 * MEGABYTE)) if file.is_file() else None
    except (CielEvalError, ValueError, RecursionError):
        return False
    return isinstance(stored, dict) and stored.keys() == {"lines", "tools"}


def _print_estimate(job: Job) -> int:
    first, plan = estimate(job), make_plan(*load(job))
    lines, cases = len(Instructions(plan).every()), first.cases
    answers = 2 * cases + most_calls(cases, lines)  # a failing case is asked twice
    runs = answers / max(cases, 1)
    cost = format_value("cost", None if first.cost is None else first.cost * runs)
    _print(
        f"Dry run of {count(cases, 'case')} and {count(lines, 'line')} in prompt files: no call was made.",
        f"Calls: {first.calls + first.judge_calls} for the suite's own run, about {format_value('cost', first.cost)}",
        f"At most: {round((first.calls + first.judge_calls) * runs)} calls in all, about {cost}",
    )
    if plan.run.setup.can.run_user_code:
        click.echo(f"For each line in the application's own requests: at most {most_calls(0, 1)} answers more")
    return 0


def _spent(run: Run) -> str:
    return ". ".join(f"{what}: {size}" for what, size in calls_and_cost(run))


def _print(*lines: str) -> None:
    click.echo("\n".join(map(log_safe, lines)))
