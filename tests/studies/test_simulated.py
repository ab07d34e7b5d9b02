import numpy as np
import pytest
from scipy import linalg, stats

import kernel_core as kc
from kernel_core.studies import Images


@pytest.mark.parametrize(
    "noise, law",
    [
        ("gaussian", stats.norm()),
        ("laplace", stats.laplace()),
        ("skew-normal", stats.skewnorm(10)),
        ("t20", stats.t(20)),
    ],
)
def test_each_noise_follows_its_law_with_mean_zero_and_the_given_sigma(noise, law):
    standard = Images(400, noise=noise, sigma=3.0)(0).ravel() / 3
    assert stats.kstest(law.mean() + law.std() * standard, law.cdf).pvalue > 0.001


def test_correlated_noise_has_the_covariance_that_it_states():
    source = Images((3, 4), noise="correlated", sigma=2.0, correlation=0.6)
    expected = 4 * np.kron(linalg.toeplitz(0.6 ** np.arange(3)), linalg.toeplitz(0.6 ** np.arange(4)))
    np.testing.assert_allclose(source.covariance @ np.eye(12), expected)
    rng = np.random.default_rng(0)
    np.testing.assert_allclose(np.cov([source(rng).ravel() for _ in range(8000)], rowvar=False), expected, atol=0.25)


@pytest.mark.parametrize("side", [4, 8, 16, 32])
def test_the_square_is_the_middle_half(side):
    expected = np.zeros((side, side))
    expected[side // 4 : 3 * side // 4, side // 4 : 3 * side // 4] = 1.5
    np.testing.assert_allclose(Images(side, signal=1.5)(0) - Images(side)(0), expected)


def test_a_disc_has_about_its_area():
    assert Images(64, object="disc", radius=20).mask.sum() == pytest.approx(np.pi * 400, rel=0.01)


@pytest.mark.parametrize(
    "options", [{"shape": 0}, {"shape": 2.5}, {"sigma": 0}, {"noise": "pink"}, {"correlation": 1}, {"radius": 0.1}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(kc.InputError, match=next(iter(options))):
        Images(**{"shape": 8} | options)
