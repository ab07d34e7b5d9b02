"""A model and a region rule together: from an image to a margin for each pixel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import InputError
from kernel_core.network import layout, ops
from kernel_core.network.graph import Array, Kind, Tensor, ancestors
from kernel_core.network.load import loaded
from kernel_core.network.model import Network
from kernel_core.network.passes import is_curved, stand_in
from kernel_core.network.program import Program
from kernel_core.selective import heads
from kernel_core.selective.boxes import Mask
from kernel_core.selective.regions import CAM, Region, Sides
from kernel_core.validation import has_channels, image_array, whole_number


@dataclass(frozen=True)
class Compiled:
    """The program for the margins. After the pixels' come those of other conditions, which must be positive."""

    program: Program
    curved: bool
    depth: int  # nonlinear layers

    @property
    def memory(self) -> int:
        return self.program.memory


@dataclass(frozen=True, eq=False)
class Selector:
    """Applies a region rule to a model's work on images of one shape.

    ``shape`` is the image's as the model takes it, and ``sides`` is that without the channels.
    """

    model: Network | Callable[[Array], ArrayLike]
    region: Region
    shape: tuple[int, ...]
    sides: Sides
    pieces: int | None = None

    @classmethod
    def for_image(
        cls, model: Any, image: ArrayLike, region: Region, pieces: int | None = None
    ) -> tuple[Selector, Array]:
        """The selector, and the image as its model takes it. A model file or a Keras model is loaded."""
        if not isinstance(region, Region):
            raise InputError(f"region must be Threshold(...), CAM(...) or ReconstructionError(...); got {region!r}.")
        model = loaded(model)
        if isinstance(model, Network):
            array = model.prepare(image)
            channels = array.ndim > 1
        else:
            array = image_array(image)
            channels = has_channels(array.shape)
            if not channels and array.ndim == 3:  # a volume, or an image of many channels: the output's shape tells
                channels = np.squeeze(model(array.copy())).ndim == 2
        if pieces is not None:
            whole_number("pieces", pieces, 3)
            if not isinstance(model, Network):
                raise InputError("pieces= needs a network from load_network; a function is tested as it is.")
        return cls(model, region, array.shape, array.shape[:-1] if channels else array.shape, pieces), array

    @property
    def pixels(self) -> int:
        return math.prod(self.sides)

    def target(self, image: Array) -> int | None:
        """The class whose activation map is used for this image."""
        region, network = self.region, self.model
        if not isinstance(region, CAM) or not isinstance(network, Network):
            return None
        logits = self._logits(network)
        if region.target is not None and region.target >= max(logits.shape[1], 2):
            raise InputError(f"target must be a class from 0 to {max(logits.shape[1], 2) - 1}; got {region.target}.")
        if region.target is not None or logits.shape[1] == 1:
            return 1 if region.target is None else region.target
        return int(logits.evaluate(image).argmax())

    def _logits(self, network: Network) -> Program:
        def build() -> Program:
            logits = layout.stored(heads.class_logits(network.traced(self.shape)))
            return Program(stand_in(logits, self.pieces) if self.pieces else logits)

        return network.cached((self.shape, "logits", self.pieces), build)

    def network(self) -> Network:
        if not isinstance(self.model, Network):
            raise InputError(
                "A plain function can only be tested with randomization: add randomize=0.5 and a fixed rng. "
                "For an exact test, pass a network from load_network."
            )
        return self.model

    def compiled(self, target: int | None) -> Compiled:
        network = self.network()
        return network.cached((self.shape, self.region, target, self.pieces), lambda: self._compile(network, target))

    def _compile(self, network: Network, target: int | None) -> Compiled:
        region, traced = self.region, network.traced(self.shape)
        seen = traced.fed.shape[1:-1] or self.sides
        margins = layout.reshape(region.margins(region.scores(traced, target), self.sides, seen), (-1, 1))
        if isinstance(region, CAM) and target is not None:
            logits = heads.class_logits(traced)
            if region.only_if_predicted or (region.target is None and logits.size > 1):
                margins = ops.concatenate([margins, layout.reshape(heads.leads(logits, target), (-1, 1))], 0)
        node = stand_in(layout.stored(margins), self.pieces) if self.pieces else layout.stored(margins)
        depths: dict[Any, int] = {}
        for other in ancestors(node):
            bends = other.kind in (Kind.MAX, Kind.MAXPOOL, Kind.PRODUCT, Kind.SMOOTH)
            depths[other] = bends + max((depths[parent] for parent in other.inputs), default=0)
        return Compiled(Program(node), is_curved(node), depths[node])

    def margins(self, image: Array, target: int | None) -> Array:
        if isinstance(self.model, Network):
            return self.compiled(target).program.evaluate(image)[:, 0]
        output = image_array(self.model(image.reshape(self.shape).copy()), "The function's output")
        scores = self.region.scores_from(_channels_last(output, self.sides), image.reshape(self.shape))
        shape = scores.shape if scores.ndim > len(self.sides) else (*scores.shape, 1)
        return _rule_alone(self.region, shape, self.sides).evaluate(scores)[:, 0]

    def mask(self, image: Array) -> Mask:
        """The region in any image, as a flat boolean array; empty if the image is not of a class that is tested."""
        margins = self.margins(image, self.target(image))
        return (margins[: self.pixels] > 0) & (margins[self.pixels :] > 0).all()


def _channels_last(output: Array, sides: Sides) -> Array:
    """A function's output with no batch axis and its channels last, although PyTorch puts them first."""

    def likeness(shape: Sides) -> tuple[bool, bool]:
        return shape == sides, len({whole / part for whole, part in zip(sides, shape, strict=True)}) == 1

    if output.ndim == len(sides) + 2 and len(output) == 1:
        output = output[0]
    if output.ndim == len(sides) + 1:
        first, last = likeness(output.shape[1:]), likeness(output.shape[:-1])
        if first > last or (first == last and len(output) == 1):
            return np.moveaxis(output, 0, -1)
    return output


@functools.lru_cache(maxsize=4)
def _rule_alone(region: Region, shape: tuple[int, ...], sides: Sides) -> Program:
    margins = region.margins(Tensor.input((1, *shape)), sides, sides)
    return Program(layout.stored(layout.reshape(margins, (-1, 1))))
