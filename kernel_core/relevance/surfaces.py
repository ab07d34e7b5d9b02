"""Features for a smooth function of a few columns, of no particular shape."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

_METRIC_ROWS = 500
_METRIC_STEPS = 4


def local_agreement(points: np.ndarray, residual: np.ndarray) -> float:
    """A z-score that is large when rows that lie close together have similar residuals (Zheng 1996)."""
    points, residual = points[:_METRIC_ROWS], residual[:_METRIC_ROWS].astype(np.float32)
    half_norms = (points**2).sum(axis=1) / 2
    kernel = np.exp((points @ points.T - half_norms - half_norms[:, None]).clip(min=-15) * (8 / points.shape[1]) ** 0.5)
    np.fill_diagonal(kernel, 0)
    return float(residual @ kernel @ residual / np.sqrt(2 * residual**2 @ kernel**2 @ residual**2 + 1e-30))


def stretched(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The points, stretched along the directions in which the target changes and flattened along the others.

    A kernel regression and the average outer product of its gradients are computed in turn, as in a recursive
    feature machine (Radhakrishnan, Beaglehole, Pandit and Belkin 2024).
    """
    sample, target = points[:_METRIC_ROWS], target[:_METRIC_ROWS]
    transform = np.eye(points.shape[1])
    for _ in range(_METRIC_STEPS):
        mapped = sample @ transform
        distance = cdist(mapped, mapped)
        if not distance.any():
            break
        kernel = np.exp(-distance / distance.mean())
        weights = linalg.solve(kernel + 0.1 * np.eye(len(sample)), target, assume_a="pos", check_finite=False)
        pull = kernel * weights / np.where(distance > 0, distance, np.inf)
        gradients = (pull @ mapped - pull.sum(axis=1)[:, None] * mapped) @ transform.T
        variances, directions = np.linalg.eigh(gradients.T @ gradients)
        transform = directions * np.sqrt(variances.clip(min=0) / max(variances[-1], 1e-300))
    return points @ transform


def thin_plate(points: np.ndarray, count: int) -> np.ndarray:
    """Thin-plate splines. Centres alternate between typical rows and the row farthest from all those so far."""
    squared = np.empty((count, len(points)))
    nearest = np.full(len(points), np.inf)
    for i in range(count):
        centre = nearest.argmax() if i % 2 else i * len(points) // count
        squared[i] = ((points - points[centre]) ** 2).sum(axis=1)
        np.minimum(nearest, squared[i], out=nearest)
        squared[i] *= np.log(squared[i] + 1e-300)
    return squared.T
