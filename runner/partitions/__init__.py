"""Reaching a partition's machine, and opening workspaces on it."""
