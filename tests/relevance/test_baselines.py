import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import kernel_core as kc
from kernel_core import relevance
from kernel_core.studies.slides_data import LinearExample, NetworkExample
from tests.relevance.helpers import GROUPS, Spy, numbered, regression

X, y = regression()
RESAMPLING = [
    relevance.holdout_randomization_test,
    relevance.conditional_randomization_test,
    relevance.permutation_test,
    relevance.holdout_permutation_test,
]


@pytest.mark.parametrize("test", RESAMPLING)
def test_resampling_pvalues_add_one(test):
    result = test(LogisticRegression(), X, y > 0, GROUPS, n_resamples=19, rng=0)
    assert result.pvalues["used"] == 1 / 20 < result.pvalues["unused"]
    assert result.to_frame().loc["used", "ci_high"] < 0
    assert test(Spy(), numbered(X), y, {"ignored": [4]}, n_resamples=3, rng=0).pvalues["ignored"] == 1
    with pytest.raises(kc.InputError, match="no groups"):
        test(Ridge(), X, y, GROUPS, groups=np.arange(200))


def test_only_redrawing_spares_a_correlated_copy():
    rejected = np.zeros(4)
    for seed in range(6):
        X, y = regression(seed=seed)
        X[:, 2] = X[:, 0] + 0.3 * X[:, 2]
        rejected += [test(Ridge(100), X, y, [2], n_resamples=19, rng=seed).pvalues["2"] <= 0.05 for test in RESAMPLING]
    assert rejected[:2].max() <= 2 and rejected[2:].min() >= 5


def test_likelihood_ratio_matches_least_squares():
    rss = [np.linalg.lstsq(np.column_stack([np.ones(200), X[:, :k]]), y)[1][0] for k in (2, 4)]
    expected = stats.chi2.sf(200 * np.log(rss[0] / rss[1]), 2)
    assert relevance.likelihood_ratio_test(LinearRegression(), X, y, GROUPS).pvalues["unused"] == pytest.approx(
        expected
    )


def test_loco_is_wilcoxon_on_absolute_errors():
    spy = Spy()
    result = relevance.loco_test(spy, numbered(X), y, {"a": [1]}, rng=0)
    fitted, tested = (rows[0][:, -1].astype(int) for rows in (spy.fitted, spy.predicted))
    errors = [abs(y[tested] - Ridge().fit(Z[fitted], y[fitted]).predict(Z[tested])) for Z in (X, X[:, [0, 2, 3]])]
    assert result.pvalues["a"] == pytest.approx(stats.wilcoxon(*errors, alternative="less").pvalue)


def test_the_slides_data_have_the_stated_moments():
    X, y = LinearExample(40_000)(0)
    np.testing.assert_allclose(np.corrcoef(X.T)[0], 0.5 ** np.arange(5), atol=0.015)
    np.testing.assert_allclose(LinearRegression().fit(X, y).coef_, [0.02, 0.02, 0.02, 0, 0], atol=0.002)
    assert stats.kstest(X[:, 2], "uniform", (-1, 2)).pvalue > 0.001

    X, y = NetworkExample(40_000, 12, width=16, n_null=3)(0)
    np.testing.assert_allclose(np.cov(X.T)[4, 4:7], 0.16 * 0.25 ** np.arange(3), atol=0.004)
    slopes = LinearRegression().fit(X, y).coef_
    assert np.abs(slopes[:3]).max() < 0.1 * slopes[3:].min()

    X, _ = NetworkExample(20_000, 12, correlation=0, shared=0.2, n_null=3, n_observed=10, width=4)(0)
    np.testing.assert_allclose(np.corrcoef(X.T)[:2, 2:], [[0.2] * 8, [0] * 8], atol=0.03)


@pytest.mark.parametrize("test", [kc.relevance.loco_test, kc.relevance.likelihood_ratio_test])
def test_rounding_error_in_a_noiseless_outcome_is_not_evidence(test):
    X = np.random.default_rng(0).normal(size=(400, 12)).astype(np.float32)
    pvalues = test(LinearRegression(), X, 3 * X[:, 0] + 1, range(12), rng=0).pvalues
    assert pvalues["0"] < 1e-6 and (pvalues.drop("0") == 1).all()
