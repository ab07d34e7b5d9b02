"""Time the readers, saved files and studies on a usual input and on one ten times as large, beside the plain library.

    python benchmarks/files.py

Times are the best of three. Memory is the peak of what Python, NumPy and Arrow allocate during one call. The table is
written to ``benchmarks/results/files.csv``.
"""

import io
import math
import timeit
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import tifffile
from PIL import Image

import kernel_core as kc

RNG = np.random.default_rng(0)
POOLS = []  # Arrow frees into the pool that allocated, so each must outlive its arrays


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def table(rows, columns=10):
    numbers = pd.DataFrame(RNG.standard_normal((rows, columns - 1)).round(5)).add_prefix("x")
    return numbers.assign(site=RNG.choice(["Bern", "Orléans", "Zürich"], rows))


def noise(pixels):
    return RNG.poisson(100, (math.isqrt(pixels),) * 2).astype(np.uint16)


def beside(ours, peer, data):
    return (lambda: ours(data)), (lambda: peer(io.BytesIO(data)))


def csv_rows(rows):
    return beside(kc.read_table, pd.read_csv, written(table(rows).to_csv, index=False))


def csv_columns(columns):
    return beside(kc.read_table, pd.read_csv, written(table(100, columns).to_csv, index=False))


def excel_rows(rows):
    return beside(kc.read_table, pd.read_excel, written(table(rows).to_excel, index=False))


def parquet_rows(rows):
    return beside(kc.read_table, pd.read_parquet, written(table(rows).to_parquet))


def png_pixels(pixels):
    data = written(Image.fromarray(noise(pixels)).save, "PNG", compress_level=1)
    return beside(kc.read_image, lambda file: np.array(Image.open(file)), data)


def tiff_pixels(pixels):
    return beside(kc.read_image, tifffile.imread, written(tifffile.imwrite, noise(pixels)))


def zipped_images(count):
    image = written(Image.fromarray(noise(64 * 64).astype(np.uint8)).save, "PNG")
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number in range(count):
            archive.writestr(f"class {number % 2}/{number}.png", image)

    def plain(file):
        with zipfile.ZipFile(file) as archive:
            return np.stack([np.asarray(Image.open(archive.open(name))) for name in archive.namelist()])

    return beside(kc.read_image_folder, plain, file.getvalue())


def exported_rows(rows):
    frame = table(rows)
    return (lambda: kc.data.csv_text(frame)), frame.to_csv


def saved_results(count):
    network, source = kc.data.example_network("paper"), kc.studies.Images(16)
    results = [kc.selective_test(network, source(seed), sigma=1.0) for seed in range(count)]
    return (lambda: kc.load(written(lambda file: kc.save(results, file)))), None


def qq_pvalues(count):
    pvalues, studies = RNG.random(count), kc.studies
    steps = (studies.qq_points, studies.rejection_rate, studies.uniformity, studies.histogram)
    return (lambda: ([step(pvalues) for step in steps], studies.uniform_band(count))), None


def study_repeats(count):
    return (lambda: kc.studies.run_study(lambda rng: rng.random(), lambda p, rng: p, count, progress=False)), None


def batch_images(count):
    network, stack = kc.data.example_network("paper"), RNG.standard_normal((count, 16, 16))
    return (lambda: kc.studies.batch_test(network, stack, sigma=1.0, progress=False)), None


USUAL = {
    csv_rows: 20_000,
    csv_columns: 1000,
    excel_rows: 1000,
    parquet_rows: 20_000,
    png_pixels: 10**6,
    tiff_pixels: 10**6,
    zipped_images: 300,
    exported_rows: 2000,
    saved_results: 30,
    qq_pvalues: 10_000,
    study_repeats: 2000,
    batch_images: 100,
}


def milliseconds(call):
    return math.nan if call is None else 1000 * min(timeit.repeat(call, number=1, repeat=3))


def megabytes(call):
    usual = pa.default_memory_pool()
    POOLS.append(pa.proxy_memory_pool(usual))
    pa.set_memory_pool(POOLS[-1])
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] + POOLS[-1].max_memory()
    tracemalloc.stop()
    pa.set_memory_pool(usual)
    return peak / 1e6


def main():
    rows = []
    for case, usual in USUAL.items():
        for size in (usual, 10 * usual):
            ours, peer = case(size)
            times = {"ms": milliseconds(ours), "library_ms": milliseconds(peer)}
            rows.append({"case": case.__name__, "size": size, **times, "peak_mb": megabytes(ours)})
    results = pd.DataFrame(rows).round(1)
    results.to_csv(Path(__file__).parent / "results" / "files.csv", index=False)
    print(results.to_string(index=False))


if __name__ == "__main__":
    main()
