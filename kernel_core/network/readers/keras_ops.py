"""Plain operations in a Keras model: ``x + y`` and ``keras.ops`` in Keras 3, TensorFlow's functions in Keras 2.

Their kinds are "ops.Class" for Keras 3, "tf.function" for Keras 2.4 on, and "tf.Op" for the raw operators before that.
"""

from __future__ import annotations

import base64
import functools
from typing import Any

import numpy as np

from kernel_core.network import ops, spatial
from kernel_core.network.graph import Tensor
from kernel_core.network.readers import activations, arrays, keras_layers, resizing
from kernel_core.network.readers.keras_layers import channels_last
from kernel_core.network.readers.tracer import Inexact, Rule

WRAPPERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_SYNONYMS = {
    **dict.fromkeys(["x1", "inputs", "images", "xs"], "x"),
    **dict.fromkeys(["x2", "b"], "y"),
    **dict.fromkeys(["x_min", "clip_value_min"], "low"),
    **dict.fromkeys(["x_max", "clip_value_max"], "high"),
    **dict.fromkeys(["pad_width", "paddings"], "widths"),
    "constant_values": "value",
    "keep_dims": "keepdims",
    "multiples": "repeats",
    "newshape": "shape",
    "perm": "axes",
    "slice_spec": "key",
    "squeeze_dims": "axis",
}
_TYPE_ATTRIBUTES = ("T", "N", "Tidx", "Tdim", "Tshape", "Tperm", "Tpaddings", "Tmultiples", "Index", "out_type")


def unwrap(kind: str, config: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> tuple[str, list, dict]:
    """The kind, the arguments and the settings of an operation that was saved as a layer."""
    if kind == "TensorFlowOpLayer":
        args = list(args[0]) if isinstance(args[0], list) else args
        for place, value in sorted((int(place), value) for place, value in config.get("constants", {}).items()):
            args.insert(place, np.asarray(value))
        attributes = config["node_def"].get("attr", {}).items()
        kwargs = {key: _attribute(value) for key, value in attributes if key not in _TYPE_ATTRIBUTES and key[0] != "_"}
        kind = f"tf.{config['node_def']['op']}"
    elif kind in WRAPPERS:
        kind = f"tf.{config['function']}"
        if not kind.endswith(("image.resize", "image.resize_images")):  # the only ones whose meaning changed
            kind = kind.replace("compat.v1.", "")
    else:
        kind, kwargs = f"ops.{kind}", config | kwargs
    return kind, args, {_SYNONYMS.get(key, key): value for key, value in kwargs.items() if key != "name"}


def _attribute(value: dict[str, Any]) -> Any:
    """A TensorFlow attribute, as protobuf writes it in JSON."""
    ((form, content),) = value.items()
    if form == "list":
        return [int(item) for item in content.get("i", ())]
    return int(content) if form == "i" else base64.b64decode(content).decode() if form == "s" else content


def _get_item(x: Any, key: Any) -> Any:
    key = tuple(key) if isinstance(key, list | tuple) else (key,)
    if any(isinstance(item, Tensor) or np.ndim(item) for item in key):
        raise Inexact("Only slices and single constant indices are supported.")
    return arrays.move(x, lambda a: a[key])


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any, **masks: Any) -> Any:
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(*map(arrays.integers, (begin, end, strides)), strict=True)):
        on = {
            name
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            if masks[f"{name}_mask"] >> place & 1
        }
        item = slice(None if "begin" in on else start, None if "end" in on else stop, step)
        key.append(... if "ellipsis" in on else None if "new_axis" in on else start if "shrink_axis" in on else item)
    return _get_item(x, key)


def _stack(x: Any, axis: int = 0) -> Any:
    return arrays.concatenate([arrays.expand_dims(part, axis) for part in x], axis)


