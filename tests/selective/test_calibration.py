"""Under the null, p-values are uniform and intervals cover; the naive test fails both."""

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.sparse.linalg import aslinearoperator

import kernel_core as kc
from tests.network.graphs import random_network, two_layers
from tests.selective.helpers import ar_covariance, disc, model, noise, repeat
from tests.selective.test_regions import classifier
from tests.selective.test_search import SMOOTH

REGIONS = {"paper": kc.Threshold(0.5), "cam": kc.CAM(0.5), "autoencoder": kc.ReconstructionError(1.5)}


def assert_uniform(results, naive_fails=True):
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.001
    if naive_fails:
        assert stats.kstest([result.naive_pvalue for result in results], "uniform").pvalue < 1e-4


@pytest.mark.parametrize("name", REGIONS)
@pytest.mark.parametrize("contrast", ["background", "neighborhood", "reference"])
@pytest.mark.parametrize("variant", [{}, {"conditioning": "activations"}, {"randomize": 0.5}], ids=str)
def test_each_region_and_contrast(name, contrast, variant):
    def test(seed):
        chosen = {"background": kc.Background(), "neighborhood": kc.Neighborhood(3)}.get(contrast)
        options = {"region": REGIONS[name], "contrast": chosen or kc.Reference(noise([seed, 1])), **variant}
        return kc.selective_test(model(name), noise(seed), sigma=1.0, rng=seed, **options)

    assert_uniform(repeat(600, test))


@pytest.mark.parametrize("randomize", [None, 0.5])
def test_correlated_noise(randomize):
    covariance = ar_covariance(8, 0.6)
    root = np.linalg.cholesky(covariance)

    def test(seed):
        image = (root @ noise(seed, 8).ravel()).reshape(8, 8)
        return kc.selective_test(model("paper"), image, covariance=covariance, randomize=randomize, rng=seed)

    assert_uniform(repeat(800, test))


@pytest.mark.parametrize("variant", [{}, {"conditioning": "activations"}, {"randomize": 0.5}], ids=str)
def test_components(variant):
    def test(seed):
        return kc.component_tests(model("paper"), noise(seed), sigma=1.0, rng=seed, at=(8, 8), **variant)[0]

    assert_uniform(repeat(1500, test, least=150))


def test_a_plain_function_with_the_seed_that_made_the_image():
    def model(image):
        return np.sin(3 * ndimage.median_filter(image, 3))

    results = repeat(600, lambda seed: kc.selective_test(model, noise(seed), sigma=1.0, randomize=0.5, rng=seed))
    assert results[0].method == "fission"
    assert_uniform(results)


@pytest.mark.parametrize(
    ("name", "pieces"), [("sigmoid", None), ("tanh", None), ("gelu", None), ("gate", None), ("tanh", 3)]
)
def test_smooth_networks(name, pieces):
    network = two_layers(SMOOTH[name])
    region = kc.Threshold(float(np.quantile(network(noise(0, 8)), 0.8)))
    results = repeat(
        500, lambda seed: kc.selective_test(network, noise(seed, 8), sigma=1.0, region=region, pieces=pieces)
    )
    assert_uniform(results, naive_fails=False)


@pytest.mark.parametrize("region", [kc.CAM(0.7), kc.CAM(0.7, target=1, only_if_predicted=True)], ids=repr)
def test_a_predicted_class(region):
    network = classifier()
    results = repeat(1500, lambda seed: kc.selective_test(network, noise(seed, 8), sigma=1.0, region=region), least=150)
    assert_uniform(results, naive_fails=False)


def test_unequal_noise_a_left_out_border_and_grey_stored_as_colour():
    sigma, include = np.linspace(0.5, 2, 144).reshape(12, 12), disc(12, 5)
    network = two_layers(SMOOTH["elu"], shape=(12, 12, 3))

    def test(seed):
        image = (noise(seed, 12) * sigma * include)[..., None] * [1.0, 0.9, 0.8] + [0.1, 0.0, -0.2]
        return kc.selective_test(network, image, sigma=sigma * include, include=include, region=kc.Threshold(0.0))

    assert_uniform(repeat(500, test), naive_fails=False)


@pytest.mark.parametrize("randomize", [None, 0.5])
def test_intervals_cover_and_the_estimate_is_median_unbiased(randomize):
    signal = 1.0 * disc(12, 3)

    def test(seed):
        result = kc.selective_test(model("paper"), signal + noise(seed, 12), sigma=1.0, randomize=randomize, rng=seed)
        truth, (low, high) = signal[result.mask].mean() - signal[~result.mask].mean(), result.confidence_interval(0.95)
        return low <= truth <= high, result.estimate() > truth, result.statistic > truth

    covered, corrected_above, naive_above = np.mean(repeat(700, test), axis=0)
    assert abs(covered - 0.95) < 0.025 and abs(corrected_above - 0.5) < 0.06 and naive_above > 0.9


