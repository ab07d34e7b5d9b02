"""Time and memory of selective inference: at start-up, on large images, and as inputs grow.

python benchmarks/selective_speed.py start | large | scaling
"""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings

import numpy as np
from common import record
from selective_common import MODELS, forward_pass, image, timed

import kernel_core as kc

SCRIPT = """
import sys, numpy as np, kernel_core as kc
network, side = kc.load_network(sys.argv[1]), int(sys.argv[2])
try:
    print(flush=True)
    kc.selective_test(network, np.random.default_rng(0).normal(0.3, size=(side, side)), sigma=1.0, progress=False)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""


def start() -> None:
    def command(model: str, side: int) -> list:
        return [sys.executable, "-c", SCRIPT, MODELS / model, str(side)]

    with tempfile.TemporaryDirectory() as cache:
        options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "capture_output": True, "check": True, "text": True}
        seconds, first = timed(lambda: subprocess.run(command("paper.keras", 16), **options))
        record("selective_speed", "first run", {"seconds": seconds, "said": first.stderr.strip()})
        for model in ("paper.keras", "unet.onnx"):
            seconds = np.median([timed(lambda m=model: subprocess.run(command(m, 32), **options))[0] for _ in range(3)])
            record("selective_speed", f"new process, {model}", {"seconds": seconds})
    delays = []
    for wait in (1.5, 2.5, 3.5):
        with subprocess.Popen(command("unet.onnx", 1024), stdout=subprocess.PIPE, text=True) as child:
            child.stdout.readline()
            time.sleep(wait)
            child.send_signal(signal.SIGINT)
            seconds, said = timed(child.stdout.readline)
        assert said == "stopped\n", "the search ended before it was interrupted"
        delays.append(seconds)
    record("selective_speed", "Ctrl-C, unet 1024", {"longest_seconds": max(delays)})


def large() -> None:
    network = kc.load_network(MODELS / "unet.onnx")
    for side in (256, 1024):
        images = [image(seed, side, 1.5) for seed in range(5)]
        calls = {
            "whole mask": lambda x: kc.selective_test(network, x, sigma=1.0, progress=False),
            "one blob": lambda x: kc.component_tests(network, x, sigma=1.0, at=np.array(x.shape) // 2, progress=False),
            "forward pass": network,
        }
        times, peaks = {}, {}
        for name, call in calls.items():
            times[name] = [timed(lambda x=x, call=call: call(x))[0] for x in images]
            peaks[name] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        forward = forward_pass("unet", side)
        for name, (first, *rest) in times.items():
            figures = {"first_s": first, "seconds": np.mean(rest), "passes": np.mean(rest) / forward}
            record("selective_speed", f"unet {side}, {name}", figures | {"onnxruntime_s": forward})
        # The peak is the process's so far, so only that of the first call is its own.
        record("selective_speed", f"unet {side}, peak of whole mask", {"gb": peaks["whole mask"]})


def scaling() -> None:
    """Each public function on a small image, and on ones with ten and a hundred times the pixels."""
    network = kc.data.example_network("paper")
    known = {"sigma": 1.0, "progress": False}
    calls = {
        "network": network,
        "selective_test": lambda x: kc.selective_test(network, x, **known),
        "randomized": lambda x: kc.selective_test(network, x, randomize=0.5, rng=0, **known),
        "with confidence_interval": lambda x: kc.selective_test(network, x, **known).confidence_interval(),
        "component_tests": lambda x: kc.component_tests(network, x, **known),
        "component_tests, randomized": lambda x: kc.component_tests(network, x, randomize=0.5, rng=0, **known),
        "component_tests, estimated noise": lambda x: kc.component_tests(
            network, x, covariance=kc.estimate_noise(x + np.roll(x, 1, 0)), progress=False
        ),
        "component_tests to_frame": lambda x: kc.component_tests(network, x, **known).to_frame(progress=False),
        "estimate_noise": lambda x: kc.estimate_noise(x + np.roll(x, 1, 0)),
        "pixel_permutation_test": lambda x: kc.pixel_permutation_test(network, x, n_resamples=99, progress=False),
        "homotopy_path": lambda x: kc.homotopy_path(network, x, **known),
    }
    for name, call in calls.items():
        figures = {}
        for side in (36, 116, 360):
            x = np.random.default_rng(7).normal(size=(side, side))
            network(x), call(x[:36, :36])
            figures[f"{side} s"] = timed(lambda x=x, call=call: call(x))[0]
        tracemalloc.start()
        call(x[:116, :116])
        figures["116 MB"] = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        record("selective_scaling", name, figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore", kc.InferenceWarning)
    {"start": start, "large": large, "scaling": scaling}[sys.argv[1]]()
