"""What a region is compared with. Each contrast depends on the region alone, as the test's validity requires."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import InputError, NoRegionError
from kernel_core.network.graph import Array
from kernel_core.selective.boxes import Mask, Pixels, surroundings
from kernel_core.validation import image_array, whole_number


class Weights(NamedTuple):
    """A contrast's weight on each pixel: ``values`` on some, plus ``everywhere`` on all that are included."""

    pixels: Pixels
    values: Array | float
    everywhere: float = 0.0

    def dense(self, count: int, include: Mask | None) -> Array:
        weights = np.full(count, self.everywhere) if include is None else np.where(include, self.everywhere, 0.0)
        weights[self.pixels] += self.values
        return weights


class Contrast:
    """The mean of the region, less the mean of something else."""

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None, count: int) -> Weights:
        """The weights for a region of an image that has ``count`` included pixels."""
        raise NotImplementedError

    def words(self) -> str:
        """What the region is compared with, for a sentence."""
        raise NotImplementedError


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
    >>> Background().weights(np.array([0]), (3,), None, 3).dense(3, None)
    array([ 1. , -0.5, -0.5])
    """

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None, count: int) -> Weights:
        others = count - len(pixels)
        if not others:
            raise _nothing_left()
        return Weights(pixels, 1 / len(pixels) + 1 / others, -1 / others)

    def words(self) -> str:
        return "the rest of the image"


@dataclass(frozen=True)
class Neighborhood(Contrast):
    """Compare the region with the pixels within ``radius`` of it, diagonals included.

    Examples
    --------
    >>> Neighborhood(1).weights(np.array([1]), (4,), None, 4).dense(4, None)
    array([-0.5,  1. , -0.5,  0. ])
    """

    radius: int = 1

    def __post_init__(self) -> None:
        whole_number("radius", self.radius, 1)

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None, count: int) -> Weights:
        around = surroundings(pixels, sides, self.radius, include)
        if not len(around) and len(pixels) < count:
            raise NoRegionError(
                f"include= leaves out every pixel within {self.radius} of the region, so nothing is left to compare it "
                "with. Use a larger radius, or contrast=Background()."
            )
        if not len(around):
            raise _nothing_left()
        values = np.repeat([1 / len(pixels), -1 / len(around)], [len(pixels), len(around)])
        return Weights(np.concatenate([pixels, around]), values)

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

    def weights(self, pixels: Pixels, sides: tuple[int, ...], include: Mask | None, count: int) -> Weights:
        return Weights(pixels, 1 / len(pixels))

    def words(self) -> str:
        return "the same pixels of the reference image"


def baseline(contrast: Contrast, image: Array, sides: tuple[int, ...]) -> Array | None:
    """A reference image's mean over channels, pixel by pixel; None for a contrast within one image."""
    if not isinstance(contrast, Contrast):
        raise InputError(f"contrast must be Background(), Neighborhood(...) or Reference(...); got {contrast!r}.")
    if not isinstance(contrast, Reference):
        return None
    other = np.asarray(contrast.image)
    if other.shape not in (sides, (*sides, 1), (*sides, 3), image.shape):
        raise InputError(f"The reference image has shape {other.shape}, but the image has shape {image.shape}.")
    own, other = (array.reshape(math.prod(sides), -1) for array in (image, other))
    if own.shape != other.shape and not all((array == array[:, :1]).all() for array in (own, other)):
        raise InputError(
            f"The reference image has {other.shape[1]} channels and the image {own.shape[1]}, so their means over "
            "channels do not have the same noise. Give both with the same channels."
        )
    return other.mean(axis=1)
