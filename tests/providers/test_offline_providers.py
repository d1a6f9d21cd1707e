import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core.case import Case, Location, Message
from ciel_eval.core.errors import CallFailed, UsageError
from ciel_eval.core.provider import ProviderSpec, Request, ToolCall
from ciel_eval.providers import connect, describe
from ciel_eval.providers.offline import Mock, parse_mock_map, require_answers
from tests.support.calling import question, runtime


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, ""),
        ({"model": "mock/other"}, ""),
        ({"model": "mock/echo"}, "France?"),
        ({"model": "mock/echo", "mock_response": "fixed"}, "fixed"),
        ({"mock_response": "fixed", "mock_map": {"france": "Paris"}}, "Paris"),
        ({"mock_response": "fixed", "mock_map": {"Spain": "Madrid"}}, ""),
        ({"mock_map": {"": "default", "Spain": "Madrid"}}, "default"),
        ({"mock_map": {"": "default", "OF": "first", "France": "second"}}, "first"),
        ({"mock_map": {"France": "part", "Capital of France?": "exact"}}, "exact"),
    ],
)
def test_the_mock_answers_the_last_message_with_upstreams_precedence(options, text):
    request = Request((Message("system", "Spain"), Message("user", "Capital of France?")))
    reply = connect(ProviderSpec("mock", **options), runtime()).answer(request)
    assert (reply.text, reply.cost) == (text, 0)


def test_an_echo_of_nothing_is_nothing():
    assert Mock("echo").text_for(" \n") == ""


def test_a_mock_model_is_the_mock_whatever_the_provider():
    assert describe(ProviderSpec("openai", "mock/echo"), {}).kind == "mock"


def test_a_real_models_name_is_never_a_mock_run():
    with pytest.raises(UsageError, match="--provider openai"):
        describe(ProviderSpec("mock", "gpt-5.4-mini"), {})


@pytest.mark.parametrize(
    ("text", "mapping"),
    [
        ("", {}),
        ("a=1,b=2", {"a": "1", "b": "2"}),
        (" a = 1, b=2, ", {"a": "1", "b": "2"}),
        ("capital=Paris, France,sum=1,000", {"capital": "Paris, France", "sum": "1,000"}),
        ("Hello, you=Hi", {"Hello, you": "Hi"}),
        ("=default,a=x=1", {"": "default", "a": "x=1"}),
        (r"a=1,2+2\=?=4\, or y\=4", {"a": "1", "2+2=?": "4, or y=4"}),
        ("a=1,\r\nb=two\nlines\n", {"a": "1", "b": "two\nlines"}),
        ('a={"x": 1, "y": 2},b=', {"a": '{"x": 1, "y": 2}', "b": ""}),
        ('{"a=b": "c, d=e", "n": 4}', {"a=b": "c, d=e", "n": "4"}),
    ],
)
def test_a_mock_map_loses_nothing(text, mapping):
    assert parse_mock_map(text) == mapping


words = st.text("ab ,=", max_size=8).map(str.strip)


@given(st.dictionaries(words, words, max_size=4))
def test_any_mock_map_can_be_written_with_escapes(mapping):
    escapes = {ord(","): r"\,", ord("="): r"\="}
    text = ", ".join(f"{key.translate(escapes)}={answer.translate(escapes)}" for key, answer in mapping.items())
    assert parse_mock_map(text) == mapping


def test_a_mock_map_with_no_pair_is_refused():
    with pytest.raises(UsageError, match="KEY=ANSWER"):
        parse_mock_map("France:Paris")


@pytest.mark.parametrize("text", ["Paris", ""])
def test_a_recorded_answer_is_given_with_no_latency(text):
    reply = connect(ProviderSpec("recorded"), runtime()).answer(question(case=Case("a", "q", recorded=text)))
    assert (reply.text, reply.latency_ms) == (text, None)


def test_a_case_with_no_recorded_answer_is_named():
    case = Case("a", "q", location=Location("cases.csv", 7))
    with pytest.raises(UsageError, match=r"cases\.csv:7.*--column response"):
        require_answers([Case("b", "q", recorded=""), case])
    with pytest.raises(CallFailed):
        connect(ProviderSpec("recorded"), runtime()).answer(question(case=case))


@pytest.mark.parametrize(
    ("recorded", "calls", "reports"),
    [(None, (), False), ((), (), True), ((("refund", {"order": 42}),), (ToolCall("refund", {"order": 42}),), True)],
)
def test_recorded_calls_are_reported_only_when_the_dataset_has_them(recorded, calls, reports):
    case = Case("c1", "Refund it.", recorded="Done.", recorded_tools=recorded)
    reply = connect(ProviderSpec("recorded"), runtime()).answer(question(case=case))
    assert (reply.tool_calls, reply.reports_tools) == (calls, reports)
