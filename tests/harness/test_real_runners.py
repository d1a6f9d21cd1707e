"""The real vitest, jest, go test and promptfoo. They need micromamba and npm.

CIEL_EVAL_RUNNERS may name a folder to keep them in between runs.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.loopback import Respond, completion
from tests.support.suites import check_the_whole_story, configure, rules, shop_model, use_model, write_suite

pytestmark = pytest.mark.real
EXAMPLE = Path(__file__).parents[2] / "examples" / "vitest"
PROGRAMS = {"node22": "nodejs=22", "go": "go-nocgo"}
NODE_PACKAGES = {"js": ["vitest@5", "jest@30", "openai"], "js3": ["vitest@3", "jest@29", "openai"], "pf": ["promptfoo"]}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = Path(os.environ.get("CIEL_EVAL_RUNNERS") or tmp_path_factory.mktemp("runners"))
    for name, package in PROGRAMS.items():
        if not (folder / name).exists():
            subprocess.run(
                ["micromamba", "create", "-y", "-p", folder / name, "-c", "conda-forge", package], check=True
            )
    env = os.environ | {"PATH": f"{folder / 'node22/bin'}{os.pathsep}{os.environ['PATH']}"}
    for name, packages in NODE_PACKAGES.items():
        if not (folder / name / "node_modules").exists():
            subprocess.run(
                ["npm", "install", "--ignore-scripts", "--prefix", folder / name, *packages], env=env, check=True
            )
    if not (folder / "plugins").exists():
        subprocess.run([sys.executable, "-m", "venv", folder / "plugins"], check=True)
        subprocess.run([folder / "plugins/bin/pip", "install", "-q", "pytest-rerunfailures", "flaky"], check=True)
    return folder


@pytest.fixture
def use(workspace, installed, serve):
    # promptfoo reports that its telemetry is off, so whatever would leave this machine goes to a proxy that refuses.
    proxy = serve(lambda call: Respond(status=403)).url
    workspace.env |= {
        "PATH": os.pathsep.join([*(str(installed / name / "bin") for name in PROGRAMS), workspace.env["PATH"]]),
        "HTTPS_PROXY": proxy,
        "NO_PROXY": "127.0.0.1",
        "PROMPTFOO_DISABLE_TELEMETRY": "1",
        "PROMPTFOO_DISABLE_UPDATE": "1",
        "npm_config_update_notifier": "false",
        "npm_config_offline": "true",
        "GOCACHE": str(installed / "go-cache"),
        "GOTOOLCHAIN": "local",
        "CGO_ENABLED": "0",
    }
    return lambda name: name and (workspace.path / "node_modules").symlink_to(installed / name / "node_modules")


@pytest.mark.parametrize(
    ("runner", "packages", "message"),
    [
        ("vitest", "js", "I cannot say"),
        ("jest", "js", "I cannot say"),
        ("go", None, "I cannot say"),
        ("promptfoo", "pf", "Custom function returned false"),
        ("promptfoo-undescribed", "pf", "Custom function returned false"),
    ],
)
def test_each_is_replayed_and_blocked_with_the_line(workspace, serve, use, runner, packages, message):
    use(packages)
    assert message in check_the_whole_story(workspace, use_model(workspace, serve(shop_model)), runner, repeats=1)


@pytest.mark.parametrize(
    ("runner", "file", "demand", "weaker", "new_row"),
    [
        (
            "go",
            "app_test.go",
            "!strings.Contains(said, row[2])",
            'strings.Contains(said, "?")',
            '{"new", "hours", "unknown"}',
        ),
        ("vitest", "shop.test.js", '"5 years"', '"5"', '["new", "hours", "unknown"]'),
    ],
)
def test_a_weaker_test_is_not_green_and_a_new_row_is(workspace, serve, use, runner, file, demand, weaker, new_row):
    def concerns(old, new):
        workspace.write(file, source.replace(old, new))
        workspace.run("regression", "--baseline", "main.json", "--out", "results.json", expect=0, timeout=900)
        return list(rules(workspace.json(), "concerns"))

    use("js" if runner == "vitest" else None)
    use_model(workspace, serve(shop_model))
    write_suite(workspace, runner)
    source = workspace.read(file)
    workspace.run("run", "--out", "main.json", expect=0, timeout=900)
    assert workspace.json("main.json")["results"][0]["location"]["file"] == file
    end = f'"5 years"{new_row[-1]}'
    assert concerns(end, f"{end}, {new_row}") == []
    assert concerns(demand, weaker) == ["loosened"]


RETRIED = {
    "npx vitest run --globals --retry 3": "let n = 0; test('a', () => expect(n++).toBe(1)); test('b', () => {});",
    "npx jest": "let n = 0; jest.retryTimes(3); test('a', () => expect(n++).toBe(1)); test('b', () => {});",
}


@pytest.mark.parametrize("packages", ["js", "js3"])
@pytest.mark.parametrize("command", RETRIED)
def test_a_retry_hides_no_failure_in_javascript(workspace, use, command, packages):
    use(packages)
    configure(workspace, command)
    workspace.write("package.json", {})
    workspace.write("a.test.js", RETRIED[command])
    workspace.run("run", "--repeats", 2, expect=1)
    assert [result["passed"] for result in workspace.json()["results"]] == [False, True]


@pytest.mark.parametrize("flags", ["-p pytest_rerunfailures --reruns 3", "-p flaky.flaky_pytest_plugin --force-flaky"])
def test_a_retry_hides_no_failure_in_pytest(workspace, installed, flags):
    configure(workspace, f"{installed}/plugins/bin/pytest {flags}")
    workspace.write("test_a.py", "tries = []\ndef test_a():\n    tries.append(1)\n    assert len(tries) > 1")
    workspace.run("run", expect=1)


GOOD_JS, GOOD_GO = "test('good', () => {});", 'package a\nimport "testing"\nfunc TestGood(t *testing.T) {}\n'
UNFINISHED = {
    "import": ("b.test.js", "require('absent'); test('a', () => {});"),
    "exit": ("b.test.js", "test('a', () => process.kill(process.pid, 'SIGKILL'));"),
    "build": ("b/b_test.go", "package b\nfunc broken("),
    "panic": ("b/b_test.go", GOOD_GO + 'func TestA(t *testing.T) { panic("no") }\nfunc TestB(t *testing.T) {}'),
}


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        *((command, fault) for command in ("npx vitest run --globals", "npx jest") for fault in ("import", "exit")),
        *(("go test ./...", fault) for fault in ("build", "panic")),
    ],
)
def test_a_failed_collection_or_a_crash_is_an_error(workspace, use, command, fault):
    use("js" if command.startswith("npx") else None)
    configure(workspace, command)
    for name, content in [
        ("package.json", {}),
        ("go.mod", "module a\n"),
        ("a.test.js", GOOD_JS),
        ("a_test.go", GOOD_GO),
    ]:
        workspace.write(name, content)
    workspace.write(*UNFINISHED[fault])
    workspace.run("run", "--threshold", 0, expect=3, timeout=600)
    assert list(rules(workspace.json(), "errors")) == ["aborted"]


def test_the_typescript_example_goes_from_init_to_a_blocked_pull_request(workspace, serve, use, github):
    def model(call):
        instructions = call.json["messages"][0]["content"]
        return completion(instructions.replace("30 days", "some time") if "deadlines" in instructions else instructions)

    shutil.copytree(EXAMPLE, workspace.path, dirs_exist_ok=True)
    use("js")
    use_model(workspace, serve(model))
    assert "npm run evals" in workspace.run("init", expect=0).stdout
    github.push().run(workspace, expect=0, timeout=900)

    source = workspace.read("src/support.ts").replace("Answer in one sentence.", "Answer in one short sentence.")
    workspace.write("src/support.ts", source.replace("30 days.\n", "30 days.\nDo not commit ${shop} to deadlines.\n"))
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, expect=1, timeout=900)
    assert "src/support.ts:8" in pull.comments[0].body
    assert "evals/support.test.ts > support > returns" in pull.comments[0].body
