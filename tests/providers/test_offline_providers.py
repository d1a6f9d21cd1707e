import pytest

from ciel_eval import UsageError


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
def test_the_mock_answers_the_last_message_with_upstreams_precedence(ask, options, text):
    result = ask("Capital of France?", system=ask.write("system.txt", "Spain"), **options)
    assert (result.response, result.cost) == (text, 0)


def test_an_echo_of_nothing_is_nothing(ask):
    blank = {"query": "Hello?", "vars": {"blank": " "}}
    result = ask(blank, model="mock/echo", prompt=ask.write("prompt.txt", "{{ blank }}"))
    assert (result.response, result.error) == ("", None)


def test_a_mock_model_is_the_mock_whatever_the_provider(ask):
    ask(provider="azure", model="mock/echo")
    assert ask.file["setup"]["provider"] == "mock"


@pytest.mark.parametrize(
    ("text", "mapping"),
    [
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
def test_a_mock_map_loses_nothing(ask, text, mapping):
    results = ask.all([key or "other" for key in mapping], mock_map=text)
    assert [result.response for result in results] == list(mapping.values())


def test_a_mock_map_with_no_pair_is_refused(ask):
    with pytest.raises(UsageError, match="KEY=ANSWER"):
        ask(mock_map="France:Paris")


@pytest.mark.parametrize("text", ["Paris", ""])
def test_a_recorded_answer_is_given_with_no_latency(ask, text):
    result = ask({"query": "q", "actual_output": text}, provider="recorded")
    assert (result.response, result.latency_ms, result.error) == (text, None, None)


def test_a_case_with_no_recorded_answer_is_named(ask):
    with pytest.raises(UsageError, match=r"cases\.json:1.*--column response"):
        ask.all([{"query": "a", "actual_output": "b"}, "c"], provider="recorded")


def test_recorded_calls_are_reported_only_when_the_dataset_has_them(ask):
    call = {"name": "refund", "arguments": {"order": 42}}
    recorded = [{}, {"tools_called": []}, {"tools_called": [call]}]
    results = ask.all(
        [{"query": "Refund it.", "actual_output": "Done.", **one} for one in recorded], provider="recorded"
    )
    assert [(one.tool_calls, one.reports_tools) for one in results] == [([], False), ([], True), ([call], True)]
