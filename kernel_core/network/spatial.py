"""Operators over space, for tensors of shape (batch, *sides, channels) with any number of sides.

Each is described axis by axis, as a table of the input coordinates that every output coordinate reads.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernel_core.errors import ModelError
from kernel_core.network.graph import Array, Kind, Node, Tensor, checked_shape
from kernel_core.network.layout import stored
from kernel_core.network.ops import constant

Pads = Sequence[Sequence[int]]
Table = NDArray[np.int64]
_TAPS: WeakValueDictionary[tuple, NDArray[np.int32]] = WeakValueDictionary()  # layers of one geometry share a table


def _spread(tables: Sequence[NDArray]) -> list[NDArray]:
    """Per-axis (coordinate, tap) tables, shaped to broadcast as (*coordinates, *taps)."""
    rank = len(tables)
    checked_shape([side for table in tables for side in table.shape])
    return [
        np.expand_dims(table, [other for other in range(2 * rank) if other not in (axis, rank + axis)])
        for axis, table in enumerate(tables)
    ]


def _node(kind: Kind, x: Tensor, tables: Sequence[Table], channels: int, **parameters: Any) -> Tensor:
    """Join per-axis tables into taps. A coordinate outside the input is padding."""
    if len(tables) != x.ndim - 2:
        raise ModelError(f"It works over {len(tables)} axes, but its input has shape {x.shape[1:]}.")
    if not all(table.size for table in tables):
        raise ModelError(f"Its input, of shape {x.shape[1:]}, is smaller than its window.")
    tables = [np.arange(x.shape[0])[:, None], *tables]
    shape = checked_shape([*(len(table) for table in tables), channels])
    key = (x.shape[:-1], *((table.shape, table.tobytes()) for table in tables))
    taps = _TAPS.get(key)
    if taps is None:
        outside = -math.prod(x.shape[:-1])  # keeps the sum over axes negative
        terms = [
            np.where((table >= 0) & (table < side), table * math.prod(x.shape[axis + 1 : -1]), outside)
            for axis, (table, side) in enumerate(zip(tables, x.shape, strict=False))
        ]
        taps = functools.reduce(np.add, _spread([term.astype(np.int32) for term in terms]))
        taps = _TAPS[key] = np.maximum(taps, -1, out=taps).reshape(math.prod(shape[:-1]), -1)
    return Tensor.of(Node(kind, (stored(x),), shape, taps, **parameters))


def _windows(
    x: Tensor, window: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int] | None
) -> list[Table]:
    tables = []
    for side, size, stride, (before, after), gap in _axes(x, window, strides, pads, dilations):
        count = max((side + before + after - gap * (size - 1) - 1) // stride + 1, 0)
        checked_shape((count + 1, size))
        tables.append(np.arange(count)[:, None] * stride - before + np.arange(size) * gap)
    return tables


def _axes(
    x: Tensor, window: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int] | None
) -> list[tuple]:
    dilations = [1] * len(window) if dilations is None else dilations
    if {len(window), len(strides), len(pads), len(dilations)} != {x.ndim - 2}:
        raise ModelError(f"Its window has {len(window)} axes, but its input has shape {x.shape[1:]}.")
    if min(*window, *strides, *dilations) < 1:
        raise ModelError("Its window, strides and dilations must be positive.")
    return list(zip(x.shape[1:-1], window, strides, pads, dilations, strict=True))


def same_pads(
    x: Tensor, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> list[tuple[int, int]]:
    """The padding that Keras calls "same" and ONNX "SAME_UPPER": any odd pixel goes at the end."""
    totals = [
        max((-(-side // stride) - 1) * stride + gap * (size - 1) + 1 - side, 0)
        for side, size, stride, _, gap in _axes(x, window, strides, [()] * len(window), dilations)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _convolve(x: Tensor, weights: Array, tables: Sequence[Table], groups: int) -> Tensor:
    depth, channels = weights.shape[-2:]
    if groups < 1 or not channels or depth * groups != x.shape[-1] or channels % groups:
        raise ModelError(f"It expects {depth * groups} channels, but its input has {x.shape[-1]}.")
    by_tap = weights.reshape(-1, depth, channels)
    return _node(Kind.CONV, x, tables, channels, weights=by_tap, shift=np.zeros((1, channels)))


def conv(
    x: Tensor,
    kernel: ArrayLike,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with a kernel of shape (*window, input channels / groups, output channels)."""
    weights = constant(kernel)
    return _convolve(x, weights, _windows(x, weights.shape[:-2], strides, pads, dilations), groups)


