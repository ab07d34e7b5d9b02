"""Reproduce the tables of Dai, Shen and Pan's slides, with the default test beside theirs.

python benchmarks/reproduce_slides.py [PART ...] [--pneumonia pneumoniamnist.npz] [--out FOLDER] [--scale 1.0]

It goes on from the runs in results/slides.json (delete that file to start afresh), and writes tables.md and
figures.html. --scale multiplies every number of runs, and the part "report" only writes. Different parts, or the
two values of --tests, can run side by side.
"""

from __future__ import annotations

import argparse
import time
import zlib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from common import read, write
from relevance_common import MNIST_FIT, first_and_combined, split_pvalues, tally
from relevance_contestants import MNIST_REGIONS, slides_cnn
from reproduce_slides_report import write_report
from sklearn.linear_model import LinearRegression

import kernel_core as kc
from kernel_core.relevance.combining import RULES
from kernel_core.relevance.features import resolve_features
from kernel_core.relevance.learners import as_learner
from kernel_core.relevance.methods import judge
from kernel_core.relevance.problem import Problem, Stream, prepare
from kernel_core.relevance.splitting import inference_size
from kernel_core.relevance.tuning import PERTURBATIONS, RATIOS, TUNING_SHARE, choose, measure_null
from kernel_core.studies.slides_data import LinearExample, NetworkExample

NAME = "slides"
DEFAULT = {"default": ("pcm", None)}
THEIRS = {"one-split": ("one-split", 1.0), "two-split": ("two-split", None)}
LUNGS = {"left of image": np.s_[6:21, 4:12], "top corner": np.s_[0:4, 0:6], "right of image": np.s_[6:21, 17:25]}

N_ALTERNATIVE = 100
"""The first runs of a setting test all four groups; later ones only the null group."""
BASE = NetworkExample(n_rows=6000)
SIZES = {"N = 2000": NetworkExample(), "N = 6000": BASE}
STRENGTHS = {"B = 0.2": replace(BASE, scale=0.2), "B = 0.6": replace(BASE, scale=0.6)}
VARIATIONS = {
    "L = 2": replace(BASE, depth=2),
    "L = 4": replace(BASE, depth=4),
    "ϖ = 32": replace(BASE, width=32),
    "ϖ = 64": replace(BASE, width=64),
    "3 features": replace(BASE, n_null=3),
    "10 features": replace(BASE, n_null=10),
    "r = 0.2": replace(BASE, correlation=0.2),
    "r = 0.4": replace(BASE, correlation=0.4),
    "r = 0.6": replace(BASE, correlation=0.6),
}


def example_rng(example: NetworkExample, seed: int) -> np.random.Generator:
    """The stream of one simulated data set."""
    return np.random.default_rng([zlib.crc32(repr(example).encode()), seed])


@cache
def _learner(width: int, depth: int, n_columns: int) -> tuple[Any, dict[str, Any]]:
    """Wrapped once, so that every data set reuses one trace."""
    model, fit_params = NetworkExample(width=width, depth=depth, n_columns=n_columns).learner()
    return as_learner(model, False), fit_params


def _problem(example: NetworkExample, seed: int, alternatives: bool) -> tuple[Problem, dict[str, np.ndarray]]:
    X, y = example(example_rng(example, seed))
    learner, fit_params = _learner(example.width, example.depth, X.shape[1])
    groups = example.groups if alternatives else {"null": example.groups["null"]}
    return prepare(learner, X, y, fit_params=fit_params, rng=seed), resolve_features(groups, X)


def _series(pvalues: dict[tuple[str, str], list[float]]) -> dict[str, float]:
    series = first_and_combined(pvalues)
    for (label, name), splits in pvalues.items():
        if len(splits) > 1:
            series |= {f"{rule} {label}/{name}": kc.relevance.combine_pvalues(splits, rule) for rule in RULES}
    return series


def run_default(example: NetworkExample, n_alternative: int, n_splits: int, seed: int) -> dict[str, float]:
    problem, masks = _problem(example, seed, seed < n_alternative)
    return _series(split_pvalues(problem, masks, DEFAULT, "root", n_splits))


def run_adaptive(example: NetworkExample, n_alternative: int, n_splits: int, seed: int) -> dict[str, float]:
    """Both split tests as `relevance_test` tunes and runs them, sharing the fits that they have in common."""
    problem, masks = _problem(example, seed, seed < n_alternative)
    reserved = problem.splitter.draw(round(TUNING_SHARE * example.n_rows), problem.rng(Stream.RESERVE))
    sizes = [inference_size(ratio, example.n_rows) for ratio in RATIOS]
    split = cache(lambda size, index: problem.splitter.split(size, problem.rng(Stream.SPLIT, index), reserved))
    full = cache(lambda size, index: problem.fit_full(split(size, index), index))
    without = cache(lambda name, size, index: problem.predict_without(masks[name], split(size, index), index))
    pvalues = {}
    for name, mask in masks.items():
        gap = measure_null(problem, mask, reserved)
        for method, grid in (("one-split", PERTURBATIONS), ("two-split", None)):
            size, rho, _ = choose(gap, sizes, grid, example.n_rows)
            pvalues[method, name] = [
                judge(problem, method, rho, mask, split(size, i), i, full(size, i), without(name, size, i)).pvalue
                for i in range(n_splits)
            ]
    return _series(pvalues)


