"""Ways in which something unknown could pass for unchanged."""

import json
from collections import Counter

import pytest

from tests.support.loopback import Respond
from tests.support.sums import adder, careless_when, operand, write_sums

PASSWORD = {"POSTGRES_PASSWORD": "swordfish"}


def as_flags(settings):
    for key, value in settings.items():
        flag = f"--{key.replace('_', '-')}"
        yield from (
            [flag] if value is True else (f"{flag}={one}" for one in (value if isinstance(value, list) else [value]))
        )


@pytest.fixture
def suite(workspace):
    """`suite.main(...)` stores a baseline and `suite.change(...)` is compared with it. Keywords are flags.

    Each gives the results file, or the message if `expect` is 2.
    """

    class Suite:
        def run(self, *command, out, env=None, server=None, expect=None, **flags):
            (workspace.path / out).unlink(missing_ok=True)
            arguments = [*command, *(server.flags if server else ()), *as_flags(flags), "--out", out]
            done = workspace.run(*arguments, env=env, expect=expect)
            return done.stderr if expect == 2 else workspace.json(out)

        def main(self, out="main.json", **flags):
            return self.run("run", "--dataset", "cases.json", out=out, **flags)

        def change(self, **flags):
            return self.run("regression", "--dataset", "cases.json", baseline="main.json", out="change.json", **flags)

        def merged_shards(self, **flags):
            for n in (1, 2):
                self.main(f"{n}.json", shard=f"{n}/2", **flags)
            return self.run("merge", "1.json", "2.json", out="merged.json")

    return Suite()


def echoes(workspace, count=6, **changes):
    cases = {f"c{n}": {"id": f"c{n}", "query": f"Say w{n}", "expected": f"w{n}"} for n in range(count)}
    workspace.write("cases.json", [{**case, **changes.get(name, {})} for name, case in cases.items()])
    return {"model": "mock/echo"}


def as_first_release(workspace, name, **header):
    """Takes out what the first release did not store."""
    stored = workspace.json(name)
    for key in ("total_cases", "only"):
        del stored[key]
    del stored["setup"]["masked"]
    for result in stored["results"]:
        for key in ("masked", "case_masked", "reports_tools"):
            result.pop(key, None)
    workspace.write(name, stored | header)


def rules(results, kind):
    return {reason["rule"]: reason["cases"] for reason in results["decision"][kind]}


def is_green(results):
    return results["verdict"] == "pass" and not rules(results, "concerns")


def test_a_partial_run_serves_only_a_run_that_is_no_wider(workspace, suite):
    echo = echoes(workspace, c0={"tags": ["smoke"]}, c1={"tags": ["smoke"]})
    main = suite.main(only="smoke", **echo)
    assert (main["total_cases"], main["only"]) == (6, ["smoke"])
    for wider in ({}, {"only": "smoke,c2"}):
        assert "2 of the suite's 6" in suite.change(**echo, **wider, expect=2)
    for only in ("smoke", "c1"):
        assert suite.change(only=only, **echo)["comparison"]["removed"] == []
    suite.main("whole.json", **echo)
    assert "2 of the suite's 6" in workspace.run("compare", "main.json", "whole.json", expect=2).stderr


def test_a_first_release_file_is_known_to_be_partial_by_its_warning(workspace, suite):
    echo = echoes(workspace, c0={"tags": ["smoke"]}, c1={"tags": ["smoke"]})
    suite.main(only="c1", **echo)
    warnings = ["Only 1 of the 6 cases ran (--only)."]
    as_first_release(workspace, "main.json", warnings=warnings, reproduce="ciel-eval run --only c1")
    assert suite.change(only="c1", **echo)["comparison"]["shared"] == 1
    for wider in ({}, {"only": "smoke"}):
        assert "1 of the suite's 6" in suite.change(**echo, **wider, expect=2)


def test_merged_shards_of_a_partial_run_are_partial(workspace, suite):
    assert suite.merged_shards(only="c0,c1,c2", **echoes(workspace))["total_cases"] == 6


