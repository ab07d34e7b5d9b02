"""What a relevance test returns: plain, frozen data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from ..errors import InputError
from ..multiplicity import holm


@dataclass(frozen=True, eq=False)
class HypothesisResult:
    """The test of one group of features.

    Attributes
    ----------
    name : str
    mask : ndarray of bool
        The features, with the shape of one row of X.
    pvalue : float
        The splits' p-values, combined.
    split_pvalues : tuple of float
    risk_difference, stderr : float
        Mean loss with the features minus mean loss without, over the splits; negative where they help.
    n_estimation, n_inference : int
        Rows fitted on and tested on, in the first split.
    perturbation : float or None
        The one-split test's ρ.
    holm_pvalue, fdr_pvalue : float
        Adjusted for all the hypotheses tried, by Holm's and by Benjamini and Hochberg's method.
    """

    name: str
    mask: np.ndarray
    pvalue: float
    split_pvalues: tuple[float, ...]
    risk_difference: float
    stderr: float
    n_estimation: int
    n_inference: int
    perturbation: float | None = None
    holm_pvalue: float = 1.0
    fdr_pvalue: float = 1.0

    def confidence_interval(self, confidence_level: float = 0.95) -> tuple[float, float]:
        """An interval for the risk difference of the models that were fitted, not of the best possible ones."""
        if not 0 < confidence_level < 1:
            raise InputError(f"confidence_level must lie between 0 and 1; got {confidence_level!r}.")
        margin = float(stats.norm.isf((1 - confidence_level) / 2)) * self.stderr
        return self.risk_difference - margin, self.risk_difference + margin


def adjusted(hypotheses: Sequence[HypothesisResult], others: Sequence[float] = ()) -> tuple[HypothesisResult, ...]:
    """Fill in the adjusted p-values. ``others`` are the p-values of hypotheses that were tried but are not shown."""
    if not hypotheses:
        return ()
    family = np.array([*(hypothesis.pvalue for hypothesis in hypotheses), *others])
    return tuple(
        replace(hypothesis, holm_pvalue=float(familywise), fdr_pvalue=float(fdr))
        for hypothesis, familywise, fdr in zip(
            hypotheses, holm(family), stats.false_discovery_control(family), strict=False
        )
    )


@dataclass(frozen=True, eq=False, repr=False)
class RelevanceResult:
    """The tests of several groups of features. ``result[name]`` is one `HypothesisResult`.

    Attributes
    ----------
    hypotheses : tuple of HypothesisResult
        Those that finished, in the order given.
    method, loss, combine, removal : str
        The settings used.
    null : str
        What a small p-value is evidence against, in words.
    n_rows, n_splits : int
    n_tried : int
        The number of hypotheses that the adjustments count, unfinished and deleted ones too.
    seed : int
        Pass it as ``rng`` to get this result again.
    columns : tuple of str
        The column names, where X was a DataFrame.
    running : dict of str to tuple of float
        In a partial result, the split p-values so far of each unfinished hypothesis.
    notes : tuple of str
        Anything that needs attention; each was also issued as a warning.
    """

    hypotheses: tuple[HypothesisResult, ...]
    method: str
    null: str
    loss: str
    combine: str
    removal: str
    n_rows: int
    n_splits: int
    n_tried: int
    seed: int
    columns: tuple[str, ...]
    running: dict[str, tuple[float, ...]]
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> HypothesisResult:
        return {hypothesis.name: hypothesis for hypothesis in self.hypotheses}[name]

    @property
    def pvalues(self) -> pd.Series:
        """The p-values by name, not adjusted."""
        return pd.Series({h.name: h.pvalue for h in self.hypotheses}, dtype=float, name="pvalue")

    @property
    def masks(self) -> dict[str, np.ndarray]:
        """The features by name, as `relevance_test` takes them."""
        return {hypothesis.name: hypothesis.mask for hypothesis in self.hypotheses}

    def to_frame(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """One row per hypothesis, indexed by name."""
        columns = ["pvalue", "holm_pvalue", "fdr_pvalue", "risk_difference", "ci_low", "ci_high", "n_features"]
        columns += ["n_estimation", "n_inference", "perturbation", "split_pvalues", "method", "loss"]
        records = []
        for hypothesis in self.hypotheses:
            low, high = hypothesis.confidence_interval(confidence_level)
            extra = {"ci_low": low, "ci_high": high, "n_features": int(hypothesis.mask.sum())}
            records.append(vars(self) | vars(hypothesis) | extra)
        frame = pd.DataFrame(records, columns=["name", *columns]).set_index("name")
        return frame.dropna(axis="columns", how="all") if records else frame

    def summary(self, name: str, alpha: float = 0.05) -> str:
        """One plain sentence about one hypothesis, judged by its Holm-adjusted p-value."""
        hypothesis = self[name]
        figures = f"p = {hypothesis.pvalue:.2g}"
        if self.n_tried > 1:
            figures += f", or {hypothesis.holm_pvalue:.2g} allowing for the {self.n_tried} hypotheses tried"
        claim = f"“{name}” helps to predict the outcome beyond the other features ({figures})"
        if hypothesis.holm_pvalue <= alpha:
            return f"There is evidence that {claim}."
        return f"There is not enough evidence that {claim}, which does not show that it is irrelevant."

    def __repr__(self) -> str:
        table = self.to_frame().loc[:, :"ci_high"].to_string(float_format="{:.3g}".format)
        return f"RelevanceResult ({self.method}, {self.loss} loss, {self.n_rows} rows)\nNull: {self.null}\n{table}"
