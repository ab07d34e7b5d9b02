"""The whole path along the line, piece by piece: Algorithm 3 of Duy, Iwazaki and Takeuchi."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernel_core.errors import InferenceWarning, InputError
from kernel_core.network.graph import Array
from kernel_core.network.program import BRIEF, side_by_side
from kernel_core.progress import Progress, ProgressOption, reporting
from kernel_core.selective.boxes import Mask
from kernel_core.selective.contrasts import Contrast
from kernel_core.selective.inference import BACKGROUND, THRESHOLD, seconds
from kernel_core.selective.line import Line
from kernel_core.selective.regions import Region
from kernel_core.selective.search import merged, reach
from kernel_core.selective.search_kernel import NUDGE, walk
from kernel_core.selective.selection import select
from kernel_core.validation import real_number

_OUT_OF_TIME = (
    "The time budget ran out, so the path covers only part of the line. Give a window or a larger time_budget."
)


@dataclass(frozen=True, eq=False, repr=False)
class HomotopyPath:
    """Every linear piece along the line, in the statistic's units.

    Attributes
    ----------
    breakpoints : ndarray
        Where a unit changes piece or a pixel changes side, in order, with both ends of the range.
    agrees : ndarray of bool
        For each piece, whether its selection is the observed one.
    flip_at, flip_pixel : ndarray
        Each change of the mask: where on the line, and the flat index of the pixel.
    complete : bool
        False if the time budget ran out. The path then covers a shorter range around the observed value.
    """

    breakpoints: Array
    agrees: Mask
    flip_at: Array
    flip_pixel: NDArray[np.int32]
    mask: Mask
    statistic: float
    stderr: float
    complete: bool

    @property
    def n_encountered(self) -> int:
        """The number of pieces."""
        return len(self.agrees)

    @property
    def truncation(self) -> Array:
        """The intervals on which the selection is the observed one."""
        return merged(np.column_stack([self.breakpoints[:-1], self.breakpoints[1:]])[self.agrees])

    @property
    def n_truncation(self) -> int:
        """The number of separate intervals in `truncation`."""
        return len(self.truncation)

    @property
    def overconditioned(self) -> tuple[float, float]:
        """The piece that holds the observed value."""
        piece = int(np.clip(np.searchsorted(self.breakpoints, self.statistic), 1, self.n_encountered))
        return float(self.breakpoints[piece - 1]), float(self.breakpoints[piece])

    def mask_at(self, z: float) -> Mask:
        """The mask of the image whose statistic is ``z``."""
        low, high = self.breakpoints[[0, -1]]
        if not low <= real_number("z", z) <= high:
            raise InputError(f"z must be within the path, from {low:g} to {high:g}; got {z:g}.")
        passed = (min(z, self.statistic) < self.flip_at) & (self.flip_at < max(z, self.statistic))
        flips = np.bincount(self.flip_pixel[passed], minlength=self.mask.size)
        return self.mask ^ (flips % 2 == 1).reshape(self.mask.shape)

    def __repr__(self) -> str:
        counts = f"n_encountered={self.n_encountered}, n_truncation={self.n_truncation}"
        return f"HomotopyPath({counts}, complete={self.complete})"


def _tiles(line: Line) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """An order for the watched outputs, and the bounds of square tiles within it.

    A larger image has both more pieces and a dearer pass. But a tile meets only the breakpoints in its own receptive
    field, so walking each tile alone takes time in proportion to the image.
    """
    program, watched, sides = line.program, line.watched, line.selection.selector.sides
    best = program.cost**2, np.arange(len(watched)), np.array([0, len(watched)])
    local = 4 * program.cost_of_one < program.cost and watched.max() < math.prod(sides)
    for side in (4, 8, 16, 32, 64) if local else ():
        places = np.unravel_index(watched, sides)
        numbers = np.ravel_multi_index([axis // side for axis in places], sides)
        order = np.argsort(numbers, kind="stable")
        bounds = np.append(np.unique(numbers[order], return_index=True)[1], len(watched))
        central = np.abs(np.array(places) - np.array(sides)[:, None] // 2).sum(axis=0).argmin()
        work = 2 * (len(bounds) - 1) * program.receptive_field(watched[numbers == numbers[central]])[1] ** 2
        best = min(best, (work, order, bounds), key=lambda option: option[0])
    return best[1:]


class _Walker:
    """Walks one way from the observed value, in spans that every tile finishes before the next begins."""

    def __init__(self, line: Line, order: NDArray[np.int64], tiles: NDArray[np.int64], end: float) -> None:
        task = line.task(line.direction())
        self._program, self._tiles = line.program, tiles
        self._task = task._replace(watched=task.watched[order], observed=task.observed[order])
        self._mask = self._task.observed > 0
        self.reached, self.end = 0.0, end
        self._events: list[Array] = []
        self._begin(1e4 / self._program.cost)

    def _begin(self, length: float) -> None:
        stop = self.end if length >= abs(self.end - self.reached) else self.reached + math.copysign(length, self.end)
        self._span, self._tile, self._at, self._work = np.array([self.reached, stop]), 0, self.reached, 0

    def step(self) -> None:
        events = np.empty((int(np.diff(self._tiles).max()) + 16_384, 3))
        with self._program.machine() as machine:
            self._tile, self._at, count, work = walk(
                machine, self._task, self._tiles, self._mask, self._span, self._tile, self._at, events, 2 * BRIEF
            )
        self._events.append(events[:count].copy())
        self._work += work
        if self._tile == len(self._tiles) - 1:
            start, self.reached = self._span.tolist()
            growth = max(2 * BRIEF, 30 * self._program.cost) / self._work
            self._begin(max(abs(self.reached - start) * min(growth, 8), 1e3 * NUDGE))

    def pieces(self) -> tuple[Array, Mask, Array, NDArray[np.int32]]:
        """From the observed value outward: the breakpoints, which pieces agree, and each flip's offset and output."""
        events = np.concatenate([np.empty((0, 3)), *self._events])
        events = events[np.abs(events[:, 0]) < abs(self.reached)]
        offsets, outputs, turns = events[np.abs(events[:, 0]).argsort(kind="stable")].T
        # Tiles that share a unit each find its breakpoint, and rounding may split one in two.
        new = np.abs(np.diff(offsets, prepend=np.inf)) > 5 * NUDGE * (1 + np.abs(offsets))
        group, flipped = np.cumsum(new) - 1, outputs >= 0
        agrees = np.append(0, np.cumsum(np.bincount(group, turns))) == 0
        return offsets[new], agrees, offsets[new][group[flipped]], outputs[flipped].astype(np.int32)


