"""The line through the image along which only the statistic changes."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import NDArray

from kernel_core.errors import InputError
from kernel_core.network.graph import Array
from kernel_core.network.interpreter import run_once
from kernel_core.network.program import Program, side_by_side
from kernel_core.network.rules import WALK
from kernel_core.selective.boxes import Box, Mask, Pixels, surroundings
from kernel_core.selective.search_kernel import Task
from kernel_core.selective.selection import Selection

_SMALL = 2048  # values; finding a blob's box costs more than computing on all of them


class Line:
    """x(z) = x + b·(z − ηᵀx), with b = Ση / ηᵀΣη, for the contrast η of one region.

    The watched outputs must keep their signs: all of the mask, or if ``alone``, the region and its border. A large
    image may have thousands of blobs, so for those Ση is computed only where it is read, and is not kept.
    """

    def __init__(self, selection: Selection, pixels: Pixels, alone: bool = False) -> None:
        self.selection, self.pixels, self.alone = selection, pixels, alone
        self._weights = selection.contrast.weights(pixels, selection.selector.sides, selection.include, selection.count)
        self._moved: Array | None = None
        if (
            selection.image.size > _SMALL
            and len(selection.selector.shape) > 1
            and (alone or len(pixels) < selection.area)
        ):
            within, contrast, moved = self._in_box(self._weights.pixels)
            share, totals = self._weights.everywhere, selection.totals
            variance = np.vdot(contrast, moved) + share * np.vdot(contrast, totals.moved[within])
            variance += share**2 * totals.variance
            statistic = np.vdot(contrast, selection.image[within]) + share * totals.image
            selected = np.vdot(contrast, selection.seen[within]) + share * totals.seen
        else:
            contrast = self._over_channels(self._weights.dense(len(selection.image), selection.include))
            self._moved = selection.noise.times(contrast)
            variance, statistic = np.vdot(contrast, self._moved), np.vdot(contrast, selection.image)
            selected = np.vdot(contrast, selection.seen) if selection.gamma else statistic
        if not 0 < variance < math.inf:
            raise InputError("The noise model gives this contrast no variance. Check sigma or covariance.")
        if selection.reference is not None and selection.reference_seen is not None:
            statistic = statistic - selection.reference[pixels].mean()
            selected = selected - selection.reference_seen[pixels].mean()
            variance *= 2
        self.statistic, self.selected, self.stderr = float(statistic), float(selected), math.sqrt(variance)
        self.scale = self.stderr * math.hypot(1.0, selection.gamma)
        """The standard error of what the model saw: the unit of offsets along the line."""

    def _over_channels(self, weights: Array) -> Array:
        channels = self.selection.image.shape[1]
        return weights[:, None] if channels == 1 else np.repeat(weights[:, None] / channels, channels, axis=1)

    def _in_box(self, pixels: Pixels) -> tuple[Pixels, Array, Array]:
        """For the box around ``pixels``: its pixels, η there less the weight that it has everywhere, and Ση there."""
        selection, weights = self.selection, self._weights
        box = Box.around(pixels, selection.selector.sides)
        within = box.pixels()
        own = np.zeros(len(within))
        own[within.searchsorted(weights.pixels)] = weights.values
        contrast = self._over_channels(own)
        moved = selection.noise.times_in(box, contrast) + weights.everywhere * selection.totals.moved[within]
        return within, contrast, moved

    def direction(self, everywhere: bool = False) -> Array:
        """The change in the flat image for one unit of offset. Unless ``everywhere``, only what is read is set."""
        selection, gain = self.selection, self.scale / self.stderr**2
        if self._moved is not None:
            return (gain * self._moved).reshape(-1)
        if everywhere or not self.alone:
            read = np.array([0, len(selection.image) - 1])
        else:
            runs = self.program.receptive_field(self.watched)[0]
            read = _corners(runs, selection.selector.sides)
        within, _, moved = self._in_box(np.concatenate([read, self._weights.pixels]))
        direction = np.empty(selection.image.shape)
        direction[within] = gain * moved
        return direction.reshape(-1)

    @property
    def program(self) -> Program:
        return self.selection.selector.compiled(self.selection.target).program

    @functools.cached_property
    def watched(self) -> NDArray[np.int32]:
        selection = self.selection
        if not self.alone:
            return selection.watched
        border = surroundings(self.pixels, selection.selector.sides, None, selection.include)
        return selection.with_conditions(self.pixels, border)

    def task(self, direction: Array) -> Task:
        """The line as the kernels take it, with fresh notes."""
        program, margins, watched = self.program, self.selection.margins, self.watched
        count, observed = len(watched), margins[watched]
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
                f"{what} needs a piecewise-linear network and region, but here there is a smooth activation, a gate, "
                "or a softmax over three or more classes. selective_test certifies those as they are. "
                "If the only smooth parts are sigmoid and tanh, pieces=3 gives a stand-in."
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
        return seen + self.direction(everywhere=True).reshape(seen.shape) * ((z - self.selected) / self.scale)

    def mask_at(self, z: float) -> Mask:
        selection = self.selection
        mask = selection.selector.mask(self.image_at(z))
        return (mask if selection.include is None else mask & selection.include).reshape(selection.selector.sides)


def _corners(runs: NDArray[np.int64], sides: tuple[int, ...]) -> Pixels:
    """Pixels whose bounding box holds these runs. A run that wraps round an axis spans the whole of it."""
    first, last = runs[:, 0], runs[:, 1] - 1
    ends = [first, last]
    for axis in range(1, len(sides)):
        length = math.prod(sides[axis:])
        wraps = last[first // length != last // length] // length * length
        ends += [wraps - 1, wraps]
    return np.concatenate(ends)
