"""The rules for ONNX's operators over space: convolutions, pooling and resizing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network import ops, spatial
from kernel_core.network.graph import Tensor
from kernel_core.network.readers import arrays, resizing
from kernel_core.network.readers.arrays import fixed, integers
from kernel_core.network.readers.ends import to_first, to_last
from kernel_core.network.readers.tracer import Inexact, Rule

Sizes = Sequence[int] | None
_WIDE_STRIDE = "With SAME padding and a stride wider than its kernel, runtimes disagree on its output."


def _or_ones(values: Sizes, x: Tensor) -> list[int]:
    return integers(values) if values else [1] * (x.ndim - 2)


def _pairs(pads: Sizes, x: Tensor) -> list[tuple[int, int]]:
    """ONNX lists all the beginnings, then all the ends."""
    return [tuple(pair) for pair in np.reshape(pads or [0, 0] * (x.ndim - 2), (2, -1)).T.tolist()]


def _pads(x: Tensor, auto_pad: str, pads: Sizes, *windows: Sequence[int]) -> list[tuple[int, int]]:
    if auto_pad in ("NOTSET", "", "VALID"):
        return _pairs(None if auto_pad == "VALID" else pads, x)
    for side, size, stride, gap in zip(x.shape[1:-1], *windows, strict=True):
        if (side - 1) % stride > gap * (size - 1) + 1:  # some keep the padding negative, and move the windows by half
            raise Inexact(_WIDE_STRIDE)
    upper = spatial.same_pads(x, *windows)
    return {"SAME_UPPER": upper, "SAME_LOWER": [(after, before) for before, after in upper]}[auto_pad]


def _conv(
    x: Tensor,
    weights: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    x, kernel = to_last(x), np.moveaxis(fixed(weights), (0, 1), (-1, -2))
    steps, gaps = _or_ones(strides, x), _or_ones(dilations, x)
    y = spatial.conv(x, kernel, steps, _pads(x, auto_pad, pads, kernel.shape[:-2], steps, gaps), gaps, group)
    return to_first(y if bias is None else ops.add(y, bias))


def _conv_transpose(
    x: Tensor,
    weights: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    x = to_last(x)
    depth, _, *window = fixed(weights).shape
    by_group = weights.reshape(group, depth // group, -1, *window)
    kernel = np.moveaxis(by_group, (1, 0, 2), (-3, -2, -1)).reshape(*window, depth // group, -1)
    steps, gaps, sides = np.array(_or_ones(strides, x)), np.array(_or_ones(dilations, x)), np.array(x.shape[1:-1])
    extra = np.array(output_padding or [0] * len(window))
    if output_shape or auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        full = (sides - 1) * steps + gaps * (np.array(window) - 1) + 1 + extra
        total = full - np.array(output_shape[-len(window) :] if output_shape else sides * steps)
        if total.min() < 0 and not output_shape:
            raise Inexact(_WIDE_STRIDE)
        before = np.maximum(total, 0) // 2 if auto_pad == "SAME_UPPER" else (np.maximum(total, 0) + 1) // 2
        after = total - before
    else:
        before, after = np.transpose(_pads(x, auto_pad, pads))
    crops = np.stack([before, after - extra], axis=1).tolist()
    y = spatial.conv_transpose(x, kernel, steps.tolist(), crops, gaps.tolist(), group)
    return to_first(y if bias is None else ops.add(y, bias))


def _pool(
    how: Any,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
) -> Tensor:
    x = to_last(x)
    steps, gaps = _or_ones(strides, x), _or_ones(dilations, x)
    if auto_pad.startswith("SAME") and max(gaps) > 1:
        raise Inexact("With SAME padding and dilation, runtimes disagree on its output.")
    stated = _pads(x, auto_pad, pads, kernel_shape, steps, gaps)
    widths = []
    for side, size, step, gap, (before, after) in zip(x.shape[1:-1], kernel_shape, steps, gaps, stated, strict=True):
        room = side + before + after - gap * (size - 1) - 1
        # Rounding up adds a last window, unless that would start in the padding.
        one_more = ceil_mode and room % step and (room // step + 1) * step < side + before
        widths.append((before, after + (-room % step if one_more else 0)))
    return to_first(spatial.pool(x, how, kernel_shape, steps, widths, gaps, stated if count_include_pad else None))


def _source(mode: str, index: np.ndarray, old: int, scale: np.float32, roi: np.ndarray) -> np.ndarray:
    """The input coordinate of each output pixel on one axis."""
    new = len(index)
    match mode:
        case "half_pixel":
            return (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (old / 2 * (1 - new / (scale * old)) + (index.astype(float) + 0.5) / scale - 0.5).astype(np.float32)
        case "pytorch_half_pixel":
            return (index + 0.5) / scale - 0.5 if new > 1 else index
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "asymmetric":
            return index / scale
        case "align_corners":
            return index * (old - 1) / max(new - 1, 1)
        case "tf_crop_and_resize" if new > 1:
            return roi[0] * (old - 1) + index * (roi[1] - roi[0]) * (old - 1) / (new - 1)
        case "tf_crop_and_resize":
            return index + (roi[0] + roi[1]) * (old - 1) / 2
    raise Inexact(f"Its coordinate mode, {mode!r:.80}, is not supported.")


_TIE = 1e-6  # this close to a half is a half, as in onnxruntime
_NEAREST: dict[str, Rule] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda place: np.ceil(place.astype(float) - 0.5 - _TIE),
    "round_prefer_ceil": lambda place: np.floor(place.astype(float) + 0.5 + _TIE),
}


def _target(x: Tensor, axes: list[int], scales: Any, sizes: Any, policy: str) -> tuple[np.ndarray, np.ndarray]:
    """A resize's scale and new length on every axis."""
    old = np.array(x.shape, np.float32)
    factors = np.ones(x.ndim, np.float32)
    if sizes is None or not fixed(sizes).size:
        factors[axes] = fixed(scales)
        return factors, np.floor(old * factors)
    new = old.copy()
    new[axes] = integers(sizes)
    if policy == "stretch":
        new[0] = old[0] if x.ndim > 2 else new[0]  # the batch size may have been fixed at export
        return new / old, new
    factors[axes] = {"not_larger": np.min, "not_smaller": np.max}[policy]((new / old)[axes])
    return factors, np.floor(old * factors + 0.5)


