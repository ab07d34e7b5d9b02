"""Paint named regions over an image, class means or a gallery."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import traitlets
from numpy.typing import ArrayLike, NDArray

import kernel_core as kc

from ..figures.pictures import data_uri, to_bytes
from .element import source
from .mask_editor import MaskEditor

_MAX_MEANS = 10
_MAX_SAMPLES = 10
_MAX_SIDE = 8192


class RegionSelector(MaskEditor):
    """Paint named regions with a rectangle, lasso, brush, eraser, fill or a grid of tiles.

    Parameters
    ----------
    images : array, list of arrays, or dict of arrays by name
        One image, (H, W) or (H, W, C), or several of one size. An array with three axes is one image if its last
        has 1, 3 or 4 entries, and a stack otherwise. Of a stack, the mean and the first few are offered to paint on.
    labels : array_like, optional
        The class of each image. The class means are then offered too.
    regions : dict, optional
        Regions to start with.

    Attributes
    ----------
    regions : dict of str to ndarray
        Boolean masks of shape (H, W), which `kernel_core.relevance_test` takes as they are. Read it, observe it, or
        set it to masks or to slices such as ``np.s_[7:16, 9:16]``. The masks themselves are read-only.

    Notes
    -----
    A region drawn while looking at the rows that will test it is not chosen beforehand. `RelevanceExplorer` sets
    rows aside to look at.

    Examples
    --------
    >>> import numpy as np, dnninf_widgets as dw
    >>> selector = dw.RegionSelector(np.zeros((28, 28)))
    >>> selector.regions["loop"] = np.s_[7:16, 9:16]
    >>> int(selector.regions["loop"].sum())
    63
    """

    _esm = source("shared.js", "layers.js", "brushes.js", "region_selector.js")
    _css = source("shared.css", "region_selector.css")
    _shape: Any = traitlets.List().tag(sync=True)
    _pictures: Any = traitlets.List().tag(sync=True)

    def __init__(
        self, images: Any, labels: ArrayLike | None = None, *, regions: Mapping[str, Any] | None = None
    ) -> None:
        stack = as_stack(list(images.values()) if isinstance(images, Mapping) else images)
        named = dict(zip(map(str, images), stack, strict=True)) if isinstance(images, Mapping) else views(stack, labels)
        pictures = [{"name": name, "source": data_uri(to_bytes(image))} for name, image in named.items()]
        super().__init__(stack.shape[1:3], regions, _shape=list(stack.shape[1:3]), _pictures=pictures)

    def _mask(self, name: str, selection: Any) -> NDArray[np.bool_]:
        parts = selection if isinstance(selection, tuple) else (selection,)
        if 0 < len(parts) <= 2 and all(isinstance(part, slice) for part in parts):
            mask = np.zeros(self._mask_shape, dtype=bool)
            mask[parts] = True
            return mask
        mask = np.array(selection)
        if mask.ndim == 3 and mask.size and (mask == mask[..., :1]).all():
            mask = mask[..., 0]
        if mask.shape != self._mask_shape:
            raise kc.InputError(
                f"The region {name!r} has shape {mask.shape}, but the image has {self._mask_shape}. "
                "Pass a boolean mask of that shape, or slices such as np.s_[7:16, 9:16]."
            )
        if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
            raise kc.InputError(f"The region {name!r} holds values other than True and False. Pass mask > 0.")
        return mask.astype(bool, copy=False)


def as_stack(images: Any) -> NDArray:
    """Images as one array of shape (N, H, W, C)."""
    several = isinstance(images, list | tuple) and len(images) > 0 and np.ndim(images[0]) > 1
    if several and len(shapes := {np.shape(image) for image in images}) > 1:
        raise kc.InputError(
            f"The images have {len(shapes)} different shapes, so one mask cannot fit them all. "
            "Bring them to one size, as read_image_folder(..., size=(64, 64)) does."
        )
    stack = np.asarray(images)
    if stack.dtype.kind not in "biuf" or not 2 <= stack.ndim <= 4 or not stack.size:
        raise kc.InputError(
            "images must be an image or a stack of images, with 2 to 4 axes of numbers; "
            f"got {type(images).__name__} of shape {stack.shape}. To open a file, use read_image."
        )
    if stack.ndim == 2 or (stack.ndim == 3 and stack.shape[2] in (1, 3, 4) and not several):
        stack = stack[None]
    if max(stack.shape[1:3]) > _MAX_SIDE:
        raise kc.LimitError(f"The image has shape {stack.shape[1:3]}, and the limit is {_MAX_SIDE} a side. Crop it.")
    return stack.reshape(*stack.shape[:3], -1)


def views(stack: NDArray, labels: ArrayLike | None) -> dict[str, NDArray]:
    """The pictures to offer, by name: means first, then samples that take turns among the classes."""
    if len(stack) == 1:
        return {"the image": stack[0]}
    shown = {"mean of all": stack.mean(axis=0)}
    order = np.arange(len(stack))
    names = [f"image {index + 1}" for index in range(_MAX_SAMPLES)]
    if labels is not None:
        labels = np.asarray(labels)
        if labels.shape[:1] != stack.shape[:1]:
            raise kc.InputError(f"labels has shape {labels.shape}, but there are {len(stack)} images. Give one each.")
        labels = labels.ravel() if labels.size == len(stack) else labels.argmax(axis=1)
        classes, codes = np.unique(labels.astype(str), return_inverse=True)
        if 1 < len(classes) <= _MAX_MEANS:
            members = [np.flatnonzero(codes == code) for code in range(len(classes))]
            means = {f"mean of {name}": stack[rows].mean(axis=0) for name, rows in zip(classes, members, strict=True)}
            shown |= means
            if len(classes) == 2:
                shown[" minus ".join(means)] = np.subtract(*means.values())
            order = np.array([rows[turn] for turn in range(_MAX_SAMPLES) for rows in members if turn < len(rows)])
            names = [f"sample {count}, class {classes[codes[at]]}" for count, at in enumerate(order, 1)]
    # Fewer samples of large images, so that the page stays light.
    count = int(np.clip(4e6 // stack[0].size, 2, _MAX_SAMPLES))
    return shown | {name: stack[at] for name, at in zip(names, order[:count], strict=False)}
