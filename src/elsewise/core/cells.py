"""What cells mean: numbers, dates, labels or nothing."""

import numbers
import re
import unicodedata
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from elsewise.core.arrays import Array, Label
from elsewise.core.errors import DataError, listing

MISSING = {"", "na", "n/a", "nan", "null", ".", "#n/a", "<na>"}
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?")
_THOUSANDS_COMMA = re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+|\d{1,3})(\.\d+)?")
_THOUSANDS_POINT = re.compile(r"[+-]?([1-9]\d{0,2}\.\d{3}|\d{1,3})")
_GROUPED_DECIMAL_COMMA = re.compile(r"[+-]?([1-9]\d{0,2}([. ]\d{3})+|\d{1,3})(,\d+)?")
_PUNCTUATED = re.compile(r"\W*\d[\d.,'\u2019 ]*[%)\-$€£]?")
_WITH_UNIT = re.compile(r"([a-z]{3} )?\W*\d[\d.,' ]*[^\d]{0,8}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ t].+)?")
_OTHER_DATE = re.compile(r"(\d{1,4}[-/. ]+\w{1,9}[-/. ]+|[a-z]{3,9} \d\d?, )\d{2,4}([ t].+)?")


def fold(value: object) -> str:
    """Text without the differences that people do not mean: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().replace("\u2212", "-").split())


def plain_label(value: Any) -> Label:
    """A cell as a Python scalar, alike for 1, 1.0 and "1"."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
    text = " ".join(str(value).split())
    # Leading zeros belong to codes: "007" and "7" may be two things.
    if number := re.fullmatch(r"(-?(?:0|[1-9]\d{0,17}))(?:[.,]0*)?|-?\d+\.\d+", text):
        return int(number[1]) if number[1] else float(text)
    return text


def label_key(value: Any) -> str:
    """What two spellings of one label have in common."""
    key = fold(plain_label(value))
    return {"true": "1", "false": "0"}.get(key, key)


def read_labels(column: pd.Series, *, exact: bool = False) -> tuple[Array, list[Label]]:
    """Codes (-1 for missing) and the sorted labels that they stand for.

    Unless ``exact``, spellings that differ only in letter case are one label.
    """
    if column.dtype.kind in "iu":
        # Whole numbers have one spelling, and there may be millions of them, as in a column of clusters.
        codes, whole = pd.factorize(column, sort=True)
        return codes, whole.tolist()
    raw_codes, distinct = _distinct(column)
    labels = [plain_label(value) for value in distinct]
    keys = [str(label) if exact else label_key(label) for label in labels]
    spelling: dict[str, Label] = {}
    for key, label in sorted(zip(keys, labels, strict=True), key=_label_order):
        if fold(key) not in MISSING:
            spelling.setdefault(key, label)
    code_of = {key: code for code, key in enumerate(spelling)}
    return np.array([*(code_of.get(key, -1) for key in keys), -1])[raw_codes], list(spelling.values())


