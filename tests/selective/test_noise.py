import numpy as np
import pytest
from scipy import ndimage, signal, sparse
from scipy.sparse.linalg import aslinearoperator

import kernel_core as kc
from kernel_core.network import ops
from kernel_core.selective.noise import noise_model
from tests.network.graphs import two_layers
from tests.selective.helpers import ar_covariance, disc, model, noise, repeat


def autoregressive(seed, side):
    root = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(np.arange(side), np.arange(side))))
    return root @ noise(seed, side) @ root.T


def blurred(seed, side):
    return ndimage.gaussian_filter(noise(seed, side), 1.0, mode="wrap") * 2 * np.sqrt(np.pi)


def test_every_way_of_stating_the_same_noise_gives_the_same_answer():
    def pvalue(**options):
        return kc.selective_test(model("paper"), noise(0, 8), **options).pvalue

    sigma, matrix = np.linspace(0.5, 2, 64), ar_covariance(8, 0.5)
    assert pvalue(sigma=sigma.reshape(8, 8)) == pytest.approx(pvalue(covariance=sparse.diags(sigma**2)))
    assert pvalue(sigma=2) == pytest.approx(pvalue(covariance=4 * np.eye(64)))
    assert pvalue(covariance=matrix) == pytest.approx(pvalue(covariance=aslinearoperator(matrix)))


@pytest.mark.parametrize("kind", ["matrix", "operator", "estimate"])
def test_draws_have_the_covariance_that_products_have(kind):
    matrix, rng = ar_covariance(4, 0.7), np.random.default_rng(0)
    colour = np.stack([blurred(0, 64), blurred(0, 64) + blurred(1, 64)], axis=-1)
    covariance = {"matrix": matrix, "operator": aslinearoperator(matrix), "estimate": kc.estimate_noise(colour)}[kind]
    model = noise_model(None, covariance, rng.normal(size=(16, 2)), (4, 4), None)
    products = np.array([model.times(unit.reshape(16, 2)).ravel() for unit in np.eye(32)])
    draws = np.array([model.draw(rng, (16, 2)).ravel() for _ in range(2500)])
    np.testing.assert_allclose(np.cov(draws.T), products, atol=0.12 * products.max())


@pytest.mark.parametrize(("make", "correlation"), [(noise, 0.0), (autoregressive, 0.5), (blurred, np.exp(-0.25))])
def test_the_estimate_finds_the_noise_among_objects_and_beside_a_blank_border(make, correlation):
    image = 100 + 3 * make(0, 160)
    image[40:60, 50:90] += 30
    image[disc(160, 12)] += 12
    image[~disc(160, 70)] = 0
    estimate = kc.estimate_noise(image)
    assert 2.95 < estimate.sigma < 3.4 and estimate.correlation == pytest.approx([correlation] * 2, abs=0.04)


def test_several_images_as_a_list_or_a_stack():
    scene = 5 * blurred(99, 32)
    assert kc.estimate_noise([scene + noise(seed, 32) for seed in range(6)]).sigma == pytest.approx(1.02, abs=0.03)
    stacked = kc.estimate_noise(np.stack([autoregressive(seed, 32) for seed in range(12)]))
    found, known = (
        kc.selective_test(model("paper"), autoregressive(50, 32), covariance=covariance).stderr
        for covariance in (stacked, ar_covariance(32, 0.5))
    )
    assert 0.98 < found / known < 1.15


@pytest.mark.parametrize("make", [autoregressive, blurred])
@pytest.mark.parametrize("randomize", [None, 0.5])
def test_estimated_noise_holds_the_level(make, randomize):
    def test(seed):
        image = make(seed, 24)
        return kc.selective_test(
            model("paper"), image, covariance=kc.estimate_noise(image), randomize=randomize, rng=seed
        )

    assert np.mean([result.pvalue <= 0.05 for result in repeat(300, test)]) <= 0.07


