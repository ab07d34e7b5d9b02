"""The one-split and two-split tests of Dai, Shen and Pan, from the losses of one split."""

from __future__ import annotations

import numpy as np
from scipy import special

from .outcome import Outcome


def mean_and_stderr(values: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The mean over rows, and its standard error when rows of one unit may be dependent."""
    mean = values.mean()
    totals = np.bincount(np.unique(units, return_inverse=True)[1], values - mean)
    return float(mean), float(np.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / len(values))


def differ_by_rounding(outcome: Outcome, with_features: np.ndarray, without: np.ndarray) -> bool:
    """Whether only rounding could favour the first prediction: the second is the same, or is y itself."""
    same = np.abs(with_features - without).max() <= 1e-11 * np.abs(without).max()
    return bool(same) or (outcome.classes is None and _is_exact(outcome.y, without))


def _is_exact(y: np.ndarray, prediction: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        single = np.array_equal(prediction, prediction.astype(np.float32))
    share, epsilon = (1e-5, 2.0**-23) if single else (1e-10, 2.0**-52)
    rounding = share * y.std(axis=0) + 4 * epsilon * np.abs(y).max(axis=0)
    return bool((np.sqrt(((y - prediction) ** 2).mean(axis=0)) <= rounding).all())


def _lower_tail(mean: float, stderr: float, units: np.ndarray) -> float:
    """Φ(mean / stderr); with groups, Student's tail for the effective number of them."""
    if stderr == 0:
        return 0.0 if mean < 0 else 1.0
    sizes = np.unique(units, return_counts=True)[1]
    if sizes.max() == 1:
        return float(special.ndtr(mean / stderr))
    return float(special.stdtr(max(sizes.sum() ** 2 / (sizes**2).sum() - 1, 1), mean / stderr))


def one_split_pvalue(
    with_features: np.ndarray, without: np.ndarray, units: np.ndarray, perturbation: float, rng: np.random.Generator
) -> float:
    """Test the paired differences of the losses, with noise added so that their spread cannot vanish."""
    noise = perturbation * with_features.std() * rng.standard_normal(len(units))
    return _lower_tail(*mean_and_stderr(with_features - without + noise, units), units)


def two_split_pvalue(
    with_features: np.ndarray, without: np.ndarray, units: np.ndarray, rng: np.random.Generator
) -> float:
    """Compare the losses with the features on half of the units with those without them on the other half."""
    distinct = rng.permutation(np.unique(units))
    first = np.isin(units, distinct[: len(distinct) // 2])
    mean_with, stderr_with = mean_and_stderr(with_features[first], units[first])
    mean_without, stderr_without = mean_and_stderr(without[~first], units[~first])
    return _lower_tail(mean_with - mean_without, float(np.hypot(stderr_with, stderr_without)), units[first])
