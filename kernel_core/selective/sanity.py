"""Quick checks that the image, the network and the stated noise belong together."""

from __future__ import annotations

import itertools
import math

import numpy as np

from kernel_core.network import layout
from kernel_core.network.graph import Array, Kind, ancestors
from kernel_core.network.model import Network
from kernel_core.network.program import Program
from kernel_core.selective import heads
from kernel_core.selective.boxes import Mask
from kernel_core.selective.noise import Channels, Independent, Noise
from kernel_core.selective.selector import Selector

_PAIRS = 1024
_MEDIAN_GAP = 0.9539  # of |a − b|, for independent standard normals


def advice(selector: Selector, image: Array, noise: Noise, include: Mask | None) -> str:
    """What looks wrong, in words; empty if nothing does."""
    notes = [_range(selector.model, selector.shape, image)] if isinstance(selector.model, Network) else []
    if isinstance(noise, Channels) and not noise.cautious:  # one channel stands for its copies
        image, noise = image[:, np.abs(noise.mixing).argmax(axis=1)], noise.each
    if isinstance(noise, Independent):
        notes.append(_noise(image, noise.sigma, include))
    return " ".join(filter(None, notes))


def _range(network: Network, shape: tuple[int, ...], image: Array) -> str:
    size = max(image.max(), -image.min())
    if size <= 1.001 and network.cached((shape, "gain"), lambda: _first_gain(network, shape)) < 0.2:
        return (
            "The image lies within ±1, but the network's first layer is made for far larger values, such as 0 to 255. "
            "If so, use network.preprocessed(scale=255)."
        )
    if size > 30 and network.cached(
        (shape, "saturates", int(math.log(size, 4))), lambda: _saturates(network, shape, image)
    ):
        return (
            "The image has values far above 1, and they saturate the network's output. "
            "If it was trained on values from 0 to 1, use network.preprocessed(scale=1 / 255) or the like."
        )
    return ""


def _first_gain(network: Network, shape: tuple[int, ...]) -> float:
    """How much a typical unit of the first layer can change when each pixel changes by 1, after any batch norm."""
    gain, mixed = 1.0, False
    nodes = ancestors(network.traced(shape).output.node)
    for before, node in itertools.pairwise(nodes):
        if node.inputs != (before,) or (node.kind is Kind.CONV and mixed) or node.kind in (Kind.MAX, Kind.SMOOTH):
            break
        if node.kind is Kind.CONV:
            gain, mixed = gain * float(np.median(np.abs(node.weights).sum(axis=(0, 1)))), True
        elif node.kind is Kind.AFFINE:
            gain *= float(np.median(np.abs(node.weights)))
    return gain if mixed else 1.0


def _saturates(network: Network, shape: tuple[int, ...], image: Array) -> bool:
    logits, last = heads.split_last(network.traced(shape).output)
    if last is None:
        return False
    values = Program(layout.stored(logits)).evaluate(image)
    return bool(np.median(np.ptp(values, axis=1) if last.kind is Kind.SOFTMAX else np.abs(values)) > 60)


def _noise(image: Array, sigma: float | Array, include: Mask | None) -> str:
    step = (len(image) // _PAIRS) | 1
    firsts, seconds = slice(0, -1, step), slice(1, None, step)
    gaps = image[seconds] - image[firsts]
    if not isinstance(sigma, float):
        sigma = np.broadcast_to(sigma, image.shape)
        spread = np.hypot(sigma[firsts], sigma[seconds]) / math.sqrt(2)
        gaps, sigma = np.divide(gaps, spread, out=np.zeros_like(gaps), where=spread > 0), 1.0
    if include is not None:
        gaps = gaps[include[firsts] & include[seconds]]
    if len(gaps) < 200:
        return ""
    sizes, chance = np.abs(gaps), 6 / math.sqrt(len(gaps))
    sizes.partition(len(sizes) // 2, axis=0)
    ratios = [size / (_MEDIAN_GAP * sigma) for size in sizes[len(sizes) // 2].tolist()]
    if max(ratios) > 1.15 + chance:
        finding = "Neighbouring pixels differ more than sigma allows."
    elif any(0 < ratio < 1 / (1.15 + chance) for ratio in ratios):
        finding = "Neighbouring pixels differ less than sigma implies, as they do when noise is correlated."
    elif len(ratios) > 1 and np.abs(np.triu(np.sign(gaps.T) @ np.sign(gaps), 1)).max() > (0.1 + chance) * len(gaps):
        finding = "The channels vary together, but sigma= takes their noise to be independent."
    else:
        return ""
    return f"{finding} The p-value is valid only if the noise is as stated: consider covariance=estimate_noise(image)."
