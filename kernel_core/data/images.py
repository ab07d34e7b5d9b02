"""Read one image, volume or stack, whatever its file is called."""

from __future__ import annotations

import gzip
import importlib
import io
import math
import struct
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import InferenceWarning, InputError, LimitError
from ..validation import has_channels
from . import limits
from .sources import GZIP_MAGIC, NPY_MAGIC, ZIP_MAGIC, Source, npy_header, open_zip, parsing, read_bytes, read_npy

_PICTURE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")  # Pillow's others include EPS, which runs a program
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEFLATED_DICOM = "1.2.840.10008.1.2.1.99"
# These are read as plain TIFF: the first two bring in other files, and the rest walk the pages before they are checked.
_TIFF_DIALECTS: dict[str, Any] = {f"is_{name}": False for name in ("ndtiff", "mmstack", "lsm", "ndpi", "scanimage")}
_ORIENTATION_TAG = 274


def read_image(source: Source, *, key: str | None = None) -> np.ndarray:
    """Read an image with its values as they are stored: never rescaled, rounded or resized.

    The format is told from the content: PNG, JPEG, TIFF, BMP, GIF, WebP, ``.npy`` and ``.npz``, and with the
    ``medical`` extra DICOM and NIfTI. A palette is looked up, the EXIF rotation is applied, and transparent pixels
    are laid over white. DICOM and NIfTI values get the slope and intercept that the file states.

    Parameters
    ----------
    source : path, bytes or binary file
    key : str, optional
        The array to take from a ``.npz`` file that holds several images.

    Returns
    -------
    ndarray
        ``(H, W)`` or ``(H, W, C)``; a volume or a stack has one more axis. The type is the file's own.

    Examples
    --------
    >>> from kernel_core.data import example_path
    >>> image = read_image(example_path("nuclei.npz"), key="image")
    >>> image.shape, image.dtype.name
    ((72, 92), 'uint16')
    """
    return decode_image(*read_bytes(source), key=key)


def decode_image(data: bytes, name: str, key: str | None = None) -> np.ndarray:
    """Decode the contents of an image file."""
    with parsing(name, "an image"):
        if data.startswith((NPY_MAGIC, ZIP_MAGIC)):
            image = _numpy(data, name, key)
        elif data[128:132] == b"DICM":  # before TIFF, whose header a DICOM preamble may hold
            image = _dicom(data, name)
        elif data.startswith(_TIFF_MAGIC):
            image = _tiff(data, name)
        elif data.startswith(GZIP_MAGIC) or _nifti_version(data):
            image = _nifti(data, name)
        else:
            image = _picture(data, name)
    if image.dtype.kind not in "biuf" or image.size == 0 or image.ndim == 0:
        raise InputError(f"{name} holds {image.dtype} values of shape {image.shape}; an image needs real numbers.")
    return np.require(image, image.dtype.newbyteorder("="), ["C", "W"])