def read_numbers(column: pd.Series) -> Array | None:
    """The column as floats (dates as days), or None if it holds labels. A mixture is an error."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype.kind in "Mm":
        return _days(column)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    elif (values := _text_as_numbers(column)) is None:
        return None
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"Column {column.name!r} is infinite in {infinite.sum():,} of {len(values):,} rows "
            f"(first at index {listing(column.index[infinite][:3].tolist())}). That often comes from a division by "
            "zero or the log of zero: correct those values, or set them to missing."
        )
    return values


def require_numbers(column: pd.Series, role: str) -> Array:
    values = read_numbers(column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column)
    if values is None:
        raise DataError(
            f"Column {column.name!r} is {role} and must hold numbers, but it holds "
            f"{listing(read_labels(column)[1], 4)}. Recode it as numbers."
        )
    return values


def parse_dates(name: object, cells: list[str]) -> pd.DatetimeIndex:
    """Dates in any one spelling. If day and month could be either way round, that is an error."""
    cells = [" ".join(cell.split()) for cell in cells]
    with warnings.catch_warnings(action="ignore"):
        # A date that starts with its year has the month next.
        guesses = {
            guess_datetime_format(cell, first and not cell[:4].isdigit())
            for cell in cells[:20]
            for first in (False, True)
        }
        spellings = sorted(filter(None, guesses))
        readings = [pd.to_datetime(cells, format=each, errors="coerce", utc=True) for each in ["ISO8601", *spellings]]
        if not spellings and not any(re.match(r"\d\d?\W\d\d?\W", cell) for cell in cells):
            readings.append(pd.to_datetime(cells, format="mixed", errors="coerce", utc=True))
    whole = [dates for dates in readings if not dates.hasnans]
    if not whole:
        cell = cells[min(readings, key=lambda dates: dates.isna().sum()).isna().argmax()]
        raise DataError(
            f"Column {name!r} should hold dates in one spelling, but holds {cell!r}. Write them as 2024-12-31."
        )
    for other in whole[1:]:
        if (differing := other != whole[0]).any():
            raise DataError(
                f"Column {name!r} holds {cells[differing.argmax()]!r}, where day and month could be either way round. "
                "Write dates as 2024-12-31."
            )
    return whole[0].tz_localize(None)


def _distinct(column: pd.Series) -> tuple[Array, list[Any]]:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, pa.ArrowException) as error:
        raise DataError(f"Column {column.name!r} holds lists or other containers. Give one value per cell.") from error
    return codes, distinct.tolist()


def _label_order(pair: tuple[str, Label]) -> tuple[float, str, str]:
    key = label_key(pair[1])
    return (float(key) if _PLAIN.fullmatch(key) else np.inf, key, str(pair[1]))


def _days(column: pd.Series) -> Array:
    if column.dtype.kind != "m":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return (column / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)


def _text_as_numbers(column: pd.Series) -> Array | None:
    with suppress(pa.ArrowException, OverflowError):
        values = pc.cast(pa.array(column, from_pandas=True), pa.float64()).to_numpy(zero_copy_only=False)
        if not _may_hide_thousands(values):
            return values
    codes, distinct = _distinct(column)
    texts = ["" if (text := fold(value)) in MISSING else text for value in distinct]
    parsed = _parse(column.name, [text for text in texts if text], dict(zip(texts, map(str, distinct), strict=True)))
    if parsed is None:
        return None
    values = np.full(len(texts) + 1, np.nan)
    values[np.flatnonzero([bool(text) for text in texts])] = parsed
    return values[codes]


def _may_hide_thousands(values: Array) -> bool:
    """Whether 950 and 1.050 could be neighbours: hundreds are whole numbers, and only small values are not."""
    size = np.abs(values[np.isfinite(values)])
    whole = size == np.round(size)
    return bool(len(size) and size.max() < 1000 and (size[whole] >= 100).any() and (~whole).any())


def _parse(name: object, texts: list[str], as_written: dict[str, str]) -> Array | None:
    def share(pattern: re.Pattern[str]) -> float:
        return sum(pattern.fullmatch(text) is not None for text in texts) / len(texts) if texts else 1.0

    def ambiguous(mark: str) -> DataError:
        cell = next(text for text in texts if mark in text)
        return DataError(
            f"Column {name!r} holds {as_written[cell]!r}, where {mark!r} could mark decimals or thousands. "
            "Save the numbers without thousands separators, and with a decimal point."
        )

    if share(_PLAIN) == 1:
        pointed = sum("." in text for text in texts)
        if 0 < pointed < len(texts) and share(_THOUSANDS_POINT) == 1 and _may_hide_thousands(np.array(texts, float)):
            raise ambiguous(".")
        return np.array(texts, dtype=float)
    decimals, thousands = share(_DECIMAL_COMMA) == 1, share(_THOUSANDS_COMMA) == 1
    if decimals and thousands:
        raise ambiguous(",")
    if decimals or thousands:
        return np.array([text.replace(",", "." if decimals else "") for text in texts], dtype=float)
    # One cell with both marks, as in 1.234,5, shows which is which.
    if share(_GROUPED_DECIMAL_COMMA) == 1 and any(re.search(r"[. ]\d{3},", text) for text in texts):
        return np.array([re.sub(r"[. ]", "", text).replace(",", ".") for text in texts], dtype=float)
    if set(texts) <= {"true", "false"}:
        return np.array([text == "true" for text in texts], dtype=float)
    if share(_ISO_DATE) == 1 or (len(texts) > 10 and share(_OTHER_DATE) >= 0.5):
        return _days(pd.Series(parse_dates(name, [as_written[text] for text in texts])))
    if max(share(_PLAIN), share(_PUNCTUATED)) >= 0.5 or (len(texts) > 20 and share(_WITH_UNIT) >= 0.5):
        odd = [text for text in texts if not _PLAIN.fullmatch(text)]
        cell = next((text for text in odd if not _PUNCTUATED.fullmatch(text)), odd[0])
        raise DataError(
            f"Column {name!r} looks like numbers but holds {as_written[cell]!r}. Write plain numbers and "
            "leave unknown cells empty; or, if these are the labels of a covariate, list it under categorical."
        )
    return None
