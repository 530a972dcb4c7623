"""The command for a GPU machine, at the sizes that it takes on a CPU."""

import re

import jax

from bench.gpu import __main__ as command


def test_it_passes_its_checks_and_agrees_with_its_peers(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["gpu", "--small"])
    with jax.numpy_dtype_promotion("standard"):
        assert not command.main()
    printed = capsys.readouterr().out
    assert printed.count("| yes |") == 5
    assert float(re.search(r"vmap_em .* (\S+) \|\n", printed)[1]) < 1e-4
