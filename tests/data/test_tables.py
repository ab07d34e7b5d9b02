import csv
import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import kernel_core as kc
from tests.data.samples import TABLE, TABLES, written

pytestmark = pytest.mark.filterwarnings("error::kernel_core.errors.InferenceWarning")

CLEAN = "site,dose,count\nBern,0.5,3\nGenf,-1.25,40\nBern,1234.5,5000\n"
EXPECTED = pd.read_csv(io.StringIO(CLEAN))
HEAD, BODY = CLEAN.split("\n", 1)


def read(text, /, **options):
    return kc.read_table(text.encode(), **options)


@pytest.mark.parametrize("kind", TABLES)
def test_every_format_gives_the_table_that_was_written(kind):
    assert_frame_equal(kc.read_table(TABLES[kind]), TABLE, check_exact=True)


@pytest.mark.parametrize(
    "text",
    [
        "Trial 7, second run\n\n" + CLEAN,
        "Trial 7,,\nExported by,Kim\n,,\n" + CLEAN,
        "# made today, by hand\n" + CLEAN,
        "Where,Measured,Measured\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n\n  \n") + ",,,\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN + HEAD,
        "site;dose;count\nBern;0,5;3\nGenf;−1,25;40\nBern;1.234,5;5.000\n",
        "site;dose;count\nBern;0,50 €;3\nGenf;1,25-;40\nBern;1\u202f234,5;5 000\n",
        'site,dose,count\nBern,$.5,3.0\nGenf,(1.25),４０\nBern,"1,234.5","5,000"\n',
    ],
)
def test_a_table_as_people_save_it_equals_the_clean_one(text):
    assert_frame_equal(read(text), EXPECTED)


@pytest.mark.parametrize(
    "text, note",
    [
        (f"{HEAD}\n,mg,\n{BODY}", "row 2.*units"),
        (f"{HEAD}\n-,-,-\n{BODY}", "row 2.*units"),
        (CLEAN + "Total,1233.75,5043\n", "row 5.*totals"),
        (CLEAN + "Mean:,411.25,\n\nSource: our lab,,\n", "totals|notes"),
    ],
)
def test_rows_that_are_no_data_are_left_out_with_a_warning(text, note):
    with pytest.warns(kc.InferenceWarning, match=note):
        assert_frame_equal(read(text), EXPECTED)


@pytest.mark.parametrize(
    "text, options",
    [
        ("a,b\nx,39.1 mm\ny,\nz,-4 mm\n", {}),
        ("a;b\nx;39,1°C\ny;n.d.\nz;−4,0°C\n", {}),
        ("a,b\nx,39.1 mg/dL\ny,-999 mg/dL\nz,-4 mg/dL\n", {"missing": "-999"}),
    ],
)
def test_a_unit_typed_beside_every_number_is_dropped(text, options):
    with pytest.warns(kc.InferenceWarning, match="'b' is read as numbers, without its unit"):
        np.testing.assert_array_equal(read(text, **options)["b"], [39.1, np.nan, -4])
    assert read(text, text="b")["b"][0].startswith("39")


def test_codes_that_end_in_letters_are_no_measurements():
    assert read("seat,place,n\n12A,1st,1\n14A,21st,2\n").iloc[1].tolist() == ["14A", "21st", 2]


def test_sums_without_a_label_are_left_out_too():
    rows = "".join(f"{i},{i * i}\n" for i in range(12))
    with pytest.warns(kc.InferenceWarning, match="totals"):
        assert len(read(f"a,b\n{rows}66,506\n")) == 12


@pytest.mark.parametrize("missing", ["", "NA", "n/a", "NaN", "NULL", "None", "?", "-", ".", "#N/A", "#DIV/0!", "n.d."])
def test_spellings_of_missing_among_numbers(missing):
    np.testing.assert_array_equal(read(f"a,b\nx,1.5\ny,{missing}\n")["b"], [1.5, np.nan])


