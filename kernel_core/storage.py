"""Save results and painted regions to one file, and open them again.

The file is a zip of ``manifest.json`` and NumPy arrays. It holds data only: loading builds nothing but plain values,
arrays, tables, and the result classes listed here.
"""

from __future__ import annotations

import dataclasses
import io
import json
import math
import os
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .data import limits
from .data.sources import ZIP_MAGIC, Source, open_zip, parsing, read_bytes, read_npy
from .errors import InputError, LimitError

FORMAT = 1
_PRODUCT = "dnninf-widgets"
_MANIFEST = "manifest.json"
_SAVING = "What you are saving"
_MAX_MANIFEST_BYTES = 32 * 2**20
_COLUMN_TYPES = {"object", "str", "string", "category", "boolean", "Int64", "Int32", "Float64", "Float32"}

# The name in a file, and the module that has the class. Files outlive the code: keep every name and field readable.
_CLASSES = {
    "ComponentResults": "kernel_core",
    "HomotopyPath": "kernel_core",
    "HypothesisResult": "kernel_core.relevance",
    "NoiseEstimate": "kernel_core",
    "PermutationResult": "kernel_core.selective.permutation",
    "Pivot": "kernel_core.selective.pivot",
    "RelevanceResult": "kernel_core",
    "Search": "kernel_core.selective.search",
    "SelectiveResult": "kernel_core",
    "StudyResult": "kernel_core.studies",
}


