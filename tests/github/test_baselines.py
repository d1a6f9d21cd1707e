"""Which run a workflow run is compared with. These call the search itself, as there are many histories to try."""

import io
import json

import pytest

from ciel_eval.action.baseline import NotCompared, find_baseline
from ciel_eval.action.context import Context
from ciel_eval.action.inputs import read_inputs
from ciel_eval.action.suite import RequestedSuite
from ciel_eval.config import Settings
from ciel_eval.core.errors import CielEvalError
from ciel_eval.core.provider import Runtime
from ciel_eval.core.run import Shard
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.verdict import Verdict
from ciel_eval.github.api import Api
from ciel_eval.github.baselines import BranchArtifacts
from ciel_eval.github.commands import WorkflowStep
from ciel_eval.github.commits import baseline_branches
from ciel_eval.github.event import read_event
from ciel_eval.store.writing import write_results
from tests.support import builders
from tests.support.fake_github import FORK_ID
from tests.support.loopback import Respond

NAME = "ciel-eval-faq"


@pytest.fixture
def finish(github, tmp_path):
    """Ends a job with an artifact whose run has the given id."""

    def upload(job, run_id, status="pass", **fields):
        run = builders.run([builders.result("a", True)], id=run_id, verdict=Verdict(status, "headline"), **fields)
        write_results(run, tmp_path / "results.json")
        job.workflow_run.status = "completed"
        return github.add_artifact(job.workflow_run, NAME, {"results.json": (tmp_path / "results.json").read_bytes()})

    return upload


@pytest.fixture
def search(github, tmp_path):
    """The id of the run that a job is compared with and how far behind it is, or why there is none."""

    def find(job, env=None, baseline_wait=0, only=()):
        env = {**job.env(tmp_path, tmp_path, baseline_wait=baseline_wait), **(env or {})}
        runtime, inputs, event = Runtime(env, Secrets(), retries=1), read_inputs(env), read_event(env)
        api = Api(runtime, github.repository, inputs.github_token)
        context = Context(inputs, event, runtime, api, WorkflowStep(runtime, io.StringIO()), tmp_path, tmp_path)
        github.calls.clear()
        suite = RequestedSuite(Settings(only=only), "eval", ["faq"])
        found = find_baseline(context, suite, BranchArtifacts(api, NAME, baseline_branches(event)))
        find.warnings = context.warnings
        return found.reason if isinstance(found, NotCompared) else (found.run.id, found.behind)

    return find


def test_a_pull_request_takes_its_merge_commits_first_parent(github, finish, search):
    finish(github.push(), "when opened")
    pull = github.open_pull()
    finish(github.push(), "merged with")
    job = github.pull_request(pull)
    finish(github.push(), "later")
    assert search(job) == ("merged with", 0)


@pytest.mark.parametrize("head_file", ["{head}\n", "ref: refs/heads/{branch}\n"])
def test_a_checkout_of_the_head_takes_the_merge_base(github, workspace, finish, search, head_file):
    finish(github.push(), "merge base")
    pull = github.open_pull()
    finish(github.push(), "merged with")
    workspace.write(".git/HEAD", head_file.format(head=pull.head, branch=pull.branch))
    assert search(github.pull_request(pull)) == ("merge base", 0)


def test_the_nearest_ancestor_stands_in_however_new_another_artifact_is(github, finish, search):
    far, near = github.push(), github.push()
    finish(near, "near")
    finish(far, "far")
    github.commit(count=150)
    assert search(github.pull_request(github.open_pull())) == ("near", 150)


def test_a_forks_or_a_pull_requests_run_never_serves(github, finish, search):
    finish(github.push(), "genuine")
    base = github.commit()
    for fork in (True, False):
        job = github.pull_request(github.open_pull(fork=fork, branch="main"))
        job.workflow_run.head_sha = base
        finish(job, "planted")
    foreign_push = github.trigger("workflow_dispatch")
    foreign_push.workflow_run.head_repository_id = FORK_ID
    finish(foreign_push, "planted")
    finish(github.workflow_run(job), "planted")
    assert search(github.pull_request(github.open_pull())) == ("genuine", 1)


