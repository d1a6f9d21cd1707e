"""The accept label covers the failures of the commit that it was added to, and no others."""

from tests.support.fake_github_suite import ACCEPT, ARTIFACT, BAD, answering, results_in

WORSE = answering(Japan="Kyoto", Peru="Cusco")


def remarks(job):
    return {reason["rule"]: reason["cases"] for reason in results_in(job.artifacts[ARTIFACT])["decision"]["remarks"]}


def test_a_push_that_breaks_more_blocks_until_it_is_accepted_again(github, workspace, main):
    pull = github.open_pull()
    github.pull_request(pull, "opened").run(workspace, **BAD, expect=1)
    github.label(pull, ACCEPT).run(workspace, **BAD, expect=0)
    github.update(pull)
    github.pull_request(pull).run(workspace, **BAD, expect=0)

    github.update(pull)
    job = github.pull_request(pull)
    job.run(workspace, **WORSE, expect=1)
    assert remarks(job)["accept_outdated"] == ["peru"]
    assert "again" in pull.comments[0].body
    github.merge_group(pull).run(workspace, **WORSE, expect=1)

    github.label(pull, ACCEPT)
    job.rerun().run(workspace, **WORSE, expect=0)
    github.merge_group(pull).run(workspace, **WORSE, expect=0)
    github.merge(pull).run(workspace, **WORSE, expect=0)


def test_a_forks_merged_shards_are_held_to_the_reviewed_commit_too(github, workspace, main):
    def sharded(inputs, expect):
        job = github.pull_request(pull)
        job.run(workspace, **inputs, shard="1/1", expect=0)
        job.run(workspace, mode="merge", expect=expect)
        github.update(pull)
        return job

    pull = github.open_pull(fork=True, labels=[ACCEPT])
    sharded(BAD, 0)
    assert remarks(sharded(WORSE, 1))["accept_outdated"] == ["peru"]
    sharded(BAD, 0)


def test_when_the_reviewed_results_are_gone_the_comment_says_so(github, workspace, main):
    pull = github.open_pull(labels=[ACCEPT])
    github.pull_request(pull, "opened").workflow_run.status = "completed"
    github.update(pull)
    github.pull_request(pull).run(workspace, **BAD, expect=1)
    assert "has left a verdict" in pull.comments[0].body


def test_accepting_one_check_of_a_case_does_not_cover_another(github, workspace):
    workspace.write("cases.yaml", [{"id": "a", "query": "France", "checks": ["contains:Paris", "regex:^[^!]*$"]}])

    def push(answer, expect):
        github.update(pull)
        job = github.pull_request(pull)
        job.run(workspace, dataset="cases.yaml", mock_response=answer, expect=expect)
        return job

    github.push().run(workspace, dataset="cases.yaml", mock_response="Paris", expect=0)
    pull = github.open_pull()
    push("Lyon", expect=1)
    pull.labels.append(ACCEPT)
    push("Nice", expect=0)
    assert remarks(push("Paris!", expect=1))["accept_outdated"] == ["a"]
