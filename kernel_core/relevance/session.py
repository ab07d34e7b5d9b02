"""A relevance test to which hypotheses can be added, one after another."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InferenceWarning, InputError
from ..progress import Progress, ProgressOption, reporting
from .combining import combine_pvalues
from .features import resolve_features
from .methods import NULLS, SplitResult, check_settings, refit_and_judge
from .problem import Fit, Problem, Stream, prepare
from .result import HypothesisResult, RelevanceResult, adjusted
from .rows import Data, take
from .running import Job
from .splitting import MIN_ROWS, Split, inference_size
from .tuning import PERTURBATIONS, RATIOS, TUNING_SHARE, NullGap, choose, measure_null


@dataclass(eq=False)
class _Trial:
    """One set of features that has been tried. ``size``, its number of inference rows, is None until it is tuned."""

    mask: np.ndarray
    size: int | None
    perturbation: float | None
    splits: dict[int, SplitResult] = field(default_factory=dict)
    pvalue: float | None = None


class RelevanceSession:
    """Explore some rows, choose features, test them, and choose more, without spoiling the p-values.

    The exploration rows are fitted on but never tested on, so features chosen by looking at them count as chosen
    beforehand. The models with every feature are fitted once. The adjusted p-values count every set of features
    ever submitted, also if it was cancelled, changed or removed.

    Parameters
    ----------
    learner, X, y
        As for `relevance_test`, as are the arguments not listed here.
    explore : float
        The share of rows set aside to look at, from 0 to 0.4.

    Attributes
    ----------
    exploration_rows : ndarray of int

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> session = RelevanceSession(Ridge(), X[:, :2], X[:, 0] + X[:, 2], rng=0)
    >>> _ = session.test({"guess": [1]})
    >>> session.remove("guess")
    >>> result = session.test({"better": [0]})
    >>> list(result.pvalues.index), result.n_tried
    (['better'], 2)
    """

    def __init__(
        self,
        learner: Any,
        X: Any,
        y: Any,
        *,
        explore: float = 0.2,
        method: str = "pcm",
        n_splits: int = 5,
        combine: str = "hommel",
        ratio: float | str = "auto",
        perturbation: float | str = 1.0,
        n_jobs: int | None = None,
        **options: Any,
    ) -> None:
        if not 0 <= explore <= TUNING_SHARE:
            raise InputError(f"explore must be a share between 0 and {TUNING_SHARE}; got {explore!r}.")
        self._settings = settings = check_settings(method, n_splits, combine, ratio, perturbation)
        self._problem = problem = prepare(learner, X, y, **options)
        self._n_jobs = n_jobs
        n_rows = len(problem.X)

        # Draws from one stream are nested, so the tuning rows include the exploration rows.
        shares = (explore, TUNING_SHARE if settings.adaptive else explore)
        self.exploration_rows, self._reserved = (
            problem.splitter.draw(round(share * n_rows), problem.rng(Stream.RESERVE)) for share in shares
        )
        if settings.adaptive and len(np.unique(problem.splitter.units[self._reserved])) < 2 * MIN_ROWS:
            raise InputError("Too few rows or groups for adaptive tuning, which needs 50. Fix ratio and perturbation.")
        if settings.ratio == "adaptive":
            self._sizes = [max(inference_size(ratio, n_rows), MIN_ROWS) for ratio in RATIOS]
        else:
            self._sizes = [inference_size(settings.ratio, n_rows)]
        if max(self._sizes) > n_rows - round(shares[1] * n_rows):
            raise InputError(f"ratio must be at most {1 - shares[1]:g}: the other rows are for exploring or tuning.")
        self._splits = {
            (size, index): problem.splitter.split(size, problem.rng(Stream.SPLIT, index), self._reserved)
            for size in self._sizes
            for index in range(n_splits)
        }
        self._full: dict[tuple[int | None, int], Fit] = {}
        self._trials: dict[bytes, _Trial] = {}
        self._named: dict[str, _Trial] = {}
        self._notes: tuple[str, ...] = ()

    @property
    def exploration(self) -> tuple[Data, np.ndarray]:
        """X and y of the exploration rows: all that may be looked at when choosing features."""
        outcome = self._problem.outcome[self.exploration_rows]
        y = outcome.plain if outcome.classes is None else outcome.classes[outcome.y]
        return take(self._problem.X, self.exploration_rows), y

    @property
    def result(self) -> RelevanceResult:
        """The hypotheses that have finished and have not been removed."""
        named = dict(self._named)
        shown = {name: trial for name, trial in named.items() if trial.pvalue is not None}
        hidden = [trial for trial in list(self._trials.values()) if trial not in shown.values()]
        hypotheses = [self._summarize(name, trial) for name, trial in shown.items()]
        return self._problem.result(
            hypotheses=adjusted(hypotheses, [1.0 if trial.pvalue is None else trial.pvalue for trial in hidden]),
            method=self._settings.method,
            null=NULLS[self._settings.method],
            combine=self._settings.combine,
            n_splits=self._settings.n_splits,
            n_tried=len(shown) + len(hidden),
            notes=self._notes,
            running={
                name: tuple(split.pvalue for split in trial.splits.values())
                for name, trial in named.items()
                if name not in shown
            },
        )

    def remove(self, name: str) -> None:
        """Drop a hypothesis from the results. The adjustments still count it."""
        self._named.pop(name, None)

    def test(self, features: Any, progress: ProgressOption = None) -> RelevanceResult:
        """Add or replace hypotheses, make the fits that they still need, and return all the results.

        ``progress`` is called in this thread after each fit, with the result so far, and ten times a second in
        between. Any exception carries the result so far as ``partial``; testing again resumes from there.
        """
        masks = resolve_features(features, self._problem.X)
        settings = self._settings
        fixed = settings.method == "one-split" and not settings.adaptive
        for name, mask in masks.items():
            new = _Trial(
                mask, None if settings.adaptive else self._sizes[0], float(settings.perturbation) if fixed else None
            )
            self._named[name] = self._trials.setdefault(np.packbits(mask).tobytes(), new)
        trials = {self._named[name]: name for name in masks}
        try:
            with reporting(progress) as report:
                self._run(trials, report, watch=callable(progress))
        except BaseException as error:
            error.partial = self.result  # type: ignore[attr-defined]
            raise
        return self.result

    def _run(self, names: dict[_Trial, str], report: Callable[[Progress], object], watch: bool) -> None:
        trials, n_splits = list(names), self._settings.n_splits
        runner = self._problem.runner(self._n_jobs)
        untuned = [number for number, trial in enumerate(trials) if trial.size is None]
        missing = [(number, i) for number, trial in enumerate(trials) for i in range(n_splits) if i not in trial.splits]
        done, total = 0, len(untuned) + len(missing) + max(n_splits - len(self._full), 0)

        def stage(jobs: Mapping[Any, Job], store: Callable[[Any, Any], object], describe: Callable[[Any], str]) -> None:
            waiting = list(jobs)

            def announce(partial: RelevanceResult | None = None) -> None:
                report(
                    Progress(done, max(total, done + len(waiting)), describe(waiting[0]) if waiting else "", partial)
                )

            def on_result(key: Any, value: Any) -> None:
                nonlocal done
                store(key, value)
                waiting.remove(key)
                done += 1
                announce(self.result if watch else None)

            if jobs:
                announce()
            runner.run(jobs, on_result, announce if watch else None)

        stage(
            {number: (measure_null, trials[number].mask, self._reserved) for number in untuned},
            lambda number, gap: self._tune(trials[number], names[trials[number]], gap),
            lambda number: f"Tuning for {names[trials[number]]}",
        )
        needed = dict.fromkeys((trials[number].size, index) for number, index in missing)
        stage(
            {key: (Problem.fit_full, self._split(*key), key[1]) for key in needed if key not in self._full},
            self._keep_full,
            lambda key: f"Fitting with every feature, split {key[1] + 1} of {n_splits}",
        )
        stage(
            {(number, index): self._job(trials[number], index) for number, index in missing},
            lambda key, split: self._record(trials[key[0]], key[1], split),
            lambda key: f"Testing {names[trials[key[0]]]}, split {key[1] + 1} of {n_splits}",
        )

    def _split(self, size: int | None, index: int) -> Split:
        assert size is not None
        return self._splits[size, index]

    def _tune(self, trial: _Trial, name: str, gap: NullGap) -> None:
        rho = self._settings.perturbation
        grid = None if self._settings.method == "two-split" else PERTURBATIONS if rho == "adaptive" else (float(rho),)
        trial.size, trial.perturbation, safe = choose(gap, self._sizes, grid, len(self._problem.X))
        if not safe:
            self._notes += (
                f"No setting was sure to keep the level for {name!r}, so the most cautious one is used: this learner "
                "may gain even from useless copies of other features. Prefer method='pcm'.",
            )
            warnings.warn(self._notes[-1], InferenceWarning, stacklevel=2)

    def _keep_full(self, key: tuple[int, int], fit: Fit) -> None:
        self._full[key] = fit if self._settings.method == "pcm" else Fit(None, fit.prediction)

    def _job(self, trial: _Trial, index: int) -> Job:
        split, full = self._split(trial.size, index), self._full[trial.size, index]
        return refit_and_judge, self._settings.method, trial.perturbation, trial.mask, split, index, full

    def _record(self, trial: _Trial, index: int, split: SplitResult) -> None:
        trial.splits = dict(sorted({**trial.splits, index: split}.items()))
        if len(trial.splits) == self._settings.n_splits:
            trial.pvalue = combine_pvalues([split.pvalue for split in trial.splits.values()], self._settings.combine)

    def _summarize(self, name: str, trial: _Trial) -> HypothesisResult:
        assert trial.pvalue is not None
        splits, first = trial.splits.values(), self._split(trial.size, 0)
        return HypothesisResult(
            name=name,
            mask=trial.mask,
            pvalue=trial.pvalue,
            split_pvalues=tuple(split.pvalue for split in splits),
            risk_difference=sum(split.risk_difference for split in splits) / len(splits),
            # The mean of the standard errors bounds that of the mean, however much the splits overlap.
            stderr=sum(split.stderr for split in splits) / len(splits),
            n_estimation=len(first.estimation),
            n_inference=len(first.inference),
            perturbation=trial.perturbation,
        )
