"""What the tabs that take uploads have in common."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import ipywidgets as widgets

import kernel_core as kc

from ..figures import markup
from ..widgets.panel import Panel, discard, field, row, set_visible, stack
from ..widgets.upload import Upload
from ..widgets.worker import Job

T = TypeVar("T")

RETIRE_SECONDS = 5.0


def _retire(box: widgets.Box) -> None:
    """Hide a box now, and release its contents later: a page that is still drawing a widget fails if that closes."""

    def release() -> None:
        (explorer,), box.children = box.children, []
        discard(explorer)

    set_visible(box, False)
    timer = threading.Timer(RETIRE_SECONDS, release)
    timer.daemon = True
    timer.start()


class Tab(Panel):
    """A line of introduction, a choice of data, and an explorer that is built anew, off the main thread, for each.

    Attributes
    ----------
    explorer : Panel or None
    """

    def __init__(self, sources: dict[str, str]) -> None:
        super().__init__()
        self.explorer: Panel | None = None
        self.controls["source"] = field(widgets.ToggleButtons(options=sources))
        self._lead, self._credit, self._slot = widgets.HTML(), widgets.HTML(), stack()
        self._intro = row(self._lead, self.controls["source"], kind="dn-intro")
        self._read: dict[Upload, tuple[object, Any, tuple[str, ...]]] = {}

    def _describe(self, lead: str, credit: str = "") -> None:
        self._lead.value = markup.paragraph(lead, "dn-lead")
        self._credit.value = markup.paragraph(credit, "dn-muted")

    def _load(self, build: Callable[[Job], Panel | None]) -> None:
        """Replace the explorer. The old one goes at once, so that its results never stand beside new data."""

        def work(job: Job) -> None:
            if self.explorer is not None:
                self.explorer.cancel()
                self.explorer = None
                _retire(self._slot.children[-1])
            if not job.replaced and (explorer := build(job)) is not None:
                self.explorer = explorer
                self._slot.children = [*self._slot.children, stack(explorer)]

        self._worker.submit(work, "Loading")

    def _contents(self, upload: Upload, reader: Callable[[bytes], T], job: Job) -> T:
        """What the reader makes of an upload. Each file is read once, and its warnings stay on show."""
        file = upload.value
        assert file is not None
        if upload not in self._read or self._read[upload][0] is not file:
            self._read.pop(upload, None)
            job.say(f"Reading {file.name}")
            before = len(job.state.notes)
            try:
                self._read[upload] = file, reader(file.content), job.state.notes[before:]
            except kc.InputError as error:
                raise type(error)(f"{file.name}: {error}") from None
        _, contents, notes = self._read[upload]
        for note in notes:
            job.note(note)
        return contents
