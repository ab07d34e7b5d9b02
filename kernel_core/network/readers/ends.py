"""Where a model keeps the channels of its input and output. Users always give and get them last."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernel_core.network.graph import Tensor
from kernel_core.network.layout import reshape, transpose
from kernel_core.network.model import Network
from kernel_core.network.readers.tracer import Step, Tracer

Role = Literal["first", "last", "keeps", "mixes"] | Sequence[int]
"""What a step says about axes: that it has its channels first or last, keeps the axes, mixes them, or permutes them."""
MOST_COLOURS = 4


def to_last(x: Tensor) -> Tensor:
    return transpose(x, [0, *range(2, x.ndim), 1])


def to_first(x: Tensor) -> Tensor:
    return transpose(x, [0, x.ndim - 1, *range(1, x.ndim - 1)])


def source(tracer: Tracer) -> tuple[Hashable, Step]:
    """The input's key and step."""
    return next((key, step) for key, step in tracer.steps.items() if step.kind == "Input")


def channels_first(tracer: Tracer, role: Callable[[Step], Role], rank: int, end: str) -> bool | None:
    """Follow the axes from the "input" or the "output" to the nearest layer that has a layout; None if none does."""
    links = defaultdict(list)
    for key, step in tracer.steps.items():
        for ref in step.refs:
            links[ref.key if end == "input" else key].append(key if end == "input" else ref.key)
    start = source(tracer)[0] if end == "input" else tracer.output.key
    queue, seen = deque([(start, np.arange(rank))]), {start}
    while queue:
        key, axes = queue.popleft()
        says = role(tracer.steps[key])
        if says in ("first", "last"):
            return {1: True, rank - 1: False}.get(axes[1 if says == "first" else -1])
        if says != "keeps":
            if says == "mixes" or sorted(says) != list(range(rank)):
                continue
            axes = axes[list(says) if end == "input" else np.argsort(says)]
        queue.extend((other, axes) for other in links[key] if other not in seen)
        seen.update(links[key])
    return None


@dataclass(frozen=True)
class _ChannelsLast:
    tracer: Tracer
    input: Literal["first", "last", "absent"]
    output_first: bool | None

    def __call__(self, x: Tensor) -> Any:
        fed = reshape(x, x.shape[:-1]) if self.input == "absent" else to_first(x) if self.input == "first" else x
        y = self.tracer(fed)
        if not isinstance(y, Tensor) or y.ndim < 3:
            return y
        if y.ndim == x.ndim - 1:  # a map whose single channel was squeezed away
            return reshape(y, (*y.shape, 1))
        first = self.output_first
        if first is None:  # as the input's, unless it is plainly a one-channel map of the image
            sides = x.shape[1:-1]
            first = {(1, *sides): True, (*sides, 1): False}.get(y.shape[1:], self.input == "first")
        return to_last(y) if first and y.ndim == x.ndim else y


def network(
    tracer: Tracer, shape: Sequence[int | None], name: str, first: bool, output_first: bool | None, signal: bool
) -> Network:
    """The network for a model whose input has this shape in the file, batch axis aside.

    Two axes are a 1-D signal and its channels if the model treats them so (``signal``), and else a grey image.
    """
    if len(shape) == 2 and not signal and not first and (shape[1] is None or shape[1] > MOST_COLOURS):
        return Network(_ChannelsLast(tracer, "absent", output_first), (*shape, 1), name)
    if first and len(shape) > 1:
        return Network(_ChannelsLast(tracer, "first", output_first), (*shape[1:], shape[0]), name)
    return Network(_ChannelsLast(tracer, "last", output_first), shape, name)
