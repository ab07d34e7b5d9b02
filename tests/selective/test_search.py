import _thread
import pickle
import signal
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage

import kernel_core as kc
from kernel_core.network import ops
from tests.network.graphs import conv, random_network, two_layers
from tests.selective.helpers import ar_covariance, assert_matches_grid, disc, model, noise, repeat


def median_threshold(network, image):
    return kc.Threshold(float(np.mean(np.quantile(network(image), [0.8, 0.9]))))


@pytest.mark.parametrize("seed", range(44))
def test_search_path_and_overconditioning_agree(seed):
    network, image = random_network(seed)
    options = {"sigma": 1.0, "region": median_threshold(network, image)}
    result, path = kc.selective_test(network, image, rtol=0, **options), kc.homotopy_path(network, image, **options)
    np.testing.assert_allclose(result.truncation, path.truncation, atol=1e-8)
    narrow = kc.selective_test(network, image, conditioning="activations", **options)
    np.testing.assert_allclose(narrow.truncation, [path.overconditioned], atol=1e-8)
    assert path.complete and path.n_truncation == len(result.truncation)
    assert path.n_encountered == len(path.breakpoints) - 1 and (np.diff(path.breakpoints) > 0).all()
    for z in np.random.default_rng(seed).uniform(*path.breakpoints[[0, -1]], 20):
        assert (
            path.mask_at(z) == (network(result.image_at(z)).reshape(result.shape) > options["region"].threshold)
        ).all()


def test_the_path_breaks_exactly_where_a_unit_or_a_pixel_changes():
    rng = np.random.default_rng(3)
    first, bias, second, x = rng.normal(size=(8, 16)), rng.normal(size=16), rng.normal(size=(16, 8)), rng.normal(size=8)
    network = kc.Network(lambda v: ops.dense(ops.leaky_relu(ops.add(ops.dense(v, first), bias)), second), (8,))
    path = kc.homotopy_path(network, x, sigma=1.0, region=kc.Threshold(0.0))
    eta = np.where(path.mask, 1 / path.mask.sum(), -1 / (~path.mask).sum())
    zs = np.linspace(*path.breakpoints[[0, -1]], 200_001)
    hidden = (x + np.outer(zs - eta @ x, eta / (eta @ eta))) @ first + bias
    signs = np.hstack([hidden, np.maximum(hidden, 0) @ second]) > 0
    np.testing.assert_allclose(path.breakpoints[1:-1], zs[1:][np.diff(signs, axis=0).any(axis=1)], atol=zs[1] - zs[0])


SMOOTH = {
    **{name: lambda x, rng, name=name: ops.smooth(x, name) for name in ("sigmoid", "tanh", "gelu", "silu", "elu")},
    "softplus": lambda x, rng: ops.smooth(x, "softplus"),
    "gate": lambda x, rng: ops.multiply(x, ops.smooth(conv(x, rng, 4), "sigmoid")),
}


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("seed", range(3))
def test_smooth_networks_agree_with_a_dense_grid(name, seed):
    network, image = two_layers(SMOOTH[name], seed=seed), noise(seed, 8)
    region = median_threshold(network, image)
    result = kc.selective_test(network, image, sigma=1.0, region=region, rtol=0)
    assert_matches_grid(result, lambda x: ((network(x) > region.threshold) == result.mask).all(), points=2000)


@pytest.mark.parametrize("seed", range(20))
def test_random_smooth_graphs_agree_with_a_grid(seed):
    network, image = random_network(seed, smooth=True)
    region = median_threshold(network, image)
    result = kc.selective_test(network, image, sigma=1.0, region=region, rtol=0)
    assert_matches_grid(result, lambda x: ((network(x).reshape(result.shape) > region.threshold) == result.mask).all())


