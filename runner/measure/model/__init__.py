"""Measuring a `model:` benchmark, whatever its format and runtime."""
