"""Reads the end of a network: its logits, its classes, and the activation map behind its global pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernel_core.errors import InputError
from kernel_core.network import curves, layout, ops
from kernel_core.network.graph import LINEAR, Kind, Node, Tensor, ancestors, rewrite
from kernel_core.network.model import Traced
from kernel_core.network.program import Program


def pick(x: Tensor, channels: Sequence[int]) -> Tensor:
    return layout.rearrange(x, lambda ids: ids[..., list(channels)])


def _only_moves(node: Node) -> bool:
    copies = node.kind is Kind.BLEND and node.taps.shape[1] == 1 and (node.weights == 1).all()
    return bool((copies or node.kind is Kind.GATHER) and node.taps.min() >= 0)


def split_last(output: Tensor) -> tuple[Tensor, Node | None]:
    """The output as it was before a final sigmoid, tanh or softmax, and that operator if there is one."""
    last = output.node
    while _only_moves(last):
        last = last.inputs[0]
    if last.kind is Kind.SOFTMAX and layout.stored(output) is not last:
        raise InputError("The final softmax is not over the channels. Pass a function that runs it, with randomize=.")
    if last.kind is not Kind.SOFTMAX and not (
        last.kind is Kind.SMOOTH and last.option in (curves.SIGMOID, curves.TANH)
    ):
        return output, None
    return replace(output, node=rewrite(output.node, lambda old, new: new.inputs[0] if old is last else new)), last


def leads(logits: Tensor, target: int) -> Tensor:
    """How far the target class is ahead of each other class. One logit is class 1 against class 0."""
    count = logits.shape[-1]
    if count == 1:
        return logits if target else ops.negative(logits)
    identity = np.eye(count)
    return ops.dense(logits, identity[:, [target]] - np.delete(identity, target, axis=1))


def log_odds(logits: Tensor, target: int) -> Tensor:
    """The logit of one class of a softmax: −log Σ exp(−lead), summed in pairs by log(eᵃ + eᵇ) = a + softplus(b − a)."""
    if logits.shape[-1] == 1:
        raise InputError("A softmax over one class is always 1. The network should end in a sigmoid.")
    terms = ops.negative(leads(logits, target))
    while (count := terms.shape[-1]) > 1:
        a, b = pick(terms, range(0, count - 1, 2)), pick(terms, range(1, count, 2))
        sums = ops.add(a, ops.smooth(ops.subtract(b, a), "softplus"))
        terms = ops.concatenate([sums, pick(terms, [count - 1])], -1) if count % 2 else sums
    return ops.negative(terms)


def class_logits(traced: Traced) -> Tensor:
    """A classifier's logits, with shape (1, classes)."""
    logits = split_last(traced.output)[0]
    if logits.size != logits.shape[-1]:
        raise InputError(
            f"CAM needs a classifier, but the output has shape {logits.shape[1:]}. Use region=Threshold() for a map."
        )
    return layout.reshape(logits, (1, -1))


def activation_map(traced: Traced, target: int) -> Tensor:
    """The features that go into the global pooling, each weighted by its effect on the class's logit."""
    logits = class_logits(traced)
    pools = [
        node
        for node in ancestors(logits.node)
        if node.kind in (Kind.BLEND, Kind.MAXPOOL) and node.positions == 1 < node.inputs[0].positions
    ]
    if not pools or any(
        node.kind not in LINEAR - {Kind.INPUT} for node in ancestors(logits.node, pools[-1]) if node is not pools[-1]
    ):
        raise InputError(
            "CAM needs a network that ends in global pooling and linear layers, and this one does not. "
            "Pass a function that returns a map of your own, such as Grad-CAM, with randomize=0.5."
        )
    pooled = pools[-1]
    features = pooled.inputs[0]
    while features.kind is pooled.kind and _pools_an_axis(features):  # pooling written one axis at a time
        features = features.inputs[0]
    if len(features.shape) != traced.fed.ndim:
        raise InputError(f"The pooled features have shape {features.shape[1:]}, which is no map of the image.")
    logit = pick(logits, [target]) if logits.size > 1 else leads(logits, target)
    head = Program(rewrite(logit.node, lambda old, new: Tensor.input(old.shape).node if old is pooled else new))
    responses = np.array([head.evaluate(unit).item() for unit in np.eye(pooled.channels + 1, pooled.channels)])
    return ops.dense(Tensor.of(features), (responses[:-1] - responses[-1])[:, None])


def _pools_an_axis(node: Node) -> bool:
    long_axes = [sum(side > 1 for side in other.shape[:-1]) for other in (node, node.inputs[0])]
    return long_axes[0] < long_axes[1]
