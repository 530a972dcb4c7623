"""The command line. Nothing heavy is imported until a command runs."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from jaxclust.cli.options import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = make_parser().parse_args(arguments)
    if "jax" not in sys.modules:
        # Importing and tracing make millions of objects, and hardly any garbage.
        gc.set_threshold(200_000)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            importlib.import_module(f"jaxclust.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Whoever was reading has stopped. Python would complain of it once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        _complain("error", str(error) or "There is not enough memory.")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _complain(kind: str, message: object) -> None:
    print(f"jaxclust: {kind}: {' '.join(str(message).splitlines()[:2])}", file=sys.stderr)
