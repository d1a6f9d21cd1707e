"""How a change is split into edits, and what is sent with some of them undone."""

import json
import random
import re
import subprocess

import pytest

from ciel_eval.core.run import Setup
from ciel_eval.explain.edits import Edit, Edits, unified_patch


def between(old, new):
    return Edits(Setup(system=old), Setup(system=new))


def shown(edits):
    return [(" ".join(edit.removed).strip(), " ".join(edit.added).strip(), edit.line) for edit in edits.items]


def test_each_line_is_an_edit_and_an_unlike_line_in_anothers_place_is_two():
    edits = between(
        "Be brief.\nQuote the numbers exactly.\nAnswer in one sentence.\n",
        "Be brief.\nSmile!\nAnswer in one short sentence.\n\nSign off.\n",
    )
    assert shown(edits) == [
        ("Quote the numbers exactly.", "", 2),
        ("", "Smile!", 2),
        ("Answer in one sentence.", "Answer in one short sentence.", 3),
        ("", "Sign off.", 5),
    ]
    assert edits.undo({0, 3}).system == "Be brief.\nQuote the numbers exactly.\nSmile!\nAnswer in one short sentence.\n"


def test_a_paragraph_is_split_by_sentence():
    edits = between(
        "You help, e.g. with orders. Returns take 30 days. Be calm. Quote numbers exactly.",
        "Hello! You help, e.g. with orders. Returns take 14 days. Be calm.",
    )
    assert shown(edits) == [
        ("", "Hello!", 1),
        ("Returns take 30 days.", "Returns take 14 days.", 1),
        ("Quote numbers exactly.", "", 1),
    ]
    assert (
        edits.undo({0, 2}).system
        == "You help, e.g. with orders. Returns take 14 days. Be calm. Quote numbers exactly.\n"
    )


def test_lines_that_hold_the_same_variable_are_one_edit():
    assert len(between("What is the capital of {input}?", "Name a city in {input}.").items) == 1


def test_a_final_newline_is_no_edit_and_other_spacing_is():
    assert between("Be brief.", "Be brief.\n\n").items == []
    assert between("a\n  b\n", "a\nb\n").items == [Edit("system", ("  b",), ("b",), 2)]


def test_a_prompt_that_is_new_is_one_edit():
    edits = Edits(Setup(), Setup(prompt="Be brief.\n{input}\n"))
    assert (len(edits.items), edits.undo({0}).prompt) == (1, None)


def test_the_model_and_each_parameter_are_edits_unless_the_provider_changed():
    old = Setup("openai", model="big", params={"seed": 1, "reasoning": {"effort": "high", "summary": "auto"}})
    new = Setup("openai", model="small", params={"reasoning": {"effort": "low", "summary": "auto"}, "top_p": 0.5})
    edits = Edits(old, new)
    assert [(edit.part, edit.removed, edit.added) for edit in edits.items] == [
        ("model", ("big",), ("small",)),
        ("params", ("seed: 1",), ()),
        ("params", ('reasoning.effort: "high"',), ('reasoning.effort: "low"',)),
        ("params", (), ("top_p: 0.5",)),
    ]
    assert edits.undo({2, 3}).request[:4] == ("small", None, None, {"reasoning": old.params["reasoning"]})
    assert edits.undo(range(4)).request == old.request
    assert Edits(old, Setup("anthropic", model="other")).items == []


@pytest.mark.parametrize("seed", range(40))
def test_undoing_an_edit_brings_back_what_it_removed_and_touches_no_other_word(seed):
    rng = random.Random(seed)
    sentences = [f"Word{number} other{number}." for number in range(12)]
    gaps = [rng.choice([" ", " ", "\n", "\n\n"]) for _ in sentences]
    old, new = ("".join(s + gap for s, gap in zip(sentences, gaps, strict=True) if rng.random() < 0.8) for _ in "ab")
    edits = between(old, new)
    for number, edit in enumerate(edits.items):
        wanted = [*new.split(), *" ".join(edit.removed).split()]
        for word in " ".join(edit.added).split():
            wanted.remove(word)
        assert sorted(edits.undo({number}).system.split()) == sorted(wanted)


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_git_applies_the_patch(tmp_path, ending):
    (tmp_path / "my prompt.txt").write_text(f"Be brief.\nSmile!{ending}")
    patch = unified_patch("my prompt.txt", f"Be brief.\nSmile!{ending}", "Be brief.\nQuote numbers.\n")
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "my prompt.txt").read_text() == f"Be brief.\nQuote numbers.{ending}"


def test_each_tool_is_an_edit_under_its_name():
    def tools(**descriptions):
        listed = [{"type": "function", "function": {"name": n, "description": d}} for n, d in descriptions.items()]
        return Setup("openai", params={"tools": listed})

    edits = Edits(tools(find="Finds", refund="Refunds"), tools(find="Finds", refund="Avoid", mail="Mails"))
    assert [edit.added for edit in edits.items] == [
        ('tools.refund.description: "Avoid"',),
        ('tools.mail: {"description": "Mails"}',),
    ]
    assert edits.undo({0}) == tools(find="Finds", refund="Refunds", mail="Mails")
    assert edits.undo({0, 1}) == tools(find="Finds", refund="Refunds")


@pytest.mark.parametrize("one_line", [False, True])
def test_each_edited_example_of_a_long_prompt_is_one_edit(one_line):
    def prompt(verb):
        text = json.dumps([{"question": f"Please {verb} order {n}", "label": "refund"} for n in range(100)], indent=2)
        return json.dumps(text) if one_line else text

    edits = between(prompt("cancel"), prompt("return"))
    found = [re.findall(r"(\w+) order (\d+)", "".join(edit.removed + edit.added)) for edit in edits.items]
    assert found == [[("cancel", str(n)), ("return", str(n))] for n in range(100)]


def test_a_long_insertion_and_a_moved_line_leave_the_rest_unedited():
    rules, added = [f"rule{n}" for n in range(200)], [f"new{n}" for n in range(120)]
    edits = between("\n".join(rules), "\n".join([rules[-1], *rules[:20], *added, *rules[20:-1]]))
    assert [(was, now) for was, now, _ in shown(edits)] == [("", n) for n in ("rule199", *added)] + [("rule199", "")]
