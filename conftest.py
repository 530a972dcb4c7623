"""Settings for the tests and the doctests: no silent promotion, and the same examples each run."""

import jax
import matplotlib
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_num_cpu_devices", 4)
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

_KERNELS = ("core", "directed", "kmeans", "mixture", "test_precision.py", "test_disparity.py")


@pytest.fixture(autouse=True)
def _compile_sooner(request):
    """Most of the suite's time is LLVM's, so only the kernels' tests get optimised machine code."""
    is_kernel = "tests" in request.path.parts and set(_KERNELS) & set(request.path.parts[-2:])
    jax.config.update("jax_disable_most_optimizations", not is_kernel)
