"""Limits on a rise in cost, tokens or the time to the first token, which all vary from run to run."""

from random import Random

import pytest

from ciel_eval.core.provider import Usage
from ciel_eval.core.run import Policy
from tests.support.builders import answer
from tests.support.gating import decide, found, metric, runs


def verdict_of(before, now, name="cost", **policy):
    def using(amount):
        return answer(True, cost=amount, usage=Usage(round(1000 * amount)))

    cases = {f"c{n}": ((using(old),), using(new)) for n, (old, new) in enumerate(zip(before, now, strict=True))}
    return decide(*runs(cases, size=len(cases), policy=Policy(max_rise={name: 0.2}, **policy)))


def noisy_tasks(rng, factor=1):
    return [factor * rng.lognormvariate(0, 0.6) for _ in range(20)]


@pytest.mark.parametrize("name", ["cost", "tokens", "cost_per_request"])
def test_noise_over_the_limit_rarely_blocks_and_a_real_rise_does(name):
    rng = Random(0)
    unchanged = [verdict_of(noisy_tasks(rng), noisy_tasks(rng), name) for _ in range(60)]
    assert sum("rise_in_noise" in found(verdict.remarks) for verdict in unchanged) > 5
    assert sum(verdict.status == "fail" for verdict in unchanged) <= 1
    assert verdict_of(noisy_tasks(rng), noisy_tasks(rng, 3), name).status == "fail"


def test_one_runaway_case_blocks_and_is_named_first():
    rng = Random(0)
    verdict = verdict_of(noisy_tasks(rng), [*noisy_tasks(rng)[:-1], 100])
    assert (found(verdict.failures)["rise"][0], metric(verdict, "cost").status) == ("c19", "worse")


@pytest.mark.parametrize(("before", "now"), [([1] * 3, [1.3] * 3), ([1] * 10, [1] * 9 + [4])])
def test_with_no_sign_of_noise_the_limit_is_exact(before, now):
    assert verdict_of(before, now).status == "fail"


def test_a_deterministic_target_has_no_noise():
    assert [verdict_of([1, 1], [0.5, 2], deterministic=exact).status for exact in (False, True)] == ["pass", "fail"]


def test_the_time_to_the_first_token_takes_limits_and_is_left_out_where_nothing_streams():
    def verdict(before, now, **policy):
        cases = {f"c{n}": ((answer(True, first_token_ms=before),), answer(True, first_token_ms=now)) for n in range(10)}
        return decide(*runs(cases, size=10, policy=Policy(**policy)))

    slower = verdict(100, 300, max_rise={"first_token_p50": 0.5}, maximums={"first_token_p95": 200})
    assert (list(found(slower.failures)), metric(slower, "first_token_p95").status) == (["limit", "rise"], "worse")
    assert not [change for change in verdict(None, None).comparison.metrics if change.name.startswith("first_token")]
    assert verdict(None, None, maximums={"first_token_p95": 200}).status == "error"
