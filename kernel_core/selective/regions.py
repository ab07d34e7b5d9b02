"""Rules that turn what a network computes into a region.

Each rule extends the network's graph to a margin for every pixel, which is positive inside the region. So the search
treats the rule as it treats any layer, and conditions on all that it does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kernel_core.errors import InputError
from kernel_core.network import curves, layout, ops, spatial
from kernel_core.network.graph import Array, Kind, Tensor
from kernel_core.network.model import Traced
from kernel_core.selective import heads
from kernel_core.validation import has_channels, real_number, whole_number

Sides = tuple[int, ...]


class Region:
    """What the rules have in common."""

    threshold: float
    smooth: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", real_number("threshold", self.threshold))
        object.__setattr__(self, "smooth", real_number("smooth", self.smooth, least=0))

    def scores(self, traced: Traced, target: int | None) -> Tensor:
        """The map that the rule reads from a network."""
        return traced.output

    def scores_from(self, output: Array, image: Array) -> Array:
        """The map that the rule reads from a plain function's output."""
        return output

    def margins(self, scores: Tensor, sides: Sides, seen: Sides) -> Tensor:
        """One margin a pixel. The image has these ``sides``, and the model saw it at the sides ``seen``."""
        raise NotImplementedError

    def _smoothed(self, scores: Tensor, sides: Sides) -> Tensor:
        scores = spatial.resize(scores, sides)
        return spatial.blur(scores, self.smooth) if self.smooth else scores


def _as_map(scores: Tensor, seen: Sides, any_size: bool = False) -> Tensor:
    """The scores with shape (1, *sides, channels), checked to line up with the image."""
    pixels, own = math.prod(seen), scores.shape[1:-1]
    if len(own) == len(seen) and (own == seen or any_size):
        return scores
    if scores.size == pixels or own == (pixels,):
        return layout.reshape(scores, (1, *seen, -1))
    if len(own) == len(seen) and all(part > 1 and whole % part == 0 for whole, part in zip(seen, own, strict=True)):
        return scores
    remedy = (
        "For a classifier, use region=CAM()."
        if math.prod(own) == 1
        else "Crop the image to a size that the network keeps; usually the sides must be multiples of a power of two."
    )
    raise InputError(f"The output has shape {scores.shape[1:]}, which is no map of an image of shape {seen}. {remedy}")


@dataclass(frozen=True)
class Threshold(Region):
    """The pixels where the output is above ``threshold``.

    Parameters
    ----------
    threshold : float
        On the scale of the output: a probability, if the network ends in a sigmoid, a softmax or a log-softmax.
    channel : int, optional
        The output channel, or class. Of a softmax over two classes, the second is the default.
    smooth : float
        The standard deviation, in pixels, of a Gaussian filter applied before the threshold.

    Examples
    --------
    >>> Threshold(0.9, channel=2)
    Threshold(threshold=0.9, channel=2, smooth=0.0)
    """

    threshold: float = 0.5
    channel: int | None = None
    smooth: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channel is not None:
            whole_number("channel", self.channel, 0)

    def margins(self, scores: Tensor, sides: Sides, seen: Sides) -> Tensor:
        scores = _as_map(scores, seen)
        logits, last = heads.split_last(scores)
        count, softmax = scores.shape[-1], last is not None and last.kind is Kind.SOFTMAX
        channel = self.channel if self.channel is not None else count - 1 if count <= 1 + softmax else count
        if channel >= count:
            raise InputError(f"The output has {count} channels. Choose one, from 0 to {count - 1}, with channel=.")
        if last is None:
            return ops.subtract(self._smoothed(heads.pick(scores, [channel]), sides), self.threshold)
        curve = curves.SIGMOID if softmax else int(last.option)
        logit = heads.log_odds(logits, channel) if softmax else heads.pick(logits, [channel])
        least = 0 if curve == curves.SIGMOID else -1
        if not least < self.threshold < 1:
            raise InputError(f"For this output the threshold must lie between {least} and 1; got {self.threshold:g}.")
        if self.smooth:
            return ops.subtract(self._smoothed(ops.smooth(logit, curves.NAMES[curve]), sides), self.threshold)
        level = math.atanh(self.threshold) if least else math.log(self.threshold / (1 - self.threshold))
        return spatial.resize(ops.subtract(logit, level), sides)


