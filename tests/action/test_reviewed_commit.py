"""Which commit a label was added to, and which failures it was given for."""

import json
from pathlib import Path

import pytest

from tests.conftest import Workspace
from tests.support.fake_github import FORK_ID
from tests.support.fake_github_suite import ACCEPT, SKIP
from tests.support.loopback import Respond

NAME = "ciel-eval-faq"
EVERYTHING = (None, "abc")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """A folder with three cases, main's results, and those of a change that breaks them all."""
    suite = Workspace(tmp_path_factory.mktemp("faq"))
    suite.write("faq.json", [{"id": name, "query": name, "expected": "yes"} for name in "abc"])
    suite.run("run", "--dataset", "faq.json", "--mock-response", "yes", "--out", "main.json", expect=0)
    flags = ("--dataset", "faq.json", "--mock-response", "no", "--baseline", "main.json", "--out", "results.json")
    suite.run("regression", *flags, expect=1)
    return suite


@pytest.fixture
def finish(github, suite):
    """Ends a job with a verdict that blocks on these cases."""

    def upload(job, *cases, name=NAME, **fields):
        results = suite.json() | fields
        results["decision"]["failures"] = [one | {"cases": cases} for one in results["decision"]["failures"] if cases]
        job.workflow_run.status = "completed"
        return github.add_artifact(job.workflow_run, name, {"results.json": json.dumps(results)})

    return upload


@pytest.fixture
def review(look, suite):
    """Runs a job that breaks every case. Gives the commit that was accepted, and the cases that the label covers."""

    def read(job, wait=0, **env):
        files = {"dataset": suite.path / "faq.json", "baseline": suite.path / "main.json"}
        results = look(job, env, **files, name="faq", mock_response="no", baseline_wait=wait).results
        read.said, read.verdict = " ".join(results["warnings"]), results["verdict"]
        for remark in results["decision"]["remarks"]:
            if remark["rule"] in ("accepted", "accept_outdated"):
                read.remark = remark
                return remark["values"]["commit"], "".join(name for name in "abc" if name not in remark["cases"])
        return None

    return read


@pytest.fixture
def accepted(github, finish):
    """Opens a pull request that breaks these cases, and which a maintainer accepts later."""

    def open_pull(*cases, **fields):
        pull = github.open_pull(**fields)
        finish(github.pull_request(pull, "opened"), *cases)
        github.let_pass(100)
        finish(github.label(pull, ACCEPT), *cases)
        pull.reviewed = pull.head
        return pull

    return open_pull


def pushed(github, pull):
    github.update(pull)
    return github.pull_request(pull)


@pytest.mark.parametrize("fork", [False, True])
def test_a_later_push_gets_the_reviewed_commits_failures_however_many_follow(github, accepted, finish, review, fork):
    pull = accepted("a", fork=fork)
    for _ in range(2):
        job = pushed(github, pull)
        assert review(job) == (pull.reviewed, "a")
        finish(job, "a", "b")
    assert review(job.rerun()) == (pull.reviewed, "a")
    assert review(github.label(pull, "documentation")) == (pull.reviewed, "a")


def test_adding_the_label_again_accepts_the_new_head(github, accepted, finish, review):
    pull = accepted("a")
    blocked = pushed(github, pull)
    finish(blocked, "a", "b")
    again, reviewed = github.label(pull, ACCEPT), pull.head
    assert review(again) == EVERYTHING
    assert github.requests() == ["GET /repos/acme/app/pulls/1"]
    assert review(again.rerun()) == EVERYTHING
    assert review(blocked.rerun()) == EVERYTHING
    assert review(pushed(github, pull)) == (reviewed, "ab")


def test_the_label_is_for_the_head_of_its_time_and_not_for_an_earlier_one(github, finish, review):
    pull = github.open_pull()
    first, old = github.pull_request(pull), pull.head
    finish(first, "a", "b")
    finish(pushed(github, pull), "a")
    reviewed = pull.head
    finish(first.rerun(), "a", "b")
    pull.labels.append(ACCEPT)  # by a workflow's own token, which starts no run
    pull.head = old  # a force push back
    assert review(github.pull_request(pull)) == (reviewed, "a")


