"""Split rows into estimation and inference rows, keeping together those that are not independent."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.csgraph import connected_components

from ..errors import InputError
from .outcome import Outcome
from .rows import Data, as_frame, is_numeric

MIN_ROWS = 10
"""On each side of a split."""
MIN_UNITS = 5
"""Independent groups on the inference side."""
MIN_PER_CLASS = 4

_N0 = 2000
_HALF_UP_TO = 2500


@dataclass(frozen=True)
class Split:
    """Row numbers, in random order but with each unit's rows adjacent."""

    estimation: np.ndarray
    inference: np.ndarray


def log_ratio_sizes(n_rows: int) -> tuple[int, int]:
    """The numbers of estimation and inference rows under log-ratio splitting; halves below 2,000 rows.

    Examples
    --------
    >>> log_ratio_sizes(6000)
    (4774, 1226)
    """
    if n_rows <= _N0:
        return n_rows - n_rows // 2, n_rows // 2
    root = brentq(lambda x: x + _N0 * math.log(x) / (2 * math.log(_N0 / 2)) - n_rows, 1, n_rows)
    return math.ceil(root), n_rows - math.ceil(root)


def inference_size(ratio: float | str, n_rows: int) -> int:
    """The number of inference rows for a share, for "log-ratio" or for "root"."""
    if ratio == "log-ratio":
        return log_ratio_sizes(n_rows)[1]
    if ratio == "root":
        # Half of a small sample, but a vanishing share of a large one, so that the fits' errors fall faster than
        # the standard error does.
        return min(n_rows // 2, math.isqrt(_HALF_UP_TO * n_rows // 2))
    return round(float(ratio) * n_rows)


def independent_units(X: Data, outcome: Outcome, groups: Any) -> np.ndarray:
    """Number the rows from 0 so that rows of one group, and copies of one row, share a number."""
    copies = _copies(X, outcome)
    if groups is None:
        return copies
    labels = np.asarray(groups)
    if labels.shape not in {(len(X),), (len(X), 1)}:
        raise InputError(f"X has {len(X)} rows but groups has shape {labels.shape}. Give one label per row.")
    codes = pd.factorize(labels.ravel())[0]
    if (codes < 0).any():
        raise InputError("groups is missing in some rows. Give every row a label; a row may have one to itself.")
    links = sparse.coo_array((np.ones(len(X)), (copies, len(X) + codes)), shape=(2 * len(X), 2 * len(X)))
    return pd.factorize(connected_components(links, directed=False)[1][copies])[0]


def _copies(X: Data, outcome: Outcome) -> np.ndarray:
    """Equal rows, unless the columns take so few values that independent rows are often equal by chance."""
    n_rows = len(X)
    if is_numeric(X):
        digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in X)
        same_x = pd.factorize(np.frombuffer(digests, dtype=np.uint64))[0]
    else:
        same_x = pd.factorize(pd.util.hash_pandas_object(as_frame(X), index=False))[0]
    if same_x.max() == n_rows - 1:
        return same_x
    same_y = np.unique(outcome.y, axis=0, return_inverse=True)[1].ravel()
    same_both = pd.factorize(same_x * n_rows + same_y)[0]
    # Where y repeats too, rows may be copies. Keeping them together is always valid, and affordable among many.
    if same_both.max() < n_rows - 1 and same_x.max() + 1 >= max(50, n_rows / 20):
        return same_x

    enough = 20.0 * n_rows
    patterns = 1.0
    for position in np.ndindex(X.shape[1:]):
        patterns *= _effective_levels(X.iloc[:, position[0]] if isinstance(X, pd.DataFrame) else X[:, *position])
        if patterns > enough:
            break
    for same, possible in ((same_x, patterns), (same_both, patterns * _effective_levels(same_y))):
        if possible > enough and (same.max() + 1) ** 2 > n_rows:
            return same
    return np.arange(n_rows)


def _effective_levels(column: Any) -> float:
    """One over the chance that two rows agree."""
    counts = np.bincount(pd.factorize(column, use_na_sentinel=False)[0])
    return float(len(column) ** 2 / (counts**2).sum())


class Splitter:
    """Draws splits that are stratified by class and never cut a unit."""

    def __init__(self, units: np.ndarray, outcome: Outcome) -> None:
        self.units = units
        self._outcome = outcome
        self._sizes = np.bincount(units)
        self._strata = np.zeros(len(self._sizes), dtype=int)
        if outcome.classes is not None:
            self._check_classes(outcome.classes)
            # A unit belongs to its rarest class. Ties go by first appearance, so the labels' spelling plays no part.
            seen = pd.factorize(outcome.y)[0]
            commonest_first = np.argsort(-np.bincount(seen), kind="stable")
            np.maximum.at(self._strata, units, np.argsort(commonest_first)[seen])

    def _check_classes(self, classes: np.ndarray) -> None:
        pairs = np.unique(self.units * len(classes) + self._outcome.y)
        counts = np.bincount(pairs % len(classes))
        if counts.min() < MIN_PER_CLASS:
            raise InputError(
                f"The class {classes[counts.argmin()].item()!r} is too rare to split: it has {counts.min()} "
                f"independent rows or groups, and needs {MIN_PER_CLASS}. Drop it, or merge it with another class."
            )

    def draw(self, size: int, rng: np.random.Generator, among: np.ndarray | None = None) -> np.ndarray:
        """About ``size`` rows, in whole units, out of all rows or of those listed in ``among``."""
        candidates = rng.permutation(len(self._sizes) if among is None else np.unique(self.units[among]))
        strata = self._strata[candidates]
        # Spread each stratum evenly over (0, 1): every prefix of the order is then stratified.
        position = np.empty(len(candidates))
        for stratum in np.unique(strata):
            members = strata == stratum
            position[members] = (np.arange(members.sum()) + rng.uniform()) / members.sum()
        order = candidates[np.argsort(position)]
        chosen = order[np.cumsum(self._sizes[order]) - self._sizes[order] / 2 < size]
        return np.flatnonzero(np.isin(self.units, chosen))

    def split(self, size: int, rng: np.random.Generator, reserved: np.ndarray | None = None) -> Split:
        """A split with about ``size`` inference rows, none of them in ``reserved``."""
        rows = np.arange(len(self.units))
        inference = self.draw(size, rng, None if reserved is None else np.setdiff1d(rows, reserved))
        split = self.shuffled(np.setdiff1d(rows, inference), inference, rng)
        n_units = len(np.unique(self.units[inference]))
        if min(len(split.estimation), len(inference)) < MIN_ROWS:
            raise InputError(
                f"Too few rows: a split has {len(split.estimation)} to fit on and {len(inference)} to test on, "
                f"and each side needs {MIN_ROWS}. Bring more rows, or change ratio."
            )
        if n_units < MIN_UNITS:
            raise InputError(
                f"Too few groups: a split has {n_units} independent groups or distinct rows to test on, "
                f"and needs {MIN_UNITS}. Bring more, or raise ratio."
            )
        if self._outcome.classes is not None and len(np.unique(self._outcome.y[split.estimation])) < 2:
            raise InputError("A class is too rare for this split, which leaves one class to fit on. Lower ratio.")
        return split

    def shuffled(self, estimation: np.ndarray, inference: np.ndarray, rng: np.random.Generator) -> Split:
        """Order each side at random, since learners take their validation rows from the end."""
        rank = rng.permutation(len(self._sizes))[self.units]
        return Split(*(rows[np.argsort(rank[rows], kind="stable")] for rows in (estimation, inference)))
