"""The noise's covariance Σ. A test needs only its products with vectors, and draws from N(0, Σ)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import InputError
from kernel_core.network.graph import Array
from kernel_core.selective.boxes import Box, Mask
from kernel_core.validation import image_array, real_number

_ROUNDING = 1e-6  # allows for a matrix that was built in float32
_ROOT_STEPS = 400
_FEWEST_PIXELS = 8  # from which to tell how the channels are related
_CHECKED: dict[bytes, Array] = {}


class Noise:
    """Its methods deal in arrays of pixels by channels."""

    cautious = False
    """Whether this is an upper estimate, which the true noise may fall well short of."""

    def times(self, vector: Array) -> Array:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def times_in(self, box: Box, vector: Array) -> Array:
        """`times` for a vector that is zero outside a box; both it and the product are given for the box alone."""
        pixels, whole = box.pixels(), np.zeros((math.prod(box.outer), vector.shape[1]))
        whole[pixels] = vector
        return self.times(whole)[pixels]


@dataclass
class Independent(Noise):
    """``sigma`` is a number, or broadcasts against pixels by channels."""

    sigma: float | Array

    def times(self, vector: Array) -> Array:
        return self.sigma**2 * vector

    def times_in(self, box: Box, vector: Array) -> Array:
        sigma = self.sigma
        return (sigma if isinstance(sigma, float) or len(sigma) == 1 else sigma[box.pixels()]) ** 2 * vector

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.sigma * rng.standard_normal(shape)


@dataclass
class Channels(Noise):
    """Noise that is described for one channel. Independent copies of it are mixed into the channels by ``mixing``."""

    each: Noise
    mixing: Array  # copies by channels

    def times(self, vector: Array) -> Array:
        return np.hstack([self.each.times(copy[:, None]) for copy in self.mixing @ vector.T]) @ self.mixing

    def times_in(self, box: Box, vector: Array) -> Array:
        return np.hstack([self.each.times_in(box, copy[:, None]) for copy in self.mixing @ vector.T]) @ self.mixing

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return np.hstack([self.each.draw(rng, (shape[0], 1)) for _ in self.mixing]) @ self.mixing


@dataclass
class Within(Noise):
    """Noise that is absent from some pixels."""

    whole: Noise
    noisy: Mask

    def times(self, vector: Array) -> Array:
        return self.whole.times(vector * self.noisy[:, None]) * self.noisy[:, None]

    def times_in(self, box: Box, vector: Array) -> Array:
        noisy = self.noisy[box.pixels(), None]
        return self.whole.times_in(box, vector * noisy) * noisy

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self.whole.draw(rng, shape) * self.noisy[:, None]


class Matrix(Noise):
    def __init__(self, matrix: Array) -> None:
        # Checking costs n³, so a matrix is recognised again by what it does to a fixed vector.
        probe = np.cos(np.arange(len(matrix)) ** 2.0)
        fingerprint = (matrix @ probe).tobytes() + (probe @ matrix).tobytes()
        root = _CHECKED.get(fingerprint)
        if root is None:
            root = _cholesky(matrix)
            _CHECKED.clear()
            _CHECKED[fingerprint] = root
        self._matrix, self._root, self.trace = matrix, root, float(matrix.trace())

    def times(self, vector: Array) -> Array:
        return _unless_rounding(self._matrix @ vector.reshape(-1), vector, self.trace)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return (self._root @ rng.standard_normal(len(self._root))).reshape(shape)


def _unless_rounding(product: Array, vector: Array, trace: float) -> Array:
    """Σ times a vector, in its shape; zero if a singular Σ leaves nothing of it but rounding."""
    return product.reshape(vector.shape) * (np.linalg.norm(product) > 1e-13 * trace * np.linalg.norm(vector))


def _not_a_covariance(reason: str) -> InputError:
    return InputError(f"covariance is not a covariance matrix: {reason}. For independent noise, pass sigma= instead.")


def _cholesky(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        raise _not_a_covariance("it holds NaN or infinity")
    size = np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > _ROUNDING * size:
        raise _not_a_covariance("it is not symmetric")
    for jitter in (1e-12, 10 * _ROUNDING):  # a singular matrix is a covariance too
        try:
            return np.asarray(np.linalg.cholesky(matrix + np.diag(np.full(len(matrix), jitter * size))), dtype=float)
        except np.linalg.LinAlgError:
            continue
    raise _not_a_covariance("it is not positive semi-definite")


class Operator(Noise):
    """A `scipy.sparse.linalg.LinearOperator` or a sparse matrix, known only by its products."""

    def __init__(self, operator: Any) -> None:
        self._operator = operator
        a, b = np.random.default_rng(0).standard_normal((2, operator.shape[0]))
        of_a, of_b = self._product(a), self._product(b)
        self.trace = float(a @ of_a)  # roughly
        if not np.isfinite(of_a).all():
            raise _not_a_covariance("it holds NaN or infinity")
        if abs(b @ of_a - a @ of_b) > 10 * _ROUNDING * np.linalg.norm(of_a):
            raise _not_a_covariance("it is not symmetric")
        self._root_times(a, steps=8)

    def _product(self, vector: Array) -> Array:
        return np.asarray(self._operator @ vector, dtype=float).reshape(-1)

    def times(self, vector: Array) -> Array:
        return _unless_rounding(self._product(vector.reshape(-1)), vector, self.trace)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        noise, converged = self._root_times(rng.standard_normal(math.prod(shape)), _ROOT_STEPS)
        if not converged:
            raise InputError("Noise could not be drawn from this covariance operator. Pass it as a matrix instead.")
        return noise.reshape(shape)

    def _root_times(self, vector: Array, steps: int) -> tuple[Array, bool]:
        """Σ^½ times a vector, by Lanczos iteration, whose eigenvalues also reveal an indefinite Σ."""
        length = float(np.linalg.norm(vector))
        basis, diagonal = [vector / length], []
        beside: list[float] = []
        weights, converged = np.zeros(0), False
        for step in range(1, steps + 1):
            product = self._product(basis[-1])
            diagonal.append(product @ basis[-1])
            product = product - diagonal[-1] * basis[-1] - (beside[-1] * basis[-2] if beside else 0)
            beside.append(float(np.linalg.norm(product)))
            exhausted = beside[-1] <= 1e-12 * abs(diagonal[0])
            if exhausted or step % 8 == 0:
                values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[:-1], -1))
                if values[0] < -10 * _ROUNDING * values[-1] or values[-1] <= 0:
                    raise _not_a_covariance("it is not positive semi-definite")
                before, weights = weights, vectors @ (np.sqrt(np.maximum(values, 0)) * vectors[0])
                change = np.linalg.norm(weights - np.pad(before, (0, step - len(before))))
                if converged := bool(exhausted or change < 1e-4 * np.linalg.norm(weights)):
                    break
            basis.append(product / beside[-1])
        return length * (weights @ np.array(basis[: len(weights)])), converged


def single_source(image: Array, sigma: float) -> Array | None:
    """If the channels are copies of one grey image, perhaps each rescaled: their relative gains, as one row.

    Compression leaves copies slightly different, but far less so than independent noise of size ``sigma`` would. As
    ``sigma`` may be overstated, they must also differ far less than they vary.
    """
    if image.shape[1] == 1 or len(image) < _FEWEST_PIXELS:
        return None
    for sample in (image[:: max(len(image) // 64, 1)], image):
        centred = sample - sample.mean(axis=0)
        values, vectors = np.linalg.eigh(centred.T @ centred)
        if values[-2] > max(1e-9 * values[-1], min(len(sample) * sigma**2, values[-1]) / 16):
            return None
    return (vectors[:, -1] / np.abs(vectors[:, -1]).max())[None] if values[-1] > 0 else None


def _sources(image: Array) -> Array:
    """Independent sources of noise by the channels that each is in.

    A channel that holds one value beside others that vary, as an unused colour does, has none. Equal channels share
    one, as red and blue do in a green and magenta composite.
    """
    sources = np.eye(image.shape[1])
    varying = [index for index, channel in enumerate(image.T) if (channel != channel[0]).any()]
    if not varying or len(image) < _FEWEST_PIXELS:
        return sources
    totals = [channel.sum() for channel in image.T]
    firsts: list[int] = []
    for index in varying:
        alike = [first for first in firsts if totals[first] == totals[index]]
        twin = next((first for first in alike if np.array_equal(image[:, first], image[:, index])), index)
        sources[twin, index] = 1
        if twin == index:
            firsts.append(index)
    return sources[firsts]


def _per_pixel(sigma: ArrayLike, sides: tuple[int, ...], channels: int, include: Mask | None) -> tuple[Array, float]:
    """An array ``sigma`` as pixels by channels, and its size on the included pixels of its quietest channel."""
    array = image_array(sigma, "sigma")
    if array.shape not in (sides, (*sides, 1), (*sides, channels), (channels,)):
        raise InputError(
            f"sigma has shape {array.shape}. It must be a number, one for each pixel {sides}, or one for each channel. "
            "Pass a matrix as covariance=."
        )
    array = array.reshape(math.prod(sides), -1) if array.shape[: len(sides)] == sides else array[None]
    tested = array if include is None or len(array) == 1 else array[include]
    if tested.min() <= 0 or array.min() < 0:
        raise InputError(f"sigma must be positive; its least is {array.min():g}. Leave pixels out with include=.")
    return array, math.sqrt((tested**2).mean(axis=0).min())


def _from_sigma(sigma: Any, counted: Array, sides: tuple[int, ...], include: Mask | None) -> Noise:
    channels = counted.shape[1]
    if isinstance(sigma, float) or np.ndim(sigma) == 0:
        sigma = typical = real_number("sigma", sigma, above=0)
    else:
        sigma, typical = _per_pixel(sigma, sides, channels, include)
    if channels == 1:
        return Independent(sigma)
    mixing = single_source(counted, typical)
    if mixing is None:
        mixing = _sources(counted)
        if mixing.sum() == len(mixing):
            return Independent(sigma if len(mixing) == channels else sigma * mixing.sum(axis=0, keepdims=True))
    return Channels(Independent(sigma if isinstance(sigma, float) else sigma.max(axis=1, keepdims=True)), mixing)


def noise_model(sigma: Any, covariance: Any, image: Array, sides: tuple[int, ...], include: Mask | None) -> Noise:
    """The noise that the user's arguments describe, for an image of pixels by channels."""
    if (sigma is None) == (covariance is None) or hasattr(sigma, "for_image"):
        raise InputError(
            "Give exactly one of sigma=, a standard deviation, and covariance=. If you do not know the noise, "
            "pass covariance=estimate_noise(image)."
        )
    (pixels, channels), counted = image.shape, image if include is None else image[include]
    if sigma is not None:
        return _from_sigma(sigma, counted, sides, include)
    noise: Noise
    if hasattr(covariance, "for_image"):
        noise = covariance.for_image(sides, channels, single_source(counted, covariance.sigma))
    else:
        operator = hasattr(covariance, "matvec") or hasattr(covariance, "tocsr")
        matrix = covariance if operator else np.asarray(covariance)
        if matrix.shape not in ((pixels, pixels), (image.size, image.size)) or np.dtype(matrix.dtype).kind not in "iuf":
            raise InputError(
                f"covariance must be a real matrix of shape ({image.size}, {image.size}), with a row for each value of "
                f"the flattened image; got {matrix.dtype} of shape {matrix.shape}. For one number, pass sigma=."
            )
        noise = given = Operator(matrix) if operator else Matrix(matrix.astype(float, copy=False))
        if matrix.shape[0] < image.size:
            grey = single_source(counted, math.sqrt(abs(given.trace) / pixels))
            noise = Channels(noise, _sources(counted) if grey is None else grey)
    if include is not None and not include.all() and not np.ptp(image[~include], axis=0).any():
        within = Within(noise, include)  # what was left out is blank, as around a skull
        within.cautious = noise.cautious
        return within
    return noise
