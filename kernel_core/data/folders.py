"""Read a folder of images, or a zip of one, with a class for each subfolder."""

from __future__ import annotations

import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias

import numpy as np

from ..errors import InferenceWarning, InputError
from ..validation import has_channels
from . import limits
from .images import decode_image
from .sources import Source, open_zip, parsing, read_bytes

_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "__pycache__"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_PAPERWORK = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|dicomdir)$|\.(txt|md|rst|[ct]sv|json|xml|ya?ml|html?|pdf|docx?|xlsx?|log|py|ipynb)$"
)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_Opener: TypeAlias = Callable[[], bytes]


@dataclass(frozen=True, eq=False)
class ImageFolder:
    """Images and their classes. Unpacks as ``images, labels``.

    Attributes
    ----------
    images : ndarray or list of ndarray
        One array where all the images have one shape; otherwise a list.
    labels : ndarray
        The class of each image: the name of its folder, or "" where there are no class folders.
    names : tuple of str
        The path of each image inside the folder.
    skipped : dict
        The reason why each other file was left out. System litter is not listed.
    resized : bool
        Whether any image was resized, which correlates its noise.
    """

    images: np.ndarray | list[np.ndarray]
    labels: np.ndarray
    names: tuple[str, ...]
    skipped: dict[str, str] = field(default_factory=dict)
    resized: bool = False

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def __repr__(self) -> str:
        classes = dict(zip(*(part.tolist() for part in np.unique(self.labels, return_counts=True)), strict=True))
        shape = f"of shape {self.images.shape[1:]}" if isinstance(self.images, np.ndarray) else "of mixed shapes"
        return f"ImageFolder({len(self.images)} images {shape}, classes {classes}, {len(self.skipped)} files skipped)"


def read_image_folder(
    source: Source, *, size: int | tuple[int, int] | None = None, color: Literal["grey", "rgb"] | None = None
) -> ImageFolder:
    """Read every image in a folder or a zip, in the order of their paths.

    Each subfolder is a class. A single folder around them all is looked through, and so are folders named
    ``train``, ``val`` and ``test``. Hidden files and system litter such as ``__MACOSX`` are ignored. An image that
    cannot be read is left out with a warning, and listed in ``skipped``.

    Parameters
    ----------
    source : path, bytes or binary file
    size : int or (height, width), optional
        Resize every image to this, giving float32 on the scale of the files. That suits a relevance test. For a
        selective test leave the images alone and use ``network.preprocessed(resize=True)``.
    color : {"grey", "rgb"}, optional
        Convert every image to one channel or to three.

    Examples
    --------
    >>> import io, zipfile
    >>> with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
    ...     for name in ["scans/yes/a.npy", "scans/no/b.npy"]:
    ...         with archive.open(name, "w") as member:
    ...             np.save(member, np.zeros((6, 8)))
    >>> images, labels = read_image_folder(file.getvalue())
    >>> images.shape, labels.tolist()
    ((2, 6, 8), ['no', 'yes'])
    """
    shape = _target_shape(size)
    if color not in (None, "grey", "gray", "rgb"):
        raise InputError(f"color must be 'grey', 'rgb' or None, got {color!r}.")

    images: dict[str, np.ndarray] = {}
    skipped: dict[str, str] = {}
    depths, resized, total = set(), False, 0
    with open_folder(source) as files:
        for name, read in files.items():
            try:
                image = decode_image(read(), repr(name))
            except InputError as error:
                skipped[name] = str(error)
                continue
            depths.add(image.dtype.name)
            image = image if color is None else _recolored(image, color, name)
            if shape is not None:
                resized |= image.shape[:2] != shape
                image = _resized(image, shape, name)
            total += image.nbytes
            limits.check("MAX_UNPACKED_BYTES", total, "The folder")
            images[name] = image
    if not images:
        raise InputError(" ".join(["The folder holds no image that can be read.", *list(skipped.values())[:1]]))

    labels = _classes(list(images))
    if any(labels.values()):
        for name in [name for name, label in labels.items() if not label]:
            skipped[name] = f"{name!r} lies in no class folder. Move it into one."
            del images[name], labels[name]
    lost = [reason for name, reason in skipped.items() if looks_like_image(name)]
    if lost:
        message = f"{len(lost)} of the images were left out; .skipped lists them. The first: {lost[0]}"
        warnings.warn(message, InferenceWarning, stacklevel=2)
    if len(depths) > 1:
        message = (
            f"The images are stored as {' and '.join(sorted(depths))}, so their values may be on different scales."
        )
        warnings.warn(message, InferenceWarning, stacklevel=2)

    arrays = list(images.values())
    stack = np.stack(arrays) if len({image.shape for image in arrays}) == 1 else arrays
    return ImageFolder(stack, np.array(list(labels.values())), tuple(images), skipped, resized)


