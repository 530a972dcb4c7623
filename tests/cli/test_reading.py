"""Files as people save them give the same numbers, or a message that names the cause."""

import io
import sys

import duckdb
import numpy as np
import openpyxl
import pytest

from jaxclust.cli import columns, sheet
from jaxclust.cli.options import make_parser

CLEAN = "a,b\n1.5,20\n-2.25,35\n1300.5,41\n4,57\n"
NUMBERS = [[1.5, 20], [-2.25, 35], [1300.5, 41], [4, 57]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def numbers_of(path, *arguments):
    options = make_parser().parse_args(["cluster", str(path), *arguments])
    return columns.numeric(sheet.read(options), options)


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, encoding="utf-8"):
        path = tmp_path / "table [1].csv"
        path.write_bytes(text.encode(encoding))
        return numbers_of(path, *arguments)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("1300.5", '"1,300.5"').replace("-", "\u2212"),
        "\ufeff" + CLEAN,
        "Results\n\n" + CLEAN,
        "Results,\n,\n" + CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1300", "1.300"),
        "sep=;\n" + EUROPEAN,
    ],
)
def test_usual_forms_read_as_the_clean_file(read, text):
    found = read(text)
    assert (found.names, found.X.tolist()) == (["a", "b"], NUMBERS)


def test_a_file_without_a_header_loses_no_row(read):
    found = read(CLEAN.removeprefix("a,b\n"))
    assert (found.names, found.X.tolist()) == (["column1", "column2"], NUMBERS)


def test_parquet_npy_and_standard_input(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(CLEAN)
    duckdb.read_csv(tmp_path / "t.csv").write_parquet(str(tmp_path / "t.parquet"))
    np.save(tmp_path / "t.npy", np.float32(NUMBERS))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    for source in (tmp_path / "t.parquet", tmp_path / "t.npy", "-"):
        assert numbers_of(source).X.tolist() == NUMBERS


def test_skipped_columns_are_listed_with_their_reasons(read):
    text = ",name,x,y,blank\n0,p,5,1,\n1,q,3,1,\n2,r,8,2,\n3,s,1,7,\n"
    found = read(text, "--ignore", "y")
    assert found.names == ["x"]
    assert found.skipped == {
        "column1": "row numbers",
        "name": "text",
        "y": "by request",
        "blank": "empty",
    }
    assert read(text, "--columns", "y,column1").X[:, 1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,b\nx,y\nz,w\n", "No numeric column"),
        (CLEAN.replace("35", "many"), "'many' in column 'b', data row 2"),
        (CLEAN.replace("35", "inf"), "'inf' in column 'b', data row 2, is not a finite"),
        (CLEAN.replace("35", "NA"), "'NA' in column 'b', data row 2, is a missing value"),
        ("a,b\n1,3 kg\n2,5 kg\n", "'3 kg' in column 'b'"),
        (CLEAN + "Source: us,\n", "'Source: us' in column 'a'"),
        (CLEAN + "NA,NA\n", "row 5 has no number"),
        (CLEAN + "1,1\n1304.75,154\n", "row 6 holds the sums"),
        ("a b\n1 2\n3 4\n", "--delimiter"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "remedy", "first_row"),
    [
        ("a;b\n1,250;3\n2,500;4\n", ["--decimal", "comma"], [1.25, 3]),
        ("a;b\n1,250;3\n2,500;4\n", ["--decimal", "point"], [1250, 3]),
        ("a\n1,5\n2,5\n", ["--delimiter", ";"], [1.5]),
        ("1,5;2,5\n3,5;4,5\n", ["--delimiter", ";"], [1.5, 2.5]),
        ("town,2019,2020\nx,5,6\ny,9,3\n", ["--header"], [5, 6]),
        ("0,1\n5,6\n9,3\n", ["--no-header"], [0, 1]),
    ],
)
def test_an_ambiguous_form_names_the_option_that_settles_it(read, text, remedy, first_row):
    with pytest.raises(ValueError, match=remedy[0]):
        read(text)
    assert read(text, *remedy).X[0].tolist() == first_row


def test_another_encoding_is_named_and_can_be_read(read):
    text = CLEAN.replace("a,b", "größe,b")
    with pytest.raises(ValueError, match="--encoding"):
        read(text, encoding="latin-1")
    assert read(text, "--encoding", "latin-1", encoding="latin-1").names == ["größe", "b"]


def test_a_workbook_reads_as_the_clean_file(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for row in (["Results"], [], ["a", "b", "note"], *([*row, "x, y"] for row in NUMBERS)):
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(path)
    found = numbers_of(path)
    assert (found.names, found.X.tolist(), found.skipped) == (["a", "b"], NUMBERS, {"note": "text"})
    book["Empty"].append(["z"])
    book["Empty"].append([7])
    book.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        numbers_of(path)
    assert numbers_of(path, "--sheet", "Empty").X.tolist() == [[7]]
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="as a workbook"):
        numbers_of(path)
