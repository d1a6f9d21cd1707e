from collections import Counter
from itertools import combinations, product
from random import Random
from statistics import fmean, pstdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from ciel_eval.gate.stats import (
    Counts,
    chance_if_noisy,
    chance_of_losing,
    chance_of_share,
    mean_interval,
    permutation_test,
    share_interval,
    signed_ranks,
    stratified_test,
    stratified_z,
)

LOST, GAINED = Counts(1, 1, 0, 1), Counts(0, 1, 1, 1)


@pytest.mark.parametrize(("lost", "gained"), [(1, 0), (7, 0), (5, 5), (12, 30), (209, 152), (5200, 5000), (499, 43)])
def test_one_answer_a_side_is_mcnemars_exact_test(lost, gained):
    expected = stats.binomtest(gained, lost + gained, alternative="less").pvalue
    p_value = stratified_test(+Counter({LOST: lost, GAINED: gained}))
    assert p_value == pytest.approx(max(1e-12, expected), rel=1e-6 if lost < 1000 else 1e-3)


@pytest.mark.parametrize(("old", "new"), [(10, 6), (10, 9), (7, 2), (3, 8)])
def test_one_case_is_fishers_exact_test(old, new):
    expected = stats.fisher_exact([[new, 10 - new], [old, 10 - old]], alternative="less").pvalue
    assert stratified_test({Counts(old, 10, new, 10): 1}) == pytest.approx(expected)


SIDE = st.lists(st.booleans(), min_size=1, max_size=3)


@pytest.mark.parametrize("seed", range(3))
def test_the_permutation_test_equals_scipys_exact_permutation_test(seed):
    rng = Random(seed)
    differences = [-1.0] + [rng.randint(-20, 12) / 20 for _ in range(9)]
    expected = [
        stats.permutation_test((differences,), sum, permutation_type="samples", alternative=side, vectorized=False)
        for side in ("less", "greater")
    ]
    assert permutation_test(differences) == pytest.approx([test.pvalue for test in expected], abs=0.003)


def test_the_permutation_test_stays_close_to_exact_for_many_differences():
    exact = stats.binomtest(950, 2000, alternative="less").pvalue
    assert permutation_test([-0.5] * 1050 + [0.5] * 950)[0] == pytest.approx(exact, rel=0.1)


def test_signed_ranks_give_wilcoxons_test():
    differences = [-(1.5**rank) * (-1 if rank in (2, 5, 20) else 1) for rank in range(1, 21)]
    expected = stats.wilcoxon(differences, alternative="less", method="exact").pvalue
    assert permutation_test(signed_ranks(differences))[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "gain"), [(0.02, 0), (0.1, 0), (0.15, 0), (0.1, 0.1), (0.3, 0.05), (0.5, 0), (0.9, 0)]
)
def test_the_interval_covers_the_truth_at_20_cases(loss, gain):
    counts = [(lost, gained, 20 - lost - gained) for lost in range(21) for gained in range(21 - lost)]
    intervals = [share_interval([-1] * lost + [1] * gained + [0] * same) for lost, gained, same in counts]
    covering = [count for count, (low, high) in zip(counts, intervals, strict=True) if low <= gain - loss <= high]
    assert stats.multinomial.pmf(covering, 20, [loss, gain, 1 - loss - gain]).sum() >= 0.95


def test_the_interval_claims_no_certainty_when_nothing_moved():
    assert share_interval([0] * 20) == pytest.approx((-0.134, 0.134), abs=0.001)
    assert share_interval([-1] * 20)[0] == -1


@pytest.mark.parametrize("cases", [5, 20, 500])
def test_the_interval_of_a_mean_is_students(cases):
    differences = [Random(n).gauss(30, 100) for n in range(cases)]
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    low, high = mean_interval(differences)
    assert (low + high, high - low) == pytest.approx((sum(expected), expected.high - expected.low), rel=0.004)


@pytest.mark.parametrize("counts", [(4, 4, 0, 8), (4, 4, 10, 64), (3, 4, 2, 32), (1, 1, 1, 180)])
def test_the_chance_of_a_fluke_is_the_mean_over_every_chance_of_passing(counts):
    agreeing, record, held, answers = counts

    def chance(p):
        return stats.binom.pmf(agreeing, record, p) * stats.binom.cdf(held, answers, p)

    assert chance_if_noisy(*counts) == pytest.approx(integrate.quad(chance, 0, 1, points=[0.05])[0])


@pytest.mark.parametrize(("size", "net_lost"), [(3, 3), (4, 2), (6, 0), (5, -1)])
def test_the_chance_of_a_groups_share_equals_counting_every_group(size, net_lost):
    losses = [sum(group) for group in combinations([1] * 4 + [-1] * 3 + [0] * 5, size)]
    assert chance_of_share(size, net_lost, 12, 4, 3) == pytest.approx(fmean(lost >= net_lost for lost in losses))


@given(st.lists(st.tuples(SIDE, SIDE, st.integers(1, 3)), max_size=3))
def test_the_stratified_test_equals_counting_every_shuffle(cases):
    seen = sum(weight * sum(new) for _, new, weight in cases)
    shuffles = [[weight * sum(pick) for pick in combinations(old + new, len(new))] for old, new, weight in cases]
    totals = [sum(choice) for choice in product(*shuffles)]
    counts = Counter(Counts.of(old, new)._replace(weight=weight) for old, new, weight in cases)
    assert stratified_test(counts) == pytest.approx(sum(total <= seen for total in totals) / len(totals))
    assert stratified_z(counts) * pstdev(totals) == pytest.approx(fmean(totals) - seen)


def test_meeting_one_old_answer_again_adds_less_proof_than_meeting_another():
    assert chance_of_losing((15,), 0) == pytest.approx(1 / 16)
    assert chance_of_losing((1,) * 4, 1) == pytest.approx(5 / 16)
