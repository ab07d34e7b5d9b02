"""What the widgets compute and keep, with no page. Each is held to a direct call of `kernel_core`."""

import gc
import io
import itertools
import json
import subprocess
import sys
import threading
import warnings
import weakref
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.dashboards.features_tab import FeaturesTab
from dnninf_widgets.dashboards.region_tab import RegionTab, _OwnExplorer
from dnninf_widgets.widgets import line_view
from dnninf_widgets.widgets.upload import UploadedFile
from dnninf_widgets.widgets.worker import Worker
from tests.widgets.browsing import ROOT, until

HOSTILE = "'\"\n); raise SystemExit #"


def executed(code, **names):
    exec(code, names)
    return names


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def ask(widget, **content):
    """A request as the page would send it, and the reply."""
    replies, arrived = [], threading.Event()
    widget.send = lambda reply, buffers: (replies.append((reply, buffers)), arrived.set())
    widget._dispatch(widget, content, [memoryview(part) for part in content.pop("buffers", ())])
    assert arrived.wait(60)
    return replies[0]


def test_importing_is_light():
    code = "import sys, dnninf_widgets; print({'numpy', 'ipywidgets', 'plotly', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_a_new_job_stops_the_running_one_and_replaces_the_waiting_one():
    states, ran, started, release = [], [], threading.Event(), threading.Event()
    worker = Worker(states.append)
    worker.submit(lambda job: (started.set(), release.wait(), job.check(), ran.append("first")))
    started.wait()
    worker.submit(lambda job: ran.append("second"))
    worker.submit(lambda job: (ran.append("third"), warnings.warn("Careful", kc.InferenceWarning, stacklevel=1)))
    release.set()
    assert worker.wait(60)
    assert ran == ["third"]
    assert (states[-1].busy, states[-1].notes) == (False, ("Careful",))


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


@pytest.fixture
def pixels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5, 6))
    return X, X[:, 0, 0] + rng.normal(size=300)


def test_relevance_reuses_fits_and_counts_what_was_deleted(pixels, tmp_path, monkeypatch):
    X, y = pixels
    fits = itertools.count()

    def learner(X, y):
        next(fits)
        weights = np.linalg.lstsq(X.reshape(len(X), -1), y)[0]
        return lambda X: X.reshape(len(X), -1) @ weights

    explorer = dw.RelevanceExplorer(learner, X, y, regions={"guess": np.s_[3:, 3:]}, method="two-split", n_splits=2)
    explorer.run().wait()
    assert next(fits) == 4
    explorer.regions = {HOSTILE: np.eye(5, 6, dtype=bool), "corner": np.s_[4:, :2]}
    assert explorer.result is None
    result = explorer.run().wait().result
    assert next(fits) == 4 + 1 + 4
    assert (list(result.masks), result.n_tried) == ([HOSTILE, "corner"], 3)

    monkeypatch.chdir(tmp_path)
    explorer.save("relevance.dnninf")
    assert executed(explorer.code, learner=learner, X=X, y=y)["result"].pvalues.equals(result.pvalues)
    explorer.regions["corner"] = np.s_[4:, :3]
    assert list(explorer.result.masks) == [HOSTILE]


@pytest.mark.parametrize("columns", [None, [2, 0, 1], ["c", "a", "b"], [2.5, 0.0, 1.0]])
def test_the_python_call_tests_the_same_columns_and_only_those_that_were_run(pixels, columns):
    X, y = pixels[0][:, 0, :3], pixels[1]
    X = X if columns is None else pd.DataFrame(X, columns=columns)
    explorer = dw.RelevanceExplorer("linear", X, y, regions={"used": [True, False, False]}, n_splits=1).run().wait()
    explorer.regions["not run"] = [False, True, False]
    pd.testing.assert_frame_equal(executed(explorer.code, X=X, y=y)["result"].to_frame(), explorer.result.to_frame())


def test_saving_waits_for_the_run_unless_an_observer_asks(pixels, tmp_path):
    explorer = dw.RelevanceExplorer("linear", *pixels, regions={"used": np.s_[:1, :1]}, n_splits=1)
    explorer.observe(lambda change: explorer.save(tmp_path / "latest.dnninf"), "result")
    explorer.run().save(tmp_path / "asked.dnninf")
    for name in ("asked.dnninf", "latest.dnninf"):
        assert kc.load(tmp_path / name)["result"].pvalues.equals(explorer.wait(20).result.pvalues)


def test_resuming_never_shows_a_pvalue_for_a_region_as_it_was_before(pixels, monkeypatch):
    monkeypatch.setattr("dnninf_widgets.widgets.worker._UPDATE_EVERY", 0)
    explorer, shown = dw.RelevanceExplorer("linear", *pixels, regions={"a": np.s_[:1, :1]}, n_splits=2, n_jobs=1), []
    explorer.observe(lambda change: explorer.cancel(), "result")
    assert explorer.run().wait().result.running
    explorer.unobserve_all("result")
    explorer.regions["a"] = np.s_[4:, 4:]
    explorer.observe(lambda change: shown.append(change.new), "result")
    explorer._worker.resume()
    explorer.wait()
    assert shown == []


