"""Run fits through joblib, and stay able to cancel while one is under way."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any, TypeAlias

from joblib import Parallel, delayed

from ..errors import Cancelled

Job: TypeAlias = tuple[Any, ...]
"""A function, and its arguments after the shared first one."""

_HEARTBEAT = 0.1
_ATTEMPTS = 3
_local = threading.local()


def check_cancelled() -> None:
    """Raise `Cancelled` if the run that this thread works for has ended. Long loops call it."""
    stop = getattr(_local, "stop", None)
    if stop is not None and stop.is_set():
        raise Cancelled


class _Stop(threading.Event):
    """A flag that threads share. A copy sent to another process is never set: joblib ends those workers."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stop, ()


def _work(shared: Any, stop: _Stop, key: Hashable, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    _local.stop = stop
    try:
        check_cancelled()
        return key, function(shared, *arguments)
    finally:
        _local.stop = None


def run_jobs(
    shared: Any,
    jobs: Mapping[Any, Job],
    on_result: Callable[[Any, Any], object],
    *,
    n_jobs: int | None,
    prefer: str,
    heartbeat: Callable[[], object] | None = None,
) -> None:
    """Call ``function(shared, *arguments)`` for each job, and hand each key and value to ``on_result`` in order.

    ``on_result`` and ``heartbeat`` run in the caller's thread, the latter ten times a second; either may raise.
    ``shared`` is an argument of its own so that Dask sends it to each worker once.
    """
    left = dict(jobs)
    for attempt in range(1, _ATTEMPTS + 1):
        if not left:
            return
        stop = _Stop()
        # Made here, because the active backend is local to the caller's thread.
        parallel = Parallel(n_jobs=n_jobs, prefer=prefer, return_as="generator", batch_size=1)
        calls = [delayed(_work)(shared, stop, key, *job) for key, job in left.items()]
        try:
            with closing(parallel(calls) if heartbeat is None else _watched(parallel, calls, heartbeat)) as results:
                try:
                    for key, value in results:
                        del left[key]
                        on_result(key, value)
                finally:
                    stop.set()
        except CancelledError:
            # Dask cancels the jobs whose data died with a worker. Sending it again is enough.
            if attempt == _ATTEMPTS:
                raise


def _watched(parallel: Parallel, calls: list[Any], heartbeat: Callable[[], object]) -> Iterator[Any]:
    """Run the calls in another thread, so that a cancellation never waits for a fit that cannot be interrupted."""
    inbox: queue.Queue[Any] = queue.Queue()
    abandoned = threading.Event()

    def consume() -> None:
        try:
            for result in parallel(calls):
                if abandoned.is_set():
                    raise Cancelled
                inbox.put(result)
        except BaseException as error:
            inbox.put(error)

    threading.Thread(target=consume, name="relevance fits").start()
    try:
        for _ in calls:
            while True:
                try:
                    result = inbox.get(timeout=_HEARTBEAT)
                    break
                except queue.Empty:
                    heartbeat()
            if isinstance(result, BaseException):
                raise result
            yield result
    finally:
        abandoned.set()
