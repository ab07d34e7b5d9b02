"""Speed beside dnn-inference, and power beside hidimstat.

python benchmarks/relevance_peers.py [example] [mnist] [adaptive] [hidimstat]

Each peer gets an environment in .peers. Timings start once the libraries are imported and the model is made, and
include all tracing. Run them on an idle machine.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any

import numpy as np
from common import write
from relevance_common import ALPHA
from reproduce_slides import example_rng
from sklearn.linear_model import RidgeCV

import kernel_core as kc

NAME = "relevance_peers"
HERE = Path(__file__).resolve().parent
INSTALLS = {
    "dnn-inference": [
        ["tensorflow", "tf_keras", "scikit-learn", "matplotlib", "emoji"],
        ["--no-deps", "dnn-inference==0.16"],
    ],
    "hidimstat": [["hidimstat==0.4.0", "packaging"]],
}


def _python(who: str) -> Path:
    if who == "ours":
        return Path(sys.executable)
    folder = HERE.parent / ".peers" / who
    if not folder.exists():
        venv.create(folder, with_pip=True)
        for packages in INSTALLS[who]:
            subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "-q", *packages], check=True)
    return folder / "bin" / "python"


def contest(who: str, case: str, X: np.ndarray, y: np.ndarray, n_jobs: int | None = None) -> dict[str, Any]:
    environment = os.environ | ({"TF_USE_LEGACY_KERAS": "1"} if who == "dnn-inference" else {})
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "data.npz", X=X, y=y)
        command = [_python(who), HERE / "relevance_contestants.py", who, case, path, json.dumps(n_jobs)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout)


def speed(case: str) -> dict[str, Any]:
    if case == "mnist":
        images, labels = kc.data.mnist_7_9()
        X, y = images[..., None] / np.float32(255), np.eye(2)[(labels == 9).astype(int)]
    else:
        X, y = kc.studies.NetworkExample(6000)(0)
        y = y[:, None]
    return {
        "dnn-inference": contest("dnn-inference", case, X, y),
        "ours": contest("ours", case, X, y),
        "ours, n_jobs=1": contest("ours", case, X, y, 1),
    }


def power(n_runs: int = 100) -> dict[str, Any]:
    """Both with ridge regression, on the data sets that reproduce_slides.py gives to the network."""
    example = kc.studies.NetworkExample()
    data = [example(example_rng(example, seed)) for seed in range(n_runs)]
    theirs = contest("hidimstat", "example", *map(np.array, zip(*data, strict=True)))
    start, ridge = time.process_time(), RidgeCV(np.logspace(-2, 4, 7))
    pvalues = [kc.relevance_test(ridge, *d, example.groups, rng=i, progress=False).pvalues for i, d in enumerate(data)]
    mine = {"pvalues": pvalues, "cpu_seconds": round(time.process_time() - start, 2)}
    return {"runs": n_runs} | {
        who: {"rejected": (np.array(run["pvalues"]) <= ALPHA).mean(axis=0).tolist(), "cpu_seconds": run["cpu_seconds"]}
        for who, run in (("hidimstat", theirs), ("ours", mine))
    }


if __name__ == "__main__":
    for case in sys.argv[1:] or ["example", "mnist", "adaptive", "hidimstat"]:
        result = power() if case == "hidimstat" else speed(case)
        write(NAME, case, result)
        print(case, json.dumps(result, indent=1))
