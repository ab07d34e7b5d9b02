import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kernel_core as kc
from kernel_core.studies import Images, batch_test, image_tests, run_study
from tests.data.samples import tiff, zipped


@pytest.fixture(scope="module")
def network():
    return kc.data.example_network("paper")


def test_every_method_but_the_naive_one_holds_its_level(network):
    methods = ("naive", "selective", "over-conditioned", "randomized", "permutation")
    table = run_study(Images(8), image_tests(network, methods, sigma=1.0, n_resamples=19), 600, rng=0).to_frame(
        0.1, 0.999
    )
    assert table.loc["naive", "low"] > 0.2
    assert (table["low"].iloc[1:] < 0.1).all()
    assert (table["uniformity"].iloc[1:4] > 0.001).all()


def test_the_methods_differ_in_power_as_published(network):
    tests = image_tests(network, ("over-conditioned", "selective", "randomized"), sigma=1.0)
    table = run_study(Images(8, signal=1.5), tests, 400, rng=0).to_frame()
    assert (table["high"].to_numpy()[:-1] < table["low"].to_numpy()[1:]).all()


@pytest.mark.filterwarnings("ignore::kernel_core.errors.InferenceWarning")
def test_a_study_shows_whether_the_noise_model_is_right(network):
    source = Images(16, noise="correlated", correlation=0.7)
    tests = {
        name: image_tests(network, "randomized", **noise)["randomized"]
        for name, noise in {"wrong": {"sigma": 1.0}, "right": {"covariance": source.covariance}}.items()
    }
    table = run_study(source, tests, 150, rng=0).to_frame(level=0.999)
    assert table.loc["right", "low"] < 0.05 < table.loc["wrong", "low"]


def test_a_reloaded_network_continues_a_study_and_another_does_not():
    def study(name, count, **options):
        return run_study(Images(8, 3.0), image_tests(kc.data.example_path(name), sigma=1.0), count, **options)

    first = study("paper.onnx", 3)
    assert study("paper.onnx", 5, previous=first).n_repeats == 5
    with pytest.raises(kc.InputError, match="other settings"):
        study("autoencoder.onnx", 5, previous=first)


@pytest.mark.parametrize(
    "options, cause", [({"methods": ["exact"]}, "exact"), ({"sgima": 1}, "sgima"), ({"randomize": 0.5}, "randomized")]
)
def test_wrong_options_are_refused_at_once(network, options, cause):
    with pytest.raises(kc.InputError, match=cause):
        image_tests(network, **options)


def test_a_batch_is_the_single_tests_with_adjustments_over_those_that_ran(network):
    stack = np.array([Images(8, signal)(seed) for seed, signal in enumerate([0, 1, 2, 3, 4, 0, 0])])
    stack[5], stack[6, 0, 0] = -9, np.nan
    table = batch_test(network, stack, sigma=1.0, intervals=True)
    singles = [kc.selective_test(network, image, sigma=1.0) for image in stack[:5]]
    pvalues = [result.pvalue for result in singles]
    assert table["status"].tolist() == ["tested"] * 5 + ["no region", "failed"]
    assert "NaN" in table["reason"][6]
    assert table["pvalue"][:5].tolist() == pvalues
    assert table["ci_low"][4] == singles[4].confidence_interval()[0]
    assert table["holm_pvalue"].min() == pytest.approx(5 * min(pvalues))
    np.testing.assert_allclose(table["fdr_pvalue"], [*stats.false_discovery_control(pvalues), np.nan, np.nan])


def test_a_zip_a_read_folder_and_two_workers_agree_and_a_broken_file_gets_a_row(network):
    files = {f"{side}.tif": tiff(Images(side, 2.0)(side)) for side in (8, 12, 16)}
    archive = zipped(files | {"broken.tif": files["8.tif"][:99], "notes.txt": b"words", ".DS_Store": b"litter"})
    options = {"sigma": 1.0, "randomize": 0.5, "rng": 0}
    table = batch_test(network, archive, **options)
    assert table["image"].tolist() == ["12.tif", "16.tif", "8.tif", "broken.tif"]
    assert "broken.tif" in table["reason"][3]
    with pytest.warns(kc.InferenceWarning, match="left out"):
        folder = kc.read_image_folder(archive)
    pd.testing.assert_frame_equal(batch_test(network, folder, n_jobs=2, **options), table)


def test_an_unreadable_image_gets_a_row_whatever_it_is_called(network):
    image = tiff(Images(8, 2.0)(0))
    for images in (zipped({"IM1": image, "IM2": image[:99], "README": b"words"}), [image, image[:99]]):
        assert batch_test(network, images, sigma=1.0)["status"].tolist() == ["tested", "failed"]


def test_resized_images_are_refused(network):
    folder = kc.read_image_folder(zipped({"a.tif": tiff(Images(12)(0))}), size=8)
    with pytest.raises(kc.InputError, match="correlates their noise"):
        batch_test(network, folder, sigma=1.0)


def test_blobs_are_adjusted_only_where_their_number_is_fixed(network):
    image = Images(16)(0)
    assert "holm_pvalue" not in batch_test(network, [image], components=True, sigma=1.0)
    blobs = kc.component_tests(network, image, sigma=1.0, conditioning="mask")
    table = batch_test(network, [image], components=True, sigma=1.0, conditioning="mask")
    assert len(blobs) > 1
    np.testing.assert_allclose(table["holm_pvalue"], blobs.adjusted_pvalues)
    np.testing.assert_allclose(table["fdr_pvalue"], stats.false_discovery_control(blobs.pvalues, method="by"))


def test_a_cancelled_batch_counts_the_images_that_it_did_not_reach(network):
    def cancel(update):
        raise kc.Cancelled

    with pytest.raises(kc.Cancelled) as caught:
        batch_test(network, [Images(8, 4.0)(0)] * 50_000, sigma=1.0, progress=cancel)
    first = caught.value.partial.iloc[0]
    assert first["holm_pvalue"] == pytest.approx(min(50_000 * first["pvalue"], 1))


def test_settings_that_fail_on_every_image_raise(network):
    with pytest.raises(kc.InputError, match=r"Every image failed.*sigma"):
        batch_test(network, [Images(8, 2.0)(0)] * 2, sigma=-1.0)
    assert batch_test(network, [np.full((8, 8), -9.0)], sigma=1.0)["holm_pvalue"].isna().all()
