"""What the dashboard's tabs make of a visitor's files, with no page."""

import gc
import io
import weakref
import zipfile

import numpy as np
import pytest
from PIL import Image

import kernel_core as kc
from dnninf_widgets.dashboards.features_tab import FeaturesTab
from dnninf_widgets.dashboards.region_tab import RegionTab
from dnninf_widgets.widgets.upload import UploadedFile
from tests.widgets.browsing import until
from tests.widgets.helpers import HOSTILE, executed


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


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
