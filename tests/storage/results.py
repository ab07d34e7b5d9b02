"""One value of every kind that can be saved, and what a user can read from each.

``python -m tests.storage.results FILE`` writes them with those readings, which is how the file of a new format is made.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import kernel_core as kc


def every_kind():
    network, image = kc.data.example_network("paper"), kc.studies.Images(8, signal=1.5)(0)
    spots = np.random.default_rng(1).standard_normal((12, 12))
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 2)), columns=["a", "=b"])
    return {
        "exact": kc.selective_test(network, image, sigma=1.0),
        "randomized": kc.selective_test(network, image, sigma=1.0, randomize=0.5, rng=0),
        "components": kc.component_tests(network, spots, sigma=1.0),
        "path": kc.homotopy_path(network, image, sigma=1.0),
        "permutation": kc.pixel_permutation_test(network, image, n_resamples=19, rng=0),
        "noise": kc.estimate_noise(kc.studies.Images(32)(0)),
        "relevance": kc.relevance_test(Ridge(), X, X["a"] + X["=b"] ** 2, {"<a>": ["a"], "b": ["=b"]}, rng=0),
        "study": kc.studies.run_study(kc.studies.Images(4), kc.studies.image_tests(network, sigma=1.0), 20, rng=0),
        "batch": kc.studies.batch_test(network, {"=a": image, "dark": image - 9}, sigma=1.0, rng=0),
        "regions": {"left eye": image > 1, "": image < 0},
    }


def readings(values):
    """Tables of what the public interface gives for each value, so that no field's name is compared."""
    path, noise = values["path"], values["noise"]
    tables = {key: values[key].to_frame() for key in ("exact", "randomized", "components", "relevance", "study")}
    arrays = {
        "mask": values["exact"].mask,
        "image": values["exact"].image,
        "labels": values["components"].labels,
        "path": [*path.breakpoints, *path.overconditioned, *path.mask_at(path.breakpoints[0]).ravel()],
        "permutation": [values["permutation"].pvalue],
        "noise": [*np.ravel(noise.sigma), *noise.correlation],
        "features": list(values["relevance"].masks.values()),
        "regions": [values["regions"][name] for name in ("left eye", "")],
    }
    return tables | {"batch": values["batch"]} | {key: pd.DataFrame(np.ravel(array)) for key, array in arrays.items()}


if __name__ == "__main__":
    values = every_kind()
    kc.save({"values": values, "readings": readings(values)}, sys.argv[1])
