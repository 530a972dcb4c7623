import csv
import json
import re
import subprocess
import sys

import duckdb
import numpy as np
import pytest
from matplotlib.image import imread

from jaxclust import GAKREM, datasets
from jaxclust.cli import main

X = datasets.load_faithful()


@pytest.fixture
def file(tmp_path):
    rows = [
        [f'no. {i}, "seen"', f"{length:.3f}", f"{wait:03.0f}"] for i, (length, wait) in enumerate(X)
    ]
    with (tmp_path / "geyser.csv").open("w", newline="") as text:
        csv.writer(text).writerows([["cluster", "length", "wait"], *rows])
    return tmp_path / "geyser.csv"


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_summary_reads_well(file, capsys):
    assert main(["cluster", str(file)]) == 0
    printed = capsys.readouterr()
    assert "272 rows. Columns used: length, wait.\nColumns skipped: cluster (text)." in printed.out
    assert "3 clusters with EEE covariances (equal volume, equal shape," in printed.out
    assert "BIC 2314.3" in printed.out
    assert not printed.err


def test_json_output_and_plot_agree_with_the_estimator(file, tmp_path, capsys):
    output, plot = tmp_path / "out.csv", tmp_path / "out.png"
    assert main(["cluster", str(file), "--json", "--output", str(output), "--plot", str(plot)]) == 0
    summary, model = json.loads(capsys.readouterr().out), GAKREM(random_state=0).fit(X)
    assert (summary["n_rows"], summary["columns"]) == (272, ["length", "wait"])
    assert summary["n_components"] == model.n_components_
    np.testing.assert_allclose(summary["means"], model.means_)
    header, *rows = rows_of(output)
    assert header[3:] == ["cluster_2", "probability"]
    assert [row[:3] for row in [header, *rows]] == rows_of(file)
    added = np.array([row[3:] for row in rows], float)
    np.testing.assert_array_equal(added[:, 0], model.labels_)
    np.testing.assert_allclose(added[:, 1], model.predict_proba(X).max(1), atol=1e-5)
    assert imread(plot).std() > 0.05


def test_rows_with_missing_cells_are_clustered_and_counted(file, tmp_path, capsys):
    file.write_text(file.read_text().replace(",3.600,", ",NA,"))
    output = tmp_path / "out.csv"
    assert main(["cluster", str(file), "--covariance-type", "diag", "--output", str(output)]) == 0
    assert f"Missing cells: {np.sum(X[:, 0] == 3.6)}." in capsys.readouterr().out
    assert rows_of(output)[1][1:3] == ["NA", "079"]
    assert len(rows_of(output)) == 273


def test_text_from_a_typed_file_does_not_become_a_formula(file, tmp_path):
    source, output = tmp_path / "in.parquet", tmp_path / "out.csv"
    duckdb.read_csv(file).select("'=1+1' AS note, -length AS length, wait").write_parquet(
        str(source)
    )
    assert main(["cluster", str(source), "--output", str(output)]) == 0
    assert rows_of(output)[1][:2] == ["'=1+1", "-3.6"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--output", "geyser.csv"], "would replace"),
        (["--output", "link.csv"], "would replace"),
        (["--output", "nowhere/out.csv"], "existing folder"),
        (["--plot", "out.txt"], "--plot must end in"),
        (["--columns", "width"], "no column 'width'"),
        (["--min-components", "300"], "fewer than min_components"),
    ],
)
def test_a_fault_is_one_line_and_loses_nothing(file, arguments, cause, capsys, monkeypatch):
    monkeypatch.chdir(file.parent)
    (file.parent / "link.csv").symlink_to(file)
    before = file.read_bytes()
    assert main(["cluster", str(file), *arguments]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err
    assert (printed.out, printed.err.count("\n"), file.read_bytes()) == ("", 1, before)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jaxclust", "cluster", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--max-components" in done.stdout
    assert not any(name in done.stderr for name in ("sklearn", "pandas", "matplotlib", "jaxlib"))


def test_what_is_shown_is_what_decided_and_what_the_rows_hold(tmp_path, capsys):
    copies = np.repeat(X, 3, axis=0)
    np.savetxt(tmp_path / "copies.csv", copies, "%g", ",", header="length,wait", comments="")
    assert main(["cluster", str(tmp_path / "copies.csv")]) == 0
    printed = capsys.readouterr().out
    margins = re.findall(r"\(([-+][\d.]+)\)", printed)
    assert len(margins) == 3
    assert min(map(float, margins)) >= 0
    waits = copies[GAKREM(random_state=0).fit(copies).labels_ == 0, 1]
    assert f"{waits.mean():.2f} ± {waits.std():.2f}" in printed


def test_a_warning_names_its_column(file, capsys):
    gappy = np.vstack([X, X * [1, np.nan] + 50])
    np.savetxt(file, gappy, "%g", ",", header="length,wait", comments="")
    assert main(["cluster", str(file), "--covariance-type", "diag"]) == 0
    assert "observed for column 'wait' in component" in capsys.readouterr().err


def test_clustering_does_not_wait_for_scikit_learn_to_load(tmp_path):
    np.savetxt(file := tmp_path / "rows.csv", X, delimiter=",")
    command = [sys.executable, "-X", "importtime", "-m", "jaxclust", "cluster", str(file)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "BIC" in done.stdout
    assert "sklearn" not in done.stderr
