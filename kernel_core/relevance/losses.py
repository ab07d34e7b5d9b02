"""Losses, each giving one value per row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from .outcome import Outcome, Task
from .spelling import usual_spelling

_SMALLEST_PROBABILITY = 1e-7


def _squared(outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
    return ((outcome.matrix - prediction) ** 2).mean(axis=1)


def _absolute(outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
    return np.abs(outcome.matrix - prediction).mean(axis=1)


def _cross_entropy(outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
    return -np.log(prediction[np.arange(len(prediction)), outcome.y].clip(_SMALLEST_PROBABILITY, 1))


def _zero_one(outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
    # A tie counts as a fair guess, so that the order of the labels does not matter.
    best = prediction == prediction.max(axis=1, keepdims=True)
    return 1 - best[np.arange(len(prediction)), outcome.y] / best.sum(axis=1)


_NAMED: dict[str, tuple[Callable[[Outcome, np.ndarray], np.ndarray], Task]] = {
    "squared": (_squared, "values"),
    "absolute": (_absolute, "values"),
    "cross-entropy": (_cross_entropy, "classes"),
    "zero-one": (_zero_one, "classes"),
}
_ALIASES = {
    **dict.fromkeys(["mse", "l2", "squared-error", "mean-squared-error"], "squared"),
    **dict.fromkeys(["mae", "l1", "absolute-error", "mean-absolute-error"], "absolute"),
    **dict.fromkeys(["log-loss", "cross-entropy-error", "binary-crossentropy"], "cross-entropy"),
    **dict.fromkeys(["categorical-crossentropy", "sparse-categorical-crossentropy"], "cross-entropy"),
    **dict.fromkeys(["0-1", "0-1-error", "zero-one-error"], "zero-one"),
}


def _canonical(loss: str) -> str:
    name: str = usual_spelling(loss, ["auto", *_NAMED], _ALIASES)
    if name != "auto" and name not in _NAMED:
        raise InputError(
            f"loss must be 'auto', one of {list(_NAMED)}, a function, or a Keras loss object such as "
            f"keras.losses.Huber(); got {loss!r}."
        )
    return name


def task_of(loss: Any) -> Task | None:
    """The kind of outcome that a loss implies, if any."""
    return _NAMED[_canonical(loss)][1] if isinstance(loss, str) and _canonical(loss) != "auto" else None


@dataclass(frozen=True)
class Loss:
    """A named loss, or the user's own function of ``(y, prediction)``."""

    name: str
    function: Any = None

    def __call__(self, outcome: Outcome, prediction: np.ndarray) -> np.ndarray:
        if self.function is None:
            values = _NAMED[self.name][0](outcome, prediction)
        else:
            values = np.asarray(self._call_function(outcome, prediction), dtype=float)
            if values.shape[:1] != (len(prediction),):
                raise InputError(
                    f"The loss must return one value per row, but gave shape {values.shape} for "
                    f"{len(prediction)} rows. Leave out the final mean or sum."
                )
            values = values.reshape(len(prediction), -1).mean(axis=1)
        if not np.isfinite(values).all():
            raise InputError(f"The {self.name} loss is NaN or infinite on some rows. Clip its input, or use another.")
        return values

    def _call_function(self, outcome: Outcome, prediction: np.ndarray) -> Any:
        if any(kind.__module__.startswith("keras.") for kind in (self.function, *type(self.function).__mro__)):
            from .keras_learner import row_losses

            return row_losses(self.function, outcome, prediction)
        # One output, or the second of two classes, comes as a vector like y: the two cannot broadcast to a square.
        single = outcome.width == (1 if outcome.classes is None else 2)
        return self.function(outcome.plain, prediction[:, -1] if single else prediction)


def resolve_loss(loss: Any, outcome: Outcome, class_loss: str) -> Loss:
    """Check a ``loss`` argument. ``class_loss`` is what "auto" means for classes with this learner."""
    if callable(loss):
        resolved = Loss(getattr(loss, "__name__", type(loss).__name__), loss)
        # Try it now: a loss that returns one number should not be found out after the first fit.
        sample = outcome[np.arange(8)]
        resolved(sample, (sample.matrix + outcome.matrix.mean(axis=0)) / 2)
        return resolved
    name = _canonical(str(loss))
    if name == "auto":
        return Loss("squared" if outcome.classes is None else class_loss)
    if _NAMED[name][1] == "classes" and outcome.classes is None:
        raise InputError(f"The {name} loss is for classes, but y is numeric. Use 'squared' or 'absolute'.")
    return Loss(name)
