"""Gather a table's columns into named groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import traitlets
from numpy.typing import NDArray

import kernel_core as kc
from kernel_core.relevance.features import resolve_features

from .element import source
from .mask_editor import MaskEditor


class ColumnPicker(MaskEditor):
    """Click columns into named groups: `RegionSelector` for tables.

    Parameters
    ----------
    columns : DataFrame, 2-D array, or list of names
        Only the names, or the number of columns, are used.
    regions : dict, optional
        Groups to start with.

    Attributes
    ----------
    regions : dict of str to ndarray
        One boolean mask over the columns for each group, which `kernel_core.relevance_test` takes as it is. Read it,
        observe it, or set it to masks, lists of names or lists of positions.

    Examples
    --------
    >>> import dnninf_widgets as dw
    >>> dw.ColumnPicker(["length", "depth", "mass"], regions={"bill": ["length", "depth"]}).regions["bill"]
    array([ True,  True, False])
    """

    _esm = source("shared.js", "layers.js", "column_picker.js")
    _css = source("shared.css", "column_picker.css")
    _columns: Any = traitlets.List().tag(sync=True)

    def __init__(self, columns: Any, *, regions: Mapping[str, Any] | None = None) -> None:
        if np.ndim(columns) == 2:
            columns = getattr(columns, "columns", range(np.shape(columns)[1]))
        if np.ndim(columns) != 1 or not len(columns):
            raise kc.InputError(f"columns must be a table, or a list of names; got shape {np.shape(columns)}.")
        self._header = pd.DataFrame(np.empty((0, len(columns))), columns=list(columns))
        names = [f"column {name}" if isinstance(name, int) else str(name) for name in self._header.columns.tolist()]
        super().__init__((len(names),), regions, _columns=names)

    def _mask(self, name: str, selection: Any) -> NDArray[np.bool_]:
        return resolve_features({name: selection}, self._header)[name]
