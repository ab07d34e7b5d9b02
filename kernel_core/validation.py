"""Checks of arguments, with messages that name the argument, what is allowed, and what came."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernel_core.errors import InputError, LimitError

MAX_IMAGE_VALUES = 2**24
"""The most numbers, pixels times channels, in an image given to a network."""


def real_number(name: str, value: Any, *, above: float | None = None, least: float | None = None) -> float:
    """A finite number, optionally ``above`` a bound or at ``least`` equal to one."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, float | int | numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    number = float(value)
    if above is not None and number <= above:
        raise InputError(f"{name} must be {'positive' if above == 0 else f'above {above:g}'}; got {number:g}.")
    if least is not None and number < least:
        raise InputError(f"{name} must be at least {least:g}; got {number:g}.")
    return number


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return int(value)


def one_of(name: str, value: Any, allowed: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")


def image_array(image: ArrayLike, name: str = "image") -> NDArray[np.float64]:
    """A float64 copy of an array of finite real numbers."""
    try:
        array = np.asarray(image)
    except ValueError:
        array = np.empty(0)
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise InputError(
            f"{name} must be an array of real numbers; got {type(image).__name__} of shape {array.shape}. "
            "To open a file, use read_image."
        )
    if array.size > MAX_IMAGE_VALUES:
        raise LimitError(f"{name} has shape {array.shape}, past the limit of {MAX_IMAGE_VALUES:,} values. Crop it.")
    if np.ma.is_masked(image):
        raise InputError(f"{name} has masked pixels. Fill them, and leave them out with include=.")
    array = np.array(array, dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(array))
        raise InputError(
            f"{name} has {len(bad)} NaN or infinite pixels, the first at {tuple(bad[0].tolist())}. "
            "Fill them, and leave them out with include=."
        )
    return array


def has_channels(shape: Sequence[int]) -> bool:
    """Whether an array's last axis is its channels, where there is no network to say."""
    return len(shape) > 3 or (len(shape) > 1 and shape[-1] <= 4)


def root_seed(rng: Any) -> int:
    """An ``rng`` argument as one whole number, which reproduces the call when it is passed as ``rng``."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**53))  # exact in JSON, and so in a browser
    except (TypeError, ValueError):
        raise InputError(f"rng must be None, a whole number from 0 up, or a Generator; got {rng!r}.") from None
