import pytest

from ciel_eval.github.api import GitHubError
from ciel_eval.github.comments import SuiteComment
from tests.support.loopback import Respond


@pytest.fixture
def pull(github):
    return github.open_pull()


@pytest.fixture
def post(github, pull):
    def write(text, suite="faq", commit=None, login="github-actions[bot]", run=1, rerun=False):
        comment = SuiteComment(github.api(github.token(login)), pull.number, suite)
        return comment.post(text, commit or pull.head, run, rerun=rerun)

    return write


def first_lines(pull):
    return [comment.body.partition("\n")[0] for comment in pull.comments]


@pytest.mark.parametrize("login", ["github-actions[bot]", "an-app[bot]", "a-person"])
def test_the_comment_is_found_on_any_page_and_edited_in_place(github, pull, post, login):
    for _ in range(230):
        github.add_comment(pull, "reviewer", "a remark")
    address = post("first", login=login)
    assert post("second", login=login) == address
    assert first_lines(pull)[230:] == ["second"]


def test_an_apps_name_may_come_without_its_suffix(github, pull, post):
    github.intercept("/graphql", lambda _: Respond({"data": {"viewer": {"login": "github-actions"}}}))
    post("first")
    post("second")
    assert first_lines(pull) == ["second"]


def test_a_pasted_marker_is_not_ours(github, pull, post):
    post("first")
    pull.comments[0].author = "someone"
    post("second")
    assert first_lines(pull) == ["first", "second"]


def test_each_suite_has_its_own_comment_even_if_an_answer_quotes_anothers_marker(pull, post):
    post("faq")
    quoted = pull.comments.pop().body
    post(f"other\n{quoted}\n", suite="faq-2")
    post("faq")
    assert first_lines(pull) == ["other", "faq"]


def test_a_slow_run_for_an_old_commit_leaves_the_newer_comment(github, pull, post):
    old = pull.head
    github.update(pull)
    post("new")
    assert post("old", commit=old) is None
    assert first_lines(pull) == ["new"]
    pull.head = old  # a force push back
    post("old again")
    assert first_lines(pull) == ["old again"]


@pytest.mark.parametrize("reply", [Respond({"message": "Not Found"}, 404), Respond({})], ids=["refused", "empty"])
def test_without_the_viewer_and_the_pull_requests_head_the_later_run_has_the_comment(github, pull, post, reply):
    for lookup in ("/graphql", "/pulls/"):
        github.intercept(lookup, lambda _: reply)
    post("second", commit="b", run=2)
    assert post("first", commit="a", run=1) is None
    post("third", commit="c", run=3)
    assert first_lines(pull) == ["third"]


def test_of_two_runs_of_one_commit_the_later_has_the_comment_until_a_rerun(pull, post):
    post("accepted", run=2)
    assert post("blocked, before the label came", run=1) is None
    assert post("run again", run=1, rerun=True)


def test_only_an_earlier_commits_verdict_is_withdrawn(github, pull, post):
    comment, old = SuiteComment(github.api(), pull.number, "faq"), pull.head
    comment.withdraw("pending", old, 1)
    post("old verdict")
    comment.withdraw("pending", old, 1)
    assert first_lines(pull) == ["old verdict"]
    github.update(pull)
    comment.withdraw("pending", pull.head, 2)
    assert first_lines(pull) == ["pending"]
    post("new verdict", run=2)
    comment.withdraw("pending", old, 1)
    assert first_lines(pull) == ["new verdict"]


def test_a_post_that_got_through_but_failed_is_not_doubled(github, pull, post):
    def lose_the_reply(call):
        github.answer(call)
        return Respond({}, 502, {"Retry-After": 0})

    github.intercept("POST /repos/", lose_the_reply, times=1)
    assert post("once")
    assert first_lines(pull) == ["once"]


def test_a_rate_limited_post_is_made_again_but_not_for_ever(github, pull, post):
    github.rate_limit("POST /repos/", times=1)
    post("posted")
    github.rate_limit("POST /repos/", times=None)
    with pytest.raises(GitHubError, match="rate limit"):
        post("never", suite="other")
    assert first_lines(pull) == ["posted"]


def test_twins_left_by_a_race_become_one(github, pull, post):
    post("first")
    github.add_comment(pull, pull.comments[0].author, pull.comments[0].body)
    post("second")
    assert first_lines(pull) == ["second"]


def test_a_comment_that_is_too_long_is_refused_in_githubs_words(post):
    with pytest.raises(GitHubError, match="422, Body is too long"):
        post("東" * 90_000)