def _assemble(line: Line, left: _Walker, right: _Walker) -> HomotopyPath:
    before, agree_before, flips_before, outputs_before = left.pieces()
    after, agree_after, flips_after, outputs_after = right.pieces()
    offsets = np.concatenate([[left.reached], before[::-1], after, [right.reached]])
    agrees = np.append(agree_before[:0:-1], agree_after)  # both sides begin on the observed piece
    # A tie flips at the observed value itself, and must count on its own side only.
    below, above = np.nextafter(line.statistic, [-np.inf, np.inf])
    places = np.append(
        np.minimum(line.statistic + line.scale * flips_before, below),
        np.maximum(line.statistic + line.scale * flips_after, above),
    )
    outputs, selector = np.append(outputs_before, outputs_after), line.selection.selector
    wide = (np.diff(offsets) > 0) | (len(offsets) == 2)
    return HomotopyPath(
        breakpoints=line.statistic + line.scale * offsets[np.append(True, wide)],
        agrees=agrees[wide],
        flip_at=places[outputs < selector.pixels],
        flip_pixel=outputs[outputs < selector.pixels],
        mask=line.selection.mask.reshape(selector.sides),
        statistic=line.statistic,
        stderr=line.stderr,
        complete=left.reached == left.end and right.reached == right.end,
    )


def homotopy_path(
    network: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    region: Region = THRESHOLD,
    contrast: Contrast = BACKGROUND,
    include: ArrayLike | None = None,
    pieces: int | None = None,
    window: tuple[float, float] | None = None,
    time_budget: float = 60.0,
    progress: ProgressOption = None,
) -> HomotopyPath:
    """Walk along the line, outward from the observed image, one linear piece at a time.

    This takes a pass for each piece, so it is for looking and teaching: `selective_test` finds the same truncation set
    far faster. The arguments are as there. ``window`` is a range of the statistic to walk instead of the whole, and is
    widened to hold the observed value.

    Examples
    --------
    >>> import kernel_core as kc
    >>> noise = np.random.default_rng(0).standard_normal((8, 8))
    >>> path = kc.homotopy_path(kc.data.example_network("paper"), noise, sigma=1.0)
    >>> bool((path.mask_at(path.statistic) == path.mask).all()), path.n_encountered > path.n_truncation
    (True, True)
    """
    deadline = time.monotonic() + seconds(time_budget)
    selection = select(network, image, sigma, covariance, region, contrast, include, pieces)
    line = Line(selection, np.flatnonzero(selection.mask))
    line.require_linear("homotopy_path")
    end = reach(line.statistic / line.stderr) * line.stderr
    edges = [-end, end] if window is None else [real_number("Each end of window", value) for value in np.ravel(window)]
    if len(edges) != 2 or not edges[0] < edges[1]:
        raise InputError(f"window must be (low, high), in that order; got {window!r}.")
    low, high = edges
    ends = min(low - line.statistic, 0.0) / line.scale, max(high - line.statistic, 0.0) / line.scale
    tiles = _tiles(line)
    left, right = (_Walker(line, *tiles, offset) for offset in ends)
    with reporting(progress) as report:
        while going := [walker for walker in (left, right) if walker.reached != walker.end]:
            side_by_side([walker.step for walker in going], line.program.cost)
            if time.monotonic() > deadline:
                break
            report(Progress(right.reached - left.reached, ends[1] - ends[0], "walking along the line"))
    path = _assemble(line, left, right)
    if not path.complete:
        warnings.warn(_OUT_OF_TIME, InferenceWarning, stacklevel=2)
    return path
