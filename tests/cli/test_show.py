import json

from tests.support.sums import write_sums


def test_a_case_is_shown_whole_with_its_request_reasons_and_diff(workspace):
    workspace.write("prompt.txt", "Be exact.\n{input}")
    flags = [*write_sums(workspace, 12, tags=["sums"]), "--prompt", "prompt.txt", "--check", "contains"]
    workspace.run("run", *flags, "--mock-response", "It is\n1", "--threshold", "0", "--out", "base.json", expect=0)
    long = "no idea " * 2000
    workspace.run(
        "regression",
        *flags,
        "--baseline",
        "base.json",
        "--out",
        "results.json",
        "--mock-response",
        f"It is\n{long}\n::error::\x1b[2J",
    )
    lines = [line.strip() for line in workspace.run("show", "s0", expect=0).stdout.splitlines()]
    assert lines[0].startswith("s0: failed, broken (cases.json:")
    assert {"user: Be exact.", "What is 0+1?", "expected: 1", "-  1", f"+  {long}".strip()} <= set(lines)
    assert any(line.startswith("failed contains: ") for line in lines)
    assert not any(line.startswith("::") or "\x1b" in line for line in lines)
    assert workspace.run("show", "*11", expect=0).stdout.startswith("s11: ")
    assert "several ids" in workspace.run("show", "s", expect=2).stderr
    assert "no case has the id 'x'" in workspace.run("show", "x", "--results", "base.json", expect=2).stderr


def test_calls_are_shown_and_redacted_results_say_why_they_have_no_text(workspace):
    calls = [{"name": "refund", "arguments": {"order": 42}}]
    workspace.write("a.json", [{"id": "refund", "query": "q", "expected": "ok", "response": "ok", "tool_calls": calls}])
    flags = ["--dataset", "a.json", "--provider", "recorded"]
    workspace.run("run", *flags, expect=0)
    assert 'call: refund({"order": 42})' in workspace.run("show", "ref", expect=0).stdout
    workspace.run("run", *flags, "--redact", expect=0)
    assert "redacted" in workspace.run("show", "ref", expect=0).stdout


def test_a_pairwise_loss_is_shown_with_the_judges_reason(workspace, model):
    def judge(call):
        is_first = call.prompt.index("FULL") < call.prompt.index("THIN")
        return json.dumps({"reason": "It drops a fact.", "winner": "A" if is_first else "B"})

    workspace.write("a.json", [{"id": "one", "query": "Sum it up."}])
    flags = ["--dataset", "a.json", "--check", "pairwise:Keeps the facts", "--judge-provider", "openai"]
    flags += ["--judge-model", "m", "--judge-base-url", model(judge).url]
    workspace.run("run", *flags, "--mock-response", "FULL", "--out", "base.json", expect=0)
    workspace.run("regression", *flags, "--mock-response", "THIN", "--baseline", "base.json", "--out", "results.json")
    shown = workspace.run("show", "one", expect=0).stdout
    assert "pairwise loss" in shown.splitlines()[0] and "It drops a fact." in shown
