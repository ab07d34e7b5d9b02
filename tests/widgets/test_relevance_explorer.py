"""What `RelevanceExplorer` computes and keeps, with no page, held to direct calls of `kernel_core`."""

import itertools

import numpy as np
import pandas as pd
import pytest

import dnninf_widgets as dw
import kernel_core as kc
from tests.widgets.helpers import HOSTILE, executed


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
