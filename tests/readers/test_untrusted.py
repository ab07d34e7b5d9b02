"""Damaged, oversized and hostile files give our own errors, quickly, and lead to no other file."""

import copy
import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest

import kernel_core as kc
from kernel_core.network.readers import hdf5, keras_files, limits
from tests.readers.onnx_models import model

EXPORTS = Path(__file__).parent / "exports"
H5, KERAS, ONNX = (EXPORTS / f"keras2-sequential.{suffix}" for suffix in ("h5", "keras", "onnx"))
KERAS3 = Path(__file__).parents[1] / "reference" / "models" / "cam.keras"
KERNEL = "model_weights/dense_1/dense_1/kernel:0"
IMAGE = np.random.default_rng(0).normal(size=(10, 10))


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edited_h5(edit):
    buffer = io.BytesIO(H5.read_bytes())
    with h5py.File(buffer, "r+") as file:
        del file[KERNEL]
        edit(file)
    return buffer.getvalue()


@pytest.mark.parametrize("path", [H5, KERAS, ONNX])
def test_content_decides_and_every_kind_of_source_agrees(path, tmp_path):
    expected = kc.load_network(str(path))(IMAGE)
    misnamed = tmp_path / ("model.h5" if path is KERAS else "model.keras")
    misnamed.write_bytes(path.read_bytes())
    upload = io.BytesIO()
    upload.write(path.read_bytes())
    for source in (misnamed, memoryview(path.read_bytes()), upload):
        network = kc.load_network(source)
        np.testing.assert_array_equal(network(IMAGE), expected)
    assert kc.load_network(network) is network


@pytest.mark.parametrize("path", [H5, KERAS, ONNX])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file(path, share):
    data = path.read_bytes()
    with pytest.raises(kc.ModelError, match="truncated"):
        kc.load_network(data[: int(share * len(data))])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (EXPORTS / "absent.onnx", "Cannot open"),
        (EXPORTS, "SavedModel"),
        (EXPORTS / "torch.npz", "no Keras model"),
        (zipped({"model/data.pkl": b""}), "torch.onnx.export"),
        (pickle.dumps({}), "torch.onnx.export"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>Not found</html>", "not a Keras"),
        (np.tanh, "randomize"),
        (edited_h5(lambda file: file.attrs.create("backend", "theano")), "Theano"),
        (edited_h5(lambda file: None), "damaged"),
    ],
    ids=range(10),
)
def test_what_is_no_model(source, message):
    with pytest.raises(kc.ModelError, match=message):
        kc.load_network(source)


