"""One rule for each Keras layer. A rule's keyword parameters are the layer's settings, under Keras's names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network import ops, spatial
from kernel_core.network.graph import Tensor
from kernel_core.network.readers import activations, arrays, resizing
from kernel_core.network.readers.ends import to_first, to_last
from kernel_core.network.readers.tracer import Inexact, Rule

PACKAGES = ("keras", "tf_keras", "tensorflow")
Weights = Sequence[np.ndarray]


def channels_last(x: Tensor, data_format: str | None, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function that wants the channels last."""
    if data_format not in (None, "channels_last", "channels_first", "NHWC", "NCHW"):
        raise Inexact(f"Its data format, {data_format!r:.80}, is not supported.")
    return to_first(function(to_last(x))) if data_format in ("channels_first", "NCHW") else function(x)


def _per_axis(value: Any, x: Tensor) -> list[int]:
    values = arrays.integers(value)
    return values * (x.ndim - 2) if len(values) == 1 else values


def _counted(weights: Weights, count: int) -> Weights:
    if not weights:
        raise ModelError("The file does not show which weights are its own. Pass the Keras model itself.")
    if len(weights) != count:
        raise Inexact(f"It should have {count} arrays of weights, but has {len(weights)}.")
    if any(np.asarray(array).dtype.kind != "f" for array in weights):
        raise Inexact("Its weights are quantized.")
    return weights


def activate(x: Tensor, activation: Any = None, keras2: bool = False) -> Tensor:
    """An activation given by its name, as a function, or as a layer."""
    if isinstance(activation, dict) and str(activation.get("module", "keras")).split(".")[0] in PACKAGES:
        kind, config = activation["class_name"], activation["config"]
        if kind == "Activation":
            return activate(x, config["activation"], keras2)
        if kind in ("ReLU", "LeakyReLU", "ELU", "Softmax"):
            return RULES[kind](x, **{key: config[key] for key in config.keys() - {"name", "trainable", "dtype"}})
        if config == "gelu" and activation.get("module", "").startswith(("keras.ops", "keras.src.ops")):
            return activations.gelu(x, approximate=True)  # the default of keras.ops.gelu alone
        activation = config if kind == "function" else kind
    if activation == "hard_sigmoid" and keras2:
        return activations.hard_sigmoid(x, alpha=0.2)
    if isinstance(activation, dict) or (activation or "linear") not in activations.BY_NAME:
        name = activation.get("config") if isinstance(activation, dict) else activation
        raise Inexact(f"Its activation, {name!r:.80}, is not supported.")
    return activations.BY_NAME[activation or "linear"](x)


def _biased(y: Tensor, weights: Weights, use_bias: bool) -> Tensor:
    if use_bias and np.shape(weights[-1]) != y.shape[-1:]:
        raise ModelError(f"Its bias has shape {np.shape(weights[-1])}, but it has {y.shape[-1]} outputs.")
    return ops.add(y, weights[-1]) if use_bias else y


def _dense(x: Tensor, *, weights: Weights, keras2: bool, activation: Any = None, use_bias: bool = True) -> Tensor:
    return activate(_biased(ops.dense(x, _counted(weights, 1 + use_bias)[0]), weights, use_bias), activation, keras2)


def _pads(x: Tensor, padding: str, window: Sequence[int], strides: list[int], gaps: list[int]) -> spatial.Pads:
    match padding.lower():
        case "valid":
            return [(0, 0)] * len(window)
        case "same":
            return spatial.same_pads(x, window, strides, gaps)
        case "causal":
            return [(gap * (size - 1), 0) for size, gap in zip(window, gaps, strict=True)]
    raise Inexact(f"Its padding, {padding!r:.80}, is not supported.")


