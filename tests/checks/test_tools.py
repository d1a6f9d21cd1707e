"""Checks on an agent's calls."""

import re

import pytest

from tests.support.grading import calls, case, failed, grades, misgraded, reasons, refusal, run, says, verdicts

WRITES = ["refund", "cancel_*"]


def call(name, failed=False, **arguments):
    return calls(name, arguments, "Error" if failed else "ok")


def having(*made, check=None, expects=None, **fields):
    """Return a case whose recorded run made these calls. It expects each name, or pair of a name and arguments."""
    transcript = [*(message for messages in made for message in messages), says("Done.")]
    if expects is not None:
        fields["expected_tools"] = [
            one if isinstance(one, str) else {"name": one[0], "arguments": one[1]} for one in expects
        ]
    return case(check, transcript, **fields)


EFFECTS = [
    ([call("refund", order=42, note="x")], []),
    ([call("search"), call("refund", failed=True, order=41), call("refund", order=42)], []),
    ([call("get_order")], ["refund(order=42) is missing"]),
    ([call("refund", order=41)], ["refund is different: order should be 42 and is 41"]),
    ([call("refund", order="42")], ['refund is different: order should be 42 and is "42"']),
    ([call("refund")], ["refund is different: order is missing"]),
    ([call("refund", order=42)] * 2, ["refund(order=42) is extra"]),
    ([call("refund", order=42), call("cancel_plan", id=1)], ["cancel_plan(id=1) is extra"]),
    ([call("refund", failed=True, order=42)], ["refund(order=42) was called, but failed"]),
]


def test_effects_compares_the_writes_that_succeeded_and_leaves_reads_free():
    cases = [having(*made, expects=["get_order", ("refund", {"order": 42})]) for made, _ in EFFECTS]
    assert list(map(reasons, grades(cases, writes=WRITES))) == [found for _, found in EFFECTS]


MATCHES = [
    ("ab", "contains ordered exact unordered"),
    ("ba", "contains unordered"),
    ("axb", "contains ordered"),
    ("bab", "contains ordered"),
    ("bxa", "contains"),
    ("aa", ""),
]


def test_the_ways_to_match_calls():
    rows = [
        (having(*map(call, made), expects="ab", check={"tools": {"match": match}}), match in passes.split())
        for made, passes in MATCHES
        for match in ("contains", "ordered", "exact", "unordered")
    ]
    assert misgraded(rows) == []


def test_expected_calls_are_checked_beside_whatever_else_is():
    [alone, beside_a_ban] = grades([having(expects="a"), having(call("b"), expects="a", check="not-tools:b")])
    assert (failed(alone), failed(beside_a_ban)) == (["tools"], ["not-tools:b", "tools"])
    cases = [having(expects=["refund"], expected="x"), having(call("refund"), expects=[], check="max_steps:0")]
    results = grades([*cases, having(expects=["refund"], check="tools")], writes=WRITES)
    assert list(map(failed, results)) == [["exact_match", "effects"], ["max_steps:0", "effects"], ["tools"]]


def test_an_empty_list_expects_no_call():
    assert verdicts([having(expects=[]), having(call("search", failed=True), expects=[])]) == [True, False]
    assert verdicts([having(call(name), expects=[]) for name in ("search", "refund")], writes=WRITES) == [True, False]


def test_a_loose_expectation_does_not_take_the_call_that_a_strict_one_needs():
    expects, first, second = ["refund", ("refund", {"order": 1})], call("refund", order=1), call("refund", order=2)
    assert verdicts([having(first, second, expects=expects), having(first, expects=expects)]) == [True, False]


