"""Operators that move elements about and compute nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_core.errors import ModelError
from kernel_core.network.graph import Kind, Node, Tensor, checked_shape

Ids = NDArray[np.int32]


def _gather(node: Node, ids: Ids) -> Node:
    """The node whose elements are those of ``node`` named by ``ids``, or zero for −1."""
    if ids.size == 0:
        raise ModelError("Its output would be empty: the image is too small for this network.")
    flat = ids.reshape(-1)
    if node.kind is Kind.GATHER:
        flat = np.where(flat < 0, np.int32(-1), node.taps.reshape(-1)[flat])
        node = node.inputs[0]
    same_table = flat.size == node.positions * node.channels and ids.shape[-1] == node.channels
    if same_table and np.array_equal(flat, np.arange(flat.size, dtype=np.int32)):
        return node
    return Node(Kind.GATHER, (node,), ids.shape, taps=flat.reshape(-1, ids.shape[-1]))


def _ids(x: Tensor) -> Ids:
    """Where each element of ``x`` lies in its node."""
    in_storage = np.arange(x.size, dtype=np.int32).reshape([x.shape[axis] for axis in x.order])
    return in_storage.transpose(np.argsort(x.order))


def _lies_in(x: Tensor, order: Sequence[int]) -> bool:
    return [axis for axis in x.order if x.shape[axis] > 1] == [axis for axis in order if x.shape[axis] > 1]


def stored(x: Tensor, order: Sequence[int] | None = None) -> Node:
    """A node that holds ``x`` with its axes in ``order``; by default as they stand, the last being the channels."""
    order = range(x.ndim) if order is None else order
    if _lies_in(x, order) and (x.shape[order[-1]] if x.ndim else 1) == x.node.channels:
        return x.node
    return _gather(x.node, np.atleast_1d(_ids(x).transpose(order)))


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """As `numpy.transpose`. It costs nothing until an operator needs another layout."""
    axes = [int(axis) % x.ndim for axis in axes]
    if sorted(axes) != list(range(x.ndim)):
        raise ModelError(f"{axes} is not an ordering of {x.ndim} axes.")
    return Tensor(x.node, tuple(x.shape[axis] for axis in axes), tuple(axes.index(axis) for axis in x.order))


def rearrange(x: Tensor, move: Callable[[Ids], Any]) -> Tensor:
    """Any slicing, tiling, flipping or shuffling: ``move`` does it to an array of element numbers; −1 means zero.

    A ``move`` that enlarges the array must have its result's shape passed through `checked_shape` first.
    """
    ids = np.asarray(move(_ids(x)), dtype=np.int32)
    order = x.order if ids.ndim == x.ndim else tuple(range(ids.ndim))
    return Tensor(_gather(x.node, np.atleast_1d(ids.transpose(order))), ids.shape, order)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As `numpy.reshape`, −1 included."""
    try:
        shape = np.broadcast_to(0, x.shape).reshape([int(side) for side in shape]).shape
    except ValueError:
        raise ModelError(f"Shape {x.shape} cannot be reshaped to {tuple(shape)}.") from None
    if shape == x.shape:
        return x
    order = tuple(range(len(shape)))
    if _lies_in(x, range(x.ndim)) and math.prod(shape[-1:]) == x.node.channels:
        return Tensor(x.node, shape, order)
    return Tensor(_gather(x.node, np.atleast_1d(_ids(x).reshape(shape))), shape, order)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As `numpy.broadcast_to`."""
    target = checked_shape(shape)
    return x if target == x.shape else rearrange(x, lambda ids: np.broadcast_to(ids, target))
