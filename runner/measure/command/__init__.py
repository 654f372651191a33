"""Measuring a `command:` benchmark."""
