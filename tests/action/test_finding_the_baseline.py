"""Which run a workflow run is compared with."""

import json

import pytest

from tests.support.fake_github import FORK_ID
from tests.support.fake_github_suite import ACCEPT, ARTIFACT, GOOD
from tests.support.loopback import Respond

SHARD = {"index": 1, "count": 2, "total_cases": 10, "suite_digest": "digest", "positions": [0, 1, 2, 3, 4]}


@pytest.fixture
def finish(github, good_results):
    """Ends a job with an artifact whose run has the given id."""

    def upload(job, run_id, status="pass", balances=None, **fields):
        decision = good_results["decision"] | {"balances": balances or {}}
        results = good_results | {"id": run_id, "verdict": status, "decision": decision, **fields}
        job.workflow_run.status = "completed"
        return github.add_artifact(job.workflow_run, ARTIFACT, {"results.json": json.dumps(results)})

    return upload


@pytest.fixture
def search(look):
    """The id of the run that a job is compared with, or else the error, which names the commit that has none."""

    def find(job, env=None, **inputs):
        results = look(job, env, **GOOD, **inputs).results
        find.baseline = results["baseline"]
        return results["aborted"] or results["baseline"]["run_id"]

    return find


def test_a_pull_request_takes_its_merge_commits_first_parent(github, finish, search):
    finish(github.push(), "when opened")
    pull = github.open_pull()
    finish(github.push(), "merged with")
    job = github.pull_request(pull)
    finish(github.push(), "later")
    assert search(job) == "merged with"


@pytest.mark.parametrize("head_file", ["{head}\n", "ref: refs/heads/{branch}\n"])
def test_a_checkout_of_the_head_takes_the_merge_base(github, workspace, finish, search, head_file):
    finish(github.push(), "merge base")
    pull = github.open_pull()
    finish(github.push(), "merged with")
    workspace.write(".git/HEAD", head_file.format(head=pull.head, branch=pull.branch))
    assert search(github.pull_request(pull)) == "merge base"


@pytest.mark.parametrize("scope", ["actions", "contents"])
def test_a_missing_permission_is_an_error_that_names_it(github, search, scope):
    job = github.pull_request(github.open_pull())
    del job.permissions[scope]
    assert f"'{scope}: read'" in search(job)


def test_a_push_of_several_commits_takes_the_push_before(github, finish, search):
    finish(github.push(), "before")
    assert search(github.push(commits=3)) == "before"


@pytest.mark.parametrize("event", ["schedule", "workflow_dispatch"])
def test_a_run_with_no_new_commit_takes_the_run_before(github, finish, search, event):
    finish(github.push(), "push")
    finish(github.trigger(), "last night")
    assert search(github.trigger(event)) == "last night"


def test_a_rerun_takes_what_its_first_attempt_took(github, finish, search):
    finish(github.push(), "first push")
    push = github.push()
    finish(push, "second push", "fail")
    night = github.trigger()
    finish(night, "first night")
    finish(github.trigger(), "second night")
    assert search(push.rerun()) == "first push"
    assert search(night.rerun()) == "second push"


def test_of_two_uploads_by_one_run_the_later_serves(github, finish, search):
    push = github.push()
    finish(push, "attempt 1")
    finish(push.rerun(), "attempt 2")
    assert search(github.pull_request(github.open_pull())) == "attempt 2"


def test_a_listing_of_another_shape_is_an_error_in_words(github, search):
    github.intercept("/actions/artifacts", lambda _: Respond({}))
    assert "unknown shape" in search(github.pull_request(github.open_pull()))


def test_a_payload_written_by_hand_is_enough(github, finish, search):
    finish(github.push(), "main")
    pull = github.open_pull()
    job = github.pull_request(pull)
    job.payload = {"pull_request": {"number": pull.number}, "repository": None}
    assert search(job, {"GITHUB_BASE_REF": "main"}) == "main"
    job = github.merge_group(pull)
    job.payload["merge_group"] = {"base_sha": github.branches["main"]}
    assert search(job) == "main"


def test_another_commits_results_never_stand_in(github, finish, search):
    finish(github.push(), "ancestor")
    base = github.commit()
    job = github.pull_request(github.open_pull())
    finish(github.push(), "descendant")
    assert base[:7] in search(job)


def test_a_forks_or_a_pull_requests_run_never_serves(github, workspace, finish, search):
    github.track(workspace)
    base = github.commit()
    planted = [github.pull_request(github.open_pull(fork=fork, branch="main")) for fork in (True, False)]
    planted += [github.workflow_run(planted[0]), github.merge_group(github.open_pull()), github.trigger()]
    planted[-1].workflow_run.head_repository_id = FORK_ID
    for job in planted:
        job.workflow_run.head_sha = base
        finish(job, "planted", balances={"pass_rate": 0.5})
    search(github.pull_request(github.open_pull()))
    assert (search.baseline["source"], search.baseline["balances"]) == (f"git:{base[:7]}", {})


def test_a_failed_gate_serves_but_an_error_or_a_shard_does_not(github, finish, search):
    finish(github.push(), "failed", "fail")
    finish(github.trigger(), "errored", "error")
    finish(github.trigger(), "waived", "waived", aborted="no key")
    finish(github.trigger(), "shard", shard=SHARD)
    finish(github.trigger(), "red team", mode="redteam")
    assert search(github.pull_request(github.open_pull())) == "failed"


