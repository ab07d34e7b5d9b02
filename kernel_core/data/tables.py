"""Read a table from a CSV, TSV, Excel or Parquet file, as people really save them."""

from __future__ import annotations

import csv
import datetime
import encodings
import gzip
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InferenceWarning, InputError
from . import limits
from .cells import Cells
from .layout import find_table
from .sources import GZIP_MAGIC, ZIP_MAGIC, Source, open_zip, parsing, read_bytes
from .units import without_units

_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_EXCEL_ROWS = 2**20
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a]")
_SEPARATORS = "\t;|,"  # in order of preference, since text and numbers often hold commas
_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 2**21


def read_table(
    source: Source,
    *,
    sheet: str | int | None = None,
    header: int | Literal[False] | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    missing: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Read a table, with numbers as numbers and missing cells as NaN.

    The format, the separator, the decimal mark and the row of column names are told from the content. Titles, empty
    rows and repeated headers are dropped. So are a row of units, a row of totals and notes below the table, with a
    warning. A file that could mean two things is refused, with the option that settles it. Dates stay text.

    Parameters
    ----------
    source : path, bytes or binary file
        CSV or other delimited text (also gzipped), ``.xlsx``, or Parquet.
    sheet : str or int, optional
        The name or the position of an Excel sheet; by default the first visible one that is more than a cover.
    header : int or False, optional
        The row of column names, counted from 1 as a spreadsheet shows it, or False where there is none.
    separator : str, optional
    decimal : {".", ","}, optional
        Decides numbers such as ``1,234`` where the rest of the table does not.
    encoding : str, optional
        Needed for encodings other than UTF-8, UTF-16, UTF-32 and Western Windows (cp1252).
    missing : str or list of str
        Further spellings of a missing cell, such as ``"-999"``, which also covers ``-999.0``.
    text : str or list of str
        Columns to keep as text, whatever they hold.

    Examples
    --------
    >>> read_table(b"Trial 7\\n\\ndose;outcome\\n0,5;better\\nn/a;worse\\n")
       dose outcome
    0   0.5  better
    1   NaN   worse
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.', ',' or None, got {decimal!r}.")
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1):
        raise InputError(f"separator must be one character, got {separator!r}.")
    if encoding is not None and not encodings.search_function(encoding.lower()):
        raise InputError(f"encoding must be one that Python knows, such as 'cp1251'; got {encoding!r}.")
    data, name = read_bytes(source)
    missing, text = ([str(item) for item in np.ravel(items)] for items in (missing, text))
    notes: list[str] = []
    with parsing(name, "a table"):
        if data.startswith(GZIP_MAGIC):
            size = gzip.GzipFile(fileobj=io.BytesIO(data)).seek(limits.MAX_FILE_BYTES + 1)  # stops at the end
            limits.check("MAX_FILE_BYTES", size, name)
            data = gzip.decompress(data)
        if data.startswith(b"PAR1") and b"\0" in data:
            return _emptied(_parquet(data, name, text), missing)
        if data.startswith(_OLD_EXCEL_MAGIC):
            raise InputError(f"{name} is an old or a password-protected Excel file. Save it as plain .xlsx or CSV.")
        if data.startswith(ZIP_MAGIC):
            cells, separator = Cells.of(_sheet_rows(data, name, sheet, notes), name, missing), None
        else:
            content = _text(data, name, encoding)
            hint = re.match(r'"?sep=(.)"?(?=[\r\n])', content)  # Excel's way to state the separator
            content = content[hint.end() :] if hint else content
            separator = separator or (hint[1] if hint else _separator(content))
            cells = Cells.of(_text_rows(content, separator, name), name, missing)

    layout = find_table(cells, header, separator, name, notes)
    _check_text_columns(text, layout.names, name)
    columns = {label: column for label, column in zip(layout.names, layout.columns, strict=True) if label not in text}
    cells = without_units(cells, layout.rows, columns, notes)
    frame = cells.to_frame(layout.rows, layout.columns, layout.names, text, decimal, separator != ";", name, notes)
    for note in notes:
        warnings.warn(f"{name}: {note}", InferenceWarning, stacklevel=2)
    return _emptied(frame, missing)


def _check_text_columns(text: list[str], columns: list[str], name: str) -> None:
    if unknown := set(text) - set(columns):
        raise InputError(f"text names {sorted(unknown)}, but {name} has the columns {columns[:20]}.")


def _emptied(frame: pd.DataFrame, missing: list[str]) -> pd.DataFrame:
    """Empty the cells that hold a code for missing. Numbers match by value, since -999 is also saved as -999.0."""
    numbers = pd.to_numeric(missing, errors="coerce")
    for position, (_, column) in enumerate(frame.items() if missing else ()):
        if column.dtype.kind in "iufO":
            frame.isetitem(position, column.mask(column.isin(missing if column.dtype.kind == "O" else numbers)))
    return frame


def _text(data: bytes, name: str, encoding: str | None) -> str:
    from bs4 import UnicodeDammit

    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not text in {encoding} ({error.reason}). Give another encoding=.") from error
    # A byte-order mark decides, and then the first of these that fits; a statistical guess misreads short UTF-8 files.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or len(_BINARY.findall(text[:4096])) > 1 + len(text[:4096]) / 40:
        raise InputError(
            f"{name} is not an Excel or Parquet table, nor text in a usual encoding. "
            "Save it as 'CSV UTF-8', or give encoding=."
        )
    return text


