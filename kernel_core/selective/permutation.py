"""The permutation test that Duy, Iwazaki and Takeuchi compare with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernel_core.errors import InputError, NoRegionError
from kernel_core.network.graph import Array
from kernel_core.progress import Progress, ProgressOption, reporting
from kernel_core.selective.contrasts import Contrast, baseline
from kernel_core.selective.inference import BACKGROUND, THRESHOLD
from kernel_core.selective.regions import Region
from kernel_core.selective.selection import private_stream
from kernel_core.selective.selector import Selector
from kernel_core.validation import root_seed, whole_number


@dataclass(frozen=True, eq=False)
class PermutationResult:
    """``null_distribution`` holds the statistics of the shuffled images in which there was a region."""

    pvalue: float
    statistic: float
    null_distribution: Array
    seed: int


def pixel_permutation_test(
    network: Any,
    image: ArrayLike,
    *,
    region: Region = THRESHOLD,
    contrast: Contrast = BACKGROUND,
    n_resamples: int = 999,
    rng: Any = None,
    progress: ProgressOption = None,
) -> PermutationResult:
    """Shuffle the pixels, let the network pick a region again, and compare the absolute statistics.

    Its null is that all pixels are exchangeable, so any structure in the image, correlated noise included, can make it
    reject. It is here for comparison. Shuffles with no region are left out, as the image would have been.

    Examples
    --------
    >>> import kernel_core as kc
    >>> noise = np.random.default_rng(0).standard_normal((8, 8))
    >>> kc.pixel_permutation_test(kc.data.example_network("paper"), noise, rng=0).pvalue > 0.05
    True
    """
    whole_number("n_resamples", n_resamples, 1)
    selector, array = Selector.for_image(network, image, region)
    if baseline(contrast, array, selector.sides) is not None:
        raise InputError("Shuffling one image says nothing about another. Use Background() or Neighborhood().")
    pixels, seed = array.reshape(selector.pixels, -1), root_seed(rng)

    def statistic(values: Array) -> float:
        marked = np.flatnonzero(selector.mask(values))
        if not len(marked):
            raise NoRegionError(f"The region is empty: no pixel passes {region!r}. Lower the threshold.")
        return float(
            (contrast.weights(marked, selector.sides, None, len(values)).dense(len(values), None) @ values).mean()
        )

    observed, stream, null = statistic(pixels), private_stream(seed, pixels), []
    with reporting(progress) as report:
        for done in range(n_resamples):
            report(Progress(done, n_resamples, "shuffling"))
            try:
                null.append(statistic(pixels[stream.permutation(len(pixels))]))
            except NoRegionError:
                continue
    as_large = np.count_nonzero(np.abs(null) >= abs(observed) * (1 - 1e-12))
    return PermutationResult((1 + int(as_large)) / (1 + len(null)), observed, np.array(null), seed)
