"""Learners by name, for people who bring data but no model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from ..validation import one_of
from .outcome import read_outcome
from .rows import Data, as_frame, check_data
from .spelling import usual_spelling

READY_MADE = {
    "linear": "Ridge or logistic regression: the quickest, and blind to curves and interactions",
    "boosted trees": "Gradient-boosted trees: a good first choice for tables",
    "random forest": "A random forest: steady on small tables",
    "neural network": "One hidden layer of 64 units: a good first choice for small images",
}
"""A line about each learner, by name."""

_MAX_SIDE = 32


def ready_made_learner(name: str, X: Any, y: Any) -> Pipeline:
    """A scikit-learn pipeline that suits these data: tables with text and missing cells, or images.

    Parameters
    ----------
    name : {"linear", "boosted trees", "random forest", "neural network"}
    X, y
        Read only for their form. Text, or whole numbers with at most ten values, are taken as classes.

    Examples
    --------
    >>> ready_made_learner("linear", np.eye(4), ["a", "b", "a", "b"])[-1]
    LogisticRegression(max_iter=300)
    """
    name = usual_spelling(name, READY_MADE)
    one_of("name", name, list(READY_MADE))
    X = check_data(X)
    classes = read_outcome(y, len(X), None).classes is not None
    return make_pipeline(*(_image_steps() if X.ndim > 2 else _table_steps(X)), _estimator(name, classes, len(X)))


def _estimator(name: str, classes: bool, n_rows: int) -> Any:
    if name == "linear":
        return LogisticRegression(max_iter=300) if classes else RidgeCV(np.logspace(-2, 4, 7))
    if name == "boosted trees":
        boosted = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        return boosted(max_iter=60, max_leaf_nodes=15, min_samples_leaf=int(np.clip(n_rows // 40, 2, 20)), max_bins=63)
    if name == "random forest":
        forest = RandomForestClassifier if classes else RandomForestRegressor
        return forest(
            60, min_samples_leaf=3, max_features="sqrt" if classes else 0.33, max_samples=min(1.0, 6000 / n_rows)
        )
    # A huge tolerance makes the number of epochs fixed, without a warning that it ran out.
    epochs = int(np.clip(40_000 // n_rows, 3, 100))
    options = {
        "learning_rate_init": 3e-3,
        "alpha": 1e-2,
        "tol": 1e30,
        "n_iter_no_change": epochs - 2,
        "max_iter": epochs + 1,
    }
    if classes:
        return MLPClassifier(hidden_layer_sizes=(64,), **options)
    return TransformedTargetRegressor(MLPRegressor(hidden_layer_sizes=(64,), **options), transformer=StandardScaler())


def _table_steps(X: Data) -> list[Any]:
    numeric = np.array([dtype.kind in "biufmM" for dtype in as_frame(X).dtypes])
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", max_categories=30, sparse_output=False)
    columns = [
        ("numbers", make_pipeline(FunctionTransformer(_as_numbers), numbers), numeric),
        ("text", make_pipeline(FunctionTransformer(_as_text), levels), ~numeric),
    ]
    return [_Numbered(), ColumnTransformer(columns)]


class _Numbered(BaseEstimator):
    """Numbers the columns: scikit-learn's own steps refuse names that mix text and numbers."""

    def fit(self, X: Data, y: Any = None) -> _Numbered:
        return self

    def transform(self, X: Data) -> pd.DataFrame:
        return as_frame(X).set_axis(range(X.shape[1]), axis="columns")


def _as_numbers(X: Data) -> np.ndarray:
    columns = [
        pd.to_numeric(column).where(column.notna()) if column.dtype.kind in "mM" else column
        for _, column in as_frame(X).items()
    ]
    return np.column_stack([column.to_numpy(dtype=float, na_value=np.nan) for column in columns])


def _as_text(X: Data) -> np.ndarray:
    return np.asarray(X, dtype=object).astype(str)


def _image_steps() -> list[Any]:
    return [FunctionTransformer(_shrunk), _CommonScaler()]


def _shrunk(images: np.ndarray) -> np.ndarray:
    """Flattened images, averaged in blocks down to at most 32 pixels a side."""
    for axis in (1, 2):
        side = images.shape[axis]
        if side > _MAX_SIDE:
            parts = np.array_split(images, _MAX_SIDE, axis=axis)
            images = np.stack([part.mean(axis=axis, dtype=np.float32) for part in parts], axis=axis)
    return images.reshape(len(images), -1).astype(np.float32)


class _CommonScaler(StandardScaler):
    """Centres each pixel but scales all alike, so that a pixel that is nearly always dark is not blown up."""

    def fit(self, X: np.ndarray, y: Any = None, sample_weight: Any = None) -> _CommonScaler:
        self.mean_ = X.mean(axis=0)
        self.scale_ = np.float32(np.ptp(X) or 1)
        return self

    def transform(self, X: np.ndarray, copy: Any = None) -> np.ndarray:
        return (X - self.mean_) / self.scale_
