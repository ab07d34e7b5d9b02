"""What `HomotopyExplorer` computes and keeps, with no page, held to direct calls of `kernel_core`."""

import json
import threading
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.dashboards.region_tab import _OwnExplorer
from dnninf_widgets.widgets import line_view
from tests.widgets.browsing import ROOT
from tests.widgets.helpers import ask, executed


@pytest.mark.parametrize(
    ("changes", "arguments"),
    [
        ({"threshold": 0.7, "sigma": 1.1}, {"region": kc.Threshold(0.7), "sigma": 1.1}),
        ({"contrast": 1, "alternative": "greater"}, {"contrast": kc.Neighborhood(1), "alternative": "greater"}),
        ({"test": "randomized", "delta": 2.5}, {"randomize": 0.5, "rng": 7, "delta": 2.5}),
    ],
)
def test_controls_and_the_python_call_give_the_direct_result(paper, two_squares, changes, arguments):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0, rng=7)
    for name, value in changes.items():
        explorer.controls[name].value = value
    direct = kc.selective_test(paper, two_squares, **{"sigma": 1.0} | arguments)
    assert explorer.wait().result.log_pvalue == direct.log_pvalue
    assert executed(explorer.code, network=paper, image=two_squares)["result"].log_pvalue == direct.log_pvalue
    # The path is that of the test's own line, which for a randomized test runs through the noisier image.
    assert explorer.path.statistic == pytest.approx(direct.selection_statistic)
    assert np.array_equal(explorer.path.mask, direct.mask)


def test_a_chosen_blob_with_estimated_noise(paper, two_squares, tmp_path):
    explorer = dw.HomotopyExplorer(paper, two_squares, min_area=3)
    explorer.select((6, 6))
    direct = kc.component_tests(paper, two_squares, covariance=kc.estimate_noise(two_squares), at=(6, 6))[0]
    assert explorer.wait().result.log_pvalue == direct.log_pvalue
    assert executed(explorer.code, network=paper, image=two_squares)["result"].log_pvalue == direct.log_pvalue
    explorer.select((17, 24))
    assert explorer.wait().result.mask[17, 24]
    explorer.save(tmp_path / "blobs.dnninf")
    pd.testing.assert_frame_equal(kc.load(tmp_path / "blobs.dnninf").to_frame(), explorer.blobs.to_frame())


@pytest.mark.parametrize("at", [(0, 31), (-6, -6), (99, 0), (6,)])
def test_a_pixel_in_no_blob_does_not_pass_for_the_largest(paper, two_squares, at):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0, min_area=30)
    for _ in ("before the blobs are known", "and after"):
        explorer.select(at)
        with pytest.raises(kc.NoRegionError, match="The largest is on show"):
            explorer.wait()
    explorer.controls["threshold"].value = 0.6
    assert len(explorer.wait().result.pixels) == explorer.blobs.to_frame()["area"].max()


def test_blobs_that_were_not_tested_are_not_coloured_as_standing_out():
    image, include = np.zeros((20, 20)), np.ones((20, 20), bool)
    image[2:5, 2:5] = image[12:15, 12:15] = image[2, 12] = 30  # tested, cut off from its surroundings, too small
    include[11:16, 11:16] = image[11:16, 11:16] > 0
    options = {"region": kc.Threshold(10), "contrast": kc.Neighborhood(1), "include": include, "min_area": 2}
    explorer = dw.HomotopyExplorer(lambda x: x, image, sigma=1.0, blobs=True, **options).wait()
    codes = np.frombuffer(explorer._view._scene["codes"], np.uint8).reshape(20, 20)
    assert [codes[3, 3], codes[13, 13], codes[2, 12]] == [1, 4, 4]
    assert len(explorer.blobs) == 1
    assert "Blobs not tested" in explorer._remarks.value


