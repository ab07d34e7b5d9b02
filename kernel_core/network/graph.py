"""The small graph that every model becomes.

A node's value is a table of positions by channels. Whatever mixes positions (a convolution, a pool, a resize, in any
number of dimensions) does so through ``taps``: for each output position, the input positions that it reads, with −1
for padding. So the kernels know nothing of strides or dimensions, and a receptive field is a walk through the taps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from kernel_core.errors import LimitError

Array = NDArray[np.float64]
MAX_ELEMENTS = 2**28
"""The most numbers in one layer's output, or in one table of taps."""


class Kind(IntEnum):
    """The operators. Each has one rule in `rules`."""

    INPUT = 0
    CONV = 1  # taps; weights (tap, input channel within the group, output channel); shift (1, channel)
    BLEND = 2  # taps; weights (position, tap), the same for every channel
    MAXPOOL = 3  # taps
    GATHER = 4  # taps (position, channel) name the input's elements, not its positions
    CONCAT = 5  # along channels
    AFFINE = 6  # weights and shift, each (1 or position, channel)
    ADD = 7
    MAX = 8  # max(a, option·b); with one input, b is a
    PRODUCT = 9
    SMOOTH = 10  # option is an index into `curves.NAMES`
    SOFTMAX = 11  # along channels, and its logarithm if option is 1; has no rule, and may only end a network


LINEAR = frozenset({Kind.INPUT, Kind.CONV, Kind.BLEND, Kind.GATHER, Kind.CONCAT, Kind.AFFINE, Kind.ADD})
CURVED = frozenset({Kind.PRODUCT, Kind.SMOOTH})


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operator, applied to its inputs. The last axis of ``shape`` is the channels."""

    kind: Kind
    inputs: tuple[Node, ...]
    shape: tuple[int, ...]
    taps: NDArray[np.int32] = field(default_factory=lambda: np.empty((0, 0), np.int32))
    weights: Array = field(default_factory=lambda: np.empty(0))
    shift: Array = field(default_factory=lambda: np.empty(0))
    option: float = 1.0

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def positions(self) -> int:
        return math.prod(self.shape[:-1])


@dataclass(frozen=True, eq=False)
class Tensor:
    """A symbolic array: a node seen under a shape.

    ``order`` lists the axes from slowest to fastest in the node's storage, so a transpose moves no data.
    """

    node: Node
    shape: tuple[int, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, node: Node) -> Tensor:
        return cls(node, node.shape, tuple(range(len(node.shape))))

    @classmethod
    def input(cls, shape: Sequence[int]) -> Tensor:
        return cls.of(Node(Kind.INPUT, (), checked_shape(shape)))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape as plain integers, refused before anything that large is allocated."""
    shape = tuple(int(side) for side in shape)
    if math.prod(shape) > MAX_ELEMENTS:
        raise LimitError(
            f"A layer needs a table of shape {shape}, past the limit of {MAX_ELEMENTS:,} numbers. Crop the image."
        )
    return shape


def ancestors(output: Node, source: Node | None = None) -> list[Node]:
    """``output`` and all that it depends on, inputs first, going no further back than ``source``."""
    done: dict[Node, None] = {}
    stack = [output]
    while stack:
        node = stack[-1]
        waiting = [] if node is source else [parent for parent in node.inputs if parent not in done]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            done[stack.pop()] = None
    return list(done)


def rewrite(output: Node, rule: Callable[[Node, Node], Node]) -> Node:
    """Rebuild a graph from its input on. ``rule`` gets each node as it was, and with its inputs rebuilt."""
    new: dict[Node, Node] = {}
    for node in ancestors(output):
        inputs = tuple(new[parent] for parent in node.inputs)
        new[node] = rule(node, node if inputs == node.inputs else replace(node, inputs=inputs))
    return new[output]
