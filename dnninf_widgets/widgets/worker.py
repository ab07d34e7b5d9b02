"""A thread that runs one widget's jobs, so that the kernel stays free to hear Cancel."""

from __future__ import annotations

import atexit
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import kernel_core as kc

from .element import explain

_UPDATE_EVERY = 0.1  # seconds. A Jupyter server drops messages that come too fast, the last one included.


@dataclass(frozen=True)
class State:
    """What a worker is doing, or how its last job ended."""

    busy: bool = False
    message: str = ""
    fraction: float | None = None
    cancelled: bool = False
    error: str = ""
    notes: tuple[str, ...] = ()


class Job:
    """One piece of work. It is given this object, to report through and to learn that it should stop."""

    def __init__(self, work: Callable[[Job], object], message: str, show: Callable[[State], object]) -> None:
        self.work = work
        self.state = State(busy=True, message=message)
        self.stopped = threading.Event()
        self.replaced = False
        self._show = show
        self._due = time.monotonic() + _UPDATE_EVERY

    def check(self) -> None:
        """Raise `Cancelled` if the job was cancelled, or a newer one has replaced it."""
        if self.stopped.is_set():
            raise kc.Cancelled

    def progress(self, on_partial: Callable[[Any], object] | None = None) -> Callable[[kc.Progress], None]:
        """A ``progress`` callback for `kernel_core`. New partial results go to `on_partial`, ten a second at most."""
        waiting = shown = None

        def report(update: kc.Progress) -> None:
            nonlocal waiting, shown
            self.check()
            if update.partial is not None:
                waiting = update.partial
            if time.monotonic() < self._due:
                return
            self.say(update.message or self.state.message, update.done / update.total if update.total else None)
            started = time.monotonic()
            if on_partial and waiting is not shown:
                on_partial(shown := waiting)
            # Drawing never takes more than a fifth of the time from the work.
            self._due = time.monotonic() + max(_UPDATE_EVERY, 4 * (time.monotonic() - started))

        return report

    def say(self, message: str, fraction: float | None = None) -> None:
        """Show what the job is doing now."""
        self.check()
        self.state = replace(self.state, message=message, fraction=fraction)
        self._show(self.state)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Drop the warnings of a step whose outcome the widget explains itself."""
        notes = self.state.notes
        try:
            yield
        finally:
            self.state = replace(self.state, notes=notes)

    def note(self, text: str) -> None:
        """Keep a remark on show after the job has ended."""
        if text not in self.state.notes:
            self.state = replace(self.state, notes=(*self.state.notes, text))


class Worker:
    """Runs jobs one at a time. A new job stops the one that is running, and replaces any that is waiting."""

    def __init__(self, show: Callable[[State], object]) -> None:
        self._show = show
        self._changed = threading.Condition()
        self._running: Job | None = None
        self._waiting: Job | None = None
        self._cancelled: Job | None = None
        self._thread: threading.Thread | None = None
        self.failure: Exception | None = None
        _workers.add(self)

    @property
    def busy(self) -> bool:
        """Whether a job is running or waiting."""
        return self._thread is not None

    def submit(self, work: Callable[[Job], object], message: str = "") -> None:
        """Run ``work(job)`` as soon as the thread is free."""
        with self._changed:
            if self._running:
                self._running.replaced = True
                self._running.stopped.set()
            self._waiting = Job(work, message, self._show)
            self._show(self._waiting.state)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="dnninf-widget", daemon=True)
                self._thread.start()

    def cancel(self) -> None:
        """Stop the work at its next report."""
        with self._changed:
            for job in filter(None, (self._running, self._waiting)):
                job.stopped.set()
            if self.busy:
                self._show(State(busy=True, message="Stopping…"))

    def resume(self) -> None:
        """Run the last job again, if it was cancelled."""
        with self._changed:
            if self._cancelled and not self.busy:
                self.submit(self._cancelled.work, "Resuming")

    def wait(self, timeout: float | None = None) -> bool:
        """Block until there is no work left. False if the time ran out first.

        A user's observer runs in the middle of a job, which cannot wait for itself.
        """
        with self._changed:
            return self._changed.wait_for(lambda: self._thread in (None, threading.current_thread()), timeout)

    def _serve(self) -> None:
        _route_warnings()
        ending = State()
        while True:
            with self._changed:
                job = self._running = _here.job = self._waiting
                self._waiting = None
                if job is None:
                    self._thread = None
                    self._changed.notify_all()
                    self._show(ending)
                    return
            ending = self._run(job)

    def _run(self, job: Job) -> State:
        self.failure = self._cancelled = None
        ended = threading.Event()
        threading.Thread(target=_tell_of_compiling, args=(job, ended), daemon=True).start()
        try:
            job.work(job)
        except kc.Cancelled:
            self._cancelled = job
            return State(message="Cancelled.", cancelled=True)
        except Exception as error:
            self.failure = error
            return State(error=explain(error))
        finally:
            ended.set()
        return State(notes=job.state.notes)


def _tell_of_compiling(job: Job, ended: threading.Event) -> None:
    """The very first test compiles its kernels, and can report nothing meanwhile."""
    while not ended.wait(1.0) and not job.stopped.is_set():
        compiled = sys.modules.get("kernel_core.compiled")
        if getattr(compiled, "is_compiling", bool)() and not ended.is_set():
            with suppress(kc.Cancelled):
                job.say("Compiling for this machine. This happens once, and takes about 20 s.")


_here = threading.local()
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def current_job() -> Job:
    """The job that this thread is running."""
    return _here.job


def _route_warnings() -> None:
    """Send the warnings of a job to its widget: a notebook shows them under the wrong cell, and Voila not at all.

    `warnings.catch_warnings` would swallow those of every other thread as well.
    """
    previous = warnings.showwarning
    if previous.__module__ == __name__:
        return

    def show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        job = getattr(_here, "job", None)
        if job is None:
            previous(message, category, *place, **more)
        elif issubclass(category, kc.InferenceWarning):
            job.note(str(message))

    warnings.showwarning = show
    warnings.filterwarnings("always", category=kc.InferenceWarning, append=True)


@atexit.register
def _stop_all() -> None:
    for worker in list(_workers):
        worker.cancel()
        worker.wait(2)
