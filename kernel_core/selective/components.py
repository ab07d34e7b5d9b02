"""A test for each connected blob of a region."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from kernel_core.errors import Cancelled, InferenceWarning, InputError, NoRegionError
from kernel_core.multiplicity import holm
from kernel_core.network.graph import Array
from kernel_core.progress import Progress, ProgressOption, reporting
from kernel_core.selective.boxes import Mask, Pixels
from kernel_core.selective.contrasts import Contrast
from kernel_core.selective.inference import BACKGROUND, THRESHOLD, Settings, region_test
from kernel_core.selective.regions import Region
from kernel_core.selective.result import SelectiveResult
from kernel_core.selective.selection import select
from kernel_core.validation import one_of, whole_number

if TYPE_CHECKING:
    import pandas as pd

_REPORT_EVERY = 0.02  # seconds
_AXES = {1: ("position",), 2: ("row", "column"), 3: ("slice", "row", "column")}


@dataclass(frozen=True, eq=False, repr=False)
class ComponentResults(Sequence[SelectiveResult]):
    """One `SelectiveResult` for each blob, in the order in which their first pixels come.

    Attributes
    ----------
    mask : ndarray of bool
        All that the network marked, blobs that were too small included.
    n_blobs : int
        How many blobs are large enough, which is the number that an adjustment allows for.
    """

    results: tuple[SelectiveResult, ...]
    mask: Mask
    n_blobs: int

    @overload
    def __getitem__(self, index: int) -> SelectiveResult: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[SelectiveResult]: ...
    def __getitem__(self, index: int | slice) -> SelectiveResult | Sequence[SelectiveResult]:
        return self.results[index]

    def __len__(self) -> int:
        return len(self.results)

    @functools.cached_property
    def labels(self) -> NDArray[np.int32]:
        """An image that holds i + 1 on the pixels of result i, and 0 elsewhere."""
        labels = np.zeros(self.mask.shape, np.int32)
        for number, result in enumerate(self, 1):
            labels.reshape(-1)[result.pixels] = number
        return labels

    @property
    def pvalues(self) -> Array:
        return np.array([result.pvalue for result in self])

    @property
    def family_pvalues(self) -> Array | None:
        """P-values that may be adjusted for the number of blobs, or None where no adjustment would be valid.

        That needs the number of blobs to be fixed by what is conditioned on: the whole mask, or the randomized image.
        A carved p-value conditions on its own blob only, so it is first raised to the one given that image.
        """
        if not self.results or not (self[0].randomize or self[0].conditioning == "mask"):
            return None
        pvalues = self.pvalues
        if self[0].conditioning != "mask":
            logs = [each.pivot.fission().log_pvalue(each.alternative, each.delta / each.stderr)[1] for each in self]
            pvalues = np.maximum(pvalues, np.exp(logs))
        return pvalues

    @functools.cached_property
    def adjusted_pvalues(self) -> Array | None:
        """Holm's adjustment of `family_pvalues`."""
        pvalues = self.family_pvalues
        return None if pvalues is None else holm(np.append(pvalues, np.ones(self.n_blobs - len(self))))[: len(self)]

    def to_frame(self, *, progress: ProgressOption = None) -> pd.DataFrame:
        """A row for each blob: its centre, area, corrected effect with a 95% interval, and p-values."""
        import pandas as pd

        shape = self.mask.shape
        rows: list[dict[str, Any]] = []
        with reporting(progress) as report:

            def tick(_: object = None) -> None:
                report(Progress(len(rows), len(self), f"intervals for {len(rows)} of {len(self)} blobs"))

            for result in self:
                centre = np.mean(np.unravel_index(result.pixels, shape), axis=1)
                rows.append(dict(zip(_AXES[len(shape)], centre, strict=True)) | result.to_row(progress=tick))
                tick()
        frame = pd.DataFrame(rows, index=pd.RangeIndex(len(self), name="blob"))
        if (adjusted := self.adjusted_pvalues) is not None:
            frame.insert(frame.columns.get_loc("pvalue") + 1, "adjusted_pvalue", adjusted)
        return frame

    def summary(self, alpha: float = 0.05) -> str:
        """One sentence: what was tested, and what may be concluded."""
        if not self.results:
            return "No blob has been tested."
        adjusted = self.adjusted_pvalues
        count = int(((self.pvalues if adjusted is None else adjusted) <= alpha).sum())
        how = "each tested on its own" if adjusted is None else "allowing for their number"
        return (
            f"Of {len(self)} blobs that the network picked, {count} stand out from noise at level {alpha:g}, {how}; "
            "about any others the test cannot tell."
        )

    def __repr__(self) -> str:
        return f"<ComponentResults: {self.summary()}>"