def test_a_push_in_the_labels_own_second_is_not_taken_for_reviewed(github, accepted, review):
    pull = accepted("a")
    job = pushed(github, pull)
    pull.labels.events.append((job.workflow_run.id, "labeled", ACCEPT.upper()))
    assert review(job) == (pull.reviewed, "a")


def test_a_pull_request_that_is_opened_with_the_label_is_accepted_at_its_first_commit(github, finish, review):
    earlier = github.open_pull(branch="fix")
    finish(github.pull_request(earlier), "old")
    pull = github.open_pull(branch="fix", labels=[ACCEPT])
    job, first = github.pull_request(pull, "opened"), pull.head
    assert review(job) == EVERYTHING
    finish(job, "a")
    assert review(pushed(github, pull)) == (first, "a")


@pytest.mark.parametrize(("before", "after"), [(100, 0), (0, 100)])
def test_a_label_on_a_commit_that_never_ran_accepts_nothing(github, review, before, after):
    pull = github.open_pull()
    github.let_pass(before)
    pull.labels.append(ACCEPT)
    github.let_pass(after)
    assert review(pushed(github, pull)) == (None, "")
    assert "no workflow had run" in review.said


def test_another_forks_branch_of_the_same_name_does_not_count(github, finish, review):
    pull = github.open_pull(fork=True, branch="main")
    finish(github.pull_request(pull), "a")
    reviewed, other = pull.head, github.open_pull(fork=True, branch="main")
    other.repository_id = FORK_ID + 1
    for head in (reviewed, other.head):
        other.head = head
        finish(github.pull_request(other), "a", "b")
    pull.labels.append(ACCEPT)
    assert review(pushed(github, pull)) == (reviewed, "a")


def test_the_runs_on_both_sides_of_the_label_count_and_a_cancelled_one_does_not(github, finish, review):
    pull = github.open_pull()
    finish(github.pull_request(pull), "a")
    finish(github.label(pull, ACCEPT), aborted="interrupted")
    finish(github.label(pull, "other"), "b")
    finish(github.label(pull, "third"), "c")
    assert review(pushed(github, pull))[1] == "ab"


def test_each_suite_has_its_own_accepted_failures(github, finish, review):
    pull = github.open_pull()
    job = github.pull_request(pull)
    finish(job)
    finish(job, "a", name="ciel-eval-other")
    finish(job, "a", name=f"{NAME}.shard-1-of-2")
    pull.labels.append(ACCEPT)
    assert review(pushed(github, pull))[1] == ""
    assert "not known" not in review.said


def test_a_file_that_the_first_release_wrote_is_read(github, review):
    content = (Path(__file__).parents[1] / "store/released/format-1/blocked.json").read_bytes()
    pull = github.open_pull()
    github.add_artifact(github.pull_request(pull).workflow_run, NAME, {"results.json": content})
    pull.labels.append(ACCEPT)
    review(pushed(github, pull))
    assert review.remark["values"]["known"]


@pytest.mark.parametrize("fault", ["expired", "deleted", "corrupt", "/events", "/actions/runs?", "/zip", "shape"])
def test_what_cannot_be_found_out_is_not_accepted(github, accepted, review, fault):
    pull = accepted("a")
    for artifact in github.artifacts:
        artifact.expired = fault == "expired"
        artifact.content = b"" if fault == "corrupt" else artifact.content
    if fault == "deleted":
        github.artifacts.clear()
    github.outage(fault)
    if fault == "shape":
        github.intercept("/events", lambda _: Respond([{"event": "labeled"}]))
    for job in (github.merge_group(pull), pushed(github, pull)):
        assert review(job)[1] == ""
        assert "is not known" in review.said


def test_the_label_is_found_among_many_events(github, accepted, review):
    pull = accepted("a")
    for _ in range(120):
        pull.labels.append("other")
        pull.labels.remove("other")
    github.label(pull, ACCEPT)
    assert review(pushed(github, pull)) == (pull.reviewed, "a")