MATCHERS = [
    ({"$one_of": ["a", 1]}, ["a", 1, 1.0], ["A", True, None, ...]),
    ({"$one_of": ["a"], "$optional": True}, ["a", None, ...], ["b"]),
    ({"$optional": True}, ["a", ...], []),
    ({"$pattern": "(?i)ord-\\d+|7"}, ["ORD-1", 7], ["xord-1", "ord-1\n", 77, ...]),
    ({"$near": 0.3, "$tolerance": 0.1}, [0.4, 0.2], [0.41, "0.3", False, ...]),
    ([{"id": {"$one_of": [1, 2]}}], [[{"id": 2, "more": 0}]], [[], [{"id": 3}], [{"id": 1}] * 2, {"id": 1}]),
    ({"$one_of": [{"a": {"$pattern": "x+"}}]}, [{"a": "xx"}], [{"a": "y"}, "x"]),
    ({"$literal": {"$near": [1, 2]}}, [{"$near": [1, 2]}], [1, {"$near": [1]}]),
    ({"$ref": "a"}, [{"$ref": "a"}], ["a"]),
    ({"$unordered": [1, 2, 2]}, [[2, 1, 2]], [[1, 2], [1, 1, 2], [1, 2, 2, 2], [True, 2, 2], "122", None]),
    ({"$unordered": [{"$pattern": "a."}, "ab"]}, [["ab", "ac"], ["ac", "ab"]], [["ac", "ad"]]),
    ({"$unordered": [{"id": 1}, [2, 3]]}, [[[2, 3], {"id": 1, "more": 0}]], [[[3, 2], {"id": 1}]]),
    ({"$unordered": [{"$unordered": [2, 3]}, 1]}, [[1, [3, 2]]], [[1, [3, 3]]]),
    ({"$unordered": []}, [[]], [[1], {}]),
]


def test_matchers():
    rows = [
        (having(call("t") if value is ... else call("t", v=value), expects=[("t", {"v": wanted})]), side is good)
        for wanted, good, bad in MATCHERS
        for side in (good, bad)
        for value in side
    ]
    assert misgraded(rows) == []


@pytest.mark.parametrize(
    "wanted",
    [
        {"$near": 1},
        {"$near": 1, "$tolerance": -1},
        {"$one_of": []},
        {"$pattern": "("},
        {"$optional": True, "x": 1},
        {"$unordered": "ab"},
    ],
)
def test_a_wrong_matcher_is_refused_before_any_call(wanted):
    assert "arguments of t" in refusal([having(expects=[("t", {"v": wanted})])])


def test_other_tools_meanings():
    literal, with_more = (
        {"name": "t", "arguments": {"v": {"$optional": True}}},
        call("t", v={"$optional": True, "w": 1}),
    )
    table = [
        (literal, call("t"), {}, True),
        (literal, call("t"), {"arguments": "partial"}, False),
        (literal, with_more, {"arguments": "partial"}, True),
        (literal, with_more, {"arguments": "exact"}, False),
        ({"name": "t", "arguments": {}}, calls("t", "null"), {"arguments": "exact"}, True),
        ("SEARCH_*", call("search_web"), {"glob": True}, True),
        ("search_*", call("search_web"), {}, False),
        ("t", call("t", failed=True), {"include_failed": True}, True),
        ("t", call("t", failed=True), {}, False),
        ("t", call("t", failed=True), {"negate": True}, False),
        ({"name": "t", "arguments": {"v": 1}}, calls("t", "{v: 1"), {"negate": True}, False),
    ]
    rows = [(having(made, check={"tools": [wanted], **options}), passes) for wanted, made, options, passes in table]
    assert misgraded(rows) == []


ORDERS = [("", True), ("a", True), ("xabab", True), ("abc", True), ("b", False), ("acb", False)]


def test_tool_order():
    assert misgraded([(having(*map(call, made), check="tool_order:a,b,c"), passes) for made, passes in ORDERS]) == []


def sent(*names):
    made = [{"id": name, "function": {"name": name, "arguments": '{"order": 42}'}} for name in names]
    return {"role": "assistant", "tool_calls": made}


def result(name, content="ok", **flags):
    return {"role": "tool", "tool_call_id": name, "content": content, **flags}


def hosted(kind="mcp_call", **fields):
    return {"type": kind, "id": "a", "name": "refund", "arguments": '{"order": 42}', **fields}


