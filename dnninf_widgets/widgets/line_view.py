"""The observed image, the line through it, and the image at any point of that line."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import traitlets
from numpy.typing import NDArray

import kernel_core as kc
from kernel_core.validation import real_number, whole_number

from ..figures.line import Window, interval_window, line_figure, whole_window
from ..figures.pictures import fullest_slice, grey_range, plane, to_bytes
from ..figures.selective import blob_masks
from ..figures.style import GREEN, ORANGE, PINK, SKY
from .element import Reply, source
from .plot import Plot

_LONGEST = 512  # larger images are thinned for the page, which shows them smaller still
_MOST_LABELS = 60


@dataclass(frozen=True)
class _Subject:
    """What is on show. It is replaced whole, so that other threads always see parts that belong together."""

    serial: int
    result: kc.SelectiveResult
    marked: NDArray[np.bool_]
    greys: tuple[float, float]
    layer: int
    path: kc.HomotopyPath | None = None
    blobs: kc.ComponentResults | None = None
    window: Window | None = None

    def flat(self, array: NDArray) -> NDArray:
        return plane(array, self.marked.ndim, self.layer)

    @property
    def stride(self) -> int:
        return math.ceil(max(self.flat(self.marked).shape) / _LONGEST)

    def pixels(self, image: NDArray) -> bytes:
        return to_bytes(self.flat(image)[:: self.stride, :: self.stride], self.greys).tobytes()

    def codes(self, *masks: NDArray[np.bool_]) -> bytes:
        """For each pixel on the page, the number of the last mask that covers any of it."""
        codes = np.zeros(self.flat(self.marked).shape, np.uint8)
        for code, mask in enumerate(masks, 1):
            codes[self.flat(mask)] = code
        for axis in (0, 1) if self.stride > 1 else ():
            codes = np.maximum.reduceat(codes, np.arange(0, codes.shape[axis], self.stride), axis)
        return codes.tobytes()

    def labels(self) -> list[list[float]]:
        """The number and the box of each of the larger blobs, largest first."""
        if self.blobs is None or self.marked.ndim != 2:
            return []
        largest = sorted(enumerate(self.blobs), key=lambda pair: -len(pair[1].pixels))[:_MOST_LABELS]
        return [[index, *self.box(blob)] for index, blob in largest]

    def box(self, result: kc.SelectiveResult) -> list[float]:
        """Left, top, right and bottom of a region, in the page's pixels."""
        *_, rows, columns = np.unravel_index(result.pixels, (1, *result.shape))
        return (np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / self.stride).tolist()

    def verdicts(self) -> bytes:
        """Codes for the observed image: orange, but once the blobs are judged, blue for all that do not stand out."""
        nothing = np.zeros_like(self.marked)
        unclear = self.marked & ~blob_masks(self.blobs)[0] if self.blobs else nothing
        return self.codes(self.marked, nothing, nothing, unclear)


