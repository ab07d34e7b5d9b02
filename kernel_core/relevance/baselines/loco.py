"""Leave-one-covariate-out inference (Lei, G'Sell, Rinaldo, Tibshirani and Wasserman 2018)."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats

from ...progress import ProgressOption
from ..methods import SplitResult
from ..problem import Fit, Problem, prepare
from ..result import RelevanceResult
from ..split_tests import differ_by_rounding, mean_and_stderr
from ..splitting import Split
from .shared import run_baseline

_NULL = "the two models that were fitted, with and without the features, have equally large errors"


def loco_test(
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    *,
    ratio: float = 0.5,
    n_jobs: int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> RelevanceResult:
    """Refit without the features, and compare the held-out absolute errors by Wilcoxon's signed-rank test.

    Its null is about these two fits, not about the features: a fit that was merely luckier is rejected.
    The other arguments are those of `relevance_test`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = X[:, 0] + X[:, 2] / 2
    >>> loco_test(LinearRegression(), X[:, :2], y, [0], rng=0)["0"].pvalue < 0.01
    True
    """
    problem = prepare(learner, X, y, loss=options.pop("loss", "absolute"), **options)
    return run_baseline(problem, features, _test, "LOCO", _NULL, ratio, n_jobs, progress)


def _test(problem: Problem, mask: np.ndarray, split: Split, full: Fit) -> SplitResult:
    outcome, units = problem.outcome[split.inference], problem.splitter.units[split.inference]
    without = problem.predict_without(mask, split, 0)
    gaps = problem.loss(outcome, full.prediction) - problem.loss(outcome, without)
    totals = np.bincount(units, gaps)
    totals = totals[totals != 0]
    tied = not len(totals) or differ_by_rounding(outcome, full.prediction, without)
    pvalue = 1.0 if tied else float(stats.wilcoxon(totals, alternative="less").pvalue)
    return SplitResult(pvalue, *mean_and_stderr(gaps, units))
