"""Tiling, search loops and input handling that know nothing about clustering."""
