"""Simulated images: noise of a chosen kind, with or without an object in it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..data import limits
from ..errors import InputError
from ..validation import one_of, real_number

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_SKEW = 10 / math.sqrt(1 + 10**2)  # δ of the skew-normal with shape 10


def _skew_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    draw = _SKEW * np.abs(rng.standard_normal(shape)) + math.sqrt(1 - _SKEW**2) * rng.standard_normal(shape)
    mean = _SKEW * math.sqrt(2 / math.pi)
    return (draw - mean) / math.sqrt(1 - mean**2)


# Each has mean 0 and variance 1.
_NOISES: dict[str, Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "correlated": lambda rng, shape: rng.standard_normal(shape),
    "laplace": lambda rng, shape: rng.laplace(0, math.sqrt(0.5), shape),
    "skew-normal": _skew_normal,
    "t20": lambda rng, shape: rng.standard_t(20, shape) * math.sqrt(18 / 20),
}


@dataclass(frozen=True)
class Images:
    """A source of simulated images for `run_study`. Call it with a seed or a generator to draw one.

    Parameters
    ----------
    shape : int or tuple of int
        The side of a square image, or the shape of a signal, an image or a volume.
    signal : float
        How much brighter the object is than the rest, in the image's units. 0 gives images of pure noise.
    object : {"square", "disc"}
        The centred object. The square is that of Duy, Iwazaki and Takeuchi, half the image wide.
    radius : float, optional
        Half of the object's width; a quarter of each side by default.
    noise : {"gaussian", "correlated", "laplace", "skew-normal", "t20"}
        Each has mean 0 and standard deviation ``sigma``. The skew-normal has shape 10.
    sigma : float
    correlation : float
        For correlated noise, which is Gaussian: two pixels correlate as ``correlation ** (row gap + column gap)``.

    Examples
    --------
    >>> source = Images(8, signal=2.0)
    >>> source(0).shape, int(source.mask.sum())
    ((8, 8), 16)
    """

    shape: int | tuple[int, ...]
    signal: float = 0.0
    object: Literal["square", "disc"] = "square"
    radius: float | None = None
    noise: str = "gaussian"
    sigma: float = 1.0
    correlation: float = 0.5

    def __post_init__(self) -> None:
        extents = np.asarray(self.shape)
        if extents.dtype.kind not in "iu" or extents.ndim > 1 or extents.size == 0 or extents.min() < 1:
            raise InputError(f"shape must be a positive whole number or a tuple of them, got {self.shape!r}.")
        limits.check("MAX_PIXELS", math.prod(self._extents), "The simulated image")
        one_of("object", self.object, ("square", "disc"))
        one_of("noise", self.noise, list(_NOISES))
        real_number("signal", self.signal)
        real_number("sigma", self.sigma, above=0)
        if not -1 < self.correlation < 1:
            raise InputError(f"correlation must lie strictly between -1 and 1, got {self.correlation}.")
        if self.radius is not None and not (self.radius > 0 and self.mask.any()):
            raise InputError(f"An object of radius {self.radius} covers no pixel. Give a larger radius.")

    @property
    def _extents(self) -> tuple[int, ...]:
        return (int(self.shape),) * 2 if isinstance(self.shape, int | np.integer) else tuple(map(int, self.shape))

    @property
    def mask(self) -> np.ndarray:
        """The pixels of the object, as a read-only array."""
        return _object_mask(self._extents, self.object, self.radius)

    @property
    def covariance(self) -> LinearOperator:
        """The covariance of the flattened pixels, as an operator for ``selective_test(covariance=...)``."""
        from scipy.sparse.linalg import LinearOperator

        size = math.prod(self._extents)
        return LinearOperator((size, size), matvec=self._times_covariance, rmatvec=self._times_covariance, dtype=float)

    def __call__(self, rng: np.random.Generator | int | None = None) -> np.ndarray:
        image = _NOISES[self.noise](np.random.default_rng(rng), self._extents)
        if self.noise == "correlated":
            for axis in range(image.ndim):
                lines = np.moveaxis(image, axis, 0)
                lines[1:] *= math.sqrt(1 - self.correlation**2)
                _recur(lines, self.correlation)
        image *= self.sigma
        return image + self.signal * self.mask if self.signal else image

    def _times_covariance(self, vector: np.ndarray) -> np.ndarray:
        product = self.sigma**2 * np.reshape(vector, self._extents).astype(float)
        if self.noise == "correlated":
            for axis in range(product.ndim):  # Σ = L Lᵀ, with L the recursion that draws the noise
                lines = np.moveaxis(product, axis, 0)
                _recur(lines[::-1], self.correlation)
                lines[1:] *= 1 - self.correlation**2
                _recur(lines, self.correlation)
        return product.ravel()


def _recur(lines: np.ndarray, weight: float) -> None:
    """Add to each line, in place and in order, ``weight`` times the one before it."""
    for index in range(1, len(lines)):
        lines[index] += weight * lines[index - 1]


@lru_cache(maxsize=8)
def _object_mask(extents: tuple[int, ...], kind: str, radius: float | None) -> np.ndarray:
    offsets = np.meshgrid(
        *((np.arange(extent) - (extent - 1) / 2) / (radius or extent / 4) for extent in extents),
        indexing="ij",
        sparse=True,
    )
    if kind == "disc":
        mask = np.asarray(sum(offset**2 for offset in offsets)) <= 1
    else:
        mask = np.asarray(sum(np.abs(offset) > 1 for offset in offsets)) == 0
    mask.flags.writeable = False
    return mask
