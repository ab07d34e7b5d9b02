"""The distribution of the statistic given the selection, and what follows from it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from kernel_core.network.graph import Array
from kernel_core.selective.normal import tail_masses
from kernel_core.selective.search import Search, intervals

LOWER, UPPER = range(2)
_LOG_2 = math.log(2)
_LIMIT_PRECISION = 1e-7
Bounds = tuple[float, float]


def _log_share(part: float, rest: float) -> float:
    """log(part / (part + rest)), from their logs."""
    if rest == -math.inf:
        return 0.0
    gap = rest - part
    return -gap - math.log1p(math.exp(-gap)) if gap > 0 else -math.log1p(math.exp(gap))


@dataclass(frozen=True, eq=False)
class Pivot:
    """The statistic T ~ N(mean, 1), given that V = T + N(0, γ²) fell in the truncation set. All is in standard errors.

    Attributes
    ----------
    statistic, selected : float
        The observed T and V.
    gamma : float
        Zero for the exact test, where V is T.
    search : Search or None
        The truncation set, as offsets from V in V's standard deviations. None conditions on V itself: data fission.
    cautious : bool
        Whether the true variance may be any amount less than stated. Too large a variance over-corrects for selection:
        that only raises the tail that selection pushes towards, but it lowers the other. There the naive tail is
        valid, so each tail is taken to be at least the naive one.
    """

    statistic: float
    selected: float
    gamma: float
    search: Search | None
    cautious: bool = False

    @property
    def spread(self) -> float:
        """The standard deviation of V."""
        return math.hypot(1.0, self.gamma)

    def log_tails(self, mean: float) -> tuple[Bounds, Bounds]:
        """Bounds on the log probabilities that T is below and above its observed value."""
        below, above = self._given_selection(mean)
        if not self.cautious:
            return below, above
        low, high = log_ndtr([self.statistic - mean, mean - self.statistic]).tolist()
        return (max(below[0], low), max(below[1], low)), (max(above[0], high), max(above[1], high))

    def _given_selection(self, mean: float) -> tuple[Bounds, Bounds]:
        spread, edge, rate = self.spread, 0.0, 0.0
        if self.gamma:  # given V, T is normal about the mean plus 1 / spread² of V's deviation
            edge = (self.statistic - mean - (self.selected - mean) / spread**2) * spread / self.gamma
            rate = 1 / self.gamma
        if self.search is None:
            below, above = float(log_ndtr(edge)), float(log_ndtr(-edge))
            return (below, below), (above, above)
        masses = np.empty((2, 2))
        tail_masses(self.search.segments, (self.selected - mean) / spread, edge, rate, masses)
        below, above = masses[0].tolist()
        most_below, most_above = np.logaddexp(masses[0], masses[1]).tolist()
        return (
            (_log_share(below, most_above), _log_share(most_below, above)),
            (_log_share(above, most_below), _log_share(most_above, below)),
        )

    def log_pvalue(self, alternative: str, delta: float) -> Bounds:
        """Bounds on the log p-value, for the null that the mean is within ``delta`` of zero on the side tested."""
        below, above = self.log_tails(delta)
        if delta:
            below = self.log_tails(-delta)[LOWER]
        if alternative == "two-sided":
            return min(_LOG_2 + min(below[0], above[0]), 0.0), min(_LOG_2 + min(below[1], above[1]), 0.0)
        return above if alternative == "greater" else below

    def fission(self) -> Pivot:
        return Pivot(self.statistic, self.selected, self.gamma, None, self.cautious)

    def settle(self, mean: float, rtol: float, deadline: float, tick: Callable[[], object] | None = None) -> bool:
        """Search until both tails under this mean are certain to ``rtol``. False if that could not be done."""
        if self.search is None:
            return True
        log_tolerance = math.log(rtol / 2) if rtol else -math.inf
        if self.gamma:  # a tail holds at least this share of the mass on its side of V
            log_tolerance += min(bounds[0] for bounds in self.fission()._given_selection(mean)) - _LOG_2
        return self.search.settle((self.selected - mean) / self.spread, log_tolerance, deadline, tick)

    def limit(self, tail: int, probability: float, tick: Callable[[], object] | None = None) -> tuple[float, float]:
        """Bounds on the mean at which a tail has this probability: first the one that is safe for an interval.

        Moving the mean moves the mass, so the search goes on until the bounds meet or a third of its budget is spent.
        """
        if self.search is None:
            return (self._solve(tail, probability, bound=1),) * 2
        deadline = time.monotonic() + self.search.time_budget / 3
        bold = self._solve(tail, probability, bound=0)
        while math.isfinite(bold) and time.monotonic() < deadline:
            before = self.search.segments
            self.settle(bold, _LIMIT_PRECISION, deadline, tick)
            if np.array_equal(before, self.search.segments):
                break
            bold = self._solve(tail, probability, bound=0, start=bold)
        return self._solve(tail, probability, bound=1, start=bold), bold

    def _solve(self, tail: int, probability: float, bound: int, start: float = math.inf) -> float:
        """The mean at which one bound on one tail equals ``probability``; infinite if there is none."""
        from scipy.optimize import brentq

        outward = -1.0 if tail == UPPER else 1.0  # the way in which the tail shrinks

        def excess(mean: float) -> float:
            return max(self.log_tails(mean)[tail][bound], -1e300) - math.log(probability)

        near, step = (start, 1e-6 * (1 + abs(start))) if math.isfinite(start) else (self.statistic, 1.0)
        sign = 1.0 if excess(near) > 0 else -1.0
        while step < 1e15:
            far = near + sign * outward * step
            if sign * excess(far) <= 0:
                return float(brentq(excess, near, far, xtol=1e-10, rtol=1e-12))
            near, step = far, 3 * step
        return sign * outward * math.inf

    def density(self, values: Array, mean: float) -> Array:
        """The density of T under this mean, on what is proved to be in the truncation set."""
        if self.search is None:
            deviation = self.gamma / self.spread
            centre = mean + (self.selected - mean) / self.spread**2
            return np.exp(-0.5 * ((values - centre) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))
        z, masses = (self.selected - mean) / self.spread, np.empty((2, 2))
        tail_masses(self.search.segments, z, 0.0, 0.0, masses)
        low, high = intervals(self.search.segments, inside=True).T
        offsets = values[..., None] - self.selected
        if self.gamma:  # the chance that the added noise carries each value into each interval
            start, stop = (low * self.spread - offsets) / self.gamma, (high * self.spread - offsets) / self.gamma
            start, stop = np.where(start > 0, -stop, start), np.where(start > 0, -start, stop)
            with np.errstate(divide="ignore"):
                log_chance = log_ndtr(stop) + np.log(-np.expm1(log_ndtr(start) - log_ndtr(stop)))
        else:
            log_chance = np.where((low <= offsets) & (offsets <= high), 0.0, -np.inf)
        log_bell = 0.5 * (z - (values[..., None] - mean)) * (z + (values[..., None] - mean))
        return np.exp(log_chance + log_bell - np.logaddexp(*masses[0])).sum(axis=-1)
