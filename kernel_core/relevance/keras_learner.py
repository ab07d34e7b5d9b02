"""Keras models as learners. This and the two modules that it imports are the only ones that need TensorFlow."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from scipy.special import expit, softmax

from ..errors import InputError
from .keras_blueprint import Blueprint
from .keras_loop import Trainer, has_fast_options
from .learners import Learner, as_columns, check_keywords
from .outcome import Outcome
from .rows import Data

_LOCATION_LOSSES = ("mse", "mae", "meansquarederror", "meanabsoluteerror", "huber", "logcosh")
_FILE_WRITERS = (keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger, keras.callbacks.BackupAndRestore)
_CACHED_STARTS = 5
_SMALL_DATA = 2**24


def _loss_name(loss: Any) -> str:
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return name.lower().replace("_", "")


def _takes_logits(loss: Any) -> bool:
    return isinstance(loss, keras.losses.Loss) and bool(loss.get_config().get("from_logits"))


def _output_layer(model: keras.Model) -> keras.Layer | None:
    """The last layer that changes any value."""
    for layer in reversed(model.layers):
        linear = isinstance(layer, keras.layers.Activation) and layer.activation is keras.activations.linear
        if not linear and not isinstance(layer, keras.layers.Flatten | keras.layers.Reshape | keras.layers.Identity):
            return _output_layer(layer) if isinstance(layer, keras.Sequential) else layer
    return None


@dataclass
class _Workshop:
    """What one process keeps between the fits of one learner: traced copies not in use, and starting weights."""

    idle: list[Trainer] = field(default_factory=list)
    starts: dict[int, list[np.ndarray]] = field(default_factory=dict)


@lru_cache(maxsize=2)
def _workshop(token: str, shape: tuple[int, ...], dtype: np.dtype) -> _Workshop:
    return _Workshop()


@dataclass(frozen=True)
class _Trained:
    """A fitted model: its variables, and the map from its outputs back to y's units."""

    state: list[np.ndarray]
    offset: Any
    scale: Any


