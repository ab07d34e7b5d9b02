import json
import signal
import subprocess
import sys
import threading
import time
import types

import joblib
import numpy as np
import pytest
from scipy import special

import kernel_core as kc
from kernel_core.studies import read_record, run_study
from kernel_core.studies.fingerprint import fingerprint


def normal(rng):
    return rng.standard_normal(4)


def z_test(x, rng):
    return special.ndtr(-x[0])


def if_positive(x, rng):
    if x[0] < 0:
        raise kc.NoRegionError("nothing marked")
    return {"naive": special.ndtr(-x[0]), "selective": 2 * special.ndtr(-x[0]), "coin": rng.random()}


def assert_same(first, second):
    assert (first.n_repeats, first.no_region, first.failures) == (second.n_repeats, second.no_region, second.failures)
    np.testing.assert_equal(first.by_repeat, second.by_repeat)


def test_power_agrees_with_theory():
    row = run_study(lambda rng: normal(rng) + 2, z_test, 2000, rng=0).to_frame(level=0.999).loc["p-value"]
    assert row["low"] < special.ndtr(2 + special.ndtri(0.05)) < row["high"]


def test_rates_are_over_detected_and_the_rest_is_counted():
    study = run_study(normal, {"cut": if_positive, "all": z_test}, 2000, rng=0)
    table = study.to_frame(level=0.999)
    assert table.loc["cut: naive", "no_region"] == np.sum(study.pvalues["all"] > 0.5)
    assert np.array_equal(np.isnan(study.aligned_pvalues["cut: naive"]), study.aligned_pvalues["all"] > 0.5)
    assert (table["detected"] + table["no_region"] == 2000).all()
    assert table.loc["cut: naive", "low"] < 0.1 < table.loc["cut: naive", "high"]
    assert table.loc["cut: selective", "uniformity"] > 0.001 > table.loc["cut: naive", "uniformity"]
    assert f"{study.no_region['cut']:,} had no region" in study.summary()


def test_a_test_that_never_finds_a_region_keeps_its_row():
    table = run_study(lambda rng: [-1], {"cut": if_positive}, 5).to_frame()
    assert table.loc["cut", ["no_region", "detected"]].tolist() == [5, 0]


def test_a_test_has_its_own_stream_whatever_else_is_in_the_study():
    def coin(x, rng):
        return rng.random()

    alone = run_study(lambda rng: rng.random(), {"b": coin}, 20, rng=1)
    together = run_study(lambda rng: rng.random(), {"a": coin, "b": coin, "data": lambda x, rng: x}, 20, rng=1)
    assert np.array_equal(alone.pvalues["b"], together.pvalues["b"])
    assert len(np.unique(list(together.pvalues.values()))) == 60


@pytest.mark.parametrize("pack", [lambda x: (x, None), lambda x: {0: x}])
def test_a_test_that_works_in_place_changes_nothing_for_the_next(pack):
    def sorting(data, rng):
        data[0].sort()
        return 0.5

    tests = {"sorting": sorting, "z": lambda data, rng: z_test(data[0], rng)}
    together = run_study(lambda rng: pack(normal(rng)), tests, 20, rng=1)
    assert np.array_equal(together.pvalues["z"], run_study(normal, z_test, 20, rng=1).pvalues["p-value"])


def test_a_repeat_without_hypotheses_is_counted():
    assert run_study(normal, lambda x, rng: {}, 5).no_region == {"": 5}


def test_a_folder_that_cannot_be_made_and_a_wrong_n_jobs_are_named():
    with pytest.raises(kc.InputError, match="cannot be made"):
        run_study(normal, z_test, 5, record=f"{__file__}/record")
    with pytest.raises(kc.InputError, match="n_jobs must be"):
        run_study(normal, z_test, 5, n_jobs="2")


def test_processes_and_threads_give_what_one_process_gives():
    def source(rng):  # local, so that workers need not import this module
        return rng.standard_normal(4)

    tests = {"t": lambda x, rng: {"data": special.ndtr(x[0]), "coin": rng.random()}}
    expected = run_study(source, tests, 300, rng=2)
    assert_same(run_study(source, tests, 300, rng=2, n_jobs=2), expected)
    with joblib.parallel_config(backend="threading"):
        assert_same(run_study(source, tests, 300, rng=2, n_jobs=3), expected)


def test_a_study_continues_a_previous_one():
    first = run_study(normal, if_positive, 1)
    longer = run_study(normal, if_positive, 101, previous=first)
    assert_same(longer, run_study(normal, if_positive, 101, rng=first.seed))
    with pytest.raises(kc.InputError, match="other settings"):
        run_study(normal, z_test, 200, previous=longer)
    with pytest.raises(kc.InputError, match="already has 101"):
        run_study(normal, if_positive, 100, previous=longer)


def test_cancelling_hands_back_the_first_repeats():
    def slow(rng):
        time.sleep(0.02)
        return normal(rng)

    def cancel(update):
        assert update.partial.n_repeats == update.done
        raise kc.Cancelled

    with pytest.raises(kc.Cancelled) as caught:
        run_study(slow, if_positive, 10_000, rng=3, progress=cancel)
    partial = caught.value.partial
    assert 0 < partial.n_repeats < 100
    assert_same(partial, run_study(normal, if_positive, partial.n_repeats, rng=3))