def _check_size(shape: tuple[int, ...], itemsize: int, name: str) -> None:
    channels = max(shape[-1], 1) if has_channels(shape[-3:]) else 1
    limits.check("MAX_PIXELS", math.prod(shape) // channels, name)
    limits.check("MAX_UNPACKED_BYTES", math.prod(shape) * itemsize, name)


def _opaque(image: np.ndarray) -> float:
    return 1.0 if image.dtype.kind == "f" else np.iinfo(image.dtype).max


def _over_white(image: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Drop the last channel, alpha, showing what a viewer shows: colours hidden behind it are not data."""
    color, alpha, white = image[..., :-1], image[..., -1:], _opaque(image)
    see_through = alpha[..., 0] != white
    if see_through.any():
        color = color.copy()
        opacity = alpha[see_through] / np.float32(white)
        blend = color[see_through] * (1 if premultiplied else opacity) + white * (1 - opacity)
        color[see_through] = blend if image.dtype.kind == "f" else np.rint(blend).clip(0, white)
    return color[..., 0] if color.shape[-1] == 1 else color


def _upright(image: np.ndarray, orientation: object, row_axis: int = 0) -> np.ndarray:
    """Apply an EXIF orientation. Pillow's own routine cannot hold 16-bit colour, or a stack."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(row_axis, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        image = np.flip(image, row_axis)
    if orientation in (2, 3, 6, 7):
        image = np.flip(image, row_axis + 1)
    return image


def _grey_if_colorless(image: np.ndarray) -> np.ndarray:
    """A palette of greys is a way to store a grey image, not a colour one."""
    return image[..., 0] if (image == image[..., :1]).all() else image


def _picture(data: bytes, name: str) -> np.ndarray:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(data), formats=_PICTURE_FORMATS)
    except Image.DecompressionBombError as error:
        raise LimitError(f"{name} has too many pixels; the limit is {limits.MAX_PIXELS:,}. Crop it.") from error
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is not a PNG, JPEG, TIFF, BMP, GIF, WebP, NumPy, DICOM or NIfTI image, or its start is damaged. "
            "Save it as PNG or TIFF."
        ) from None
    limits.check("MAX_PIXELS", picture.width * picture.height, name)
    if picture.format != "MPO" and getattr(picture, "is_animated", False):  # a camera's MPO is a JPEG with previews
        raise InputError(f"{name} is an animation. Save the frame that you want as PNG, or all of them as TIFF.")

    if picture.mode == "I;16" and not picture.has_transparency_data:
        image = np.asarray(picture)
    elif picture.format == "PNG" and data[24] == 16:  # Pillow keeps only 8 bits of 16-bit colour
        import imagecodecs

        image = imagecodecs.png_decode(data)
    else:
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        image = np.asarray(picture.convert(mode + "A" if picture.has_transparency_data else mode))
    if image.ndim == 3 and image.shape[-1] in (2, 4):
        image = _over_white(image)
    if picture.mode in ("P", "PA"):
        image = _grey_if_colorless(image)
    return _upright(image, picture.getexif().get(_ORIENTATION_TAG))


