"""A working model of the tested features S given the others Z, from which to redraw S."""

from __future__ import annotations

import copy
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .basis import Basis, leading_components, summarized, thinned
from .nuisance import TrendSearch
from .other_features import CHUNK_CELLS, OtherFeatures
from .rows import Data, as_frame, block, encode, is_numeric, take
from .sharp_terms import add_pooled_terms, corners

_MAX_SNAPPED = 256
_FEW_LEVELS = 30
_NEIGHBOURS = 32


def _fit(values: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The fitted values, rounded: among rows with equal Z, the subtraction's last bits would give S away."""
    return leading_components((values - residuals).round(9), 3).round(9)


class ConditionalSampler:
    """Redraws S given Z as a flexible least-squares fit plus the residual of another row.

    The other row is one with a similar fit, which keeps a spread or a curve that varies with the fit. Text and
    missing cells are copied from it as they are. Whole numbers stay among those observed, and positive ones positive.

    Parameters
    ----------
    X : array or DataFrame
    mask : ndarray of bool
    relevant : ndarray, optional
        Further columns that a summary of a wide Z should track.

    Attributes
    ----------
    linear, basis : Basis
        The linear functions of Z, and those with the further terms that S needs.
    determined : bool
        Whether S is a linear function of Z.
    """

    def __init__(self, X: Data, mask: np.ndarray, relevant: np.ndarray | None = None) -> None:
        self._values = block(X, mask)
        matrix, self._origin = encode(self._values)
        self._matrix = matrix
        summary = leading_components(thinned(matrix), 10)
        self.others = others = OtherFeatures(X, mask)
        self._context = others.context(summary if relevant is None else np.hstack([summary, relevant]))
        self._scan = partial(others.most_correlated, count=8) if others.wide else None
        self.linear = Basis(self._context)
        self.basis = copy.copy(self.linear)
        linear = self.basis.residual(summary)
        self.determined = matrix.shape[1] <= 10 and linear.std() <= 1e-6
        if linear.std() > 1e-6:
            bent = self.remove_trends(summarized(linear), _fit(summary, linear), thorough=True)
            if len(bent) > 1:
                self.basis.add(corners(self._context, bent, summary))
            if not others.wide:
                add_pooled_terms(self.basis, others.values(), summarized(summary)[:, 0])
        self._n_vectors = self.basis.vectors.shape[1]
        self.residuals = self.basis.residual(summary)
        self.fitted = _fit(summary, self.residuals)

    def remove_trends(self, targets: np.ndarray, indices: np.ndarray, thorough: bool = False) -> list[int]:
        """Extend ``basis`` by the functions of Z that explain the targets. Draws are not affected."""
        if not self._context.size:
            return []
        return TrendSearch(self.basis, self._context, indices, self._scan).remove(targets, thorough)

    def donors(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """For each draw and row, a row with a similar fit."""
        n_rows = len(self.fitted)
        count = min(_NEIGHBOURS, n_rows // 4)
        points = self.fitted + 1e-6 * rng.standard_normal(self.fitted.shape)  # Breaks ties at random.
        neighbours = KDTree(points).query(points, k=count + 1, eps=0.5)[1][:, 1:]
        return rng.permuted(neighbours, axis=1).T[np.arange(n_draws) % count]

    def draw(self, donors: np.ndarray) -> Data:
        """A block of S in which each row has its donor's residual."""
        values = take(self._values, donors)
        first = np.flatnonzero(np.diff(self._origin, prepend=-1))
        if is_numeric(values):
            step = max(CHUNK_CELLS // len(values), 64)
            for start in range(0, len(first), step):
                part = slice(start, start + step)
                values[:, part] = self._moved(values[:, part], first[part], donors)
            return values
        frame = as_frame(values)
        for position, (_, column) in enumerate(frame.items()):
            if column.dtype.kind in "iuf":
                numbers = column.to_numpy(dtype=float, na_value=np.nan)[:, None]
                moved = self._moved(numbers, first[[position]], donors)[:, 0]
                frame.isetitem(position, pd.Series(moved).astype(column.dtype).array)
        return frame if isinstance(values, pd.DataFrame) else frame.to_numpy()

    def _moved(self, values: np.ndarray, columns: np.ndarray, donors: np.ndarray) -> np.ndarray:
        observed = self._matrix[:, columns].astype(float)
        vectors = self.basis.vectors[:, : self._n_vectors]
        fitted = vectors @ (vectors.T @ observed)
        moved = values + (fitted - fitted[donors])
        low, high = observed.min(axis=0), observed.max(axis=0)
        coded = ~(values % 1 > 0).any(axis=0)
        # Clipping biases the draws for extreme rows, so it is kept for what may be a code, an amount or a share.
        moved = moved.clip(
            np.where(coded | (low >= 0), low, -np.inf), np.where(coded | ((low >= 0) & (high <= 1)), high, np.inf)
        )
        if self._values.shape[1] > _MAX_SNAPPED:
            return np.where(coded, moved.round(), moved)
        # A learner may refuse a code that it has not seen.
        for column, donated, whole in zip(moved.T, values.T, coded, strict=True):
            present = ~np.isnan(column)
            levels = np.unique(donated[present]).astype(float)
            if whole or len(levels) <= min(_FEW_LEVELS, len(column) // 5):
                column[present] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column[present])]
        return moved
