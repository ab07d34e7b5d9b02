"""What the widgets rest on: a light import, the worker and uploads."""

import subprocess
import sys
import threading
import warnings

import dnninf_widgets as dw
import kernel_core as kc
from dnninf_widgets.widgets.worker import Worker
from tests.widgets.browsing import ROOT
from tests.widgets.helpers import ask


def test_importing_is_light():
    code = "import sys, dnninf_widgets; print({'numpy', 'ipywidgets', 'plotly', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"


def test_a_new_job_stops_the_running_one_and_replaces_the_waiting_one():
    states, ran, started, release = [], [], threading.Event(), threading.Event()
    worker = Worker(states.append)
    worker.submit(lambda job: (started.set(), release.wait(), job.check(), ran.append("first")))
    started.wait()
    worker.submit(lambda job: ran.append("second"))
    worker.submit(lambda job: (ran.append("third"), warnings.warn("Careful", kc.InferenceWarning, stacklevel=1)))
    release.set()
    assert worker.wait(60)
    assert ran == ["third"]
    assert (states[-1].busy, states[-1].notes) == (False, ("Careful",))


def test_an_upload_out_of_order_or_too_long_is_dropped():
    upload = dw.Upload()
    for offset, chunk in ((1, b"ab"), (0, b"abcde")):
        ask(upload, kind="begin", name="a", size=4)
        assert "interrupted" in ask(upload, kind="chunk", offset=offset, buffers=[chunk])[0]["error"]
    assert "is empty" in ask(upload, kind="begin", name="a", size=0)[0]["error"]
    assert "limit is 512 MiB" in ask(upload, kind="begin", name="a", size=2**29 + 1)[0]["error"]
    assert upload.value is None
