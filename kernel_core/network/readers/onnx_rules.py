"""One rule for each ONNX operator, but for those over space.

A rule's parameters are the operator's inputs, then its attributes, under ONNX's names. Where an attribute became an
input in a later opset, one parameter serves as both.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_core.network import ops
from kernel_core.network.graph import Tensor, checked_shape
from kernel_core.network.readers import activations, arrays, onnx_spatial
from kernel_core.network.readers.arrays import fixed, integers, shape_of
from kernel_core.network.readers.tracer import Inexact, Rule


def find_rule(kind: str) -> Rule | None:
    return RULES.get(kind) or onnx_spatial.RULES.get(kind)


def _constant(
    *,
    value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> np.ndarray:
    (given,) = (v for v in (value, value_int, value_ints, value_float, value_floats) if v is not None)
    return np.asarray(given, np.int64 if value_ints is not None else None)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Rule:
    def rule(a: Any, b: Any, *, broadcast: int = 0, axis: int | None = None) -> Any:
        if broadcast and axis is not None:  # before opset 7
            rank = len(shape_of(a))
            b = arrays.reshape(b, (*shape_of(b), *[1] * (rank - axis % rank - len(shape_of(b)))))
        return function(a, b)

    return rule


def _divide(a: Any, b: Any) -> Any:
    quotient = arrays.divide(a, b)
    return quotient if isinstance(a, Tensor) else np.asarray(quotient).astype(a.dtype)  # whole numbers round to zero


def _of_constants(function: Callable[..., Any]) -> Rule:
    return arrays.elementwise(lambda *values: np.asarray(function(*map(fixed, values))))


def _where(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return np.where(fixed(condition), a, b)
    return ops.add(ops.multiply(a, fixed(condition)), ops.multiply(b, ~fixed(condition)))


def _range(start: Any, limit: Any, delta: Any) -> np.ndarray:
    first, last, step = (fixed(value).item() for value in (start, limit, delta))
    checked_shape([math.ceil((last - first) / step)])
    return np.arange(first, last, step, dtype=start.dtype)


def _gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Any:
    product = arrays.matmul(arrays.transpose(a) if transA else a, arrays.transpose(b) if transB else b)
    product = arrays.multiply(product, alpha)
    return product if c is None else arrays.add(product, arrays.multiply(c, beta))


def _batch_norm(
    x: Tensor,
    *parameters: Any,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or outputs > 1:
        raise Inexact("It was exported in training mode. Call model.eval() before exporting.")
    return arrays.batch_norm(x, [1] if spatial else range(1, 1 + np.ndim(parameters[0])), epsilon, *parameters)


def _dropout(x: Any, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0, is_test: int = 1) -> Any:
    if training_mode is not None and fixed(training_mode).any() and (ratio is None or fixed(ratio).any()):
        raise Inexact("It was exported in training mode. Call model.eval() before exporting.")
    return x


def _prelu(x: Tensor, slope: Any, *, opset: int) -> Tensor:
    per_channel = opset < 7 and np.ndim(slope) == 1
    return activations.leaky_relu(x, arrays.along(slope, [1], x.ndim) if per_channel else slope)


def _softmax(function: Rule, x: Any, *, opset: int, axis: int | None = None) -> Any:
    """Before opset 13 it runs over all axes from ``axis`` on."""
    if opset >= 13:
        return function(x, axis)
    shape = shape_of(x)
    axes = range(len(shape))[1 if axis is None else axis :]
    return function(x, [other for other in axes if shape[other] > 1] or axes[-1])


def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return activations.gelu(x, {"none": False, "tanh": True}[approximate])


def _shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if bias != lambd:
        raise Inexact("It jumps, unless its bias equals its lambd.")
    return activations.soft_shrink(x, lambd)


def _reduce(how: str, x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
    chosen = [] if axes is None else integers(axes)
    x = fixed(x) if how == "prod" else x
    return arrays.reduce(how, x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))


def _reshape(x: Any, shape: Any, *, batch: int, allowzero: int = 0) -> Any:
    sides = [side if side or allowzero else shape_of(x)[axis] for axis, side in enumerate(integers(shape))]
    if isinstance(x, Tensor) and batch > 1 and sides[:1] == [batch]:  # exported with a fixed batch of several images
        sides[0] = 1
    return arrays.reshape(x, sides)


def _flatten(x: Any, *, axis: int = 1) -> Any:
    return arrays.reshape(x, (math.prod(shape_of(x)[:axis]), math.prod(shape_of(x)[axis:])))


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    shape, count = shape_of(x), len(integers(starts))
    key = [slice(None)] * len(shape)
    axes, steps = range(count) if axes is None else integers(axes), [1] * count if steps is None else integers(steps)
    for axis, start, end, step in zip(axes, integers(starts), integers(ends), steps, strict=True):
        key[axis] = slice(max(start, -shape[axis]), end, step)
    return arrays.move(x, lambda a: a[tuple(key)])


def _split(x: Any, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None) -> list[Any]:
    side = shape_of(x)[axis]
    size = -(-side // outputs)
    even = [size] * (outputs - 1) + [side - size * (outputs - 1)]
    return arrays.split(x, even if split is None else integers(split), axis)


def _pad(
    x: Any, pads: Any, constant_value: Any = None, axes: Any = None, *, mode: str = "constant", value: Any = None
) -> Any:
    widths = np.zeros((len(shape_of(x)), 2), int)
    widths[slice(None) if axes is None else integers(axes)] = np.reshape(integers(pads), (2, -1)).T
    return arrays.pad(x, widths, mode, value if constant_value is None else constant_value)


def _dequantize(x: Any, scale: Any, zero: Any = None, *, axis: int = 1) -> np.ndarray:
    """Weights may be stored as small integers; rounding of values that depend on the image is refused."""
    rank = fixed(x).ndim
    step, origin = (
        arrays.along(term, [axis], rank) if np.size(term) > 1 else np.float64(term)
        for term in (fixed(scale), 0 if zero is None else fixed(zero))
    )
    return arrays.multiply(arrays.subtract(x.astype(float), origin), step)


RULES: dict[str, Rule] = {
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: arrays.broadcast_to(np.reshape(value, ()), shape),
    "Range": _range,
    "Shape": lambda x, start=0, end=None: np.array(shape_of(x)[start:end], np.int64),
    "Size": lambda x: np.array(math.prod(shape_of(x))),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": lambda x, to, saturate=1: arrays.cast(x, to),
    "CastLike": lambda x, like, saturate=1: arrays.cast(x, float if isinstance(like, Tensor) else like.dtype),
    "DequantizeLinear": _dequantize,
    "Add": _arithmetic(arrays.add),
    "Sub": _arithmetic(arrays.subtract),
    "Mul": _arithmetic(arrays.multiply),
    "Div": _arithmetic(_divide),
    "Pow": _arithmetic(arrays.power),
    "Mod": lambda a, b, fmod=0: _of_constants(np.fmod if fmod else np.mod)(a, b),
    "Neg": ops.negative,
    "Sum": arrays.add,
    "Mean": arrays.average,
    "Max": arrays.maximum,
    "Min": arrays.minimum,
    "Where": arrays.elementwise(_where),
    "MatMul": arrays.matmul,
    "Gemm": _gemm,
    "BatchNormalization": _batch_norm,
    "Relu": lambda x: activations.relu(x),
    "LeakyRelu": lambda x, alpha=0.01: activations.leaky_relu(x, alpha),
    "PRelu": _prelu,
    "ThresholdedRelu": lambda x, alpha=1.0: activations.relu(x, threshold=alpha),
    "Abs": activations.absolute,
    "Clip": lambda x, min=None, max=None: arrays.clip(x, min, max),
    "Shrink": _shrink,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: activations.hard_sigmoid(x, alpha, beta),
    "HardSwish": activations.hard_silu,
    "Sigmoid": activations.sigmoid,
    "Tanh": activations.tanh,
    "Erf": activations.erf,
    "Erfc": lambda x: arrays.add(activations.erf(ops.negative(x)), 1.0),  # not ONNX's, but Keras exports GELU with it
    "Exp": activations.exp,
    "Softplus": activations.softplus,
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Celu": activations.celu,
    "Gelu": _gelu,
    "Swish": lambda x, alpha=1.0: arrays.multiply(x, activations.sigmoid(arrays.multiply(x, alpha))),
    "Mish": activations.mish,
    "Softmax": functools.partial(_softmax, activations.softmax),
    "LogSoftmax": functools.partial(_softmax, activations.log_softmax),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda x, axes=None: arrays.squeeze(x, axes),
    "Unsqueeze": lambda x, axes: arrays.expand_dims(x, axes),
    "Transpose": lambda x, perm=None: arrays.transpose(x, perm),
    "Concat": lambda *parts, axis: arrays.concatenate(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Gather": arrays.take,
    "Expand": arrays.broadcast_to,
    "Tile": arrays.tile,
    "Pad": _pad,
}
RULES |= {f"Reduce{how.title()}": functools.partial(_reduce, how) for how in ("sum", "mean", "max", "min", "prod")}
_CONSTANTS_ONLY = {
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Xor": np.logical_xor,
}


def _ufunc(function: np.ufunc) -> Rule:
    """One input too many would be taken for the place to write the result."""
    return _of_constants(lambda *values: function(*values, out=None))


RULES |= {name: _ufunc(function) for name, function in _CONSTANTS_ONLY.items()}
