"""Checks and timings on an accelerator: ``python -m bench.gpu``, from a checkout."""
