import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import kernel_core as kc
from kernel_core.network import ops
from tests.network.graphs import two_layers
from tests.selective.helpers import disc, model, noise

IMAGE = noise(0, 8)
INDEFINITE = np.eye(64) - 2 * np.diag(np.arange(64) == 5)


def with_pixel(value):
    image = IMAGE.copy()
    image[2, 3] = value
    return image


@pytest.mark.parametrize("function", [kc.selective_test, kc.component_tests])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": with_pixel(np.nan)}, r"NaN.*\(2, 3\)"),
        ({"image": with_pixel(np.inf)}, "infinite"),
        ({"image": "scan.png"}, "read_image"),
        ({"image": IMAGE + 0j}, "real numbers"),
        ({"image": IMAGE.ravel()}, r"shape \(64,\)"),
        ({"image": IMAGE[None, ..., None]}, "no batch axis"),
        ({"image": noise(0, 9)}, "multiples"),
        ({"image": IMAGE[:1, :1]}, "smaller than"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": -(IMAGE**2)}, "sigma must be positive"),
        ({"sigma": np.nan}, "sigma must be a finite"),
        ({"sigma": "1"}, "sigma must be a finite"),
        ({"sigma": np.eye(64)}, "covariance="),
        ({"sigma": None}, "exactly one"),
        ({"sigma": kc.estimate_noise(noise(0))}, "covariance=estimate_noise"),
        ({"covariance": np.eye(64)}, "exactly one"),
        ({"sigma": None, "covariance": 1.0}, r"shape \(64, 64\)"),
        ({"sigma": None, "covariance": np.triu(np.ones((64, 64)))}, "not symmetric"),
        ({"sigma": None, "covariance": aslinearoperator(np.triu(np.ones((64, 64))))}, "not symmetric"),
        ({"sigma": None, "covariance": INDEFINITE}, "positive semi-definite"),
        ({"sigma": None, "covariance": aslinearoperator(INDEFINITE)}, "positive semi-definite"),
        ({"sigma": None, "covariance": np.zeros((64, 64))}, "positive semi-definite"),
        ({"sigma": None, "covariance": np.ones((64, 64))}, "no variance"),
        ({"sigma": None, "covariance": np.full((64, 64), np.nan)}, "NaN"),
        ({"region": 0.5}, "region must be"),
        ({"region": kc.Threshold(1.5)}, "between 0 and 1"),
        ({"region": kc.Threshold(channel=1)}, "1 channels"),
        ({"region": kc.CAM()}, "needs a classifier"),
        ({"network": model("cam")}, "CAM"),
        ({"network": model("cam"), "region": kc.ReconstructionError(1)}, "autoencoder"),
        ({"network": np.tanh}, "randomize"),
        ({"network": lambda x: x * np.nan, "randomize": 0.5}, "function's output"),
        ({"contrast": "background"}, "contrast must be"),
        ({"contrast": kc.Reference(noise(0, 4))}, "reference image has shape"),
        ({"contrast": kc.Reference(np.dstack([IMAGE, IMAGE.T, -IMAGE]))}, "same channels"),
        ({"alternative": "both"}, "'two-sided'"),
        ({"conditioning": "all"}, "'activations'"),
        ({"rtol": -1}, "rtol"),
        ({"delta": -1}, "delta"),
        ({"randomize": 0}, "randomize"),
        ({"randomize": True}, "randomize"),
        ({"randomize": 0.5, "rng": -1}, "rng"),
        ({"time_budget": 0}, "time_budget"),
        ({"pieces": 2}, "pieces"),
        ({"include": np.ones((4, 4), bool)}, "include must be"),
        ({"include": np.zeros((8, 8), bool)}, "every pixel"),
    ],
)
def test_the_error_names_the_cause(function, options, message):
    with pytest.raises(kc.InputError, match=message):
        function(**{"network": model("paper"), "image": IMAGE, "sigma": 1.0, **options})


