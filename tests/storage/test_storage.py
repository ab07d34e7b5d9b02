import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernel_core as kc
from kernel_core.storage import FORMAT
from tests.storage.results import every_kind, readings


def packed(value):
    kc.save(value, file := io.BytesIO())
    return file.getvalue()


def reopened(value):
    return kc.load(packed(value))


def with_manifest(**changes):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", json.dumps({"product": "dnninf-widgets", "format": 1} | changes))
        archive.writestr("0.npy", pickle.dumps(print))
        with archive.open("1.npy", "w") as member:
            np.save(member, np.array([print], dtype=object))
    return file.getvalue()


def assert_same_readings(found, expected):
    for key, table in expected.items():
        pd.testing.assert_frame_equal(found[key][table.columns], table, rtol=1e-4, obj=key)


def test_every_result_opens_whole_and_answers_without_its_network():
    values = every_kind()
    again = reopened(values)
    assert_same_readings(readings(again), readings(values))
    assert again["batch"].attrs == {"seed": 0}
    assert again["components"][0].image is again["components"][1].image
    with pytest.raises(kc.InputError, match="no network"):
        again["exact"].mask_at(0.0)


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("format_*.dnninf")), ids=lambda file: file.stem)
def test_files_of_every_format_so_far_still_open(file):
    """Never write these again. If this fails, raise the format's number and teach the reader the old fields."""
    saved = kc.load(file)
    assert_same_readings(readings(saved["values"]), saved["readings"])


def test_a_file_of_the_present_format_is_kept():
    assert (Path(__file__).parent / f"format_{FORMAT}.dnninf").is_file()


def test_plain_values_keep_their_types_and_every_digit():
    value = {
        1: (None, True, -0.0, 0.1 + 0.2, 2**80, float("inf"), float("nan")),
        ("a", 2): [{"array": 0}, "<\0é\ud800"],
    }
    assert repr(reopened(value)) == repr(value)
    for array in [
        np.eye(3, dtype=bool),
        np.arange(6.0).reshape(2, 3).T,
        np.empty((0, 2)),
        np.array(["é"]),
        np.array(1),
    ]:
        np.testing.assert_array_equal(reopened(array), array, strict=True)


def test_tables_keep_their_types_and_labels():
    table = pd.DataFrame(
        {
            "text": ["a", None, "b"],
            "count": pd.array([1, None, 3], "Int64"),
            "grade": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
            "tuples": [(1.0, 2.0), (), (3.0,)],
            "when": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
            "x": np.array([0.1, np.nan, np.inf], "float32"),
        }
    )
    for frame in [table, table.iloc[:0], table.set_index(["text", "x"]), table.set_axis(["r", "r", "s"])[["x", "x"]]]:
        pd.testing.assert_frame_equal(reopened(frame), frame, check_exact=True)
    pd.testing.assert_series_equal(reopened(table["grade"]), table["grade"])


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "results.dnninf"
    kc.save("old", path)
    with pytest.raises(kc.InputError, match="cannot be saved"):
        kc.save(["new", print], path)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(kc.InputError, match="No space left"):
        kc.save("new", path)
    assert kc.load(path) == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_saving_again_keeps_a_private_file_private(tmp_path):
    kc.save(1, path := tmp_path / "results.dnninf")
    path.chmod(0o600)
    kc.save(2, path)
    assert (kc.load(path), path.stat().st_mode & 0o777) == (2, 0o600)


def test_a_write_protected_file_is_kept(tmp_path, monkeypatch):
    kc.save("old", path := tmp_path / "results.dnninf")
    path.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))  # root may write anything
    with pytest.raises(kc.InputError, match="write-protected"):
        kc.save("new", path)
    assert kc.load(path) == "old"


@pytest.mark.parametrize("limit, value", [("MAX_UNPACKED_BYTES", 1000), ("MAX_CELLS", 150), ("MAX_COLUMNS", 4)])
def test_what_could_not_be_opened_again_is_not_saved(limit, value, monkeypatch):
    monkeypatch.setattr(kc.data.limits, limit, value)
    with pytest.raises(kc.LimitError, match=limit):
        packed(pd.DataFrame(np.zeros((30, 5))))


def test_a_changed_number_is_noticed():
    array = np.random.default_rng(0).integers(256, size=100_000, dtype=np.uint8)  # deflate stores noise as it is
    data = bytearray(packed(array))
    data[len(data) // 2] ^= 1
    with pytest.raises(kc.InputError, match="damaged"):
        kc.load(data)


@pytest.mark.parametrize(
    "data, cause",
    [
        (with_manifest(format=2), "later version"),
        (with_manifest(product="other"), "not written by"),
        (with_manifest(value={"Popen": {"args": "true"}}), "does not know"),
        (with_manifest(value={"array": 0}), "damaged"),
        (with_manifest(value={"array": 1}), "pickled"),
        (pickle.dumps([1]), "not written by"),
        (packed([1])[:-9], "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    with pytest.raises(kc.InputError, match=cause):
        kc.load(data)
