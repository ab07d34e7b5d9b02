"""Columns in which a unit is typed beside each number, as in "39.1 mm"."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells

_MEASURED = r"^([-+−]?(?:\d[\d.,]* |\d*[.,]\d+))([\pL°][\pL°/²³]{0,7})$"  # "3 mm" or "3.5mm", but no code such as "3A"


def without_units(cells: Cells, rows: np.ndarray, columns: dict[str, int], notes: list[str]) -> Cells:
    """The cells, with bare numbers in each of these columns that has one unit throughout."""
    words = cells.texts.filter(cells.word)
    measured = np.zeros_like(cells.word)
    measured[cells.word] = pc.match_substring_regex(words, _MEASURED)
    changed, numbers = [], []
    for label, column in columns.items() if measured.any() else ():
        filled = rows[(cells.word | cells.number)[cells.codes[rows, column]]]
        codes = cells.codes[filled, column]
        if 2 * measured[codes].sum() <= len(codes):
            continue
        texts, usual = cells.texts.take(codes), int(measured[codes].argmax())
        units = np.asarray(pc.replace_substring_regex(texts, _MEASURED, r"\2"))
        odd = (units != units[usual]) | ~measured[codes]
        if odd.any():
            pair = (usual, int(odd.argmax()))
            one, other = (f"{texts[i].as_py()!r:.60} in row {cells.row_numbers[filled[i]]}" for i in pair)
            notes.append(f"the column {label!r} is read as text, because {one} and {other} are not in one unit.")
        else:
            notes.append(f"the column {label!r} is read as numbers, without its unit {units[usual]!r}.")
            changed.append(filled * cells.codes.shape[1] + column)
            numbers.append(pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _MEASURED, r"\1")))
    return cells.replaced(np.concatenate(changed), pa.concat_arrays(numbers)) if changed else cells
