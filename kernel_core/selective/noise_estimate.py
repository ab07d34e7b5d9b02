"""Estimates stationary Gaussian noise from images.

The correlation at lag h is ``(1 − white) · exp(−‖h / lengths‖ ** power)``, in a norm between the taxicab and the
Euclidean. That family holds AR(1) fields, blurred noise, and either mixed with white noise. It is fitted to the
variogram, since a free estimate of each lag would be far too noisy on a small image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft, ndimage, optimize

from kernel_core.errors import InputError
from kernel_core.network.graph import Array
from kernel_core.selective.boxes import Box, Mask
from kernel_core.selective.noise import Channels, Independent, Noise
from kernel_core.selective.selection import included
from kernel_core.validation import has_channels, image_array

_FEWEST_PIXELS = 48
_NEAR = 10  # every lag up to this is measured; further ones are sampled, and only if the correlation reaches them
_CAUTION = 1.5  # standard errors


def _correlation(lags: Sequence[Array], white: float, lengths: Sequence[float], power: float, norm: float) -> Array:
    distance = sum(np.abs(lag / length) ** norm for lag, length in zip(lags, lengths, strict=True))
    return np.where(distance == 0, 1.0, (1 - white) * np.exp(-(distance ** (power / norm))))


class _Stationary(Noise):
    """Correlated noise of unit variance, as a window onto a larger periodic field."""

    def __init__(self, estimate: NoiseEstimate, sides: tuple[int, ...]) -> None:
        self._estimate, self._sides = estimate, sides
        self._spectra: dict[tuple[int, ...], Array] = {}

    def _padded(self, sides: tuple[int, ...], least: int) -> tuple[int, ...]:
        """Sides so long that less than 1e-5 of the correlation wraps around, or that no lag of the window does."""
        lengths, power = self._estimate.lengths, self._estimate.power
        reaches = [min(math.ceil(x * 12 ** (1 / power)), max(s, least)) for x, s in zip(lengths, sides, strict=True)]
        return tuple(fft.next_fast_len(max(s, r) + r, real=True) for s, r in zip(sides, reaches, strict=True))

    def _spectrum(self, padded: tuple[int, ...]) -> Array:
        if padded not in self._spectra:
            lags = np.ix_(*(fft.fftfreq(side, 1 / side) for side in padded))
            self._spectra[padded] = fft.rfftn(self._estimate.correlation_at(lags)).real.copy()
        return self._spectra[padded]

    def _product(self, vector: Array, sides: tuple[int, ...]) -> Array:
        padded = self._padded(sides, 24)  # small boxes then share one spectrum
        return _filtered(vector.reshape(sides), self._spectrum(padded), padded, sides)

    def times(self, vector: Array) -> Array:
        return self._product(vector, self._sides)

    def times_in(self, box: Box, vector: Array) -> Array:
        return self._product(vector, box.sides)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        padded = self._padded(self._sides, 12 * _NEAR)
        # Where the padding cuts a long correlation short, the spectrum dips below zero. Raising it only adds noise.
        gain = np.sqrt(np.maximum(self._spectrum(padded), 0))
        return _filtered(rng.standard_normal(padded), gain, padded, self._sides)


def _filtered(field: Array, gain: Array, padded: tuple[int, ...], sides: tuple[int, ...]) -> Array:
    return fft.irfftn(fft.rfftn(field, padded) * gain, padded)[tuple(map(slice, sides))].reshape(-1, 1)


@dataclass(frozen=True, eq=False, repr=False)
class NoiseEstimate:
    """Noise from `estimate_noise`. Pass it as ``covariance``, for an image of any size.

    Attributes
    ----------
    channel_covariance : ndarray
        The covariance of one pixel's channels, already raised for caution.
    white, lengths, power, norm
        The parameters of the correlation between pixels.
    """

    channel_covariance: Array
    white: float
    lengths: tuple[float, ...]
    power: float
    norm: float
    _reread: Callable[[int, int], NoiseEstimate] | None = None

    @property
    def sigma(self) -> float:
        """The standard deviation of one value."""
        return math.sqrt(np.diag(self.channel_covariance).mean())

    @property
    def correlation(self) -> tuple[float, ...]:
        """The correlation between neighbours along each axis."""
        return tuple(self.correlation_at(list(np.eye(len(self.lengths)))).tolist())

    def correlation_at(self, lags: Sequence[Array]) -> Array:
        """The correlation at these lags, which are given axis by axis."""
        return _correlation(lags, self.white, self.lengths, self.power, self.norm)

    def for_image(self, sides: tuple[int, ...], channels: int, grey: Array | None = None) -> Noise:
        """The noise of an image with these sides. ``grey`` holds the channels' gains if they are copies of one."""
        if self._reread is not None and (len(sides), channels) != (len(self.lengths), len(self.channel_covariance)):
            return self._reread(len(sides), channels).for_image(sides, channels, grey)
        values, vectors = np.linalg.eigh(self.channel_covariance)
        mixing = (vectors * np.sqrt(np.maximum(values, 0))).T[values > 1e-9 * values[-1]]
        if len(mixing) == 1 and mixing.shape[1] != channels and (channels == 1 or grey is not None):
            mixing = np.abs(mixing).max() * (np.ones((1, 1)) if grey is None else grey)
        if mixing.shape[1] != channels or len(sides) != len(self.lengths):
            raise InputError(
                f"The noise was estimated on {len(self.lengths)} axes and {mixing.shape[1]} channels, but the image "
                f"has shape {(*sides, channels)}. Estimate it on images like this one."
            )
        noise = Channels(Independent(1.0) if self.white == 1 else _Stationary(self, sides), mixing)
        noise.cautious = True
        return noise

    def __repr__(self) -> str:
        return f"NoiseEstimate(sigma={self.sigma:.4g}, correlation={tuple(round(r, 2) for r in self.correlation)})"


