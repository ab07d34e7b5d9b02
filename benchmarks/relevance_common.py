"""What the relevance benchmarks share: resumable tallies, and several tests on one set of fits."""

from __future__ import annotations

import fcntl
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernel_core.relevance import combine_pvalues
from kernel_core.relevance.methods import judge
from kernel_core.relevance.problem import Problem, Stream
from kernel_core.relevance.splitting import inference_size

RESULTS = Path(__file__).parent / "results"
ALPHA = 0.05
MNIST_FIT = {"batch_size": 32, "epochs": 1}


def read(name: str) -> dict[str, Any]:
    """A results file, or nothing if it has not been written."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write(name: str, key: str, value: Any) -> None:
    """Set one entry of a results file."""
    RESULTS.mkdir(exist_ok=True)
    with open(__file__) as lock:  # Different parts may run side by side.
        fcntl.flock(lock, fcntl.LOCK_EX)
        lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (read(name) | {key: value}).items()]
        temporary = RESULTS / f"{name}.part"
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        temporary.replace(RESULTS / f"{name}.json")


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


def table(header: list[str], rows: list[list[Any]]) -> str:
    """A Markdown table."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def split_pvalues(
    problem: Problem,
    masks: dict[str, np.ndarray],
    tests: dict[str, tuple[str, float | None]],
    ratio: float | str,
    n_splits: int,
    reserved: np.ndarray | None = None,
) -> dict[tuple[str, str], list[float]]:
    """Each split's p-value by test and hypothesis: those of `relevance_test`, with the fits made only once.

    ``tests`` gives a method and a perturbation for each label.
    """
    pvalues: dict[tuple[str, str], list[float]] = {}
    for index in range(n_splits):
        split = problem.splitter.split(
            inference_size(ratio, len(problem.X)), problem.rng(Stream.SPLIT, index), reserved
        )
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
