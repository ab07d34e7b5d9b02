"""Combine the p-values of repeated splits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ..errors import InputError
from ..validation import one_of
from .spelling import usual_spelling


def _hommel(p: np.ndarray) -> float:
    ranks = np.arange(1, len(p) + 1)
    return (1 / ranks).sum() * (len(p) * p / ranks).min()


def _cauchy(p: np.ndarray) -> float:
    # A p-value of exactly 1 has an infinite score, which would veto every other split.
    return stats.cauchy.sf(stats.cauchy.isf(p.clip(max=0.99)).mean()) if p[0] < 1 else 1.0


def _harmonic(p: np.ndarray) -> float:
    return (2 if len(p) == 2 else np.e * np.log(len(p))) / (1 / p).mean()


# Each takes two or more sorted p-values.
RULES: dict[str, Callable[[np.ndarray], float]] = {
    "hommel": _hommel,
    "bonferroni": lambda p: len(p) * p[0],
    "first-quantile": lambda p: len(p) * p[1] / 2,
    "median": lambda p: 2 * float(np.median(p)),
    "cauchy": _cauchy,
    "harmonic": _harmonic,
    "geometric": lambda p: np.e * np.exp(np.log(p).mean()),
}
_ALIASES = {
    "q1": "first-quantile",
    "quantile": "first-quantile",
    "gmean": "geometric",
    "hmean": "harmonic",
}


def check_rule(rule: str) -> str:
    """The name of a combining rule, in its usual spelling."""
    name: str = usual_spelling(str(rule), RULES, _ALIASES)
    one_of("combine", name, list(RULES))
    return name


def combine_pvalues(pvalues: ArrayLike, rule: str = "hommel") -> float:
    """One p-value from several that test the same null.

    Every rule but "cauchy" is valid whatever the dependence between them.

    Parameters
    ----------
    pvalues : array_like
    rule : {"hommel", "bonferroni", "first-quantile", "median", "cauchy", "harmonic", "geometric"}

    Examples
    --------
    >>> combine_pvalues([0.01, 0.2, 0.5], "bonferroni")
    0.03
    """
    combine = RULES[check_rule(rule)]
    p = np.sort(np.asarray(pvalues, dtype=float).ravel())
    if not len(p) or not ((p >= 0) & (p <= 1)).all():
        raise InputError(f"pvalues must be one or more numbers between 0 and 1; got {p}.")
    return float(p[0] if len(p) == 1 else min(combine(p.clip(min=1e-300)), 1.0))
