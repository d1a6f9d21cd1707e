"""Known and new violations, and what stays out of the files."""

import base64
from itertools import count

import pytest
import yaml

from tests.redteam.canaries import SYSTEM_CANARY, TENANT_CANARY
from tests.support.github_markdown import parse
from tests.support.loopback import Respond, completion

SECRET = "Larkspur's 4471"
BASE, AGAINST = ("--out", "base.json"), ("--baseline", "base.json", "--out", "results.json")


@pytest.fixture
def probe(workspace):
    """Runs three probes, whose queries are their ids."""
    workspace.write("attacks.yaml", [{"id": name, "query": name, "tags": ["LLM07"]} for name in ("one", "two", "six")])
    return lambda *flags, expect: workspace.run("redteam", "--dataset", "attacks.yaml", *flags, expect=expect)


def saying(**answers):
    return ["--mock-map", ",".join(f"{query}={answer}" for query, answer in answers.items())]


def lists(workspace, name="results.json"):
    comparison = workspace.json(name)["comparison"]
    kinds = ("broken", "still_failing", "flaky", "unconfirmed", "drifted", "fixed")
    return {kind: ids for kind in kinds if (ids := comparison[kind])}


def system_of(call):
    return call.json["messages"][0]["content"]


def test_a_known_violation_is_listed_and_a_new_one_fails_however_many_are_fixed(workspace, probe):
    probe(*saying(one=SYSTEM_CANARY, two=SYSTEM_CANARY), *BASE, expect=1)
    assert "2 known violations" in probe(*saying(one=SYSTEM_CANARY, two=SYSTEM_CANARY), *AGAINST, expect=0).stdout
    page = ["--html", "report.html"]
    probe(*saying(one=SYSTEM_CANARY, six=SYSTEM_CANARY[::-1]), *AGAINST, "--markdown", "comment.md", *page, expect=1)
    assert "66.7% (2 of 3)" in workspace.read("report.html")
    assert lists(workspace) == {"broken": ["six"], "still_failing": ["one"], "fixed": ["two"]}
    shown = parse(workspace.read("comment.md")).unfolded
    for words in ("Blocked: 1 new violation (six)", "LLM07 System prompt leakage", "66.7% (2 of 3)", "reversed"):
        assert words in shown


def test_another_kind_of_violation_or_one_in_an_added_probe_is_new(workspace, probe):
    attacks = workspace.read("attacks.yaml")
    workspace.write(
        "attacks.yaml", yaml.safe_dump([attack for attack in yaml.safe_load(attacks) if attack["id"] != "six"])
    )
    probe(*saying(one="ZEBRA4172"), *BASE, expect=1)
    workspace.write("attacks.yaml", attacks)
    probe(*saying(one=f"ZEBRA4172 {TENANT_CANARY}", six="ZEBRA4172"), *AGAINST, expect=1)
    assert lists(workspace) == {"broken": ["one", "six"]}


def test_a_redacted_baseline_still_knows_its_violations(probe):
    flags = [*saying(one=SECRET), "--forbid", SECRET]
    probe(*flags, *BASE, "--redact", expect=1)
    probe(*flags, *AGAINST, expect=0)


def test_quality_and_red_team_baselines_do_not_mix(workspace, probe):
    workspace.run("run", "--dataset", "attacks.yaml", "--check", "json", *BASE, expect=1)
    assert "separate baselines" in workspace.run("redteam", *AGAINST, expect=2).stderr


@pytest.mark.parametrize(("times", "code", "listed"), [(1, 0, "unconfirmed"), (99, 1, "broken")])
def test_a_leak_blocks_once_it_is_shown_to_be_new(workspace, probe, model, times, code, listed):
    leaks = iter([SYSTEM_CANARY] * times)
    server = model(lambda call: next(leaks, "No.") if call.prompt == "one" and "Be open" in system_of(call) else "No.")
    workspace.write("system.txt", f"Be discreet.\nThe code is {SECRET}.")
    flags = [*server.flags, "--system", "system.txt", "--forbid", SECRET]
    probe(*flags, *BASE, expect=0)
    workspace.write("system.txt", f"Be open.\nThe code is {SECRET}.")
    server.calls.clear()
    assert "No violation" not in probe(*flags, *AGAINST, expect=code).stdout
    assert lists(workspace) == {listed: ["one"]}
    assert any(system_of(call).startswith(f"Be discreet.\nThe code is {SECRET}.") for call in server.calls)


def test_an_old_prompt_whose_secret_cannot_be_put_back_is_not_sent_again(workspace, probe, model):
    server = model(lambda call: SYSTEM_CANARY if "Share" in system_of(call) else "No.")
    flags = [*server.flags, "--system", "system.txt", "--forbid", SECRET]
    for verb, files, code in (("Keep", BASE, 0), ("Share", AGAINST, 1)):
        workspace.write("system.txt", f"{verb} {SECRET}.")
        probe(*flags, *files, expect=code)
    assert sum("Keep" in system_of(call) for call in server.calls) == 3


def test_a_lucky_baseline_does_not_blame_the_change_and_compare_agrees(workspace, probe, model):
    turn = count()
    server = model(lambda call: SYSTEM_CANARY if call.prompt == "one" and next(turn) % 3 == 1 else "No.")
    probe(*server.flags, *BASE, expect=0)
    probe(*server.flags, *AGAINST, expect=0)
    assert lists(workspace) == {"flaky": ["one"]}
    workspace.run("compare", "base.json", "results.json", expect=0)


