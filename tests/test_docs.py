"""The README's files and commands are run as written, and every link in the manual leads somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from ciel_eval.providers.presets import PRESETS

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text("utf-8")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILES = re.findall(r"```yaml\n# (\S+)\n(.*?)```", README, re.DOTALL)
CASES, MODEL_CONFIG, WORKFLOW, TARGET_CONFIG = FILES
COMMANDS = [shlex.split(line, comments=True)[1:] for line in re.findall(r"^ciel-eval \w+.*", README, re.M)]


def commit_as_main(workspace):
    for command in ("init -q -b main", "add .", "-c user.name=t -c user.email=t@example.com commit -qm main"):
        subprocess.run(["git", *command.split()], cwd=workspace.path, check=True)


def test_the_demo_catches_a_regression(workspace):
    done = subprocess.run([ROOT / "scripts/demo"], env=workspace.env, capture_output=True, encoding="utf-8", check=True)
    assert "Blocked: 2 cases broke" in done.stdout


def test_the_readmes_commands_pass_in_an_empty_folder(workspace):
    assert [command[0] for command in COMMANDS] == ["init", "run", "validate", "regression"]
    workspace.run(*COMMANDS[0], expect=0)
    commit_as_main(workspace)
    for command in COMMANDS[1:]:
        workspace.run(*command, expect=0)


def test_the_readmes_workflow_is_the_starters(workspace):
    workspace.run("init", expect=0)
    name, text = WORKFLOW
    shown, written = yaml.safe_load(text), yaml.safe_load((workspace.path / name).read_text("utf-8"))
    assert shown[True] == written[True]  # YAML reads the key `on` as true
    assert {"name": "eval", **shown["jobs"]["eval"]} == written["jobs"]["eval"]


def test_the_readmes_suite_blocks_a_bad_prompt(workspace, github, model):
    server = model(lambda call: "Within 30 days." if "30 days" in call.prompt else "Whenever you like.")
    workspace.write(*CASES)
    workspace.write(*MODEL_CONFIG)
    workspace.write("evals/prompt.txt", "{context}\n{input}")
    github.push().run(workspace, base_url=server.url, expect=0)
    workspace.write("evals/prompt.txt", "{input}")
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, base_url=server.url, expect=1)
    assert "Whenever you like." in pull.comments[0].body


def test_the_readmes_config_gates_an_application(workspace):
    workspace.write(*CASES)
    workspace.write(*TARGET_CONFIG)
    workspace.write("prompts/answer.txt", "Within 30 days.")
    workspace.write("data/policy.txt", "")
    workspace.write("app.py", "def answer(question): return open('prompts/answer.txt').read()")
    commit_as_main(workspace)
    assert "reused" in workspace.run(*COMMANDS[-1], expect=0).stdout.lower()
    workspace.write("prompts/answer.txt", "Whenever you like.")
    workspace.run(*COMMANDS[-1], expect=1)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in README] == []


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", prose_of(ROOT / "docs/architecture.md"))
    folders = (ROOT, ROOT / "src/ciel_eval", ROOT / "tests")
    assert named and [name for name in named if not any((folder / name).exists() for folder in folders)] == []


def test_the_providers_page_names_every_service_and_its_variables():
    page = prose_of(ROOT / "docs/providers.md")
    names = [word for name, preset in PRESETS.items() for word in (name, *preset.keys, preset.url_variable) if word]
    assert [name for name in names if f"`{name}`" not in page] == []
