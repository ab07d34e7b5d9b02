"""The selective test of a region."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from kernel_core.errors import InferenceWarning, InputError
from kernel_core.network.model import Network
from kernel_core.progress import Progress, ProgressOption, reporting
from kernel_core.selective.boxes import Pixels
from kernel_core.selective.contrasts import Background, Contrast
from kernel_core.selective.line import Line
from kernel_core.selective.pivot import Pivot
from kernel_core.selective.regions import Region, Threshold
from kernel_core.selective.result import SelectiveResult
from kernel_core.selective.search import UNSEARCHED, Search
from kernel_core.selective.selection import Selection, select
from kernel_core.validation import one_of, real_number

THRESHOLD, BACKGROUND = Threshold(0.5), Background()
ALTERNATIVES = ("two-sided", "greater", "less")
_TIE = 1e-11
_CHEAP = 4e9
_OUT_OF_TIME = (
    "The time budget ran out, so the p-value is an upper bound: valid, but larger than it need be. "
    "Try randomize=0.5, which needs one forward pass; component_tests; a smaller crop; or a larger time_budget."
)


class TieError(InputError):
    """The image lies exactly on the edge of its truncation set, as noise from a normal distribution never does."""


@dataclass(frozen=True)
class Settings:
    """How to test, as opposed to what."""

    alternative: str
    conditioning: str
    rtol: float
    delta: float
    time_budget: float

    def __post_init__(self) -> None:
        one_of("alternative", self.alternative, ALTERNATIVES)
        real_number("delta", self.delta, least=0)
        if real_number("rtol", self.rtol, least=0) >= 1:
            raise InputError(f"rtol must be below 1; got {self.rtol:g}.")
        object.__setattr__(self, "time_budget", seconds(self.time_budget))


def seconds(time_budget: float | None) -> float:
    return math.inf if time_budget in (None, math.inf) else real_number("time_budget", time_budget, above=0)


def selective_test(
    network: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    region: Region = THRESHOLD,
    contrast: Contrast = BACKGROUND,
    alternative: str = "two-sided",
    conditioning: str = "mask",
    rtol: float = 1e-6,
    randomize: float | None = None,
    rng: Any = None,
    delta: float = 0.0,
    include: ArrayLike | None = None,
    pieces: int | None = None,
    time_budget: float = 60.0,
    progress: ProgressOption = None,
) -> SelectiveResult:
    """Test whether the region that a network marks in an image is real, allowing for the network having picked it.

    On an image of realistic size, the exact test of the whole mask has little power. Use `component_tests` with
    ``randomize=0.5`` there.

    Parameters
    ----------
    network : Network or callable
        From `load_network`, or anything that it takes. With ``randomize``, any function from an image to scores.
    image : array_like
        One image, signal, vector or volume, with its channels last.
    sigma : float or array_like, optional
        The standard deviation of independent Gaussian noise: one number, or one for each pixel or channel.
    covariance : matrix, LinearOperator or NoiseEstimate, optional
        The covariance of the flattened image, or of each channel. Give this or ``sigma``.
    region : Threshold, CAM or ReconstructionError
        How the network's work becomes a region.
    contrast : Background, Neighborhood or Reference
        What the region's mean is compared with.
    alternative : {"two-sided", "greater", "less"}
        Two-sided is twice the smaller tail.
    conditioning : {"mask", "activations"}
        "activations" also fixes the piece of every unit: one pass and valid, but with less power.
    rtol : float
        Stop once the p-value is certain to this relative error. 0 solves the whole range.
    randomize : float, optional
        Take the region from the image plus this many times its noise, and test on what that leaves unused.
    rng : int or numpy.random.Generator, optional
        For ``randomize``. Fix it beforehand: trying seeds until one rejects is itself a selection.
    delta : float
        Test the null that the difference is at most this large, rather than zero.
    include : array_like of bool, optional
        The pixels that count. The rest belong to neither the region nor what it is compared with.
    pieces : int, optional
        Test a stand-in whose hidden sigmoids and tanhs have this many linear pieces, instead of the true network.
    time_budget : float
        Seconds for the search. When they run out, the p-value is a certified upper bound.
    progress : callable or bool, optional
        A callback, which gets a `Progress` with the result so far and may raise `Cancelled`; or whether to show a bar.

    Returns
    -------
    SelectiveResult

    Raises
    ------
    NoRegionError
        If the region is empty, or leaves nothing to compare it with.

    Examples
    --------
    >>> import kernel_core as kc
    >>> noise = np.random.default_rng(0).standard_normal((16, 16))
    >>> result = kc.selective_test(kc.data.example_network("paper"), noise, sigma=1.0)
    >>> result.naive_pvalue < 0.001, result.pvalue > 0.05
    (True, True)
    """
    one_of("conditioning", conditioning, ("mask", "activations"))
    settings = Settings(alternative, conditioning, rtol, delta, time_budget)
    selection = select(network, image, sigma, covariance, region, contrast, include, pieces, randomize, rng)
    with reporting(progress) as report:

        def narrowing(result: SelectiveResult) -> None:
            low, high = result.pvalue_bounds
            report(Progress(_share_decided(result), 1.0, f"p is between {low:.3g} and {high:.3g}", result))

        result = region_test(selection, np.flatnonzero(selection.mask), settings, selection.mismatch(), narrowing)
    if result.advice:
        warnings.warn(result.advice, InferenceWarning, stacklevel=2)
    return result


def naive_test(
    network: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    region: Region = THRESHOLD,
    contrast: Contrast = BACKGROUND,
    alternative: str = "two-sided",
    delta: float = 0.0,
    include: ArrayLike | None = None,
    pieces: int | None = None,
) -> float:
    """A result's ``naive_pvalue``, for the cost of one forward pass. It is not valid, and is here for comparison."""
    one_of("alternative", alternative, ALTERNATIVES)
    selection = select(network, image, sigma, covariance, region, contrast, include, pieces)
    return _naive(Line(selection, np.flatnonzero(selection.mask)), alternative, real_number("delta", delta, least=0))


