import mpmath
import numpy as np
import pytest

from kernel_core.network import curves, layout, ops
from kernel_core.network.graph import Tensor
from kernel_core.network.interpreter import run_once
from kernel_core.network.program import Program
from kernel_core.network.rules import ENCLOSE, WALK
from tests.network.graphs import random_network


def one_pass(program, image, direction, half, mode, wanted=None):
    with program.machine() as machine:
        machine.values[:, machine.ops["start"].min() :] = np.nan  # nothing may rest on an earlier pass
        wanted = program.everything if wanted is None else wanted.astype(np.int32)
        run_once(machine, wanted, image.reshape(-1), direction.reshape(-1), 0.0, half, mode)
        return program.output(machine).copy(), machine.limits.copy()


def program_for(network, image):
    return Program(layout.stored(network.traced(image.shape).output))


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("seed", range(44))
def test_bands_hold_the_true_output(seed, smooth):
    network, image = random_network(seed, smooth)
    program, direction = program_for(network, image), np.random.default_rng(seed).normal(size=image.shape)
    for half in (1e-4, 0.03, 0.5, 20.0):
        (centre, slope, radius), _ = one_pass(program, image, direction, half, ENCLOSE)
        for t in np.linspace(-1, 1, 41):
            truth = network(image + t * half * direction).reshape(centre.shape)
            assert (np.abs(truth - centre - slope * t) <= radius + 1e-12 * (1 + half)).all()
        if half == 1e-4:
            assert radius.max() < 1e-2


@pytest.mark.parametrize("seed", range(22))
def test_receptive_fields_give_what_a_full_pass_gives(seed):
    network, image = random_network(seed, smooth=seed % 2)
    rng, program = np.random.default_rng(seed), program_for(network, image)
    direction, wanted = rng.normal(size=image.shape), rng.choice(program.everything, 2, replace=False)
    whole, _ = one_pass(program, image, direction, 0.1, ENCLOSE)
    part, _ = one_pass(program, image, direction, 0.1, ENCLOSE, wanted)
    np.testing.assert_allclose(part[:, wanted], whole[:, wanted], atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("seed", range(22))
def test_a_walk_step_is_linear_up_to_its_limits(seed):
    network, image = random_network(seed)
    direction = np.random.default_rng(seed).normal(size=image.shape)
    (centre, slope, _), limits = one_pass(program_for(network, image), image, direction, 1.0, WALK)
    assert limits[0] < 0 < limits[1]
    for t in limits:
        np.testing.assert_allclose(network(image + t * direction).reshape(centre.shape), centre + slope * t, atol=1e-10)


def test_a_far_bound_costs_no_digits():
    program = Program(ops.clip(Tensor.input((2, 1)), -2000.0, 1e20).node)
    (centre, slope, radius), _ = one_pass(program, np.array([0.1, -2000.0]), np.ones(2), 1.0, ENCLOSE)
    assert (centre[0], slope[0], radius[0]) == (0.1, 1.0, 0.0)
    for t in (-1, 0, 1):
        assert abs(max(t - 2000, -2000) - centre[1] - slope[1] * t) <= radius[1] < 0.3


def _sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


EXACT = {
    "sigmoid": _sigmoid,
    "tanh": mpmath.tanh,
    "erf": mpmath.erf,
    "softplus": lambda x: mpmath.log(1 + mpmath.exp(x)),
    "elu": lambda x: x if x > 0 else mpmath.expm1(x),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "gelu_tanh": lambda x: x / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_facts_about_each_curve(name):
    least, most, tail, spread, bottom = curves.FACTS[curves.NAMES.index(name)]
    xs = np.linspace(-14, 14, 1400)
    values, first, second = np.array([[float(d) for d in mpmath.diffs(EXACT[name], x, 2)] for x in xs]).T
    program = Program(ops.smooth(Tensor.input((len(xs), 1)), name).node)
    np.testing.assert_allclose(program.evaluate(xs)[:, 0], values, atol=1e-14)
    assert least - 1e-15 <= second.min() and second.max() <= most
    assert (np.abs(second) * xs**4).max() <= tail
    assert np.ptp(first) <= spread
    if np.isnan(bottom):
        assert first.min() >= 0
    else:
        assert abs(mpmath.findroot(lambda x: mpmath.diff(EXACT[name], x), bottom) - bottom) < 1e-7


@pytest.mark.parametrize("name", curves.NAMES)
def test_each_curve_stays_in_its_band(name):
    rng = np.random.default_rng(0)
    centres, slopes = rng.normal(size=4000) * rng.choice([1, 6], 4000), 10 ** rng.uniform(-4, 1.3, 4000)
    program = Program(ops.smooth(Tensor.input((4000, 1)), name).node)
    (centre, slope, radius), _ = one_pass(program, centres, slopes, 1.0, ENCLOSE)
    for t in np.linspace(-1, 1, 201):
        truth = program.evaluate(centres + t * slopes)
        assert (
            np.abs(truth - centre - slope * t) <= radius + 1e-13 * (1 + np.abs(centre) + np.abs(slope) + radius)
        ).all()
