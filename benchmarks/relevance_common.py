"""What the relevance benchmarks share: resumable tallies, and several tests on one set of fits."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from common import read, write

from kernel_core.relevance import combine_pvalues
from kernel_core.relevance.methods import judge
from kernel_core.relevance.problem import Problem, Stream
from kernel_core.relevance.splitting import inference_size

ALPHA = 0.05
MNIST_FIT = {"batch_size": 32, "epochs": 1}


def tally(name: str, key: str, n_runs: int, run: Callable[[int], dict[str, float]]) -> dict[str, Any]:
    """Count how often each p-value of ``run(seed)`` rejects, going on from the runs already recorded."""
    entry = read(name).get(key, {"runs": 0, "cpu_seconds": 0.0, "rejected": {}})
    for seed in range(entry["runs"], n_runs):
        start = time.process_time()
        for series, pvalue in run(seed).items():
            rejected, total = entry["rejected"].get(series, (0, 0))
            entry["rejected"][series] = (rejected + int(pvalue <= ALPHA), total + 1)
        entry["runs"] = seed + 1
        entry["cpu_seconds"] = round(entry["cpu_seconds"] + time.process_time() - start, 3)
        write(name, key, entry)
    return entry


def rate(entry: dict[str, Any], series: str, digits: int = 3) -> str:
    """A share rejected, for a table."""
    rejected, total = entry.get("rejected", {}).get(series, (0, 0))
    return f"{rejected / total:.{digits}f}" if total else "–"


def split_pvalues(
    problem: Problem,
    masks: dict[str, np.ndarray],
    tests: dict[str, tuple[str, float | None]],
    ratio: float | str,
    n_splits: int,
) -> dict[tuple[str, str], list[float]]:
    """Each split's p-value by test and hypothesis: those of `relevance_test`, with the fits made only once.

    ``tests`` gives a method and a perturbation for each label.
    """
    pvalues: dict[tuple[str, str], list[float]] = {}
    for index in range(n_splits):
        split = problem.splitter.split(inference_size(ratio, len(problem.X)), problem.rng(Stream.SPLIT, index))
        full = problem.fit_full(split, index)
        for name, mask in masks.items():
            without = problem.predict_without(mask, split, index)
            for label, (method, perturbation) in tests.items():
                result = judge(problem, method, perturbation, mask, split, index, full, without)
                pvalues.setdefault((label, name), []).append(result.pvalue)
    return pvalues


def first_and_combined(pvalues: dict[tuple[str, str], list[float]]) -> dict[str, float]:
    """Series named "test/hypothesis" for the first split, and "combined test/hypothesis" for all of them."""
    series = {}
    for (label, name), splits in pvalues.items():
        series[f"{label}/{name}"] = splits[0]
        if len(splits) > 1:
            series[f"combined {label}/{name}"] = combine_pvalues(splits)
    return series
