"""The composite action, run by act. test_host_action.py prepares these tests and starts them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.fake_github_suite import ARTIFACT, CAPITALS, CASES, results_in
from tests.support.loopback import Respond

STAND_INS = Path(__file__).with_name("stand_ins")
SET_BY_ACT = ("GITHUB_WORKSPACE", "GITHUB_EVENT_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "INPUT_GITHUB-TOKEN")
HOSTILE = """$(touch injected) `touch injected` "; touch injected; ' $HOME"""

APP = """
import sys
from gazetteer import ask

def answer(query):
    assert sys.version_info[:2] == (3, 9)
    return ask(query)
"""
GAZETTEER = """
import os, urllib.request

def ask(query):
    return urllib.request.urlopen(os.environ["SERVICE"], query.encode()).read().decode()
"""
SNAPSHOT = 'echo "$PATH $(command -v python) $(python -m pip freeze --all)" > "$RECORDS/{}"'


@pytest.fixture(scope="module")
def prepared():
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "act must not run where there is a network"
    return SimpleNamespace(**json.loads(os.environ["PREPARED"]))


@pytest.fixture(scope="module")
def job_python(call, prepared, tmp_path_factory):
    """The job's own environment: too old for us, with a package of its own, and one that would break us."""
    venv = tmp_path_factory.mktemp("job-python")
    call(prepared.old_python, "-m", "venv", venv)
    packages = venv / "lib" / "python3.9" / "site-packages"
    (packages / "gazetteer.py").write_text(GAZETTEER)
    (packages / "click.py").write_text("raise SystemExit(42)\n")
    return SimpleNamespace(programs=venv / "bin", packages=packages)


@pytest.fixture
def answers():
    return dict(CAPITALS)


@pytest.fixture
def act(call, prepared, job_python, workspace, serve, answers, tmp_path_factory):
    """`act(job, inputs...)` runs a job that uses the action once for each set of inputs."""
    service = serve(lambda asked: Respond(answers[asked.body.decode().split()[-1].rstrip("?")].encode()))
    workspace.write("cases.yaml", CASES)
    workspace.write("app.py", APP)
    git = ["git", "-C", workspace.path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    call(*git, "init")
    call(*git, "commit", "--allow-empty", "-m", "Start")

    def run(job, *uses, path=()):
        folder = tmp_path_factory.mktemp("act")
        workspace.write(".github/workflows/eval.yml", workflow(job.workflow_run.event, uses))
        given = job.env(workspace.path, folder)
        variables = {name: value for name, value in given.items() if name not in SET_BY_ACT} | {
            "SHA_REF": job.sha,  # act's name for it
            "GITHUB_SERVER_URL": "http://github.localhost",
            "ARTIFACT_CLIENT": prepared.artifact_client,
            "SPARE_PYTHON": os.path.realpath(sys.executable),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": prepared.wheels,
            "PIP_TARGET": job_python.packages,
            "PIP_REQUIRE_HASHES": "1",
            "PYTHONPATH": job_python.packages,
            "SERVICE": service.url.replace("127.0.0.1", "localhost"),
            "RECORDS": folder,
        }
        actions = {"org/ciel-eval@v1": prepared.repository}
        used = re.findall(r"uses: (actions/([\w-]+)@\w+)", Path(prepared.repository, "host/action.yml").read_text())
        actions |= {reference: STAND_INS / name for reference, name in used}
        command = [prepared.act, job.workflow_run.event, "--eventpath", folder / "event.json"]
        command += ["-P", "ubuntu-latest=-self-hosted", "--action-offline-mode", "--no-cache-server"]
        command += ["--container-daemon-socket", "-", "--artifact-server-addr", "127.0.0.1"]
        command += ["--secret", f"GITHUB_TOKEN={given['INPUT_GITHUB-TOKEN']}"]
        command += [f"--env={name}={value}" for name, value in variables.items()]
        command += [f"--local-repository={name}={place}" for name, place in actions.items()]
        env = {
            "PATH": os.pathsep.join(map(str, [job_python.programs, prepared.programs, *path])),
            "HOME": str(folder),
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{folder}/none.sock",
        }
        done = subprocess.run(command, cwd=workspace.path, env=env, capture_output=True, encoding="utf-8")
        job.workflow_run.status = "completed"
        done.log = done.stdout + done.stderr
        assert (folder / "after").exists(), done.log
        assert (folder / "after").read_text() == (folder / "before").read_text()
        done.outputs = json.loads((folder / "outputs").read_text())
        done.files = (folder / "files").read_text().split()
        return done

    return run


def workflow(event, uses):
    target = {"dataset": "cases.yaml", "provider": "python", "target": "app.py:answer"}
    gates = [
        {"id": f"gate{number}", "uses": "org/ciel-eval/host@v1", "with": target | inputs}
        for number, inputs in enumerate(uses)
    ]
    record = {
        "if": "always()",
        "run": f'{SNAPSHOT.format("after")}; echo * > "$RECORDS/files"; echo "$OUTPUTS" > "$RECORDS/outputs"',
        "env": {"OUTPUTS": "${{ toJSON(steps.gate0.outputs) }}"},
    }
    steps = [{"uses": "actions/checkout@v7"}, {"run": SNAPSHOT.format("before")}, *gates, record]
    return {"on": event, "jobs": {"eval": {"runs-on": "ubuntu-latest", "steps": steps}}}


def test_a_job_with_an_old_python_gates_its_own_package_and_service(github, act, answers):
    push = github.push()
    done = act(push, {"version-label": HOSTILE})
    assert (done.returncode, done.outputs["verdict"], done.outputs["pass-rate"]) == (0, "pass", "1.0"), done.log
    assert "setup-python was called" in done.log
    assert results_in(push.artifacts[ARTIFACT])["version_label"] == HOSTILE
    assert "injected" not in done.files

    answers["Japan"] = "Kyoto"
    pull = github.open_pull()
    job = github.pull_request(pull)
    done = act(job, {})
    assert (done.returncode, done.outputs["verdict"], done.outputs["broken"]) == (1, "fail", "1"), done.log
    assert "Kyoto" in pull.comments[0].body
    assert done.outputs["comment-url"].endswith(str(pull.comments[0].id))
    assert results_in(job.artifacts[ARTIFACT])["comparison"]["broken"] == ["japan"]


def test_the_runners_python_serves_and_a_refused_upload_only_warns(github, act, tmp_path_factory):
    programs = tmp_path_factory.mktemp("system")
    (programs / f"python3.{sys.version_info.minor}").symlink_to(os.path.realpath(sys.executable))
    job = github.push()
    done = act(job, {}, {"name": "second"}, {"name": "second"}, path=[programs])
    assert done.returncode == 0, done.log
    assert "setup-python was called" not in done.log
    assert job.artifacts.keys() == {ARTIFACT, "ciel-eval-second"}
    assert done.log.count("The results were not uploaded") == 1