def test_a_blob_that_only_the_adjustment_rules_out_says_so():
    image = np.zeros((20, 20))
    image[::4, ::4], image[8, 8], image[12, 12] = 2.0, 7.5, 40.0
    explorer = dw.HomotopyExplorer(lambda x: x, image, sigma=1.0, region=kc.Threshold(1.5), blobs=(8, 8)).wait()
    assert explorer.result.pvalue < 0.05 < explorer.blobs.adjusted_pvalues[explorer.blobs.labels[8, 8] - 1]
    assert "the test cannot tell (adjusted p" in explorer._view.aside
    explorer.select((12, 12))
    assert "it still stands out" in explorer.wait()._view.aside


def test_an_old_result_stays_dimmed_and_cannot_be_downloaded_while_the_next_is_on_its_way(two_squares):
    held, release = threading.Event(), threading.Event()

    def network(image):
        if explorer and explorer.controls["threshold"].value == 2.5:
            held.set()
            release.wait(60)
        return image

    explorer = None
    explorer = dw.HomotopyExplorer(network, two_squares, sigma=1.0, region=kc.Threshold(2.0)).wait()
    threshold = explorer.controls["threshold"]
    explorer.observe(lambda change: setattr(threshold, "value", 2.5), "result")  # just as a result is being shown
    threshold.value = 2.2
    assert held.wait(60)
    dimmed = "dn-stale" in explorer._frame._dom_classes
    threading.Timer(0.2, release.set).start()
    assert "not ready" in ask(explorer._download, kind="csv")[0].get("error", "")
    assert dimmed
    assert "2.5" in explorer.wait().result.region


def test_a_zoom_does_not_draw_the_old_line_over_a_new_result(paper, two_squares, monkeypatch):
    old, new = (kc.selective_test(paper, two_squares, sigma=sigma) for sigma in (1.0, 1.1))
    view, draw = line_view.LineView(None), line_view.line_figure
    view.show(old, old.mask)
    arriving = threading.Thread(target=view.show, args=(new, new.mask))

    def slowly(result, *parts):
        if result is old:
            arriving.start()
            arriving.join(0.3)
        return draw(result, *parts)

    monkeypatch.setattr(line_view, "line_figure", slowly)
    ask(view, kind="window", low=0, high=1)
    arriving.join()
    assert json.loads(view._figure)["layout"]["xaxis"]["range"] == draw(new)["layout"]["xaxis"]["range"]


def test_an_observer_may_save_each_result(paper, two_squares, tmp_path):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0).wait()
    explorer.observe(lambda change: explorer.save(tmp_path / "latest.dnninf"), "result")
    explorer.controls["threshold"].value = 0.6
    assert explorer.wait(20).result.pvalue == kc.load(tmp_path / "latest.dnninf").pvalue


def test_each_choice_of_contrast_has_its_own_words_and_no_budget_is_spelled_out(paper, two_squares):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0, contrast=kc.Neighborhood(2), time_budget=np.inf)
    assert len(dict(explorer.controls["contrast"].options)) == 4
    assert executed(explorer.code, network=paper, image=two_squares)["result"].pvalue == explorer.wait().result.pvalue


def test_every_remedy_that_is_reworded_is_one_that_the_core_gives(paper, two_squares):
    """`_PHRASES` match the core's wording, and would do nothing, unnoticed, if that changed."""
    cam, nuclei = map(kc.data.example_network, ("cam", "nuclei"))
    fixed = kc.Network(lambda image: image, (8, 8, 1))
    faint = two_squares / np.abs(two_squares).max()
    said = ""
    for network, image, options in [
        (ROOT / "tests/reference/models/unet.onnx", np.tile(two_squares, (4, 3)), {"time_budget": 1e-9, "rtol": 0}),
        (paper, two_squares, {"sigma": 0.3}),
        (cam, two_squares, {}),
        (paper, two_squares, {"region": kc.CAM()}),
        (paper, two_squares, {"region": kc.Threshold(channel=5)}),
        (fixed, two_squares, {}),
        (paper, 1000 * two_squares, {"sigma": 1000.0}),
        (nuclei, faint, {}),
    ]:
        explorer = _OwnExplorer(network, image, **{"sigma": 1.0} | options)
        with suppress(kc.InputError):
            explorer.wait()
        said += explorer.error + explorer._view.aside
    assert [python for python, words in _OwnExplorer._PHRASES.items() if words not in said] == []


