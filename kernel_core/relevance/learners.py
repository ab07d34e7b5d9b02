"""One interface over scikit-learn estimators, plain functions and Keras models."""

from __future__ import annotations

import difflib
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sklearn
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from ..errors import InputError
from .leaks import check_untrained
from .outcome import Outcome, Task
from .rows import Data, take


class Learner(ABC):
    """Fits fresh models and predicts with them. It and the models that it returns can be sent to other processes."""

    task: Task | None = None
    class_loss = "cross-entropy"
    prefer = "processes"
    notes: tuple[str, ...] = ()

    def check(self, X: Data, outcome: Outcome, fit_params: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse, before any fit, what this learner is known not to accept."""

    def spare_threads(self, X: Data, fit_params: Mapping[str, Any]) -> int:
        """How many fits may run side by side when the user has not said."""
        return 1

    @abstractmethod
    def fit(self, X: Data, outcome: Outcome, seed: int, fit_params: dict[str, Any]) -> Any:
        """A model fitted to these rows alone."""

    @abstractmethod
    def predict(self, model: Any, X: Data, outcome: Outcome) -> np.ndarray:
        """Predicted means or class probabilities. Only the form of ``outcome`` is read."""


def as_learner(learner: Any, pretrained: bool) -> Learner:
    """Wrap whatever the user gave."""
    if isinstance(learner, Learner):
        return learner
    make = None
    if not _is_keras(learner) and _is_function(learner, 0):
        make, learner = learner, learner()
    if _is_keras(learner):
        from .keras_learner import KerasLearner

        return KerasLearner(learner, make, pretrained)
    if hasattr(learner, "fit") and hasattr(learner, "predict"):
        return EstimatorLearner(learner, make, pretrained)
    if _is_function(learner, 2):
        return FunctionLearner(learner)
    raise InputError(
        "learner must be a scikit-learn estimator, a compiled Keras model, a function that makes one, or a function "
        f"fit(X, y) that returns a predict function; got {type(learner).__name__}."
    )


def _is_keras(learner: Any) -> bool:
    return "keras" in sys.modules and isinstance(learner, sys.modules["keras"].Model)


def _is_function(learner: Any, n_arguments: int) -> bool:
    """Whether it can be called with no arguments at all, or with X and y and perhaps more. PyTorch modules are not."""
    if not callable(learner) or hasattr(learner, "state_dict"):
        return False
    signature = inspect.signature(learner)
    try:
        (signature.bind_partial if n_arguments else signature.bind)(*[None] * n_arguments)
    except TypeError:
        return False
    return True


def check_keywords(fit: Callable[..., Any], fit_params: Mapping[str, Any], name: str) -> None:
    """Refuse keys of ``fit_params`` that the function does not take."""
    if not fit_params:
        return
    parameters = inspect.signature(fit).parameters
    unknown = [key for key in fit_params if key not in parameters]
    if unknown and all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        close = difflib.get_close_matches(str(unknown[0]), parameters, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "Remove it, or set it on the learner itself."
        raise InputError(f"fit_params has {unknown[0]!r}, which {name} does not take. {hint}")


def as_columns(prediction: Any, outcome: Outcome) -> np.ndarray:
    """A prediction with one column per output or class. One column for two classes is the second's probability."""
    columns = np.asarray(prediction, dtype=float)
    columns = columns.reshape(len(columns), -1)
    if outcome.classes is not None and columns.shape[1] == 1:
        if outcome.width == 2:
            return np.hstack([1 - columns, columns])
        if np.isin(columns, np.arange(outcome.width)).all():
            return Outcome(columns[:, 0], outcome.classes).matrix
    if columns.shape[1] != outcome.width:
        wanted = (
            "outputs. Predict one value for each, or pass loss='cross-entropy' if y holds classes"
            if outcome.classes is None
            else "classes. Predict a probability for each, or pass loss='squared' if y is numeric"
        )
        raise InputError(f"The learner predicts {columns.shape[1]} values a row, but y has {outcome.width} {wanted}.")
    return columns


class EstimatorLearner(Learner):
    """A scikit-learn estimator or pipeline. Images reach a bare estimator flattened."""

    def __init__(self, estimator: Any, make: Callable[[], Any] | None, pretrained: bool) -> None:
        self._make, self._pretrained = make, pretrained
        self._estimator = clone(estimator, safe=False)
        self._config = sklearn.get_config()  # It is local to a thread, and fits run in others.
        parameters = self._estimator.get_params() if hasattr(estimator, "get_params") else {}
        if not pretrained and any(isinstance(part, FrozenEstimator) for part in (estimator, *parameters.values())):
            raise InputError(
                "The learner holds a FrozenEstimator, which may have seen these rows. "
                "Unfreeze it, or pass pretrained=True if it was fitted on other data."
            )
        self._unseeded = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        self._unseeded += [name for name, value in parameters.items() if hasattr(value, "get_state")]
        if isinstance(estimator, BaseEstimator):
            self.task = "classes" if is_classifier(estimator) else "values" if is_regressor(estimator) else None
        if hasattr(estimator, "predict_proba"):
            self.task = "classes"
        else:
            self.class_loss = "zero-one" if self.task == "classes" else "squared"
        first = estimator
        while hasattr(first, "steps") or hasattr(first, "estimator"):
            first = first.steps[0][1] if hasattr(first, "steps") else first.estimator
        name = type(first).__name__
        self._flatten = name != "FunctionTransformer" and (
            first is None or type(first).__module__.startswith("sklearn")
        )

    def check(self, X: Data, outcome: Outcome, fit_params: Mapping[str, Any]) -> None:
        check_keywords(self._estimator.fit, fit_params, f"{type(self._estimator).__name__}.fit")
        if not self._pretrained:
            check_untrained(self._estimator, self._make, take(X, np.linspace(0, len(X) - 1, 20).astype(int)))

    def _input(self, X: Data) -> Data:
        return X.reshape(len(X), -1) if self._flatten and X.ndim > 2 else X

    @staticmethod
    def _labels(classes: np.ndarray) -> np.ndarray:
        """The user's own labels, to which ``class_weight`` refers, unless scikit-learn would take them as numbers."""
        return np.arange(len(classes)) if classes.dtype.kind == "f" and (classes % 1).any() else classes

    def fit(self, X: Data, outcome: Outcome, seed: int, fit_params: dict[str, Any]) -> Any:
        model = clone(self._estimator, safe=False)
        if self._unseeded:
            model.set_params(**dict.fromkeys(self._unseeded, seed))
        if outcome.classes is None:
            y = outcome.plain
        elif self.task == "classes":
            y = self._labels(outcome.classes)[outcome.y]
        else:
            y = outcome.matrix if self.task == "values" and outcome.width > 2 else outcome.y
        with sklearn.config_context(**self._config):
            model.fit(self._input(X), y, **fit_params)
        return model

    def predict(self, model: Any, X: Data, outcome: Outcome) -> np.ndarray:
        X = self._input(X)
        with sklearn.config_context(**self._config):
            if outcome.classes is None or self.task != "classes":
                return as_columns(model.predict(X), outcome)
            labels = self._labels(outcome.classes)
            if hasattr(model, "predict_proba"):
                probabilities = as_columns(
                    model.predict_proba(X), Outcome(outcome.y, getattr(model, "classes_", labels))
                )
            elif hasattr(model, "decision_function"):
                scores = model.decision_function(X)
                probabilities = softmax(np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores, axis=1)
            else:
                return (model.predict(X)[:, None] == labels).astype(float)
        return probabilities @ (getattr(model, "classes_", labels)[:, None] == labels)


class FunctionLearner(Learner):
    """A function ``fit(X, y)`` that returns a predict function, or an object that has one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_seed = "seed" in inspect.signature(function).parameters

    def check(self, X: Data, outcome: Outcome, fit_params: Mapping[str, Any]) -> None:
        check_keywords(self._function, fit_params, "the fit function")

    def fit(self, X: Data, outcome: Outcome, seed: int, fit_params: dict[str, Any]) -> Any:
        model = self._function(X, outcome.plain, **({"seed": seed} if self._takes_seed else {}) | fit_params)
        predict = getattr(model, "predict", model)
        if outcome.classes is not None:
            predict = getattr(model, "predict_proba", predict)
        if not callable(predict):
            raise InputError(f"The fit function must return a predict function; it returned {type(model).__name__}.")
        return predict

    def predict(self, model: Any, X: Data, outcome: Outcome) -> np.ndarray:
        columns = as_columns(model(X), outcome)
        if outcome.classes is not None and (np.abs(columns.sum(axis=1) - 1) > 0.01).any():
            raise InputError("For classes, predict must return probabilities that sum to 1. Apply a softmax to logits.")
        # Least squares on two classes strays a little outside [0, 1]; logits stray far and often.
        if outcome.classes is not None and (np.abs(columns - 0.5) > 0.75).mean() > 0.25:
            raise InputError(
                "For classes, predict must return probabilities, but many of its values are far outside 0 to 1. "
                "Apply a sigmoid to logits, or clip the predictions of a regression."
            )
        return columns
