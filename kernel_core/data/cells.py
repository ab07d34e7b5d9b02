"""The cells of a table as text, and what each of them means: a number, a label, or nothing."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from . import limits

# Missing in any column. "None", "-" and "Na" can be labels, so those are missing only among numbers.
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "?", r"\N"]
_MISSING_NUMBER = r"(?i)^([-–—.?]*|n[./]?[ad]\.?|-?nan|<na>|null|none|nil|missing|unknown|\\n|#[\pL/0]+[!?]|#n/?[av])$"
_USUAL_DECIMAL = r"^-?\d+\.(\d\d?|\d{4,})$"  # most of a large table, and never a number with a thousands separator
_UNIT = r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$"
_NEGATIVE = r"^\(([^()]*\d[^()]*)\)$|^(\d[\d.,]*)-$"  # as accountants write them
_IDENTIFIER = r"^(0\d+|\d{17,})$"  # digits that a float would not give back
_MOST_LABELS = 1000  # a text column with more distinct values holds names or notes, not classes
_BATCH_ROWS = 256  # too few lists to set off the garbage collector


@dataclass(frozen=True)
class Cells:
    """A grid of texts. Each distinct text is stored and examined once, and ``codes`` points to it.

    ``point`` and ``comma`` are a text's value if the decimal mark is a point or a comma, and NaN if it then is no
    number. ``lengths`` counts the fields that each row was written with, and ``row_numbers`` says where it stood.
    """

    codes: np.ndarray
    lengths: np.ndarray
    row_numbers: np.ndarray
    texts: pa.Array
    point: np.ndarray
    comma: np.ndarray
    blank: np.ndarray
    missing: np.ndarray
    number: np.ndarray
    word: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[list[str]], name: str, also_missing: list[str]) -> Cells:
        """Collect the rows that are not empty."""
        batches, source, size = [pa.array([], pa.large_list(pa.large_string()))], iter(rows), 0
        while batch := list(itertools.islice(source, _BATCH_ROWS)):
            limits.check("MAX_COLUMNS", max(map(len, batch)), name)
            batches.append(pa.array(batch, batches[0].type))
            size += batches[-1].nbytes
            limits.check("MAX_UNPACKED_BYTES", size, name)
        table = pa.chunked_array(batches)
        lengths = pc.list_value_length(table).to_numpy()
        written = np.flatnonzero(lengths)
        lengths, width = lengths[written], int(lengths.max(initial=0))
        limits.check("MAX_CELLS", len(written) * width, name)

        found = pa.chunked_array([pa.array([""], pa.large_string()), *pc.list_flatten(table).chunks])
        found = pc.dictionary_encode(found).combine_chunks()
        codes = np.zeros((len(written), width), np.int32)
        codes[np.arange(width) < lengths[:, None]] = found.indices.to_numpy()[1:]

        texts = _respelled(found.dictionary, lambda text: unicodedata.normalize("NFC", text).replace("\xa0", " "))
        texts = pc.utf8_trim_whitespace(pc.utf8_trim(texts, "\0\x1a\ufeff\u200b"))
        blank, (point, comma, word) = _flags(pc.equal(texts, "")), _meanings(texts)
        missing = _flags(pc.is_in(texts, pa.array(_MISSING + also_missing, texts.type)))
        point[missing], comma[missing], word[missing] = np.nan, np.nan, False
        number = ~(np.isnan(point) & np.isnan(comma))
        kept = ~blank[codes].all(axis=1)
        return cls(codes[kept], lengths[kept], written[kept] + 1, texts, point, comma, blank, missing, number, word)

    def replaced(self, positions: np.ndarray, texts: pa.Array) -> Cells:
        """The grid with other texts, none of them blank or missing, at some of its flat positions."""
        codes, (point, comma, word) = self.codes.copy(), _meanings(texts)
        codes.flat[positions] = len(self.texts) + np.arange(len(texts))
        never, number = np.zeros_like(word), ~(np.isnan(point) & np.isnan(comma))
        added = {"point": point, "comma": comma, "blank": never, "missing": never, "number": number, "word": word}
        longer: dict[str, Any] = {key: np.concatenate([getattr(self, key), more]) for key, more in added.items()}
        return replace(self, codes=codes, texts=pa.concat_arrays([self.texts, texts]), **longer)

    def spell(self, codes: np.ndarray) -> list[str]:
        return self.texts.take(codes).to_pylist()

    def to_frame(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        names: list[str],
        as_text: list[str],
        decimal: str | None,
        point_is_usual: bool,
        name: str,
        notes: list[str],
    ) -> pd.DataFrame:
        """Make a column of numbers from each column that holds nothing else, and one of text from the others."""
        body = np.asfortranarray(self.codes[np.ix_(rows, columns)])
        identifier = _flags(pc.match_substring_regex(self.texts, _IDENTIFIER))
        numeric = ~(self.word | identifier)[body].any(axis=0) & (self.number[body].any(0) | self.missing[body].all(0))
        numeric &= ~np.isin(names, as_text)
        needs_point, needs_comma = self.number & np.isnan(self.comma), self.number & np.isnan(self.point)
        either = self.number & ~needs_point & ~needs_comma & (self.point != self.comma)
        percent = _flags(pc.ends_with(self.texts, "%"))
        bare = self.number & ~percent & (self.point != 0) & (self.comma != 0)
        has_point, has_comma = (needs[body].any(axis=0) & numeric for needs in (needs_point, needs_comma))
        if decimal is None and has_point.any() != has_comma.any():
            decimal = "." if has_point.any() else ","

        def first(flags: np.ndarray, codes: np.ndarray) -> str:
            row = int(flags[codes].argmax())
            return f"{self.spell(codes[row : row + 1])[0]!r:.60} in row {self.row_numbers[rows[row]]}"

        frame = {}
        for index, (label, codes) in enumerate(zip(names, body.T, strict=True)):
            if not numeric[index]:
                frame[label] = self._labels(codes, label, notes)
                words, numbers = self.word[codes].sum(), codes[self.number[codes]]
                if label in as_text or not 0 < words < len(numbers):
                    continue
                # Whole numbers among words are often codes. Fractions are measurements, which as text would be lost.
                if len(numbers) >= 4 * words and np.modf(np.fmin(self.point[numbers], self.comma[numbers]))[0].any():
                    raise InputError(
                        f"{name}: the column {label!r} holds numbers, but also {first(self.word, codes)}. Correct or "
                        f"empty that cell, list it in missing=, or keep the column as text with text=[{label!r}]."
                    )
                notes.append(f"the column {label!r} is read as text, because of {first(self.word, codes)}.")
                continue
            if has_point[index] and has_comma[index]:
                raise InputError(
                    f"{name}: the column {label!r} mixes decimal marks, with {first(needs_point, codes)} and "
                    f"{first(needs_comma, codes)}. Write them all one way."
                )
            mark = "." if has_point[index] else "," if has_comma[index] else decimal
            doubts = "".join(self.spell(codes[either[codes]])) if mark is None else ""
            if doubts and ("," in doubts or has_comma.any() or not point_is_usual):
                raise InputError(
                    f"{name}: in the column {label!r}, {first(either, codes)} could have a decimal mark or a "
                    "thousands separator. Give decimal='.' or decimal=',', or save the numbers without grouping."
                )
            if percent[codes].any() and bare[codes].any():
                notes.append(
                    f"the column {label!r} has both {first(percent, codes)} and {first(bare, codes)}. The percent "
                    "sign is dropped, so write them all as percentages or all as fractions."
                )
            values = (self.comma if mark == "," else self.point)[codes]
            whole = np.all((np.abs(values) < 2**53) & (values == np.rint(values)))
            frame[label] = values.astype(np.int64) if whole else values
        return pd.DataFrame(frame)

    def _labels(self, codes: np.ndarray, column: str, notes: list[str]) -> pd.Series:
        texts = self.texts.take(pa.array(codes, mask=self.missing[codes]))
        labels = pc.unique(texts.drop_null())
        if len(labels) <= _MOST_LABELS:
            spellings: dict[str, list[str]] = {}
            for label in labels.to_pylist():
                spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), []).append(label)
            if spellings.keys() <= {"true", "false"} and not texts.null_count:
                return pd.Series(_flags(pc.starts_with(texts, "t", ignore_case=True)))
            alike = next((group for group in spellings.values() if len(group) > 1), None)
            if alike:  # not merged: "Aa" and "aa" are different genotypes
                notes.append(f"the column {column!r} has both {alike[0]!r} and {alike[1]!r}, which count as different.")
        return texts.to_pandas()


def _flags(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _respelled(texts: pa.Array, spell: Callable[[str], str]) -> pa.Array:
    """Apply a Python function to the few texts that are not ASCII."""
    special = pc.invert(pc.string_is_ascii(texts))
    changed = pa.array(map(spell, texts.filter(special).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, special, changed) if len(changed) else texts


def _meanings(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each text's value with a decimal point and with a decimal comma, and whether it is a word."""
    point, comma, word = np.full(len(texts), np.nan), np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    usual = _flags(pc.match_substring_regex(texts, _USUAL_DECIMAL))
    point[usual] = texts.filter(usual).cast(pa.float64()).to_numpy()

    rest = texts.filter(~usual)
    plain = _respelled(rest, lambda text: unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'"))
    plain = pc.replace_substring_regex(pc.replace_substring_regex(plain, _NEGATIVE, r"-\1\2"), _UNIT, r"\1")
    point[~usual], comma[~usual] = _values(plain, ".", ","), _values(plain, ",", ".")
    word[~usual] = ~_flags(pc.match_substring_regex(rest, _MISSING_NUMBER))
    return point, comma, word & np.isnan(point) & np.isnan(comma)


def _values(texts: pa.Array, mark: str, grouping: str) -> np.ndarray:
    """Read texts as numbers with this decimal mark, and thousands set off by ``grouping``, a space or an apostrophe."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+)"
    pattern = rf"(?i)^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    fits = pc.match_substring_regex(texts, pattern)
    numbers = texts.filter(fits)
    for old, new in ((grouping, ""), (" ", ""), ("'", ""), (",", ".")):
        numbers = pc.replace_substring(numbers, old, new)
    values = np.full(len(texts), np.nan)
    values[_flags(fits)] = numbers.cast(pa.float64()).to_numpy()
    return values
