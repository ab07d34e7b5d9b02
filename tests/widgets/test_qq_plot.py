"""What `QQPlot` computes and keeps, with no page, held to direct calls of `kernel_core`."""

import numpy as np
import pytest

import dnninf_widgets as dw
import kernel_core as kc
from tests.widgets.helpers import executed


def test_draws_add_up_to_one_study_and_reset_starts_it_again():
    source, tests = (lambda rng: rng.random(3)), {"least": lambda p, rng: p.min()}
    plot = dw.QQPlot(source=source, tests=tests, rng=5).draw(1).draw(100).wait().draw(9).wait()
    direct = kc.studies.run_study(source, tests, 110, rng=5).pvalues["least"]
    assert np.array_equal(plot.pvalues["least"], direct)
    assert np.array_equal(executed(plot.code, source=source, tests=tests)["study"].pvalues["least"], direct)
    plot.reset()
    assert np.array_equal(plot.draw(4).wait().pvalues["least"], direct[:4])


def test_a_row_of_the_qq_plots_table_is_one_draw():
    def sometimes(p, rng):
        if p < 0.3:
            raise kc.NoRegionError("Nothing was marked.")
        return p

    plot = dw.QQPlot(source=lambda rng: rng.random(), tests={"always": lambda p, rng: p, "sometimes": sometimes})
    frame = plot.draw(30).wait().to_frame()
    assert frame["sometimes"].equals(frame["always"].where(frame["always"] >= 0.3))
    assert len(plot.pvalues["sometimes"]) < 30


def test_qq_plot_thins_what_it_sends_and_refuses_what_is_no_pvalue():
    p = np.random.default_rng(0).random(100_000)
    plot = dw.QQPlot({"a": p, "b": [0.1, np.nan], "none": []})
    assert len(plot._plot._figure) < 100_000
    assert repr(float(p.min())) in plot._plot._figure
    assert f"{(p <= 0.05).mean():.1%}" in plot._rates.value
    with pytest.raises(kc.InputError, match="'z-scores'"):
        plot.pvalues = {"z-scores": [1.7]}
