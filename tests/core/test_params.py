import pytest

from ciel_eval.core.params import comparable, with_listed_tools, with_named_tools


def function(name, description="Does it"):
    return {"type": "function", "function": {"name": name, "description": description}}


def test_tools_go_under_their_names_and_back():
    params = {"seed": 1, "tools": [function("find"), function("refund")]}
    named = with_named_tools(params)
    assert named == {"seed": 1, "tools": {"find": {"description": "Does it"}, "refund": {"description": "Does it"}}}
    assert with_listed_tools(named) == params
    assert with_listed_tools({"seed": 1, "tools": {}}) == {"seed": 1}


@pytest.mark.parametrize(
    "tools",
    [
        [function("refund"), function("find")],
        [function("find"), function("find", "Again")],
        [function("find"), {"type": "web_search"}],
        [{**function("find"), "cache_control": {}}, function("refund")],
        "redacted",
    ],
)
def test_lists_are_compared_as_they_are_where_names_would_lose_a_change(tools):
    old, new = {"tools": [function("find"), function("refund")]}, {"tools": tools}
    assert comparable(old, new) == (old, new)
