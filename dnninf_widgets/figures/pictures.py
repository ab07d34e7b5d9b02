"""Arrays as pictures: grey levels, masks laid over them, and PNG."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .style import Spec, figure


def grey_range(image: NDArray) -> tuple[float, float]:
    """The values to show as black and white. A few hot pixels do not darken the rest."""
    values = image.flat[:: image.size // 60_000 + 1].astype(float)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, [0.2, 99.8])
    if low == high:
        low, high = values.min(), values.max()
    return float(low), float(high if high > low else low + 1)


def to_bytes(image: NDArray, limits: tuple[float, float] | None = None) -> NDArray[np.uint8]:
    """An (H, W) or (H, W, C) image as 8-bit grey or RGB. Channels that are not colours are averaged."""
    if image.ndim == 3 and image.shape[2] != 3:
        image = image[..., 0] if image.shape[2] == 1 else image.mean(axis=2)
    low, high = limits or grey_range(image)
    scaled = np.subtract(image, low - (high - low) / 510, dtype=float)  # half a level, so that the cast rounds
    scaled *= 255 / (high - low)
    return np.minimum(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)  # fmax makes NaN black


def fullest_slice(mask: NDArray) -> int:
    """The slice of a volume that holds most of the mask."""
    return int(mask.sum(axis=(1, 2)).argmax()) if mask.ndim == 3 else 0


def plane(array: NDArray, n_axes: int, index: int = 0) -> NDArray:
    """What to show of an array with this many spatial axes: a signal as one row, an image whole, a volume's slice."""
    return array[None] if n_axes == 1 else array[index] if n_axes == 3 else array


def data_uri(pixels: NDArray[np.uint8], longest: int = 2048) -> str:
    """A PNG to embed in a page, no larger than `longest` on either side."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((longest, longest))
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


def overlay(image: NDArray, layers: Iterable[tuple[NDArray, str]], side: int = 420) -> NDArray[np.uint8]:
    """The image, about `side` pixels long, with each mask tinted and outlined in its colour."""
    height, width = image.shape[:2]
    zoom = side // max(height, width) or side / max(height, width)
    rows = np.linspace(0, height, max(round(height * zoom), 24), endpoint=False).astype(int)
    columns = np.linspace(0, width, max(round(width * zoom), 24), endpoint=False).astype(int)
    pixels = to_bytes(image[np.ix_(rows, columns)], grey_range(image))
    canvas = np.broadcast_to(np.atleast_3d(pixels), (len(rows), len(columns), 3)).astype(float)
    for mask, colour in layers:
        shown = mask[np.ix_(rows, columns)]
        around = np.pad(shown, 1)
        inner = shown & around[2:, 1:-1] & around[:-2, 1:-1] & around[1:-1, 2:] & around[1:-1, :-2]
        tint = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
        canvas[shown] += 0.35 * (tint - canvas[shown])
        canvas[shown & ~inner] = tint
    return canvas.astype(np.uint8)


def picture_figure(image: NDArray, layers: Iterable[tuple[NDArray, str]], extra: Iterable[Spec] = ()) -> Spec:
    """`overlay` as a figure whose axes count the image's own pixels."""
    pixels = overlay(image, layers)
    dy, dx = image.shape[0] / pixels.shape[0], image.shape[1] / pixels.shape[1]
    place = {"x0": dx / 2 - 0.5, "y0": dy / 2 - 0.5, "dx": dx, "dy": dy}
    trace = {"type": "image", "source": data_uri(pixels), "hoverinfo": "skip", **place}
    return figure(
        [trace, *extra],
        340,
        xaxis={"visible": False, "range": [-0.5, image.shape[1] - 0.5], "constrain": "domain"},
        yaxis={"visible": False, "range": [image.shape[0] - 0.5, -0.5], "constrain": "domain"},
    )
