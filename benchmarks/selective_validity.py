"""Power and error rates of the selective tests.

    python benchmarks/selective_validity.py [paper] [unet] [noise]

The tables take about 1, 10 and 2 minutes.
"""

from __future__ import annotations

import contextlib
import sys
import warnings

import numpy as np
from common import record
from scipy import ndimage, signal, stats
from selective_common import MODELS, disc, image

import kernel_core as kc
from kernel_core.selective.selection import select

ROWS = [(32, 0.0), (64, 0.0), (32, 1.0), (64, 1.0), (64, 1.5)]


def on_the_disc(network: kc.Network, x: np.ndarray, **options) -> float:
    """The p-value of the blob that covers most of the disc's place. Which that is depends on the mask alone."""
    chosen = select(network, x, 1.0, None, kc.Threshold(), kc.Background(), None, None, **options)
    labels = ndimage.label(chosen.mask.reshape(x.shape))[0]
    covering = labels[disc(len(x)) & (labels > 0)]
    if not len(covering):
        raise kc.NoRegionError
    at = np.argwhere(labels == np.bincount(covering).argmax())[0]
    return kc.component_tests(network, x, sigma=1.0, at=at, progress=False, **options)[0].pvalue


def summary(pvalues: list[float]) -> dict[str, float]:
    rejected, uniformity = float(np.mean(np.less_equal(pvalues, 0.05))), float(stats.kstest(pvalues, "uniform").pvalue)
    return {"tested": len(pvalues), "rejected": rejected, "ks": uniformity}


def power(name: str, count: int = 500) -> None:
    network = kc.load_network(MODELS / f"{name}.onnx")
    if name == "unet":  # it seldom marks anything in plain noise, but does in noise that is a little brighter
        print("Null images of the unet are raised by 0.2 everywhere.")
    for side, strength in ROWS if name == "paper" else [ROWS[0], *ROWS[2:]]:
        tests = {
            "whole mask": lambda x, seed: kc.selective_test(network, x, sigma=1.0, progress=False).pvalue,
            "whole mask, randomized": lambda x, seed: (
                kc.selective_test(network, x, sigma=1.0, randomize=0.5, rng=seed, progress=False).pvalue
            ),
            "one blob": lambda x, seed: on_the_disc(network, x),
            "one blob, randomized": lambda x, seed: on_the_disc(network, x, randomize=0.5, rng=seed),
        }
        for label, test in tests.items():
            pvalues = []
            for seed in range(count if strength or name == "unet" else 8 * count):
                with contextlib.suppress(kc.NoRegionError):
                    pvalues.append(test(image(seed, side, strength) + 0.2 * (name == "unet" and not strength), seed))
            record("selective_power", f"{name}, side {side}, signal {strength}, {label}", summary(pvalues))


def autoregressive(white: np.ndarray) -> np.ndarray:
    return signal.lfilter([0.75**0.5], [1, -0.5], signal.lfilter([0.75**0.5], [1, -0.5], white, axis=0), axis=1)


def estimated_noise(count: int = 1000) -> None:
    network = kc.load_network(MODELS / "paper.onnx")
    kinds = {"AR(1)": autoregressive, "blurred": lambda white: ndimage.gaussian_filter(white, 1.0) * 2 * np.pi**0.5}
    for kind, colour in kinds.items():
        for side in (32, 64):
            pvalues: dict[str, list[float]] = {}
            for seed in range(count):
                x = colour(image(seed, side + 24))[12:-12, 12:-12]
                known = {"covariance": kc.estimate_noise(x), "rng": seed}
                for label, test, options in [
                    ("whole mask", kc.selective_test, known),
                    ("whole mask, randomized", kc.selective_test, known | {"randomize": 0.5}),
                    ("one blob", kc.component_tests, known | {"at": (8, 8)}),
                    ("one blob, randomized", kc.component_tests, known | {"at": (8, 8), "randomize": 0.5}),
                    ("one blob, randomized, correlation ignored", kc.component_tests,
                     {"sigma": 1.0, "at": (8, 8), "randomize": 0.5, "rng": seed}),
                ]:  # fmt: skip
                    with contextlib.suppress(kc.NoRegionError):
                        result = test(network, x, **options)
                        pvalues.setdefault(label, []).append((result[0] if "at" in options else result).pvalue)
            for label, values in pvalues.items():
                record("selective_noise", f"{kind}, side {side}, {label}", summary(values))


if __name__ == "__main__":
    warnings.simplefilter("ignore", kc.InferenceWarning)
    for table in sys.argv[1:] or ["paper", "unet", "noise"]:
        estimated_noise() if table == "noise" else power(table)