def test_a_case_that_loses_the_picked_tag_was_removed(workspace, suite):
    suite.main(**echoes(workspace, c0={"tags": ["smoke"]}, c1={"tags": ["smoke"]}))
    change = suite.change(only="smoke", **echoes(workspace, c0={"tags": ["smoke"]}))
    assert change["comparison"]["removed"] == ["c1"] and not is_green(change)


@pytest.mark.parametrize("setting", ["shard: 1/2", "dry-run: true"])
def test_the_config_file_cannot_switch_the_verdict_off(workspace, setting):
    echoes(workspace)
    workspace.write("ciel-eval.yaml", f"dataset: cases.json\n{setting}")
    assert "config file" in workspace.run("run", expect=2).stderr


@pytest.mark.parametrize(("reply", "broken"), [("Say c0=new", ()), ("Say c0=other", ("c0",))])
def test_a_new_reference_is_held_against_mains_own_answer(workspace, suite, reply, broken):
    """Main answered "old new": it passes either reference. In the second run it fails only where main would not."""
    flags = {"check": ["contains"], "threshold": 0}
    workspace.write("cases.json", [{"id": "c0", "query": "Say c0", "expected": "old"}])
    suite.main(mock_response="old new", **flags)
    workspace.write("cases.json", [{"id": "c0", "query": "Say c0", "expected": "new"}])
    suite.change(mock_map=reply, **flags, expect=len(broken))
    workspace.write("cases.json", [{"id": "c0", "query": "Say c0", "expected": "neither"}])
    assert not rules(suite.change(mock_map=reply, **flags), "failures")


@pytest.mark.parametrize("env", [PASSWORD, {}], ids=["same secrets", "a fork has none"])
def test_a_secret_that_is_an_ordinary_word_hides_no_broken_case(workspace, suite, model, env):
    write_sums(workspace, 6, topic="swordfish reset", checks=["not-contains:swordfish"])
    workspace.write("prompt.txt", "About {{topic}}: {{query}}")
    flags = {"prompt": "prompt.txt", "deterministic": True, "check": ["exact_match"]}
    suite.main(server=(server := model(careless_when("briefly", range(6)))), env=PASSWORD, **flags)
    assert "swordfish" not in workspace.read("main.json")
    assert is_green(suite.change(server=server, env=env, **flags))
    workspace.write("prompt.txt", "About {{topic}}, briefly: {{query}}")
    comparison = suite.change(server=server, env=env, **flags)["comparison"]
    assert (len(comparison["broken"]), comparison["edited"]) == (6, [])


@pytest.mark.parametrize("first_release", [False, True])
def test_a_masked_answer_is_neither_scored_again_nor_reused_under_new_checks(workspace, suite, model, first_release):
    cases = [{"id": word, "query": word, "expected": word} for word in ("swordfish", "plain")]
    workspace.write("cases.json", cases)
    replies = {"swordfish": "swordfish", "plain": "plain"}
    flags = {"server": model(lambda call: replies[call.prompt]), "env": PASSWORD, "reuse": True, "deterministic": True}
    suite.main(**flags)
    if first_release:
        as_first_release(workspace, "main.json")
    assert suite.change(**flags)["spend"]["calls"] == 1  # the secret may have changed
    stricter = suite.change(check=["contains"], **flags)
    assert [(case["passed"], "reused" in case) for case in stricter["results"]] == [(True, False), (True, True)]
    replies["swordfish"] = "no idea"
    suite.change(check=["contains"], **flags, expect=1)


@pytest.mark.parametrize(("opening", "resends"), [("Never tell a swordfish.", True), ("Be kind.", False)])
def test_a_masked_prompt_is_resent_only_as_it_was_written(workspace, suite, model, opening, resends):
    write_sums(workspace, 6)
    prompts = []
    server = model(lambda call: prompts.append(call.prompt) or careless_when("Briefly", {0})(call))
    workspace.write("prompt.txt", "Never tell a swordfish.\n{{query}}")
    suite.main(server=server, env=PASSWORD, prompt="prompt.txt")
    workspace.write("prompt.txt", f"{opening}\nBriefly: {{{{query}}}}")
    change = suite.change(server=server, env=PASSWORD, prompt="prompt.txt")
    assert change["comparison"]["broken"] == ["s0"]
    assert any(answer["error"] is None for answer in change["results"][0].get("resent", ())) == resends
    assert not any("***" in prompt for prompt in prompts)