def _naive(line: Line, alternative: str, delta: float) -> float:
    above, below = (float(ndtr((delta + sign * line.statistic) / line.stderr)) for sign in (-1, 1))
    return {"greater": above, "less": below, "two-sided": min(2 * above, 2 * below, 1.0)}[alternative]


def _share_decided(result: SelectiveResult) -> float:
    end = abs(result.selection_statistic) + 6 * result.stderr
    return 1 - float(np.diff(np.clip(result.undecided, -end, end)).sum()) / (2 * end)


def _is_cheap(selection: Selection, settings: Settings) -> bool:
    """Whether a randomized test should search. The number of passes grows about geometrically with the depth."""
    if not isinstance(selection.selector.model, Network):
        return False
    compiled = selection.selector.compiled(selection.target)
    if settings.conditioning == "activations":
        return not compiled.curved
    whole = 0 if settings.conditioning == "component" else 20 * compiled.program.cost
    return whole + 10 * 1.5**compiled.depth * compiled.program.cost_of_one <= _CHEAP


def region_test(
    selection: Selection,
    pixels: Pixels,
    settings: Settings,
    mismatch: float | None,
    narrowing: Callable[[SelectiveResult], object],
    alone: bool = False,
) -> SelectiveResult:
    """Test one region of a selection; ``alone`` conditions on it being a component, not on the whole mask."""
    line = Line(selection, pixels, alone)
    z, search = line.selected / line.scale, None
    if not selection.gamma or _is_cheap(selection, settings):
        if settings.conditioning == "activations":
            low, high = line.overconditioned()
            search = Search.known(max(low, -1e300), min(high, 1e300), line)
        else:
            search = Search.begin(line, z, settings.time_budget)
    stderr = line.stderr
    pivot = Pivot(line.statistic / stderr, line.selected / stderr, selection.gamma, search, selection.noise.cautious)
    deadline, delta = time.monotonic() + settings.time_budget, settings.delta / stderr

    def tick() -> None:
        narrowing(_result(line, pivot, settings, mismatch, converged=False))

    means = {"greater": {delta}, "less": {-delta}, "two-sided": {delta, -delta}}[settings.alternative]
    converged = all(pivot.settle(mean, settings.rtol, deadline, tick) for mean in sorted(means))
    if converged and search is not None and not search.surrounds(_TIE / (1 + abs(z))):
        if not selection.gamma:
            raise TieError(
                "The image lies exactly on a tie: the slightest change alters the selection, so the exact test has no "
                "answer. Flat or coarsely rounded images do this. Use randomize=0.5, whose added noise breaks ties."
            )
        pivot = pivot.fission()
    result = _result(line, pivot, settings, mismatch, converged)
    return result if converged else replace(result, advice=f"{result.advice} {_OUT_OF_TIME}".strip())


def _result(line: Line, pivot: Pivot, settings: Settings, mismatch: float | None, converged: bool) -> SelectiveResult:
    selection, search, delta = line.selection, pivot.search, settings.delta / line.stderr
    return SelectiveResult(
        log_pvalue_bounds=pivot.log_pvalue(settings.alternative, delta),
        naive_pvalue=_naive(line, settings.alternative, settings.delta),
        statistic=line.statistic,
        stderr=line.stderr,
        selection_statistic=line.selected,
        segments=UNSEARCHED if search is None else search.segments,
        pixels=line.pixels,
        shape=selection.selector.sides,
        image=selection.shown,
        alternative=settings.alternative,
        conditioning=settings.conditioning,
        method="exact" if not selection.gamma else "fission" if search is None else "carved",
        delta=float(settings.delta),
        randomize=selection.gamma or None,
        seed=selection.seed,
        region=repr(selection.selector.region),
        contrast=repr(selection.contrast),
        compared_with=selection.contrast.words(),
        converged=converged,
        advice=selection.advice,
        mask_mismatch=mismatch,
        pivot=pivot,
        _line=line,
    )
