"""Keras models, in memory and in their three kinds of file, as a configuration with the weights put into it.

Each layer's entry gets a list of arrays under the key `WEIGHTS`, in the order in which the layer makes them.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network.model import Network
from kernel_core.network.readers import hdf5, keras_graph, limits
from kernel_core.network.readers.keras_graph import WEIGHTS, Entry, is_model, layers_of
from kernel_core.network.readers.keras_layers import PACKAGES
from kernel_core.network.readers.tracer import REMEDY

_WEIGHTS_ONLY = (
    "The file holds no description of a model's layers; it may hold weights alone. Build the model in Keras, call "
    "load_weights, and pass the model itself or save it whole with model.save('model.keras')."
)
EXPORT = "Export it with torch.onnx.export(model.eval(), (example,), 'model.onnx', external_data=False), and load that."
PICKLED = f"The file is a PyTorch checkpoint or a pickle, and opening it could run code. {EXPORT}"
_WITH_WEIGHTS = re.compile(r"Dense|.*Conv.*|.*Normalization.*|PReLU")


def from_model(model: Any) -> Network:
    """A Keras 2 or Keras 3 model in memory."""
    if not _is_builtin(model):
        raise ModelError(f"{type(model).__name__} is a subclassed model, whose layers are joined by code. {REMEDY}")
    try:
        config = json.loads(model.to_json())
    except Exception as error:  # a custom layer's get_config may raise anything
        custom = [repr(layer.name) for layer in _flattened(model) if not _is_builtin(layer)]
        culprit = f"Layer {', '.join(custom)} cannot be treated exactly." if custom else f"{error!s:.300}"
        raise ModelError(f"Keras cannot describe this model. {culprit} {REMEDY}") from error

    def fill(entry: Entry, owner: Any) -> None:
        by_name = {layer.name: layer for layer in owner.layers}
        for inner in layers_of(entry):
            if (layer := by_name.get(inner["config"].get("name"))) is None:
                continue
            if is_model(inner):
                fill(inner, layer)
            else:
                inner[WEIGHTS] = _weights_in_use(layer)

    fill(config, model)
    return keras_graph.network(config, keras2=hasattr(model, "_self_tracked_trackables"))


def _weights_in_use(layer: Any) -> list[np.ndarray]:
    """A Normalization computes with copies of its mean and variance, which set_weights leaves as they were."""
    weights = layer.get_weights()
    if type(layer).__name__ == "Normalization" and weights:
        for index, copy in enumerate((layer.mean, layer.variance)):
            weights[index] = np.asarray(copy).astype(weights[index].dtype).reshape(weights[index].shape)[()]
    return weights


def _is_builtin(layer: Any) -> bool:
    return type(layer).__module__.split(".")[0] in PACKAGES


def _flattened(model: Any) -> Iterator[Any]:
    for layer in getattr(model, "layers", ()):
        yield layer
        yield from _flattened(layer)


def from_zip(data: bytes) -> Network:
    """A .keras file, from Keras 2.13 on."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if any(name.endswith(("data.pkl", "/archive_format")) for name in names):
            raise ModelError(PICKLED)
        if not {"config.json", "metadata.json", "model.weights.h5"} <= set(names):
            raise ModelError(
                "The file is a zip archive but no Keras model: it lacks config.json, metadata.json or "
                "model.weights.h5. Unpack it if the model is inside, or save the model with model.save('model.keras')."
            )

        def member(name: str, limit: int) -> bytes:
            info = archive.getinfo(name)
            limits.check(info.file_size, limit, f"bytes in {name}")
            limits.check_unpacked(info.file_size, len(data))
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack without bound
                raise ModelError("The model file is compressed in a way that Keras never uses. Save it again.")
            with archive.open(info) as file:
                return file.read(info.file_size)

        config = json.loads(member("config.json", limits.MAX_CONFIG_BYTES))
        version = json.loads(member("metadata.json", limits.MAX_CONFIG_BYTES))["keras_version"]
        contents = hdf5.read(member("model.weights.h5", limits.MAX_MODEL_BYTES))
    children = defaultdict(set)
    for path in (*contents.groups, *contents.arrays):
        while path:
            path, _, name = path.rpartition("/")
            children[path].add(name)
    _fill_by_class(config, "", contents, children, {})
    return keras_graph.network(config, keras2=version.startswith("2"))


