"""Drives the certified search: shares segments among threads, and minds the clock."""

from __future__ import annotations

import functools
import itertools
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from kernel_core.network.graph import Array
from kernel_core.network.interpreter import Machine
from kernel_core.network.program import BRIEF, side_by_side
from kernel_core.selective.normal import HIGH, INSIDE, LOW, STATE, tail_masses
from kernel_core.selective.search_kernel import FAR, SPARE_ROWS, Task, advance

if TYPE_CHECKING:
    from kernel_core.selective.line import Line

_MAX_THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
UNSEARCHED = np.array([[-np.inf, np.inf, FAR]])
_MEMORY_FOR_THREADS = 3 * 2**30


def reach(z: float) -> float:
    """How far from zero, in standard errors, "the whole range" goes."""
    return max(20.0, abs(z) + 10.0)


def merged(intervals: Array) -> Array:
    """Disjoint intervals in order, with those that touch joined."""
    joined: list[list[float]] = []
    for low, high in sorted(intervals[:, :2].tolist()):
        if joined and low <= joined[-1][1]:
            joined[-1][1] = max(high, joined[-1][1])
        else:
            joined.append([low, high])
    return np.array(joined).reshape(-1, 2)


def intervals(segments: Array, inside: bool) -> Array:
    """The ranges of offsets that are proved inside, or else those that are undecided."""
    return merged(segments[(segments[:, STATE] == INSIDE) == inside])


@dataclass(eq=False)
class Search:
    """What is known of a truncation set, and the means to learn more.

    ``segments`` has a row (low, high, state) for each range of offsets that is proved inside or is undecided; all else
    is proved outside. A search that was read from a file has no line, and cannot go further.
    """

    segments: Array
    time_budget: float = 0.0
    _line: Line | None = field(default=None, repr=False)

    @classmethod
    def begin(cls, line: Line, z: float, time_budget: float) -> Search:
        """Cut the line at the observed value, and where the null density has become too small to matter as a rule."""
        cuts = sorted({0.0, *(side * end - z for side in (-1, 1) for end in (math.hypot(z, 6.5), reach(z)))})
        edges = [-math.inf, *cuts, math.inf]
        return cls(np.array([(low, high, FAR) for low, high in itertools.pairwise(edges)]), time_budget, line)

    @classmethod
    def known(cls, low: float, high: float, line: Line) -> Search:
        """A truncation set that is one interval around the observed value."""
        return cls(np.array([(low, 0.0, INSIDE), (0.0, high, INSIDE)]), 0.0, line)

    def surrounds(self, margin: float) -> bool:
        """Whether the observed value is proved to lie this far inside the truncation set."""
        inside = [(low, high) for low, high, state in self.segments.tolist() if state == INSIDE]
        return all(any(low <= offset <= high for low, high in inside) for offset in (-margin, margin))

    def settle(self, z: float, log_tolerance: float, deadline: float, tick: Callable[[], object] | None = None) -> bool:
        """Search until, on each side, what is undecided is this small a share of what is inside, or the time is up.

        Masses are those of a normal whose mean lies ``z`` below the observed value. A tolerance of zero decides all
        finite segments.
        """
        segments = self.segments
        if not np.count_nonzero(segments[:, STATE]):
            return True
        if self._line is None:
            return False
        tails = segments[:0]
        if log_tolerance == -math.inf:
            endless = np.isinf(segments[:, HIGH] - segments[:, LOW])
            segments, tails = segments[~endless], segments[endless]
        # Without a floor, a side with nothing inside would be searched for ever.
        floor = np.array([-32.0 - math.log1p(abs(z))] * 2)
        program, direction = self._line.program, self._line.direction()
        threads = max(min(_MAX_THREADS, _MEMORY_FOR_THREADS // program.memory), 1)
        with ExitStack() as borrowed:
            workers: list[tuple[Machine, Task]] = []
            budget, shares, proved, known = BRIEF // 8, [segments], segments[:0], floor
            while True:
                while len(workers) < len(shares):
                    workers.append((borrowed.enter_context(program.machine()), self._line.task(direction)))
                tolerance = log_tolerance - math.log(len(shares))
                jobs = [
                    functools.partial(_work, *worker, share, z, known, tolerance, budget)
                    for worker, share in zip(workers, shares, strict=False)
                ]
                outcomes = side_by_side(jobs, program.cost)
                segments = np.concatenate([proved, *(found for found, _ in outcomes)])
                self.segments = np.concatenate([segments, tails]) if len(tails) else segments
                if all(settled for _, settled in outcomes):
                    return True
                if tick is not None:
                    tick()
                if time.monotonic() > deadline:
                    return False
                proved, masses = _joined(segments[segments[:, STATE] == INSIDE]), np.empty((2, 2))
                tail_masses(proved, z, 0.0, 0.0, masses)
                known, budget = np.maximum(masses[0], floor), min(int(1.3 * budget), 2 * BRIEF)
                shares = _share_out(segments[segments[:, STATE] != INSIDE], threads, z, known + log_tolerance)


def _work(
    machine: Machine, task: Task, share: Array, z: float, known: Array, log_tolerance: float, budget: int
) -> tuple[Array, bool]:
    room = np.empty((2 * len(share) + 16 * SPARE_ROWS, 4))
    room[: len(share), :3] = share
    count, settled = advance(machine, task, room, len(share), z, known, log_tolerance, budget)
    return room[:count, :3].copy(), settled


def _joined(inside: Array) -> Array:
    sides = [merged(inside[(inside[:, LOW] >= 0) == right]) for right in (False, True)]
    return np.column_stack([np.concatenate(sides), np.full(sum(map(len, sides)), INSIDE)])


def _share_out(segments: Array, threads: int, z: float, negligible: Array) -> list[Array]:
    """Give each thread about the same length of line.

    What an enclosure left over stays with the thread that has its side, whose notes say which pixels are still open.
    """
    shares: list[list[list[float]]] = [[] for _ in range(threads)]
    loads = [0.0] * threads
    floating = []
    for low, high, state in segments.tolist():
        peak = min(max(-z, low), high)
        matters = math.log(min(high - low, 2.5)) - peak * (z + peak / 2) > negligible[int(low >= 0)] - 3
        if state == FAR and matters and high - low < math.inf:
            floating.append([low, high, state])
        else:
            shares[int(low >= 0) % threads].append([low, high, state])
    fair = sum(high - low for low, high, _ in floating) / threads
    for low, high, state in sorted(floating, key=lambda row: row[0] - row[1]):
        parts = math.ceil((high - low) / fair - 0.3) if high - low > max(fair, 1e-3) else 1
        edges = np.linspace(low, high, parts + 1).tolist()
        for start, stop in itertools.pairwise(edges):
            lightest = loads.index(min(loads))
            shares[lightest].append([start, stop, state])
            loads[lightest] += stop - start
    return [np.array(share).reshape(-1, 3) for share in shares]
