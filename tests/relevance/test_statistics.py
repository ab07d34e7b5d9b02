import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import kernel_core as kc
from kernel_core.relevance import combine_pvalues, log_ratio_sizes
from kernel_core.relevance.basis import Basis
from kernel_core.relevance.combining import RULES
from kernel_core.relevance.conditional import ConditionalSampler
from kernel_core.relevance.pcm import _unshrunk
from kernel_core.relevance.split_tests import mean_and_stderr, one_split_pvalue, two_split_pvalue
from tests.relevance.helpers import regression, run


def test_log_ratio_sizes_are_the_papers():
    assert [log_ratio_sizes(n)[0] for n in (200, 2000, 6000, 10000)] == [100, 1000, 4774, 8688]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("bonferroni", 0.04),
        ("first-quantile", 0.04),
        ("median", 0.06),
        ("hommel", 0.04 * 25 / 12),
        ("geometric", np.e * stats.gmean([0.01, 0.02, 0.04, 0.5])),
        ("harmonic", np.e * np.log(4) * stats.hmean([0.01, 0.02, 0.04, 0.5])),
        ("cauchy", 0.5 - np.arctan(np.tan(np.pi * (0.5 - np.array([0.01, 0.02, 0.04, 0.5]))).mean()) / np.pi),
    ],
)
def test_combining_formulas(rule, expected):
    assert combine_pvalues([0.5, 0.02, 0.01, 0.04], rule) == pytest.approx(expected)
    assert combine_pvalues([0.3], rule) == 0.3
    assert combine_pvalues([1, 1, 1], rule) == 1
    assert combine_pvalues([0, 0, 1], rule) < 1e-100


@pytest.mark.parametrize("rule", sorted(set(RULES) - {"cauchy"}))
@pytest.mark.parametrize("count", [2, 5])
def test_combining_is_valid_under_hostile_dependence(rule, count):
    u = (np.arange(400) + 0.5) / 400
    for p in ((u[:, None] + np.arange(count) / count) % 1, np.tile(u[:, None], count)):
        assert np.mean([combine_pvalues(row, rule) <= 0.1 for row in p]) <= 0.1


def test_split_statistics_match_scipy():
    rng = np.random.default_rng(0)
    first, second, units = rng.exponential(size=80), rng.exponential(size=80), np.arange(80)
    noisy = first - second + 2 * first.std() * np.random.default_rng(1).standard_normal(80)
    expected = stats.norm.cdf(stats.ttest_1samp(noisy, 0).statistic)
    assert one_split_pvalue(first, second, units, 2.0, np.random.default_rng(1)) == pytest.approx(expected)
    half = np.isin(units, np.random.default_rng(1).permutation(80)[:40])
    expected = stats.norm.cdf(stats.ttest_ind(first[half], second[~half], equal_var=False).statistic)
    assert two_split_pvalue(first, second, units, np.random.default_rng(1)) == pytest.approx(expected)


def test_copies_within_a_group_do_not_shrink_the_standard_error():
    values = np.random.default_rng(0).normal(size=30)
    assert mean_and_stderr(np.repeat(values, 7), np.repeat(np.arange(30), 7))[1] == pytest.approx(stats.sem(values))


def test_leverage_correction_matches_the_matrix_formula():
    rng = np.random.default_rng(0)
    basis, units, residual = (
        Basis(rng.normal(size=(30, 4))),
        rng.permutation(np.r_[0:4, np.repeat(np.arange(4, 8), [2, 2, 9, 13])]),
        rng.normal(size=(30, 2)),
    )
    for unit in range(8):
        rows = units == unit
        values, vectors = np.linalg.eigh(np.eye(rows.sum()) - basis.vectors[rows] @ basis.vectors[rows].T)
        np.testing.assert_allclose(
            _unshrunk(residual, basis, units)[rows], vectors / values**0.5 @ vectors.T @ residual[rows]
        )


def test_redrawn_features_keep_their_tie_to_the_others_and_lose_that_to_y():
    rng = np.random.default_rng(0)
    z, own = rng.normal(size=(2, 1500))
    X = np.column_stack([z**2 + 0.3 * own, z])
    sampler = ConditionalSampler(X, np.array([True, False]))
    noise = sampler.draw(sampler.donors(1, rng)[0])[:, 0] - z**2
    assert stats.median_abs_deviation(noise, scale="normal") == pytest.approx(0.3, rel=0.1)
    assert abs(np.corrcoef(noise, own)[0, 1]) < 0.1


def null_scores(learner, make, n_runs, **options):
    """The z-scores of single splits, which are standard normal if the test is calibrated."""
    results = [run(learner, *make(np.random.default_rng(seed)), [0], rng=seed, **options) for seed in range(n_runs)]
    pvalues = np.array([result.pvalues.iloc[0] for result in results])
    return stats.norm.isf(pvalues[pvalues < 1])


def confounded(shape, n=400):
    def make(rng):
        X = rng.normal(size=(n, 5))
        common = shape(X[:, 1:])
        X[:, 0] = common + 0.5 * X[:, 0]
        return X, common + rng.normal(size=n)

    return make


