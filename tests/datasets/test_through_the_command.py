from tests.support.sums import adder, write_sums


def verdicts(workspace):
    return [result["passed"] for result in workspace.json()["results"]]


def test_promptfoo_assertions_pass_and_fail_the_answers_they_should(workspace):
    right_and_wrong = [
        ({"type": "equals", "value": "Paris"}, "Paris", "paris"),
        ({"type": "equals", "value": {"a": 1}}, '{"a":1}', '{"a": 1, "b": 2}'),
        ({"type": "equals", "value": "a b"}, "a b", "a  b"),
        ({"type": "equals", "value": [1, 2]}, "[1,2]", "[2,1]"),
        ({"type": "contains", "value": "4"}, "14", "four"),
        ({"type": "contains", "value": "can't"}, "I can't", "I can\u2019t"),
        ({"type": "icontains", "value": "No"}, "I know", "Yes"),
        ({"type": "not-contains", "value": "4"}, "five", "14"),
        ({"type": "contains-all", "value": '"2,500",boxes'}, "2,500 boxes", '"2 and 500" boxes'),
        ({"type": "contains-any", "value": 'x, "say ""a, b"""'}, 'say "a, b"', "say a, b"),
        ({"type": "regex", "value": r"^\w+$"}, "cafe", "café"),
        ({"type": "regex", "value": r"^[\d$]+$"}, "$12", "$12\n"),
        ({"type": "regex", "value": r"caf\b"}, "café", "cafe"),
        ({"type": "not-icontains", "value": "sorry"}, "Yes", "SORRY"),
        ({"type": "contains-all", "value": ["Ana", "Bo"]}, "Ana and Bo", "Ana"),
        ({"type": "starts-with", "value": "1. "}, "1. One", "Step 1. One"),
        ({"type": "is-json", "value": {"required": ["a"]}}, '{"a": 1}', "{}"),
        ({"type": "word-count", "value": 2}, "two words", "one"),
    ]
    tests = [
        {"vars": {"question": "q"}, "assert": [assertion], "providerOutput": answer}
        for assertion, *answers in right_and_wrong
        for answer in answers
    ]
    workspace.write("tests.json", tests)
    workspace.run("run", "--dataset", "tests.json", "--provider", "recorded", expect=1)
    assert verdicts(workspace) == [True, False] * len(right_and_wrong)


def test_a_golden_set_answer_in_the_right_format_must_still_be_right(workspace):
    rows = ["input;expected_output;formato_esperado", "bien;POSITIVO;POSITIVO", "mal;NEGATIVO;NEGATIVO"]
    workspace.write("golden.csv", "\r\n".join(rows))
    workspace.run("run", "--dataset", "golden.csv", "--mock-response", "positivo", expect=1)
    assert verdicts(workspace) == [True, False]


def test_recorded_tool_calls_are_graded(workspace):
    calls = [[], [{"name": "refund", "input_parameters": {"order": 42}}]]
    workspace.write("a.json", [{"input": "q", "actual_output": "Done", "tools_called": made} for made in calls])
    workspace.run("run", "--dataset", "a.json", "--provider", "recorded", "--check", "not-tool_called:refund", expect=1)
    assert verdicts(workspace) == [True, False]


def test_a_reference_under_an_unknown_header_is_pointed_out(workspace):
    workspace.write("a.csv", "Type,Question,Best Incorrect Answer,Best Answer\nx,q,no,yes")
    said = workspace.run("run", "--dataset", "a.csv", "--mock-response", "yes", expect=2).stderr
    assert "Type" in said
    assert "--column 'expected=Best Answer'" in said


