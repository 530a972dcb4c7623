"""Benchmarks: jaxclust and its peers, side by side."""
