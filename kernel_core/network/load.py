"""Loading a network from a file or from a model in memory."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from kernel_core.errors import InputError, ModelError
from kernel_core.network.model import Network
from kernel_core.network.readers import keras_files, limits
from kernel_core.network.readers.tracer import REMEDY


def load_network(source: Any) -> Network:
    """Read a trained Keras or ONNX model, without TensorFlow and without running anything in it.

    Parameters
    ----------
    source : path, bytes, binary file, Keras model, onnx.ModelProto or Network
        A .keras, HDF5 or ONNX file, told apart by content; or a model in memory. An ONNX file given by its path may
        keep its weights in other files inside its own folder.

    Returns
    -------
    Network
        It takes and returns arrays with channels last, whatever the file's layout. Of several outputs, it has the
        first.

    Raises
    ------
    ModelError
        If the file is damaged, or a layer cannot be treated exactly. The message names the layer.
    LimitError
        If the model is larger than the stated limits.

    Examples
    --------
    >>> import numpy as np
    >>> import kernel_core as kc
    >>> network = kc.load_network(kc.data.example_path("paper.onnx"))
    >>> network(np.zeros((16, 16))).shape
    (16, 16)
    """
    if isinstance(source, Network):
        return source
    try:
        return _load(source)
    except InputError:
        raise
    except Exception as error:  # whatever a parser makes of damaged input
        raise ModelError(
            f"The model is truncated or damaged ({type(error).__name__}: {error!s:.200}). Download or save it again."
        ) from error


def loaded(model: Any) -> Any:
    """The network for anything that `load_network` takes. A plain function stays as it is."""
    return model if callable(model) and not hasattr(model, "get_weights") else load_network(model)


def _load(source: Any) -> Network:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return _from_bytes(_read_path(path), path.stem, path.parent)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source))
    if hasattr(source, "read"):
        return _from_bytes(_read_file(source))
    classes = {cls.__name__ for cls in type(source).__mro__}
    if "ModelProto" in classes:
        from kernel_core.network.readers import onnx_file

        return onnx_file.from_proto(source, "network")
    if "Model" in classes and hasattr(source, "to_json"):
        return keras_files.from_model(source)
    if "Module" in classes:
        raise ModelError(f"A PyTorch model is code, which cannot be read. {keras_files.EXPORT}")
    raise ModelError(
        f"A network must be a model file, a Keras model or an ONNX ModelProto; got {type(source).__name__}. {REMEDY}"
    )


def _read_path(path: Path) -> bytes:
    try:
        if path.is_dir() or path.name == "saved_model.pb":
            raise ModelError(
                f"{str(path)!r} is a folder or a TensorFlow SavedModel, not a model file. Save the model with "
                "model.save('model.keras'), or convert it: python -m tf2onnx.convert --saved-model FOLDER --output "
                "model.onnx."
            )
        limits.check(path.stat().st_size, limits.MAX_MODEL_BYTES, "bytes")
        with path.open("rb") as file:
            return _read_file(file)
    except OSError as error:
        raise ModelError(f"Cannot open the model file {str(path)!r}: {error.strerror}.") from error


def _read_file(file: Any) -> bytes:
    if file.seekable():  # an upload may have been read before, or only just written
        file.seek(0)
    chunks, size = [], 0
    while chunk := file.read(2**24):
        size += len(chunk)
        limits.check(size, limits.MAX_MODEL_BYTES, "bytes")
        chunks.append(chunk)
    return b"".join(chunks)


def _from_bytes(data: bytes, name: str = "network", folder: Path | None = None) -> Network:
    limits.check(len(data), limits.MAX_MODEL_BYTES, "bytes")
    if data.startswith(b"\x89HDF\r\n\x1a\n"):
        return keras_files.from_hdf5(data)
    if data.startswith(b"PK"):
        return keras_files.from_zip(data)
    if data.startswith(b"\x80"):
        raise ModelError(keras_files.PICKLED)
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("The file is a Git LFS pointer, not the model itself. Fetch it with 'git lfs pull'.")
    from kernel_core.network.readers import onnx_file

    return onnx_file.from_bytes(data, name, folder)
