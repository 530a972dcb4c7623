"""The command line. Nothing heavy is imported until a command runs."""

import importlib
import sys
import warnings
from collections.abc import Sequence

from jaxclust.cli.options import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            importlib.import_module(f"jaxclust.cli.{options.command}").run(options)
    except (ValueError, OSError) as error:
        _complain("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _complain(kind: str, message: object) -> None:
    print(f"jaxclust: {kind}: {message}", file=sys.stderr)
