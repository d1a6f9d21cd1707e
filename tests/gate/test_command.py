"""The gate behind the installed command."""

import pytest

CASES = [{"id": f"c{n}", "query": f"q{n}", "expected": "right"} for n in range(20)]
PYTHON_TARGET = ["--dataset", "cases.json", "--provider", "python", "--target", "app.py:answer"]


def gist(results):
    return results["verdict"], results["comparison"]


def test_a_run_an_edit_and_a_regression_block_one_broken_case(workspace):
    workspace.write("cases.json", CASES)
    workspace.write("app.py", "def answer(query):\n    return 'right'\n")
    workspace.run("run", *PYTHON_TARGET, "--out", "base.json", expect=0)
    workspace.write("app.py", "def answer(query):\n    return 'wrong' if query == 'q7' else 'right'\n")
    done = workspace.run("regression", *PYTHON_TARGET, "--baseline", "base.json", "--out", "head.json", expect=1)
    assert "Blocked: 1 case broke and none was fixed; pass rate 100.0% → 95.0%" in done.output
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
    assert ("the old request, sent again, passed 7 of 7" in comparison["evidence"]["c7"]) == (listed == "broken")


def test_the_anchor_travels_through_pushes_shards_and_redaction(workspace):
    cases = [{"id": f"c{n}", "query": str(n), "expected": "right"} for n in range(100)]
    flags = [*PYTHON_TARGET, "--deterministic", "--min", "pass_rate=0", "--redact"]
    workspace.write("cases.json", cases)

    def push(step):
        """Each step breaks three cases and fixes one."""
        failing = [*range(step, 20), *range(20, 20 + 3 * step)]
        workspace.write("app.py", f"def answer(query):\n    return 'wrong' if int(query) in {failing} else 'right'\n")

    push(0)
    workspace.run("run", *flags, "--out", "0.json", expect=0)
    push(1)
    workspace.run("regression", *flags, "--baseline", "0.json", "--out", "1.json", expect=0)
    push(2)
    for shard in (1, 2):
        workspace.run("regression", *flags, "--baseline", "1.json", "--shard", f"{shard}/2", "--out", f"s{shard}.json")
    workspace.run("merge", "s1.json", "s2.json", "--out", "2.json", expect=0)
    assert workspace.json("2.json")["anchor"] == workspace.json("1.json")["anchor"]
    push(3)
    workspace.run("regression", *flags, "--baseline", "2.json", "--out", "3.json", expect=0)
    push(4)
    workspace.run("regression", *flags, "--baseline", "3.json", "--out", "4.json", expect=0)
    push(5)
    done = workspace.run("regression", *flags, "--baseline", "4.json", expect=1)
    assert "lost 10.0 points since" in done.output
    workspace.run("regression", *flags, "--baseline", "4.json", "--no-anchor", expect=0)
