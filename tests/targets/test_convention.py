import asyncio
import enum
import functools
import json
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace as Object

import pydantic
import pytest


async def coroutine(query):
    await asyncio.sleep(0)
    return query


async def stream(query):
    for part in ("", query):
        yield part


class AsyncCall:
    async def __call__(self, query):
        return query


@pytest.mark.parametrize(
    "subject",
    [
        coroutine,
        AsyncCall(),
        lambda query: coroutine(query),
        Object(arun=coroutine),
        functools.partial(lambda prefix, query: prefix + query, ""),
        functools.cache(lambda query: query),
        str,
        stream,
        lambda query: (part for part in query),
    ],
)
def test_every_kind_of_callable_answers(ask, subject):
    assert ask("q", subject).response == "q"


@pytest.mark.parametrize(
    ("subject", "gets"),
    [
        (lambda query, tenant_id=None: (query, tenant_id), ("q", "acme")),
        (lambda query, context: (query, context), ("q", None)),
        (lambda query, context="its own": context, "its own"),
        (lambda tenant_id, question: (tenant_id, question), ("acme", "q")),
        (lambda messages: messages[0]["content"], "q"),
        (lambda *, query, tenant_id: (query, tenant_id), ("q", "acme")),
        (lambda query, top_k=3, *, vars: (top_k, vars), (3, {})),
        (lambda query, **rest: rest, {"tenant_id": "acme"}),
        (lambda query, tenant_id, **rest: rest, {}),
    ],
)
def test_a_function_gets_only_what_it_names(ask, subject, gets):
    assert ask("q", subject, tenant_id="acme").response == (gets if isinstance(gets, str) else json.dumps(gets))


def test_a_bare_decorator_is_not_handed_an_unset_tenant(ask):
    assert json.loads(ask("q", lambda *values, **named: (values, named)).response) == [["q"], {}]


def test_the_kwargs_of_a_check_get_everything(ask):
    given = {}
    ask({"query": "q", "expected": "a"}, str, check=lambda answer, **rest: given.update(rest) or True)
    assert (given["query"], given["expected"]) == ("q", "a")


@dataclass
class Invoice:
    total: float
    due: date


class Person(pydantic.BaseModel):
    name: str


RETURNED = [
    (None, ""),
    (0, "0"),
    ("año".encode(), "año"),
    (enum.Enum("Label", {"GOOD": "POSITIVO"}).GOOD, "POSITIVO"),
    ({"answer": "x", "confidence": 0.9}, "x"),
    ({"answer": 4, "context": ["a"]}, "4"),
    ({"answer": {"total": 4}, "context": ["a"]}, '{"total": 4}'),
    ({"text": None}, ""),
    ({"result": 4, "unit": "kg"}, '{"result": 4, "unit": "kg"}'),
    ({"city": "東京"}, '{"city": "東京"}'),
    (Invoice(2.5, date(2025, 1, 31)), '{"total": 2.5, "due": "2025-01-31"}'),
    (Person(name="Ana"), '{"name": "Ana"}'),
    (Object(content="x"), "x"),
    (Object(text=None, raw=Object(response=Object(choice=Object(message=Object(text=lambda: "x"))))), "x"),
    ({"choices": [{"text": "A"}]}, '{"choices": [{"text": "A"}]}'),
    ({"total": 10, "message": "ok"}, '{"total": 10, "message": "ok"}'),
    ({"message": "OK", "conversation_id": 7}, "OK"),
    ({"question": "Which?", "choices": ["a"]}, '{"question": "Which?", "choices": ["a"]}'),
]


def test_the_text_is_found_in_what_a_target_returns(ask):
    results = ask.returning([value for value, _ in RETURNED])
    assert [(result.response, result.error) for result in results] == [(text, None) for _, text in RETURNED]


def test_retrieved_passages_never_become_part_of_the_answer(ask):
    passages = ["Paris is the capital"]
    pair, unknown = ask.returning([("no idea", passages), {"generation": "no idea", "context": passages}])
    assert (pair.response, pair.retrieved) == ("no idea", passages)
    assert "'text'" in unknown.error


def test_a_class_in_place_of_its_instance_is_refused_before_any_call(ask):
    class Agent:
        async def arun(self, query):
            return query

    with pytest.raises(TypeError, match=r"agent = Agent\(\)"):
        ask("q", Agent)


def test_a_tool_call_without_a_name_fails_its_case(ask):
    assert "needs a name" in ask.returning([{"text": "x", "tool_calls": [{}]}])[0].error


def test_an_empty_list_of_tool_calls_is_a_report_that_none_was_made(ask):
    results = ask.returning([{"text": "a", **fields} for fields in ({}, {"tool_calls": None}, {"tool_calls": []})])
    assert [result.reports_tools for result in results] == [False, False, True]
