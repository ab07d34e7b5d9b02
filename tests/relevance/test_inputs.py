import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import kernel_core as kc
from kernel_core.relevance import READY_MADE, grid, ready_made_learner, rectangle
from kernel_core.relevance.features import resolve_features
from tests.relevance.helpers import GROUPS, Spy, ids, numbered, regression, run

X, y = regression()
FRAME = pd.DataFrame(X, columns=list("abcd"))
IMAGES = np.zeros((3, 6, 8, 3))


def finds_only_the_used(result):
    return result.pvalues["used"] < 0.001 and result.pvalues["unused"] > 0.01


@pytest.mark.parametrize(
    "selection",
    [
        ["b", "c"],
        [1, 2],
        (1, 2),
        {"c", "b"},
        range(1, 3),
        slice(1, 3),
        slice("b", "c"),
        [-3, -2],
        FRAME.columns[1:3],
        [False, True, True, False],
    ],
)
def test_ways_to_name_columns(selection):
    assert resolve_features({"g": selection}, FRAME)["g"].tolist() == [False, True, True, False]


def test_ways_to_name_pixels():
    expected = np.zeros((6, 8, 3), bool)
    expected[1:3, 2:7] = True
    for selection in (expected, rectangle((6, 8), (1, 3), (2, 7)), np.s_[1:3, 2:7]):
        np.testing.assert_array_equal(resolve_features({"g": selection}, IMAGES)["g"], expected)
    assert (sum(grid((7, 9), 3, 4).values()) == 1).all()


@pytest.mark.parametrize(
    ("data", "features", "message"),
    [
        (FRAME, {"g": ["aa"]}, "Did you mean 'a'"),
        (FRAME, {"g": []}, "empty"),
        (FRAME, {}, "empty"),
        (FRAME, "a", "must be a dict"),
        (X, {"g": [4]}, "out of bounds"),
        (X, {"g": [0, 0, 1, 0]}, "not booleans"),
        (X, {"g": ["a"]}, "only a DataFrame"),
        (IMAGES, {"g": np.zeros((6, 8), bool)}, "empty"),
        (IMAGES, {"g": np.ones((8, 6), bool)}, r"shape \(8, 6\)"),
        (IMAGES, {"g": np.ones((6, 8), int)}, "not booleans"),
        (IMAGES, {"g": [2, 3]}, "ambiguous"),
    ],
)
def test_bad_features(data, features, message):
    with pytest.raises(kc.InputError, match=message):
        resolve_features(features, data)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": y[:-1]}, "200 rows"),
        ({"X": X[:15], "y": y[:15]}, "Too few rows"),
        ({"ratio": 0.02}, "Too few rows"),
        ({"y": np.where(np.arange(200) < 2, "rare", "common")}, "'rare' is too rare"),
        ({"y": np.ones(200)}, "constant"),
        ({"y": y + np.inf}, "infinite"),
        ({"X": X + np.inf}, "infinite"),
        ({"X": sparse.csr_array(X)}, "sparse"),
        ({"X": FRAME, "y": pd.Series(y)[::-1]}, "different orders"),
        ({"groups": np.arange(200) % 4}, "Too few groups"),
        ({"groups": [1, 2]}, "one label per row"),
        ({"groups": [None] * 200}, "missing"),
        ({"loss": "zero-one"}, "for classes"),
        ({"loss": "hinge"}, "loss must be"),
        ({"loss": lambda y, p: np.mean(y - p)}, "one value per row"),
        ({"method": "three-split"}, "method must be"),
        ({"combine": "fisher"}, "combine must be"),
        ({"n_splits": 0}, "n_splits"),
        ({"ratio": 1.5}, "ratio must be"),
        ({"perturbation": -1}, "perturbation must be"),
        ({"removal": "drop"}, "removal"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"rng": "seed"}, "rng"),
        ({"learner": "ridge"}, "learner must be"),
        ({"learner": LogisticRegression()}, "Use a regressor"),
        ({"learner": FrozenEstimator(Ridge().fit(X, y))}, "pretrained=True"),
    ],
)
def test_bad_input_is_refused_before_any_fit(changes, message):
    spy = Spy()
    with pytest.raises(kc.InputError, match=message):
        run(**{"learner": spy, "X": X, "y": y} | changes)
    assert not spy.fitted


