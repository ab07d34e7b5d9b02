"""Random small networks, for property tests."""

import numpy as np

from kernel_core.network import curves, layout, ops, spatial
from kernel_core.network.model import Network


def conv(x, rng, channels, size=3, stride=1, dilation=1, groups=1):
    rank, depth = x.ndim - 2, x.shape[-1] // groups
    kernel = rng.normal(size=(*[size] * rank, depth, channels)) * (2 / (depth * size**rank)) ** 0.5
    window, strides, gaps = [size] * rank, [stride] * rank, [dilation] * rank
    out = spatial.conv(x, kernel, strides, spatial.same_pads(x, window, strides, gaps), gaps, groups)
    return ops.add(out, 0.2 * rng.normal(size=channels))


def _down_and_up(x, rng):
    rank, channels = x.ndim - 2, x.shape[-1]
    two, none = [2] * rank, [(0, 0)] * rank
    how = rng.choice(["max", "mean", "conv"])
    small = conv(x, rng, channels, stride=2) if how == "conv" else spatial.pool(x, how, two, two, none)
    small = ops.leaky_relu(conv(small, rng, channels))
    if rng.random() < 0.5:
        return spatial.resize(small, x.shape[1:-1])
    return spatial.conv_transpose(small, rng.normal(size=(*two, channels, 3)) / channels**0.5, two, none)


LINEAR_BLOCKS = [
    lambda x, rng: ops.leaky_relu(x),
    lambda x, rng: ops.leaky_relu(x, rng.choice([0.1, -1.0, 1.7])),
    lambda x, rng: ops.leaky_relu(x, rng.normal(size=x.shape[-1])),
    lambda x, rng: ops.clip(x, -0.5, 1.0),
    lambda x, rng: ops.maximum(x, conv(x, rng, x.shape[-1], dilation=2)),
    lambda x, rng: ops.add(x, ops.leaky_relu(conv(x, rng, x.shape[-1], groups=x.shape[-1]))),
    lambda x, rng: ops.concatenate([x, _down_and_up(x, rng)], -1),
    lambda x, rng: ops.subtract(x, ops.reduce(x, range(1, x.ndim - 1), rng.choice(["max", "mean"]), keepdims=True)),
    lambda x, rng: ops.leaky_relu(ops.affine(x, rng.normal(size=x.shape[1:]), rng.normal(size=x.shape[-1]))),
    lambda x, rng: ops.minimum(x, layout.rearrange(x, lambda ids: ids[:, ::-1])),
    lambda x, rng: ops.leaky_relu(ops.pad(x, [(0, 0), (1, -1), *[(0, 0)] * (x.ndim - 2)], value=0.3)),
]
SMOOTH_BLOCKS = [
    *(lambda x, rng, name=name: ops.smooth(ops.multiply(x, 2.0), name) for name in curves.NAMES if name != "exp"),
    lambda x, rng: ops.smooth(ops.clip(x, None, 2.0), "exp"),
    lambda x, rng: ops.multiply(x, ops.smooth(conv(x, rng, x.shape[-1]), "sigmoid")),
]


def random_network(seed, smooth=False):
    """A network from an image to a map of it, and an image for it. Signals, images and volumes all occur."""
    rng = np.random.default_rng(seed)
    shape = (*[(16,), (6, 8), (6, 8), (4, 4, 4)][seed % 4], int(rng.integers(1, 4)))

    def trace(x):
        rng = np.random.default_rng([seed, 1])
        blocks = [LINEAR_BLOCKS[seed % len(LINEAR_BLOCKS)], LINEAR_BLOCKS[rng.integers(len(LINEAR_BLOCKS))]]
        for block in [*blocks, *([SMOOTH_BLOCKS[seed % len(SMOOTH_BLOCKS)]] if smooth else [])]:
            x = block(conv(x, rng, int(rng.choice([2, 3, 9]))), rng)
        return conv(x, rng, 1)

    return Network(trace, shape), rng.normal(size=shape)


def two_layers(activation, shape=(8, 8, 1), seed=0, channels=1, last=lambda x: x):
    """Convolution, ``activation(x, rng)``, convolution."""

    def trace(x):
        rng = np.random.default_rng(seed)
        return last(conv(activation(conv(x, rng, 4), rng), rng, channels))

    return Network(trace, shape)
