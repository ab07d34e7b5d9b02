"""Repeat the simulations of Duy, Iwazaki and Takeuchi (NeurIPS 2022), and write their tables and figures.

    python benchmarks/reproduce_segmentation.py [--only null power ...] [--share 0.1] [--jobs 2]

Tables go to ``benchmarks/results/segmentation_*.csv`` and figures to ``build/segmentation.html``. The networks are
read from ``benchmarks/networks``; one that is missing there is trained first, as the authors train theirs.
"""

import argparse
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from joblib.externals.loky import get_reusable_executor

import dnninf_widgets as dw
import kernel_core as kc
from kernel_core.studies import Images, image_tests, run_study

HERE = Path(__file__).resolve().parent
SIDES = (4, 8, 16, 32)
SIGNALS = (0.5, 1.0, 1.5, 2.0)
AS_PUBLISHED = {"sigma": 1.0, "alternative": "greater"}  # the authors' scripts test one-sided
WINDOW = (-20.0, 20.0)  # of the statistic, as in their scripts
THEIR_STEP = 0.005  # how far their walk steps past each breakpoint

# From the plotting scripts at github.com/vonguyenleduy/dnn_segmentation_selective_inference
PUBLISHED_FPR = {
    "naive": (0.11, 0.33, 0.60, 0.77),
    "selective": (0.04, 0.04, 0.05, 0.04),
    "over-conditioned": (0.04, 0.05, 0.05, 0.05),
}
PUBLISHED_POWER = {"selective": (0.09, 0.31, 0.62, 0.79), "over-conditioned": (0.04, 0.09, 0.22, 0.36)}
PUBLISHED_ROBUSTNESS = {
    "laplace": {0.05: (0.06, 0.059, 0.06, 0.05), 0.1: (0.11, 0.1, 0.1, 0.1)},
    "skew-normal": {0.05: (0.05, 0.041, 0.05, 0.05), 0.1: (0.1, 0.091, 0.09, 0.1)},
    "t20": {0.05: (0.05, 0.054, 0.04, 0.05), 0.1: (0.1, 0.081, 0.09, 0.08)},
    "estimated variance": {0.05: (0.05, 0.045, 0.05, 0.045), 0.1: (0.12, 0.1, 0.08, 0.1)},
}


def train(kind, seed=0):
    """Adam on 5,000 images of a centred square one sigma brighter than the rest, for 20 epochs."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(seed)
    if isinstance(kind, int):
        source, shape = Images(kind, signal=1.0), (kind, kind, 1)
        body = [layers.Conv2D(4, 3, padding="same"), layers.MaxPooling2D(), layers.UpSampling2D()]
        body.append(layers.Conv2D(1, 3, padding="same", activation="sigmoid"))
    else:
        source, shape = Images((8,), signal=1.0), (8,)
        body = [layers.Dense(16, activation=kind), layers.Dense(8, activation="sigmoid")]
    rng = np.random.default_rng(seed)
    images = np.reshape([source(rng) for _ in range(5000)], (-1, *shape))
    masks = np.broadcast_to(source.mask.reshape(shape), images.shape).astype("float32")
    if not isinstance(kind, int):  # a dense network would learn a fixed object's place, and select nothing by the data
        moved = (np.arange(8) + rng.integers(8, size=(5000, 1))) % 8
        images, masks = np.take_along_axis(images, moved, 1), np.take_along_axis(masks, moved, 1)
    model = keras.Sequential([keras.Input(shape), *body])
    model.compile("adam", "binary_crossentropy", steps_per_execution=50)
    model.fit(images, masks, validation_split=0.1, epochs=20, verbose=0)
    return keras.Sequential([keras.Input(shape), *body])  # the same layers, without the optimiser's state


@cache
def network(kind):
    """The paper's convolutional network for a side, or its 8-16-8 network for the name of an activation."""
    path = HERE / "networks" / f"segmentation_{kind}.keras"
    if not path.exists():
        train(kind).save(path)
    return kc.load_network(path)


def rows(study, alpha=0.05, published=None, position=0, **setting):
    table = study.to_frame(alpha).drop(columns="seconds").reset_index()
    if published:
        table["published"] = [published[test][position] if test in published else np.nan for test in table["test"]]
    return table.assign(**setting)[[*setting, *table.columns]]


def qq_figure(title, study):
    return dw.plot(study).update_layout(title=title, margin_t=70)


def line_figure(title, table, x, y, by):
    figure = go.Figure()
    for name, part in table.groupby(by, sort=False):
        errors = {"array": part["high"] - part[y], "arrayminus": part[y] - part["low"]} if "low" in part else None
        figure.add_scatter(x=part[x], y=part[y], error_y=errors, name=str(name), mode="lines+markers")
        if "published" in part and part["published"].notna().any():
            figure.add_scatter(x=part[x], y=part["published"], name=f"{name}, published", line_dash="dot")
    return figure.update_layout(title=title, xaxis_title=x, yaxis_title=y, xaxis_type="log" if x == "n" else None)


