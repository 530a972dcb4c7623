import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclust.core import cache, programs
from tests.oracles import compilations


@pytest.mark.skipif(not programs._LIMIT.exists(), reason="Only Linux limits mappings.")
def test_programs_give_their_mappings_back_before_the_limit(monkeypatch, tmp_path):
    def mappings():
        return len(programs._MAPPINGS.read_bytes().splitlines())

    monkeypatch.setattr(programs, "_programs", [])
    monkeypatch.setattr(programs, "_n_others", 0)
    total = programs.compiled()(lambda x: jnp.sum(jnp.sort(jnp.cumsum(jnp.sin(x)))))
    before = mappings()
    for size in range(100, 120):
        total(jnp.ones(size))
    crowded = mappings()
    (tmp_path / "limit").write_text(str(crowded))
    monkeypatch.setattr(programs, "_LIMIT", tmp_path / "limit")
    assert total(jnp.zeros(100)[:3]) == 0
    assert mappings() < crowded - (crowded - before) / 4


def chain():
    """Two new programs, and a function that hands the results of one to the other."""
    first = programs.compiled()(lambda x: (2 * x, jnp.full((), 1.5, x.dtype)))
    second = programs.compiled()(lambda x, more: x + more)
    return first, second, lambda x: programs.together(lambda: second(*first(x)))


@pytest.mark.parametrize("device", [None, -1])
@pytest.mark.parametrize("is_ready", ["neither", "first", "second"])
def test_programs_in_a_chain_are_each_compiled_once(is_ready, device):
    (first, second, both), x = chain(), np.arange(3, dtype=np.float32)
    x = x if device is None else jax.device_put(x, jax.local_devices()[device])
    parts = chain()[0](x)
    with compilations() as seen:
        {"neither": tuple, "first": lambda: first(x), "second": lambda: second(*parts)}[is_ready]()
        results = [both(x), both(x)]
    assert [result.tolist() for result in results] == [[1.5, 3.5, 5.5]] * 2
    assert results[0].devices() == parts[0].devices()
    assert len(seen) == 2


def test_programs_in_a_chain_are_compiled_at_the_same_time(monkeypatch):
    meeting, build = threading.Barrier(2, timeout=30), cache.build
    monkeypatch.setattr(cache, "build", lambda *parts: (meeting.wait(), build(*parts))[1])
    with jax.enable_x64():
        assert chain()[2](np.array([1e-12])).tolist() == [1.5 + 2e-12]


def test_an_error_of_the_compiler_reaches_the_caller(monkeypatch):
    def fail(*_):
        raise MemoryError("No room.")

    monkeypatch.setattr(cache, "build", fail)
    with pytest.raises(MemoryError, match="No room"):
        chain()[2](np.ones(1, np.float32))


def test_a_chain_stays_in_memory_when_others_hold_most_of_the_mappings(monkeypatch, tmp_path):
    for name, text in (("_MAPPINGS", "\n" * 80), ("_LIMIT", "100")):
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(programs, name, tmp_path / name)
    monkeypatch.setattr(programs, "_programs", [])
    monkeypatch.setattr(programs, "_n_others", 0)
    both = chain()[2]
    with compilations() as seen:
        for _ in range(3):
            assert both(np.ones(1, np.float32)).tolist() == [3.5]
    assert len(seen) == 2
