"""Files as people save them give the same numbers, or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import sys

import duckdb
import numpy as np
import openpyxl
import pytest

CLEAN = "a,b\n1.5,20\n-2.25,35\n1300.5,41\n4,57\n"
NUMBERS = [[1.5, 20], [-2.25, 35], [1300.5, 41], [4, 57]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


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
        "Results, 2024\n" + EUROPEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2).replace("41\n", "41\r"),
        CLEAN.replace("1300", "1'300"),
        CLEAN.replace("-2.25", "(2.25)"),
        CLEAN.replace("35", "35,checked twice"),
        CLEAN.replace("\n", ",\n").replace("35,", "35,12"),
        CLEAN.replace("\n", ",seen\n").replace("b,seen", "b,"),
    ],
)
def test_usual_forms_read_as_the_clean_file(read, text):
    found = read(text)
    assert (found.names, found.X.tolist()) == (["a", "b"], NUMBERS)


def test_a_file_without_a_header_loses_no_row(read):
    found = read(CLEAN.removeprefix("a,b\n"))
    assert (found.names, found.X.tolist()) == (["column1", "column2"], NUMBERS)


def test_parquet_npy_and_standard_input(numbers_of, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(CLEAN)
    duckdb.read_csv(tmp_path / "t.csv").write_parquet(str(tmp_path / "t.parquet"))
    np.save(tmp_path / "t.npy", np.float32(NUMBERS))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    for source in (tmp_path / "t.parquet", tmp_path / "t.npy", "-"):
        assert numbers_of(source).X.tolist() == NUMBERS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,b\nx,y\nz,w\n", "No numeric column"),
        (CLEAN.replace("35", "many"), "'many' in column 'b', data row 2"),
        (CLEAN.replace("35", "inf"), "'inf' in column 'b', data row 2, is not a finite"),
        (CLEAN.replace("35", "NA"), "'NA' in column 'b', data row 2, is a missing value"),
        (CLEAN.replace("35", "35 kg"), "'35 kg' in column 'b'"),
        ("a,b\n1,3.5 kg\n2,5.5 kg\n4,7.5 lb\n", "'7.5 lb' in column 'b', .* number in kg"),
        ("a,b\n1,$3\n2,$5\n4,€7\n", "'€7' in column 'b'"),
        ("a;b\n1,5;2,5\n3,5;4.5\n", "'4.5' in column 'b', .* --decimal point"),
        (CLEAN.replace("1300", "1,300"), "row 3 has more cells than the header"),
        ("a,b,c\n1,2,x\n1,300,4,y\n5,6,z\n", "row 2 has more cells than the header"),
        (CLEAN + "Source: us,\n", "'Source: us' in column 'a'"),
        (CLEAN + "NA,NA\n", "row 5, is a missing value"),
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
        ("a\tb\n1,250\t3\n2,500\t4\n", ["--decimal", "comma"], [1.25, 3]),
        ("a\tb\n1,250\t3\n2,500\t4\n", ["--decimal", "point"], [1250, 3]),
        ("a;b\n1.250;3\n2.500;4\n", ["--decimal", "comma"], [1250, 3]),
        ("a;b\n1.250;3\n2;4\n", ["--decimal", "point"], [1.25, 3]),
        ("a;b\n1,461;3\n702;4\n", ["--decimal", "point"], [1461, 3]),
        ("a\n1,5\n2,5\n", ["--delimiter", ";"], [1.5]),
        ("a\n1\n2\n3,5\n4\n7\n", ["--delimiter", ";"], [1]),
        ("town,2010,2020\nx,1995,2050\ny,2140,1870\n", ["--header"], [1995, 2050]),
        ("Census\ntown,2010,2020\nx,1995,2050\ny,2140,1870\n", ["--header"], [1995, 2050]),
        ("dose,10,20,50\nx,1.5,2.5,3.1\ny,3.2,1.1,0.4\n", ["--header"], [1.5, 2.5, 3.1]),
        ("town,2020\nx,5\ny,9\n", ["--header"], [5]),
        ("400,410,420,430,440\n5,6,7,8,1\n", ["--header"], [5, 6, 7, 8, 1]),
        ("0,1\n5,6\n9,3\n", ["--no-header"], [0, 1]),
    ],
)
def test_an_ambiguous_form_names_the_option_that_settles_it(read, text, remedy, first_row):
    with pytest.raises(ValueError, match=remedy[0]):
        read(text)
    assert read(text, *remedy).X[0].tolist() == first_row


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("a;b\n1.461;30\n702;29\n", [[1461, 30], [702, 29]]),
        ("a\tb\n1.461\t30\n702\t29\n", [[1461, 30], [702, 29]]),
        ("a,b\n1.461,30\n702,29\n", [[1.461, 30], [702, 29]]),
        ('a,b\n"1,461",30\n702,29\n', [[1461, 30], [702, 29]]),
        ("a;b\n1.461;0.5\n702;29\n", [[1.461, 0.5], [702, 29]]),
        ("a;b\n1.461;0,5\n2.702;29\n", [[1461, 0.5], [2702, 29]]),
        ("a;b\n6,840;1,193\n5,112;2,004\n", [[6.84, 1.193], [5.112, 2.004]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("day;a\n01.03.2024;1,5\n02.03.2024;2\n", [[1.5], [2]]),
    ],
)
def test_the_file_settles_its_decimal_mark(read, text, numbers):
    assert read(text).X.tolist() == numbers


def test_a_column_that_is_not_used_can_settle_the_decimal_mark(read):
    assert read("a;b\n1.461;0,5\n2.702;29\n", "--columns", "a").X.tolist() == [[1461], [2702]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("name,2010,2020\nx,1461,29.8\ny,702,30\n", ["2010", "2020"]),
        ("2010.0,2020.0\n5,6\n9,3\n", ["2010.0", "2020.0"]),
        ("2020,2019\n5,6\n9,3\n", ["2020", "2019"]),
        ("Census\nname,2010,2020\nx,5,6\ny,9,3\n", ["2010", "2020"]),
        ("2000,2005,2010\n1461,3500,7020\n5200,1950,4100\n", ["2000", "2005", "2010"]),
        ("5%,95%\n1,6\n3,9\n", ["5%", "95%"]),
        ("$5,95%\n$3,9%\n", ["column1", "column2"]),
    ],
)
def test_names_that_look_like_numbers(read, text, names):
    found = read(text)
    assert (found.names, len(found.X)) == (names, 2)


def with_texts(texts, place):
    """Two columns of numbers with a column of text at some place, and the numbers."""
    numbers = [[7 * i % 11, i / 4] for i in range(len(texts))]
    rows = [["a", "b"], *([str(a), str(b)] for a, b in numbers)]
    for row, text in zip(rows, ["note", *texts], strict=True):
        row.insert(place, text)
    return "".join(",".join(row) + "\n" for row in rows), numbers


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    "texts",
    [
        ["pipe", '"', "pipe", "pipe", '"', "pipe"],
        ["pipe", '"', '"', '"', '"'],
        ['"open', "pipe", 'pipe 12"', "pipe"],
        ["pipe", "pipe", '"open'],
        ['"', *["pipe"] * 300, '"'],
    ],
)
def test_a_stray_quote_swallows_no_row(table_of, read, texts, place):
    text, numbers = with_texts(texts, place)
    assert read(text, "--columns", "a,b").X.tolist() == numbers
    assert table_of(text).evaluate("note").tolist() == texts


def test_two_ditto_marks_in_a_row_are_two_cells(read):
    assert read('x,y,a\npipe,steel,5\n",",8\n').X.tolist() == [[5], [8]]


@pytest.mark.parametrize("place", [0, 1, 2])
def test_quotes_enclose_delimiters_quotes_and_line_breaks(table_of, place):
    texts = ["Flat 1\n3, High St, Town", '"', 'say "hi", twice', "one\n\ntwo; three\n"]
    text, numbers = with_texts(['"' + text.replace('"', '""') + '"' for text in texts], place)
    table = table_of(text)
    assert table.evaluate("note").tolist() == texts
    assert table.evaluate("b", "cell::DOUBLE").tolist() == [b for _, b in numbers]
    assert table.notes == ["Rows with a line break inside quotes: 2."]


def test_a_note_far_down_the_file_is_kept(table_of):
    table = table_of("a,b\n" + "1,2\n" * 30_000 + "3,4,,look\n")
    assert (table.n_rows, table.names) == (30_001, ["a", "b", "column3"])
    assert table.evaluate("column3")[-1] == "look"


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("latin-1", "größe"), ("cp1252", "price €"), ("utf-16", "größe"), ("shift_jis", "価格")],
)
def test_another_encoding_is_named_and_can_be_read(read, encoding, name):
    text = CLEAN.replace("a,b", f"{name},b")
    with pytest.raises(ValueError, match="--encoding"):
        read(text, encoding=encoding)
    found = read(text, "--encoding", encoding, encoding=encoding)
    assert (found.names, found.X.tolist()) == ([name, "b"], NUMBERS)


@pytest.mark.parametrize("name", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(read, name, capsys):
    with pytest.raises(SystemExit):
        read(CLEAN, "--encoding", name)
    assert "is not a text encoding" in capsys.readouterr().err


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_file_is_read_unless_it_is_cut_short(numbers_of, tmp_path, suffix, codec):
    path = tmp_path / f"t.csv.{suffix}"
    path.write_bytes(codec.compress(CLEAN.encode()))
    assert numbers_of(path).X.tolist() == NUMBERS
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ValueError, match="Cannot read"):
        numbers_of(path)


def test_a_workbook_reads_as_the_clean_file(numbers_of, tmp_path):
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
