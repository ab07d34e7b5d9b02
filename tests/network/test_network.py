import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.special import expit

import kernel_core as kc
from kernel_core.network import ops, spatial
from kernel_core.network.graph import Tensor
from kernel_core.network.passes import stand_in
from kernel_core.network.program import Program

RNG = np.random.default_rng(0)


def test_blur_is_scipys():
    image = RNG.normal(size=(9, 14))
    blurred = kc.Network(lambda x: spatial.blur(x, 1.3), (None, None, 1))(image)
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter(image, 1.3, mode="nearest"), atol=1e-12)


@pytest.mark.parametrize("sides", [(5, 7), (24, 40), (12, 9)])
def test_resize_is_pillows(sides):
    image = RNG.normal(size=(12, 20)).astype(np.float32)
    resized = kc.Network(lambda x: spatial.resize(x, sides), (12, 20, 1))(image)
    np.testing.assert_allclose(resized, Image.fromarray(image).resize(sides[::-1], Image.BILINEAR), atol=1e-5)


def test_three_pieces_are_the_papers_and_more_converge():
    xs = np.linspace(-9, 9, 721)

    def pieces(name, count):
        return Program(stand_in(ops.smooth(Tensor.input((len(xs), 1)), name).node, count)).evaluate(xs)[:, 0]

    np.testing.assert_allclose(pieces("sigmoid", 3), np.clip(xs / 8 + 0.5, 0, 1), atol=1e-14)
    np.testing.assert_allclose(pieces("tanh", 3), np.clip(xs / 2, -1, 1), atol=1e-14)
    assert np.abs(pieces("sigmoid", 41) - expit(xs)).max() < 0.002


def test_preprocessing_composes_and_survives_pickling():
    network, image = kc.data.example_network("paper"), RNG.normal(size=(8, 8))
    twice = network.preprocessed(scale=2, offset=1).preprocessed(scale=0.1, offset=-3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(twice))(image), network(2 * (0.1 * image - 3) + 1))


def test_grey_and_colour_images_fit_either_network():
    grey = RNG.normal(size=(4, 4))
    colour = np.stack([grey] * 3, axis=-1)
    np.testing.assert_allclose(kc.Network(lambda x: ops.dense(x, np.ones((3, 1))), (4, 4, 3))(grey), 3 * grey)
    np.testing.assert_allclose(kc.Network(ops.negative, (4, 4, 1))(colour)[..., 0], -grey)
    with pytest.raises(kc.InputError, match=r"shape \(4, 4, 3\)"):
        kc.Network(ops.negative, (4, 4, 1))(RNG.normal(size=(4, 4, 3)))


def test_images_of_many_sizes_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("kernel_core.network.model._KEPT_BYTES", 10**6)
    network = kc.Network(ops.negative, (None, None, 1))
    network(np.zeros((2, 2)))
    tracemalloc.start()
    for side in range(200, 210):
        network(np.zeros((side, side)))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 10**7  # each size takes 3 MB


def test_a_hidden_softmax_is_refused():
    with pytest.raises(kc.ModelError, match="softmax"):
        kc.Network(lambda x: ops.leaky_relu(ops.softmax(x)), (4, 4, 2))


def test_an_image_past_the_limit_is_refused_before_it_is_copied():
    with pytest.raises(kc.LimitError, match="Crop"):
        kc.data.example_network("paper")(np.broadcast_to(0.0, (100_000, 100_000)))
