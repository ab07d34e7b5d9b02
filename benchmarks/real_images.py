"""Naive, selective and randomized tests on real brain slices and real nuclei.

    python benchmarks/real_images.py DATA [--only brain nuclei]

DATA holds ``brain_mri_yes_no`` and ``nuclei_bbbc038``. Every image is tested by a network that was trained without it.
The networks are kept in ``build/``, and the tables go to ``benchmarks/results/real_*``.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import RESULTS, record
from scipy import ndimage, stats

import kernel_core as kc

HERE = Path(__file__).resolve().parent
ALPHA = 0.05
FOLDS = 3
METHODS = {"selective": {}, "randomized": {"randomize": 0.5}}


def trained(name, make_model, batch, steps):
    """Adam on ``steps`` batches from ``batch(rng)``, unless the network is there from an earlier run."""
    path = HERE.parent / "build" / f"{name}.keras"
    if not path.exists():
        import keras

        keras.utils.set_random_seed(0)
        model, rng = make_model(keras), np.random.default_rng(0)
        model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.01, steps)), "binary_crossentropy")
        for _ in range(steps):
            images, targets = batch(rng)
            model.train_on_batch(images[..., None].astype("float32"), targets[..., None].astype("float32"))
        path.parent.mkdir(exist_ok=True)
        model.save(path)
    return kc.load_network(path)


def tested(test, network, image, **options):
    """For each method, the results of a one-sided test, and the processor seconds for each."""
    for method, how in METHODS.items():
        start = time.process_time()
        try:
            results = test(network, image, alternative="greater", progress=False, **options, **how)
        except kc.NoRegionError:
            continue
        results = [results] if test is kc.selective_test else results
        seconds = (time.process_time() - start) / len(results)
        for result in results:
            if method == "selective":
                yield result, {"method": "naive", "pvalue": result.naive_pvalue}
            yield result, {"method": method, "pvalue": result.pvalue, "seconds": seconds}


def blind_squares(image, allowed, **options):
    """P-values of 5×5 squares on a grid. No network picks them, so only the noise model can be at fault."""
    squares = np.zeros(image.shape, bool)
    squares[8::16, 8::16] = ndimage.binary_erosion(allowed, np.ones((5, 5)))[8::16, 8::16]
    if not squares.any():
        return []
    squares = ndimage.binary_dilation(squares, np.ones((5, 5))).astype(float)
    results = kc.component_tests(lambda _: squares, image, randomize=0.5, rng=0, progress=False, **options)
    return [{"setting": "squares on a grid", "method": "naive", "pvalue": each.naive_pvalue} for each in results]


def save(name, rows):
    """Write the share rejected for each setting, kind of region and method."""
    frame = pd.DataFrame(rows).assign(rejected=lambda frame: frame.pvalue <= ALPHA)
    table = frame.groupby(["setting", "kind", "method"]).agg(
        tested=("rejected", "size"), rejected=("rejected", "mean"), median_cpu_seconds=("seconds", "median")
    )
    table.to_csv(RESULTS / f"real_{name}.csv", float_format="%.4g")
    print(table.to_string())


def note(name, **facts):
    for key, value in facts.items():
        record(f"real_{name}", key, float(value))


def brain_slices(folder):
    """The slices at 64×64 in [0, 1], and which show a tumour. Copies go, also rescaled or mirrored ones."""
    images, labels = kc.read_image_folder(folder, size=(64, 64), color="grey")
    images = images / 255
    plain, mirrored = (stats.zscore(each.reshape(len(images), -1), axis=1) for each in (images, images[..., ::-1]))
    alike = np.maximum(plain @ plain.T, plain @ mirrored.T) / plain.shape[1]
    first = ~np.tril(alike > 0.97, -1).any(axis=1)
    return images[first], np.asarray(labels)[first] == "yes"


def cam_classifier(keras):
    """The paper's, with ReLUs."""
    layers = keras.layers
    body = [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.MaxPooling2D()]
    body += [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.UpSampling2D()]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input((64, 64, 1)), layers.Rescaling(4.0, -1.0), *body, *head])


def inside_skull(image):
    labels = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(image > 0.12), iterations=2))[0]
    head = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    return ndimage.binary_erosion(head, iterations=5)


