"""How the kernels are compiled and cached."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Kernels allocate nothing, so they run without reference counts, which would cost an atomic operation per slice.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_OPTIONS |= {"no_cfunc_wrapper": True}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCES = (
    "compiled.py",
    "network/curves.py",
    "network/graph.py",
    "network/interpreter.py",
    "network/rules.py",
    "network/tile.py",
    "selective/normal.py",
    "selective/search_kernel.py",
)


@functools.cache
def _digest() -> str:
    return hashlib.sha256(b"".join((Path(__file__).parent / name).read_bytes() for name in _SOURCES)).hexdigest()[:12]


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INNER)(function)


def scalar(function: Callable[..., Any]) -> Any:
    """Compile a few lines of arithmetic into their callers, so that the loops around them vectorise."""
    return numba.njit(forceinline=True, **_INNER)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it on disk.

    numba notices only changes to the function's own file, and would go on running an old rule from another. The name
    under which it caches therefore carries a digest of every file that holds kernels.
    """
    function.__qualname__ += f"_{_digest()}"
    return numba.njit(cache=True, **_OPTIONS)(function)


class _Notice(event.Listener):
    """Says once, when a kernel is not in the cache, why the call is slow."""

    said = False
    depth = 0

    def on_start(self, happening: event.Event) -> None:
        self.depth += 1
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("kernel_core"):
            self.said = True
            print("dnninf: compiling kernels for this machine; this happens once, in about 20 s.", file=sys.stderr)

    def on_end(self, happening: event.Event) -> None:
        self.depth -= 1


_NOTICE = _Notice()
event.register("numba:compile", _NOTICE)


def is_compiling() -> bool:
    """Whether some thread is compiling a kernel now."""
    return _NOTICE.depth > 0
