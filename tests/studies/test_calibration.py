import numpy as np
import pytest
from scipy import integrate, stats

import kernel_core as kc
from kernel_core.studies import calibration


@pytest.mark.parametrize("rejected, n", [(0, 10), (3, 40), (10, 10), (600, 12_000)])
def test_rejection_rate_has_the_exact_binomial_interval(rejected, n):
    rate = kc.studies.rejection_rate([0.05] * rejected + [0.051] * (n - rejected), level=0.9)
    assert (rate.rejected, rate.n, rate.rate) == (rejected, n, rejected / n)
    assert (rate.low, rate.high) == pytest.approx(stats.binomtest(rejected, n).proportion_ci(0.9))


def test_no_pvalues_give_no_rate_and_empty_plots():
    assert np.isnan(kc.studies.rejection_rate([]).rate)
    assert np.isnan(kc.studies.uniformity([]))
    assert [part.size for part in (*kc.studies.qq_points([]), *kc.studies.uniform_band(0))] == [0] * 5


@pytest.mark.parametrize("bad", [[0.5, np.nan], [1.5], [-0.1], ["a"]])
def test_what_is_no_pvalue_is_refused(bad):
    with pytest.raises(kc.InputError, match="p-values must"):
        kc.studies.qq_points(bad)


def test_coverage_agrees_with_an_integral_over_two_order_statistics():
    low, high = calibration.order_bounds(np.array([1, 2]), 2, 0.3)
    inside, _ = integrate.quad(lambda u: 2 * max(high[1] - max(u, low[1]), 0), low[0], high[0], points=[low[1]])
    assert calibration.coverage(2, 0.3) == pytest.approx(inside, rel=1e-9)


@pytest.mark.parametrize("n, level", [(1, 0.95), (7, 0.95), (100, 0.8), (300, 0.95)])
def test_the_band_holds_whole_samples_as_often_as_it_says(n, level):
    samples = np.sort(np.random.default_rng(n).random((10_000, n)))
    _, low, high = kc.studies.uniform_band(n, level)
    held = np.all((low < samples) & (samples < high), axis=1)
    assert stats.binomtest(held.sum(), held.size, level).pvalue > 0.001


def test_the_band_keeps_its_level_far_beyond_the_sizes_that_are_solved():
    assert calibration.coverage(20_000, calibration.local_level(20_000, 0.95)) == pytest.approx(0.95, abs=0.002)


def test_thinning_keeps_both_tails_and_true_ranks():
    pvalues = np.random.default_rng(0).random(100_000)
    expected, observed = kc.studies.qq_points(pvalues, max_points=900)
    ranks = np.rint(expected * 100_001).astype(int)
    assert len(ranks) <= 900
    assert set(range(1, 21)) | set(range(99_981, 100_001)) <= set(ranks)
    assert np.array_equal(observed, np.sort(pvalues)[ranks - 1])