def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Sizes = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    convention = coordinate_transformation_mode
    if opset < 11:  # the scales came second, and there was one convention
        scales, convention = roi if scales is None else scales, "asymmetric"
    chosen = list(axes or range(x.ndim))
    factors, new = _target(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    box = np.array([[0, 1]] * x.ndim, np.float32)
    if convention == "tf_crop_and_resize":
        box[chosen] = fixed(roi).reshape(2, -1).T
    still = (factors == 1) & (box == [0, 1]).all(axis=1)
    if still.all():
        return x
    if ((new == x.shape) & (new > 1) & (factors != 1)).any():
        raise Inexact("With a scale too close to 1 to change the size, runtimes disagree on its output.")
    channel = next((axis for axis in (x.order[-1], 1, x.ndim - 1) if axis and still[axis]), None)
    if channel is None or not still[0]:
        raise Inexact("It resizes the batch or the channels.")
    sides = [axis for axis in range(1, x.ndim) if axis != channel]
    x = arrays.transpose(x, [0, *sides, channel])
    indices = resizing.positions(x, integers(new[sides]))
    places = [
        index if still[axis] else _source(convention, index, old, factors[axis], box[axis])
        for index, old, axis in zip(indices, x.shape[1:-1], sides, strict=True)
    ]
    if mode == "nearest":
        rules = [nearest_mode if opset >= 11 else "ceil" if factors[axis] < 1 else "floor" for axis in sides]
        y = spatial.resample(x, [_NEAREST[rule](place) for rule, place in zip(rules, places, strict=True)])
    elif mode in ("linear", "bilinear") and not antialias:
        y = spatial.resample(x, places)
    elif mode in ("linear", "cubic"):
        kernel = resizing.TENT if mode == "linear" else resizing.cubic(cubic_coeff_a)
        stretches = [max(1 / factors[axis], 1) if antialias else 1 for axis in sides]
        y = resizing.interpolate(x, places, kernel, stretches, repeat_edge=not exclude_outside)
    else:
        raise Inexact(f"Interpolation {mode!r:.80} is not supported.")
    if convention == "tf_crop_and_resize":
        within = [(place >= 0) & (place <= old - 1) for place, old in zip(places, x.shape[1:-1], strict=True)]
        inside = functools.reduce(np.logical_and.outer, within)[..., None]
        y = ops.affine(y, inside, ~inside * extrapolation_value)
    return arrays.transpose(y, np.argsort([0, *sides, channel]))


def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode not in ("DCR", "CRD"):
        raise ModelError(f"Its mode is {mode!r:.80}.")
    return to_first(arrays.depth_to_space(to_last(x), blocksize, blocks_outside=mode == "DCR"))


CHANNELS_FIRST: dict[str, Rule] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": functools.partial(_pool, "max"),
    "AveragePool": functools.partial(_pool, "mean"),
    "GlobalMaxPool": lambda x: ops.reduce(x, range(2, x.ndim), "max", keepdims=True),
    "GlobalAveragePool": lambda x: ops.reduce(x, range(2, x.ndim), "mean", keepdims=True),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": lambda x, blocksize: to_first(arrays.space_to_depth(to_last(x), blocksize)),
}
RULES: dict[str, Rule] = {**CHANNELS_FIRST, "Resize": _resize, "Upsample": _resize}
