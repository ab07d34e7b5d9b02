"""The built-in examples, and other people's files, each against the library that is usually used for it."""

import subprocess
import sys

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image, ImageOps

import kernel_core as kc

pytestmark = pytest.mark.filterwarnings("error::kernel_core.errors.InferenceWarning")


def test_the_nuclei_example_confirms_its_nuclei_and_none_of_its_specks():
    example = kc.data.nuclei()
    blobs = kc.component_tests(example.network, example.image, sigma=example.sigma)
    real = np.array([example.truth[blob.mask].any() for blob in blobs])
    assert real.sum() == 3
    assert np.array_equal(blobs.pvalues < 0.05, real)
    assert any(blob.naive_pvalue < 0.05 < blob.pvalue for blob in blobs)


def test_a_built_in_image_imports_no_heavy_library():
    code = "import sys, kernel_core as kc; kc.data.nuclei(); print(*{'pandas', 'sklearn', 'keras'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(
    "name, separator",
    [
        ("may-ship/penguins.csv", ","),
        ("may-ship/penguins-raw.csv", ","),
        ("test-only/tables/california_housing.csv", ","),
        ("test-only/tables/winequality-red.csv", ";"),
    ],
)
def test_tables(shared_data, name, separator):
    expected = pd.read_csv(shared_data / name, sep=separator)
    pd.testing.assert_frame_equal(kc.read_table(shared_data / name), expected, check_dtype=False, rtol=1e-14)


@pytest.mark.parametrize(
    "name, classes",
    [("brain_mri_yes_no", {"no": 98, "yes": 155}), ("nuclei_bbbc038", {"images": 67, "masks": 67})],
)
def test_folders(shared_data, name, classes):
    path = shared_data / "test-only" / name
    folder = kc.read_image_folder(path, color="rgb")
    assert pd.Series(folder.labels).value_counts().to_dict() == classes
    for file, image in zip(folder.names, folder.images, strict=True):
        with Image.open(path / file) as picture:
            layers = Image.new("RGBA", image.shape[1::-1], "white"), ImageOps.exif_transpose(picture).convert("RGBA")
        assert np.array_equal(image, np.asarray(Image.alpha_composite(*layers))[..., :3]), file


@pytest.mark.parametrize(
    "name, key, reference",
    [
        ("may-ship/nuclei.tif", None, lambda path: np.asarray(Image.open(path))),
        ("may-ship/nuclei_labels.tif", None, lambda path: np.asarray(Image.open(path))),
        ("may-ship/microaneurysms.png", None, lambda path: np.asarray(Image.open(path))),
        ("may-ship/mnist_7_9.npz", None, lambda path: kc.data.mnist_7_9().images),
        ("test-only/pneumoniamnist.npz", "train_images", lambda path: np.load(path)["train_images"]),
        ("test-only/MR_small.dcm", None, lambda path: pydicom.dcmread(path).pixel_array),
        ("test-only/anatomical.nii", None, lambda path: nibabel.load(path).get_fdata()),
    ],
)
def test_images(shared_data, name, key, reference):
    assert np.array_equal(kc.read_image(shared_data / name, key=key), reference(shared_data / name))