def _split_at(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if np.ndim(indices_or_sections) == 0:
        return _split_into(x, indices_or_sections, axis)
    return _split_into(x, np.diff([0, *arrays.integers(indices_or_sections), arrays.shape_of(x)[axis]]), axis)


def _split_into(x: Any, num_or_size_splits: Any, axis: int = 0) -> list[Any]:
    side, sizes = arrays.shape_of(x)[axis], arrays.integers(num_or_size_splits)
    if np.ndim(num_or_size_splits) == 0:
        sizes = [side // sizes[0]] * min(sizes[0], side)
    return arrays.split(x, [side - sum(sizes) - 1 if size == -1 else size for size in sizes], axis)


def _resize(
    x: Tensor,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    fill_mode: Any = None,  # these two serve only pad_to_aspect_ratio, which is refused
    fill_value: Any = None,
) -> Tensor:
    """`keras.ops.image.resize`."""
    height, width = arrays.integers(size)
    return keras_layers.resize(x, height, width, interpolation, antialias, crop_to_aspect_ratio, data_format)


def _raw_resize(
    nearest: bool, x: Tensor, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    sides = arrays.integers(size)
    if half_pixel_centers:
        return resizing.tensorflow_resize(x, sides, "nearest" if nearest else "bilinear")
    coordinates = []
    for index, old, new in zip(resizing.positions(x, sides), x.shape[1:-1], sides, strict=True):
        place = index * np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
        coordinates.append(np.floor(place + 0.5 * align_corners) if nearest else place)
    return spatial.resample(x, coordinates)


def _cast(x: Any, dtype: str) -> Any:
    if dtype.startswith("float8"):
        raise Inexact("It quantizes.")
    return arrays.cast(x, "float32" if "float" in dtype else dtype)


def _bias_add(x: Tensor, bias: Any, data_format: str | None = None) -> Tensor:
    return channels_last(x, data_format, lambda x: arrays.add(x, bias))


def _shuffle(function: Rule, x: Tensor, block_size: int, data_format: str | None = None) -> Tensor:
    return channels_last(x, data_format, lambda x: function(x, block_size))


def _reduction(how: str) -> Rule:
    return functools.partial(arrays.reduce, how)


_NAMES: dict[str, Rule] = {
    "ops.Add tf.__operators__.add tf.math.add tf.Add tf.AddV2": lambda x, y: arrays.add(x, y),
    "ops.Subtract tf.math.subtract tf.Sub": lambda x, y: arrays.subtract(x, y),
    "ops.Multiply tf.math.multiply tf.Mul": lambda x, y: arrays.multiply(x, y),
    "ops.Divide ops.TrueDivide tf.math.truediv tf.math.divide tf.RealDiv": lambda x, y: arrays.divide(x, y),
    "ops.Maximum tf.math.maximum tf.Maximum": lambda x, y: arrays.maximum(x, y),
    "ops.Minimum tf.math.minimum tf.Minimum": lambda x, y: arrays.minimum(x, y),
    "ops.Power tf.math.pow tf.Pow": lambda x, y: arrays.power(x, y),
    "ops.Matmul tf.linalg.matmul": lambda x, y: arrays.matmul(x, y),
    "tf.__operators__.floordiv tf.floor_div tf.math.floordiv": lambda x, y: arrays.fixed(x) // arrays.fixed(y),
    "tf.math.add_n": lambda x: arrays.add(*x),
    "tf.nn.bias_add tf.BiasAdd": _bias_add,
    "ops.Square tf.math.square tf.Square": lambda x: arrays.power(x, 2),
    "ops.Negative tf.math.negative tf.Neg": ops.negative,
    "ops.Abs ops.Absolute tf.math.abs tf.Abs": activations.absolute,
    "ops.Clip tf.clip_by_value": arrays.clip,
    "ops.Copy ops.StopGradient tf.identity tf.stop_gradient tf.convert_to_tensor tf.Identity": lambda x: x,
    "ops.Cast tf.cast": _cast,
    "ops.Relu ops.ReLU tf.nn.relu tf.Relu": activations.relu,
    "ops.Relu6 tf.nn.relu6 tf.Relu6": activations.BY_NAME["relu6"],
    "ops.LeakyRelu": activations.leaky_relu,
    "tf.nn.leaky_relu tf.LeakyRelu": lambda x, alpha=0.2: activations.leaky_relu(x, alpha),
    "ops.HardSigmoid": activations.hard_sigmoid,
    "ops.HardSilu": activations.hard_silu,
    "ops.HardTanh": activations.BY_NAME["hard_tanh"],
    "ops.Sigmoid tf.math.sigmoid tf.Sigmoid": activations.sigmoid,
    "ops.LogSigmoid": activations.BY_NAME["log_sigmoid"],
    "ops.Tanh tf.math.tanh tf.Tanh": activations.tanh,
    "ops.Erf tf.math.erf tf.Erf": activations.erf,
    "ops.Exp tf.math.exp tf.Exp": activations.exp,
    "ops.Softplus tf.math.softplus tf.Softplus": activations.softplus,
    "ops.Elu tf.nn.elu tf.Elu": activations.elu,
    "ops.Selu tf.nn.selu tf.Selu": activations.selu,
    "ops.Celu": activations.celu,
    "ops.Gelu tf.nn.gelu": activations.gelu,
    "ops.Silu": activations.silu,
    "tf.nn.silu": lambda x, beta=1.0: arrays.multiply(x, activations.sigmoid(arrays.multiply(x, beta))),
    "ops.Glu": activations.glu,
    "ops.Softmax": lambda x, axis=-1: activations.softmax(x, range(x.ndim) if axis is None else axis),
    "ops.LogSoftmax": lambda x, axis=-1: activations.log_softmax(x, range(x.ndim) if axis is None else axis),
    "tf.nn.log_softmax tf.LogSoftmax": activations.log_softmax,
    "tf.nn.softmax tf.Softmax": activations.softmax,
    "ops.Mean tf.math.reduce_mean tf.Mean": _reduction("mean"),
    "ops.Sum tf.math.reduce_sum tf.Sum": _reduction("sum"),
    "ops.Max ops.Amax tf.math.reduce_max tf.Max": _reduction("max"),
    "ops.Min ops.Amin tf.math.reduce_min tf.Min": _reduction("min"),
    "ops.MaxPool": functools.partial(keras_layers.pool, "max"),
    "ops.AveragePool": functools.partial(keras_layers.pool, "mean"),
    "ops.Concatenate tf.concat": lambda x, axis=0: arrays.concatenate(x, axis),
    "tf.ConcatV2": lambda *values: arrays.concatenate(values[:-1], values[-1]),
    "ops.Stack tf.stack": _stack,
    "tf.Pack": lambda *values, axis=0: _stack(values, axis),
    "ops.Split": _split_at,
    "tf.split": _split_into,
    "ops.Reshape tf.reshape tf.Reshape": arrays.reshape,
    "ops.Transpose tf.transpose tf.Transpose": arrays.transpose,
    "ops.Squeeze tf.squeeze tf.Squeeze": arrays.squeeze,
    "ops.ExpandDims tf.expand_dims tf.ExpandDims": arrays.expand_dims,
    "ops.BroadcastTo tf.broadcast_to": arrays.broadcast_to,
    "ops.Tile tf.tile tf.Tile": arrays.tile,
    "ops.Repeat tf.repeat": arrays.repeat,
    "ops.Flip tf.reverse tf.ReverseV2": lambda x, axis=None: arrays.move(x, lambda a: np.flip(a, axis)),
    "ops.Pad tf.pad tf.Pad tf.MirrorPad": arrays.pad,
    "ops.GetItem tf.__operators__.getitem": _get_item,
    "tf.StridedSlice": _strided_slice,
    "tf.shape tf.Shape": lambda x, out_type=None: np.array(arrays.shape_of(x)),
    "ops.Resize": _resize,
    "tf.image.resize": lambda x, size, method="bilinear", antialias=False: _resize(x, size, method, antialias),
    "tf.image.resize_bilinear tf.ResizeBilinear": functools.partial(_raw_resize, False),
    "tf.image.resize_nearest_neighbor tf.ResizeNearestNeighbor": functools.partial(_raw_resize, True),
    "tf.nn.depth_to_space tf.DepthToSpace": functools.partial(_shuffle, arrays.depth_to_space),
    "tf.nn.space_to_depth tf.SpaceToDepth": functools.partial(_shuffle, arrays.space_to_depth),
}
RULES = {name: rule for names, rule in _NAMES.items() for name in names.split()}