def test_grey_stored_as_colour_has_one_channels_worth_of_noise():
    network, grey = two_layers(lambda x, rng: ops.leaky_relu(x), (24, 24, 3)), noise(0, 24)
    colour, region = np.stack([grey] * 3, axis=-1), kc.Threshold(0.0)
    stated = kc.selective_test(network, colour, sigma=1.0, region=region)
    assert stated.stderr == pytest.approx(np.sqrt(1 / stated.mask.sum() + 1 / (~stated.mask).sum()))
    compressed = colour + 0.05 * np.random.default_rng(1).normal(size=colour.shape)
    assert kc.selective_test(network, compressed, sigma=1.0, region=region).stderr == pytest.approx(
        stated.stderr, rel=0.05
    )
    with pytest.warns(kc.InferenceWarning, match="channels vary together"):
        kc.selective_test(network, 0.9 * colour + 8 * (compressed - colour), sigma=1.0, region=region)
    for source in (grey, colour):
        estimated = kc.selective_test(network, colour, covariance=kc.estimate_noise(source), region=region)
        assert estimated.stderr == pytest.approx(stated.stderr * kc.estimate_noise(grey).sigma)


def test_a_sigma_that_the_image_contradicts_gets_advice():
    with pytest.warns(kc.InferenceWarning, match="more than sigma"):
        kc.selective_test(model("paper"), noise(0, 32), sigma=0.3)
    with pytest.warns(kc.InferenceWarning, match="correlated"):
        kc.selective_test(model("paper"), blurred(0, 32), sigma=1.0)
    assert not any(kc.selective_test(model("paper"), noise(seed), sigma=1.0).advice for seed in range(300))


def test_nuclei_that_crowd_an_image_do_not_count_as_noise():
    example = kc.data.nuclei()
    estimate = kc.estimate_noise(example.image)
    assert estimate.sigma == pytest.approx(example.sigma, rel=0.05) and max(estimate.correlation) < 0.15


@pytest.mark.parametrize("randomize", [None, 0.5])
def test_texture_that_is_taken_for_noise_does_not_make_regions_look_dark(randomize):
    texture = 2 * blurred(99, 32)
    estimate = kc.estimate_noise(texture + noise(98, 32))

    def test(seed):
        options = {"contrast": kc.Reference(texture + noise([seed, 1], 32)), "randomize": randomize, "rng": seed}
        return kc.selective_test(model("paper"), texture + noise(seed, 32), covariance=estimate, **options).pvalue

    assert np.mean(np.less_equal(repeat(200, test), 0.05)) <= 0.05


def test_a_stack_is_read_as_a_list_is_and_many_channels_as_channels():
    images = [offset + 3 * blurred(99, 16) + noise(offset) for offset in range(10)]
    stderrs = [
        kc.selective_test(model("paper"), noise(50), covariance=kc.estimate_noise(source)).stderr
        for source in (images, np.stack(images), np.stack(images)[..., None])
    ]
    assert stderrs == pytest.approx([stderrs[0]] * 3)
    image = np.random.default_rng(0).normal(size=(24, 24, 6))
    options = {"covariance": kc.estimate_noise(image), "randomize": 0.5, "rng": 0}
    result = kc.selective_test(lambda x: x.mean(axis=-1), image, **options)
    assert result.stderr == pytest.approx(np.sqrt((1 / result.mask.sum() + 1 / (~result.mask).sum()) / 6), rel=0.12)


def test_grey_is_recognised_after_rounding_and_beside_a_coloured_label():
    network, include = two_layers(lambda x, rng: ops.leaky_relu(x), (16, 16, 3)), disc(16, 7)
    image = np.round(20 * noise(0)[..., None] * np.ones(3) + [0.0, 0.3, 0.6])
    image[0, :3] = [255, 0, 0]
    for options in ({"sigma": np.full((16, 16), 20.0)}, {"covariance": 400 * np.eye(256)}):
        result = kc.selective_test(network, image, include=include, **options)
        rest = include.sum() - result.mask.sum()
        assert result.stderr == pytest.approx(20 * np.sqrt(1 / result.mask.sum() + 1 / rest), rel=0.01)


def stderr_in_sigmas(image, **options):
    """The noise of one pixel's mean over channels, as a test of a fixed disc takes it."""
    region = disc(len(image), 4)
    result = kc.selective_test(lambda x: 1.0 * region, image, randomize=0.5, rng=0, **options)
    rest = options.get("include", np.ones_like(region)).sum() - region.sum()
    return result.stderr / np.sqrt(1 / region.sum() + 1 / rest)