@pytest.mark.parametrize("method", ["pcm", "one-split"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_in_any_form_give_one_answer(method, n_classes):
    codes = pd.qcut(y, n_classes, labels=False)
    text = np.array(["zebra", "ant", "moth"])[codes]
    expected = run(LinearDiscriminantAnalysis(), X, codes, method=method).pvalues
    assert expected["used"] < 0.05
    for form in (
        codes[:, None],
        text,
        pd.Series(text, dtype="category"),
        list(text),
        np.eye(n_classes)[codes],
        7.0 + 2 * codes,
    ):
        np.testing.assert_allclose(
            run(LinearDiscriminantAnalysis(), X, form, method=method).pvalues, expected, rtol=1e-5
        )


@pytest.mark.parametrize(
    ("learner", "target"),
    [
        (RidgeClassifier(), y > 0),
        (Ridge(), y > 0),
        (Ridge(), np.round(y).astype(int)),
        (Ridge(), np.column_stack([y, 1e6 * X[:, 1]])),
        (Ridge, y),
        (lambda: Ridge(), y),
        (lambda X, y: Ridge().fit(X, y), y),
        (lambda X, y: LogisticRegression().fit(X, y), np.where(y > 0, "yes", "no")),
        (lambda X, y, seed: RandomForestRegressor(10, random_state=seed).fit(X, y).predict, y),
        (GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=2), y),
        (make_pipeline(StandardScaler(copy=False), Ridge()), y),
    ],
)
def test_kinds_of_learner(learner, target):
    before = X.copy()
    assert finds_only_the_used(run(learner, X, target))
    np.testing.assert_array_equal(X, before)


def test_a_fitted_estimator_is_neither_changed_nor_continued():
    forest = RandomForestRegressor(5, warm_start=True).fit(X, y)
    trees = list(forest.estimators_)
    assert run(forest, X, y).pvalues.equals(run(RandomForestRegressor(5), X, y).pvalues)
    assert forest.estimators_ == trees and forest.random_state is None


def test_weights_are_split_with_the_rows():
    def fit(X, y, weight):
        np.testing.assert_array_equal(weight, X[:, -1])
        return Ridge().fit(X, y)

    assert finds_only_the_used(run(fit, numbered(X), y, fit_params={"weight": np.arange(200)}))


def test_a_loss_function_gives_what_the_named_loss_gives():
    for name, function in (("absolute", lambda y, p: abs(y - p)), ("MSE", lambda y, p: (y - p) ** 2)):
        named, own = (run(Ridge(), X, y[:, None], loss=loss, method="one-split").pvalues for loss in (name, function))
        np.testing.assert_allclose(own, named)
    losses = {"zero-one": lambda y, p: (p > 0.5) != y, "cross-entropy": lambda y, p: -np.log(np.where(y, p, 1 - p))}
    for name, function in losses.items():
        named, own = (
            run(LogisticRegression(), X, y > 0, loss=loss)["used"].risk_difference for loss in (name, function)
        )
        assert own == pytest.approx(named)


@pytest.mark.parametrize("method", ["pcm", "one-split", "two-split"])
def test_all_features_at_once(method):
    everything = {"all": slice(None)}
    assert run(LinearDiscriminantAnalysis(), X, y > 0, everything, method=method).pvalues["all"] < 0.01
    assert run(Ridge(), X, y[::-1], everything, method=method).pvalues["all"] > 0.05
    assert run(Ridge(), X[:, 0], y, [0], method=method).pvalues["0"] < 0.2


def test_permuting_keeps_each_sides_values():
    spy = Spy()
    assert finds_only_the_used(run(spy, numbered(X), y, removal="permute", method="one-split"))
    for full, permuted in (spy.fitted[:2], spy.predicted[:2]):
        assert sorted(full[:, 0]) == sorted(permuted[:, 0]) and (full[:, 0] != permuted[:, 0]).mean() > 0.9
        np.testing.assert_array_equal(full[:, 1:], permuted[:, 1:])


def untidy_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "used": np.where(X[:, 0] > 0, "high", "low"),
            "number": X[:, 1].astype(np.float32),
            "unused": pd.Categorical(rng.choice(list("pqr"), 200)),
            "count": pd.array(rng.integers(0, 40, 200), dtype="Int64"),
            "flag": X[:, 3] > 0,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, 200), "D"),
            "name": [f"row {i}" for i in range(200)],
            "blank": np.nan,
        },
        index=rng.integers(0, 50, 200),
    )
    for column in (0, 1, 2, 3, 5):
        table.iloc[rng.choice(200, 6), column] = None
    return table


@pytest.mark.parametrize("name", READY_MADE)
def test_ready_made_learners_take_text_and_missing_cells(name):
    table = untidy_table()
    features = {"used": "used", "unused": list(table.columns[2:])}
    target = y if name in ("linear", "neural network") else np.where(y > 0, "yes", "no")
    assert finds_only_the_used(run(ready_made_learner(name, table, target), table, target, features, n_splits=5))
    pd.testing.assert_frame_equal(table, untidy_table())


