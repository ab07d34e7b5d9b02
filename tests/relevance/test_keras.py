import os
import pickle
import random
import signal
import threading

import cloudpickle
import joblib
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from sklearn.linear_model import LogisticRegression

import kernel_core as kc
from kernel_core.relevance.keras_learner import KerasLearner
from kernel_core.relevance.keras_loop import Trainer, is_fast
from kernel_core.relevance.learners import as_learner
from kernel_core.relevance.outcome import Outcome
from tests.relevance.helpers import regression, run

X, y = regression(300)
OUTCOME = Outcome(y[:, None])
FIT = {"epochs": 8, "batch_size": 32}


def compiled(*body, loss="mse", optimizer=None, shape=(4,)):
    model = keras.Sequential([keras.Input(shape), *body])
    model.compile(optimizer or keras.optimizers.Adam(0.03), loss)
    return model


def mlp(*head, **options):
    return compiled(layers.Dense(8, "relu"), *(head or [layers.Dense(1)]), **options)


def finds_only_the_used(result):
    return result.pvalues["used"] < 0.001 and result.pvalues["unused"] > 0.01


def fitted(learner, seed=0, **options):
    model = learner.fit(X, OUTCOME, seed, FIT | options)
    return learner.predict(model, X, OUTCOME)


@pytest.mark.parametrize("recipe", ["early stopping", "schedules"])
def test_the_fast_loop_reaches_the_weights_of_model_fit(recipe):
    def make():
        keras.utils.set_random_seed(0)
        hidden = layers.Dense(16, "tanh", use_bias=False, kernel_regularizer="l2", activity_regularizer="l1")
        head = layers.Dense(1, kernel_constraint=keras.constraints.MaxNorm(1.0))
        optimizer = keras.optimizers.AdamW(0.05, clipnorm=1.0, use_ema=recipe == "schedules")
        model = compiled(
            hidden, layers.BatchNormalization(), layers.Dropout(0.2), head, loss="huber", optimizer=optimizer
        )
        model.optimizer.build(model.trainable_weights)
        if recipe == "schedules":
            callbacks = [
                keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.9 * float(rate)),
                keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=0.05),
            ]
        else:
            callbacks = [keras.callbacks.EarlyStopping(patience=1, min_delta=0.1, restore_best_weights=True)]
        return model, {
            "epochs": 7,
            "batch_size": 50,
            "validation_split": 0.23,
            "shuffle": False,
            "callbacks": callbacks,
        }

    data = X.astype(np.float32), y[:, None].astype(np.float32)
    reference, options = make()
    reference.fit(*data, **options, verbose=0)
    model, options = make()
    assert is_fast(model, options)
    trainer, start = Trainer(model, data[0]), [variable.numpy() for variable in model.variables]
    for _ in range(2):  # The second fit shows that nothing is left over from the first.
        trainer.fit(start, *data, 0, options)
        assert int(model.optimizer.iterations) == int(reference.optimizer.iterations)
        for ours, theirs in zip(model.get_weights(), reference.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-4)
    assert (int(model.optimizer.iterations) < 35) == (recipe == "early stopping")


def test_trained_weights_neither_leak_nor_change():
    model = mlp(layers.Dropout(0.1), layers.Dense(1))
    state = random.getstate()
    expected = run(model, X, y, fit_params=FIT, n_jobs=1)
    assert finds_only_the_used(expected) and random.getstate() == state
    model.set_weights([weights + 5 for weights in model.get_weights()])
    before = model.get_weights()
    pd.testing.assert_frame_equal(run(lambda: model, X, y, fit_params=FIT, n_jobs=2).to_frame(), expected.to_frame())
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True))
    assert int(model.optimizer.iterations) == 0


def test_units_of_y_do_not_matter():
    learner = as_learner(mlp(), False)
    first, second = (run(learner, X, target, n_jobs=1).pvalues for target in (y, 5e4 * y[:, None] + 2e5))
    np.testing.assert_allclose(second, first, rtol=1e-3)


