"""The checked data, learner and loss that every test works on, and the fits that they share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InferenceWarning, InputError
from ..validation import one_of, root_seed
from .learners import Learner, as_learner
from .losses import Loss, resolve_loss, task_of
from .outcome import Outcome, read_outcome
from .result import RelevanceResult
from .rows import Data, block, check_data, put, take, typical_row
from .running import Runner, check_cancelled
from .spelling import usual_spelling
from .splitting import MIN_ROWS, Split, Splitter, independent_units


class Stream(IntEnum):
    """The uses of randomness. Each has a stream per split, so results depend on no order of work."""

    SPLIT = 0
    FIT = 1
    REMOVE = 2
    TEST = 3
    RESERVE = 4
    TUNE = 5


@dataclass(frozen=True)
class Fit:
    """A model, and its predictions for a split's inference rows."""

    model: Any
    prediction: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a worker needs, sent to it once."""

    learner: Learner
    X: Data
    outcome: Outcome
    loss: Loss
    splitter: Splitter
    fit_params: dict[str, Any]
    removal: str
    seed: int

    def runner(self, n_jobs: int | None) -> Runner:
        """Runs jobs that take this problem as their first argument."""
        return Runner(self, n_jobs, self.learner.prefer, self.learner.spare_threads(self.X, self.fit_params))

    def rng(self, stream: Stream, index: int = 0) -> np.random.Generator:
        """The generator for one use in one split."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(stream, index)))

    def fit(self, X: Data, rows: np.ndarray, index: int) -> Any:
        """Fit to ``X``, some version of the given rows. All fits of a split share a seed, so they differ less."""
        check_cancelled()
        seed = int(self.rng(Stream.FIT, index).integers(2**31))
        with _blaming_the_learner():
            return self.learner.fit(X, self.outcome[rows], seed, self.fit_params_for(rows))

    def fit_params_for(self, rows: np.ndarray) -> dict[str, Any]:
        """The fit parameters, with those that have one value per row, such as weights, cut to these rows."""
        return {
            name: np.asarray(value)[rows]
            if isinstance(value, list | np.ndarray | pd.Series) and len(value) == len(self.X)
            else value
            for name, value in self.fit_params.items()
        }

    def predict(self, model: Any, X: Data) -> np.ndarray:
        """Finite predictions. The learner may overwrite ``X``."""
        check_cancelled()
        with _blaming_the_learner():
            prediction = self.learner.predict(model, X, self.outcome)
        if len(prediction) != len(X):
            raise InputError(f"The learner gave {len(prediction)} predictions for {len(X)} rows.")
        if not np.isfinite(prediction).all() or np.median(np.abs(prediction)) > 1e4 * np.abs(self.outcome.y).max():
            raise InputError(
                "The learner predicts NaN or huge values: its fit diverged, or X has missing cells that it cannot use. "
                "Lower its learning rate, scale X, or impute the cells."
            )
        return prediction

    def fit_full(self, split: Split, index: int) -> Fit:
        """Fit with every feature."""
        model = self.fit(take(self.X, split.estimation), split.estimation, index)
        return Fit(model, self.predict(model, take(self.X, split.inference)))

    def predict_without(self, mask: np.ndarray, split: Split, index: int) -> np.ndarray:
        """Refit without the features, and predict the inference rows without them."""
        rng = self.rng(Stream.REMOVE, index)
        X = take(self.X, split.estimation)
        # Many estimators fail when every column is constant, so all features at once are always permuted.
        fill = typical_row(block(X, mask)) if self.removal == "mask" and not mask.all() else None

        def removed(X: Data) -> Data:
            return put(X, mask, take(block(X, mask), rng.permutation(len(X))) if fill is None else fill)

        model = self.fit(removed(X), split.estimation, index)
        del X
        return self.predict(model, removed(take(self.X, split.inference)))

    def result(self, notes: tuple[str, ...] = (), **fields: Any) -> RelevanceResult:
        """A result that describes this problem."""
        columns = tuple(map(str, self.X.columns)) if isinstance(self.X, pd.DataFrame) else ()
        known: dict[str, Any] = {
            "loss": self.loss.name,
            "removal": self.removal,
            "n_rows": len(self.X),
            "seed": self.seed,
        }
        return RelevanceResult(columns=columns, notes=self.learner.notes + notes, **known | fields)


@contextmanager
def _blaming_the_learner() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The learner failed on these data: {error}") from error


def prepare(
    learner: Any,
    X: Any,
    y: Any,
    *,
    loss: Any = "auto",
    removal: str = "mask",
    pretrained: bool = False,
    fit_params: Mapping[str, Any] | None = None,
    groups: Any = None,
    rng: Any = None,
) -> Problem:
    """Check the arguments that all the tests share."""
    removal = usual_spelling(removal, ("mask", "permute"))
    one_of("removal", removal, ("mask", "permute"))
    X = check_data(X)
    if len(X) < 2 * MIN_ROWS:
        raise InputError(f"Too few rows: X has {len(X)}, and a relevance test needs at least {2 * MIN_ROWS}.")
    if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame) and _reordered(X.index, y.index):
        raise InputError("X and y have the same index in different orders. Pass y.loc[X.index], or y.to_numpy().")
    wrapped = as_learner(learner, pretrained)
    outcome = read_outcome(y, len(X), wrapped.task or task_of(loss))
    wrapped.check(X, outcome, fit_params or {})
    for note in wrapped.notes:
        warnings.warn(note, InferenceWarning, stacklevel=4)
    return Problem(
        learner=wrapped,
        X=X,
        outcome=outcome,
        loss=resolve_loss(loss, outcome, wrapped.class_loss),
        splitter=Splitter(independent_units(X, outcome, groups), outcome),
        fit_params=dict(fit_params or {}),
        removal=removal,
        seed=root_seed(rng),
    )


def _reordered(first: pd.Index, second: pd.Index) -> bool:
    return len(first) == len(second) and not first.equals(second) and set(first) == set(second)
