"""Run fits through joblib, and stay able to cancel while one is under way."""

from __future__ import annotations

import queue
import threading
import warnings
from collections.abc import Callable, Generator, Mapping
from functools import cached_property, partial
from numbers import Integral
from typing import Any, TypeAlias

from joblib import Parallel, cpu_count, delayed
from joblib.parallel import get_active_backend

from ..errors import Cancelled, InputError

Job: TypeAlias = tuple[Any, ...]
"""A function, and its arguments after the shared first one."""

_HEARTBEAT = 0.1
_local = threading.local()


def check_cancelled() -> None:
    """Raise `Cancelled` if the run that this thread works for has ended. Long loops call it."""
    stop = getattr(_local, "stop", None)
    if stop is not None and stop.is_set():
        raise Cancelled


class _Stop(threading.Event):
    """A flag that threads share. A copy sent to another process is never set."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stop, ()


def _work(shared: Any, stop: _Stop, key: Any, job: Callable[[Any], Any]) -> tuple[Any, Any]:
    _local.stop = stop
    try:
        check_cancelled()
        return key, job(shared)
    finally:
        _local.stop = None


def _apply(job: Job, shared: Any) -> Any:
    return job[0](shared, *job[1:])


class Runner:
    """Runs batches of jobs that share one large argument, on joblib's active backend.

    Parameters
    ----------
    shared : object
    n_jobs : int or None
    prefer : {"processes", "threads"}
    spare_threads : int
        How many threads to use if neither ``n_jobs`` nor `joblib.parallel_config` says anything.
    """

    def __init__(self, shared: Any, n_jobs: int | None, prefer: str, spare_threads: int = 1) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise InputError(f"n_jobs must be None, a number of workers, or -1 for all cores; got {n_jobs!r}.")
        backend, configured = get_active_backend()
        unconfigured = type(backend) is not type(get_active_backend(prefer="threads")[0]) and not backend.nesting_level
        if n_jobs is None and configured is None and unconfigured:
            n_jobs = min(spare_threads, cpu_count())
        self._shared, self._options = shared, {"n_jobs": n_jobs or configured, "prefer": prefer}
        self._client = getattr(backend, "client", None) if n_jobs != 1 else None

    @cached_property
    def _parcel(self) -> Any:
        """On Dask, a task's result: it reaches each worker once and, unlike scattered data, survives a worker."""
        if self._client is None:
            return self._shared
        import cloudpickle

        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "Sending large graph"
            return self._client.submit(cloudpickle.loads, cloudpickle.dumps(self._shared), pure=False)

    def run(
        self,
        jobs: Mapping[Any, Job],
        on_result: Callable[[Any, Any], object],
        heartbeat: Callable[[], object] | None = None,
    ) -> None:
        """Call ``function(shared, *arguments)`` for each job, and hand each key and value to ``on_result`` in order.

        ``on_result`` and ``heartbeat`` run in the caller's thread, the latter ten times a second; either may raise.
        """
        if not jobs:
            return
        stop = _Stop()
        # Made here, because the active backend is local to the caller's thread.
        parallel = Parallel(return_as="generator", batch_size=1, **self._options)
        # Inside a partial, a job's arrays are not scattered by joblib.
        calls = [delayed(_work)(self._parcel, stop, key, partial(_apply, job)) for key, job in jobs.items()]
        results = parallel(calls) if heartbeat is None else _watched(parallel, calls, heartbeat)
        try:
            for key, value in results:
                on_result(key, value)
        except BaseException as error:
            stop.set()
            # Thrown in rather than closed, so that joblib stops its workers without warning of unused results.
            results.throw(error)


def _watched(parallel: Parallel, calls: list[Any], heartbeat: Callable[[], object]) -> Generator[Any, None, None]:
    """Run the calls in another thread, so that a cancellation never waits for a fit that cannot be interrupted."""
    inbox: queue.Queue[Any] = queue.Queue()
    abandoned = threading.Event()

    def consume() -> None:
        try:
            # Jobs already sent run out. Aborting them would kill workers that the caller's next run may be using.
            for result in parallel(call for call in calls if not abandoned.is_set()):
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
