"""The holdout randomization test (Tansey and others 2018)."""

from __future__ import annotations

from typing import Any

from ...progress import ProgressOption
from ..problem import prepare
from ..result import RelevanceResult
from .shared import CONDITIONALLY_INDEPENDENT, redrawn, refuse_groups, resampling, run_baseline


def holdout_randomization_test(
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
    """Fit once, and rank the held-out loss among those with the features redrawn given the others.

    It is only as valid as the model from which they are redrawn, which is estimated here.
    The other arguments are those of `relevance_test`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + X[:, 2] / 2
    >>> holdout_randomization_test(LinearRegression(), X[:, :2], y, [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    test = resampling(redrawn, n_resamples, refit=False)
    problem = prepare(learner, X, y, **refuse_groups(options))
    return run_baseline(problem, features, test, "HRT", CONDITIONALLY_INDEPENDENT, ratio, n_jobs, progress)
