"""Check this machine's accelerator against its CPU, and time it beside its peers."""

import argparse
import os
import sys

# PyTorch has to find memory on the same card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes; the default on a CPU")
    options = parser.parse_args()

    import jax

    from bench.gpu import sections

    small = options.small or jax.default_backend() == "cpu"
    print(f"# {jax.devices()[0].device_kind}, {os.cpu_count()} cores, JAX {jax.__version__}")
    failures = sections.run(sections.SMALL if small else sections.FULL)
    print(f"\nFailed: {', '.join(failures)}." if failures else "\nAll checks passed.")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
