"""Grow a basis of functions of Z until neither of two targets has a visible trend left in Z.

The projected covariance is biased by the product of what is left in the two residuals. So a term that explains
*either* target is removed from both, as in post-double-selection (Belloni, Chernozhukov and Hansen 2014).
"""

from __future__ import annotations

import numpy as np
from scipy import special
from scipy.interpolate import BSpline
from scipy.spatial.distance import cdist

from .basis import Basis, leading_components, standardized
from .conditional import OtherFeatures

_ROUNDS = 6
_PER_ROUND = 4
_FALSE_PICKS = 0.1
"""Expected needless terms per search. One costs a few degrees of freedom; a missed one costs validity."""
_MAX_KERNEL_COLUMNS = 6


def spline(column: np.ndarray, n_knots: int) -> np.ndarray:
    """Cubic splines with knots at quantiles; indicators for a column with few values."""
    levels = np.unique(column)
    if len(levels) <= n_knots + 8:
        return column[:, None] == levels[1:]
    inner = np.unique(np.sort(column)[np.arange(1, n_knots + 1) * len(column) // (n_knots + 1)])
    inner = inner[(inner > levels[0]) & (inner < levels[-1])]
    knots = np.concatenate([np.repeat(levels[0], 4), inner, np.repeat(levels[-1], 4)])
    return BSpline(knots, np.eye(len(knots) - 4), 3)(column)[:, 1:]


class _Search:
    """Looks for curves, steps and interactions in residuals, and adds the terms that remove them."""

    def __init__(self, basis: Basis, columns: np.ndarray) -> None:
        self.basis = basis
        self.columns = columns
        self._order = np.argsort(columns.T, axis=1)
        self._knots: dict[int, int] = {}
        self._pairs: set[tuple[int, int]] = set()
        self._base_knots = round(len(columns) ** 0.25)
        self._clipped = columns.clip(-4, 4).astype(np.float32)

    def curves(self, residual: np.ndarray) -> list[int]:
        """Add splines of the columns along which the residual's mean varies, finer each time."""
        ordered = residual[self._order]
        pvalues = np.ones(len(ordered))
        for n_bins in (5, 3 * self._base_knots, 8 * self._base_knots):
            edges = np.arange(min(n_bins, len(residual) // 5)) * len(residual) // min(n_bins, len(residual) // 5)
            sums, squares = (np.add.reduceat(part, edges, axis=1) for part in (ordered, ordered**2))
            pvalues = np.minimum(pvalues, special.chdtrc(len(edges), (sums**2 / (squares + 1e-12)).sum(axis=1)))
        chosen = [j for j in np.argsort(pvalues)[:_PER_ROUND] if pvalues[j] < _FALSE_PICKS / len(pvalues)]
        for j in chosen:
            self._curve(j, residual)
        return chosen

    def _curve(self, j: int, residual: np.ndarray) -> None:
        self._knots[j] = min(2 * self._knots[j] + 1, 8 * self._base_knots) if j in self._knots else self._base_knots
        column, order = self.columns[:, j], self._order[j]
        self.basis.add(spline(column, self._knots[j]))
        # Splines cannot follow a jump. The running sum of what they leave peaks at one.
        for _ in range(2):
            peak = np.abs(np.cumsum(self.basis.residual(residual)[order])).argmax()
            self.basis.add(column[:, None] > column[order[peak]])

    def interactions(self, residual: np.ndarray) -> list[int]:
        """Add the products of pairs of columns, squares included, that are correlated with the residual."""
        weighted = self._clipped * residual[:, None].astype(np.float32)
        moments = weighted.T @ self._clipped
        scores = np.triu(np.abs(moments) / np.sqrt((weighted**2).T @ self._clipped**2 + 1e-12))
        threshold = -special.ndtri(_FALSE_PICKS / scores.size)
        found = np.argwhere(scores > threshold)
        found = found[np.argsort(-scores[tuple(found.T)])]
        pairs = [pair for pair in map(tuple, found.tolist()) if pair not in self._pairs][: 2 * _PER_ROUND]
        if not pairs:
            return []
        self._pairs.update(pairs)
        self.basis.add(np.column_stack([self.columns[:, i] * self.columns[:, j] for i, j in pairs]))
        for i, j in pairs:
            if i == j and j not in self._knots:
                self._curve(j, residual)
        if len(found) > 2:
            # Many pairs suggest a curve along one direction: the principal Hessian direction (Li 1992).
            values, vectors = np.linalg.eigh(moments)
            self.basis.add(spline(self.columns @ vectors[:, np.abs(values).argmax()], self._base_knots))
        return [j for pair in pairs for j in pair]

    def surface(self, active: list[int]) -> None:
        """Add Gaussian bumps over the few columns that matter, for whatever shape they make together."""
        points = self._clipped[:, active]
        centres = points[:: max(len(points) // max(min(len(points) // 6, 250, self.basis.room // 2), 1), 1)]
        self.basis.add(np.exp(-cdist(points, centres, "sqeuclidean") / (0.5 * len(active))))


def remove_trends(
    basis: Basis, others: OtherFeatures, context: np.ndarray, indices: np.ndarray, targets: tuple[np.ndarray, ...]
) -> None:
    """Extend ``basis``, which spans ``context``, by what explains any of the targets.

    Parameters
    ----------
    others, context
        Z, and its columns or their summary.
    indices : ndarray
        Functions of Z that are likely to matter, such as a learner's predictions.
    targets : tuple of ndarray
    """
    basis.add(indices)
    columns = np.hstack([context, standardized(indices)])
    search = _Search(basis, columns)
    summaries = [standardized(leading_components(standardized(target), 3)) for target in targets]
    active: list[list[int]] = [[] for _ in targets]
    for _ in range(_ROUNDS):
        room = basis.room
        if others.wide:
            basis.add(others.most_correlated(basis.residual(np.hstack(summaries)), 2 * _PER_ROUND, above=3.0))
        for summary, found in zip(summaries, active, strict=True):
            for target in summary.T:
                for step in (search.curves, search.interactions):
                    residual = basis.residual(target)
                    if residual.std() > 1e-6:
                        found += step(residual / residual.std())
        if basis.room == room:
            break
    if all(active):
        chosen = [j for j in dict.fromkeys(j for found in active for j in found) if j < context.shape[1]]
        if len(chosen) > 1:
            search.surface(chosen[:_MAX_KERNEL_COLUMNS])
