"""Shows a run everywhere it belongs. Nothing here changes its verdict."""

from contextlib import suppress
from pathlib import Path

from ciel_eval.action.context import Context
from ciel_eval.action.history import ArtifactHistory
from ciel_eval.action.suite import RequestedSuite
from ciel_eval.config import Settings
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.run import Run
from ciel_eval.core.text import count, named, one_line
from ciel_eval.core.verdict import Cause, Verdict
from ciel_eval.github.api import GitHubError, Refused
from ciel_eval.github.artifacts import HISTORY, HISTORY_SOURCES, HTML, MARKDOWN, RESULTS
from ciel_eval.github.baselines import artifact_of
from ciel_eval.github.commands import ANNOTATIONS_PER_LEVEL, SUMMARY_BYTES, Level
from ciel_eval.github.comments import SuiteComment
from ciel_eval.github.upload import NameTaken, Uploader
from ciel_eval.pipeline.deliver import write_outputs
from ciel_eval.report.case_view import CaseView
from ciel_eval.report.cases import case_groups
from ciel_eval.report.coverage import describe
from ciel_eval.report.escape import prose
from ciel_eval.report.markdown import render_markdown
from ciel_eval.report.overview import verdict_of
from ciel_eval.report.terminal import print_report
from ciel_eval.report.view import view_of
from ciel_eval.store.writing import kpis

_CAUSES_ANNOTATED = 4  # the rest of the runner's ten go to the broken cases


class Publisher:
    def __init__(self, context: Context, suite: RequestedSuite, run: Run) -> None:
        event = context.event
        self._context = context
        self._suite = suite
        self._run = run
        self._verdict = verdict_of(run)
        self._shard = suite.settings.shard
        # It runs on the default branch with whatever a pull request gave it, so it keeps off the baseline's name.
        self._name = suite.upload_name + ".workflow_run" * (event.name == "workflow_run" and not self._shard)
        self._folder = context.results_folder(self._name)
        self._url = event.run_url(event.run_id)

    def publish(self, history: ArtifactHistory, *, is_named: bool) -> None:
        """Write the files, outputs and summary, and then upload and comment: a cancelled job has only seconds."""
        context, run, step = self._context, self._run, self._context.step
        files = self._write_artifact({} if self._shard else history.hand_on(run.id))
        step.set_outputs(self._outputs(written=bool(files)))
        step.add_summary(render_markdown(run, limit=SUMMARY_BYTES, run_url=self._url))
        print_report(run, step.stream, rich=False)
        _annotate(context, run, self._verdict)
        if files:
            self._upload(files)
        if context.inputs.comment:
            self._comment(is_named)

    def _write_artifact(self, history_files: dict[str, bytes]) -> list[Path]:
        """Write the artifact's files to the workspace, or else to the job's temporary folder, and return them."""
        context = self._context
        # The host action's upload is a later step, and the scratch folder is gone by then.
        lasting = context.runtime.env.get("RUNNER_TEMP") if context.on_host else None
        temporary = Path(lasting or context.scratch)
        for folder in (self._folder, temporary / "ciel-eval-results" / self._name):
            self._folder = folder
            results, markdown, html = (folder / name for name in (RESULTS, MARKDOWN, HTML))
            try:
                write_outputs(self._run, Settings(out=results, markdown=markdown, html=html))
                for stale in (HISTORY, HISTORY_SOURCES):
                    (folder / stale).unlink(missing_ok=True)
                for name, content in history_files.items():
                    (folder / name).write_bytes(content)
            except (CielEvalError, OSError) as error:
                self._run.warnings.append(
                    context.runtime.secrets.mask(f"The artifact's files were not written: {error}")
                )
            else:
                return [results, markdown, html, *(folder / name for name in history_files)]
        return []

    def _outputs(self, *, written: bool) -> dict[str, str]:
        context, verdict, comparison = self._context, self._verdict, self._verdict.comparison
        settings = self._suite.settings
        delta = comparison.metrics[0].delta if comparison and comparison.metrics else None
        return {
            "verdict": "" if self._shard and not verdict.exit_code else verdict.status,
            "pass-rate": _share(kpis(self._run)["pass_rate"] if self._run.results else None),
            "delta": _share(delta),
            "broken": str(len(comparison.broken) if comparison else 0),
            "results-path": context.relative(settings.out or self._folder / RESULTS),
            "report-path": context.relative(settings.markdown or self._folder / MARKDOWN),
            "artifact-name": self._name if written and not context.event.enterprise_server else "",
            "artifact-path": context.relative(self._folder),
        }

    def _upload(self, files: list[Path]) -> None:
        context, env = self._context, self._context.runtime.env
        url, token = env.get("ACTIONS_RESULTS_URL"), env.get("ACTIONS_RUNTIME_TOKEN")
        where = f"the files are in {context.relative(self._folder)}"
        if context.event.enterprise_server:
            context.step.annotate("notice", f"No artifact is uploaded on GitHub Enterprise Server; {where}.")
        elif context.on_host:
            return
        elif not (url and token):
            self._warn(f"The results were not uploaded, as this step has no ACTIONS_RUNTIME_TOKEN; {where}.")
        else:
            try:
                Uploader(context.api.http, url, token).upload(self._name, files, replace=context.event.attempt > 1)
            except NameTaken as error:
                self._warn(
                    f"The results were not uploaded: {error}. Give each suite and matrix leg its own 'name', "
                    "or they share one baseline and one comment."
                )
            except GitHubError as error:
                self._warn(f"The results were not uploaded: {error}.")
            else:
                context.step.log(f"Uploaded the artifact {self._name}.")

    def _comment(self, is_named: bool) -> None:
        context, event, proposal = self._context, self._context.event, self._context.event.proposal
        if proposal is None or proposal.number is None or event.name == "merge_group":
            return
        comment = SuiteComment(context.api, proposal.number, self._suite.artifact)
        if not is_named:
            with suppress(GitHubError):
                notice = self._notice("Not evaluated: the settings of this commit could not be read")
                comment.withdraw_the_only(notice, event.origin.commit or "", event.run_id)
            return
        if self._shard:
            self._withdraw(comment, "Not decided yet: this commit runs in shards, and the job that merges them decides")
            return
        report = render_markdown(self._run, run_url=self._url)
        try:
            address = comment.post(report, proposal.head, event.run_id, rerun=event.attempt > 1)
        except GitHubError as error:
            read_only = isinstance(error, Refused) and proposal.from_fork
            way_out = " Forks get a read-only token; 'mode: comment' can post for them." * read_only
            self._warn(f"The comment was not posted: {error}.{way_out}")
        else:
            context.step.set_outputs({"comment-url": address or ""})
            context.step.log(f"Commented: {address}" if address else "The comment is left to a later run.")
        former = artifact_of(self._run.baseline.source) if self._run.baseline else None
        if former and former != self._suite.artifact:
            moved = f"Out of date: this suite's verdict is in the comment on {prose(self._suite.name)}"
            self._withdraw(SuiteComment(context.api, proposal.number, former), moved)

    def _withdraw(self, comment: SuiteComment, headline: str) -> None:
        """Replace an earlier commit's comment if we may. A shard's token need not be able to write."""
        event = self._context.event
        with suppress(GitHubError):
            comment.withdraw(self._notice(headline), event.origin.commit or "", event.run_id)

    def _notice(self, headline: str) -> str:
        return f"### {headline}\n\n[The run]({self._url})"

    def _warn(self, sentence: str) -> None:
        """Add a warning to the log, to the summary that is already written, and to the comment that is to come."""
        sentence = self._context.runtime.secrets.mask(sentence)
        self._run.warnings.append(sentence)
        self._context.step.annotate("warning", sentence)
        self._context.step.add_summary(f"> [!WARNING]\n> {prose(sentence)}")


