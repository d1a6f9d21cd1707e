"""Pure algorithms, held to a brute-force oracle on more inputs than runs could cover."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ciel_eval.checks.agreement import Confusion, best_threshold
from ciel_eval.checks.assignment import pair_up


def test_kappa_is_agreement_beyond_chance():
    assert Confusion(20, 5, 10, 15).kappa == pytest.approx((0.7 - 0.5) / (1 - 0.5))
    assert Confusion(9, 0, 1, 0).kappa == 0
    assert Confusion(4, 0, 0, 0).kappa is None


@given(st.lists(st.tuples(st.fractions(0, 1, max_denominator=40).map(float), st.booleans()), min_size=1))
def test_the_best_threshold_gives_its_table_and_no_other_does_better(scored):
    def table(threshold):
        return Confusion.of((good, score >= threshold) for score, good in scored)

    cuts = sorted({score for score, _ in scored})[1:]
    if not cuts:
        assert best_threshold(scored) is None
        return
    threshold, best = best_threshold(scored)
    assert table(threshold) == best
    assert best.kappa == max(table(cut).kappa for cut in cuts)


def test_the_matching_is_as_large_as_any():
    rng = random.Random(1)
    for _ in range(300):
        fitting = [[index for index in range(5) if rng.random() < 0.35] for _ in range(5)]
        fitting = [rng.choice(fitting) for _ in fitting]  # equal expectations share a list
        owners = pair_up(fitting)
        orders = itertools.permutations(range(5))
        assert len(owners) == max(sum(index in fitting[at] for at, index in enumerate(order)) for order in orders)
        assert len(set(owners.values())) == len(owners)
        assert all(index in fitting[owner] for index, owner in owners.items())
