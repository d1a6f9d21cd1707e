import json
import random

import pytest

from ciel_eval import load_dataset
from tests.support.grading import calls, run_file, says, user

REFUND = {"name": "refund", "arguments": {"order": 42}}
SAID = [("system", "Be kind"), ("user", "Hi"), ("assistant", "Hello"), ("user", "Refund 42")]


def span(start, attributes, trace="abc"):
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {"traceId": trace, "name": "span", "startTimeUnixNano": str(start), "attributes": listed}


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def parts(*said):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in said])


def flat(prefix, said, infix=""):
    keys = [(f"{prefix}.{at}.{infix}", role, text) for at, (role, text) in enumerate(said)]
    return {f"{key}{name}": value for key, role, text in keys for name, value in (("role", role), ("content", text))}


TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
TOOL |= {"gen_ai.tool.call.arguments": '{"order": 42}', "gen_ai.tool.call.result": "ok"}
DONE = [("assistant", "Done")]
CHAT = [{"role": role, "content": text} for role, text in SAID]
CALLED = {
    "role": "assistant",
    "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": '{"order": 42}'}}],
}
EVENTS = [(f"gen_ai.{role}.message", {"content": text}) for role, text in SAID]
EVENTS += [("gen_ai.choice", {"message": json.dumps({"role": "assistant", "content": "Done"})})]
AI_CALL = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "refund", "ai.toolCall.args": '{"order": 42}'}
AI_PROMPT = json.dumps([{"role": role, "content": [{"type": "text", "text": text}]} for role, text in SAID])
LOGS = {
    "genai events": otlp(
        span(1, {}) | {"events": [{"name": name, "attributes": fields} for name, fields in EVENTS]}, span(2, TOOL)
    ),
    "genai log records": {
        **otlp(span(1, {"gen_ai.operation.name": "chat"}) | {"spanId": "1"}, span(2, TOOL)),
        "logRecords": [
            {"traceId": "abc", "spanId": "1", "eventName": name, "body": json.dumps(body)} for name, body in EVENTS
        ],
    },
    "ai sdk": otlp(
        span(1, {"ai.prompt.messages": AI_PROMPT, "ai.response.toolCalls": '[{"toolName": "refund", "input": "{}"}]'}),
        span(2, AI_CALL | {"ai.toolCall.result": '"ok"'}),
        span(3, {"ai.prompt.messages": AI_PROMPT, "ai.response.text": "Done"}),
    ),
    "genai": otlp(
        span(1000, {"gen_ai.output.messages": parts(*DONE)}),
        span(950, TOOL),
        span(900, {"gen_ai.input.messages": parts(*SAID)}),
    ),
    "older genai": otlp(span(1, flat("gen_ai.prompt", SAID)), span(2, TOOL), span(3, flat("gen_ai.completion", DONE))),
    "openinference": otlp(
        span(1, flat("llm.input_messages", SAID, "message.")),
        span(
            2,
            {
                "openinference.span.kind": "TOOL",
                "tool.name": "refund",
                "input.value": '{"order": 42}',
                "output.value": "ok",
            },
        ),
        span(3, flat("llm.output_messages", DONE, "message.")),
    ),
    "chat log": {
        "request": {"messages": [*CHAT, CALLED, {"role": "tool", "tool_call_id": "1", "content": "ok"}]},
        "response": {"body": json.dumps({"choices": [{"message": {"role": "assistant", "content": "Done"}}]})},
    },
    "responses log": {
        "input": [
            *CHAT,
            {"type": "function_call", "call_id": "1", "name": "refund", "arguments": '{"order": 42}'},
            {"type": "function_call_output", "call_id": "1", "output": "ok"},
        ],
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}],
    },
}


def add(workspace, logs, *flags, to="cases.json", expect=0):
    """Add a log with one line for each item. Each trace gets an id of its own."""
    lines = [json.dumps(log).replace('"abc"', f'"t{number}"') for number, log in enumerate(logs)]
    workspace.write("log.jsonl", "\n".join(lines))
    return workspace.run("add", "log.jsonl", "--dataset", to, *flags, expect=expect)


def added(workspace, logs, *flags):
    """Return the case of each log. Their questions are numbered, so that none is taken for a duplicate."""
    numbered = [json.loads(json.dumps(log).replace("Refund 42", f"Refund 42 #{at:02}")) for at, log in enumerate(logs)]
    done = add(workspace, numbered, *flags)
    cases = sorted(workspace.json("cases.json"), key=lambda case: case["query"])
    assert len(cases) == len(logs), done.output
    return cases


