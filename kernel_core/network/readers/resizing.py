"""Resizing and adaptive pooling, channels last, with the conventions of TensorFlow and of ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network import ops, spatial
from kernel_core.network.graph import Array, Tensor, checked_shape
from kernel_core.network.readers.tracer import Inexact


class Kernel(NamedTuple):
    """An interpolation weight as a function of distance, zero from ``radius`` on."""

    radius: int
    weight: Callable[[Array], Array]


TENT = Kernel(1, lambda d: 1 - d)


def cubic(a: float) -> Kernel:
    """Keys's cubic."""
    return Kernel(2, lambda d: np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)))


def _lanczos(radius: int) -> Kernel:
    return Kernel(radius, lambda d: np.sinc(d) * np.sinc(d / radius))


def positions(x: Tensor, sides: Sequence[int]) -> list[np.ndarray]:
    """The output's pixel numbers on each axis, in float32: the runtimes' rounding decides which pixel is nearest."""
    if len(sides) != x.ndim - 2 or min(sides) < 1:
        raise ModelError(f"It cannot resize shape {x.shape[1:]} to {tuple(sides)}.")
    checked_shape([*sides, x.shape[-1]])
    return [np.arange(side, dtype=np.float32) for side in sides]


def interpolate(
    x: Tensor, coordinates: Sequence[np.ndarray], kernel: Kernel, stretches: Sequence[float], repeat_edge: bool
) -> Tensor:
    """Filter ``x`` around these coordinates, with the kernel stretched on each axis, as antialiasing does.

    Past the edge, the last pixel is repeated, or else the weights of the pixels inside are scaled up.
    """
    tables, weights = [], []
    for side, centres, stretch in zip(x.shape[1:-1], coordinates, stretches, strict=True):
        reach = kernel.radius * float(stretch)
        checked_shape((len(centres), math.ceil(2 * reach)))
        table = np.floor(centres.astype(float) - reach).astype(np.int64)[:, None] + 1 + np.arange(math.ceil(2 * reach))
        distance = np.abs(table - centres[:, None]) / float(stretch)
        inside = repeat_edge | ((table >= 0) & (table < side))
        weight = np.where(inside & (distance < kernel.radius), kernel.weight(distance), 0.0)
        used = weight.any(axis=0)
        tables.append(np.clip(table[:, used], 0, side - 1))
        weights.append(ops.constant(weight[:, used] / weight.sum(axis=1, keepdims=True)))
    return spatial.blend(x, tables, weights)


def tensorflow_resize(x: Tensor, sides: Sequence[int], method: str, antialias: bool = False) -> Tensor:
    """As `tf.image.resize`, which is what Keras calls."""
    scales = [np.float32(old) / np.float32(new) for old, new in zip(x.shape[1:-1], sides, strict=True)]
    edges = [(index + 0.5) * scale for index, scale in zip(positions(x, sides), scales, strict=True)]
    if method == "nearest":
        return spatial.resample(x, [np.floor(edge) for edge in edges])
    kernels = {"bilinear": TENT, "bicubic": cubic(-0.5), "lanczos3": _lanczos(3), "lanczos5": _lanczos(5)}
    if method not in kernels:
        raise Inexact(f"Interpolation {method!r:.80} is not supported.")
    centres = [edge - 0.5 for edge in edges]
    if method == "bicubic" and not antialias:  # TensorFlow looks these weights up in a table
        centres = [np.round(centre * 1024) / 1024 for centre in centres]
    stretches = [max(float(scale), 1.0) if antialias else 1.0 for scale in scales]
    return interpolate(x, centres, kernels[method], stretches, repeat_edge=False)


def adaptive_pool(x: Tensor, how: Any, sides: Sequence[int]) -> Tensor:
    """Pool down to these sides, where they divide the input's; Keras's backends disagree on the other cases."""
    if any(old % new for old, new in zip(x.shape[1:-1], sides, strict=True)):
        raise Inexact(f"Its output size, {tuple(sides)}, must divide its input's, {x.shape[1:-1]}.")
    window = [old // new for old, new in zip(x.shape[1:-1], sides, strict=True)]
    return spatial.pool(x, how, window, window, [(0, 0)] * len(window))
