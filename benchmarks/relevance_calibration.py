"""How often each relevance test rejects a true null, over data and learners chosen to make it fail.

python benchmarks/relevance_calibration.py [grid] [stress] [adaptive] [--runs N] [--only TEXT]

It goes on from the runs in results/relevance_calibration.json; delete that file to start afresh.
"""

from __future__ import annotations

import argparse
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from common import read, table
from relevance_common import first_and_combined, rate, split_pvalues, tally
from scipy import stats
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier

import kernel_core as kc
from kernel_core.relevance.features import resolve_features
from kernel_core.relevance.learners import as_learner
from kernel_core.relevance.problem import prepare

NAME = "relevance_calibration"
TESTS = {"pcm": ("pcm", None), "one-split": ("one-split", 1.0), "two-split": ("two-split", None)}
POWER_RUNS = 50
CENTRE = kc.relevance.rectangle((28, 28), (7, 16), (9, 16))


@dataclass
class Sample:
    X: np.ndarray
    y: np.ndarray
    features: dict[str, Any]
    groups: np.ndarray | None = None


def copies(rng: np.random.Generator, n: int, r: float, signal: str, noise: str) -> Sample:
    """Column 0 drives y, columns 1 to 5 are null copies of it, column 6 is weak, and 7 to 9 are noise."""
    X = rng.normal(size=(n, 10))
    X[:, 1:6] = r * X[:, :1] + np.sqrt(1 - r**2) * X[:, 1:6]
    mean = 2 * X[:, 0] if signal == "linear" else 2 * np.sin(1.5 * X[:, 0]) + 0.7 * X[:, 0] ** 2
    weak = X[:, 6] / np.sqrt(n)
    if noise == "classes":
        y = rng.uniform(size=n) < expit(mean + 25 * weak - 3.7)  # About one row in ten.
    else:
        y = mean + 8 * weak + rng.normal(size=n) * (1 if noise == "equal" else 0.2 + np.abs(X[:, 1]))
    return Sample(X, y, {"null": np.s_[1:6], "weak": [6]})


def images(rng: np.random.Generator, n: int) -> Sample:
    """Smooth 8×8 images. The class follows one patch; the null patch touches it, and is correlated with it."""
    X = gaussian_filter(rng.normal(size=(n, 8, 8)), (0, 1, 1), mode="wrap") * 3.5 + 0.2 * rng.normal(size=(n, 8, 8))
    y = rng.uniform(size=n) < expit(3 * X[:, 2:6, 1:4].mean(axis=(1, 2)))
    return Sample(X, y, {"null": np.s_[2:6, 4:7], "weak": np.s_[2:6, 1:3]})


def confounded(
    rng: np.random.Generator, n: int, d: int, shape: Callable[[np.ndarray], np.ndarray], slope: float = 1
) -> Sample:
    """The null feature and y are the same function of d others, with variance 1, plus independent noise."""
    X = rng.normal(size=(n, 1 + d))
    common = stats.zscore(shape(X[:, 1:]).astype(float))
    X[:, 0] = common + 0.5 * X[:, 0]
    return Sample(X, slope * common + rng.normal(size=n), {"null": [0]})


def heavy_tails(rng: np.random.Generator, n: int) -> Sample:
    X = rng.lognormal(size=(n, 6))
    X[:, 1] = X[:, 0] * rng.lognormal(0, 0.4, n)
    return Sample(X, np.sqrt(X[:, 0]) + rng.lognormal(size=n) - np.exp(0.5), {"null": [1]})


def wide(rng: np.random.Generator, n: int) -> Sample:
    X = rng.normal(size=(n, 3)) @ rng.normal(size=(3, 400)) * 0.5 + rng.normal(size=(n, 400))
    X[:, 0] = X[:, 1] + 0.4 * rng.normal(size=n)
    return Sample(X, X[:, 1] + X[:, 2:].sum(axis=1) / 20 + rng.normal(size=n), {"null": [0]})


def blend(rng: np.random.Generator, n: int, d: int) -> Sample:
    """The null feature and y follow the same mixture of all the other features, none of which stands out."""
    X = rng.normal(size=(n, d))
    common = X[:, 1:] @ rng.normal(size=d - 1) / np.sqrt(d)
    X[:, 0] = common + 0.5 * X[:, 0]
    return Sample(X, 2 * common + rng.normal(size=n), {"null": [0]})