def test_a_run_on_some_cases_serves_only_one_on_the_same_cases(github, finish, search, good_results):
    finish(github.push(), "whole")
    finish(github.trigger(), "partial", only=["france"], total_cases=5, results=good_results["results"][:1])
    job = github.pull_request(github.open_pull())
    assert [search(job, only=only) for only in ["", "france,japan", "france"]] == ["whole", "whole", "partial"]


@pytest.mark.parametrize("fault", ["expired", "expires once listed", "errored"])
def test_results_that_cannot_be_used_leave_the_commit_to_be_evaluated(github, finish, search, fault):
    push = github.push()
    artifact = finish(push, "unusable", "error" if fault == "errored" else "pass")
    artifact.expired = fault == "expired"
    github.intercept("/zip", lambda _: setattr(artifact, "expired", fault != "errored"))
    said = search(github.pull_request(github.open_pull()))
    assert push.sha[:7] in said
    assert ("could not evaluate" if fault == "errored" else "has expired") in said


@pytest.mark.parametrize(
    "content",
    [
        b"not a zip",
        {"other.txt": ""},
        {"results.json": "{"},
        {"results.json": "{}"},
        {"results.json": json.dumps({"results": [{"query": []}]})},
    ],
)
def test_so_do_corrupt_ones(github, search, content):
    push = github.push()
    github.add_artifact(push.workflow_run, ARTIFACT, content)
    assert f"of run {push.workflow_run.id} is corrupt" in search(github.pull_request(github.open_pull()))


def test_the_newest_balance_is_handed_on_until_an_accepted_merge_clears_it(github, workspace, finish, search):
    github.track(workspace)
    finish(github.push(), "older", balances={"pass_rate": 0.01})
    finish(github.push(), "newer", balances={"pass_rate": 0.02})
    finish(github.push(), "errored", "error")
    search(github.pull_request(github.open_pull()))
    assert search.baseline["balances"] == {"pass_rate": 0.02}

    github.merge(github.open_pull(labels=[ACCEPT]))  # its run is cancelled
    github.commit()
    job = github.pull_request(github.open_pull())
    search(job)
    assert search.baseline["balances"] == {}
    github.outage("/pulls")
    search(job)
    assert search.baseline["balances"] == {"pass_rate": 0.02}


def test_a_busy_repository_costs_few_requests(github, finish, search):
    finish(github.push(), "main")
    pull = github.open_pull()
    for _ in range(650):
        github.add_artifact(github.pull_request(pull).workflow_run, ARTIFACT, b"")
    assert (search(github.pull_request(pull)), len(github.requests("/actions/"))) == ("main", 4)
    base = github.commit()
    assert base[:7] in search(github.pull_request(pull))
    assert len(github.requests("/actions/")) <= 14


def test_a_pull_request_into_another_branch_takes_that_branchs_commit(github, finish, search):
    finish(github.push(), "main")
    release = github.commit("release")
    assert release[:7] in search(github.pull_request(github.open_pull("release")))
    finish(github.push("release"), "release")
    assert search(github.pull_request(github.open_pull("release"))) == "release"


def test_only_a_protected_branch_is_its_own_baseline(github, finish, search):
    finish(github.push(), "where it left main")
    finish(github.push("other"), "first push")
    finish(github.push(), "main since")
    job = github.push("other")
    assert search(job) == "where it left main"
    assert search(job, {"GITHUB_REF_PROTECTED": "true"}) == "first push"


def test_an_entry_of_the_merge_queue_takes_the_entry_ahead(github, finish, search):
    finish(github.push(), "main")
    ahead = github.merge_group(github.open_pull())
    behind = github.merge_group(github.open_pull(), behind=ahead)
    assert search(ahead) == "main"
    assert ahead.sha[:7] in search(behind)
    finish(ahead, "queued")
    assert search(behind) == "queued"


@pytest.mark.parametrize("workflow", ["eval.yml", "main.yml"])
def test_the_base_commits_run_is_waited_for(github, finish, search, workflow):
    older, going = github.push(), github.push()
    older.workflow_run.workflow = going.workflow_run.workflow = f".github/workflows/{workflow}"
    finish(older, "older")
    job = github.pull_request(github.open_pull())
    assert f"{going.sha[:7]} is still going" in search(job, baseline_wait=0.05)

    def end_at_the_second_look(call):
        if call.path.endswith(f"/runs/{going.workflow_run.id}"):
            finish(going, "awaited")

    github.intercept("/runs/", end_at_the_second_look)
    assert search(job, baseline_wait=60) == "awaited"


def test_another_workflows_run_is_not_waited_for(github, finish, search):
    finish(github.push(), "older")
    github.push().workflow_run.workflow = ".github/workflows/deploy.yml"
    assert "has no artifact" in search(github.pull_request(github.open_pull()), baseline_wait=0.05)


@pytest.mark.parametrize("lookup", ["/actions/runs/", "/actions/runs?"])
def test_one_missing_lookup_does_not_cost_the_baseline(github, finish, search, lookup):
    finish(github.push(), "main")
    github.intercept(lookup, lambda _: Respond({"message": "Not Found"}, 404))
    assert search(github.pull_request(github.open_pull())) == "main"


def test_a_shard_is_passed_over_as_a_shard(github, finish, search):
    finish(github.push(), "shard", shard=SHARD)
    assert "one shard" in search(github.pull_request(github.open_pull()))
