"""How a set of p-values compares with the uniform: rejection rates, a test of uniformity, and what a QQ-plot draws."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..errors import InputError

_BAND_POINTS = 300
_EXACT_SIZES = 2 ** np.arange(11)
_LARGEST_JUMP = 64  # points between two neighbouring bounds; their expected number is below 20
_EXACT_KS_SIZE = 10_000


class Rate(NamedTuple):
    """A share of rejections with its Clopper–Pearson interval. The share of no p-values is NaN."""

    rate: float
    low: float
    high: float
    rejected: int
    n: int


def _checked(pvalues: ArrayLike) -> np.ndarray:
    try:
        values = np.asarray(pvalues, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"p-values must be numbers: {error}.") from error
    outside = ~((values >= 0) & (values <= 1))
    if outside.any():
        raise InputError(f"p-values must lie between 0 and 1, got {values[outside][0]}. Leave out those that are not.")
    return values


def _check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, got {value}.")


def rejection_rate(pvalues: ArrayLike, alpha: float = 0.05, level: float = 0.95) -> Rate:
    """Return the share of p-values at or below ``alpha``: the false-positive rate under the null, else the power.

    Examples
    --------
    >>> rate = rejection_rate([0.01, 0.2, 0.6, 0.9])
    >>> rate.rate, round(rate.low, 3), round(rate.high, 3)
    (0.25, 0.006, 0.806)
    """
    _check_share("alpha", alpha)
    _check_share("level", level)
    values = _checked(pvalues)
    n, k = values.size, int(np.count_nonzero(values <= alpha))
    low = special.betaincinv(k, n - k + 1, (1 - level) / 2) if k > 0 else 0.0
    high = special.betaincinv(k + 1, n - k, (1 + level) / 2) if k < n else 1.0
    return Rate(k / n if n else math.nan, float(low), float(high), k, n)


def uniformity(pvalues: ArrayLike) -> float:
    """Return the Kolmogorov–Smirnov p-value for the hypothesis that ``pvalues`` are uniform; NaN if there are none.

    A valid test can fail this by being conservative, or by having few possible p-values, as a permutation test has.

    Examples
    --------
    >>> p = np.random.default_rng(0).random(1000)
    >>> uniformity(p) > 0.05, uniformity(p**2) < 1e-9
    (True, True)
    """
    from scipy import stats

    values = _checked(pvalues)
    if values.size == 0:
        return math.nan
    return float(stats.kstest(values, "uniform", method="exact" if values.size <= _EXACT_KS_SIZE else "asymp").pvalue)


def histogram(pvalues: ArrayLike, bins: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of equal bins over [0, 1] and the density in each, which is 1 for uniform p-values.

    Examples
    --------
    >>> histogram([0.1, 0.2, 0.3, 0.9], bins=2)
    (array([0. , 0.5, 1. ]), array([1.5, 0.5]))
    """
    values = _checked(pvalues)
    counts, edges = np.histogram(values, bins, range=(0, 1))
    return edges, counts * bins / max(values.size, 1)


def _ranks(n: int, most: int) -> np.ndarray:
    """Pick up to ``most`` of the ranks 1 to n, dense in both tails, so that a log scale loses nothing visible."""
    if n <= most:
        return np.arange(1, n + 1)
    tail = np.geomspace(1, n, most // 3)
    return np.unique(np.rint(np.concatenate([tail, n + 1 - tail, np.linspace(1, n, most // 3)])).astype(int))


def qq_points(pvalues: ArrayLike, max_points: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected and the observed order statistics, thinned to at most ``max_points`` away from the tails.

    Examples
    --------
    >>> qq_points([0.9, 0.1, 0.4])
    (array([0.25, 0.5 , 0.75]), array([0.1, 0.4, 0.9]))
    """
    values = np.sort(_checked(pvalues))
    ranks = _ranks(values.size, max_points)
    return ranks / (values.size + 1), values[ranks - 1]


def uniform_band(n: int, level: float = 0.95) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a band that holds *all* the sorted values of ``n`` uniform p-values with probability ``level``.

    Every rank gets the same small chance of leaving it (equal local levels), so the band is as sharp in the tails,
    where p-values matter, as in the middle.

    Returns
    -------
    expected, low, high : ndarray
        At up to 300 ranks, the first and the last among them.

    Examples
    --------
    >>> expected, low, high = uniform_band(100_000)
    >>> bool(np.all((low < expected) & (expected < high)))
    True
    """
    if not 0.5 <= level <= 0.9999:
        raise InputError(f"level must lie between 0.5 and 0.9999, got {level}.")
    ranks = _ranks(n, _BAND_POINTS)
    return ranks / (n + 1), *order_bounds(ranks, n, local_level(max(n, 1), level))


def order_bounds(ranks: np.ndarray, n: int, local: float) -> tuple[np.ndarray, np.ndarray]:
    """Bound each order statistic, which is Beta(k, n + 1 − k), so that it falls outside with probability ``local``."""
    above = n + 1 - ranks
    return special.betaincinv(ranks, above, local / 2), 1 - special.betaincinv(above, ranks, local / 2)


def local_level(n: int, level: float) -> float:
    """Find the chance for one rank to leave the band at which all ``n`` stay inside with probability ``level``.

    It is solved at powers of two, so that a growing study pays once, and interpolated between them. Its reciprocal
    grows like log n · log log n, which carries it beyond the largest size solved.
    """
    upper = min(max(int(np.searchsorted(_EXACT_SIZES, n)), 1), len(_EXACT_SIZES) - 1)
    sizes = _EXACT_SIZES[upper - 1 : upper + 1].tolist()
    x, x0, x1 = (math.log(size) * math.log(math.log(size) + math.e) for size in (n, *sizes))
    y0, y1 = (1 / _solved_local_level(size, level) for size in sizes)
    return 1 / (y0 + (y1 - y0) * (x - x0) / (x1 - x0))


@cache
def _solved_local_level(n: int, level: float) -> float:
    # −log(coverage) is close to a power of the local level, with an exponent just under 1.
    local = (1 - level) / (1 + math.log(n) ** 2)
    for _ in range(20):
        ratio = math.log(level) / math.log(coverage(n, local))
        local *= ratio
        if abs(ratio - 1) < 2e-3:
            break
    return local


def coverage(n: int, local: float) -> float:
    """Compute the probability that no order statistic of ``n`` uniforms leaves its bounds.

    The sample is a Poisson process of rate n given that it has n points. Carry the distribution of its count from
    bound to bound, dropping the counts that have crossed one.
    """
    low, high = order_bounds(np.arange(1, n + 1), n, local)
    times = np.concatenate([np.sort(np.concatenate([low, high])), [1.0]])
    least = np.searchsorted(high, times, side="right").tolist()
    most = np.searchsorted(low, times, side="left").tolist()
    means, jumps = n * np.diff(times, prepend=0.0)[:, None], np.arange(_LARGEST_JUMP)
    kernels = np.exp(special.xlogy(jumps, means) - means - special.gammaln(jumps + 1))

    counts, first = np.ones(1), 0
    for kernel, start, stop in zip(kernels, least, most, strict=True):
        counts, first = np.convolve(counts, kernel)[start - first : stop + 1 - first], start
    return float(counts[0] / math.exp(n * math.log(n) - n - math.lgamma(n + 1)))
