"""What the baselines share: running one job per hypothesis, and comparing a loss with resampled ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ...errors import InputError
from ...progress import Progress, ProgressOption, reporting
from ...validation import whole_number
from ..conditional import ConditionalSampler
from ..features import resolve_features
from ..methods import SplitResult, check_ratio
from ..problem import Fit, Problem, Stream
from ..result import HypothesisResult, RelevanceResult, adjusted
from ..rows import Data, block, put, take
from ..split_tests import mean_and_stderr
from ..splitting import Split, inference_size

Test: TypeAlias = Callable[[Problem, np.ndarray, Split, Fit], SplitResult]
Redraw: TypeAlias = Callable[[Data, np.ndarray, np.random.Generator], Iterator[Data]]

INDEPENDENT = "these features are independent of both the outcome and the other features"
CONDITIONALLY_INDEPENDENT = "given the other features, these are independent of the outcome"


def run_baseline(
    problem: Problem,
    features: Any,
    test: Test,
    method: str,
    null: str,
    ratio: float | None,
    n_jobs: int | None,
    progress: ProgressOption,
) -> RelevanceResult:
    """Fit with every feature once, and apply ``test`` to each hypothesis. With no ratio, all rows do both jobs."""
    masks = resolve_features(features, problem.X)
    rng, rows = problem.rng(Stream.SPLIT), np.arange(len(problem.X))
    if ratio is None:
        split = problem.splitter.shuffled(rows, rows, rng)
    else:
        split = problem.splitter.split(inference_size(check_ratio(ratio, ()), len(rows)), rng)
    fits: dict[str, Fit] = {}
    finished: list[HypothesisResult] = []

    def result() -> RelevanceResult:
        hypotheses = adjusted(finished, [1.0] * (len(masks) - len(finished)))
        return problem.result(
            hypotheses=hypotheses, method=method, null=null, combine="none", n_splits=1, n_tried=len(masks), running={}
        )

    with reporting(progress) as report:

        def record(name: str, one: SplitResult) -> None:
            sizes = len(split.estimation), len(split.inference)
            finished.append(
                HypothesisResult(name, masks[name], one.pvalue, (one.pvalue,), one.risk_difference, one.stderr, *sizes)
            )
            report(Progress(len(finished), len(masks), method, result()))

        def waiting() -> None:
            report(Progress(len(finished), len(masks), method))

        runner, heartbeat = problem.runner(n_jobs), waiting if callable(progress) else None
        try:
            runner.run({"full": (Problem.fit_full, split, 0)}, fits.__setitem__, heartbeat)
            runner.run({name: (test, mask, split, fits["full"]) for name, mask in masks.items()}, record, heartbeat)
        except BaseException as error:
            error.partial = result()  # type: ignore[attr-defined]
            raise
    return result()


def refuse_groups(options: dict[str, Any]) -> dict[str, Any]:
    """Pass the options on, unless they declare dependent rows."""
    if options.get("groups") is not None:
        raise InputError("This test needs independent rows, so it takes no groups. Use relevance_test.")
    return options


def permuted(X: Data, mask: np.ndarray, rng: np.random.Generator) -> Iterator[Data]:
    """The features shuffled between rows, again and again."""
    values = block(X, mask)
    while True:
        yield take(values, rng.permutation(len(X)))


def redrawn(X: Data, mask: np.ndarray, rng: np.random.Generator) -> Iterator[Data]:
    """The features drawn given the others, again and again."""
    sampler = ConditionalSampler(X, mask)
    while True:
        yield from map(sampler.draw, sampler.donors(8, rng))


def resampling(redraw: Redraw, n_resamples: int, refit: bool) -> Test:
    """A test that ranks the held-out loss among those with the features redrawn, with or without a new fit each."""
    n_resamples = whole_number("n_resamples", n_resamples, 1)

    def test(problem: Problem, mask: np.ndarray, split: Split, full: Fit) -> SplitResult:
        rows = np.concatenate([split.estimation, split.inference]) if refit else split.inference
        n_fitted = len(rows) - len(split.inference)
        outcome = problem.outcome[split.inference]
        observed = problem.loss(outcome, full.prediction)
        as_low, total = 0, np.zeros_like(observed)
        for values in islice(redraw(take(problem.X, rows), mask, problem.rng(Stream.TEST)), n_resamples):
            X = put(take(problem.X, rows), mask, values)
            model = problem.fit(X[:n_fitted], split.estimation, 0) if refit else full.model
            losses = problem.loss(outcome, problem.predict(model, X[n_fitted:]))
            as_low += losses.mean() <= observed.mean() + 1e-9 * abs(observed.mean())
            total += losses
        difference = mean_and_stderr(observed - total / n_resamples, problem.splitter.units[split.inference])
        return SplitResult(float(1 + as_low) / (1 + n_resamples), *difference)

    return test
