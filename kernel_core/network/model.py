"""A loaded network."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from kernel_core.errors import InputError, LimitError, ModelError
from kernel_core.network import ops, spatial
from kernel_core.network.graph import Array, Kind, Node, Tensor, ancestors, rewrite
from kernel_core.network.program import Program
from kernel_core.validation import image_array, real_number

T = TypeVar("T")
_KEPT_GRAPHS = 24
_KEPT_BYTES = 2**31
_TRIAL_SIDES = {1: (256, 240, 1024), 2: (32, 64, 96, 128, 224, 256, 60, 92, 188, 572), 3: (16, 32, 48, 64, 96)}


@dataclass(frozen=True)
class Traced:
    """A network's graph for one shape of image. ``fed`` is what the model sees, after any preprocessing."""

    image: Tensor
    fed: Tensor
    output: Tensor


class Network:
    """A network that the engine can treat exactly. Get one from `load_network`.

    Parameters
    ----------
    trace : callable
        Builds the output from a symbolic input of shape (1, *sides, channels); both have their channels last. It is
        tried at once, so that whatever it refuses is refused at load.
    input_shape : tuple
        The input's shape without the batch axis, with None for a side that may have any length.
    name : str
        Shown in messages.
    """

    def __init__(self, trace: Callable[[Tensor], Tensor], input_shape: Sequence[int | None], name: str = "network"):
        self._trace = trace
        self.input_shape = tuple(input_shape)
        self.name = name
        self._scale: ArrayLike = 1.0
        self._offset: ArrayLike = 0.0
        self.resizes = False
        self._forget()
        self._try_out()

    def _forget(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_cache", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def __repr__(self) -> str:
        return f"<Network {self.name!r}, input {self._expected()}>"

    def _expected(self) -> str:
        return " × ".join("any" if side is None else str(side) for side in self.input_shape)

    def _try_out(self) -> None:
        if not 1 <= len(self.input_shape) <= 4 or any(side is not None and side < 1 for side in self.input_shape):
            raise ModelError(f"Input shape {self.input_shape} is not that of a vector, a signal, an image or a volume.")
        *sides, channels = self.input_shape
        errors = []
        for trial in _TRIAL_SIDES[len(sides)] if None in sides else (0,):
            for depth in (channels,) if channels else (1, 3):
                try:
                    self._build((*(side or trial for side in sides), depth))
                    return
                except ModelError as error:
                    errors.append(error)
                except LimitError:
                    if not errors:
                        raise
        # Small trial sizes may fail for their size alone; the complaint that recurs most is the model's own.
        messages = [str(error) for error in errors]
        raise max(errors, key=lambda error: messages.count(str(error)))

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from this network once; the most recently used are kept, within a bound on their memory."""
        with self._lock:
            if key in self._cache:
                self._cache[key] = value = self._cache.pop(key)
                return value
            self._cache[key] = value = build()
            sizes = [getattr(kept, "memory", 0) for kept in self._cache.values()]
            while len(sizes) > _KEPT_GRAPHS or (len(sizes) > 3 and sum(sizes) > _KEPT_BYTES):
                del self._cache[next(iter(self._cache))], sizes[0]
            return value

    def _build(self, shape: tuple[int, ...]) -> Traced:
        image = fed = Tensor.input((1, *shape))
        if self.resizes:
            fed = spatial.resize(fed, [new or old for new, old in zip(self.input_shape[:-1], shape, strict=False)])
        fed = ops.affine(fed, self._scale, self._offset)
        output = self._trace(fed)
        if not isinstance(output, Tensor):
            raise ModelError("The network's output does not depend on its input.")
        nodes = ancestors(output.node)
        last = output.node.inputs[0] if output.node.kind is Kind.GATHER else output.node
        if any(node.kind is Kind.SOFTMAX and node is not last for node in nodes):
            raise ModelError(
                "A softmax can only be the last layer. To test this model, pass a function that runs it, "
                "with randomize=0.5."
            )
        return Traced(image, fed, output)

    def prepare(self, image: ArrayLike) -> Array:
        """The image as float64 with a channel axis, checked against the network. Grey fills all three colours."""
        array = image_array(image)
        *sides, channels = self.input_shape
        if sides and array.ndim == len(sides):
            array = array[..., None]
        if sides and channels == 3 and array.shape[-1] == 1:
            array = np.repeat(array, 3, axis=-1)
        elif sides and channels == 1 and array.shape[-1] == 3 and (array == array[..., :1]).all():
            array = np.ascontiguousarray(array[..., :1])
        wanted = (*(None if self.resizes else side for side in sides), channels)
        if array.ndim != len(wanted) or any(a not in (None, b) for a, b in zip(wanted, array.shape, strict=True)):
            resizable = sides and array.ndim == len(wanted) and channels in (None, array.shape[-1])
            raise InputError(
                f"The image has shape {np.shape(image)}, but {self.name} takes {self._expected()}. "
                + (
                    "Crop it, or use network.preprocessed(resize=True), which the test accounts for."
                    if resizable
                    else "Pass one image, with no batch axis and its channels last."
                )
            )
        return array

    def traced(self, shape: tuple[int, ...]) -> Traced:
        """The graph for prepared images of this shape."""
        try:
            return self.cached(shape, lambda: self._build(shape))
        except ModelError as error:
            raise InputError(
                f"An image of shape {shape} does not fit {self.name}. {error} "
                "Networks that halve and double an image need sides that are multiples of a power of two."
            ) from None

    def preprocessed(self, *, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0, resize: bool = False) -> Network:
        """This network behind ``image * scale + offset`` and, if asked, a resize to the size that it declares.

        Resizing an image correlates its noise. Here the resize is part of the network, so the test stays on the
        original pixels, where ``sigma`` describes the noise, and masks come back at the original size.
        """
        for name, term in (("scale", scale), ("offset", offset)):
            numbers = [real_number(name, number) for number in np.ravel(term)]
            if np.ndim(term) > 1 or len(numbers) not in (1, self.input_shape[-1] or len(numbers)):
                raise InputError(f"{name} must be one number, or one for each channel; got shape {np.shape(term)}.")
        other = object.__new__(Network)
        other.__setstate__(self.__getstate__())
        other._scale = np.multiply(self._scale, scale)
        other._offset = np.multiply(self._scale, offset) + self._offset
        other.resizes = self.resizes or resize
        return other

    def __call__(self, image: ArrayLike) -> Array:
        """The output for one image, with channels last. For a grey image, a single output channel is dropped too."""
        array = self.prepare(image)
        output = self.traced(array.shape).output
        result = self.cached((array.shape, "output"), lambda: _Evaluator(output.node))(array)
        result = result.reshape([output.shape[axis] for axis in output.order]).transpose(np.argsort(output.order))
        result = result[0] if result.ndim > 1 and result.shape[0] == 1 else result
        return result[..., 0] if result.ndim == array.ndim > np.ndim(image) and result.shape[-1] == 1 else result


class _Evaluator:
    """The forward pass. A final softmax has no rule, so it is taken between the programs before and after it."""

    def __init__(self, node: Node):
        self._softmax = softmax = next((other for other in ancestors(node) if other.kind is Kind.SOFTMAX), None)
        self._program = Program(softmax.inputs[0] if softmax else node)
        self.memory = self._program.memory
        if softmax:
            self._rest = Program(
                rewrite(node, lambda old, new: Tensor.input(old.shape).node if old is softmax else new)
            )

    def __call__(self, image: Array) -> Array:
        values = self._program.evaluate(image)
        if self._softmax is None:
            return values
        logs = log_softmax(values, axis=-1)
        return self._rest.evaluate(logs if self._softmax.option else np.exp(logs))
