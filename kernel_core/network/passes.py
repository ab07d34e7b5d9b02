"""Rewrites of a graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np

from kernel_core.errors import InputError
from kernel_core.network import curves, ops
from kernel_core.network.graph import CURVED, Kind, Node, Tensor, ancestors, rewrite


def merge_linear(output: Node) -> Node:
    """Fold biases, batch norm and runs of dense layers into the layer before. Fewer layers also mean tighter bands."""
    readers = Counter(parent for node in ancestors(output) for parent in node.inputs)

    def rule(old: Node, node: Node) -> Node:
        if len(node.inputs) != 1 or readers[old.inputs[0]] > 1:
            return node
        parent = node.inputs[0]
        scalable = parent.kind is Kind.AFFINE or (parent.kind is Kind.CONV and len(node.weights) == 1)
        if node.kind is Kind.AFFINE and scalable:
            return replace(
                parent, weights=parent.weights * node.weights, shift=parent.shift * node.weights + node.shift
            )
        if node.kind is Kind.CONV and parent.kind is Kind.CONV and _worth_merging(parent, node):
            matrix = node.weights[0]
            shape, shift = (*parent.shape[:-1], node.channels), parent.shift @ matrix + node.shift
            return replace(parent, shape=shape, weights=parent.weights @ matrix, shift=shift)
        return node

    return rewrite(output, rule)


def _worth_merging(first: Node, second: Node) -> bool:
    ungrouped = all(node.weights.shape[1] == node.inputs[0].channels for node in (first, second))
    pointwise = second.taps.shape == (first.positions, 1) and (second.taps[:, 0] == np.arange(first.positions)).all()
    merged_size = first.weights.size // first.channels * second.channels
    return bool(ungrouped and pointwise and merged_size <= 2 * (first.weights.size + second.weights.size))


def is_curved(output: Node) -> bool:
    """Whether the graph is other than piecewise linear."""
    return any(node.kind in CURVED for node in ancestors(output))


def stand_in(output: Node, pieces: int) -> Node:
    """Replace every sigmoid and tanh by a function of so many linear pieces.

    Three pieces give those of Duy, Iwazaki and Takeuchi: a ramp over [−4, 4] for the sigmoid and over [−2, 2] for
    tanh. More pieces interpolate the curve, over a range that widens so that the error falls to zero.
    """
    end = 4 + math.log((pieces - 1) / 2)
    knots = np.linspace(-end, end, pieces - 1)
    heights = np.concatenate([[0.0], 1 / (1 + np.exp(-knots[1:-1])), [1.0]])

    def sigmoid(x: Tensor) -> Tensor:
        ramps = [
            ops.multiply(ops.clip(ops.affine(x, 1 / (right - left), -left / (right - left)), 0, 1), rise)
            for (left, right), rise in zip(itertools.pairwise(knots), np.diff(heights), strict=True)
        ]
        return functools.reduce(ops.add, ramps)

    def rule(_: Node, node: Node) -> Node:
        if node.kind is Kind.SMOOTH and node.option == curves.SIGMOID:
            return sigmoid(Tensor.of(node.inputs[0])).node
        if node.kind is Kind.SMOOTH and node.option == curves.TANH:
            return ops.affine(sigmoid(ops.multiply(Tensor.of(node.inputs[0]), 2)), 2, -1).node
        if node.kind in CURVED:
            name = "a product of two layers" if node.kind is Kind.PRODUCT else curves.NAMES[int(node.option)]
            name += ", as a softmax over three or more classes does" * (name == "softplus")
            raise InputError(
                f"Stand-ins exist for sigmoid and tanh, but this network uses {name}. "
                "Leave out pieces= and use selective_test, which certifies the true network."
            )
        return node

    return rewrite(output, rule)