def test_every_format_gives_the_conversation_the_calls_and_the_answer(workspace):
    for name, case in zip(LOGS, added(workspace, list(LOGS.values())), strict=True):
        assert (case["messages"], case["query"][:9]) == ([user("Hi"), says("Hello")], "Refund 42"), name
        assert (case["tool_calls"], case["tool_results"], case["response"]) == ([REFUND], {"refund": "ok"}, "Done"), (
            name
        )


USELESS = [
    (otlp(span(1, {"gen_ai.operation.name": "chat"})), "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
    (
        otlp(span(1, {"openinference.span.kind": "CHAIN", "input.value": "__REDACTED__"})),
        "OPENINFERENCE_HIDE_INPUTS",
    ),
    ({"level": "info"}, "neither a span"),
    ({"messages": [user([{"type": "text", "text": "What?"}, {"type": "image_url"}])]}, "an image"),
    (
        otlp(span(1, {"gen_ai.input.messages": parts(("user", "What?")).replace("}]}", '}, {"type": "blob"}]}')})),
        "an image",
    ),
]


def test_a_log_that_gives_no_case_says_why(workspace):
    warnings = add(workspace, [LOGS["genai"], *(log for log, _ in USELESS)]).stderr
    assert [cause for _, cause in USELESS if cause not in warnings] == []
    assert (len(workspace.json("cases.json")), warnings.count("an image")) == (1, 2)
    assert USELESS[0][1] in add(workspace, [USELESS[0][0]], expect=2).stderr


def chat_log(query, answer="Done", call=None):
    earlier = [user("Hi"), *calls("refund", {"order": 42}), says("Hello")]
    return {"messages": [*earlier, user(query), *(call or calls("refund", {"order": 42})), says(answer)]}


DATASETS = [
    ("a.yaml", "# Ours\ncases:\n  - query: a  # keep\n    expected: 3.10\n\n# The end"),
    ("a.yaml", "\ufeffcases:\r\n-\r\n  query: a\r\n  note: |\r\n    text\r\nowner: 東京\r\n"),
    ("a.yaml", "---\n- {query: a}\n...\n"),
    ("a.yaml", "cases:\n"),
    ("a.yaml", "# Nothing yet\n"),
    ("a.json", '{"cases": [\n\t{"query": "😀", "expected": 3.10}\n], "more": [1]}'),
    ("a.json", "[]"),
    ("a.jsonl", '{"query": "a"}'),
]
PIECES = [*"\n :#-'\"\\é\x85\x1b\t", "no", "1e5", "null", "\n\n", "a"]


@pytest.mark.parametrize(("name", "old"), DATASETS)
def test_appending_only_inserts_and_any_text_reads_back(workspace, name, old):
    rng = random.Random(old)
    texts = [*PIECES, *("".join(rng.choices(PIECES, k=rng.randint(2, 6))) for _ in range(10))]
    path = workspace.write(name, old)
    add(workspace, [chat_log(f"Q{number} {text}", f"{text}A") for number, text in enumerate(texts)], to=name)
    new = path.read_bytes().decode()
    assert any(new.startswith(old[:at]) and new.endswith(old[at:]) for at in range(len(old) + 1))
    stored = run_file(path, provider="recorded", checks=["length:99"], only=["logged-*"])
    for number, (text, one) in enumerate(zip(texts, stored["results"], strict=True)):
        assert (one["query"], one["response"], one["expected"]) == (f"Q{number} {text}", f"{text}A", None)
        assert (one["turns"][1]["calls"][0]["name"], one["tool_calls"]) == ("refund", [REFUND])


def test_a_layout_that_cannot_be_appended_to_is_left_alone(workspace):
    workspace.write("a.yaml", "cases: [{query: a}]")
    assert "a.yaml" in add(workspace, [chat_log("q")], to="a.yaml", expect=2).stderr
    assert workspace.read("a.yaml") == "cases: [{query: a}]"


SECRET_PREFIXES = ["AWS_SECRET_ACCESS_KEY=", "SECRET_KEY: ", "?token=", "GH_TOKEN=", "hf_", "glpat-"]
SECRETS = [
    "sk-hunter2hunter2hunter2hunter2",
    "Bearer hunter2hunter2hunter2",
    "db://me:hunter2@host",
    '{"api_key": "hunter2"}',
]


def test_secrets_are_found_by_their_form_or_their_name(workspace):
    logs = [chat_log(f"Use {text}", text, calls("login", {"user": "ana"}, text)) for text in SECRETS]
    add(workspace, [*logs, *(chat_log(f"Use {before}{'a1' * 20} #{before[:2]}") for before in SECRET_PREFIXES)])
    written = workspace.read("cases.json")
    assert ("hunter2" in written, "a1a1" in written, "ana" in written) == (False, False, True)


def test_a_logged_failure_becomes_a_case_once_and_is_not_taken_for_right(workspace):
    asked = span(1, {"gen_ai.input.messages": parts(("user", "My code is blue-heron-77"))}, "def")
    workspace.write("log.jsonl", "\n".join(map(json.dumps, [LOGS["genai"], otlp(asked)])))
    command, env = ["add", "log.jsonl", "--dataset", "new.yaml"], {"APP_TOKEN": "blue-heron-77"}
    assert "pick one with --trace" in workspace.run(*command, "--expected", "Refunded", expect=2).stderr
    workspace.run(*command, "--trace", "ab", "--expected", "Refunded", expect=0)
    assert "skipped 1 duplicate" in workspace.run(*command, "--tag", "prod", env=env, expect=0).stdout
    assert "Added 0 cases" in workspace.run(*command, env=env, expect=0).stdout
    cases = load_dataset(workspace.path / "new.yaml")
    assert [(case.query, case.expected) for case in cases] == [("Refund 42", "Refunded"), ("My code is ***", None)]
    workspace.run("run", "--dataset", "new.yaml", "--provider", "recorded", expect=1)
    workspace.run("add", "log.jsonl", "--dataset", "right.jsonl", "--trace", "abc", "--accept", expect=0)
    [case] = load_dataset(workspace.path / "right.jsonl")
    assert (case.expected, [call.name for call in case.expected_tools]) == ("Done", ["refund"])


@pytest.mark.real
def test_every_public_trace_gives_one_case_with_its_tool_calls(public_data, workspace):
    rows = list(map(json.loads, (public_data / "runs/otel_traces.jsonl").read_text().splitlines()))
    assert len(rows) == 11
    for row in rows:
        add(workspace, [row["export"]], to=f"{row['id']}.yaml")
        [one] = run_file(workspace.path / f"{row['id']}.yaml", provider="recorded", checks=["format"])["results"]
        names = [call["name"] for call in one.get("tool_calls", ())]
        assert names == [name for name in row["tool_spans"] if name != "final_answer"]
        assert one["passed"] and len(one["query"]) < 200


ASKED = span(1, {"gen_ai.input.messages": parts(*SAID)})


FAILURES = [
    {"status": {"code": 2}},
    {"status": {"status_code": "ERROR"}},
    span(2, TOOL | {"error.type": "Timeout"}),
    span(2, TOOL | {"gen_ai.tool.call.result": '{"error": "busy"}'}),
]


def test_a_call_that_failed_and_was_tried_again_is_expected_once(workspace):
    logs = [otlp(ASKED, span(2, TOOL) | failure, span(3, TOOL)) for failure in FAILURES]
    for case in added(workspace, logs, "--accept"):
        assert case["expected_tools"] == case["tool_calls"] == [REFUND]


ARGUMENTS = [
    "{'order': 42, 'fast': True}",
    '{"args": [], "kwargs": {"order": 42, "fast": true}}',
    "{'args': ({'order': 42, 'fast': True},), 'kwargs': {}}",
]


def test_arguments_are_read_however_they_were_logged(workspace):
    logs = [otlp(ASKED, span(2, TOOL | {"gen_ai.tool.call.arguments": logged})) for logged in ARGUMENTS]
    for case in added(workspace, logs):
        assert case["tool_calls"][0]["arguments"] == {"order": 42, "fast": True}


def model_call(start, prompt, answer):
    said = {"gen_ai.input.messages": parts(("user", prompt)), "gen_ai.output.messages": parts(("assistant", answer))}
    return span(start, said)


LATER_CALLS = [
    ([model_call(2, "Grade this answer to 'Refund 42': Refunded", "PASS")], "Refunded"),
    (
        [
            span(2, {"openinference.span.kind": "EVALUATOR"}) | {"spanId": "e"},
            model_call(3, "Was it polite?", "Yes") | {"parentSpanId": "e"},
        ],
        "Refunded",
    ),
    ([model_call(2, "Put into Spanish: Refunded", "Reembolsado")], "Reembolsado"),
    ([model_call(2, "Refund 42", "Half an ans") | {"status": {"code": 2}}], "Refunded"),
]


def test_the_answer_is_the_last_that_is_no_graders(workspace):
    logs = [otlp(model_call(1, "Refund 42", "Refunded"), *later) for later, _ in LATER_CALLS]
    assert [case["response"] for case in added(workspace, logs)] == [answer for _, answer in LATER_CALLS]


def test_pydantic_ais_final_result_is_the_answer_and_no_tool(workspace):
    call = {"type": "tool_call", "name": "final_result", "arguments": {"city": "Bogotá"}}
    said = span(3, {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [call]}])})
    cases = added(workspace, [otlp(ASKED, said), otlp(ASKED, span(2, TOOL), said)])
    assert [(case["response"], case["tool_calls"]) for case in cases] == [
        ('{"city": "Bogotá"}', made) for made in ([], [REFUND])
    ]