def test_the_reviewed_commits_run_is_waited_for(github, finish, review):
    pull = github.open_pull()
    going = github.pull_request(pull)
    pull.labels.append(ACCEPT)
    job = pushed(github, pull)
    assert review(job, wait=0.05)[1] == ""
    assert "still going" in review.said

    def end_at_the_second_look(call):
        if call.path.endswith(f"/runs/{going.workflow_run.id}"):
            finish(going, "a")

    github.intercept("/runs/", end_at_the_second_look)
    assert review(job, wait=60)[1] == "a"


def test_the_queue_and_the_merge_get_the_reviewed_failures_and_no_more(github, accepted, review):
    pull = accepted("a")
    assert review(github.merge_group(pull)) == (pull.reviewed, "a")
    assert review(github.merge(pull)) == (pull.reviewed, "a")


def test_a_failure_that_shows_only_in_the_queue_is_accepted_by_adding_the_label_again(github, accepted, finish, review):
    pull = accepted("a")
    finish(github.merge_group(pull), "a", "b")
    finish(github.merge_group(github.open_pull()), "another's")
    assert review(github.merge_group(pull))[1] == "a"
    github.label(pull, ACCEPT)
    assert review(github.merge_group(pull))[1] == "ab"


@pytest.mark.parametrize(
    "env", [{"GITHUB_SERVER_URL": "https://github.example.com"}, {"GITHUB_WORKFLOW_REF": "acme/app/queue.yml@main"}]
)
def test_where_pull_requests_leave_no_results_the_label_holds_until_the_next_push(github, review, env):
    pull = github.open_pull()
    github.pull_request(pull).workflow_run.status = "completed"
    pull.labels.append(ACCEPT)
    reviewed = pull.head
    assert review(github.merge_group(pull), **env) == EVERYTHING
    pushed(github, pull)
    assert review(github.merge_group(pull), **env) == (reviewed, "")


def test_the_skip_label_covers_only_the_commit_that_it_was_added_to(github, review):
    def is_waived(job):
        review(job)
        return review.verdict == "waived"

    pull = github.open_pull()
    first = github.pull_request(pull)
    labelled = github.label(pull, SKIP)
    for job in (labelled, first, github.label(pull, "other"), github.merge_group(pull)):
        assert is_waived(job) and is_waived(job.rerun())
    later = pushed(github, pull)
    for job in (later, github.label(pull, "other"), github.merge_group(pull)):
        assert (is_waived(job), SKIP in review.said) == (False, True)
    github.label(pull, SKIP)
    assert (is_waived(later.rerun()), is_waived(first.rerun())) == (True, False)
    github.outage("/events")
    assert not is_waived(later.rerun())


def lagging_index(github, newest_known):
    """From now on, a search of the runs finds none after this one."""

    def answer(call):
        reply = github.answer(call)
        if call.query.keys() - {"page", "per_page"}:
            reply.body["workflow_runs"] = [run for run in reply.body["workflow_runs"] if run["id"] <= newest_known.id]
        return reply

    github.intercept("/actions/runs?", answer)


@pytest.mark.parametrize("runs_between", [0, 1000])
def test_a_lagging_search_does_not_move_the_label_to_an_earlier_commit(github, finish, review, runs_between):
    pull = github.open_pull()
    first = github.pull_request(pull)
    finish(first, "a", "b")
    lagging_index(github, first.workflow_run)
    for _ in range(runs_between):
        github.trigger()
    finish(pushed(github, pull), "a")
    reviewed = pull.head
    pull.labels.append(ACCEPT)
    for job in (github.merge_group(pull), pushed(github, pull)):
        assert review(job) == (reviewed, "a")


def test_a_label_older_than_the_unfiltered_listing_is_still_found(github, accepted, review):
    pull = accepted("a")
    for _ in range(1000):
        github.trigger()
    assert review(pushed(github, pull)) == (pull.reviewed, "a")


def test_the_queue_is_held_to_the_failures_that_another_workflow_stored(github, accepted, review):
    job = github.merge_group(accepted("a"))
    assert review(job, GITHUB_WORKFLOW_REF="acme/app/queue.yml@main")[1] == "a"
