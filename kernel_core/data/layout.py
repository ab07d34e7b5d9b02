"""Find the table in a grid of cells: its column names and its data, without titles, units, totals and notes."""

from __future__ import annotations

import math
import re
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError
from .cells import Cells

_HEAD_ROWS = 100
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average|summe|gesamt|somme|totale|合计|合計)\s*:?")


class Layout(NamedTuple):
    """The rows and the columns of the grid that hold data, and the names of those columns."""

    rows: np.ndarray
    columns: np.ndarray
    names: list[str]


def find_table(
    cells: Cells, header: int | Literal[False] | None, separator: str | None, name: str, notes: list[str]
) -> Layout:
    """Find the table, adding to ``notes`` whatever a reader of the file might have taken for data."""
    codes = cells.codes
    if len(codes) == 0:
        raise InputError(f"{name} holds no table: all its cells are empty.")
    numeric = cells.number[codes].sum(axis=0) >= np.maximum(cells.word[codes].sum(axis=0), 1)
    if header is None:
        top, named = _header_row(cells, numeric, notes)
    elif header is False:
        top, named = 0, False
    elif header in cells.row_numbers:
        top, named = int(np.searchsorted(cells.row_numbers, header)), True
    else:
        raise InputError(f"header must be False or the number of a row that is not empty, from 1 up; got {header!r}.")

    heading = codes[top] if named else np.zeros_like(codes[top])
    rows = np.arange(top + named, len(codes))
    if named and cells.word[heading[numeric]].any():
        rows = rows[(codes[rows] != heading).any(axis=1)]  # repeated where files were joined
        rows = _without_units(cells, rows, numeric, notes)
    rows = _without_footer(cells, rows, numeric, notes)
    if len(rows) == 0:
        raise InputError(f"{name} has column names, but no rows of data.")

    if separator is not None:
        width = int(cells.lengths[top])
        if named and np.all(cells.lengths[rows] == width + 1) and not cells.blank[codes[rows, width]].all():
            heading, width = _with_row_labels(cells, heading, rows, name, notes), width + 1
        _check_lengths(cells, rows, heading, width, separator, name, notes)
    columns = np.flatnonzero(~(cells.blank[heading] & cells.blank[codes[rows]].all(axis=0)))
    return Layout(rows, columns, _unique(cells.spell(heading[columns])))


def _header_row(cells: Cells, numeric: np.ndarray, notes: list[str]) -> tuple[int, bool]:
    """Return the first row of the table, and whether it holds column names."""
    head = cells.codes[:_HEAD_ROWS]
    filled = ~cells.blank[head]
    counts = filled.sum(axis=1)
    counts += ~filled[:, 0] & (counts == counts.max() - 1)  # a column of row labels often has no name
    top = int(np.argmax(counts > counts.max() / 2))

    # Export details and group names come before the names, and units after; none of them has as many distinct words.
    def merit(row: int) -> tuple[int, bool]:
        follows_gap = row > 0 and cells.row_numbers[row] > cells.row_numbers[row - 1] + 1
        return len(set(head[row, filled[row]].tolist())), bool(follows_gap)

    wordy = ~cells.number[head].any(axis=1) & (cells.word[head[:, numeric]].sum(axis=1) > numeric.sum() / 2)
    later = [row for row in np.flatnonzero(wordy).tolist() if row > top and (head[row] != head[top]).any()]
    top = max([top, *later], key=merit)
    if np.any((counts[:top] >= counts[top]) & cells.number[head[:top]].any(axis=1)):
        notes.append(f"{_quoted(cells, top)} is taken as the column names. If there is data above it, give header=.")

    steps = np.diff(cells.row_numbers[top : top + 3])
    if not numeric.any() and len(steps) == 2 and steps[0] > steps[1]:  # a table of text alone gives no other sign
        notes.append(f"{_quoted(cells, top)} is taken as the column names. If it is a title, give header=.")

    first = head[top, numeric & filled[top]]
    if len(head) == top + 1 or first.size == 0 or cells.word[first].any():
        return top, True
    values = cells.point[first]
    named = first.size > 1 and bool(np.all(np.diff(values) > 0) and np.all(values == np.rint(values)))  # 0, 1, …; years
    number = cells.row_numbers[top]
    reading = (
        "column names. If it is data, give header=False" if named else f"data. If it is names, give header={number}"
    )
    notes.append(f"row {number} holds numbers, and is taken as {reading}.")
    return top, named


def _quoted(cells: Cells, row: int) -> str:
    texts = [text for text in cells.spell(cells.codes[row, :50]) if text]
    return f"row {cells.row_numbers[row]} ({', '.join(texts)!r:.60})"


