"""What the baselines share: one split, one fit with every feature, and one job for each hypothesis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...errors import InputError
from ...progress import Progress, ProgressOption, reporting
from ..features import resolve_features
from ..methods import SplitResult, check_ratio
from ..problem import Fit, Problem, Stream
from ..result import HypothesisResult, RelevanceResult, adjusted
from ..splitting import Split, inference_size

Test: TypeAlias = Callable[[Problem, np.ndarray, Split, Fit], SplitResult]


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
