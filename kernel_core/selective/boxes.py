"""Boxes within an image, so that the work for one blob grows with the blob and not with the image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.intp]
"""Flat indices into an image."""
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Box:
    """A rectangular part of an image with these ``outer`` sides."""

    outer: tuple[int, ...]
    corner: tuple[int, ...]
    sides: tuple[int, ...]

    @classmethod
    def around(cls, pixels: Pixels, outer: tuple[int, ...], margin: int = 0) -> Box:
        places = np.array(np.unravel_index(pixels, outer))
        low, high = np.maximum(places.min(axis=1) - margin, 0), np.minimum(places.max(axis=1) + margin + 1, outer)
        return cls(outer, tuple(low.tolist()), tuple((high - low).tolist()))

    def pixels(self) -> Pixels:
        """All of the box's pixels, in order."""
        flat = np.zeros((), np.intp)
        for outer, low, side in zip(self.outer, self.corner, self.sides, strict=True):
            flat = flat[..., None] * outer + np.arange(low, low + side)
        return flat.reshape(-1)


def surroundings(pixels: Pixels, sides: tuple[int, ...], radius: int | None, include: Mask | None) -> Pixels:
    """The other pixels within ``radius`` of a region, diagonals included; for None, those that share a side with it."""
    box = Box.around(pixels, sides, radius or 1)
    within, region = box.pixels(), np.zeros(box.sides, bool)
    region.reshape(-1)[within.searchsorted(pixels)] = True
    grown = region.copy()
    for axis in range(len(sides)):
        target, source = grown.swapaxes(0, axis), (grown if radius else region).swapaxes(0, axis)
        for _ in range(min(radius or 1, len(target))):
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
    around = within[(grown ^ region).reshape(-1)]
    return around if include is None else around[include[around]]
