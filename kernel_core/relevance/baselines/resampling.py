"""Tests that rank the held-out loss among those with the features resampled: redrawn or shuffled, refitted or not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ...progress import ProgressOption
from ...validation import whole_number
from ..conditional import ConditionalSampler
from ..methods import SplitResult
from ..problem import Fit, Problem, Stream, prepare
from ..result import RelevanceResult
from ..rows import Data, block, put, take
from ..split_tests import mean_and_stderr
from ..splitting import Split
from .shared import refuse_groups, run_baseline

_Resample: TypeAlias = Callable[[Data, np.ndarray, np.random.Generator], Iterator[Data]]


def holdout_randomization_test(
    learner: Any, X: Any, y: Any, features: Any, *, n_resamples: int = 999, **options: Any
) -> RelevanceResult:
    """Fit once, and redraw the features given the others (Tansey and others 2018).

    It is only as valid as the model from which they are redrawn, which is estimated here.
    The other arguments are those of `relevance_test`, with ``ratio=0.5``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> holdout_randomization_test(Ridge(), X, X[:, 0], [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    return _run("HRT", _redrawn, False, learner, X, y, features, n_resamples, **options)


def conditional_randomization_test(
    learner: Any, X: Any, y: Any, features: Any, *, n_resamples: int = 99, **options: Any
) -> RelevanceResult:
    """Redraw the features given the others, and refit each time (Candès, Fan, Janson and Lv 2018).

    It is only as valid as the model from which they are redrawn, which is estimated here.
    The other arguments are those of `relevance_test`, with ``ratio=0.5``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> conditional_randomization_test(Ridge(), X, X[:, 0], [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    return _run("CRT", _redrawn, True, learner, X, y, features, n_resamples, **options)


def holdout_permutation_test(
    learner: Any, X: Any, y: Any, features: Any, *, n_resamples: int = 999, **options: Any
) -> RelevanceResult:
    """Fit once, and shuffle the features between rows: permutation importance, with a p-value.

    Shuffling also cuts their tie to the other features, so a useless copy of a useful feature is often rejected.
    The other arguments are those of `relevance_test`, with ``ratio=0.5``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> holdout_permutation_test(Ridge(), X, X[:, 0], [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    return _run("holdout permutation", _shuffled, False, learner, X, y, features, n_resamples, **options)


def permutation_test(
    learner: Any, X: Any, y: Any, features: Any, *, n_resamples: int = 99, **options: Any
) -> RelevanceResult:
    """Shuffle the features between rows, and refit each time.

    Shuffling also cuts their tie to the other features, so a useless copy of a useful feature may be rejected.
    The other arguments are those of `relevance_test`, with ``ratio=0.5``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> permutation_test(Ridge(), X, X[:, 0], [0], n_resamples=19, rng=0)["0"].pvalue
    0.05
    """
    return _run("permutation", _shuffled, True, learner, X, y, features, n_resamples, **options)


def _shuffled(X: Data, mask: np.ndarray, rng: np.random.Generator) -> Iterator[Data]:
    values = block(X, mask)
    while True:
        yield take(values, rng.permutation(len(X)))


def _redrawn(X: Data, mask: np.ndarray, rng: np.random.Generator) -> Iterator[Data]:
    sampler = ConditionalSampler(X, mask)
    while True:
        yield from map(sampler.draw, sampler.donors(8, rng))


_NULLS: dict[_Resample, str] = {
    _shuffled: "these features are independent of both the outcome and the other features",
    _redrawn: "given the other features, these are independent of the outcome",
}


def _run(
    method: str,
    resample: _Resample,
    refit: bool,
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    n_resamples: int,
    /,
    *,
    ratio: float = 0.5,
    n_jobs: int | None = None,
    progress: ProgressOption = None,
    **options: Any,
) -> RelevanceResult:
    test = partial(_rank, resample, whole_number("n_resamples", n_resamples, 1), refit)
    problem = prepare(learner, X, y, **refuse_groups(options))
    return run_baseline(problem, features, test, method, _NULLS[resample], ratio, n_jobs, progress)


def _rank(
    resample: _Resample, n_resamples: int, refit: bool, problem: Problem, mask: np.ndarray, split: Split, full: Fit
) -> SplitResult:
    rows = np.concatenate([split.estimation, split.inference]) if refit else split.inference
    n_fitted = len(rows) - len(split.inference)
    outcome = problem.outcome[split.inference]
    observed = problem.loss(outcome, full.prediction)
    as_low, total = 0, np.zeros_like(observed)
    for values in islice(resample(take(problem.X, rows), mask, problem.rng(Stream.TEST)), n_resamples):
        X = put(take(problem.X, rows), mask, values)
        model = problem.fit(X[:n_fitted], split.estimation, 0) if refit else full.model
        losses = problem.loss(outcome, problem.predict(model, X[n_fitted:]))
        as_low += losses.mean() <= observed.mean() + 1e-9 * abs(observed.mean())
        total += losses
    difference = mean_and_stderr(observed - total / n_resamples, problem.splitter.units[split.inference])
    return SplitResult(float(1 + as_low) / (1 + n_resamples), *difference)