def _without_units(cells: Cells, rows: np.ndarray, numeric: np.ndarray, notes: list[str]) -> np.ndarray:
    if len(rows) < 2:
        return rows
    first = cells.codes[rows[0]]
    # A unit is not found again further down its column, unlike a word for a missing or a censored value.
    own = cells.word[first] & ~(cells.codes[rows[1:]] == first).any(axis=0)
    if cells.number[first].any() or (cells.word[first] & ~own).any() or (own.any() and not own[numeric].any()):
        return rows
    notes.append(f"{_quoted(cells, rows[0])} holds no numbers, and is left out as a row of units.")
    return rows[1:]


def _without_footer(cells: Cells, rows: np.ndarray, numeric: np.ndarray, notes: list[str]) -> np.ndarray:
    if len(rows) < 3:
        return rows
    # Notes are lone cells at the end that are set apart, or that do not fit their column.
    filled = ~cells.blank[cells.codes[rows]]
    wide = np.flatnonzero(filled.sum(axis=1) > 1)
    end = len(rows)
    for position in range(wide[-1] + 1, end) if len(wide) > end / 2 else ():
        row, column = rows[position], int(filled[position].argmax())
        apart = cells.row_numbers[row] > cells.row_numbers[row - 1] + 1 or cells.lengths[row] == 1
        if cells.word[cells.codes[row, column]] and (apart or numeric[column]):
            notes.append(f"{_quoted(cells, row)} and any after it are left out as notes.")
            end = position
            break
    for _ in range(3):
        if end < 3 or not _is_total(cells, cells.codes[rows[: end - 1]], cells.codes[rows[end - 1]], numeric):
            break
        end -= 1
        notes.append(f"{_quoted(cells, rows[end])} is left out as a row of totals.")
    return rows[:end]


def _is_total(cells: Cells, above: np.ndarray, last: np.ndarray, numeric: np.ndarray) -> bool:
    for column in np.flatnonzero(cells.word[last])[:1]:
        if _TOTAL.fullmatch(cells.spell(last[[column]])[0]) and last[column] not in above[:, column]:
            return bool(numeric.any())
    # Without a label, it takes sums in every column, and too many rows for that to be chance.
    summed = numeric & cells.number[last]
    values = np.where(np.isnan(cells.point), cells.comma, cells.point)
    totals = values[last[summed]]
    if len(above) < 10 or np.count_nonzero(totals) < 2 or not np.isfinite(totals).all():
        return False
    with np.errstate(all="ignore"):
        sums = (np.nansum(values[above[:, column]]) for column in np.flatnonzero(summed))
        return all(map(math.isclose, sums, totals))


def _with_row_labels(cells: Cells, heading: np.ndarray, rows: np.ndarray, name: str, notes: list[str]) -> np.ndarray:
    """Shift the names one to the right: R writes row labels without a name for their column."""
    if len(np.unique(cells.codes[rows, 0])) < len(rows):
        raise InputError(f"{name}: every row has one more cell than there are column names. Add the missing name.")
    notes.append(
        "every row has one more cell than there are column names, so the first is taken as a row label. If it is "
        "not, the names stand over the wrong columns: add the missing one."
    )
    return np.concatenate([[0], heading[:-1]])


def _check_lengths(
    cells: Cells, rows: np.ndarray, heading: np.ndarray, width: int, separator: str, name: str, notes: list[str]
) -> None:
    """In a row with cells too many or too few, the rest may stand in the wrong columns."""
    long = rows[~cells.blank[cells.codes[rows, width:]].all(axis=1)]
    if len(long):
        raise InputError(
            f"{name}: {_quoted(cells, long[0])} has {cells.lengths[long[0]]} cells, and the table has {width} columns. "
            f"Put quotation marks around text that holds a {separator!r}, or give header= or separator=."
        )
    last_named = np.flatnonzero(~cells.blank[heading]).max(initial=0)
    short = rows[cells.lengths[rows] < max(min(width, cells.lengths[rows].max()), last_named + 1)]
    if len(short) and separator == " ":
        raise InputError(
            f"{name}: {_quoted(cells, short[0])} has too few cells, and spaces do not show which is empty. "
            "Write NA there, or put quotation marks around a name that holds a space."
        )
    if len(short) == len(rows):
        notes.append(
            f"every row has fewer cells than there are column names. If a name holds a {separator!r}, those after it "
            "stand over the wrong columns: put quotation marks around it."
        )
    elif len(short):
        notes.append(
            f"{len(short)} rows end early, first {_quoted(cells, short[0])}. Their last cells count as missing."
        )


def _unique(labels: list[str]) -> list[str]:
    """Name the columns that have no name, and number those that repeat one."""
    names: dict[str, None] = {}
    for position, label in enumerate(labels, 1):
        label = " ".join(label.split()) or f"column {position}"
        while label in names:
            label = f"{label} ({position})"
        names[label] = None
    return list(names)
