"""Train one copy of a Keras model again and again, tracing it only once."""

from __future__ import annotations

import copy
import math
import operator
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import InputError
from .running import check_cancelled

_FAST_OPTIONS = {"epochs", "batch_size", "validation_split", "callbacks", "shuffle", "verbose"}
_EPOCH_CALLBACKS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.LearningRateScheduler,
)
_SECONDS_PER_CALL = 0.1
"""How long TensorFlow may run before Python looks for a cancellation."""
_PREDICTED_CELLS = 2**17


def has_fast_options(options: Mapping[str, Any]) -> bool:
    """Whether the traced loop honours all of these arguments of `Model.fit`."""
    monitored = {"loss", "val_loss"} if options.get("validation_split") else {"loss"}
    return set(options) <= _FAST_OPTIONS and all(
        type(callback) in _EPOCH_CALLBACKS and getattr(callback, "monitor", "loss") in monitored
        for callback in options.get("callbacks") or ()
    )


def is_fast(model: keras.Model, options: Mapping[str, Any]) -> bool:
    """Whether the traced loop does exactly what `Model.fit` would."""
    standard = all(
        getattr(type(model), name) is getattr(keras.Model, name) for name in ("fit", "train_step", "test_step")
    )
    return standard and has_fast_options(options) and not model.run_eagerly and bool(model.trainable_weights)


