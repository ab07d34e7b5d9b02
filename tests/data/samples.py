"""Small files of every format that the readers take, made in memory."""

import gzip
import io
import struct
import zipfile
import zlib

import nibabel
import numpy as np
import pandas as pd
import pydicom
import tifffile
from PIL import Image

RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(6, 9), dtype=np.uint8)
RGB = RNG.integers(256, size=(6, 9, 3), dtype=np.uint8)
DEEP = RNG.integers(2**16, size=(6, 9), dtype=np.uint16)
DEEP_RGB = RNG.integers(2**16, size=(6, 9, 3), dtype=np.uint16)
FLOAT = RNG.standard_normal((6, 9)).astype(np.float32)
TABLE = pd.DataFrame(
    {
        "site": ["Zürich", "Orléans", "Bern, Nord", None],
        "dose": [0.5, -1.25, np.nan, 1234.5],
        "ratio": [1.234, 2.125, 3.001, 9.875],
        "count": [3, 40, 5000, 7],
    }
)


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def picture(array, kind="PNG", mode=None, **options):
    image = Image.fromarray(array)
    return written((image.convert(mode) if mode else image).save, kind, **options)


def tiff(array, **options):
    return written(tifffile.imwrite, array, **options)


def png(width, height, depth, color, rows):
    """A PNG put together from its specification."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def dicom(array, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.set_pixel_data(array, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.SOPInstanceUID = "1.2.3"
    dataset.update(tags)
    return written(dataset.save_as, enforce_file_format=True)


def nifti(array):
    return nibabel.Nifti1Image(array, np.eye(4)).to_bytes()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return file.getvalue()


IMAGES = {
    "png": (picture(RGB), RGB),
    "png, 16 bits": (picture(DEEP), DEEP),
    "png, 16-bit colour": (png(9, 6, 16, 2, [row.astype(">u2").tobytes() for row in DEEP_RGB]), DEEP_RGB),
    "bmp": (picture(GREY, "BMP"), GREY),
    "gif": (picture(GREY, "GIF"), GREY),
    "webp": (picture(RGB, "WEBP", lossless=True), RGB),
    "jpeg": (picture(np.full((8, 8), 77, np.uint8), "JPEG", quality=100), np.full((8, 8), 77, np.uint8)),
    "tiff, float": (tiff(FLOAT), FLOAT),
    "tiff, lzw": (picture(DEEP, "TIFF", compression="tiff_lzw"), DEEP),
    "tiff, big-endian tiles": (tiff(DEEP, byteorder=">", tile=(16, 16), compression="zlib"), DEEP),
    "tiff, planes": (tiff(np.moveaxis(DEEP_RGB, -1, 0), photometric="rgb", planarconfig="separate"), DEEP_RGB),
    "tiff, imagej": (tiff(np.moveaxis(DEEP_RGB, -1, 0), imagej=True, metadata={"axes": "CYX"}), DEEP_RGB),
    "tiff, ome": (tiff(np.stack([DEEP] * 5), ome=True, metadata={"axes": "ZYX"}), np.stack([DEEP] * 5)),
    "npy": (written(np.save, FLOAT.astype(">f4").T), FLOAT.T),
    "npz": (written(np.savez_compressed, images=RGB, labels=np.arange(6)), RGB),
    "dicom": (dicom(DEEP, RescaleSlope=2, RescaleIntercept=-1024), 2.0 * DEEP - 1024),
    "nifti": (nifti(FLOAT[..., None]), FLOAT),
    "nifti, gzipped": (gzip.compress(nifti(DEEP_RGB), mtime=0), DEEP_RGB),
}
TABLES = {
    "csv": TABLE.to_csv(index=False).encode(),
    "european": TABLE.to_csv(index=False, sep=";", decimal=",", na_rep="n.a.").replace("n.a.;", "NA;").encode("cp1252"),
    "excel's unicode text": TABLE.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "gzipped": gzip.compress(TABLE.to_csv(index=False, sep="|").encode("utf-8-sig"), mtime=0),
    "xlsx": written(TABLE.to_excel, index=False, startrow=2, startcol=1),
    "parquet": written(TABLE.set_axis([7, 3, 1, 0]).to_parquet),
}
