"""Make the built-in nuclei example: a crop of a fluorescence image, and a network trained on another part of it.

    python scripts/make_examples.py FOLDER

FOLDER holds ``nuclei.tif`` and ``nuclei_labels.tif``, the 512×512 sample of the 2018 Data Science Bowl (BBBC038, CC0)
that stardist ships. The network sees only the lower half of the image; the crop and the patch that gives the size of
the noise lie in the upper half.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tifffile

FILES = Path(__file__).resolve().parents[1] / "kernel_core" / "data" / "files"
TRAINING = np.s_[256:, :]
CROP = np.s_[152:224, 213:305]
EMPTY = np.s_[8:48, 140:180]
PATCH, N_PATCHES = 32, 2000


def training_patches(image, truth, background, sigma, rng):
    """Cut patches and dim them towards the background, as in a shorter exposure, keeping the noise at ``sigma``.

    Dim nuclei make the network sensitive enough that it also marks specks that a test should not confirm.
    """
    windows = np.lib.stride_tricks.sliding_window_view(np.stack([image, truth]), (PATCH, PATCH), axis=(1, 2))
    rows, columns = (rng.integers(extent, size=N_PATCHES) for extent in windows.shape[1:3])
    patches, masks = windows[:, rows, columns]
    gain = np.exp(rng.uniform(np.log(0.3), 0.0, (N_PATCHES, 1, 1)))
    noise = sigma * np.sqrt(1 - gain**2) * rng.standard_normal(patches.shape)
    return (background + gain * (patches - background) + noise)[..., None], masks[..., None]


def build(background, sigma):
    return keras.Sequential(
        [
            keras.Input((None, None, 1)),
            keras.layers.Rescaling(0.5 / sigma, offset=-0.5 * background / sigma),
            keras.layers.Conv2D(4, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(4, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(1, 1, activation="sigmoid"),
        ],
        name="nuclei",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    image = tifffile.imread(folder / "nuclei.tif")
    truth = tifffile.imread(folder / "nuclei_labels.tif") > 0
    background, sigma = float(image[EMPTY].mean()), float(image[EMPTY].std(ddof=1))

    keras.utils.set_random_seed(0)
    patches, masks = training_patches(image[TRAINING], truth[TRAINING], background, sigma, np.random.default_rng(0))
    model = build(background, sigma)
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    model.fit(patches, masks, epochs=8, verbose=2)

    shipped = build(background, sigma)  # without the optimiser's state
    shipped.set_weights(model.get_weights())
    shipped.save(FILES / "nuclei.keras")
    np.savez_compressed(FILES / "nuclei.npz", image=image[CROP], truth=truth[CROP], sigma=round(sigma, 1))


if __name__ == "__main__":
    main()
