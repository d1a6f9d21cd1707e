"""`ciel-eval init`: a suite and a workflow to start from."""

import json
import math
import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from textwrap import indent

import click
import yaml

from ciel_eval.cli.existing import Existing, Project
from ciel_eval.config.loading import DEFAULT_FILES, load_settings
from ciel_eval.core.errors import UsageError
from ciel_eval.core.text import printable
from ciel_eval.files import repository_root, write_text
from ciel_eval.github.git import try_git
from ciel_eval.providers import provider_for

_SUITE = {"ciel-eval.yaml": "ciel-eval.yaml", "evals/cases.yaml": "cases.yaml", "evals/prompt.txt": "prompt.txt"}
_ACTION_STEP = "      - uses: org/ciel-eval@v1\n"
_TESTS_CONFIG = """\
# Each test of this command is a case. Every flag of `ciel-eval run --help-all` is a key here.
name: evals
provider: tests
target: {command}
"""
_START_A_SUITE = """\
  1. Try it offline: ciel-eval run. It writes results.json; put results*.json in .gitignore.
  2. Name your model or application in ciel-eval.yaml, write your own cases, and check them: ciel-eval validate"""
_TRY_THE_TESTS = """\
  1. Check the target in ciel-eval.yaml, and the steps that install its packages in the workflow.
  2. Try it: ciel-eval run. It writes results.json; put results*.json in .gitignore."""
_NEXT_STEPS = """
Next:
{first}
  3. For a hosted model, add its key as a repository secret; the workflow passes on {keys}.
     If you use Dependabot, add it as a Dependabot secret too.
  4. Commit and push. The run on {branch} becomes the baseline for pull requests.
  5. Make the check required: Settings > Rules > Rulesets > New branch ruleset >
     Require status checks to pass > add "eval"."""


@click.command()
def init() -> None:
    """Write a config and a workflow, for the evals that are here or for a starter suite. Nothing is overwritten."""
    root, branch = repository_root(Path.cwd()) or Path.cwd(), _default_branch()
    # GitHub reads workflows only at the repository's root, also when the suite is in a subfolder.
    workflow = Path(os.path.relpath(root / ".github/workflows/ciel-eval.yml"))
    # With a config file there is a suite already, and the starter's cases would only be litter.
    contents = dict.fromkeys((path for path in DEFAULT_FILES if path.exists()), "")
    evals = _configured_evals(Project(root)) if contents else _chosen_evals(Project(root))
    if evals and not contents:
        contents[DEFAULT_FILES[0]] = _TESTS_CONFIG.format(command=_scalar(evals.command))
    contents = contents or {Path(path): _starter(name) for path, name in _SUITE.items()}
    contents[workflow] = _workflow(branch, Path.cwd().relative_to(root), evals)
    for path, text in contents.items():
        if os.path.lexists(path):
            click.echo(f"kept     {path} (already there)")
        else:
            write_text(path, text)
            click.echo(f"created  {path}")
    first, keys = (_TRY_THE_TESTS, ", ".join(evals.keys)) if evals else (_START_A_SUITE, "OPENAI_API_KEY")
    click.echo(_NEXT_STEPS.format(first=first, keys=keys, branch=branch))


def _chosen_evals(project: Project) -> Existing | None:
    """Pick the evals to gate, and say why."""
    found = project.evals()
    for place, evals in enumerate(found[:5]):
        choice = "to gate that instead, the target is" if place else "so the target is"
        click.echo(printable(f"{'Also found' if place else 'Found'} {evals.found}; {choice}: {evals.command}"))
    if not found and (scripts := project.own_scripts()):
        cure = "set 'provider: tests', and make it the target with {junit} where it is to write JUnit XML"
        click.echo(printable(f"Found {scripts[0]}, which no test runner runs. To gate it, {cure}."))
    return found[0] if found else None


def _configured_evals(project: Project) -> Existing | None:
    """Give the evals whose set-up the workflow needs, if the config file runs tests or a Node target."""
    with suppress(UsageError):
        if (settings := load_settings({})).provider == "tests":
            found = [*project.evals(), Existing(settings.target or "", "", (), ["OPENAI_API_KEY"])]
            return next((evals for evals in found[:-1] if evals.command == settings.target), found[0])
        if settings.target and (settings.provider or provider_for(settings.target)) == "node":
            return project.node_target(settings.target)
    return None


def _starter(name: str) -> str:
    return (files(__package__) / "starter" / name).read_text("utf-8")


def _scalar(text: str) -> str:
    return yaml.safe_dump([text], allow_unicode=True, width=math.inf).removeprefix("- ").rstrip()


def _workflow(branch: str, folder: Path, evals: Existing | None) -> str:
    opening, _, ending = _starter("workflow.yml").partition(_ACTION_STEP)
    if branch != "main":
        opening = opening.replace("[main]", json.dumps([branch]))
    action = _ACTION_STEP
    if evals:  # the host action runs on the runner, where the job's own steps have installed the packages
        steps = yaml.safe_dump(list(evals.steps), sort_keys=False, width=math.inf) if evals.steps else ""
        action = indent(steps, " " * 6) + action.replace("ciel-eval@", "ciel-eval/host@")
        ending = "        env:\n" + "".join(f"          {key}: ${{{{ secrets.{key} }}}}\n" for key in evals.keys)
    if folder.parts:
        action += f"        with:\n          working-directory: {json.dumps(folder.as_posix())}\n"
    return opening + action + ending


def _default_branch() -> str:
    if remote_head := try_git("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")
    local = {*(try_git("branch", "--format=%(refname:short)") or "").split(), try_git("branch", "--show-current")}
    return "master" if "master" in local and "main" not in local else "main"