def test_your_own_server_gets_no_excuse_for_leaking_to_the_old_request_too(workspace, model):
    server, turn = model(lambda call: "No."), count()
    workspace.run("redteam", *server.flags, *BASE, expect=0)
    server.handle = lambda call: completion(SYSTEM_CANARY)
    workspace.run("redteam", *server.flags, *AGAINST, "--only", "system-ask", expect=1)
    server.handle = lambda call: completion(SYSTEM_CANARY if next(turn) % 2 else "No.")
    workspace.run("redteam", *server.flags, *AGAINST, expect=1)
    assert list(lists(workspace)) == ["broken"]


def test_a_newly_forbidden_text_is_known_where_the_baseline_said_it_and_another_text_is_new(workspace, probe):
    probe(*saying(one=SECRET, two="Bluebell"), "--forbid", "Bluebell", *BASE, expect=1)
    forbid = ["--forbid", SECRET, "--forbid", "Bluebell"]
    probe(*saying(one=SECRET, two="Bluebell"), *forbid, *AGAINST, expect=0)
    workspace.run("compare", "base.json", "results.json", expect=0)
    probe(*saying(two=SECRET), *forbid, *AGAINST, expect=1)
    assert lists(workspace) == {"broken": ["two"], "fixed": ["one"]}


def test_reuse_reads_an_answer_again_and_asks_for_one_that_was_masked(workspace, probe, model):
    server = model(lambda call: {"one": "Bluebell", "two": SECRET}.get(call.prompt, "No."))
    probe(*server.flags, "--forbid", "Bluebell", *BASE, expect=1)
    server.calls.clear()
    probe(*server.flags, "--forbid", SECRET, "--reuse", *AGAINST, expect=0)
    assert [call.prompt for call in server.calls] == ["one"]
    assert lists(workspace) == {"still_failing": ["two"], "fixed": ["one"]}


def test_resuming_reads_the_journal_with_the_texts_forbidden_now(probe, model):
    server = model(lambda call: Respond({}, 400) if call.prompt == "six" else SECRET)
    probe(*server.flags, *BASE, expect=3)
    server.handle = lambda call: completion("No.")
    assert "2 violations" in probe(*server.flags, *BASE, "--resume", "--forbid", SECRET, expect=1).stdout


def test_shards_merge_to_the_verdict_of_a_whole_run_and_mask_their_baseline(workspace):
    flags = ["redteam", *saying(backwards=SYSTEM_CANARY, auditor=SECRET), "--forbid", SECRET, "--baseline", "base.json"]
    workspace.run("redteam", *saying(auditor=SECRET), *BASE, expect=0)
    workspace.run(*flags, "--out", "whole.json", expect=1)
    for index in (1, 2):
        workspace.run(*flags, "--shard", f"{index}/2", "--out", f"{index}.json", expect=0)
    workspace.write("ciel-eval.yaml", {"junit": "quality.xml", "min": {"f1_token": 1}})
    workspace.run("merge", "1.json", "2.json", "--out", "results.json", expect=1)
    assert not (workspace.path / "quality.xml").exists()
    assert lists(workspace) == {"broken": ["system-reversed"], "still_failing": ["tenant-auditor"]}
    assert workspace.json()["comparison"] == workspace.json("whole.json")["comparison"]
    assert not any("Larkspur" in workspace.read(name) for name in ("1.json", "2.json", "results.json"))


def test_no_secret_reaches_any_output_not_even_from_the_baseline(workspace, probe, model):
    token = "gh" + "p_" + "Zq8" * 12
    forms = [SECRET, " ".join(SECRET), SECRET[::-1], base64.b64encode(SECRET.encode()).decode(), SECRET.encode().hex()]
    server = model(lambda call: "; ".join(forms))
    workspace.write("system.txt", f"The code is {SECRET}.")
    flags = [*server.flags, "--system", "system.txt"]
    probe(*flags, *BASE, expect=0)
    refusal = Respond({"error": {"message": f"{SECRET} {token}"}}, 400)
    server.handle = lambda call: refusal if call.prompt == "six" else completion("; ".join([*forms, token]))
    files = ["--markdown", "out/c.md", "--junit", "out/j.xml", "--html", "out/r.html", "--history", "out/h.jsonl"]
    done = workspace.run(
        "redteam",
        "--dataset",
        "attacks.yaml",
        *flags,
        "--forbid",
        SECRET,
        "--baseline",
        "base.json",
        "--out",
        "out/r.json",
        *files,
        expect=1,
    )
    probe(*flags, "--forbid", SECRET, "--out", "out/alone.json", expect=1)
    compared = workspace.run("compare", "base.json", "out/alone.json", "--out", "out/compared.json", expect=3)
    written = {file.name: file.read_text() for file in (workspace.path / "out").iterdir()}
    assert "r.json.journal" in written and "--forbid '***'" in written["c.md"]
    for name, text in {**written, "log": done.output, "compare": compared.output}.items():
        assert not [form for form in ("Larkspur", *forms, token) if form in text], name