def test_learners_get_the_table_with_its_types():
    table = untidy_table()

    def fit(X, y):
        def predict(X):
            pd.testing.assert_series_equal(X.dtypes, table.dtypes)
            return (X["used"] == "high").to_numpy(float)

        return predict(X) is None or predict

    assert run(fit, table, y, list(table.columns)).pvalues["used"] < 0.001


def test_object_arrays_and_missing_numbers():
    mixed = untidy_table().iloc[:, :3].to_numpy(dtype=object)
    assert finds_only_the_used(run(ready_made_learner("linear", mixed, y), mixed, y, {"used": [0], "unused": [2]}))
    gappy = np.where(np.random.default_rng(1).uniform(size=X.shape) < 0.05, np.nan, X)
    assert finds_only_the_used(run(HistGradientBoostingRegressor(max_iter=15), gappy, y))


def test_codes_stay_codes():
    codes = 10 * np.round(X).clip(-1, 1).astype(int)
    assert finds_only_the_used(run(make_pipeline(OneHotEncoder(), Ridge()), codes, y, removal="permute"))
    assert finds_only_the_used(run(make_pipeline(OneHotEncoder(), Ridge()), codes, y))


@pytest.mark.parametrize("shape", [(12,), (6, 6), (40, 40, 3), (4, 4, 4, 1)])
def test_sequences_images_and_volumes(shape):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 100, (200, *shape), dtype=np.uint8)
    half = shape[0] // 2
    data[y > 0, :half] += 60
    learner = LogisticRegression(max_iter=500) if len(shape) != 3 else ready_made_learner("neural network", data, y > 0)
    assert finds_only_the_used(run(learner, data, y > 0, {"used": np.s_[:half,], "unused": np.s_[half:,]}))


def test_a_pipeline_that_reshapes_gets_whole_images():
    rows = make_pipeline(FunctionTransformer(lambda images: images[:, :, 0]), Ridge())
    assert finds_only_the_used(
        run(rows, np.repeat(X[:, :, None], 2, axis=2), y, {"used": np.s_[:1], "unused": np.s_[2:]})
    )


def test_splits_are_stratified_and_shuffled():
    spy = Spy()
    run(spy, numbered(X), np.arange(200) >= 180, {"a": [0]}, n_splits=4, method="one-split")
    for rows in spy.fitted:
        assert (rows[:, -1] >= 180).sum() == 10 and len(rows) == 100
        assert (np.diff(rows[:, -1]) < 0).sum() > 20


def test_groups_and_duplicates_stay_on_one_side():
    data, target = numbered(X), y
    groups = np.arange(260) // 4
    copies = np.r_[0:200, 0:200:10, 5:200:5, 7]
    spy = Spy()
    run(spy, data[copies], target[copies], {"a": [0]}, groups=groups, method="one-split", ratio=0.3)
    fitted, predicted = ids(spy.fitted[0]), ids(spy.predicted[0])
    assert not fitted & predicted
    assert not set(groups[np.isin(copies, list(fitted))]) & set(groups[np.isin(copies, list(predicted))])


def test_copies_of_survey_answers_stay_on_one_side():
    answers = np.tile(np.random.default_rng(0).integers(1, 6, (200, 5)), (3, 1))
    spy = Spy()
    run(spy, answers, np.tile(y > 0, 3), [0], method="one-split", loss="squared")
    assert not set(map(tuple, spy.fitted[0])) & set(map(tuple, spy.predicted[0]))


def test_copying_every_row_adds_no_evidence():
    once = run(Ridge(), X, y)["used"]
    assert run(Ridge(), np.tile(X, (4, 1)), np.tile(y, 4))["used"].stderr == pytest.approx(once.stderr, rel=0.25)


def test_rows_that_are_equal_by_chance_stay_independent():
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (600, 4))
    result = run(LogisticRegression(), bits, rng.uniform(size=600) < 0.3 + 0.4 * bits[:, 0], GROUPS)
    assert finds_only_the_used(result) and result["used"].n_inference == 300


def test_tensorflow_is_not_imported():
    code = (
        "import sys, numpy as np, kernel_core as kc; from sklearn.linear_model import Ridge;"
        "X = np.random.default_rng(0).normal(size=(40, 2)); kc.relevance_test(Ridge(), X, X[:, 0], [0]);"
        "assert not {'tensorflow', 'keras', 'plotly'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_ready_made_learner_takes_column_names_of_mixed_types():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=["a", 2020, 2021, "b"])
    y = X[2021] + rng.normal(size=200)
    pvalues = kc.relevance_test(kc.relevance.ready_made_learner("Linear", X, y), X, y, [2020, 2021], rng=0).pvalues
    assert pvalues["2021"] < 1e-4 < pvalues["2020"]
