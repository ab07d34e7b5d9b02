"""Least squares on a set of columns that grows."""

from __future__ import annotations

import numpy as np


def standardized(columns: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and variance 1. One that is constant up to rounding becomes zero."""
    centred = columns.astype(float)
    mean = centred.mean(axis=0)
    centred -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)
    return centred


def thinned(columns: np.ndarray) -> np.ndarray:
    """At most 1,024 evenly spaced columns, standardized."""
    return standardized(columns[:, :: -(-columns.shape[1] // 1024)])


def leading_components(columns: np.ndarray, count: int) -> np.ndarray:
    """Scores on the first principal components of centred columns; the columns themselves if there are no more."""
    if columns.shape[1] <= count:
        return columns
    if columns.shape[1] > 256:
        sketch = columns @ np.random.default_rng(0).standard_normal((columns.shape[1], count + 20), dtype=np.float32)
        columns = columns @ np.linalg.qr(columns.T @ sketch)[0]
    return columns @ np.linalg.eigh(columns.T @ columns)[1][:, : -count - 1 : -1]


def summarized(columns: np.ndarray) -> np.ndarray:
    """At most three standardized columns that carry most of these."""
    return standardized(leading_components(columns - columns.mean(axis=0), 3))


class Basis:
    """An orthonormal basis that spans a constant and some columns. Further ones always leave degrees of freedom."""

    def __init__(self, columns: np.ndarray) -> None:
        n_rows = self._limit = len(columns)
        self.vectors = np.full((n_rows, 1), n_rows**-0.5)
        self.add(columns)
        self.make_room()

    def make_room(self) -> None:
        """Let it grow to two thirds of the rows, or by half of the degrees of freedom that are left."""
        n_rows, width = self.vectors.shape
        self._limit = max(2 * n_rows // 3, (n_rows + width) // 2)

    @property
    def room(self) -> int:
        """How many more vectors it can take."""
        return self._limit - self.vectors.shape[1]

    def residual(self, columns: np.ndarray) -> np.ndarray:
        """What the basis leaves unexplained."""
        fitted = self.vectors @ (self.vectors.T @ columns)
        return np.subtract(columns, fitted, out=fitted)

    def add(self, columns: np.ndarray) -> None:
        """Extend the span by these columns, as far as they are new and there is room."""
        columns = standardized(columns[:, : self.room])
        columns = self.residual(columns)
        variances, directions = np.linalg.eigh(columns.T @ columns)
        keep = variances > 1e-11 * len(columns)
        if keep.any():
            columns = columns @ (directions[:, keep] / variances[keep] ** 0.5)
            columns = self.residual(columns)  # Once more, for the rounding error that the scaling has magnified.
            self.vectors = np.hstack([self.vectors, columns])
