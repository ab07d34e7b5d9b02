"""What the selective benchmarks share."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests" / "reference" / "models"


def disc(side: int, radius: float = 6) -> np.ndarray:
    offsets = np.arange(side) - side // 2
    return offsets[:, None] ** 2 + offsets**2 <= radius**2


def image(seed: int, side: int, signal: float = 0.0) -> np.ndarray:
    """Standard normal noise, with a disc of radius 6 raised by ``signal``."""
    return np.random.default_rng([seed, side]).standard_normal((side, side)) + signal * disc(side)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


@functools.cache
def forward_pass(name: str, side: int) -> float:
    """The median seconds of one forward pass in onnxruntime, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(MODELS / f"{name}.onnx", options)
    feed = {session.get_inputs()[0].name: image(0, side).astype(np.float32)[None, None]}
    return float(np.median([timed(lambda: session.run(None, feed))[0] for _ in range(200 if side <= 64 else 7)]))
