"""Runs a compiled graph: `plan` finds the receptive fields of the outputs that are wanted, and `run` computes them."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64 as unsigned

from kernel_core.compiled import inner, kernel, scalar
from kernel_core.network import rules
from kernel_core.network.graph import Kind

PLAN = -1
"""A mode for `run_once` that only finds the cost."""
OP = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("kind", "positions", "channels", "cost"),  # the cost is per position
            *("a", "b", "a_channels"),  # the operators that feed this one
            *("start", "a_start", "b_start"),  # offsets into values
            *("taps", "width", "weights", "shift", "depth"),  # offsets into taps and numbers, and their strides
            *("marks", "runs"),  # offsets into those two
        )
    ]
    + [("option", np.float64)]
)


class Machine(NamedTuple):
    """A program, and one thread's memory for running it."""

    ops: Any
    taps: Any
    numbers: Any
    values: Any  # centres, slopes and radii
    marks: Any  # while planning: the positions that are needed
    spans: Any  # while planning: for each operator, the range that holds its marks, and whether all are needed
    runs: Any  # the plan: (start, stop) of each stretch of positions to compute
    counts: Any  # the plan: how many runs each operator has
    members: Any  # scratch for convolutions
    limits: Any  # what a pass in WALK mode found


@scalar
def _widen(span: Any, low: int, high: int) -> None:
    span[0], span[1] = min(span[0], low), max(span[1], high)


@inner
def _mark_inputs(machine: Machine, op: Any, runs: Any) -> None:
    ops, spans, kind = machine.ops, machine.spans, op.kind
    if op.width == 0:
        for parent in (op.a, op.b):
            marks = machine.marks[ops[parent].marks :]
            for run in range(len(runs)):
                for position in range(runs[run, 0], runs[run, 1]):
                    marks[unsigned(position)] = 1
            _widen(spans[parent], runs[0, 0], runs[len(runs) - 1, 1])
        return
    marks, taps = machine.marks[ops[op.a].marks :], machine.taps[op.taps :]
    low, high = ops[op.a].positions, 0
    for run in range(len(runs)):
        for read in taps[runs[run, 0] * op.width : runs[run, 1] * op.width]:
            if read >= 0:
                position = read // op.a_channels if kind == Kind.GATHER else read
                marks[unsigned(position)] = 1
                low, high = min(low, position), max(high, position + 1)
    _widen(spans[op.a], low, high)


@inner
def plan(machine: Machine, wanted: Any) -> int:
    """Prepare to compute the output positions in ``wanted``. Returns the cost of one banded pass."""
    ops, spans = machine.ops, machine.spans
    last = len(ops) - 1
    for index in range(len(ops)):
        spans[index, 0], spans[index, 1], spans[index, 2] = ops[index].positions, 0, 0
    if len(wanted) == ops[last].positions:
        spans[last, 2] = 1
    else:
        for position in wanted:
            machine.marks[ops[last].marks + position] = 1
            _widen(spans[last], position, position + 1)
    cost = 0
    for index in range(last, -1, -1):
        op = ops[index]
        marks, runs = machine.marks[op.marks :], machine.runs[op.runs :]
        count, size, end = 0, 0, -1
        for position in range(spans[index, 0], spans[index, 1]):
            if marks[unsigned(position)]:
                marks[unsigned(position)] = 0
                if position != end:
                    runs[count, 0] = position
                    count += 1
                end = runs[count - 1, 1] = position + 1
                size += 1
        if spans[index, 2] or size == op.positions:
            count, size, runs[0, 0], runs[0, 1] = 1, op.positions, 0, op.positions
        if size == op.positions and op.positions * max(op.width, 1) >= ops[op.a].positions:
            spans[op.a, 2] = spans[op.b, 2] = 1  # computing a few spare positions is cheaper than finding them
        elif count and op.kind != Kind.INPUT:
            _mark_inputs(machine, op, runs[:count])
        machine.counts[index] = count
        cost += size * op.cost
    return cost


@inner
def run(machine: Machine, image: Any, direction: Any, middle: float, half: float, mode: int) -> None:
    """Carry out the plan for the inputs ``image + direction * (middle + half * t)``."""
    values, numbers, limits = machine.values, machine.numbers, machine.limits
    limits[0], limits[1] = -np.inf, np.inf
    for index in range(len(machine.ops)):
        op = machine.ops[index]
        kind, taps = op.kind, machine.taps[op.taps :]
        runs = machine.runs[op.runs : op.runs + machine.counts[index]]
        if len(runs) == 0:
            continue
        if kind == Kind.CONV:
            rules.convolve(op, taps, numbers, values, runs, machine.members, mode)
        elif kind == Kind.BLEND:
            rules.blend(op, taps, numbers, values, runs, mode)
        elif kind == Kind.MAXPOOL:
            rules.pool(op, taps, values, runs, limits, mode)
        else:
            for stretch in range(len(runs)):
                first, last = runs[stretch, 0], runs[stretch, 1]
                start, count = first * op.channels, (last - first) * op.channels
                if kind == Kind.INPUT:
                    rules.line(op, values, image[start:], direction[start:], middle, half, start, count, mode)
                elif kind == Kind.GATHER:
                    rules.gather(op, taps, values, start, count, mode)
                elif kind == Kind.CONCAT:
                    rules.concatenate(op, values, first, last, mode)
                elif kind == Kind.AFFINE:
                    rules.affine(op, numbers, values, first, last, mode)
                elif kind == Kind.ADD:
                    rules.add(op, values, start, count, mode)
                elif kind == Kind.MAX:
                    rules.maximum(op, values, start, count, limits, mode)
                elif kind == Kind.PRODUCT:
                    rules.product(op, values, start, count, mode)
                else:
                    rules.smooth(op, values, start, count, mode)


@kernel
def run_once(machine: Machine, wanted: Any, image: Any, direction: Any, middle: float, half: float, mode: int) -> int:
    """`plan` and `run`, for Python."""
    cost = plan(machine, wanted)
    if mode != PLAN:
        run(machine, image, direction, middle, half, mode)
    return cost
