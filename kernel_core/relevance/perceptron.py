"""A small ReLU network, for dependence on many columns at once that no simple term describes."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from .running import check_cancelled

_WIDTHS = (32, 32, 16)
_BATCH = 256
_STEP = 0.03
_SPARSITY = 0.1
_DECAY = 0.015
"""The penalties, each divided by √rows, on the first layer's absolute weights and on all squared weights."""


class Perceptron:
    """Predicts standardized targets from standardized inputs. It starts from a fixed seed: the data decide its fit.

    scikit-learn's cannot leave out some targets of a row, nor make its first layer sparse, which is what finds a few
    columns among hundreds. In float32, the number of BLAS threads would change the fit.
    """

    def __init__(self, inputs: np.ndarray, n_targets: int) -> None:
        self._inputs = inputs.clip(-4, 4)
        self._rng = np.random.default_rng(0)
        sizes = pairwise([inputs.shape[1], *_WIDTHS, n_targets])
        shapes = [shape for fan_in, width in sizes for shape in ((fan_in, width), (1, width))]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        # Weights and biases in turn, as views of one vector, so that a step of Adam is a few array operations.
        self._flat, self._flat_gradient = np.zeros((2, ends[-1]))
        self._layers, self._gradients = (
            [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
            for flat in (self._flat, self._flat_gradient)
        )
        for weights in self._layers[::2]:
            weights[:] = self._rng.standard_normal(weights.shape) / (2 * len(weights) ** 0.5)

    def values(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        """The inputs, each hidden layer and the outputs, for some rows."""
        values = [self._inputs[rows]]
        for weights, biases in zip(self._layers[::2], self._layers[1::2], strict=True):
            total = values[-1] @ weights + biases
            values.append(total if weights is self._layers[-2] else np.maximum(total, 0))
        return values

    def train(self, targets: np.ndarray, n_steps: int, warm_up: bool) -> None:
        """Go on from the present weights by Adam, on the squared error of the targets that are not NaN.

        With ``warm_up`` the sparsity grows from nothing, lest it silence a column before its part is found.
        """
        known = ~np.isnan(targets)
        rows, targets = np.flatnonzero(known.any(axis=1)), np.nan_to_num(targets)
        sparsity, decay = _SPARSITY / len(rows) ** 0.5, _DECAY / len(rows) ** 0.5
        gradient, (mean, square) = self._flat_gradient, np.zeros((2, len(self._flat)))
        for step in range(1, n_steps + 1):
            check_cancelled()
            batch = rows if len(rows) <= _BATCH else rows[self._rng.integers(len(rows), size=_BATCH)]
            *hidden, outputs = self.values(batch)
            error = (outputs - targets[batch]) * known[batch] / len(batch)
            for layer in reversed(range(len(hidden))):
                np.matmul(hidden[layer].T, error, out=self._gradients[2 * layer])
                error.sum(axis=0, keepdims=True, out=self._gradients[2 * layer + 1])
                if layer:
                    error = (error @ self._layers[2 * layer].T) * (hidden[layer] > 0)
            gradient += decay * self._flat
            self._gradients[0] += sparsity * (step / n_steps if warm_up else 1) * np.sign(self._layers[0])
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = _STEP * min(1, 2.02 - 2 * step / n_steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            self._flat -= rate * mean / (np.sqrt(square) + 1e-8)
