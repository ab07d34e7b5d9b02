import functools
from pathlib import Path

import numpy as np

import kernel_core as kc

REFERENCE = Path(__file__).parents[1] / "reference"


@functools.cache
def model(name, suffix="onnx"):
    return kc.load_network(REFERENCE / "models" / f"{name}.{suffix}")


def noise(seed, side=16):
    return np.random.default_rng(seed).standard_normal((side, side))


def disc(side, radius):
    offsets = np.arange(side) - side // 2
    return offsets[:, None] ** 2 + offsets**2 <= radius**2


def ar_covariance(side, rho):
    along = rho ** np.abs(np.subtract.outer(np.arange(side), np.arange(side)))
    return np.kron(along, along)


def assert_matches_grid(result, same_selection, points=400):
    """Over the whole range, and finely around the observed value, the truncation set is where the selection repeats."""
    wide, near = np.linspace(-19.9, 19.9, points), np.linspace(-1, 1, points // 2)
    zs = np.concatenate([wide * result.stderr, result.selection_statistic + near * result.stderr])
    low, high = result.truncation.T
    for z in zs[np.abs(zs[:, None] - result.truncation.ravel()).min(axis=1) > 1e-8]:
        assert same_selection(result.image_at(z)) == ((low < z) & (z < high)).any(), z


def repeat(count, test, least=None):
    """``test(seed)`` for each seed at which there is a region."""
    results = []
    for seed in range(count):
        try:
            results.append(test(seed))
        except kc.NoRegionError:
            continue
    assert len(results) > (least or count // 3)
    return results