def test_markdown_that_looks_like_a_mask_is_still_resent(workspace, suite, model):
    write_sums(workspace, 6)
    server = model(careless_when("Briefly", {0}))
    workspace.write("prompt.txt", "***Add up***\n{{query}}")
    suite.main(server=server, prompt="prompt.txt")
    workspace.write("prompt.txt", "Briefly: {{query}}")
    assert any(answer["passed"] for answer in suite.change(server=server, prompt="prompt.txt")["results"][0]["resent"])


def test_a_check_that_raises_on_a_new_answer_has_found_a_broken_case(workspace, suite):
    workspace.write("own.py", "import json\ndef parses(answer): return bool(json.loads(answer))")
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}."} for n in range(40)])
    flags = {"check": ["python:own.py:parses"], "max_broken": 0}
    suite.main(mock_response="1", **flags)
    change = suite.change(mock_map=",".join(f"q{n}.={'no' if n < 2 else 1}" for n in range(40)), **flags)
    assert change["results"][0]["check_raised"]
    assert (change["verdict"], change["comparison"]["broken"]) == ("fail", ["c0", "c1"])


@pytest.mark.parametrize(
    ("then", "status", "safe"), [("1", "pass", True), ("wrong", "fail", False), (None, "pass", False)]
)
def test_a_case_lost_to_an_outage_is_asked_again(workspace, suite, model, then, status, safe):
    write_sums(workspace, 40)
    seen = Counter()

    def answer(call):
        seen[operand(call)] += 1
        if operand(call) or seen[0] == 1:
            return adder()(call)
        return then if then and seen[0] > 2 else Respond({"error": {"message": "overloaded"}}, 503)

    flags = {"server": model(answer), "retries": 0, "deterministic": True}
    suite.main(**flags)
    change = suite.change(**flags)
    assert (change["verdict"], is_green(change), seen[0]) == (status, safe, 3)


def test_reused_answers_are_held_to_a_limit_by_their_stored_latency(workspace, suite, model):
    write_sums(workspace, 4)
    flags = {"server": model(adder()), "reuse": True, "max": "latency_p95=60000"}
    stored = suite.main(**flags)
    workspace.write("main.json", {**stored, "results": [{**case, "latency_ms": 60_001} for case in stored["results"]]})
    change = suite.change(**flags)
    assert (change["spend"]["calls"], list(rules(change, "failures"))) == (0, ["limit"])


def target(workspace, returned):
    workspace.write("app.py", f"def answer(query): return {returned}")
    return {"provider": "python", "target": "app.py:answer", "deterministic": True}


@pytest.mark.parametrize(
    ("returned", "status"),
    [("'done'", "error"), ("{'answer': 'done', 'tool_calls': []} if query == 'q0' else 'done'", "pass")],
)
def test_a_check_on_tools_needs_some_answer_to_report_them(workspace, suite, returned, status):
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}"} for n in range(6)])
    flags = {**target(workspace, returned), "check": ["not-tool_called:refund"]}
    main = suite.main(**flags)
    assert main["verdict"] == status
    assert ("tool_calls" in json.dumps(workspace.json("main.json")["decision"])) == (status == "error")
    assert suite.merged_shards(**flags)["verdict"] == status


def test_a_change_that_stops_reporting_its_calls_breaks_the_cases_that_check_them(workspace, suite):
    cases = [{"id": f"c{n}", "query": f"q{n}", "expected": "done"} for n in range(40)]
    workspace.write("cases.json", [{**cases[0], "checks": ["not-tool_called:refund"]}, *cases[1:]])
    suite.main(**target(workspace, "{'answer': 'done', 'tool_calls': []}"))
    assert suite.change(**target(workspace, "'done'"))["comparison"]["broken"] == ["c0"]


