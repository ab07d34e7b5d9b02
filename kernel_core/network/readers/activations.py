"""Activation functions, by their Keras names, built from the engine's few."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_core.network import curves, ops
from kernel_core.network.graph import Tensor
from kernel_core.network.readers import arrays
from kernel_core.network.readers.tracer import Inexact, Rule


def _curve(name: str) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        if isinstance(x, Tensor):
            return ops.smooth(x, name)
        return np.vectorize(curves.value, otypes=[float])(curves.NAMES.index(name), np.asarray(x, float))

    return apply


sigmoid, tanh, erf, softplus, silu, exp = map(_curve, ("sigmoid", "tanh", "erf", "softplus", "silu", "exp"))


def leaky_relu(x: Any, negative_slope: Any = 0.2) -> Any:
    slope = arrays.fixed(negative_slope)
    return ops.leaky_relu(x, slope) if isinstance(x, Tensor) else arrays.multiply(np.where(x > 0, 1, slope), x)


def relu(x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Any:
    if threshold:
        raise Inexact("With a threshold other than 0 it jumps.")
    return leaky_relu(arrays.clip(x, None, max_value), negative_slope)


def absolute(x: Any) -> Any:
    return ops.leaky_relu(x, -1.0) if isinstance(x, Tensor) else np.abs(x)


def hard_sigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return arrays.clip(arrays.add(arrays.multiply(x, alpha), beta), 0.0, 1.0)


def hard_silu(x: Any) -> Any:
    return arrays.multiply(x, hard_sigmoid(x))


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    unit = ops.smooth(x, "elu")
    return unit if alpha == 1 else ops.leaky_relu(unit, alpha)


def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return ops.multiply(elu(x, alpha), gamma)


def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    if alpha <= 0:
        raise Inexact("Its alpha must be positive.")
    return ops.multiply(elu(arrays.divide(x, alpha)), alpha)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    return ops.smooth(x, "gelu_tanh" if approximate else "gelu")


def mish(x: Tensor) -> Tensor:
    return ops.multiply(x, tanh(softplus(x)))


def soft_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return ops.subtract(x, ops.clip(x, -threshold, threshold))


def glu(x: Tensor, axis: int = -1) -> Tensor:
    value, gate = arrays.split(x, [x.shape[axis] // 2] * 2, axis)
    return ops.multiply(value, sigmoid(gate))


def softmax(x: Any, axis: Any = -1, *, log: bool = False) -> Any:
    axes = arrays.integers(-1 if axis is None else axis)
    if len(axes) != 1:
        raise Inexact("A softmax over several axes is not supported.")
    if isinstance(x, Tensor):
        return ops.softmax(x, range(x.ndim)[axes[0]], log=log)
    logs = x - np.logaddexp.reduce(x, axes[0], keepdims=True)
    return logs if log else np.exp(logs)


def log_softmax(x: Any, axis: Any = -1) -> Any:
    return softmax(x, axis, log=True)


BY_NAME: dict[str, Rule] = {
    "linear": lambda x: x,
    "relu": relu,
    "relu6": lambda x: relu(x, max_value=6.0),
    "leaky_relu": leaky_relu,
    "hard_sigmoid": hard_sigmoid,
    "hard_silu": hard_silu,
    "hard_swish": hard_silu,
    "hard_tanh": lambda x: arrays.clip(x, -1.0, 1.0),
    "soft_shrink": soft_shrink,
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: ops.negative(softplus(ops.negative(x))),
    "tanh": tanh,
    "tanh_shrink": lambda x: ops.subtract(x, tanh(x)),
    "softplus": softplus,
    "elu": elu,
    "selu": selu,
    "celu": celu,
    "gelu": gelu,
    "silu": silu,
    "swish": silu,
    "mish": mish,
    "glu": glu,
    "exponential": exp,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "softmax_v2": softmax,  # what tf.nn.softmax is saved as
    "log_softmax_v2": log_softmax,
}
