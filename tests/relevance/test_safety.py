"""Ways in which a user's objects or habits could give a wrong p-value, or lose their work."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline

import kernel_core as kc
from tests.relevance.helpers import regression, run

X, y = regression()
QUICK = {"fit_params": {"epochs": 2}, "n_jobs": 1, "features": {"used": [0]}}


def sequential(*body):
    return keras.Sequential([keras.Input((4,)), *body])


def compiled(model):
    model.compile(keras.optimizers.Adam(0.03), "mse")
    return model


def unchanged(model, before):
    return all(np.array_equal(*pair) for pair in zip(model.get_weights(), before, strict=True))


def test_keras_weights_behind_a_closure_need_pretrained_and_never_change():
    body = sequential(layers.Dense(4), layers.BatchNormalization())
    before = body.get_weights()

    def around(function):
        return compiled(sequential(layers.Lambda(function, output_shape=(4,)), layers.Dense(1)))

    model = around(lambda x: body(x, training=False))
    with pytest.raises(kc.InputError, match="not its own"):
        run(model, X, y, **QUICK)
    assert 0 <= run(model, X, y, pretrained=True, **QUICK).pvalues["used"] <= 1
    with pytest.raises(kc.InputError, match="training=False"):
        run(around(lambda x: body(x)), X, y, pretrained=True, **QUICK)
    assert unchanged(body, before)


@pytest.mark.parametrize("built", [True, False])
def test_a_keras_layer_that_copies_share_must_be_frozen_and_pretrained(built):
    body = sequential(layers.Dense(4)) if built else layers.Dense(4)

    class Net(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.body, self.head = body, layers.Dense(1)

        def call(self, x):
            return self.head(self.body(x))

    before = body.get_weights()
    for learner, pretrained in ((compiled(Net()), False), (compiled(Net()), True), (lambda: compiled(Net()), False)):
        with pytest.raises(kc.InputError, match="same model or layer"):
            run(learner, X, y, pretrained=pretrained, **QUICK)
    before = before or body.get_weights()
    body.trainable = False
    with pytest.raises(kc.InputError, match="pretrained=True"):
        run(compiled(Net()), X, y, **QUICK)
    assert 0 <= run(compiled(Net()), X, y, pretrained=True, **QUICK).pvalues["used"] <= 1
    assert unchanged(body, before)


class Descent:
    """Goes on from the weights that it has."""

    def __init__(self):
        self.weights = np.zeros(4)

    def fit(self, X, y):
        for _ in range(20):
            self.weights += 0.2 * X.T @ (y - self.predict(X)) / len(X)
        return self

    def predict(self, X):
        return X @ self.weights


class Wrapper:
    def __init__(self):
        self.inner = SGDRegressor(warm_start=True, random_state=0)

    def fit(self, X, y):
        self.inner.fit(X, y)
        return self

    def predict(self, X):
        return self.inner.predict(X)


@pytest.mark.parametrize("kind", [Descent, Wrapper])
def test_a_fitted_object_that_cannot_be_cloned_is_refused(kind):
    fitted = kind().fit(X, y)
    for learner in (fitted, lambda: fitted):
        with pytest.raises(kc.InputError, match="Pass its class"):
            run(learner, X, y)
    assert run(kind, X, y).pvalues.equals(run(kind(), X, y).pvalues)
    assert run(fitted, X, y, pretrained=True).pvalues["used"] < 0.001


def test_weights_deeper_inside_a_learner_are_refused():
    holder = Wrapper()
    holder.network = sequential(layers.Dense(1))
    for learner in (make_pipeline(Wrapper().fit(X, y)), holder):
        with pytest.raises(kc.InputError, match="already has weights"):
            run(learner, X, y)


@pytest.mark.parametrize("data", [X, pd.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))])
def test_zeros_and_ones_are_not_read_as_column_numbers(data):
    for mask in ([0, 0, 1, 0], np.array([0.0, 0, 1, 0]), [1, 1, 1, 1]):
        with pytest.raises(kc.InputError, match="not booleans"):
            run(Ridge(), data, y, {"g": mask})
    assert run(Ridge(), data, y, {"g": [0, 1]}).pvalues["g"] < 0.001


@pytest.mark.parametrize("name", ["ModelCheckpoint", "CSVLogger", "BackupAndRestore"])
def test_callbacks_that_write_files_are_refused(name, tmp_path):
    path = tmp_path / "best.keras"
    path.write_text("a week of training")
    callback = getattr(keras.callbacks, name)(str(path))
    with pytest.raises(kc.InputError, match=f"{name} callback. Leave it out"):
        run(compiled(sequential(layers.Dense(1))), X, y, fit_params={"epochs": 1, "callbacks": [callback]})
    assert path.read_text() == "a week of training"


@pytest.mark.parametrize("method", ["pcm", "one-split"])
def test_a_finite_divergence_is_an_error_but_an_outlier_is_not(method):
    with pytest.raises(kc.InputError, match="diverged"):
        run(SGDRegressor(learning_rate="constant", eta0=10), X, y, method=method)
    outlying = X.copy()
    outlying[::50, 1] = 1e7
    assert run(lambda X, y: lambda X: X[:, 1], outlying, y, method=method).pvalues["unused"] > 0.01


@pytest.mark.parametrize("method", ["one-split", "two-split"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_error_is_no_evidence(method, dtype):
    data = X.astype(dtype)
    pvalues = run(LinearRegression(), data, data[:, 0], range(4), method=method).pvalues
    assert pvalues.iloc[0] < 0.001 and (pvalues.iloc[1:] == 1).all()
    assert run(LinearRegression(), X, X[:, 0] + 1e-7 * X[:, 1], [1], method=method).pvalues["1"] < 0.001


def test_units_of_y_do_not_matter_behind_a_reshaping_layer():
    model = compiled(sequential(layers.Dense(1), layers.Flatten(), layers.Activation("linear"), layers.Reshape(())))
    first, second = (run(model, X, target, **QUICK)["used"] for target in (y, 1000 * y + 5000))
    assert second.pvalue == pytest.approx(first.pvalue, rel=1e-3)
    assert second.risk_difference == pytest.approx(1e6 * first.risk_difference, rel=1e-3)


def test_logits_are_not_read_as_probabilities():
    def fit(X, y, link):
        model = LogisticRegression().fit(X, y)
        return lambda X: link(model.decision_function(X))

    with pytest.raises(kc.InputError, match="sigmoid"):
        run(fit, X, y > 0, fit_params={"link": np.asarray})
    assert run(fit, X, y > 0, fit_params={"link": expit}).pvalues["used"] < 0.001
    assert run(lambda X, y: Ridge().fit(X, y), X, y > 0).pvalues["used"] < 0.001


def test_errors_name_the_remedy():
    codes = np.digitize(y, [-1, 1])
    for learner, target, options, message in [
        (LogisticRegression(), np.array(["", "no", "yes"])[codes], {}, "blank .* Drop those rows"),
        (LogisticRegression(), pd.Series(np.array([" ", "no", "yes"])[codes]), {}, "blank .* Drop those rows"),
        (Ridge(), np.where(y > 3, "n/a", y.astype(str)), {}, "'n/a', which is not one"),
        (Ridge(), y, {"fit_params": {"epochs": 3}}, "'epochs', which Ridge.fit does not take"),
        (lambda X, y, epochs=1: None, y, {"fit_params": {"epoch": 3}}, "Did you mean 'epochs'"),
        (compiled(sequential(layers.Dense(1))), y, {"fit_params": {"epoch": 3}}, "Did you mean 'epochs'"),
        (lambda X, y: LogisticRegression().fit(X, y).predict_proba, 1.0 * codes, {}, "loss='cross-entropy'"),
        (lambda X, y: Ridge().fit(X, y), codes, {}, "loss='squared'"),
        (Ridge(), y, {"loss": "huber"}, r"keras.losses.Huber\(\)"),
    ]:
        with pytest.raises(kc.InputError, match=message):
            run(learner, X, target, **options)


def test_numbers_stored_as_text_are_numbers_to_a_regressor():
    np.testing.assert_allclose(run(Ridge(), X, y.astype(str)).pvalues, run(Ridge(), X, y).pvalues, rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "typed", "usual"),
    [
        ("method", "PCM", "pcm"),
        ("method", "Two_Split", "two-split"),
        ("ratio", "Log_Ratio", "log-ratio"),
        ("combine", "First_Quantile", "first-quantile"),
        ("combine", "gmean", "geometric"),
        ("removal", "Permute", "permute"),
        ("loss", "mean_squared_error", "squared"),
        ("loss", "MeanAbsoluteError", "absolute"),
        ("loss", "binary_crossentropy", "cross-entropy"),
    ],
)
def test_other_spellings_give_the_same_result(setting, typed, usual):
    first, second = (run(LogisticRegression(), X, y > 0, n_splits=2, **{setting: name}) for name in (typed, usual))
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())
