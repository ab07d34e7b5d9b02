"""The projected covariance measure (Lundborg, Kim, Shah and Samworth, arXiv 2211.02039).

The fitted model f gives a direction h = f(S, Z) − E[f | Z]. If S does not move the mean of y given Z, h is
uncorrelated with y − E[y | Z]. The test is biased only by the product of the errors in those two conditional means,
so it stays valid when either is right. Four estimates work together:

- E[f | Z] by averaging f over redrawn S, which is right when the model of S given Z is, whatever the learner;
- E[y | Z] by the learner refitted without S, which is right when the learner is good;
- both again by least squares on the inference rows, with terms added for as long as either residual shows a trend;
- both by a small network and a forest of all of Z, where S and y share more of Z than a linear trend.

In that last case no fit is ever complete. So part of the bias that the flexible fits removed is taken to remain, as in
Oster's (2019) bound from the movement of a coefficient.
"""

from __future__ import annotations

import copy

import numpy as np
from scipy import special

from .basis import Basis, leading_components, standardized, summarized, thinned
from .conditional import ConditionalSampler
from .entanglement import entangling_terms
from .outcome import Outcome
from .problem import Fit, Problem
from .rows import Data, encode, put, take
from .splitting import Split

_DRAWS = 6
_FEW_ROWS = 30
_ALIKE = 0.01
_HELPING_ROWS = 2500
_UNSEEN_SHARE = 0.6
_MAX_ALLOWANCE = 1.5
"""The bias assumed to be left: a share of that which was removed, and at most so many standard errors."""