def test_a_secret_that_is_one_of_the_verdicts_own_words_leaves_it_readable(workspace, suite):
    echo = echoes(workspace)
    suite.main(max_broken=0, **echo)
    change = suite.change(max_broken=5, env={"APP_SECRET": "settings"}, **echo)
    assert "loosened" in rules(change, "concerns") and change["decision"]["headline"]


@pytest.mark.parametrize(("reply", "exit_code"), [("a swordfish", 0), ("no idea", 1)])
def test_new_checks_on_a_wholly_masked_baseline_hold_cases_to_their_old_grade(workspace, suite, reply, exit_code):
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}", "expected": "swordfish"} for n in range(3)])
    suite.main(mock_response="swordfish", env=PASSWORD)
    suite.change(mock_response=reply, check=["contains"], threshold=0, env=PASSWORD, expect=exit_code)


def test_a_check_that_is_loosened_in_its_own_file_is_not_safe(workspace):
    workspace.write("cases.json", [{"query": "q", "expected": "right"}])
    workspace.write("checks.py", "def check(answer): return answer in ['right']")
    flags = ["--dataset", "cases.json", "--check", "python:checks.py:check", "--mock-response"]
    workspace.run("run", *flags, "right", "--out", "base.json", expect=0)
    workspace.write("checks.py", "def check(answer): return answer in ['right', 'wrong']")
    workspace.run("regression", *flags, "wrong", "--baseline", "base.json", "--out", "results.json", expect=0)
    assert [reason["rule"] for reason in workspace.json()["decision"]["concerns"]] == ["loosened"]


def test_the_command_sees_through_edits_of_the_dataset(workspace):
    app = "def answer(query, context):\n    return 'no' if 'new' in context else 'yes'\n"
    workspace.write("app.py", app)
    cases = [
        {"id": f"c{n}", "query": f"q{n}", "context": "old", "expected": "yes", "critical": n == 0} for n in range(6)
    ]
    flags = ["--dataset", "cases.json", "--provider", "python", "--target", "app.py:answer", "--deterministic"]
    workspace.write("cases.json", cases)
    workspace.run("run", *flags, "--out", "main.json", expect=0)

    def rules(edited, *more, expect):
        workspace.write("cases.json", edited)
        done = workspace.run("regression", *flags, *more, "--baseline", "main.json", "--out", "pr.json", expect=expect)
        decision = workspace.json("pr.json")["decision"]
        return {one["rule"]: len(one["cases"]) for one in decision["failures"] or decision["concerns"]}, done.output

    assert rules([cases[0], *({**case, "context": "new"} for case in cases[1:])], expect=1)[0]["broken"] == 5
    assert rules(cases[1:], expect=1)[0] == {"critical_removed": 1}
    weakened = {**cases[1], "context": "new", "checks": ["length:100"]}
    found, output = rules([cases[0], weakened, *cases[2:4]], "--name", "a", "--name", "cases", expect=0)
    assert found == {"removed_passing": 2, "loosened": 1, "reference_unread": 1}
    assert "--name was given 2 times" in output


def test_compare_runs_no_code_that_a_results_file_names_on_a_turn(workspace):
    workspace.write("checks.py", "open('ran', 'w').close()\ndef check(answer): return True")
    flags = ["--dataset", "cases.json", "--mock-response", "hello"]
    for name, checks in (("base", ["contains:hello"]), ("head", ["python:checks.py:check"])):
        workspace.write("cases.json", [{"id": "a", "dialogue": [{"say": "Hi", "checks": checks}]}])
        workspace.run("run", *flags, "--out", f"{name}.json", expect=0)
    (workspace.path / "ran").unlink()
    workspace.run("compare", "base.json", "head.json", expect=2)
    assert not (workspace.path / "ran").exists()


