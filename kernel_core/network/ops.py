"""NumPy-like operators on symbolic tensors, with which the readers trace a model into the graph.

Constants are plain arrays. Operators over space are in `spatial`, and those that only move elements in `layout`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import ModelError
from kernel_core.network import curves
from kernel_core.network.graph import Array, Kind, Node, Tensor, checked_shape
from kernel_core.network.layout import broadcast_to, rearrange, reshape, stored, transpose

Value = Tensor | ArrayLike
_NO_BOUND = 1e38
"""Exporters write a missing bound as float32's limit, or as infinity."""
_FAR_BOUND = 1e3
"""Shifting by a bound and back costs less than comparing with it, but past this size it would lose digits."""


def constant(value: Any) -> Array:
    """Weights as float64, refused unless they are finite."""
    if isinstance(value, Tensor):
        raise ModelError("It needs a constant where it has a value that depends on the image.")
    array = np.asarray(value, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ModelError("Its weights hold NaN or infinity. Training has diverged, or the file is damaged.")
    return array


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that these broadcast to, if it is within the limit."""
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"Shapes {' and '.join(map(str, shapes))} do not match.") from None
    return checked_shape(shape)


def _unary(kind: Kind, x: Tensor, option: float) -> Tensor:
    return Tensor(Node(kind, (x.node,), x.node.shape, option=option), x.shape, x.order)


def _binary(kind: Kind, a: Tensor, b: Tensor) -> Tensor:
    shape = common_shape(a.shape, b.shape)
    if a.shape != shape:
        a, b = b, a
    a, b = broadcast_to(a, shape), broadcast_to(b, shape)
    first = stored(a, a.order)
    return Tensor(Node(kind, (first, stored(b, a.order)), first.shape), shape, a.order)


def affine(x: Tensor, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Tensor:
    """``scale * x + shift`` for constants that broadcast."""
    terms = constant(scale), constant(shift)
    x = broadcast_to(x, common_shape(x.shape, terms[0].shape, terms[1].shape))
    if (terms[0] == 1).all() and not terms[1].any():
        return x
    node = stored(x, x.order)
    full = [np.atleast_1d(np.broadcast_to(term, x.shape).transpose(x.order)) for term in terms]
    per_channel = all(side == 1 or step == 0 for t in full for side, step in zip(t.shape[:-1], t.strides, strict=False))
    weights, offset = ((t[(0,) * (t.ndim - 1)] if per_channel else t).reshape(-1, node.channels) for t in full)
    return Tensor(Node(Kind.AFFINE, (node,), node.shape, weights=weights, shift=offset), x.shape, x.order)


def add(a: Value, b: Value) -> Any:
    """``a + b``. As with all the arithmetic here, either side or both may be constant."""
    if isinstance(a, Tensor):
        return _binary(Kind.ADD, a, b) if isinstance(b, Tensor) else affine(a, 1.0, b)
    return add(b, a) if isinstance(b, Tensor) else np.add(a, b)


def multiply(a: Value, b: Value) -> Any:
    if isinstance(a, Tensor):
        return _binary(Kind.PRODUCT, a, b) if isinstance(b, Tensor) else affine(a, b)
    return multiply(b, a) if isinstance(b, Tensor) else np.multiply(a, b)


def negative(x: Value) -> Any:
    return multiply(x, -1)


def subtract(a: Value, b: Value) -> Any:
    return add(a, negative(b))


def maximum(a: Value, b: Value) -> Any:
    if not isinstance(a, Tensor):
        return maximum(b, a) if isinstance(b, Tensor) else np.maximum(a, b)
    if isinstance(b, Tensor):
        return _binary(Kind.MAX, a, b)
    bound = constant(np.maximum(np.asarray(b, np.float64), -_NO_BOUND))
    if (bound == -_NO_BOUND).all():
        return broadcast_to(a, common_shape(a.shape, bound.shape))
    if np.abs(bound).max() > _FAR_BOUND:
        return _binary(Kind.MAX, a, affine(a, 0.0, bound))
    return add(leaky_relu(subtract(a, bound)), bound)


def minimum(a: Value, b: Value) -> Any:
    return negative(maximum(negative(a), negative(b)))


def leaky_relu(x: Tensor, slope: ArrayLike = 0.0) -> Tensor:
    """``x`` where positive and ``slope * x`` elsewhere: ReLU, leaky ReLU, PReLU, or with slope −1, abs."""
    slope = constant(slope)
    if slope.size == 1 and slope.item() <= 1:
        return _unary(Kind.MAX, x, slope.item())
    return subtract(leaky_relu(x), multiply(leaky_relu(negative(x)), slope))


def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Any:
    """As `numpy.clip`."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def smooth(x: Tensor, name: str) -> Tensor:
    """One of the smooth functions in `curves.NAMES`."""
    return _unary(Kind.SMOOTH, x, curves.NAMES.index(name))


def softmax(x: Tensor, axis: int = -1, log: bool = False) -> Tensor:
    """A softmax or its logarithm, which `Network` accepts only as the last operator."""
    order = (*(other for other in x.order if other != axis % x.ndim), axis % x.ndim)
    node = stored(x, order)
    return Tensor(Node(Kind.SOFTMAX, (node,), node.shape, option=log), x.shape, order)


def pad(x: Tensor, widths: Sequence[Sequence[int]], mode: str = "constant", value: float = 0.0) -> Tensor:
    """As `numpy.pad` with mode constant, reflect, symmetric, edge or wrap. A negative width crops, first."""
    if mode not in ("constant", "reflect", "symmetric", "edge", "wrap"):
        raise ModelError(f"Padding mode {mode!r} is not supported.")
    grow = [(max(int(before), 0), max(int(after), 0)) for before, after in widths]
    checked_shape([side + sum(pair) for side, pair in zip(x.shape, grow, strict=True)])
    keep = tuple(slice(max(-int(a), 0), side + min(int(b), 0)) for side, (a, b) in zip(x.shape, widths, strict=True))
    if any(part.start >= part.stop for part in keep):
        raise ModelError("It would crop everything away: the image is too small for this network.")
    options: dict[str, Any] = {"mode": mode, "constant_values": -1} if mode == "constant" else {"mode": mode}
    padded = rearrange(x, lambda ids: np.pad(ids[keep], grow, **options))
    if mode == "constant" and value:
        return add(padded, np.pad(np.zeros(x.shape)[keep], grow, constant_values=value))
    return padded


def concatenate(parts: Sequence[Value], axis: int) -> Any:
    """As `numpy.concatenate`."""
    varying = [part for part in parts if isinstance(part, Tensor)]
    if not varying:
        return np.concatenate([np.asarray(part) for part in parts], axis)
    first = varying[0]
    axis %= first.ndim
    shapes = [part.shape if isinstance(part, Tensor) else np.shape(part) for part in parts]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ModelError(f"Shapes {' and '.join(map(str, shapes))} cannot be joined along axis {axis}.")
    ends = np.cumsum([0, *(shape[axis] for shape in shapes)])
    shape = checked_shape((*first.shape[:axis], ends[-1], *first.shape[axis + 1 :]))
    if len(varying) == len(parts) and first.order[-1] == axis:

        def join(a: Node, b: Node) -> Node:
            return Node(Kind.CONCAT, (a, b), (*a.shape[:-1], a.channels + b.channels))

        return Tensor(functools.reduce(join, [stored(part, first.order) for part in varying]), shape, first.order)
    spread: list[Any] = []
    for part, start, stop in zip(parts, ends, ends[1:], strict=False):
        widths = [(start, ends[-1] - stop) if other == axis else (0, 0) for other in range(first.ndim)]
        spread.append(pad(part, widths) if isinstance(part, Tensor) else np.pad(constant(part), widths))
    return functools.reduce(add, spread)


def dense(x: Tensor, matrix: ArrayLike) -> Tensor:
    """``x @ matrix`` over the last axis."""
    weights = constant(matrix)
    if weights.ndim != 2 or weights.shape[:1] != x.shape[-1:]:
        raise ModelError(f"Its weights have shape {weights.shape}, but its input has shape {x.shape}.")
    source = stored(x)
    shape = checked_shape((*x.shape[:-1], weights.shape[1]))
    taps = np.arange(source.positions, dtype=np.int32)[:, None]
    return Tensor.of(Node(Kind.CONV, (source,), shape, taps, weights[None], np.zeros((1, shape[-1]))))


def reduce(x: Tensor, axes: Sequence[int], how: Literal["sum", "mean", "max", "min"], keepdims: bool = False) -> Tensor:
    """The sum, mean, maximum or minimum over some axes."""
    if how == "min":
        return negative(reduce(negative(x), axes, "max", keepdims))
    gone = sorted({int(axis) % x.ndim for axis in axes})
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    shape = [1 if axis in gone else side for axis, side in enumerate(x.shape) if keepdims or axis in kept]
    long = [axis for axis in kept if x.shape[axis] > 1]
    if x.order[-1] in kept or len(long) == 1:
        channel = x.order[-1] if x.order[-1] in kept else long[0]
    else:
        x, channel = reshape(x, (*x.shape, 1)), x.ndim
        kept.append(channel)
    others = [axis for axis in x.order if axis != channel]
    source = stored(x, (*others, channel))
    grid = np.arange(source.positions, dtype=np.int32).reshape([x.shape[axis] for axis in others])
    staying = [axis for axis in others if axis in kept]
    taps = grid.transpose([others.index(axis) for axis in staying + gone])
    sides = taps.shape[: len(staying)]
    taps = taps.reshape(int(np.prod(sides)), -1)
    if how == "max":
        node = Node(Kind.MAXPOOL, (source,), (*sides, source.channels), taps)
    else:
        weights = np.full(taps.shape, 1.0 if how == "sum" else 1.0 / taps.shape[1])
        node = Node(Kind.BLEND, (source,), (*sides, source.channels), taps, weights)
    return reshape(transpose(Tensor.of(node), np.argsort([*staying, channel]).tolist()), shape)
