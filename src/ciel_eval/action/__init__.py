"""The GitHub Action, `ciel-eval action`. This file owns the step's process: its folder and exit code."""

import os
import sys
import tempfile
from pathlib import Path

from ciel_eval.action.context import Context, as_failure
from ciel_eval.action.environment import restoring_owner
from ciel_eval.action.evaluation import Evaluation
from ciel_eval.action.inputs import read_inputs
from ciel_eval.action.relay import relay
from ciel_eval.core.provider import Runtime
from ciel_eval.core.text import one_line
from ciel_eval.github.api import Api
from ciel_eval.github.commands import WorkflowStep
from ciel_eval.github.event import read_event
from ciel_eval.github.git import with_settings
from ciel_eval.report.escape import prose


def main(runtime: Runtime) -> int:
    """Run the step and return its exit code. Whatever happens, it leaves a summary and the output `verdict`."""
    step = WorkflowStep(runtime, sys.stdout)
    try:
        return _run(runtime, step)
    except Exception as error:
        failure = as_failure(error, runtime.env)
        reason = one_line(runtime.secrets.mask(str(failure)))
        step.annotate("error", f"Not evaluated: {reason}")
        step.add_summary(f"### Not evaluated: {prose(reason)}")
        step.set_outputs({"verdict": "error"})
        return failure.exit_code


def _run(runtime: Runtime, step: WorkflowStep) -> int:
    inputs, event = read_inputs(runtime.env), read_event(runtime.env)
    workspace = Path(runtime.env.get("GITHUB_WORKSPACE") or ".").resolve()
    api = Api(runtime, event.repository, inputs.github_token or "")
    with restoring_owner(workspace), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chdir(workspace)
        # In a job's container we are root, and git distrusts a checkout that belongs to the runner's user.
        os.environ.update(with_settings(os.environ, [("safe.directory", "*")]))
        context = Context(inputs, event, runtime, api, step, workspace, Path(scratch))
        return relay(context) if inputs.mode == "comment" else Evaluation(context).run()
