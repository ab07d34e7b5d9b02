"""Turn the ways of naming features into boolean masks over one row of X."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from .rows import Data


def rectangle(shape: tuple[int, ...], rows: tuple[int, int], columns: tuple[int, int]) -> np.ndarray:
    """A mask that covers ``[rows[0]:rows[1], columns[0]:columns[1]]`` of an image.

    Examples
    --------
    >>> int(rectangle((28, 28), (7, 16), (9, 16)).sum())
    63
    """
    if len(shape) < 2 or not (0 <= rows[0] < rows[1] <= shape[0] and 0 <= columns[0] < columns[1] <= shape[1]):
        raise InputError(f"Rows {rows} and columns {columns} are not (start, stop) ranges inside shape {shape}.")
    mask = np.zeros(shape, dtype=bool)
    mask[slice(*rows), slice(*columns)] = True
    return mask


def grid(shape: tuple[int, ...], rows: int, columns: int | None = None) -> dict[str, np.ndarray]:
    """Masks that tile an image, by name.

    Parameters
    ----------
    shape : tuple of int
        The shape of one image.
    rows, columns : int
        The number of tiles down and across. ``columns`` defaults to ``rows``.

    Examples
    --------
    >>> list(grid((28, 28), 1, 2))
    ['row 1, column 1', 'row 1, column 2']
    """
    columns = rows if columns is None else columns
    if len(shape) < 2 or not (1 <= rows <= shape[0] and 1 <= columns <= shape[1]):
        raise InputError(f"An image of shape {shape} cannot be cut into {rows} by {columns} tiles.")
    down = [shape[0] * i // rows for i in range(rows + 1)]
    across = [shape[1] * j // columns for j in range(columns + 1)]
    return {
        f"row {i}, column {j}": rectangle(shape, vertical, horizontal)
        for i, vertical in enumerate(pairwise(down), 1)
        for j, horizontal in enumerate(pairwise(across), 1)
    }


def resolve_features(features: Any, X: Data) -> dict[str, np.ndarray]:
    """One mask of shape ``X.shape[1:]`` for each hypothesis, by name. A list gives one hypothesis per item."""
    if isinstance(features, list | tuple | range | pd.Index):
        pairs = [(str(item) if np.isscalar(item) else f"group {i}", item) for i, item in enumerate(features, 1)]
    elif isinstance(features, Mapping):
        pairs = [(str(name), item) for name, item in features.items()]
    else:
        raise InputError(f"features must be a dict such as {{'name': columns_or_mask}}; got {type(features).__name__}.")
    if not pairs:
        raise InputError("features is empty. Give at least one group, as in {'name': columns_or_mask}.")
    if len(dict(pairs)) < len(pairs):
        raise InputError("Two groups of features have the same name. Give each its own.")
    return {name: _mask(name, item, X) for name, item in pairs}


def _mask(name: str, selection: Any, X: Data) -> np.ndarray:
    mask = np.zeros(X.shape[1:], dtype=bool)
    try:
        mask[_index(name, selection, X)] = True
    except InputError:
        raise
    except (IndexError, TypeError, KeyError, ValueError) as error:
        raise InputError(f"Group {name!r} does not fit rows of shape {mask.shape}: {error}.") from error
    if not mask.any():
        raise InputError(f"Group {name!r} is empty. Give it at least one column or pixel.")
    mask.flags.writeable = False
    return mask


def _index(name: str, selection: Any, X: Data) -> Any:
    """A NumPy index into one row."""
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
        if by_name and isinstance(X, pd.DataFrame):
            return X.columns.slice_indexer(selection.start, selection.stop, selection.step)
        return selection
    if isinstance(selection, tuple) and any(isinstance(part, slice) for part in selection):
        return selection
    items = np.atleast_1d(list(selection) if isinstance(selection, set | frozenset) else selection)
    shape = X.shape[1:]
    if items.size == 0:
        return slice(0)
    if items.dtype == bool:
        if items.shape == shape[: items.ndim]:
            return items
        if len(shape) == 1 and items.size == shape[0]:
            return items.ravel()
        if items.squeeze().shape == tuple(side for side in shape if side > 1):
            return items.reshape(shape)
        raise InputError(
            f"The mask of {name!r} has shape {items.shape}, but each row of X has shape {shape}. "
            "A mask must match a row, or its leading axes."
        )
    # Column numbers do not repeat, so zeros and ones that do are meant as a mask.
    if items.ndim > 1 or (items.dtype.kind in "iuf" and np.isin(items, (0, 1)).all() and len(set(items)) < len(items)):
        raise InputError(
            f"The mask of {name!r} holds {items.dtype}, not booleans. Pass np.asarray(mask) > 0, "
            "or list each column number once."
        )
    if isinstance(X, pd.DataFrame):
        return _positions(name, items.tolist(), X.columns)
    if items.dtype.kind not in "iu":
        raise InputError(f"Group {name!r} must hold whole column numbers: only a DataFrame has column names.")
    if len(shape) > 2 or (len(shape) == 2 and shape[1] > 1):
        raise InputError(
            f"Group {name!r} lists numbers, which is ambiguous for rows of shape {shape}. "
            "Pass a boolean mask, or slices such as np.s_[7:16, 9:16]."
        )
    return items


def _positions(name: str, items: list[Any], columns: pd.Index) -> np.ndarray:
    """Column names where the table has them all, and otherwise whole numbers as positions."""
    unknown = [item for item in items if item not in columns]
    if not unknown:
        return np.flatnonzero(columns.isin(items))
    if all(isinstance(item, int) for item in items) and columns.dtype.kind not in "iu":
        return np.array(items)
    known = [str(column) for column in columns]
    close = difflib.get_close_matches(str(unknown[0]), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns begin {known[:10]}."
    raise InputError(f"Group {name!r} names the column {unknown[0]!r}, which X does not have. {hint}")
