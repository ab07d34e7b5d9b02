import os

import numpy as np
import pytest

import kernel_core as kc
from tests.widgets import browsing


@pytest.fixture(scope="module")
def browser():
    if browsing.find_chromium() is None:
        reason = "needs chromium on PATH: install it with 'apt-get install chromium', or your system's equivalent"
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def paper():
    return kc.data.example_network("paper")


@pytest.fixture(scope="session")
def two_squares():
    image = np.random.default_rng(3).standard_normal((24, 32))
    image[3:10, 3:10] += 3
    image[14:21, 20:29] += 3
    return image


@pytest.fixture(autouse=True)
def one_thread_in_kernels(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
