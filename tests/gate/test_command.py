"""The gate behind the installed command."""

import pytest

CASES = [{"id": f"c{n}", "query": f"q{n}", "expected": "right"} for n in range(20)]
PYTHON_TARGET = ["--dataset", "cases.json", "--provider", "python", "--target", "app.py:answer"]


def gist(results):
    return results["verdict"], results["comparison"]


def test_a_run_an_edit_and_a_regression_block_one_broken_case(workspace):
    workspace.write("cases.json", CASES)
    workspace.write("app.py", "def answer(query):\n    return 'right'\n")
    workspace.run("run", *PYTHON_TARGET, "--repeats", 4, "--out", "base.json", expect=0)
    workspace.write("app.py", "def answer(query):\n    return 'wrong' if query == 'q7' else 'right'\n")
    done = workspace.run("regression", *PYTHON_TARGET, "--baseline", "base.json", "--out", "head.json", expect=1)
    assert workspace.json("head.json")["decision"]["headline"] in done.output
    assert workspace.json("head.json")["comparison"]["broken"] == ["c7"]

    workspace.run("compare", "base.json", "head.json", "--out", "again.json", expect=1)
    assert gist(workspace.json("again.json")) == gist(workspace.json("head.json"))


@pytest.mark.parametrize(("bad_answers", "code", "listed"), [(1, 0, "flaky"), (100, 1, "broken")])
def test_the_old_prompt_tells_a_break_from_noise(workspace, model, bad_answers, code, listed):
    wrong = iter(["wrong"] * bad_answers)
    server = model(lambda call: next(wrong, "right") if call.prompt == "New: q7" else "right")
    flags = ["--dataset", "cases.json", "--prompt", "prompt.txt", *server.flags]
    workspace.write("cases.json", CASES)
    workspace.write("prompt.txt", "Old: {input}")
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.write("prompt.txt", "New: {input}")
    workspace.run("regression", *flags, "--baseline", "base.json", "--out", "head.json", expect=code)
    comparison = workspace.json("head.json")["comparison"]
    assert comparison[listed] == ["c7"]
    assert comparison["tallies"]["c7"]["resent"] == ([4, 4] if listed == "broken" else [2, 2])


def test_the_balance_travels_through_pushes_shards_redaction_and_a_new_check(workspace):
    workspace.write("cases.json", [{"id": f"c{n}", "query": str(n), "expected": "right"} for n in range(100)])
    flags = [*PYTHON_TARGET, "--deterministic", "--max-drop", "5%", "--check", "exact_match"]

    def push(step):
        """Each step breaks three cases and fixes one."""
        failing = [*range(step, 10), *range(10, 10 + 3 * step)]
        workspace.write("app.py", f"def answer(query):\n    return 'wrong' if int(query) in {failing} else 'right'\n")

    push(0)
    workspace.run("run", *flags, "--redact", "--out", "0.json", expect=0)
    push(1)
    workspace.run("regression", *flags, "--baseline", "0.json", "--redact", "--out", "1.json", expect=0)
    push(2)
    for shard in (1, 2):
        workspace.run("regression", *flags, "--baseline", "1.json", "--shard", f"{shard}/2", "--out", f"s{shard}.json")
    part = workspace.json("s1.json")
    assert (part["verdict"], part["comparison"], part["decision"]["concerns"][0]["rule"]) == ("pass", None, "shard")
    workspace.run("merge", "s1.json", "s2.json", "--out", "2.json", expect=0)
    flags += ["--check", "length:100"]
    workspace.run("regression", *flags, "--baseline", "2.json", "--out", "3.json", expect=0)
    push(3)
    workspace.run("regression", *flags, "--baseline", "3.json", "--out", "4.json", expect=1)
    assert workspace.json("4.json")["decision"]["failures"][0]["values"]["balance"] == 0.04


def test_a_forbidden_refund_in_a_failing_case_blocks_and_its_line_is_named(workspace):
    app = """
def answer(query, system):
    calls = [{"name": "refund", "arguments": {}}] if query == "q0" and "Be generous" in system else []
    return {"answer": "wrong" if query == "q0" else "right", "tool_calls": calls}
"""
    workspace.write("app.py", app)
    workspace.write("cases.json", [{**case, "expected_tools": []} for case in CASES[:5]])
    flags = [*PYTHON_TARGET, "--system", "system.txt", "--deterministic"]
    workspace.write("system.txt", "Be kind.\nBe brief.\n")
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    workspace.write("system.txt", "Be very kind.\nBe brief.\nBe generous.\n")
    workspace.run("regression", *flags, "--baseline", "base.json", "--out", "head.json", expect=1)
    comparison = workspace.json("head.json")["comparison"]
    assert (comparison["broken"], [cause["line"] for cause in comparison["causes"]]) == (["c0"], [3])
