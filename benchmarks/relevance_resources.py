"""Memory, time on other sizes, the delay of a cancellation, and the fast loop beside Model.fit.

python benchmarks/relevance_resources.py [memory] [sizes] [cancel] [loop]
"""

from __future__ import annotations

import sys
import threading
import time
import tracemalloc
from typing import Any

import numpy as np
from common import write
from relevance_contestants import MNIST_REGIONS, slides_cnn
from sklearn.linear_model import Ridge

import kernel_core as kc


def _mean_brightness(X: np.ndarray, y: np.ndarray) -> Any:
    """A learner that needs no memory of its own."""
    line = np.polyfit(X.mean(axis=tuple(range(1, X.ndim))), y, 1)
    return lambda X: np.polyval(line, X.mean(axis=tuple(range(1, X.ndim))))


def memory() -> dict[str, Any]:
    """The peak of what the test allocates, over the size of X."""
    rng = np.random.default_rng(0)
    table, images = rng.normal(size=(20_000, 500)), rng.integers(0, 256, (2000, 100, 100, 3), dtype=np.uint8)
    columns = {str(i): slice(10 * i, 10 * i + 10) for i in range(50)}
    peaks = {}
    for name, X, features in (("table", table, columns), ("images", images, kc.relevance.grid((100, 100), 5, 10))):
        y = X.reshape(len(X), -1)[:, :20].sum(axis=1) + rng.normal(size=len(X))
        for method in ("pcm", "one-split"):
            for count in (1, 50):
                tracemalloc.start()
                chosen = dict(list(features.items())[:count])
                kc.relevance_test(_mean_brightness, X, y, chosen, method=method, n_splits=1, rng=0, progress=False)
                peaks[f"{name}, {method}, {count}"] = round(tracemalloc.get_traced_memory()[1] / X.nbytes, 2)
                tracemalloc.stop()
    return peaks


def sizes() -> dict[str, Any]:
    """Seconds for the default test of three hypotheses."""
    rng = np.random.default_rng(0)
    cases = {}
    for n, d in ((300, 10), (2000, 100), (500, 5000), (20_000, 200), (1_000_000, 10)):
        X = rng.normal(size=(n, d))
        cases[f"ridge, {n} × {d}"] = (Ridge(), X, X[:, 0] + rng.normal(size=n), [0, 1, 2])
    images, labels = kc.data.mnist_7_9()
    learner = kc.relevance.ready_made_learner("neural network", images, labels)
    cases["ready-made neural network, MNIST"] = (learner, images, labels, MNIST_REGIONS)
    seconds = {}
    for name, arguments in cases.items():
        start = time.perf_counter()
        kc.relevance_test(*arguments, rng=0, progress=False)
        seconds[name] = round(time.perf_counter() - start, 2)
    return seconds


def cancel() -> dict[str, Any]:
    """Seconds from asking to cancel the MNIST network until the call returns, and until its fits have stopped."""
    import keras

    images, labels = kc.data.mnist_7_9()
    delays = []
    for after in (0.7, 1.9, 3.3, 4.6):
        due = time.perf_counter() + after

        def progress(update: kc.Progress, due: float = due) -> None:
            if time.perf_counter() > due:
                raise kc.Cancelled

        try:
            kc.relevance_test(
                slides_cnn(keras), images, labels, MNIST_REGIONS, fit_params={"epochs": 9}, progress=progress
            )
        except kc.Cancelled:
            returned = time.perf_counter() - due
            for thread in threading.enumerate():
                if thread.name == "relevance fits":
                    thread.join()
            delays.append((returned, time.perf_counter() - due))
    return dict(zip(("returned", "stopped"), np.max(delays, axis=0).round(2).tolist(), strict=True))


def loop(n_seeds: int = 6) -> dict[str, Any]:
    """Validation loss after the fast loop and after Model.fit, on the slides' Example 1."""
    from kernel_core.relevance.learners import as_learner
    from kernel_core.relevance.outcome import Outcome

    example = kc.studies.NetworkExample(6000)
    X, y = example(0)
    learner, outcome = as_learner(example.learner()[0], False), Outcome(y[:4800, None])
    errors: dict[str, list[float]] = {"fast loop": [], "Model.fit": []}
    for seed in range(n_seeds):
        model, fit_params = example.learner()
        model.fit(X[:4800], outcome.y, **fit_params, verbose=0)
        ours = learner.predict(learner.fit(X[:4800], outcome, seed, fit_params), X[3840:4800], outcome)
        for name, prediction in (("fast loop", ours), ("Model.fit", model.predict(X[3840:4800], verbose=0))):
            errors[name].append(np.mean((prediction[:, 0] - y[3840:4800]) ** 2))
    return {name: {"mean": round(np.mean(e), 4), "sd": round(np.std(e, ddof=1), 4)} for name, e in errors.items()}


if __name__ == "__main__":
    parts = {"memory": memory, "sizes": sizes, "cancel": cancel, "loop": loop}
    for part in sys.argv[1:] or parts:
        result = parts[part]()
        write("relevance_resources", part, result)
        print(part, result)