RUNS = {"adaptive": run_adaptive, "default": run_default}


def run_perturbation(n_rows: int, seed: int) -> dict[str, float]:
    observed = int(100 * (1 - 1 / np.log(n_rows)))
    example = NetworkExample(n_rows, correlation=0, shared=0.1, n_null=3, n_observed=observed)
    problem, masks = _problem(example, seed, False)
    theirs = split_pvalues(problem, masks, THEIRS | {"unperturbed": ("one-split", 0.0)}, "log-ratio", 1)
    return first_and_combined(theirs | split_pvalues(problem, masks, DEFAULT, "root", 1))


def run_comparison(seed: int) -> dict[str, float]:
    X, y = LinearExample()(seed)
    together, each = {"1 to 3": [0, 1, 2]}, {str(j + 1): [j] for j in range(5)}
    relevance = kc.relevance
    tests = {
        "default": (kc.relevance_test, together | each),
        "one-split": (partial(kc.relevance_test, method="one-split", n_splits=1), together),
        "two-split": (partial(kc.relevance_test, method="two-split", n_splits=1), together),
        "HRT": (partial(relevance.holdout_randomization_test, n_resamples=199), each),
        "LOCO": (relevance.loco_test, each),
        "PT": (relevance.permutation_test, together),
        "HPT": (relevance.holdout_permutation_test, together),
    }
    return {
        f"{label}/{name}": pvalue
        for label, (test, features) in tests.items()
        for name, pvalue in test(LinearRegression(), X, y, features, rng=seed, progress=False).pvalues.items()
    }


def real_images(
    key: str, X: np.ndarray, y: np.ndarray, regions: dict[str, Any], loss: str, fit: dict[str, int]
) -> None:
    import keras

    problem = prepare(slides_cnn(keras), X, y, loss=loss, fit_params=fit, rng=0)
    for label, tests, ratio in (("theirs", THEIRS, "log-ratio"), ("default", DEFAULT, "root")):
        if f"{key}, {label}" not in read(NAME):
            start = time.process_time()
            pvalues = first_and_combined(split_pvalues(problem, resolve_features(regions, X), tests, ratio, 5))
            write(NAME, f"{key}, {label}", {"pvalues": pvalues, "cpu_seconds": round(time.process_time() - start)})


def main() -> None:
    # The settings, their number of runs, and the splits in each run.
    power_tables = {"table1": (SIZES, 200, 5), "table2": (STRENGTHS, 20, 5), "variations": (VARIATIONS, 15, 1)}
    parts = ["mnist", "xrays", "comparison", "table3", *power_tables]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of {parts}, or report")
    parser.add_argument("--pneumonia", type=Path, help="MedMNIST's pneumoniamnist.npz; without it, no X-ray table")
    parser.add_argument("--out", type=Path, default=Path("build/slides"))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--tests", nargs="+", choices=RUNS, default=list(RUNS), help="whose rows of the power tables")
    arguments = parser.parse_args()

    def count(key: str, n_runs: int, run: Any) -> None:
        tally(NAME, key, round(n_runs * arguments.scale), run)

    for part in arguments.parts:
        if part == "mnist":
            images, labels = kc.data.mnist_7_9()
            real_images("MNIST", images / np.float32(255), labels, MNIST_REGIONS, "zero-one", MNIST_FIT)
        elif part == "xrays" and arguments.pneumonia:
            with np.load(arguments.pneumonia) as file:
                X, y = (
                    np.concatenate([file[f"{s}_{k}"] for s in ("train", "val", "test")]) for k in ("images", "labels")
                )
            real_images("X-rays", X / np.float32(255) - 0.5, y, LUNGS, "cross-entropy", MNIST_FIT)
        elif part == "comparison":
            write(NAME, "comparison, first data set", {"pvalues": run_comparison(0)})
            count("comparison", 50, run_comparison)
        elif part in power_tables:
            examples, n_runs, n_splits = power_tables[part]
            for key, example in examples.items():
                for tests in arguments.tests:
                    run = partial(RUNS[tests], example, round(N_ALTERNATIVE * arguments.scale), n_splits)
                    count(f"{key}, {tests}", n_runs, run)
        elif part == "table3":
            for n_rows in (2000, 6000, 10000):
                count(f"perturbation, N = {n_rows}", 40, partial(run_perturbation, n_rows))
    write_report(read(NAME), list(VARIATIONS), list(LUNGS), arguments.out)


if __name__ == "__main__":
    main()
