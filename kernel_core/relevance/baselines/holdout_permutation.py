"""The holdout permutation test, which is permutation importance with a p-value."""

from __future__ import annotations

from typing import Any

from ...progress import ProgressOption
from ..problem import prepare
from ..result import RelevanceResult
from .shared import INDEPENDENT, permuted, refuse_groups, resampling, run_baseline


def holdout_permutation_test(
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    *,
    n_resamples: int = 999,
    ratio: float = 0.5,
    n_jobs: int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> RelevanceResult:
    """Fit once, and rank the held-out loss among those with the features shuffled between rows.

    Shuffling also cuts their tie to the other features, so a useless copy of a useful feature is often rejected.
    The other arguments are those of `relevance_test`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + X[:, 2] / 2
    >>> holdout_permutation_test(LinearRegression(), X[:, :2], y, [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    test = resampling(permuted, n_resamples, refit=False)
    problem = prepare(learner, X, y, **refuse_groups(options))
    return run_baseline(problem, features, test, "holdout permutation", INDEPENDENT, ratio, n_jobs, progress)
