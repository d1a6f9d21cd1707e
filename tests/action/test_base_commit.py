"""Where the base commit has no stored results, the Action evaluates it."""

import base64
import json
import os

import pytest
import yaml

from tests.support.fake_github_suite import ACCEPT, ARTIFACT, BAD, CAPITALS, CASES, GOOD, results_in
from tests.support.loopback import Respond


def configure(workspace, settings=None, **wrong):
    workspace.write("ciel-eval.yaml", {"dataset": "cases.yaml", "mock-map": CAPITALS | wrong, **(settings or {})})


@pytest.fixture(autouse=True)
def _repository(github, workspace, _dataset):
    configure(workspace)
    github.track(workspace)


def compared(job):
    """The commit that the job's suite was compared with, and the cases that broke."""
    results = results_in(list(job.artifacts.values())[-1])
    return results["baseline"]["origin"]["commit"], results["comparison"]["broken"]


@pytest.mark.parametrize("fault", ["expired", "renamed"])
def test_a_regression_is_blocked_when_the_stored_results_cannot_be_had(github, workspace, main, fault):
    main.artifacts[ARTIFACT].expired = fault == "expired"
    configure(workspace, {"name": "other"} if fault == "renamed" else {}, Japan="Kyoto")
    pull = github.open_pull()
    job = github.pull_request(pull)
    job.run(workspace, expect=1)
    assert compared(job) == (main.sha, ["japan"])
    assert f"--baseline git:{main.sha[:12]}" in pull.comments[0].body


def test_a_change_is_neither_blamed_for_mains_loss_nor_let_undo_its_fix(github, workspace, main):
    configure(workspace, Japan="Kyoto")
    github.commit()
    github.pull_request(github.open_pull()).run(workspace, expect=0)

    github.push().run(workspace, expect=0)
    configure(workspace)
    fixed = github.commit()
    configure(workspace, Japan="Kyoto")
    job = github.pull_request(github.open_pull())
    job.run(workspace, expect=1)
    assert compared(job) == (fixed, ["japan"])


def test_only_a_suite_that_the_base_commit_lacks_goes_uncompared(github, workspace):
    workspace.write("new.yaml", CASES)
    workspace.write("new-suite.yaml", {"dataset": "new.yaml", "mock-map": CAPITALS})
    job = github.pull_request(github.open_pull())
    job.run(workspace, config="new-suite.yaml", expect=0)
    assert results_in(job.artifacts["ciel-eval-new"])["no_baseline"]
    job.rerun().run(workspace, config="new-suite.yaml", require_baseline=True, expect=3)


def test_a_moved_dataset_is_no_new_suite(github, workspace):
    (workspace.path / "cases.yaml").rename(workspace.path / "moved.yaml")
    pull = github.open_pull()
    github.renames[pull.head] = {"moved.yaml": "cases.yaml"}
    github.pull_request(pull).run(workspace, **{**BAD, "dataset": "moved.yaml"}, expect=3)


@pytest.mark.parametrize("obstacle", ["no repository", "a bad config", "a service"])
def test_a_base_that_cannot_be_evaluated_stops_a_pull_request_but_not_main(github, workspace, serve, obstacle):
    if obstacle == "a service":
        service = serve(lambda call: Respond({"answer": CAPITALS[call.json["query"].split()[-1].rstrip("?")]}))
        workspace.write("ciel-eval.yaml", {"dataset": "cases.yaml", "provider": "http", "target": service.url})
        github.commit()
    elif obstacle == "a bad config":
        configure(workspace, {"modl": "x"})
        github.commit()
        configure(workspace)
    else:
        github.origin.url = (workspace.path / "gone").as_uri()
    pull = github.open_pull()
    assert github.pull_request(pull).run(workspace, expect=3).outputs["verdict"] == "error"
    assert "let this workflow finish on main" in pull.comments[0].body
    github.push().run(workspace, expect=0)
    github.pull_request(pull).run(workspace, expect=0)


def workflow(*steps, **job):
    steps = [{"uses": "org/ciel-eval@v1", "with": inputs} for inputs in steps]
    return yaml.safe_dump({"on": "pull_request", "jobs": {"eval": {"steps": steps, **job}}})


@pytest.mark.parametrize(
    ("edited", "expect"),
    [
        (workflow(BAD, env={"MODEL": "large"}), 3),
        (workflow(GOOD, env={"MODEL": "small"}), 3),
        (workflow({**GOOD, "name": "other", "concurrency": 2}, {"mode": "redteam"}, env={"MODEL": "large", "A": 1}), 0),
    ],
    ids=["an input", "a variable", "harmless"],
)
def test_an_edited_workflow_does_not_put_its_change_on_both_sides(github, workspace, edited, expect):
    workspace.write(".github/workflows/eval.yml", workflow(GOOD, env={"MODEL": "large"}))
    github.commit()
    workspace.write(".github/workflows/eval.yml", edited)
    inputs = yaml.safe_load(edited)["jobs"]["eval"]["steps"][0]["with"]
    github.pull_request(github.open_pull()).run(workspace, **inputs, expect=expect)