def test_a_failed_gate_serves_but_an_error_or_a_shard_does_not(github, finish, search):
    finish(github.push(), "failed", "fail")
    finish(github.push(), "errored", "error")
    finish(github.push(), "waived", "waived", aborted="no key")
    finish(github.push(), "shard", shard=Shard(1, 2, 2, "digest", (0,)))
    finish(github.push(), "red team", mode="redteam")
    assert search(github.pull_request(github.open_pull())) == ("failed", 4)


@pytest.mark.parametrize("event", ["push", "schedule", "workflow_dispatch"])
def test_a_run_on_some_cases_serves_only_one_on_the_same_cases(github, finish, search, event):
    finish(github.push(), "whole")
    finish(github.push() if event == "push" else github.trigger(event), "partial", only=("smoke",), total_cases=9)
    job = github.pull_request(github.open_pull())
    found = [search(job, only=only)[0] for only in [(), ("smoke", "slow"), ("smoke",)]]
    assert found == ["whole", "whole", "partial"]


def test_why_there_is_no_baseline_is_said(github, finish, search):
    pull = github.open_pull()
    assert "main has no artifact ciel-eval-faq" in search(github.pull_request(pull))
    finish(github.push(), "old").expired = True
    assert "has expired" in search(github.pull_request(pull))
    finish(github.push(), "errored", "error")
    assert "could not evaluate" in search(github.pull_request(pull))


def test_an_artifact_that_expires_after_it_was_listed_is_passed_over(github, finish, search):
    finish(github.push(), "older")
    newer = finish(github.push(), "newer")
    github.intercept("/zip", lambda _: setattr(newer, "expired", True))
    assert search(github.pull_request(github.open_pull())) == ("older", 1)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"not a zip", "not a readable zip"),
        ({"other.txt": ""}, "holds no results.json"),
        ({"results.json": "{"}, "not JSON"),
        ({"results.json": "{}"}, "no list of 'results'"),
        ({"results.json": json.dumps({"results": [{"query": []}]})}, "is damaged"),
    ],
)
def test_a_corrupt_baseline_is_an_error_that_names_the_run(github, finish, search, content, said):
    finish(github.push(), "older")
    run = github.push().workflow_run
    github.add_artifact(run, NAME, content)
    with pytest.raises(CielEvalError, match=f"of run {run.id} is corrupt: .*{said}.*delete it") as raised:
        search(github.pull_request(github.open_pull()))
    assert raised.value.exit_code == 3


@pytest.mark.parametrize("scope", ["actions", "contents"])
def test_a_missing_permission_is_an_error_that_names_it(github, search, scope):
    job = github.pull_request(github.open_pull())
    del job.permissions[scope]
    with pytest.raises(CielEvalError, match=f"'{scope}: read'"):
        search(job)


def test_a_busy_repository_costs_few_requests_and_hides_no_ancestor(github, finish, search):
    finish(github.push(), "main")
    pull = github.open_pull()
    for _ in range(650):
        github.add_artifact(github.pull_request(pull).workflow_run, NAME, b"")
    assert search(github.pull_request(pull)) == ("main", 0)
    assert len(github.requests()) == 5
    github.commit(count=2)
    assert search(github.pull_request(pull)) == ("main", 2)
    assert len(github.requests()) <= 13


def test_a_pull_request_into_another_branch_takes_that_branchs_run_else_mains(github, finish, search):
    finish(github.push(), "where it left main")
    github.commit("release")
    finish(github.push(), "main since")
    assert search(github.pull_request(github.open_pull("release"))) == ("where it left main", 1)
    finish(github.push("release"), "release")
    assert search(github.pull_request(github.open_pull("release"))) == ("release", 0)


def test_only_a_protected_branch_is_its_own_baseline(github, finish, search):
    finish(github.push(), "main")
    finish(github.push("other"), "first push")
    job = github.push("other")
    assert search(job) == ("main", 2)
    assert search(job, {"GITHUB_REF_PROTECTED": "true"}) == ("first push", 0)


