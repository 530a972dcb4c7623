"""Settings for the tests and the doctests: no silent promotion, and the same examples each run."""

import gc
import os

import jax
import matplotlib
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_num_cpu_devices", 4)
# Tracing and lowering are over a third of the time, and these two shorten them.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000)
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--quick-compile", action="store_true", help="skip LLVM's optimisations: thrice as quick"
    )


def pytest_configure(config):
    # The workers share their programs, with each other and with the next run, and not the user's.
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / ".pytest_cache")
    if config.getoption("quick_compile"):
        flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
        older = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
        os.environ["XLA_FLAGS"] = flags + older
