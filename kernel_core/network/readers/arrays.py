"""Operators that both formats need, on symbolic tensors and on constants alike.

Constants, shapes among them, are folded with NumPy. Whatever can enlarge one checks the size first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network import curves, layout, ops
from kernel_core.network.graph import Kind, Node, Tensor, checked_shape
from kernel_core.network.readers.tracer import Inexact


def shape_of(x: Any) -> tuple[int, ...]:
    return x.shape if isinstance(x, Tensor) else np.shape(x)


def fixed(value: Any) -> np.ndarray:
    """A value that must not depend on the image."""
    if isinstance(value, Tensor):
        raise Inexact("It is only supported on constants, and here it depends on the image.")
    return np.asarray(value)


def integers(value: Any) -> list[int]:
    """A short constant list of sizes or axes."""
    array = fixed(value)
    if array.size > 4096:
        raise ModelError(f"It has {array.size:,} sizes or axes.")
    return [int(item) for item in array.ravel()]


def move(x: Any, function: Callable[[np.ndarray], Any]) -> Any:
    """Slice, flip or shuffle."""
    return layout.rearrange(x, function) if isinstance(x, Tensor) else np.asarray(function(np.asarray(x)))


def reshape(x: Any, shape: Any) -> Any:
    return layout.reshape(x, integers(shape)) if isinstance(x, Tensor) else np.reshape(x, integers(shape))


def transpose(x: Any, axes: Any = None) -> Any:
    order = list(range(len(shape_of(x))))[::-1] if axes is None else integers(axes)
    return layout.transpose(x, order) if isinstance(x, Tensor) else np.transpose(x, order)


def squeeze(x: Any, axis: Any = None) -> Any:
    axes = None if axis is None else tuple(integers(axis)) or None
    return reshape(x, np.broadcast_to(0, shape_of(x)).squeeze(axes).shape)


def expand_dims(x: Any, axis: Any) -> Any:
    return reshape(x, np.expand_dims(np.broadcast_to(0, shape_of(x)), tuple(integers(axis))).shape)


def broadcast_to(x: Any, shape: Any) -> Any:
    target = checked_shape(np.broadcast_shapes(shape_of(x), integers(shape)))
    return move(x, lambda a: np.broadcast_to(a, target))


def tile(x: Any, repeats: Any) -> Any:
    counts = integers(repeats)
    checked_shape([*shape_of(x), *counts])
    return move(x, lambda a: np.tile(a, counts))


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    checked_shape([*shape_of(x), max(integers(repeats))])
    return move(x, lambda a: np.repeat(a, repeats, axis))


def take(x: Any, indices: Any, axis: int = 0) -> Any:
    shape = shape_of(x)
    checked_shape([math.prod(shape) // max(shape[axis], 1), fixed(indices).size])
    return move(x, lambda a: np.take(a, indices, axis))


def split(x: Any, sizes: Sequence[int], axis: int) -> list[Any]:
    if sum(sizes) != shape_of(x)[axis] or min(sizes) < 0:
        raise ModelError(f"Parts of sizes {sizes} do not add up to its input, of shape {shape_of(x)}.")
    ends = np.cumsum(sizes)
    return [take(x, np.arange(end - size, end), axis) for size, end in zip(sizes, ends, strict=True)]


def concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    checked_shape([sum(math.prod(shape_of(part)) for part in parts)])
    return ops.concatenate(parts, int(axis))


def pad(x: Any, widths: Any, mode: str = "constant", value: Any = None) -> Any:
    pairs = np.reshape(integers(widths), (-1, 2)).tolist()
    fill = 0.0 if value is None or not fixed(value).size else fixed(value).item()
    if isinstance(x, Tensor):
        return ops.pad(x, pairs, mode.lower(), fill)
    checked_shape([side + sum(pair) for side, pair in zip(np.shape(x), pairs, strict=True)])
    options: dict[str, Any] = {"constant_values": fill} if mode.lower() == "constant" else {"mode": mode.lower()}
    return np.pad(x, pairs, **options)


def depth_to_space(x: Tensor, size: int, blocks_outside: bool = True) -> Tensor:
    """Pixel shuffle, channels last. The channels hold (row, column, depth), or else (depth, row, column)."""
    batch, height, width, _ = x.shape
    inner, axes = ((size, size, -1), (0, 1, 3, 2, 4, 5)) if blocks_outside else ((-1, size, size), (0, 1, 4, 2, 5, 3))
    shape = (batch, height * size, width * size, -1)
    return move(x, lambda a: a.reshape(batch, height, width, *inner).transpose(axes).reshape(shape))


def space_to_depth(x: Tensor, size: int) -> Tensor:
    batch, height, width, depth = x.shape
    blocks = (batch, height // size, size, width // size, size, depth)
    return move(x, lambda a: a.reshape(blocks).swapaxes(2, 3).reshape(batch, height // size, width // size, -1))


def cast(x: Any, dtype: Any) -> Any:
    """Floating-point types are all one to the engine, which computes in float64."""
    if not isinstance(x, Tensor):
        return np.asarray(x).astype(dtype)
    if np.dtype(dtype).kind != "f":
        raise Inexact("It rounds values that depend on the image.")
    return x


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function`` on any number of values, once it is clear that they broadcast to a size within the limit."""

    def checked(*values: Any) -> Any:
        ops.common_shape(*map(shape_of, values))
        return function(*values)

    return checked


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return elementwise(lambda *values: functools.reduce(function, values))


