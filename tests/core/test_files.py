import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
from elsewise.core.cells import read_numbers
from elsewise.core.reading import read_table
from tests.designs import COVARIATES, as_data, confounded

FRAME = confounded(60)[[*COVARIATES, "t", "y"]].round(4)
FRAME.loc[3, "age"] = np.nan
CSV = FRAME.to_csv(index=False)


def expect_clean(table, **roles):
    found, clean = as_data(table, **roles).sample, as_data(FRAME).sample
    for part in ("x", "t", "y"):
        np.testing.assert_allclose(getattr(found, part), getattr(clean, part), atol=1e-9)


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


WRITERS = {
    "csv": lambda path: FRAME.to_csv(path),
    "tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "parquet": FRAME.to_parquet,
    "xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1, index=False),
    "dta": lambda path: pyreadstat.write_dta(FRAME, str(path)),
    "sav": lambda path: pyreadstat.write_sav(FRAME, str(path)),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, str(path)),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format(suffix, tmp_path):
    WRITERS[suffix](tmp_path / f"table [1].{suffix}")
    expect_clean(tmp_path / f"table [1].{suffix}")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes])
def test_each_kind_of_table(convert):
    expect_clean(convert(FRAME))


SAVED_BY_PEOPLE = {
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "title": f"Study export\nMade on,2024-01-01\n\n{CSV}",
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "empty rows": CSV.replace("\n", "\n,,,,,\n\n", 5),
    "lines of spaces": " \n" + CSV.replace("\n", "\n   \n , ,\t,,,\n", 5) + "\xa0\n",
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "case and spaces": CSV.upper().replace(",", " , "),
    "trailing delimiter": CSV.replace("\n", ",\n"),
    **{f"missing as {word}": FRAME.to_csv(index=False, na_rep=word) for word in ("NA", "N/A", "NaN", "null", ".")},
}


@pytest.mark.parametrize("form", SAVED_BY_PEOPLE)
def test_files_as_people_save_them(form, tmp_path):
    expect_clean(saved(tmp_path, SAVED_BY_PEOPLE[form]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace(str(FRAME.income[5]), "unknown"), "'income' looks like numbers but holds 'unknown'"),
        (CSV + "1,2,3,east,0,4,5\n", "more cells than the header"),
        (CSV.replace("east", "Liège").encode("cp1252"), "UTF-8"),
        (CSV.encode("utf-16"), "UTF-8"),
        ("", "empty"),
        (CSV.splitlines()[0], "no values"),
    ],
    ids=["stray word", "long row", "cp1252", "utf-16", "empty", "header only"],
)
def test_unclear_files_are_refused(content, message, tmp_path):
    with pytest.raises(ew.DataError, match=message):
        as_data(saved(tmp_path, content))


@pytest.mark.parametrize(("last", "n_rows"), [("Total,6,7.5,", 3), ("Grand total,6,7.5,2.1", 3), ("Total,4,1.5,2", 4)])
def test_a_last_row_is_left_out_only_if_it_holds_the_sums(last, n_rows, tmp_path):
    assert len(read_table(saved(tmp_path, f"firm,t,y,mean\na,1,2.5,2\nb,2,1,2\nc,3,4,2.3\n{last}\n"))) == n_rows


@pytest.mark.parametrize(
    ("last", "n_rows"),
    [
        ("\nSource: the clinic", 3),
        (",,\nNotes: none,,\nsee above,,", 3),
        ("* in kg,,", 3),
        ("d,,", 4),
        ("Note: d,4,2", 4),
    ],
)
def test_footnotes_are_not_rows(last, n_rows, tmp_path):
    assert len(read_table(saved(tmp_path, f"firm,t,y\na,1,2.5\nb,2,1\nc,3,4\n{last}\n"))) == n_rows


def test_absent_and_damaged_files(tmp_path):
    with pytest.raises(ew.DataError, match="no file"):
        as_data(tmp_path / "absent.csv")
    for suffix in ("xlsx", "parquet", "dta", "sas7bdat"):
        with pytest.raises(ew.DataError, match="Could not read"):
            as_data(saved(tmp_path, CSV, f"table.{suffix}"))


def test_the_sheet_with_the_columns_is_found(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["A study"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data")
    expect_clean(tmp_path / "book.xlsx")
    with pd.ExcelWriter(tmp_path / "book.xlsx", mode="a") as book:
        FRAME.to_excel(book, sheet_name="Older")
    with pytest.raises(ew.DataError, match="'Data', 'Older'"):
        as_data(tmp_path / "book.xlsx")


def test_value_labels_make_categories(tmp_path):
    coded = FRAME.assign(region=FRAME.region.map({"east": 1, "north": 2, "west": 3}))
    labels = {"region": {1: "east", 2: "north", 3: "west"}, "t": {0: "stayed", 1: "moved"}}
    pyreadstat.write_sav(coded, path := str(tmp_path / "table.sav"), variable_value_labels=labels)
    expect_clean(path)
    assert as_data(path).arms == ["stayed", "moved"]
    pyreadstat.write_sav(coded.fillna(99), path, variable_value_labels={"age": {99: "refused"}})
    with pytest.raises(ew.DataError, match="'age' looks like numbers but holds 'refused'"):
        as_data(path)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234", "0.500", "950.125"], [1.234, 0.5, 950.125]),
        (["1.234,5", "-174,44", "2.000"], [1234.5, -174.44, 2000]),
        (["1\u202f234,5", "12"], [1234.5, 12]),
        (["TRUE", "false", ""], [1, 0, np.nan]),
        (["1970-01-02", "1970-01-11 12:00"], [1, 10.5]),
    ],
)
def test_clear_spellings_of_numbers(cells, numbers):
    np.testing.assert_array_equal(read_numbers(pd.Series(cells)), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234", "950"],
        ["1.234", "950"],
        ["1.234,5", "2,000.25"],
        ["123 456", "654 321"],
        ["$12", "$15"],
        ["12%", "15%"],
        [f"{i} kg" for i in range(40)],
        [f"{day}/02/2024" for day in range(1, 13)],
    ],
)
def test_numbers_are_never_quietly_read_as_categories(cells):
    with pytest.raises(ew.DataError, match="'pay'"):
        read_numbers(pd.Series(cells, name="pay"))


@pytest.mark.parametrize(
    "cells", [["1) $0 - $100", "2) $100 - $200"], ["1st", "2nd", "3rd"], ["18-24", "25-34", "65+"]]
)
def test_labels_with_digits_are_categories(cells):
    assert read_numbers(pd.Series(cells)) is None


@given(st.lists(st.floats(-1e12, 1e12).filter(lambda v: round(v, 3) != v), min_size=1, max_size=8))
def test_numbers_survive_being_text(numbers):
    np.testing.assert_array_equal(read_numbers(pd.Series([*map(repr, numbers), "NA"]))[:-1], numbers)
