import jax.numpy as jnp
import pytest

from jaxclust.core import programs


@pytest.mark.skipif(not programs._LIMIT.exists(), reason="Only Linux limits mappings.")
def test_programs_give_their_mappings_back_before_the_limit(monkeypatch, tmp_path):
    def mappings():
        return len(programs._MAPPINGS.read_bytes().splitlines())

    monkeypatch.setattr(programs, "_programs", [])
    total = programs.compiled()(lambda x: jnp.sum(jnp.sort(jnp.cumsum(jnp.sin(x)))))
    before = mappings()
    for size in range(100, 120):
        total(jnp.ones(size))
    crowded = mappings()
    (tmp_path / "limit").write_text(str(crowded))
    monkeypatch.setattr(programs, "_LIMIT", tmp_path / "limit")
    assert total(jnp.zeros(100)[:3]) == 0
    assert mappings() < crowded - (crowded - before) / 4