def test_labels_and_identifiers_stay_text():
    table = read("pool,strand,element,zip,id,x\nNone,-,Na,01234,12345678901234567891,1\nGood,+,NA,98765,1,2\n")
    assert table.iloc[0].tolist() == ["None", "-", "Na", "01234", "12345678901234567891", 1]
    assert table["element"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    "text, columns, last",
    [
        ("x\n1,5\n2,25\n", ["x"], [2.25]),
        ("note\nred fox\nblue jay\n", ["note"], ["blue jay"]),
        ("a,tags\n1,x;y\n2,y;z\n", ["a", "tags"], [2, "y;z"]),
        ("Mass, g;Span, cm\n1,5;2,5\n3,5;4,5\n", ["Mass, g", "Span, cm"], [3.5, 4.5]),
        (",x\n0,5\n1,6\n", ["column 1", "x"], [1, 6]),
        ("x,x,ok\n1,2,TRUE\n3,4,false\n", ["x", "x (2)", "ok"], [3, 4, False]),
        ("a,b\nred,fox\nblue,jay\n", ["a", "b"], ["blue", "jay"]),
    ],
)
def test_shapes_that_mislead(text, columns, last):
    table = read(text)
    assert (list(table), len(table), table.iloc[-1].tolist()) == (columns, 2, last)


