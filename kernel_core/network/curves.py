"""Smooth activations, and how far each can stray from its chord."""

import math

import numpy as np

from kernel_core.compiled import inner

# For each function f: bounds on f″; K with |f″(x)| ≤ K/x⁴; the spread of f′; and where f has its minimum, or NaN if it
# is monotone. All are rounded outward, and checked against mpmath in the tests. exp has its own bound, f″ = f.
_FACTS = {
    "sigmoid": (-0.0963, 0.0963, 4.4, 0.25, math.nan),
    "tanh": (-0.77, 0.77, 2.2, 1.0, math.nan),
    "erf": (-0.968, 0.968, 1.84, 1.13, math.nan),
    "softplus": (0.0, 0.25, 4.6, 1.0, math.nan),
    "elu": (0.0, 1.0, 4.7, 1.0, math.nan),
    "gelu": (-0.109, 0.798, 2.97, 1.26, -0.7517915),
    "gelu_tanh": (-0.109, 0.798, 3.05, 1.26, -0.7524614),
    "silu": (-0.0370, 0.5, 13.1, 1.2, -1.2784645),
    "exp": (0.0, math.inf, math.inf, math.inf, math.nan),
}
NAMES = tuple(_FACTS)
FACTS = np.array(list(_FACTS.values()))
SIGMOID, TANH, ERF, SOFTPLUS, ELU, GELU, GELU_TANH, SILU, EXP = range(len(NAMES))
HUGE = 1e100
"""Stands for an overflow, so that no bound becomes NaN."""


@inner
def value(curve: int, x: float) -> float:
    if curve == SIGMOID:
        return 1.0 / (1.0 + math.exp(-x))
    if curve == TANH:
        return math.tanh(x)
    if curve == ERF:
        return math.erf(x)
    if curve == SOFTPLUS:
        return max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    if curve == ELU:
        return x if x > 0 else math.expm1(x)
    if curve == GELU:
        return 0.5 * x * math.erfc(-x / math.sqrt(2.0))
    if curve == GELU_TANH:
        return x / (1.0 + math.exp(-math.sqrt(8.0 / math.pi) * (x + 0.044715 * x * x * x)))
    if curve == SILU:
        return x / (1.0 + math.exp(-x))
    return min(math.exp(x), HUGE)


@inner
def enclose(curve: int, centre: float, slope: float, radius: float) -> tuple[float, float, float]:
    """A band around the function of a band: its chord, widened by the most that the function can leave it."""
    reach = abs(slope) + radius
    low, high = centre - reach, centre + reach
    left, right = value(curve, low), value(curve, high)
    if high <= low:
        return left, 0.0, 0.0
    concave, convex, tail, spread, bottom = (
        -FACTS[curve, 0],
        FACTS[curve, 1],
        FACTS[curve, 2],
        FACTS[curve, 3],
        FACTS[curve, 4],
    )
    away = max(low, -high, 0.0)
    local = tail / (away * away * away * away)
    if curve == EXP:
        local = right
    elif curve == ELU and low >= 0:
        local = 0.0
    # Over a width w, f lies within f″·w²/8 of its chord, and within w/4 times the spread of f′.
    limit = spread * reach / 2
    monotone = not low - 1e-6 < bottom < high + 1e-6
    if monotone:
        limit = min(limit, abs(right - left))
    above = min(min(concave, local) * reach * reach / 2, limit)
    below = min(min(convex, local) * reach * reach / 2, limit)
    gain = (right - left) / (2 * reach)
    width = abs(gain) * radius + (above + below) / 2
    least = min(left, right) if monotone else value(curve, bottom) - 1e-12
    most = max(left, right)
    if width > (most - least) / 2:  # the plain range is the tighter band
        return (most + least) / 2, 0.0, (most - least) / 2
    return (left + right + above - below) / 2, gain * slope, width
