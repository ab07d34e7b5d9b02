"""Mistakes that dnn-inference 0.16 makes."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import kernel_core as kc
from tests.relevance.helpers import Spy, ids, numbered, regression, run

METHODS = ["pcm", "one-split", "two-split"]


@pytest.mark.parametrize("method", METHODS)
def test_vector_and_column_do_not_broadcast(method):
    X, y = regression(400)

    def column_predictor(X, y):
        model = Ridge().fit(X, y)
        return lambda X: model.predict(X)[:, None]

    expected = run(Ridge(), X, y, method=method).pvalues
    assert expected["used"] < 0.01
    for learner, target in ((Ridge(), y[:, None]), (column_predictor, y)):
        np.testing.assert_allclose(run(learner, X, target, method=method).pvalues, expected, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_outputs_of_one_row_count_as_one_row(method):
    X, y = regression()
    once, ten_times = (run(Ridge(), X, target, method=method) for target in (y, np.tile(y[:, None], 10)))
    np.testing.assert_allclose(ten_times["used"].stderr, once["used"].stderr)
    np.testing.assert_allclose(np.log(ten_times.pvalues["used"]), np.log(once.pvalues["used"]), rtol=0.15)


def test_repeated_splits_differ():
    X, y = regression()
    spy = Spy()
    result = run(spy, numbered(X), y, {"a": [2]}, n_splits=5)
    assert len({frozenset(ids(rows)) for rows in spy.fitted}) == 5
    assert len(set(result["a"].split_pvalues)) == 5


@pytest.mark.parametrize("method", ["one-split", "two-split"])
def test_tuning_never_sees_inference_rows(method):
    X, y = regression(300)
    spy = Spy()
    run(spy, numbered(X), y, {"a": [2]}, method=method, ratio="adaptive", perturbation="adaptive", n_splits=3)
    assert len(spy.fitted) == 4 + 2 * 3
    tuning = set().union(*map(ids, spy.fitted[:4] + spy.predicted[:4]))
    inference = set().union(*map(ids, spy.predicted[4:]))
    assert len(tuning) == 120 and inference and not tuning & inference


@pytest.mark.parametrize("options", [{"method": m} for m in METHODS] + [{"method": "one-split", "ratio": "adaptive"}])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (-1.8, 273)])
def test_units_of_y_do_not_matter(options, scale, shift):
    X, y = regression()
    expected = run(Ridge(), X, y, **options).pvalues
    np.testing.assert_allclose(run(Ridge(), X, scale * y + shift, **options).pvalues, expected, rtol=1e-5)


def test_nan_is_an_error_not_an_accepted_null():
    X, y = regression()
    with pytest.raises(kc.InputError, match="first in row 7"):
        run(Ridge(), X, np.where(np.arange(200) == 7, np.nan, y))
    X[7, 1] = np.nan
    with pytest.raises(kc.InputError, match="NaN"):
        run(Ridge(), X, y)
    with pytest.raises(kc.InputError, match="NaN"):
        run(lambda X, y: lambda X: X.sum(axis=1) * np.nan, X, y)


def test_default_loss_suits_the_outcome():
    X, y = regression(2000)
    result = run(Ridge(), X, y, method="one-split")
    low, high = result["used"].confidence_interval(0.999)
    assert result.loss == "squared" and low < -(1.5**2) < high
    assert run(LogisticRegression(), X[:200], y[:200] > 0).loss == "cross-entropy"


def test_fill_values_come_from_the_estimation_rows():
    X, y = regression()
    spy = Spy()
    run(spy, numbered(X), y, {"a": [0]}, method="one-split")
    mean = spy.fitted[0][:, 0].mean()
    np.testing.assert_allclose(spy.fitted[1][:, 0], mean)
    np.testing.assert_allclose(spy.predicted[1][:, 0], mean)
    assert abs(mean - X[:, 0].mean()) > 1e-3