@pytest.mark.parametrize(
    "text, note, rows",
    [
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "taken as data", 2),
        ("country,2019,2020\nChad,1.5,2\n", "taken as column names", 1),
        ("a,b\n1,1\n2,2\n3,<0.5\n", "'b' is read as text, because of '<0.5' in row 4", 3),
        ("a,b\n1,1.2 kg\n2,2 kg\n3,900 g\n", "'b' is read as text.*'1.2 kg' in row 2 and '900 g' in row 4", 3),
        ("a,b\n1,about 3 kg\n2,2 kg\n3,4 kg\n", "'b' is read as text.*'2 kg' in row 3 and 'about 3 kg' in row 2", 3),
        ("a,b\n1,Male\n2,male\n", "both 'Male' and 'male'", 2),
        ("a,b,c\n1,2,3\n4,5\n", "end early, first row 3", 2),
        ("Trial 7, second run\n\nsite,sex\nBern,f\nGenf,m\n", "If it is a title, give header=", 3),
        ("id,mass, g,age\n1,3.5,20\n2,4.5,30\n", "fewer cells than there are column names", 2),
        ("id,age,dose\n1,20,2,5\n2,30,3,5\n", "one more cell than there are column names", 2),
        ("a,b\n12%,x\n0,x\n0.15,y\n", "'12%' in row 2 and '0.15' in row 4", 3),
    ],
)
def test_doubts_are_voiced(text, note, rows):
    with pytest.warns(kc.InferenceWarning, match=note):
        assert len(read(text)) == rows


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"a;b\n1.234;x\n", "'1.234' in row 2.*decimal="),
        (b'a,b\n"1,234",x\n', "'1,234' in row 2.*decimal="),
        (b"a;b\n1,5;x\n2.5;y\n", "mixes decimal marks"),
        (b"a,b\n1,x\n2,Bern, Nord\n3,z\n", "row 3.*has 3 cells"),
        (b'a,b\n1,"x\n2,y\n', "line 2.*quotation mark"),
        (b"a\n1.5\n2\n3\n<0.5\n4\n", "'<0.5' in row 5.*missing="),
        (b"id  mass  age\n1   3.5   20\n2         30\n3   2.5   10\n", "row 3.*too few cells"),
        (b"id body mass\n" + b"1 3.5\n" * 30, "row 2.*too few cells"),
        (b"a,b\n", "no rows"),
        (b"\n,,\n", "all its cells are empty"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as plain .xlsx"),
        (np.random.default_rng(0).bytes(999), "encoding"),
        (written(pd.DataFrame({"a": [[1, 2]]}).to_parquet), "one value to a cell"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(data, cause):
    with pytest.raises(kc.InputError, match=cause):
        kc.read_table(data)


def test_row_labels_as_r_writes_them_get_a_column():
    with pytest.warns(kc.InferenceWarning, match="row label"):
        table = read('"x"\t"y"\n"a"\t1\t2\n"b"\t3\t4\n')
    assert table.to_dict("list") == {"column 1": ["a", "b"], "x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("title", ["", "Trial 7, second run\n"])
@pytest.mark.parametrize("columns", [["name", "site", "dose"], ["dose", "name", "site"], ["name", "site", "n", "dose"]])
def test_a_single_column_of_decimal_commas_does_not_make_the_comma_the_separator(separator, title, columns):
    numbers = np.arange(30)
    table = pd.DataFrame({"name": [f"p{k}" for k in numbers], "site": "Bern", "n": 1, "dose": numbers + 0.5})[columns]
    assert_frame_equal(read(title + table.to_csv(index=False, sep=separator, decimal=",")), table)


@pytest.mark.parametrize("write", ["to_csv", "to_excel", "to_parquet"])
def test_missing_and_text_apply_to_every_format(write):
    table = pd.DataFrame({"dose": [1.5, -999, 9.999], "n": [-999, 9999, 2], "site": ["a", "b", "x"], "id": [1, 2, 3]})
    found = kc.read_table(written(getattr(table, write), index=False), missing=["-999", "9999.0", "x"], text="id")
    expected = {"dose": [1.5, None, 9.999], "n": [None, None, 2], "site": ["a", "b", None], "id": ["1", "2", "3"]}
    assert_frame_equal(found, pd.DataFrame(expected))


def test_options_settle_what_the_file_cannot():
    assert [read("a;b\n1.234;x\n", decimal=mark)["a"][0] for mark in ".,"] == [1.234, 1234]
    assert read("1,2\n3,4\n", header=False).to_numpy().tolist() == [[1, 2], [3, 4]]
    stray = "a,b\n1.5,1\n2,1\n3,-999\n<0.5,1\n4,2\n"
    assert read(stray, missing=["<0.5", "-999"]).isna().sum().tolist() == [1, 1]
    assert read(stray, text=["a", "b"]).iloc[3].tolist() == ["<0.5", "1"]
    assert list(read("a,b\n\n9,1\n3,4\n", header=3)) == ["9", "1"]
    assert kc.read_table("город,x\nМосква,1\n".encode("cp1251"), encoding="cp1251")["город"][0] == "Москва"
    with pytest.raises(kc.InputError, match="not text in utf-8"):
        kc.read_table("город,x\nМосква,1\n".encode("cp1251"), encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["é", "Größe", "µm²", "25 °C", "São Tomé", "5 €/m", "“x”"])
def test_short_files_in_the_usual_encodings(label, encoding):
    assert list(kc.read_table(f"{label};b\n1;2\n".encode(encoding))) == [label, "b"]


def test_a_cover_sheet_is_passed_over_and_any_sheet_can_be_chosen():
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        pd.DataFrame({"Read me": []}).to_excel(book, sheet_name="Cover", index=False)
        EXPECTED.to_excel(book, sheet_name="First", index=False)
        TABLE.to_excel(book, sheet_name="Second", index=False)
    with pytest.warns(kc.InferenceWarning, match="read the sheet 'First'"):
        assert_frame_equal(kc.read_table(file.getvalue()), EXPECTED)
    assert_frame_equal(kc.read_table(file.getvalue(), sheet="Second"), TABLE)


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_survive_random_dialects(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(5, 30)
    words = np.array(["ash", "oak, red", 'a "b"', "x;y", "two\nlines", "élan"])
    makers = [
        lambda: rng.choice(words, rows),
        lambda: rng.integers(-9999, 9999, rows),
        lambda: rng.standard_normal(rows) * 10.0 ** rng.integers(-8, 8),
    ]
    table = pd.DataFrame({f"c{index}": makers[rng.integers(3)]() for index in range(rng.integers(2, 7))})
    separator, decimal = [(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", "."), ("|", ".")][seed % 6]
    assert_frame_equal(read(table.to_csv(index=False, sep=separator, decimal=decimal)), table, check_exact=True)


def test_exported_text_is_no_formula_in_any_spreadsheet_and_numbers_are_whole():
    hostile = ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a",=1', "a\n=1"]
    table = pd.DataFrame(
        {"=c": hostile, "x": -0.1 - 0.2, "mixed": [["=1"], *hostile[1:]]}, pd.Index(hostile, name="=i")
    )
    text = kc.data.csv_text(table.astype({"=c": "category"}))
    for separator in ",;\t":
        cells = [cell.strip() for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert {cell for cell in cells if cell.startswith(tuple("=+-@"))} <= {repr(-0.1 - 0.2)}
    assert [float(row["x"]) for row in csv.DictReader(io.StringIO(text))] == [-0.1 - 0.2] * len(hostile)
