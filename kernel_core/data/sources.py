"""What every reader shares: getting at the bytes, archives, NumPy arrays, and errors in our own words."""

from __future__ import annotations

import io
import math
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from ..errors import InputError
from . import limits

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
"""A path, a file's contents, or a file opened in binary mode."""

ZIP_MAGIC = b"PK\x03\x04"
GZIP_MAGIC = b"\x1f\x8b"
NPY_MAGIC = b"\x93NUMPY"


def read_bytes(source: Source) -> tuple[bytes, str]:
    """Return the contents of ``source``, and what to call it in a message."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        name = repr(path.name)
        try:
            if not path.is_file():
                cause = "is not a plain file" if path.exists() else "does not exist"
                raise InputError(f"{str(path)!r} {cause}. Give the path of a file.")
            limits.check("MAX_FILE_BYTES", path.stat().st_size, name)
            data = path.read_bytes()
        except OSError as error:
            raise InputError(f"{name} cannot be opened: {error.strerror}.") from error
    else:
        name = "The file"
        data = source.read(limits.MAX_FILE_BYTES + 1) if hasattr(source, "read") else source  # type: ignore[assignment]
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"Expected a path, bytes or a file opened in binary mode, got {type(source).__name__}.")
        data = bytes(data)
        limits.check("MAX_FILE_BYTES", len(data), name)
    if not data:
        raise InputError(f"{name} is empty. Save or download it again.")
    return data, name


@contextmanager
def parsing(name: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
        raise InputError(f"{name} cannot be read as {kind}: {cause}. It may be damaged; save it again.") from error


def open_zip(file: bytes | Path, name: str) -> zipfile.ZipFile:
    """Open an archive whose declared contents are within the limits. `zipfile` never yields more than is declared."""
    archive = zipfile.ZipFile(io.BytesIO(file) if isinstance(file, bytes) else file)
    try:
        members = archive.infolist()
        limits.check("MAX_FILES", len(members), name)
        limits.check("MAX_UNPACKED_BYTES", sum(member.file_size for member in members), name)
        # The other methods unpack a whole block before its size is compared with the declared one.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise InputError(f"{name} uses an unusual compression. Zip it again with the default settings.")
    except InputError:
        archive.close()
        raise
    return archive


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Read the shape and type that a ``.npy`` stream declares, and rewind it."""
    header = np.lib.format
    read = header.read_array_header_1_0 if header.read_magic(file) == (1, 0) else header.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):
        shape, _, dtype = read(file)
    file.seek(0)
    return shape, dtype


def read_npy(file: IO[bytes], size: int, name: str) -> np.ndarray:
    """Read a ``.npy`` stream of ``size`` bytes, without unpickling, and without trusting its header."""
    shape, dtype = npy_header(file)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which could run code. Save a plain numeric array.")
    if math.prod(max(extent, 1) for extent in shape) > max(size, limits.MAX_CELLS) or (
        math.prod(shape) * max(dtype.itemsize, 1) > size
    ):
        raise InputError(f"{name} declares an array of shape {shape} that it does not hold. Save it again.")
    return np.lib.format.read_array(file, allow_pickle=False)