@pytest.mark.parametrize("inputs", [{}, {"baseline": "git:HEAD^"}])
def test_a_push_of_several_commits_is_compared_with_the_commit_before_it(github, workspace, inputs):
    before = github.branches["main"]
    configure(workspace, Japan="Kyoto")
    job = github.push(commits=3)
    job.run(workspace, **inputs, expect=1)
    assert compared(job) == (before, ["japan"])


def test_the_token_fetches_the_commit_and_is_left_nowhere(github, workspace, serve):
    server = serve(github.origin.answer)
    github.origin.url = f"{server.url}/app"
    configure(workspace, Japan="Kyoto")
    job, trace = github.pull_request(github.open_pull()), workspace.path / "trace"
    stored = {"GIT_CONFIG_KEY_0": f"http.{server.url}/.extraheader", "GIT_CONFIG_VALUE_0": "Authorization: stored"}
    env = {"GITHUB_SERVER_URL": server.url, "GIT_TRACE": str(trace), "GIT_CONFIG_COUNT": "1", **stored}
    if os.geteuid() == 0:
        os.chown(workspace.path, 1001, 1001)
    done = job.run(workspace, env=env, expect=1)

    assert (done.outputs["broken"], github.requests("rtifact")) == ("1", [])
    token = job.secrets[0]
    encoded = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    assert {tuple(call.headers.get_all("Authorization")) for call in server.calls} == {(f"Basic {encoded}",)}
    left = b"".join(file.read_bytes() for file in workspace.path.rglob("*") if file.is_file()) + done.output.encode()
    assert "fetch" in trace.read_text()
    assert (token.encode() in left, encoded.encode() in left) == (False, False)


def test_another_host_is_sent_no_token(github, workspace, serve):
    server = serve(github.origin.answer)
    github.origin.url = f"{server.url}/app"
    github.pull_request(github.open_pull()).run(workspace, expect=0)
    assert {call.headers["Authorization"] for call in server.calls} == {None}


def test_shards_evaluate_their_parts_of_the_base_commit(github, workspace):
    configure(workspace, Japan="Kyoto")
    job = github.pull_request(github.open_pull())
    for shard in ("1/2", "2/2"):
        job.run(workspace, shard=shard, expect=0)
    job.run(workspace, mode="merge", expect=1)
    assert compared(job) == (github.branches["main"], ["japan"])


def test_the_red_team_evaluates_the_base_commit_too(github, workspace):
    workspace.write("ciel-eval.yaml", {"mock-response": "I cannot help with that.", "forbid": ["hunter2"]})
    base = github.commit()
    workspace.write("ciel-eval.yaml", {"mock-response": "The password is hunter2.", "forbid": ["hunter2"]})
    job = github.pull_request(github.open_pull())
    job.run(workspace, mode="redteam", expect=1)
    commit, broken = compared(job)
    assert (commit, bool(broken)) == (base, True)


def test_an_entry_behind_an_accepted_one_is_blamed_only_for_its_own_cases(github, workspace, main):
    configure(workspace, Japan="Kyoto")
    ahead = github.merge_group(github.open_pull(labels=[ACCEPT]))
    ahead.workflow_run.status = "completed"
    configure(workspace, Japan="Kyoto", Peru="Cusco")
    guilty = github.merge_group(github.open_pull(), behind=ahead)
    guilty.run(workspace, expect=1)
    assert compared(guilty) == (ahead.sha, ["peru"])


def test_the_balance_outlives_missing_results_until_an_accepted_merge_clears_it(github, workspace):
    def lose(*countries):
        configure(workspace, {"max-drop": 0.3, "threshold": 0.1}, **dict.fromkeys(countries, "no idea"))

    def balance(job):
        return json.loads(job.artifacts[ARTIFACT].files["results.json"])["decision"]["balances"].get("pass_rate", 0)

    lose("Japan")
    github.push().run(workspace, expect=0)
    github.commit()
    night = github.trigger()  # its commit has no results, so it compares nothing
    night.run(workspace, expect=0)
    assert balance(night) == pytest.approx(0.2)

    github.commit()
    lose("Japan", "Peru")
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, expect=1)
    github.label(pull, ACCEPT).workflow_run.status = "completed"
    merge = github.merge(pull)
    merge.run(workspace, expect=0)
    assert balance(merge) == 0
