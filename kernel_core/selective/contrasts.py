"""What a region is compared with. Each contrast depends on the region alone, as the test's validity requires."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernel_core.errors import InputError, NoRegionError
from kernel_core.network.graph import Array
from kernel_core.validation import image_array, whole_number

Pixels = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Contrast:
    """The mean of the region, less the mean of something else."""

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None) -> Array:
        """The weight of each of the image's pixels, for a region given by flat indices."""
        raise NotImplementedError

    def words(self) -> str:
        """What the region is compared with, for a sentence."""
        raise NotImplementedError


def surroundings(pixels: Pixels, sides: tuple[int, ...], radius: int | None, include: Mask | None) -> Pixels:
    """The other pixels within ``radius`` of a region, diagonals included; for None, those that share a side with it.

    Only the region's bounding box is looked at.
    """
    places, margin = np.unravel_index(pixels, sides), radius or 1
    corner = [max(int(axis.min()) - margin, 0) for axis in places]
    box = [min(int(axis.max()) + margin + 1, side) - low for axis, side, low in zip(places, sides, corner, strict=True)]
    region = np.zeros(box, bool)
    region[tuple(axis - low for axis, low in zip(places, corner, strict=True))] = True
    grown = region.copy()
    for axis in range(len(box)):
        target, source = grown.swapaxes(0, axis), (grown if radius else region).swapaxes(0, axis)
        for _ in range(min(margin, len(target))):
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
    found = np.nonzero(grown & ~region)
    around = np.ravel_multi_index([axis + low for axis, low in zip(found, corner, strict=True)], sides)
    return around if include is None else around[include[around]]


def _nothing_left() -> NoRegionError:
    return NoRegionError(
        "The region covers the whole image, so nothing is left to compare it with. "
        "Raise the threshold, or compare with another image by contrast=Reference(...)."
    )


@dataclass(frozen=True)
class Background(Contrast):
    """Compare the region with every other pixel.

    Examples
    --------
    >>> Background().weights(np.array([0]), (3,), None)
    array([ 1. , -0.5, -0.5])
    """

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None) -> Array:
        others = (math.prod(sides) if include is None else np.count_nonzero(include)) - len(pixels)
        if not others:
            raise _nothing_left()
        weights = np.full(math.prod(sides), -1 / others) if include is None else include / -others
        weights[pixels] = 1 / len(pixels)
        return weights

    def words(self) -> str:
        return "the rest of the image"


@dataclass(frozen=True)
class Neighborhood(Contrast):
    """Compare the region with the pixels within ``radius`` of it, diagonals included.

    Examples
    --------
    >>> Neighborhood(1).weights(np.array([1]), (4,), None)
    array([-0.5,  1. , -0.5,  0. ])
    """

    radius: int = 1

    def __post_init__(self) -> None:
        whole_number("radius", self.radius, 1)

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None) -> Array:
        around = surroundings(pixels, sides, self.radius, include)
        if not len(around):
            raise _nothing_left()
        weights = np.zeros(math.prod(sides))
        weights[around], weights[pixels] = -1 / len(around), 1 / len(pixels)
        return weights

    def words(self) -> str:
        return "its surroundings"


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Contrast):
    """Compare the region with the same pixels of another image, whose noise is independent and of the same kind.

    Examples
    --------
    >>> Reference(np.zeros((8, 8)))
    Reference(<image of shape (8, 8)>)
    """

    image: ArrayLike

    def __post_init__(self) -> None:
        object.__setattr__(self, "image", image_array(self.image, "The reference image"))

    def __repr__(self) -> str:
        return f"Reference(<image of shape {np.shape(self.image)}>)"

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None) -> Array:
        weights = np.zeros(math.prod(sides))
        weights[pixels] = 1 / len(pixels)
        return weights

    def words(self) -> str:
        return "the same pixels of the reference image"


def baseline(contrast: Contrast, image: Array, sides: tuple[int, ...]) -> Array | None:
    """A reference image's mean over channels, pixel by pixel; None for a contrast within one image."""
    if not isinstance(contrast, Contrast):
        raise InputError(f"contrast must be Background(), Neighborhood(...) or Reference(...); got {contrast!r}.")
    if not isinstance(contrast, Reference):
        return None
    other = np.asarray(contrast.image)
    if other.shape not in (sides, (*sides, 1), image.shape):
        raise InputError(f"The reference image has shape {other.shape}, but the image has shape {image.shape}.")
    return other.reshape(math.prod(sides), -1).mean(axis=1)
