import os
import subprocess
import sys
from pathlib import Path

import pytest

import kernel_core as kc
from tests.data.samples import GREY, picture, zipped


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("family, least", [("oversized", 25), ("mutated", 1000)])
def test_only_our_own_errors_come_out_under_a_cap_on_memory_and_time(family, least):
    child = subprocess.run(
        [sys.executable, "-m", "tests.data.hostile", family],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr[-2000:]
    *faults, tried = child.stdout.splitlines()
    assert faults == []
    assert int(tried) >= least


def test_a_file_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "huge.tif", "wb") as file:
        file.truncate(2**36)  # sparse
    with pytest.raises(kc.LimitError, match="MAX_FILE_BYTES"):
        kc.read_image(tmp_path / "huge.tif")


@pytest.mark.parametrize("limit, value", [("MAX_FILES", 3), ("MAX_UNPACKED_BYTES", 4 * 99 * 99 - 1)])
def test_a_folder_as_a_whole_is_held_to_the_limits(limit, value, monkeypatch):
    archive = zipped({f"{number}.png": picture(GREY * 0) for number in range(4)})
    monkeypatch.setattr(kc.data.limits, limit, value)
    with pytest.raises(kc.LimitError, match=limit):
        kc.read_image_folder(archive, size=99)