def test_refused_data_sets_are_counted_with_their_reason():
    def picky(x, rng):
        if x[0] > 1:
            raise kc.InputError("too large")
        return 0.5

    with pytest.warns(kc.InferenceWarning, match="too large"):
        study = run_study(normal, {"picky": picky, "z": z_test}, 200, rng=0)
    assert study.failures["picky"] == {"too large": np.sum(study.pvalues["z"] < special.ndtr(-1))}
    with pytest.raises(kc.InputError, match="every data set: too large"):
        run_study(lambda rng: [2], picky, 10**6)


@pytest.mark.parametrize("value", [np.nan, 1.2, None, "0.3", True, {"a": -1.0}])
def test_what_is_no_pvalue_ends_the_study(value):
    with pytest.raises(kc.InputError, match="must return a p-value"):
        run_study(normal, lambda x, rng: value, 3)


def test_a_record_resumes_from_wherever_its_file_was_cut(tmp_path):
    expected = run_study(normal, if_positive, 30, record=tmp_path)
    lines = tmp_path / "repeats.jsonl"
    whole = lines.read_bytes()
    for cut in np.random.default_rng(0).integers(len(whole), size=15):
        lines.write_bytes(whole[:cut])
        assert_same(run_study(normal, if_positive, 30, record=tmp_path), expected)
        assert_same(read_record(tmp_path), expected)


def test_recorded_repeats_are_not_run_again(tmp_path, capsys):
    def noisy(rng):
        print("draw")
        return normal(rng)

    run_study(noisy, z_test, 20, record=tmp_path)
    assert run_study(noisy, z_test, 25, record=tmp_path).n_repeats == 25
    assert run_study(noisy, z_test, 10, record=tmp_path).n_repeats == 10
    assert capsys.readouterr().out.count("draw") == 25


def test_a_record_refuses_other_settings_and_stays_as_it_was(tmp_path):
    def shifted(by):
        return lambda rng: normal(rng) + by

    run_study(shifted(1.0), z_test, 5, rng=0, record=tmp_path)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    for source, tests in [(shifted(1.5), z_test), (shifted(1.0), if_positive), (shifted(1.0), {"z": z_test})]:
        with pytest.raises(kc.InputError, match="other settings"):
            run_study(source, tests, 10, rng=0, record=tmp_path)
    with pytest.raises(kc.InputError, match="has the seed 0"):
        run_study(shifted(1.0), z_test, 10, rng=1, record=tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before

    (tmp_path / "study.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(kc.InputError, match="later version"):
        read_record(tmp_path)


def test_the_fingerprint_sees_code_variables_and_data_but_not_where_they_are_written():
    def defined(code, file="cell-1", **variables):
        exec(compile(code, file, "exec"), variables)
        return fingerprint(variables["f"])

    code = "def g(x): return x * scale\ndef f(x, k=1): return [g(v) + 1 for v in x if v in {'a', 'b'}]"
    base = defined(code, scale=np.ones(3))
    assert base == defined("\n\n" + code, "cell-2", scale=np.ones(3), unused=threading.Lock())
    others = [defined(code, scale=np.array([1, 1, 1.001]))]
    others += [defined(code.replace(*edit), scale=np.ones(3)) for edit in [("+ 1", "+ 2"), ("*", "/"), ("k=1", "k=2")]]
    assert len({base, *others}) == 5


@pytest.mark.parametrize(
    "library, script",
    [
        ("def draw(rng): return 0.25", "def source(rng): return mine.draw(rng)"),
        ("LEVEL = 0.25", "def source(rng): return package.mine.LEVEL"),
        ("class Base:\n def __call__(self, rng): return 0.25", "class Own(mine.Base): pass\nsource = Own()"),
        ("class Own:\n @staticmethod\n def p(): return 0.25", "Own = mine.Own\ndef source(rng): return Own.p()"),
        ("class Own:\n @property\n def p(self): return 0.25", "own = mine.Own()\ndef source(rng): return own.p"),
        ("import functools\n@functools.cache\ndef p(): return 0.25", "p = mine.p\ndef source(rng): return p()"),
    ],
)
def test_a_record_sees_an_edit_behind_a_module_a_base_class_or_a_wrapper(library, script, tmp_path):
    def study(library, count):
        package, mine = types.ModuleType("package"), types.ModuleType("package.mine")
        package.mine = mine
        exec(library, vars(mine))
        exec(script, variables := {"__name__": "__main__", "package": package, "mine": mine})
        return run_study(variables["source"], lambda p, rng: p, count, record=tmp_path)

    study(library, 2)
    assert study(library + "\nUNUSED = 1", 4).n_repeats == 4
    with pytest.raises(kc.InputError, match="other settings"):
        study(library.replace("0.25", "0.75"), 6)


SCRIPT = """
import sys, time
import kernel_core as kc

def source(rng):
    time.sleep(0.002)
    return kc.studies.Images(8)(rng)

def brightest(image, rng):
    return float((image < image.max() - 1).mean()) * rng.random()

kc.studies.run_study(source, {"brightest": brightest}, 400, rng=5, record=sys.argv[1], progress=False)
"""


def test_a_study_that_is_killed_and_resumed_equals_one_that_ran_through(tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen([*command, tmp_path / "killed"]) as process:
        while not (tmp_path / "killed" / "repeats.jsonl").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert read_record(tmp_path / "killed").n_repeats < 400
    for folder in ("killed", "whole"):
        subprocess.run([*command, tmp_path / folder], check=True)
    assert_same(read_record(tmp_path / "killed"), read_record(tmp_path / "whole"))
