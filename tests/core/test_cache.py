"""Compiled programs on disk."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxclust.core import cache
from jaxclust.core.backend import CPU, Backend
from jaxclust.gakrem import criteria

DEVICE = jax.local_devices()[0]
X = np.arange(3, dtype=np.float32)
posix = pytest.mark.skipif(sys.platform == "win32", reason="It has no mode bits.")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "jaxclust"


def is_built(signature="doubling", device=DEVICE):
    """Fetch a program, check what it computes, and say whether it had to be built."""
    entry = cache.locate(signature, device)
    lowered = jax.jit(lambda x: 2 * x).lower(jax.device_put(X, device))
    stored = cache.load(entry, device)
    assert (stored or cache.build(entry, lowered))(X).tolist() == [0, 2, 4]
    return stored is None


def test_a_program_is_built_once(folder):
    assert [is_built(), is_built()] == [True, False]
    assert sys.platform == "win32" or folder.stat().st_mode & 0o777 == 0o700


def test_the_key_covers_the_options_the_device_the_source_and_the_machine(folder, monkeypatch):
    options = [1, 1.0, True, (1,), criteria.bic, criteria.aic, CPU, Backend(tile_rows=64)]
    assert all(map(is_built, options))
    assert not any(map(is_built, options))
    assert is_built(1, jax.local_devices()[1])
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_SOURCE", "another")
        assert is_built(1)
    (other := folder.parent / "cpuinfo").write_text("flags : sse2")
    for target, name, value in ((jax, "__version__", "9"), (cache, "_PROCESSOR", other)):
        with monkeypatch.context() as patch:
            patch.setattr(target, name, value)
            patch.setattr(cache, "_machine", cache._machine.__wrapped__)
            assert is_built(1)


def test_a_user_s_function_is_never_stored(folder):
    @functools.wraps(criteria.bic)
    def disguised(fit):
        return 0

    for function in (lambda fit: 0, functools.partial(criteria.bic), disguised, jnp.sum):
        assert [is_built(("search", function)) for _ in range(2)] == [True, True]
    assert not list(folder.glob("*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b"?" + b[100:]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    is_built()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_built(), is_built()] == [True, False]


@posix
def test_what_others_could_have_written_is_ignored(folder, monkeypatch):
    is_built()
    (entry,) = folder.iterdir()
    entry.chmod(0o620)
    assert [is_built(), is_built()] == [True, False]
    folder.chmod(0o707)
    assert [is_built(), is_built("another")] == [True, True]
    folder.chmod(0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert is_built()
    assert list(folder.iterdir()) == [entry]


def test_a_home_that_cannot_be_written_costs_only_time(folder, monkeypatch):
    folder.write_text("A file is in the folder's place.")
    assert [is_built(), is_built()] == [True, True]
    folder.unlink()
    is_built()

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("tempfile.mkstemp", refuse)
    monkeypatch.setattr("os.utime", refuse)
    assert [is_built(), is_built("another"), is_built("another")] == [False, True, True]


def test_the_entries_that_were_used_longest_ago_make_room(folder, monkeypatch):
    for age, name in enumerate("ab"):
        is_built(name)
        os.utime(cache.locate(name, DEVICE), (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * cache.locate("a", DEVICE).stat().st_size)
    assert [is_built("a"), is_built("c"), is_built("a")] == [False, True, False]
    assert not cache.locate("b", DEVICE).exists()


FIT = """
import jax, numpy as np, jaxclust
settings, traces = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: traces.append(about["fun_name"]) if "trace" in event else None
)
X = np.random.default_rng(0).normal(size=(99, 30)) + 7654.321
model = jaxclust.GaussianMixture(n_init=1, means_init=X[:1], random_state=0).fit(X)
assert {name: jax.config.values[name] for name in settings} == settings
print(model.lower_bound_, "_converge" in traces)
"""


def run_fit(**variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")} | variables
    found = subprocess.run(
        [sys.executable, "-c", FIT], env=environment, capture_output=True, text=True
    )
    assert (found.returncode, found.stderr) == (0, "")
    return found.stdout.split()


def test_processes_at_once_leave_what_a_later_one_runs_without_tracing(folder):
    """Thirty columns are factored by LAPACK, which a loaded program needs too."""
    with ThreadPoolExecutor() as pool:
        first, second = (job.result() for job in [pool.submit(run_fit) for _ in range(2)])
    assert "True" in (first[1], second[1])
    assert run_fit() == [first[0], "False"] == [second[0], "False"]
    stored = b"".join(entry.read_bytes() for entry in folder.iterdir())
    cells = np.random.default_rng(0).normal(size=8) + 7654.321
    assert not any(cell.tobytes() in stored for cell in [*cells, *np.float32(cells)])


PREDICT = """
import numpy as np, jaxclust
jaxclust.GaussianMixture.from_parameters([1], [[0]], [[[1]]]).predict(np.ones((3, 1)))
"""


def test_one_variable_turns_it_off(folder):
    off = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run([sys.executable, "-c", PREDICT], env=off, check=True)
    assert not folder.exists()


def test_a_program_from_the_cache_of_jax_leaves_no_broken_entry(folder):
    again = "\njaxclust.core.programs.forget()\njax.clear_caches()\n"
    emptied = f"import jax, shutil\nshutil.rmtree({str(folder)!r})"
    both = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(folder.with_name("jax")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    program = PREDICT + emptied + again + PREDICT + again + PREDICT
    subprocess.run([sys.executable, "-c", program], env=both, check=True)
    assert not list(folder.iterdir())
