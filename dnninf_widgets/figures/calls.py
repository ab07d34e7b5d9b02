"""Python source that reproduces a view. Users' text enters it only through `repr`, so it stays text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernel_core as kc


class Source(str):
    """Python that is already written, and goes into a call as it is."""


def literal(value: Any, name: str) -> str:
    """The value as Python, or `name` for what has no short spelling, such as an array: the reader's own variable."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Source):
        return str(value)
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    kind = type(value).__name__
    if kind == "Reference":
        return "kc.Reference(reference)"
    if is_dataclass(value) and hasattr(kc, kind):
        parts = {field.name: literal(getattr(value, field.name), name) for field in fields(value) if field.init}
        if name not in parts.values():
            return f"kc.{kind}({', '.join(f'{key}={text}' for key, text in parts.items())})"
    if type(value) is dict and name not in (texts := [literal(item, name) for item in value.values()]):
        return "{" + ", ".join(f"{key!r}: {text}" for key, text in zip(value, texts, strict=True)) + "}"
    return name


def call(start: str, arguments: Sequence[str], options: Mapping[str, Any]) -> str:
    """``start(arguments, option=value, ...)``, broken over lines where it is long."""
    parts = [*arguments, *(f"{name}={literal(value, name)}" for name, value in options.items())]
    one_line = f"{start}({', '.join(parts)})"
    return one_line if len(one_line) <= 88 else f"{start}(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def regions_source(masks: Mapping[str, NDArray[np.bool_]], columns: Sequence[Any], saved_as: str) -> str:
    """Regions as lists of columns or as slices where they can be, and otherwise as read from the saved file."""
    # A table whose columns are numbered takes numbers as names, so positions would pick other columns.
    by_name = len(set(columns)) == len(columns) and {type(column) for column in columns} in ({str}, {int})
    lines = []
    for name, mask in masks.items():
        remark = ""
        if mask.ndim == 1:
            positions = np.flatnonzero(mask).tolist()
            if by_name:
                spelled = repr([columns[at] for at in positions])
            else:
                spelled = f"np.isin(range({mask.size}), {positions})" if columns else repr(positions)
        else:
            rows, across = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
            if mask.any() and mask[rows[0] : rows[-1] + 1, across[0] : across[-1] + 1].all():
                spelled = f"np.s_[{rows[0]}:{rows[-1] + 1}, {across[0]}:{across[-1] + 1}]"
            else:
                spelled, remark = f"kc.load({saved_as!r})['regions'][{name!r}]", "  # from Save results"
        lines.append(f"    {name!r}: {spelled},{remark}\n")
    return "regions = {\n" + "".join(lines) + "}"
