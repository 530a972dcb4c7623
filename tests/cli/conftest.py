import pytest

from jaxclust.cli import columns, sheet
from jaxclust.cli.options import make_parser


def _options(path, *arguments):
    return make_parser().parse_args(["cluster", str(path), *arguments])


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        path = tmp_path / "table [1].csv"
        path.write_bytes(text.encode(encoding))
        return path

    return saved


@pytest.fixture
def numbers_of():
    def numbers_of(path, *arguments):
        options = _options(path, *arguments)
        return columns.numeric(sheet.read(options), options)

    return numbers_of


@pytest.fixture
def read(saved, numbers_of):
    return lambda text, *arguments, **how: numbers_of(saved(text, **how), *arguments)


@pytest.fixture
def table_of(saved):
    return lambda text: sheet.read(_options(saved(text)))