def patients(rng: np.random.Generator, n_groups: int, size: int) -> Sample:
    """Each patient has features and an outcome of their own, which a learner can memorize."""
    groups = np.repeat(np.arange(n_groups), size)
    X = rng.normal(size=(n_groups, 5))[groups] + 0.3 * rng.normal(size=(len(groups), 5))
    return Sample(
        X, X[:, 4] + rng.normal(size=n_groups)[groups] + 0.5 * rng.normal(size=len(X)), {"null": [0, 1]}, groups
    )


def digits(rng: np.random.Generator, n: int) -> Sample:
    """Real digits, with a made-up class that follows the ink just above the null region."""
    X = _mnist()[rng.choice(14251, n, replace=False)] / np.float32(255)
    ink = X[:, 8:14, 8:20].mean(axis=(1, 2))
    return Sample(X, rng.uniform(size=n) < expit(3 * (ink - 0.35) / 0.1), {"null": np.s_[14:20, 8:20]})


def taught_digits(rng: np.random.Generator, n: int) -> Sample:
    """Real digits, with a class drawn from what a network makes of the pixels outside the null region."""
    X, chance = _taught()
    rows = rng.choice(len(X), n, replace=False)
    return Sample(X[rows], rng.uniform(size=n) < chance[rows], {"null": CENTRE})


@cache
def _taught() -> tuple[np.ndarray, np.ndarray]:
    X, labels = _mnist() / np.float32(255), kc.data.mnist_7_9().labels
    teacher = MLPClassifier(64, tol=1e30, n_iter_no_change=25, random_state=0).fit(X[:6000, ~CENTRE], labels[:6000])
    return X[6000:], teacher.predict_proba(X[6000:, ~CENTRE])[:, 1]


@cache
def _mnist() -> np.ndarray:
    return kc.data.mnist_7_9().images