@pytest.mark.parametrize(("name", "side"), [("paper", 24), ("unet", 64)])
def test_a_component_repeats_exactly_on_its_truncation_set(name, side):
    network, image = model(name), noise(1, side) + 1.5 * disc(side, 4)
    results = kc.component_tests(network, image, sigma=1.0, rtol=0, contrast=kc.Neighborhood(2), min_area=4)
    for result in results[:4]:

        def still_a_component(x, result=result):
            labels = ndimage.label(network(x) > 0.5)[0]
            label = labels.flat[result.pixels[0]]
            return label > 0 and ((labels == label) == result.mask).all()

        assert_matches_grid(result, still_a_component, points=200)


def test_a_search_shared_among_threads_finds_what_the_path_finds():
    network, image = model("unet"), noise(2, 16) + 1.5 * disc(16, 4)
    updates = []
    result = kc.selective_test(network, image, sigma=1.0, rtol=0, progress=updates.append)
    np.testing.assert_allclose(result.truncation, kc.homotopy_path(network, image, sigma=1.0).truncation, atol=1e-8)
    bounds = np.array([update.partial.pvalue_bounds for update in updates] + [result.pvalue_bounds])
    assert len(bounds) > 2 and (np.diff(bounds[:, 0]) > -1e-12).all() and (np.diff(bounds[:, 1]) < 1e-12).all()


def test_callers_in_several_threads_get_the_same_answers():
    def test(seed):
        return kc.selective_test(model("paper"), noise(seed, 32), sigma=1.0).pvalue

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(test, range(40))) == [test(seed) for seed in range(40)]


@pytest.mark.parametrize("rtol", [0.3, 1e-2, 1e-9])
def test_bounds_hold_the_exact_value(rtol):
    for seed in range(30):
        exact = kc.selective_test(model("paper"), noise(seed), sigma=1.0, rtol=0).pvalue
        low, high = kc.selective_test(model("paper"), noise(seed), sigma=1.0, rtol=rtol).pvalue_bounds
        assert low - 1e-12 <= exact <= high + 1e-12 and high - low <= rtol * high


def test_a_spent_budget_gives_bounds_and_advice():
    network, image = model("unet"), noise(0, 32) + 1.5 * disc(32, 6)
    with pytest.warns(kc.InferenceWarning, match="randomize"):
        early = kc.selective_test(network, image, sigma=1.0, time_budget=1e-9)
    exact = kc.selective_test(network, image, sigma=1.0)
    assert not early.converged and early.pvalue_bounds[0] <= exact.pvalue <= early.pvalue == early.pvalue_bounds[1]
    assert early.confidence_interval()[0] <= exact.confidence_interval()[0] and "not yet" in early.summary()
    with pytest.warns(kc.InferenceWarning, match="part of the line"):
        assert not kc.homotopy_path(network, image, sigma=1.0, time_budget=1e-9).complete


