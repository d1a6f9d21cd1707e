"""More questions once the verdict is known: which edit caused a block, and which lines no case tests."""

from ciel_eval.pipeline.plan import Plan
from ciel_eval.runner.runner import Runner


def diagnose(plan: Plan, runner: Runner) -> None:
    """Explain a block, or look for untested lines in a change that passed. Both are slow to import."""
    if plan.run.verdict and plan.run.verdict.status == "fail":
        from ciel_eval.pipeline.diagnose.explain import explain_block

        explain_block(plan, runner)
    if plan.baseline or plan.job.settings.redact:  # a redacted run keeps a digest, for the runs that compare with it
        from ciel_eval.pipeline.diagnose.coverage import cover_changes

        cover_changes(plan, runner)