def test_running_again_draws_the_same_noise_and_tries_are_counted(paper, two_squares):
    first, again = (dw.HomotopyExplorer(paper, two_squares, sigma=1.0, randomize=0.5, blobs=True).wait() for _ in "ab")
    assert np.array_equal(first.blobs.pvalues, again.blobs.pvalues)
    assert "tried" not in first._remarks.value
    first.controls["threshold"].value = 0.6
    assert first.wait().result.seed == again.result.seed
    assert "tried 2 settings" in first._remarks.value


def test_an_error_replaces_the_pvalue_until_it_is_put_right(paper, two_squares):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0).wait()
    explorer.controls["sigma"].value = -1
    with pytest.raises(kc.InputError, match="sigma"):
        explorer.wait()
    assert "positive" in explorer.error
    assert (explorer.result, explorer._view.aside, explorer._download.enabled) == (None, "", False)
    explorer.controls["sigma"].value = 1
    assert explorer.wait().result is not None
    assert explorer.error == ""


def test_an_unfinished_search_shows_its_bounds_and_can_be_cancelled():
    unet = kc.load_network(ROOT / "tests/reference/models/unet.onnx")
    image, shown = kc.studies.Images(256, signal=1.5, object="disc", radius=6)(0), threading.Event()
    explorer = dw.HomotopyExplorer(unet, image, sigma=1.0, rtol=0)
    explorer.observe(lambda change: shown.set(), "result")
    assert shown.wait(120)
    explorer.cancel()
    assert not explorer.wait().result.converged
    assert "So far" in explorer._view.aside


@pytest.mark.parametrize("shape", [(200,), (20, 24, 3), (6, 20, 24), (1100, 600)])
def test_functions_on_signals_colour_volumes_and_large_images(shape):
    image = np.random.default_rng(0).standard_normal(shape)
    image[2:5] += 4

    def blurred(x):
        return ndimage.uniform_filter(x.mean(axis=-1) if shape[-1] == 3 else x, 3)

    explorer = dw.HomotopyExplorer(blurred, image, sigma=1.0, region=kc.Threshold(2.0)).wait()
    result, view = explorer.result, explorer._view
    assert result.method == "fission"
    reply, (pixels, codes) = ask(view, kind="frame", z=0.0)
    assert reply["left"] == (result.mask & ~result.mask_at(0.0)).sum() > 0
    assert len(codes) == np.prod(view._scene["shape"]) == len(pixels) / (3 if shape[-1] == 3 else 1) <= 512**2
    assert "error" in ask(view, kind="frame", z="far")[0]
    assert "error" in ask(view, kind="window", low=1, high=1)[0]


def test_advice_stays_beside_the_pvalue_of_every_blob(paper, two_squares):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=0.3, blobs=True).wait()
    explorer.select((6, 6))
    assert "setting Noise to “Estimated”" in explorer.wait()._view.aside


def test_no_path_is_drawn_for_another_line(paper, two_squares):
    reference = kc.Reference(np.random.default_rng(1).standard_normal(two_squares.shape))
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0, contrast=reference).wait()
    assert explorer.path.statistic == explorer.result.statistic
    explorer.controls["test"].value = "randomized"
    assert explorer.wait().path is None


def test_a_teacher_hides_controls(paper, two_squares):
    explorer = dw.HomotopyExplorer(paper, two_squares, sigma=1.0, hide=["sigma"]).wait()
    assert [name for name, control in explorer.controls.items() if "dn-hidden" in control._dom_classes] == ["sigma"]
    with pytest.raises(kc.InputError, match="the controls are test"):
        dw.HomotopyExplorer(paper, two_squares, sigma=1.0, hide=["sgima"])
