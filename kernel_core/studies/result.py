"""The result of a study, and the running tally that it is a snapshot of."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .calibration import rejection_rate, uniformity

if TYPE_CHECKING:
    import pandas as pd

Outcome: TypeAlias = dict[str, float] | str | None
"""What one test gave on one data set: p-values by hypothesis, the reason why it failed, or None for no region."""

Repeat: TypeAlias = list[tuple[Outcome, float]]
"""Each test's outcome and seconds, in the order of the tests."""


@dataclass(frozen=True, eq=False)
class StudyResult:
    """The p-values of repeated tests, with an account of the repeats that gave none.

    Attributes
    ----------
    n_repeats : int
    by_repeat : dict
        ``by_repeat[test][hypothesis]`` has one entry for each repeat, NaN where there is no p-value. The hypothesis
        is "" for a test that gives a single p-value.
    no_region : dict
        For each test, the number of repeats in which the network marked nothing to test.
    failures : dict
        For each test, how often it refused a data set, by reason.
    seconds : dict
        The time spent in each test, added over the workers.
    seed : int
        Pass it as ``rng`` to get the same study again.
    settings : str
        A digest of the source and the tests, which a study that continues this one must match.
    """

    n_repeats: int
    by_repeat: dict[str, dict[str, np.ndarray]]
    no_region: dict[str, int]
    failures: dict[str, dict[str, int]]
    seconds: dict[str, float]
    seed: int
    settings: str

    def _series(self) -> list[tuple[str, str, np.ndarray]]:
        return [
            (test, ": ".join(filter(None, (test, hypothesis))) or "p-value", values)
            for test, hypotheses in self.by_repeat.items()
            for hypothesis, values in (hypotheses or {"": np.full(self.n_repeats, np.nan)}).items()
        ]

    @property
    def pvalues(self) -> dict[str, np.ndarray]:
        """The p-values of each test and hypothesis, without the repeats that gave none: what `QQPlot` takes."""
        return {name: _given(values) for _, name, values in self._series()}

    @property
    def aligned_pvalues(self) -> dict[str, np.ndarray]:
        """As `pvalues`, but with an entry for each repeat, which is NaN where it gave none."""
        return {name: values for _, name, values in self._series()}

    def to_frame(self, alpha: float = 0.05, level: float = 0.95) -> pd.DataFrame:
        """Return a row for each test and hypothesis.

        ``rate`` is ``rejected / detected``, with its binomial interval at ``level`` in ``low`` and ``high``: the
        false-positive rate on null data, and otherwise the power. ``uniformity`` is a Kolmogorov–Smirnov p-value.
        """
        import pandas as pd

        rows = {}
        for test, name, values in self._series():
            rate = rejection_rate(_given(values), alpha, level)
            rows[name] = {
                "repeats": self.n_repeats,
                "no_region": self.no_region[test],
                "failed": sum(self.failures[test].values()),
                "detected": rate.n,
                "rejected": rate.rejected,
                "rate": rate.rate,
                "low": rate.low,
                "high": rate.high,
                "uniformity": uniformity(_given(values)),
                "seconds": self.seconds[test],
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("test")

    def summary(self, alpha: float = 0.05) -> str:
        """Say in one sentence how often each test rejected."""
        clauses = []
        for test, name, values in self._series():
            rate = rejection_rate(_given(values), alpha)
            clause = f"{name} gave no p-value"
            if rate.n:
                clause = (
                    f"{name} rejected {rate.rate:.1%} of {rate.n:,} (95% interval {rate.low:.1%} to {rate.high:.1%})"
                )
            left_out = {"had no region": self.no_region[test], "failed": sum(self.failures[test].values())}
            clauses.append(clause + "".join(f", and {count:,} {why}" for why, count in left_out.items() if count))
        return f"In {self.n_repeats:,} repeats, at level {alpha:g}: {'; '.join(clauses)}."

    def __repr__(self) -> str:
        return f"StudyResult({self.summary()})"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.3g}".format)


def _given(pvalues: np.ndarray) -> np.ndarray:
    return pvalues[~np.isnan(pvalues)]


class Tally:
    """Collects repeats in their order. Snapshots share its arrays, whose filled part never changes."""

    def __init__(self, tests: list[str], capacity: int, seed: int, settings: str) -> None:
        self.done = 0
        self._capacity, self._seed, self._settings = capacity, seed, settings
        self._values: dict[str, dict[str, np.ndarray]] = {test: {} for test in tests}
        self._no_region = dict.fromkeys(tests, 0)
        self._failures: dict[str, Counter[str]] = {test: Counter() for test in tests}
        self._seconds = dict.fromkeys(tests, 0.0)

    def take_over(self, earlier: StudyResult) -> None:
        """Start from the repeats of an earlier result."""
        self.done = earlier.n_repeats
        self._no_region.update(earlier.no_region)
        self._seconds.update(earlier.seconds)
        for test, hypotheses in earlier.by_repeat.items():
            self._failures[test].update(earlier.failures[test])
            for hypothesis, values in hypotheses.items():
                self._column(test, hypothesis)[: self.done] = values

    def add(self, repeats: list[Repeat]) -> None:
        for repeat in repeats:
            for test, (outcome, seconds) in zip(self._values, repeat, strict=True):
                self._seconds[test] += seconds
                if outcome is None:
                    self._no_region[test] += 1
                elif isinstance(outcome, str):
                    self._failures[test][outcome] += 1
                else:
                    for hypothesis, pvalue in outcome.items():
                        self._column(test, hypothesis)[self.done] = pvalue
            self.done += 1

    def _column(self, test: str, hypothesis: str) -> np.ndarray:
        if hypothesis not in self._values[test]:
            self._values[test][hypothesis] = np.full(self._capacity, np.nan)
        return self._values[test][hypothesis]

    def result(self) -> StudyResult:
        return StudyResult(
            self.done,
            {
                test: {hypothesis: values[: self.done] for hypothesis, values in hypotheses.items()}
                for test, hypotheses in self._values.items()
            },
            dict(self._no_region),
            {test: dict(reasons) for test, reasons in self._failures.items()},
            dict(self._seconds),
            self._seed,
            self._settings,
        )
