"""Oversized and damaged files for the readers, and a child process that reads them under a cap on memory and time.

    python -m tests.data.hostile oversized
    python -m tests.data.hostile mutated [MUTATIONS_OF_EACH_FILE [SEED]]

Prints a line of JSON for each file that is not met with one of the package's own errors, and then the count tried.
"""

import faulthandler
import gzip
import io
import json
import logging
import re
import resource
import signal
import struct
import sys
import time
import warnings
import zipfile
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile

import kernel_core as kc
from tests.data.samples import DEEP, GREY, IMAGES, TABLES, dicom, picture, png, tiff, written, zipped

MEMORY = 1536 * 2**20
CPU_SECONDS_FOR_A_FILE = 6
SAVED = Path(__file__).parents[1] / "storage" / "format_1.dnninf"
EXTREMES = (b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\x7f\xff\xff\xff", b"\0\0\1\0", b"\x80")
TOKENS = (
    b"-1",
    b"0",
    b"1e999",
    b"99999999999",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b'"Pivot"',
    b'"../../x"',
    b'{"array": 0}',
)


def deflated_zeros(mebibytes):
    """A deflate stream of zeros that costs next to nothing to make: one block, repeated."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return block * mebibytes + packer.flush()


def zip_bomb(name, mebibytes, declared):
    data = bytearray(zipped({name: deflated_zeros(mebibytes)}, zipfile.ZIP_STORED))
    directory = data.rindex(b"PK\1\2")
    for method, size in ((8, 22), (directory + 10, directory + 24)):
        data[method] = zipfile.ZIP_DEFLATED
        data[size : size + 4] = struct.pack("<I", declared)
    return bytes(data)


def npy_declaring(shape):
    return written(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": shape})


def tiff_declaring(**tags):
    file = io.BytesIO(tiff(DEEP, tile=(16, 16), compression="zlib", metadata=None))
    with tifffile.TiffFile(file) as opened:
        for tag, value in tags.items():
            opened.pages[0].tags[tag].overwrite(value)
    return file.getvalue()


def saved_with(value, **members):
    manifest = json.dumps({"product": "dnninf-widgets", "format": 1, "value": value})
    return zipped({"manifest.json": manifest} | {f"{name[1:]}.npy": data for name, data in members.items()})


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def oversized():
    """Yield a label, a reader, a file, and the error that must come."""
    limit, damaged = kc.LimitError, kc.InputError
    yield "png", kc.read_image, png(9000, 9000, 8, 0, []), limit
    yield "huge png", kc.read_image, png(2**20, 2**20, 16, 2, []), limit
    yield "tiff", kc.read_image, tiff_declaring(ImageWidth=60_000, ImageLength=60_000), limit
    yield "tiff tiles", kc.read_image, tiff_declaring(TileWidth=2**16, TileLength=2**16), limit
    looped = bytearray(tiff(DEEP, metadata=None))
    link = 10 + 12 * looped[8]
    looped[link : link + 4] = looped[4:8]
    yield "tiff whose page is its own next", kc.read_image, bytes(looped), damaged
    yield "npy", kc.read_image, npy_declaring((10**6, 10**6)), limit
    yield "npy without its data", kc.read_image, npy_declaring((8000, 8000)), damaged
    yield "dicom", kc.read_image, dicom(DEEP, NumberOfFrames=10**7), limit
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    yield "nifti", kc.read_image, gzip.compress(header.binaryblock), limit

    for reader, name in [(kc.read_image_folder, "a.png"), (kc.read_table, "xl/a.xml"), (kc.load, "manifest.json")]:
        yield f"zip bomb for {reader.__name__}", reader, zip_bomb(name, 3000, 3000 * 2**20), limit
        yield f"zip bomb that lies to {reader.__name__}", reader, zip_bomb(name, 3000, 100), damaged
    yield "bzip2", kc.read_image_folder, zipped({"a.png": picture(GREY)}, zipfile.ZIP_BZIP2), damaged

    yield "gzipped csv", kc.read_table, gzip.compress(b"")[:10] + deflated_zeros(3000), limit
    yield "csv of many cells", kc.read_table, b"1,2\n" * 26_000_000, limit
    yield "csv of many columns", kc.read_table, b"1," * 60_000, limit
    yield "csv with one long row", kc.read_table, b"1,2\n" * 10_000 + b"1," * 40_000, limit
    sheet = members_of(TABLES["xlsx"])
    far = b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (row, row) for row in range(9, 5000))
    part = "xl/worksheets/sheet1.xml"
    yield (
        "sparse sheet",
        kc.read_table,
        zipped(sheet | {part: sheet[part].replace(b"</sheetD", far + b"</sheetD")}),
        limit,
    )
    rows = sheet[part].replace(b'<row r="7"', b'<row r="2000000000"')
    yield "sheet of endless rows", kc.read_table, zipped(sheet | {part: rows}), damaged
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    yield "parquet text", kc.read_table, written(lambda file: pq.write_table(pa.table({"a": repeated}), file)), limit
    flags = pa.table({str(column): np.zeros(10**6, bool) for column in range(51)})
    yield "parquet cells", kc.read_table, written(lambda file: pq.write_table(flags, file)), limit

    yield "saved array", kc.load, saved_with({"array": 0}, a0=npy_declaring((10**6, 10**6))), damaged
    yield "saved nesting", kc.load, zipped({"manifest.json": "[" * 10**6}), damaged
    labels = [[None], [[None, {"array": 0}]], True]
    table = {"table": [labels, labels, [[None, {"array": 0}]] * 40_000]}
    yield "one array as every column", kc.load, saved_with(table, a0=written(np.save, np.zeros(10**6, bool))), limit


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = int(rng.integers(min(len(data), rng.choice([200, 10**9])) + 1))
        match rng.integers(6):
            case 0:
                data[at : at + 1] = rng.bytes(1)
            case 1:
                extreme = EXTREMES[rng.integers(len(EXTREMES))]
                data[at : at + len(extreme)] = extreme
            case 2:
                del data[at : at + rng.choice([1, 8, len(data)])]
            case 3:
                data[at:at] = data[at : at + rng.integers(1, 40)]
            case _ if tokens := list(re.finditer(rb'"[^"]{0,30}"|[\d.]+', bytes(data))):
                start, end = tokens[rng.integers(len(tokens))].span()
                data[start:end] = TOKENS[rng.integers(len(TOKENS))]
    return bytes(data)


def mutated(count="40", seed="0"):
    """Mutate each sample. In an archive, mostly mutate a member and pack it again, to get past the checksums."""
    samples = [(kind, kc.read_image, data) for kind, (data, _) in IMAGES.items()]
    samples += [(kind, kc.read_table, data) for kind, data in TABLES.items()]
    samples += [("zip", kc.read_image_folder, zipped({"a/1.png": picture(GREY), "b/2.tif": tiff(DEEP)}))]
    samples += [("saved", kc.load, SAVED.read_bytes())] * 5
    for position, (kind, reader, data) in enumerate(samples):
        reader(data)  # what its libraries open as they are imported is not the file's doing
        members = members_of(data) if data.startswith(b"PK") else {}
        for number in range(int(count)):
            rng = np.random.default_rng([int(seed), position, number])
            if members and rng.random() < 0.8:
                name = max(members, key=lambda name: rng.random() + 0.5 * name.endswith((".json", "sheet1.xml")))
                changed = zipped(members | {name: mutate(members[name], rng)}, zipfile.ZIP_STORED)
            else:
                changed = mutate(data, rng)
            yield f"{kind} {position} {number}", reader, changed, None


def main(family, *arguments):
    warnings.simplefilter("ignore")
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    faulthandler.register(signal.SIGXCPU, chain=True)  # the last label and this traceback show what hung
    opened = []
    sys.addaudithook(lambda event, details: opened.append(str(details[0])) if event == "open" else None)
    libraries = (sys.prefix, sys.base_prefix, str(Path(kc.__file__).parent), "/usr/share/zoneinfo")
    tried = 0
    for label, reader, data, expected in {"oversized": oversized, "mutated": mutated}[family](*arguments):
        tried, fault, start = tried + 1, None, time.process_time()
        opened.clear()
        resource.setrlimit(resource.RLIMIT_CPU, (int(start) + CPU_SECONDS_FOR_A_FILE + 2, resource.RLIM_INFINITY))
        print(label, file=sys.stderr)
        try:
            reader(data)
            fault = expected and "was not refused"
        except Exception as error:
            if not isinstance(error, expected or kc.InputError) or isinstance(error.__cause__, MemoryError):
                fault = repr(error)[:300]
        if time.process_time() - start > CPU_SECONDS_FOR_A_FILE:
            fault = f"took {time.process_time() - start:.1f} s"
        if outside := [path for path in opened if not path.startswith(libraries) and not path.isdigit()]:
            fault = f"opened {outside}"
        if fault:
            print(json.dumps({label: fault}), flush=True)
    print(tried)


if __name__ == "__main__":
    main(*sys.argv[1:])
