"""The process in which `hdf5.read` opens a file: bytes come in, and a line of JSON and then the arrays go out."""

from __future__ import annotations

import io
import json
import math
import sys
import time
from typing import Any

import h5py
import numpy as np

from kernel_core.errors import InputError, LimitError, ModelError
from kernel_core.network.readers import limits

_ATTRIBUTES = ("model_config", "keras_version", "backend", "weight_names")
_SKIPPED = ("optimizer", "optimizer_weights")
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_LZF}


def _walk(file: h5py.File) -> tuple[dict[str, dict[str, list[str]]], dict[str, h5py.Dataset]]:
    groups = {}
    datasets: dict[str, h5py.Dataset] = {}
    waiting, seen = [("", file)], {file}
    while waiting:
        path, group = waiting.pop()
        groups[path] = {key: _texts(group.attrs[key]) for key in group.attrs if key.startswith(_ATTRIBUTES)}
        for name in group:
            limits.check(len(seen) + len(datasets), 8 * limits.MAX_NODES, "HDF5 entries")
            inner = f"{path}/{name}".replace("\\", "/").lstrip("/")  # Keras 2 on Windows joins with backslashes
            if not isinstance(group.get(name, getlink=True), h5py.HardLink) or (entry := group[name]) in seen:
                raise ModelError(f"The model file holds a link, {inner!r:.200}, which Keras never writes.")
            if inner in _SKIPPED:
                continue
            if isinstance(entry, h5py.Group):
                seen.add(entry)
                waiting.append((inner, entry))
            else:
                datasets[inner] = entry
    return groups, datasets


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


def _read(data: bytes) -> tuple[dict[str, Any], list[np.ndarray]]:
    with h5py.File(io.BytesIO(data), "r") as file:
        groups, datasets = _walk(file)
        sizes = {path: _declared_size(path, dataset) for path, dataset in datasets.items()}
        limits.check(sum(sizes.values()), limits.MAX_WEIGHTS, "weights")
        limits.check_unpacked(
            sum(sizes[path] * dataset.dtype.itemsize for path, dataset in datasets.items()), len(data)
        )
        return {"groups": groups, "arrays": list(datasets)}, [_numbers(dataset) for dataset in datasets.values()]


def main() -> None:
    data = sys.stdin.buffer.read()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        seconds = math.ceil(time.process_time() + 2 + len(data) / 1e6)  # several times what a sound file needs
        inherited = resource.getrlimit(resource.RLIMIT_CPU)[1]
        if inherited == resource.RLIM_INFINITY or seconds < inherited:
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        header, arrays = _read(data)
    except InputError as error:
        header, arrays = {"refusal": str(error), "limit": isinstance(error, LimitError)}, []
    reply = io.BytesIO()
    reply.write(json.dumps(header).encode() + b"\n")
    for array in arrays:
        np.save(reply, array, allow_pickle=False)
    sys.stdout.buffer.write(reply.getbuffer())


if __name__ == "__main__":
    main()