def _blobs(mask: Mask, min_area: int) -> list[Pixels]:
    labels = ndimage.label(mask)[0].reshape(-1)
    pixels = np.flatnonzero(mask)
    ends = np.cumsum(np.bincount(labels[pixels])[1:])
    blobs = np.split(pixels[np.argsort(labels[pixels], kind="stable")], ends[:-1])
    large = [blob for blob in blobs if len(blob) >= min_area]
    if not large:
        raise NoRegionError(f"No blob has {min_area} pixels; the largest has {max(map(len, blobs))}. Lower min_area.")
    return large


def _blob_at(blobs: list[Pixels], at: Sequence[int], sides: tuple[int, ...]) -> Pixels:
    try:
        pixel = np.ravel_multi_index(tuple(at), sides)
    except (TypeError, ValueError):
        raise InputError(f"at must be the coordinates of a pixel in an image of shape {sides}; got {at!r}.") from None
    for blob in blobs:
        if blob[0] <= pixel <= blob[-1] and pixel in blob:
            return blob
    raise NoRegionError(f"No blob that is large enough covers the pixel at {tuple(at)}.")


def component_tests(
    network: Any,
    image: ArrayLike,
    *,
    sigma: ArrayLike | None = None,
    covariance: Any = None,
    region: Region = THRESHOLD,
    contrast: Contrast = BACKGROUND,
    alternative: str = "two-sided",
    conditioning: str = "component",
    rtol: float = 1e-6,
    randomize: float | None = None,
    rng: Any = None,
    delta: float = 0.0,
    include: ArrayLike | None = None,
    pieces: int | None = None,
    min_area: int = 1,
    at: Sequence[int] | None = None,
    time_budget: float = 60.0,
    progress: ProgressOption = None,
) -> ComponentResults:
    """Test each connected blob of the region that a network marks. Pixels are connected if they share a side.

    The arguments are those of `selective_test`, with ``time_budget`` for each blob, and these:

    Parameters
    ----------
    conditioning : {"component", "mask", "activations"}
        "component" conditions only on the blob being one: its pixels on, and those around it off. That has the most
        power, and evaluates only the blob's receptive field. "mask" conditions on the whole mask, which justifies
        adjusted p-values without randomization.
    min_area : int
        Leave out smaller blobs.
    at : tuple of int, optional
        Test only the blob that covers this pixel.

    Returns
    -------
    ComponentResults

    Examples
    --------
    >>> import kernel_core as kc
    >>> image = np.random.default_rng(0).standard_normal((32, 32))
    >>> image[10:20, 10:20] += 2
    >>> blobs = kc.component_tests(kc.data.example_network("paper"), image, sigma=1.0, randomize=0.5, rng=1)
    >>> max(blobs, key=lambda blob: blob.mask.sum()).pvalue < 0.001
    True
    """
    one_of("conditioning", conditioning, ("component", "mask", "activations"))
    settings = Settings(alternative, conditioning, rtol, delta, time_budget)
    whole_number("min_area", min_area, 1)
    selection = select(network, image, sigma, covariance, region, contrast, include, pieces, randomize, rng)
    mask, mismatch = selection.mask.reshape(selection.selector.sides), selection.mismatch()
    blobs = _blobs(mask, min_area)
    chosen = blobs if at is None else [_blob_at(blobs, at, mask.shape)]
    results: list[SelectiveResult] = []
    isolated: list[NoRegionError] = []

    def so_far() -> ComponentResults:
        return ComponentResults(tuple(results), mask, len(blobs))

    with reporting(progress) as report:
        due = 0.0

        def tick(_: object = None) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _REPORT_EVERY
                report(Progress(len(results), len(chosen), f"{len(results)} of {len(chosen)} blobs", so_far()))

        try:
            for blob in chosen:
                try:
                    results.append(region_test(selection, blob, settings, mismatch, tick, conditioning != "mask"))
                except NoRegionError as error:
                    isolated.append(error)
                tick()
        except Cancelled as cancelled:
            cancelled.partial = so_far()
            raise
    if not results:
        raise isolated[0]
    if isolated:
        left_out = f"{len(isolated)} of {len(chosen)} blobs could not be tested. {isolated[0]}"
        warnings.warn(left_out, InferenceWarning, stacklevel=2)
    if advice := max((result.advice for result in results), key=len):
        warnings.warn(advice, InferenceWarning, stacklevel=2)
    return so_far()