def _sample(values: Array) -> Array:
    return values[:: (len(values) // 20_000) | 1]


def _noisy_part(field: Array, keep: Mask) -> Mask:
    """Drop what is blank or far quieter than the rest, such as padding or the black around a skull."""
    roughness = ndimage.uniform_filter(np.abs(ndimage.laplace(field)), 5)
    varies = keep & (ndimage.maximum_filter(field, 3) > ndimage.minimum_filter(field, 3))
    return varies & (roughness > 0.25 * np.quantile(_sample(roughness[varies]), 0.75)) if varies.any() else varies


def _plain_part(field: Array, keep: Mask) -> Mask:
    """Drop objects: places whose local mean, at some scale, is more extreme than noise makes it, with their slopes."""
    for width in (w for w in (7, 3, 1) if 3 * w <= max(field.shape)):
        local = ndimage.uniform_filter(np.where(keep, field, np.median(_sample(field[keep]))), width)
        for _ in range(4):  # each round sees the noise more clearly
            centre = np.median(_sample(local[keep]))
            deviation = np.abs(local - centre)
            scale = 1.4826 * np.median(_sample(deviation[keep]))
            peaks = keep & (deviation > 5 * scale)
            if not peaks.any():
                break
            objects = ndimage.binary_propagation(peaks, mask=deviation > 2.5 * scale) if width > 1 else peaks
            rest = keep & ~ndimage.maximum_filter(objects, 3)
            if rest.sum() < max(_FEWEST_PIXELS, keep.sum() // 4) or np.ptp(field[rest]) == 0:
                break
            keep = rest
    return keep


def _lags(reach: int) -> NDArray[np.int64]:
    """The lags at which the variogram is measured along one axis, both ways."""
    lags = np.append(np.arange(_NEAR), np.geomspace(_NEAR, reach, 9).round()) if reach > _NEAR else np.arange(reach + 1)
    return np.union1d(-lags, lags).astype(np.int64)


def _squared_gaps(field: Array, keep: Mask, lags: Sequence[NDArray[np.int64]]) -> Array:
    """For each lag, the sum of half the squared differences over pairs of kept pixels, and the number of pairs."""
    padded = [fft.next_fast_len(side + int(axis[-1]), real=True) for side, axis in zip(field.shape, lags, strict=True)]
    values = np.where(keep, field - field[keep].mean(), 0.0)
    ones, plain, squares = (fft.rfftn(part, padded) for part in (keep.astype(float), values, values**2))
    spectra = (squares * ones.conj()).real - np.abs(plain) ** 2, np.abs(ones) ** 2
    return np.array([fft.irfftn(spectrum, padded)[np.ix_(*lags)] for spectrum in spectra])


def _fit(
    lags: Array, variogram: Array, pairs: Array, cells: Array, count: int
) -> tuple[float, float, tuple[float, ...], float, float]:
    """The variance, and the parameters of the correlation. ``lags`` is axes by lags; each stands for ``cells`` lags."""
    rank, distance = len(lags), np.sqrt((lags**2).sum(axis=0))
    sill = float(np.average(variogram, weights=pairs * cells))
    nearest = [variogram[(distance == 1) & (lag != 0)] for lag in lags]
    drops = np.array([1 - values.mean() / sill if len(values) else 0.0 for values in nearest])
    if max(drops.max(), drops.sum() / math.sqrt(rank)) * math.sqrt(count) < 2.5:
        return sill, 1.0, (1.0,) * rank, 1.0, 1.0
    weights = np.sqrt(cells * pairs / pairs.max()) / distance ** (rank / 2 + 0.5)

    def unpack(x: Array) -> tuple[float, float, tuple[float, ...], float, float]:
        power = float(x[2])
        return math.exp(x[0]), float(x[1]), tuple(np.exp(x[4:]).tolist()), power, power + float(x[3]) * (2 - power)

    def misfit(x: Array) -> Array:
        variance, *shape = unpack(x)
        model = variance * (1 - _correlation(list(lags), *shape))  # type: ignore[arg-type]
        return np.append(weights * np.log(variogram / model), 2 * x[1] / math.sqrt(count))  # prefer no white part

    longest = np.log(np.abs(lags).max(axis=1).clip(1))
    lengths = np.minimum(np.log(-1 / np.log(drops.clip(0.02, 0.8))), longest - 0.01)
    bounds = [-np.inf, 0, 1, 0, *[-3] * rank], [np.inf, 0.99, 2, 1, *longest]
    start = [math.log(sill), 0.05, 1.4, 0.5, *lengths]
    return unpack(optimize.least_squares(misfit, start, bounds=bounds, ftol=1e-4, xtol=1e-4).x)


class _Images:
    """The user's arrays. Only the image under test tells whether an axis is a side, the channels, or a stack's."""

    def __init__(self, images: Any, include: ArrayLike | None) -> None:
        several = isinstance(images, list | tuple) and len(images) > 0 and all(np.ndim(image) for image in images)
        self.arrays, self._include = [image_array(image) for image in (images if several else [images])], include
        self._estimates: dict[tuple[int, int], NoiseEstimate] = {}

    def __call__(self, rank: int, channels: int) -> NoiseEstimate:
        """The estimate for images with this many sides and channels."""
        if (rank, channels) not in self._estimates:
            fields = [field for array in self.arrays for field in self._split(array, rank, channels)]
            if len({field.shape[-1] for field in fields}) > 1:
                raise InputError("The images must all have the same channels.")
            self._estimates[rank, channels] = _estimate(fields, self._include)
        return self._estimates[rank, channels]

    @staticmethod
    def _split(array: Array, rank: int, channels: int) -> list[Array]:
        if array.ndim == rank or not (has_channels(array.shape[-2:]) or array.shape[-1] == channels):
            array = array[..., None]
        if array.ndim not in (rank + 1, rank + 2):
            raise InputError(
                f"An array of shape {array.shape[:-1]} is not images with {rank} sides, nor a stack of them."
            )
        return [array] if array.ndim == rank + 1 else list(array)


def estimate_noise(images: ArrayLike | Sequence[ArrayLike], include: ArrayLike | None = None) -> NoiseEstimate:
    """Estimate the noise's size, and its correlation between neighbours and between channels.

    Objects that stand out and areas that are blank are left out. Texture counts as noise, and the variance is raised by
    a margin for the estimate's own error. Tests allow for it being too large, so p-values err on the large side.

    Parameters
    ----------
    images : array_like, or a list of them
        The image to be tested, or normal ones like it. What several images of one shape have in common is taken as
        signal. An array may also be a stack of images.
    include : array_like of bool, optional
        The pixels to estimate from.

    Examples
    --------
    >>> noise = estimate_noise(np.random.default_rng(0).normal(scale=3.0, size=(128, 128)))
    >>> round(noise.sigma), noise.correlation
    (3, (0.0, 0.0))
    """
    source = _Images(images, include)
    shape = source.arrays[0].shape
    rank = len(shape) - has_channels(shape) if include is None else np.ndim(include) - (np.shape(include)[-1:] == (1,))
    return replace(source(min(max(rank, 1), 3), shape[-1] if len(shape) > 3 else 1), _reread=source)


def _estimate(arrays: list[Array], include: ArrayLike | None) -> NoiseEstimate:
    share = 1.0
    if len(arrays) > 1 and len({array.shape for array in arrays}) == 1:  # what they have in common is signal
        common = np.mean(arrays, axis=0)
        arrays, share = [array - common for array in arrays], 1 - 1 / len(arrays)
    fields, across = [], np.zeros(1)
    for array in arrays:
        field, wanted = array.mean(axis=-1), included(include, array.shape[:-1])
        keep = _noisy_part(field, np.ones(field.shape, bool) if wanted is None else wanted.reshape(field.shape))
        if keep.sum() < _FEWEST_PIXELS:
            continue
        keep = _plain_part(field, keep)
        fields.append((field, keep))
        gaps = np.diff(array, axis=-2)[keep[..., 1:] & keep[..., :-1]]
        across = across + gaps.T @ gaps
    if not across.mean() > 0:
        raise InputError(
            f"Noise cannot be estimated from fewer than {_FEWEST_PIXELS} pixels that vary. "
            "Pass a larger image or several, or give sigma= yourself."
        )
    sides = np.min([array.shape[:-1] for array in arrays], axis=0)
    reach = np.clip(sides // 4, 1, _NEAR)
    while True:  # the variance is known only once the lags reach well past the correlation's length
        estimate = _estimate_within(reach, fields, share)
        cramped = (estimate.white < 1) & (np.array(estimate.lengths) > 0.3 * reach) & (reach < sides // 2)
        if not cramped.any():
            return replace(estimate, channel_covariance=across / across.mean() * estimate.channel_covariance)
        reach = np.where(cramped, np.minimum(4 * reach, sides // 2), reach)


def _estimate_within(reach: NDArray[np.int64], fields: list[tuple[Array, Mask]], share: float) -> NoiseEstimate:
    """The estimate for the kept pixels of grey images, which hold this share of the noise's variance."""
    axes = [_lags(longest) for longest in reach]
    lags = np.array(np.meshgrid(*axes, indexing="ij"), float).reshape(len(axes), -1)
    cells = functools.reduce(np.multiply.outer, map(np.gradient, axes)).reshape(-1)
    totals, pairs = functools.reduce(np.add, (_squared_gaps(*each, axes) for each in fields)).reshape(2, -1)
    count = sum(int(keep.sum()) for _, keep in fields)
    used = (np.arange(len(pairs)) > len(pairs) // 2) & (pairs > 0.5) & (totals > 1e-12 * totals.max())
    variogram = totals[used] / pairs[used]
    variance, white, lengths, power, norm = _fit(lags[:, used], variogram, pairs[used], cells[used], count)
    area = float(_correlation(list(lags), white, lengths, power, norm) @ cells)
    margin = math.exp(min(_CAUTION * math.sqrt(2 * area / (count * share)), 0.5))
    return NoiseEstimate(np.array([[variance / share * margin]]), white, lengths, power, norm)
