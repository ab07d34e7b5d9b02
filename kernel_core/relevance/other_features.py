"""The features Z that are not under test, which may outnumber the rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

from .basis import Basis, standardized
from .rows import Data, encode

CHUNK_CELLS = 2**18
_MAX_CONTEXT = 256
_WIDE_CONTEXT = 128
_MAX_PROJECTED = 1500
_PROBES = 32


class OtherFeatures:
    """Z as standardized numbers, read a few columns at a time because it may be as large as X."""

    def __init__(self, X: Data, mask: np.ndarray) -> None:
        self._matrix, origin = encode(X)
        varies = self._matrix.min(axis=0) != self._matrix.max(axis=0)
        self._columns = np.flatnonzero(~mask.ravel()[origin] & varies)
        self.wide = len(self._columns) > min(0.7 * len(X), _MAX_CONTEXT)

    def values(self) -> np.ndarray:
        """A copy of all the columns that vary, in their own units."""
        return self._matrix.take(self._columns, axis=1).astype(float)

    def _chunks(self) -> Iterator[np.ndarray]:
        step = max(CHUNK_CELLS // len(self._matrix), 64)
        for start in range(0, len(self._columns), step):
            yield self._matrix.take(self._columns[start : start + step], axis=1)

    def _times_gram(self, columns: np.ndarray) -> np.ndarray:
        """ZZᵀ times some columns."""
        return np.asarray(sum(part @ (part.T @ columns) for part in map(standardized, self._chunks())))

    def most_correlated(self, targets: np.ndarray, count: int, slack: float = 0.0) -> np.ndarray:
        """The columns best correlated with any target, each target having its turn.

        A column must beat the z-score that one in ten searches of pure noise would reach, less ``slack``.
        """
        above = -special.ndtri(0.05 / len(self._columns)) - slack
        targets = standardized(targets) / np.sqrt(len(targets))
        scores = np.abs(np.vstack([standardized(chunk).T @ targets for chunk in self._chunks()]))
        ranks = np.argsort(np.argsort(-scores, axis=0), axis=0)
        best = np.argsort(ranks.min(axis=1), kind="stable")
        best = best[scores.max(axis=1)[best] >= above][:count]
        return standardized(self._matrix.take(self._columns[best], axis=1))

    def context(self, targets: np.ndarray) -> np.ndarray:
        """All of Z; or, where it is wide, its leading components and the columns that track the targets."""
        if not self.wide:
            return standardized(self.values())
        count = max(min(len(self._matrix) // 4, _WIDE_CONTEXT) // 2, 1)
        # Randomized subspace iteration, from a fixed start: the data decide the result, not the seed.
        sketch = np.random.default_rng(0).standard_normal((len(self._matrix), count))
        for _ in range(2):
            sketch = np.linalg.qr(self._times_gram(sketch))[0]
        return np.hstack([self.most_correlated(targets, count, slack=0.7), standardized(sketch)])

    def without_diffuse_trend(self, weights: np.ndarray, basis: Basis) -> np.ndarray:
        """Correct weights for a dependence on a wide Z that is spread over too many columns to select.

        With K = ZZᵀ after the basis is taken out, such a dependence in both S and y adds a multiple of tr K to the
        statistic. Weights (I − αK)w with α = tr K / tr K² cancel it, as in Haseman-Elston regression. They cost the
        share (tr K)² / (df · tr K²) of the information, so they are used where that is small or the trend shows.
        A trend that shows is projected out exactly instead, if there are rows enough.
        """
        if not self.wide or not weights.any():
            return weights
        probes = basis.residual(np.random.default_rng(0).standard_normal((len(weights), _PROBES)))
        both = np.hstack([probes, weights])
        product = basis.residual(self._times_gram(both))
        of_probes, of_weights = product[:, :_PROBES], product[:, _PROBES:]
        # The mean and the mean square of K's eigenvalues, from random probes.
        mean, square = ((left * of_probes).sum() / (probes**2).sum() for left in (probes, of_probes))
        if square <= (1 + 1e-9) * mean**2 or mean < 1e-9:
            return weights
        free = len(weights) - basis.vectors.shape[1]
        excess = (weights * of_weights).sum() / (weights**2).sum() - mean
        if excess <= 0:
            return weights - mean / square * of_weights if mean**2 / square < 0.3 else weights
        if excess > np.sqrt(2 * (square - mean**2) / free) and len(self._columns) <= min(0.8 * free, _MAX_PROJECTED):
            return self._projected(weights, basis)
        # Selecting columns has hidden part of the trend from K, so the correction errs on the safe side.
        return weights - 1.3 * mean / square * of_weights

    def _projected(self, weights: np.ndarray, basis: Basis) -> np.ndarray:
        """The weights without their least-squares fit on all of Z."""
        Z, start = np.empty((len(weights), len(self._columns)), np.float32), 0
        for part in self._chunks():
            Z[:, start : start + part.shape[1]] = basis.residual(standardized(part))
            start += part.shape[1]
        gram = Z.T @ Z + 1e-3 * len(Z) * np.eye(Z.shape[1])
        return weights - Z @ np.linalg.solve(gram, Z.T @ weights.astype(np.float32)).astype(np.float32)