@dataclass(frozen=True)
class CAM(Region):
    """The pixels where the class activation map, scaled to [0, 1] by its extremes, is above ``threshold``.

    The network must end in global pooling and linear layers. A smaller map is first enlarged linearly. A plain
    function's output, such as Grad-CAM, is taken as the map.

    Parameters
    ----------
    threshold : float
        Between 0 and 1.
    target : int, optional
        A class chosen before seeing the image. By default it is the predicted class, and the test conditions on that
        prediction; for a network with one output it is the positive class.
    only_if_predicted : bool
        Set this if you test only the images that are classified as ``target``. The test conditions on that, and raises
        `NoRegionError` for any other image.
    smooth : float
        The standard deviation, in pixels, of a Gaussian filter applied before the scaling.

    Examples
    --------
    >>> CAM(0.8, target=1, only_if_predicted=True).target
    1
    """

    threshold: float = 0.8
    target: int | None = None
    only_if_predicted: bool = False
    smooth: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.threshold < 1:
            raise InputError(f"A CAM's threshold must lie between 0 and 1; got {self.threshold:g}.")
        if self.target is not None:
            whole_number("target", self.target, 0)

    def scores(self, traced: Traced, target: int | None) -> Tensor:
        return heads.activation_map(traced, target or 0)

    def scores_from(self, output: Array, image: Array) -> Array:
        if self.target is not None or self.only_if_predicted:
            raise InputError("A function returns the map itself, so choose the class inside it, not with target=.")
        return output

    def margins(self, scores: Tensor, sides: Sides, seen: Sides) -> Tensor:
        scores = _as_map(scores, seen, any_size=True)
        if scores.shape[-1] != 1:
            raise InputError(f"An activation map has one channel, but this has shape {scores.shape[1:]}.")
        scores = self._smoothed(scores, sides)
        axes = range(1, scores.ndim - 1)
        top = ops.multiply(ops.reduce(scores, axes, "max", keepdims=True), -self.threshold)
        bottom = ops.multiply(ops.reduce(scores, axes, "min", keepdims=True), self.threshold - 1)
        return ops.add(scores, ops.add(top, bottom))


@dataclass(frozen=True)
class ReconstructionError(Region):
    """The pixels where an autoencoder's output is further than ``threshold`` from its input, averaged over channels.

    ``smooth`` is the standard deviation, in pixels, of a Gaussian filter applied to the error.

    Examples
    --------
    >>> ReconstructionError(2.0)
    ReconstructionError(threshold=2.0, smooth=0.0)
    """

    threshold: float
    smooth: float = 0.0

    def scores(self, traced: Traced, target: int | None) -> Tensor:
        self._check(traced.output.shape[1:], traced.fed.shape[1:], traced.fed.shape[-1])
        return ops.subtract(layout.reshape(traced.output, traced.fed.shape), traced.fed)

    def scores_from(self, output: Array, image: Array) -> Array:
        self._check(output.shape, image.shape, image.shape[-1] if has_channels(image.shape) else 1)
        return np.reshape(output, image.shape) - image

    @staticmethod
    def _check(output: Sides, image: Sides, channels: int) -> None:
        if math.prod(output) != math.prod(image):
            raise InputError(
                f"The output has shape {output}, so it is no reconstruction of an input of shape {image}. "
                "ReconstructionError needs an autoencoder, and an image of a size that it keeps."
            )
        given, wanted = ([side for side in shape if side > 1] for shape in (output, image))
        if given != wanted and len(wanted) > 1 and (len(given) > 1 or channels > 1):
            raise InputError(
                f"The output has shape {output} and the input {image}, so it is not known which value rebuilds which. "
                "End the model with a reshape to its input's shape."
            )

    def margins(self, scores: Tensor, sides: Sides, seen: Sides) -> Tensor:
        error = ops.leaky_relu(_as_map(scores, seen), -1.0)
        mean = ops.dense(error, np.full((error.shape[-1], 1), 1 / error.shape[-1])) if error.shape[-1] > 1 else error
        return ops.subtract(self._smoothed(mean, sides), self.threshold)
