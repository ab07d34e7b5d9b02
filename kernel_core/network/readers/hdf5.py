"""An untrusted HDF5 file as plain dictionaries and arrays."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network.readers import limits

_ATTRIBUTES = ("model_config", "keras_version", "backend", "weight_names")
_SKIPPED = ("optimizer", "optimizer_weights")
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_LZF}


@dataclass
class Contents:
    """Arrays by path, and the text attributes of every group by path. The root's path is empty."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, dict[str, list[str]]] = field(default_factory=dict)


def read(data: bytes) -> Contents:
    """Everything but the optimizer's state. Whatever could lead outside the file is refused."""
    with h5py.File(io.BytesIO(data), "r") as file:
        contents, datasets = Contents(), {}
        waiting = [("", file)]
        while waiting:
            path, group = waiting.pop()
            contents.groups[path] = {
                key: _texts(group.attrs[key]) for key in group.attrs if key.startswith(_ATTRIBUTES)
            }
            for name in group:
                limits.check(len(contents.groups) + len(datasets) + len(waiting), 8 * limits.MAX_NODES, "HDF5 entries")
                inner = f"{path}/{name}".replace("\\", "/").lstrip("/")  # Keras 2 on Windows joins with backslashes
                if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                    raise ModelError(f"The model file holds a link, {inner!r:.200}, which Keras never writes.")
                if inner.count("/") > 100:
                    raise ModelError("The model file is damaged: its groups form a loop.")
                if inner in _SKIPPED:
                    continue
                if isinstance(entry := group[name], h5py.Group):
                    waiting.append((inner, entry))
                else:
                    datasets[inner] = entry
        sizes = [_declared_size(path, dataset) for path, dataset in datasets.items()]
        limits.check(sum(sizes), limits.MAX_WEIGHTS, "weights")
        unpacked = sum(size * dataset.dtype.itemsize for size, dataset in zip(sizes, datasets.values(), strict=True))
        limits.check_unpacked(unpacked, len(data))
        contents.arrays = {path: _numbers(dataset) for path, dataset in datasets.items()}
        return contents


def _texts(value: Any) -> list[str]:
    items = value.tolist() if isinstance(value, np.ndarray) else [value]
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _declared_size(path: str, dataset: h5py.Dataset) -> int:
    if dataset.is_virtual or dataset.external:
        raise ModelError(f"The weights {path!r:.200} are external or virtual: they point outside the model file.")
    plan = dataset.id.get_create_plist()
    if any(plan.get_filter(index)[0] not in _BUILT_IN_FILTERS for index in range(plan.get_nfilters())):
        raise ModelError(f"The weights {path!r:.200} need an HDF5 plugin. Save the model again without compression.")
    return max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))


def _numbers(dataset: h5py.Dataset) -> np.ndarray:
    """Text, as in a vocabulary, is left unread: no supported layer has any."""
    if dataset.dtype.kind in "fiub":
        return np.asarray(dataset[()])
    if dataset.dtype == np.dtype("V2"):  # bfloat16, the upper half of a float32
        return (np.asarray(dataset[()]).view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.empty(0)
