"""Each suite has one comment, and it speaks of the pull request's newest run."""

import re

import pytest

from tests.support.fake_github_suite import GOOD
from tests.support.loopback import Respond


@pytest.fixture
def pull(github):
    return github.open_pull()


@pytest.fixture
def post(github, workspace, pull, look, good_results):
    """Runs a job, by default a new one, and gives the id of its run."""
    workspace.write("main.json", good_results)

    def run(job=None, login=None, **inputs):
        job = job or github.pull_request(pull)
        job.login = login or job.login
        run.done = look(job, **GOOD, **inputs, baseline="main.json", comment=True, expect=0)
        return job.workflow_run.id

    return run


def writers(pull):
    """The run that wrote each comment."""
    return [int(run) for comment in pull.comments for run in re.findall(r" run:(\d+) -->$", comment.body)]


@pytest.mark.parametrize("login", ["github-actions[bot]", "an-app[bot]", "a-person"])
def test_the_comment_is_found_on_any_page_and_edited_in_place(github, pull, post, login):
    for _ in range(230):
        github.add_comment(pull, "reviewer", "a remark")
    post(login=login)
    address = post.done.outputs["comment-url"]
    assert [post(login=login)] == writers(pull)
    assert post.done.outputs["comment-url"] == address


def test_an_apps_name_may_come_without_its_suffix(github, pull, post):
    github.intercept("/graphql", lambda _: Respond({"data": {"viewer": {"login": "github-actions"}}}))
    post()
    assert [post()] == writers(pull)


def test_a_pasted_marker_is_not_ours(pull, post):
    first = post()
    pull.comments[0].author = "someone"
    assert [first, post()] == writers(pull)


def test_each_suite_has_its_own_comment_even_if_an_answer_quotes_anothers_marker(pull, post):
    post()
    quoted = pull.comments.pop().body
    other = post(name="other")
    pull.comments[0].body = f"{quoted}\n{pull.comments[0].body}"
    assert [other, post()] == writers(pull)


def test_a_slow_run_for_an_old_commit_leaves_the_newer_comment(github, pull, post):
    slow, old = github.pull_request(pull), pull.head
    github.update(pull)
    new = post()
    post(slow)
    assert (writers(pull), post.done.outputs["comment-url"]) == ([new], "")
    pull.head = old  # a force push back
    assert [post(slow)] == writers(pull)


@pytest.mark.parametrize("reply", [Respond({"message": "Not Found"}, 404), Respond({})], ids=["refused", "empty"])
def test_without_the_viewer_and_the_pull_requests_head_the_later_run_has_the_comment(github, pull, post, reply):
    for lookup in ("/graphql", "/pulls/"):
        github.intercept(lookup, lambda _: reply)
    slow = github.pull_request(pull)
    github.update(pull)
    second = post()
    post(slow)
    assert writers(pull) == [second]
    github.update(pull)
    assert [post()] == writers(pull)


def test_of_two_runs_of_one_commit_the_later_has_the_comment_until_a_rerun(github, pull, post):
    slow = github.pull_request(pull)
    later = post()
    post(slow)
    assert writers(pull) == [later]
    assert [post(slow.rerun())] == writers(pull)


def test_a_shard_withdraws_only_an_earlier_commits_verdict(github, pull, post):
    post(shard="1/1")
    old = post()
    slow = github.pull_request(pull)
    post(slow, shard="1/1")
    assert writers(pull) == [old]
    github.update(pull)
    assert [post(shard="1/1")] == writers(pull)
    new = post()
    post(slow, shard="1/1")
    assert writers(pull) == [new]


def test_a_post_that_got_through_but_failed_is_not_doubled(github, pull, post):
    def lose_the_reply(call):
        github.answer(call)
        return Respond({}, 502, {"Retry-After": 0})

    github.intercept("POST /repos/", lose_the_reply, times=1)
    assert [post()] == writers(pull)
    assert post.done.outputs["comment-url"]


def test_a_rate_limited_post_is_made_again_but_not_for_ever(github, pull, post):
    github.rate_limit("POST /repos/", times=1)
    posted = post()
    github.rate_limit("POST /repos/", times=None)
    post(name="other")
    assert writers(pull) == [posted]
    assert "rate limit" in post.done.warnings[-1]


def test_twins_left_by_a_race_become_one(github, pull, post):
    post()
    github.add_comment(pull, pull.comments[0].author, pull.comments[0].body)
    assert [post()] == writers(pull)


def test_a_refusal_is_given_in_githubs_words(github, post):
    github.intercept("POST /repos/", lambda _: Respond({"message": "Body is too long"}, 422))
    post()
    assert "422, Body is too long" in post.done.warnings[-1]