@pytest.mark.parametrize("ending", [b'{"messages": [{"ro', b'{"input": "\xc3'])
def test_a_line_that_is_cut_short_costs_only_itself(workspace, ending):
    workspace.write("log.jsonl", b'{"input": "Hi"}\n{"input": "cut\n{"input": "Ho"}\n' + ending)
    warnings = workspace.run("add", "log.jsonl", "--dataset", "cases.json", expect=0).stderr
    assert [case["query"] for case in workspace.json("cases.json")] == ["Hi", "Ho"]
    assert [f"line {line}" in warnings for line in (1, 2, 3, 4)] == [False, True, False, True]


def test_a_secret_is_masked_wherever_it_is_repeated_and_is_never_expected(workspace):
    call = calls("login", {"user": "ana", "password": "blue heron", "reset_password": False})
    [record] = added(workspace, [chat_log("Log in with blue heron", "Used blue heron", call)], "--accept")
    assert "heron" not in json.dumps(record) and "expected" not in record
    assert record["expected_tools"][0]["arguments"] == {"user": "ana", "reset_password": False}


def test_commands_that_add_at_once_lose_nothing_and_keep_the_files_mode(workspace):
    workspace.write("cases.yaml", "- query: First\n").chmod(0o600)
    for number in range(4):
        workspace.write(f"logs/{number}.json", {"input": f"Question {number}"})
    running = [workspace.start("add", f"logs/{number}.json", "--dataset=cases.yaml") for number in range(4)]
    assert all("Nothing says what is right" in process.communicate()[1] for process in running)
    assert len(load_dataset(workspace.path / "cases.yaml")) == 5
    assert (workspace.path / "cases.yaml").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in workspace.path.iterdir()) == ["cases.yaml", "logs"]


