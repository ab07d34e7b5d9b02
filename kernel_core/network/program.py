"""Lays a graph out in flat arrays for the interpreter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernel_core.errors import InputError, LimitError
from kernel_core.network.graph import Array, Kind, Node, ancestors
from kernel_core.network.interpreter import OP, PLAN, Machine, run_once
from kernel_core.network.passes import merge_linear
from kernel_core.network.rules import POINT
from kernel_core.network.tile import LANES, ROWS

MAX_LIVE_VALUES = 2**29
"""The most activations that may be alive at once. Each takes 8 bytes in a forward pass and 24 in a search."""
BRIEF = 500_000_000
"""Work that takes about 30 ms. Costs count the multiply-adds of a convolution, and other work at its price in them."""
_SMALL_MEMORY = 2**27
_UNIT_COST = {Kind.MAXPOOL: 80, Kind.SMOOTH: 600, Kind.PRODUCT: 40, Kind.GATHER: 40, Kind.AFFINE: 40}


class _Pool:
    """Collects arrays into one, each aligned to a vector, and the same array only once."""

    def __init__(self, dtype: type) -> None:
        self._dtype, self._size = dtype, 0
        self._parts: dict[int, tuple[int, NDArray]] = {}

    def add(self, array: NDArray) -> int:
        if id(array) not in self._parts:
            self._parts[id(array)] = self._size, array
            self._size += _rounded(array.size)
        return self._parts[id(array)][0]

    def joined(self) -> NDArray:
        whole = _aligned(self._size + LANES, self._dtype)
        for start, array in self._parts.values():
            whole[start : start + array.size] = array.reshape(-1)
        return whole


def _rounded(count: int) -> int:
    return -(-count // LANES) * LANES


def _aligned(size: int, dtype: type) -> NDArray:
    """Zeros that start on a cache line. The system provides their pages only as they are touched."""
    raw: NDArray = np.zeros(size + 64, dtype)
    skip = -raw.ctypes.data % 64 // raw.itemsize
    return raw[skip : skip + size]


def _packed(node: Node) -> tuple[Array, Array]:
    """A convolution as blocks of `LANES` output channels, and the first input channel that each block reads."""
    taps, depth, channels = node.weights.shape
    inputs = node.inputs[0].channels
    reads_from = np.arange(channels) // (channels * depth // inputs) * depth
    block, lane = np.divmod(np.arange(channels), LANES)
    span = int((reads_from - reads_from[block * LANES]).max()) + depth
    firsts = np.minimum(reads_from[::LANES], inputs - span)
    blocks = np.zeros((len(firsts), 1 + taps * span, LANES))
    blocks[block, 0, lane] = node.shift[0]
    rows = 1 + np.arange(taps)[:, None, None] * span + np.arange(depth)[:, None] + reads_from - firsts[block]
    blocks[block, rows, lane] = node.weights
    return blocks, firsts.astype(float)


def _allocate(nodes: list[Node]) -> tuple[dict[Node, int], int]:
    """Give each node a place in one arena, reusing those of nodes that nothing reads any more."""
    last_reader = {parent: node for node in nodes for parent in node.inputs}
    live: dict[Node, tuple[int, int]] = {}
    starts, size = {}, 0
    for node in nodes:
        padding = _rounded(node.channels)  # a position before the first
        start, length = 0, padding + _rounded(node.positions * node.channels) + LANES
        for begin, end in sorted(live.values()):
            if begin - start >= length:
                break
            start = end
        live[node], starts[node], size = (start, start + length), start + padding, max(size, start + length)
        for parent in node.inputs:
            if last_reader[parent] is node:
                live.pop(parent, None)
    if size > MAX_LIVE_VALUES:
        raise LimitError(
            f"This network holds {size:,} activations at once on an image of this size, past the limit of "
            f"{MAX_LIVE_VALUES:,}. Crop the image."
        )
    # Planes that lay a multiple of 4 kB apart would compete for the same lines of the cache.
    return starts, size + -size % 512 + 168


class Program:
    """A graph that is ready to run, from any number of threads."""

    def __init__(self, output: Node) -> None:
        nodes = ancestors(merge_linear(output))
        starts, self._size = _allocate(nodes)
        number = {node: index for index, node in enumerate(nodes)}
        taps, numbers = _Pool(np.int32), _Pool(np.float64)
        self._ops = np.zeros(len(nodes), OP)
        self._marks = self._runs = 0
        for node, op in zip(nodes, self._ops, strict=True):
            a, b = (node.inputs[0], node.inputs[-1]) if node.inputs else (node, node)
            fields: dict[str, Any] = {
                **{"kind": node.kind, "positions": node.positions, "channels": node.channels, "option": node.option},
                **{"a": number[a], "b": number[b], "a_channels": a.channels},
                **{"start": starts[node], "a_start": starts[a], "b_start": starts[b]},
                **{"taps": taps.add(node.taps), "width": node.taps.shape[1], "marks": self._marks, "runs": self._runs},
            }
            weights, shift = node.weights, node.shift
            if node.kind is Kind.CONV:
                weights, shift = _packed(node)
                fields["depth"] = (weights.shape[1] - 1) // node.taps.shape[1]
                fields["cost"] = 3 * weights.size + 15 * node.taps.shape[1]
            else:
                fields["depth"] = node.channels if len(weights) > 1 else 0
                reads = node.taps.shape[1] if node.kind in (Kind.BLEND, Kind.MAXPOOL) else 1
                fields["cost"] = _UNIT_COST.get(node.kind, 20) * reads * node.channels
            fields["weights"], fields["shift"] = numbers.add(weights), numbers.add(shift)
            for name, value in fields.items():
                op[name] = value
            self._marks += node.positions
            self._runs += node.positions // 2 + 1
        self._taps, self._numbers = taps.joined(), numbers.joined()
        self._spare: list[Machine] = []
        self._start, self.shape = starts[nodes[-1]], (nodes[-1].positions, nodes[-1].channels)
        self.everything = np.arange(nodes[-1].positions, dtype=np.int32)
        self.cost = int(self._ops["cost"] @ self._ops["positions"])
        self.memory = 24 * self._size

    def receptive_field(self, wanted: NDArray[np.int32]) -> tuple[NDArray[np.int64], int]:
        """The runs of input positions that computing these outputs reads, and the cost of doing so."""
        with self.machine() as machine:
            cost = run_once(machine, wanted, self._numbers, self._numbers, 0.0, 0.0, PLAN)
            return machine.runs[: machine.counts[0]].copy(), cost

    @functools.cached_property
    def cost_of_one(self) -> int:
        """The cost of one output: the larger of two, in case one lies at an edge."""
        places = [int(share * len(self.everything)) for share in (0.382, 0.577)]
        return max(self.receptive_field(self.everything[at : at + 1])[1] for at in places)

    @contextmanager
    def machine(self) -> Iterator[Machine]:
        """Borrow memory to run in."""
        try:
            machine = self._spare.pop()
        except IndexError:
            count = len(self._ops)
            machine = Machine(
                self._ops,
                self._taps,
                self._numbers,
                values=_aligned(3 * self._size, np.float64).reshape(3, -1),
                marks=np.zeros(self._marks, np.uint8),
                spans=np.zeros((count, 3), np.int64),
                runs=np.zeros((self._runs, 2), np.int64),
                counts=np.zeros(count, np.int64),
                members=np.zeros(ROWS, np.int64),
                limits=np.zeros(2),
            )
        yield machine
        # Not after an interrupt, when another thread may still be writing to it. A large program keeps only one.
        if not self._spare or self.memory < _SMALL_MEMORY:
            self._spare.append(machine)

    def output(self, machine: Machine) -> Array:
        """A view of the last pass's result: (centre, slope, radius) by position by channel."""
        return machine.values[:, self._start : self._start + self.shape[0] * self.shape[1]].reshape(3, *self.shape)

    def evaluate(self, image: Array) -> Array:
        """One forward pass."""
        flat = np.ascontiguousarray(image).reshape(-1)
        with self.machine() as machine:
            side_by_side([lambda: run_once(machine, self.everything, flat, flat, 0.0, 0.0, POINT)], self.cost)
            result = self.output(machine)[0].copy()
        if not np.isfinite(result).all():
            raise InputError("The network overflows on this image. Scale the image as it was scaled in training.")
        return result


def side_by_side(jobs: Sequence[Callable[[], Any]], cost: int) -> list[Any]:
    """Run kernels in threads. Compiled code cannot hear Ctrl-C, so even one that is long is left to a thread."""
    if len(jobs) == 1 and cost < 5 * BRIEF:
        return [jobs[0]()]
    threads = ThreadPoolExecutor(len(jobs))
    futures = [threads.submit(job) for job in jobs]
    threads.shutdown(wait=False)
    while wait(futures, timeout=0.1).not_done:
        pass
    return [future.result() for future in futures]
