"""A digest of a study's settings that is the same in every process.

Pickles will not do: they hold a function by its name, so that an edit goes unseen, or with the name of its file,
which in a notebook changes at each restart.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_KNOWN_PACKAGES = {"kernel_core", *sys.stdlib_module_names}
_KERAS_COUNTERS = re.compile(r'_\d+(?=")|"shared_object_id": \d+')  # they count the layers made in the process
_DEEPEST = 200  # references from one object to the next; a function may read a whole application


def fingerprint(value: Any) -> str:
    """Digest ``value``: its data, and the code of the user's own functions with the variables that they read.

    Records of the first release hold only the first 64 digits, so what goes into those must never change. Code that is
    reached indirectly goes into a second part.
    """
    digester = _Digester()
    first, rest = digester.digest(value), []
    while digester.indirect:
        rest.append(digester.digest(digester.indirect.pop()))
    return (first + (hashlib.sha256(b"".join(sorted(rest))).digest() if rest else b"")).hex()


class _Digester:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, bytes]] = {}  # holds each object, so that its id is not used again
        self.indirect: list[Any] = []

    def digest(self, value: Any, depth: int = 0) -> bytes:
        if value is None or isinstance(value, bool | int | float | complex | str):
            return hashlib.sha256(repr(value).encode(errors="backslashreplace")).digest()
        if isinstance(value, bytes | bytearray | memoryview):
            return hashlib.sha256(value).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"cycle"
            parts = [self.digest(part, depth + 1) for part in _parts(value)] if depth < _DEEPEST else []
            self.indirect += _indirect(value) if depth < _DEEPEST else []
            ordered = sorted(parts) if isinstance(value, set | frozenset) else parts
            self._known[id(value)] = value, hashlib.sha256(b"".join(ordered)).digest()
        return self._known[id(value)][1]


def _is_installed(thing: Any) -> bool:
    """Whether a function or a class comes from a library, and so is told by its name."""
    name = thing.__module__ or ""
    if name.partition(".")[0] in _KNOWN_PACKAGES:
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    return name != "__main__" and file is not None and file.startswith(_LIBRARY_FOLDERS)


def _is_own(module: str) -> bool:
    """Whether a module is the user's. Unlike `_is_installed`, this knows libraries outside the present environment."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] not in _KNOWN_PACKAGES and not re.search("(site|dist)-packages", file)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _parts(value: Any) -> list[Any]:
    """List what makes an object the one that it is."""
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else np.ascontiguousarray(value).ravel().view(np.uint8).data
        return [str(value.dtype), value.shape, content]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, type):
        members = {} if _is_installed(value) else vars(value)
        own = {name: member for name, member in members.items() if name[:2] != "__" or name in ("__call__", "__init__")}
        return [value.__qualname__, own]
    if isinstance(value, FunctionType):
        if _is_installed(value):
            return [value.__qualname__, *(_closure(value) if "<locals>" in value.__qualname__ else ())]
        read = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, read, *_closure(value)]
    if "keras" in sys.modules and isinstance(value, sys.modules["keras"].Model):
        settings = value.to_json() + json.dumps(value.get_compile_config(), default=str)
        return [_KERAS_COUNTERS.sub("", settings), value.get_weights()]
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):  # its pickle holds an address
        return [str(value.dtype), value.detach().cpu().double().numpy()]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file, a compiled function: nothing in it that can be compared
        return [type(value).__qualname__]
    return [reduced] if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]


def _indirect(value: Any) -> list[Any]:
    """List the user's code and variables that an object reaches through a base class, a wrapper or a module."""
    if isinstance(value, type):
        return [base for base in value.__bases__ if _is_own(base.__module__)]
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return [value.__wrapped__]
    if isinstance(value, property):
        return [value.fget]
    if not isinstance(value, FunctionType) or _is_installed(value):
        return []
    names, members = list(_names(value.__code__)), {}
    reached = [*map(value.__globals__.get, names), *_closure(value)]
    for module in reached:  # grows, for package.module.function
        if isinstance(module, ModuleType) and _is_own(module.__name__) and module.__name__ not in members:
            members[module.__name__] = {name: vars(module)[name] for name in names if name in vars(module)}
            reached += members[module.__name__].values()
    return list(members.values())


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that is not assigned yet
            yield None
