"""What GitHub's API may answer while the Action looks for the baseline."""

import time

import pytest

from tests.support.fake_github_suite import GOOD
from tests.support.loopback import Respond

PARENT = "/git/commits/"  # the first request


@pytest.fixture
def error(github, main, look):
    """Runs a pull request, and gives what kept it from being compared with main, if anything did."""
    return lambda **inputs: look(github.pull_request(github.open_pull()), **GOOD, **inputs).results["aborted"]


@pytest.mark.parametrize("status", [403, 429])
def test_a_rate_limit_is_waited_out(github, error, status):
    github.rate_limit(PARENT, times=2, status=status)
    assert (error(), len(github.requests(PARENT))) == (None, 3)


def test_a_rate_limit_that_ends_in_an_hour_is_an_error_at_once(github, error):
    github.rate_limit(PARENT, headers={"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3030})
    assert "rate limit" in error()
    assert len(github.requests(PARENT)) == 1


def test_a_missing_permission_is_named_and_not_retried(github, error):
    assert "'contents: read'" in error(github_token=github.token(permissions={}))
    assert len(github.requests(PARENT)) == 1


@pytest.mark.parametrize(("token", "said"), [("", "no GitHub token"), ("ghp_revoked", "refused the token")])
def test_a_missing_or_bad_token_is_named(error, token, said):
    assert said in error(github_token=token)


def test_a_renamed_repository_is_followed_but_not_to_another_host(github, error, serve):
    github.intercept(PARENT, lambda call: Respond({}, 301, {"Location": github.url + call.path}), times=1)
    assert error() is None
    elsewhere = serve(lambda _: Respond({}))
    github.intercept(PARENT, lambda call: Respond({}, 301, {"Location": elsewhere.url + call.path}))
    assert ("HTTP 301" in error(), elsewhere.calls) == (True, [])


def test_a_page_in_place_of_json_is_an_error(github, error):
    github.intercept(PARENT, lambda _: Respond(b"<html>Sign in to the proxy</html>"))
    assert "not JSON" in error()


def test_a_download_does_not_show_the_token_to_the_storage_host(github, error):
    assert error() is None
    assert [call.headers["Authorization"] for call in github.storage.blobs.calls] == [None]


def test_a_download_that_differs_from_its_digest_is_corrupt(github, error):
    [artifact] = github.artifacts
    artifact.content += b"x"
    assert "digest" in error()
    artifact.digest = None  # older servers give none
    assert error() is None


def test_an_artifact_that_is_too_large_is_not_downloaded(github, error):
    def enlarged(call):
        reply = github.answer(call)
        for artifact in reply.body["artifacts"]:
            artifact["size_in_bytes"] = 257 * 1024 * 1024
        return reply

    github.intercept("/artifacts?", enlarged)
    assert ("256 MB" in error(), github.storage.blobs.calls) == (True, [])
