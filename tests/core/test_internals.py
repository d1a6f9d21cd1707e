"""Properties and tables of pure functions, and guards for fields that do not exist yet."""

import re
from dataclasses import dataclass, fields

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.core import answer, case, checkspec, coverage, run, verdict
from ciel_eval.core.answer import Answer, Grade
from ciel_eval.core.metrics import format_delta, format_value, percentile
from ciel_eval.core.params import comparable, with_listed_tools, with_named_tools
from ciel_eval.core.provider import Reply
from ciel_eval.core.scrub import NAMES, PUBLIC, mask_answer, redact_run
from ciel_eval.core.secrets import Secrets
from ciel_eval.core.text import log_safe, one_line, printable

hostile = st.lists(st.sampled_from([*":#[ \t\n\r\x1b\x85\u2028\ud800a", "::", "##[", "vso", "error"])).map("".join)


@given(hostile)
def test_no_line_of_safe_text_is_a_runner_command(text):
    shown = log_safe(printable(text))
    assert not any(line.lstrip().startswith("::") for line in shown.splitlines())
    assert not re.search(r"##(vso)?\[|\x1b", shown)
    assert shown.encode() == shown.encode(errors="replace")


@given(hostile, st.integers(1, 20))
def test_one_line_is_one_line_within_its_limit(text, limit):
    shown = one_line(text, limit)
    assert len(shown.splitlines()) <= 1 and len(shown) <= limit


@given(st.lists(st.floats(0, 1e5), min_size=1), st.floats(0, 1))
def test_percentiles_agree_with_numpy(values, share):
    assert percentile(sorted(values), share) == pytest.approx(numpy.quantile(values, share), abs=1e-6)


@pytest.mark.parametrize(
    ("metric", "value", "shown", "as_drop"),
    [
        ("pass_rate", 0.915, "91.5%", "-91.5 points"),
        ("pass_rate", 0.0001, "0.0%", "0.0 points"),
        ("f1_token", 0.5, "0.500", "-0.500"),
        ("latency_p95", 1204.4, "1,204 ms", "-1,204 ms"),
        ("cost", 0.0000314, "USD 0.000031", "-USD 0.000031"),
        ("cost", 12.5, "USD 12.50", "-USD 12.50"),
    ],
)
def test_each_metric_is_written_with_its_unit(metric, value, shown, as_drop):
    assert (format_value(metric, value), format_delta(metric, -value)) == (shown, as_drop)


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


def test_a_field_that_nobody_listed_is_masked_and_redacted():
    @dataclass(slots=True)
    class Reasoned(Reply):
        thoughts: tuple[str, ...] = ()

    given = Answer(Reasoned(thoughts=("the key is hunter2-hunter2",), cost=0.5), Grade(True))
    mask_answer(given, Secrets({"API_KEY": "hunter2-hunter2"}).mask)
    assert (given.reply.thoughts, given.masked) == (("the key is ***",), True)
    holder = run.Run("id", "suite", [answer.CaseResult(case.Case("a", "query"), [given])])
    redact_run(holder)
    assert holder.results[0].answer.reply == Reasoned(cost=0.5)


def test_the_allowlist_names_only_fields_that_exist():
    modules = answer, case, checkspec, coverage, run, verdict
    types = {name: value for module in modules for name, value in vars(module).items()}
    for kind, listed in (*NAMES.items(), *PUBLIC.items()):
        assert set(listed.split()) <= {item.name for item in fields(types[kind])}, kind
