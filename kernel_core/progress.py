"""The one callback through which long calls report, and are cancelled."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

_BAR_DELAY = 2.0


@dataclass(frozen=True)
class Progress:
    """How far a long call has come.

    Attributes
    ----------
    done, total : float
        Work finished, and all of the work, in the call's own units.
    message : str
        A few words for a person.
    partial : object
        The result so far, where the call has one.
    """

    done: float
    total: float
    message: str = ""
    partial: Any = None


Report: TypeAlias = Callable[[Progress], object]
ProgressOption: TypeAlias = Report | bool | None
"""A callback, which may raise `Cancelled`; True for a bar; False for silence; None for a bar once a call is slow."""


class _Bar:
    """A tqdm bar that costs nothing, not even the import, until it is due."""

    def __init__(self, delay: float) -> None:
        self._due = time.monotonic() + delay
        self._bar: Any = None

    def __call__(self, update: Progress) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=update.total, leave=False, bar_format="{percentage:3.0f}%|{bar:20}| {desc}")
        self._bar.total = update.total
        self._bar.set_description_str(update.message, refresh=False)
        self._bar.update(update.done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def reporting(progress: ProgressOption) -> Iterator[Report]:
    """Turn a ``progress`` argument into a callback for the length of one call."""
    if callable(progress):
        yield progress
    elif progress is False:
        yield lambda update: None
    else:
        bar = _Bar(0.0 if progress else _BAR_DELAY)
        try:
            yield bar
        finally:
            bar.close()
