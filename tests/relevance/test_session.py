import io
import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import kernel_core as kc
from kernel_core.relevance import RelevanceSession
from tests.relevance.helpers import GROUPS, Spy, ids, numbered, regression, run

X, y = regression()


@pytest.mark.parametrize("options", [{}, {"method": "one-split", "perturbation": "adaptive"}])
def test_exploration_rows_are_never_tested_on(options):
    spy = Spy()
    session = RelevanceSession(spy, numbered(X), y, rng=0, **options)
    session.test({"a": [2]}, progress=False)
    seen, outcomes = session.exploration
    assert len(seen) == 40 and np.array_equal(outcomes, y[session.exploration_rows])
    assert not ids(seen) & set().union(*map(ids, spy.predicted[4 if options else 0 :]))


def test_later_hypotheses_reuse_the_fits_and_get_the_same_answer():
    spy = Spy()
    session = RelevanceSession(spy, numbered(X), y, rng=0, n_splits=3)
    session.test({"unused": [2, 3]})
    assert len(spy.fitted) == 3 + 3
    result = session.test(GROUPS)
    assert len(spy.fitted) == 3 + 3 + 3
    at_once = RelevanceSession(Spy(), numbered(X), y, rng=0, n_splits=3).test(GROUPS)
    assert result.pvalues.to_dict() == at_once.pvalues.to_dict()


def test_removed_and_changed_hypotheses_still_count():
    session = RelevanceSession(Ridge(), X, y, rng=0, n_splits=1)
    session.test({"a": [2], "b": [3]})
    session.remove("a")
    result = session.test({"b": [0]})
    assert result.n_tried == 3 and list(result.masks) == ["b"]
    assert result["b"].holm_pvalue == pytest.approx(3 * result["b"].pvalue, abs=0)
    assert "is evidence" in result.summary("b") and "3 hypotheses" in result.summary("b")
    again = session.test({"a again": [2]})
    assert again.n_tried == 3 and "not enough evidence" in again.summary("a again")


def test_each_split_is_reported_and_a_cancelled_run_resumes():
    session = RelevanceSession(Ridge(), X, y, rng=0, n_splits=3)
    counts = []

    def progress(update):
        assert threading.current_thread() is caller and update.done <= update.total == 9
        if update.partial is not None:
            counts.append(len(update.partial.running.get("used", "all")))
            if update.partial.running["unused"]:
                raise kc.Cancelled

    caller = threading.current_thread()
    with pytest.raises(kc.Cancelled) as stopped:
        session.test(GROUPS, progress)
    partial = stopped.value.partial
    assert counts == [0, 0, 0, 1, 2, 3, 3] and list(partial.pvalues.index) == ["used"] and partial.n_tried == 2
    whole = RelevanceSession(Ridge(), X, y, rng=0, n_splits=3).test(GROUPS)
    pd.testing.assert_frame_equal(session.test(GROUPS).to_frame(), whole.to_frame())


def test_cancelling_does_not_wait_for_a_fit():
    started, release, finished = (threading.Event() for _ in range(3))

    def fit(X, y):
        started.set()
        release.wait(30)
        finished.set()
        return Ridge().fit(X, y)

    def progress(update):
        if started.is_set():
            raise kc.Cancelled

    with pytest.raises(kc.Cancelled) as stopped:
        run(fit, X, y, progress=progress)
    assert not finished.is_set() and "RelevanceResult" in repr(stopped.value.partial)
    release.set()


@pytest.mark.parametrize("progress", [False, lambda update: None])
def test_a_failed_run_hands_back_what_had_finished(progress):
    def fit(X, y):
        if np.ptp(X[:, 2]) == 0:
            raise RuntimeError("out of memory")
        return Ridge().fit(X, y)

    with pytest.raises(RuntimeError, match="out of memory") as failed:
        run(fit, X, y, progress=progress)
    assert failed.value.partial.pvalues.to_dict() == {"used": run(Ridge(), X, y).pvalues["used"]}


def test_the_seed_alone_decides_the_result():
    forest = RandomForestRegressor(5)
    first = run(forest, X, y, rng=None, n_splits=2)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        threads = run(forest, X, y, rng=first.seed, n_splits=2)
    for other in (threads, run(forest, X, y, rng=first.seed, n_splits=2, n_jobs=2)):
        pd.testing.assert_frame_equal(other.to_frame(), first.to_frame())
    assert not run(forest, X, y, rng=first.seed + 1, n_splits=2).pvalues.equals(first.pvalues)


def test_the_active_backend_runs_the_fits():
    threads = set()

    def fit(X, y):
        threads.add(threading.current_thread())
        return Ridge().fit(X, y)

    with joblib.parallel_config(backend="threading", n_jobs=2):
        run(fit, X, y)
    assert threading.current_thread() not in threads


def test_a_result_survives_saving():
    result = run(Ridge(), pd.DataFrame(X, columns=list("abcd")), y, method="one-split", n_splits=2)
    kc.save(result, file := io.BytesIO())
    loaded = kc.load(file.getvalue())
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert loaded.columns == tuple("abcd") and loaded.masks["used"].tolist() == [True, False, False, False]