def brain(data):
    images, tumour = brain_slices(data / "brain_mri_yes_no")
    folds = np.arange(len(images)) % FOLDS
    rows, scores, effects = [], np.zeros(len(images)), np.full(len(images), -np.inf)
    for fold in range(FOLDS):
        shares = np.where(folds == fold, 0, 1 / np.where(tumour, tumour.sum(), (~tumour).sum()))

        def batch(rng, shares=shares):
            chosen = rng.choice(len(images), 16, p=shares / shares.sum())
            return images[chosen, :, :: rng.choice([-1, 1])], tumour[chosen]

        network = trained(f"brain{fold}", cam_classifier, batch, 1500)
        for index in np.flatnonzero(folds == fold):
            image, kind = images[index], "tumour" if tumour[index] else "normal"
            scores[index] = network(image).item()
            inside = inside_skull(image)
            noise = kc.estimate_noise(image, include=inside)
            rng = np.random.default_rng(index)
            drawn = noise.for_image(image.shape, 1).draw(rng, (image.size, 1)).reshape(image.shape)
            flat = inside * (np.median(image[inside]) + drawn)
            careful = {"covariance": noise, "include": inside}
            settings = {
                "independent noise": (image, {"sigma": noise.sigma}),
                "estimated noise": (image, careful),
                "estimated noise, delta 0.2": (image, careful | {"delta": 0.2}),
                "Gaussian control": (flat, {"covariance": kc.estimate_noise(flat, include=inside), "include": inside}),
            }
            for setting, (shown, options) in settings.items():
                for result, row in tested(kc.selective_test, network, shown, region=kc.CAM(0.8), rng=index, **options):
                    rows.append(row | {"setting": setting, "kind": "all" if shown is flat else kind})
                    if options is careful and row["method"] == "naive":
                        effects[index] = result.statistic
            if kind == "normal":
                rows += [row | {"kind": kind} for row in blind_squares(image, inside, **careful)]
    for index, effect in enumerate(effects):  # a normal slice counts itself, as a new one would
        rank = (np.sum(effects[~tumour] >= effect) + tumour[index]) / (np.sum(~tumour) + tumour[index])
        kind = "tumour" if tumour[index] else "normal"
        rows.append({"setting": "rank among normal slices", "kind": kind, "method": "conformal", "pvalue": rank})
    save("brain", rows)
    accuracy, area = np.mean((scores > 0.5) == tumour), np.mean(scores[tumour, None] > scores[~tumour])
    note("brain", tumour=tumour.sum(), normal=(~tumour).sum(), accuracy=accuracy, area_under_roc=area)


def nuclei_images(folder):
    """The fluorescence images' central 256×256 pixels, and their masks. A typical nucleus is 1 and the background 0."""
    pairs = []
    for path in sorted((folder / "images").iterdir()):
        image, truth = kc.read_image(path), kc.read_image(folder / "masks" / path.name) > 0
        top, left = ((side - 256) // 2 for side in truth.shape)
        image, truth = (array[top : top + 256, left : left + 256] for array in (image, truth))
        grey, image = (image == image[..., :1]).all(), image[..., 0]
        if grey and truth.any() and (step := np.median(image[truth]) - np.median(image[~truth])) > 0:
            pairs.append(((image - np.median(image[~truth])) / step, truth))
    return map(np.array, zip(*pairs, strict=True))


def segmenter(keras):
    """A U-Net of two levels."""
    layers = keras.layers
    image = keras.Input((None, None, 1))
    fine = layers.Conv2D(6, 3, padding="same", activation="relu")(image)
    coarse = layers.Conv2D(6, 3, padding="same", activation="relu")(layers.AveragePooling2D(2)(fine))
    joined = layers.Concatenate()([fine, layers.UpSampling2D()(coarse)])
    return keras.Model(image, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(joined))


def nuclei(data):
    images, truths = nuclei_images(data / "nuclei_bbbc038")
    folds = np.arange(len(images)) % FOLDS
    rows, departures, at_edge = [], [], 0
    for fold in range(FOLDS):

        def batch(rng, fold=fold):
            corners = zip(rng.choice(np.flatnonzero(folds != fold), 16), *rng.integers(0, 209, (2, 16)), strict=True)
            crops = [np.s_[index, top : top + 48, left : left + 48] for index, top, left in corners]
            gain, noise = rng.uniform(0.7, 1.4, (16, 1, 1)), rng.uniform(0, 0.3, (16, 1, 1))
            shown = gain * np.array([images[crop] for crop in crops]) + noise * rng.standard_normal((16, 48, 48))
            return shown, np.array([truths[crop] for crop in crops])

        network = trained(f"nuclei{fold}", segmenter, batch, 800)
        for index in np.flatnonzero(folds == fold):
            image, truth = images[index], truths[index]
            dim = image + np.random.default_rng(index).standard_normal(image.shape)
            settings = {
                "as recorded": (image, {}),
                "as recorded, delta 0.4": (image, {"delta": 0.4}),
                "noise added": (dim, {}),
            }
            for setting, (shown, options) in settings.items():
                options |= {"covariance": kc.estimate_noise(shown), "contrast": kc.Neighborhood(3)}
                for blob, row in tested(kc.component_tests, network, shown, rng=index, min_area=5, **options):
                    overlap = truth[blob.mask].mean()
                    kind = "true" if overlap >= 0.5 else "partly true" if overlap else "spurious"
                    rows.append(row | {"setting": setting, "kind": kind})
                    if (setting, kind, row["method"]) == ("as recorded", "spurious", "naive"):
                        at_edge += blob.mask.sum() > blob.mask[1:-1, 1:-1].sum()
            empty = ~ndimage.binary_dilation(truth, iterations=8)
            rows += [row | {"kind": "background"} for row in blind_squares(image, empty, **settings["as recorded"][1])]
            rough = ndimage.laplace(image)
            spread = rough[ndimage.binary_erosion(truth, iterations=2)].std() / rough[empty].std()
            departures.append((spread, stats.kurtosis(rough[empty]), len(np.unique(image[empty]))))
    save("nuclei", rows)
    spread, kurtosis, levels = np.nanmedian(departures, axis=0)
    facts = {"noise_inside_over_outside": spread, "excess_kurtosis": kurtosis, "grey_levels": levels}
    note("nuclei", images=len(images), spurious_at_edge=at_edge, **facts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=("brain", "nuclei"), default=("brain", "nuclei"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", kc.InferenceWarning)  # some settings are wrong on purpose
    for name in arguments.only:
        {"brain": brain, "nuclei": nuclei}[name](arguments.data)


if __name__ == "__main__":
    main()