def conv_transpose(
    x: Tensor,
    kernel: ArrayLike,
    strides: Sequence[int],
    crops: Pads,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Input i adds ``kernel[k]`` to output ``i * stride + k * dilation``; then ``crops`` are cut from both ends.

    The kernel's shape is as for `conv`. A negative crop extends the output, as output padding does.
    """
    weights = constant(kernel)
    tables = []
    for side, size, stride, (before, after), gap in _axes(x, weights.shape[:-2], strides, crops, dilations):
        count = max((side - 1) * stride + gap * (size - 1) + 1 - before - after, 0)
        checked_shape((count + 1, size))
        source, between = np.divmod(np.arange(count)[:, None] + before - np.arange(size) * gap, stride)
        tables.append(np.where(between == 0, source, -1))
    return _convolve(x, weights, tables, groups)


def blend(x: Tensor, tables: Sequence[Table], weights: Sequence[Array]) -> Tensor:
    """A separable linear filter: on each axis, output i is the sum of ``weights[i, k] * input[tables[i, k]]``."""
    product = functools.reduce(np.multiply, _spread([np.ones((x.shape[0], 1)), *weights]))
    width = math.prod(table.shape[1] for table in tables) or 1
    return _node(Kind.BLEND, x, tables, x.shape[-1], weights=product.reshape(-1, width))


def pool(
    x: Tensor,
    how: Literal["max", "mean"],
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int] | None = None,
    counted: Pads | None = None,
) -> Tensor:
    """Max or average pooling. Padding is left out, but for the widths in ``counted``, which an average counts as 0."""
    tables = _windows(x, window, strides, pads, dilations)
    counted = counted if counted is not None and how == "mean" else [(0, 0)] * len(tables)
    inside = [
        (table >= -before) & (table < side + after)
        for table, side, (before, after) in zip(tables, x.shape[1:-1], counted, strict=True)
    ]
    if not all(cells.any(axis=1).all() for cells in inside):
        raise ModelError("One of its windows holds nothing but padding.")
    if how == "max":
        return _node(Kind.MAXPOOL, x, tables, x.shape[-1])
    return blend(x, tables, [cells / cells.sum(axis=1, keepdims=True) for cells in inside])


def resample(x: Tensor, coordinates: Sequence[ArrayLike]) -> Tensor:
    """Read ``x`` at these coordinates on each axis, clamped to its edges.

    Fractions interpolate linearly, so for nearest-neighbour resizing pass whole numbers.
    """
    tables, weights = [], []
    for side, wanted in zip(x.shape[1:-1], coordinates, strict=True):
        fraction, whole = np.modf(np.clip(constant(wanted), 0, side - 1))
        reads = 2 if fraction.any() else 1
        tables.append(whole.astype(np.int64)[:, None] + np.arange(reads))
        weights.append(np.stack([1 - fraction, fraction], axis=1)[:, :reads])
    return blend(x, tables, weights)


def resize(x: Tensor, sides: Sequence[int]) -> Tensor:
    """Linear resizing between pixel centres, averaging over the wider footprint when it shrinks."""
    if x.shape[1:-1] == tuple(sides):
        return x
    for axis, new in enumerate(sides):
        tables = [np.arange(side)[:, None] for side in x.shape[1:-1]]
        weights = [np.ones(table.shape) for table in tables]
        old = x.shape[axis + 1]
        reach = max(old / new, 1.0)
        centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
        table = np.floor(centres - reach).astype(np.int64) + 1 + np.arange(math.ceil(2 * reach))
        tent = np.maximum(1 - np.abs(table - centres) / reach, 0) * ((table >= 0) & (table < old))
        tables[axis], weights[axis] = table, tent / tent.sum(axis=1, keepdims=True)
        x = blend(x, tables, weights)
    return x


def blur(x: Tensor, width: float) -> Tensor:
    """A Gaussian filter with this standard deviation, as `scipy.ndimage.gaussian_filter` with mode "nearest"."""
    reach = int(4 * width + 0.5)
    checked_shape((max(x.shape), 2 * reach + 1))
    offsets = np.arange(-reach, reach + 1)
    bell = np.exp(-0.5 * (offsets / width) ** 2)
    for axis, side in enumerate(x.shape[1:-1]):
        tables = [np.arange(other)[:, None] for other in x.shape[1:-1]]
        weights = [np.ones(table.shape) for table in tables]
        tables[axis] = np.clip(tables[axis] + offsets, 0, side - 1)
        weights[axis] = np.tile(bell / bell.sum(), (side, 1))
        x = blend(x, tables, weights)
    return x
