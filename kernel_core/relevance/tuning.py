"""Choose the ratio and the perturbation of a split test from the data.

The tested features are redrawn given the others, which makes the null true and keeps their correlation. Both models
are fitted to those data, and the gap between their risks says how often each setting would reject. Tuning sees only
rows that are never inference rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from .conditional import ConditionalSampler
from .problem import Problem, Stream
from .rows import put, take
from .split_tests import mean_and_stderr
from .splitting import Split

TUNING_SHARE = 0.4
RATIOS = (0.1, 0.2, 0.3, 0.4)
PERTURBATIONS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)

_ALPHA = 0.05
_TOLERATED = 0.075


@dataclass(frozen=True)
class NullGap:
    """What a true null looks like to this learner.

    Attributes
    ----------
    advantage : float
        How much lower the risk may be with the useless features than without.
    spread, loss_spread : float
        The standard deviations of a row's difference of losses, and of its loss.
    """

    advantage: float
    spread: float
    loss_spread: float


def measure_null(problem: Problem, mask: np.ndarray, rows: np.ndarray) -> NullGap:
    """Cross-fit both models on two halves of ``rows``, with the features made irrelevant."""
    rng = problem.rng(Stream.TUNE)
    X = take(problem.X, rows)
    sampler = ConditionalSampler(X, mask)
    X = put(X, mask, sampler.draw(sampler.donors(1, rng)[0]))
    del sampler
    null = replace(problem, X=X, outcome=problem.outcome[rows], fit_params=problem.fit_params_for(rows))
    half = problem.splitter.draw(len(rows) // 2, rng, among=rows)
    halves = (half, np.setdiff1d(rows, half))
    losses, gaps, units = [], [], []
    for index, sides in enumerate((halves, halves[::-1])):
        drawn = problem.splitter.shuffled(*sides, rng)
        split = Split(np.searchsorted(rows, drawn.estimation), np.searchsorted(rows, drawn.inference))
        outcome = null.outcome[split.inference]
        losses.append(null.loss(outcome, null.fit_full(split, index).prediction))
        gaps.append(losses[-1] - null.loss(outcome, null.predict_without(mask, split, index)))
        units.append(problem.splitter.units[drawn.inference])
    mean, stderr = mean_and_stderr(np.concatenate(gaps), np.concatenate(units))
    # The gap is uncertain through the rows and through the fits; tune for one standard error worse than measured.
    doubt = max(stderr, abs(gaps[0].mean() - gaps[1].mean()) / 2)
    return NullGap(doubt - mean, stderr * len(rows) ** 0.5, float(np.concatenate(losses).std()))


def choose(
    gap: NullGap, sizes: list[int], perturbations: tuple[float, ...] | None, n_rows: int
) -> tuple[int, float | None, bool]:
    """The most sensitive number of inference rows and perturbation that would keep the level, and whether any does.

    ``perturbations`` is None for the two-split test.
    """
    candidates = []
    for size in sizes:
        for rho in perturbations or (None,):
            spread = 2 * gap.loss_spread if rho is None else float(np.hypot(gap.spread, rho * gap.loss_spread))
            precision = size**0.5 / max(spread, 1e-150)
            rate = special.ndtr(special.ndtri(_ALPHA) + gap.advantage * precision)
            candidates.append((rate, precision * (n_rows - size) ** 0.5, size, rho))
    safe = [candidate for candidate in candidates if candidate[0] <= _TOLERATED]
    best = (
        max(safe, key=lambda candidate: candidate[1]) if safe else min(candidates, key=lambda candidate: candidate[0])
    )
    return best[2], best[3], bool(safe)