def _transposed(x: Tensor, kernel: np.ndarray, padding: str, strides: list[int], gaps: list[int], extra: Any) -> Tensor:
    """TensorFlow fixes the output's size, and takes the gradient of the convolution from that size."""
    if padding not in ("same", "valid"):
        raise Inexact(f"Its padding, {padding!r:.80}, is not supported.")
    extras = [None] * len(strides) if extra is None else _per_axis(extra, x)
    crops = []
    for side, size, stride, gap, more in zip(x.shape[1:-1], kernel.shape[:-2], strides, gaps, extras, strict=True):
        span = gap * (size - 1) + 1
        if padding == "valid":
            crops.append((0, -(max(stride - span, 0) if more is None else more)))
            continue
        length = side * stride if more is None else (side - 1) * stride + span % 2 + more
        excess = (side - 1) * stride + span - length
        crops.append((max(excess, 0) // 2, excess - max(excess, 0) // 2))
    return spatial.conv_transpose(x, kernel.swapaxes(-1, -2), strides, crops, gaps)


def _convolution(
    style: str,
    x: Tensor,
    *,
    weights: Weights,
    keras2: bool,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    groups: int = 1,
    output_padding: Any = None,
    activation: Any = None,
    use_bias: bool = True,
) -> Tensor:
    kernel = _counted(weights, 1 + (style == "separable") + use_bias)[0]
    steps, gaps = _per_axis(strides, x), _per_axis(dilation_rate, x)
    if style in ("depthwise", "separable"):
        groups, kernel = kernel.shape[-2], kernel.reshape(*kernel.shape[:-2], 1, -1)

    def convolve(x: Tensor) -> Tensor:
        if style == "transposed":
            y = _transposed(x, kernel, padding, steps, gaps, output_padding)
        else:
            y = spatial.conv(x, kernel, steps, _pads(x, padding, kernel.shape[:-2], steps, gaps), gaps, groups)
        if style == "separable":
            y = spatial.conv(y, weights[1], [1] * len(steps), [(0, 0)] * len(steps))
        return _biased(y, weights, use_bias)

    return activate(channels_last(x, data_format, convolve), activation, keras2)


def pool(
    how: Any, x: Tensor, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Tensor:
    window = _per_axis(pool_size, x)
    steps = window if strides is None else _per_axis(strides, x)
    gaps = [1] * len(window)
    return channels_last(
        x, data_format, lambda x: spatial.pool(x, how, window, steps, _pads(x, padding, window, steps, gaps))
    )


def _global_pool(how: Any, x: Tensor, *, data_format: str | None = None, keepdims: bool = False) -> Tensor:
    axes = range(2, x.ndim) if data_format == "channels_first" else range(1, x.ndim - 1)
    return ops.reduce(x, axes, how, keepdims)


def _adaptive_pool(how: Any, x: Tensor, *, output_size: Any, data_format: str | None = None) -> Tensor:
    return channels_last(x, data_format, lambda x: resizing.adaptive_pool(x, how, _per_axis(output_size, x)))


def _upsample(x: Tensor, *, size: Any, data_format: str | None = None, interpolation: str = "nearest") -> Tensor:
    def upsample(x: Tensor) -> Tensor:
        factors = _per_axis(size, x)
        sides = [side * factor for side, factor in zip(x.shape[1:-1], factors, strict=True)]
        if interpolation != "nearest":
            return resizing.tensorflow_resize(x, sides, interpolation)
        return spatial.resample(x, [i // n for i, n in zip(resizing.positions(x, sides), factors, strict=True)])

    return channels_last(x, data_format, upsample)


def _centre(x: Tensor, height: int, width: int) -> Tensor:
    top, left = (x.shape[1] - height) // 2, (x.shape[2] - width) // 2
    return arrays.move(x, lambda a: a[:, top : top + height, left : left + width])


def resize(
    x: Tensor,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    data_format: str | None = None,
) -> Tensor:
    def apply(x: Tensor) -> Tensor:
        if crop_to_aspect_ratio:
            _, rows, columns, _ = x.shape
            x = _centre(x, min(rows, max(columns * height // width, 1)), min(columns, max(rows * width // height, 1)))
        return resizing.tensorflow_resize(x, [int(height), int(width)], interpolation, antialias)

    return channels_last(x, data_format, apply)


def _centre_crop(x: Tensor, *, height: int, width: int, data_format: str | None = None) -> Tensor:
    def crop(x: Tensor) -> Tensor:
        if x.shape[1] >= height and x.shape[2] >= width:
            return _centre(x, height, width)
        return resize(x, height=height, width=width, crop_to_aspect_ratio=True)

    return channels_last(x, data_format, crop)


def _border(x: Tensor, widths: Any, sign: int, data_format: str | None) -> Tensor:
    pairs = np.broadcast_to(np.array(widths, int), (x.ndim - 2, 2))
    return channels_last(x, data_format, lambda x: ops.pad(x, [(0, 0), *(sign * pairs).tolist(), (0, 0)]))


def _flatten(x: Tensor, *, data_format: str | None = None) -> Tensor:
    return arrays.reshape(to_last(x) if data_format == "channels_first" else x, (1, -1))


def _batch_norm(
    x: Tensor,
    *,
    weights: Weights,
    training: bool,
    config: dict[str, Any],
    axis: Any = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    if training and config.get("trainable", True):
        raise Inexact("It is called with training=True, so it normalizes each image by that image's own variance.")
    count = 2 + scale + center
    stored = list(_counted(weights[:count] if config.get("renorm") else weights, count))
    gamma = stored.pop(0) if scale else 1.0
    beta = stored.pop(0) if center else 0.0
    return arrays.batch_norm(x, arrays.integers(axis), epsilon, gamma, beta, *stored)


def _normalization(
    x: Tensor, *, weights: Weights, axis: Any = -1, mean: Any = None, variance: Any = None, invert: bool = False
) -> Tensor:
    axes = [] if axis is None else arrays.integers(axis)
    moments = _counted(weights[:2], 2) if mean is None else (mean, variance)
    centre, spread = (arrays.along(values, axes, x.ndim) for values in moments)
    spread = np.maximum(np.sqrt(spread), 1e-7)
    return ops.affine(x, spread, centre) if invert else ops.affine(x, 1 / spread, -centre / spread)


def _leaky_relu(x: Tensor, *, alpha: float = 0.3, negative_slope: float | None = None) -> Tensor:
    return ops.leaky_relu(x, alpha if negative_slope is None else negative_slope)


def _merge(function: Callable[..., Any]) -> Rule:
    def merge(inputs: Sequence[Any]) -> Any:
        rank = max(len(arrays.shape_of(x)) for x in inputs)  # Keras adds missing axes after the batch axis
        shapes = [arrays.shape_of(x) for x in inputs]
        lifted = [(*shape[:1], *[1] * (rank - len(shape)), *shape[1:]) for shape in shapes]
        return function(*map(arrays.reshape, inputs, lifted))

    return merge


def _concatenate(inputs: Any, *, axis: int = -1) -> Any:
    return inputs if isinstance(inputs, Tensor) else arrays.concatenate(inputs, axis)


def _idle(x: Tensor, **_: Any) -> Tensor:
    return x


def _noise(x: Tensor, *, training: bool, **_: Any) -> Tensor:
    if training:
        raise Inexact("It is called with training=True, so its output is random.")
    return x


def _augmentation(x: Tensor, *, training: bool, keras2: bool, **_: Any) -> Tensor:
    """Keras 3 records these layers' default, training=True, and overrides it to predict."""
    return _noise(x, training=training and keras2)


def _random_crop(x: Tensor, *, training: bool, keras2: bool, height: int, width: int, **_: Any) -> Tensor:
    """At inference Keras 2 resizes. Keras 3's versions differ, unless the image has the size already."""
    x = _augmentation(x, training=training, keras2=keras2)
    if x.shape[1:3] == (height, width):
        return x
    if not keras2:
        raise Inexact("What it does at inference depends on the version of Keras.")
    return resize(x, height=height, width=width, crop_to_aspect_ratio=True)


_NOISE = "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout GaussianNoise"
_RANDOM = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur Grayscale
    Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear Translation Width Zoom"""
IDENTITIES: dict[str, Rule] = dict.fromkeys(["Identity", "ActivityRegularization"], _idle)
IDENTITIES |= dict.fromkeys(_NOISE.split(), _noise)
IDENTITIES |= dict.fromkeys([f"Random{name}" for name in _RANDOM.split()] + ["RandAugment", "AugMix"], _augmentation)
RULES: dict[str, Rule] = {
    **IDENTITIES,
    "Outputs": lambda *values: list(values),
    "Dense": _dense,
    "BatchNormalization": _batch_norm,
    "BatchNormalizationV1": _batch_norm,
    "SyncBatchNormalization": _batch_norm,
    "Normalization": _normalization,
    "Rescaling": lambda x, scale, offset=0.0: ops.affine(x, scale, offset),
    "Activation": activate,
    "ReLU": activations.relu,
    "ThresholdedReLU": lambda x, theta: activations.relu(x, threshold=theta),
    "LeakyReLU": _leaky_relu,
    "PReLU": lambda x, weights: ops.leaky_relu(x, _counted(weights, 1)[0]),
    "ELU": activations.elu,
    "Softmax": activations.softmax,
    "Add": _merge(arrays.add),
    "Subtract": _merge(arrays.subtract),
    "Multiply": _merge(arrays.multiply),
    "Average": _merge(arrays.average),
    "Maximum": _merge(arrays.maximum),
    "Minimum": _merge(arrays.minimum),
    "CustomScaleLayer": lambda pair, scale: ops.add(pair[0], ops.multiply(pair[1], scale)),  # InceptionResNetV2's
    "Concatenate": _concatenate,
    "Flatten": _flatten,
    "Reshape": lambda x, target_shape: arrays.reshape(x, (1, *target_shape)),
    "Permute": lambda x, dims: arrays.transpose(x, (0, *dims)),
    "RepeatVector": lambda x, n: arrays.repeat(arrays.expand_dims(x, 1), n, 1),
    "Resizing": resize,
    "CenterCrop": _centre_crop,
    "RandomCrop": _random_crop,
}
_EVERY_RANK: dict[str, Rule] = {
    "Conv{}D": functools.partial(_convolution, "plain"),
    "Conv{}DTranspose": functools.partial(_convolution, "transposed"),
    "MaxPooling{}D": functools.partial(pool, "max"),
    "AveragePooling{}D": functools.partial(pool, "mean"),
    "GlobalMaxPooling{}D": functools.partial(_global_pool, "max"),
    "GlobalAveragePooling{}D": functools.partial(_global_pool, "mean"),
    "AdaptiveMaxPooling{}D": functools.partial(_adaptive_pool, "max"),
    "AdaptiveAveragePooling{}D": functools.partial(_adaptive_pool, "mean"),
    "UpSampling{}D": _upsample,
    "ZeroPadding{}D": lambda x, padding, data_format=None: _border(x, padding, 1, data_format),
    "Cropping{}D": lambda x, cropping, data_format=None: _border(x, cropping, -1, data_format),
}
RULES |= {name.format(rank): rule for name, rule in _EVERY_RANK.items() for rank in (1, 2, 3)}
RULES |= {  # Keras has none in three dimensions: a layer of such a name is someone else's
    f"{style}Conv{rank}D": functools.partial(_convolution, style.lower())
    for style in ("Depthwise", "Separable")
    for rank in (1, 2)
}