def _tiff(data: bytes, name: str) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data), _multifile=False, **_TIFF_DIALECTS) as tiff:
        offsets = set()
        for link in tiff.pages:  # each page points to the next, and tifffile would follow a loop for ever
            if link.offset in offsets:
                raise ValueError("its pages form a loop")
            offsets.add(link.offset)
            limits.check("MAX_FILES", len(offsets), name)
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0] > len(data):
            raise ValueError(f"it is cut off after page {len(offsets)}")
        series = tiff.series[0]
        page = series.keyframe
        if page is None or series.dtype is None:
            raise ValueError("it holds no pixels")
        others = [other for other in tiff.series[1:] if other.shape == series.shape]
        if any(other.shape != series.shape and not other.keyframe.is_reduced for other in tiff.series):
            message = f"{name} holds images of several sizes, and only those of shape {series.shape} are read."
            warnings.warn(message, InferenceWarning, stacklevel=4)
        for shape in ((1 + len(others), *series.shape), page.chunks):
            _check_size(shape, series.dtype.itemsize, name)
        image, axes = series.asarray(maxworkers=1), series.axes
        if others:  # pages that were appended one at a time
            image, axes = np.stack([image, *(other.asarray(maxworkers=1) for other in others)]), "I" + axes
        if image.ndim != len(axes):
            raise ValueError("its pages do not match its description")
        channel = next((axis for axis in "SC" if axis in axes), None)
        if channel is not None:
            image, axes = np.moveaxis(image, axes.index(channel), -1), axes.replace(channel, "", 1) + channel

        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not tiff.is_imagej:
            palette = page.colormap.T  # ImageJ's palettes only colour the display of measured values
            image = _grey_if_colorless((palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[image])
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise InputError(f"{name} is stored as printing inks (CMYK). Save it as RGB or grey.")
        elif tuple(page.extrasamples) in ((1,), (2,)):
            # Writers call any fourth channel alpha. It is a measurement if it is never opaque, or is a saved array's.
            last = image[..., -1]
            if (last.min() if tiff.is_shaped else last.max()) == _opaque(image):
                image = _over_white(image, premultiplied=page.extrasamples[0] == 1)
        return _upright(image, page.tags.valueof(_ORIENTATION_TAG), axes.index("Y"))


def _numpy(data: bytes, name: str, key: str | None) -> np.ndarray:
    if data.startswith(NPY_MAGIC):
        shape, dtype = npy_header(io.BytesIO(data))
        _check_size(shape, dtype.itemsize, name)
        return read_npy(io.BytesIO(data), len(data), name)

    with open_zip(data, name) as archive:
        headers = {}
        for member in archive.namelist():
            if not member.endswith(".npy"):
                raise InputError(f"{name} is an archive, not an image. Open it with read_image_folder.")
            with archive.open(member) as file:
                headers[member.removesuffix(".npy")] = npy_header(file)
        if key is None:
            pictures = [key for key, (shape, _) in headers.items() if sum(extent > 1 for extent in shape) > 1]
            key = next(iter(pictures or headers)) if len(pictures or headers) == 1 else None
        if key is None or key not in headers:
            raise InputError(f"{name} holds the arrays {', '.join(list(headers)[:20])}. Choose one with key=.")
        shape, dtype = headers[key]
        _check_size(shape, dtype.itemsize, name)
        with archive.open(key + ".npy") as file:
            return read_npy(file, archive.getinfo(key + ".npy").file_size, name)


def _medical(library: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError:
        raise InputError(f"{name} needs {library}: pip install 'dnninf-widgets[medical]'.") from None


def _dicom(data: bytes, name: str) -> np.ndarray:
    pydicom = _medical("pydicom", name)
    meta = pydicom.filereader.read_dataset(
        io.BytesIO(data[132:]), is_implicit_VR=False, is_little_endian=True, stop_when=lambda tag, *_: tag.group != 2
    )
    if meta.get("TransferSyntaxUID", "") == _DEFLATED_DICOM:  # pydicom would unpack it without a limit
        raise InputError(f"{name} is a deflated DICOM file. Export it uncompressed.")
    dataset = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in dataset:
        raise InputError(f"{name} is a DICOM file without an image, such as a report or an index.")
    frames, samples = int(dataset.get("NumberOfFrames") or 1), int(dataset.get("SamplesPerPixel", 1))
    _check_size((frames, dataset.Rows, dataset.Columns, samples), 8, name)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(dataset.pixel_array, dataset)
    # An enhanced file states its slope and intercept in a group for all frames, or in one for each.
    groups = [*dataset.get("SharedFunctionalGroupsSequence", ()), *dataset.get("PerFrameFunctionalGroupsSequence", ())]
    scales = [scale for group in groups for scale in group.get("PixelValueTransformationSequence", ())] or [dataset]
    if len(scales) == 1:
        return pydicom.pixels.apply_modality_lut(dataset.pixel_array, scales[0])
    return np.stack(
        [pydicom.pixels.apply_modality_lut(*pair) for pair in zip(dataset.pixel_array, scales, strict=True)]
    )


def _nifti_version(start: bytes) -> int:
    return 1 if start[344:348] == b"n+1\0" else 2 if start[4:8] == b"n+2\0" else 0


def _nifti(data: bytes, name: str) -> np.ndarray:
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(GZIP_MAGIC) else io.BytesIO(data)
    start = stream.read(540)
    version = _nifti_version(start)
    if not version:
        raise InputError(f"{name} is compressed, and holds no NIfTI image. Unpack it first.")
    kind = getattr(_medical("nibabel", name), f"Nifti{version}Image")
    header = kind.header_class(start[: kind.header_class.sizeof_hdr], check=False)
    shape, itemsize = header.get_data_shape(), header.get_data_dtype().itemsize
    _check_size(shape, 8, name)
    size = header.get_data_offset() + math.prod(shape) * itemsize
    limits.check("MAX_UNPACKED_BYTES", size, name)
    image = np.asarray(kind.from_bytes(start + stream.read(max(size + 544 - len(start), 0))).dataobj)
    if image.dtype.names == ("R", "G", "B"):
        return np.stack([image[channel] for channel in "RGB"], axis=-1)
    while image.ndim > 2 and image.shape[-1] == 1:
        image = image[..., 0]
    return image
