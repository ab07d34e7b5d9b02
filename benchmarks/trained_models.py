"""Time an exact and a randomized test on six models that other people trained.

    python benchmarks/trained_models.py DATA [--budget 60]

DATA holds ``models`` and ``brain_mri_yes_no``. Each model is shown one brain slice at its own size and range, with
Gaussian noise of 5% of that range added. The table goes to ``benchmarks/results/trained_models.csv``.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kernel_core as kc

MODELS = {  # the region, and the range of the pixels
    "si_seg_4x4.h5": (kc.Threshold(0.5), (-2, 2)),
    "resnet8_cifar10.h5": (kc.CAM(0.8), (0, 255)),
    "mini_xception_gap.hdf5": (kc.CAM(0.8), (-1, 1)),
    "unet_sed_torch.onnx": (kc.Threshold(0.5), (0, 1)),
    "brain_tumour_cnn.model": (kc.CAM(0.8), (0, 1)),
    "denoising_ae_keras300.keras": (kc.ReconstructionError(0.2), (0, 1)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", type=float, default=60.0, help="seconds for each search")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", kc.InferenceWarning)
    brain = kc.read_image(arguments.data / "brain_mri_yes_no" / "yes" / "Y1.jpg")[..., 0] / 255
    kc.selective_test(kc.data.example_network(), np.random.default_rng(0).normal(size=(16, 16)), sigma=1, randomize=0.5)
    rows = []
    for name, (region, (low, high)) in MODELS.items():
        start = time.perf_counter()
        network = kc.load_network(arguments.data / "models" / name)
        loading = time.perf_counter() - start
        grid = np.ix_(
            *(
                ((np.arange(new) + 0.5) * old / new).astype(int)
                for old, new in zip(brain.shape, network.input_shape, strict=False)
            )
        )
        noise = 0.05 * np.random.default_rng(0).standard_normal(network.input_shape)
        image = low + (high - low) * (brain[grid][..., None] + noise)
        options = {"sigma": 0.05 * (high - low), "region": region, "time_budget": arguments.budget, "progress": False}
        for test, how in (("randomized", {"randomize": 0.5, "rng": 0}), ("exact", {})):
            row = {"model": name, "load_seconds": loading, "region": repr(region), "test": test}
            start = time.perf_counter()
            try:
                result = kc.selective_test(network, image, **options, **how)
            except kc.InputError as error:
                row["no_region"] = str(error)
            else:
                row |= {"seconds": time.perf_counter() - start, "method": result.method, "converged": result.converged}
                row |= {"pixels": result.mask.sum(), "z": result.statistic / result.stderr}
                row |= dict(zip(("least_pvalue", "pvalue"), result.pvalue_bounds, strict=True))
            print(row, flush=True)
            rows.append(row)
    pd.DataFrame(rows).to_csv(
        Path(__file__).parent / "results" / "trained_models.csv", index=False, float_format="%.3g"
    )


if __name__ == "__main__":
    main()
