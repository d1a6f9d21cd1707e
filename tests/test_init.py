"""`init` writes a workflow that installs what the project needs. tests/cli/test_starting.py has the starter suite."""

import shutil
from pathlib import Path

import pytest
import yaml

WORKFLOW = ".github/workflows/ciel-eval.yml"
NODE, PYTHON = "actions/setup-node@v7", "actions/setup-python@v7"
PROJECTS = {
    "pnpm exec jest test/evals": (
        {"package.json": {"devDependencies": {"jest": "30"}}, "pnpm-lock.yaml": "", "test/evals/a.test.ts": ""},
        NODE,
    ),
    "npx --yes promptfoo eval --config 'my evals/promptfooconfig.yaml'": ({"my evals/promptfooconfig.yaml": ""}, NODE),
    "uv run python -m pytest evals": (
        {"uv.lock": "", "evals/test_a.py": "", "tests/test_retrieval.py": ""},
        PYTHON,
    ),
    "python -m pytest tests/test_bot.py": (
        {"tests/test_bot.py": "from openai import OpenAI", "tests/test_sums.py": ""},
        PYTHON,
    ),
    "python -m pytest bot/evals.py": (
        {"bot/evals.py": "def test_a(): ...", "bot/eval_utils.py": "", "shop/evals.py": "def test_b(): ..."},
        PYTHON,
    ),
    "go test ./evals/...": ({"go.mod": "", "evals/a_test.go": ""}, "actions/setup-go@v6"),
}


def initialise(workspace):
    return workspace.run("init", expect=0).stdout, yaml.safe_load(workspace.read("ciel-eval.yaml"))


def steps_for(workspace, config, files):
    """Return the steps after the checkout that `init` writes for a project with this config."""
    for name, content in {"ciel-eval.yaml": f"dataset: cases.yaml\n{config}", **files}.items():
        workspace.write(name, content)
    initialise(workspace)
    return yaml.safe_load(workspace.read(WORKFLOW))["jobs"]["eval"]["steps"][1:]


@pytest.mark.parametrize("command", PROJECTS)
def test_init_gates_the_evals_that_are_there(workspace, command):
    files, set_up = PROJECTS[command]
    for name, content in files.items():
        workspace.write(name, content)
    output, config = initialise(workspace)
    assert (config["provider"], config["target"]) == ("tests", command)
    assert command in output
    steps = yaml.safe_load(workspace.read(WORKFLOW))["jobs"]["eval"]["steps"]
    assert [step["uses"] for step in steps if "uses" in step][1:] == [set_up, "org/ciel-eval/host@v1"]
    assert not (workspace.path / "evals/cases.yaml").exists()


def test_in_a_subfolder_the_steps_run_there_and_nothing_is_overwritten(workspace):
    root = workspace.write(".git", "").parent
    workspace.path = shutil.copytree(Path(__file__).parents[1] / "examples/vitest", root / "bot")
    workspace.write("ciel-eval.yaml", "provider: tests\ntarget: npx vitest run # mine")
    initialise(workspace)
    assert workspace.read("ciel-eval.yaml").endswith("# mine")
    *_, install, action = yaml.safe_load((root / WORKFLOW).read_text())["jobs"]["eval"]["steps"]
    assert install == {"run": "npm install", "working-directory": "bot"}
    assert action["with"] == {"working-directory": "bot"}
    assert action["env"] == {"OPENAI_API_KEY": "${{ secrets.OPENAI_API_KEY }}"}


@pytest.mark.parametrize(
    ("config", "files", "set_up", "install"),
    [
        ("target: bot.ts:answer", {"package.json": {}}, NODE, "npm install"),
        ("target: node bot.js", {"package.json": {}, "package-lock.json": ""}, NODE, "npm ci"),
        ("provider: openai\ntools: mcp:node server.js", {"package.json": {}}, NODE, "npm install"),
        ("target: app.py:answer", {"pyproject.toml": "[project]"}, PYTHON, "pip install --editable ."),
        ("target: app.py:answer", {"uv.lock": "", "package.json": {}}, PYTHON, "uv sync --locked"),
        ("target: bot --code", {"requirements.txt": ""}, PYTHON, "pip install --requirement requirements.txt"),
    ],
)
def test_a_target_gets_its_packages_and_the_host_action(workspace, config, files, set_up, install):
    first, second, action = steps_for(workspace, config, files)
    assert (first["uses"], action["uses"]) == (set_up, "org/ciel-eval/host@v1")
    assert install in second["run"]


def test_the_workflow_does_not_use_the_authors_own_interpreter(workspace):
    *_, action = steps_for(workspace, "target: app.py:answer\npython: .venv/bin/python", {"requirements.txt": ""})
    assert action["with"] == {"python": "python"}


@pytest.mark.parametrize(
    ("config", "files", "keys"),
    [
        (
            "target: bot.ts:answer",
            {"package.json": {"dependencies": {"@anthropic-ai/sdk": "1"}}},
            ["ANTHROPIC_API_KEY"],
        ),
        ("target: app.py:answer", {".env.example": "OPENAI_KEY=yours\nSTRIPE_SECRET_KEY=yours"}, ["OPENAI_KEY"]),
        ("target: app.py:answer\njudge-provider: groq", {}, ["OPENAI_API_KEY", "GROQ_API_KEY"]),
        ("provider: mistral\nmodel: small", {}, ["MISTRAL_API_KEY"]),
    ],
)
def test_the_workflow_passes_on_the_keys_of_the_models_and_no_others(workspace, config, files, keys):
    assert steps_for(workspace, config, files)[-1]["env"] == {key: f"${{{{ secrets.{key} }}}}" for key in keys}


def test_unit_tests_and_installed_packages_are_no_evals(workspace):
    for name in ("tests/test_retrieval.py", "node_modules/x/promptfooconfig.yaml", "scripts/run_evals.py"):
        workspace.write(name, "")
    output, config = initialise(workspace)
    assert config["provider"] == "mock"
    assert "scripts/run_evals.py" in output