def test_cancelling_and_ctrl_c_leave_the_network_usable(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    network, image = model("unet"), noise(0, 32) + 1.5 * disc(32, 6)
    before = kc.selective_test(network, image, sigma=1.0).pvalue

    def cancel(update):
        raise kc.Cancelled

    with pytest.raises(kc.Cancelled):
        kc.selective_test(network, image, sigma=1.0, progress=cancel)
    with pytest.raises(KeyboardInterrupt):
        kc.selective_test(network, image, sigma=1.0, progress=lambda update: _thread.interrupt_main())
    assert kc.selective_test(network, image, sigma=1.0).pvalue == before


def test_an_interval_extends_the_search_as_far_as_it_needs():
    for seed in range(40):
        rough = kc.selective_test(model("paper"), noise(seed, 8), sigma=1.0, rtol=0.3, region=kc.Threshold(0.3))
        whole = kc.selective_test(model("paper"), noise(seed, 8), sigma=1.0, rtol=0, region=kc.Threshold(0.3))
        copy = pickle.loads(pickle.dumps(rough))
        assert copy.confidence_interval() == pytest.approx(whole.confidence_interval(), rel=1e-4, abs=1e-5)
        assert np.isfinite(whole.confidence_interval()).all()


def test_an_observed_value_far_beyond_twenty_is_covered():
    result = kc.selective_test(model("paper"), noise(0, 256), sigma=1.0)
    assert result.statistic / result.stderr > 60 and 1e-3 < result.pvalue <= 1


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
@pytest.mark.parametrize("contrast", [kc.Background(), kc.Neighborhood(2), kc.Reference(noise(5, 24))], ids=repr)
@pytest.mark.parametrize("kind", ["sigma", "per pixel", "estimate", "matrix", "volume", "whole mask"])
def test_working_in_a_blobs_box_changes_nothing(contrast, kind, monkeypatch):
    network, include = model("paper"), disc(24, 11)
    image = noise(0, 24) * (include | (kind == "sigma"))
    options = {
        "sigma": {"sigma": 1.0, "conditioning": "activations"},
        "per pixel": {"sigma": 1 + disc(24, 5), "include": include, "randomize": 0.5, "rng": 0},
        "estimate": {"covariance": kc.estimate_noise(ndimage.uniform_filter(noise(1, 64), 2) * 2), "include": include},
        "matrix": {"covariance": ar_covariance(24, 0.3)},
        "volume": {"sigma": 1.0},
        "whole mask": {"covariance": ar_covariance(24, 0.3), "include": include, "conditioning": "mask"},
    }[kind]
    if kind == "volume":
        image = noise(0, 24).reshape(8, 6, 6, 2)
        network = two_layers(lambda x, rng: ops.leaky_relu(x), image.shape)
        contrast = kc.Reference(image[::-1]) if isinstance(contrast, kc.Reference) else contrast
    whole = kc.component_tests(network, image, contrast=contrast, **options)
    monkeypatch.setattr("kernel_core.selective.line._SMALL", 0)
    for boxed, plain in zip(kc.component_tests(network, image, contrast=contrast, **options), whole, strict=True):
        assert boxed.to_row() == pytest.approx(plain.to_row(), rel=1e-3, abs=1e-5)
        np.testing.assert_allclose(boxed.image_at(0.0), plain.image_at(0.0), atol=1e-4)


def test_blobs_given_the_whole_mask_do_not_each_keep_an_image():
    image, options = noise(0, 96), {"sigma": 1.0, "conditioning": "mask", "include": disc(96, 47)}
    kc.selective_test(model("paper"), image, **options)
    tracemalloc.start()
    results = kc.component_tests(model("paper"), image, **options)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < len(results) * image.nbytes / 4


def test_a_margin_that_is_flat_at_zero_is_not_misjudged():
    network = two_layers(lambda x, rng: ops.leaky_relu(x), (4, 4, 1), seed=2, last=ops.leaky_relu)

    def gap(seed):
        options = {"sigma": 1.0, "region": kc.Threshold(0.0)}
        found = kc.selective_test(network, noise(seed, 4), rtol=0, **options).truncation
        return np.abs(found - kc.homotopy_path(network, noise(seed, 4), **options).truncation).max()

    assert max(repeat(200, gap)) < 1e-8


def test_walking_tile_by_tile_finds_the_same_path(monkeypatch):
    options = {"sigma": 1.0, "include": disc(40, 19)}
    tiled = kc.homotopy_path(model("paper"), noise(0, 40), **options)

    def one_tile(line):
        assert len(tiles(line)[1]) > 10
        return np.arange(len(line.watched)), np.array([0, len(line.watched)])

    tiles = kc.selective.path._tiles
    monkeypatch.setattr("kernel_core.selective.path._tiles", one_tile)
    whole = kc.homotopy_path(model("paper"), noise(0, 40), **options)
    np.testing.assert_allclose(tiled.breakpoints, whole.breakpoints, atol=1e-9)
    assert (tiled.agrees == whole.agrees).all()
    assert all((tiled.mask_at(z) == whole.mask_at(z)).all() for z in np.linspace(-1, 1, 50))
