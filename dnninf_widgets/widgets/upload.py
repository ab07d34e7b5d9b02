"""A file picker that takes files of any allowed size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import traitlets

import kernel_core as kc
from kernel_core.data.limits import MAX_FILE_BYTES
from kernel_core.validation import whole_number

from .element import Element, Reply, source


@dataclass(frozen=True)
class UploadedFile:
    """A file from the page. Its name is only a label: it is never used as a path."""

    name: str
    content: bytes = field(repr=False)


class Upload(Element):
    """Choose or drop a file. It arrives in acknowledged chunks and stays in memory.

    ipywidgets' own picker sends a file as one message, which a Jupyter server drops in silence above 10 MB.

    Parameters
    ----------
    label : str
        What to ask for.
    hint : str
        The kinds of file that will do.
    max_bytes : int
        Larger files are refused before any of them is sent.

    Attributes
    ----------
    value : UploadedFile or None
        The last file to arrive whole, with ``.name`` and ``.content``. Observe it.

    Examples
    --------
    >>> import dnninf_widgets as dw, kernel_core as kc
    >>> upload = dw.Upload("Your image", hint="PNG or TIFF")
    >>> upload.observe(lambda change: print(kc.read_image(change.new.content).shape), "value")
    """

    _esm = source("shared.js", "upload.js")
    _css = source("shared.css", "upload.css")
    _label = traitlets.Unicode().tag(sync=True)
    _hint = traitlets.Unicode().tag(sync=True)
    value = traitlets.Instance(UploadedFile, allow_none=True)

    def __init__(self, label: str = "Choose a file", *, hint: str = "", max_bytes: int = MAX_FILE_BYTES) -> None:
        super().__init__(_label=label, _hint=hint)
        self._max_bytes = max_bytes
        self._name, self._size, self._received = "", 0, bytearray()

    def _answer_begin(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        self._name, self._size, self._received = str(content.get("name"))[:200], 0, bytearray()
        if content.get("size") == 0:
            raise kc.InputError(f"{self._name} is empty. If it is a folder, zip it first.")
        size = whole_number("size", content.get("size"), least=1)
        if size > self._max_bytes:
            raise kc.LimitError(
                f"{self._name} is {size / 2**20:,.1f} MiB, and the limit is {self._max_bytes / 2**20:,.4g} MiB. "
                "Upload a smaller file."
            )
        self._size = size
        return {}, []

    def _answer_chunk(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        (chunk,) = buffers
        if content.get("offset") != len(self._received) or not 0 < chunk.nbytes <= self._size - len(self._received):
            self._size, self._received = 0, bytearray()
            raise kc.InputError("The upload was interrupted. Choose the file again.")
        self._received += chunk
        if len(self._received) == self._size:
            arrived = UploadedFile(self._name, bytes(self._received))
            self._size, self._received = 0, bytearray()
            self.value = arrived
        return {}, []