def save(value: Any, file: str | os.PathLike[str] | IO[bytes]) -> None:
    """Write results or painted regions to one file, which every later version will open.

    A file that is already there is replaced only once the new one is complete.

    Parameters
    ----------
    value : object
        A result of this package, an array, a pandas table, a number or a text, or dicts, lists and tuples of those.
        Painted regions are a dict of masks. A result is saved without its network.
    file : path or binary file
        The usual suffix is ``.dnninf``.

    Examples
    --------
    >>> file = io.BytesIO()
    >>> save({"left eye": np.eye(2, dtype=bool)}, file)
    >>> load(file.getvalue())["left eye"].tolist()
    [[True, False], [False, True]]
    """
    if not isinstance(file, str | os.PathLike) and not hasattr(file, "write"):
        raise InputError(f"Call save(value, file) with a path or a binary file last; got {type(file).__name__}.")
    writer = _Writer()
    manifest = json.dumps({"product": _PRODUCT, "format": FORMAT, "value": writer.encode(value)}).encode()

    # What could not be opened again is refused now, while the user still has it.
    name = _SAVING
    _check_manifest(len(manifest), name)
    limits.check("MAX_FILES", len(writer.arrays) + 1, name)
    limits.check("MAX_CELLS", writer.cells, name)
    limits.check("MAX_UNPACKED_BYTES", len(manifest) + sum(array.nbytes + 256 for array in writer.arrays), name)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, manifest)
        for index, array in enumerate(writer.arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    limits.check("MAX_FILE_BYTES", packed.tell(), name)

    if isinstance(file, str | os.PathLike):
        with replacing(Path(file).expanduser()) as target:
            target.write(packed.getbuffer())
    else:
        file.write(packed.getbuffer())


def load(source: Source) -> Any:
    """Open a file that `save` wrote. Nothing in it is run, and no other file is read.

    Parameters
    ----------
    source : path, bytes or binary file

    Examples
    --------
    >>> file = io.BytesIO()
    >>> save([0.5, ("a", None)], file)
    >>> load(file.getvalue())
    [0.5, ('a', None)]
    """
    data, name = read_bytes(source)
    foreign = InputError(f"{name} was not written by kernel_core.save. For a model use load_network.")
    if not data.startswith(ZIP_MAGIC):
        raise foreign
    with parsing(name, "saved results"), open_zip(data, name) as archive:
        if _MANIFEST not in archive.namelist():
            raise foreign
        size = archive.getinfo(_MANIFEST).file_size
        _check_manifest(size, name)
        with archive.open(_MANIFEST) as member:
            manifest = json.loads(member.read(size))
        if manifest.get("product") != _PRODUCT:
            raise foreign
        if manifest["format"] > FORMAT:
            raise InputError(f"{name} is of format {manifest['format']}, from a later version. Upgrade {_PRODUCT}.")
        return _Reader(archive, name).decode(manifest["value"])


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of ``path`` in one step, and only if the block ends without an error."""
    path = path.resolve()  # through a link, not over it
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):  # renaming over it would ask no permission
        raise InputError(f"{str(path)!r} is write-protected, or is not a plain file. Choose another name.")
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            if path.is_file():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise InputError(f"{str(path)!r} cannot be written: {error.strerror}. Choose another place.") from error
    finally:
        if draft.exists():
            draft.unlink()


def _check_manifest(size: int, name: str) -> None:
    if size > _MAX_MANIFEST_BYTES:
        raise LimitError(
            f"{name} has {size:,} bytes of text and single values, and the limit is {_MAX_MANIFEST_BYTES:,}. "
            "Save fewer results to a file, or long lists as arrays."
        )


def _result_class(name: str) -> Any:
    return getattr(__import__(_CLASSES[name], fromlist=[name]), name)


def _saved_fields(result: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(result) if field.init and not field.name.startswith("_")]


class _Writer:
    """Turns a value into JSON, in which every object is ``{kind: content}``, and a list of arrays."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.cells = 0
        self._indices: dict[int, int] = {}  # the results of one image's blobs share that image

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
        kind = type(value).__name__
        if kind in _CLASSES and type(value) is _result_class(kind):
            if kind == "SelectiveResult" and value.converged:
                value.to_row()  # extends the search as far as the interval needs, while the network is at hand
            return {kind: {field: self.encode(getattr(value, field)) for field in _saved_fields(value)}}
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(value, pandas.Series):
            return {"series": [self.encode(value.name), self._labels(value.index), self._column(value)]}
        if pandas and isinstance(value, pandas.DataFrame):
            limits.check("MAX_COLUMNS", value.shape[1], _SAVING)
            columns = [self._column(column) for _, column in value.items()]
            return {
                "table": [self._labels(value.columns), self._labels(value.index), columns, self.encode(value.attrs)]
            }
        raise InputError(
            f"A {kind} cannot be saved. Save results, arrays, tables, numbers and text, in dicts or lists."
        )

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in "biufUMm" or np.ma.isMaskedArray(array):
            raise InputError(
                f"A {type(array).__name__} of {array.dtype} cannot be saved. Make it plain numbers or text."
            )
        if id(array) not in self._indices:
            self._indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._indices[id(array)]}

    def _labels(self, index: Any) -> Any:
        levels = [self._column(index.get_level_values(level)) for level in range(index.nlevels)]
        counts = isinstance(index, sys.modules["pandas"].RangeIndex) and index.start == 0 and index.step == 1
        return [self.encode(list(index.names)), levels, counts]

    def _column(self, column: Any) -> Any:
        self.cells += len(column)
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            return [None, self._array(column.to_numpy())]
        if column.dtype == "category":
            array = column.array
            return ["category", self._array(array.codes), self._column(array.categories), array.ordered]
        if str(column.dtype) not in _COLUMN_TYPES:
            raise InputError(f"The column {column.name!r} of {column.dtype} cannot be saved. Make it numbers or text.")
        values = [None if missing else value for value, missing in zip(column.tolist(), column.isna(), strict=True)]
        return [str(column.dtype), self.encode(values)]


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name
        self._arrays: dict[int, np.ndarray] = {}
        self._cells = 0

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(self.decode(content))
            case "array":
                return self._array(int(content))
            case "series" | "table":
                return self._pandas(kind, *content)
            case _ if kind in _CLASSES:
                cls = _result_class(kind)
                return cls(**{field: self.decode(content[field]) for field in _saved_fields(cls) if field in content})
        raise InputError(f"{self._name} holds a {kind!r:.40}, which this version does not know. Upgrade {_PRODUCT}.")

    def _array(self, index: int) -> np.ndarray:
        if index not in self._arrays:
            member = self._archive.getinfo(f"{index}.npy")
            with self._archive.open(member) as file:
                self._arrays[index] = read_npy(file, member.file_size, self._name)
                if file.read(1):  # reading to the end is also what checks the sum
                    raise ValueError("an array is longer than it declares")
        return self._arrays[index]

    def _pandas(self, kind: str, names: Any, index: Any, values: Any, attrs: Any = ()) -> Any:
        import pandas as pd

        if kind == "series":
            return self._column(values).set_axis(self._labels(*index)).rename(self.decode(names))
        limits.check("MAX_COLUMNS", len(values), self._name)
        rows = self._labels(*index)
        columns = {position: self._column(column).set_axis(rows) for position, column in enumerate(values)}
        table = pd.DataFrame(columns, index=rows).set_axis(self._labels(*names), axis=1)
        table.attrs = self.decode(attrs)
        return table

    def _labels(self, names: Any, levels: Any, counts: bool) -> Any:
        import pandas as pd

        names, levels = self.decode(names), [self._column(level) for level in levels]
        if len(levels) > 1:
            return pd.MultiIndex.from_arrays(levels, names=names)
        return (pd.RangeIndex(len(levels[0])) if counts else pd.Index(levels[0])).rename(names[0])

    def _column(self, node: Any) -> Any:
        import pandas as pd

        dtype, values = node[0], self.decode(node[1])
        if dtype is not None and dtype not in _COLUMN_TYPES:
            raise ValueError("a column is of an unknown type")
        self._cells += len(values)  # one array could stand for any number of columns
        limits.check("MAX_CELLS", self._cells, self._name)
        if dtype == "category":
            values = pd.Categorical.from_codes(values, self._column(node[2]), ordered=node[3])
        return pd.Series(values, dtype=dtype)
