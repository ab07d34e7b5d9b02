"""An untrusted HDF5 file as plain dictionaries and arrays.

The HDF5 library can crash or loop for ever on a file with a few damaged bytes, so it runs in a process of its own.
"""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np

from kernel_core.errors import LimitError, ModelError

_WAIT = 120
"""Seconds. Where the system allows it, the child limits its own processor time, and so stops much sooner."""


@dataclass(frozen=True)
class Contents:
    """Arrays by path, and the text attributes of every group by path. The root's path is empty."""

    arrays: dict[str, np.ndarray]
    groups: dict[str, dict[str, list[str]]]


def read(data: bytes) -> Contents:
    """Everything but the optimizer's state. Whatever could lead outside the file is refused."""
    child = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.hdf5_child"],
        input=data,
        capture_output=True,
        timeout=_WAIT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
    )
    if child.returncode:
        lines = child.stderr.decode(errors="replace").splitlines() or ["the HDF5 library crashed or hung on it"]
        raise ModelError(f"The model file is truncated or damaged ({lines[-1]:.200}). Download or save it again.")
    reply = io.BytesIO(child.stdout)
    header = json.loads(reply.readline())
    if "refusal" in header:
        raise (LimitError if header["limit"] else ModelError)(header["refusal"])
    return Contents({path: np.load(reply, allow_pickle=False) for path in header["arrays"]}, header["groups"])
