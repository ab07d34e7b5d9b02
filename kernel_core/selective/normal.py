"""Normal probabilities of intervals, in log space, right far out in the tails and on the narrowest intervals.

Intervals are offsets from the observed value, which lies ``z`` standard deviations above the mean. Masses are relative
to the density there, so that nothing of size z² is ever subtracted.
"""

import math
from typing import Any

import numpy as np

from kernel_core.compiled import inner, kernel

LOW, HIGH, STATE = range(3)
"""The columns of an array of segments. None straddles the observed value."""
INSIDE = 0.0
"""The state of a segment that is proved to be in the truncation set. Any other is undecided."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_FEW_NODES, _FEW_WEIGHTS = np.polynomial.legendre.leggauss(6)
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


@inner
def log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@inner
def _mills(x: float) -> float:
    """The upper tail over the density, for x ≥ 0."""
    if x < 12.0:
        return math.sqrt(math.pi / 2) * math.erfc(x / math.sqrt(2.0)) * math.exp(0.5 * x * x)
    fraction = x
    for k in range(12, 0, -1):
        fraction = x + k / fraction
    return 1.0 / fraction


@inner
def _falling(start: float, width: float) -> float:
    """∫ exp(−start·u − u²/2) du over [0, width], for start ≥ 0."""
    drop = width * (start + 0.5 * width)
    if drop > 0.1:
        return _mills(start) - (math.exp(-drop) * _mills(start + width) if drop < 745.0 else 0.0)
    total = 0.0
    for k in range(len(_FEW_NODES)):  # the difference above would cancel
        u = 0.5 * width * (1.0 + _FEW_NODES[k])
        total += _FEW_WEIGHTS[k] * math.exp(-u * (start + 0.5 * u))
    return 0.5 * width * total


@inner
def log_mass(z: float, low: float, high: float) -> float:
    """log ∫ exp(−z·u − u²/2) du over [low, high]."""
    if not high > low:
        return -np.inf
    peak = min(max(-z, low), high)
    steepness = abs(z + peak)
    return math.log(_falling(steepness, high - peak) + _falling(steepness, peak - low)) - peak * (z + 0.5 * peak)


@inner
def _log_tail(x: float) -> float:
    if x > 0.0:
        return math.log(_mills(x)) - 0.5 * x * x - _LOG_ROOT_TAU
    return math.log1p(-0.5 * math.erfc(-x / math.sqrt(2.0)))


@inner
def _log_weighted(u: float, z: float, edge: float, rate: float) -> float:
    return -u * (z + 0.5 * u) + _log_tail(edge - rate * u)


@inner
def _log_bump(z: float, low: float, high: float, edge: float, rate: float) -> float:
    """log ∫ exp(`_log_weighted`) over [low, high]. It is log-concave: find its top, then go down each side."""
    if not high > low:
        return -np.inf
    far = abs(z) + abs(edge) + 10.0
    left, right = min(max(-far, low), high), max(min(far, high), low)
    for _ in range(60):
        middle = 0.5 * (left + right)
        x = edge - rate * middle
        hazard = 1.0 / _mills(x) if x > 0.0 else math.exp(-0.5 * x * x - _LOG_ROOT_TAU - _log_tail(x))
        if rate * hazard > z + middle:
            left = middle
        else:
            right = middle
    top, total = _log_weighted(left, z, edge, rate), 0.0
    for side in range(2):
        span = min(high - left, 9.0) if side else max(low - left, -9.0)
        while _log_weighted(left + 0.7 * span, z, edge, rate) < top - 36.0:
            span *= 0.7
        for k in range(len(_NODES)):
            height = _log_weighted(left + 0.5 * span * (1.0 + _NODES[k]), z, edge, rate) - top
            total += 0.5 * abs(span) * _WEIGHTS[k] * math.exp(min(height, 0.0))
    return top + math.log(total)


@kernel
def tail_masses(segments: Any, z: float, edge: float, rate: float, out: Any) -> None:
    """The log masses that count towards each tail: ``out[undecided, upper]``.

    With ``rate`` zero, offset u counts towards the upper tail if it is positive. Otherwise it does so with weight
    Φ(rate·u − edge), as in a randomized test, and towards the lower tail with the rest.
    """
    out[0, 0] = out[0, 1] = out[1, 0] = out[1, 1] = -np.inf
    for index in range(len(segments)):
        low, high = segments[index, LOW], segments[index, HIGH]
        sums = out[int(segments[index, STATE] != INSIDE)]
        if rate == 0.0:
            sums[int(low >= 0.0)] = log_add(sums[int(low >= 0.0)], log_mass(z, low, high))
            continue
        # The weight climbs from 0 to 1 between these two, which may be far closer together than the bell is wide.
        before, after = min(max((edge - 6.0) / rate, low), high), min(max((edge + 6.0) / rate, low), high)
        for start, stop in ((low, before), (before, after), (after, high)):
            sums[0] = log_add(sums[0], _log_bump(z, start, stop, -edge, -rate))
            sums[1] = log_add(sums[1], _log_bump(z, start, stop, edge, rate))