def test_expected_is_never_dropped(workspace):
    workspace.write("log.json", {"input": "Hi"})
    workspace.write("ciel-eval.yaml", "{dataset: cases.jsonl, column: {query: ask, expected: right}}")
    workspace.run("add", "log.json", "--expected", "Hello", expect=0)
    assert (workspace.json("cases.jsonl")["ask"], workspace.json("cases.jsonl")["right"]) == ("Hi", "Hello")
    assert "cases.jsonl:1" in workspace.run("add", "log.json", "--expected", "Hey", expect=2).stderr


def test_a_dataset_that_would_misread_the_case_is_left_alone(workspace):
    workspace.write("log.json", {"input": "Hi"})
    before = workspace.write("cases.jsonl", '{"query": "a", "response": "b"}\n').read_text()
    workspace.run("add", "log.json", "--dataset=cases.jsonl", "--column=expected=response", expect=2)
    assert workspace.read("cases.jsonl") == before


def test_an_accepted_call_with_dollar_keys_is_expected_as_it_was_made_by_a_target(workspace):
    arguments = {"filter": {"place": {"$near": [4, 74]}}}
    workspace.write("log.json", otlp(ASKED, span(2, TOOL | {"gen_ai.tool.call.arguments": json.dumps(arguments)})))
    calls = [{"name": "refund", "arguments": arguments, "result": "ok"}]
    workspace.write("app.py", f"def answer(messages):\n    return {{'text': 'Done', 'tool_calls': {calls}}}\n")
    workspace.write("ciel-eval.yaml", "{dataset: cases.json, provider: python, target: 'app.py:answer'}")
    workspace.run("add", "log.json", "--accept", expect=0)
    assert "tool_results" not in workspace.json("cases.json")[0]
    workspace.run("run", expect=0)