def test_a_difference_of_exactly_delta_is_uniform_and_a_smaller_one_conservative():
    def pvalues(difference, alternative):
        def test(seed):
            contrast = kc.Reference(noise([seed, 1], 8) - difference)
            options = {"contrast": contrast, "delta": 2.0, "alternative": alternative}
            return kc.selective_test(
                model("paper"), noise(seed, 8), sigma=1.0, randomize=1.0, rng=seed, **options
            ).pvalue

        return np.array(repeat(400, test))

    assert stats.kstest(pvalues(2.0, "greater"), "uniform").pvalue > 0.001
    assert stats.kstest(pvalues(-2.0, "less"), "uniform").pvalue > 0.001
    assert np.mean(pvalues(1.0, "two-sided") < 0.05) < 0.01 and np.mean(pvalues(-5.0, "two-sided") < 0.05) > 0.9


def test_the_permutation_test_holds_its_level_on_noise_and_finds_a_disc():
    def test(image, seed):
        return kc.pixel_permutation_test(model("paper"), image, n_resamples=39, rng=seed).pvalue

    assert 0.12 < np.mean(np.array(repeat(300, lambda seed: test(noise(seed, 8), seed))) <= 0.2) < 0.27
    assert test(noise(0) + 4 * disc(16, 3) - 1, 0) == 1 / 40


def test_a_randomized_blob_finds_a_disc_that_the_whole_mask_misses():
    def test(seed):
        image = noise(seed, 32) + disc(32, 6)
        whole = kc.selective_test(model("paper"), image, sigma=1.0)
        blob = kc.component_tests(model("paper"), image, sigma=1.0, randomize=0.5, rng=seed, at=(16, 16))[0]
        return whole.pvalue <= 0.05, blob.pvalue <= 0.05

    whole, blob = np.mean(repeat(150, test), axis=0)
    assert whole < 0.2 and blob > 0.7


@pytest.mark.parametrize(("seed", "colour"), [(1, [1]), (4, [1]), (1, [0, 1, 0])])
def test_one_seed_for_a_whole_study(seed, colour):
    def test(number):
        image = noise(number)[..., None] * colour
        return kc.selective_test(lambda x: 1.0 * disc(16, 4), image, sigma=1.0, randomize=0.5, rng=seed)

    assert_uniform(repeat(300, test), naive_fails=False)


def stated_noise(form, sides, channels, rng):
    """One way of stating the noise, and a root of the flattened image's covariance."""
    if form < 3:
        sigma = rng.uniform(0.5, 2, [(), (channels,), (*sides, 1)][form])
        return {"sigma": sigma}, np.diag(np.broadcast_to(sigma, (*sides, channels)).ravel())
    size = np.prod(sides) * (1 if form == 3 else channels)
    root = np.eye(size) + rng.normal(size=(size, size)) / size**0.5
    covariance = aslinearoperator(root @ root.T) if form == 5 else root @ root.T
    return {"covariance": covariance}, np.kron(root, np.eye(channels)) if form == 3 else root


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
@pytest.mark.parametrize("case", range(18))
def test_any_mix_of_options_is_uniform_at_the_true_difference(case, monkeypatch):
    """Signals, images and volumes, grey and colour. With ``delta`` at the true difference, the null is just true."""
    monkeypatch.setattr("kernel_core.selective.line._SMALL", 0)
    rng, (network, example) = np.random.default_rng([case, 2]), random_network(case)
    shape, sides = example.shape, example.shape[:-1]
    stated, root = stated_noise(case % 6, sides, shape[-1], rng)
    signal, include = 0.5 * rng.normal(size=shape), rng.random(sides) < [0.85, 1][case % 2]
    options = stated | {"include": include, "randomize": rng.choice([None, 0.7])}
    scores = [network(signal + (root @ rng.normal(size=len(root))).reshape(shape)) for _ in range(10)]
    options["region"] = kc.Threshold(float(np.quantile(scores, 0.6)), smooth=rng.choice([0, 0.6]))
    options["conditioning"] = rng.choice(["component", "mask", "activations"])
    radius, at = [0, 2, 99][case // 6], np.argwhere(include)[np.mean(scores, axis=0).reshape(sides)[include].argmax()]

    def test(seed):
        image, other = (np.random.default_rng(seed).normal(size=(2, len(root))) @ root.T).reshape(2, *shape)
        contrast = {0: kc.Reference(other), 2: kc.Neighborhood(2), 99: kc.Background()}[radius]
        arguments = options | {"image": signal + image, "contrast": contrast, "at": at, "rng": seed}
        mask = kc.component_tests(network, **arguments, rtol=0.9)[0].mask
        around = ndimage.maximum_filter(mask, 2 * radius + 1) & include & ~mask
        truth = signal[mask].mean() - (signal[around].mean() if radius else 0)
        result = kc.component_tests(
            network, **arguments, delta=abs(truth), alternative=["less", "greater"][int(truth > 0)]
        )[0]
        return result.pvalue if truth > 0 else 1 - result.pvalue

    assert stats.kstest(repeat(400, test, least=40), "uniform").pvalue > 0.0005
