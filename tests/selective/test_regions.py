import numpy as np
import pytest
from scipy import ndimage, signal

import kernel_core as kc
from kernel_core.network import layout, ops, spatial
from tests.network.graphs import two_layers
from tests.selective.helpers import assert_matches_grid, disc, model, noise

RNG = np.random.default_rng(5)
KERNEL, HEAD = RNG.normal(size=(3, 3, 1, 4)), RNG.normal(size=(4, 3))
HEAD -= HEAD.mean(axis=0)
POOLS = {
    "mean": lambda x: ops.reduce(x, (1, 2), "mean"),
    "axis by axis": lambda x: ops.reduce(ops.reduce(x, (1,), "mean", keepdims=True), (1, 2), "mean"),
    "window": lambda x: layout.reshape(spatial.pool(x, "mean", (4, 4), (1, 1), [(0, 0)] * 2), (1, -1)),
    "channels first": lambda x: ops.reduce(layout.reshape(layout.transpose(x, (0, 3, 1, 2)), (1, 4, -1)), (2,), "mean"),
}


def features(image):
    return np.maximum(np.stack([signal.correlate2d(image, KERNEL[..., 0, k], "same") for k in range(4)], -1), 0)[
        ::2, ::2
    ]


def classifier(pool="mean"):
    bias = -np.mean([features(noise(seed, 8)).mean(axis=(0, 1)) for seed in range(20)], axis=0) @ HEAD

    def trace(x):
        hidden = ops.leaky_relu(spatial.conv(x, KERNEL, (2, 2), [(1, 1)] * 2))
        return ops.softmax(ops.add(ops.dense(POOLS[pool](hidden), HEAD), bias))

    return kc.Network(trace, (8, 8, 1))


def cam_mask(image, target):
    enlarged = ndimage.zoom(features(image) @ HEAD[:, target], 2, order=1, mode="nearest", grid_mode=True)
    return (enlarged - enlarged.min()) / np.ptp(enlarged) > 0.7


def relu(x, rng):
    return ops.leaky_relu(x)


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("seed", range(3))
def test_a_cam_conditions_on_its_mask_and_on_the_predicted_class(pool, seed):
    network, image = classifier(pool), noise(seed, 8)
    result, predicted = (
        kc.selective_test(network, image, sigma=1.0, region=kc.CAM(0.7), rtol=0),
        network(image).argmax(),
    )
    assert_matches_grid(
        result, lambda x: network(x).argmax() == predicted and (cam_mask(x, predicted) == result.mask).all()
    )


def test_a_class_chosen_beforehand_is_not_conditioned_on():
    network, image = classifier(), noise(0, 8)
    other = int(network(image).argmin())
    result = kc.selective_test(network, image, sigma=1.0, region=kc.CAM(0.7, target=other), rtol=0)
    assert_matches_grid(result, lambda x: (cam_mask(x, other) == result.mask).all())
    with pytest.raises(kc.NoRegionError, match="not classified"):
        kc.selective_test(network, image, sigma=1.0, region=kc.CAM(0.7, target=other, only_if_predicted=True))


@pytest.mark.parametrize(("classes", "log"), [(2, False), (3, False), (5, False), (3, True)])
@pytest.mark.parametrize("smooth", [0.0, 0.8])
def test_one_class_of_a_softmax(classes, log, smooth):
    network, image = two_layers(relu, channels=classes, last=lambda x: ops.softmax(x, log=log)), noise(1, 8)

    def scores(x):
        return ndimage.gaussian_filter(
            np.exp(network(x)[..., 1]) if log else network(x)[..., 1], smooth, mode="nearest"
        )

    level = float(np.quantile(scores(image), 0.85))
    result = kc.selective_test(network, image, sigma=1.0, region=kc.Threshold(level, 1, smooth), rtol=0)
    assert_matches_grid(result, lambda x: ((scores(x) > level) == result.mask).all())


@pytest.mark.parametrize(
    ("last", "level"),
    [(lambda x: ops.smooth(x, "tanh"), -0.2), (ops.leaky_relu, 0.0), (lambda x: ops.clip(x, 0, 1), 0.0)],
)
def test_thresholds_after_a_last_activation(last, level):
    network = two_layers(relu, last=last, seed=2)
    result = kc.selective_test(network, noise(1, 8), sigma=1.0, region=kc.Threshold(level), rtol=0)
    assert_matches_grid(result, lambda x: ((network(x) > level) == result.mask).all())


def test_reconstruction_error_is_averaged_over_channels():
    network, image = two_layers(relu, (6, 6, 3), channels=3), RNG.normal(size=(6, 6, 3))
    result = kc.selective_test(network, image, sigma=1.0, region=kc.ReconstructionError(1.5), rtol=0)
    assert_matches_grid(result, lambda x: ((np.abs(network(x) - x).mean(axis=-1) > 1.5) == result.mask).all())
    assert result.stderr == pytest.approx(np.sqrt((1 / result.mask.sum() + 1 / (~result.mask).sum()) / 3))


def test_a_resize_inside_the_network_keeps_the_test_on_the_original_pixels():
    network, image = two_layers(relu), noise(0, 12)
    with pytest.raises(kc.InputError, match="resize=True"):
        kc.selective_test(network, image, sigma=1.0)
    resizing = network.preprocessed(resize=True)
    result = kc.selective_test(resizing, image, sigma=1.0, region=kc.Threshold(0.0), rtol=0)
    assert result.statistic == pytest.approx(image[result.mask].mean() - image[~result.mask].mean())

    def mask(x):
        return ndimage.zoom(resizing(x), 1.5, order=1, mode="nearest", grid_mode=True) > 0

    assert_matches_grid(result, lambda x: (mask(x) == result.mask).all())