class LineView(Plot):
    """The linked views of `HomotopyExplorer`. It draws results, and tests nothing.

    Attributes
    ----------
    position : float
        Where the cursor is on the line.
    aside, below : str
        HTML to show beside the images, and under the line.
    """

    _esm = source("shared.js", "plotly.js", "pane.js", "line_view.js")
    _css = source("line_view.css")
    _scene = traitlets.Any().tag(sync=True)
    _windows = traitlets.Dict().tag(sync=True)
    _colours = traitlets.List([ORANGE, PINK, GREEN, SKY]).tag(sync=True)
    aside = traitlets.Unicode().tag(sync=True)
    below = traitlets.Unicode().tag(sync=True)
    position = traitlets.Float().tag(sync=True, echo_update=False)

    def __init__(self, on_click: Callable[[tuple[int, ...]], object] | None) -> None:
        super().__init__()
        self._subject: _Subject | None = None
        self._frames = ThreadPoolExecutor(1, "dnninf-frames")
        self._serials = itertools.count()
        self._changing = threading.RLock()  # the worker shows results while the main thread answers the page
        self._newest: object = None
        self._on_click = on_click

    def show(self, result: kc.SelectiveResult, marked: NDArray[np.bool_]) -> None:
        """Show a new test, or more of the current one. `marked` is all that the network marked."""
        with self._changing:
            self._windows = {"whole": whole_window(result), "interval": interval_window(result)}
            if self._subject is None or self._subject.result.pixels is not result.pixels:
                greys, layer = grey_range(result.image), fullest_slice(result.mask)
                self._subject = _Subject(next(self._serials), result, marked, greys, layer)
                self.position = result.selection_statistic
                self._send_scene(self._subject)
            self.change(result=result)

    def change(self, **parts: Any) -> None:
        """Replace parts of what is on show, such as its ``path`` or the other ``blobs``, and draw what they affect."""
        with self._changing:
            self._subject = subject = replace(self._current(), **parts)
            if parts.keys() & {"blobs", "layer"}:
                self._send_scene(subject)
            else:
                self.draw(line_figure(subject.result, subject.path, subject.window))

    def clear(self, image: NDArray | None = None) -> None:
        """Show no test, only a flat image if there is one."""
        with self._changing:
            self._subject, self._scene, self.aside, self.below = None, None, "", ""
            self.draw(None)
        if image is not None:
            stride = math.ceil(max(image.shape[:2]) / _LONGEST)
            pixels = to_bytes(image[::stride, ::stride])
            self._scene = {"shape": pixels.shape[:2], "pixels": pixels.tobytes(), "labels": [], "slices": 1}

    def close(self) -> None:
        """Release the thread that makes frames."""
        if hasattr(self, "_frames"):
            self._frames.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _send_scene(self, subject: _Subject) -> None:
        result = subject.result
        self._scene = {
            "serial": subject.serial,
            "shape": subject.flat(subject.marked)[:: subject.stride, :: subject.stride].shape,
            "pixels": subject.pixels(result.image),
            "codes": subject.verdicts(),
            "clickable": self._on_click is not None,
            "judged": subject.blobs is not None,
            "chosen": subject.box(result) if len(result.pixels) < np.count_nonzero(subject.marked) else None,
            "labels": subject.labels(),
            "observed": result.selection_statistic,
            "stderr": result.stderr,
            "randomized": bool(result.randomize),
            "slices": len(subject.marked) if subject.marked.ndim == 3 else 1,
            "slice": subject.layer,
        }

    def _current(self) -> _Subject:
        if self._subject is None:
            raise kc.InputError("There is no test on show.")
        return self._subject

    def _answer_frame(self, content: dict[str, Any], buffers: list[memoryview]) -> None:
        subject, z = self._current(), real_number("z", content.get("z"))
        self._newest = content

        def frame() -> Reply:
            if self._newest is not content:
                return {"skipped": True}, []
            mask, marked = subject.result.mask_at(z), subject.marked
            left, joined = marked & ~mask, mask & ~marked
            counts = {"left": int(np.count_nonzero(left)), "joined": int(np.count_nonzero(joined))}
            pictures = [subject.pixels(subject.result.image_at(z)), subject.codes(mask, left, joined)]
            return counts | {"serial": subject.serial}, pictures

        self._frames.submit(self._reply, content, frame)

    def _answer_window(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        low = real_number("low", content.get("low"))
        self.change(window=(low, real_number("high", content.get("high"), above=low)))
        return {}, []

    def _answer_slice(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        self.change(layer=min(whole_number("slice", content.get("slice"), 0), len(self._current().marked) - 1))
        return {}, []

    def _answer_blob(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        if self._on_click:
            self._on_click(tuple(whole_number("at", index, 0) for index in content["at"]))
        return {}, []

    def _answer_click(self, content: dict[str, Any], buffers: list[memoryview]) -> Reply:
        """Choose the marked pixel nearest to a click, if one is near: a speck is hard to hit."""
        subject = self._current()
        marked = subject.flat(subject.marked)
        point = np.array([real_number(name, content.get(name)) for name in ("y", "x")]) * marked.shape - 0.5
        pixels = np.argwhere(marked)
        distances = np.hypot(*(pixels - point).T)
        if self._on_click and len(pixels) and distances.min() <= max(0.71, max(marked.shape) / 40):
            at = (subject.layer, *pixels[distances.argmin()].tolist())
            self._on_click(at[-subject.marked.ndim :])
        return {}, []
