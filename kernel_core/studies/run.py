"""Repeat tests on fresh data sets."""

from __future__ import annotations

import copy
import os
import time
import warnings
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..errors import Cancelled, InferenceWarning, InputError, LimitError, NoRegionError
from ..progress import Progress, ProgressOption, reporting
from ..validation import root_seed, whole_number
from .fingerprint import fingerprint
from .record import Record
from .result import Outcome, Repeat, StudyResult, Tally
from .spread import spread, stream

Test: TypeAlias = Callable[[Any, np.random.Generator], Any]

MAX_REPEATS = 10_000_000
_REPORT_SECONDS = 0.1
_HOPELESS = 10  # a test that refuses this many data sets from the start has wrong settings, not bad luck


def run_study(
    source: Callable[[np.random.Generator], Any],
    tests: Test | Mapping[str, Test],
    n_repeats: int = 1000,
    *,
    rng: np.random.Generator | int | None = None,
    n_jobs: int | None = None,
    record: str | os.PathLike[str] | None = None,
    previous: StudyResult | None = None,
    progress: ProgressOption = None,
) -> StudyResult:
    """Draw data sets, run every test on each, and collect the p-values.

    Each repeat has random streams of its own, one for the data and one for each test, so the p-values depend neither
    on how the work is spread or interrupted, nor on which other tests are in the study.

    Parameters
    ----------
    source : callable
        ``source(rng)`` returns one data set, drawn with the generator that it is given. See `Images`.
    tests : callable or dict of callables
        ``test(data, rng)`` returns a p-value, a result with ``pvalue`` or ``pvalues``, or a dict of those. See
        `image_tests` and `Relevance`. A `NoRegionError` is counted as "no region", and any other `InputError` as a
        failure, with its reason; all other exceptions end the study.
    n_repeats : int
        How many repeats the study has in all, those of ``record`` or ``previous`` included.
    rng : int or Generator, optional
        By default a fresh seed, or that of the study which is continued.
    n_jobs : int, optional
        Worker processes, as in joblib; -1 uses all cores. ``joblib.parallel_config`` chooses another backend.
    record : path, optional
        A folder to write the repeats to as they finish. The same call again resumes from it. A folder that was
        written with another source, other tests or another seed is refused.
    previous : StudyResult, optional
        A result to continue, under the same conditions.
    progress : callable or bool, optional
        Gets the study so far in ``partial``, at most ten times a second; so does a `Cancelled` that it raises.

    Returns
    -------
    StudyResult

    Examples
    --------
    >>> from scipy.stats import norm
    >>> tests = {"first": lambda x, rng: norm.sf(x[0]), "largest": lambda x, rng: norm.sf(x.max())}
    >>> study = run_study(lambda rng: rng.standard_normal(10), tests, 200, rng=0)
    >>> (study.to_frame()["uniformity"] > 0.01).to_dict()
    {'first': True, 'largest': False}
    """
    named = dict(tests) if isinstance(tests, Mapping) else {"": tests}
    _validate(source, named, n_repeats)
    if record is not None and previous is not None:
        raise InputError("Give record= or previous=, not both: a record continues by itself.")
    seed, settings = root_seed(rng), fingerprint((source, named))

    book = None
    if record is not None:
        folder = Path(record).expanduser()
        book = Record.find(folder)
        previous = book.read(n_repeats) if book else None
        book = book or Record.begin(folder, list(named), seed, settings)
    if previous is not None:
        _check_continues(previous, settings, None if rng is None else seed, n_repeats, record)
        seed = previous.seed
    tally = Tally(list(named), n_repeats, seed, settings)
    if previous is not None:
        tally.take_over(previous)

    task = _Repeater(source, named, seed)
    left = range(tally.done, n_repeats)
    due = 0.0
    with reporting(progress) as report, closing(spread(task, left, len(left), n_jobs)) as chunks:
        for repeats in chunks:
            start = tally.done
            tally.add(repeats)
            study = tally.result()
            _raise_if_hopeless(study, min(_HOPELESS, n_repeats))
            if book is not None:
                book.append(start, repeats)
            if time.monotonic() >= due or tally.done == n_repeats:
                due = time.monotonic() + _REPORT_SECONDS
                try:
                    report(Progress(tally.done, n_repeats, f"{tally.done:,} of {n_repeats:,} repeats", study))
                except Cancelled as cancelled:
                    cancelled.partial = study
                    raise

    study = tally.result()
    for test, reasons in study.failures.items():
        if reasons:
            message = f"{_called(test)} failed in {sum(reasons.values())} of {n_repeats} repeats: {next(iter(reasons))}"
            warnings.warn(message, InferenceWarning, stacklevel=2)
    return study