def _scalar_affine(node: Node) -> tuple[Node, float, float]:
    """``node`` as scale · inner + shift, with the same two numbers everywhere."""
    scale, shift = 1.0, 0.0
    while node.kind is Kind.AFFINE and not np.ptp(node.weights) and not np.ptp(node.shift):
        scale, shift = scale * node.weights.flat[0], shift + scale * node.shift.flat[0]
        node = node.inputs[0]
    return node, scale, shift


def _product(a: Any, b: Any) -> Any:
    """``a * b``. Exporters write SiLU and GELU as products; as single curves they are bounded more tightly."""
    if isinstance(a, Tensor) and isinstance(b, Tensor) and (a.shape, a.order) == (b.shape, b.order):
        for plain, gate in ((a, b), (b, a)):
            base, gain, offset = _scalar_affine(plain.node)
            curve, height, lift = _scalar_affine(gate.node)
            if curve.kind is not Kind.SMOOTH:
                continue
            inner, slope, centre = _scalar_affine(curve.inputs[0])
            if inner is not base or not slope or not math.isclose(gain * centre, offset * slope, rel_tol=1e-12):
                continue
            u = Tensor(curve.inputs[0], a.shape, a.order)  # plain = u · gain / slope
            if curve.option == curves.SIGMOID and lift == 0:
                return ops.multiply(ops.smooth(u, "silu"), height * gain / slope)
            if curve.option == curves.ERF and lift == height:
                gelu = ops.smooth(ops.multiply(u, math.sqrt(2)), "gelu")
                return ops.multiply(gelu, math.sqrt(2) * height * gain / slope)
    return ops.multiply(a, b)


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(b, Tensor):
        raise Inexact("It divides by a value that depends on the image.")
    return ops.multiply(a, 1.0 / ops.constant(b)) if isinstance(a, Tensor) else np.true_divide(a, b)


def _power(x: Any, exponent: Any) -> Any:
    if not isinstance(x, Tensor):
        return np.power(x, fixed(exponent)).astype(np.asarray(x).dtype)
    if fixed(exponent).size != 1 or fixed(exponent).item() not in (1, 2, 3, 4):
        raise Inexact("Only the powers 1, 2, 3 and 4 are supported.")
    return functools.reduce(ops.multiply, [x] * int(fixed(exponent).item()))


add = _folded(ops.add)
subtract = _folded(ops.subtract)
multiply = _folded(_product)
divide = _folded(_quotient)
maximum = _folded(ops.maximum)
minimum = _folded(ops.minimum)
power = elementwise(_power)


def average(*values: Any) -> Any:
    return divide(add(*values), len(values))


def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    return elementwise(ops.clip)(x, low, high)


def reduce(how: Any, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The "sum", "mean", "max" or "min" over some axes, or all."""
    axes = list(range(len(shape_of(x)))) if axis is None else integers(axis)
    if not isinstance(x, Tensor):
        return np.asarray(getattr(np, how)(x, axis=tuple(axes), keepdims=bool(keepdims)), np.asarray(x).dtype)
    return ops.reduce(x, np.arange(x.ndim)[axes].tolist(), how, bool(keepdims)) if axes else x


def matmul(a: Any, b: Any) -> Any:
    left, right = shape_of(a), shape_of(b)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        raise Inexact("It multiplies two matrices that both depend on the image, as attention does.")
    if isinstance(b, Tensor):
        return _swapped(matmul(_swapped(b), _swapped(a)))
    if not isinstance(a, Tensor):
        checked_shape([*left, *right[:-2], right[-1]])
        return np.matmul(a, b)
    if len(right) == 1:
        return squeeze(ops.dense(a, np.reshape(b, (-1, 1))), -1)
    if math.prod(right[:-2]) != 1 or len(right) > len(left):
        raise Inexact("It multiplies by a stack of matrices.")
    return ops.dense(a, np.reshape(b, right[-2:]))


def _swapped(x: Any) -> Any:
    rank = len(shape_of(x))
    return transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def along(values: Any, axes: Sequence[int], rank: int) -> np.ndarray:
    """Parameters with one entry for each place on ``axes``, shaped to broadcast against a tensor of this rank."""
    array, places = np.asarray(fixed(values), np.float64), np.sort(np.arange(rank)[list(axes)])
    shape = np.ones(rank, int)
    sides = array.shape if array.ndim <= len(places) else [array.shape[place] for place in places]
    shape[places[len(places) - len(sides) :]] = sides
    return array.reshape(shape)


def batch_norm(x: Tensor, axes: Sequence[int], epsilon: float, *parameters: Any) -> Tensor:
    """Batch normalization at inference, from its scale, offset, mean and variance."""
    gamma, beta, mean, variance = (along(values, axes, x.ndim) for values in parameters)
    if np.broadcast_shapes(x.shape, gamma.shape, beta.shape, mean.shape, variance.shape) != x.shape:
        raise ModelError(f"Its weights have shape {mean.shape}, but its input has shape {x.shape}.")
    scale = gamma / np.sqrt(variance + epsilon)
    return ops.affine(x, scale, beta - scale * mean)