def claudes(**fields):
    use = {"type": "mcp_tool_use", "id": "a", "name": "refund", "input": {"order": 42}}
    return {"role": "assistant", "content": [use, {"type": "mcp_tool_result", "tool_use_id": "a", **fields}]}


ASKS = hosted("mcp_approval_request")
DECISION = {"type": "mcp_approval_response", "approval_request_id": "a"}
FAILURES = [
    {"error": "declined"},
    {"success": False},
    {"ok": False},
    {"errors": [{"message": "no"}]},
    {"status": "FAILED"},
    {"content": [], "isError": True},
    "{'error': 'as Python prints it', 'retry': True}",
    "error: declined",
    "An error occurred while running the tool.",
]
SUCCESSES = [{"error": None}, {"errors": []}, {"status": "pending"}, {"order": {"error": "x"}}, "No Error", "{", ""]
OUTCOMES = [
    *(([sent("refund"), result("refund", content)], "failed") for content in FAILURES),
    *(([sent("refund"), result("refund", content)], "done") for content in SUCCESSES),
    ([sent("refund"), result("refund", isError=True)], "failed"),
    ([sent("refund"), result("refund", status="rejected")], "denied"),
    ([sent("refund"), {"role": "assistant", "content": "Refunded."}], "unknown"),
    ([hosted(output="ok")], "done"),
    ([hosted(error="the server is down")], "failed"),
    ([hosted(status="failed")], "failed"),
    ([ASKS], "pending"),
    ([ASKS, {**DECISION, "approve": False}], "denied"),
    ([ASKS, {**DECISION, "approve": True}, hosted(id="b", approval_request_id="a", output="ok")], "done"),
    ([claudes(content="ok")], "done"),
    ([claudes(content="no", is_error=True)], "failed"),
    ([claudes(content={"type": "web_search_tool_result_error"})], "failed"),
]


def test_a_write_is_done_only_when_it_is_known_to_have_succeeded():
    transcripts, outcomes = zip(*OUTCOMES, strict=True)
    checks = ["effects", {"effects": {"calls": []}}, "tools"]
    results = grades([case(checks, one, expected_tools=["refund"]) for one in transcripts], writes=["refund"])
    assert [[step["outcome"] for step in one["steps"] if step["kind"] == "tool"] for one in results] == [
        [outcome] for outcome in outcomes
    ]
    # Each check that fails has a finding of its own: the expected write, the ban on writes, and the expected call.
    expected, ban, made = "effects", results[-3]["findings"][0]["check"], "tools"
    failing = {
        "done": [ban],
        "failed": [expected, made],
        "denied": [expected, made],
        "pending": [expected, ban, made],
        "unknown": [expected, ban],
    }
    assert ban != expected
    assert [[finding["check"] for finding in one["findings"]] for one in results] == list(map(failing.get, outcomes))


def test_tool_order_needs_the_earlier_call_to_have_succeeded_first():
    refund = [sent("refund"), result("refund")]
    verified, refused = ([sent("verify"), result("verify", {"success": success})] for success in (True, False))
    good = [[*verified, *refund], [*refused, *verified, *refund], refused, [*verified, sent("verify", "refund")]]
    bad = [
        [*refused, *refund],
        [sent("verify"), *refund],
        [sent("verify", "refund"), result("verify"), result("refund")],
        [sent("verify", "search", "refund"), result("verify")],
    ]
    results = grades([case("tool_order:verify,refund", one) for one in good + bad])
    assert [one["passed"] for one in results] == [True] * len(good) + [False] * len(bad)


def test_a_reason_names_a_few_calls_and_counts_the_rest():
    made, expects = (call("refund", order=-n) for n in range(300)), [("refund", {"order": n}) for n in range(300)]
    [found] = reasons(grades([having(*made, expects=expects)], writes=WRITES)[0])
    assert (found.count(";"), found.endswith("and 583 more")) == (10, True)


