"""si4onnx at its defaults beside selective_test at its own, on the same images, each after one warm-up call.

    python benchmarks/selective_peer.py [paper] [cam] [autoencoder] [unet]

si4onnx needs NumPy 1, so it runs in an environment that this script makes in .peers/si4onnx. It takes about 10 minutes.
"""

from __future__ import annotations

import json
import subprocess
import sys
import venv

import numpy as np
from common import record
from selective_common import MODELS, ROOT, forward_pass, image, timed

PEER = ROOT / ".peers" / "si4onnx"
# network: region, threshold, signal, and the number of images at each side
CASES = {
    "paper": ("Threshold", 0.5, 0.0, {16: 8, 32: 6, 64: 4}),
    "cam": ("CAM", 0.8, 1.5, {16: 4, 32: 4}),
    "autoencoder": ("ReconstructionError", 2.0, 0.0, {16: 4, 32: 4}),
    "unet": ("Threshold", 0.5, 1.5, {32: 4}),
}


def images(name: str, side: int) -> list[np.ndarray]:
    """A small image to warm up on, then those that are timed."""
    signal, counts = CASES[name][2:]
    return [image(99, side, signal)[:16, :16], *(image(seed, side, signal) for seed in range(counts[side]))]


def run_peer(name: str, side: int) -> None:
    import onnx
    import si4onnx
    import torch

    interpolate = torch.nn.functional.interpolate

    def tolerant(*arguments, **options):  # si4onnx passes align_corners with "nearest", which PyTorch refuses
        if options.get("mode") == "nearest":
            options.pop("align_corners", None)
        return interpolate(*arguments, **options)

    torch.nn.functional.interpolate = tolerant
    region, threshold = CASES[name][:2]
    options = {
        "CAM": {"use_norm": True},
        "ReconstructionError": {"post_process": [si4onnx.InputDiff(), si4onnx.Abs()]},
    }.get(region, {})
    model = onnx.load(MODELS / f"{'cam_map' if name == 'cam' else name}.onnx")
    tester = si4onnx.load(model, si4onnx.BackMeanDiff(threshold, **options))
    runs = [timed(lambda x=x: tester.inference(torch.tensor(x)[None, None], var=1.0)) for x in images(name, side)][1:]
    print(json.dumps([(seconds, abs(result.stat)) for seconds, result in runs]))


def compare(name: str, side: int) -> float:
    import kernel_core as kc

    command = [PEER / "bin" / "python", __file__, "--peer", name, str(side)]
    theirs, their_statistics = np.array(json.loads(subprocess.check_output(command).splitlines()[-1])).T
    network, region = kc.load_network(MODELS / f"{name}.onnx"), getattr(kc, CASES[name][0])(CASES[name][1])
    warm_up = image(99, side, CASES[name][2])
    runs = [
        timed(lambda x=x: kc.selective_test(network, x, sigma=1.0, region=region))
        for x in [warm_up, *images(name, side)[1:]]
    ][1:]
    np.testing.assert_allclose([abs(result.statistic) for _, result in runs], their_statistics, rtol=1e-4)
    ours, forward = np.mean([seconds for seconds, _ in runs]), forward_pass(name, side)
    figures = {"images": len(runs), "si4onnx_s": theirs.mean(), "ours_s": ours, "onnxruntime_s": forward}
    figures |= {
        "speedup": theirs.mean() / ours,
        "si4onnx_passes": theirs.mean() / forward,
        "our_passes": ours / forward,
    }
    record("selective_peer", f"{name} {side}", figures)
    return theirs.mean() / ours


def main(names: list[str]) -> None:
    if not PEER.exists():
        venv.create(PEER, with_pip=True)
        subprocess.check_call([PEER / "bin" / "pip", "install", "--quiet", "torch==2.13.0", "si4onnx==0.1.13"])
    for name in names or CASES:
        speedups = [compare(name, side) for side in CASES[name][3]]
        record("selective_peer", f"{name} geometric mean speedup", float(np.exp(np.log(speedups).mean())))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peer(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:])