class KerasLearner(Learner):
    """A compiled Keras model with one input and one output."""

    # TensorFlow releases the GIL and shares one pool of threads, so threads neither wait nor oversubscribe.
    prefer = "threads"

    def __init__(self, model: keras.Model, make: Callable[[], keras.Model] | None, pretrained: bool) -> None:
        self._blueprint = Blueprint(model, make, pretrained)
        self._token = uuid.uuid4().hex
        self.notes = self._blueprint.notes
        inputs, outputs = getattr(model, "inputs", None) or [], getattr(model, "outputs", None) or []
        if len(inputs) > 1 or len(outputs) > 1:
            raise InputError("The Keras model has several inputs or outputs. Wrap it in a function fit(X, y).")
        self._input_shape = tuple(inputs[0].shape[1:]) if inputs else None
        loss = keras.tree.flatten(model.loss)[0]
        self._loss = _loss_name(loss)
        self._logits = _takes_logits(loss) or "hinge" in self._loss
        last = _output_layer(model)
        for_classes = "crossentropy" in self._loss or "hinge" in self._loss
        if for_classes or (outputs and len(outputs[0].shape) > 1 and outputs[0].shape[-1] != 1):
            self.task = "classes"
        elif self._loss in _LOCATION_LOSSES or outputs:
            self.task = "values"
        if self._loss in _LOCATION_LOSSES:
            self.class_loss = "squared"
        # A linear output can follow y to any units, so training on standardized y makes the units irrelevant.
        self._rescales = (
            self._loss in _LOCATION_LOSSES
            and not pretrained
            and getattr(last, "activation", None) is keras.activations.linear
        )
        self._recentres = self._rescales and getattr(last, "use_bias", False)

    def _input(self, X: Data) -> np.ndarray:
        try:
            X = np.asarray(X)
            X = X if X.dtype == np.uint8 else X.astype(np.float32, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"A Keras model needs X as numbers; encode its text columns. ({error})") from error
        shape = self._input_shape
        if shape is None or shape == X.shape[1:]:
            return X
        if None in shape:
            return X[..., None] if X.ndim == len(shape) else X
        same_axes = [side for side in shape if side > 1] == [side for side in X.shape[1:] if side > 1]
        if np.prod(shape) != X[0].size or not (same_axes or len(shape) == 1 or X.ndim == 2):
            raise InputError(f"The Keras model takes rows of shape {shape}, but those of X have shape {X.shape[1:]}.")
        return X.reshape(len(X), *shape)

    def check(self, X: Data, outcome: Outcome, fit_params: Mapping[str, Any]) -> None:
        if "validation_data" in fit_params:
            raise InputError("validation_data may hold rows that are tested on. Pass validation_split instead.")
        check_keywords(keras.Model.fit, fit_params, "Model.fit")
        for callback in fit_params.get("callbacks") or ():
            if isinstance(callback, _FILE_WRITERS):
                raise InputError(
                    f"Every refit would overwrite the files of the {type(callback).__name__} callback. Leave it out "
                    "of fit_params. EarlyStopping(restore_best_weights=True) keeps the best epoch without a file."
                )
        for start in range(0, len(X), 1024):
            if np.isnan(self._input(X[start : start + 1024])).any():
                raise InputError("X has missing cells (NaN), which a Keras model cannot use. Impute or drop them.")

    def spare_threads(self, X: Data, fit_params: Mapping[str, Any]) -> int:
        # TensorFlow takes every core anyway, but one small fit cannot keep two busy. A second thread costs a second
        # copy of the rows, and would run the user's own callbacks at once.
        return 2 if X.size <= _SMALL_DATA and has_fast_options(fit_params) else 1

    @contextmanager
    def _trainer(self, X: np.ndarray) -> Iterator[Trainer]:
        idle = _workshop(self._token, X.shape[1:], X.dtype).idle
        try:
            trainer = idle.pop()
        except IndexError:
            model = self._blueprint.build(0, X[:1].astype(np.float32))
            self._blueprint.compile(model)
            trainer = Trainer(model, X)
            trainer.check_self_contained(self._blueprint.pretrained)
        try:
            yield trainer
        finally:
            idle.append(trainer)

    def _start(self, X: np.ndarray, seed: int) -> list[np.ndarray]:
        workshop = _workshop(self._token, X.shape[1:], X.dtype)
        start = workshop.starts.get(seed)
        if start is None:
            start = [variable.numpy() for variable in self._blueprint.build(seed, X[:1].astype(np.float32)).variables]
            workshop.starts = dict([*workshop.starts.items(), (seed, start)][-_CACHED_STARTS:])
        return start

    def fit(self, X: Data, outcome: Outcome, seed: int, fit_params: dict[str, Any]) -> _Trained:
        X = self._input(X)
        if "epochs" not in fit_params:
            stopping = keras.callbacks.EarlyStopping(patience=8, restore_best_weights=True)
            fit_params = {"epochs": 100, "validation_split": 0.2, "callbacks": [stopping]} | fit_params
        offset: Any = 0.0
        scale: Any = 1.0
        if outcome.classes is None and self._rescales:
            offset = outcome.y.mean(axis=0) if self._recentres else 0.0
            scale = np.where(np.ptp(outcome.y, axis=0) > 0, outcome.y.std(axis=0), 1.0)
        start = self._start(X, seed)
        with self._trainer(X) as trainer:
            shape = trainer.predict(start, X[:1]).shape[1:]
            y = (self._targets(outcome, shape) - offset) / scale
            y = y if "sparse" in self._loss else y.reshape(len(y), *shape)
            return _Trained(trainer.fit(start, X, y.astype(np.float32), seed, fit_params), offset, scale)

    def _targets(self, outcome: Outcome, shape: tuple[int, ...]) -> np.ndarray:
        """y in the form that the model's loss expects."""
        width = int(np.prod(shape))
        if outcome.classes is None and width == outcome.width:
            return outcome.y
        if outcome.classes is not None and width == 1 and outcome.width == 2:
            return outcome.y
        units = _output_units(outcome, width)[outcome.y]
        return units if "sparse" in self._loss else np.eye(width)[units]

    def predict(self, model: _Trained, X: Data, outcome: Outcome) -> np.ndarray:
        X = self._input(X)
        with self._trainer(X) as trainer:
            outputs = trainer.predict(model.state, X).reshape(len(X), -1).astype(float)
        if outcome.classes is None:
            return outputs * model.scale + model.offset
        if outputs.shape[1] == 1:
            return as_columns(expit(outputs) if self._logits else outputs, outcome)
        return (softmax(outputs, axis=1) if self._logits else outputs)[:, _output_units(outcome, outputs.shape[1])]


def _output_units(outcome: Outcome, width: int) -> np.ndarray:
    """Which output stands for each class: its place in sorted order, or its label if the model has spare outputs."""
    if outcome.classes is not None:
        if width == outcome.width:
            return np.arange(width)
        if outcome.classes.dtype.kind in "iuf" and np.isin(outcome.classes, np.arange(width)).all():
            return outcome.classes.astype(int)
    wanted = "columns" if outcome.classes is None else "classes"
    raise InputError(f"The Keras model has {width} outputs, but y has {outcome.width} {wanted}. Change its last layer.")


def row_losses(loss: Any, outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
    """A Keras loss on each row, whatever its reduction and whichever form of labels it expects."""
    name, truth = _loss_name(loss), outcome.matrix
    binary = outcome.classes is not None and outcome.width == 2 and "categorical" not in name
    if _takes_logits(loss) and outcome.classes is not None:
        prediction = np.log(prediction.clip(min=1e-7))
        prediction = prediction - prediction[:, :1] if binary else prediction
    if binary:
        truth, prediction = truth[:, 1:], prediction[:, 1:]
    truth = outcome.y if "sparse" in name else truth
    function = loss.call if isinstance(loss, keras.losses.Loss) else loss
    return np.asarray(function(*(keras.ops.convert_to_tensor(part, "float32") for part in (truth, prediction))))