def test_frozen_layers_stay_frozen_and_keep_their_weights_only_if_pretrained():
    base = keras.Sequential([keras.Input((4,)), layers.Dense(4, use_bias=False)])
    base.set_weights([np.diag([1.0, 1, 0, 0])])
    base.trainable = False
    model = compiled(base, layers.Dense(1))
    for pretrained in (True, False):
        learner = KerasLearner(model, None, pretrained)
        short, long = (learner.fit(X, OUTCOME, 0, {"epochs": epochs}).state for epochs in (1, 3))
        assert np.array_equal(short[0], long[0]) and not np.array_equal(short[1], long[1])
        assert np.array_equal(long[0], base.get_weights()[0]) == pretrained
    with pytest.warns(kc.InferenceWarning, match="pretrained=True"):
        assert run(learner, X, y, fit_params=FIT, n_jobs=1).notes


def test_custom_parts_survive_the_journey_to_another_process():
    class Gain(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=shape[1:], initializer="random_normal")

        def call(self, x):
            return x * (1 + self.gain)

    def soft(x):
        return x / (1 + tf.abs(x))

    scaler = layers.Normalization()
    scaler.adapt(X)
    inputs = keras.Input((4,))
    hidden = layers.Dense(8, soft)(Gain()(layers.Lambda(lambda x: tf.identity(x))(scaler(inputs))))
    model = keras.Model(inputs, layers.Dense(1)(hidden))
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 200)), lambda t, p: (t - p) ** 2)
    learner = as_learner(model, False)
    shipped = pickle.loads(cloudpickle.dumps(learner))
    shipped._token = "another process"
    prediction = fitted(learner)
    np.testing.assert_array_equal(fitted(shipped), prediction)
    assert np.mean((prediction[:, 0] - y) ** 2) < 1.5 and not np.array_equal(fitted(learner, seed=1), prediction)
    np.testing.assert_array_equal(learner.fit(X, OUTCOME, 0, FIT).state[0], scaler.get_weights()[0])


def test_a_model_that_is_not_built_yet():
    scaler = layers.Normalization()
    scaler.adapt(100 * X)
    model = keras.Sequential([scaler, layers.Dense(8, trainable=False), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.03), "mse")
    learner = as_learner(model, False)
    short, long = (learner.fit(100 * X, OUTCOME, 0, {"epochs": epochs}) for epochs in (1, 10))
    assert [np.array_equal(*pair) for pair in zip(short.state, long.state, strict=True)] == [True] * 5 + [False] * 2
    assert np.mean((learner.predict(long, 100 * X, OUTCOME)[:, 0] - y) ** 2) < 1.5
    assert not model.built


class Subclassed(keras.Model):
    def __init__(self, hidden):
        super().__init__()
        self.hidden, self.head = layers.Dense(hidden.width, "relu"), layers.Dense(1)

    def call(self, x):
        return self.head(self.hidden(x))


def test_a_model_without_a_config_needs_its_maker():
    def make():
        model = Subclassed(type("Settings", (), {"width": 8})())
        model.compile(keras.optimizers.Adam(0.03), "mse")
        return model

    assert finds_only_the_used(run(make, X, y, fit_params=FIT, n_jobs=1))
    model = make()
    with pytest.raises(kc.InputError, match="get_config"):
        run(model, X, y)
    with pytest.raises(kc.InputError, match="same model"):
        run(lambda: model, X, y)

    def load():
        loaded = make()
        loaded(X[:1])
        loaded.set_weights(model.get_weights())
        return loaded

    model(X[:1])
    with pytest.raises(kc.InputError, match="pretrained=True"):
        run(load, X, y)


def test_other_options_go_through_model_fit_reproducibly():
    epochs = []
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: epochs.append(set(logs)))]
    model = mlp()
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=[keras.metrics.MeanAbsoluteError(name="mae")])
    learner = as_learner(model, False)
    options = {"epochs": 2, "callbacks": callbacks, "validation_split": 0.2, "sample_weight": X[:, 0] ** 2}
    np.testing.assert_array_equal(fitted(learner, **options), fitted(learner, **options))
    assert epochs == [{"loss", "mae", "val_loss", "val_mae"}] * 4