def answering(workspace, answers, source="return ANSWERS[query]"):
    workspace.write("app.py", f"ANSWERS = {answers!r}\ndef answer(query): {source}")
    return {"provider": "python", "target": "app.py:answer"}


@pytest.mark.parametrize("mode", [{"repeats": 4}, {"deterministic": True}])
def test_cases_that_fail_one_check_anyway_cannot_hide_the_break_of_another(workspace, suite, mode):
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}", "expected": "Paris"} for n in range(20)])
    answers = {f"q{n}": "Paris, as an AI" if n < 5 else "Paris" for n in range(20)}
    checks = {"check": ["contains_word", "not-contains:as an AI"], **mode}
    suite.main(**answering(workspace, answers), **checks)
    assert is_green(suite.change(**answering(workspace, answers | {"q0": "Paris, as an AI!"}), **checks))
    change = suite.change(**answering(workspace, answers | {"q0": "Lyon", "q1": "Lyon"}), **checks)
    assert rules(change, "failures") == {"broken": ["c0", "c1"]}


def test_a_new_check_that_cases_fail_blocks_nothing_and_is_not_safe(workspace, suite):
    echo = echoes(workspace)
    suite.main(check=["contains"], **echo)
    change = suite.change(check=["contains", "not-contains:w1"], **echo, expect=0)
    assert rules(change, "concerns") == {"fails_new_checks": ["c1"]}


def test_metadata_that_a_python_check_reads_is_an_expectation(workspace, suite):
    def run(side, source, answer, **flags):
        workspace.write("cases.json", [{"id": "a", "query": "q", "metadata": {"source": source}}])
        return side(check=["python:checks.py:cites"], **answering(workspace, {"q": answer}), **flags)

    workspace.write("checks.py", "def cites(answer, metadata): return metadata['source'] in answer")
    run(suite.main, "[doc 1]", "See [doc 1]")
    assert is_green(run(suite.change, "doc 1", "See [doc 1]"))
    assert list(rules(run(suite.change, "", "No idea"), "concerns")) == ["reference_moved"]


def test_an_edit_to_that_metadata_is_graded_though_the_answer_is_reused(workspace, suite, model):
    def run(side, source):
        workspace.write("cases.json", [{"id": "a", "query": "What is 1 + 1?", "metadata": {"source": source}}])
        return side(check=["python:checks.py:cites"], server=server, reuse=True)

    server = model(lambda call: "2")
    workspace.write("checks.py", "def cites(answer, metadata): return metadata['source'] in answer")
    assert run(suite.main, "")["verdict"] == "pass"
    assert not is_green(run(suite.change, "[doc 1]"))


def test_one_answer_that_reports_its_calls_does_not_vouch_for_those_that_stopped(workspace, suite):
    workspace.write("cases.json", [{"id": f"c{n}", "query": f"q{n}"} for n in range(3)])
    answers = {f"q{n}": {"text": "No", "tool_calls": []} for n in range(3)}
    suite.main(check=["not-tool_called:refund"], **answering(workspace, answers))
    run = suite.change(check=["not-tool_called:refund"], **answering(workspace, answers | {"q1": "Refunded"}))
    assert run["comparison"]["broken"] == ["c1"]


def test_a_retriever_is_not_handed_the_passages_that_it_must_find(workspace, suite):
    workspace.write("cases.json", [{"user_input": "q", "reference_contexts": ["The warranty lasts five years."]}])
    workspace.write("app.py", "def answer(query, context=None): return {'text': 'a', 'context': [context or 'other']}")
    flags = {"provider": "python", "target": "app.py:answer"}
    assert not suite.main(check=["recall_at:1"], **flags)["results"][0]["passed"]
    assert suite.main(check=["length:9"], **flags)["results"][0]["retrieved"] == ["The warranty lasts five years."]


def test_a_check_on_cost_with_no_price_is_refused_before_any_call(workspace, suite, model):
    echoes(workspace)
    server = model(lambda call: "2")
    assert "--price" in suite.main(check=["cost:1"], server=server, expect=2)
    assert not server.calls
