"""The simulated examples of Dai, Shen and Pan's slides on relevance tests (arXiv 2103.04985)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ..errors import InputError


def _correlated_normal(n_rows: int, n_columns: int, correlation: float, rng: np.random.Generator) -> np.ndarray:
    """Standard normal columns, of which the i-th and j-th have correlation r^|i − j|."""
    X = rng.standard_normal((n_rows, n_columns))
    for column in range(1, n_columns):
        X[:, column] = correlation * X[:, column - 1] + np.sqrt(1 - correlation**2) * X[:, column]
    return X


@dataclass(frozen=True)
class LinearExample:
    """Five correlated features, uniform on (−1, 1), with y = 0.02 (X₁ + X₂ + X₃) + 0.05 ε.

    Call it with a seed or a generator for ``(X, y)``.

    Examples
    --------
    >>> X, y = LinearExample()(0)
    >>> X.shape
    (1000, 5)
    """

    n_rows: int = 1000

    def __call__(self, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(rng)
        lags = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
        # Normals with correlation 2 sin(πρ/6) give uniforms with correlation ρ.
        normal = rng.multivariate_normal(np.zeros(5), 2 * np.sin(np.pi * 0.5**lags / 6), self.n_rows, method="cholesky")
        X = 2 * special.ndtr(normal) - 1
        return X, 0.02 * X[:, :3].sum(axis=1) + 0.05 * rng.standard_normal(self.n_rows)


@dataclass(frozen=True)
class NetworkExample:
    """y is a random ReLU network of X, blind to its first columns, plus standard normal noise.

    The defaults are the slides' Example 1. Call it with a seed or a generator for ``(X, y)``; each call draws a new
    network.

    Parameters
    ----------
    n_rows, n_columns : int
    scale : float
        B, the standard deviation of each feature.
    correlation : float
        r, the correlation of neighbouring features.
    width, depth : int
        ϖ, the units in a hidden layer, and L, the number of layers with the output.
    norm : float
        τ, the size of the weights.
    n_null : int
        How many of the first columns the network ignores.
    shared : float
        If not zero, the first feature has this correlation with every other, as in the slides' Table 3.
    n_observed : int, optional
        Keep only this many columns, and give the network zeros for the rest, as in the slides' Table 3.

    Examples
    --------
    >>> example = NetworkExample(n_rows=50)
    >>> X, y = example(0)
    >>> X.shape, example.groups["overlapping"]
    ((50, 100), [2, 3, 4, 5, 6])
    """

    n_rows: int = 2000
    n_columns: int = 100
    scale: float = 0.4
    correlation: float = 0.25
    width: int = 128
    depth: int = 3
    norm: float = 2.0
    n_null: int = 5
    shared: float = 0.0
    n_observed: int | None = None

    def __post_init__(self) -> None:
        if self.depth < 2 or not 0 < 2 * self.n_null <= self._observed <= self.n_columns:
            raise InputError("depth must be at least 2, and n_null from 1 to half of the observed columns.")
        if not abs(self.correlation) < 1 or self.shared**2 * (self.n_columns - 1) >= 1:
            raise InputError("correlation must lie between −1 and 1, and shared² · (n_columns − 1) below 1.")
        if self.shared and self.correlation:
            raise InputError("shared needs correlation=0: the other features are then independent of one another.")

    @property
    def _observed(self) -> int:
        return self.n_observed or self.n_columns

    @property
    def groups(self) -> dict[str, list[int]]:
        """The four hypotheses. The first is true; the others lie ever further from the ignored columns."""
        starts = {"null": 0, "overlapping": self.n_null // 2, "middle": self._observed // 2}
        starts["distant"] = self._observed - self.n_null
        return {name: list(range(start, start + self.n_null)) for name, start in starts.items()}

    def __call__(self, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(rng)
        X = _correlated_normal(self.n_rows, self.n_columns, self.correlation, rng)
        if self.shared:
            X[:, 0] = self.shared * X[:, 1:].sum(axis=1) + np.sqrt(1 - self.shared**2 * (self.n_columns - 1)) * X[:, 0]
        X *= self.scale
        hidden = X.copy()
        hidden[:, : self.n_null] = hidden[:, self._observed :] = 0
        for _ in range(self.depth - 1):
            weights = rng.uniform(size=(hidden.shape[1], self.width))
            weights *= self.norm / np.sqrt(hidden.shape[1]) / np.linalg.norm(weights, axis=0)
            hidden = np.maximum(hidden @ weights, 0)
        signal = hidden.sum(axis=1) * self.norm / np.sqrt(self.width)
        return X[:, : self._observed], signal + rng.standard_normal(self.n_rows)

    def learner(self) -> tuple[Any, dict[str, Any]]:
        """The slides' learner, a Keras network of the true one's form, and its ``fit_params``."""
        import keras

        sizes = [self.width] * (self.depth - 1) + [1]
        layers = [keras.layers.Dense(size, activation="relu", use_bias=False) for size in sizes]
        model = keras.Sequential([keras.Input((self._observed,)), *layers])
        model.compile(keras.optimizers.Adam(5e-4), "mse")
        stopping = keras.callbacks.EarlyStopping(patience=50, restore_best_weights=True)
        return model, {"epochs": 100, "batch_size": 512, "validation_split": 0.2, "callbacks": [stopping]}
