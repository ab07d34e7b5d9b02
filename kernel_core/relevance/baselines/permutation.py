"""The permutation test of features, with a refit for each permutation."""

from __future__ import annotations

from typing import Any

from ...progress import ProgressOption
from ..problem import prepare
from ..result import RelevanceResult
from .shared import INDEPENDENT, permuted, refuse_groups, resampling, run_baseline


def permutation_test(
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    *,
    n_resamples: int = 99,
    ratio: float = 0.5,
    n_jobs: int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> RelevanceResult:
    """Shuffle the features between rows, refit each time, and rank the held-out loss among the results.

    Shuffling also cuts their tie to the other features, so a useless copy of a useful feature may be rejected.
    The other arguments are those of `relevance_test`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + X[:, 2] / 2
    >>> permutation_test(LinearRegression(), X[:, :2], y, [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    test = resampling(permuted, n_resamples, refit=True)
    problem = prepare(learner, X, y, **refuse_groups(options))
    return run_baseline(problem, features, test, "permutation", INDEPENDENT, ratio, n_jobs, progress)