@pytest.mark.parametrize(
    ("width", "activation", "loss", "labels"),
    [
        (1, "sigmoid", "binary_crossentropy", np.where(y > 0, "yes", "no")),
        (1, None, keras.losses.BinaryCrossentropy(from_logits=True), np.eye(2)[(y > 0).astype(int)]),
        (3, "softmax", "categorical_crossentropy", np.digitize(y, [-1, 1])),
        (10, None, keras.losses.SparseCategoricalCrossentropy(from_logits=True), np.where(y > 0, 7, 9)),
    ],
)
def test_heads_for_classes(width, activation, loss, labels):
    result = run(mlp(layers.Dense(width, activation), loss=loss), X, labels, fit_params=FIT, n_jobs=1)
    assert finds_only_the_used(result) and -0.5 < result["used"].risk_difference < -0.1


def test_images_without_a_channel_axis():
    images = np.random.default_rng(0).integers(0, 100, (300, 6, 6), dtype=np.uint8)
    images[y > 0, :3] += 50
    body = [layers.Rescaling(0.02, -1), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(1, "sigmoid")]
    model = compiled(*body, loss="binary_crossentropy", shape=(6, 6, 1))
    features = {"used": np.s_[:3, :], "unused": np.s_[3:, :]}
    assert finds_only_the_used(run(model, images, y > 0, features, fit_params=FIT, n_jobs=1))


@pytest.mark.parametrize(
    "loss",
    [
        keras.losses.BinaryCrossentropy(),
        keras.losses.BinaryCrossentropy(from_logits=True),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        keras.losses.categorical_crossentropy,
    ],
)
def test_keras_losses_give_one_value_per_row(loss):
    ours, theirs = (run(LogisticRegression(), X, y > 0, loss=each)["used"] for each in ("cross-entropy", loss))
    assert (theirs.risk_difference, theirs.stderr) == pytest.approx((ours.risk_difference, ours.stderr), rel=1e-3)


def test_bad_input():
    model = mlp()
    for arguments, options, message in [
        ((keras.Sequential([layers.Dense(1)]), X, y), {}, "not compiled"),
        ((model, np.where(X > 2, np.nan, X), y), {}, "missing cells"),
        ((model, np.hstack([X, X]), y), {}, r"rows of shape \(4,\)"),
        ((model, pd.DataFrame(X).assign(text="a"), y), {}, "text columns"),
        ((model, X, y), {"fit_params": {"validation_data": (X, y)}}, "validation_split"),
        ((model, X, np.array(list("abc"))[np.arange(300) % 3]), {}, "1 outputs, but y has 3 classes"),
        ((mlp(optimizer=keras.optimizers.SGD(1e6)), X, y), {}, "diverged"),
    ]:
        with pytest.raises(kc.InputError, match=message):
            run(*arguments, **options)


def test_cancelling_ends_a_fit_that_would_never_finish():
    training = threading.Event()
    options = {"epochs": 10**9, "callbacks": [keras.callbacks.LearningRateScheduler(lambda _: training.set() or 0.01)]}

    def progress(update):
        if training.is_set():
            raise kc.Cancelled

    with pytest.raises(kc.Cancelled):
        run(mlp(), X, y, fit_params=options, progress=progress, n_jobs=1)
    for thread in threading.enumerate():
        if thread.name == "relevance fits":
            thread.join(60)
            assert not thread.is_alive()


def test_a_dask_cluster_gives_the_same_pvalues_even_if_a_worker_dies():
    distributed = pytest.importorskip("distributed")
    model, options = mlp(layers.Dropout(0.1), layers.Dense(1)), {"fit_params": FIT, "n_splits": 5}
    expected = run(model, X, y, n_jobs=1, **options).to_frame()
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        killed = []

        def kill_the_worker_that_got_the_data(update):
            if update.done == 6 and not killed:
                holder = next(workers[0] for key, workers in client.who_has().items() if key.startswith("loads"))
                killed.append(client.run(os.getpid)[holder])
                os.kill(killed[0], signal.SIGKILL)

        with joblib.parallel_config(backend="dask"):
            pd.testing.assert_frame_equal(run(model, X, y, **options).to_frame(), expected, check_exact=True)
            survived = run(model, X, y, progress=kill_the_worker_that_got_the_data, **options)
    assert killed
    pd.testing.assert_frame_equal(survived.to_frame(), expected, check_exact=True)