def null(study):
    """False-positive rates and QQ-plots on images of pure noise."""
    tables, figures = [], []
    for position, side in enumerate(SIDES):
        methods = ("naive", "selective", "over-conditioned", "permutation")
        tests = image_tests(network(side), methods, n_resamples=99, **AS_PUBLISHED)
        tests["selective, two-sided"] = image_tests(network(side), "selective", sigma=1.0)["selective"]
        result = study(Images(side), tests, 12_000, rng=side)
        tables.append(rows(result, 0.05, PUBLISHED_FPR, position, n=side**2))
        figures.append(qq_figure(f"Null p-values, n = {side**2}", result))
    table = pd.concat(tables)
    return table, [line_figure("False-positive rate", table, "n", "rate", "test"), *figures]


def power(study):
    """Power on 8×8 images."""
    methods = ("selective", "over-conditioned", "randomized", "permutation")
    tests = image_tests(network(8), methods, n_resamples=99, **AS_PUBLISHED)
    tests["selective, two-sided"] = image_tests(network(8), "selective", sigma=1.0)["selective"]
    table = pd.concat(
        rows(study(Images(8, signal), tests, 4000, rng=100 + position), 0.05, PUBLISHED_POWER, position, signal=signal)
        for position, signal in enumerate(SIGNALS)
    ).drop(columns="uniformity")
    return table, [line_figure("Power, n = 64", table, "signal", "rate", "test")]


def paths(model, source, count, **options):
    for seed in range(count):
        try:
            yield kc.homotopy_path(model, source(seed), sigma=1.0, window=WINDOW, progress=False, **options)
        except kc.NoRegionError:
            continue


def stepped_count(breakpoints):
    """How many pieces a walk counts that steps past each breakpoint, and so over the pieces narrower than its step."""
    position, count = breakpoints[0], 0
    while position < breakpoints[-1]:
        position, count = breakpoints[np.searchsorted(breakpoints, position, side="right")] + THEIR_STEP, count + 1
    return count


def counts(found, **setting):
    table = pd.DataFrame(
        {
            "encountered": path.n_encountered,
            "encountered with their step": stepped_count(path.breakpoints),
            "truncation pieces": path.agrees.sum(),
            "truncation intervals": path.n_truncation,
        }
        for path in found
    )
    return [{**setting, "count": name, "images": len(table), "mean": mean} for name, mean in table.mean().items()]


def lengths(study):
    """The length of the truncation set, with and without over-conditioning."""
    found = list(paths(network(8), Images(8, 2.0), study.scaled(1200)))
    table = pd.DataFrame(
        {"over-conditioned": np.ptp(path.overconditioned), "selective": np.diff(path.truncation).sum()}
        for path in found
    )
    figure = go.Figure([go.Box(y=table[name], name=name) for name in table], {"title": "Length of the truncation set"})
    return table.describe().T.rename_axis("test").reset_index(), [figure]


def intervals(study):
    """The number of pieces along the line, against the number of pixels."""
    found = {side: paths(network(side), Images(side, 2.0), study.scaled(120)) for side in SIDES}
    table = pd.DataFrame(row for side in SIDES for row in counts(found[side], n=side**2))
    return table, [line_figure("Intervals against n", table, "n", "mean", "count")]


def pieces(study):
    """The number of pieces along the line, against the number of pieces that stand in for the activation."""
    table = pd.DataFrame(
        row
        for kind in ("sigmoid", "tanh")
        for count in (3, 5, 7, 9, 17, 33)
        for row in counts(
            paths(network(kind), Images((8,)), study.scaled(120), pieces=count), activation=kind, pieces=count
        )
    )
    parts = table.groupby("activation")
    return table, [line_figure(f"Intervals, {kind}", part, "pieces", "mean", "count") for kind, part in parts]


def smooth(study):
    """Null p-values of the 8-16-8 networks: with the paper's three pieces, and for the true activation."""
    tables, figures = [], []
    for seed, kind in enumerate(("sigmoid", "tanh"), 200):
        tests = {
            name: image_tests(network(kind), "selective", pieces=count, **AS_PUBLISHED)["selective"]
            for name, count in (("three pieces", 3), ("true activation", None))
        }
        tests |= image_tests(network(kind), "naive", **AS_PUBLISHED)
        result = study(Images((8,)), tests, 12_000, rng=seed)
        tables.append(rows(result, activation=kind))
        figures.append(qq_figure(f"Null p-values, {kind}", result))
    return pd.concat(tables), figures


