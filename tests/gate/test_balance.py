"""Main's balance: the confirmed loss since its best level, which --max-drop bounds."""

import pytest

from tests.support.scripted import EXACT, TARGET, rubric


def series(gate, start, changes, **settings):
    """Yield the outcome of each change in turn. One that passes is merged, and becomes the baseline."""
    cases = start
    baseline = gate.main({name: (given,) * 4 for name, given in cases.items()}, **settings)
    for change in changes:
        outcome = gate.change(changed := change(cases), baseline, repeats=4, **settings)
        yield outcome
        if outcome.status == "pass":
            baseline, cases = outcome, changed


def trade(lost, gained):
    def change(cases):
        passing, failing = ([name for name in cases if cases[name] is way] for way in (True, False))
        return cases | dict.fromkeys(passing[:lost], False) | dict.fromkeys(failing[:gained], True)

    return change


@pytest.mark.parametrize("setup", [TARGET, EXACT])
def test_max_drop_bounds_the_loss_since_the_best_level_and_gains_pay_it_off(gate, setup):
    steps = [(0, 4), (4, 1), (4, 1), (3, 1), (1, 0), (0, 0), (0, 2), (2, 0), (1, 0)]
    start = {f"c{n}": n >= 6 for n in range(20)}
    outcomes = list(series(gate, start, [trade(*step) for step in steps], max_drop=0.25, setup=setup))
    assert [one.status for one in outcomes] == ["pass", "pass", "fail", "pass", "fail", "pass", "pass", "pass", "fail"]
    assert (list(outcomes[1].concerns), outcomes[5].is_green) == (["broken"], True)
    assert outcomes[5].decision["balances"] == {"pass_rate": 0.25}


def test_a_run_that_is_stopped_hands_the_balance_on(gate):
    [lost] = series(gate, dict.fromkeys("abcd", True), [trade(1, 0)], max_drop=0.5)
    stopped = gate.change(dict.fromkeys("abcd", True), lost, max_calls=2)
    assert (stopped.status, stopped.decision["balances"]) == ("error", {"pass_rate": 0.25})


@pytest.mark.parametrize("setup", [TARGET, EXACT])
def test_a_score_cannot_decline_in_small_steps(gate, setup):
    steps = [lambda cases, score=score: dict.fromkeys(cases, score) for score in (0.881, 0.862, 0.9, 0.881)]
    outcomes = list(series(gate, dict.fromkeys("abcdefgh", 0.9), steps, checks=[rubric], setup=setup))
    assert ([one.status for one in outcomes], outcomes[0].is_green) == (["pass", "fail", "pass", "pass"], False)


@pytest.mark.parametrize("cases", [2, 3])
def test_a_small_step_down_is_not_green_in_a_tiny_suite_with_one_answer_on_main(gate, cases):
    assert not gate({f"c{n}": ((0.99,), 0.971) for n in range(cases)}, size=cases, checks=[rubric]).is_green
