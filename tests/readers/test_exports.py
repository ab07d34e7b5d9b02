"""Files that other programs wrote: PyTorch's two exporters, Keras 2, tf2onnx, and other people's trained models."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernel_core as kc
from tests.readers.onnx_models import assert_agrees

EXPORTS = Path(__file__).parent / "exports"
ANSWERS = {key: value for path in EXPORTS.glob("*.npz") for key, value in np.load(path).items()}


@pytest.mark.parametrize("name", sorted({key.split()[0] for key in ANSWERS}))
def test_export(name):
    expected = ANSWERS[f"{name} out"]
    found = kc.load_network(EXPORTS / name)(ANSWERS[f"{name} in"])
    found = found[..., 0] if found.shape == (*expected.shape, 1) else found
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def test_keras_2_13_files_its_weights_differently():
    """The same model as keras2-nested.keras, saved by Keras 2.13.1."""
    found = kc.load_network(EXPORTS / "keras2.13-nested.keras")(ANSWERS["keras2-nested.keras in"])
    np.testing.assert_allclose(found, ANSWERS["keras2-nested.keras out"], atol=1e-4)


@pytest.mark.parametrize(("name", "needed"), [("keras2-nested.keras", set()), ("torch-unet-dynamo.onnx", {"onnx"})])
def test_only_the_library_needed_is_imported(name, needed):
    code = "import sys, kernel_core as kc; kc.load_network(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, EXPORTS / name], capture_output=True, text=True, check=True)
    assert {"h5py", "onnx", "keras", "tensorflow"} & set(modules.stdout.split()) == needed


@pytest.fixture
def models(shared_data):
    return shared_data / "test-only" / "models"


def test_other_peoples_onnx(models):
    assert_agrees(onnx.load(models / "unet_sed_torch.onnx"), (1, 1, 224, 224))


def rebuilt(path, folder):
    """Keras 3 cannot open two of the files, but can load their weights into the same layers."""
    import keras
    from keras import layers as L

    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            layers = json.loads(archive.read("config.json"))["config"]["layers"][1:]
            weights = archive.extract("model.weights.h5", folder)
        keep = ("filters", "kernel_size", "padding", "activation", "pool_size", "size", "interpolation")
        stack = [getattr(L, e["class_name"])(**{k: v for k, v in e["config"].items() if k in keep}) for e in layers]
        model = keras.Sequential([keras.Input((256, 256, 1)), *stack])
    else:
        stack = [L.ZeroPadding2D(2), L.Conv2D(32, 7), L.BatchNormalization(), L.ReLU(), L.MaxPool2D(4), L.MaxPool2D(4)]
        model = keras.Sequential([keras.Input((240, 240, 3)), *stack, L.Flatten(), L.Dense(1, "sigmoid")])
        weights = folder / "copy.h5"
        weights.write_bytes(path.read_bytes())
    model.load_weights(weights)
    return model


@pytest.mark.parametrize(
    "name",
    [
        "si_seg_4x4.h5",
        "resnet8_cifar10.h5",
        "mini_xception_gap.hdf5",
        "brain_tumour_cnn.model",
        "denoising_ae_keras300.keras",
    ],
)
def test_other_peoples_keras(name, models, tmp_path):
    import keras

    path = models / name
    opens = path.suffix in (".h5", ".hdf5")
    model = keras.saving.load_model(path, compile=False) if opens else rebuilt(path, tmp_path)
    image = np.random.default_rng(0).random(model.input_shape[1:]) * (255 if "cifar" in name else 0.3)
    np.testing.assert_allclose(
        kc.load_network(path)(image), model(image[None]).numpy()[0], rtol=1e-3, atol=1e-5 * (not opens)
    )
