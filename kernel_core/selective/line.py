"""The line through the image along which only the statistic changes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from kernel_core.errors import InputError
from kernel_core.network.graph import Array
from kernel_core.network.interpreter import run_once
from kernel_core.network.program import Program, side_by_side
from kernel_core.network.rules import WALK
from kernel_core.selective.contrasts import Mask, Pixels, surroundings
from kernel_core.selective.search_kernel import Task
from kernel_core.selective.selection import Selection


class Line:
    """x(z) = x + b·(z − ηᵀx), with b = Ση / ηᵀΣη, for the contrast η of one region.

    The outputs in ``watched`` must keep their signs: all of the mask, or if ``alone``, the region and its border.
    An image of a million pixels may have a thousand regions, so b is kept only until `forget` is called.
    """

    def __init__(self, selection: Selection, pixels: Pixels, alone: bool = False) -> None:
        self.selection, self.pixels, self.alone = selection, pixels, alone
        contrast, moved = self._contrast()
        variance = float(np.vdot(contrast, moved))
        if not 0 < variance < math.inf:
            raise InputError("The noise model gives this contrast no variance. Check sigma or covariance.")
        self.statistic = self.selected = float(np.vdot(contrast, selection.image))
        if selection.gamma:
            self.selected = float(np.vdot(contrast, selection.seen))
        if selection.reference is not None and selection.reference_seen is not None:
            self.statistic -= float(selection.reference[pixels].mean())
            self.selected -= float(selection.reference_seen[pixels].mean())
            variance *= 2
        self.stderr = math.sqrt(variance)
        self.scale = self.stderr * math.hypot(1.0, selection.gamma)
        """The standard error of what the model saw: the unit of offsets along the line."""
        self._direction: Array | None = self._scaled(moved)

    def _contrast(self) -> tuple[Array, Array]:
        """η and Ση."""
        selection, channels = self.selection, self.selection.image.shape[1]
        weights = selection.contrast.weights(self.pixels, selection.selector.sides, selection.include)[:, None]
        contrast = weights if channels == 1 else np.repeat(weights / channels, channels, axis=1)
        return contrast, selection.noise.times(contrast)

    def _scaled(self, moved: Array) -> Array:
        moved = np.ascontiguousarray(moved).reshape(-1)
        moved *= self.scale / self.stderr**2
        return moved

    def direction(self) -> Array:
        """The change in the image for one unit of offset."""
        return self._scaled(self._contrast()[1]) if self._direction is None else self._direction

    def forget(self) -> None:
        self._direction = None

    @property
    def program(self) -> Program:
        return self.selection.selector.compiled(self.selection.target).program

    def watched(self, program: Program) -> NDArray[np.int32]:
        selection, count = self.selection, self.selection.selector.pixels
        if self.alone:
            pixels = [self.pixels, surroundings(self.pixels, selection.selector.sides, None, selection.include)]
        elif selection.include is not None:
            pixels = [np.flatnonzero(selection.include)]
        else:
            return program.everything
        return np.concatenate([*pixels, np.arange(count, len(selection.margins))]).astype(np.int32)

    def task(self, direction: Array) -> Task:
        """The line as the kernels take it, with fresh notes."""
        program, margins = self.program, self.selection.margins
        watched = self.watched(program)
        count, observed = len(watched), margins if watched is program.everything else margins[watched]
        few = min(program.cost * count // (4 * len(margins) * program.cost_of_one), count // 4, 32)
        return Task(
            self.selection.seen.reshape(-1),
            direction,
            watched,
            observed,
            closest=np.abs(observed).argpartition(few)[:few].copy() if few >= 6 else np.empty(0, np.int64),
            safe=np.zeros((count, 2)),
            chosen=np.empty(count + 1, np.int64),
            wanted=np.empty(count, np.int32),
            step=np.array([np.inf]),
        )

    def require_linear(self, what: str) -> None:
        if self.selection.selector.compiled(self.selection.target).curved:
            raise InputError(
                f"{what} needs a piecewise-linear network, and this one has smooth parts. Add pieces=3 for the "
                "stand-ins of sigmoid and tanh, or use selective_test as it is, which certifies the true network."
            )

    def overconditioned(self) -> tuple[float, float]:
        """The offsets between which every unit stays on its piece, and the mask as it is."""
        self.require_linear("Over-conditioning")
        program, task = self.program, self.task(self.direction())
        with program.machine() as machine:
            arguments = machine, task.watched, task.image, task.direction, 0.0, 1.0, WALK
            side_by_side([lambda: run_once(*arguments)], program.cost)
            centres, slopes, _ = program.output(machine)[:, task.watched, 0]
            low, high = machine.limits
        crossings = -centres[slopes != 0] / slopes[slopes != 0]
        return crossings[crossings <= 0].max(initial=low), crossings[crossings > 0].min(initial=high)

    def image_at(self, z: float) -> Array:
        """The image, as pixels by channels, whose statistic is ``z``."""
        seen = self.selection.seen
        return seen + self.direction().reshape(seen.shape) * ((z - self.selected) / self.scale)

    def mask_at(self, z: float) -> Mask:
        selection = self.selection
        mask = selection.selector.mask(self.image_at(z))
        return (mask if selection.include is None else mask & selection.include).reshape(selection.selector.sides)
