"""One form for y, however it was written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from ..errors import InputError

Task: TypeAlias = Literal["classes", "values"]

_MAX_GUESSED_CLASSES = 10


@dataclass(frozen=True)
class Outcome:
    """The outcome of some rows.

    Attributes
    ----------
    y : ndarray
        Positions in ``classes``, of shape (N,), or numbers of shape (N, outputs).
    classes : ndarray or None
        The sorted labels; None for a numeric outcome.
    """

    y: np.ndarray
    classes: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Outcome:
        return Outcome(self.y[rows], self.classes)

    @property
    def width(self) -> int:
        """The number of columns of a prediction."""
        return self.y.shape[1] if self.classes is None else len(self.classes)

    @property
    def matrix(self) -> np.ndarray:
        """What a prediction estimates the mean of: the numbers, or one-hot rows."""
        return self.y if self.classes is None else (self.y[:, None] == np.arange(self.width)).astype(float)

    @property
    def plain(self) -> np.ndarray:
        """Class positions or numbers, without an axis of length one."""
        return self.y[:, 0] if self.y.shape[1:] == (1,) else self.y


def read_outcome(y: Any, n_rows: int, task: Task | None) -> Outcome:
    """Check y, and decide whether it holds classes. ``task`` settles it where numbers could be either."""
    categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    values = np.asarray(y)
    if values.ndim == 0 or len(values) != n_rows:
        raise InputError(f"X has {n_rows} rows but y has shape {values.shape}. Give one outcome per row.")
    values = values.reshape(n_rows, -1)
    blank = np.char.strip(values.astype(str)) == "" if values.dtype.kind in "OSU" else False
    missing = np.flatnonzero((pd.isna(values) | blank).any(axis=1))
    if len(missing):
        raise InputError(
            f"y is missing (NaN) or blank in {len(missing)} rows, first in row {missing[0]}. "
            "Drop those rows from X and y."
        )
    if values.dtype == object:
        values = pd.DataFrame(values).infer_objects().to_numpy()
    numeric = values.dtype.kind in "biuf"
    if numeric and np.isinf(values).any():
        raise InputError("y holds infinite values. Drop those rows from X and y.")
    if (values == values[0]).all():
        raise InputError("y is constant: it has the same value in every row, so no feature can help to predict it.")

    if values.shape[1] > 1:
        if not numeric:
            raise InputError(f"y has {values.shape[1]} columns of text. Test one column of labels at a time.")
        if not (((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all()):
            return Outcome(values.astype(float))
        values, task = values.argmax(axis=1), "classes"
    classes, codes = np.unique(values.ravel() if numeric else values.ravel().astype(str), return_inverse=True)
    if not numeric and task == "values" and len(classes) > _MAX_GUESSED_CLASSES:
        numbers = pd.to_numeric(classes, errors="coerce").astype(float)
        if np.isfinite(numbers).all():
            return Outcome(numbers[codes, None])
        if np.isfinite(numbers).mean() > 0.5:
            text = str(classes[~np.isfinite(numbers)][0])
            raise InputError(f"y holds numbers as text, and {text!r}, which is not one. Correct or drop such rows.")
    if numeric and len(classes) > 2:
        few_codes = values.dtype.kind != "f" and len(classes) <= _MAX_GUESSED_CLASSES
        if task == "values" or (task is None and not (categorical or few_codes)):
            return Outcome(values.astype(float))
        if (classes % 1 != 0).any():
            raise InputError("y holds continuous numbers, but the learner or the loss is for classes. Use a regressor.")
    return Outcome(codes, classes)