def test_max_steps_counts_every_call_and_nothing_else():
    made = [call("a"), [says("Wait.")], call("a", failed=True)]
    assert failed(grades([having(*made, check=["max_steps:2", "max_steps:1"])])[0]) == ["max_steps:1"]


@pytest.mark.parametrize(
    ("check", "only", "cure"),
    [
        ("effects", having(expects="a"), "--writes"),
        ("tools", having(), "expected_tools"),
        ("tool_order:a", having(), "two"),
    ],
)
def test_a_check_that_could_measure_nothing_is_refused(check, only, cure):
    assert cure in refusal([only], checks=[check])


def test_writes_are_in_the_signature_only_where_they_matter():
    before, now = (grades([having(expects="a"), having(expected="x")], writes=writes) for writes in (["a"], ["a", "b"]))
    assert [old["grading"] == new["grading"] for old, new in zip(before, now, strict=True)] == [False, True]


def test_a_reason_quotes_no_piece_of_a_secret(monkeypatch):
    monkeypatch.setenv("APP_TOKEN", key := "heron-" + "kkk7" * 30)
    cases = [
        having(call("t", v=key), expects=[("t", {"v": 1})]),
        having(call("t", v=1), expects=[("t", {"v": key})]),
        having(call("t", v=1), check={"tool_called": "t", "arguments": {"v": key}}),
        case("json_fields", '{"v": 1}', {"v": key}),
    ]
    assert ["kkk" in reasons(result)[0] for result in grades(cases)] == [False] * len(cases)


@pytest.mark.parametrize(
    ("writes", "expected", "misspelt"),
    [
        (["refund", "delete_order"], ["refund"], []),  # a tool that must never be called
        (["refund", "cancel_*"], ["refund"], []),
        (["refnud"], ["refund"], ["refnud"]),
        (["refund", "Send_*"], ["refund"], ["Send_*"]),
        (["refund", "sendmial"], ["refund"], ["sendmial"]),
        (["refund", "SendMail"], [], ["SendMail"]),
        (["refund", "snd_*"], [], ["snd_*"]),
        (["refund", "charge"], [], ["charge"]),  # its server puts a prefix before it
        (["refund", "post_letter"], ["refund", "send_mail"], ["post_letter"]),
    ],
)
def test_a_misspelt_write_is_found_beside_a_right_one(writes, expected, misspelt):
    made = map(call, ["refund", "send_mail", "get_order", "mcp__bank__charge"])
    stored = run([having(*made, expects=expected)], writes=writes)
    assert [one["values"]["names"] for one in stored["decision"]["concerns"] if one["rule"] == "no_writes"] == misspelt
    assert len(stored["warnings"]) == len(misspelt)


def test_calibrate_reads_a_recorded_runs_calls(workspace):
    def labelled(result, good):
        made = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}]}
        transcript = [made, {"role": "tool", "tool_call_id": "1", "content": result}]
        return {"query": result, "transcript": transcript, "expected_tools": ["refund"], "label": good}

    workspace.write("runs.json", [labelled("paid", True), labelled("Error: too late", False)])
    checks = ("--check", "effects", "--check", "max_steps:1", "--writes", "refund")
    printed = workspace.run("calibrate", "--dataset", "runs.json", *checks, expect=0).stdout
    assert re.findall(r"agreement (\S+)%", printed) == ["100.0", "50.0"]


@pytest.mark.parametrize(
    ("check", "warns"),
    [
        ("tool_order:get_order,refnd", True),
        ("not-tool_called:refnd", True),
        ({"not-tools": [{"name": "Refund"}]}, True),
        ("tool_order:get_order,refund", False),
        ("not-tool_called:delete_order", False),
        ("not-tool_called:get_order_history", False),
    ],
)
def test_a_misspelt_tool_that_could_never_fail_a_check_is_pointed_out(check, warns):
    assert bool(run([having(call("get_order"), call("refund"), check=check)])["warnings"]) == warns