class Trainer:
    """A compiled model whose variables are overwritten for each fit. One thread uses it at a time."""

    def __init__(self, model: keras.Model, sample: np.ndarray) -> None:
        self.model = model
        self._variables = [variable.value for variable in model.variables]
        self._optimizer_start = [variable.numpy() for variable in model.optimizer.variables]
        self._rows = tf.TensorSpec((None, *sample.shape[1:]), sample.dtype)
        self._loaded: list[np.ndarray] | None = None
        self._passes: dict[tuple[Any, ...], _Pass] = {}

    def _load(self, state: list[np.ndarray]) -> None:
        if state is not self._loaded:
            for variable, value in zip(self._variables, state, strict=True):
                variable.assign(value)
        self._loaded = state

    def _forward(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        x = tf.cast(x, tf.float32) if x.dtype.is_integer else x
        return self.model(x, training=training) if self.model._call_has_training_arg else self.model(x)

    @cached_property
    def _predict(self) -> tf.types.experimental.ConcreteFunction:
        return tf.function(lambda x: self._forward(x, False), autograph=False).get_concrete_function(self._rows)

    def check_self_contained(self, pretrained: bool) -> None:
        """Refuse a model that reaches variables outside itself, as through a closure: no refit can reset those."""
        own = {id(variable.value) for variable in (*self.model.variables, *self.model.metrics_variables)}
        outside = [variable for variable in self._predict.variables if id(variable) not in own]
        if not outside:
            return
        if not pretrained:
            raise InputError(
                f"The Keras model uses weights that are not its own, such as {outside[0].name!r}, through a Lambda "
                "layer or a global. They cannot be reset, and may have been learnt from these rows. Add their layers "
                "to the model itself, or pass pretrained=True if they were learnt from other data."
            )
        graph = tf.function(lambda x: self._forward(x, True), autograph=False).get_concrete_function(self._rows).graph
        handles = {id(variable.handle) for variable in graph.variables if id(variable) not in own}
        uses = [op.type for handle, inner in graph.captures if id(handle) in handles for op in inner.consumers()]
        if any(use.startswith("Assign") for use in uses):
            raise InputError(
                "Training the Keras model would change layers outside it, such as batch norm or dropout reached "
                "through a Lambda layer. Call them with training=False, or add them to the model itself."
            )

    def predict(self, state: list[np.ndarray], X: np.ndarray) -> np.ndarray:
        """The outputs of the model with these variables."""
        self._load(state)
        step = max(_PREDICTED_CELLS // X[0].size, 4)
        outputs = []
        for start in range(0, len(X), step):
            check_cancelled()
            outputs.append(self._predict(tf.constant(X[start : start + step])).numpy())
        return np.concatenate(outputs)

    def fit(
        self, start: list[np.ndarray], X: np.ndarray, y: np.ndarray, seed: int, options: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """Train from the variables ``start`` and a fresh optimizer, and return the variables reached."""
        self._load(start)
        self._loaded = None
        for variable, value in zip(self.model.optimizer.variables, self._optimizer_start, strict=True):
            variable.value.assign(value)
        n_train = math.floor(len(X) * (1 - (options.get("validation_split") or 0)))
        if n_train <= 0:
            raise InputError("validation_split leaves no rows to train on. Lower it.")
        callbacks = [copy.copy(callback) for callback in options.get("callbacks") or ()]
        train = self._fast_fit if is_fast(self.model, options) else self._keras_fit
        train(tf.constant(X), tf.constant(y), n_train, seed, {**options, "callbacks": callbacks})
        self._loaded = [variable.numpy() for variable in self._variables]
        return self._loaded

    def _fast_fit(self, X: tf.Tensor, y: tf.Tensor, n_train: int, seed: int, options: dict[str, Any]) -> None:
        model, epochs, batch = self.model, options.get("epochs", 1), options.get("batch_size") or 32
        train, validate = self._pass(y, True), self._pass(y, False)
        rows, rng = np.arange(len(X), dtype=np.int32), np.random.default_rng(seed)
        model.stop_training = False
        for callback in options["callbacks"]:
            callback.set_model(model)
            callback.on_train_begin()
        for epoch in range(epochs):
            for callback in options["callbacks"]:
                callback.on_epoch_begin(epoch)
            order = rng.permutation(rows[:n_train]) if options.get("shuffle", True) else rows[:n_train]
            logs = {"loss": train(X, y, order, batch)}
            _check_finite(logs["loss"], epoch)
            if n_train < len(rows) and options["callbacks"]:
                logs["val_loss"] = validate(X, y, rows[n_train:], batch)
            for callback in options["callbacks"]:
                callback.on_epoch_end(epoch, logs)
                if getattr(callback, "monitor_op", None) is keras.ops.less:
                    # Comparing two floats through TensorFlow costs as much as a small epoch.
                    callback.monitor_op = operator.lt
            if model.stop_training:
                break
        model.optimizer.finalize_variable_values(model.trainable_weights)
        for callback in options["callbacks"]:
            callback.on_train_end()

    def _pass(self, y: tf.Tensor, training: bool) -> _Pass:
        targets = tf.TensorSpec((None, *y.shape[1:]), y.dtype)
        key = (targets, training)
        if key not in self._passes:
            step = self._train_step if training else self._test_step
            self._passes[key] = _Pass(step, self._rows, targets)
        return self._passes[key]

    def _test_step(self, x: tf.Tensor, y: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.model._compute_loss(x=x, y=y, y_pred=self._forward(x, training), training=training)

    def _train_step(self, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        optimizer, weights = self.model.optimizer, self.model.trainable_weights
        with tf.GradientTape() as tape:
            loss = self._test_step(x, y, training=True)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply_gradients(zip(tape.gradient(scaled, weights), weights, strict=True))
        return loss

    def _keras_fit(self, X: tf.Tensor, y: tf.Tensor, n_train: int, seed: int, options: dict[str, Any]) -> None:
        """`Model.fit`, fed by a dataset so that the order of the batches follows the seed."""
        options.pop("validation_split", None)
        weights = options.pop("sample_weight", None)
        tensors = (X, y) if weights is None else (X, y, tf.constant(weights, tf.float32))
        batch = options.pop("batch_size", None) or 32

        def batches(rows: tf.data.Dataset, size: int) -> tf.data.Dataset:
            return rows.batch(size).map(lambda chosen: tuple(tf.gather(tensor, chosen) for tensor in tensors))

        rows = tf.data.Dataset.range(n_train)
        rows = rows.shuffle(n_train, seed=seed) if options.pop("shuffle", True) else rows
        validation_batch = options.pop("validation_batch_size", None) or batch
        if n_train < len(X):
            options["validation_data"] = batches(tf.data.Dataset.range(n_train, len(X)), validation_batch)
        options["callbacks"].append(_Watchdog())
        data = batches(rows.repeat() if options.get("steps_per_epoch") else rows, batch)
        self.model.fit(data, **options | {"verbose": 0, "shuffle": False})


class _Pass:
    """Runs a step on consecutive batches inside TensorFlow, and returns the mean loss."""

    def __init__(self, step: Callable[..., tf.Tensor], rows: tf.TensorSpec, targets: tf.TensorSpec) -> None:
        def run(X: tf.Tensor, y: tf.Tensor, order: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
            def body(start: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                chosen = order[start : start + batch]
                loss = step(tf.gather(X, chosen), tf.gather(y, chosen))
                return start + batch, total + tf.cast(loss, tf.float64) * tf.cast(tf.size(chosen), tf.float64)

            start = (0, tf.constant(0, tf.float64))
            return tf.while_loop(lambda start, _: start < tf.size(order), body, start, parallel_iterations=1)[1]

        self._trace = tf.function(run, autograph=False)
        self._specs = (rows, targets, tf.TensorSpec((None,), tf.int32), tf.TensorSpec((), tf.int32))
        self._steps = 1

    @cached_property
    def _run(self) -> Callable[..., tf.Tensor]:
        return self._trace.get_concrete_function(*self._specs)

    def __call__(self, X: tf.Tensor, y: tf.Tensor, order: np.ndarray, batch: int) -> float:
        total, start, run = 0.0, 0, self._run
        while start < len(order):
            check_cancelled()
            chosen = order[start : start + self._steps * batch]
            began = time.perf_counter()
            total += float(run(X, y, tf.constant(chosen), tf.constant(batch)).numpy())
            per_step = (time.perf_counter() - began) / math.ceil(len(chosen) / batch)
            self._steps = max(int(_SECONDS_PER_CALL / per_step), 1)
            start += len(chosen)
        # How an epoch is cut into calls depends on the clock, and rounding must not let that decide anything.
        return float(np.float32(total / len(order)))


def _check_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise InputError(
            f"The fit diverged: its loss was {loss} in epoch {epoch + 1}. Lower the learning rate, or scale X and y."
        )


class _Watchdog(keras.callbacks.Callback):
    """Stops `Model.fit` on a cancellation or a diverging loss."""

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        check_cancelled()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        _check_finite(float(logs.get("loss", 0.0)), epoch)