def with_sample_sigma(model, image, rng):
    return kc.selective_test(model, image, sigma=image.std(ddof=1), alternative="greater", progress=False)


def robustness(study):
    """False-positive rates where the noise is not as the test assumes."""
    tables = []
    for offset, (case, published) in enumerate(PUBLISHED_ROBUSTNESS.items()):
        for position, side in enumerate(SIDES):
            if case == "estimated variance":
                source, tests = Images(side), {"selective": partial(with_sample_sigma, network(side))}
            else:
                source, tests = Images(side, noise=case), image_tests(network(side), "selective", **AS_PUBLISHED)
            result = study(source, tests, 12_000, rng=300 + 100 * offset + side)
            tables += [
                rows(result, alpha, {"selective": published[alpha]}, position, noise=case, n=side**2).assign(
                    alpha=alpha
                )
                for alpha in published
            ]
    table = pd.concat(tables).drop(columns="test")
    parts = table.groupby("noise", sort=False)
    return table, [line_figure(f"False-positive rate, {case}", part, "n", "rate", "alpha") for case, part in parts]


def weights(study):
    """How much the figures owe to one training run: four more runs at each size, and the authors' own 4×4 network."""
    runs = [(side, f"seed {seed}", kc.load_network(train(side, seed))) for side in SIDES for seed in range(1, 5)]
    if study.authors_network:
        runs.append((4, "authors", kc.load_network(study.authors_network)))
    table = []
    for side, name, model in runs:
        naive = study(Images(side), image_tests(model, "naive", **AS_PUBLISHED), 3000, rng=side).to_frame().iloc[0]
        table.append({"n": side**2, "weights": name, "detected": int(naive["detected"]), "naive_rate": naive["rate"]})
        if side == 8:
            found = study(Images(8, 1.0), image_tests(model, "selective", **AS_PUBLISHED), 3000, rng=101)
            sizes = [np.diff(path.truncation).sum() for path in paths(model, Images(8, 2.0), study.scaled(400))]
            table[-1] |= {"power_at_1": found.to_frame()["rate"].iloc[0], "median_length": np.median(sizes)}
    return pd.DataFrame(table), []


def speed(study):
    """Wall time for all the selective null p-values. Each run starts its two workers afresh."""
    tests = {side: image_tests(network(side), "selective", sigma=1.0) for side in SIDES}
    for side in SIDES:
        run_study(Images(side), tests[side], 10)
    table = []
    for run in range(1, 4):
        for workers, n_jobs in (("1", 1), ("2, with their start", 2), ("2, already running", 2)):
            start = time.perf_counter()
            for side in SIDES:
                run_study(Images(side), tests[side], study.scaled(12_000), rng=side, n_jobs=n_jobs, progress=False)
            table.append({"run": run, "workers": workers, "seconds": time.perf_counter() - start})
        get_reusable_executor(reuse=True).shutdown()
    return pd.DataFrame(table), []


class Study:
    """`run_study` with the command line's settings."""

    def __init__(self, share, n_jobs, authors_network):
        self.share, self.n_jobs, self.authors_network = share, n_jobs, authors_network

    def scaled(self, count):
        return max(round(count * self.share), 5)

    def __call__(self, source, tests, n_repeats, rng):
        return run_study(
            source,
            tests,
            self.scaled(n_repeats),
            rng=rng,
            n_jobs=self.n_jobs,
            progress=None if sys.stderr.isatty() else False,
        )


def main():
    parts = {
        part.__name__: part for part in (null, power, lengths, intervals, pieces, smooth, robustness, weights, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of repeats")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--authors-network", type=Path, help="model/test.h5 from their repository")
    parser.add_argument("--tables", type=Path, default=HERE / "results")
    parser.add_argument("--figures", type=Path, default=HERE.parent / "build" / "segmentation.html")
    arguments = parser.parse_args()
    for folder in (arguments.tables, arguments.figures.parent):
        folder.mkdir(parents=True, exist_ok=True)

    figures = []
    for name in arguments.only:
        table, drawn = parts[name](Study(arguments.share, arguments.jobs, arguments.authors_network))
        table.to_csv(arguments.tables / f"segmentation_{name}.csv", index=False, float_format="%.5g")
        print(f"\n{parts[name].__doc__}\n{table.to_string(index=False, float_format='{:.3g}'.format)}", flush=True)
        figures += drawn
    if figures:
        page = [
            figure.update_layout(template="simple_white", width=760, height=480).to_html(
                full_html=False, include_plotlyjs=index == 0
            )
            for index, figure in enumerate(figures)
        ]
        arguments.figures.write_text(f"<!doctype html><meta charset='utf-8'>{''.join(page)}", encoding="utf-8")


if __name__ == "__main__":
    main()