def _separator(text: str) -> str:
    """Choose the separator that gives the most even rows and the most numbers."""
    start = text[:_SAMPLE_CHARACTERS]
    lines = list(itertools.islice(filter(str.strip, io.StringIO(start, newline="")), _SAMPLE_ROWS))
    if len(lines) > 1 and "," not in lines[0] and all(map(_NUMBER.fullmatch, lines[1:])):
        return "\t"  # one column, whose commas are in its numbers

    def score(separator: str) -> float:
        rows: list[list[str]] = []
        try:
            rows.extend(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:  # a field too long for this to be the separator
            return 0.0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not rows or widths.total() < len(rows) / 2:
            return 0.0
        cells = [cell for row in rows for cell in row[:100]]
        # By length, or the half of a number that a split at its decimal comma leaves would count as much as the whole.
        sizes = None if separator == " " else [len(cell) + 1 for cell in cells]
        numbers = np.average([bool(_NUMBER.fullmatch(cell)) for cell in cells], weights=sizes)
        return max(widths.values()) / len(rows) + float(numbers)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return " " if scores[best] == 0 and score(" ") > 1.4 else best  # words in a column of text are not columns


def _text_rows(text: str, separator: str, name: str) -> Iterator[list[str]]:
    if separator != " " and len(text) > limits.MAX_CELLS:
        limits.check("MAX_CELLS", text.count(separator) + max(text.count("\n"), text.count("\r")), name)
    lines = io.StringIO(text, newline="")
    # Strict, because otherwise a quotation mark that is never closed swallows the rows after it.
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True, strict=True
    )
    done = 0
    try:
        for row in reader:
            yield row
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name} cannot be split into cells from line {done + 1} on ({error}). "
            "Look there for a stray quotation mark, or give separator=."
        ) from error


def _sheet_rows(data: bytes, name: str, wanted: str | int | None, notes: list[str]) -> Iterator[list[str]]:
    import openpyxl

    with open_zip(data, name) as archive:
        if not any(member.startswith("xl/") and member.endswith(".xml") for member in archive.namelist()):
            raise InputError(f"{name} is an archive, but no Excel workbook. Save the table as .xlsx or CSV.")
        # openpyxl unpacks some parts in one go, whatever size they declare. A false size fails its checksum here.
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no values
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # other programs declare them wrongly
        if wanted is None:
            sizes = {
                title: sum(sum(map(bool, row)) for row in itertools.islice(_rows_of(sheet, name), _SAMPLE_ROWS))
                for title, sheet in sheets.items()
                if sheet.sheet_state == "visible"
            }
            titles = [title for title, size in sizes.items() if size]
            titles.sort(key=lambda title: sizes[title] < max(sizes.values()) / 10)  # a cover sheet goes last
            if len(titles) > 1:
                notes.append(f"read the sheet {titles[0]!r}. For one of {titles[1:]}, give sheet=.")
        else:
            titles = [title for position, title in enumerate(sheets) if wanted in (position, title)]
            if not titles:
                raise InputError(f"{name} has no sheet {wanted!r}. Choose one of {list(sheets)}.")
        if titles:
            yield from _rows_of(sheets[titles[0]], name)


def _rows_of(sheet: Any, name: str) -> Iterator[list[str]]:
    count = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True)):
        if number >= _EXCEL_ROWS:
            raise ValueError("it has more rows than a sheet can hold")
        count += len(row)
        limits.check("MAX_CELLS", count, name)
        yield ["" if value is None else _spelled(value) for value in row]


def _spelled(value: object) -> str:
    """Write an Excel value as text, so that sheets and CSV files are typed by the same rules."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    text = str(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text  # not 1.234


def _parquet(data: bytes, name: str, text: list[str]) -> pd.DataFrame:
    import pyarrow.parquet as pq

    meta = pq.read_metadata(pa.BufferReader(data))
    limits.check("MAX_COLUMNS", meta.num_columns, name)
    groups = [meta.row_group(index) for index in range(meta.num_row_groups)]
    limits.check("MAX_CELLS", max(meta.num_rows, sum(group.num_rows for group in groups)) * meta.num_columns, name)
    limits.check("MAX_UNPACKED_BYTES", sum(group.total_byte_size for group in groups), name)
    for column in meta.schema.to_arrow_schema():
        if pa.types.is_nested(column.type) or pa.types.is_fixed_size_binary(column.type):
            raise InputError(f"{name}: the column {column.name!r} holds {column.type}. Save one value to a cell.")

    # A long text that is stored once may stand for millions of cells, so measure before spelling it out.
    table = pq.ParquetFile(pa.BufferReader(data), metadata=meta, read_dictionary=meta.schema.names).read()
    table.validate(full=True)
    _check_text_columns(text, table.column_names, name)
    size = table.nbytes
    for position, (label, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_dictionary(column.type):
            for chunk in column.chunks:
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
            limits.check("MAX_UNPACKED_BYTES", size, name)
            table = table.set_column(position, label, column.cast(column.type.value_type))
        elif label in text or pa.types.is_decimal(column.type):
            table = table.set_column(position, label, column.cast(pa.string() if label in text else pa.float64()))
    row_labels = [column for column in table.column_names if column.startswith("__index_level_")]
    return table.drop_columns(row_labels).replace_schema_metadata().to_pandas()
