"""True nulls in which the feature and y share something that a plain learner and a linear fit both miss."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

import kernel_core as kc
from kernel_core.relevance.nuisance import TrendSearch


def coded_sites(rng, effect):
    site = rng.integers(60, size=600)
    shared, own = rng.normal(size=60)[site], rng.normal(size=600)
    return Ridge(), np.c_[shared + own, site], shared + effect * own + rng.normal(size=600)


def named_sites(rng, effect):
    site = rng.integers(200, size=1000)
    shared, own = rng.normal(size=200)[site], rng.normal(size=1000)
    X = pd.DataFrame({"feature": shared + own, "site": [f"site {number}" for number in site]})
    learner = make_pipeline(make_column_transformer(("passthrough", ["feature"])), Ridge())
    return learner, X, shared + effect * own + rng.normal(size=1000)


def flag(rng, effect):
    others, own = rng.normal(size=(600, 4)), rng.normal(size=600)
    both = (others[:, 0] > 0) & (others[:, 1] > 0)
    return Ridge(), np.c_[both + 0.15 * own, others], 2 * both + 0.5 * (effect * own + rng.normal(size=600))


def tripled_survey(rng, effect):
    X = rng.integers(1, 6, size=(200, 5))
    y = effect * 4 * (X[:, 0] - 3) + rng.normal(size=200) > 0
    return DecisionTreeClassifier(), np.tile(X, (3, 1)), np.tile(y, 3)


@pytest.mark.parametrize("source", [coded_sites, named_sites, flag, tripled_survey])
def test_the_null_is_kept_and_an_effect_is_found(source):
    def rejected(seed, effect):
        data = source(np.random.default_rng(seed), effect)
        return kc.relevance_test(*data, {"first": [0]}, n_splits=2, rng=seed, progress=False).pvalues["first"] <= 0.05

    assert sum(rejected(seed, 0.0) for seed in range(20)) <= 3
    assert all(rejected(seed, 0.5) for seed in range(3))


@pytest.mark.parametrize("jitter", [0.0, 0.02])
def test_repeated_outcomes_of_each_patient_keep_their_power(jitter):
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(150), 4)
    traits = rng.normal(size=(150, 5))
    X = traits[patient] + jitter * rng.normal(size=(600, 5))
    y = (traits[:, 0] + rng.normal(size=150))[patient] + 0.5 * rng.normal(size=600)
    pvalues = kc.relevance_test(Ridge(), X, y, {"used": [0], "idle": [1]}, groups=patient, rng=0).pvalues
    assert pvalues["used"] < 0.01 and pvalues["idle"] > 0.05


SHAPES = {
    "maximum": lambda z: z.max(axis=1),
    "median": lambda z: np.median(z, axis=1),
    "count": lambda z: (z > 0.5).sum(axis=1),
    "size of a sum": lambda z: np.abs(z.sum(axis=1)),
    "exclusive or": lambda z: np.sign(z[:, 0] * z[:, 1]),
}


def shared_shape_pvalue(shape, n_others, seed, effect=0.0, **options):
    """For a feature that follows the same function of the other columns as y does."""
    rng = np.random.default_rng(seed)
    others, own = rng.normal(size=(600, n_others)), rng.normal(size=600)
    shared = stats.zscore(shape(others))
    X, y = np.c_[shared + own / 2, others], shared + effect * own + rng.normal(size=600)
    return kc.relevance_test(Ridge(), X, y, [0], rng=seed, progress=False, **options).pvalues["0"]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_function_of_many_columns_that_both_follow_is_not_an_effect(shape):
    def score(seed, effect):
        return stats.norm.isf(shared_shape_pvalue(shape, 13, seed, effect, n_splits=1))

    assert np.mean([score(seed, 0.0) for seed in range(9)]) < 1  # Three standard errors.
    assert min(score(seed, 0.7) for seed in range(2)) > 2


@pytest.mark.parametrize(
    "shape",
    [lambda z: z[:, 0] / (1 + z[:, 1] ** 2 + z[:, 2] ** 2), lambda z: (z[:, :1] > z).sum(axis=1)],
    ids=["ratio", "rank"],
)
def test_a_shared_function_that_is_hard_to_see_is_not_found_by_one_split_in_five(shape):
    assert sum(shared_shape_pvalue(shape, 9, seed) <= 0.05 for seed in range(25)) <= 3


def test_the_network_still_counts_when_the_search_for_trends_has_filled_the_basis(monkeypatch):
    def score(seed):
        return stats.norm.isf(shared_shape_pvalue(SHAPES["size of a sum"], 13, seed, n_splits=1))

    def fill_with_noise(search, targets, thorough):
        search._basis.add(np.random.default_rng(0).normal(size=(300, 300)))
        return []

    monkeypatch.setattr(TrendSearch, "remove", fill_with_noise)
    assert np.mean([score(seed) for seed in range(4)]) < 1.5


def test_a_feature_that_is_a_curved_function_of_the_others_is_found_where_it_acts_on_y():
    penguins = kc.data.penguins().dropna(subset=["body_mass_g"])
    mass = penguins.pop("body_mass_g")
    learner = kc.relevance.ready_made_learner("linear", penguins, mass)
    pvalues = [kc.relevance_test(learner, penguins, mass, ["sex"], rng=seed).pvalues["sex"] for seed in range(3)]
    assert max(pvalues) < 0.05  # Least squares gives it a t of 8.


def test_labels_that_follow_the_rest_of_a_real_image_do_not_implicate_its_centre():
    images, labels = kc.data.mnist_7_9()
    images, centre = images / np.float32(255), kc.relevance.rectangle((28, 28), (7, 16), (9, 16))
    teacher = MLPClassifier(64, tol=1e30, n_iter_no_change=20, random_state=0)
    chance = teacher.fit(images[:4000, ~centre], labels[:4000]).predict_proba(images[4000:, ~centre])[:, 1]
    scores = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = rng.choice(len(chance), 3000, replace=False)
        X, y = images[4000 + rows], rng.uniform(size=3000) < chance[rows]
        result = kc.relevance_test(Ridge(30), X, y, {"centre": centre}, n_splits=1, rng=seed, progress=False)
        scores.append(stats.norm.isf(result.pvalues["centre"]))
    assert np.mean(scores) < 1.25


def test_a_result_that_needs_the_network_depends_on_neither_units_nor_threads():
    images, labels = kc.data.mnist_7_9()
    X, y, centre = images[:1200] / 255, labels[:1200] + np.random.default_rng(0).normal(size=1200), np.s_[7:16, 9:16]
    pvalues = []
    for threads, target in ((1, y), (2, y), (1, 32 - 1.8 * y)):
        with threadpool_limits(threads):
            pvalues.append(kc.relevance_test(Ridge(30), X, target, {"c": centre}, n_splits=1, rng=0).pvalues["c"])
    np.testing.assert_allclose(pvalues, pvalues[0], rtol=1e-5)
