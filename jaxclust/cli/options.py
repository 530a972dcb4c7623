"""The commands and their options."""

import argparse
from pathlib import Path
from typing import Any


def _encoding(name: str) -> str:
    """The name of any of Python's text codecs."""
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def _add_table(parser: argparse.ArgumentParser, added: str) -> Any:
    """Add the options of every command that reads a table, and return the group for results."""
    parser.add_argument(
        "file", metavar="FILE", help="CSV, TSV, xlsx, Parquet or .npy; - is text on standard input"
    )
    results = parser.add_argument_group("results")
    results.add_argument(
        "--output", type=Path, metavar="CSV", help=f"write the input rows plus {added}"
    )
    results.add_argument("--json", action="store_true", help="print the summary as JSON")

    add = parser.add_argument_group("reading").add_argument
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}
    add("--columns", **names, help="use only these columns (default: the numeric ones)")
    add("--ignore", **names, help="leave these columns out")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--delimiter", metavar="CHARACTER", help=r"between cells; \t is a tab (default: detected)")
    add("--decimal", choices=["point", "comma"], help="the decimal mark (default: detected)")
    add("--encoding", type=_encoding, default="utf-8", help="such as cp1252 (default: utf-8)")
    add("--sheet", metavar="NAME", help="the sheet of a workbook that has several")
    return results


def _add_command(commands: Any, name: str, purpose: str, added: str, picture: str) -> Any:
    """Add a command that fits a model, and return the group for its own options."""
    parser = commands.add_parser(name, help=purpose, description=purpose)
    add = _add_table(parser, added).add_argument
    add("--model", type=Path, metavar="FILE", help="store the model, for jaxclust predict")
    add("--plot", type=Path, metavar="PNG", help=f"draw {picture}")
    search = parser.add_argument_group("search")
    search.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    return search


def make_parser() -> argparse.ArgumentParser:
    """The parser for the whole command line."""
    parser = argparse.ArgumentParser(
        prog="jaxclust", description="Cluster a table by trying thousands of candidates at once."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    add = _add_command(
        commands,
        "cluster",
        "find the clusters in a table, and their number",
        "each one's cluster and its probability",
        "the clusters, and the score against k",
    ).add_argument
    add("--min-components", type=int, default=1, metavar="K", help="the least k (default: 1)")
    add("--max-components", type=int, metavar="K", help="the largest k (default: no cap)")
    add(
        "--covariance-type",
        default="auto",
        metavar="A,B",
        help="full, tied, diag, spherical or EII to VVV, or several (default: all fourteen)",
    )
    add("--criterion", default="bic", metavar="NAME", help="bic (the default), icl, aic or log_k")
    add("--max-time", type=float, metavar="SECONDS", help="return the best so far after this long")

    add = _add_command(
        commands,
        "segment",
        "find a few rows whose regions separate the classes",
        "each one's region, its main class and that class's share",
        "the regions, and their class mix",
    ).add_argument
    add("--label", required=True, metavar="COLUMN", help="the column that holds the classes")
    add("--min-regions", type=int, default=2, metavar="K", help="the fewest (default: 2)")
    add("--max-regions", type=int, default=8, metavar="K", help="the most (default: 8)")
    measures = "chi_squared (the default), information_gain or gain_ratio"
    add("--disparity", default="chi_squared", metavar="NAME", help=measures)
    searches = ["genetic", "random", "exhaustive", "kmeans", "gakrem"]
    add("--search", choices=searches, default=searches[0])
    add("--trials", type=int, default=1000, metavar="N", help="for --search random (default: 1000)")
    add("--refine", action="store_true", help="let the centroids move off the rows")
    add("--balanced", action="store_true", help="give every class the same total weight")

    purpose = "apply a stored model to a table, and print its rows with the results"
    predict = commands.add_parser("predict", help=purpose, description=purpose)
    predict.add_argument("stored", type=Path, metavar="MODEL", help="from --model, or from save()")
    _add_table(predict, "their results, and print a summary")
    predict.set_defaults(model=None, plot=None)
    return parser
