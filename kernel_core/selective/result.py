"""The result of a selective test."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import InputError
from kernel_core.network.graph import Array
from kernel_core.progress import Progress, ProgressOption, reporting
from kernel_core.selective.boxes import Mask, Pixels
from kernel_core.selective.pivot import LOWER, UPPER, Pivot
from kernel_core.selective.search import intervals, reach
from kernel_core.validation import real_number

if TYPE_CHECKING:
    import pandas as pd

    from kernel_core.selective.line import Line


@dataclass(frozen=True, eq=False, repr=False)
class SelectiveResult:
    """A test of one region. Quantities on the line are in the statistic's units, which are the image's.

    Attributes
    ----------
    log_pvalue_bounds : tuple of float
        Certain bounds on the p-value's natural logarithm. `pvalue` is the upper one.
    naive_pvalue : float
        That of the z-test, which ignores that the network chose the region. It is not valid.
    statistic, stderr : float
        The difference in means, and its standard error before selection.
    selection_statistic : float
        The same difference in the image that the network was shown, which marks the observed place on the line. It is
        ``statistic`` unless the test is randomized.
    segments : ndarray
        The search's findings as it left them; see `truncation` and `undecided`.
    method : {"exact", "carved", "fission"}
        The last two are randomized tests, with and without the truncation set.
    seed : int or None
        Pass it as ``rng`` to repeat a randomized test.
    converged : bool
        False if the time budget ran out first. The p-value is then still valid, but larger than it need be.
    advice : str
        What needs attention, and what to try; empty if nothing does.
    mask_mismatch : float or None
        With ``pieces``, the share of pixels that the stand-in marks differently from the real network.
    """

    log_pvalue_bounds: tuple[float, float]
    naive_pvalue: float
    statistic: float
    stderr: float
    selection_statistic: float
    segments: Array
    pixels: Pixels
    shape: tuple[int, ...]
    image: Array
    alternative: str
    conditioning: str
    method: str
    delta: float
    randomize: float | None
    seed: int | None
    region: str
    contrast: str
    compared_with: str
    converged: bool
    advice: str
    mask_mismatch: float | None
    pivot: Pivot
    _line: Line | None = field(default=None)

    @property
    def log_pvalue(self) -> float:
        """The natural logarithm of `pvalue`, which does not underflow."""
        return self.log_pvalue_bounds[1]

    @property
    def pvalue(self) -> float:
        return math.exp(self.log_pvalue)

    @property
    def pvalue_bounds(self) -> tuple[float, float]:
        return math.exp(self.log_pvalue_bounds[0]), self.pvalue

    @property
    def truncation(self) -> Array:
        """The (k, 2) intervals on which the selection is proved to be the observed one."""
        found, scale = self._intervals(inside=True), self.stderr * self.pivot.spread
        end = reach(self.selection_statistic / scale) * scale
        return found.clip(-end, end) if self.conditioning == "activations" else found

    @property
    def undecided(self) -> Array:
        """The intervals that the search had no need or no time to decide. Elsewhere, the selection differs."""
        return self._intervals(inside=False)

    def _intervals(self, inside: bool) -> Array:
        return self.selection_statistic + self.stderr * self.pivot.spread * intervals(self.segments, inside)

    @property
    def mask(self) -> Mask:
        """The region that was tested, as a boolean image."""
        mask = np.zeros(self.shape, bool)
        mask.reshape(-1)[self.pixels] = True
        return mask

    def confidence_interval(
        self, confidence_level: float = 0.95, *, progress: ProgressOption = None
    ) -> tuple[float, float]:
        """An equal-tailed interval for the true difference in means, valid given the selection.

        It extends the search as far as it needs. Where it cannot, for want of time or of the network, it is wider.
        """
        if not 0 < real_number("confidence_level", confidence_level) < 1:
            raise InputError(f"confidence_level must lie between 0 and 1, such as 0.95; got {confidence_level:g}.")
        tail = (1 - confidence_level) / 2
        return self._limit(UPPER, tail, progress)[0] * self.stderr, self._limit(LOWER, tail, progress)[0] * self.stderr

    def estimate(self, *, progress: ProgressOption = None) -> float:
        """The difference in means corrected for selection: given it, as likely to be too high as too low.

        It is NaN if the search ran out of time before it could tell.
        """
        safe, bold = self._limit(UPPER, 0.5, progress)
        return bold * self.stderr if abs(safe - bold) <= 0.01 * (1 + abs(bold)) < math.inf else math.nan

    def _limit(self, tail: int, probability: float, progress: ProgressOption) -> tuple[float, float]:
        if (tail, probability) not in self._limits:
            with reporting(progress) as report:
                update = Progress(0, 1, "extending the search for the interval")
                median = probability == 0.5  # is no bound, so it has no side on which to err
                pivot = replace(self.pivot, cautious=False) if median else self.pivot
                self._limits[tail, probability] = pivot.limit(tail, probability, lambda: report(update))
        return self._limits[tail, probability]

    @functools.cached_property
    def _limits(self) -> dict[tuple[int, float], tuple[float, float]]:
        return {}

    def null_density(self, z: ArrayLike, mean: float = 0.0) -> Array:
        """The statistic's density at ``z``, given the selection, if the true difference is ``mean``."""
        return self.pivot.density(np.asarray(z, dtype=float) / self.stderr, mean / self.stderr) / self.stderr

    @property
    def upper_tail(self) -> bool:
        """Whether the p-value comes from the upper tail, under +``delta``, and not the lower, under −``delta``."""
        if self.alternative != "two-sided":
            return self.alternative == "greater"
        above, below = (self.pivot.log_pvalue(side, self.delta / self.stderr)[1] for side in ("greater", "less"))
        return above <= below

    def image_at(self, z: float) -> Array:
        """The image on the line whose statistic is ``z``."""
        line = self._live()
        return line.selection.shaped(line.image_at(real_number("z", z)))

    def mask_at(self, z: float) -> Mask:
        """All that the network marks in `image_at` ``z``."""
        return self._live().mask_at(real_number("z", z))

    def _live(self) -> Line:
        if self._line is None:
            raise InputError("A result from a file has no network. Run the test again to move along its line.")
        return self._line

    def summary(self, alpha: float = 0.05) -> str:
        """One sentence: what was tested, and what may be concluded."""
        relation = {"two-sided": "differs from", "greater": "is brighter than", "less": "is darker than"}
        size = "one pixel" if len(self.pixels) == 1 else f"{len(self.pixels):,} pixels"
        claim = f"this region of {size} {relation[self.alternative]} {self.compared_with}"
        claim += f" by more than {self.delta:g}" if self.delta else ""
        shown = f"p {'=' if self.converged else '≤'} {self.pvalue:.2g}" if self.pvalue > 1e-300 else "p < 1e-300"
        if self.pvalue <= alpha:
            return f"Allowing for the network having picked it, there is evidence that {claim} ({shown})."
        if self.pvalue_bounds[0] <= alpha and not self.converged:
            return f"The search has not yet settled whether {claim} ({shown})."
        return f"Allowing for the network having picked it, the test cannot tell whether {claim} or is noise ({shown})."

    def to_row(self, *, progress: ProgressOption = None) -> dict[str, Any]:
        """The main figures by name."""
        low, high = self.confidence_interval(progress=progress)
        return {
            "area": len(self.pixels),
            "statistic": self.statistic,
            "stderr": self.stderr,
            "effect": self.estimate(progress=progress),
            "ci_low": low,
            "ci_high": high,
            "pvalue": self.pvalue,
            "naive_pvalue": self.naive_pvalue,
        }

    def to_frame(self, *, progress: ProgressOption = None) -> pd.DataFrame:
        """One row, with the corrected effect and its 95% interval."""
        import pandas as pd

        return pd.DataFrame([self.to_row(progress=progress)])

    def __repr__(self) -> str:
        return (
            f"SelectiveResult(pvalue={self.pvalue:.4g}, naive_pvalue={self.naive_pvalue:.4g}, "
            f"statistic={self.statistic:.4g}, stderr={self.stderr:.4g}, area={len(self.pixels)}, "
            f"method={self.method!r})"
        )
