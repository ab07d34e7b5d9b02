"""Grow a basis of functions of Z until some targets have no visible trend left in Z.

The projected covariance is biased by the product of what is left in two residuals. So a term that explains *either*
is removed from both, as in post-double-selection (Belloni, Chernozhukov and Hansen 2014).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.interpolate import BSpline

from .basis import Basis, standardized
from .surfaces import local_agreement, stretched, thin_plate

_ROUNDS = 6
_PER_ROUND = 4
_FALSE_PICKS = 0.1
"""Expected needless terms per search. One costs a few degrees of freedom; a missed one costs validity."""
_JUMP_GAIN = 10
_NEARBY = 30
_SURFACE_COLUMNS = (3, 5, 10)
_SURFACE_SCORE = 3.0
_MAX_CENTRES = 300
_MAX_LEVELS = 1000
_NOTHING = 1e-6


def spline(column: np.ndarray, n_knots: int) -> np.ndarray:
    """Cubic splines with knots at quantiles; indicators for a column with few values."""
    levels = np.unique(column)
    if len(levels) <= n_knots + 8:
        return column[:, None] == levels[1:]
    inner = np.unique(np.sort(column)[np.arange(1, n_knots + 1) * len(column) // (n_knots + 1)])
    inner = inner[(inner > levels[0]) & (inner < levels[-1])]
    knots = np.concatenate([np.repeat(levels[0], 4), inner, np.repeat(levels[-1], 4)])
    return BSpline(knots, np.eye(len(knots) - 4), 3)(column)[:, 1:]


class TrendSearch:
    """Looks for curves, jumps and interactions in residuals, and adds to a basis the terms that remove them.

    Parameters
    ----------
    basis : Basis
        It already spans ``context``.
    context : ndarray
        The standardized columns of Z, or their summary.
    indices : ndarray
        Functions of Z that are likely to matter, such as a learner's predictions.
    scan : callable, optional
        For a wide Z, gives the columns outside the context that are correlated with some residuals.
    """

    def __init__(
        self,
        basis: Basis,
        context: np.ndarray,
        indices: np.ndarray,
        scan: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        basis.add(indices)
        self._basis = basis
        self._scan = scan
        self._n_context = context.shape[1]
        self._columns = np.hstack([context, standardized(indices)])
        self._clipped = self._columns.clip(-4, 4).astype(np.float32)
        self._pair_norms = (self._clipped**2).T @ self._clipped**2
        self._order = np.argsort(self._columns.T, axis=1).astype(np.int32)
        self._knots: dict[int, int] = {}
        self._pairs: set[tuple[int, ...]] = set()
        self._base_knots = round(len(context) ** 0.25)

    def remove(self, targets: np.ndarray, thorough: bool) -> list[int]:
        """Add terms until no standardized target shows a trend, and return the columns that showed one.

        A trend too faint to see in either residual can still bias their product. So ``thorough`` goes on, wherever
        the first target showed any, to finer terms than its noise would justify.
        """
        if self._scan is None:
            self._levels(targets)
        curved = self._basis.residual(targets[:, 0])
        found: dict[int, np.ndarray] = {}
        for _ in range(_ROUNDS):
            room = self._basis.room
            if self._scan is not None:
                self._basis.add(self._scan(self._basis.residual(targets)))
            for target in targets.T:
                for step in (self._curves, self._interactions):
                    residual = self._basis.residual(target)
                    if residual.std() > _NOTHING:
                        for j in step(residual / residual.std()):
                            found.setdefault(j, target)
            if self._basis.room == room:
                break
        if thorough:
            for j in list(found)[:_PER_ROUND]:
                self._refine(j, found[j])
        else:
            curved = self._basis.residual(curved)
        if curved.std() > _NOTHING:
            self._surface(curved / curved.std(), list(found), targets[:, 0], _SURFACE_SCORE + (not thorough))

        return [j for j in found if j < self._n_context]

    def _levels(self, targets: np.ndarray) -> None:
        """Add the indicators of any column of codes, such as a site's number, whose levels differ in a target."""
        n_rows = len(targets)
        counts = 1 + (np.diff(np.take_along_axis(self._columns.T, self._order, axis=1)) > 0).sum(axis=1)
        coded = np.flatnonzero((counts > 8) & (counts <= min(0.6 * n_rows, _MAX_LEVELS)))
        for j in coded[coded < self._n_context]:
            codes = np.unique(self._columns[:, j], return_inverse=True)[1]
            for residual in self._basis.residual(targets).T:
                between = (np.bincount(codes, residual) ** 2 / np.bincount(codes)).sum()
                ratio = between / max(residual @ residual - between, _NOTHING) * (n_rows - counts[j]) / (counts[j] - 1)
                if special.fdtrc(counts[j] - 1, n_rows - counts[j], ratio) < _FALSE_PICKS / 4 / len(coded):
                    self._basis.add(codes[:, None] == np.arange(1, counts[j]))
                    break

    def _varying(self, values: np.ndarray) -> list[int]:
        """The few columns along which the mean of some centred values changes most surely."""
        ordered = values[self._order]
        squared = ordered**2
        pvalues = np.ones(len(ordered))
        for n_bins in np.minimum((5, 3 * self._base_knots, 8 * self._base_knots), max(len(values) // 5, 1)):
            edges = np.arange(n_bins) * len(values) // n_bins
            sums, squares = (np.add.reduceat(part, edges, axis=1) for part in (ordered, squared))
            # Without the floor, a bin that happens to hold no row of a rare class would look certain.
            variances = squares.clip(min=squared[0].sum() / n_bins + 1e-12)
            pvalues = np.minimum(pvalues, special.chdtrc(n_bins, (sums**2 / variances).sum(axis=1)))
        return [j for j in np.argsort(pvalues)[:_PER_ROUND].tolist() if pvalues[j] < _FALSE_PICKS / len(pvalues)]

    def _curves(self, residual: np.ndarray) -> list[int]:
        """Add splines of the columns along which the residual's mean varies."""
        chosen = self._varying(residual)
        for j in chosen:
            self._refine(j, residual)
        return chosen

    def _refine(self, j: int, target: np.ndarray) -> None:
        """Add a spline of one column, finer each time, and the jumps that best fit what it leaves."""
        self._knots[j] = min(2 * self._knots[j] + 1, 8 * self._base_knots) if j in self._knots else self._base_knots
        basis, column, order = self._basis, self._columns[:, j], self._order[j]
        basis.add(spline(column, self._knots[j]))
        for _ in range(_PER_ROUND):
            residual = basis.residual(target)
            # The squared length of each step function after the basis is taken out of it.
            lengths = np.arange(1.0, len(column) + 1)
            for start in range(0, basis.vectors.shape[1], 32):
                lengths -= (np.cumsum(basis.vectors[order, start : start + 32], axis=0) ** 2).sum(axis=1)
            gains = np.cumsum(residual[order])[:-1] ** 2 / lengths[:-1].clip(min=0.1) * (np.diff(column[order]) > 0)
            best = gains.argmax()
            nearby = residual[order[max(best - _NEARBY, 0) : best + _NEARBY]]
            if gains[best] <= _JUMP_GAIN * max(residual.var(), (nearby**2).mean()):
                break
            basis.add(column[:, None] > column[order[best]])

    def _interactions(self, residual: np.ndarray) -> list[int]:
        """Add the products of pairs of columns, squares included, that are correlated with the residual."""
        weighted = self._clipped * residual[:, None].astype(np.float32)
        moments = weighted.T @ self._clipped
        variances = ((weighted**2).T @ self._clipped**2).clip(min=self._pair_norms + 1e-12)
        scores = np.triu(np.abs(moments) / np.sqrt(variances))
        found = np.argwhere(scores > -special.ndtri(_FALSE_PICKS / scores.size))
        found = found[np.argsort(-scores[tuple(found.T)])]
        pairs = [pair for pair in map(tuple, found.tolist()) if pair not in self._pairs][: 2 * _PER_ROUND]
        if not pairs:
            return []
        self._pairs.update(pairs)
        self._basis.add(np.column_stack([self._columns[:, i] * self._columns[:, j] for i, j in pairs]))
        for i, j in pairs:
            if i == j and j not in self._knots:
                self._refine(j, residual)
        if len(found) > 2:
            # Many pairs suggest a curve along one direction: the principal Hessian direction (Li 1992).
            values, vectors = np.linalg.eigh(moments)
            self._basis.add(spline(self._columns @ vectors[:, np.abs(values).argmax()], self._base_knots))
        return [j for pair in pairs for j in pair]

    def _surface(self, residual: np.ndarray, found: list[int], target: np.ndarray, threshold: float) -> None:
        """Add a flexible surface over a few columns, if rows that are close in them have similar residuals."""
        # An interaction with no trend along any one column, such as z₁z₂z₃, still shows in the residual's spread.
        spread = self._varying(np.abs(residual) - np.abs(residual).mean())
        strongest = np.argsort(-np.abs(target @ self._columns)).tolist()
        ranked = [j for j in dict.fromkeys(found + spread + strongest) if j < self._n_context]
        if len(ranked) < 2:
            return
        candidates = [ranked[:size] for size in sorted({min(size, len(ranked)) for size in _SURFACE_COLUMNS})]
        scores = [local_agreement(self._clipped[:, chosen], residual) for chosen in candidates]
        if max(scores) > threshold:
            best = max(int(np.argmax(scores)), min(1, len(candidates) - 1))
            points = stretched(self._columns[:, candidates[best]], residual)
            self._basis.add(thin_plate(points, min(len(points) // 4, _MAX_CENTRES)))
