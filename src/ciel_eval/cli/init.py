"""`ciel-eval init`: a suite and a workflow to start from."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from textwrap import indent

import click
import yaml

from ciel_eval.cli.existing import Evals, Project, Step
from ciel_eval.config.loading import DEFAULT_FILES, load_settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import printable
from ciel_eval.files import repository_root, write_text
from ciel_eval.github.git import try_git
from ciel_eval.providers import provider_for
from ciel_eval.providers.presets import PRESETS

_SUITE = {"ciel-eval.yaml": "ciel-eval.yaml", "evals/cases.yaml": "cases.yaml", "evals/prompt.txt": "prompt.txt"}
_ACTION_STEP = "      - uses: org/ciel-eval@v1\n"
_USUAL_KEY = "OPENAI_API_KEY"
_TESTS_CONFIG = """\
# Each test of this command is a case. Every flag of `ciel-eval run --help-all` is a key here.
name: evals
provider: tests
target: {command}
"""
_START_A_SUITE = """\
  1. Try it offline: ciel-eval run. It writes results.json; put results*.json in .gitignore.
  2. Name your model or application in ciel-eval.yaml, write your own cases, and check them: ciel-eval validate"""
_TRY_THE_SUITE = """\
  1. Read ciel-eval.yaml and the workflow, which must install whatever your code needs.
  2. Try it: ciel-eval run. It writes results.json; put results*.json in .gitignore."""
_NEXT_STEPS = """
Next:
{first}
  3. For a hosted model, add its key as a repository secret; the workflow passes on {keys}.
     If you use Dependabot, add it as a Dependabot secret too.
  4. Commit and push. The run on {branch} becomes the baseline for pull requests.
  5. Make the check required: Settings > Rules > Rulesets > New branch ruleset >
     Require status checks to pass > add "eval"."""


@dataclass(frozen=True)
class _Needs:
    """What a suite needs of its workflow."""

    steps: Sequence[Step] | None = None  # that install its packages; None if it can run in the Action's container
    keys: Sequence[str] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)


@click.command()
def init() -> None:
    """Write a config and a workflow, for the evals that are here or for a starter suite. Nothing is overwritten."""
    root, branch = repository_root(Path.cwd()) or Path.cwd(), _default_branch()
    project, first = Project(root), _TRY_THE_SUITE
    if contents := {path: "" for path in DEFAULT_FILES if path.exists()}:
        needs = _needs_of_config(project)
    elif evals := _choose_evals(project):
        contents = {DEFAULT_FILES[0]: _TESTS_CONFIG.format(command=_scalar(evals.command))}
        needs = _Needs(evals.steps, project.keys())
    else:
        contents = {Path(path): _starter(name) for path, name in _SUITE.items()}
        needs, first = _Needs(), _START_A_SUITE
    needs = replace(needs, keys=needs.keys or [_USUAL_KEY])
    # GitHub reads workflows only at the repository's root, also when the suite is in a subfolder.
    workflow = Path(os.path.relpath(root / ".github/workflows/ciel-eval.yml"))
    contents[workflow] = _workflow(branch, Path.cwd().relative_to(root), needs)
    for path, text in contents.items():
        if os.path.lexists(path):
            click.echo(f"kept     {path} (already there)")
        else:
            write_text(path, text)
            click.echo(f"created  {path}")
    click.echo(_NEXT_STEPS.format(first=first, keys=", ".join(needs.keys), branch=branch))


def _choose_evals(project: Project) -> Evals | None:
    """Return the likeliest evals of the project, and print what was found."""
    found = project.evals()
    for place, evals in enumerate(found[:5]):
        choice = "to gate that instead, the target is" if place else "so the target is"
        click.echo(printable(f"{'Also found' if place else 'Found'} {evals.found}; {choice}: {evals.command}"))
    if not found and (scripts := project.own_scripts()):
        cure = "set 'provider: tests', and make it the target with {junit} where it is to write JUnit XML"
        click.echo(printable(f"Found {scripts[0]}, which no test runner runs. To gate it, {cure}."))
    return found[0] if found else None


def _needs_of_config(project: Project) -> _Needs:
    """Work out the packages and keys that the suite in the config file needs."""
    try:
        settings = load_settings({})
    except UsageError:  # `validate` and `run` say what is wrong with it
        return _Needs()
    provider = settings.provider or (settings.target and provider_for(settings.target))
    services = [PRESETS[name].keys[0] for name in (provider, settings.judge_provider) if name in PRESETS]
    of_target = (project.keys() or [_USUAL_KEY]) if settings.target else []
    keys = list(dict.fromkeys(of_target + services))
    if provider == "node":
        return _Needs(project.node_steps(), keys)
    if provider == "python":
        # A `python` in the config file is the author's own environment, unless `setup` makes it.
        steps, is_local = project.python_steps(), settings.python and not settings.setup
        return _Needs(steps or None, keys, {"python": "python"} if is_local else {})
    if provider == "tests" and (found := project.evals()):
        return _Needs(next((evals for evals in found if evals.command == settings.target), found[0]).steps, keys)
    starts_a_server = settings.serve or re.match("mcp:(?!https?:)", str(settings.tools))
    if provider in ("tests", "command") or starts_a_server:
        return _Needs([*(project.node_steps() if project.uses_node else ()), *project.python_steps()], keys)
    return _Needs(keys=keys)


def _starter(name: str) -> str:
    return (files(__package__) / "starter" / name).read_text("utf-8")


def _scalar(text: str) -> str:
    return yaml.safe_dump([text], allow_unicode=True, width=math.inf).removeprefix("- ").rstrip()


def _workflow(branch: str, folder: Path, needs: _Needs) -> str:
    # The host action runs on the runner, where the job's own steps have installed the packages.
    action: dict[str, object] = {"uses": "org/ciel-eval@v1" if needs.steps is None else "org/ciel-eval/host@v1"}
    if inputs := {**needs.inputs, **({"working-directory": folder.as_posix()} if folder.parts else {})}:
        action["with"] = inputs
    action["env"] = {key: f"${{{{ secrets.{key} }}}}" for key in needs.keys}
    steps = yaml.safe_dump([*(needs.steps or ()), action], sort_keys=False, width=math.inf)
    opening = _starter("workflow.yml").partition(_ACTION_STEP)[0]
    return opening.replace("[main]", "[main]" if branch == "main" else json.dumps([branch])) + indent(steps, " " * 6)


def _default_branch() -> str:
    if remote_head := try_git("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")
    local = {*(try_git("branch", "--format=%(refname:short)") or "").split(), try_git("branch", "--show-current")}
    return "master" if "master" in local and "main" not in local else "main"