def _share(value: float | None) -> str:
    return "" if value is None else str(round(value, 6) + 0.0)


def _annotate(context: Context, run: Run, verdict: Verdict) -> None:
    """Mark the edits to blame and the broken cases on their lines, where the pull request's diff shows them."""
    step, title = context.step, f"ciel-eval: {run.suite}"
    if verdict.exit_code:
        step.annotate("error", verdict.headline, title=title)
    elif verdict.label or run.no_baseline:
        step.annotate("notice", "\n".join(verdict.notes) or verdict.headline, title=title)
    for warning in run.warnings:
        step.annotate("warning", warning)
    if verdict.comparison is None:
        return
    level: Level = "error" if verdict.exit_code else "warning"
    causes = [cause for cause in verdict.comparison.causes if cause.file][:_CAUSES_ANNOTATED]
    for cause in causes:
        title = f"This edit broke {count(len(cause.cases), 'case')}"
        file = context.in_repository(Path(cause.file or ""))
        step.annotate(level, _blame(cause), title=title, file=file, line=cause.line)
    for line in [line for line in verdict.comparison.untested if line.file][:_CAUSES_ANNOTATED]:
        text, file = describe(line, one_line(line.text, 300), ""), context.in_repository(Path(line.file or ""))
        step.annotate("warning", text, title="No case is known to test this change", file=file, line=line.line)
    noun = view_of(run).noun("broken").capitalize()
    broken = [view for group in case_groups(run) if group.status == "broken" for view in group.cases]
    for view in broken[: ANNOTATIONS_PER_LEVEL - 1 - len(causes)]:
        location = view.case.location
        step.annotate(
            level,
            _explanation(view),
            title=f"{noun}: {view.case.id}",
            file=context.in_repository(Path(location.file)) if location else "",
            line=location.line if location else None,
        )


def _blame(cause: Cause) -> str:
    lines = [f"Removed: {one_line(line, 300)}" for line in cause.removed]
    lines += [f"Added: {one_line(line, 300)}" for line in cause.added]
    if cause.moved:
        lines = [f"Moved: {one_line(line, 300)}" for line in cause.removed or cause.added]
    company = " It does harm only together with another edit." * cause.together
    return "\n".join([*lines[:10], f"Broken: {named(cause.cases)}.{company}"])


def _explanation(view: CaseView) -> str:
    lines = (f"{label}: {text}" if label else text for label, text in view.labelled_lines(300))
    return "\n".join(lines) or "It fails now."