@pytest.mark.parametrize(("threshold", "message"), [(1 - 1e-12, "empty"), (1e-12, "whole image")])
def test_an_empty_or_full_mask(threshold, message):
    with pytest.raises(kc.NoRegionError, match=message):
        kc.selective_test(model("paper"), IMAGE, sigma=1.0, region=kc.Threshold(threshold))


@pytest.mark.parametrize("window", [3, (1, 0), (0, 1, 2)])
def test_a_window_is_two_numbers_in_order(window):
    with pytest.raises(kc.InputError, match=r"\(low, high\)"):
        kc.homotopy_path(model("paper"), IMAGE, sigma=1.0, window=window)


def test_a_grey_reference_is_noisier_than_the_mean_of_three_colours():
    colour = np.dstack([noise(seed, 8) for seed in range(3)])
    with pytest.raises(kc.InputError, match="same channels"):
        kc.selective_test(lambda x: x[..., 0], colour, sigma=1.0, contrast=kc.Reference(IMAGE), randomize=0.5)


def test_a_flat_reconstruction_of_a_colour_image_could_be_in_either_order():
    colour = np.dstack([noise(seed, 8) for seed in range(3)])
    options = {"sigma": 1.0, "region": kc.ReconstructionError(1), "randomize": 0.5, "rng": 0}
    with pytest.raises(kc.InputError, match="reshape"):
        kc.selective_test(lambda x: 0.1 * x.transpose(2, 0, 1).ravel(), colour, **options)
    assert kc.selective_test(lambda x: 0.1 * x.ravel(), IMAGE, **options).mask.any()


def test_a_smooth_network_has_no_pieces_to_walk():
    network = two_layers(lambda x, rng: ops.smooth(x, "gelu"))
    with pytest.raises(kc.InputError, match="piecewise-linear"):
        kc.homotopy_path(network, IMAGE, sigma=1.0)
    with pytest.raises(kc.InputError, match="gelu"):
        kc.homotopy_path(network, IMAGE, sigma=1.0, pieces=3)


def test_an_image_in_the_wrong_range_gets_a_message():
    network = model("paper")
    with pytest.warns(kc.InferenceWarning, match="1 / 255"):
        kc.selective_test(network, 255 * IMAGE, sigma=255.0)
    with pytest.raises(kc.NoRegionError, match="scale=255"):
        kc.selective_test(network.preprocessed(scale=1 / 255), IMAGE / 4, sigma=0.25)


def test_noise_cannot_be_estimated_from_a_flat_image():
    with pytest.raises(kc.InputError, match="pixels that vary"):
        kc.estimate_noise(np.ones((32, 32)))


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
@pytest.mark.parametrize("image", [np.zeros((16, 16)), np.ones((16, 16)), 3.0 * disc(16, 4), np.round(noise(0))])
@pytest.mark.parametrize("conditioning", ["mask", "activations"])
@pytest.mark.parametrize(
    ("name", "region"),
    [
        ("paper", kc.Threshold()),
        ("unet", kc.Threshold()),
        ("cam", kc.CAM()),
        ("autoencoder", kc.ReconstructionError(1)),
    ],
)
def test_flat_images_and_ties_give_a_result_or_a_reason(name, region, conditioning, image):
    options = {"sigma": 1.0, "region": region}
    try:
        result = kc.selective_test(model(name), image, conditioning=conditioning, **options)
    except kc.InputError as error:
        assert any(word in str(error) for word in ("tie", "empty", "whole image"))
        return
    assert result.converged and -np.inf < result.log_pvalue <= 0
    assert not np.isnan([*result.confidence_interval(), result.estimate()]).any()
    if name != "unet" and conditioning == "mask":
        whole = kc.selective_test(model(name), image, rtol=0, **options)
        np.testing.assert_allclose(
            kc.homotopy_path(model(name), image, **options).truncation, whole.truncation, atol=1e-7
        )
