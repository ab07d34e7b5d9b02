"""Copy, read and overwrite the features of some rows, whether X is an array or a DataFrame."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError

Data: TypeAlias = Any
"""An array with one row per observation and any further axes, or a DataFrame."""

_MAX_LEVELS = 1000


def check_data(X: Any) -> Data:
    """Return X as an array or a DataFrame with at least two axes, without copying it."""
    if sparse.issparse(X):
        raise InputError("X is a sparse matrix, whose features cannot be masked in place. Pass X.toarray().")
    if isinstance(X, pd.Series):
        X = X.to_frame()
    if not isinstance(X, pd.DataFrame):
        try:
            X = np.asarray(X)
        except ValueError as error:
            raise InputError("The rows of X differ in shape. Resize or pad them to one shape.") from error
        X = X[:, None] if X.ndim == 1 else X
    if X.ndim < 2 or 0 in X.shape:
        raise InputError(f"X must have one row per observation and at least one feature; got shape {X.shape}.")
    floats = X.select_dtypes("floating").to_numpy(na_value=np.nan) if isinstance(X, pd.DataFrame) else X
    if floats.dtype.kind == "f" and np.isinf(floats).any():
        raise InputError("X holds infinite values. Replace them with finite numbers, or with NaN for missing.")
    return X


def is_numeric(X: Data) -> bool:
    """Whether X is a plain array of numbers."""
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


def as_frame(X: Data) -> pd.DataFrame:
    """X as a table with one typed column per feature."""
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1)).infer_objects()


def take(X: Data, rows: np.ndarray) -> Data:
    """A copy of some rows."""
    return X.take(rows, axis=0) if isinstance(X, pd.DataFrame) else X[rows]


def block(X: Data, mask: np.ndarray) -> Data:
    """A copy of the features under a mask, as a table."""
    return X.take(np.flatnonzero(mask), axis=1) if isinstance(X, pd.DataFrame) else X[:, mask]


def put(X: Data, mask: np.ndarray, values: Data) -> Data:
    """Overwrite the features under a mask with a block of as many rows, or of one row, and return X."""
    if isinstance(X, pd.DataFrame):
        rows = np.arange(len(X)) % len(values)
        for source, target in enumerate(np.flatnonzero(mask)):
            X.isetitem(target, values.iloc[:, source].array.take(rows))
    else:
        X[:, mask] = values
    return X


def typical_row(values: Data) -> Data:
    """One row to mask a block with: the mean of a numeric array, or each column's commonest value."""
    if is_numeric(values):
        total = values.sum(axis=0, dtype=float, where=values == values)
        mean = total / np.maximum((values == values).sum(axis=0), 1)
        return (mean if values.dtype.kind == "f" else mean.round()).astype(values.dtype)[None]
    frame = as_frame(values)
    row = frame.iloc[:1].copy()
    for position, (_, column) in enumerate(frame.items()):
        if column.notna().any():
            value = column.mean() if column.dtype.kind == "f" else column.value_counts().idxmax()
            row.isetitem(position, pd.array([value], dtype=column.dtype))
    return row if isinstance(values, pd.DataFrame) else row.to_numpy()


def encode(values: Data) -> tuple[np.ndarray, np.ndarray]:
    """A table as a matrix of finite numbers.

    Text becomes indicators of its commonest levels. A missing number becomes the mean, and an indicator.

    Returns
    -------
    matrix : ndarray
    origin : ndarray
        For each column of the matrix, the feature that it came from. A numeric feature's own values come first.
    """
    if is_numeric(values) and not (values.dtype.kind == "f" and np.isnan(values).any()):
        matrix = values.reshape(len(values), -1)
        return matrix, np.arange(matrix.shape[1])
    parts = [_encode_column(column) for _, column in as_frame(values).items()]
    return np.hstack(parts), np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])


def _encode_column(column: pd.Series) -> np.ndarray:
    missing = column.isna().to_numpy()
    if column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    if column.dtype.kind in "biuf":
        numbers = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        numbers[missing] = 0.0 if missing.all() else numbers[~missing].mean()
        return np.column_stack([numbers, missing]) if missing.any() else numbers[:, None]
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    counts = np.bincount(codes)
    kept = len(counts) if len(counts) <= 0.6 * len(codes) else (counts > 1).sum()
    commonest = np.argsort(-counts, kind="stable")[: np.clip(kept, 1, _MAX_LEVELS)]
    return (codes[:, None] == commonest).astype(float)
