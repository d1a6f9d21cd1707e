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