@pytest.mark.parametrize(
    ("name", "region"), [("paper", kc.Threshold(0.5, smooth=1.0)), ("autoencoder", kc.ReconstructionError(2))]
)
def test_a_function_marks_what_its_network_marks(name, region):
    options = {"sigma": 1.0, "region": region, "randomize": 0.5, "rng": 3}
    carved = kc.selective_test(model(name), noise(0), **options)
    fission = kc.selective_test(lambda x: model(name)(x), noise(0), **options)
    assert (carved.method, fission.method) == ("carved", "fission") and (carved.mask == fission.mask).all()


def test_a_recorded_seed_repeats_the_test():
    first = kc.selective_test(model("paper"), noise(0), sigma=1.0, randomize=0.5)
    again = kc.selective_test(model("paper"), noise(0), sigma=1.0, randomize=0.5, rng=first.seed)
    assert first.pvalue == again.pvalue and (first.mask == again.mask).all()


def test_a_stand_in_reports_how_far_its_mask_is():
    network, image = two_layers(lambda x, rng: ops.smooth(x, "tanh"), (16, 16, 1)), noise(0)
    coarse, fine = (kc.selective_test(network, image, sigma=1.0, pieces=pieces) for pieces in (3, 31))
    assert coarse.mask_mismatch == np.mean(coarse.mask != (network(image) > 0.5)) > fine.mask_mismatch


def test_components_are_the_blobs_of_the_mask_and_are_adjusted_only_where_that_is_valid():
    network, image = model("paper"), noise(0, 32) + 2 * disc(32, 5)
    labels, count = ndimage.label(network(image) > 0.5)
    results = kc.component_tests(network, image, sigma=1.0)
    frame = results.to_frame()
    assert len(results) == count and (results.labels == labels).all() and "adjusted_pvalue" not in frame
    np.testing.assert_allclose(
        frame[["row", "column"]], ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))
    )
    assert (frame.ci_low < frame.effect).all() and (frame.effect < frame.ci_high).all()
    assert len(kc.component_tests(network, image, sigma=1.0, min_area=5)) == (frame.area >= 5).sum()
    assert kc.component_tests(network, image, sigma=1.0, at=(16, 16))[0].pvalue == results[labels[16, 16] - 1].pvalue
    for options in ({"conditioning": "mask"}, {"randomize": 0.5, "rng": 0}):
        frame = kc.component_tests(network, image, sigma=1.0, **options).to_frame()
        assert (frame.adjusted_pvalue >= frame.pvalue).all() and frame.adjusted_pvalue.min() >= min(
            len(frame) * frame.pvalue.min(), 1
        )


def test_a_neighbourhood_is_a_dilation_less_what_is_left_out():
    include, image = disc(16, 7), noise(3)
    result = kc.selective_test(model("paper"), image, sigma=1.0, contrast=kc.Neighborhood(2), include=include)
    around = ndimage.binary_dilation(result.mask, np.ones((5, 5))) & include & ~result.mask
    assert (result.mask == (model("paper")(image) > 0.5) & include).all()
    assert result.statistic == pytest.approx(image[result.mask].mean() - image[around].mean())


def test_a_blob_with_no_included_surroundings_does_not_stop_the_others():
    include, image = disc(16, 6), noise(0)
    include[0, 0], image[0, 0] = True, 9
    options = {"sigma": 1.0, "include": include, "contrast": kc.Neighborhood(1), "randomize": 0.5, "rng": 0}
    with pytest.warns(kc.InferenceWarning, match="1 of .* blobs could not be tested"):
        results = kc.component_tests(lambda x: x, image, **options)
    assert len(results) == ndimage.label(results.mask)[1] - 1 and results.labels[0, 0] == 0
    with pytest.raises(kc.NoRegionError, match="larger radius"):
        kc.component_tests(lambda x: x, image, at=(0, 0), **options)


@pytest.mark.parametrize("batch", [(), (1,)])
@pytest.mark.parametrize(
    ("region", "function"),
    [
        (kc.Threshold(0.5, channel=1), lambda x: x[..., :2]),
        (kc.Threshold(0.5, channel=1), lambda x: x[::2, ::2, :2]),
        (kc.CAM(0.5), lambda x: x[::4, ::4, :1]),
        (kc.ReconstructionError(0.5), lambda x: 0.5 * x),
    ],
)
def test_a_function_may_return_its_channels_first(region, function, batch):
    def first(x):
        output = np.moveaxis(function(x), -1, 0)
        return output.reshape(batch + output.shape)

    image, options = np.dstack([noise(seed) for seed in range(3)]), {"sigma": 1.0, "randomize": 0.5, "rng": 0}
    expected, found = (kc.selective_test(each, image, region=region, **options).mask for each in (function, first))
    assert (found == expected).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_tail_of_the_null_density_is_the_pvalue(sign):
    options = {"contrast": kc.Reference(noise(1, 8) - 2 * sign), "delta": 0.3, "randomize": 0.5, "rng": 0}
    result = kc.selective_test(model("paper"), noise(0, 8), sigma=1.0, **options)
    zs = result.statistic + sign * np.linspace(0, 8 * result.stderr, 4001)
    assert result.upper_tail == (sign > 0)
    assert 2 * abs(np.trapezoid(result.null_density(zs, sign * 0.3), zs)) == pytest.approx(result.pvalue, rel=1e-3)
