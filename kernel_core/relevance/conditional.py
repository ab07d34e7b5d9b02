"""A working model of the tested features S given the others Z, from which to redraw S."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .basis import Basis, leading_components, standardized
from .nuisance import TrendSearch, summarized
from .rows import Data, as_frame, block, encode, is_numeric, take

_MAX_CONTEXT = 256
_WIDE_CONTEXT = 128
_CHUNK_CELLS = 2**19
_MAX_SNAPPED = 256
_NEIGHBOURS = 32


class OtherFeatures:
    """Z as standardized numbers, read a few columns at a time because it may be as large as X."""

    def __init__(self, X: Data, mask: np.ndarray) -> None:
        self._matrix, origin = encode(X)
        varies = self._matrix.min(axis=0) != self._matrix.max(axis=0)
        self._columns = np.flatnonzero(~mask.ravel()[origin] & varies)
        self.wide = len(self._columns) > min(len(X) // 2, _MAX_CONTEXT)

    def _chunks(self) -> Iterator[np.ndarray]:
        step = max(_CHUNK_CELLS // len(self._matrix), 64)
        for start in range(0, len(self._columns), step):
            yield self._matrix.take(self._columns[start : start + step], axis=1)

    def most_correlated(self, targets: np.ndarray, count: int, above: float = 0.0) -> np.ndarray:
        """The columns best correlated with any target, each target having its turn, with a z-score over ``above``."""
        targets = standardized(targets) / np.sqrt(len(targets))
        scores = np.abs(np.vstack([standardized(chunk).T @ targets for chunk in self._chunks()]))
        ranks = np.argsort(np.argsort(-scores, axis=0), axis=0)
        best = np.argsort(ranks.min(axis=1), kind="stable")
        best = best[scores.max(axis=1)[best] >= above][:count]
        return standardized(self._matrix.take(self._columns[best], axis=1))

    def context(self, targets: np.ndarray) -> np.ndarray:
        """All of Z; or, where it is wide, its leading components and the columns that track the targets."""
        if not self.wide:
            return standardized(self._matrix.take(self._columns, axis=1))
        count = max(min(len(self._matrix) // 4, _WIDE_CONTEXT) // 2, 1)
        # Randomized subspace iteration, from a fixed start: the data decide the result, not the seed.
        sketch = np.random.default_rng(0).standard_normal((len(self._matrix), count))
        for _ in range(2):
            sketch = np.linalg.qr(sum(part @ (part.T @ sketch) for part in map(standardized, self._chunks())))[0]
        return np.hstack([self.most_correlated(targets, count), standardized(sketch)])


class ConditionalSampler:
    """Redraws S given Z as a flexible least-squares fit plus the residual of another row.

    The other row is one with a similar fit, which keeps a spread or a curve that varies with the fit. Text and
    missing cells are copied from it as they are. Numbers stay among the values, or in the range, that were observed.

    Parameters
    ----------
    X : array or DataFrame
    mask : ndarray of bool
    relevant : ndarray, optional
        Further columns that a summary of a wide Z should track.
    """

    def __init__(self, X: Data, mask: np.ndarray, relevant: np.ndarray | None = None) -> None:
        self._values = block(X, mask)
        matrix, self._origin = encode(self._values)
        self._matrix = matrix
        summary = leading_components(standardized(matrix[:, :: -(-matrix.shape[1] // 1024)]), 10)
        others = OtherFeatures(X, mask)
        self._context = others.context(summary if relevant is None else np.hstack([summary, relevant]))
        self._scan = partial(others.most_correlated, count=8, above=3.0) if others.wide else None
        self.basis = Basis(len(X))
        self.basis.add(self._context)
        linear = self.basis.residual(summary)
        if linear.std() > 1e-6:
            self.remove_trends(summarized(linear), leading_components(summary - linear, 3), thorough=True)
        self._vectors = self.basis.vectors
        self.residuals = self.basis.residual(summary)
        self.fitted = leading_components(summary - self.residuals, 3)

    def remove_trends(self, targets: np.ndarray, indices: np.ndarray, thorough: bool = False) -> None:
        """Extend ``basis`` by the functions of Z that explain the targets. Later draws are not affected."""
        if self._context.size:
            TrendSearch(self.basis, self._context, indices, self._scan).remove(targets, thorough)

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
        change = self._vectors - self._vectors[donors]
        first = np.flatnonzero(np.diff(self._origin, prepend=-1))
        if is_numeric(values):
            step = max(_CHUNK_CELLS // len(values), 64)
            for start in range(0, len(first), step):
                part = slice(start, start + step)
                values[:, part] = self._moved(values[:, part], first[part], change)
            return values
        frame = as_frame(values)
        for position, (_, column) in enumerate(frame.items()):
            if column.dtype.kind in "iuf":
                numbers = column.to_numpy(dtype=float, na_value=np.nan)[:, None]
                moved = self._moved(numbers, first[[position]], change)[:, 0]
                frame.isetitem(position, pd.Series(moved).astype(column.dtype).array)
        return frame if isinstance(values, pd.DataFrame) else frame.to_numpy()

    def _moved(self, values: np.ndarray, columns: np.ndarray, change: np.ndarray) -> np.ndarray:
        observed = self._matrix[:, columns].astype(float)
        moved = values + change @ (self._vectors.T @ observed)
        if self._values.shape[1] > _MAX_SNAPPED:
            moved = moved.clip(observed.min(axis=0), observed.max(axis=0))
            return moved if values.dtype.kind == "f" else moved.round()
        # Numbers may be codes, and a learner may refuse one that it has not seen.
        for column, donated in zip(moved.T, values.T, strict=True):
            present = ~np.isnan(column)
            levels = np.unique(donated[present]).astype(float)
            column[present] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column[present])]
        return moved
