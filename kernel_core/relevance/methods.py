"""The settings of a relevance test, and its work on one hypothesis in one split."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

import numpy as np

from ..errors import InputError
from ..validation import one_of, whole_number
from .combining import check_rule
from .pcm import pcm_pvalue
from .problem import Fit, Problem, Stream
from .spelling import usual_spelling
from .split_tests import differ_by_rounding, mean_and_stderr, one_split_pvalue, two_split_pvalue
from .splitting import Split

_EQUAL_RISK = "the best model without the features has as low a risk as the best model with them"
NULLS = {
    "pcm": "given the other features, these do not change the outcome's mean or its class probabilities",
    "one-split": _EQUAL_RISK,
    "two-split": _EQUAL_RISK,
}


@dataclass(frozen=True)
class Settings:
    """How to test, as `relevance_test` describes it."""

    method: str
    n_splits: int
    combine: str
    ratio: float | str
    perturbation: float | str

    @property
    def adaptive(self) -> bool:
        """Whether anything is tuned."""
        return self.ratio == "adaptive" or (self.method == "one-split" and self.perturbation == "adaptive")


def check_ratio(ratio: float | str, names: tuple[str, ...]) -> float | str:
    """A share of the rows, or one of these names."""
    ratio = usual_spelling(ratio, names)
    if not (0 < float(ratio) < 1 if isinstance(ratio, Real) else ratio in names):
        allowed = "".join(f"{name!r}, " for name in names) + ("or " if names else "")
        raise InputError(f"ratio must be {allowed}a share between 0 and 1; got {ratio!r}.")
    return ratio


def check_settings(method: str, n_splits: int, combine: str, ratio: float | str, perturbation: float | str) -> Settings:
    """Check the arguments, and settle what "auto" means."""
    method, perturbation = usual_spelling(method, NULLS), usual_spelling(perturbation, ["adaptive"])
    one_of("method", method, list(NULLS))
    ratio = check_ratio(ratio, ("auto", "log-ratio", "adaptive"))
    if not (0 <= float(perturbation) < np.inf if isinstance(perturbation, Real) else perturbation == "adaptive"):
        raise InputError(f"perturbation must be 'adaptive' or a number of at least 0; got {perturbation!r}.")
    if method == "pcm" and ratio in ("auto", "adaptive"):
        ratio = "root"
    ratio = "log-ratio" if ratio == "auto" else ratio
    return Settings(method, whole_number("n_splits", n_splits, 1), check_rule(combine), ratio, perturbation)


@dataclass(frozen=True)
class SplitResult:
    """One hypothesis in one split."""

    pvalue: float
    risk_difference: float
    stderr: float


def refit_and_judge(
    problem: Problem, method: str, perturbation: float | None, mask: np.ndarray, split: Split, index: int, full: Fit
) -> SplitResult:
    """Refit without the features, and test."""
    return judge(problem, method, perturbation, mask, split, index, full, problem.predict_without(mask, split, index))


def judge(
    problem: Problem,
    method: str,
    perturbation: float | None,
    mask: np.ndarray,
    split: Split,
    index: int,
    full: Fit,
    without: np.ndarray,
) -> SplitResult:
    """Test, given the fit with the features and the predictions without them."""
    rng = problem.rng(Stream.TEST, index)
    outcome, units = problem.outcome[split.inference], problem.splitter.units[split.inference]
    loss_with, loss_without = problem.loss(outcome, full.prediction), problem.loss(outcome, without)
    if method == "pcm":
        pvalue = pcm_pvalue(problem, mask, split, full, without, rng)
    elif differ_by_rounding(outcome, full.prediction, without):
        pvalue = 1.0
    elif method == "one-split":
        pvalue = one_split_pvalue(loss_with, loss_without, units, perturbation or 0.0, rng)
    else:
        pvalue = two_split_pvalue(loss_with, loss_without, units, rng)
    if np.isnan(pvalue):
        raise InputError("The learner's predictions are too large to test: its fit diverged. Lower its learning rate.")
    return SplitResult(pvalue, *mean_and_stderr(loss_with - loss_without, units))
