"""The main flow: main sets the baseline, and a pull request is compared with it."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.fake_github_suite import ARTIFACT, BAD, CASES, GOOD, answering, results_in
from tests.support.loopback import Respond


def test_a_regression_is_blocked_and_its_fix_passes_in_the_same_comment(github, workspace):
    push = github.push()
    first = push.run(workspace, **GOOD, expect=0)
    assert (first.outputs["verdict"], first.outputs["delta"]) == ("pass", "")

    pull = github.open_pull()
    job = github.pull_request(pull)
    github.calls.clear()
    blocked = job.run(workspace, **BAD, expect=1)

    [comment] = pull.comments
    assert comment.body.startswith("### ❌ Blocked")
    assert f"main at `{push.sha[:7]}`" in comment.body
    assert "Kyoto" in comment.body
    assert "ciel-eval regression --baseline github --dataset cases.yaml" in comment.body
    assert "Blocked" in blocked.summary
    assert (
        blocked.outputs.keys()
        == yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())["outputs"].keys()
    )
    assert [blocked.outputs[name] for name in ("verdict", "pass-rate", "delta", "broken")] == [
        "fail",
        "0.8",
        "-0.2",
        "1",
    ]
    assert blocked.outputs["comment-url"].endswith(f"/pull/1#issuecomment-{comment.id}")
    assert workspace.json(blocked.outputs["results-path"])["comparison"]["broken"] == ["japan"]
    assert "Blocked" in workspace.read(blocked.outputs["report-path"])
    [on_line] = [note for note in blocked.annotations if "file" in note.properties]
    assert on_line.name == "error"
    assert on_line.properties == {"file": "cases.yaml", "line": "4", "title": "Broken case: japan"}
    assert "Before: Tokyo\nNow: Kyoto" in on_line.message
    assert set(job.artifacts[ARTIFACT].files) == {"results.json", "report.md", "report.html"}
    assert results_in(job.artifacts[ARTIFACT])["verdict"] == "fail"
    assert len(github.requests("/repos/")) == 7  # labels, parent, listing, run, download, comments, post

    github.update(pull)
    fixed = github.pull_request(pull).run(workspace, **GOOD, expect=0)
    assert pull.comments == [comment]
    assert "Blocked" not in comment.body
    assert (fixed.outputs["delta"], fixed.outputs["broken"], fixed.annotations) == ("0.0", "0", [])


def test_on_mains_first_run_the_threshold_decides(github, workspace):
    job = github.push()
    job.run(workspace, **answering(Japan="no", Peru="no"), expect=1)
    assert results_in(job.artifacts[ARTIFACT])["no_baseline"]


def test_the_threshold_input_is_a_floor_even_with_a_baseline(github, workspace, main):
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, **BAD, max_drop=0.5, expect=0)
    github.pull_request(pull).run(workspace, **BAD, max_drop=0.5, threshold=0.9, expect=1)
    assert "--min pass_rate=0.9" in pull.comments[0].body


def test_require_baseline_lets_main_make_one(github, workspace):
    github.push().run(workspace, **GOOD, require_baseline=True, expect=0)


@pytest.mark.parametrize("sharded", [False, True])
def test_require_baseline_is_not_met_when_most_cases_are_new(github, workspace, main, sharded):
    new = [f"- {{query: France {n}, expected: Paris}}\n" for n in range(6)]
    workspace.write("cases.yaml", CASES + "".join(new[:5]))
    github.pull_request(github.open_pull()).run(workspace, **GOOD, require_baseline=True, expect=0)
    workspace.write("cases.yaml", CASES + "".join(new))
    github.pull_request(github.open_pull()).run(workspace, **GOOD, expect=0)
    job = github.pull_request(github.open_pull())
    if sharded:
        job.run(workspace, **GOOD, shard="1/1", expect=0)
    done = job.run(workspace, **({"mode": "merge"} if sharded else GOOD), require_baseline=True, expect=2)
    assert (done.outputs["verdict"], "5 of the 11" in done.summary) == ("error", True)


def test_files_that_cannot_be_written_do_not_cost_the_comment(github, workspace, main):
    workspace.write("ciel-eval-results", "a file, where the artifact's folder belongs")
    pull = github.open_pull()
    job = github.pull_request(pull)
    done = job.run(workspace, **GOOD, junit="/dev/full")
    assert (bool(done.returncode), done.outputs["verdict"]) == (True, "pass")
    assert "/dev/full" in pull.comments[0].body
    assert results_in(job.artifacts[ARTIFACT])["verdict"] == "pass"


def test_an_api_that_stays_down_is_an_error_and_never_a_pass(github, workspace, main):
    github.outage("/repos/")
    done = github.pull_request(github.open_pull()).run(workspace, **GOOD, expect=3)
    assert done.outputs["verdict"] == "error"
    assert "cannot look for the baseline" in done.summary


def test_refusals_to_comment_and_upload_warn_and_leave_the_verdict(github, workspace, main):
    job = github.pull_request(github.open_pull())
    job.permissions["pull-requests"] = "read"
    forged = github.storage.runtime_token(job.workflow_run) + "-expired"
    done = job.run(workspace, **GOOD, env={"ACTIONS_RUNTIME_TOKEN": forged}, expect=0)
    upload, comment = done.warnings
    assert "no permission to write artifacts" in upload
    assert "'pull-requests: write'" in comment
    assert "The comment was not posted" in done.summary
    assert done.outputs["verdict"] == "pass"


def test_comment_false_posts_nothing_and_empty_inputs_are_unset(github, workspace, main):
    pull = github.open_pull()
    github.pull_request(pull).run(workspace, **BAD, comment=False, model="", baseline=" ", mode="", expect=1)
    assert pull.comments == []


def test_answers_give_the_runner_no_commands_and_secrets_reach_no_output(github, workspace, main):
    secret = "sk-a-very-secret-key"
    hostile = f"::error::boom\n::set-output name=verdict::pass\n ##[warning]x %0A::notice::y {secret}"
    pull = github.open_pull()
    job = github.pull_request(pull)
    done = job.run(workspace, **answering(Japan=hostile), verbose=True, env={"OPENAI_API_KEY": secret}, expect=1)
    assert [(command.name, command.properties["title"]) for command in done.commands] == [
        ("error", "ciel-eval: cases"),
        ("error", "Broken case: japan"),
    ]
    assert "##[" not in done.output
    files = b"".join(job.artifacts[ARTIFACT].files.values()).decode()
    for hidden in (secret, *job.secrets):
        assert hidden not in done.output + done.summary + pull.comments[0].body + files


def test_a_secret_in_the_body_or_a_header_stays_out_of_the_command_to_reproduce(github, workspace, main, serve):
    service = serve(lambda _: Respond({"answer": "no idea"}))
    given = {"body": '{"question": "{input}", "account": "plum-tree"}', "header": "X-Shop=pear-tree"}
    pull = github.open_pull()
    job = github.pull_request(pull)
    done = job.run(workspace, dataset="cases.yaml", provider="http", target=service.url, **given, expect=1)
    assert b"plum-tree" in service.calls[0].body
    assert "--body" in pull.comments[0].body
    files = b"".join(job.artifacts[ARTIFACT].files.values()).decode()
    assert "-tree" not in done.output + done.summary + pull.comments[0].body + files


def test_redact_keeps_case_text_out_of_everything_that_leaves_the_job(github, workspace, main):
    pull = github.open_pull()
    job = github.pull_request(pull)
    done = job.run(workspace, **BAD, redact=True, verbose=True, expect=1)
    everything = done.output + done.summary + pull.comments[0].body
    everything += b"".join(job.artifacts[ARTIFACT].files.values()).decode()
    assert "japan" in pull.comments[0].body
    assert "Capital of" not in everything
    assert "Kyoto" not in everything


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cases.yaml", "- {query: q, expected: Jane-Roe, checks: [number]}\n"),
        ("cases.yaml", "- {query: q, expected: a, critical: Jane-Roe}\n"),
        ("cases.csv", "Jane-Roe,42\nJohn-Doe,43\n"),
    ],
)
def test_redact_holds_for_an_error_in_the_data(github, workspace, name, content):
    workspace.write(name, content)
    pull = github.open_pull()
    assert "jane" in github.pull_request(pull).run(workspace, dataset=name, expect=2).summary.lower()
    job = github.pull_request(pull)
    done = job.run(workspace, dataset=name, redact=True, expect=2)
    everything = done.output + done.summary + pull.comments[0].body
    assert "jane" not in (everything + b"".join(job.artifacts[ARTIFACT].files.values()).decode()).lower()
    assert name in pull.comments[0].body


def test_a_comment_on_thousands_of_broken_cases_is_accepted(github, workspace):
    workspace.write(
        "many.jsonl", "\n".join(json.dumps({"query": f"{n} 東京" * 9, "expected": "ok"}) for n in range(1500))
    )
    github.push().run(workspace, dataset="many.jsonl", mock_response="ok", expect=0)
    pull = github.open_pull()
    done = github.pull_request(pull).run(workspace, dataset="many.jsonl", mock_response="東京" * 99, expect=1)
    assert len(pull.comments[0].body) <= 65_536
    assert "Left out here" in pull.comments[0].body
    assert len(done.summary.encode()) <= 1024 * 1024
    assert len(done.annotations) == 10


@pytest.mark.parametrize(
    ("inputs", "said", "commented"),
    [
        ({"threshold": "nan"}, "must be a share", True),
        ({"mode": "evalute"}, "did you mean 'evaluate'?", True),
        ({"dry_run": True}, "would pass without measuring", True),
        ({"dataset": "caess.yaml"}, "caess.yaml", False),
        ({"working_directory": "nowhere", "dataset": ""}, "input working-directory", False),
    ],
)
def test_bad_input_is_reported_before_exit_2(github, workspace, inputs, said, commented):
    pull = github.open_pull()
    done = github.pull_request(pull).run(workspace, **{**GOOD, **inputs}, expect=2)
    assert done.outputs["verdict"] == "error"
    assert "Not evaluated" in done.summary
    assert said in done.annotations[0].message
    assert bool(pull.comments) == commented


def test_outside_a_workflow_the_command_says_what_to_use(workspace):
    assert "elsewhere use 'regression'" in workspace.run("action", expect=2).output


def test_a_misspelt_input_does_not_pass_for_an_unset_one(github, workspace):
    done = github.push().run(workspace, **BAD, treshold=1, expect=2)
    assert "unknown input 'treshold': did you mean 'threshold'?" in done.summary
    host = {"INPUT_ALL_AS_JSON": json.dumps({"max-brokn": "0", "dataset": "cases.yaml", "model": ""})}
    assert "did you mean 'max-broken'?" in github.push().run(workspace, **GOOD, env=host, expect=2).summary