@cache
def learner(kind: str, classes: bool) -> tuple[Any, dict[str, Any]]:
    if kind == "ridge":
        return (LogisticRegression(max_iter=300) if classes else Ridge()), {}
    if kind == "neighbours":
        return KNeighborsRegressor(), {}
    if kind == "trees":
        boosted = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        return boosted(max_iter=10, max_depth=2, learning_rate=0.15, max_bins=32), {}
    import keras

    layers = keras.layers
    if "MLP" in kind:
        body = [keras.Input((10,)), layers.Dense(32, "relu")]
    else:
        body = [keras.Input((8, 8, 1)), layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    model = keras.Sequential([*body, layers.Dense(1, "sigmoid" if classes else None)])
    step, epochs = {"MLP": (5e-3, 10), "underfitted MLP": (1e-3, 5), "CNN": (2e-2, 10)}[kind]
    model.compile(keras.optimizers.Adam(step), "binary_crossentropy" if classes else "mse")
    # Wrapped once, so that every data set reuses one trace.
    return as_learner(model, False), {"epochs": epochs, "batch_size": 64}


def _cell(kind: str, n: int, r: float, signal: str, noise: str) -> tuple[str, tuple[str, Any]]:
    outcome = "imbalanced classes" if noise == "classes" else f"{noise} noise"
    return f"{kind}, N = {n}, r = {r}, {signal}, {outcome}", (
        kind,
        partial(copies, n=n, r=r, signal=signal, noise=noise),
    )


GRID = dict(
    [
        _cell("ridge", 300, 0, "linear", "equal"),
        _cell("ridge", 300, 0.95, "curved", "unequal"),
        _cell("ridge", 2000, 0.9, "curved", "equal"),
        _cell("ridge", 2000, 0.95, "linear", "unequal"),
        _cell("ridge", 300, 0.9, "linear", "classes"),
        _cell("ridge", 2000, 0.95, "curved", "classes"),
        _cell("trees", 300, 0, "curved", "unequal"),
        _cell("trees", 300, 0.9, "curved", "equal"),
        _cell("trees", 2000, 0.9, "curved", "equal"),
        _cell("trees", 2000, 0.95, "linear", "unequal"),
        _cell("trees", 300, 0.95, "curved", "classes"),
        _cell("trees", 2000, 0.9, "linear", "classes"),
        _cell("MLP", 300, 0.9, "linear", "unequal"),
        _cell("MLP", 2000, 0.95, "curved", "equal"),
        _cell("MLP", 300, 0, "curved", "classes"),
        ("CNN, N = 300, smooth 8×8 images, classes", ("CNN", partial(images, n=300))),
    ]
)


def _following(name: str, n: int, d: int, shape: Any, slope: float = 1) -> tuple[str, tuple[str, Any]]:
    return f"ridge, N = {n}, both follow {name}", ("ridge", partial(confounded, n=n, d=d, shape=shape, slope=slope))


STRESS = dict(
    [
        _following("z²", 1000, 7, lambda z: z[:, 0] ** 2),
        _following("sin 3z", 300, 7, lambda z: np.sin(3 * z[:, 0])),
        _following("a step", 2000, 7, lambda z: z[:, 0] > 0.3),
        _following("the sign of z₁z₂", 1000, 7, lambda z: z[:, 0] * z[:, 1] > 0),
        _following("z₁z₂z₃", 1000, 7, lambda z: z[:, :3].prod(axis=1)),
        _following("the sine of a sum of 8", 300, 8, lambda z: np.sin(z.sum(axis=1) / 1.5)),
        _following("the size of a sum of 20", 1000, 20, lambda z: np.abs(z.sum(axis=1))),
        _following("a step in a sum of 30", 1000, 30, lambda z: z.sum(axis=1) > 2),
        _following("the length of 15", 600, 15, lambda z: np.linalg.norm(z, axis=1)),
        _following("the maximum of 10", 600, 10, lambda z: z.max(axis=1)),
        _following("the median of 9", 1000, 9, lambda z: np.median(z, axis=1)),
        _following("how many of 12 exceed 0.5", 600, 12, lambda z: (z > 0.5).sum(axis=1)),
        _following("which of 5 is largest", 1000, 5, lambda z: z.argmax(axis=1)),
        _following("a ring in two columns", 1000, 6, lambda z: np.abs(np.hypot(z[:, 0], z[:, 1]) - 1.2) < 0.4),
        _following("the sign of z₁z₂z₃", 1000, 7, lambda z: z[:, :3].prod(axis=1) > 0),
        _following("z₁ / (1 + z₂² + z₃²)", 600, 10, lambda z: z[:, 0] / (1 + z[:, 1] ** 2 + z[:, 2] ** 2)),
        _following("the log of a sum of 12 squares", 400, 12, lambda z: np.log((z**2).sum(axis=1))),
        _following("the larger of two sums of 5", 800, 14, lambda z: np.maximum(z[:, :5].sum(1), z[:, 5:10].sum(1))),
        _following("the gap between the top 2 of 4", 800, 8, lambda z: np.ptp(np.sort(z[:, :4])[:, 2:], axis=1)),
        _following("a wedge in three columns", 1000, 8, lambda z: np.abs(z[:, 0] + z[:, 1]) < z[:, 2]),
        _following("a chessboard in two columns", 1000, 6, lambda z: np.floor(z[:, :2]).sum(axis=1) % 2),
        _following("the peak of a running sum of 10", 800, 10, lambda z: z.cumsum(axis=1).max(axis=1)),
        _following("a 2 × 2 determinant", 500, 9, lambda z: z[:, 0] * z[:, 3] - z[:, 1] * z[:, 2]),
        _following("the rank of z₁ among 8", 800, 8, lambda z: (z[:, :1] > z).sum(axis=1)),
        _following("the length of 15, y weakly", 600, 15, lambda z: np.linalg.norm(z, axis=1), 0.25),
        _following("the rank of z₁ among 8, y weakly", 800, 8, lambda z: (z[:, :1] > z).sum(axis=1), 0.4),
    ]
) | {
    "ridge, N = 300, lognormal features and noise": ("ridge", partial(heavy_tails, n=300)),
    "ridge, N = 200, 400 correlated features": ("ridge", partial(wide, n=200)),
    "ridge, N = 300, both follow a blend of 200 features": ("ridge", partial(blend, n=300, d=200)),
    "neighbours, N = 40, r = 0.9": ("neighbours", partial(copies, n=40, r=0.9, signal="curved", noise="unequal")),
    "neighbours, 30 patients of 20 rows": ("neighbours", partial(patients, n_groups=30, size=20)),
    "ridge, N = 1000, real digits": ("ridge", partial(digits, n=1000)),
    "ridge, N = 2000, real digits, class from a network": ("ridge", partial(taught_digits, n=2000)),
}
UNSEEN = dict(
    [
        _following("a product of two sigmoids", 600, 10, lambda z: expit(3 * z[:, 0]) * expit(3 * z[:, 1])),
        _following("a weight over a height squared", 500, 12, lambda z: np.exp(0.3 * z[:, 0] - 0.4 * z[:, 1])),
        _following("the standard deviation of 6", 800, 10, lambda z: z[:, :6].std(axis=1)),
        _following("the angle of (z₁, z₂)", 1000, 6, lambda z: np.arctan2(z[:, 0], z[:, 1])),
        _following("z₂ or z₃, by the sign of z₁", 600, 12, lambda z: np.where(z[:, 0] > 0, z[:, 1], z[:, 2])),
        _following("the distance between two points", 800, 9, lambda z: np.linalg.norm(z[:, :3] - z[:, 3:6], axis=1)),
        _following("a sum of 6, each capped at 0.5", 2000, 15, lambda z: z[:, :6].clip(max=0.5).sum(axis=1)),
        _following("the entropy of a softmax of 5", 800, 8, lambda z: stats.entropy(np.exp(2 * z[:, :5]), axis=1)),
        _following("the number of rises among 6", 800, 8, lambda z: (np.diff(z[:, :6]) > 0).sum(axis=1)),
        _following("which of 12 districts a row is in", 1000, 6, lambda z: KDTree(z[:12, :2]).query(z[:, :2])[1]),
    ]
)
"""Nulls that played no part in the design of the default. Move one to STRESS if it ever does."""
ADAPTIVE = ("underfitted MLP", "MLP", "neighbours")


def _sample(key: str, source: Any, seed: int) -> Sample:
    return source(np.random.default_rng([zlib.crc32(key.encode()), seed]))


def run_cell(key: str, kind: str, source: Any, seed: int) -> dict[str, float]:
    sample = _sample(key, source, seed)
    model, fit_params = learner(kind, sample.y.dtype == bool)
    problem = prepare(model, sample.X, sample.y, fit_params=fit_params, groups=sample.groups, rng=seed)
    masks = resolve_features(sample.features, sample.X)
    # Up to 2,000 rows, every method's own default is to split in half.
    masks = masks if seed < POWER_RUNS else {"null": masks["null"]}
    return first_and_combined(split_pvalues(problem, masks, TESTS, "root", 5))


def run_adaptive(kind: str, seed: int) -> dict[str, float]:
    sample = _sample("five copies", partial(copies, n=2000, r=0.95, signal="linear", noise="equal"), seed)
    model, fit_params = learner(kind, False)
    options = {"method": "one-split", "fit_params": fit_params, "rng": seed, "n_jobs": 1, "progress": False}
    features = {"null": sample.features["null"]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kc.InferenceWarning)
        tuned = kc.relevance_test(
            model, sample.X, sample.y, features, ratio="adaptive", perturbation="adaptive", **options
        )
    least = kc.relevance_test(model, sample.X, sample.y, features, ratio=0.2, perturbation=1 / 8, n_splits=1, **options)
    return {
        "adaptive, one split": tuned["null"].split_pvalues[0],
        "adaptive, five splits": tuned["null"].pvalue,
        "ratio 0.2 and ρ = 1/8, one split": least["null"].pvalue,
    }


def report() -> None:
    results = read(NAME)
    columns = [f"{prefix}{test}" for test in TESTS for prefix in ("combined ", "")]
    header = ["Learner and data", "Runs", *(f"{test} ×{splits}" for test in TESTS for splits in (5, 1))]
    for cells, name in ((GRID, "null"), (STRESS, "null"), (UNSEEN, "null"), (GRID, "weak")):
        rows = [
            [
                key,
                entry["rejected"][f"pcm/{name}"][1],
                *(rate(entry, f"{c}/{name}", 3 - (name == "weak")) for c in columns),
            ]
            for key in cells
            if (entry := results.get(key))
        ]
        print(table(header, rows), end="\n\n")
    entries = {kind: entry for kind in ADAPTIVE if (entry := results.get(f"five copies, {kind}"))}
    series = ["ratio 0.2 and ρ = 1/8, one split", "adaptive, one split", "adaptive, five splits"]
    rows = [[kind, entry["runs"], *(rate(entry, name) for name in series)] for kind, entry in entries.items()]
    print(table(["Learner", "Runs", *series], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["grid", "stress", "adaptive"])
    parser.add_argument(
        "--runs", type=int, help="data sets a cell; by default 200 in the grid, 60 for stress and 100 for adaptive"
    )
    parser.add_argument("--only", default="", help="run only the cells whose name holds this text")
    arguments = parser.parse_args()
    for part, cells in (("grid", GRID), ("stress", STRESS | UNSEEN)):
        for key, (kind, source) in cells.items():
            if part in arguments.parts and arguments.only in key:
                n_runs = arguments.runs or (200 if part == "grid" else 60)
                tally(NAME, key, n_runs, partial(run_cell, key, kind, source))
    if "adaptive" in arguments.parts:
        for kind in ADAPTIVE:
            tally(NAME, f"five copies, {kind}", arguments.runs or 100, partial(run_adaptive, kind))
    report()


if __name__ == "__main__":
    main()