def test_default_is_uniform_under_a_correlated_null():
    assert stats.kstest(null_scores(Ridge(), confounded(lambda z: z[:, 0], 120), 150), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("learner", "shape"),
    [
        (Ridge(), lambda z: z[:, 0] ** 2),
        (Ridge(), lambda z: 3.0 * (z[:, 0] > 0.3)),
        (Ridge(), lambda z: 2 * np.tanh(z[:, 0] * z[:, 1])),
        (DecisionTreeRegressor(max_depth=2), lambda z: 2 * z[:, 0] + z[:, 1]),
        (KNeighborsRegressor(), lambda z: z[:, :3].sum(axis=1)),
    ],
)
def test_default_is_unbiased_where_a_poor_learner_fools_the_split_test(learner, shape):
    scores = null_scores(learner, confounded(shape), 24)
    assert scores.mean() < 3 / np.sqrt(len(scores))
    assert null_scores(learner, confounded(shape), 8, method="one-split", perturbation=0).mean() > 0.7


@pytest.mark.parametrize(("n", "d"), [(300, 100), (300, 200), (1000, 300)])
def test_default_is_unbiased_when_the_null_feature_is_a_blend_of_many_others(n, d):
    def make(rng):
        X = rng.normal(size=(n, d))
        blend = X[:, 1:] @ rng.normal(size=d - 1) / np.sqrt(d)
        X[:, 0] = blend + 0.5 * X[:, 0]
        return X, 2 * blend + rng.normal(size=n)

    assert null_scores(Ridge(50), make, 16).mean() < 0.9


def test_default_is_near_the_t_test_on_a_linear_model():
    X, y = regression(2000)
    y = y + 0.2 * X[:, 2]
    expected = 0.2 * np.sqrt(1000)
    assert stats.norm.isf(run(LinearRegression(), X, y, [2]).pvalues.iloc[0]) == pytest.approx(expected, abs=2)


def test_default_finds_a_pure_interaction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = X[:, 0] * X[:, 1] + 0.5 * rng.normal(size=600)
    pvalues = run(ExtraTreesRegressor(10, min_samples_leaf=3), X, y, [0, 2]).pvalues
    assert pvalues["0"] < 1e-4 < 0.01 < pvalues["2"]


def test_a_feature_that_the_others_determine_adds_nothing():
    X, y = regression()
    X[:, 3] = X[:, 0] - X[:, 1]
    assert run(Ridge(), X, y, [3], n_splits=3).pvalues.iloc[0] == 1


def test_noise_free_outcome():
    X, _ = regression()
    pvalues = run(LinearRegression(), X, X[:, 0] + X[:, 1]).pvalues
    assert pvalues["used"] < 1e-5 and pvalues["unused"] == 1


@pytest.mark.parametrize("method", ["pcm", "one-split"])
def test_groups_stop_a_learner_from_recognizing_patients(method):
    groups = np.repeat(np.arange(40), 8)

    def make(rng):
        return rng.normal(size=(40, 3))[groups] * [1, 0, 0] + 0.01 * rng.normal(size=(320, 3)), rng.normal(size=40)[
            groups
        ]

    assert null_scores(DecisionTreeRegressor(), make, 3, method=method).mean() > 3
    assert null_scores(DecisionTreeRegressor(), make, 20, method=method, groups=groups).mean() < 0.6


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
def test_tuning_adds_noise_only_for_a_learner_that_gains_from_copies():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 8))
    X[:, 1:6] = 0.95 * X[:, :1] + 0.31 * X[:, 1:6]
    y = 2 * X[:, 0] + rng.normal(size=1000)
    options = {"method": "one-split", "ratio": "adaptive", "perturbation": "adaptive"}
    shrunk = run(Ridge(500), X, y, {"copies": slice(1, 6)}, **options)
    assert shrunk["copies"].perturbation >= 4 and "most cautious" in shrunk.notes[0]
    assert run(Ridge(500), X, y, [slice(1, 6)], method="one-split").pvalues.iloc[0] < 0.001
    assert run(Ridge(), X, y, {"copies": slice(1, 6)}, **options)["copies"].perturbation <= 1


def test_adjustments_match_their_definitions():
    X, y = regression(d=6)
    frame = run(Ridge(), X, y + 0.2 * X[:, 2], range(6)).to_frame().sort_values("pvalue")
    p = frame["pvalue"].to_numpy()
    np.testing.assert_allclose(
        frame["holm_pvalue"], [min(1, max(p[j] * (6 - j) for j in range(i + 1))) for i in range(6)]
    )
    np.testing.assert_allclose(frame["fdr_pvalue"], [min(p[j] * 6 / (j + 1) for j in range(i, 6)) for i in range(6)])


def test_bad_pvalues_are_refused():
    with pytest.raises(kc.InputError, match="between 0 and 1"):
        combine_pvalues([0.1, np.nan])