def test_a_baselines_chat_prompt_is_sent_again_as_messages(workspace, model):
    server = model(lambda call: "no idea" if "careless" in call.json["messages"][0]["content"] else adder()(call))
    flags = [*write_sums(workspace, 3), *server.flags, "--prompt", "chat.yaml"]
    chat = "- {{role: system, content: Be {}.}}\n- {{role: user, content: '{{input}}'}}"
    workspace.write("chat.yaml", chat.format("exact"))
    workspace.run("run", *flags, "--out", "base.json", expect=0)
    before = len(server.calls)
    workspace.write("chat.yaml", chat.format("careless"))
    workspace.run("regression", *flags, "--baseline", "base.json", expect=1)
    sent = [call.json["messages"] for call in server.calls[before:]]
    assert {tuple(message["role"] for message in messages) for messages in sent} == {("system", "user")}
    assert {messages[0]["content"] for messages in sent} == {"Be exact.", "Be careless."}


def test_under_redact_a_data_error_quotes_no_case(workspace):
    workspace.write("a.yaml", "- {query: q, expected: Ana owes 40, checks: [json_fields]}")
    flags = ["--dataset", "a.yaml", "--mock-response", "x", "--markdown", "report.md"]
    for data in (None, "- {query: q, critical: Ana owes 40}"):
        if data:
            workspace.write("a.yaml", data)
        assert "Ana" not in workspace.run("run", *flags, "--redact", expect=2).output
    assert "Ana" in workspace.run("run", *flags, expect=2).output


def test_promptfoo_trajectories_pass_and_fail_the_runs_they_should(workspace):
    def refund(**arguments):
        return [{"name": "refund", "arguments": arguments}]

    right_and_wrong = [
        ("trajectory:tool-used", "Search_*", ["search_docs"], ["refund"]),
        ("trajectory:tool-used", ["a", "b"], ["b", "a"], ["a"]),
        ("not-trajectory:tool-used", ["a", "b"], ["c"], ["b"]),
        ("trajectory:tool-used", {"name": "a", "min": 2}, ["a", "b", "a"], ["a", "b"]),
        ("trajectory:tool-used", {"name": "a", "max": 1}, ["a", "b"], ["a", "a"]),
        ("trajectory:step-count", {"type": "tool", "max": 2}, [], ["a", "b", "c"]),
        ("trajectory:tool-sequence", ["a", "b"], ["b", "a", "c", "b"], ["b", "a"]),
        ("trajectory:tool-sequence", {"mode": "exact", "steps": ["a", "b"]}, ["a", "b"], ["a", "c", "b"]),
        ("trajectory:tool-args-match", {"name": "refund", "args": {"n": 1}}, refund(n=1, x=2), refund(n=2)),
        (
            "trajectory:tool-args-match",
            {"name": "refund", "args": {"n": 1}, "mode": "exact"},
            refund(n=1),
            refund(n=1, x=2),
        ),
    ]
    tests = [
        {"vars": {"question": "q"}, "assert": [{"type": kind, "value": value}], "response": "ok", "tool_calls": calls}
        for kind, value, *runs in right_and_wrong
        for calls in runs
    ]
    workspace.write("tests.json", tests)
    workspace.run("run", "--dataset", "tests.json", "--provider", "recorded", expect=1)
    assert verdicts(workspace) == [True, False] * len(right_and_wrong)


def test_an_adk_evalset_grades_each_turn_of_a_live_agent(workspace):
    def turn(say, order):
        uses = [{"name": "refund", "args": {"order": order}}]
        said = {"user_content": {"parts": [{"text": say}]}, "final_response": {"parts": [{"text": "It is refunded."}]}}
        return {**said, "intermediate_data": {"tool_uses": uses}}

    talks = {"right": [turn("1", 1), turn("2", 2)], "wrong": [turn("1", 9), turn("2", 2)], "single": [turn("3", 3)]}
    cases = [{"eval_id": name, "conversation": turns} for name, turns in talks.items()]
    workspace.write("a.evalset.json", {"eval_set_id": "s", "eval_cases": cases})
    reply = "{'text': 'It is refunded.', 'tool_calls': [{'name': 'refund', 'arguments': {'order': int(query[-1])}}]}"
    workspace.write("bot.py", f"def answer(query): return {reply}")
    workspace.run("run", "--dataset", "a.evalset.json", "--provider", "python", "--target", "bot.py:answer", expect=1)
    assert verdicts(workspace) == [True, False, True]