def pcm_pvalue(
    problem: Problem, mask: np.ndarray, split: Split, full: Fit, without: np.ndarray, rng: np.random.Generator
) -> float:
    """Test on one split's inference rows, given the predictions ``without`` the features."""
    rows = split.inference
    outcome = problem.outcome[rows]
    # Of two classes' probabilities, one says everything.
    kept = slice(1, None) if outcome.classes is not None and outcome.width == 2 else slice(None)
    y, f, g = outcome.matrix[:, kept], full.prediction[:, kept], without[:, kept]
    units = np.unique(problem.splitter.units[rows], return_inverse=True)[1]
    counts, first = np.ones(len(rows)), np.unique(units, return_index=True)[1]
    if _FEW_ROWS <= len(first) < len(rows) and _alike(take(problem.X, rows), first[units]):
        # The search for trends would take the agreement of such rows for a trend, and explain S away.
        counts = np.bincount(units).astype(float)
        y = np.column_stack([np.bincount(units, column) / counts for column in y.T])
        rows, f, g, units = rows[first], f[first], g[first], units[first]
    relevant = np.hstack([leading_components(part - part.mean(axis=0), 3) for part in (f, y)])
    sampler = ConditionalSampler(take(problem.X, rows), mask, relevant)
    if sampler.determined:
        return 1.0

    donors = sampler.donors(_DRAWS + 1, rng)
    *redrawn, spare = (
        problem.predict(full.model, put(take(problem.X, rows), mask, sampler.draw(chosen)))[:, kept]
        for chosen in donors
    )
    direction = f - np.mean(redrawn, axis=0)
    basis = sampler.basis
    # The donors' residuals explain most of the noise that a few draws leave in the direction.
    basis.add(sampler.residuals[donors[:-1]].mean(axis=0)[:, : len(rows) // 20])
    rough = copy.copy(basis)
    # The spare draw predicts y from Z. Had it been averaged into the direction, regressing on it would undo that.
    predictions = [leading_components(part - part.mean(axis=0), min(len(rows) // 10, 10)) for part in (g, spare)]
    targets = np.hstack([summarized(standardized(direction)), summarized(standardized(y))])
    sampler.remove_trends(targets, np.hstack([*predictions, sampler.fitted]))

    # Rounding error is no direction: S may be an exact function of Z, or f may ignore it.
    direction[:, basis.residual(direction).std(axis=0) <= 1e-5 * f.std(axis=0) + 1e-12 * np.abs(f).max(axis=0)] = 0
    if not direction.any():
        return 1.0
    helping = split.estimation[: max(len(rows), _HELPING_ROWS)]
    both, known = np.concatenate([rows, helping]), np.vstack([y, problem.outcome[helping].matrix[:, kept]])
    terms = entangling_terms(take(problem.X, both), mask, direction, known, sampler.linear, basis)
    removed = np.zeros_like(direction)
    if terms is not None:
        basis.make_room()  # The search for trends may have used it all.
        basis.add(terms)
        before, after = rough.residual(direction), basis.residual(direction)
        # Its product with y is what the flexible terms gave to y's slope on the direction, times |after|². Being
        # orthogonal to the statistic's weights, it does not shrink just when noise makes the statistic large.
        removed = (before - after) * (after**2).sum(axis=0) / (before**2).sum(axis=0).clip(min=1e-300)
    weights = sampler.others.without_diffuse_trend(basis.residual(direction), basis)
    return _covariance_pvalue(weights, removed, y, basis, units, counts, outcome)


def _alike(X: Data, leaders: np.ndarray) -> bool:
    """Whether every feature is all but constant within units, as in copies, or repeated outcomes of one patient."""
    sample = thinned(encode(X)[0])
    return bool(((sample - sample[leaders]) ** 2).mean(axis=0).max() < _ALIKE)


def _covariance_pvalue(
    weights: np.ndarray,
    removed: np.ndarray,
    y: np.ndarray,
    basis: Basis,
    units: np.ndarray,
    counts: np.ndarray,
    outcome: Outcome,
) -> float:
    """The one-sided p-value of Σ weights · residual of y, with a variance that allows unequal noise and groups.

    Σ removed · y is what the flexible fits took away. Each row of y is the mean of ``counts`` outcomes.
    """
    residual = basis.residual(y)
    noise = (residual**2).sum(axis=0) / (len(y) - basis.vectors.shape[1])
    # Where Z determines y there is nothing left to explain, and only rounding error to correlate with.
    informative = noise > 1e-14 * y.var(axis=0) + 1e-28 * (y**2).mean(axis=0)
    scale = informative.astype(float)
    if outcome.classes is None:
        # Outputs may be in different units, and a poor fit to a nearly noiseless one must not drown the others.
        spread = np.sqrt(np.where(informative, noise, 1))
        scale /= spread * np.maximum(spread, weights.std(axis=0))
    weights = weights * scale
    if not weights.any():
        return 1.0
    totals = np.bincount(units, (weights * _unshrunk(residual, basis, units)).sum(axis=1))

    # The sum of squares is too small when the rare large terms happen to be absent: a rare class, or a direction
    # that lives on few rows. A variance from a model of y is its floor there.
    mass = np.bincount(units, (weights**2).sum(axis=1))
    mass = mass / mass.sum()
    if outcome.classes is None:
        floor = min(_FEW_ROWS * (mass**2).sum(), 1.0) * (weights**2 @ noise).sum()
    else:
        chance = (y - residual).clip(0, 1)
        chance /= chance.sum(axis=1, keepdims=True).clip(min=1)
        floor = (((chance * weights**2).sum(axis=1) - (chance * weights).sum(axis=1) ** 2) / counts).sum()
    stderr = np.sqrt(max((totals**2).sum(), floor))
    allowance = np.clip(_UNSEEN_SHARE * (removed * scale * y).sum() / stderr, 0, _MAX_ALLOWANCE)
    statistic = (weights * residual).sum() / stderr - allowance
    degrees = min(len(totals) - 1, len(y) - basis.vectors.shape[1])
    return float(special.stdtr(degrees, -statistic))


def _unshrunk(residual: np.ndarray, basis: Basis, units: np.ndarray) -> np.ndarray:
    """Undo the shrinking of residuals by the fit: (I − H)^(−1/2) within each unit (Bell and McCaffrey 2002)."""
    result = np.empty_like(residual)
    order = np.argsort(units, kind="stable")
    sizes = np.bincount(units)[units[order]]
    for size in np.unique(sizes):
        rows = order[sizes == size].reshape(-1, size)
        if size == 1:
            leverage = np.einsum("ij,ij->i", basis.vectors, basis.vectors)[rows, None]
            result[rows] = residual[rows] / np.sqrt((1 - leverage).clip(min=1e-6))
        else:
            directions, singular, _ = np.linalg.svd(basis.vectors[rows], full_matrices=False)
            gain = (1 - singular**2).clip(min=1e-6) ** -0.5 - 1
            result[rows] = residual[rows] + directions @ (gain[..., None] * (directions.mT @ residual[rows]))
    return result
