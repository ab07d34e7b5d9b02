"""Terms for features that people derive from several columns by a rule, which smooth fits follow badly."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from .basis import Basis, standardized

_MEMBER_SCORES = (1, 2, 3)
"""Which columns belong to a rule is uncertain, so it is tried on those above each of these z-scores."""
_MAX_MEMBERS = 40
_CUT_OFFS = 64
_POOLED_SCORE = 4.0
_MAX_POOLED = 8


def corners(context: np.ndarray, bent: list[int], targets: np.ndarray) -> np.ndarray:
    """The leaves of a small tree, for a rule such as "z₁ > 0 and z₂ > 0". ``bent`` lists the columns with a trend."""
    # No single cut helps with an exclusive or, but a cut of the product does.
    products = [context[:, i] * context[:, j] for i, j in combinations(bent[:4], 2)]
    return tree_leaves(np.column_stack([context, *products]), targets, 16)


def tree_leaves(inputs: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """Indicators of the leaves of a regression tree, which has at most ``count``."""
    tree = DecisionTreeRegressor(max_leaf_nodes=min(len(inputs) // 10 + 2, count), min_samples_leaf=3, random_state=0)
    leaves = tree.fit(inputs, targets).apply(inputs)
    return leaves[:, None] == np.unique(leaves)


def add_pooled_terms(basis: Basis, columns: np.ndarray, target: np.ndarray) -> None:
    """Add what explains a standardized target among the row's maximum, median, count above a cut-off, and their like.

    They are taken over the columns, in their own units, that are correlated with the target.
    """
    scores = np.abs(target @ standardized(columns)) / len(columns) ** 0.5
    strongest = np.argsort(-scores)[:_MAX_MEMBERS]
    sizes = sorted({int((scores[strongest] > score).sum()) for score in _MEMBER_SCORES})
    if sizes[0] < 2:
        return
    candidates = basis.residual(standardized(np.hstack([_pooled(columns[:, strongest[:size]]) for size in sizes])))
    for _ in range(_MAX_POOLED):
        residual = basis.residual(target)
        gains = (residual @ candidates) ** 2 / (candidates**2).sum(axis=0).clip(min=1e-3)
        best = candidates[:, [gains.argmax()]]
        if abs(residual @ best) <= _POOLED_SCORE * np.linalg.norm(residual * best.T) + 1e-6:
            return
        basis.add(best)
        candidates = candidates - best @ (best.T @ candidates) / (best**2).sum()


def _pooled(columns: np.ndarray) -> np.ndarray:
    """Each row's values in order, and how many of them are above each of some cut-offs."""
    cut_offs = np.quantile(columns, np.arange(1, _CUT_OFFS) / _CUT_OFFS)
    return np.column_stack([np.sort(columns, axis=1), *((columns > cut_off).sum(axis=1) for cut_off in cut_offs)])
