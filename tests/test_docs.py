"""The README and the tutorial are followed as written, and every link in the manual leads somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

import ciel_eval

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text("utf-8")
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHOP = ROOT / "examples/shop"


def blocks(language, text):
    return [dedent(block) for block in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)]


def missing_from(output, shown):
    """List the shown lines that the output lacks. A line may be cut short, and an ellipsis stands for any text."""
    lines = [line for line in shown.splitlines() if not line.startswith("$")]
    return [line for line in lines if not re.search(".*".join(map(re.escape, line.split("…"))), output)]


def test_the_demo_prints_what_the_readme_shows(workspace):
    done = subprocess.run([ROOT / "scripts/demo"], env=workspace.env, capture_output=True, encoding="utf-8", check=True)
    assert blocks("diff", README)[0] in (SHOP / "friendlier.patch").read_text("utf-8")
    assert missing_from(done.stdout, blocks("console", README)[0]) == []


def test_the_readmes_steps_gate_a_repository(workspace, github, model):
    server = model(lambda call: "30 days, 50 euros." if "30 days" in call.body.decode() else "Whenever you like.")
    workspace.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-for-the-readme"}
    shutil.copy(SHOP / "app.py", workspace.path)
    for file in blocks("yaml", README):
        workspace.write(file.split()[1], file)
    for command in blocks("sh", README)[-1].splitlines():
        workspace.run(*shlex.split(command, comments=True)[1:], expect=0)
    assert "org/ciel-eval@v1" in workspace.read(".github/workflows/ciel-eval.yml")

    github.push().run(workspace, expect=0)
    workspace.write("app.py", workspace.read("app.py").replace('f"Our policy', '"Our policy'))
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, deterministic="true", expect=1)
    assert "Whenever you like." in pull.comments[0].body


def test_the_tutorial_goes_as_written(workspace):
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8")
    shutil.copytree(SHOP, workspace.path / "clone/examples/shop")
    copy, open_shell, *steps = blocks("sh", tutorial)
    typed = re.sub(r"(.*) # exits with (\d)", r"status=0; \1 || status=$?; [ $status = \2 ]", "".join(steps))
    author = {f"GIT_{role}_{part}": "t@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    done = subprocess.run(
        ["bash", "-ec", f"{copy}{open_shell.strip()} -ec {shlex.quote(typed)}"],
        cwd=workspace.path / "clone",
        env=workspace.env | author,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert missing_from(done.stdout, "".join(blocks("text", tutorial))) == [], done.stdout


def test_the_coverage_guide_prints_what_it_shows(workspace):
    guide = (ROOT / "docs/coverage.md").read_text("utf-8")
    shutil.copytree(SHOP, workspace.path, dirs_exist_ok=True)
    command = ["sh", "-ec", blocks("sh", guide)[0]]
    done = subprocess.run(command, cwd=workspace.path, env=workspace.env, capture_output=True, encoding="utf-8")
    assert missing_from(done.stdout, blocks("text", guide)[0]) == [], done.stdout + done.stderr


@pytest.mark.parametrize("name", ["targets", "checks", "datasets", "providers"])
def test_a_guides_first_example_passes(workspace, model, name):
    guide = (ROOT / f"docs/{name}.md").read_text("utf-8")
    workspace.env["OPENAI_BASE_URL"] = f"{model(lambda call: 'Lima').url}/v1"
    for file, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide.partition("```sh")[0], re.DOTALL):
        workspace.write(file, text)
    commands = blocks("sh", guide)[0].replace("KEY=...", "KEY=sk-for-the-guide")
    subprocess.run(["sh", "-ec", commands], cwd=workspace.path, env=workspace.env, check=True)


def test_every_flag_in_the_manual_exists():
    """The generated reference has every flag, and a setting's row shows its name without the dashes."""
    known = set(re.findall(r"\| `(?:--)?([a-z-]+)", prose_of(ROOT / "docs/reference.md")))
    known |= {"config", "help", "help-all", "dist", "ignore-whitespace"}  # of every command, or of other programs
    named = {flag for page in PAGES for flag in re.findall(r"`--(?:no-)?([a-z-]+)", prose_of(page))}
    assert named - known == set()


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in README] == []


def test_the_reference_lists_every_page_of_its_own():
    index = prose_of(ROOT / "docs/reference.md")
    assert [page.name for page in ROOT.glob("docs/reference/*.md") if f"(reference/{page.name})" not in index] == []


def test_the_reference_names_all_that_python_can_import():
    pages = prose_of(ROOT / "docs/reference.md") + prose_of(ROOT / "docs/reference/python.md")
    assert [name for name in ciel_eval.__all__ if not re.search(rf"`(await )?{name}\b", pages)] == []


def test_the_keys_of_the_results_file_are_in_its_schema():
    section = prose_of(ROOT / "docs/reference/reports.md").partition("## The results file")[2]
    keys = {key for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) for key in re.findall(r"\w+", cell)}
    schema = (ROOT / "schemas/results.json").read_text("utf-8")
    assert keys and [key for key in keys if f'"{key}":' not in schema] == []


def test_every_example_is_in_the_index():
    index = (ROOT / "examples/README.md").read_text("utf-8")
    assert [path.name for path in ROOT.glob("examples/*/") if path.is_dir() and f"({path.name})" not in index] == []


def test_the_architecture_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", prose_of(ROOT / "docs/architecture.md"))
    folders = (ROOT, ROOT / "src/ciel_eval", ROOT / "tests")
    assert named and [name for name in named if not any((folder / name).exists() for folder in folders)] == []
