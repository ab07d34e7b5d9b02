"""The whole path along the line, piece by piece: Algorithm 3 of Duy, Iwazaki and Takeuchi."""

from __future__ import annotations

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
from kernel_core.selective.search_kernel import walk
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


class _Walker:
    """Walks one way from the observed value, and notes the far end of each piece and the flips on entering it."""

    def __init__(self, line: Line, end: float) -> None:
        self.program, self.task = line.program, line.task(line.direction())
        self.position, self.end, self.pieces = 0.0, end, 0
        self.state = self.task.observed > 0
        self.ends, self.counts = [np.empty(0)], [np.empty(0, int)]
        self.flips: list[NDArray[np.int64]] = [np.empty(0, np.int64)]

    def step(self) -> None:
        steps = np.empty((min(max(2 * BRIEF // self.program.cost, 1), 4096), 2))
        flips = np.empty(len(self.state) + 4096, np.int64)
        with self.program.machine() as machine:
            self.position, pieces, flipped = walk(machine, self.task, self.state, self.position, self.end, steps, flips)
        self.pieces += pieces
        self.ends.append(steps[:pieces, 0].copy())
        self.counts.append(steps[:pieces, 1].astype(int) + sum(map(len, self.flips)))
        self.flips.append(flips[:flipped].copy())

    def notes(self, line: Line) -> tuple[Array, Mask, Array, NDArray[np.int32]]:
        """The pieces' far ends and whether they agree; then each flip's place and output."""
        ends, counts = line.statistic + line.scale * np.concatenate(self.ends), np.concatenate(self.counts)
        flips = np.concatenate(self.flips)[: counts[-1] if len(counts) else 0]
        # An output's first, third, … flips put it wrong, and the others put it right again.
        order = np.argsort(flips, kind="stable")
        turn = np.empty(len(flips), int)
        turn[order] = np.arange(len(flips)) - np.searchsorted(flips[order], flips[order])
        wrong = np.concatenate([[0], np.cumsum(1 - 2 * (turn % 2))])
        first = np.nextafter(line.statistic, np.copysign(np.inf, self.end))  # a tie flips on its own side only
        places = np.append(first, ends)[np.searchsorted(counts, np.arange(len(flips)), side="right")]
        return ends, wrong[counts] == 0, places, self.task.watched[flips]


def _assemble(line: Line, walkers: list[_Walker]) -> HomotopyPath:
    left, right = (walker.notes(line) for walker in walkers)
    if left[1][:1].any() and right[1][:1].any():  # both walks began on the observed piece
        between, agrees = [], np.append(left[1][:0:-1], right[1])
    else:
        between, agrees = [line.statistic], np.append(left[1][::-1], right[1])
    places, outputs, selection = np.append(left[2], right[2]), np.append(left[3], right[3]), line.selection
    is_pixel = outputs < selection.selector.pixels
    return HomotopyPath(
        breakpoints=np.concatenate([left[0][::-1], between, right[0]]),
        agrees=agrees,
        flip_at=places[is_pixel],
        flip_pixel=outputs[is_pixel],
        mask=selection.mask.reshape(selection.selector.sides),
        statistic=line.statistic,
        stderr=line.stderr,
        complete=all(walker.position == walker.end for walker in walkers),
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

    This takes a pass through the network for each piece, so it is for looking and teaching: `selective_test` finds the
    same truncation set far faster. The arguments are as there. ``window`` is a range of the statistic to walk instead
    of the whole, and is widened to hold the observed value.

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
    low, high = (-end, end) if window is None else (real_number("Each end of window", value) for value in window)
    if not low < high:
        raise InputError(f"window must be (low, high), in that order; got {window!r}.")
    ends = min(low - line.statistic, 0.0) / line.scale, max(high - line.statistic, 0.0) / line.scale
    walkers = [_Walker(line, offset) for offset in ends]
    with reporting(progress) as report:
        while going := [walker for walker in walkers if walker.position != walker.end]:
            side_by_side([walker.step for walker in going], line.program.cost)
            if time.monotonic() > deadline:
                break
            count = sum(walker.pieces for walker in walkers)
            report(Progress(walkers[1].position - walkers[0].position, ends[1] - ends[0], f"{count:,} pieces"))
    path = _assemble(line, walkers)
    if not path.complete:
        warnings.warn(_OUT_OF_TIME, InferenceWarning, stacklevel=2)
    return path