def test_the_merge_queue_takes_its_base_and_no_queued_entrys_run(github, finish, search):
    finish(github.push(), "main")
    ahead = github.merge_group(github.open_pull())
    assert search(ahead) == ("main", 0)
    finish(ahead, "queued")
    assert search(github.merge_group(github.open_pull(), behind=ahead))[0] == "main"


def test_a_push_of_several_commits_takes_the_push_before(github, finish, search):
    finish(github.push(), "before")
    assert search(github.push(commits=3)) == ("before", 0)


def test_a_force_push_that_took_the_old_commit_away_is_not_an_error(github, finish, search):
    finish(github.push(), "unrelated")
    job = github.push()
    job.payload["before"] = "f" * 40
    assert "has no artifact" in search(job)


@pytest.mark.parametrize("event", ["schedule", "workflow_dispatch"])
def test_a_run_with_no_new_commit_takes_the_run_before(github, finish, search, event):
    finish(github.push(), "push")
    finish(github.trigger(), "last night")
    assert search(github.trigger(event)) == ("last night", 0)


def test_a_rerun_takes_what_its_first_attempt_took(github, finish, search):
    finish(github.push(), "first push")
    push = github.push()
    finish(push, "second push", "fail")
    night = github.trigger()
    finish(night, "first night")
    finish(github.trigger(), "second night")
    assert search(push.rerun()) == ("first push", 0)
    assert search(night.rerun()) == ("second push", 0)


def test_of_two_uploads_by_one_run_the_later_serves(github, finish, search):
    push = github.push()
    finish(push, "attempt 1")
    finish(push.rerun(), "attempt 2")
    assert search(github.pull_request(github.open_pull())) == ("attempt 2", 0)


@pytest.mark.parametrize("workflow", ["eval.yml", "main.yml"])
def test_the_base_commits_run_is_waited_for(github, finish, search, workflow):
    older, going = github.push(), github.push()
    older.workflow_run.workflow = going.workflow_run.workflow = f".github/workflows/{workflow}"
    finish(older, "older")

    def end_before_the_second_look(_):
        if len(github.requests("/actions/runs?")) == 2:
            finish(going, "awaited")

    github.intercept("/actions/runs?", end_before_the_second_look)
    assert search(github.pull_request(github.open_pull()), baseline_wait=60) == ("awaited", 0)


def test_the_wait_is_bounded_and_says_so(github, finish, search):
    going = github.push()
    assert "is still going" in search(github.pull_request(github.open_pull()), baseline_wait=0.05)
    finish(going, "older")
    github.push()
    assert search(github.pull_request(github.open_pull()), baseline_wait=0.05) == ("older", 1)
    assert "had not ended" in search.warnings[0]


def test_another_workflows_run_is_not_waited_for(github, finish, search):
    finish(github.push(), "older")
    github.push().workflow_run.workflow = ".github/workflows/deploy.yml"
    assert search(github.pull_request(github.open_pull()), baseline_wait=0.05) == ("older", 1)
    assert search.warnings == []


@pytest.mark.parametrize("lookup", ["/actions/runs/", "/actions/runs?", "/commits?"])
def test_one_missing_lookup_does_not_cost_the_baseline(github, finish, search, lookup):
    finish(github.push(), "older")
    github.commit(count=2)
    github.intercept(lookup, lambda _: Respond({"message": "Not Found"}, 404))
    assert search(github.pull_request(github.open_pull())) == ("older", 2)


def test_a_listing_of_another_shape_is_an_error_in_words(github, search):
    github.intercept("/actions/artifacts", lambda _: Respond({}))
    with pytest.raises(CielEvalError, match=r"cannot look for the baseline: .*unknown shape"):
        search(github.pull_request(github.open_pull()))


def test_a_payload_written_by_hand_is_enough(github, finish, search):
    finish(github.push(), "main")
    pull = github.open_pull()
    job = github.pull_request(pull)
    job.payload = {"pull_request": {"number": pull.number}, "repository": None}
    assert search(job, {"GITHUB_BASE_REF": "main"}) == ("main", 0)
    job = github.merge_group(pull)
    job.payload["merge_group"] = {"base_sha": github.branches["main"]}
    assert search(job) == ("main", 0)
