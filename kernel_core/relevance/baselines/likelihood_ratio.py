"""The likelihood-ratio test under Gaussian noise of constant variance."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from ...errors import InputError
from ...progress import ProgressOption
from ..methods import SplitResult
from ..problem import Fit, Problem, prepare
from ..result import RelevanceResult
from ..split_tests import differ_by_rounding, mean_and_stderr
from ..splitting import Split
from .shared import refuse_groups, run_baseline

_NULL = "in a model with one coefficient per feature and Gaussian noise, these features' coefficients are zero"


def likelihood_ratio_test(
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    *,
    n_jobs: int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> RelevanceResult:
    """Fit both models to all rows, and refer N·ln(RSS without / RSS with) to χ², one degree of freedom a feature.

    That is right for least squares. A flexible learner fits noise with any feature, and is then rejected.
    The other arguments are those of `relevance_test`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + X[:, 2] / 2
    >>> likelihood_ratio_test(LinearRegression(), X[:, :2], y, [0])["0"].pvalue < 0.01
    True
    """
    problem = prepare(learner, X, y, loss="squared", **refuse_groups(options))
    if problem.outcome.width > 1:
        raise InputError("The Gaussian likelihood-ratio test needs one numeric outcome. Use relevance_test.")
    return run_baseline(problem, features, _test, "likelihood ratio", _NULL, None, n_jobs, progress)


def _test(problem: Problem, mask: np.ndarray, split: Split, full: Fit) -> SplitResult:
    outcome = problem.outcome[split.inference]
    reduced = problem.predict_without(mask, split, 0)
    with_features, without = problem.loss(outcome, full.prediction), problem.loss(outcome, reduced)
    rounding = 1e-24 * (outcome.y**2).sum()
    statistic = len(without) * np.log((without.sum() + rounding) / (with_features.sum() + rounding))
    difference = mean_and_stderr(with_features - without, problem.splitter.units[split.inference])
    tied = differ_by_rounding(outcome, full.prediction, reduced)
    return SplitResult(1.0 if tied else float(stats.chi2.sf(statistic, mask.sum())), *difference)
