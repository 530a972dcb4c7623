import bz2
import csv
import gzip
import json
import lzma
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

import jaxclust
from jaxclust import GaussianMixture, KMeans, datasets
from jaxclust.cli import main

X = datasets.load_faithful()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = np.where(X[:, 0] > 3, "=long", "short")
    rows = [f"{a},{b:g},{kind}" for (a, b), kind in zip(X, kinds, strict=True)]
    (tmp_path / "in.csv").write_text("\n".join(["length,wait,kind", *rows]))


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("command", [["cluster"], ["segment", "--label", "kind"]])
def test_a_stored_model_gives_the_fit_s_own_output(command, capsys):
    assert main([*command, "in.csv", "--model", "model", "--output", "fit.csv"]) == 0
    assert main(["predict", "model", "in.csv", "--output", "again.csv"]) == 0
    assert rows_of("again.csv") == rows_of("fit.csv")
    assert jaxclust.load("model").feature_names_in_.tolist() == ["length", "wait"]
    assert not capsys.readouterr().err
    assert main([*command, "fit.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"] == ["length", "wait"]


def test_columns_are_matched_by_name_and_rows_go_to_standard_output(tmp_path, capsys):
    main(["cluster", "in.csv", "--model", "model"])
    capsys.readouterr()
    (tmp_path / "new.csv").write_text("id;wait;height;length\n007;85;1;4,50\n008;NA;2;1,8\n")
    assert main(["predict", "model", "new.csv"]) == 0
    printed = capsys.readouterr()
    assert [line.rsplit(";", 1)[0] for line in printed.out.splitlines()] == [
        "id;wait;height;length;cluster",
        "007;85;1;4,50;2",
        "008;NA;2;1,8;0",
    ]
    assert "height (not in the model)" in printed.err
    (tmp_path / "new.csv").write_text("Length,Wait\n4.5,85\n")
    assert main(["predict", "model", "new.csv"]) == 1
    assert "needs the column 'length'" in capsys.readouterr().err
    assert main(["predict", "model", "new.csv", "--columns", "Length,Wait", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cluster"] == [2]


def test_a_row_without_measurements_is_treated_as_in_python(tmp_path, capsys):
    with (tmp_path / "in.csv").open("a") as file:
        file.write("\n,NA,unseen\n")
    targets = ["--model", "model", "--output", "fit.csv"]
    assert main(["cluster", "in.csv", *targets]) == 0
    assert "Rows without any number: 1." in capsys.readouterr().out
    assert main(["predict", "model", "in.csv", "--output", "again.csv"]) == 0
    assert rows_of("again.csv") == rows_of("fit.csv")
    *cells, _, probability = rows_of("fit.csv")[273]
    assert cells == ["", "NA", "unseen"]
    assert float(probability) == pytest.approx(jaxclust.load("model").weights_.max(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "codec", "header"),
    [
        ("out.csv.gz", gzip, b"length,wait,kind,cluster,probability"),
        ("out.tsv.gz", gzip, b"length\twait\tkind\tcluster\tprobability"),
        ("out.csv.bz2", bz2, b"length,wait,kind,cluster,probability"),
        ("out.csv.xz", lzma, b"length,wait,kind,cluster,probability"),
    ],
)
def test_output_is_compressed_as_its_name_says(name, codec, header, tmp_path, numbers_of):
    GaussianMixture(2, random_state=0).fit(X).save("model")
    assert main(["predict", "model", "in.csv", "--output", name]) == 0
    assert codec.decompress((tmp_path / name).read_bytes()).splitlines()[0] == header
    np.testing.assert_array_equal(numbers_of(name).X, X)


def test_a_workbook_s_text_stays_text(capsys):
    KMeans(2, init=X[:2]).fit(X).save("model")
    book = openpyxl.Workbook()
    for row in (["a", "b", "note"], [4.5, 85, "+SUM(A1)"], [2, -50, "@home"]):
        book.active.append(row)
    book.save("in.xlsx")
    assert main(["predict", "model", "in.xlsx", "--output", "out.csv"]) == 0
    assert rows_of("out.csv")[1:] == [["4.5", "85", "'+SUM(A1)", "0"], ["2", "-50", "'@home", "1"]]
    assert "taken in this order" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "in.csv", "in.csv"], "not a jaxclust model"),
        (["predict", "nothing", "in.csv"], "No such file"),
        (["predict", "model", "in.csv", "--output", "model"], "would replace"),
        (["cluster", "in.csv", "--model", "in.csv"], "would replace"),
        (["cluster", "in.csv", "--output", "out.xlsx"], "written as text"),
        (["cluster", "in.csv", "--output", "out.parquet.gz"], "written as text"),
        (["cluster", "in.csv", "--output", "out.csv.zip"], ".zip is not supported"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(arguments, cause, tmp_path, capsys):
    (tmp_path / "model").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("mode", [0o700, 0o777])
def test_programs_are_kept_only_where_nobody_else_can_write(mode, tmp_path):
    KMeans(2, init=X[:2]).fit(X).save("model")
    (tmp_path / "jaxclust").mkdir()
    (tmp_path / "jaxclust").chmod(mode)
    command = [sys.executable, "-P", "-m", "jaxclust", "predict", "model", "in.csv", "--json"]
    done = subprocess.run(
        command, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert any((tmp_path / "jaxclust").iterdir()) == (mode == 0o700)
