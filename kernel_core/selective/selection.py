"""The selection: what the model marked in one image, with all that is needed to test it."""

from __future__ import annotations

import functools
import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernel_core.errors import InputError, NoRegionError
from kernel_core.network.graph import Array
from kernel_core.selective import contrasts, sanity
from kernel_core.selective.boxes import Mask, Pixels
from kernel_core.selective.contrasts import Contrast
from kernel_core.selective.noise import Noise, noise_model
from kernel_core.selective.regions import Region
from kernel_core.selective.selector import Selector
from kernel_core.validation import real_number, root_seed

_STREAM = 0x646E6E69  # sets the added noise apart from every stream that a user draws or spawns from the same seed


class Totals(NamedTuple):
    """For the vector u that sums the included pixels, which all blobs' contrasts share: Σu, uᵀΣu, and uᵀ each image."""

    moved: Array
    variance: float
    image: float
    seen: float


@dataclass(frozen=True, eq=False)
class Selection:
    """Images are pixels by channels here, and masks are flat.

    ``seen`` is what the model was shown: the image, plus the added noise if ``gamma`` is not zero. ``reference`` and
    ``reference_seen`` are the same for a reference image, averaged over channels.
    """

    selector: Selector
    contrast: Contrast
    noise: Noise
    include: Mask | None
    image: Array
    seen: Array
    reference: Array | None
    reference_seen: Array | None
    gamma: float
    seed: int | None
    target: int | None
    margins: Array
    mask: Mask
    advice: str

    def shaped(self, image: Array) -> Array:
        """An image of pixels by channels as the user sees it, with no axis for a single channel."""
        return image.reshape(self.selector.sides if image.shape[1] == 1 else (*self.selector.sides, -1))

    @functools.cached_property
    def shown(self) -> Array:
        return self.shaped(self.image)

    @functools.cached_property
    def count(self) -> int:
        """How many pixels are included."""
        return len(self.image) if self.include is None else int(np.count_nonzero(self.include))

    @functools.cached_property
    def area(self) -> int:
        """How many pixels are marked."""
        return int(np.count_nonzero(self.mask))

    @functools.cached_property
    def watched(self) -> NDArray[np.int32]:
        """The margins whose signs make up the whole selection."""
        if self.include is None:
            return self.selector.compiled(self.target).program.everything
        return self.with_conditions(np.flatnonzero(self.include))

    def with_conditions(self, *pixels: Pixels) -> NDArray[np.int32]:
        """The margins of these pixels, and those of the other conditions, such as the predicted class."""
        return np.concatenate([*pixels, np.arange(self.selector.pixels, len(self.margins))]).astype(np.int32)

    @functools.cached_property
    def totals(self) -> Totals:
        channels = self.image.shape[1]
        ones = np.full(self.image.shape, 1 / channels) * (1.0 if self.include is None else self.include[:, None])
        moved = self.noise.times(ones)
        return Totals(moved, *(float(np.vdot(ones, other)) for other in (moved, self.image, self.seen)))

    def mismatch(self) -> float | None:
        """The share of pixels that a stand-in marks differently from the real network."""
        if self.selector.pieces is None:
            return None
        real = replace(self.selector, pieces=None).mask(self.seen)
        return float(np.mean((real != self.mask)[slice(None) if self.include is None else self.include]))


def included(include: ArrayLike | None, sides: tuple[int, ...]) -> Mask | None:
    """The ``include`` argument as a flat mask."""
    if include is None:
        return None
    mask = np.asarray(include)
    if mask.shape not in (sides, (*sides, 1)) or not (mask.dtype == bool or len(np.unique(mask[mask != 0])) <= 1):
        raise InputError(f"include must be a boolean mask of shape {sides}; got {mask.dtype} of shape {mask.shape}.")
    if not mask.any():
        raise InputError("include leaves out every pixel. It should be True where pixels count.")
    return mask.reshape(-1) != 0


def private_stream(seed: int, image: Array) -> np.random.Generator:
    """The random numbers for one image.

    People test many images with one seed. If all got the same added noise, its chance highs and lows would bias every
    test alike. So the stream also depends on where the image rises and falls, which a change of units leaves alone.
    It reads the first channel that is not mostly blank.
    """
    rises = np.greater(image[1:].T, image[:-1].T, order="C")
    counts = [np.count_nonzero(channel) for channel in rises]
    pattern = zlib.crc32(np.packbits(rises[np.argmax(np.greater_equal(counts, max(counts) / 2))]).tobytes())
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_STREAM, pattern)))


def select(
    model: Any,
    image: ArrayLike,
    sigma: Any,
    covariance: Any,
    region: Region,
    contrast: Contrast,
    include: ArrayLike | None,
    pieces: int | None,
    randomize: float | None = None,
    rng: Any = None,
) -> Selection:
    """Check the arguments that describe the data, and run the model."""
    selector, array = Selector.for_image(model, image, region, pieces)
    mask = included(include, selector.sides)
    seen = flat = array.reshape(selector.pixels, -1)
    noise = noise_model(sigma, covariance, flat, selector.sides, mask)
    reference_seen = reference = contrasts.baseline(contrast, array, selector.sides)
    gamma, seed = 0.0, None
    if randomize is not None:
        gamma, seed = real_number("randomize", randomize, least=1e-3), root_seed(rng)
        stream = private_stream(seed, flat)
        seen = flat + gamma * noise.draw(stream, flat.shape)
        if reference is not None:
            reference_seen = reference + gamma * noise.draw(stream, flat.shape).mean(axis=1)
    advice = sanity.advice(selector, flat, noise, mask)
    target = selector.target(seen)
    margins = selector.margins(seen, target)
    if len(margins) > selector.pixels and margins[selector.pixels :].min() <= 0:
        raise NoRegionError(f"The image is not classified as class {target} alone, so there is nothing to test.")
    marked = margins[: selector.pixels] > 0
    if mask is not None and marked.any():
        marked &= mask
        advice = advice if marked.any() else "Some pixels that include= leaves out do; lower the threshold."
    if not marked.any():
        remedy = advice or "Lower the threshold, or check that the image is scaled as in training."
        raise NoRegionError(f"The region is empty: no pixel passes {region!r}. {remedy}")
    return Selection(
        selector,
        contrast,
        noise,
        mask,
        flat,
        seen,
        reference,
        reference_seen,
        gamma,
        seed,
        target,
        margins,
        marked,
        advice,
    )
