import csv
import json

import numpy as np
import pytest
from matplotlib.image import imread

from jaxclust.cli import main
from tests.oracles import blobs

X, CODES = blobs(90, 2, 3)
NAMES = np.array(["none", "=mild", "$severe$"])[CODES]


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as text:
        csv.writer(text).writerows(
            [["dose", "effect", "age"], *zip(X[:, 0], NAMES, X[:, 1], strict=True)]
        )
    return tmp_path / "in.csv"


def test_the_summary_gives_each_region_in_the_users_terms(file, capsys):
    assert main(["segment", str(file), "--label", "effect"]) == 0
    printed = capsys.readouterr().out
    assert "3 regions for the 3 classes of effect." in printed
    assert "30 rows, 100% none." in printed
    assert f"{X[CODES == 0, 1].max():.8g}" in printed


def test_json_output_and_plot(file, tmp_path, capsys):
    output, plot = tmp_path / "out.csv", tmp_path / "out.png"
    targets = ["--json", "--output", str(output), "--plot", str(plot)]
    assert main(["segment", str(file), "--label", "effect", *targets]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["n_rows"], summary["columns"], summary["n_regions"]) == (90, ["dose", "age"], 3)
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["effect"] for row in rows] == NAMES.tolist()
    assert [row["predicted"] for row in rows[:3]] == ["none", "'=mild", "$severe$"]
    assert [summary["regions"][int(row["region"])]["label"] for row in rows] == NAMES.tolist()
    assert imread(plot).std() > 0.05


@pytest.mark.parametrize(
    ("label", "change", "cause"),
    [
        ("kind", ("", ""), "no column 'kind'"),
        ("age", ("", ""), "'age' is continuous"),
        ("effect", (",none,", ",,"), "row 1, is a missing label"),
        ("effect", (",none,", ",NA,"), "row 1, is a missing label"),
        ("effect", (str(X[4, 0]), "NA"), "row 5, is a missing value"),
    ],
)
def test_faults_are_named(file, label, change, cause, capsys):
    file.write_text(file.read_text().replace(*change))
    assert main(["segment", str(file), "--label", label]) == 1
    assert cause in capsys.readouterr().err
