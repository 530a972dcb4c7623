"""Which columns are measurements, and which are skipped with a reason."""

import pytest

SIZES = [5, 3, 8, 1, 3, 9, 4, 4, 7, 2, 6, 12]
SHUFFLED = [4, 11, 0, 7, 2, 9, 5, 1, 10, 3, 8, 6]


def beside_sizes(columns):
    """A table of these columns, whose cells repeat to fill it, and a measurement."""
    rows = [
        [*(f'"{cells[i % len(cells)]}"' for cells in columns.values()), str(size)]
        for i, size in enumerate(SIZES)
    ]
    return "\n".join(map(",".join, [[*columns, "size"], *rows]))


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
    ("cells", "unit", "values"),
    [
        (["29.8%", "-3 %"], "%", [29.8, -3]),
        (["$1,461.00", "-$5.50", "($7.25)", "$-2"], "$", [1461, -5.5, -7.25, -2]),
        (["$1,461", "$2,500"], "$", [1461, 2500]),
        (["USD 700", "USD 1461"], "USD", [700, 1461]),
        (["1.461,50\u00a0€", "7,25 €"], "€", [1461.5, 7.25]),
        (["3 kg", "5kg", "1e3 kg"], "kg", [3, 5, 1000]),
        (["45 m2", "1 200 m2"], "m2", [45, 1200]),
        (["-4.5 °C", "12 °C"], "°C", [-4.5, 12]),
        (["1 day", "14 days"], "day", [1, 14]),
        (["850 sq ft", "920 sq ft"], "sq ft", [850, 920]),
        (["₹12,34,567.5", "₹700"], "₹", [1234567.5, 700]),
    ],
)
def test_a_column_with_one_unit_is_numeric(read, cells, unit, values):
    found = read(beside_sizes({"x": cells}))
    assert found.X[: len(cells), 0].tolist() == values
    assert found.units == {"x": unit}


@pytest.mark.parametrize(
    "cells",
    [
        ["01.03.2024", "15.11.2024"],
        ["01.03.2024 10:30", "15.11.2024 08:00"],
        ["1 High St", "22 High St"],
        ["1. Never Married", "2. Married"],
        ["1. Yes", "2. No"],
        ["0 No"] * 11 + ["1 Yes"],
        ["1st", "3rd", "3rd", "2nd"],
        ["9th", "10th"],
        ["12A", "3B", "14A"],
        ["10 AM", "3 PM", "4 PM"],
        ["18-24", "25-34", "65+"],
        ["555 123 4567", "555 987 6543"],
        ["192.168.0.1", "10.0.0.7"],
        ["SKU 700", "SKU 12"],
        ["p0", "p1"],
    ],
)
def test_text_that_begins_like_a_number_is_skipped(read, cells):
    found = read(beside_sizes({"x": cells}))
    assert (found.skipped, found.X[:, 0].tolist()) == ({"x": "text"}, SIZES)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("customer", range(1001, 1013), "identifiers"),
        ("customer", [1001 + i for i in SHUFFLED], "identifiers"),
        ("customer_id", [17, 4, 17, 950], "identifiers"),
        ("CustomerID", [17, 4, 950], "identifiers"),
        ("Order No.", [i * i + 40 for i in range(12)], "identifiers"),
        ("", [3 * i for i in SHUFFLED], "row numbers"),
        ("rank", [1 + i for i in SHUFFLED], None),
        ("acid", [17, 4, 950], None),
        ("NO", [17, 4, 950], None),
        ("pipe ID", [1.5, 2.25], None),
    ],
)
def test_identifiers_are_skipped_unless_chosen(read, name, cells, reason):
    text, name = beside_sizes({name: cells}), name or "column1"
    assert read(text).skipped.get(name) == reason
    assert read(text, "--columns", name).X[: len(cells), 0].tolist() == list(cells)


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ([], ["cluster", "probability"]),
        ([], ["cluster"]),
        ([], ["region", "predicted", "probability"]),
        ([], ["cluster", "probability", "cluster_2", "probability_2"]),
        (["probability"], ["cluster", "probability_2"]),
        (["Region"], ["region_2", "predicted", "probability"]),
        (["region", "probability", "cluster_1", "cluster_2"], []),
    ],
)
def test_earlier_results_are_skipped_unless_chosen(read, own, added):
    names = own + added
    text = beside_sizes({name: [0.5, 1] if "prob" in name else [0, 1, 1] for name in names})
    found = read(text)
    assert (found.names, found.skipped) == ([*own, "size"], dict.fromkeys(added, "earlier result"))
    assert read(text, "--columns", ",".join(names)).names == names