def test_compressed_grey_is_recognised_when_sigma_is_zero_outside_include():
    include = disc(24, 11)
    image = noise(0, 24)[..., None] + 0.03 * np.dstack([noise(seed, 24) for seed in (1, 2, 3)])
    assert stderr_in_sigmas(image, sigma=1.0 * include, include=include) == pytest.approx(1, rel=0.01)


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
def test_colour_is_not_taken_for_grey_because_sigma_is_overstated():
    image = np.dstack([noise(seed) for seed in range(3)])
    assert stderr_in_sigmas(image, sigma=5.0) == pytest.approx(5 / np.sqrt(3))


@pytest.mark.parametrize("options", [{"sigma": 1.0}, {"sigma": np.ones((16, 16))}, {"covariance": np.eye(256)}])
def test_an_unused_colour_has_no_noise(options):
    image = np.dstack([noise(0), noise(1), np.zeros((16, 16))])
    assert stderr_in_sigmas(image, **options) == pytest.approx(np.sqrt(2) / 3)


@pytest.mark.parametrize("options", [{"sigma": 1.0}, {"sigma": np.ones((16, 16))}, {"covariance": np.eye(256)}])
def test_equal_channels_share_their_noise(options):
    magenta, green = noise(0), noise(1)
    assert stderr_in_sigmas(np.dstack([magenta, green, magenta]), **options) == pytest.approx(np.sqrt(2**2 + 1) / 3)


def test_every_channel_and_every_form_of_sigma_is_checked_against_the_image():
    red, green, sigma = noise(0, 32), noise(1, 32), np.linspace(0.5, 3, 1024).reshape(32, 32)
    with pytest.warns(kc.InferenceWarning, match="channels vary together"):
        stderr_in_sigmas(np.dstack([red, green, 0.8 * red + 0.6 * green]), sigma=1.0)
    with pytest.warns(kc.InferenceWarning, match="more than sigma"):
        stderr_in_sigmas(np.dstack([red, 3 * green]), sigma=1.0)
    with pytest.warns(kc.InferenceWarning, match="more than sigma"):
        stderr_in_sigmas(3 * sigma * red, sigma=sigma)
    assert not kc.selective_test(model("paper"), sigma * red, sigma=sigma).advice


def slow_signal(seed):
    return signal.lfilter([1], [1, -0.98], np.random.default_rng(seed).normal(size=4500))[500:]


def very_blurred(seed):
    return ndimage.gaussian_filter(noise(seed, 160), 8)[32:-32, 32:-32]


@pytest.mark.parametrize("make", [slow_signal, very_blurred])
def test_noise_that_is_correlated_over_dozens_of_pixels_holds_the_level(make):
    def test(seed):
        image = make(seed)
        options = {"covariance": kc.estimate_noise(image), "region": kc.Threshold(0.0), "randomize": 0.5, "rng": seed}
        return kc.selective_test(lambda x: x - x.mean(), image, **options).pvalue

    assert np.mean(np.less_equal(repeat(40, test), 0.05)) <= 0.1


def test_products_with_a_long_correlation_are_those_of_its_matrix():
    estimate, sides = kc.NoiseEstimate(np.eye(1), 0.2, (30.0, 9.0), 1.5, 2.0), (30, 40)
    rows, columns = (np.subtract.outer(axis, axis) for axis in np.indices(sides).reshape(2, -1))
    matrix = 0.2 * np.eye(1200) + 0.8 * np.exp(-(np.hypot(rows / 30, columns / 9) ** 1.5))
    vector = np.random.default_rng(0).normal(size=(1200, 1))
    np.testing.assert_allclose(estimate.for_image(sides, 1).times(vector), matrix @ vector, atol=1e-9)


def test_a_stack_of_volumes():
    volumes = np.random.default_rng(0).normal(size=(5, 10, 10, 10))
    options = {"covariance": kc.estimate_noise(volumes[1:]), "randomize": 0.5, "rng": 0}
    result = kc.selective_test(lambda x: x, volumes[0], **options)
    assert result.stderr == pytest.approx(np.sqrt(1 / result.mask.sum() + 1 / (~result.mask).sum()), rel=0.05)
