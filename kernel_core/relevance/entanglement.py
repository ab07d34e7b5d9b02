"""Learn, from the rows of both sides of a split, what S and y share through many columns of Z at once."""

from __future__ import annotations

import numpy as np

from .basis import Basis, standardized, summarized, thinned
from .other_features import OtherFeatures
from .perceptron import Perceptron
from .rows import Data, block, encode

_STEPS = 100
_EVIDENCE = 2.5


def entangling_terms(X: Data, mask: np.ndarray, weights: np.ndarray, y: np.ndarray, linear: Basis) -> np.ndarray | None:
    """Functions of Z on the inference rows that predict S and y; None if S shows no more than a linear trend.

    Parameters
    ----------
    X : array or DataFrame
        The inference rows, and then some estimation rows.
    mask : ndarray of bool
    weights : ndarray
        The direction on the inference rows, which picks the combinations of S that matter.
    y : ndarray
        The outcome on the estimation rows.
    linear : Basis
        The linear functions of Z on the inference rows.
    """
    n_tested = len(weights)
    tested = thinned(encode(block(X, mask))[0])
    scores = standardized(tested @ (tested[:n_tested].T @ summarized(weights)))[:, : tested.shape[1]]
    outcome = np.pad(summarized(y), ((n_tested, 0), (0, 0)))
    targets = np.hstack([scores, outcome])
    context = OtherFeatures(X, mask).context(targets)
    if not context.size:
        return None
    network = Perceptron(context, targets.shape[1])
    n_steps = round(_STEPS * max(len(X) / 1000, 1) ** 0.5)

    targets[:n_tested] = np.nan
    network.train(targets, n_steps)
    predicted = network.values(slice(n_tested))[-1][:, : scores.shape[1]]
    products = (linear.residual(predicted.astype(float)) * linear.residual(scores[:n_tested])).sum(axis=1)
    if products.sum() <= _EVIDENCE * np.linalg.norm(products):
        return None

    # The test is conditional on X, so the network may see S on the inference rows too. Their y it never sees.
    targets[:n_tested, : scores.shape[1]] = scores[:n_tested]
    network.train(targets, 2 * n_steps)
    *_, hidden, outputs = network.values(slice(n_tested))
    return np.hstack([outputs, hidden])