@pytest.mark.parametrize("way", ["external link", "soft link", "loop", "external storage", "virtual"])
def test_hdf5_cannot_lead_to_another_file(way, tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(H5) as original, h5py.File(other, "w") as file:
        file["kernel"] = kernel = original[KERNEL][()]

    def edit(file):
        if way == "virtual":
            layout = h5py.VirtualLayout(kernel.shape, kernel.dtype)
            layout[:] = h5py.VirtualSource(other, "kernel", kernel.shape)
            file.create_virtual_dataset(KERNEL, layout)
        elif way == "external storage":
            file.create_dataset(KERNEL, kernel.shape, kernel.dtype, external=[(other, 0, kernel.nbytes)])
        else:
            links = {"external link": h5py.ExternalLink(other, "kernel"), "soft link": h5py.SoftLink("/"), "loop": file}
            file[KERNEL] = links[way]

    with pytest.raises(kc.ModelError, match=r"a link|outside the model file"):
        kc.load_network(edited_h5(edit))


def test_onnx_weights_may_lie_only_in_the_models_own_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    path = folder / "model.onnx"
    onnx.save(onnx.load(ONNX), path, save_as_external_data=True, location="weights", size_threshold=100)
    np.testing.assert_array_equal(kc.load_network(path)(IMAGE), kc.load_network(ONNX)(IMAGE))
    with pytest.raises(kc.ModelError, match="Load it by its path"):
        kc.load_network(path.read_bytes())
    (folder / "weights").rename(tmp_path / "weights")
    with pytest.raises(kc.ModelError, match="beside it"):
        kc.load_network(path)
    (folder / "link").symlink_to(tmp_path / "weights")
    proto = onnx.load(path, load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights"), "link"):
        for entry in (entry for tensor in proto.graph.initializer for entry in tensor.external_data):
            entry.value = location if entry.key == "location" else entry.value
        path.write_bytes(proto.SerializeToString())
        with pytest.raises(kc.ModelError, match="outside its own folder"):
            kc.load_network(path)


def oversized():
    """Small files that ask for a great deal."""
    image = (1, 1, 8, 8)
    declared = model("y = Add (x, w)", image, w=(1,))
    declared.graph.initializer[0].dims[0] = 10**11
    yield declared
    yield model(" ".join(f"v{i} = Relu (x)" for i in range(limits.MAX_NODES)) + " y = Relu (x)", image)
    yield model("y = Relu (x)", (1, 1, 10**6, 10**6))
    yield model("c = ConstantOfShape (s) y = Add (x, c)", image, s=[10**6, 10**6])
    yield model("c = Range (a, b, a) y = Add (x, c)", image, a=1, b=10**12)
    yield model("c = Add (a, b) y = Add (x, c)", image, a=(10**5, 1), b=(10**5,))
    yield model("c = MatMul (a, b) y = Add (x, c)", image, a=(10**5, 1), b=(1, 10**5))
    yield model("c = Gather (a, i) y = Add (x, c)", image, a=(1, 10**5), i=np.zeros(10**5, int))
    yield model("y = Tile (x, r)", image, r=[1, 1, 10**5, 10**5])
    yield model("y = Pad (x, p)", image, p=[0, 0, 10**5, 10**5] * 2)
    yield model("y = Resize (x, , s)", image, s=[1, 1, 1e5, 1e5])
    yield model("y = MaxPool <kernel_shape=[99999, 99999], pads=[50000, 50000, 50000, 50000]> (x)", image)
    yield model("y = ConvTranspose <strides=[99999, 99999]> (x, w)", image, w=(1, 1, 1, 1))
    doubling = "".join(
        f'<domain: "local", opset_import: ["local": 1]> '
        f"F{i} (a) => (b) {{ c = local.F{i + 1} (a) b = local.F{i + 1} (c) }}"
        for i in range(40)
    )
    yield model("y = local.F0 (x)", image, functions=doubling)
    yield edited_h5(lambda file: file.create_dataset(KERNEL, (10**6, 10**6), "f4", chunks=(10, 10)))
    yield edited_h5(lambda file: file.create_dataset(KERNEL, (10**4, 10**4), "f8", chunks=(10, 10)))
    members = unzipped(KERAS)
    yield zipped(members | {"model.weights.h5": bytes(2**26 + 1)}, zipfile.ZIP_DEFLATED)
    nested = {"class_name": "ReLU", "config": {"trainable": True}}
    for _ in range(40):  # each model calls the one inside it twice
        first = {"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": [None, 4]}}
        twice = nested | {"name": "f", "inbound_nodes": [[["x", 0, 0]], [["f", 0, 0]]]}
        config = {"layers": [first, twice], "input_layers": [["x", 0, 0]], "output_layers": [["f", 1, 0]]}
        nested = {"class_name": "Functional", "config": config}
    yield zipped(members | {"config.json": json.dumps(nested)})


CAPPED = """
import pathlib, resource, sys
import kernel_core as kc
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        print(path.name, "loaded", kc.load_network(path))
    except kc.InputError as error:
        print("refused" if isinstance(error, kc.LimitError) else f"{path.name} {error}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path, monkeypatch):
    for number, source in enumerate(oversized()):
        (tmp_path / f"{number:02}").write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(limits.MAX_MODEL_BYTES + 1)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    child = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True, check=True)
    assert child.stdout.splitlines() == ["refused"] * (number + 2)


def loads(source):
    """Any error but our own fails the test."""
    try:
        network = kc.load_network(source)
        network(np.ones([side or 16 for side in network.input_shape]))
    except kc.InputError:
        return False
    return True


def scrambled(data, seed):
    rng, data = np.random.default_rng(seed), bytearray(data)
    for place in rng.integers(0, len(data), rng.choice([1, 4, 20])):
        data[place] = rng.integers(256)
    return bytes(data)


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("torch-unet-script11.onnx", range(300)),
        ("torch-classifier-dynamo.onnx", range(300)),
        ("keras2-sequential.keras", range(100)),
        ("keras2-sequential.h5", [*range(12), 91, 177]),  # HDF5 1.14.6 hangs on 91 and crashes on 177
    ],
)
def test_damaged_bytes(name, seeds):
    data = (EXPORTS / name).read_bytes()
    assert not all([loads(scrambled(data, seed)) for seed in seeds])  # noqa: C419 (every one must be tried)


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@pytest.mark.parametrize("path", [KERAS3, EXPORTS / "keras2-nested.keras", EXPORTS / "keras2-operations.keras"])
def test_damaged_settings(path, monkeypatch):
    members = unzipped(path)
    contents = hdf5.read(members["model.weights.h5"])
    monkeypatch.setattr(keras_files.hdf5, "read", lambda data: contents)  # the weights stay the same
    rng = np.random.default_rng(0)
    strange = [None, -1, 0, 3, 10**12, 0.5, float("nan"), True, "", "<b>", [], [[]], [0, 0], [10**9, 10**9], {}]
    outcomes = set()
    for _ in range(300):
        config = json.loads(members["config.json"])
        spots = list(places(config))
        (tree, key), (other, name) = (spots[index] for index in rng.integers(len(spots), size=2))
        choice = rng.integers(len(strange) + 6)
        if choice < len(strange) + 3:
            tree[key] = strange[choice] if choice < len(strange) else copy.deepcopy(other[name])
        else:
            del tree[key]
        outcomes.add(loads(zipped(members | {"config.json": json.dumps(config)})))
    assert outcomes == {True, False}
