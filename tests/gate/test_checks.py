"""The unit is a check of a case, so a case that already fails can still get worse."""

from random import Random

import pytest

from tests.support.scripted import EXACT, GIT, PASSES, TARGET, crash

CHECKED = {"expected": None, "checks": ["contains:sorry", "contains:please", "regex:refund"]}


def lacking(*words):
    return " ".join(word for word in ("well", "sorry", "please", "refund") if word not in words)


def one_case(gate, before, now, fields=None, **options):
    return gate({"a": ((before,) * 4, now)}, size=2, fields={"a": CHECKED | (fields or {})}, **options)


@pytest.mark.parametrize("setup", [TARGET, GIT, EXACT])
@pytest.mark.parametrize("fields", [{}, {"critical": True}, {"known_failure": "the wording"}])
def test_a_failing_case_that_fails_another_check_is_broken(gate, setup, fields):
    options = {"setup": setup, "fields": {"a": CHECKED | fields}, "old": {"a": [lacking("sorry")]}}
    baseline = gate.main({"a": (lacking("sorry"),) * 4, "b": True}, **options)
    outcome = gate.change({"a": lacking("sorry", "refund"), "b": True}, baseline, **options)
    assert (outcome.failures["broken"], outcome["tallies"]["a"]["check"]) == (["a"], "regex")
    assert outcome["known_failures"] == outcome["still_failing"] == []
    assert gate.change({"a": lacking("sorry"), "b": True}, baseline, **options).is_green


@pytest.mark.parametrize(
    "now",
    [lacking("refund"), lacking("sorry", "please"), crash()],
    ids=["another check", "another argument", "a crash"],
)
def test_every_way_to_fail_anew_counts_and_the_verdict_quotes_no_checks_argument(gate, now):
    outcome = one_case(gate, lacking("sorry"), now, max_errors=1)
    assert outcome["broken"] == ["a"]
    assert not [word for word in ("please", "refund") if word in str(outcome.reasons)]


def test_the_same_check_failing_at_another_turn_counts(gate):
    def rude_at(word):
        return lambda request: "no" if request.messages[-1].content == word else "sorry"

    turns = [{"say": word, "checks": ["contains:sorry"]} for word in ("one", "two")]
    dialogue = {"query": None, "checks": None, "dialogue": turns}
    assert one_case(gate, rude_at("one"), rude_at("two"), dialogue)["broken"] == ["a"]


@pytest.mark.parametrize(("now", "broken"), [(lacking("sorry"), []), (lacking("sorry", "please"), ["a"])])
def test_against_a_redacted_baseline_checks_are_known_by_name_and_number(gate, now, broken):
    assert one_case(gate, lacking("sorry"), now, main={"redact": True})["broken"] == broken


def test_half_a_fix_is_no_regression_and_pays_for_no_break(gate):
    cases = {"a": ((lacking("sorry", "refund"),) * 4, lacking("sorry"))}
    assert gate(cases, size=3, fields={"a": CHECKED}).is_green
    assert gate({**cases, "b": (PASSES, False)}, size=3, fields={"a": CHECKED}).status == "fail"


@pytest.mark.parametrize("seed", range(4))
def test_a_case_with_many_noisy_checks_is_not_broken_by_failing_some_new_one_each_time(gate, seed):
    rng = Random(seed)

    def draw(request):
        return " ".join(f"<{n}>" for n in range(40) if rng.random() >= 0.1)

    assert one_case(gate, draw, draw, {"checks": [f"contains:<{n}>" for n in range(41)]}).status == "pass"
