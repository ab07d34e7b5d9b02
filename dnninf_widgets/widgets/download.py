"""Buttons that hand a result to the visitor as a file."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import traitlets

import kernel_core as kc

from .element import Element, Reply, source
from .worker import Worker


class Download(Element):
    """Two buttons: the table as CSV, and everything as a file that `kernel_core.load` opens.

    Both are made when asked for, and neither touches the server's disk. Give a `worker` where making them may be slow.
    """

    _esm = source("shared.js", "download.js")
    enabled = traitlets.Bool(False).tag(sync=True)

    def __init__(
        self, stem: str, table: Callable[[], Any], everything: Callable[[], Any], worker: Worker | None = None
    ) -> None:
        super().__init__()
        self._stem, self._table, self._everything, self._worker = stem, table, everything, worker

    def _reply(self, request: dict[str, Any], compute: Callable[[], Reply | None]) -> None:
        reply = partial(super()._reply, request, compute)
        if self._worker is None:
            reply()
        elif self._worker.busy:  # a click can overtake the news that the settings changed, and must not stop their test
            self.send({"id": request.get("id"), "error": "The result is not ready. Try again when it is."}, [])
        else:
            self._worker.submit(lambda job: reply(), "Preparing the file")

    def _answer_csv(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        # Excel reads UTF-8 only after a byte-order mark.
        return {"name": f"{self._stem}.csv"}, [kc.data.csv_text(self._table()).encode("utf-8-sig")]

    def _answer_saved(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        stream = io.BytesIO()
        kc.save(self._everything(), stream)
        return {"name": f"{self._stem}.dnninf"}, [stream.getvalue()]