def _fill_by_class(
    model: Entry, path: str, contents: hdf5.Contents, children: dict[str, set[str]], done: dict[tuple, list[Entry]]
) -> None:
    """In a .keras file a layer's weights are filed under its class and its rank among the layers of that class.

    A layer shared between nested models is filed only where it is first met, and is known again by its name.
    """
    # Keras 2.13 calls the folder otherwise, and versions skip different numbers; so only their order is relied on.
    folder = next((path + name for name in ("layers", "_layer_checkpoint_dependencies") if path + name in children), "")
    stored = defaultdict(list)
    for name in children[folder] if folder else ():
        stem, number = re.fullmatch(r"(.*?)(?:_(\d+))?", name, re.DOTALL).groups()  # type: ignore[union-attr]
        stored[stem.replace("_", "")].append((int(number or 0), f"{folder}/{name}"))
    own = [entry for entry in layers_of(model) if is_model(entry) or _WITH_WEIGHTS.fullmatch(entry["class_name"])]
    absent = Counter(entry["class_name"].lower() for entry in own) - Counter({k: len(v) for k, v in stored.items()})
    for entry in own:
        kind, name = entry["class_name"].lower(), entry["config"].get("name")
        if kind in absent and (namesakes := done.get((kind, name))):
            absent[kind] -= 1
            if absent[kind] < 0 or len(namesakes) > 1:
                raise ModelError(
                    f"The model's nested models share layers, and also repeat names; so the file does not show which "
                    f"weights are those of {name!r:.200}. Pass the Keras model itself, or name each layer differently."
                )
            entry["config"], entry[WEIGHTS] = namesakes[0]["config"], namesakes[0].get(WEIGHTS, [])
        elif stored[kind]:
            stored[kind].sort(reverse=True)
            place = stored[kind].pop()[1]
            if is_model(entry):
                _fill_by_class(entry, f"{place}/", contents, children, done)
            else:
                count = len(children[f"{place}/vars"])
                entry[WEIGHTS] = [contents.arrays.get(f"{place}/vars/{index}") for index in range(count)]
            done.setdefault((kind, name), []).append(entry)
        elif any(map(_has_weights, _leaves(entry) if is_model(entry) else [entry])) and "trainable" in entry["config"]:
            raise ModelError(
                f"The file lacks the weights of a {entry['class_name']:.80} layer, or keeps them in an unusual place. "
                "Load it in Keras, and pass the model itself."
            )


def from_hdf5(data: bytes) -> Network:
    """A whole model in one HDF5 file, from Keras 2.0 on."""
    contents = hdf5.read(data)
    facts = {key: "".join(texts) for key, texts in contents.groups[""].items()}
    if "model_config" not in facts:
        raise ModelError(_WEIGHTS_ONLY)
    version = facts.get("keras_version", "1")
    if version.startswith(("0", "1")) or facts.get("backend") in ("theano", "cntk"):
        raise ModelError(
            "The file is from Keras 1, or from Keras on Theano or CNTK, whose convolutions differ. "
            "Load it in Keras 2 on TensorFlow, and save it again."
        )
    limits.check(len(facts["model_config"]), limits.MAX_CONFIG_BYTES, "bytes of configuration")
    config = json.loads(facts["model_config"])
    for entry in layers_of(config):
        path = f"model_weights/{entry.get('name') or entry['config'].get('name')}"
        lists = contents.groups.get(path, {})  # a long list is cut into weight_names0, weight_names1, ...
        names = [name for key in sorted(lists, key=lambda key: (len(key), key)) for name in lists[key]]
        weights = [(name, contents.arrays[f"{path}/{name}"]) for name in names]
        if is_model(entry):
            _fill_nested(entry, weights)
        else:
            entry[WEIGHTS] = _as_made(weights)
    return keras_graph.network(config, keras2=version.startswith("2"))


def _as_made(weights: list[tuple[str, np.ndarray]]) -> list[np.ndarray]:
    """One layer's weights. The file lists trainable ones first, so a frozen gamma follows the beta of its shape."""
    return [array for _, array in sorted(weights, key=lambda pair: not re.search(r"(^|/)gamma(:0)?$", pair[0]))]


def _fill_nested(model: Entry, weights: list[tuple[str, np.ndarray]]) -> None:
    """A nested model's weights are in one list: the trainable ones of all its layers, then the rest."""
    owners = defaultdict(list)
    for name, array in weights:
        owners[name.rpartition("/")[0]].append((name, array))
    leaves = list({_identity(entry): entry for entry in _leaves(model)}.values())
    by_name = {entry["config"].get("name"): entry for entry in leaves}
    # An owner is its layer's name, which may hold slashes, after the names of any models around it.
    endings = [[owner.split("/", cut)[-1] for cut in range(owner.count("/") + 1)] for owner in owners]
    names = [next((name for name in options if name in by_name), None) for options in endings]
    if len(by_name) == len(leaves) and len(set(names)) == len(names) and set(names) <= by_name.keys():
        entries = [by_name[name] for name in names]
    else:  # layers were renamed after their weights were made, so go by the order, as Keras does
        entries = sorted(filter(_has_weights, leaves), key=lambda entry: not _trains(entry))
        if len(entries) != len(owners) or _thawed_inside(model):
            return  # its layers are left without weights, and refused by name later
    found = dict(zip(map(_identity, entries), owners.values(), strict=True))
    for entry in _leaves(model):
        entry[WEIGHTS] = _as_made(found.get(_identity(entry), []))


def _identity(entry: Entry) -> str:
    """The same for every mention of a shared layer."""
    return json.dumps(entry["config"], sort_keys=True)


def _leaves(model: Entry) -> Iterator[Entry]:
    for entry in layers_of(model):
        yield from _leaves(entry) if is_model(entry) else [entry]


def _thawed_inside(model: Entry) -> bool:
    """Whether a frozen model holds a layer that trains. Keras 2 and 3 then order the weights differently."""
    if isinstance(model["config"], dict) and not model["config"].get("trainable", True):
        return any(_has_weights(entry) and _trains(entry) for entry in _leaves(model))
    return any(_thawed_inside(entry) for entry in layers_of(model) if is_model(entry))


def _has_weights(entry: Entry) -> bool:
    return bool(_WITH_WEIGHTS.fullmatch(entry["class_name"])) and entry["config"].get("mean") is None


def _trains(entry: Entry) -> bool:
    config = entry["config"]
    has_trainable = entry["class_name"] != "Normalization" and (config.get("scale", True) or config.get("center"))
    return bool(config.get("trainable", True) and has_trainable)
