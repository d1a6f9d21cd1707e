"""The user's own code and servers, and a job that is cancelled."""

import signal
import socket
import subprocess
import threading
import zipfile

import pytest

from tests.support.fake_github_suite import ARTIFACT, GOOD, results_in

TARGET = {"dataset": "cases.yaml", "provider": "python", "target": "app.py:answer"}
HOST_ACTION = "org/ciel-eval/host@v1"


def test_user_code_gets_no_token_under_any_name(github, workspace, main):
    workspace.write("app.py", "import os\nopen('env.txt', 'w').write(repr(os.environ))\nanswer = lambda query: ''\n")
    job, token = github.pull_request(github.open_pull()), github.token()
    env = {"COPY": token, "OWN_KEY": "for-the-app"}
    job.run(workspace, **TARGET, deterministic=True, github_token=token, env=env, expect=1)
    seen = workspace.read("env.txt")
    assert "for-the-app" in seen
    for withheld in (token, *job.secrets, "GITHUB_OUTPUT"):
        assert withheld not in seen


def test_a_missing_package_names_the_ways_out_in_the_container_only(github, workspace):
    workspace.write("app.py", "import not_installed_here\n")
    [advice] = github.push().run(workspace, **TARGET, expect=2).warnings
    assert "'requirements' input" in advice
    assert HOST_ACTION in advice
    assert github.push().run(workspace, **TARGET, env={"CIEL_EVAL_HOST": "1"}, expect=2).warnings == []


def test_a_missing_program_names_the_way_out(github, workspace):
    done = github.push().run(workspace, dataset="cases.yaml", provider="command", target="not-here bot.js", expect=2)
    assert HOST_ACTION in done.warnings[0]


def test_a_server_on_localhost_names_the_way_out(github, workspace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        inputs = {"provider": "openai", "model": "m", "base_url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"}
        done = github.push().run(workspace, dataset="cases.yaml", **inputs, retries=0, expect=3)
    assert "localhost is the container" in done.summary


def test_a_missing_requirements_file_is_named(github, workspace):
    assert "gone.txt" in github.push().run(workspace, **GOOD, requirements="gone.txt", expect=2).summary


@pytest.mark.real
def test_requirements_are_installed_for_the_users_code_alone(github, workspace):
    with zipfile.ZipFile(workspace.path / "atlas-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("atlas.py", "CAPITAL = 'Paris'")
        wheel.writestr("atlas-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: atlas\nVersion: 1\n")
        wheel.writestr("atlas-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("atlas-1.dist-info/RECORD", "")
    workspace.write("requirements.txt", "--no-index\n./atlas-1-py3-none-any.whl\n")
    workspace.write("app.py", "import atlas\nanswer = lambda query: atlas.CAPITAL\n")
    inputs = {**TARGET, "requirements": "requirements.txt", "threshold": 0.2}
    assert github.push().run(workspace, **inputs, expect=0).outputs["pass-rate"] == "0.2"
    assert "No module named" in github.push().run(workspace, **TARGET, expect=2).output

    workspace.write("requirements.txt", "--no-index\natlas==2\n")
    assert "No matching distribution" in github.push().run(workspace, **inputs, expect=2).summary

    workspace.write(
        "atlas/pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']\n"
    )
    workspace.write("atlas/b.py", "def build_wheel(*_, **__):\n    raise SystemExit('error: libgeos is missing')\n")
    workspace.write("requirements.txt", "--no-index\n./atlas\n")
    assert "libgeos is missing" in github.push().run(workspace, **inputs, expect=2).summary


def test_a_cancelled_job_still_publishes_and_is_no_pass(github, workspace, main, model, tmp_path_factory):
    asked, release = threading.Event(), threading.Event()
    server = model(lambda _: asked.set() or (release.wait() and "late"))
    pull, folder = github.open_pull(), tmp_path_factory.mktemp("step")
    job = github.pull_request(pull)
    env = job.env(workspace.path, folder, dataset="cases.yaml", provider="openai", model="m", base_url=server.url)
    with workspace.start("action", env=env) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGTERM)
            streams = process.communicate(timeout=60)
        finally:
            release.set()
            process.kill()
    done = job.finish(subprocess.CompletedProcess([], process.returncode, *streams), folder)
    assert (done.returncode, done.outputs["verdict"]) == (3, "error")
    assert "interrupted" in done.summary
    assert "interrupted" in pull.comments[0].body
    assert results_in(job.artifacts[ARTIFACT])["verdict"] == "error"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "Collecting fine\nCollecting psycopg2 (from -r r.txt (line 2))\n  error: subprocess-exited-with-error\n"
            "  ╰─> [4 lines of output]\n      running egg_info\n      Error: pg_config executable not found.\n"
            "      For further information see the manual.\n      [end of output]\n"
            "note: This error originates from a subprocess, and is likely not a problem with pip.",
            "psycopg2: Error: pg_config executable not found.",
        ),
        (
            "ERROR: Ignored the following versions: 1\nERROR: No matching distribution found for a==2\n[notice] x",
            "No matching distribution found for a==2",
        ),
        (
            "Processing ./a\n  ╰─> [3 lines of output]\n    raise X\n  OSError: no gcc\n  [end of output]",
            "./a: OSError: no gcc",
        ),
        (
            "Collecting a@ git+x\n  ╰─> [2 lines of output]\n    fatal: bad ref\n    Use '--'\n    [end of output]",
            "a@: fatal: bad ref",
        ),
        ("python: No module named venv\n", "python: No module named venv"),
        ("", "it said nothing"),
    ],
)
def test_the_cause_is_picked_out_of_pips_log(github, workspace, look, log, cause):
    workspace.write("log", log)
    (python := workspace.write("python", "#!/bin/sh\ncat log; exit 1")).chmod(0o755)
    done = look(github.push(), **GOOD, python=python, requirements="log", expect=2)
    assert done.results["aborted"].endswith(f"requirements: {cause}")
