"""Apply one task to many items through joblib: in this process, in several, or on a Dask cluster."""

from __future__ import annotations

import itertools
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from ..errors import InputError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_REPORT_SECONDS = 0.1
_CHUNK_SECONDS = 0.25  # long beside the cost of sending a chunk, short beside a person's patience

_worker = threading.local()


def stream(seed: int, *key: int) -> np.random.Generator:
    """Return the stream that belongs to ``key``, which is the same wherever and whenever it is asked for."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


def spread(
    task: Callable[[Item], Outcome], items: Iterable[Item], total: int, n_jobs: int | None
) -> Generator[list[Outcome], None, None]:
    """Yield the outcomes in the order of the items, a few at a time. Close the generator to stop the work.

    In order, because how long a test takes depends on its result: those that finish first are not a fair sample.
    """
    import joblib

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None, a positive number of workers, or -1 for all cores; got {n_jobs!r}.")
    workers = joblib.effective_n_jobs(n_jobs)
    client = getattr(joblib.parallel.get_active_backend()[0], "client", None)
    if total == 0 or (workers == 1 and (client is None or n_jobs == 1)):
        yield from _here(task, items)
        return

    pace = 0.0  # items a second on one worker, as last measured

    def chunks() -> Iterator[list[Item]]:
        source, left = iter(items), total
        while left > 0:
            size = max(1, min(int(pace * _CHUNK_SECONDS), left // (2 * workers)))
            left -= size
            yield list(itertools.islice(source, size))

    key, parcel = uuid.uuid4().hex, _parcel(task, client)
    results = joblib.Parallel(n_jobs, batch_size=1, return_as="generator")(
        joblib.delayed(_run_chunk)(key, parcel, chunk) for chunk in chunks()
    )
    try:
        for outcomes, seconds in results:
            pace = min(len(outcomes) / seconds, 8 * len(outcomes) / _CHUNK_SECONDS)  # a few quick items prove little
            yield outcomes
    finally:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # joblib warns of the dropped chunks
            results.close()


def _here(task: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[list[Outcome]]:
    outcomes: list[Outcome] = []
    due = time.monotonic() + _REPORT_SECONDS
    for item in items:
        outcomes.append(task(item))
        if time.monotonic() >= due:
            yield outcomes
            outcomes, due = [], time.monotonic() + _REPORT_SECONDS
    if outcomes:
        yield outcomes


def _parcel(task: Callable[..., Any], client: Any) -> Any:
    """Pickle the task once, in a form that reaches each worker once: joblib maps a large array into memory."""
    import cloudpickle

    pickled = cloudpickle.dumps(task)
    if client is None:
        return np.frombuffer(pickled, np.uint8)
    # joblib would scatter an array, and scattered data dies with its worker. Dask can make a task's result again.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "Sending large graph"
        return client.submit(bytes, pickled, pure=False)


def _run_chunk(key: str, parcel: Any, items: list[Any]) -> tuple[list[Any], float]:
    """Run on a worker, which keeps the task between chunks, and with it compiled networks and traced models."""
    import joblib

    if getattr(_worker, "key", None) != key:
        _worker.task, _worker.key = pickle.loads(parcel), key
    start = time.perf_counter()
    with joblib.parallel_config(backend="sequential"):  # the other workers are busy with chunks of their own
        outcomes = [_worker.task(item) for item in items]
    return outcomes, max(time.perf_counter() - start, 1e-9)
