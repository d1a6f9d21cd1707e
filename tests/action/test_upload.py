"""The upload of a run's artifact."""

import pytest

from tests.support.fake_github_suite import ARTIFACT, GOOD, results_in


@pytest.fixture
def upload(workspace):
    """Runs a job, and gives its warnings."""
    return lambda job, label="first", **options: job.run(workspace, **GOOD, version_label=label, **options).warnings


def uploaded(job):
    return results_in(job.artifacts[ARTIFACT])["version_label"]


def test_a_name_is_taken_once_in_a_run(github, upload):
    job = github.push()
    upload(job)
    [warning] = upload(job, "second")
    assert (uploaded(job), ARTIFACT in warning) == ("first", True)


@pytest.mark.parametrize("conflicts", [True, False])
def test_a_rerun_uploads_whether_or_not_the_old_name_conflicts(github, upload, conflicts):
    github.storage.names_outlive_attempts = conflicts
    job = github.push()
    upload(job)
    assert (upload(job.rerun(), "second"), uploaded(job)) == ([], "second")


def test_a_server_like_acts_is_served_in_the_older_protocol_and_its_spelling(github, upload):
    def camel_case(call):
        reply = github.answer(call)
        if "signed_upload_url" in reply.body:
            reply.body["signedUploadUrl"] = reply.body.pop("signed_upload_url")
        return reply

    github.storage.versions = (4,)
    github.intercept("CreateArtifact", camel_case)
    job = github.push()
    assert (upload(job), uploaded(job)) == ([], "first")


def test_a_brief_outage_is_retried(github, upload):
    github.outage("FinalizeArtifact", times=1)
    job = github.push()
    assert (upload(job), uploaded(job)) == ([], "first")


def test_a_spent_quota_is_named(github, upload):
    github.storage.quota_spent = True
    [warning] = upload(github.push())
    assert "quota" in warning


@pytest.mark.parametrize("token", ["plain", "a.b.c", "a.e30.c", "a.W10.c", "a.eyJzY3AiOiAxfQ.c"])
def test_a_runtime_token_without_the_runs_ids_is_named(github, upload, token):
    [warning] = upload(github.push(), env={"ACTIONS_RUNTIME_TOKEN": token})
    assert "ACTIONS_RUNTIME_TOKEN" in warning