def looks_like_image(name: str) -> bool:
    """Whether a file that was not read will be missed. Any but paperwork may be: DICOM files often have no suffix."""
    return not _PAPERWORK.search(name)


def _is_litter(part: str) -> bool:
    return part.lower() in _LITTER or (part.startswith(".") and part not in (".", ".."))


@contextmanager
def open_folder(source: Source) -> Iterator[dict[str, _Opener]]:
    """Map each file's path in a folder or a zip, in order, to a function that reads it. Nothing is unpacked to disk."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is not None and path.is_dir():
        found = sorted(file.relative_to(path).as_posix() for file in _walk(path))
        yield {name: partial(_contents, path / name) for name in found}
        return
    content, name = (path, repr(path.name)) if path is not None and path.is_file() else read_bytes(source)
    with parsing(name, "a zip of images"):
        archive = open_zip(content, name)
    with archive:
        inside = {member.replace("\\", "/"): member for member in archive.namelist()}
        yield {
            name: partial(_unpacked, archive, member, repr(name))
            for name, member in sorted(inside.items())
            if not name.endswith("/") and not any(map(_is_litter, name.split("/")))
        }


def _contents(file: Path) -> bytes:
    return read_bytes(file)[0]


def _unpacked(archive: zipfile.ZipFile, member: str, name: str) -> bytes:
    size = archive.getinfo(member).file_size
    limits.check("MAX_FILE_BYTES", size, name)
    with parsing(name, "a part of the zip"), archive.open(member) as file:
        return file.read(size)  # without a size, all of the stream is unpacked before it is cut to the declared one


def _walk(root: Path) -> list[Path]:
    """List the files under a folder, through links, entering no folder twice."""
    found: list[Path] = []
    seen = set()
    for folder, subfolders, names in os.walk(root, onerror=_refuse_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_litter(name))
        found += [Path(folder, name) for name in names if not _is_litter(name)]
        limits.check("MAX_FILES", len(found), repr(root.name))
    return found


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"{error.filename!r} cannot be listed: {error.strerror}. Make it readable, or move it away.")


def _classes(names: list[str]) -> dict[str, str]:
    """Give each path its first folder below those that only wrap or split the classes."""
    folders = {name: PurePosixPath(name).parts[:-1] for name in names}
    level = 0
    while True:
        inside = [parts for parts in folders.values() if len(parts) > level]
        here = {parts[level] for parts in inside}
        wraps = len(here) == 1 or {folder.lower() for folder in here} <= _SPLITS
        if not (wraps and any(len(parts) > level + 1 for parts in inside)):
            break
        level += 1
    if len(here) == 1 and len(inside) < len(names):  # loose images beside one folder: there are no classes to tell
        return dict.fromkeys(names, "")
    return {name: parts[level] if len(parts) > level else "" for name, parts in folders.items()}


def _target_shape(size: int | tuple[int, int] | None) -> tuple[int, ...] | None:
    if size is None:
        return None
    shape = np.repeat(size, 2) if np.ndim(size) == 0 else np.asarray(size)
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 1:
        raise InputError(f"size must be a positive whole number or (height, width), got {size!r}.")
    height, width = shape.tolist()
    limits.check("MAX_PIXELS", height * width, "size")
    return height, width


def _planes(image: np.ndarray, name: str) -> np.ndarray:
    if image.ndim == 2 or (image.ndim == 3 and has_channels(image.shape)):
        return np.atleast_3d(image)
    raise InputError(f"{name!r} has shape {image.shape}: size= and color= are for flat pictures. Leave them out.")


def _recolored(image: np.ndarray, color: str, name: str) -> np.ndarray:
    planes = _planes(image, name)
    if planes.shape[-1] not in (1, 3):
        raise InputError(f"{name!r} has {planes.shape[-1]} channels, which are neither grey nor RGB. Leave color= out.")
    if color == "rgb":
        return planes if planes.shape[-1] == 3 else planes.repeat(3, axis=-1)
    return planes[..., 0].copy() if (planes == planes[..., :1]).all() else planes @ _LUMA


def _resized(image: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    from PIL import Image

    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        for plane in np.moveaxis(_planes(image, name), -1, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=-1).reshape(shape + image.shape[2:])
