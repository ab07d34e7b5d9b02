"""A Dask cluster of two worker processes, on this machine's loopback interface."""

import os
import signal
import time

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

import kernel_core as kc
from kernel_core.studies import Images, image_tests, run_study


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as local, Client(local) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)
    return cluster


class Killer:
    """A progress callback that kills the worker that holds most data, once, when part of the work is done."""

    def __init__(self, client):
        self.client, self.pids, self.killed_at = client, client.run(os.getpid), None

    def __call__(self, update):
        if self.killed_at is None and update.done > 0:
            held = self.client.has_what()
            os.kill(self.pids[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)
            self.killed_at = update.done / update.total


def test_the_data_is_unpacked_once_on_each_worker(client):
    class Data:
        def __init__(self):
            self.values = np.zeros(10**6)

        def __setstate__(self, state):
            vars(self).update(state, copy=np.random.default_rng().random())

        def __call__(self, rng):
            time.sleep(0.01)
            return self.copy

    with joblib.parallel_config(backend="dask"):
        copies = run_study(Data(), lambda copy, rng: copy, 100).pvalues["p-value"]
    assert len(set(copies)) == 2


def test_a_study_survives_a_killed_worker(client):
    tests = image_tests(kc.data.example_network("paper"), ("selective", "randomized"), sigma=1.0)
    expected = run_study(Images(8), tests, 600, rng=0, progress=False)
    for killer in (False, Killer(client)):
        with joblib.parallel_config(backend="dask"):
            study = run_study(Images(8), tests, 600, rng=0, progress=killer)
        np.testing.assert_equal(study.by_repeat, expected.by_repeat)
    assert killer.killed_at < 0.9
