"""Write a table as CSV that a spreadsheet opens without running anything in it."""

from __future__ import annotations

import csv
import re

import pandas as pd

# A spreadsheet set to another separator starts a new cell after ";" or a tab, inside our quotes too.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def csv_text(table: pd.DataFrame | pd.Series) -> str:
    """Return a table as CSV in which text stays text.

    Text that a spreadsheet would take for a formula, because it starts with ``=``, ``+``, ``-`` or ``@``, gets an
    apostrophe in front, in the cells, the index and the column names alike. Numbers are written in full. An index
    that only counts the rows is left out.

    Examples
    --------
    >>> print(csv_text(pd.DataFrame({"region": ["=1+1"], "effect": [-0.5]})), end="")
    "region","effect"
    "'=1+1",-0.5
    """
    frame = pd.DataFrame(table)
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.rename(columns=_inert).rename_axis(columns=_inert)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(_inert, na_action="ignore").array)
    return frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _inert(value: object) -> object:
    if value is None or pd.api.types.is_number(value):
        return value
    return _FORMULA.sub(r"\1'", str(value))
