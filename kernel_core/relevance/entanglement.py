"""Learn, from the rows of both sides of a split, what S and y share through many columns of Z at once."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

from .basis import Basis, standardized, summarized, thinned
from .other_features import OtherFeatures
from .perceptron import Perceptron
from .rows import Data, block, encode
from .sharp_terms import tree_leaves

_STEPS = 100
_TREES = 25
_NETWORK_EVIDENCE = 1.5
"""A low z-score: a needless network costs one split some power, but one split that lacks a needed one can reject."""
_FOREST_EVIDENCE = 2.5


def entangling_terms(
    X: Data, mask: np.ndarray, direction: np.ndarray, y: np.ndarray, linear: Basis, basis: Basis
) -> np.ndarray | None:
    """Functions of Z on the inference rows that predict S and y; None if they share no more than a linear trend.

    The test is conditional on X, so they may be fitted to S on the inference rows too. Those rows' y is never fitted:
    it only helps to decide whether the terms are needed.

    Parameters
    ----------
    X : array or DataFrame
        The inference rows, and then some estimation rows.
    mask : ndarray of bool
    direction : ndarray
        On the inference rows. It picks the combinations of S that matter.
    y : ndarray
        The outcome on the rows of X.
    linear, basis : Basis
        On the inference rows: the linear functions of Z, and all the terms so far.
    """
    n_tested = len(direction)
    tested = thinned(encode(block(X, mask))[0])
    loadings = tested[:n_tested].T @ summarized(standardized(basis.residual(direction)))
    scores = _canonical(standardized(tested @ loadings[:, loadings.any(axis=0)]))[:, : tested.shape[1]]
    known = _canonical(summarized(standardized(y[n_tested:])))
    targets = np.hstack([scores, np.pad(known, ((n_tested, 0), (0, 0)))])
    others = OtherFeatures(X, mask)
    context = others.context(targets).round(3)
    if not context.size:
        return None
    network = Perceptron(context, targets.shape[1])
    n_steps = round(_STEPS * max(len(X) / 1000, 1) ** 0.5)
    targets[:n_tested] = np.nan
    network.train(targets, n_steps, warm_up=True)
    if _evidence(network.values(slice(n_tested))[-1], scores[:n_tested], linear) <= _NETWORK_EVIDENCE:
        return None
    targets[:n_tested, : scores.shape[1]] = scores[:n_tested]
    network.train(targets, 2 * n_steps, warm_up=False)
    *_, hidden, outputs = network.values(slice(None))
    if _sharing(outputs[:, : scores.shape[1]], scores, standardized(y), context) <= _NETWORK_EVIDENCE:
        return None
    hidden, outputs = hidden[:n_tested], outputs[:n_tested]
    # The network blurs a sharp edge, and steps in its output restore it.
    terms = [hidden, outputs, tree_leaves(outputs[:, : scores.shape[1]], scores[:n_tested], 6)]

    if not others.wide:
        # A network is too smooth for what changes from place to place in a table, as prices do on a map.
        forest = ExtraTreesRegressor(
            _TREES, min_samples_leaf=3, max_features=min(context.shape[1], 16), random_state=0, n_jobs=1
        )
        predicted = forest.fit(context[n_tested:], targets[n_tested:]).predict(context[:n_tested])
        if _evidence(predicted, scores[:n_tested], basis) > _FOREST_EVIDENCE:
            terms += [predicted, _leaf_means(forest.apply(context), scores)[:n_tested]]
    return np.hstack(terms)


def _canonical(columns: np.ndarray) -> np.ndarray:
    """The columns rounded, signed and sorted. Training magnifies any change, even of y's units or a label's name."""
    columns = columns.round(3)
    columns *= np.sign(columns[(columns != 0).argmax(axis=0), np.arange(columns.shape[1])])
    return columns[:, np.lexsort(columns[:100])]


def _sharing(fitted: np.ndarray, scores: np.ndarray, y: np.ndarray, context: np.ndarray) -> float:
    """A z-score that is large if y follows the fit of S to Z, beyond S itself and the linear functions of Z.

    It does where both follow a function of Z, and does not where S acts on y. All rows count, so that splits agree.
    """
    basis = Basis(context)
    slopes = np.linalg.lstsq(basis.residual(scores), y)[0]
    basis.add(scores)
    return _evidence(fitted @ slopes, y, basis)


def _evidence(predicted: np.ndarray, targets: np.ndarray, basis: Basis) -> float:
    """A z-score that is large if a prediction's first columns know more of the targets than the basis does."""
    products = (basis.residual(predicted[:, : targets.shape[1]]) * basis.residual(targets)).sum(axis=1)
    return float(products.sum() / max(np.linalg.norm(products), 1e-300))


def _leaf_means(leaves: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean of the values in its leaf, summed over the trees."""
    frame = pd.DataFrame(values)
    return np.sum([frame.groupby(tree).transform("mean") for tree in leaves.T], axis=0)
