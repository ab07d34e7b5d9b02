"""The folders in ``format_1`` were recorded by version 0.1.0, from the studies here. Never write them again.

A record's digest takes in the names of the package's classes and functions that the tests hold, and their fields. If a
change of those fails here, every record of our users would be refused too.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import kernel_core as kc
from kernel_core.studies import Images, image_tests, read_record, run_study


def onnx_network():
    methods = ("naive", "selective", "over-conditioned", "randomized", "permutation")
    return Images(8, 0.5), image_tests(kc.data.example_network("paper"), methods, sigma=1.0, n_resamples=19)


def keras_network():
    network = kc.data.example_network("nuclei").preprocessed(scale=5.0, offset=30.0)
    options = {"region": kc.Threshold(0.4), "contrast": kc.Neighborhood(1), "covariance": "estimate"}
    return Images(16, 8.0, "disc", noise="laplace"), image_tests(network, "randomized", **options)


def other_regions():
    cam = image_tests(kc.data.example_network("cam"), "naive", sigma=1.0, region=kc.CAM(0.8))
    options = {"region": kc.ReconstructionError(1.0), "contrast": kc.Reference(np.zeros((8, 8)))}
    error = image_tests(kc.data.example_network("autoencoder"), "selective", sigma=1.0, **options)
    return Images(8), cam | error


class Shifted:
    @staticmethod
    def by():
        return 0.25

    def __call__(self, rng):
        return rng.random() - self.by()


def own_functions():
    def test(value, rng):
        if value < 0:
            raise kc.NoRegionError("nothing marked")
        return {"data": np.sqrt(value), "coin": rng.random()}

    return Shifted(), test


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
@pytest.mark.parametrize("study", [onnx_network, keras_network, other_regions, own_functions])
def test_a_record_of_the_first_release_opens_and_resumes(study, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1" / study.__name__, tmp_path / "record")
    recorded = read_record(folder)
    assert recorded.n_repeats == 6
    assert all(len(pvalues) > 0 for pvalues in recorded.pvalues.values())
    if study is own_functions and sys.version_info[:2] != (3, 11):
        pytest.skip("the digest of a user's function holds its bytecode, which is that of Python 3.11")
    resumed, fresh = run_study(*study(), 9, record=folder), run_study(*study(), 9, rng=recorded.seed)
    assert resumed.no_region == fresh.no_region
    for name, pvalues in fresh.pvalues.items():
        np.testing.assert_allclose(resumed.pvalues[name], pvalues, rtol=1e-4, err_msg=name)