@dataclass(frozen=True)
class _Repeater:
    source: Callable[[np.random.Generator], Any]
    tests: dict[str, Test]
    seed: int

    def __call__(self, index: int) -> Repeat:
        data = self.source(stream(self.seed, index))
        repeat: Repeat = []
        for name, test in self.tests.items():
            # Two more words in the key, so that this is no stream that the source could spawn from its own.
            rng = stream(self.seed, index, 2**32 - 1, zlib.crc32(name.encode()))
            own = _copied(data) if len(self.tests) > 1 else data
            start = time.perf_counter()
            outcome: Outcome
            try:
                result = test(own, rng)
            except NoRegionError:
                outcome = None
            except InputError as error:
                outcome = str(error)
            else:
                outcome = _pvalues(result, name) or None
            repeat.append((outcome, time.perf_counter() - start))
        return repeat


def _copied(data: Any) -> Any:
    """Copy arrays and tables, so that a test which works in place changes nothing for the next."""
    if type(data) in (tuple, list):
        return type(data)(map(_copied, data))
    if type(data) is dict:
        return {key: _copied(part) for key, part in data.items()}
    return copy.copy(data) if isinstance(data, np.ndarray) or hasattr(data, "iloc") else data


def _called(test: str) -> str:
    return f"The test {test!r}" if test else "The test"


def _pvalues(result: Any, test: str) -> dict[str, float]:
    result = getattr(result, "pvalues", result)
    pvalues = {}
    for hypothesis, value in result.items() if hasattr(result, "items") else [("", result)]:
        value = getattr(value, "pvalue", value)
        if isinstance(value, bool) or not isinstance(value, float | int | np.floating) or not 0 <= value <= 1:
            raise InputError(
                f"{_called(test)} returned {value!r:.80}. It must return a p-value between 0 and 1, a result with "
                "pvalue or pvalues, or a dict of those; where there is nothing to test, raise NoRegionError."
            )
        pvalues[str(hypothesis)] = float(value)
    return pvalues


def _validate(source: Any, tests: dict[str, Test], n_repeats: int) -> None:
    if not callable(source):
        raise InputError(f"source must be a function from a generator to one data set, got {type(source).__name__}.")
    if not tests or not all(isinstance(name, str) and callable(test) for name, test in tests.items()):
        raise InputError("tests must be a function test(data, rng), or a dict from names to such functions.")
    if whole_number("n_repeats", n_repeats, 1) > MAX_REPEATS:
        raise LimitError(f"n_repeats is {n_repeats:,}, and the limit is {MAX_REPEATS:,}. Run several studies.")


def _check_continues(earlier: StudyResult, settings: str, seed: int | None, n_repeats: int, folder: Any) -> None:
    what = "The previous study" if folder is None else f"The study in {str(folder)!r}"
    remedy = "leave previous= out" if folder is None else "give a new folder; read_record still opens this one"
    if not settings.startswith(earlier.settings):  # the first release recorded only the first part
        raise InputError(
            f"{what} was run under other settings: the source, the tests or a variable that they read has changed. "
            f"(A Keras model counts with its weights; pass a learner as the function that builds it.) "
            f"Restore them, or {remedy}."
        )
    if seed not in (None, earlier.seed):
        raise InputError(f"{what} has the seed {earlier.seed}. Pass that as rng, or {remedy}.")
    if earlier.n_repeats > n_repeats:
        raise InputError(f"{what} already has {earlier.n_repeats} repeats, and n_repeats counts them. Ask for more.")


def _raise_if_hopeless(study: StudyResult, patience: int) -> None:
    for test, reasons in study.failures.items():
        if sum(reasons.values()) == study.n_repeats >= patience:
            raise InputError(f"{_called(test)} failed on every data set: {next(iter(reasons))}")
