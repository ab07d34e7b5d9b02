import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from kernel_core.multiplicity import holm
from kernel_core.selective.normal import INSIDE
from kernel_core.selective.pivot import LOWER, UPPER, Pivot
from kernel_core.selective.search import Search


def pivot(statistic, offsets, selected=None, gamma=0.0):
    """``offsets`` are the truncation set, about the selected value."""
    halves = [(low, min(high, 0.0)) for low, high in offsets] + [(max(low, 0.0), high) for low, high in offsets]
    search = Search(np.array([(low, high, INSIDE) for low, high in halves if low < high]))
    return Pivot(statistic, statistic if selected is None else selected, gamma, search)


def exact_log_tails(z, offsets):
    with mpmath.workdps(80):

        def mass(low, high):
            low, high = mpmath.mpf(z) + low, mpmath.mpf(z) + high
            return mpmath.ncdf(-low) - mpmath.ncdf(-high) if low > 0 else mpmath.ncdf(high) - mpmath.ncdf(low)

        below = sum(mass(low, min(high, 0)) for low, high in offsets if low < 0)
        above = sum(mass(max(low, 0), high) for low, high in offsets if high > 0)
        return [float(mpmath.log(part / (below + above))) for part in (below, above)]


@pytest.mark.parametrize("z", [-1e4, -100.0, -11.9, -0.3, 0.0, 2.0, 12.1, 38.0, 100.0])
@pytest.mark.parametrize(
    "offsets",
    [
        [(-3e-10, 7e-10)],
        [(-1e-3, 2e-3)],
        [(-0.05, 0.3)],
        [(-math.inf, math.inf)],
        [(-200.0, -199.0), (-100.5, -100.5 + 1e-9), (-1e-9, 1e-9), (0.5, 0.6), (99.0, math.inf)],
    ],
)
def test_both_tails_match_mpmath(z, offsets):
    tails = pivot(z, offsets).log_tails(0.0)
    assert [bounds[1] for bounds in tails] == pytest.approx(exact_log_tails(z, offsets), rel=1e-10, abs=1e-13)


@pytest.mark.parametrize("seed", range(40))
def test_carved_tails_match_quadrature_over_the_statistic(seed):
    """The package integrates over the selected value; this integrates over the statistic instead."""
    rng = np.random.default_rng(seed)
    gamma, selected = rng.choice([0.02, 0.5, 3.0]), rng.normal() * 6
    statistic, spread = selected + gamma * rng.normal(), math.hypot(1, gamma)
    offsets = [(-rng.exponential(0.5), rng.exponential(0.5)), (4.0, 5.5)]
    ends = selected + spread * np.array(offsets)

    def density(t):
        low, high = ((ends - t) / gamma).T
        chance = np.where(low > 0, stats.norm.sf(low) - stats.norm.sf(high), stats.norm.cdf(high) - stats.norm.cdf(low))
        return stats.norm.pdf(t) * chance.sum()

    grids = np.linspace(statistic - 25, statistic, 50_001), np.linspace(statistic, statistic + 25, 50_001)
    low, high = ends.T

    def mass(ts):
        start, stop = (low - ts[:, None]) / gamma, (high - ts[:, None]) / gamma
        start, stop = np.where(start > 0, -stop, start), np.where(start > 0, -start, stop)
        return integrate.simpson(stats.norm.pdf(ts) * (stats.norm.cdf(stop) - stats.norm.cdf(start)).sum(axis=1), x=ts)

    masses = np.array([mass(ts) for ts in grids])
    carved = pivot(statistic, offsets, selected, gamma)
    assert [bounds[1] for bounds in carved.log_tails(0.0)] == pytest.approx(np.log(masses / masses.sum()), abs=1e-6)
    assert carved.density(np.array(statistic), 0.0) == pytest.approx(density(statistic) / masses.sum(), rel=1e-6)


def test_fission_is_the_z_test_on_the_other_copy():
    statistic, added, gamma = 2.0, 0.7, 0.5
    fission = Pivot(statistic, statistic + gamma * added, gamma, None)
    other, stderr = statistic - added / gamma, math.sqrt(1 + gamma**-2)
    assert math.exp(fission.log_pvalue("greater", 0.0)[1]) == pytest.approx(stats.norm.sf(other / stderr))
    assert fission.limit(UPPER, 0.025)[0] == pytest.approx(stats.norm.ppf(0.025, other, stderr))


@pytest.mark.parametrize("offsets", [[(-1e-4, 0.5)], [(-0.3, 0.2), (2.0, 9.0)], [(-math.inf, math.inf)]])
@pytest.mark.parametrize("tail", [LOWER, UPPER])
def test_limits_invert_the_test(offsets, tail):
    mean = pivot(30.0, offsets).limit(tail, 0.025)[0]
    assert math.exp(exact_log_tails(30.0 - mean, offsets)[tail]) == pytest.approx(0.025, rel=1e-7)


def test_the_density_of_a_narrow_set_far_out_integrates_to_one():
    zs = 80 + np.linspace(-1e-6, 2e-6, 1001)[1:-1]
    assert integrate.trapezoid(pivot(80.0, [(-1e-6, 2e-6)]).density(zs, 0.0), zs) == pytest.approx(0.998, abs=1e-4)


def test_holm_rejects_as_the_step_down_procedure_does():
    rng = np.random.default_rng(0)
    for _ in range(50):
        pvalues = np.sort(rng.uniform(size=6) ** 4)
        rejected = np.logical_and.accumulate(pvalues <= 0.05 / np.arange(6, 0, -1))
        order = rng.permutation(6)
        assert ((holm(pvalues[order]) <= 0.05) == rejected[order]).all()
