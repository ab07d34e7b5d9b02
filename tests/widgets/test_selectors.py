import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.widgets.mask_editor import decode, encode


@pytest.mark.parametrize("share", [0.0, 0.02, 0.5, 1.0])
def test_runs_give_back_the_mask(share):
    rng = np.random.default_rng(0)
    for _ in range(20):
        mask = rng.random(rng.integers(1, 12, 2)) < share
        assert np.array_equal(decode(encode(mask), mask.shape), mask)


@pytest.mark.parametrize(
    ("images", "shape"),
    [
        (np.zeros((5, 6)), (5, 6)),
        (np.zeros((5, 6, 3)), (5, 6)),
        (np.zeros((7, 5, 6)), (5, 6)),
        (np.zeros((7, 5, 6, 2)), (5, 6)),
        ([np.zeros((5, 3))] * 2, (5, 3)),
        ({"before": np.zeros((5, 6)), "after": np.full((5, 6), np.nan)}, (5, 6)),
    ],
)
def test_images_come_in_many_forms(images, shape):
    assert dw.RegionSelector(images, regions={"all": np.s_[:, :]}).regions["all"].shape == shape


def test_regions_are_set_observed_and_changed_in_place():
    selector, heard = dw.RegionSelector(np.zeros((4, 5))), []
    selector.observe(lambda change: heard.append(list(change.new)), "regions")
    mask = np.eye(4, 5, dtype=bool)
    selector.regions = {"a": mask}
    mask[0, 1] = True
    assert selector.regions["a"].sum() == 4
    selector.regions["b"] = np.s_[1:3, 2:]
    del selector.regions["a"]
    selector.regions = dict(selector.regions)
    assert heard == [["a"], ["a", "b"], ["b"]]
    assert [layer["name"] for layer in selector._layers] == ["b"]
    assert type(pickle.loads(pickle.dumps(selector.regions))) is type(copy.deepcopy(selector.regions)) is dict
    with pytest.raises(ValueError, match="read-only"):
        selector.regions["b"][0, 0] = True


def test_every_way_to_change_a_dict_reaches_the_page():
    selector = dw.RegionSelector(np.zeros((4, 5)))
    selector.regions |= {"a": np.eye(4, 5, dtype=bool)}
    assert [layer["name"] for layer in selector._layers] == ["a"]
    selector.regions.setdefault("b", np.s_[:1])
    assert [layer["name"] for layer in selector._layers] == ["a", "b"]
    assert selector.regions.popitem()[0] == "b"
    assert [layer["name"] for layer in selector._layers] == ["a"]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: dw.RegionSelector("scan.png"), "read_image"),
        (lambda: dw.RegionSelector([np.zeros((4, 5)), np.zeros((5, 5))]), "2 different shapes"),
        (lambda: dw.RegionSelector(np.zeros((6, 5, 5)), labels=[0, 1]), "there are 6 images"),
        (lambda: dw.RegionSelector(np.zeros((4, 5)), regions={"a": np.ones((5, 4), bool)}), r"shape \(5, 4\)"),
        (lambda: dw.RegionSelector(np.zeros((4, 5)), regions={"a": np.full((4, 5), 0.3)}), "mask > 0"),
        (lambda: dw.ColumnPicker(["length"], regions={"a": ["lenght"]}), "Did you mean 'length'"),
    ],
)
def test_bad_input_is_named(make, reason):
    with pytest.raises(kc.InputError, match=reason):
        make()


@pytest.mark.parametrize(
    "layers",
    [
        [{"name": "a", "runs": np.array([0, 21], "<u4").tobytes()}],
        [{"name": "a", "runs": np.array([5, 2], "<u4").tobytes()}],
        [{"name": "a", "runs": b"odd"}],
        [{"name": "a", "runs": 10**12}],
        [{"name": "a", "runs": b""}] * 2,
        "text",
    ],
)
def test_malformed_layers_from_the_page_change_nothing(layers):
    selector = dw.RegionSelector(np.zeros((4, 5)), regions={"kept": np.s_[:2]})
    selector.set_state({"_layers": layers})
    assert list(selector.regions) == ["kept"]


def test_an_observer_may_correct_what_was_painted():
    selector = dw.RegionSelector(np.zeros((4, 5)))
    selector.observe(lambda change: "a" in change.new and setattr(selector, "regions", {"b": np.s_[:1]}), "regions")
    selector.set_state({"_layers": [{"name": "a", "runs": encode(np.eye(4, 5, dtype=bool))}]})
    assert list(selector.regions) == [layer["name"] for layer in selector._layers] == ["b"]


def test_regions_go_to_a_test_and_to_a_file_as_they_are(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4, 4, 3))
    y = X[:, 0, 0].sum(axis=1) + rng.normal(size=300)
    selector = dw.RegionSelector(X, regions={"used": np.s_[:1, :1], "unused": np.s_[3:, 3:]})
    learner = kc.relevance.ready_made_learner("linear", X, y)
    result = kc.relevance_test(learner, X, y, selector.regions, n_splits=1, rng=0)
    assert (result.pvalues < 0.01).to_dict() == {"used": True, "unused": False}
    kc.save(selector.regions, tmp_path / "regions.dnninf")
    assert dw.RegionSelector(X, regions=kc.load(tmp_path / "regions.dnninf")).regions == selector.regions


def test_columns_by_name_position_or_mask():
    table = pd.DataFrame(np.zeros((2, 3)), columns=list("abc"))
    picker = dw.ColumnPicker(table, regions={"names": ["a", "c"], "positions": [0, 2], "mask": [True, False, True]})
    assert [mask.tolist() for mask in picker.regions.values()] == [[True, False, True]] * 3