def test_nothing_shown_depends_on_the_inference_rows(pixels):
    X, y = pixels
    first = dw.RelevanceExplorer("linear", X, y)
    altered = X + 100
    altered[first.session.exploration_rows] = X[first.session.exploration_rows]
    assert dw.RelevanceExplorer("linear", altered, y).selector._pictures == first.selector._pictures
    assert dw.RelevanceExplorer("linear", X[::-1], y).selector._pictures != first.selector._pictures
    with pytest.raises(kc.InputError, match="Choose some pixels"):
        first.run().wait()


def test_an_upload_out_of_order_or_too_long_is_dropped():
    upload = dw.Upload()
    for offset, chunk in ((1, b"ab"), (0, b"abcde")):
        ask(upload, kind="begin", name="a", size=4)
        assert "interrupted" in ask(upload, kind="chunk", offset=offset, buffers=[chunk])[0]["error"]
    assert "is empty" in ask(upload, kind="begin", name="a", size=0)[0]["error"]
    assert "limit is 512 MiB" in ask(upload, kind="begin", name="a", size=2**29 + 1)[0]["error"]
    assert upload.value is None


def test_a_visitors_table_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tab = FeaturesTab()
    tab.controls["source"].value = "own"
    kc.data.penguins().rename(columns={"sex": HOSTILE}).to_excel("it's.xlsx", index=False)
    tab.controls["file"].value = UploadedFile("it's.xlsx", (tmp_path / "it's.xlsx").read_bytes())
    assert tab.wait().explorer is None
    tab.controls["outcome"].index = 7
    tab.wait().explorer.regions = {HOSTILE: ["body_mass_g"]}
    result = tab.explorer.run().wait().result
    assert "11 of 344 rows" in tab._status.state.notes[-1]
    assert executed(tab.explorer.code)["result"].pvalues.equals(result.pvalues)

    tab.controls["learner"].value = "random forest"
    assert list(tab.wait().explorer.regions) == [HOSTILE]
    assert "start afresh" in tab._status.state.notes[-1]

    rng = np.random.default_rng(0)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for index in range(60):
            archive.writestr(f"scans/{'ab'[index % 2]}/{index}.npy", npy(rng.random((10 + index, 12))))
    tab.controls["file"].value = UploadedFile("scans.zip", stream.getvalue())
    assert tab.wait().explorer.selector._shape == [64, 64]
    assert tab.explorer.regions == {}


def test_a_visitors_groups_outlast_a_change_of_data_and_quick_changes_of_learner():
    tab = FeaturesTab()
    tab.controls["source"].value = "penguins"
    tab.wait().explorer.regions = {"mine": ["island"]}
    tab.controls["source"].value = "own"
    tab.wait().controls["source"].value = "penguins"
    for learner in kc.relevance.READY_MADE:
        tab.controls["learner"].value = learner
    assert list(tab.wait().explorer.regions) == ["mine"]


def test_a_visitors_colour_photograph_goes_to_a_model_of_grey_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray((kc.data.nuclei().image[..., None] * [1.2, 1.0, 0.8]).astype(np.uint8)).save("photo.png")
    tab = RegionTab()
    tab.controls["source"].value = "own"
    tab.controls["image"].value = UploadedFile("photo.png", (tmp_path / "photo.png").read_bytes())
    result = tab.wait().explorer.wait().result
    assert "averaged" in tab._status.state.notes[-1]
    assert executed(tab.explorer.code)["result"].log_pvalue == result.log_pvalue


def test_a_visitors_classifier_and_the_release_of_replaced_data(monkeypatch):
    monkeypatch.setattr("dnninf_widgets.dashboards.tab.RETIRE_SECONDS", 0)
    tab = RegionTab()
    replaced = weakref.ref(tab.wait().explorer.wait())
    tab.controls["source"].value = "own"
    tab.controls["model"].value = UploadedFile("cam.onnx", kc.data.example_path("cam.onnx").read_bytes())
    tab.controls["image"].value = UploadedFile("scan.npy", npy(255 * kc.studies.Images(32, 2.0, "disc", 5)(0)))
    with pytest.raises(kc.InputError):
        tab.wait().explorer.wait()
    assert "set “The model” to “Classifies”" in tab.explorer.error
    tab.controls["kind"].value, tab.controls["scale"].value = "cam", "Divided by 255"
    assert tab.wait().explorer.wait().result.pvalue < 0.01
    until(lambda: gc.collect() >= 0 and replaced() is None, 10)
