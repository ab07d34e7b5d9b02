"""One timed run of ours or of a peer, in a process and an environment of its own. relevance_peers.py starts it.

It imports nothing of kernel_core at the top, because the peers' environments do not have it.
"""

from __future__ import annotations

import contextlib
import json
import sys
import tempfile
import time
from typing import Any

import numpy as np

EXAMPLE_GROUPS = [(0, 5), (2, 7), (50, 55), (95, 100)]
MNIST_REGIONS = {"region 1": np.s_[19:28, 13:20], "region 2": np.s_[21:28, 4:13], "region 3": np.s_[7:16, 9:16]}


def slides_cnn(keras: Any) -> Any:
    """The slides' network for 28×28 images and two classes. ``keras`` is the module, which differs for the peer."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(2, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(5e-3), "categorical_crossentropy")
    return model


def _network(keras: Any, case: str) -> tuple[Any, dict[str, Any]]:
    if case == "mnist":
        return slides_cnn(keras), {"epochs": 1, "batch_size": 32, "verbose": 0}
    dense = [keras.layers.Dense(size, activation="relu", use_bias=False) for size in (128, 128, 1)]
    model = keras.Sequential([keras.Input((100,)), *dense])
    model.compile(keras.optimizers.Adam(5e-4), "mse")
    # The patience never runs out, so both sides train for exactly the same number of epochs.
    stopping = keras.callbacks.EarlyStopping(patience=100, restore_best_weights=True)
    return model, {"epochs": 100, "batch_size": 512, "validation_split": 0.2, "callbacks": [stopping], "verbose": 0}


def _features(case: str) -> list[Any]:
    if case == "mnist":
        return list(MNIST_REGIONS.values())
    return [np.arange(*group) for group in EXAMPLE_GROUPS[: 1 if case == "adaptive" else None]]


def ours(case: str, X: np.ndarray, y: np.ndarray, n_jobs: str) -> Any:
    import keras

    from kernel_core import relevance_test

    model, fit_params = _network(keras, case)
    ratio, perturbation = ("adaptive", "adaptive") if case == "adaptive" else (0.2, 1.0)
    options = {"method": "one-split", "n_splits": 1, "ratio": ratio, "perturbation": perturbation, "rng": 0}
    options |= {"loss": "zero-one" if case == "mnist" else "squared", "n_jobs": json.loads(n_jobs), "progress": False}
    return lambda: relevance_test(model, X, y, _features(case), fit_params=fit_params, **options).pvalues


def dnn_inference(case: str, X: np.ndarray, y: np.ndarray, folder: str) -> Any:
    from dnn_inference.sig_test import split_test
    from tensorflow import keras

    (full, fit_params), (masked, _) = _network(keras, case), _network(keras, case)
    features = _features(case)
    if case == "mnist":
        features = [[np.arange(side.start, side.stop) for side in region] for region in features]
    ratio, perturbation = (None, None) if case == "adaptive" else (0.2, 1.0)
    settings = {"split": "one-split", "inf_ratio": ratio, "perturb": perturbation, "cv_num": 1, "verbose": 0}
    test = split_test(features, full, masked, eva_metric="zero-one" if case == "mnist" else "mse", cp_path=folder)
    # It ignores its test_params, and reads them from tune_params.
    return lambda: test.testing(X, y, fit_params, test_params=settings, tune_params=settings)


def hidimstat(case: str, X: np.ndarray, y: np.ndarray, _: str) -> Any:
    from hidimstat import CFICV
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import KFold

    groups = {str(group): list(range(*group)) for group in EXAMPLE_GROUPS}

    def one(X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
        folds = KFold(5, shuffle=True, random_state=seed)
        test = CFICV(RidgeCV(np.logspace(-2, 4, 7)), folds, features_groups=groups, random_state=seed)
        test.fit_importance(X, y)
        return test.pvalues_.tolist()

    return lambda: [one(*data, seed) for seed, data in enumerate(zip(X, y, strict=True))]


if __name__ == "__main__":
    who, case, path, n_jobs = sys.argv[1:]
    with np.load(path) as file, tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        prepare = {"ours": ours, "dnn-inference": dnn_inference, "hidimstat": hidimstat}[who]
        run = prepare(case, file["X"], file["y"], n_jobs if who == "ours" else folder)
        wall, cpu = time.perf_counter(), time.process_time()
        pvalues = np.asarray(run(), dtype=float).tolist()
        seconds = {"seconds": round(time.perf_counter() - wall, 2), "cpu_seconds": round(time.process_time() - cpu, 2)}
    print(json.dumps(seconds | {"pvalues": pvalues}))
